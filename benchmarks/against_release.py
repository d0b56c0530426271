"""This checkout's programs against an earlier commit's.

    python benchmarks/against_release.py             # rewrites a section of docs/results/cpu-search.md
    python benchmarks/against_release.py softmax     # prints only the cases whose names hold a word

The earlier commit optimizes and compiles each case in a process of its own, and saves the kernel. Both kernels then run
here, in turns. A speed-up is the median over pairs of neighbouring turns, which see the same load from outside.
On a GPU, it is the ratio of the two predicted times.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tarfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from cpu_search import publish
from cpu_suite import processor, turn
from programs import CASES, HELD_OUT

import eqsat_tensor as et

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 41
THREADS = (1, 2)
GPU = "h100"
SETS = {"Suite": CASES, "Held out": HELD_OUT}
ALL = CASES | HELD_OUT


def saved(folder, name, ending):
    return folder / f"{''.join(c if c.isalnum() else '-' for c in name)}.{ending}"


def compiled(case, threads):
    cpu = et.target("cpu", threads=threads)
    return et.compile(et.optimize(case.program(), cpu, cache=False).program, cpu)


def predicted(case):
    return et.optimize(case.program(), GPU, cache=False).cost


def save(folder, names):
    for name in names:
        for threads in THREADS:
            compiled(ALL[name], threads).save(saved(folder, name, f"{threads}.kernel"))
        saved(folder, name, GPU).write_text(repr(predicted(ALL[name])))


def earlier_results(commit, names):
    """The folder of the earlier commit's kernels and predictions, which are made once."""
    folder = ROOT / "build" / commit
    if not folder.is_dir():
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    if missing := [name for name in names if not saved(folder, name, GPU).exists()]:
        environment = os.environ | {"PYTHONPATH": str(folder)}
        subprocess.run([sys.executable, __file__, "--save", folder, *missing], env=environment, check=True)
    return folder


def measured_gain(folder, name, threads):
    kernels = et.load(saved(folder, name, f"{threads}.kernel")), compiled(ALL[name], threads)
    inputs = ALL[name].arguments()
    np.testing.assert_allclose(*(kernel(*inputs) for kernel in kernels), rtol=1e-3, atol=1e-3)
    clock = time.thread_time if threads == 1 else time.perf_counter
    pairs = [[turn(partial(kernel, *inputs), clock) for kernel in kernels] for _ in range(ROUNDS)]
    return statistics.median(old / new for old, new in pairs)


def gains(folder, name):
    on_gpu = float(saved(folder, name, GPU).read_text()) / predicted(ALL[name])
    return [*(measured_gain(folder, name, threads) for threads in THREADS), on_gpu]


def row(label, ratios):
    return f"| {label} | {' | '.join(f'{ratio:.2f}×' for ratio in ratios)} |"


def table(title, rows):
    columns = list(zip(*rows.values()))
    summaries = {"Geometric mean": statistics.geometric_mean, "Median": statistics.median, "Worst": min}
    return [
        "",
        f"| {title} | 1 thread | 2 threads | `{GPU}`, predicted |",
        "| --- | ---: | ---: | ---: |",
        *(row(name, ratios) for name, ratios in rows.items()),
        *(row(f"**{label}**", map(summary, columns)) for label, summary in summaries.items()),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--commit", default="50fde05")
    parser.add_argument("--save", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.save:
        return save(arguments.save, arguments.words)
    names = [name for name in ALL if any(word in name for word in arguments.words or [""])]
    folder = earlier_results(arguments.commit, names)
    lines = [f"Speed-ups over {arguments.commit}, on {processor()} with {et.target('cpu').isa}."]
    for title, cases in SETS.items():
        if rows := {name: gains(folder, name) for name in cases if name in names}:
            lines += table(title, rows)
    return print("\n".join(lines)) if arguments.words else publish("release", lines)


if __name__ == "__main__":
    main()
