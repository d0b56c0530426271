"""Sums, maxima and "for some index" over finite sets of integers, in normal form.

Each is a function of the parts that do not depend on its keys. So two that differ only in the names of their keys are
one formula, and z3 sees two as equal if those parts are.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import BOOL, INT, Expr
from eqsat_tensor.prove.real import polynomials as poly
from eqsat_tensor.prove.smtlib import NUMBER

SUM, GREATEST, SOME = "sum over", "greatest of", "for some"
_MOST_KEYS_PERMUTED = 4
_MOST_STEPS_PEELED = 2
Known: TypeAlias = Callable[[Expr], bool]  # whether a condition follows from the facts around a reduction


class Unsupported(Exception):
    """A formula has no normal form."""


@dataclass(frozen=True, repr=False)
class Reduction:
    """The head of a reduction of `body` over the `keys` where `domain` holds. It has no other free variables than
    `parameters`, for which the operands stand. The greatest of nothing is some number."""

    kind: str
    keys: tuple[Expr, ...]
    parameters: tuple[Expr, ...]
    domain: Expr
    body: Expr

    def __repr__(self) -> str:
        return self.kind


def kind_of(expr: Expr) -> str | None:
    return expr.head.kind if isinstance(expr.head, Reduction) else None


def opened(reduction: Expr, at: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The domain and the body, with these values for the keys."""
    head = reduction.head
    values = dict(zip(head.keys + head.parameters, (*at, *reduction.args), strict=True))
    return poly.substitute(head.domain, values), poly.substitute(head.body, values)


class _Abstraction:
    """Puts a parameter in place of each largest part that has no key. Operands that commute are sorted by form."""

    def __init__(self, keys: Sequence[Expr]) -> None:
        self.keys = {key: ex.twin(ex.number(-1 - place)) for place, key in enumerate(keys)}
        self.parameters: list[Expr] = []
        self.operands: list[Expr] = []
        self._forms: dict[Expr, tuple[str, tuple[int, ...]]] = {}
        self._done: dict[Expr, Expr] = {}

    def _has_key(self, expr: Expr) -> bool:
        return not expr.free.isdisjoint(self.keys)

    def _parameter(self, operand: Expr) -> Expr:
        self.parameters.append(ex.twin(ex.number(len(self.operands)), operand.sort))
        self.operands.append(operand)
        return self.parameters[-1]

    def _form(self, expr: Expr) -> tuple[str, tuple[int, ...]]:
        if not self._has_key(expr):
            return "", (expr.number,)
        if expr in self.keys:
            return str(self.keys[expr].number), ()
        if expr not in self._forms:
            inner = [self._form(expr.args[place]) for place in self._order(expr)]
            label = str(expr.head) if expr.kind == "app" and not hasattr(expr.head, "weights") else expr.kind
            if expr.kind == "sum":
                label += str(sorted(weight for part, weight in expr.head if any(map(self._has_key, part))))
            ages = tuple(age for _, found in inner for age in found)
            self._forms[expr] = f"{label}({','.join(text for text, _ in inner if text)})", ages
        return self._forms[expr]

    def _order(self, expr: Expr) -> list[int]:
        places = list(range(len(expr.args)))
        if expr.kind in ("and", "eq", "sum") or isinstance(expr.head, poly.Linear | poly.Powers):
            places.sort(key=lambda place: self._form(expr.args[place]))
        return places

    def __call__(self, expr: Expr) -> Expr:
        if not self._has_key(expr):
            return self._parameter(expr)
        if expr.sort == INT:
            return self._index(expr)
        if expr not in self._done:
            self._done[expr] = self._compound(expr)
        return self._done[expr]

    def _index(self, expr: Expr) -> Expr:
        moving = {part: weight for part, weight in ex.terms(expr).items() if any(map(self._has_key, part))}
        total = self._parameter(expr - ex.from_terms(moving))
        for part in sorted(moving, key=lambda part: sorted(map(self._form, part))):
            atoms = (
                self._compound(a) if self._has_key(a) else self._parameter(a) for a in sorted(part, key=self._form)
            )
            total += functools.reduce(Expr.__mul__, atoms) * moving[part]
        return total

    def _compound(self, expr: Expr) -> Expr:
        if expr in self.keys:
            return self.keys[expr]
        if ex.is_binder(expr):
            raise Unsupported
        if expr.kind == "div" and not expr.args[1].free:
            return ex.divide(self(expr.args[0]), expr.args[1])
        order = self._order(expr)
        args = [self(expr.args[place]) for place in order]
        if isinstance(expr.head, poly.Linear | poly.Powers):
            return ex.apply(replace(expr.head, weights=tuple(expr.head.weights[n] for n in order)), args, NUMBER)
        return ex.rebuild(expr, args)


