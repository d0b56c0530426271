"""Activation functions, as PyTorch's. Of 16-bit floats they are computed in f32, and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat_tensor.builders.pointwise import as_term, elementwise, erf, exp, not_defined
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, HALF_FLOATS
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.scalars import convert


def _activation(name: str, function: Callable[[Term], Term], x: Term | NDArray | float) -> Term:
    term = as_term(x)
    if term.dtype not in FLOAT_BITS:
        raise not_defined(name, term.dtype)
    working = "f32" if term.dtype in HALF_FLOATS else term.dtype
    return elementwise(lambda item: convert(function(convert(item, working)), term.dtype), term)


def sigmoid(x: Term | NDArray | float) -> Term:
    """`1 / (1 + exp(-x))`."""
    return _activation("sigmoid", lambda item: 1.0 / (1.0 + exp(-item)), x)


def _gelu(x: Term) -> Term:
    return 0.5 * x * (1.0 + erf(x * math.sqrt(0.5)))


def _tanh_gelu(x: Term) -> Term:
    """`(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which is cheaper, and in which nothing cancels."""
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (1.0 + exp(x * (scale + scale * 0.044715 * x * x)))


def gelu(x: Term | NDArray | float, approximate: str = "none") -> Term:
    """`x` times the normal distribution function of `x`; with `approximate="tanh"`, the usual approximation of that."""
    if approximate not in ("none", "tanh"):
        raise ShapeError(f"gelu's `approximate` must be 'none' or 'tanh', but got {approximate!r}")
    return _activation("gelu", _gelu if approximate == "none" else _tanh_gelu, x)
