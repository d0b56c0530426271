"""How far the two sides of a statement may differ in a test. Only a result that its precision can change gets slack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import FLOAT_BITS, STATE, flatten
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.control import CARRIED, unbundle
from eqsat_tensor.ops.holes import HOLE
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.rule import BIT_EXACT, REALS, Statement

_BY_WIDTH = {16: 2.0**-4, 32: 2.0**-13, 64: 2.0**-30}  # as a share of the largest element
_REGROUPED = frozenset({"addf", "mulf"})
_PASSING = frozenset({"select", "extf", "truncf", "bitcast"})


class Tolerances(NamedTuple):
    """For each result, and for the whole statement, which memory is held to. Zero demands every bit."""

    results: list[float]
    whole: float

    def of(self, number: int) -> float:
        return self.results[number] if number < len(self.results) else self.whole


def tolerances(statement: Statement) -> Tolerances:
    pairs = zip(unbundle(statement.lhs), unbundle(statement.rhs))
    results = [_tolerance(a, b, statement.over) for a, b in pairs for leaf in flatten(a.type) if leaf != STATE]
    return Tolerances(results, _tolerance(statement.lhs, statement.rhs, statement.over))


def _tolerance(left: Term, right: Term, over: str) -> float:
    if over == BIT_EXACT:
        return 0.0
    if over == REALS:
        rounding = [left, right]
    elif _regroups(left, right):
        rounding = [left]  # the right side may not round more coarsely
    else:
        return 0.0
    steps = (step for term in walk(rounding) for step in _steps(term) if step.op is ARITH)
    return _BY_WIDTH[min((FLOAT_BITS[step.dtype] for step in steps if step.dtype in FLOAT_BITS), default=32)]


def can_reorder(statement: Statement) -> bool:
    return _regroups(statement.lhs, statement.rhs)


def _regroups(left: Term, right: Term) -> bool:
    """Whether the sides have sums or products that are not the very same terms."""
    return set(_regroupable(left)) != set(_regroupable(right))


def _steps(term: Term) -> Sequence[Term]:
    return term.attrs.body.steps if term.op is STRUCTURED else [term]


def _regroupable(root: Term) -> Iterator[Term]:
    """The terms that add to a sum, multiply a product, or round either to a narrower type."""
    makers: dict[Term, frozenset[str]] = {}  # the ops of _REGROUPED that may have made a term's elements
    for term in walk([root]):
        local = makers if term.op is not STRUCTURED else {}
        for step in _steps(term):
            given = frozenset[str]().union(*(local[arg] for arg in step.args))
            if step.op is ELEMENT:
                maps = term.attrs.maps
                accumulates = maps.reductions and step.attrs.operand >= maps.inputs
                given = _REGROUPED if accumulates else makers[term.args[step.attrs.operand]]
            elif step.op in (CARRIED, HOLE) or step.type == STATE:
                given = _REGROUPED
            elif step.op is ARITH:
                name = step.attrs.name
                if name in given or (name == "truncf" and given):
                    yield term
                given = given if name in _PASSING else _REGROUPED & {name}
            local[step] = given
        if term.op is STRUCTURED:
            makers[term] = frozenset[str]().union(*(local[result] for result in term.attrs.body.results))


def close(a: NDArray, b: NDArray, tolerance: float, events: set[str]) -> NDArray:
    """For each element. `events` are NumPy's names for the floating-point exceptions that the two runs raised."""
    x, y = a.astype(np.float64), b.astype(np.float64)
    finite = np.isfinite(x) & np.isfinite(y)
    near = np.abs(x - y) <= tolerance * max(1.0, float(np.abs(x[np.isfinite(x)]).max(initial=0.0)))
    if not events.isdisjoint({"overflow", "underflow"}):  # rounding alone may have made an infinity or a NaN
        return np.asarray(near | ~finite)
    if "divide by zero" in events:  # the sign of that zero may differ
        x, y = np.abs(x), np.abs(y)
    return np.asarray(np.where(finite, near, (x == y) | (np.isnan(x) & np.isnan(y))))