def _reduction(kind: str, keys: Sequence[Expr], domain: Expr, body: Expr) -> Expr:
    """Of the orders of the keys, the one whose formula is oldest: that is the same whichever order is given."""
    found = []
    for order in itertools.permutations(keys) if len(keys) <= _MOST_KEYS_PERMUTED else [keys]:
        abstract = _Abstraction(order)
        closed = abstract(domain), abstract(body)
        head = Reduction(kind, tuple(abstract.keys.values()), tuple(abstract.parameters), *closed)
        found.append(ex.apply(head, abstract.operands, BOOL if kind == SOME else NUMBER))
    return min(found, key=ex.age)


class Read(NamedTuple):
    tensor: Expr
    axis: int
    place: Expr


def reads(*roots: Expr) -> Iterator[Read]:
    """Where the formulas read tensors, inside their reductions too. These only guide guesses."""
    for part in ex.parts(roots, lambda part: not ex.is_binder(part)):
        if part.kind == "at":
            yield from (Read(part.args[0], axis, index) for axis, index in enumerate(part.args[1:]))
        elif isinstance(head := part.head, Reduction):
            put = ex.substitution(dict(zip(head.parameters, part.args)))
            inner = (read for read in reads(head.domain, head.body) if read.place.free.isdisjoint(head.keys))
            yield from (Read(put(read.tensor), read.axis, put(read.place)) for read in inner)


def slope(index: Expr, key: Expr) -> int:
    """1 or -1 if the index is that times the key, plus what does not depend on the key; else 0."""
    weight = ex.terms(index).get((key,), 0)
    return weight if abs(weight) == 1 and key not in (index - key * weight).free else 0


def _aligned(key: Expr, domain: Expr, body: Expr, inner: Sequence[Expr] = ()) -> tuple[Expr, Expr]:
    """Shifts or mirrors the key so that it is the very index at which the first tensor is read."""
    found = [read for read in reads(domain, body) if slope(read.place, key) and read.place.free.isdisjoint(inner)]
    if not found:
        return domain, body
    index = min(found, key=lambda read: (read.tensor.number, read.axis, ex.terms(read.place).get((), 0))).place
    if index is key:
        return domain, body
    moved = {key: key + (key - index) * slope(index, key)}
    return poly.substitute(domain, moved), poly.substitute(body, moved)


class _Range(NamedTuple):
    """A domain as `start <= key < stop`, and the `rest`."""

    start: Expr
    stop: Expr
    rest: Expr


def _larger(a: Expr, b: Expr, known: Known) -> Expr:
    return b if known(a <= b) else a if known(b <= a) else ex.maximum(*sorted((a, b), key=ex.age))


def _range(key: Expr, domain: Expr, known: Known, inner: Sequence[Expr] = ()) -> _Range:
    starts, stops, rest = [], [], []
    for part in ex.conjuncts(domain):
        sign = slope(part.args[0], key) if part.kind == "ge" and part.free.isdisjoint(inner) else 0
        if sign > 0:
            starts.append(key - part.args[0])
        elif sign < 0:
            stops.append(part.args[0] + key + 1)
        else:
            rest.append(part)
    if not starts or not stops:
        raise Unsupported
    larger = functools.partial(_larger, known=known)
    return _Range(functools.reduce(larger, starts), -functools.reduce(larger, (-s for s in stops)), ex.all_of(rest))


