"""Custom forms that bind names or hold regions: functions, loops, branches and masks."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.mlir.formats import Syntax, is_mixed
from eqsat_tensor.mlir.region_parser import RegionParser, ValueRef
from eqsat_tensor.mlir.region_printer import RegionPrinter
from eqsat_tensor.mlir.scanner import Invalid, Unreadable
from eqsat_tensor.mlir.spelling import symbol_text
from eqsat_tensor.mlir.tree import (
    UNIT,
    Attribute,
    BasicBlock,
    FunctionType,
    Ints,
    MlirType,
    Number,
    Operation,
    Value,
    make,
)

FUNCTIONS = {"func.func": "func.return", "gpu.func": "gpu.return", "util.func": "util.return"}
FORALL_BOUNDS = ("staticLowerBound", "staticUpperBound", "staticStep")
_TIES, _UNTIED = "tied_operands", -1


def types_of(values: Sequence[Value]) -> list[MlirType]:
    return [value.type for value in values]


def has_body(op: Operation, arguments: Sequence[MlirType], terminator: str) -> bool:
    """Whether the op's one region is one block with these arguments and this terminator."""
    if len(op.regions) != 1 or len(op.regions[0]) != 1 or not op.body.operations:
        return False
    return types_of(op.body.arguments) == list(arguments) and op.body.operations[-1].name == terminator


def _assignments(parser: RegionParser) -> tuple[list[Value], list[ValueRef]]:
    """`(%a = %x, %b = %y)`."""

    def assignment() -> tuple[Value, ValueRef]:
        value = parser.new_value()
        parser.expect("=")
        return value, parser.use()

    pairs = parser.listed("(", assignment)
    return [value for value, _ in pairs], [use for _, use in pairs]


def carried(parser: RegionParser, keyword: str) -> tuple[list[Value], list[Value]]:
    """The block arguments and the initial values of `keyword(%a = %x) -> (type)`."""
    start = parser.position
    if not parser.accept_word(keyword):
        if parser.accept("->"):
            parser.expect("(")
            parser.expect(")")
        return [], []
    arguments, uses = _assignments(parser)
    parser.expect("->")
    types = parser.result_types()
    initial = parser.resolve_all(uses, types, start)
    for argument, of in zip(arguments, types):
        argument.type = of
    return arguments, initial


def _assignments_text(printer: RegionPrinter, arguments: Sequence[Value], initial: Sequence[Value]) -> str:
    return ", ".join(
        f"{printer.value(argument)} = {printer.value(value)}" for argument, value in zip(arguments, initial)
    )


def carried_text(printer: RegionPrinter, keyword: str, op: Operation, initial: Sequence[Value]) -> str:
    if not initial:
        return ""
    pairs = _assignments_text(printer, op.body.arguments[-len(initial) :], initial)
    return f" {keyword}({pairs}) -> ({printer.types_of(op.results)})"


def _tie(parser: RegionParser, arguments: Sequence[Value]) -> int:
    """Which argument a result of `util.func` shares its storage with."""
    start, name, names = parser.position, parser.new_value().name, [value.name for value in arguments]
    if name not in names:
        raise Invalid(start, f"%{name} is not an argument of this function")
    return names.index(name)


def _ties(op: Operation, signature: FunctionType) -> list[int] | None:
    """One for each result; None if the attribute is malformed."""
    if op.name != "util.func" or _TIES not in op.attributes:
        return [_UNTIED] * len(signature.results)
    listed, valid = op.attributes[_TIES], range(_UNTIED, len(signature.inputs))
    if not isinstance(listed, tuple) or len(listed) != len(signature.results):
        return None
    known: list[Attribute] = [Number(str(tie), "index") for tie in valid]
    return [valid[known.index(tie)] for tie in listed] if all(tie in known for tie in listed) else None


