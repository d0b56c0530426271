"""Writing an op tree as text that MLIR 22 reads, in custom or in generic form."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from eqsat_tensor.mlir.dialects import SYNTAX
from eqsat_tensor.mlir.formats import Syntax
from eqsat_tensor.mlir.named import explicit_form
from eqsat_tensor.mlir.region_printer import RegionPrinter
from eqsat_tensor.mlir.spelling import string_text
from eqsat_tensor.mlir.tree import Ints, Operation, Raw


def print_operation(op: Operation, generic: bool = False) -> str:
    """The text of `op`, with no final newline."""
    printer = Printer(generic)
    return "".join(printer.pieces(printer.top(op)))


class Printer(RegionPrinter):
    def operation(self, op: Operation) -> str:
        results = ""
        if op.results:
            first, packed, _ = self.value(op.results[0]).partition("#")
            results = f"{first}:{len(op.results)} = " if packed else f"{self.values(op.results)} = "
        syntax = SYNTAX.get(op.name) if op.segments is not None else None
        if syntax is None:
            text = self._generic(op, op.properties)
        elif self.generic and (spelled := _spelled_out(op, syntax)):
            text = self._generic(spelled, {*op.properties, *syntax.inherent, "operandSegmentSizes"})
        else:
            name = op.name[5:] if self.in_function and op.name in ("func.return", "func.call") else op.name
            text = name + syntax.write(self, op)
        return results + text + self.location(op.location)

    def _generic(self, op: Operation, inherent: Collection[str]) -> str:
        attributes, regions = op.attributes, op.regions
        text = f"{string_text(op.name)}({self.values(op.operands)})"
        if op.successors:
            text += f"[{', '.join(f'^{label}' for label in op.successors)}]"
        if properties := {key: attribute for key, attribute in attributes.items() if key in inherent}:
            text += f" <{self.dictionary(properties)}>"
        if regions:
            text += f" ({', '.join([self.region(region) for region in regions])})"
        return f"{text}{self.optional_dictionary(attributes, inherent)} : {self.signature(op)}"


def _spelled_out(op: Operation, syntax: Syntax) -> Operation | None:
    """The op with all that its custom form implies; None for a named linalg op whose body is not known."""
    op = replace(op, attributes=dict(op.attributes))
    syntax.complete(op)
    if syntax.segmented:
        op.attributes["operandSegmentSizes"] = Ints(op.segments or (), "i32")
    if isinstance(kinds := op.attributes.get("iterator_types"), tuple) and "iterator_types" in syntax.inherent:
        dialect = op.name.partition(".")[0]
        op.attributes["iterator_types"] = tuple(Raw(f"#{dialect}.iterator_type<{kind}>") for kind in kinds)
    return op if explicit_form(op) else None
