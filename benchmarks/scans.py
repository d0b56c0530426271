"""argmax, cumsum and top_k against NumPy and PyTorch, side by side on one thread.

    python benchmarks/scans.py [WORD ...]

Prints a Markdown table of the cases whose names hold one of the words. A ratio is the peer's time over ours: the median
over neighbouring turns, in processor time. Our time includes allocation and the call from Python.
"""

import statistics
import sys
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from cpu_suite import turn

import eqsat_tensor as et

ROUNDS = 7


class Case(NamedTuple):
    op: str
    shape: tuple[int, ...]
    option: int  # the axis, or for top_k, k
    is_symbolic: bool = False
    is_ascending: bool = False  # the worst order for a search, since every element is the best so far

    @property
    def name(self):
        notes = [f"{'k' if self.op == 'top_k' else 'axis'} {self.option}"]
        notes += ["run-time sizes"] * self.is_symbolic + ["ascending"] * self.is_ascending
        return f"{self.op} {'×'.join(map(str, self.shape))}, {', '.join(notes)}"


CASES = [
    Case("argmax", (1, 50257), -1),
    Case("argmax", (1, 50257), -1, is_ascending=True),
    Case("argmax", (64, 50257), -1),
    Case("argmax", (64, 50257), -1, is_symbolic=True),
    Case("argmax", (256, 4096), -1),
    Case("argmax", (1024, 1000), -1),
    Case("argmax", (1024, 1000), -1, is_symbolic=True),
    Case("argmax", (2048, 500), -1),
    Case("argmax", (4096, 128), -1),
    Case("argmax", (16384, 10), -1),
    Case("argmax", (16384, 10), -1, is_symbolic=True),
    Case("argmax", (1024, 1000), 0),
    Case("argmin", (1 << 20,), 0),
    Case("cumsum", (1 << 20,), 0),
    Case("cumsum", (1 << 20,), 0, is_symbolic=True),
    Case("cumsum", (8, 50257), -1),
    Case("cumsum", (4096, 128), -1),
    Case("cumsum", (16384, 10), -1),
    Case("cumsum", (1024, 1000), 0),
    Case("top_k", (1, 50257), 50),
    Case("top_k", (64, 50257), 50),
    Case("top_k", (64, 50257), 50, is_symbolic=True),
    Case("top_k", (1024, 1000), 5),
    Case("top_k", (4096, 64), 2),
    Case("top_k", (1, 50257), 1000),
    Case("top_k", (1, 50257), 50257),
]


def numpy_top_k(x, k):
    chosen = np.argpartition(x, -k)[..., -k:]
    places = np.take_along_axis(chosen, np.argsort(np.take_along_axis(x, chosen, -1))[..., ::-1], -1)
    return np.take_along_axis(x, places, -1), places


def compared(case):
    """The seconds that the search takes, those of one call, and the ratio to each peer."""
    data = np.random.default_rng(0).standard_normal(case.shape, np.float32)
    data = np.sort(data) if case.is_ascending else data
    x = et.tensor("x", [f"n{axis}" for axis in range(data.ndim)] if case.is_symbolic else case.shape)
    cpu, start = et.target("cpu", threads=1), time.process_time()
    best = et.optimize(et.function([x], getattr(et, case.op)(x, case.option)), cpu, cache=False).program
    search = time.process_time() - start
    calls = [
        partial(et.compile(best, cpu), data),
        partial(numpy_top_k if case.op == "top_k" else getattr(np, case.op), data, case.option),
        partial(getattr(torch, case.op.replace("_", "")), torch.from_numpy(data), case.option),
    ]
    ours, _, theirs = (call()[0] if case.op == "top_k" else call() for call in calls)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-2 * (case.op == "cumsum"))
    turns = [[turn(call, time.thread_time) for call in calls] for _ in range(ROUNDS)]
    ratios = [statistics.median(each[peer] / each[0] for each in turns) for peer in (1, 2)]
    return search, statistics.median(each[0] for each in turns), ratios


def main(words):
    torch.set_num_threads(1)
    print(
        "| Case, in f32 | Search, s | Ours, µs | NumPy ÷ ours | PyTorch ÷ ours |\n| --- | ---: | ---: | ---: | ---: |"
    )
    for case in CASES:
        if not words or any(word in case.name for word in words):
            search, ours, (to_numpy, to_torch) = compared(case)
            print(f"| {case.name} | {search:.1f} | {ours * 1e6:,.0f} | {to_numpy:.2f} | {to_torch:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
