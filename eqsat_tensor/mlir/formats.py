"""One line of text describes an op's custom form, for reading and for writing alike.

| In a format | Stands for |
| --- | --- |
| `$name` | the operands of a group |
| `!name` | the types of a group of operands or results |
| `{name/static}` | operands mixed with the integers of the attribute `static` |
| `#name:codec` | an attribute, spelled as `CODECS` says |
| `(? ... ?)` | read if its first piece is there, written if its first variable is |
| `ATTRS`, `PROPS` | the other attributes, as `{...}` or `<{...}>` |
| `TYPES`, `SIGNATURE` | all operands' types, and `(those) -> result types` |
| `REGION` | a region |

Anything else is literal, and spaces are written as they stand. A group is declared as `name`, `name?` or `name*`,
followed by `:rule` if the format leaves its type out: a type, `=other`, `element=other` or `bool=other`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from eqsat_tensor.mlir.codecs import CODECS
from eqsat_tensor.mlir.region_parser import RegionParser, ValueRef
from eqsat_tensor.mlir.region_printer import RegionPrinter
from eqsat_tensor.mlir.scanner import Invalid, PastLimit
from eqsat_tensor.mlir.tree import (
    DYNAMIC,
    Attribute,
    Ints,
    MlirType,
    Operation,
    Region,
    ShapedType,
    Value,
    element_type,
)

_PIECE = re.compile(r"\(\?|\?\)|[$!]\w+|#\w+:\w+|\{\w+/\w+\}|\w+|->|\s+|.")


@dataclass(frozen=True)
class Group:
    name: str
    arity: str  # "", "?" or "*"
    rule: str

    def admits(self, count: int) -> bool:
        return count == 1 or self.arity == "*" or (count == 0 and self.arity == "?")

    def implied(self, types: dict[str, list[MlirType]]) -> MlirType | None:
        how, relative, other = self.rule.partition("=")
        if not relative:
            return how or None
        if not types.get(other):
            return None
        model = types[other][0]
        if how == "bool":
            return replace(model, element="i1") if isinstance(model, ShapedType) else "i1"
        if how == "element" and isinstance(model, str) and "<*x" in model:
            return None
        return element_type(model) if how == "element" else model


def _declare(text: str) -> tuple[Group, ...]:
    heads = [declaration.partition(":") for declaration in text.split()]
    return tuple(Group(head.rstrip("*?"), head[-1] if head[-1] in "*?" else "", rule) for head, _, rule in heads)


@dataclass
class Draft:
    """What has been read of one op."""

    uses: dict[str, list[ValueRef]] = field(default_factory=dict)
    types: dict[str, list[MlirType]] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)


@dataclass(frozen=True)
class Directive:
    kind: str  # "$", "!", "#", "/", "?", " ", "word", "mark", or a name in capitals
    name: str = ""
    detail: str = ""
    inner: tuple[Directive, ...] = ()


def _compile(text: str) -> tuple[Directive, ...]:
    levels: list[list[Directive]] = [[]]
    for token in _PIECE.findall(text):
        if token == "(?":
            levels.append([])
            continue
        if token == "?)":
            piece = Directive("?", inner=tuple(levels.pop()))
        elif token[0] in "$!#":
            name, _, detail = token[1:].partition(":")
            piece = Directive(token[0], name, detail)
        elif "/" in token:
            name, _, detail = token[1:-1].partition("/")
            piece = Directive("/", name, detail)
        elif token.isupper() or token.isspace():
            piece = Directive(token)
        else:
            piece = Directive("word" if token[0].isalpha() else "mark", token)
        levels[-1].append(piece)
    return tuple(levels[0])


class Syntax:
    """An op's operand groups and inherent attributes; subclasses read and write its custom form."""

    def __init__(self, operands: str = "", results: str = "", inherent: str = "", segmented: bool = False) -> None:
        self.operands, self.results = _declare(operands), _declare(results)
        self.inherent = frozenset(inherent.split())
        self.segmented = segmented

    def parse(self, parser: RegionParser, name: str) -> Operation:
        raise NotImplementedError

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        """What follows the op's name."""
        raise NotImplementedError

    def fits(self, op: Operation) -> bool:
        """Whether the custom form can say all of an op that came in generic form."""
        raise NotImplementedError

    def complete(self, op: Operation) -> None:
        """Add the attributes that MLIR's own parser would."""

    def split(self, count: int) -> tuple[int, ...]:
        """The sizes of the groups, where at most one of them can vary."""
        spare = count - sum(not group.arity for group in self.operands)
        return tuple(spare if group.arity else 1 for group in self.operands)

    def admits(self, segments: Sequence[int], op: Operation) -> bool:
        return (
            len(segments) == len(self.operands)
            and sum(segments) == len(op.operands)
            and all(count >= 0 and group.admits(count) for group, count in zip(self.operands, segments))
            and (
                len(op.results) == len(self.results) or any(g.admits(len(op.results)) for g in self.results if g.arity)
            )
            and not op.successors
        )


