"""Folds that only add, or only take a maximum or a minimum, as reductions of one term over a set of keys."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.constants import constant
from eqsat_tensor.logic.expr import Expr
from eqsat_tensor.prove import algebra
from eqsat_tensor.prove.real.reductions import Known, slope

_NEUTRAL = {"addf": 0.0, "maximumf": -math.inf, "minimumf": math.inf, "maxnumf": math.nan, "minnumf": math.nan}


class Folded(NamedTuple):
    """One `term` for each value of the `keys` where `live` holds, in no order."""

    keys: tuple[Expr, ...]
    live: Expr
    term: Expr


def combiner(expr: Expr) -> str | None:
    """The op of such a fold."""
    if expr.kind != "fold" or expr.head.accumulator in expr.args[1].free:
        return None
    names = set(algebra.combiners(expr.args[2], *[expr.head.accumulator] * 2))
    return names.pop() if len(names) == 1 and names <= _NEUTRAL.keys() else None


def neutral(name: str) -> Expr:
    return constant(_NEUTRAL[name], "f64", reals=True)


def flattened(name: str, fold: Expr) -> Folded:
    """What a fold combines its initial value with. A step's term is what it would make of the neutral value."""
    fold, start = ex.renamed(fold), neutral(name)
    _, live, step = fold.args
    term = ex.substitute(step, {fold.head.accumulator: start})
    if term.head == Arith(name) and start in term.args:
        term = term.args[term.args[0] is start]
    if combiner(term) != name or term.args[0] is not start:
        return Folded(fold.head.keys, live, term)
    inner = flattened(name, term)
    return Folded(fold.head.keys + inner.keys, live & inner.live, inner.term)


def length_of(key: Expr, terms: Folded) -> Expr | None:
    """If all that is said of a key is that it runs from 0 up to a length, which depends on no key."""
    bounds = {part for part in ex.conjuncts(terms.live) if key in part.free}
    if len(bounds) != 2 or (key >= 0) not in bounds:
        return None
    (upper,) = bounds - {key >= 0}
    length = upper.args[0] + key + 1 if upper.kind == "ge" and slope(upper.args[0], key) < 0 else None
    return length if length is not None and length.free.isdisjoint(terms.keys) else None


def joined(terms: Folded, known: Known) -> Folded:
    """Two keys that are used only as `major * length + minor` are that one number."""
    for major, minor in itertools.permutations(terms.keys, 2):
        count, length = length_of(major, terms), length_of(minor, terms)
        if count is None or length is None:
            continue
        term = ex.substitute(terms.term, {minor: minor - major * length})
        if minor in term.free and major not in term.free and known(length >= 0):
            others = (part for part in ex.conjuncts(terms.live) if part.free.isdisjoint((major, minor)))
            live = ex.all_of([*others, ex.box([minor], [count * length])])
            return joined(Folded(tuple(key for key in terms.keys if key is not major), live, term), known)
    return terms
