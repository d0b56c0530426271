"""What z3 is told about the atoms of a query: ground instances of the laws of products, exp, log and reductions.

Which instances are chosen is a guess. Each is true for all values of its variables.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import INT, Expr
from eqsat_tensor.prove.real import polynomials as poly
from eqsat_tensor.prove.real import reductions
from eqsat_tensor.prove.real.reductions import GREATEST, SOME, SUM, kind_of, opened
from eqsat_tensor.prove.smtlib import NUMBER, Interpreted

_MOST_INSTANCES = 400
_MOST_PAIRS = 60
_HIGHEST_DEGREE = 8


class Depth(NamedTuple):
    """`rounds` of instances at the indexes that are read; whether atoms are compared in `pairs`; and whether z3 is told
    that a product `multiplies`, which makes the query nonlinear."""

    rounds: int = 2
    pairs: bool = False
    multiplies: bool = False


def _is_negative(value: Expr) -> Expr:
    return poly.is_positive(poly.scaled(value, -1))


def _sign_of_product(product: Expr) -> Iterator[Expr]:
    powers = [(atom, exponent) for atom, exponent in poly.factors(product) if atom.head != poly.EXP]
    zero, odd = ex.any_of(poly.is_zero(atom) for atom, _ in powers), ex.FALSE
    for atom, exponent in powers:
        odd = ex.choose(_is_negative(atom), ~odd, odd) if exponent % 2 else odd
    yield ex.same(poly.is_positive(product), ~zero & ~odd)
    yield ex.same(_is_negative(product), ~zero & odd)


def _times(values: Sequence[Expr]) -> Expr:
    return ex.apply(Interpreted(f"(* 1.0 1.0{' {}' * len(values)})"), values, NUMBER)


def _value_of_product(product: Expr) -> Iterator[Expr]:
    """z3 multiplies whole positive powers. A root or an inverse is a product of its own, given by an equation."""
    powers = poly.factors(product)
    atom, exponent = powers[0]
    if len(powers) > 1:
        yield ex.same(product, _times([poly.from_factors([power]) for power in powers]))
    elif exponent < 0:
        opposite = atom if exponent == -1 else poly.from_factors([(atom, -exponent)])
        yield poly.is_zero(atom) | ex.same(_times([product, opposite]), poly.one())
    elif max(exponent.numerator, exponent.denominator) <= _HIGHEST_DEGREE:
        yield ex.same(_times([product] * exponent.denominator), _times([atom] * exponent.numerator))


def _exponent(part: Expr) -> Expr | None:
    """The logarithm of an exponential, or of a product of them."""
    powers = poly.factors(part) if part.sort == NUMBER else []
    if not powers or any(atom.head != poly.EXP for atom, _ in powers):
        return None
    return poly.add(*(poly.scaled(atom.args[0], exponent) for atom, exponent in powers))


def _rises(first: tuple[Expr, Expr], second: tuple[Expr, Expr]) -> Iterator[Expr]:
    """For two points on the graph of exp."""
    for (a, exp_a), (b, exp_b) in ((first, second), (second, first)):
        yield ex.same(poly.is_less(a, b), poly.is_less(exp_a, exp_b))


def _point_of_exp(part: Expr) -> tuple[Expr, Expr] | None:
    if part.head == poly.LOG:
        return part, poly.base_of(part)
    exponent = _exponent(part)
    return None if exponent is None else (exponent, part)


def _of_exponential(power: Expr, exponent: Expr) -> Iterator[Expr]:
    yield poly.is_positive(power)
    if exponent.head == poly.LOG:
        yield ex.same(power, poly.base_of(exponent))
    elif exponent.kind == "ite":
        yield ex.same(power, ex.choose(exponent.args[0], *map(poly.exp, exponent.args[1:])))


def _witness(*reduced: Expr, name: Hashable = None) -> list[Expr]:
    """Keys at which something holds, if it holds anywhere. They depend on the reductions' operands only."""
    heads, operands = tuple(each.head for each in reduced), [arg for each in reduced for arg in each.args]
    return [ex.apply(("witness", place, heads, name), operands, INT) for place in range(len(heads[0].keys))]


def _summand(total: Expr, at: Sequence[Expr]) -> Expr:
    return ex.choose(*opened(total, at), poly.number(0))


def _has_no_negative_term(total: Expr) -> bool:
    body = total.head.body
    return not isinstance(body.head, poly.Linear) and all(
        atom.head == poly.EXP or exponent % 2 == 0 for atom, exponent in poly.factors(body)
    )


def _at_witness(reduction: Expr) -> Iterator[Expr]:
    domain, body = opened(reduction, _witness(reduction))
    if kind_of(reduction) == SOME:
        yield ex.same(reduction, domain)
    elif kind_of(reduction) == GREATEST:
        yield ex.implies(domain, ex.same(reduction, body))
    else:
        yield poly.is_zero(reduction) | domain
        yield ~_is_negative(reduction) if _has_no_negative_term(reduction) else ex.TRUE


def _at_any(reduction: Expr, at: Sequence[Expr]) -> Expr:
    domain, body = opened(reduction, at)
    if kind_of(reduction) == SOME:
        return ex.implies(domain, reduction)
    attained = opened(reduction, _witness(reduction))[0] if kind_of(reduction) == GREATEST else ex.TRUE
    return ex.implies(domain, attained & ~poly.is_less(reduction, body))


def _termwise(weights: dict[Expr, poly.Rational]) -> Expr:
    """If multiples of some sums do not cancel, then at some key their terms do not."""
    at = _witness(*weights, name=tuple(weights.values()))
    whole = poly.add(*itertools.starmap(poly.scaled, weights.items()))
    terms = poly.add(*(poly.scaled(_summand(total, at), weight) for total, weight in weights.items()))
    return poly.is_zero(whole) | ~poly.is_zero(terms)