class FunctionSyntax(Syntax):
    def header(self, parser: RegionParser, name: str) -> tuple[Operation, list[Value]]:
        attributes: dict[str, Attribute] = {}
        if (visibility := parser.peek_word()) in ("private", "public", "nested"):
            parser.expect(visibility)
            attributes["sym_visibility"] = visibility
        attributes["sym_name"] = parser.symbol_name()

        def argument() -> tuple[Value, dict[str, Attribute]]:
            value = Value("")
            if parser.at("%"):
                value = parser.new_value()
                parser.expect(":")
            value.type, entries, value.location = parser.type(), parser.optional_dictionary(), parser.location()
            return value, entries

        arguments = parser.listed("(", argument)
        values, ties = [value for value, _ in arguments], list[int]()

        def result_type() -> MlirType:
            ties.append(_tie(parser, values) if name == "util.func" and parser.at("%") else _UNTIED)
            return parser.type() if ties[-1] == _UNTIED or parser.accept_word("as") else values[ties[-1]].type

        results: list[tuple[MlirType, dict[str, Attribute]]] = []
        if parser.accept("->"):
            if parser.at("("):
                results = parser.listed("(", lambda: (result_type(), parser.optional_dictionary()))
            else:
                results = [(result_type(), {})]
        if set(ties) - {_UNTIED}:
            attributes[_TIES] = tuple(Number(str(tie), "index") for tie in ties)
        attributes["function_type"] = FunctionType(tuple(types_of(values)), tuple(of for of, _ in results))
        for key, pairs in (("arg_attrs", arguments), ("res_attrs", results)):
            if any(entries for _, entries in pairs):
                attributes[key] = tuple(entries for _, entries in pairs)
        if name == "gpu.func":
            if parser.peek_word() in ("workgroup", "private"):
                raise Unreadable(parser.position, "'gpu.func' with memory attributions is not known")
            if parser.accept_word("kernel"):
                attributes["gpu.kernel"] = UNIT
        attributes.update(parser.keyword_dictionary())
        return Operation(name, attributes=attributes, regions=[[]], segments=()), values

    def parse(self, parser: RegionParser, name: str) -> Operation:
        raise Unreadable(parser.position, f"'{name}' inside a function is not known")

    def complete(self, op: Operation) -> None:
        if op.name == "gpu.func":
            op.attributes.setdefault("workgroup_attributions", 0)

    def fits(self, op: Operation) -> bool:
        signature = op.attributes.get("function_type")
        if not isinstance(signature, FunctionType) or not isinstance(op.attributes.get("sym_name"), str):
            return False
        for key, types in (("arg_attrs", signature.inputs), ("res_attrs", signature.results)):
            entries = op.attributes.get(key, ({},) * len(types))
            if not isinstance(entries, tuple) or [type(entry) for entry in entries] != [dict] * len(types):
                return False
        if len(op.regions) != 1 or op.attributes.get("sym_visibility", "public") not in ("public", "private", "nested"):
            return False
        has_arguments = not op.regions[0] or tuple(types_of(op.body.arguments)) == signature.inputs
        return has_arguments and _ties(op, signature) is not None

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        rest = dict(op.attributes)
        signature = rest.pop("function_type")
        assert isinstance(signature, FunctionType)
        body = f" {printer.region(op.regions[0], False, in_function=op.name == 'func.func')}" if op.regions[0] else ""

        def typed(key: str, types: Sequence[MlirType]) -> list[str]:
            entries = rest.pop(key, ({},) * len(types))
            assert isinstance(entries, tuple)
            dictionaries = [printer.optional_dictionary(entry) for entry in entries if isinstance(entry, dict)]
            return [printer.type(of) + dictionary for of, dictionary in zip(types, dictionaries)]

        arguments, results = typed("arg_attrs", signature.inputs), typed("res_attrs", signature.results)
        if body or op.name == "util.func":
            values = op.body.arguments if body else [Value(of, "arg") for of in signature.inputs]
            arguments = [
                f"{printer.value(v)}: {text}{printer.location(v.location)}" for v, text in zip(values, arguments)
            ]
        if op.name == "util.func" and rest.pop(_TIES, ()):
            ties = zip(_ties(op, signature) or (), results)
            results = [text if tie == _UNTIED else f"{printer.value(values[tie])} as {text}" for tie, text in ties]
        text = f" {rest.pop('sym_visibility')}" if "sym_visibility" in rest and op.name != "gpu.func" else ""
        text += f" {symbol_text(str(rest.pop('sym_name')))}({', '.join(arguments)})"
        if results:
            bare = len(results) == 1 and not results[0].endswith("}") and not results[0].startswith("(")
            text += f" -> {results[0]}" if bare else f" -> ({', '.join(results)})"
        if op.name == "gpu.func":
            rest.pop("workgroup_attributions", None)
            text += " kernel" if rest.pop("gpu.kernel", None) else ""
        return text + printer.optional_dictionary(rest, lead="attributes ") + body


