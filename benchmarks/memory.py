"""A process's resident memory while it optimizes, compiles and runs programs of ever new shapes.

python benchmarks/memory.py [SHAPES]        (Linux only)
"""

from __future__ import annotations

import gc
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import eqsat_tensor as et

REPORTS = 10


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def run_shape(number: int) -> None:
    """In turn a product, a mean of rows and an elementwise op, each checked against NumPy."""
    rows, columns = 9 + number, 5 + number % 7
    data, weights = np.full((rows, columns), 0.5, "f4"), np.ones((columns, 8), "f4")
    x, w = et.tensor("x", data.shape), et.tensor("w", weights.shape)
    term, expected = [(x @ w, data @ weights), (x.mean(1), data.mean(1)), (x * x + 1.0, data * data + 1)][number % 3]
    cpu = et.target("cpu", threads=1)
    kernel = et.compile(et.optimize(et.function([x, w], [term]), cpu).program, cpu)
    np.testing.assert_allclose(kernel(data, weights), expected, rtol=1e-5)


def main() -> None:
    shapes = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("| Shapes | Resident MB | Processor seconds |\n| ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EQSAT_TENSOR_CACHE"] = folder  # empty, so that every shape is searched and compiled
        for number in range(1, shapes + 1):
            run_shape(number)
            if number % max(1, shapes // REPORTS) == 0:
                print(f"| {number} | {resident_megabytes():.1f} | {time.process_time():.0f} |", flush=True)


if __name__ == "__main__":
    main()
