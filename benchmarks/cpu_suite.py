"""The CPU suite against NumPy with OpenBLAS, JAX, IREE and ONNX Runtime, in turns, checked against float64.

    python benchmarks/cpu_suite.py --threads 1     # and again with --threads 2
    python benchmarks/cpu_suite.py --only softmax  # prints, and writes nothing

A whole run rewrites its part of benchmarks/cpu_suite.json, the chart and the table in docs/results/cpu-benchmarks.md.
It needs the extra `bench`. Our time includes packing, allocation and the call from Python.
"""

import argparse
import json
import os
import platform
import re
import statistics
import time
from importlib.metadata import version
from pathlib import Path

from pages import rewrite_part

ROOT = Path(__file__).resolve().parents[1]
RESULTS, CHART, PAGE = (
    ROOT / "benchmarks/cpu_suite.json",
    ROOT / "docs/results/cpu-suite.png",
    ROOT / "docs/results/cpu-benchmarks.md",
)
OURS = "eqsat-tensor"
TOLERANCE = 2e-5  # of the largest value
TURN_SECONDS = 0.025


def confine(threads):
    """Every library sizes its pool when it is imported, so this comes first."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < threads:
            raise SystemExit(f"this process may use only {len(cores)} cores")
        os.sched_setaffinity(0, cores[-threads:])
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # where these are set, they can halve OpenBLAS's speed
        os.environ.pop(name, None)
    # OpenBLAS's workers spin for 2^22 cycles after a call, instead of through the next contestant's turn.
    os.environ.update(OPENBLAS_NUM_THREADS=str(threads), OPENBLAS_THREAD_TIMEOUT="22", JAX_PLATFORMS="cpu")


def turn(call, clock):
    """The median time of calls in a row, once the last contestant's threads are asleep and the caches warm."""
    time.sleep(0.004)
    call()
    times, deadline = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times)


def race(calls, rounds, clock=time.perf_counter):
    """Each contestant's best turn. Other load on the machine only ever adds time."""
    turns = [{key: turn(call, clock) for key, call in calls.items()} for _ in range(rounds)]
    return {key: min(each[key] for each in turns) for key in calls}


def peak_flops(target):
    """Multiply-adds on registers alone, on every thread."""
    import numpy as np

    from eqsat_tensor.builders import creation, pointwise
    from eqsat_tensor.codegen.llvm import compile_program
    from eqsat_tensor.ir.scope import Range
    from eqsat_tensor.ops import control, leaves, slices, transfers

    lanes, steps, jobs = target.vector_bytes // 4 * (target.vector_registers - 4), 20_000, 32 * target.threads
    where, zero = transfers.transfer([0, 0], [lanes]), leaves.scalar(0, "f32")

    def job(row, whole):
        window = slices.window([row, 0], [1, lanes])
        part = slices.extract_slice(whole, window)
        done = control.loop([Range(0, steps)], transfers.read(part, where, zero), lambda _, v: pointwise.fma(v, 0.5, 1))
        return slices.insert_slice(transfers.write(done, part, where), whole, window)

    kernel = compile_program(control.loop([Range(0, jobs)], creation.tensor("x", (jobs, lanes)), job, "forall"), target)
    start = np.ones((jobs, lanes), np.float32)
    return 2 * lanes * steps * jobs / race({"peak": lambda: kernel(start)}, 8)["peak"]


