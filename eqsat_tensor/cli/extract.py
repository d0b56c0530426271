"""`eqsat-tensor extract`."""

from __future__ import annotations

import argparse
import gc
import json
import math
import time

from eqsat_tensor.errors import Location

DEFAULT_TIME_LIMIT = 10.0


def seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds, 0 or more, but got {text!r}")


def extractor_name(text: str) -> str:
    if text not in ("tree", "greedy", "top-k", "exact") and ":" not in text:
        raise argparse.ArgumentTypeError(f"expected tree, greedy, top-k, exact or FILE.py:FUNCTION, but got {text!r}")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("egraph", metavar="EGRAPH.json", help="plain or gzipped; - reads standard input")
    parser.add_argument(
        "--extractor",
        type=extractor_name,
        default="greedy",
        help="tree, greedy (the default), top-k, exact, or your own as FILE.py:FUNCTION",
    )
    parser.add_argument(
        "--time-limit",
        type=seconds,
        default=DEFAULT_TIME_LIMIT,
        metavar="S",
        help="seconds until the best choice so far is returned (default %(default)g; inf runs until it is optimal)",
    )
    parser.add_argument("--json", action="store_true", help="print the cost, the bound and every choice as JSON")


def run(arguments: argparse.Namespace) -> int:
    from eqsat_tensor.extract import ExtractionError, extract, read_egraph
    from eqsat_tensor.lab.plugins import load

    extractor = load(arguments.extractor) if ":" in arguments.extractor else arguments.extractor
    start = time.monotonic()
    gc.disable()  # reading makes no garbage, and collecting would double its time
    try:
        graph = read_egraph(arguments.egraph)
    finally:
        gc.freeze()
        gc.enable()
    try:
        term = extract(graph, extractor, max(0.0, arguments.time_limit - (time.monotonic() - start)))
    except ExtractionError as error:
        raise ExtractionError(error.message, Location(arguments.egraph), error.hint) from None
    finally:
        gc.unfreeze()
    if arguments.json:
        report = {
            "version": 1,
            "extractor": arguments.extractor,
            "cost": term.cost,
            "lower_bound": term.lower_bound if math.isfinite(term.lower_bound) else None,
            "optimal": term.optimal,
            "choices": {graph.class_name(eclass): graph.node_name(node) for eclass, node in term.choices.items()},
        }
        print(json.dumps(report, indent=1))
    else:
        classes = sum(map(bool, graph.members))
        print(f"cost         {term.cost:.10g}")
        print(f"lower bound  {term.lower_bound:.10g}")
        print(f"optimal      {'yes' if term.optimal else 'not proved'}")
        print(f"chosen       {len(term.choices)} of {len(graph.nodes)} nodes in {classes} classes (--json lists them)")
    return 0
