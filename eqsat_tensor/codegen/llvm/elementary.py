"""exp, log, tanh and erf of f32 lanes, without branches or tables. `ULPS` bounds their error over every input.

Each polynomial is a weighted minimax fit on the stated interval, lowest power first.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from eqsat_tensor.codegen.llvm.builder import Builder, Register, constant

ULPS = {"exp": 1.5, "log": 1.5, "tanh": 1.5, "erf": 1.5}

_EXP = (1.0, 1.0, 0.49999994, 0.16666521, 0.041668266, 0.0083686765, 0.0013820757)  # exp r, |r| <= ln 2 / 2
_TANH = (-0.3333328, 0.1333141, -0.053737137, 0.020630803, -0.00569578)  # (tanh x - x) / x^3 in x^2, x < 0.625
# erf x / x - 1 in x^2, x < 1; and log2 erfc x in x - 1, 1 <= x <= 4
_ERF_NEAR = (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.0051871617, -0.0007997839, 7.806804e-05)
_ERF_FAR = (-2.6684167, -3.8072217, -1.216398, -0.05971595, 0.013978386, -0.0024025787, 0.00020271791)
# (log(1 + f) - f) / f^2, sqrt(1/2) <= 1 + f < sqrt 2
_LOG = (-0.5, 0.3333333, -0.25000823, 0.20001248, -0.1662332, 0.14201386, -0.13160238, 0.12763733, -0.0763662)
# ln 2 in two parts, the first so short that its product with an exponent is exact (Cody and Waite).
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a small number to an integer, which then stands in the sum's low bits.
_ROUNDER = 1.5 * 2**23
_UNDERFLOW = -104.0  # exp of less rounds to zero


def _like(x: Register, number: Register | float) -> Register:
    return number if isinstance(number, Register) else constant(x.element, number, x.width)


def _multiply_add(b: Builder, x: Register, factor: Register | float, addend: Register | float) -> Register:
    return b.multiply_add(x, _like(x, factor), _like(x, addend))


def _polynomial(b: Builder, x: Register, coefficients: Sequence[float]) -> Register:
    total = _like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = _multiply_add(b, total, x, coefficient)
    return total


def _limit(b: Builder, x: Register, predicate: str, bound: float) -> Register:
    """`bound` where `x predicate bound`. A NaN stays."""
    return b.select(b.compare(predicate, x, bound), _like(x, bound), x)


def _power_of_two(b: Builder, biased: Register) -> Register:
    return b.cast("bitcast", b.binary("shl", biased, 23), "float")


def _split_exp(b: Builder, x: Register, bias: int) -> tuple[Register, Register, Register]:
    """exp x as p * 2^n: p, n, and an integer whose low nine bits are n + bias."""
    shifted = _multiply_add(b, x, 1 / math.log(2), _ROUNDER + bias)
    whole = b.binary("fsub", shifted, _ROUNDER + bias)
    rest = _multiply_add(b, whole, -_LN2_LOW, _multiply_add(b, whole, -_LN2_HIGH, x))
    return _polynomial(b, rest, _EXP), whole, b.cast("bitcast", shifted, "i32")


def _exp(b: Builder, x: Register) -> Register:
    if b.is_whole_avx512(x):  # one instruction scales, with the same single rounding
        fraction, whole, _ = _split_exp(b, _limit(b, x, "ogt", 90.0), 254)
        return b.select(b.compare("olt", x, _UNDERFLOW), _like(x, 0.0), b.avx512("scalef", fraction, whole))
    # Scaling in two halves overflows to infinity and underflows through the subnormals by itself.
    fraction, _, exponent = _split_exp(b, _limit(b, _limit(b, x, "olt", -110.0), "ogt", 90.0), 254)
    half = b.binary("lshr", exponent, 1)
    scaled = b.binary("fmul", fraction, _power_of_two(b, half))
    return b.binary("fmul", scaled, _power_of_two(b, b.binary("sub", exponent, half)))


def _tanh(b: Builder, x: Register) -> Register:
    size = _limit(b, b.intrinsic("fabs", x), "ogt", 10.0)
    square = b.binary("fmul", size, size)
    near = _multiply_add(b, b.binary("fmul", _polynomial(b, square, _TANH), square), size, size)
    fraction, _, exponent = _split_exp(b, b.binary("fadd", size, size), 127)
    ratio = b.binary("fdiv", _like(x, 2.0), _multiply_add(b, fraction, _power_of_two(b, exponent), 1.0))
    far = b.binary("fsub", _like(x, 1.0), ratio)
    return b.intrinsic("copysign", b.select(b.compare("ult", size, 0.625), near, far), x)


def _erf(b: Builder, x: Register) -> Register:
    size = _limit(b, b.intrinsic("fabs", x), "ogt", 4.0)
    near = _multiply_add(b, _polynomial(b, b.binary("fmul", size, size), _ERF_NEAR), size, size)
    power = _polynomial(b, b.binary("fsub", size, 1.0), _ERF_FAR)
    shifted = b.binary("fadd", power, _ROUNDER + 127)
    rest = b.binary("fsub", power, b.binary("fsub", shifted, _ROUNDER + 127))
    fraction = _polynomial(b, rest, [-term * math.log(2) ** order for order, term in enumerate(_EXP)])
    far = _multiply_add(b, fraction, _power_of_two(b, b.cast("bitcast", shifted, "i32")), 1.0)
    return b.intrinsic("copysign", b.select(b.compare("ult", size, 1.0), near, far), x)


def _log(b: Builder, x: Register) -> Register:
    subnormal = b.compare("olt", x, 2.0**-126)
    bits = b.cast("bitcast", b.select(subnormal, b.binary("fmul", x, 2.0**23), x), "i32")
    exponent = b.binary("ashr", b.binary("sub", bits, 0x3F3504F3), 23)  # the bits of sqrt(1/2)
    mantissa = b.cast("bitcast", b.binary("sub", bits, b.binary("shl", exponent, 23)), "float")
    whole = b.cast("sitofp", b.select(subnormal, b.binary("sub", exponent, 23), exponent), "float")
    f = b.binary("fsub", mantissa, 1.0)
    small = _multiply_add(b, _polynomial(b, f, _LOG), b.binary("fmul", f, f), b.binary("fmul", whole, _LN2_LOW))
    result = _multiply_add(b, whole, _LN2_HIGH, b.binary("fadd", small, f))
    result = b.select(b.compare("olt", x, math.inf), result, x)
    result = b.select(b.compare("oeq", x, 0.0), _like(x, -math.inf), result)
    return b.select(b.compare("olt", x, 0.0), _like(x, math.nan), result)


APPROXIMATIONS: dict[str, Callable[[Builder, Register], Register]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
}
