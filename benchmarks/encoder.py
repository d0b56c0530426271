"""A 12-layer transformer encoder (ViT-Base sizes): how long the search takes, and whether the result is right.

python benchmarks/encoder.py [bits|reordered|reals]
"""

import math
import resource
import sys
import time

import numpy as np
import scipy.special

import eqsat_tensor as et

TOKENS, WIDTH, HEADS, HIDDEN, LAYERS = 197, 768, 12, 3072, 12


class Reference:
    sqrt, erf = np.sqrt, scipy.special.erf

    @staticmethod
    def softmax(x):
        return scipy.special.softmax(x, -1)


def weight_shapes(width, hidden):
    attention = [(width, width), (width,)] * 4
    return [(width,), (width,), *attention, (width,), (width,), (width, hidden), (hidden,), (hidden, width), (width,)]


def normalize(xp, x, scale, shift):
    centered = x - x.mean(-1, keepdims=True)
    return centered / xp.sqrt((centered * centered).mean(-1, keepdims=True) + 1e-5) * scale + shift


def layer(xp, x, heads, s1, t1, wq, bq, wk, bk, wv, bv, wo, bo, s2, t2, up, up_bias, down, down_bias):
    tokens, width = x.shape
    h = normalize(xp, x, s1, t1)
    q, k, v = ((h @ w + b).reshape(tokens, heads, -1).transpose(1, 0, 2) for w, b in ((wq, bq), (wk, bk), (wv, bv)))
    scores = xp.softmax(q @ k.transpose(0, 2, 1) * (width // heads) ** -0.5)
    x = x + ((scores @ v).transpose(1, 0, 2).reshape(tokens, width) @ wo + bo)
    h = normalize(xp, x, s2, t2) @ up + up_bias
    return x + ((h * 0.5 * (1.0 + xp.erf(h * math.sqrt(0.5)))) @ down + down_bias)


def encode(xp, heads, x, *weights):
    for first in range(0, len(weights), 16):
        x = layer(xp, x, heads, *weights[first : first + 16])
    return x


def build(tokens, width, heads, hidden, layers):
    shapes = [(tokens, width), *weight_shapes(width, hidden) * layers]
    inputs = [et.tensor(f"x{number}", shape) for number, shape in enumerate(shapes)]
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) * np.float32(shape[0] ** -0.5) for shape in shapes]
    return et.function(inputs, [encode(et, heads, *inputs)], "encoder"), arrays


def main(over="reordered"):
    program, arrays = build(TOKENS, WIDTH, HEADS, HIDDEN, LAYERS)
    cpu = et.target("cpu", threads=1)
    start = time.perf_counter()
    result = et.optimize(program, cpu, over=over, cache=False)
    searched = time.perf_counter()
    kernel = et.compile(result.program, cpu)
    compiled = time.perf_counter()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    got, seconds = kernel(*arrays), []
    for _ in range(3):
        before = time.perf_counter()
        kernel(*arrays)
        seconds.append(time.perf_counter() - before)
    wanted = encode(Reference, HEADS, *(array.astype(np.float64) for array in arrays))
    error = np.abs(got - wanted).max() / np.abs(wanted).max()
    print(f"optimize {searched - start:.1f} s, compile {compiled - searched:.1f} s, {memory:.0f} MB with the weights")
    print(f"run {min(seconds) * 1e3:.0f} ms (predicted {result.cost * 1e3:.0f} ms), error {error:.1e} against float64")
    assert error < 1e-4


if __name__ == "__main__":
    main(*sys.argv[1:2])
