"""Code in the regions of ops that we do not model, such as `scf.while`. Each region gets a search of its own."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from eqsat_tensor.cost.frame import CostModel
from eqsat_tensor.errors import ShapeError, UnsupportedError
from eqsat_tensor.mlir.regions import rewrite_regions
from eqsat_tensor.programs.program import Program
from eqsat_tensor.search.options import Options

_SHARE = 0.4  # of the time that is left, for one region


def with_regions_optimized(
    program: Program, options: Options, model: CostModel | None, extractor: str | Callable[..., object] | None
) -> tuple[Program, Options]:
    """The program with its regions replaced, and the options with the time that is left for the code around them."""
    started = time.monotonic()

    def remaining(share: float) -> Options:
        if options.time_limit is None:
            return options
        return replace(options, time_limit=share * max(0.0, started + options.time_limit - time.monotonic()))

    def optimized(region: Program) -> Program:
        from eqsat_tensor.search.outcome import Outcome
        from eqsat_tensor.search.retrying import fitting_search

        try:
            search = fitting_search(rewrite_regions(region, optimized), remaining(_SHARE), [extractor])
            outcome = Outcome(search, model, extractor)
        except (ShapeError, UnsupportedError):  # as for a function, which is then copied
            return region
        return outcome.delivered(outcome.best)

    return rewrite_regions(program, optimized), remaining(1.0)
