"""The real numbers with both infinities and NaN. A value is a few conditions that say which it is, and a number.

The ops act as IEEE 754 says, except that nothing is rounded and zero has no sign.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from typing import NamedTuple

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import BOOL, FALSE, TRUE, Expr
from eqsat_tensor.prove.real import polynomials as poly
from eqsat_tensor.prove.smtlib import NUMBER


class Extended(NamedTuple):
    """`above` and `below` are the infinities, which also count as `positive` and `negative`. NaN is none of the four.

    `number` means something only where the value is finite.
    """

    nan: Expr
    above: Expr
    below: Expr
    positive: Expr
    negative: Expr
    number: Expr

    @property
    def infinite(self) -> Expr:
        return self.above | self.below

    @property
    def finite(self) -> Expr:
        return ~self.nan & ~self.above & ~self.below

    @property
    def zero(self) -> Expr:
        return ~self.nan & ~self.positive & ~self.negative


def value_of(number: Expr, nan: Expr = FALSE, above: Expr = FALSE, below: Expr = FALSE) -> Extended:
    """NaN wins over the infinities, and both together are NaN."""
    nan |= above & below
    above, below, finite = above & ~nan, below & ~nan, ~nan & ~above & ~below
    positive, negative = (finite & poly.is_positive(side) for side in (number, poly.scaled(number, -1)))
    return Extended(nan, above, below, above | positive, below | negative, number)


def constant(value: float) -> Extended:
    if math.isfinite(value):
        return value_of(poly.number(Fraction(value)))
    return value_of(poly.number(0), *(TRUE if it else FALSE for it in (math.isnan(value), value > 0, value < 0)))


def unknown(name: Hashable, operands: Sequence[Expr], finite: Expr) -> Extended:
    """Some function of the operands, which is finite at least where `finite` holds."""
    flags = (~finite & ex.apply((flag, name), operands, BOOL) for flag in ("nan", "above", "below"))
    return value_of(ex.apply(("number", name), operands, NUMBER), *flags)


def identity(a: Extended) -> tuple[Expr, ...]:
    """Formulas that are the same for two values just if those are."""
    return a.nan, a.above, a.below, ex.choose(a.finite, a.number, poly.number(0))


def choose(condition: Expr, a: Extended, b: Extended) -> Extended:
    flags = (ex.choose(condition, first, second) for first, second in zip(a[:-1], b[:-1]))
    number = b.number if a.finite is FALSE else a.number if b.finite is FALSE else None
    return Extended._make([*flags, number or ex.choose(condition, a.number, b.number)])


def negate(a: Extended) -> Extended:
    return Extended(a.nan, a.below, a.above, a.negative, a.positive, poly.scaled(a.number, -1))


def add(a: Extended, b: Extended) -> Extended:
    total = value_of(poly.add(a.number, b.number), a.nan | b.nan, a.above | b.above, a.below | b.below)
    if a.negative is FALSE and b.negative is FALSE:
        return total._replace(positive=~total.nan & (a.positive | b.positive), negative=FALSE)
    return total


def subtract(a: Extended, b: Extended) -> Extended:
    return add(a, negate(b))


def multiply(a: Extended, b: Extended) -> Extended:
    nan = a.nan | b.nan | (a.infinite & b.zero) | (a.zero & b.infinite)
    positive = (a.positive & b.positive) | (a.negative & b.negative)
    negative = FALSE if a == b else (a.positive & b.negative) | (a.negative & b.positive)
    infinite = a.infinite | b.infinite
    return Extended(
        nan, infinite & positive, infinite & negative, positive, negative, poly.multiply(a.number, b.number)
    )


def reciprocal(a: Extended) -> Extended:
    """That of zero is one of the infinities, and it is not known which."""
    upward = ex.apply("zero is positive", (), BOOL)
    above, below = a.zero & upward, a.zero & ~upward
    number = ex.choose(a.infinite, poly.number(0), poly.inverse(a.number))
    return Extended(a.nan, above, below, above | (a.positive & ~a.above), below | (a.negative & ~a.below), number)


def is_less(a: Extended, b: Extended) -> Expr:
    beyond = (a.below & ~b.below & ~b.nan) | (b.above & ~a.above & ~a.nan)
    return beyond | (a.finite & b.finite & poly.is_less(a.number, b.number))


def compare(predicate: str, a: Extended, b: Extended) -> Expr:
    unordered, less, greater = a.nan | b.nan, is_less(a, b), is_less(b, a)
    if predicate in ("false", "true", "ord", "uno"):
        return {"false": FALSE, "true": TRUE, "ord": ~unordered, "uno": unordered}[predicate]
    tests = {"lt": less, "gt": greater, "ne": less | greater, "ge": ~less, "le": ~greater, "eq": ~less & ~greater}
    return ex.choose(unordered, TRUE if predicate[0] == "u" else FALSE, tests[predicate[1:]])


def maximum(a: Extended, b: Extended) -> Extended:
    """A NaN wins. The operands are put in one order, so that the formula does not depend on theirs."""
    if any(weight < 0 for _, weight in poly.terms(poly.subtract(b.number, a.number))[-1:]):
        a, b = b, a
    nan = a.nan | b.nan
    above, positive = ~nan & (a.above | b.above), ~nan & (a.positive | b.positive)
    return Extended(
        nan, above, a.below & b.below, positive, a.negative & b.negative, choose(is_less(a, b), b, a).number
    )


def maximum_of_numbers(a: Extended, b: Extended) -> Extended:
    return choose(a.nan, b, choose(b.nan, a, maximum(a, b)))


def mirrored(op: Callable[[Extended, Extended], Extended]) -> Callable[[Extended, Extended], Extended]:
    return lambda a, b: negate(op(negate(a), negate(b)))


def absolute(a: Extended) -> Extended:
    number = maximum(value_of(a.number), value_of(poly.scaled(a.number, -1))).number
    return Extended(a.nan, a.infinite, FALSE, a.positive | a.negative, FALSE, number)


def exp(a: Extended) -> Extended:
    number = ex.choose(a.below, poly.number(0), poly.exp(a.number))
    return Extended(a.nan, a.above, FALSE, ~a.nan & ~a.below, FALSE, number)


def log(a: Extended) -> Extended:
    return value_of(poly.log_of_nonzero(a.number), a.nan | a.negative, a.above, a.zero)


def sqrt(a: Extended) -> Extended:
    number = ex.choose(a.zero, poly.number(0), poly.exp(poly.log_of_nonzero(a.number), Fraction(1, 2)))
    return Extended(a.nan | a.negative, a.above, FALSE, a.positive, FALSE, number)


def tanh(a: Extended) -> Extended:
    """1 - 2 / (exp(2 * a) + 1)."""
    below_one = poly.inverse(poly.add(poly.exp(a.number, 2), poly.one()))
    number = ex.choose(a.below, poly.number(-1), poly.subtract(poly.one(), poly.scaled(below_one, 2)))
    return Extended(a.nan, FALSE, FALSE, a.positive, a.negative, ex.choose(a.above, poly.one(), number))


def _log_to(base: int) -> Callable[[Extended], Extended]:
    return lambda a: multiply(log(a), _signed(poly.inverse(poly.log_of_nonzero(poly.number(base)))))


def _signed(positive_number: Expr) -> Extended:
    return Extended(FALSE, FALSE, FALSE, TRUE, FALSE, positive_number)


OPS: dict[str, Callable[..., Extended]] = {
    "addf": add,
    "subf": subtract,
    "mulf": multiply,
    "negf": negate,
    "absf": absolute,
    "maximumf": maximum,
    "minimumf": mirrored(maximum),
    "maxnumf": maximum_of_numbers,
    "minnumf": mirrored(maximum_of_numbers),
    "exp": exp,
    "exp2": lambda a: exp(multiply(a, _signed(poly.log_of_nonzero(poly.number(2))))),
    "expm1": lambda a: subtract(exp(a), constant(1.0)),
    "log": log,
    "log2": _log_to(2),
    "log10": _log_to(10),
    "log1p": lambda a: log(add(a, constant(1.0))),
    "sqrt": sqrt,
    "tanh": tanh,
}