def _like_sums(polynomial: Expr) -> Iterator[dict[Expr, poly.Rational]]:
    """Sums with as many keys, which are multiplied by the same factors, with their coefficients."""
    groups: dict[tuple[object, ...], dict[Expr, poly.Rational]] = {}
    for monomial, weight in poly.terms(polynomial):
        for power in poly.factors(monomial):
            if kind_of(power[0]) == SUM and power[1] == 1:
                others = (other for other in poly.factors(monomial) if other != power)
                groups.setdefault((len(power[0].head.keys), *others), {})[power[0]] = weight
    return (group for group in groups.values() if len(group) > 2)


def _of_atom(part: Expr, multiplies: bool) -> Iterator[Expr]:
    if isinstance(part.head, poly.Powers):
        yield from _sign_of_product(part)
        yield from _value_of_product(part) if multiplies else ()
    elif part.head == poly.EXP:
        yield from _of_exponential(part, part.args[0])
    elif kind_of(part):
        yield from _at_witness(part)
    if (point := _point_of_exp(part)) is not None:
        yield from _rises(point, (poly.number(0), poly.one()))


class Laws:
    """`guards` gives what the statement says about an atom, such as that an input is positive."""

    def __init__(self, guards: Callable[[Expr], Iterable[Expr]]) -> None:
        self._guards = guards
        self._of_atom: dict[tuple[Expr, bool], list[Expr]] = {}
        self._instances: dict[tuple[Expr, tuple[Expr, ...]], Expr] = {}
        self._patterns: dict[Expr, tuple[list[Expr], Expr, list[reductions.Read]]] = {}

    def about(self, query: Expr, depth: Depth) -> list[Expr]:
        facts: dict[Expr, None] = {}
        seen: dict[Expr, None] = {}
        self._gather([query], facts, seen, depth)
        self._gather(list(itertools.islice(self._of_sums(list(seen), depth), _MOST_PAIRS)), facts, seen, depth)
        for _ in range(depth.rounds):
            found = (fact for fact in self._matches(list(seen)) if fact not in facts)
            self._gather(list(itertools.islice(found, _MOST_INSTANCES)), facts, seen, depth)
        points = filter(None, map(_point_of_exp, seen)) if depth.pairs else ()
        for pair in itertools.islice(itertools.combinations(points, 2), _MOST_PAIRS):
            facts.update(dict.fromkeys(_rises(*pair)))
        return list(facts)

    def _gather(self, new: list[Expr], facts: dict[Expr, None], seen: dict[Expr, None], depth: Depth) -> None:
        """Adds formulas, and what holds of each of their atoms by itself."""
        while new:
            facts.update(dict.fromkeys(new))
            found = ex.parts(new, lambda part: part not in seen and not ex.is_binder(part))
            found, new = [part for part in found if part not in seen], []
            seen.update(dict.fromkeys(found))
            for part in (part for part in found if part.kind == "app"):
                key = (part, depth.multiplies)
                if key not in self._of_atom:
                    self._of_atom[key] = [*_of_atom(*key), *self._guards(part)]
                new += self._of_atom[key]

    def _of_sums(self, parts: list[Expr], depth: Depth) -> Iterator[Expr]:
        for a, b in itertools.combinations([part for part in parts if kind_of(part) == SUM], 2):
            tensors = [{read.tensor for read in self._pattern(each)[2]} for each in (a, b)]
            if len(a.head.keys) == len(b.head.keys) and tensors[0] == tensors[1] and (depth.pairs or a.head == b.head):
                yield _termwise({a: 1, b: -1})
        for part in parts if depth.pairs else ():
            yield from map(_termwise, _like_sums(part)) if isinstance(part.head, poly.Linear) else ()

    def _pattern(self, reduction: Expr) -> tuple[list[Expr], Expr, list[reductions.Read]]:
        """New keys, and the domain and the reads in terms of them."""
        if reduction not in self._patterns:
            keys = [ex.fresh("k") for _ in reduction.head.keys]
            domain, body = opened(reduction, keys)
            self._patterns[reduction] = keys, domain, list(reductions.reads(domain, body))
        return self._patterns[reduction]

    def _matches(self, parts: list[Expr]) -> Iterator[Expr]:
        """Each reduction at its first key, and at those where it reads what the query does."""
        places: dict[tuple[Expr, int], dict[Expr, None]] = {}
        for read in reductions.reads(*(part for part in parts if part.kind == "at" or kind_of(part))):
            places.setdefault(read[:2], {})[read.place] = None
        for part in parts:
            if kind_of(part) in (SOME, GREATEST) or (kind_of(part) == SUM and _has_no_negative_term(part)):
                keys, domain, found = self._pattern(part)
                for at in itertools.product(*(_candidates(key, keys, domain, found, places) for key in keys)):
                    if (part, at) not in self._instances:
                        self._instances[part, at] = _at_any(part, at)
                    yield self._instances[part, at]


def _candidates(
    key: Expr,
    keys: Sequence[Expr],
    domain: Expr,
    found: Sequence[reductions.Read],
    places: dict[tuple[Expr, int], dict[Expr, None]],
) -> list[Expr]:
    bounds = [part.args[0] for part in ex.conjuncts(domain) if part.kind == "ge"]
    values = [key - bound for bound in bounds if reductions.slope(bound, key) > 0]
    for read in found:
        if sign := reductions.slope(read.place, key):
            values += [key + (place - read.place) * sign for place in places.get(read[:2], ())]
    return [value for value in dict.fromkeys(values) if value.free.isdisjoint(keys)]
