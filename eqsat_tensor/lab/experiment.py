"""`compare`: programs or e-graph files × targets × rule sets × cost models × extractors."""

from __future__ import annotations

import contextlib
import importlib.metadata
import math
import os
import platform
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, as_completed
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from eqsat_tensor import cache
from eqsat_tensor.errors import ArgumentError, Error, UnsupportedError
from eqsat_tensor.extract.interface import find_extractor
from eqsat_tensor.lab import design
from eqsat_tensor.lab.cells import FILE_MODELS, MEASURED, REFERENCE, Cell, GraphFile, Job, Row, failed, run_job
from eqsat_tensor.lab.comparison import Comparison
from eqsat_tensor.lab.fingerprints import fingerprint
from eqsat_tensor.lab.journal import Journal
from eqsat_tensor.lab.plugins import resolve
from eqsat_tensor.lab.processes import LocalProcesses, pack
from eqsat_tensor.programs.rule import REORDERED
from eqsat_tensor.search.cost_models import NAMES, find_model
from eqsat_tensor.search.options import Options, check_options, shipped_rules, whole_number
from eqsat_tensor.targets import target as find_target
from eqsat_tensor.version import __version__

DEFAULT_EXTRACTION_LIMIT = 10.0
_MOST_DEFAULT_WORKERS = 8
_CONNECT_SECONDS = 10


def compare(
    programs: Any,
    targets: Any = "cpu",
    *,
    cost_models: Any = REFERENCE,
    extractors: Any = "greedy",
    rule_sets: Any = "default",
    over: str = REORDERED,
    prune: bool = True,
    measure: bool = False,
    output: str | os.PathLike[str] | None = None,
    resume: bool = True,
    executor: Executor | str | int | None = None,
    node_limit: int | None = None,
    round_limit: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    warn: Callable[[str], None] = warnings.warn,
) -> Comparison:
    """Run every combination, and price each pick under every model.

    docs/reference/experiments.md describes the options.

    Each factor is one value, a list, or a mapping from name to value. `executor` is a `concurrent.futures` executor, a
    number of local processes, or a Dask scheduler's address. `progress(done, total)` counts cells.
    """
    seed = whole_number("seed", seed)
    common = check_options("generic", None, None, over, None, node_limit, round_limit, time_limit, prune)
    limit = DEFAULT_EXTRACTION_LIMIT if time_limit is None else time_limit
    new_job = partial(Job, extraction_limit=limit, measure=bool(measure), seed=seed)
    subjects = design.subjects(programs, warn)
    jobs = list(_jobs(subjects, _searches(targets, rule_sets, common), cost_models, extractors, new_job, warn))
    if measure and not any(job.options and job.options.target.kind == "cpu" for job in jobs):
        raise ArgumentError("measure times programs on this CPU, but no program has a CPU target")
    settings = {
        "versions": _versions(),
        "seed": seed,
        "over": over,
        "prune": prune,
        "limits": {
            "nodes": common.node_limit,
            "rounds": common.round_limit,
            "search_seconds": None if time_limit == math.inf else time_limit,
            "extraction_seconds": None if time_limit == math.inf else limit,
        },
        "measure": bool(measure),
    }
    for cell in (cell for job in jobs for cell in job.cells):
        cell.row["key"] = fingerprint(cell.row, settings, cache.code_version())
    keys = [cell.row["key"] for job in jobs for cell in job.cells]
    journal = None if output is None else Journal(Path(output))
    done = journal.finished(set(keys), warn) if journal and resume else {}
    reused = len(done)
    waiting = [replace(job, cells=left) for job in jobs if (left := [c for c in job.cells if c.row["key"] not in done])]
    if progress:
        progress(len(done), len(keys))
    with contextlib.closing(_run(waiting, 1 if executor is None and measure else executor)) as finished:
        for rows in finished:
            if journal:
                journal.add(rows)
            done.update((row["key"], row) for row in rows)
            if progress:
                progress(len(done), len(keys))
    comparison = Comparison([done[key] for key in keys], settings, reused)
    if output is not None:
        comparison.save(output, warn)
    return comparison


def _searches(targets: Any, rule_sets: Any, common: Options) -> dict[tuple[str, str], Options]:
    """The options for each target and rule set, by their names."""
    devices = {n: find_target(t) for n, t in design.named("target", targets, lambda t: find_target(t).name).items()}
    limits = common.node_limit, common.round_limit, common.time_limit
    rules = {
        name: check_options("generic", None, None, common.over, resolve(value, "RULES"), *limits, common.prune)
        for name, value in design.named("rule set", rule_sets, design.rules_name).items()
    }
    return {(t, r): replace(options, target=device) for t, device in devices.items() for r, options in rules.items()}


