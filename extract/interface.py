"""Running any extractor, ours or a user's, through the one checker."""

from __future__ import annotations

import time
from collections.abc import Mapping

from eqsat_tensor.errors import ArgumentError, name_of, require_parameters
from eqsat_tensor.extract.alternatives import top_k
from eqsat_tensor.extract.bottom_up import greedy, tree
from eqsat_tensor.extract.graph import EGraph, Extraction, ExtractionError, Extractor, check, plain_bound

_TOP_K = 8


def exact(graph: EGraph, time_limit: float | None = None) -> Extraction:
    """The cheapest term; or, at the time limit, the best one found and a lower bound. Never worse than `greedy`."""
    from eqsat_tensor.extract.anytime import search

    return search(graph, time_limit)


def best_of_top_k(graph: EGraph, time_limit: float | None = None) -> Extraction:
    """The cheapest of the terms near `greedy`'s. In `optimize`, the whole-program model ranks them instead."""
    return next(top_k(graph, _TOP_K, time_limit=time_limit))


EXTRACTORS: dict[str, Extractor] = {"tree": tree, "greedy": greedy, "top-k": best_of_top_k, "exact": exact}


def find_extractor(extractor: str | Extractor) -> Extractor:
    if callable(extractor):
        require_parameters("an extractor", extractor, "graph", "time_limit")
        return extractor
    if not isinstance(extractor, str) or extractor not in EXTRACTORS:
        raise ArgumentError(
            f"unknown extractor {extractor!r}",
            hint=f"use one of {', '.join(EXTRACTORS)}, or a function (graph, time_limit) that returns its choices",
        )
    return EXTRACTORS[extractor]


def extract(graph: EGraph, extractor: str | Extractor = "greedy", time_limit: float | None = None) -> Extraction:
    """Run an extractor, confirm that its choices are complete and acyclic, and recompute their cost."""
    if not isinstance(graph, EGraph):
        hint = "a result's is result.egraph, and read_egraph(path) reads a file"
        raise ArgumentError(f"expected an EGraph, but got {type(graph).__name__}", hint=hint)
    function = find_extractor(extractor)
    if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit >= 0):
        raise ArgumentError(f"the time limit must be a number of seconds, 0 or more, but got {time_limit!r}")
    start = time.monotonic()
    bound = plain_bound(graph)
    claim: object = function(graph, time_limit and max(0.0, time_limit - (time.monotonic() - start)))
    name = name_of(function)
    if not isinstance(claim, Extraction | Mapping):
        raise ExtractionError(
            f"extractor {name} returned {type(claim).__name__}",
            hint="return an Extraction, or a mapping from class index to node index",
        )
    try:
        term = check(graph, claim.choices if isinstance(claim, Extraction) else claim)
    except ExtractionError as error:
        raise ExtractionError(f"extractor {name}: {error.message}", hint=error.hint) from None
    if isinstance(claim, Extraction):
        if claim.lower_bound > term.cost + 1e-9 * abs(term.cost):
            raise ExtractionError(
                f"extractor {name} claims a lower bound of {claim.lower_bound}, but its own choices cost {term.cost}"
            )
        bound = term.cost if claim.optimal else max(bound, claim.lower_bound)
    return Extraction(term.choices, term.cost, min(bound, term.cost), bound >= term.cost)
