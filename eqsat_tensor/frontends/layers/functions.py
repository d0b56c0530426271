"""Elementary functions that have no builder, as NumPy's. Operands broadcast, and have one element type."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.pointwise import elementwise, where
from eqsat_tensor.frontends.layers.precision import on_floats
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, UNSIGNED_BITS
from eqsat_tensor.ops.scalars import arith

_HUGE = 2.0**28  # from here on, `x * x + 1` is `x * x` in any float type
_EXPONENT_BITS = 6  # an integer power with a longer exponent overflows, unless its base is 0, 1 or -1


def _of_floats(function: Callable[..., Term]) -> Callable[..., Term]:
    return functools.partial(on_floats, function)


expm1, log1p, exp2, log2, log10, tan, atan, atan2, copysign, trunc, round_even = (
    _of_floats(functools.partial(arith, name))
    for name in ("expm1", "log1p", "exp2", "log2", "log10", "tan", "atan", "atan2", "copysign", "trunc", "roundeven")
)


@_of_floats
def asin(x: Term) -> Term:
    return atan2(x, pw.sqrt((1.0 - x) * (1.0 + x)))


@_of_floats
def acos(x: Term) -> Term:
    return atan2(pw.sqrt((1.0 - x) * (1.0 + x)), x)


def _half_exp(x: Term) -> Term:
    """`exp(x) / 2`, which is finite a little longer than `exp(x)`."""
    root = pw.exp(0.5 * x)
    return 0.5 * root * root


@_of_floats
def sinh(x: Term) -> Term:
    size = abs(x)
    grown = expm1(size)
    return copysign(where(size < 20.0, 0.5 * (grown + grown / (grown + 1.0)), _half_exp(size)), x)


@_of_floats
def cosh(x: Term) -> Term:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@_of_floats
def asinh(x: Term) -> Term:
    size = abs(x)
    near = log1p(size + size * size / (1.0 + pw.sqrt(1.0 + size * size)))
    return copysign(where(size < _HUGE, near, pw.log(size) + math.log(2)), x)


@_of_floats
def acosh(x: Term) -> Term:
    near = log1p(x - 1.0 + pw.sqrt(x - 1.0) * pw.sqrt(x + 1.0))
    return where(x < _HUGE, near, pw.log(x) + math.log(2))


@_of_floats
def atanh(x: Term) -> Term:
    size = abs(x)
    return copysign(0.5 * log1p(2.0 * size / (1.0 - size)), x)


def rounding(function: Callable[[Term], Term]) -> Callable[[Term], Term]:
    """A rounding of floats, as a function that leaves integers as they are."""
    return lambda x: function(x) if x.dtype in FLOAT_BITS else x


def is_nan(x: Term) -> Term:
    return pw.not_equal(x, x)


def is_inf(x: Term) -> Term:
    return elementwise(lambda item: pw.equal(abs(item), math.inf), x) if x.dtype in FLOAT_BITS else is_nan(x)


def sign(x: Term) -> Term:
    """A zero or a NaN stays as it is."""
    if x.dtype in UNSIGNED_BITS or x.dtype == "i1":
        return pw.not_equal(x, 0).astype(x.dtype)
    return elementwise(lambda item: where(item > 0, 1, where(item < 0, -1, item)), x)


def _by_dtype(floats: str, signed: str, unsigned: str, a: Term, b: Term) -> Term:
    name = floats if a.dtype in FLOAT_BITS else unsigned if a.dtype in UNSIGNED_BITS else signed
    return elementwise(functools.partial(arith, name), a, b)


def divide(a: Term, b: Term) -> Term:
    """As C's: a quotient of integers is rounded toward zero."""
    return _by_dtype("divf", "divsi", "divui", a, b)


def fmod(a: Term, b: Term) -> Term:
    """The remainder with the sign of `a`."""
    return _by_dtype("remf", "remsi", "remui", a, b)


def remainder(a: Term, b: Term) -> Term:
    """The remainder with the sign of `b`."""

    def of_scalars(x: Term, y: Term) -> Term:
        rest = fmod(x, y)
        moved = where(pw.not_equal(rest, 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)
        return copysign(moved, y) if x.dtype in FLOAT_BITS else moved

    return elementwise(of_scalars, a, b)


def _integer_power(base: Term, exponent: Term) -> Term:
    """By squaring. A negative exponent gives 0, unless the base is 1 or -1."""
    result, square = pw.constant(1, base.dtype), base
    for bit in range(_EXPONENT_BITS):
        result, square = where(pw.not_equal((exponent >> bit) & 1, 0), result * square, result), square * square
    vanishes = ((exponent < 0) & pw.not_equal(abs(base), 1)) | (pw.equal(base, 0) & pw.not_equal(exponent, 0))
    return where(vanishes, 0, result)


def power(base: Term, exponent: Term | float) -> Term:
    """The result has the type of `base`. The usual constant exponents need no call of `pow`."""
    if base.dtype not in FLOAT_BITS:
        return elementwise(_integer_power, base, pw.as_term(exponent, "i64"))
    if isinstance(exponent, Term):
        return on_floats(lambda x, y: x ** y.astype(x.dtype), base, exponent)
    usual: dict[float, Callable[[Term], Term]] = {
        1: lambda x: x,
        4: lambda x: (x * x) * (x * x),
        0.5: pw.sqrt,
        -0.5: pw.rsqrt,
        -1: lambda x: 1.0 / x,
        -2: lambda x: 1.0 / (x * x),
    }
    return on_floats(usual.get(exponent, lambda x: x**exponent), base)
