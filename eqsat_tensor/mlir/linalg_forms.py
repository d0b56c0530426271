"""The custom forms of structured ops: `linalg.generic`, the named ops and `vector.contract`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eqsat_tensor.mlir import named
from eqsat_tensor.mlir.control_forms import types_of
from eqsat_tensor.mlir.formats import Syntax
from eqsat_tensor.mlir.region_parser import RegionParser
from eqsat_tensor.mlir.region_printer import RegionPrinter
from eqsat_tensor.mlir.scanner import WORD, Invalid
from eqsat_tensor.mlir.tree import (
    Attribute,
    BasicBlock,
    Ints,
    MlirType,
    Operation,
    Raw,
    ShapedType,
    Value,
    element_type,
    make,
)

_TRAITS = ("indexing_maps", "iterator_types", "doc", "library_call", "kind")
_ITERATOR = re.compile(r"#\w+\.iterator_type<\s*(\w+)\s*>")
_PAYLOAD = re.compile(r"\{\s*(?=\w+\.\w+\s*[{}])")


def plain_iterators(attributes: dict[str, Attribute]) -> None:
    if isinstance(kinds := attributes.get("iterator_types"), tuple):
        found = [_ITERATOR.fullmatch(kind.text) if isinstance(kind, Raw) else None for kind in kinds]
        attributes["iterator_types"] = tuple(word[1] if word else kind for word, kind in zip(found, kinds))


def _traits(parser: RegionParser) -> dict[str, Attribute]:
    start, traits = parser.position, parser.attribute()
    if not isinstance(traits, dict):
        raise Invalid(start, "expected a dictionary with indexing_maps and iterator_types")
    return dict(traits)


def _operands(parser: RegionParser, keyword: str) -> list[Value]:
    if not parser.accept_word(keyword):
        return []
    parser.expect("(")
    values = parser.typed_values()
    parser.expect(")")
    return values


def _ins_and_outs(parser: RegionParser) -> tuple[list[Value], list[Value]]:
    inputs = _operands(parser, "ins")
    if parser.peek_word() != "outs" and not parser.at(("{", "attrs")):
        parser.expected("'outs'")
    return inputs, _operands(parser, "outs")


def _results(parser: RegionParser) -> list[MlirType]:
    results = parser.arrow_types()
    while results and parser.accept(","):
        results.append(parser.type())
        parser.outdated = True
    return results


def _operands_text(printer: RegionPrinter, op: Operation) -> str:
    pairs = zip(("ins", "outs"), op.groups())
    return "".join(f" {keyword}({printer.typed_values(values)})" for keyword, values in pairs if values)


def _results_text(printer: RegionPrinter, op: Operation) -> str:
    return f" -> {printer.result_list(op.results)}" if op.results else ""


def _tensors(values: Sequence[Value]) -> list[MlirType]:
    return [of for of in types_of(values) if isinstance(of, ShapedType) and of.kind == "tensor"]


class Generic(Syntax):
    def parse(self, parser: RegionParser, name: str) -> Operation:
        attributes = _traits(parser)
        op = make(name, *_ins_and_outs(parser), attributes=attributes)
        if parser.accept_word("attrs"):
            parser.expect("=")
            op.attributes.update(parser.dictionary())
        plain_iterators(op.attributes)
        op.regions = [parser.region()]
        op.results = list(map(Value, _results(parser)))
        return op

    def fits(self, op: Operation) -> bool:
        return len(op.regions) == 1

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        traits = printer.dictionary({key: op.attributes[key] for key in _TRAITS if key in op.attributes})
        rest = printer.optional_dictionary(op.attributes, _TRAITS, "attrs = ")
        return (
            f" {traits}{_operands_text(printer, op)}{rest} {printer.region(op.regions[0])}{_results_text(printer, op)}"
        )


class Named(Syntax):
    def parse(self, parser: RegionParser, name: str) -> Operation:
        if parser.at("(") and name in ("linalg.fill", "linalg.copy"):
            return self._parse_call_style(parser, name)
        attributes: dict[str, Attribute] = {}
        if name == "linalg.elementwise" and parser.at("<") and not parser.at("<{"):
            attributes["kind"], parser.outdated = Raw(f"#linalg.elementwise_kind{parser.bracketed()}"), True
        attributes.update(parser.attribute_clauses(bracketed=True))
        while (key := parser.peek_word()) in ("kind", "indexing_maps"):
            parser.expect(key)
            parser.expect("=")
            attributes[key] = parser.attribute()
        attributes.update(parser.attribute_clauses(bracketed=True))
        inputs, outputs = _ins_and_outs(parser)
        attributes.update(parser.optional_dictionary())
        return make(name, inputs, outputs, results=_results(parser), attributes=attributes)

    def _parse_call_style(self, parser: RegionParser, name: str) -> Operation:
        """`linalg.fill(%value, %dest) : f32, tensor<...> -> tensor<...>`, in either order of operands."""
        start, uses = parser.position, parser.listed("(", parser.use)
        attributes, parser.outdated = parser.optional_dictionary(), True
        parser.expect(":")
        values = parser.resolve_all(uses, parser.separated(parser.type), start)
        if name == "linalg.fill":
            values.sort(key=lambda value: isinstance(value.type, ShapedType))
        return make(name, values[:1], values[1:], results=parser.arrow_types(), attributes=attributes)

    def fits(self, op: Operation) -> bool:
        return len(op.regions) == 1

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        leading = [key for key in ("kind", "indexing_maps") if key in op.attributes and key in self.inherent]
        text = "".join(f" {key} = {printer.attribute(op.attributes[key])}" for key in leading)
        text += printer.optional_dictionary(op.attributes, leading)
        return text + _operands_text(printer, op) + _results_text(printer, op)


class Aggregate(Syntax):
    """`map`, `reduce`, `transpose` and `broadcast`: their results follow from `outs`, and `key` lists dimensions."""

    def __init__(self, key: str, has_region: bool) -> None:
        super().__init__("inputs* outputs*", "results*", key)
        self.key, self.has_region = key, has_region

    def split(self, count: int) -> tuple[int, ...]:
        return (count - count // 2, count // 2) if self.key else (count - 1, 1)

    def parse(self, parser: RegionParser, name: str) -> Operation:
        payload = None
        if self.has_region and parser.match(_PAYLOAD):
            payload = parser.take(WORD, "an op"), parser.optional_dictionary()
            parser.expect("}")
        attributes = parser.optional_dictionary()
        inputs, outputs = _ins_and_outs(parser)
        if self.key:
            parser.expect_word(self.key)
            parser.expect("=")
            attributes[self.key] = Ints(tuple(parser.listed("[", parser.integer)))
        op = make(
            name, inputs, outputs, results=_tensors(outputs), attributes=attributes | parser.optional_dictionary()
        )
        if payload and outputs:
            arguments = [Value(element_type(value.type), "in") for value in inputs]
            arguments += [Value(element_type(value.type), "init") for value in outputs]
            used = [arguments[-1], *arguments[:-1]] if self.key else arguments[:-1]
            inner = Operation(payload[0], used, [Value(arguments[-1].type)], payload[1], start=parser.previous)
            parser.adopt(inner)
            op.regions = [[BasicBlock(arguments, [inner, make("linalg.yield", inner.results)])]]
        elif self.has_region:
            op.regions = [parser.region(parser.listed("(", parser.argument))]
        return op

    def fits(self, op: Operation) -> bool:
        listed = not self.key or isinstance(op.attributes.get(self.key), Ints)
        return (
            listed and len(op.regions) == 1 and bool(op.regions[0]) and _tensors(op.groups()[1]) == types_of(op.results)
        )

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        text = _operands_text(printer, op)
        if isinstance(listed := op.attributes.get(self.key), Ints):
            text += f" {self.key} = {list(listed.values)}"
        text += printer.optional_dictionary(op.attributes, [self.key])
        if not self.has_region:
            return text
        body = printer.region(op.regions[0], False)
        return f"{text} ({printer.arguments(op.body.arguments)}) {body}"


class Contract(Syntax):
    def __init__(self) -> None:
        super().__init__("a b acc", "result", "indexing_maps iterator_types kind")

    def parse(self, parser: RegionParser, name: str) -> Operation:
        attributes, start, uses = _traits(parser), parser.position, parser.uses()
        attributes.update(parser.optional_dictionary())
        plain_iterators(attributes)
        parser.expect(":")
        types = parser.separated(parser.type)
        parser.expect_word("into")
        types.append(parser.type())
        if len(uses) != 3:
            raise Invalid(start, f"'{name}' takes 3 operands, but has {len(uses)}")
        return make(name, *parser.resolve_all(uses, types, start), results=types[-1:], attributes=attributes)

    def complete(self, op: Operation) -> None:
        op.attributes.setdefault("kind", Raw("#vector.kind<add>"))

    def fits(self, op: Operation) -> bool:
        return op.operands[2].type == op.results[0].type and not op.regions

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        traits = printer.dictionary({key: op.attributes[key] for key in self.inherent if key in op.attributes})
        text = f" {traits} {printer.values(op.operands)}{printer.optional_dictionary(op.attributes, self.inherent)}"
        return f"{text} : {printer.types_of(op.operands[:2])} into {printer.types_of(op.results)}"


SYNTAX: dict[str, Syntax] = {
    "linalg.generic": Generic("inputs* outputs*", "results*", "indexing_maps iterator_types doc library_call", True),
    "linalg.map": Aggregate("", True),
    "linalg.reduce": Aggregate("dimensions", True),
    "linalg.transpose": Aggregate("permutation", False),
    "linalg.broadcast": Aggregate("dimensions", False),
    **{
        f"linalg.{name}": Named("inputs* outputs*", "results*", named.inherent_attributes(name), True)
        for name in (*named.NAMES, *named.RETIRED)
    },
}
