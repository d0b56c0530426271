"""The CPU suite: ragged layers of real networks, in f32. Matmuls are named M x N x K.

Each formula is written once over a small array namespace, so that we, the peers and the float64 check all compute the
same thing. `PROGRAMS[name]()` builds the term; `CASES[name]` has its inputs and its work.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import eqsat_tensor as et

TERMS = SimpleNamespace(
    **{name: getattr(et, name) for name in ("maximum", "sqrt", "erf", "mean", "softmax", "conv2d", "transpose")},
    unpack=lambda x, shape: et.unpack(x, (0, 1), x.shape[2:], shape),
)


@dataclass(frozen=True)
class Case:
    """`formula(namespace, *inputs)`. `m` is the value of the symbolic size, if a shape has one."""

    kind: str
    formula: Callable
    shapes: tuple
    flops: int = 0  # of its contractions; the other cases are bound by memory
    m: int | None = None

    def program(self):
        inputs = [et.tensor(f"x{number}", shape) for number, shape in enumerate(self.shapes)]
        return et.function(inputs, [self.formula(TERMS, *inputs)])

    def arguments(self, seed=0):
        """Scaled by the first axis where that is a fan-in, so that activations stay near 1."""
        draw, made = np.random.default_rng(seed), []
        for number, shape in enumerate(self.shapes):
            array = draw.standard_normal([self.m if size == "m" else size for size in shape], np.float32)
            made.append(array / np.float32(math.sqrt(shape[0])) if number and len(shape) == 2 else array)
        return made


def product(_, a, b):
    return a @ b


def matmul(m, n, k):
    return Case("matmul", product, ((m, k), (k, n)), 2 * m * n * k)


def mlp(xp, x, up, up_bias, down, down_bias):
    hidden = x @ up + up_bias
    return (0.5 * hidden * (1.0 + xp.erf(hidden * math.sqrt(0.5)))) @ down + down_bias


def layer_norm(xp, x, scale, shift):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * scale + shift


def convolution(side, channels, filters, taps, stride):
    return Case(
        "convolution",
        lambda xp, x, kernel: xp.conv2d(x, kernel, stride, taps // 2),
        ((1, side, side, channels), (taps, taps, channels, filters)),
        2 * (side // stride) ** 2 * taps**2 * channels * filters,
    )


CASES = {
    "matmul 1000x1023x517": matmul(1000, 1023, 517),
    "matmul 127x129x131": matmul(127, 129, 131),
    "matmul 49x512x4608": matmul(49, 512, 4608),
    "matmul 197x768x768": matmul(197, 768, 768),
    "matmul 7x50257x768 B^T": Case("matmul", lambda _, a, b: a @ b.T, ((7, 768), (50257, 768)), 2 * 7 * 50257 * 768),
    "matmul 1024x1024x1024": matmul(1024, 1024, 1024),
    "batched 12x197x197x64": Case("batched", product, ((12, 197, 64), (12, 64, 197)), 2 * 12 * 197 * 197 * 64),
    "bias relu 1000x1023x517": Case(
        "fused",
        lambda xp, a, b, bias: xp.maximum(a @ b + bias, 0.0),
        ((1000, 517), (517, 1023), (1023,)),
        2 * 1000 * 1023 * 517,
    ),
    "mlp gelu 197x768x3072": Case(
        "fused", mlp, ((197, 768), (768, 3072), (3072,), (3072, 768), (768,)), 4 * 197 * 768 * 3072
    ),
    "conv 3x3 56x56x64": convolution(56, 64, 64, taps=3, stride=1),
    "conv 7x7/2 224x224x3": convolution(224, 3, 64, taps=7, stride=2),
    "transpose 1023x2049": Case("memory", lambda xp, x: xp.transpose(x), ((1023, 2049),)),
    "softmax 2364x197": Case("memory", lambda xp, x: xp.softmax(x), ((2364, 197),)),
    "layer norm 197x768": Case("memory", layer_norm, ((197, 768), (768,), (768,))),
    "unpack bias 1000x1023": Case(
        "memory", lambda xp, x, bias: xp.unpack(x, (1000, 1023)) + bias, ((63, 64, 16, 16), (1023,))
    ),
    **{
        f"symbolic mx768x768 m={m}": Case("symbolic", product, (("m", 768), (768, 768)), 2 * m * 768 * 768, m)
        for m in (1, 37, 197, 1000)
    },
}
PROGRAMS = {name: case.program for name, case in CASES.items()}

# Problems of the same kinds that are never used to fit a cost or to choose an offer.
HELD_OUT = {
    "matmul 411x650x890": matmul(411, 650, 890),
    "matmul 75x83x59": matmul(75, 83, 59),
    "matmul 19x1280x1700": matmul(19, 1280, 1700),
    "matmul 3001x100x200": matmul(3001, 100, 200),
    "matmul 5x30522x512 B^T": Case("matmul", lambda _, a, b: a @ b.T, ((5, 512), (30522, 512))),
    "batched 8x77x80x77": Case("batched", product, ((8, 77, 77), (8, 77, 80))),
    "mlp gelu 77x512x2048": Case("fused", mlp, ((77, 512), (512, 2048), (2048,), (2048, 512), (512,))),
    "conv 3x3 14x14x256": convolution(14, 256, 256, taps=3, stride=1),
    "conv 5x5/2 60x60x24": convolution(60, 24, 48, taps=5, stride=2),
    "transpose 1300x417": Case("memory", lambda xp, x: xp.transpose(x), ((1300, 417),)),
    "softmax 616x77": Case("memory", lambda xp, x: xp.softmax(x), ((616, 77),)),
    "layer norm 450x1280": Case("memory", layer_norm, ((450, 1280), (1280,), (1280,))),
    "symbolic mx640x420 m=130": Case("symbolic", product, (("m", 420), (420, 640)), m=130),
}
