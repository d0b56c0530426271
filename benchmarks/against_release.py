"""This checkout's CPU code against an earlier commit's, side by side in one run.

    python benchmarks/against_release.py [--commit 50fde05] [--threads 1] [--held-out] [WORD ...]

The earlier commit optimizes and compiles each case in a process of its own, and saves the kernel. Both kernels then run
here, in turns. A speed-up is the median over pairs of neighbouring turns, which see the same load from outside.
`--held-out` takes problems that no constant or offer was ever fitted to.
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
import programs
from cpu_suite import turn

import eqsat_tensor as et

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 41


def cases(held_out):
    return programs.HELD_OUT if held_out else programs.CASES


def kernel_file(folder, name, threads):
    return folder / f"{''.join(c if c.isalnum() else '-' for c in name)}-{threads}.kernel"


def compiled(case, threads):
    cpu = et.target("cpu", threads=threads)
    return et.compile(et.optimize(case.program(), cpu, cache=False).program, cpu)


def earlier_kernels(arguments, names):
    """The folder of the earlier commit's kernels, which are built once."""
    folder = ROOT / "build" / arguments.commit
    if not folder.is_dir():
        archive = subprocess.check_output(["git", "archive", arguments.commit], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    if missing := [name for name in names if not kernel_file(folder, name, arguments.threads).exists()]:
        words = ["--save", folder, "--threads", str(arguments.threads), *["--held-out"] * arguments.held_out, *missing]
        subprocess.run([sys.executable, __file__, *words], env=os.environ | {"PYTHONPATH": str(folder)}, check=True)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--commit", default="50fde05")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--save", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    chosen = {n: c for n, c in cases(arguments.held_out).items() if any(w in n for w in arguments.words or [""])}
    if arguments.save:
        for name, case in chosen.items():
            compiled(case, arguments.threads).save(kernel_file(arguments.save, name, arguments.threads))
        return
    folder, ratios = earlier_kernels(arguments, list(chosen)), []
    print(f"| Case | {arguments.commit}, µs | Now, µs | Speed-up |\n| --- | ---: | ---: | ---: |")
    for name, case in chosen.items():
        kernels = et.load(kernel_file(folder, name, arguments.threads)), compiled(case, arguments.threads)
        inputs = case.arguments()
        np.testing.assert_allclose(*(kernel(*inputs) for kernel in kernels), rtol=1e-3, atol=1e-3)
        clock = time.thread_time if arguments.threads == 1 else time.perf_counter
        pairs = [[turn(partial(kernel, *inputs), clock) for kernel in kernels] for _ in range(ROUNDS)]
        before, now = map(statistics.median, zip(*pairs))
        ratios.append(statistics.median(old / new for old, new in pairs))
        print(f"| {name} | {before * 1e6:,.0f} | {now * 1e6:,.0f} | {ratios[-1]:.2f}× |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.3f}×, worst {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