def _apart(domain: Expr, keys: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The conjuncts without the keys, and the others."""
    outside = {part for part in ex.conjuncts(domain) if part.free.isdisjoint(keys)}
    return ex.all_of(outside), ex.all_of(set(ex.conjuncts(domain)) - outside)


def _between(key: Expr, start: Expr, stop: Expr) -> Expr:
    return (key >= start) & (key < stop)


def some(key: Expr, domain: Expr, known: Known) -> Expr:
    if domain is ex.FALSE:
        return domain
    outside, inside = _apart(domain, [key])
    start, stop, rest = _range(key, _aligned(key, inside, poly.one())[0], known)
    if rest is ex.TRUE:
        return outside & (start < stop)
    return outside & _reduction(SOME, [key], _between(key, start, stop) & rest, poly.one())


def greatest(key: Expr, domain: Expr, body: Expr) -> Expr:
    """Where the domain is not empty. What does not depend on the key moves out, and so does a positive constant."""
    moving = [(monomial, weight) for monomial, weight in poly.terms(body) if key in monomial.free]
    if not moving or domain is ex.FALSE:
        return poly.number(0) if moving else body
    varying = poly.add(*itertools.starmap(poly.scaled, moving))
    scale = abs(poly.largest_weight(varying))
    found = _reduction(GREATEST, [key], *_aligned(key, _apart(domain, [key])[1], poly.scaled(varying, 1 / scale)))
    return poly.add(poly.subtract(body, varying), poly.scaled(found, scale))


def total(key: Expr, domain: Expr, body: Expr, known: Known, inner: tuple[Expr, ...] = ()) -> Expr:
    """The sum over `key` and the `inner` keys. It splits over the terms, and factors without a key move out."""
    if domain is ex.FALSE:
        return poly.number(0)
    keys, found = (key, *inner), []
    outside, domain = _apart(domain, keys)
    if not inner and (earlier := _telescoping(key, body)) is not None:
        start, stop, rest = _range(key, domain, known)
        if rest is ex.TRUE:
            first, last, later = (
                poly.substitute(earlier, {key: at}) for at in (start, _larger(start, stop, known), key + 1)
            )
            found, body = [poly.subtract(first, last)], poly.add(poly.subtract(body, earlier), later)
    for monomial, weight in poly.terms(body):
        fixed = [power for power in poly.factors(monomial) if power[0].free.isdisjoint(keys)]
        moving = poly.from_factors(power for power in poly.factors(monomial) if power not in fixed)
        summed = _total_of_monomial(key, domain, moving, known, inner)
        found.append(poly.scaled(poly.multiply(poly.from_factors(fixed), summed), weight))
    return poly.multiply(poly.add(*found), poly.indicator(ex.TRUE if known(outside) else outside))


def _telescoping(key: Expr, body: Expr) -> Expr | None:
    """Some terms `g(key)` of the body, which also has `-g(key + 1)`. The sums of consecutive tiles are such."""
    found = dict(poly.terms(body))
    earlier = [
        poly.scaled(monomial, weight)
        for monomial, weight in found.items()
        if any(kind_of(atom) == SUM and key in atom.free for atom, _ in poly.factors(monomial))
        and found.get(poly.substitute(monomial, {key: key + 1})) == -weight
    ]
    return poly.add(*earlier) if earlier else None


def _first_test(monomial: Expr, keys: Sequence[Expr]) -> Expr | None:
    """A simple condition on the keys, on which a choice between numbers depends."""
    for part in ex.parts([monomial], lambda part: not part.free.isdisjoint(keys) and not ex.is_binder(part)):
        if part.kind == "ite" and part.sort == NUMBER:
            for test in ex.parts(part.args[:1], lambda test: test.kind in ("and", "not")):
                if test.kind not in ("and", "not") and not test.free.isdisjoint(keys):
                    return test
    return None


def _total_of_monomial(key: Expr, domain: Expr, monomial: Expr, known: Known, inner: tuple[Expr, ...]) -> Expr:
    """A choice splits the domain, and a sum among the factors adds its keys."""
    if (test := _first_test(monomial, (key, *inner))) is not None:
        cases = []
        for case in (test, ~test):
            put = functools.partial(poly.in_case, case=case)
            cases.append(total(key, put(domain) & case, put(monomial), known, inner))
        return poly.add(*cases)
    powers = poly.factors(monomial)
    for place, (atom, exponent) in enumerate(powers):
        if atom.kind == "ite" and exponent > 0:  # its condition has no key
            others = poly.from_factors(powers[:place] + powers[place + 1 :])
            sides = (poly.multiply(others, poly.power(side, int(exponent))) for side in atom.args[1:])
            return ex.choose(atom.args[0], *(total(key, domain, side, known, inner) for side in sides))
        if kind_of(atom) == SUM and exponent > 0:
            more = tuple(ex.fresh("k") for _ in atom.head.keys)
            within, body = opened(atom, more)
            others = poly.from_factors([*powers[:place], *[(atom, 1)] * int(exponent - 1), *powers[place + 1 :]])
            return total(key, domain & within, poly.multiply(others, body), known, inner + more)
    return _total_over_range(key, *_aligned(key, domain, monomial, inner), known, inner)


def _total_over_range(key: Expr, domain: Expr, body: Expr, known: Known, inner: tuple[Expr, ...]) -> Expr:
    """A sum from `start` is the difference of two sums from 0, so that those of adjacent ranges add up."""
    start, stop, rest = _range(key, domain, known, inner)
    if body is poly.one() and rest is ex.TRUE:
        return poly.from_integer(_larger(start, stop, known) - start)

    def between(first: Expr, end: Expr) -> Expr:
        if first is end:
            return poly.number(0)
        if not inner and 0 < ex.terms(end).get((), 0) <= _MOST_STEPS_PEELED and known(first < end):
            last = poly.substitute(ex.choose(rest, body, poly.number(0)), {key: end - 1})
            return poly.add(between(first, end - 1), last)
        return _reduction(SUM, (key, *inner), _between(key, first, end) & rest, body)

    if start is ex.ZERO or not known(start >= 0):
        return between(start, stop)
    return poly.subtract(between(ex.ZERO, _larger(start, stop, known)), between(ex.ZERO, start))
