"""`eqsat-tensor compare`."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from eqsat_tensor import terminal
from eqsat_tensor.cli.extract import seconds
from eqsat_tensor.cli.optimize import split_names
from eqsat_tensor.programs.rule import PRECISIONS, REORDERED

_QUIET_SECONDS = 10


def names(text: str) -> list[str]:
    listed = split_names(text)
    if not listed:
        raise argparse.ArgumentTypeError("expected names with commas between them")
    return listed


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, but got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="FILE", help="MLIR, ONNX, e-graph JSON, or Python that exports PROGRAMS")
    for name, summary in {
        "target": "default: cpu",
        "cost-model": "full (the default), roofline, bytes, arithmetic, nodes, or FILE.py:NAME",
        "extractor": "tree, greedy, top-k, exact, or FILE.py:NAME; default: tree,greedy,exact",
    }.items():
        add(f"--{name}s", f"--{name}", type=names, action="extend", metavar="A,B", help=summary)
    add(
        "--rules",
        type=names,
        action="append",
        metavar="A,B",
        help="one rule set, as for optimize; repeat it for each set",
    )
    add("--over", choices=PRECISIONS, default=REORDERED, help="the precision of every search")
    add("--no-prune", action="store_true", help="set no candidate aside for its predicted cost")
    add("--measure", action="store_true", help="also time each CPU pick")
    add(
        "-o",
        "--output",
        metavar="DIR",
        help="keep rows here as they finish, resume from them, and write CSV, JSON, plots",
    )
    add("--fresh", action="store_true", help="run every cell again instead of resuming")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON instead of the table")
    form.add_argument("--csv", action="store_true", help="print CSV instead of the table")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-j", "--jobs", type=count, metavar="N", help="local worker processes")
    where.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler, such as tcp://host:8786")
    add("--time-limit", type=seconds, metavar="S", help="for each search and each extraction (default: none, and 10)")
    add("--node-limit", type=count, metavar="N")
    add("--round-limit", type=count, metavar="N")
    add("--seed", type=count, default=0, help="for your own extractors' random numbers")


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; elsewhere a line now and then."""
    if sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = (progress.BarColumn(), progress.MofNCompleteColumn(), "cells", progress.TimeElapsedColumn())
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    last = time.monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() > last + _QUIET_SECONDS:
            last = time.monotonic()
            print(f"{done} of {total} cells done", file=sys.stderr)

    yield tell


def run(arguments: argparse.Namespace) -> int:
    from eqsat_tensor.formatting import printable
    from eqsat_tensor.lab.comparison import FACTORS
    from eqsat_tensor.lab.experiment import compare

    try:
        with _progress() as progress:
            comparison = compare(
                arguments.inputs,
                arguments.targets or "cpu",
                cost_models=arguments.cost_models or "full",
                extractors=arguments.extractors or ["tree", "greedy", "exact"],
                rule_sets=arguments.rules or "default",
                prune=not arguments.no_prune,
                resume=not arguments.fresh,
                executor=arguments.cluster or arguments.jobs,
                progress=progress,
                warn=terminal.warn,
                **{
                    n: vars(arguments)[n]
                    for n in ("over", "measure", "output", "node_limit", "round_limit", "time_limit", "seed")
                },
            )
    except KeyboardInterrupt:
        if arguments.output:
            terminal.warn(f"finished rows are kept in {arguments.output}; the same command resumes")
        raise
    if comparison.reused:
        print(f"{comparison.reused} of {len(comparison.rows)} cells were done already", file=sys.stderr)
    for row in comparison.failures:
        cell = " / ".join(row[factor] for factor in FACTORS if row[factor])
        terminal.warn("\n".join(map(printable, f"{cell}: {row['error']}".split("\n"))))
    sys.stdout.write(
        comparison.to_json() if arguments.json else comparison.to_csv() if arguments.csv else f"{comparison}\n"
    )
    return 0 if any(row["status"] == "ok" for row in comparison.rows) else 1