def copier(size, target):
    """Copies `size` bytes on every thread: the least that a case which reads and writes that many can take."""
    import numpy as np

    from eqsat_tensor.builders import creation
    from eqsat_tensor.codegen.llvm import compile_program
    from eqsat_tensor.ir.scope import Range
    from eqsat_tensor.ops import control, slices

    shape = (size // 16384, 4096)
    source, data = creation.tensor("x", shape), np.ones(shape, np.float32)

    def row(at, whole):
        window = slices.window([at, 0], [1, shape[1]])
        return slices.insert_slice(slices.extract_slice(source, window), whole, window)

    kernel = compile_program(control.loop([Range(0, shape[0])], creation.empty(shape), row, "forall"), target)
    return lambda: kernel(data)


def run_case(name, case, target, options, kernels):
    import cpu_peers
    import numpy as np

    import eqsat_tensor as et

    program, arguments = case.program(), case.arguments()
    if program not in kernels:
        kernels[program] = et.compile(et.optimize(program, target=target).program, target)
    kernel, expected = kernels[program], cpu_peers.reference(case, arguments)
    ways = {(OURS, "cost model"): lambda: kernel(*arguments)}
    for peer in options.peers or cpu_peers.PEERS:
        ways |= {
            (peer, way): call for way, call in cpu_peers.PEERS[peer](name, case, arguments, target.threads).items()
        }
    errors, trials = {}, {}
    for key, call in ways.items():
        errors[key] = float(np.abs(cpu_peers.as_numpy(call()) - expected).max() / np.abs(expected).max())
        if not errors[key] <= TOLERANCE:
            raise SystemExit(f"{name}: {key[0]} ({key[1]}) is off by {errors[key]:.2g} of the largest value")
        start = time.perf_counter()
        call()
        trials[key] = time.perf_counter() - start
    best = {who: min(seconds for key, seconds in trials.items() if key[0] == who) for who, _ in trials}
    calls = {key: call for key, call in ways.items() if trials[key] < 1.8 * best[key[0]] + 1e-3}
    if not case.flops:
        calls["copy", ""] = copier(expected.size * 4, target)
    times = race(calls, options.rounds, time.process_time if options.cpu_time else time.perf_counter)
    fastest = {who: min((key for key in times if key[0] == who), key=times.get) for who in best}
    ours = times[fastest[OURS]]
    rival = min((who for who in fastest if who != OURS), key=lambda who: times[fastest[who]])
    return {
        "name": name,
        "kind": case.kind,
        "runs": {who: {"seconds": times[key], "way": key[1], "error": errors[key]} for who, key in fastest.items()},
        "fastest_peer": rival,
        "speedup": times[fastest[rival]] / ours,
        "gflops": case.flops / ours / 1e9,
        "share_of_peak": None if case.flops else times["copy", ""] / ours,
    }


def processor():
    facts = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name, family = (re.search(rf"{key}\s*: (.*)", facts) for key in ("model name", "cpu family"))
    return f"{name[1]} (family {family[1]})" if name and family else platform.processor()


def table(runs):
    lines = []
    for threads, run in sorted(runs.items()):
        names = list(run["cases"][0]["runs"])
        worst = min(run["cases"], key=lambda row: row["speedup"])
        lines += [
            f"### {threads} thread{'s' * (threads != '1')}\n",
            f"{run['processor']}, {run['isa']}; measured peak {run['peak_gflops']:.0f} GFLOP/s. "
            + ", ".join(f"{name} {number}" for name, number in run["versions"].items())
            + f".\nAgainst the fastest peer, the geometric mean is **{run['geometric_mean']:.2f}×** "
            f"and the worst case {worst['speedup']:.2f}×. Times are in microseconds.\n",
            f"| Case | {' | '.join(names)} | Speed-up | Share of peak |",
            "| --- |" + " ---: |" * (len(names) + 2),
        ]
        for row in run["cases"]:
            times = [
                f"{row['runs'][name]['seconds'] * 1e6:,.0f}" if name in row["runs"] else "failed" for name in names
            ]
            lines.append(
                f"| {row['name']} | {' | '.join(times)} | {row['speedup']:.2f}× | {row['share_of_peak']:.0%} |"
            )
        lines.append("")
    return "\n".join(lines)


def draw(runs):
    import matplotlib

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, len(runs), figsize=(3 + 4.6 * len(runs), 6.4), sharey=True, squeeze=False)
    longest = max(row["speedup"] for run in runs.values() for row in run["cases"])
    for panel, (threads, run) in zip(panels[0], sorted(runs.items())):
        rows = run["cases"][::-1]
        speedups = [row["speedup"] for row in rows]
        colours = ["#2b6cb0" if speedup >= 1 else "#c05621" for speedup in speedups]
        bars = panel.barh([row["name"] for row in rows], speedups, color=colours, height=0.7)
        labels = [f"{row['speedup']:.2f}× {row['fastest_peer']}, {row['share_of_peak']:.0%} of peak" for row in rows]
        panel.bar_label(bars, labels, padding=3, fontsize=8, bbox={"facecolor": "white", "edgecolor": "none", "pad": 0})
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xlim(0, longest * 1.7)
        panel.set_xlabel("speed relative to the fastest peer")
        panel.set_title(f"{threads} thread{'s' * (threads != '1')}: geometric mean {run['geometric_mean']:.2f}×")
        panel.spines[["top", "right"]].set_visible(False)
    first = next(iter(runs.values()))
    note = f"{first['processor']}, {first['isa']}. Peak: multiply-adds on registers, or a copy if memory-bound."
    figure.supxlabel(note, fontsize=8)
    figure.tight_layout()
    figure.savefig(CHART, dpi=110)


def publish(threads, run):
    runs = (json.loads(RESULTS.read_text())["threads"] if RESULTS.exists() else {}) | {str(threads): run}
    RESULTS.write_text(json.dumps({"version": 1, "threads": runs}, indent=1) + "\n")
    draw(runs)
    rewrite_part(PAGE, "results", table(runs).removesuffix("\n"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", metavar="PATTERN", help="the cases whose names match")
    parser.add_argument("--peers", nargs="+", choices=["NumPy", "JAX", "IREE", "ONNX Runtime"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine; writes nothing")
    options = parser.parse_args()
    if options.cpu_time and options.threads > 1:
        parser.error("--cpu-time is only for one thread")
    confine(options.threads)

    from programs import CASES

    from eqsat_tensor.targets import target

    cpu, rows, kernels = target("cpu", threads=options.threads), [], {}
    peak = peak_flops(cpu)
    print("times in microseconds")
    for name, case in CASES.items():
        if re.search(options.only or "", name):
            row = run_case(name, case, cpu, options, kernels)
            times = "  ".join(f"{who} {run['seconds'] * 1e6:7.0f}" for who, run in row["runs"].items())
            print(f"{name:26} {times}  {row['speedup']:.2f}x", flush=True)
            rows.append(row)
    if not rows:
        raise SystemExit(f"no case matches {options.only!r}")
    peak = max(peak, peak_flops(cpu))
    for row in rows:
        row["share_of_peak"] = row["share_of_peak"] or row["gflops"] * 1e9 / peak
    mean = statistics.geometric_mean(row["speedup"] for row in rows)
    print(f"geometric mean {mean:.2f}x, worst {min(row['speedup'] for row in rows):.2f}x")
    print(f"peak {peak / 1e9:.0f} GFLOP/s")
    if not (options.only or options.peers or options.cpu_time):
        versions = {name: version(name) for name in ("numpy", "jax", "iree-base-compiler", "onnxruntime", "llvmlite")}
        facts = {"processor": processor(), "isa": cpu.isa, "peak_gflops": peak / 1e9, "versions": versions}
        publish(options.threads, facts | {"geometric_mean": mean, "cases": rows})


if __name__ == "__main__":
    main()
