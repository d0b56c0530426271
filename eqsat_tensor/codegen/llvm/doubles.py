"""Exponentials, logarithms, powers and erf of f64 lanes, by series on a reduced range, without branches or tables.

With `rough`, the result will be rounded to 32 bits or fewer, and the series stop earlier.
"""

from __future__ import annotations

import math
from fractions import Fraction

from eqsat_tensor.codegen.llvm.formulas import Lanes
from eqsat_tensor.codegen.llvm.singles import as_logarithm

_LN2 = sum(Fraction(1, n << n) for n in range(1, 120))
_LN2_HIGH = round(_LN2 * 2**32) / 2**32  # so short that its product with an exponent is exact
_LN2_LOW = float(_LN2 - Fraction(_LN2_HIGH))
_LOG10_2 = _LN2 / (3 * _LN2 + sum(Fraction(1, n * 5**n) for n in range(1, 60)))  # ln 10 is 3 ln 2 - ln(1 - 1 / 5)
_LOG10_2_HIGH = round(_LOG10_2 * 2**32) / 2**32
_LOG10_2_LOW = float(_LOG10_2 - Fraction(_LOG10_2_HIGH))
# Adding this rounds a small number to an integer, which then stands in the sum's low bits.
ROUNDER = 1.5 * 2**52
_BIAS = 1023
_SQRT_HALF = 0x3FE6A09E667F3BCD  # its bits
_EXP = [1 / math.factorial(n) for n in range(2, 14)]  # (exp r - 1 - r) / r^2, |r| <= ln 2 / 2
_ATANH = [2 / n for n in range(3, 27, 2)]  # (2 atanh s - 2 s) / s^3 in s^2, |s| < 0.172
_ROUGH_EXP, _ROUGH_ATANH, _FINE_ATANH = 7, 5, 10  # terms
_ERF_NEAR = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(1, 18)]  # in x^2 < 1
_ERF_SLOPE = 0.1283791670955126  # 2 / sqrt(pi) - 1
# A Chebyshev fit of erfc x exp x^2 in (x - 2) / (x + 2), 1 <= x <= 6
_ERF_FAR = [0.25539567631050575, -0.4271858474139585, 0.24165819424246585, -0.07897858101570611, 0.0037328924043978336]
_ERF_FAR += [0.006997461736971578, -0.00084714325299195, -0.0009819769411038642, 4.355558686575482e-05]
_ERF_FAR += [0.00017435947400205157, 2.7527175557227246e-05, -2.7562209161129353e-05, -1.3998283772784976e-05]
_ERF_FAR += [1.3058577122278017e-06, 4.011749647325067e-06, 1.272567661840228e-06, -1.1352571477273627e-06]
_BEYOND_EXP = 750.0  # exp overflows or underflows before this


def _power_of_two(biased: Lanes) -> Lanes:
    return (biased << 52).floats


def _small_expm1(r: Lanes, rough: bool) -> Lanes:
    return r.polynomial(_EXP[: _ROUGH_EXP if rough else None]).times_plus(r * r, r)


def _reduced(x: Lanes, bias: int) -> tuple[Lanes, Lanes]:
    """x as r + n ln 2: r, and an integer whose low bits are n + bias."""
    shifted = x.times_plus(1 / math.log(2), ROUNDER + bias)
    whole = shifted - (ROUNDER + bias)
    return whole.times_plus(-_LN2_LOW, whole.times_plus(-_LN2_HIGH, x)), shifted.bits


def _scaled(fraction: Lanes, exponent: Lanes) -> Lanes:
    """The exponent has twice the bias. Two factors overflow, and underflow through the subnormals, by themselves."""
    half = exponent >> 1
    return fraction * _power_of_two(half) * _power_of_two(exponent - half)


def exp(x: Lanes, rough: bool, tail: Lanes | None = None) -> Lanes:
    """`tail` has further digits of `x`."""
    rest, exponent = _reduced(x.limited("olt", -_BEYOND_EXP).limited("ogt", _BEYOND_EXP), 2 * _BIAS)
    if tail is not None:
        rest += tail.unless(abs(x).test("uge", _BEYOND_EXP), 0.0)
    return _scaled(_small_expm1(rest, rough) + 1.0, exponent)


def exp2(x: Lanes, rough: bool) -> Lanes:
    x = x.limited("olt", -1100.0).limited("ogt", 1100.0)
    shifted = x + (ROUNDER + 2 * _BIAS)
    rest = x - (shifted - (ROUNDER + 2 * _BIAS))
    return _scaled(_small_expm1(rest * math.log(2), rough) + 1.0, shifted.bits)


def _half_expm1(x: Lanes, rough: bool) -> Lanes:
    """Half, so that 2^n is finite for as long as the result is."""
    rest, exponent = _reduced(x, _BIAS - 1)
    scale = _power_of_two(exponent)
    return scale.times_plus(_small_expm1(rest, rough), scale - 0.5)


def expm1(x: Lanes, rough: bool) -> Lanes:
    value = _half_expm1(x.limited("olt", -40.0).limited("ogt", 710.0), rough) * 2.0
    return value.unless(abs(x).test("olt", 2.0**-54), x)


def tanh(x: Lanes, rough: bool) -> Lanes:
    half = _half_expm1(abs(x).limited("ogt", 20.0) * 2.0, rough)
    return (half / (half + 1.0)).call("copysign", x)