class For(Syntax):
    def parse(self, parser: RegionParser, name: str) -> Operation:
        attributes: dict[str, Attribute] = {"unsignedCmp": UNIT} if parser.accept_word("unsigned") else {}
        variable, uses = parser.new_value(), []
        parser.expect("=")
        for keyword in ("to", "step", ""):
            uses.append(parser.use())
            if keyword:
                parser.expect_word(keyword)
        arguments, initial = carried(parser, "iter_args")
        if parser.accept(":"):
            variable.type = parser.type()
        op = make(name, *(parser.resolve(use, variable.type) for use in uses), initial, results=types_of(arguments))
        op.regions = [parser.region([variable, *arguments], "scf.yield")]
        op.attributes = attributes | parser.optional_dictionary()
        return op

    def fits(self, op: Operation) -> bool:
        types = types_of(op.operands)
        uniform = types[0] == types[1] == types[2] and types[3:] == types_of(op.results)
        return uniform and has_body(op, types[2:], "scf.yield")

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        body, variable = printer.region(op.regions[0], False, "scf.yield"), op.body.arguments[0]
        lower, upper, step = map(printer.value, op.operands[:3])
        text = " unsigned" if "unsignedCmp" in op.attributes else ""
        text += f" {printer.value(variable)} = {lower} to {upper} step {step}"
        text += carried_text(printer, "iter_args", op, op.operands[3:])
        text += "" if variable.type == "index" else f" : {variable.type}"
        return f"{text} {body}{printer.optional_dictionary(op.attributes, ['unsignedCmp'])}"


class Forall(Syntax):
    def parse(self, parser: RegionParser, name: str) -> Operation:
        variables = parser.listed("(", parser.new_value)

        def bounds() -> tuple[list[ValueRef], Ints]:
            start = parser.position
            parser.expect("(")
            uses, static = parser.mixed()
            parser.expect(")")
            if len(static.values) != len(variables):
                raise Invalid(start, f"the loop has {len(variables)} variables, but {len(static.values)} bounds")
            return uses, static

        if parser.accept_word("in"):
            ranges = [([], Ints((0,) * len(variables))), bounds(), ([], Ints((1,) * len(variables)))]
        else:
            parser.expect("=")
            ranges = [bounds()]
            for keyword in ("to", "step"):
                parser.expect_word(keyword)
                ranges.append(bounds())
        arguments, initial = carried(parser, "shared_outs")
        op = make(name, *(parser.indices(uses) for uses, _ in ranges), initial, results=types_of(arguments))
        op.regions = [parser.region([*variables, *arguments], "scf.forall.in_parallel")]
        op.attributes = {key: static for key, (_, static) in zip(FORALL_BOUNDS, ranges)}
        op.attributes.update(parser.optional_dictionary())
        return op

    def fits(self, op: Operation) -> bool:
        *dynamic, initial = op.groups()
        static = [op.attributes.get(key) for key in FORALL_BOUNDS]
        ranks = {len(bounds.values) for bounds in static if isinstance(bounds, Ints)}
        if not all(map(is_mixed, static, dynamic)) or len(ranks) != 1 or types_of(initial) != types_of(op.results):
            return False
        return has_body(op, [*["index"] * ranks.pop(), *types_of(initial)], "scf.forall.in_parallel")

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        *dynamic, initial = op.groups()
        body = printer.region(op.regions[0], False)
        variables = op.body.arguments[: len(op.body.arguments) - len(initial)]
        static = [op.attributes[key] for key in FORALL_BOUNDS]
        lower, upper, step = map(printer.mixed, dynamic, static)
        normal = static[0] == Ints((0,) * len(variables)) and static[2] == Ints((1,) * len(variables))
        text = f" ({printer.values(variables)}) " + (
            f"in ({upper})" if normal else f"= ({lower}) to ({upper}) step ({step})"
        )
        text += carried_text(printer, "shared_outs", op, initial)
        return f"{text} {body}{printer.optional_dictionary(op.attributes, FORALL_BOUNDS)}"


class InParallel(Syntax):
    def parse(self, parser: RegionParser, name: str) -> Operation:
        region = parser.region() or [BasicBlock()]
        return Operation(name, attributes=parser.optional_dictionary(), regions=[region], segments=())

    def fits(self, op: Operation) -> bool:
        return len(op.regions) == 1 and len(op.regions[0]) == 1 and not op.body.arguments

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        return f" {printer.region(op.regions[0], False)}{printer.optional_dictionary(op.attributes)}"


