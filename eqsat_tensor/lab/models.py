"""The programs of the benchmark set. Weights are inputs, so nothing is downloaded and nothing is large."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from eqsat_tensor.builders import reductions
from eqsat_tensor.builders.activations import gelu
from eqsat_tensor.builders.creation import tensor
from eqsat_tensor.builders.images import conv2d, max_pool2d
from eqsat_tensor.builders.pointwise import maximum, rsqrt
from eqsat_tensor.builders.reshaping import reshape
from eqsat_tensor.builders.reshaping import transpose as permute
from eqsat_tensor.ir.term import Term


def _weights() -> Callable[..., Term]:
    """A function from a shape to a new input."""
    numbers = itertools.count()
    return lambda *shape: tensor(f"w{next(numbers)}", shape)


def matmul(m: int | str, n: int, k: int) -> Any:
    return tensor("a", (m, k)) @ tensor("b", (k, n))


def convolution() -> Term:
    return conv2d(tensor("x", (1, 56, 56, 64)), tensor("w", (3, 3, 64, 64)), 1, 1)


def softmax() -> Term:
    return reductions.softmax(tensor("x", (2364, 197)))


def transpose() -> Term:
    return permute(tensor("x", (1023, 2049)))


def shared_product() -> list[Any]:
    """`a @ b` pays only if all three results use it."""
    a, b = tensor("a", (96, 96)), tensor("b", (96, 96))
    return [a @ (b @ tensor(f"x{number}", (96, 64))) for number in range(3)]


def matrix_chain() -> Any:
    """Each of the last three prefixes of a chain of products is a result."""
    weight, sizes = _weights(), (200, 30, 350, 60, 280, 40, 120)
    return list(itertools.accumulate((weight(*pair) for pair in itertools.pairwise(sizes)), lambda a, b: a @ b))[-3:]


def _attend(q: Term, k: Term, v: Term, width: int) -> Any:
    return reductions.softmax(q @ permute(k, 0, 2, 1) * width**-0.5) @ v


def attention() -> Any:
    return _attend(tensor("q", (8, 1000, 64)), tensor("k", (8, 1000, 64)), tensor("v", (8, 1000, 64)), 64)


def encoder(layers: int, tokens: int = 197, heads: int = 12, head: int = 64) -> Term:
    """Transformer layers with the sizes of ViT-Base."""
    weight, width = _weights(), heads * head

    def linear(x: Term, outputs: int) -> Any:
        return x @ weight(x.shape[-1], outputs) + weight(outputs)

    def norm(x: Term) -> Any:
        centred = x - reductions.mean(x, -1, keepdims=True)
        return centred * rsqrt(reductions.mean(centred * centred, -1, keepdims=True) + 1e-5) * weight(width) + weight(
            width
        )

    x = tensor("x", (tokens, width))
    for _ in range(layers):
        normal = norm(x)
        q, k, v = (permute(reshape(linear(normal, width), (tokens, heads, head)), 1, 0, 2) for _ in range(3))
        x = x + linear(reshape(permute(_attend(q, k, v, head), 1, 0, 2), (tokens, width)), width)
        x = x + linear(gelu(linear(norm(x), 4 * width)), width)
    return x


def resnet() -> Any:
    """ResNet-18, with each batch norm folded into its convolution."""
    weight = _weights()

    def layer(x: Term, filters: int, taps: int, stride: int) -> Any:
        return conv2d(x, weight(taps, taps, x.shape[-1], filters), stride, taps // 2) + weight(filters)

    x = max_pool2d(maximum(layer(tensor("x", (1, 224, 224, 3)), 64, 7, 2), 0.0), 3, stride=2, padding=1)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if filters == x.shape[-1] else 2
        shortcut = x if stride == 1 else layer(x, filters, 1, stride)
        x = maximum(layer(maximum(layer(x, filters, 3, stride), 0.0), filters, 3, 1) + shortcut, 0.0)
    return reductions.mean(x, (1, 2)) @ weight(512, 1000) + weight(1000)
