"""Undefined elements, or poison: what `empty` holds, and what a conversion or a shift gives when it is out of range.

Poison is one unknown constant of each sort. An op that z3 takes as an unknown function hands it on unaided. A choice,
logic and index arithmetic get simplified, which could drop an operand, so they are `guarded`.
"""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.ir.arith import PARTIAL, SHIFTS, Arith
from eqsat_tensor.ir.types import BITS
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.constants import REAL, ConstantBits, constant
from eqsat_tensor.logic.expr import BOOL, INT, Expr, Sort

IS_POISON = "is poison"  # an unknown predicate, for a formula whose form does not tell


def undefined(sort: Sort) -> Expr:
    return ex.apply(ex.POISON, (), sort)


def is_poison(root: Expr) -> Expr:
    """The condition under which a scalar is poison: neither more nor less, since it is both assumed and proved."""
    if not root.doubtful:
        return ex.FALSE
    found: dict[Expr, Expr] = {}
    for part in ex.parts([root], lambda part: part.doubtful and _follows_operands(part)):
        if not part.doubtful or _is_defined(part):
            found[part] = ex.FALSE
        elif _follows_operands(part):
            found[part] = _from_operands(part, [found[arg] for arg in part.args])
        else:
            found[part] = ex.TRUE if part.head == ex.POISON else ex.apply(IS_POISON, [part], BOOL)
    return found[root]


def _follows_operands(part: Expr) -> bool:
    return part.kind in ("ite", "and", "not") or isinstance(part.head, Arith)


def _is_defined(part: Expr) -> bool:
    """Index expressions and places are, or else their op is guarded or its behaviour is undefined."""
    if part.kind == "at":
        return not part.args[0].doubtful
    return part.kind in ("sum", "div", "ge", "eq") or part.head == IS_POISON


def _from_operands(part: Expr, poisons: Sequence[Expr]) -> Expr:
    if part.kind == "ite":
        return ex.choose(part.args[0], *poisons[1:])
    if part.kind == "and":  # a choice between truth values is spelled so, and a false operand hides the others
        return ex.any_of(poisons) & ex.all_of(poison | arg for poison, arg in zip(poisons, part.args))
    return ex.any_of(poisons)


def guarded(value: Expr, operands: Sequence[Expr]) -> Expr:
    """`value`, unless one of the operands is poison."""
    return unless(ex.any_of(map(is_poison, operands)), value)


def unless(condition: Expr, value: Expr) -> Expr:
    return value if condition is ex.FALSE else ex.choose(condition, undefined(value.sort), value)


def out_of_range(attrs: Arith, args: Sequence[Expr]) -> Expr:
    """When an op gives poison although its operands are defined."""
    if attrs.name not in PARTIAL:
        return ex.FALSE
    outside = _too_far(args[1]) if attrs.name in SHIFTS else ~_fits(args[0], attrs)
    return ex.any_of([*map(is_poison, args), outside])


def _too_far(amount: Expr) -> Expr:
    if amount.sort == BOOL:
        return amount
    if amount.sort == INT:
        return (amount < 0) | (amount >= BITS["index"])
    if isinstance(amount.head, ConstantBits):
        return ex.TRUE if amount.head.bits >= BITS[amount.sort] else ex.FALSE
    if amount.head == Arith("andi") and any(_too_far(mask) is ex.FALSE for mask in amount.args):
        return ex.FALSE
    return ex.apply(Arith("cmpi", "uge"), (amount, constant(BITS[amount.sort], amount.sort)), BOOL)


def _fits(value: Expr, conversion: Arith) -> Expr:
    span, reals = 2.0 ** BITS[conversion.option], value.sort == REAL
    low = -span / 2 if conversion.name == "fptosi" else 0.0
    wide = value if reals or value.sort == "f64" else ex.apply(Arith("extf", "f64"), [value], "f64")
    whole = ex.apply(Arith("trunc"), [wide], wide.sort)
    limits = {"oge": low, "olt": low + span}.items()
    return ex.all_of(ex.apply(Arith("cmpf", how), (whole, constant(end, "f64", reals)), BOOL) for how, end in limits)


def is_computed_with(parts: Sequence[Expr]) -> bool:
    """Bits cannot say that a poison operand gives a poison result, so such a query keeps unknown functions."""
    return any(arg.doubtful for part in parts if isinstance(part.head, Arith) for arg in part.args)
