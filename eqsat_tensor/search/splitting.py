"""Splits a sweep of few long rows into runs that workers can take at the same time, by proved rules."""

from __future__ import annotations

import math
from typing import Any

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules.offers import Sweeping
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.sweeps import SWEEP, Sweep, swept_length
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Suggestion
from eqsat_tensor.rules.one_pass import blocks
from eqsat_tensor.search.regions import is_multiplied

_LONG = 16  # runs, which a length that has no bound is taken to fill
_FEW_ROWS = 16  # that share their weights; with more, `x` is too large to be worth storing between the runs
_RUNS_A_WORKER = 4


class _Splitter(Rebuilder):
    def __init__(self, rewriter: Rewriter, lengths: Sweeping) -> None:
        super().__init__()
        self.rewriter, self.lengths = rewriter, lengths

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        parts = _runs(term, self.lengths) if term.op is SWEEP else 1
        if parts == 1:
            return term
        steps = swept_length(term) // parts
        if self.rewriter.holds(swept_length(term) % parts == 0, scope):
            return self._split(term, parts, steps)
        rest = self.rewriter.apply(blocks.cut, term, Suggestion((attrs,), {"head": parts * steps}))
        if rest is None:
            return term
        head = rest.args[-1].args[0]
        return Rebuilder(terms={head: self._split(head, parts, steps)})(rest)

    def _split(self, term: Term[Sweep], parts: int, steps: Size) -> Term:
        found = self.rewriter.apply(blocks.split, term, Suggestion((term.attrs,), {"parts": parts, "steps": steps}))
        return term if found is None else found


def _runs(term: Term[Sweep], lengths: Sweeping) -> int:
    """How many runs give each worker a few, if the rows alone cannot keep them busy."""
    attrs, length = term.attrs, swept_length(term)
    batch, rows = (math.prod(Frame().count(term.args[0].shape[axis]) for axis in axes) for axes in attrs.batch_and_rows)
    busy = batch if attrs.is_heavy else rows
    if not 0 < busy < lengths.workers or (rows > _FEW_ROWS and (attrs.is_heavy or is_multiplied(term.args[0]))):
        return 1
    longest = length if isinstance(length, int) else int(min(length.high, _LONG * lengths.run))
    most = min(longest // lengths.run, _RUNS_A_WORKER * lengths.workers // busy)
    even = (count for count in range(most, most // 2, -1) if ix.divisor(length) % count == 0)  # nothing is left over
    return 1 if most < _RUNS_A_WORKER else next(even, most)


def with_split_sweeps(root: Term, rewriter: Rewriter, lengths: Sweeping) -> Term:
    """A sweep of few long rows is done in equal runs, which need not wait for each other. What is left over continues
    from their merged state."""
    return _Splitter(rewriter, lengths)(root)
