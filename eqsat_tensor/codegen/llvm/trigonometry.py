"""Sines, cosines and tangents of f32 and f64 lanes, for angles up to `LARGEST_ANGLE`; and arctangents of f64 lanes."""

from __future__ import annotations

import math
from fractions import Fraction

from eqsat_tensor.codegen.llvm.builder import bits_of
from eqsat_tensor.codegen.llvm.doubles import ROUNDER
from eqsat_tensor.codegen.llvm.formulas import Lanes

LARGEST_ANGLE = 2.0**20
_PART_BITS = 32  # so few that a part's product with the number of quarter turns is exact
# Taylor series in r^2, |r| <= pi / 4: (sin r - r) / r^3, and (cos r - 1) / r^2.
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]
_COS = [(-1) ** n / math.factorial(2 * n) for n in range(1, 10)]
_SINGLE_SIN, _SINGLE_COS = 4, 5  # the terms that an f32 needs
_ATAN = [(-1) ** n / (2 * n + 1) for n in range(1, 21)]  # (atan r - r) / r^3, |r| <= tan(pi / 8)
_SINGLE_ATAN = 9


def _quarter_turn(count: int) -> list[float]:
    """pi / 2 as a sum of short parts and a last one, by Machin's formula."""
    fifth, small = (sum(Fraction((-1) ** n, (2 * n + 1) * x ** (2 * n + 1)) for n in range(40)) for x in (5, 239))
    rest, parts = Fraction(8 * fifth - 2 * small), []
    for scale in (2 ** (_PART_BITS * place) for place in range(1, count)):
        parts.append(round(rest * scale) / scale)
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


_QUARTER_TURN = {"float": _quarter_turn(2), "double": _quarter_turn(4)}


def _reduced(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """|x| as r + n pi / 2, worked out in f64: sin r, cos r, and an integer as wide as x whose low bits are n."""
    element = x.register.element
    rest = abs(x).cast("fpext", "double")
    shifted = rest.times_plus(2 / math.pi, ROUNDER)
    turns = shifted - ROUNDER
    for part in _QUARTER_TURN[element]:
        rest = turns.times_plus(-part, rest)
    r, is_single = rest.cast("fptrunc", element), element == "float"
    square = r * r
    sine = (square.polynomial(_SIN[: _SINGLE_SIN if is_single else None]) * square).times_plus(r, r)
    cosine = square.polynomial(_COS[: _SINGLE_COS if is_single else None]).times_plus(square, 1.0)
    return sine, cosine, shifted.bits.cast("trunc", f"i{bits_of(element)}")


def _negated(value: Lanes, signs: Lanes) -> Lanes:
    """Where the highest bit of `signs` is set."""
    return (value.bits ^ (signs & (1 << bits_of(signs.register.element) - 1))).floats


def _sine_after(sine: Lanes, cosine: Lanes, turns: Lanes) -> Lanes:
    return _negated(sine.unless((turns & 1).test("ne", 0), cosine), turns << bits_of(turns.register.element) - 2)


def sin(x: Lanes) -> Lanes:
    return _negated(_sine_after(*_reduced(x)), x.bits)


def cos(x: Lanes) -> Lanes:
    sine, cosine, turns = _reduced(x)
    return _sine_after(sine, cosine, turns + 1)


def tan(x: Lanes) -> Lanes:
    sine, cosine, turns = _reduced(x)
    return _negated(_sine_after(sine, cosine, turns) / _sine_after(sine, cosine, turns + 1), x.bits)


def atan(x: Lanes, rough: bool) -> Lanes:
    """As atan r after no, one or two eighths of a turn. With `rough`, the result will be rounded to 32 bits."""
    size = abs(x)
    is_middle, is_far = size.test("ogt", math.sqrt(2) - 1), size.test("ogt", math.sqrt(2) + 1)
    above = size.unless(is_middle, size - 1.0).unless(is_far, -1.0)
    r = above / size.like(1.0).unless(is_middle, size + 1.0).unless(is_far, size)
    square, turns = r * r, size.like(0.0).unless(is_middle, 0.5).unless(is_far, 1.0)
    head, tail = _QUARTER_TURN["float"]
    small = (square.polynomial(_ATAN[: _SINGLE_ATAN if rough else None]) * square).times_plus(r, turns * tail)
    return turns.times_plus(head, small + r).call("copysign", x)
