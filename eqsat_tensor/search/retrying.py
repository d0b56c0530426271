"""The two cases in which a program is searched twice: a chain that does not fit, and a search without pruning."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from eqsat_tensor.egraph.schedules.members import OpNode, is_plain
from eqsat_tensor.extract import ExtractionError, extract
from eqsat_tensor.programs.program import Program
from eqsat_tensor.search.options import Options
from eqsat_tensor.search.outcome import Outcome
from eqsat_tensor.search.pipeline import Search
from eqsat_tensor.search.regions import on_tensors


def _cheapest(search: Search) -> tuple[float, bool]:
    """What the best form costs under the target's own model, and whether it leaves a reduction of numbers as plain
    loops. That of a mask is no part of a chain."""
    priced = search.priced(search.model)
    try:
        best = extract(priced.graph, "greedy", search.time_left())
    except ExtractionError:
        return math.inf, True
    members = priced.members_of(best.choices).values()
    plain = [each.fields[0] for each in members if type(each) is OpNode and is_plain(each)]
    plain += [term.attrs for term in priced.terms_of(best.choices) if on_tensors(term)]
    return best.cost, any(op.maps.reductions and op.body.dtypes[-1] != "i1" for op in plain)


def fitting_search(
    program: Program,
    options: Options,
    extractors: Sequence[Any] = (),
    progress: Callable[[str], None] = lambda _: None,
    started: float | None = None,
) -> Search:
    """A chain's kernel has no schedule but those that stream. If the target can hold none of them, the ops are
    scheduled apart instead. The target's own model decides, so that all cost models get the same e-graph."""
    search = Search(program, options, progress, started, True, extractors)
    if search.scheduling is None or not search.scheduling.streams:
        return search
    cost, is_stuck = _cheapest(search)
    if not is_stuck or search.out_of_time():
        return search
    apart = Search(program, options, progress, search.started, False, extractors)
    return apart if _cheapest(apart)[0] < cost else search


def searched(
    program: Program, options: Options, progress: Callable[[str], None], started: float, model: Any, extractor: Any
) -> Outcome:
    """Tiles are priced apart from their program, so among more of them one may win that makes the whole slower.
    Without pruning, the usual search's result therefore competes too, unless the extractor is what is being tried."""
    found = Outcome(fitting_search(program, options, [extractor], progress, started), model, extractor)
    if not options.prune and extractor is None and options.time_limit is None:
        found.admit(searched(program, replace(options, prune=True), progress, started, model, extractor))
    return found
