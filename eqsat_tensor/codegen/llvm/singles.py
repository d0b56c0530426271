"""exp, log, tanh and erf of f32 lanes, without branches or tables.

Each polynomial is a weighted minimax fit on the stated interval, lowest power first.
"""

from __future__ import annotations

import math

from eqsat_tensor.codegen.llvm.formulas import Lanes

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


def _power_of_two(biased: Lanes) -> Lanes:
    return (biased << 23).floats


def _split_exp(x: Lanes, bias: int) -> tuple[Lanes, Lanes, Lanes]:
    """exp x as p * 2^n: p, n, and an integer whose low nine bits are n + bias."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    rest = whole.times_plus(-_LN2_LOW, whole.times_plus(-_LN2_HIGH, x))
    return rest.polynomial(_EXP), whole, shifted.bits


def exp(x: Lanes) -> Lanes:
    if x.builder.is_whole_avx512(x.register):  # one instruction scales, with the same single rounding
        fraction, whole, _ = _split_exp(x.limited("ogt", 90.0), 254)
        scaled = Lanes(x.builder, x.builder.avx512("scalef", fraction.register, whole.register))
        return scaled.unless(x.test("olt", _UNDERFLOW), 0.0)
    # Scaling in two halves overflows to infinity and underflows through the subnormals by itself.
    fraction, _, exponent = _split_exp(x.limited("olt", -110.0).limited("ogt", 90.0), 254)
    half = exponent >> 1
    return fraction * _power_of_two(half) * _power_of_two(exponent - half)


def tanh(x: Lanes) -> Lanes:
    size = abs(x).limited("ogt", 10.0)
    square = size * size
    near = (square.polynomial(_TANH) * square).times_plus(size, size)
    fraction, _, exponent = _split_exp(size + size, 127)
    far = 1.0 - 2.0 / fraction.times_plus(_power_of_two(exponent), 1.0)
    return far.unless(size.test("ult", 0.625), near).call("copysign", x)


def erf(x: Lanes) -> Lanes:
    size = abs(x).limited("ogt", 4.0)
    near = (size * size).polynomial(_ERF_NEAR).times_plus(size, size)
    power = (size - 1.0).polynomial(_ERF_FAR)
    shifted = power + (_ROUNDER + 127)
    rest = power - (shifted - (_ROUNDER + 127))
    fraction = rest.polynomial([-term * math.log(2) ** order for order, term in enumerate(_EXP)])
    far = fraction.times_plus(_power_of_two(shifted.bits), 1.0)
    return far.unless(size.test("ult", 1.0), near).call("copysign", x)


def log(x: Lanes) -> Lanes:
    subnormal = x.test("olt", 2.0**-126)
    bits = x.unless(subnormal, x * 2.0**23).bits
    exponent = (bits - 0x3F3504F3).op("ashr", 23)  # the bits of sqrt(1/2)
    f = (bits - (exponent << 23)).floats - 1.0
    whole = exponent.unless(subnormal, exponent - 23).cast("sitofp", "float")
    small = f.polynomial(_LOG).times_plus(f * f, whole * _LN2_LOW)
    return as_logarithm(x, whole.times_plus(_LN2_HIGH, small + f))


def as_logarithm(x: Lanes, value: Lanes) -> Lanes:
    """A value for positive finite `x`, with what any logarithm gives elsewhere."""
    value = x.unless(x.test("olt", math.inf), value)
    return value.unless(x.test("oeq", 0.0), -math.inf).unless(x.test("olt", 0.0), math.nan)