class Format(Syntax):
    """The first of `formats` is MLIR 22's; the others are only read. `infer` fills in types that no rule gives."""

    def __init__(
        self,
        operands: str,
        results: str,
        *formats: str,
        inherent: str = "",
        segmented: bool = False,
        infer: Callable[[Draft], None] | None = None,
        defaults: Callable[[Operation], dict[str, Attribute]] | None = None,
    ) -> None:
        spelled = re.findall(r"#(\w+):|/(\w+)\}", formats[0])
        super().__init__(operands, results, " ".join([inherent, *map("".join, spelled)]), segmented)
        self.formats, self.infer, self.defaults = formats, infer, defaults
        self.unspelled = frozenset(inherent.split())
        self.groups = {group.name: group for group in (*self.operands, *self.results)}

    @cached_property
    def compiled(self) -> list[tuple[Directive, ...]]:
        return [_compile(text) for text in self.formats]

    def parse(self, parser: RegionParser, name: str) -> Operation:
        start, depth = parser.previous, parser.depth
        failures = []
        for pieces in self.compiled:
            draft = Draft()
            try:
                self._read(parser, pieces, draft)
            except PastLimit:
                raise
            except Invalid as failure:
                failures.append(failure)
                parser.advance(start)
                parser.depth = depth
                continue
            parser.outdated |= bool(failures)
            return self._finish(parser, name, draft, start)
        raise max(failures, key=lambda failure: failure.position)

    def _read(self, parser: RegionParser, pieces: Sequence[Directive], draft: Draft) -> None:
        for piece in pieces:
            kind = piece.kind
            if kind == " ":
                continue
            if kind == "mark":
                parser.expect(piece.name)
            elif kind == "$":
                draft.uses[piece.name] = parser.uses() if self.groups[piece.name].arity == "*" else [parser.use()]
            elif kind == "!":
                many = piece.name not in self.groups or self.groups[piece.name].arity == "*"
                draft.types[piece.name] = parser.separated(parser.type) if many else [parser.type()]
            elif kind == "?":
                if self._starts(parser, piece.inner):
                    self._read(parser, piece.inner, draft)
            elif kind == "word":
                parser.expect_word(piece.name)
            elif kind == "/":
                draft.uses[piece.name], draft.attributes[piece.detail] = parser.mixed()
            elif kind == "#":
                draft.attributes[piece.name] = CODECS[piece.detail].read(parser)
            elif kind == "REGION":
                draft.regions.append(parser.region())
            elif kind in ("SIGNATURE", "TYPES"):
                self._read_types(parser, draft, kind == "SIGNATURE")
            else:
                draft.attributes.update(parser.attribute_clauses(self.unspelled, kind == "PROPS"))

    def _read_types(self, parser: RegionParser, draft: Draft, with_results: bool) -> None:
        start = parser.position
        inputs = parser.listed("(", parser.type) if with_results else parser.separated(parser.type)
        if len(inputs) != (count := sum(map(len, draft.uses.values()))):
            raise Invalid(start, f"the op has {count} operands, but this lists {len(inputs)} types")
        for group in self.operands:
            count = len(draft.uses.get(group.name, ()))
            draft.types[group.name], inputs = inputs[:count], inputs[count:]
        if with_results:
            parser.expect("->")
            draft.types[self.results[0].name] = parser.result_types()

    def _starts(self, parser: RegionParser, pieces: Sequence[Directive]) -> bool:
        first = pieces[1] if pieces[0].kind == " " else pieces[0]
        if first.kind == "#":
            return CODECS[first.detail].starts(parser)
        if first.kind == "word":
            return parser.peek_word() == first.name
        return parser.at("%" if first.kind == "$" else first.name)

    def _finish(self, parser: RegionParser, name: str, draft: Draft, start: int) -> Operation:
        if self.infer:
            self.infer(draft)
        operands: list[Value] = []
        segments = []
        for group in self.operands:
            uses = draft.uses.get(group.name, [])
            segments.append(len(uses))
            if uses or draft.types.get(group.name):
                types = draft.types.get(group.name)
                operands += parser.resolve_all(uses, types or [group.implied(draft.types)] * len(uses), start)
        results: list[MlirType] = []
        for group in self.results:
            implied = group.implied(draft.types)
            results += draft.types.get(group.name, [implied] if implied else [])
        op = Operation(name, operands, list(map(Value, results)), draft.attributes, draft.regions, tuple(segments))
        if not self.admits(segments, op):
            raise Invalid(start, f"these types do not give the results of '{name}'")
        return op

    def complete(self, op: Operation) -> None:
        if self.defaults:
            op.attributes = self.defaults(op) | op.attributes

    def named_values(self, op: Operation) -> dict[str, list[Value]]:
        values = {group.name: members for group, members in zip(self.operands, op.groups())}
        if len(self.results) == 1:
            values[self.results[0].name] = op.results
        else:
            values.update((group.name, [result]) for group, result in zip(self.results, op.results))
        return values

    def fits(self, op: Operation) -> bool:
        values = self.named_values(op)
        types = {name: [value.type for value in members] for name, members in values.items()}
        for name, group in self.groups.items():
            implied = group.implied(types)
            if implied and any(str(of) != str(implied) for of in types[name]):
                return False
        return len(op.regions) == self.formats[0].count("REGION") and self._fit(self.compiled[0], op, values)

    def _fit(self, pieces: Sequence[Directive], op: Operation, values: dict[str, list[Value]]) -> bool:
        for piece in pieces:
            if piece.kind == "?" and _present(piece, op.attributes, values) and not self._fit(piece.inner, op, values):
                return False
            if piece.kind == "#" and not CODECS[piece.detail].fits(op.attributes.get(piece.name)):
                return False
            if piece.kind == "/" and not is_mixed(op.attributes.get(piece.detail), values[piece.name]):
                return False
        return True

    def write(self, printer: RegionPrinter, op: Operation) -> str:
        rest = dict(op.attributes)
        for key, default in (self.defaults(op) if self.defaults else {}).items():
            if rest.get(key) == default:
                del rest[key]
        parts: list[str | None] = []
        self._write(printer, self.compiled[0], op, self.named_values(op), rest, parts)
        text = ""
        if "PROPS" in self.formats[0] and (inherent := {k: rest.pop(k) for k in sorted(self.inherent & set(rest))}):
            text = f" <{printer.dictionary(inherent)}>"
        text += printer.optional_dictionary(rest)
        return "".join(text if part is None else part for part in parts)

    def _write(
        self,
        printer: RegionPrinter,
        pieces: Sequence[Directive],
        op: Operation,
        values: dict[str, list[Value]],
        rest: dict[str, Attribute],
        parts: list[str | None],
    ) -> None:
        for piece in pieces:
            kind = piece.kind
            if kind in (" ", "mark", "word"):
                parts.append(piece.name or " ")
            elif kind == "$":
                parts.append(printer.values(values[piece.name]))
            elif kind == "!":
                parts.append(printer.types_of(values[piece.name]))
            elif kind == "?":
                if _present(piece, rest, values):
                    self._write(printer, piece.inner, op, values, rest, parts)
            elif kind == "/":
                parts.append(printer.mixed(values[piece.name], rest.pop(piece.detail)))
            elif kind == "#":
                rest.pop(piece.name, None)
                parts.append(CODECS[piece.detail].write(printer, op.attributes[piece.name]))
            elif kind == "REGION":
                parts.append(printer.region(op.regions[0]))
            elif kind in ("SIGNATURE", "TYPES"):
                parts.append(printer.signature(op) if kind == "SIGNATURE" else printer.types_of(op.operands))
            else:
                parts[-1] = None  # the dictionary, known at the end, takes the place of the space before it


def _present(optional: Directive, attributes: dict[str, Attribute], values: dict[str, list[Value]]) -> bool:
    anchor = next(piece for piece in optional.inner if piece.kind in ("$", "!", "#", "/"))
    if anchor.kind in "$!":
        return bool(values[anchor.name])
    return (anchor.detail if anchor.kind == "/" else anchor.name) in attributes


def is_mixed(static: Attribute | None, dynamic: Sequence[Value]) -> bool:
    return isinstance(static, Ints) and static.values.count(DYNAMIC) == len(dynamic)
