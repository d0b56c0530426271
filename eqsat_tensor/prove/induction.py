"""Induction over a loop whose carried value depends on all that came before, and not on one element at a time.

The law is trusted. Let `after(k)` be any term. If `after(0)` is the loop's initial value, the iteration at `i` takes
`after(i)` to `after(min(i + step, stop))`, and `after(stop)` is the left side, then the loop is the left side. Each of
the three is an ordinary statement, whose left side is the later value. So definedness passes back from the end.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Index, Size
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import LOOP, Loop, carried_by
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import REALS, Statement
from eqsat_tensor.prove.conditions import simplify


class _Iteration(Rebuilder):
    """A loop's body at a place, without the choices among sizes that a condition settles. The step is a symbol, so it
    can be given any other value."""

    def __init__(self, loop: Term[Loop], at: Size, carried: Term, step: Size, when: Cond) -> None:
        scope, self.known = loop.attrs.scope, ROOT.branch(when)
        atoms = {scope.variables[0].atom: at, scope.ranges[0].step.atom: step}  # type: ignore[union-attr]
        super().__init__(scope, ROOT, {carried_by(loop): carried}, atoms)

    def change(self, value: Any) -> Any:
        changed = super().change(value)
        return simplify(changed, self.known) if isinstance(changed, Index) else changed


def obligations(statement: Statement) -> list[Statement]:
    """For a right side that is a loop over tiles, with the guess that `after(k)` is a single tile of `k` elements."""
    loop = statement.rhs
    if statement.over != REALS or loop.op is not LOOP or loop.attrs.scope.kind != "for":
        return []
    (start, stop, step), *others = loop.attrs.scope.ranges
    names = {atom.key for atom in statement.symbols}
    if others or start != 0 or not isinstance(step, Index) or step.atom is None or step.low < 1 or "done" in names:
        return []
    if ix.bounds(stop)[0] < 0 or statement.fills or step.atom in ix.leaves(stop):
        return []

    def iteration(at: Size, carried: Term, length: Size, when: Cond = True) -> Term:
        return _Iteration(loop, at, carried, length, when)(loop.args[1])

    def after(count: Size, when: Cond = True) -> Term:
        return iteration(0, loop.args[0], count, when)

    done = ix.symbol("done")
    runs = done < stop
    try:
        advanced = after(ix.minimum(done + step, stop), runs), iteration(done, after(done, runs), step, runs)
        claims = [(statement.lhs, after(stop), True), (*advanced, runs), (after(0), loop.args[0], True)]
    except ShapeError:
        return []
    return [replace(statement, lhs=lhs, rhs=rhs, when=statement.when & when) for lhs, rhs, when in claims]
