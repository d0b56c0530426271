"""The work of an experiment. A job saturates once; each of its cells is one cost model and one extractor."""

from __future__ import annotations

import gc
import math
import pickle
import random
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.errors import describe
from eqsat_tensor.extract import extract
from eqsat_tensor.extract.serialize import from_bytes
from eqsat_tensor.locks import Lock
from eqsat_tensor.programs.program import Program
from eqsat_tensor.search.options import Options

Row = dict[str, Any]
REFERENCE = "full"
MEASURED = "measured"
# An e-graph file has its own costs, which stand for the full model, and no ops that another model could price.
FILE_MODELS = (REFERENCE, "nodes")
# egglog and z3 are driven by one thread at a time, whatever the executor.
_ONE_AT_A_TIME = Lock()


class GraphFile(NamedTuple):
    path: str
    data: bytes


class Cell(NamedTuple):
    """`row` has the cell's key and names. `model` is a key of the job's models."""

    row: Row
    model: str
    extractor: Any


@dataclass(frozen=True)
class Job:
    subject: Program | GraphFile
    options: Options | None
    models: dict[str, Any]
    cells: list[Cell]
    extraction_limit: float
    measure: bool
    seed: int
    extractors: tuple[Any, ...] = ()  # of the whole experiment, so that a resumed job builds the same e-graph


def failed(cell: Cell, error: BaseException) -> Row:
    return cell.row | {"status": "failed", "error": describe(error), "prices": {}}


def run_job(packed: bytes) -> list[Row] | str:
    """A row for each cell, or why the whole job failed."""
    with _ONE_AT_A_TIME.held:
        try:
            job: Job = pickle.loads(packed)
            return _run_file(job, job.subject) if isinstance(job.subject, GraphFile) else _run_search(job, job.subject)
        except Exception as error:
            return describe(error)
        finally:
            gc.collect()  # an e-graph is freed on the thread that made it


def _seed(job: Job) -> None:
    random.seed(job.seed)
    np.random.seed(job.seed % 2**32)


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _run_file(job: Job, file: GraphFile) -> list[Row]:
    graph = from_bytes(file.data, file.path)
    (cell,) = job.cells
    priced = graph if cell.model == REFERENCE else graph.with_costs(c if c == math.inf else 1.0 for c in graph.costs)
    _seed(job)
    start = time.perf_counter()
    term = extract(priced, cell.extractor, job.extraction_limit)
    seconds = time.perf_counter() - start
    prices = {REFERENCE: math.fsum(graph.costs[node] for node in term.choices.values()), "nodes": len(term.choices)}
    return [
        cell.row
        | {"status": "ok", "prices": {name: prices[name] for name in job.models}, "units": {"nodes": "nodes"}}
        | {"graph_cost": term.cost, "lower_bound": _finite(term.lower_bound), "optimal": term.optimal}
        | {"extract_seconds": seconds, "nodes": len(graph.nodes), "classes": len(graph.members)}
    ]


def _run_search(job: Job, program: Program) -> list[Row]:
    from eqsat_tensor.search.cost_models import estimate, find_model
    from eqsat_tensor.search.outcome import Outcome
    from eqsat_tensor.search.retrying import fitting_search

    assert job.options is not None
    start = time.perf_counter()
    search = fitting_search(program, job.options, job.extractors)
    shared = {
        "search_seconds": time.perf_counter() - start,
        "stop_reason": search.saturation.stop_reason.value,
        "growth": [search.size, *(done.terms for done in search.saturation.rounds)],
        "terms": search.saturation.nodes,
        "assumed": list(job.options.assumed),
    }
    rows: list[Row] = []
    picks: dict[Program, list[Row]] = {}
    models: dict[str, Any] = {}
    for cell in job.cells:
        try:
            if cell.model not in models:
                models[cell.model] = find_model(job.models[cell.model], job.options.target, job.options.over)
                search.priced(models[cell.model])  # once for all extractors, and no part of their times
            _seed(job)
            start = time.perf_counter()
            outcome = Outcome(search, models[cell.model], cell.extractor, job.extraction_limit)
        except Exception as error:
            rows.append(shared | failed(cell, error))
            continue
        term, graph = outcome.extraction, outcome.priced.graph
        rows.append(
            cell.row
            | shared
            | {"status": "ok", "prices": {}, "units": {}, "extract_seconds": time.perf_counter() - start}
            | {"graph_cost": term.cost, "lower_bound": _finite(term.lower_bound), "optimal": term.optimal}
            | {"nodes": len(graph.nodes), "classes": len(graph.members), "pick": outcome.best.program.root.digest[:12]}
        )
        picks.setdefault(outcome.best.program, []).append(rows[-1])
    for pick, alike in picks.items():
        for name, given in job.models.items():
            try:
                model = find_model(given, job.options.target, job.options.over)
                _record(alike, name, estimate(pick, model).cost, model.unit)
            except Exception as error:
                explained = any(row["cost_model"] == name and row["status"] == "failed" for row in rows)
                if not explained:
                    _note(alike, f"not priced by {name}: {describe(error)}")
    if job.measure and picks and job.options.target.kind == "cpu":
        _measure(picks, job.options)
    return rows


def _measure(picks: dict[Program, list[Row]], options: Options) -> None:
    from eqsat_tensor.search.measuring import time_programs

    try:
        for alike, seconds in zip(picks.values(), time_programs(list(picks), options.target)):
            _record(alike, MEASURED, seconds, "s")
    except Exception as error:
        for alike in picks.values():
            _note(alike, f"not measured: {describe(error)}")


def _note(rows: list[Row], problem: str) -> None:
    for row in rows:
        row["error"] = f"{row['error']}\n{problem}" if "error" in row else problem


def _record(rows: list[Row], judge: str, price: float, unit: str) -> None:
    for row in rows:
        row["prices"][judge], row["units"][judge] = _finite(price), unit
