"""Lookups by index on one thread, against NumPy. Prints the table of docs/reference/lookups.md.

OPENBLAS_NUM_THREADS=1 python benchmarks/lookups.py
"""

import time
from functools import partial

import numpy as np
from cpu_suite import race

import eqsat_tensor as et

ROUNDS = 15


def normalized(m, table, ids, places):
    x = table[ids] + places
    x = x - m.mean(x, -1, keepdims=True)
    return x / m.sqrt(m.mean(x * x, -1, keepdims=True) + 1e-5)


# A formula for NumPy or `et`; the table's shape, the axis that is indexed, and the other arguments' shapes.
CASES = {
    "Embedding": (lambda m, x, ids: x[ids], (8000, 768), 0, [(128,)]),
    "Embedding, positions and layer norm": (normalized, (8000, 384), 0, [(2, 64), (64, 384)]),
    "Sum of rows": (lambda m, x, ids: m.sum(x[ids], 1), (8000, 128), 0, [(256, 40)]),
    "Single elements": (lambda m, x, ids: x[ids], (4096,), 0, [(100_000,)]),
    "`take` of columns": (lambda m, x, ids: m.take(x, ids, 1), (256, 512), 1, [(300,)]),
    "`take_along_axis`": (lambda m, x, ids: m.take_along_axis(x, ids, 1), (256, 512), 1, [(256, 300)]),
}


def main():
    target, draw = et.target("cpu", threads=1), np.random.default_rng(0)
    print("| Program | Table | Indices | Speed over NumPy's |\n| --- | --- | --- | ---: |")
    for name, (formula, shape, axis, (picks, *others)) in CASES.items():
        table, *rest = (draw.standard_normal(each, "f4") for each in (shape, *others))
        arrays = [table, draw.integers(0, shape[axis], picks), *rest]
        inputs = [et.tensor(f"x{number}", array.shape, array.dtype) for number, array in enumerate(arrays)]
        kernel = et.compile(et.optimize(et.function(inputs, formula(et, *inputs)), target).program, target)
        calls = {"ours": partial(kernel, *arrays), "NumPy": partial(formula, np, *arrays)}
        np.testing.assert_allclose(calls["ours"](), calls["NumPy"](), atol=1e-3)
        seconds = race(calls, ROUNDS, time.thread_time)
        sizes = ("×".join(map(str, each)) for each in (shape, picks))
        print(f"| {name} | {' | '.join(sizes)} | {seconds['NumPy'] / seconds['ours']:.1f} |")


if __name__ == "__main__":
    main()
