"""Finite real numbers in normal form: sums of products of powers of atoms.

Every function here is total, so that its laws need no side condition: the inverse of 0 is 0, and `LOG` is the logarithm
of the magnitude, and 0 at 0. What the real ops do at those points is the business of `extended`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import BOOL, Expr
from eqsat_tensor.prove.smtlib import NUMBER, Interpreted

Rational: TypeAlias = Fraction | int
Power: TypeAlias = tuple[Expr, Rational]
EXP, LOG = "e to the", "logarithm"
POSITIVE, FROM_INTEGER = Interpreted("(> {} 0.0)"), Interpreted("(to_real {})")
_SMALL_PRIMES = (2, 3, 5, 7)
_HIGHEST_POWER = 8  # a higher one stays an exponential


@dataclass(frozen=True)
class Linear(Interpreted):
    """The head of a sum of monomials, each times its coefficient."""

    weights: tuple[Rational, ...] = ()

    def text(self, operands: Sequence[str]) -> str:
        summands = [
            f"(* ({'-' if weight < 0 else '+'} 0.0 (/ {abs(weight.numerator)}.0 {weight.denominator}.0)) {operand})"
            for weight, operand in zip(self.weights, operands)
        ]
        return f"(+ 0.0 0.0 {' '.join(summands)})"


@dataclass(frozen=True)
class Powers:
    """The head of a monomial: atoms, each to its exponent. Only an exponential's may be a fraction."""

    weights: tuple[Rational, ...]


def one() -> Expr:
    return ex.apply(Interpreted("1.0"), (), NUMBER)


def number(value: Rational) -> Expr:
    return _from_terms([(one(), value)])


def terms(value: Expr) -> list[tuple[Expr, Rational]]:
    return list(zip(value.args, value.head.weights)) if isinstance(value.head, Linear) else [(value, 1)]


def factors(monomial: Expr) -> list[Power]:
    if isinstance(monomial.head, Powers):
        return list(zip(monomial.args, monomial.head.weights))
    return [] if monomial is one() else [(monomial, 1)]


def constant_value(value: Expr) -> Rational | None:
    found = terms(value)
    return sum(weight for _, weight in found) if all(monomial is one() for monomial, _ in found) else None


def largest_weight(value: Expr) -> Fraction:
    """In magnitude."""
    return max((Fraction(weight) for _, weight in terms(value)), key=Fraction.__abs__, default=Fraction(1))


def _from_terms(found: Iterable[tuple[Expr, Rational]]) -> Expr:
    weights: dict[Expr, Rational] = {}
    for monomial, weight in found:
        weights[monomial] = weights.get(monomial, 0) + weight
    kept = sorted((monomial for monomial, weight in weights.items() if weight), key=ex.age)
    if len(kept) == 1 and weights[kept[0]] == 1:
        return kept[0]
    return ex.apply(Linear(weights=tuple(weights[monomial] for monomial in kept)), kept, NUMBER)


def from_factors(found: Iterable[Power]) -> Expr:
    """An atom over itself is 1 unless it is 0. A whole power of exp(log(a)) is one of |a|."""
    exponents: dict[Expr, Rational] = {}
    for atom, exponent in found:
        exponents[atom] = exponents.get(atom, 0) + exponent
    kept, others = [], []
    for atom, exponent in sorted(exponents.items(), key=lambda item: item[0].number):
        whole = exponent.denominator == 1 and abs(exponent.numerator) <= _HIGHEST_POWER
        if exponent == 0:
            others += [] if atom.head == EXP else [indicator(~is_zero(atom))]
        elif whole and atom.head == EXP and atom.args[0].head == LOG:
            others.append(power(base_of(atom.args[0]), int(exponent)))
        elif isinstance(atom.head, Linear) and exponent > 0:
            others.append(power(atom, int(exponent)))
        else:
            kept.append((atom, exponent))
    if len(kept) == 1 and kept[0][1] == 1:
        return multiply(kept[0][0], *others)
    head = Powers(tuple(exponent for _, exponent in kept))
    return multiply(ex.apply(head, (atom for atom, _ in kept), NUMBER) if kept else one(), *others)


def add(*values: Expr) -> Expr:
    return _from_terms(term for value in values for term in terms(value))


def scaled(value: Expr, by: Rational) -> Expr:
    return value if by == 1 else _from_terms((monomial, weight * by) for monomial, weight in terms(value))


def subtract(a: Expr, b: Expr) -> Expr:
    return add(a, scaled(b, -1))


def _times(a: Expr, b: Expr) -> Expr:
    return _from_terms(
        (monomial, first * second * weight)
        for (left, first), (right, second) in itertools.product(terms(a), terms(b))
        for monomial, weight in terms(from_factors(factors(left) + factors(right)))
    )


def multiply(*values: Expr) -> Expr:
    return functools.reduce(_times, values) if values else one()


