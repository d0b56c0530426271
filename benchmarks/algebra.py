"""Algebra under over="reals". Rewrites the tables of docs/guide/algebra.md.

    python benchmarks/algebra.py cases [WORD...]  # each program as written, against its best hand-written form
    python benchmarks/algebra.py chains           # random chains of matrices, against dynamic programming

With a word, only the cases that it names are run, and nothing is written.
"""

import argparse
import functools
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cpu_suite import race
from pages import rewrite_part

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import STRUCTURED, extents

PAGE = Path(__file__).resolve().parents[1] / "docs/guide/algebra.md"
CPU = et.target("cpu", threads=1)
ROUNDS, TOLERANCE = 15, 2e-5
DRAW = np.random.default_rng(0)


class Case(NamedTuple):
    """`shapes` are the arguments'. Each formula takes the arguments, and the best of `by_hand` counts."""

    name: str
    shapes: list
    written: Callable
    by_hand: list[Callable]


def weights(*shape):
    return DRAW.standard_normal(shape, np.float32) / np.float32(math.sqrt(math.prod(shape[:-1])))


def chains():
    square, vector, thin = (1024, 1024), (1024,), (1024, 16)
    yield Case("`(A @ B) @ v`", [square, square, vector], lambda a, b, v: a @ b @ v, [lambda a, b, v: a @ (b @ v)])
    yield Case(
        "`(A @ B).T @ C`, C thin",
        [square, square, thin],
        lambda a, b, c: (a @ b).T @ c,
        [lambda a, b, c: b.T @ (a.T @ c)],
    )
    yield Case(
        "`(Q @ K.T) @ V`, 8 heads",
        [(8, 1000, 64)] * 3,
        lambda q, k, v: q @ k.transpose(0, 2, 1) @ v,
        [lambda q, k, v: q @ (k.transpose(0, 2, 1) @ v)],
    )
    yield Case("`A @ B + A @ C`", [(500, 500)] * 3, lambda a, b, c: a @ b + a @ c, [lambda a, b, c: a @ (b + c)])
    yield Case(
        "`x @ (W + U @ V)`",
        [(16, 1024), square, thin, thin[::-1]],
        lambda x, w, u, v: x @ (w + u @ v),
        [lambda x, w, u, v: x @ w + x @ u @ v],
    )
    yield Case("`(A @ B).sum(1)`", [square] * 2, lambda a, b: (a @ b).sum(1), [lambda a, b: a @ b.sum(1)])
    yield Case("`(A @ B)[:8]`", [square] * 2, lambda a, b: (a @ b)[:8], [lambda a, b: a[:8] @ b])
    yield Case("`(B.T @ A.T).T`", [(500, 500)] * 2, lambda a, b: (b.T @ a.T).T, [lambda a, b: a @ b])
    yield Case(
        "`(A * d) @ v`", [(2048, 2048), (2048,), (2048,)], lambda a, d, v: (a * d) @ v, [lambda a, d, v: a @ (d * v)]
    )
    yield Case(
        "`(A / 8) @ B`, B thin",
        [square, thin],
        lambda a, b: (a / 8.0) @ b,
        [lambda a, b: (a @ b) / 8.0, lambda a, b: a @ (b / 8.0)],
    )


def batch_norm():
    kernel, mean, gain, bias, variance = weights(3, 3, 64, 64), weights(64), weights(64), weights(64), weights(64) ** 2
    scale = gain / np.sqrt(variance + 1e-5)

    def written(x):
        centred = et.conv2d(x, et.constant(kernel), 1, 1) - mean
        return et.maximum(centred / et.sqrt(et.constant(variance) + 1e-5) * gain + bias, 0.0)

    def folded(x):
        return et.maximum(et.conv2d(x, et.constant(kernel * scale), 1, 1) + (bias - mean * scale), 0.0)

    yield Case("Convolution, batch norm, ReLU", [(1, 28, 28, 64)], written, [folded])


def norms():
    w, gain, shift, bias = weights(768, 256), weights(768), weights(768), weights(256)
    folded_w, folded_bias = gain[:, None] * w, shift @ w + bias

    def inverse_rms(x):
        return et.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    def centred(x):
        return x - x.mean(-1, keepdims=True)

    yield Case(
        "RMS norm, matmul",
        [(512, 768)],
        lambda x: (x * inverse_rms(x) * gain) @ w,
        [lambda x: (x @ folded_w) * inverse_rms(x), lambda x: (x * inverse_rms(x)) @ folded_w],
    )
    yield Case(
        "Layer norm, matmul, bias",
        [(512, 768)],
        lambda x: (centred(x) * inverse_rms(centred(x)) * gain + shift) @ w + bias,
        [
            lambda x: (centred(x) @ folded_w) * inverse_rms(centred(x)) + folded_bias,
            lambda x: (centred(x) * inverse_rms(centred(x))) @ folded_w + folded_bias,
        ],
    )