class If(Syntax):
    def parse(self, parser: RegionParser, name: str) -> Operation:
        op = make(name, parser.resolve(parser.use(), "i1"), results=parser.arrow_types())
        op.regions.append(parser.region(terminator="scf.yield"))
        op.regions.append(parser.region(terminator="scf.yield") if parser.accept_word("else") else [])
        op.attributes = parser.optional_dictionary()
        return op

    def fits(self, op: Operation) -> bool:
        if len(op.regions) != 2 or not op.regions[0] or op.operands[0].type != "i1":
            return False
        return all(has_body(Operation("", regions=[region]), [], "scf.yield") for region in op.regions if region)

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        text = f" {printer.value(op.operands[0])}" + (f" -> ({printer.types_of(op.results)})" if op.results else "")
        branches = " else ".join([printer.region(region, False, "scf.yield") for region in op.regions if region])
        return f"{text} {branches}{printer.optional_dictionary(op.attributes)}"


class While(Syntax):
    def parse(self, parser: RegionParser, name: str) -> Operation:
        start = parser.position
        arguments, uses = _assignments(parser) if parser.at("(") else ([], [])
        parser.expect(":")
        signature = parser.function_type()
        op = make(name, parser.resolve_all(uses, signature.inputs, start), results=signature.results)
        for argument, of in zip(arguments, signature.inputs):
            argument.type = of
        op.regions.append(parser.region(arguments))
        parser.expect_word("do")
        op.regions.append(parser.region())
        op.attributes = parser.keyword_dictionary()
        return op

    def fits(self, op: Operation) -> bool:
        return len(op.regions) == 2 and all(op.regions) and types_of(op.body.arguments) == types_of(op.operands)

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        before, after = printer.region(op.regions[0], False), printer.region(op.regions[1])
        pairs = f" ({_assignments_text(printer, op.body.arguments, op.operands)})" if op.operands else ""
        rest = printer.optional_dictionary(op.attributes, lead="attributes ")
        return f"{pairs} : {printer.signature(op)} {before} do {after}{rest}"


class MaskSyntax(Syntax):
    def parse(self, parser: RegionParser, name: str) -> Operation:
        mask = parser.use()
        others = [parser.resolve(parser.use(), None)] if parser.accept(",") else []
        region = parser.region() or [BasicBlock()]
        inner = region[-1].operations
        if not inner or inner[-1].name != "vector.yield":
            inner.append(make("vector.yield", inner[-1].results if inner else []))
        attributes = parser.optional_dictionary()
        parser.expect(":")
        op = make(
            name, parser.resolve(mask, parser.type()), others, results=parser.arrow_types(), attributes=attributes
        )
        op.regions = [region]
        return op

    def fits(self, op: Operation) -> bool:
        return has_body(op, [], "vector.yield")

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        body, inner = printer.region(op.regions[0], False), op.body.operations
        if len(inner) == 2 and inner[0].results == inner[1].operands and not (inner[0].regions or inner[1].attributes):
            line = body.split("\n")[1].strip()
            body = f"{{ {line.partition(' = ')[2] if inner[0].results else line} }}"
        results = f" -> {printer.result_list(op.results)}" if op.results else ""
        rest = printer.optional_dictionary(op.attributes)
        return f" {printer.values(op.operands)} {body}{rest} : {printer.type(op.operands[0].type)}{results}"


_SIGNATURE = "function_type arg_attrs res_attrs"
SYNTAX: dict[str, Syntax] = {
    "func.func": FunctionSyntax(inherent=f"{_SIGNATURE} sym_name sym_visibility no_inline"),
    "util.func": FunctionSyntax(inherent=f"{_SIGNATURE} sym_name sym_visibility inlining_policy {_TIES}"),
    "gpu.func": FunctionSyntax(inherent=f"{_SIGNATURE} known_block_size known_grid_size known_cluster_size"),
    "scf.for": For("lower upper step initial*", "results*", "unsignedCmp"),
    "scf.forall": Forall("lower* upper* step* initial*", "results*", f"{' '.join(FORALL_BOUNDS)} mapping", True),
    "scf.if": If("condition", "results*"),
    "scf.while": While("initial*", "results*"),
    "vector.mask": MaskSyntax("mask other?", "results*"),
}
