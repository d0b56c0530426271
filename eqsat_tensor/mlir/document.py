"""A file of MLIR: its functions as programs, and its text again with some of them replaced."""

from __future__ import annotations

import gc
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from eqsat_tensor.errors import ArgumentError, Location, ParseError, UnsupportedError
from eqsat_tensor.files import decode, plain_newlines
from eqsat_tensor.mlir import limits
from eqsat_tensor.mlir.export import to_operation
from eqsat_tensor.mlir.fallback import find_tools, read_through_tools
from eqsat_tensor.mlir.iree.abi import ASYNC
from eqsat_tensor.mlir.iree.dispatches import as_dispatches
from eqsat_tensor.mlir.lift.function import FunctionLifter
from eqsat_tensor.mlir.lift.meanings import Callees
from eqsat_tensor.mlir.lift.weights import Weights
from eqsat_tensor.mlir.outline import FunctionSpan, Outline, outline
from eqsat_tensor.mlir.printer import Printer
from eqsat_tensor.mlir.scanner import Invalid, Source, Unreadable
from eqsat_tensor.mlir.spelling import Speller
from eqsat_tensor.mlir.tree import AffineMap, Attribute, Operation, Raw, ShapedType
from eqsat_tensor.mlir.verify import verify_calls
from eqsat_tensor.programs.program import Program

if TYPE_CHECKING:
    from eqsat_tensor.ir.term import Term

_FREE_OPS = ("dim", "empty", "index", "yield")


@dataclass(frozen=True)
class Function:
    """`program` is None for a function that can only be copied; `reason` and `at` then say why, and where."""

    key: str
    name: str
    at: Location
    program: Program | None
    reason: str = ""
    span: FunctionSpan = field(default=None, repr=False)  # type: ignore[assignment]


class NoSuchFunction(ArgumentError, KeyError):
    """No function of this name was read."""


class MlirFile(Mapping[str, Program]):
    """The functions that were read, by name. A name that an earlier function has gets `#2`, `#3` and so on."""

    def __init__(self, source: Source, found: Outline, deadline: float, seed: int | None = None) -> None:
        self._source, self._outline, self._seed = source, found, seed
        self._spellings: dict[Term, Attribute] = {}
        self._by_key: dict[str, Function] = {}
        self._callees = Callees(source.text, found.functions, seed)
        counts: dict[str, int] = {}
        for span in found.functions:
            if not span.is_declaration:
                key = span.name
                while key in self._by_key:
                    counts[span.name] = counts.get(span.name, 1) + 1
                    key = f"{span.name}#{counts[span.name]}"
                self._by_key[key] = self._lift(key, span, deadline)
        self._programs = {key: found.program for key, found in self._by_key.items() if found.program is not None}

    def _reader(self, span: FunctionSpan) -> FunctionLifter:
        weights = Weights(self._source.text, self._outline.resources, span.start, self._seed)
        return FunctionLifter(span, self._source, weights, self._spellings, self._callees)

    def _lift(self, key: str, span: FunctionSpan, deadline: float) -> Function:
        problem = span.problem
        if span.op is not None:
            try:
                program = self._reader(span).function(deadline)
                self._callees.programs[id(span)] = program
                return Function(key, span.name, self._source.locate(span.start), program, span=span)
            except Unreadable as found:
                problem = found
        assert problem is not None
        return Function(key, span.name, self._source.locate(problem.position), None, problem.message, span)

    @property
    def functions(self) -> list[Function]:
        """Every function that has a body, in the file's order, the skipped ones too."""
        return list(self._by_key.values())

    def __getitem__(self, key: str) -> Program:
        if key in self._programs:
            return self._programs[key]
        if skipped := self._by_key.get(key):
            raise NoSuchFunction(f"@{key} was not read: {skipped.reason}", skipped.at)
        names = ", ".join(list(self._programs)[:20]) or "none"
        raise NoSuchFunction(f"there is no function {key!r}", Location(self._source.name), f"its functions: {names}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._programs)

    def __len__(self) -> int:
        return len(self._programs)

    def __repr__(self) -> str:
        return f"<MLIR file {self._source.name}: {', '.join(self._programs)}>"

    def entry_points(self, weights_seed: int | None = None) -> dict[str, Function]:
        """The functions as they can be run here: on tensors, where the file has them on IREE's buffer views.

        With a seed, the weights that the file elides are drawn at random. These programs are not for `render`.
        """
        if weights_seed != self._seed:
            return MlirFile(self._source, self._outline, math.inf, weights_seed).entry_points(weights_seed)
        found = dict(self._by_key)
        for key, function in self._by_key.items():
            written = function.program
            if written is not None and (program := self._reader(function.span).entry_point(written)) is not written:
                del found[key]
                name = key.removesuffix(ASYNC)
                found[name] = replace(function, key=name, name=program.name, program=program)
        return found

    def _export(self, program: Program) -> Operation:
        function = to_operation(program, self._spellings)
        return function if program.signature is None else program.signature.restore(function)

    def grows(self, key: str, program: Program) -> bool:
        """Whether `program` is written with more tensor, vector and linalg ops than the function was.

        One op, such as `linalg.softmax`, may be read as several terms, so a cheaper program can be a longer text.
        """
        written = self._by_key[key].span.op
        assert written is not None
        return _count(self._export(program)) > _count(written)

    def pieces(
        self, replacements: Mapping[str, Program] | None = None, generic: bool = False, iree: bool = False
    ) -> list[str]:
        """The file again, to be joined. Only replaced functions and those in need of another spelling are rebuilt.

        With `iree`, the loops and vectors of replaced functions become executables, as `iree-compile` needs them.
        """
        text, edits = self._source.text, []
        changed = {id(self._by_key[key].span): new for key, new in (replacements or {}).items() if new != self[key]}
        for span in self._outline.functions:
            if span.op is not None and (id(span) in changed or _needs_printing(span, generic)):
                op = self._export(changed[id(span)]) if id(span) in changed else span.op
                ops = as_dispatches(op) if iree and id(span) in changed else [op]
                edits.append((span.start, span.end, self._function_text(span, ops, generic)))
        for wrapper in self._outline.wrappers:
            if wrapper.generic != generic:
                edits += wrapper.respelled()
        pieces, at = [], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[0]):
            pieces += [text[at:start], *new]
            at = end
        pieces.append(text[at:])
        return pieces if text.endswith("\n") or not text else [*pieces, "\n"]

    def render(
        self, replacements: Mapping[str, Program] | None = None, generic: bool = False, iree: bool = False
    ) -> str:
        return "".join(self.pieces(replacements, generic, iree))

    def _function_text(self, span: FunctionSpan, ops: Sequence[Operation], generic: bool) -> list[str]:
        text = self._source.text
        before = text[max(text.rfind("\n", 0, span.start) + 1, span.start - 200) : span.start]
        indent = before if before.isspace() else ""
        abbreviations, pieces = _abbreviations(span), []
        for op in ops:
            printer = Printer(generic, abbreviations, locations=True, indent=indent)
            pieces += [f"\n{indent}", *printer.pieces(printer.top(op))]
        comments = [line.strip() for comment in span.comments for line in comment.split("\n") if line.strip()]
        kept = "".join(f"{line}\n{indent}" for line in comments)
        return [kept, *pieces[1:]]


