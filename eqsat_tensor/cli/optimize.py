"""`eqsat-tensor optimize`."""

from __future__ import annotations

import argparse
import json
import math
import re
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from eqsat_tensor import files, terminal
from eqsat_tensor.errors import ArgumentError, Error, Location, ShapeError, TargetError, UnsupportedError, describe
from eqsat_tensor.ir.term import count_terms
from eqsat_tensor.lab.plugins import resolve
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rule import PRECISIONS, REALS, precision_of

if TYPE_CHECKING:
    from eqsat_tensor.frontends.documents import OnnxFile
    from eqsat_tensor.mlir.document import Function, MlirFile
    from eqsat_tensor.search.result import Result

_REPORT_FORMAT = 1
_SECONDS_A_TERM = 3e-4
_OVERRUN_SECONDS = 0.5


def _tile(text: str) -> tuple[int, ...]:
    sizes = [part.strip() for part in text.replace("x", ",").split(",")]
    if not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"expected sizes such as 128,64,32, but got {text!r}")
    return tuple(map(int, sizes))


def split_names(text: str) -> list[str]:
    """Names with commas between them. The last may be egglog text, which can hold commas of its own."""
    names, *egglog = re.split(r"(?:^|,)(?=\s*[(;])", text, maxsplit=1)
    return [*(name.strip() for name in names.split(",") if name.strip()), *egglog]


def _not_negative(kind: Any) -> Any:
    def number(text: str) -> Any:
        value = kind(text)
        if not value >= 0:
            raise argparse.ArgumentTypeError(f"expected 0 or more, but got {text}")
        return value

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="IN", help="MLIR text or an ONNX model, or - for standard input")
    add("--target", default="cpu", help="generic, cpu (the default), a GPU's name or a TOML file")
    add("-o", "--output", metavar="OUT", help="replace this file instead of writing to standard output")
    add("--emit", choices=("mlir", "iree", "llvm", "triton", "egraph", "egglog"), default="mlir")
    add("--generic", action="store_true", help="write MLIR's generic form")
    add("--function", metavar="NAME", help="optimize this function alone")
    add("--report", metavar="R.json", help="write each function's status and costs")
    add("--html", metavar="PAGE.html", help="write a page that shows the result")
    add("--explain", action="store_true", help="explain each choice on standard error")
    add("--tile", type=_tile, metavar="M,N,K", help="pin each structured op's outer tile")
    add("--edges", choices=("pad", "peel", "mask"), help="pin how partial tiles are handled")
    add("--exact", action="store_true", help="keep results bit-identical")
    add(
        "--over", choices=PRECISIONS, help="the precision: bits is --exact, reordered the default, reals allows algebra"
    )
    add("--threads", type=int, help="for a CPU target")
    add(
        "--rules",
        metavar="A,B",
        help="families, rules, .egg files, or .py files with RULES; 'default' is all shipped; '-NAME' leaves out",
    )
    add("--extractor", help="tree, greedy, top-k (the default), exact, or FILE.py:NAME")
    add("--cost-model", help="full, roofline, bytes, arithmetic, nodes, or FILE.py:NAME")
    add("--measure", type=_not_negative(int), default=0, metavar="K", help="time the top K here and keep the fastest")
    add("--time-limit", type=_not_negative(float), metavar="S", help="for the whole file")
    add("--node-limit", type=_not_negative(int), metavar="N")
    add("--round-limit", type=_not_negative(int), metavar="N")
    add("--no-prune", action="store_true", help="set no candidate aside for its predicted cost")
    add("--no-cache", action="store_true", help="neither read nor write cached results")
    add("--mlir-opt", metavar="PATH", help="the mlir-opt or iree-opt that reads custom syntax unknown here")


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    from eqsat_tensor.targets import target

    device = target(arguments.target, **({} if arguments.threads is None else {"threads": arguments.threads}))
    needs = {"llvm": ("cpu", "generic"), "iree": ("cpu", "generic"), "triton": ("gpu",)}.get(
        arguments.emit, (device.kind,)
    )
    if device.kind not in needs:
        raise TargetError(f"--emit {arguments.emit} needs a {needs[0].upper()} target, but got {device.name}")
    rules = None if arguments.rules is None else resolve(split_names(arguments.rules), "RULES")
    plain = {name: getattr(arguments, name) for name in ("tile", "edges", "node_limit", "round_limit", "measure")}
    plugins = {"extractor": resolve(arguments.extractor), "cost_model": resolve(arguments.cost_model)}
    plain["over"] = precision_of(arguments.over, arguments.exact)
    return {
        "target": device,
        "rules": rules,
        "cache": not arguments.no_cache,
        "prune": not arguments.no_prune,
        **plain,
        **plugins,
    }


def _read(arguments: argparse.Namespace) -> MlirFile | OnnxFile:
    from eqsat_tensor.frontends.documents import read_document

    piped = arguments.input == "-"
    data = sys.stdin.buffer.read() if piped else files.read_bytes(arguments.input)
    return read_document(data, "<stdin>" if piped else arguments.input, arguments.mlir_opt, arguments.time_limit)


def _row(function: Function, status: str, reason: str = "", result: Result | None = None) -> dict[str, Any]:
    costs = (
        [None, None] if result is None else [c if math.isfinite(c) else None for c in (result.input_cost, result.cost)]
    )
    row = {"name": function.name, "status": status, "reason": reason or None, "input_cost": costs[0], "cost": costs[1]}
    return row | {"stop_reason": result and result.stop_reason.value, "assumed": list(result.assumed) if result else []}