def _content(value: Expr) -> tuple[Fraction, list[Power], Expr]:
    """A non-zero polynomial as coefficient * factors * rest, where the rest is the same for all its multiples."""
    found = [(dict(factors(monomial)), weight) for monomial, weight in terms(value)]
    common = {}
    for atom in dict.fromkeys(atom for powers, _ in found for atom in powers):
        exponents = [powers.get(atom, 0) for powers, _ in found]
        if min(exponents) and (atom.head == EXP or len(set(exponents)) == 1):
            common[atom] = min(exponents)
    reduced = []
    for powers, weight in found:
        left = ((atom, powers.get(atom, 0) - common.get(atom, 0)) for atom in powers | common)
        reduced.append(scaled(from_factors((atom, exponent) for atom, exponent in left if exponent), weight))
    rest = add(*reduced)
    coefficient = largest_weight(rest)
    return coefficient, list(common.items()), scaled(rest, 1 / coefficient)


def inverse(value: Expr) -> Expr:
    if not terms(value):
        return value
    coefficient, common, rest = _content(value)
    powers = common + ([(rest, 1)] if isinstance(rest.head, Linear) else factors(rest))
    return scaled(from_factors((atom, -exponent) for atom, exponent in powers), 1 / coefficient)


def power(value: Expr, exponent: int) -> Expr:
    return multiply(*[value if exponent > 0 else inverse(value)] * abs(exponent))


def exp(value: Expr, times: Rational = 1) -> Expr:
    """exp(a + b) is exp(a) * exp(b)."""
    return from_factors((ex.apply(EXP, [monomial], NUMBER), weight * times) for monomial, weight in terms(value))


def log_of_nonzero(value: Expr) -> Expr:
    """The logarithm of a product is a sum. Where `value` is 0 the result means nothing."""
    if not terms(value):
        return value
    coefficient, common, rest = _content(value)
    left = abs(coefficient)
    for prime in _SMALL_PRIMES:
        while left.numerator % prime == 0 or left.denominator % prime == 0:
            exponent = 1 if left.numerator % prime == 0 else -1
            left /= Fraction(prime) ** exponent
            common.append((number(prime), exponent))
    powers = [(atom, exponent) for atom, exponent in (*common, (number(left), 1), (rest, 1)) if atom is not one()]
    return add(*(scaled(a.args[0] if a.head == EXP else ex.apply(LOG, [a], NUMBER), times) for a, times in powers))


def base_of(logarithm: Expr) -> Expr:
    """e to the power of a `LOG` atom."""
    (value,) = logarithm.args
    opposite = scaled(value, -1)
    return ex.choose(is_positive(value), value, ex.choose(is_positive(opposite), opposite, one()))


def is_positive(value: Expr) -> Expr:
    if (known := constant_value(value)) is not None:
        return ex.TRUE if known > 0 else ex.FALSE
    return ex.apply(POSITIVE, [scaled(value, 1 / abs(largest_weight(value)))], BOOL)


def is_less(a: Expr, b: Expr) -> Expr:
    return is_positive(subtract(b, a))


def is_zero(value: Expr) -> Expr:
    return ~is_positive(value) & ~is_positive(scaled(value, -1))


def indicator(condition: Expr) -> Expr:
    return ex.choose(condition, one(), number(0))


def from_integer(value: Expr) -> Expr:
    return add(
        *(
            scaled(from_factors((ex.apply(FROM_INTEGER, [atom], NUMBER), 1) for atom in monomial), weight)
            for monomial, weight in ex.terms(value).items()
        )
    )


def _rebuilt(old: Expr, args: Sequence[Expr]) -> Expr:
    if isinstance(old.head, Linear):
        return add(*map(scaled, args, old.head.weights))
    if isinstance(old.head, Powers):
        return multiply(*map(_raised, old.args, args, old.head.weights))
    builder = {EXP: exp, POSITIVE: is_positive, FROM_INTEGER: from_integer}.get(old.head)
    return ex.rebuild(old, args) if builder is None or old.kind != "app" else builder(args[0])


def _raised(old: Expr, new: Expr, exponent: Rational) -> Expr:
    """`new` stands for the atom `old`, or for the operand of an exponential."""
    return exp(new, exponent) if old.head == EXP else power(new, int(exponent))


def _operands(part: Expr) -> Sequence[Expr]:
    is_product = isinstance(part.head, Powers)
    return [arg.args[0] if is_product and arg.head == EXP else arg for arg in part.args]


def _split_logarithm(old: Expr, args: Sequence[Expr]) -> Expr:
    if old.head != LOG or args[0] is old.args[0]:
        return _rebuilt(old, args)
    split = log_of_nonzero(args[0])
    is_whole = split is ex.apply(LOG, args, NUMBER)
    return split if is_whole else ex.choose(is_zero(args[0]), number(0), split)


def in_case(root: Expr, case: Expr) -> Expr:
    """The same, where a condition holds. That may uncover a product in a logarithm."""
    return substitute(root, {case: ex.TRUE, ~case: ex.FALSE}, _split_logarithm)


def substitute(
    root: Expr, changes: Mapping[Expr, Expr], rebuild: Callable[[Expr, Sequence[Expr]], Expr] = _rebuilt
) -> Expr:
    """Replaces variables or conditions, and restores the normal form."""
    done = dict(changes)
    variables = frozenset().union(*(old.free for old in changes))

    def visit(part: Expr) -> Expr:
        if part not in done:
            if variables.isdisjoint(part.free):
                return part
            if ex.is_binder(part):
                return ex.substitute(part, changes)
            done[part] = rebuild(part, list(map(visit, _operands(part))))
        return done[part]

    return visit(root)