def _count(function: Operation) -> int:
    names = (op.name.partition(".") for op in function.walk())
    return sum(dialect in ("tensor", "vector", "linalg") and name not in _FREE_OPS for dialect, _, name in names)


def _needs_printing(span: FunctionSpan, generic: bool) -> bool:
    if span.problem:  # the tool's release is not ours, so an untouched function is best left in the user's words
        return generic
    return span.outdated or (span.has_custom if generic else span.has_generic)


def _abbreviations(span: FunctionSpan) -> dict[str, str]:
    speller, names = Speller(), {}
    for name, alias in span.aliases.items():
        value = alias.value
        if span.chunk_start <= alias.start < span.start and alias.size <= 2**12:
            if name[0] == "!" or isinstance(value, ShapedType):
                names[str(value)] = name
            elif isinstance(value, AffineMap) or (isinstance(value, Raw) and value.text.startswith("#")):
                names[speller.attribute(value)] = name
    return names


def parse_mlir(
    text: str | bytes,
    name: str = "<string>",
    mlir_opt: str | os.PathLike[str] | bool | None = None,
    time_limit: float | None = None,
) -> MlirFile:
    """Read MLIR text: a mapping from function name to program. `name` is the file's, for messages.

    Custom syntax that is not known here goes through `mlir_opt`, by default the `mlir-opt` or `iree-opt` on PATH;
    `False` uses no tool. Functions not read soon after `time_limit` seconds are skipped.
    """
    if not isinstance(text, str | bytes):
        raise ArgumentError(f"expected MLIR text, but got {type(text).__name__}", hint="pass the file's contents")
    if len(text) > limits.FILE_CHARACTERS:
        raise ParseError(f"the file is longer than the limit of {limits.FILE_CHARACTERS} characters", Location(name))
    if text[:4] in (b"ML\xefR", "ML\xefR"):
        raise UnsupportedError("this is MLIR bytecode", Location(name), "pipe it through mlir-opt to get text")
    source = Source(decode(text, name) if isinstance(text, bytes) else plain_newlines(text), name)
    given = None if isinstance(mlir_opt, bool) else mlir_opt
    tools = [] if given is None else find_tools(given)
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit + limits.GRACE_SECONDS
    collecting = gc.isenabled()
    gc.disable()  # reading makes no garbage cycles, and the collector would walk the growing tree again and again
    try:
        found = outline(source.text, deadline)
        for span in found.functions:
            span.check()
        if mlir_opt is not False and (unread := [span for span in found.functions if span.op is None]):
            read_through_tools(unread, source.text, tools or find_tools(None), deadline)
        for span in found.functions:
            if span.doubt:
                raise span.doubt
        verify_calls([span.op for span in found.functions if span.op], [span.name for span in found.functions])
        return MlirFile(source, found, deadline)
    except Invalid as failure:
        raise ParseError(failure.message, source.locate(max(failure.position, 0)), failure.hint) from None
    finally:
        if collecting:
            gc.enable()
