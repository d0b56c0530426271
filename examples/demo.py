"""Shows a search for this CPU and for an H100, derives a fused attention, and races both results against NumPy."""

import os
import re
import time

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # these hold OpenBLAS below its best
    os.environ.pop(name, None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402

import eqsat_tensor as et  # noqa: E402

CPU = et.target("cpu", threads=1)
M, N, K = 1000, 1023, 517
HEADS, TOKENS, WIDTH = 4, 1000, 64


def layer(xp, a, b, bias):
    """Each formula is written once, for our terms and for NumPy's arrays."""
    return xp.maximum(a @ b + bias, 0.0)


def attention(xp, q, k, v):
    is_past = xp.arange(TOKENS)[:, None] >= xp.arange(TOKENS)
    scores = xp.where(is_past, q @ k.transpose(0, 2, 1) * WIDTH**-0.5, -np.inf)
    powers = xp.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True) @ v


def program_of(formula, shapes):
    inputs = [et.tensor(name, shape, "f32") for name, shape in shapes.items()]
    return et.function(inputs, [formula(et, *inputs)], name=formula.__name__)


def show(title, result, only=""):
    """The explanation, without its list of the rules that fired. Of the schedule, the lines that match `only`."""
    summary, schedule = re.match(r"(.*?schedule:)\n(.*?)rules:", result.explain(), re.DOTALL).groups()
    lines = dict.fromkeys(line for line in schedule.splitlines() if re.search(only, line))
    print(f"\n== {title}", summary, *lines, sep="\n")
    return result.program


def race(formula, program):
    draw, kernel = np.random.default_rng(0), et.compile(program, CPU)
    arrays = [draw.standard_normal(each.shape, np.float32) for each in program.inputs]
    exact = formula(np, *(array.astype(np.float64) for array in arrays))
    error = np.abs(kernel(*arrays) - exact).max() / np.abs(exact).max()
    ours, theirs = np.min([[seconds(kernel, *arrays), seconds(formula, np, *arrays)] for _ in range(10)], axis=0)
    times = f"{ours * 1e3:5.1f} ms, NumPy {theirs * 1e3:5.1f} ms: {theirs / ours:.2f} times as fast"
    print(f"{formula.__name__:>9}: {times}; error against float64 {error:.0e} of the largest value")


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


ragged = program_of(layer, {"a": (M, K), "b": (K, N), "bias": (N,)})
fast_layer = show("A ragged matmul with bias and ReLU, for this CPU", et.optimize(ragged, CPU))
show("The same for an H100, which need not be here", et.optimize(ragged, "h100"))

causal = program_of(attention, dict.fromkeys("qkv", (HEADS, TOKENS, WIDTH)))
title = "Causal attention from plain ops. Proved rules make its softmax one pass, a sweep, and skip what is masked"
fast_attention = show(title, et.optimize(causal, CPU, over="reals"), only=r"sweep .*: (tile|skip)")

print("\n== A race on one thread")
race(layer, fast_layer)
race(attention, fast_attention)
