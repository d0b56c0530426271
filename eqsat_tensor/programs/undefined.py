"""Which terms may hold undefined elements, and which statements may treat them otherwise on one side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from eqsat_tensor.ir.arith import PARTIAL
from eqsat_tensor.ir.term import Op, Term, walk
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.control import CARRIED, LOOP, carried_by
from eqsat_tensor.ops.leaves import EMPTY, INPUT
from eqsat_tensor.ops.memory import OPAQUE
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.rule import Statement


def _arithmetic(term: Term) -> tuple[Term, ...]:
    return term.attrs.body.operations if term.op is STRUCTURED else (term,) if term.op is ARITH else ()


@lru_cache(maxsize=1 << 12)
def computes(statement: Statement) -> bool:
    """Whether a statement depends on what its elements are, as `x * 0 = 0` does, and so may define undefined ones.

    A statement that only moves elements and applies holes to them is proved for any values, "undefined" among them,
    unless it `fills` them.
    """
    neutral = any(lemma.rhs is not None for lemma in statement.lemmas)
    return statement.fills or neutral or any(map(_arithmetic, walk([statement.lhs, statement.rhs])))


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


def reaching(op: Op, attrs: Any, operands: int) -> list[int] | None:
    """The operands whose undefined elements can reach an op's result. None if the op can make such elements itself."""
    steps = [step.attrs for step in attrs.body.operations] if op is STRUCTURED else [attrs] * (op is ARITH)
    if op in (EMPTY, OPAQUE, CARRIED) or any(step.name in PARTIAL for step in steps):
        return None
    if op is not STRUCTURED:
        return list(range(operands))
    # A reduction over nothing gives its initial value, even if the body ignores that.
    return [
        at for at in range(operands) if at in attrs.body.used or (at >= attrs.maps.inputs and attrs.maps.reductions)
    ]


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

    def enter(self, terms: Sequence[Term]) -> None:
        """Notes which of the loops among some terms, listed operands first, carry only defined elements. The loops
        must have owners, or a sibling could share the carried value."""
        for loop in reversed(terms):
            if loop.op is LOOP and carried_by(loop) in self and loop not in self:
                for term in walk(loop.args[1:], lambda term: term.scope.depth > loop.scope.depth):  # noqa: B023
                    self._depths.pop(term, None)
                self._depths[carried_by(loop)] = math.inf

    def _depth(self, term: Term) -> float:
        operands = reaching(term.op, term.attrs, len(term.args))
        if operands is None:
            return term.scope.depth if term.op is CARRIED else 0
        depth = min((self._depths[term.args[at]] for at in operands), default=math.inf)
        return math.inf if term.op is LOOP and depth > term.scope.depth else depth
