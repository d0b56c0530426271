"""Check that a transformation kept the meaning of each function of an MLIR file, or of an ONNX model."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
from typing import TYPE_CHECKING, Any

from eqsat_tensor.cli.prove import add_solver_arguments
from eqsat_tensor.errors import ArgumentError, Location
from eqsat_tensor.files import read_bytes
from eqsat_tensor.programs.rule import PRECISIONS, precision_of

if TYPE_CHECKING:
    from eqsat_tensor.prove.verdict import Verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE", help="the original, as MLIR or ONNX; - reads standard input")
    parser.add_argument("after", metavar="AFTER", help="the transformed file; - reads standard input")
    parser.add_argument("--function", action="append", metavar="NAME", help="check only this one; may be repeated")
    parser.add_argument("--exact", action="store_true", help="do not let float reductions be reordered or widened")
    parser.add_argument("--over", choices=PRECISIONS, help="the precision; reordered by default, and bits is --exact")
    parser.add_argument("--strict", action="store_true", help="exit with status 1 for unknown as well as for refuted")
    add_solver_arguments(parser)


def _functions(path: str) -> dict[str, Any]:
    from eqsat_tensor.frontends.documents import read_document

    file = read_document(sys.stdin.buffer.read(), "<stdin>") if path == "-" else read_document(read_bytes(path), path)
    return {function.key: function for function in file.functions}


def _verdict(before: Any, after: Any, arguments: argparse.Namespace) -> Verdict:
    from eqsat_tensor.prove.programs import check
    from eqsat_tensor.prove.verdict import UNKNOWN, Verdict

    if after is None:
        return Verdict(before.key, UNKNOWN, reason=f"{arguments.after} has no such function")
    for function in (before, after):
        if function.program is None:
            return Verdict(before.key, UNKNOWN, reason=f"{function.at}: {function.reason}", tested="nothing was tested")
    program = dataclasses.replace(before.program, name=before.key)
    try:
        return check(program, after.program, over=arguments.over, effort=arguments.effort, smt2=arguments.smt2)
    except ArgumentError as error:
        raise ArgumentError(f"{before.key}: {error.message}", after.at, error.hint) from None


def run(arguments: argparse.Namespace) -> int:
    if arguments.before == arguments.after == "-":
        raise ArgumentError("only one of the two files can be standard input")
    arguments.over = precision_of(arguments.over, arguments.exact)
    before, after = _functions(arguments.before), _functions(arguments.after)
    if len(before) == len(after) == 1:
        after = dict(zip(before, after.values()))
    for name in arguments.function or ():
        if name not in before:
            raise ArgumentError(f"there is no function {name!r}", Location(arguments.before))
    names = list(dict.fromkeys(arguments.function or before))
    if not any(name in after for name in names):
        raise ArgumentError(
            f"no function to check is in both this file and {arguments.before}", Location(arguments.after)
        )
    verdicts = []
    for name in names:
        verdicts.append(_verdict(before[name], after.get(name), arguments))
        if not arguments.json:
            print(verdicts[-1].explain(), flush=True)
    if arguments.json:
        print(json.dumps({"version": 1, "functions": [verdict.to_json() for verdict in verdicts]}, indent=1))
    failed = any(verdict.verdict == "refuted" or (arguments.strict and not verdict.proved) for verdict in verdicts)
    return int(failed or any(name not in after for name in names))
