"""The custom forms of the `affine` dialect, whose operands are the dimensions and symbols of maps."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.mlir.affine import ExpressionParser, expression_text
from eqsat_tensor.mlir.control_forms import carried, carried_text, has_body, types_of
from eqsat_tensor.mlir.formats import Syntax
from eqsat_tensor.mlir.region_parser import RegionParser
from eqsat_tensor.mlir.region_printer import RegionPrinter
from eqsat_tensor.mlir.scanner import Invalid
from eqsat_tensor.mlir.tree import (
    AffineMap,
    Attribute,
    Number,
    Operation,
    ShapedType,
    Value,
    make,
)


def _applied_map(parser: RegionParser) -> tuple[AffineMap, list[Value]]:
    """`#map(%i, %j)[%n]`."""
    start, affine_map = parser.position, parser.attribute()
    if not isinstance(affine_map, AffineMap):
        raise Invalid(start, "this should be an affine map")
    dims = parser.listed("(", parser.use)
    symbols = parser.listed("[", parser.use) if parser.at("[") else []
    if (len(dims), len(symbols)) != (affine_map.dims, affine_map.symbols):
        wanted = f"{affine_map.dims} dimensions and {affine_map.symbols} symbols"
        raise Invalid(start, f"the map takes {wanted}, but is given {len(dims)} and {len(symbols)}")
    return affine_map, parser.indices(dims + symbols)


def _applied_text(printer: RegionPrinter, affine_map: Attribute, operands: Sequence[Value]) -> str:
    assert isinstance(affine_map, AffineMap)
    symbols = f"[{printer.values(operands[affine_map.dims :])}]" if affine_map.symbols else ""
    return f"{printer.attribute(affine_map)}({printer.values(operands[: affine_map.dims])}){symbols}"


def _takes(affine_map: Attribute | None, operands: Sequence[Value]) -> bool:
    return isinstance(affine_map, AffineMap) and types_of(operands) == ["index"] * (
        affine_map.dims + affine_map.symbols
    )


class AffineApply(Syntax):
    def __init__(self) -> None:
        super().__init__("operands*", "result", "map")

    def parse(self, parser: RegionParser, name: str) -> Operation:
        affine_map, operands = _applied_map(parser)
        return make(name, operands, results=["index"], attributes=parser.optional_dictionary() | {"map": affine_map})

    def fits(self, op: Operation) -> bool:
        return _takes(op.attributes.get("map"), op.operands) and op.results[0].type == "index" and not op.regions

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        text = _applied_text(printer, op.attributes["map"], op.operands)
        return f" {text}{printer.optional_dictionary(op.attributes, ['map'])}"


class AffineFor(Syntax):
    def _bound(self, parser: RegionParser, keyword: str) -> tuple[AffineMap, list[Value]]:
        parser.accept_word(keyword)
        if parser.at("%"):
            return AffineMap(0, 1, ("s0",)), parser.indices([parser.use()])
        return _applied_map(parser) if parser.at(("#", "affine_map")) else (AffineMap(0, 0, (parser.integer(),)), [])

    def _bound_text(self, printer: RegionPrinter, keyword: str, bound: Attribute, operands: Sequence[Value]) -> str:
        assert isinstance(bound, AffineMap)
        if bound == AffineMap(0, 1, ("s0",)):
            return printer.values(operands)
        if not operands and [type(result) for result in bound.results] == [int]:
            return str(bound.results[0])
        return (f"{keyword} " if len(bound.results) > 1 else "") + _applied_text(printer, bound, operands)

    def parse(self, parser: RegionParser, name: str) -> Operation:
        variable = parser.new_value()
        parser.expect("=")
        lower, lower_operands = self._bound(parser, "max")
        parser.expect_word("to")
        upper, upper_operands = self._bound(parser, "min")
        step = Number(str(parser.integer() if parser.accept_word("step") else 1), "index")
        arguments, initial = carried(parser, "iter_args")
        op = make(name, lower_operands, upper_operands, initial, results=types_of(arguments))
        op.regions = [parser.region([variable, *arguments], "affine.yield")]
        op.attributes = parser.optional_dictionary() | {"lowerBoundMap": lower, "upperBoundMap": upper, "step": step}
        return op

    def fits(self, op: Operation) -> bool:
        lower, upper, initial = op.groups()
        return (
            _takes(op.attributes.get("lowerBoundMap"), lower)
            and _takes(op.attributes.get("upperBoundMap"), upper)
            and isinstance(op.attributes.get("step"), Number)
            and types_of(initial) == types_of(op.results)
            and has_body(op, ["index", *types_of(initial)], "affine.yield")
        )

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        lower, upper, initial = op.groups()
        body, step = printer.region(op.regions[0], False, "affine.yield"), op.attributes["step"]
        assert isinstance(step, Number)
        text = f" {printer.value(op.body.arguments[0])} = "
        text += self._bound_text(printer, "max", op.attributes["lowerBoundMap"], lower)
        text += " to " + self._bound_text(printer, "min", op.attributes["upperBoundMap"], upper)
        text += ("" if step.text == "1" else f" step {step.text}") + carried_text(printer, "iter_args", op, initial)
        return f"{text} {body}{printer.optional_dictionary(op.attributes, self.inherent)}"


class AffineAccess(Syntax):
    """`affine.load` and `affine.store`, whose subscripts are affine expressions of values."""

    def parse(self, parser: RegionParser, name: str) -> Operation:
        stored = [parser.use()] if name == "affine.store" else []
        if stored:
            parser.expect(",")
        start, base = parser.position, parser.use()
        seen: dict[str, dict[Value, int]] = {"d": {}, "s": {}}

        def variable() -> str:
            letter = "s" if parser.accept_word("symbol") else "d"
            if letter == "s":
                parser.expect("(")
            value = parser.resolve(parser.use(), "index")
            if letter == "s":
                parser.expect(")")
            return f"{letter}{seen[letter].setdefault(value, len(seen[letter]))}"

        results = tuple(parser.listed("[", ExpressionParser(parser, variable).expression))
        attributes = parser.optional_dictionary() | {"map": AffineMap(len(seen["d"]), len(seen["s"]), results)}
        parser.expect(":")
        memory = parser.type()
        if not isinstance(memory, ShapedType) or len(memory.shape) != len(results):
            raise Invalid(start, f"{len(results)} subscripts do not fit {memory}")
        groups = [*(parser.resolve(use, memory.element) for use in stored), parser.resolve(base, memory)]
        results_types = [] if stored else [memory.element]
        return make(name, *groups, [*seen["d"], *seen["s"]], results=results_types, attributes=attributes)

    def fits(self, op: Operation) -> bool:
        return _takes(op.attributes.get("map"), op.groups()[-1]) and not op.regions

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        *stored, (base,), operands = op.groups()
        subscripts = op.attributes["map"]
        assert isinstance(subscripts, AffineMap)

        def name(variable: str) -> str:
            if variable[0] == "d":
                return printer.value(operands[int(variable[1:])])
            return f"symbol({printer.value(operands[subscripts.dims + int(variable[1:])])})"

        text = f" {printer.values(stored[0])}," if stored else ""
        text += f" {printer.value(base)}[{', '.join(expression_text(result, name) for result in subscripts.results)}]"
        return f"{text}{printer.optional_dictionary(op.attributes, ['map'])} : {printer.type(base.type)}"


SYNTAX: dict[str, Syntax] = {
    **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), AffineApply()),
    "affine.for": AffineFor("lower* upper* initial*", "results*", "lowerBoundMap upperBoundMap step", True),
    "affine.load": AffineAccess("base indices*", "result", "map"),
    "affine.store": AffineAccess("value base indices*", "", "map"),
}
