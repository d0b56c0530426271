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
    "matmul 529x610x730": matmul(529, 610, 730),
    "matmul 91x70x53": matmul(91, 70, 53),
    "matmul 29x896x1400": matmul(29, 896, 1400),
    "matmul 2500x150x180": matmul(2500, 150, 180),
    "matmul 6x21128x448 B^T": Case("matmul", lambda _, a, b: a @ b.T, ((6, 448), (21128, 448))),
    "batched 10x113x48x113": Case("batched", product, ((10, 113, 113), (10, 113, 48))),
    "mlp gelu 65x640x2560": Case("fused", mlp, ((65, 640), (640, 2560), (2560,), (2560, 640), (640,))),
    "conv 3x3 19x19x160": convolution(19, 160, 160, taps=3, stride=1),
    "conv 5x5/2 52x52x20": convolution(52, 20, 112, taps=5, stride=2),
    "transpose 900x613": Case("memory", lambda xp, x: xp.transpose(x), ((900, 613),)),
    "softmax 1130x113": Case("memory", lambda xp, x: xp.softmax(x), ((1130, 113),)),
    "layer norm 333x896": Case("memory", layer_norm, ((333, 896), (896,), (896,))),
    "symbolic mx720x360 m=150": Case("symbolic", product, (("m", 360), (360, 720)), m=150),
}
