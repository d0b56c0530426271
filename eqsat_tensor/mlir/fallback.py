"""Reading custom syntax that only its own dialect knows, by having the user's tool print it in generic form."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence

from eqsat_tensor.errors import Error, Location
from eqsat_tensor.mlir import limits
from eqsat_tensor.mlir.outline import FunctionSpan, outline
from eqsat_tensor.mlir.scanner import Invalid
from eqsat_tensor.mlir.tree import Operation

_FLAGS = ("--split-input-file", "--allow-unregistered-dialect", "--mlir-print-op-generic", "--mlir-print-local-scope")
# A function is sent alone, without the callees and the module that its verifier would look for.
_UNVERIFIED = ("--mlir-very-unsafe-disable-verifier-on-parsing", "--verify-each=false")
_TOOLS = ("mlir-opt", "mlir-opt-22", "iree-opt")
_ALIAS_USE = re.compile(r"[#!][\w$.-]*[\w$]")
_OP_NAME = re.compile(r'//[^\n]*|(?<![\w.#!@%$])"?([a-z_]\w*\.[\w.]+)')
_SPLIT = "// -----"
_IREE_DIALECT = re.compile(r"'(hal|flow|stream|util|iree\w*)\.")


def find_tools(given: str | os.PathLike[str] | None) -> list[str]:
    if given is None:
        return list(dict.fromkeys(os.path.realpath(path) for path in map(shutil.which, _TOOLS) if path))
    path = shutil.which(given)
    if path is None:
        raise Error("this is not a program that can be run", Location(os.fspath(given)), "give the path of mlir-opt")
    return [os.fspath(path)]


def _alone(span: FunctionSpan, text: str) -> str:
    """The function under the aliases that it needs."""
    needed: dict[str, tuple[int, int]] = {}
    pending = [(span.start, span.end)]
    while pending:
        for name in set(_ALIAS_USE.findall(text, *pending.pop())):
            if name in span.aliases and name not in needed:
                needed[name] = span.aliases[name].start, span.aliases[name].end
                pending.append(needed[name])
    function = text[span.start : span.end]
    if span.header and not function.startswith(span.header.name):
        function = span.header.name + function[function.index("func") + 4 :]
    pieces = [*(text[start:end] for start, end in sorted(needed.values())), function]
    return "\n".join(pieces).replace(_SPLIT, "//") + "\n"


def _run(tool: str, chunks: Sequence[str], verifying: bool, deadline: float) -> list[str]:
    """What the tool prints for each chunk; nothing for one that it rejects."""
    data = f"{_SPLIT}\n".join(chunks).encode(errors="replace")
    for flags in [_FLAGS] if verifying else [(*_FLAGS, *_UNVERIFIED), _FLAGS]:
        try:
            done = subprocess.run([tool, *flags], input=data, capture_output=True, timeout=deadline - time.monotonic())
        except (OSError, subprocess.TimeoutExpired):
            return []
        if b"Unknown command line argument" not in done.stderr:
            return re.split(rf"(?m)^{_SPLIT}$", done.stdout.decode(errors="replace"))
    return []


def _place(function: Operation, span: FunctionSpan, text: str) -> None:
    """The tool prints no positions, so the n-th op of a name is placed where the text has that name the n-th time."""
    written, by_name = defaultdict(list), defaultdict(list)
    for found in _OP_NAME.finditer(text, span.start, span.end):
        written[found[1]].append(found.start())
    for op in function.walk():
        by_name[op.name].append(op)
    for name, ops in by_name.items():
        for op, start in zip(ops, written[name] if len(written[name]) == len(ops) else [span.start] * len(ops)):
            op.start = op.end = start


def _take(printed: str, span: FunctionSpan, text: str) -> None:
    try:
        found = outline(printed).functions
        if len(found) != 1 or found[0].name != span.name:
            return
        span.doubt = None
        found[0].check()
    except Invalid:
        return
    span.op = op = found[0].op
    if op is not None:
        _place(op, span, text)
        if op.regions and op.regions[0]:
            for argument, written in zip(op.body.arguments, span.arguments):
                argument.name, argument.location = written.name, written.location


def read_through_tools(spans: Sequence[FunctionSpan], text: str, tools: Sequence[str], deadline: float) -> None:
    """Give an `op` to each of these functions that one of the tools can read, and clear the doubts that one can."""
    deadline = min(deadline, time.monotonic() + limits.TOOL_SECONDS)
    if all(span.problem and _IREE_DIALECT.search(span.problem.message) for span in spans):
        tools = sorted(tools, key=lambda tool: "iree" not in os.path.basename(tool))
    for tool in tools:
        for verifying in (False, True):
            pending = [span for span in spans if span.op is None and (span.doubt is not None) == verifying]
            if pending and time.monotonic() < deadline:
                printed = _run(tool, [_alone(span, text) for span in pending], verifying, deadline)
                for span, chunk in zip(pending, printed):
                    _take(chunk, span, text)
