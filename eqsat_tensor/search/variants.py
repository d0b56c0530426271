"""The variants of a form that get schedules over the reals: with sweeps and without, and with their long sums cut."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules.offers import Sweeping
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.program import Program
from eqsat_tensor.search.accuracy import shorten_sums
from eqsat_tensor.search.splitting import with_split_sweeps
from eqsat_tensor.search.sweeping import SweepGroup, groups_of, with_sweeps
from eqsat_tensor.search.turning import with_turned_sweeps

_SHORT = 1024  # a row that no target reads twice from memory


class Variant(NamedTuple):
    """`sweeping` are the steps that made its sweeps from the extracted `form`, and `cuts` those that cut its sums."""

    program: Program
    form: Program
    sweeping: Sequence[Step] = ()
    cuts: Sequence[Step] = ()


def _is_likely_to_gain(group: SweepGroup, lengths: Sweeping) -> bool:
    """A chain is, unless its axis is known to be short. So is any long row; but where its terms must be computed again
    for other ops, as in a softmax, it has to be known to be long."""
    if group.is_chain:
        return ix.bounds(group.length)[1] > lengths.chain
    return (ix.bounds(group.length)[1] if group.is_private else Frame().count(group.length)) > lengths.row


def variants_of(form: Program, rewriter: Rewriter, lengths: Sweeping | None) -> list[Variant]:
    """For extraction to choose from, the likeliest first. Without `lengths`, none has a sweep."""

    def rewritten(source: Variant, rewrite: Callable[[Term, Rewriter], Term]) -> Variant:
        with rewriter.recording() as steps:
            root = rewrite(source.program.root, rewriter)
        return Variant(form.with_root(root), form, (*source.sweeping, *steps))

    plain = Variant(form, form)
    found = [plain]
    if lengths is not None and (groups := groups_of(form.root, rewriter)):
        likely = [group for group in groups if _is_likely_to_gain(group, lengths)]
        possible = [group for group in groups if group in likely or ix.bounds(group.length)[1] > _SHORT]
        swept = rewritten(plain, partial(with_sweeps, groups=likely))
        laid_out = rewritten(swept, partial(with_split_sweeps, lengths=lengths))
        if lengths.lanes:
            laid_out = rewritten(laid_out, partial(with_turned_sweeps, rows=lengths.lanes))
        found = [
            laid_out,
            swept,
            plain,
            *[rewritten(plain, partial(with_sweeps, groups=possible))] * (possible != likely),
        ]
    distinct = {each.program: each for each in found}
    return [_shortened(each, rewriter) for each in distinct.values()]


def _shortened(variant: Variant, rewriter: Rewriter) -> Variant:
    with rewriter.recording() as cuts:
        root = shorten_sums(variant.program.root, rewriter)
    return variant._replace(program=variant.program.with_root(root), cuts=cuts)
