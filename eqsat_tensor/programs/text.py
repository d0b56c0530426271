"""Terms as short text for people: in reports, in the rule reference and in `repr`."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body
from eqsat_tensor.ops.control import CARRIED, GET, IF, LOOP, TUPLE
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE, INPUT, TRUTH

_LONGEST_BODY = 400


def _leaf(term: Term) -> str | None:
    attrs = term.attrs
    if term.op is INPUT:
        return str(attrs.name or "memory")
    if term.op is CONSTANT:
        value = "dense" if attrs.value.array.ndim else str(attrs.value.array)
        return value if term.kind == "scalar" else f"{term.type}({value})"
    if term.op is CARRIED:
        return f"carried{term.scope.depth}"
    if term.op is ELEMENT:
        return f"e{attrs.operand}"
    if term.op is POSITION:
        return f"d{attrs.loop}"
    return str(attrs.value) if term.op in (INDEX_VALUE, TRUTH) else None


def format_body(body: Body) -> str:
    shown: dict[Term, str] = {}
    for step in body.steps:
        text = _leaf(step) or format_op(step, [shown[arg] for arg in step.args])
        shown[step] = text if len(text) < _LONGEST_BODY else "..."
    return ", ".join(shown[result] for result in body.results) + " relaxed" * body.relaxed


def _listed(values: Sequence[object]) -> str:
    return f"[{', '.join(map(str, values))}]"


def format_op(term: Term, args: Sequence[str]) -> str:
    """One op, given the names of its operands."""
    name, attrs = term.op.name, term.attrs
    if (leaf := _leaf(term)) is not None:
        return leaf
    if name == "arith":
        return f"{attrs.name}{'.' * bool(attrs.option)}{attrs.option}({', '.join(args)})"
    if name == "hole":
        return f"{attrs.name}{attrs.result or ''}({', '.join([*map(str, attrs.indices), *args])})"
    if name == "structured":
        origin = f" from {_listed(attrs.origin)}" if any(at != 0 for at in attrs.origin) else ""
        return f"structured({', '.join(args)}) {attrs.maps}{origin} {{{format_body(attrs.body)}}}"
    if name in ("extract_slice", "insert_slice"):
        strides = _listed(attrs.strides) if any(stride != 1 for stride in attrs.strides) else ""
        dropped = f" drop {_listed(attrs.dropped)}" if attrs.dropped else ""
        return f"{name}({', '.join(args)}){_listed(attrs.offsets)}{_listed(attrs.sizes)}{strides}{dropped}"
    if name == "opaque":
        return f"{attrs.payload.name}({', '.join(args)})"
    fields = zip(getattr(attrs, "_fields", ()), attrs)
    options = [
        f"{key}={_listed(value) if type(value) is tuple else value}" for key, value in fields if value is not False
    ]
    return f"{name}({', '.join([*args, *options])})"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Term, str] = {}
        self.count = 0

    def region(self, roots: Sequence[Term], scope: Scope, indent: str, ending: str) -> None:
        for term in region_terms(roots, scope):
            args = [self.names.get(arg, "?") for arg in term.args]
            if (leaf := _leaf(term)) is not None:
                self.names[term] = leaf
            elif term.op is GET:
                self.names[term] = f"{args[0]}#{term.attrs.item}"
            elif term.op is TUPLE:
                self.names[term] = f"({', '.join(args)})"
            else:
                self._statement(term, args, indent)
        self.lines.append(f"{indent}{ending} {', '.join(self.names.get(root, '?') for root in roots)}".rstrip())

    def _statement(self, term: Term, args: list[str], indent: str) -> None:
        name, deeper = f"%{self.count}", indent + "  "
        self.count += 1
        notes = "".join(f" {key}={value}" for key, value in term.notes)
        if term.op is LOOP:
            scope = term.attrs.scope
            ranges = ", ".join(f"{v} in {a}:{b}:{c}" for v, (a, b, c) in zip(scope.variables, scope.ranges))
            self.lines.append(f"{indent}{name} = {scope.kind} {ranges} with carried{scope.depth} = {args[0]}{notes}")
            self.region(term.args[1:], scope, deeper, "yield")
        elif term.op is IF:
            self.lines.append(f"{indent}{name} = if {term.attrs.then.condition}")
            self.region(term.args[:1], term.attrs.then, deeper, "yield")
            self.lines.append(f"{indent}else")
            self.region(term.args[1:], term.attrs.otherwise, deeper, "yield")
        else:
            self.lines.append(f"{indent}{name} = {format_op(term, args)}{notes}")
        self.names[term] = name


def format_terms(roots: Sequence[Term], indent: str = "") -> str:
    printer = _Printer()
    scope = max((root.scope for root in roots), key=lambda scope: scope.depth, default=ROOT)
    printer.region(roots, scope, indent, "return")
    if len(printer.lines) == 1 and len(roots) == 1 and not indent:
        return f"{printer.names[roots[0]]}: {roots[0].type}"
    return "\n".join(printer.lines)


def format_function(name: str, inputs: Sequence[Term], roots: Sequence[Term]) -> str:
    arguments = ", ".join(f"{_leaf(argument)}: {argument.type}" for argument in inputs)
    return f"function {name}({arguments})\n{format_terms(roots, '  ')}"
