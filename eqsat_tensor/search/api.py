"""`optimize`."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eqsat_tensor import cache as disk
from eqsat_tensor.collecting import collecting_rarely
from eqsat_tensor.egraph.stopping import StopReason
from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.extract.interface import find_extractor
from eqsat_tensor.ops.weights import is_weight
from eqsat_tensor.programs.program import Program, as_program
from eqsat_tensor.programs.rule import precision_of
from eqsat_tensor.programs.weights import digest_without
from eqsat_tensor.search import storing
from eqsat_tensor.search.cost_models import find_model
from eqsat_tensor.search.options import Options, check_options, shipped_rules, whole_number
from eqsat_tensor.search.result import Result, Summary
from eqsat_tensor.targets import GpuTarget

if TYPE_CHECKING:
    from eqsat_tensor.search.outcome import Outcome

_CACHE_FORMAT = 2


def optimize(
    program: Any,
    target: Any = "cpu",
    *,
    tile: Any = None,
    edges: str | None = None,
    exact: bool = False,
    over: str | None = None,
    rules: Any = None,
    extractor: Any = None,
    cost_model: Any = None,
    node_limit: int | None = None,
    round_limit: int | None = None,
    time_limit: float | None = None,
    prune: bool = True,
    measure: int = 0,
    cache: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """The cheapest program found that is equal to a term or a program; see docs/guide/optimizing.md."""
    subject = as_program(program)
    limits = node_limit, round_limit, time_limit
    options = check_options(target, tile, edges, precision_of(over, exact), rules, *limits, prune)
    find_extractor(extractor or "greedy")
    model = None if cost_model is None else find_model(cost_model, options.target, options.over)
    if whole_number("measure", measure) and options.target.kind != "cpu":
        hint = "for a GPU, export the top kernels and read their timings back, as docs/guide/gpu.md shows"
        raise ArgumentError(f"measure times programs on this CPU, but the target is {options.target.name}", hint=hint)
    if subject.state is not None:
        from eqsat_tensor.search.nested import with_regions_optimized

        subject, options = with_regions_optimized(subject, options, model, extractor)

    def search() -> Outcome:
        started = time.monotonic()  # loading egglog counts toward the time limit
        from eqsat_tensor.search.retrying import searched

        return searched(subject, options, progress or (lambda _: None), started, model, extractor)

    path = _cache_entry(subject, options, extractor, cost_model, measure) if cache else None
    if path is not None and (stored := storing.recall(path, subject)) is not None:
        result = Result(*stored, search)
    else:
        with collecting_rarely():
            result = result_of(search(), measure)
        if path is not None and result.stop_reason is not StopReason.TIME_LIMIT and time_limit is None:
            storing.store(path, subject, result.program, result._summary)
    if isinstance(options.target, GpuTarget) and result.program.state is None:
        from eqsat_tensor.codegen.triton.host_loops import warn_of_host_loops

        warn_of_host_loops(result.program, options.target)
    return result


def _cache_entry(program: Program, options: Options, extractor: Any, cost_model: Any, measure: int) -> Path | None:
    """None where a user's own code takes part, since we cannot tell when that changes."""
    if (
        callable(extractor)
        or not isinstance(cost_model, str | None)
        or options.unrolling
        or not set(options.rules) <= set(shipped_rules())
    ):
        return None
    settings = vars(options) | {"rules": [rule.name for rule in options.rules]}
    if options.target.kind == "gpu" and importlib.util.find_spec("triton"):  # which may veto a pick
        settings["triton"] = importlib.metadata.version("triton"), os.environ.get("TRITON_INTERPRET")
    structure = digest_without(program, is_weight)
    return disk.entry("results", _CACHE_FORMAT, structure, settings, extractor, cost_model, measure)


def result_of(outcome: Outcome, measure: int = 0) -> Result:
    from eqsat_tensor.search.explaining import amount, explain

    best, options = outcome.best, outcome.search.options
    measured: tuple[tuple[float, float], ...] = ()
    if measure:
        from eqsat_tensor.search.measuring import time_programs

        top = outcome.top(measure)
        seconds = time_programs([candidate.program for candidate in top], options.target)
        best, measured = top[seconds.index(min(seconds))], tuple(zip((each.estimate.cost for each in top), seconds))
    program = outcome.delivered(best)
    text = explain(outcome, best)
    if measured:
        fastest, first = amount(min(seconds), "s"), amount(seconds[0], "s")
        text += f"\nmeasured: {fastest}, the fastest of {len(seconds)}; the model's first choice took {first}"
    stop = outcome.search.saturation.stop_reason
    summary = Summary(best.estimate.cost, outcome.input.estimate.cost, stop.value, text, options.assumed, measured)
    return Result(program, summary, lambda: outcome)