def _emit(
    arguments: argparse.Namespace,
    document: MlirFile | OnnxFile,
    results: dict[str, Result],
    kept: set[str],
    target: Any,
) -> str:
    if arguments.emit in ("mlir", "iree"):
        changed = {key: result.program for key, result in results.items() if key not in kept}
        return document.render(changed, arguments.generic, arguments.emit == "iree")
    if not results:
        raise Error(f"there is no function to write as {arguments.emit}", Location(arguments.input))
    from eqsat_tensor.compiling import runnable

    if arguments.emit == "triton":
        from eqsat_tensor.codegen.triton import to_triton

        # Triton does its own cutting into instructions, so on Intel it takes the program from before ours.
        intel = getattr(target, "vendor", "") == "intel"
        programs = [runnable(result._outcome.best.program if intel else result.program) for result in results.values()]
        is_file = arguments.output not in (None, "-") and not files.is_stream(arguments.output)
        return to_triton(programs, target, beside=arguments.output if is_file else None)
    (key, result), *others = sorted(results.items(), key=lambda item: (item[0] != "main", -item[1].input_cost))
    if others:
        terminal.warn(f"--emit {arguments.emit} writes one function, @{key}; choose another with --function")
    if arguments.emit == "llvm":
        from eqsat_tensor import targets
        from eqsat_tensor.codegen.llvm import emit_llvm

        return emit_llvm(runnable(result.program), target if target.kind == "cpu" else targets.target("cpu"))
    return result.to_egraph_json() if arguments.emit == "egraph" else result.to_egglog()


def _optimize(
    function: Function, seconds: float | None, show: Callable[[str], None], options: dict[str, Any]
) -> Result | str:
    """The result, or why the function must be copied. A fault in one function does not cost the user the file."""
    from eqsat_tensor.search.api import optimize

    try:
        return optimize(
            function.program, time_limit=seconds, progress=lambda text: show(f"@{function.name}: {text}"), **options
        )
    except TargetError as error:
        raise TargetError(f"in @{function.name}: {error.message}", function.at, error.hint) from None
    except (ShapeError, UnsupportedError) as error:
        return error.message
    except (Error, MemoryError):
        raise
    except Exception as error:
        return f"the search failed with {describe(error)}"


def _worth_starting(program: Program, left: float, first: bool) -> bool:
    """Even a search that stops at once has to load the program into an e-graph and price it."""
    if left == math.inf:
        return True
    least = _SECONDS_A_TERM * count_terms(program.roots)
    return least < (max(left, 0.0) if first else left) + _OVERRUN_SECONDS


def run(arguments: argparse.Namespace) -> int:
    deadline = time.monotonic() + (math.inf if arguments.time_limit is None else arguments.time_limit)
    if (arguments.output or "").lower().endswith(".onnx"):
        hint = "name it .mlir, or save a compiled kernel with `run --save`"
        raise ArgumentError(
            "the result cannot be written as ONNX, which has no schedules", Location(arguments.output), hint
        )
    options, rows, kept = _options(arguments), [], set()
    results: dict[str, Result] = {}
    with terminal.progress() as show:
        show(f"reading {arguments.input}")
        document = _read(arguments)
        if arguments.function is not None:
            document[arguments.function]  # names the functions that there are, if this one is not among them
        if not document.functions:
            terminal.warn(f"{arguments.input} has no function with a body, so nothing is optimized")
        waiting = len(document) if arguments.function is None else 1
        for function in document.functions:
            if arguments.function not in (None, function.key):
                rows.append(_row(function, "skipped", "another function was asked for"))
                continue
            left = deadline - time.monotonic()
            result: Result | str = function.reason or "the time limit was reached before it"
            if function.program is not None and _worth_starting(function.program, left, first=not results):
                share = None if left == math.inf else max(0.0, left) * min(0.8, 2 / waiting)
                result, waiting = _optimize(function, share, show, options), waiting - 1
            if isinstance(result, str):
                terminal.warn(f"{function.at}: @{function.name} is copied unchanged: {result}")
                late = {"stop_reason": "time_limit"} if "time limit" in result else {}
                rows.append(_row(function, "skipped", result) | late)
                continue
            results[function.key] = result
            counts_ops = options["target"].kind == "generic" and options["over"] != REALS
            if result.program == function.program or (counts_ops and document.grows(function.key, result.program)):
                kept.add(function.key)
            rows.append(_row(function, "unchanged" if function.key in kept else "optimized", "", result))
            if arguments.explain:
                print(result.explain(), file=sys.stderr)
            elif result.assumed:
                terminal.warn(f"@{function.name} rests on assumed rules: {', '.join(result.assumed)}")
        show("writing")
        text = _emit(arguments, document, results, kept, options["target"])
        if arguments.html:
            from eqsat_tensor.search.page.report import render

            files.replace_file(arguments.html, render(list(results.items())))
    if arguments.report:
        report = {
            "version": _REPORT_FORMAT,
            "target": options["target"].name,
            "over": options["over"],
            "functions": rows,
        }
        files.replace_file(arguments.report, json.dumps(report, indent=2) + "\n")
    if arguments.output in (None, "-"):
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
    else:
        files.replace_file(arguments.output, text)
    return 0