def _jobs(
    subjects: dict[str, Any],
    searches: dict[tuple[str, str], Options],
    cost_models: Any,
    extractors: Any,
    new_job: Callable[..., Job],
    warn: Callable[[str], None],
) -> Iterator[Job]:
    models, choosers = (
        {name: resolve(value) for name, value in design.named(what, given, design.function_name).items()}
        for what, given in (("cost model", cost_models), ("extractor", extractors))
    )
    if MEASURED in models or models.get(REFERENCE, REFERENCE) != REFERENCE:
        raise ArgumentError(f"{REFERENCE!r} and {MEASURED!r} are taken", hint="give your cost model another name")
    for model in (model for model in models.values() if model not in NAMES):
        find_model(model, find_target("generic"))
    for extractor in choosers.values():
        find_extractor(extractor)
    judges = {REFERENCE: REFERENCE, **models}
    judged = fingerprint(*judges.items())
    chooses = {name: fingerprint(extractor) for name, extractor in choosers.items()}

    def cells(names: list[str], identity: str, program: str, target: str = "", rule_set: str = "") -> list[Cell]:
        row = {"program": program, "target": target, "rules": rule_set}
        return [
            Cell(row | {"cost_model": m, "extractor": e, "key": (identity, judged, chooses[e])}, m, choosers[e])
            for m in names
            for e in choosers
        ]

    usable = [name for name in models if name in FILE_MODELS and models[name] == name]
    if len(usable) < len(models) and any(isinstance(subject, GraphFile) for subject in subjects.values()):
        warn("an e-graph file is priced only by its own costs (as `full`) and by `nodes`")
    shipped = set(shipped_rules())
    for name, subject in subjects.items():
        if isinstance(subject, GraphFile):
            for cell in cells(usable or [REFERENCE], fingerprint(subject), name):
                yield new_job(subject, None, dict.fromkeys([REFERENCE, *usable]), [cell])
            continue
        for (target, rule_set), options in searches.items():
            rules = [rule.name if rule in shipped else rule for rule in options.rules]
            identity = fingerprint(subject, options.target, rules, options.left_out, options.egglog, options.unrolling)
            listed = cells(list(models), identity, name, target, rule_set)
            yield new_job(subject, options, judges, listed, extractors=tuple(choosers.values()))


def _versions() -> dict[str, str]:
    found = {"eqsat-tensor": __version__, "python": platform.python_version()}
    for package in ("egglog", "z3-solver", "highspy", "llvmlite", "numpy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def _run(jobs: list[Job], executor: Executor | str | int | None) -> Generator[list[Row], None, None]:
    """Yields each job's rows as it ends."""
    if not jobs:
        return
    futures: dict[Future[list[Row] | str], Job] = {}
    with _executor(executor) as pool:
        try:
            for job in jobs:
                try:
                    packed = pack(job)
                except Exception as error:
                    raise ArgumentError(f"a cost model, extractor or program cannot be pickled: {error}") from None
                futures[pool.submit(run_job, packed)] = job
            for future in as_completed(futures):
                job = futures[future]
                problem = Error("the job was cancelled") if future.cancelled() else future.exception()
                answer = problem or future.result()
                if isinstance(answer, list):
                    yield answer
                elif isinstance(answer, KeyboardInterrupt):
                    raise answer
                else:
                    yield [failed(cell, Error(answer) if isinstance(answer, str) else answer) for cell in job.cells]
        finally:
            for future in futures:
                future.cancel()


@contextlib.contextmanager
def _executor(given: Executor | str | int | None) -> Iterator[Executor]:
    if isinstance(given, str):
        try:
            from distributed import Client
        except ImportError as error:
            hint = "pip install 'eqsat-tensor[cluster]'"
            raise UnsupportedError(f"a cluster needs Dask ({error})", hint=hint) from None
        try:
            client = Client(given, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Error(f"cannot reach a Dask scheduler at {given}: {error}") from None
        with client:
            yield client.get_executor(pure=False)
    elif given is not None and hasattr(given, "submit"):
        yield given.get_executor(pure=False) if hasattr(given, "get_executor") else given  # type: ignore[misc]
    else:
        # Each worker may start a solver process of its own.
        count = min(_MOST_DEFAULT_WORKERS, max(2, (os.cpu_count() or 1) // 2)) if given is None else given
        with LocalProcesses(whole_number("the number of worker processes", count, least=1)) as pool:
            yield pool
