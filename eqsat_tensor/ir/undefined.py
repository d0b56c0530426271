"""Which terms may hold undefined elements, and which statements may treat them otherwise on one side."""

from __future__ import annotations

import math
from functools import lru_cache

from eqsat_tensor.ir.body import ELEMENT
from eqsat_tensor.ir.control import CARRIED, LOOP
from eqsat_tensor.ir.leaves import EMPTY, INPUT
from eqsat_tensor.ir.memory import OPAQUE
from eqsat_tensor.ir.rule import Statement
from eqsat_tensor.ir.scalars import ARITH, PARTIAL
from eqsat_tensor.ir.structured import STRUCTURED
from eqsat_tensor.ir.term import Term, walk


def _arithmetic(term: Term) -> tuple[Term, ...]:
    return term.attrs.body.operations if term.op is STRUCTURED else (term,) if term.op is ARITH else ()


@lru_cache(maxsize=1 << 12)
def computes(statement: Statement) -> bool:
    """Whether a statement depends on what its elements are, as `x * 0 = 0` does, and so may define undefined ones.

    A statement that only moves elements and applies holes to them is proved for any values, "undefined" among them,
    unless it `fills` them.
    """
    return statement.fills or bool(statement.lemmas) or any(map(_arithmetic, walk([statement.lhs, statement.rhs])))


def _always_reached(root: Term) -> list[Term]:
    """The terms whose undefined elements no `select` on the way to `root` can discard."""
    reached = [root]
    for term in reached:
        operands = term.args[:1] if term.op is ARITH and term.attrs.name == "select" else term.args
        if term.op is STRUCTURED:
            steps = (step for result in term.attrs.body.results for step in _always_reached(result))
            discarded = term.attrs.body.used - {step.attrs.operand for step in steps if step.op is ELEMENT}
            operands = tuple(arg for at, arg in enumerate(operands) if at not in discarded)
        reached += [arg for arg in dict.fromkeys(operands) if arg not in reached]
    return reached


@lru_cache(maxsize=1 << 12)
def exposed(statement: Statement) -> tuple[Term, ...]:
    """The variables that a `select` shields on the left and that the right side computes with, like `y` in
    `where(c, y, False) = c & y`. A proof takes them to be defined, and where they are not the right side is worse."""
    if not any(step.attrs.name == "select" for term in walk([statement.lhs]) for step in _arithmetic(term)):
        return ()
    shielded = set(walk([statement.lhs])) - set(_always_reached(statement.lhs))
    return tuple(term for term in _always_reached(statement.rhs) if term.op is INPUT and term in shielded)


class Undefined:
    """`term in undefined` is false only if each of the term's elements has a value whenever the term runs."""

    def __init__(self) -> None:
        # The depth of the outermost carried value that may reach each term's elements: 0 for a source of undefined
        # elements, and infinity for nothing. A carried value counts as a source until its loop is seen.
        self._depths: dict[Term, float] = {}

    def __contains__(self, root: Term) -> bool:
        for term in walk([root], lambda term: term not in self._depths):
            self._depths[term] = self._depth(term)
        return self._depths[root] < math.inf

    def _depth(self, term: Term) -> float:
        if term.op in (EMPTY, OPAQUE) or any(step.attrs.name in PARTIAL for step in _arithmetic(term)):
            return 0
        if term.op is CARRIED:
            return term.scope.depth
        reaching = term.args
        if term.op is STRUCTURED:  # a reduction over nothing gives its initial value, even if the body ignores that
            maps, used = term.attrs.maps, term.attrs.body.used
            reaching = tuple(
                a for at, a in enumerate(term.args) if at in used or (at >= maps.inputs and maps.reductions)
            )
        depth = min((self._depths[arg] for arg in reaching), default=math.inf)
        return math.inf if term.op is LOOP and depth > term.scope.depth else depth