def quantized():
    q, scale = DRAW.integers(-127, 128, (2048, 2048), np.int8), weights(2048) / 3000
    for rows in (1, 8, 128):
        yield Case(
            f"Weights in i8 with scales, {rows} row{'s' * (rows > 1)}",
            [(rows, 2048)],
            lambda x: x @ (et.constant(q).astype("f32") * scale),
            [lambda x: et.matmul(x, q, "f32") * scale, lambda x: x @ (q * scale)],
        )


def projections():
    for rows, width in ((197, 768), (2048, 16)):
        parts = [weights(768, width) for _ in "qkv"]

        def apart(x, parts=parts):
            return [x @ w for w in parts]

        def merged(x, parts=parts, width=width):
            whole = x @ np.concatenate(parts, 1)
            return [whole[:, at : at + width] for at in range(0, 3 * width, width)]

        yield Case(f"Q, K and V, {rows} × 768 × {width}", [(rows, 768)], apart, [merged, apart])


def kernel_of(formula, shapes, **options):
    inputs = [et.tensor(f"x{number}", shape) for number, shape in enumerate(shapes)]
    start = time.process_time()
    result = et.optimize(et.function(inputs, formula(*inputs)), CPU, cache=False, **options)
    return time.process_time() - start, et.compile(result.program, CPU)


def compared(case):
    """The forms by hand are searched at the default precision, so algebra does not undo them."""
    arguments = [weights(*shape) for shape in case.shapes]
    seconds, ours = kernel_of(case.written, case.shapes, over="reals")
    kernels = [ours, *(kernel_of(formula, case.shapes)[1] for formula in (case.written, *case.by_hand))]
    wanted = np.asarray(kernels[1](*arguments))
    for kernel in kernels:
        assert np.abs(np.asarray(kernel(*arguments)) - wanted).max() <= TOLERANCE * np.abs(wanted).max(), case.name
    calls = {number: functools.partial(kernel, *arguments) for number, kernel in enumerate(kernels)}
    reals, default, *by_hand = race(calls, ROUNDS, time.thread_time).values()
    times = (f"{each * 1e6:,.0f}" for each in (default, reals, min(by_hand)))
    return [case.name, *times, f"{reals / min(by_hand):.2f}", f"{seconds:.1f}"]


def case_rows(words):
    yield ["Program", "Default, µs", '`"reals"`, µs', "By hand, µs", '`"reals"` ÷ by hand', "Search, s"]
    yield ["---", *["---:"] * 5]
    for case in (*chains(), *batch_norm(), *norms(), *quantized(), *projections()):
        if not words or any(word in case.name for word in words):
            yield compared(case)


def least_multiplications(sizes):
    @functools.cache
    def least(i, j):
        return min((least(i, k) + least(k, j) + sizes[i] * sizes[k] * sizes[j] for k in range(i + 1, j)), default=0)

    return least(0, len(sizes) - 1)


def multiplications(program):
    return sum(math.prod(extents(op)) for op in walk(program.roots) if op.op is STRUCTURED and op.attrs.maps.reductions)


def random_chain(sizes):
    """A third of the matrices are stored transposed, and the products are bracketed at random."""
    pairs = enumerate(itertools.pairwise(sizes))
    links = [
        et.tensor(f"m{n}", pair[::-1]).T if DRAW.random() < 1 / 3 else et.tensor(f"m{n}", pair) for n, pair in pairs
    ]
    while len(links) > 1:
        at = DRAW.integers(len(links) - 1)
        links[at : at + 2] = [links[at] @ links[at + 1]]
    return links[0]


def chain_rows(_, trials=10):
    yield ["Matrices", "Chains", "At the optimum", "As written ÷ optimum, median", "Longest search, s"]
    yield ["---:"] * 5
    for length in (3, 5, 8, 12):
        optimal, ratios, seconds = 0, [], []
        for _ in range(trials):
            sizes = [int(size) for size in np.exp(DRAW.uniform(math.log(2), math.log(1000), length + 1))]
            chain, start = random_chain(sizes), time.process_time()
            result = et.optimize(chain, "generic", over="reals", cache=False)
            seconds.append(time.process_time() - start)
            optimal += multiplications(result.program) == least_multiplications(sizes)
            ratios.append(multiplications(et.function(result.program.inputs, chain)) / least_multiplications(sizes))
        yield [length, trials, optimal, f"{np.median(ratios):.1f}", f"{max(seconds):.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["cases", "chains"])
    parser.add_argument("words", nargs="*")
    arguments, lines = parser.parse_args(), []
    for row in (case_rows if arguments.table == "cases" else chain_rows)(arguments.words):
        lines.append("| " + " | ".join(map(str, row)) + " |")
        print(lines[-1], flush=True)
    if not arguments.words:
        rewrite_part(PAGE, arguments.table, "\n".join(lines))


if __name__ == "__main__":
    main()