def erf(x: Lanes, rough: bool) -> Lanes:
    size = abs(x).limited("ogt", 6.0)
    square = size * size
    near = square.polynomial([_ERF_SLOPE, *_ERF_NEAR]).times_plus(size, size)
    rest, exponent = _reduced(-square, _BIAS)
    scaled = ((size - 2.0) / (size + 2.0)).polynomial(_ERF_FAR) * _power_of_two(exponent)
    far = 1.0 - scaled.times_plus(_small_expm1(rest, rough), scaled)
    return far.unless(size.test("ult", 1.0), near).call("copysign", x)


def _split(x: Lanes, rough: bool) -> tuple[Lanes, Lanes]:
    """Positive x as (1 + f) 2^n, with 1 + f between sqrt(1/2) and sqrt 2: f and n. No f32 is a subnormal f64."""
    subnormal = x.test("olt", 2.0**-1022)
    bits = (x if rough else x.unless(subnormal, x * 2.0**54)).bits
    biased = (bits + ((_BIAS << 52) - _SQRT_HALF)) >> 52
    whole = (biased | x.like(2.0**52).bits).floats - (2.0**52 + _BIAS)
    f = (bits - ((biased - _BIAS) << 52)).floats - 1.0
    return f, whole if rough else whole.unless(subnormal, whole - 54.0)


def _shortfall(f: Lanes, rough: bool) -> Lanes:
    """f - log(1 + f), from log(1 + f) = 2 atanh s with s = f / (2 + f), where 2 s = f - s f."""
    s = f / (f + 2.0)
    square = s * s
    series = square.polynomial(_ATANH[: _ROUGH_ATANH if rough else _FINE_ATANH])
    return s * (f - square * series)


def log(x: Lanes, rough: bool) -> Lanes:
    f, whole = _split(x, rough)
    return as_logarithm(x, whole.times_plus(_LN2_HIGH, f - whole.times_plus(-_LN2_LOW, _shortfall(f, rough))))


def log2(x: Lanes, rough: bool) -> Lanes:
    f, whole = _split(x, rough)
    return as_logarithm(x, (f - _shortfall(f, rough)).times_plus(1 / math.log(2), whole))


def log10(x: Lanes, rough: bool) -> Lanes:
    f, whole = _split(x, rough)
    small = (f - _shortfall(f, rough)).times_plus(math.log10(math.e), whole * _LOG10_2_LOW)
    return as_logarithm(x, whole.times_plus(_LOG10_2_HIGH, small))


def log1p(x: Lanes, rough: bool) -> Lanes:
    """What rounding 1 + x loses is added back, by the logarithm's slope."""
    near = x + 1.0
    value = log(near, False)
    mended = value + (x - (near - 1.0)) / near
    return value.unless(abs(value).test("olt", math.inf), mended).unless(x.test("oeq", 0.0), x)


def _exact_sum(large: Lanes, small: Lanes) -> tuple[Lanes, Lanes]:
    total = large + small
    return total, small - (total - large)


def _exact_product(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """It takes a fused multiply-add."""
    product = x * y
    return product, x.times_plus(y, -product)


def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """log x to about 64 bits, as a sum of two. A power multiplies its error by up to 750."""
    f, whole = _split(x, False)
    divisor, divisor_tail = _exact_sum(f.like(2.0), f)
    inverse = 1.0 / divisor
    s = f * inverse
    s_tail = (-s).times_plus(divisor_tail, (-s).times_plus(divisor, f)) * inverse
    square, square_tail = _exact_product(s, s)
    cube, cube_tail = _exact_product(square, s)
    third, third_tail = _exact_product(cube, cube.like(2 / 3))
    third_tail += square_tail.times_plus(s, cube_tail) * (2 / 3) + cube * float(Fraction(2, 3) - Fraction(2 / 3))
    head, first = _exact_sum(whole * _LN2_HIGH, s * 2.0)
    head, second = _exact_sum(head, third)
    slope = square.polynomial([2.0, 2.0, 2.0])
    tail = s_tail.times_plus(slope, whole.times_plus(_LN2_LOW, first + second + third_tail))
    head, tail = _exact_sum(head, (cube * square).times_plus(square.polynomial(_ATANH[1:]), tail))
    return as_logarithm(x, head), tail


def power(x: Lanes, y: Lanes, rough: bool) -> Lanes:
    """With C's answers for zeros, infinities and negative bases."""
    size = abs(x)
    if rough:
        value = exp(log(size, True) * y, True)
    else:
        head, tail = _long_log(size)
        product, product_tail = _exact_product(head, y)
        value = exp(product, False, tail.times_plus(y, product_tail))
    is_fraction, half = y.call("trunc").test("one", y), y * 0.5
    is_odd = half.call("trunc").test("one", half) & y.call("trunc").test("oeq", y)
    value = value.unless(size.test("oeq", 1.0) & y.test("ord", y), 1.0)
    value = value.unless(is_odd, value.call("copysign", x))
    value = value.unless(is_fraction & x.test("olt", 0.0) & x.test("ogt", -math.inf), math.nan)
    return value.unless(y.test("oeq", 0.0) | x.test("oeq", 1.0), 1.0)
