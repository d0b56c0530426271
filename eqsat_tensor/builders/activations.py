"""Activation functions, as PyTorch's. Of 16-bit floats they are computed in f32, and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat_tensor.builders.pointwise import abs, as_term, elementwise, exp, maximum, minimum, not_defined, where
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, HALF_FLOATS
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.scalars import convert

# From this distance on, the tail of the normal distribution underflows to 0, and so does that of tanh's approximation.
_END_OF_TAIL = {"f32": 15.0, "f64": 39.0}
# That tail is exp(-a^2 / 2) * P(s) / (a + _MIDDLE) at a >= 0, where s = (a - _MIDDLE) / (a + _MIDDLE). Each P is a
# Chebyshev fit up to the end of the tail, lowest power first, with a relative error of 2e-7 and of 2e-16.
_MIDDLE = 4.0
_TAIL = {
    "f32": (
        *(0.75528514, -0.6078972, 0.38713413, -0.18651062, 0.060440518, -0.007584333, -0.003682647, 0.0016043128),
        0.00043493003,
    ),
    "f64": (
        *(0.7552851304157515, -0.607896641971891, 0.3871374007422045, -0.1865218579597736, 0.06039657489137532),
        *(-0.00754018896310587, -0.003479692374410255, 0.0016308184055919227, 0.00013334436347723014),
        *(-0.00023109452349699203, -1.9084176255120743e-06, 3.514272874233549e-05, 7.166154819147747e-07),
        *(-5.914380081034766e-06, -6.277422341697653e-07, 1.0109156422074605e-06, 2.654359145965975e-07),
        *(-1.4350074067758307e-07, -7.548408794530701e-08, 7.275819365679484e-09, 1.1778492581634052e-08),
        2.1976330925973466e-09,
    ),
}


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
    """`1 + erf` cancels for a negative `x`, and IREE cannot compile `math.erfc`, so the tail is spelled out."""
    end, (*lower, highest) = _END_OF_TAIL[x.dtype], _TAIL[x.dtype]
    distance = minimum(abs(x), end)
    inverse = 1.0 / (distance + _MIDDLE)
    s, polynomial = 1.0 - 2 * _MIDDLE * inverse, as_term(highest, x.dtype)
    for coefficient in reversed(lower):
        polynomial = polynomial * s + coefficient
    tail = exp(-0.5 * distance * distance) * (polynomial * inverse)
    return where(x < 0.0, -distance * tail, x * (1.0 - tail))


def _tanh_gelu(x: Term) -> Term:
    """`(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, in which nothing cancels."""
    x, scale = maximum(x, -_END_OF_TAIL[x.dtype]), -2 * math.sqrt(2 / math.pi)
    return x / (1.0 + exp(x * (scale + scale * 0.044715 * x * x)))  # type: ignore[no-any-return]


def gelu(x: Term | NDArray | float, approximate: str = "none") -> Term:
    """`x` times the normal distribution function of `x`; with `approximate="tanh"`, the usual approximation of that."""
    if approximate not in ("none", "tanh"):
        raise ShapeError(f"gelu's `approximate` must be 'none' or 'tanh', but got {approximate!r}")
    return _activation("gelu", _gelu if approximate == "none" else _tanh_gelu, x)
