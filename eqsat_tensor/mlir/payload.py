"""What terms carry of the text that they came from: a function's header, and ops that are not modelled."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from eqsat_tensor.digests import Structural
from eqsat_tensor.errors import Location, UnsupportedError
from eqsat_tensor.ir.term import Term
from eqsat_tensor.mlir.printer import Printer
from eqsat_tensor.mlir.provenance import Reading
from eqsat_tensor.mlir.tree import FunctionType, MlirType, Operation, Region, Value
from eqsat_tensor.programs.program import Program

FunctionReader: TypeAlias = Callable[[Operation, Mapping[Value, Term]], Program]


@dataclass(frozen=True)
class Signature:
    """How a function was declared: `header` is its op, with the arguments and, of the ops, only the return."""

    header: Operation
    function_type: FunctionType
    reading: Reading

    def restore(self, function: Operation) -> Operation:
        """A new `func.func`, changed in place to have this header."""
        header = self.header
        function.name, function.attributes = header.name, dict(header.attributes)
        function.properties, function.location = header.properties, header.location
        for new, old in zip(function.body.arguments, header.body.arguments, strict=True):
            new.name, new.location = old.name, old.location
        closing, written = function.body.operations[-1], header.body.operations[-1]
        closing.name, closing.attributes = written.name, dict(written.attributes)
        return function


@dataclass(frozen=True)
class Meaning:
    """How to run an op and what it calls, where known. `context` names what those depend on beyond its text."""

    evaluate: Callable[..., Sequence[Any]] | None = None
    callee: Callable[[], Program | None] | None = None
    context: str = ""


@dataclass(frozen=True)
class Obstacle:
    """Why an op is not modelled, said of the innermost op that is to blame. Few are shown, so `locate` is lazy."""

    message: str
    locate: Callable[[], Location]
    hint: str | None = None

    def __str__(self) -> str:
        return f"{self.locate()}: {self.message}"

    def error(self, doing: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.message}, so a program that holds it cannot be {doing}", self.locate(), self.hint
        )


class Unmodelled(Structural):
    """An op closed over `inputs`: its operands, then the values from outside that its regions use.

    Two are equal if they differ only in names and locations, and have one `Meaning.context`. `read_function` lifts
    code from its regions, given terms for some of the values from outside.
    """

    def __init__(self, op: Operation, meaning: Meaning, obstacle: Obstacle, read_function: FunctionReader) -> None:
        self.name, self.evaluate, self.callee = op.name, meaning.evaluate, meaning.callee
        self._meaning, self.obstacle, self.read_function = meaning, obstacle, read_function
        self.operation = replace(op, operands=[Value(value.type) for value in op.operands])
        self.captures = op.captures() if op.regions else []
        self.inputs = (*self.operation.operands, *self.captures)
        self.key = self._hashed(meaning.context)

    def with_regions(self, regions: list[Region]) -> Unmodelled:
        return Unmodelled(replace(self.operation, regions=regions), self._meaning, self.obstacle, self.read_function)

    @property
    def structure(self) -> tuple[Any, ...]:
        return self.name, self.key

    @property
    def operand_types(self) -> list[MlirType]:
        return [value.type for value in self.inputs]

    def instantiate(self, values: Sequence[Value]) -> Operation:
        return self.operation.clone(dict(zip(self.inputs, values, strict=True)))

    def _hashed(self, context: str) -> str:
        values = {value: Value(value.type) for value in self.inputs}
        anonymous = self.operation.clone(values)
        for value in values.values():
            value.name = ""
        printer, digest = Printer(), hashlib.blake2b(digest_size=12)
        head = printer.typed_values([values[value] for value in self.inputs])
        for piece in printer.pieces(f"{context} {head} {printer.top(anonymous)}"):
            digest.update(piece.encode(errors="surrogatepass"))
        return digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unmodelled) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{self.name}#{self.key}"
