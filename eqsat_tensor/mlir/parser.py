"""Reading ops, regions and SSA names."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import TypeAlias

from eqsat_tensor.mlir import limits
from eqsat_tensor.mlir.attributes import SCALAR, AttributeParser
from eqsat_tensor.mlir.codecs import CODECS
from eqsat_tensor.mlir.dialects import SYNTAX, current_name, has_tail, is_settled
from eqsat_tensor.mlir.modernize import adopt_generic, modernize
from eqsat_tensor.mlir.scanner import WORD, Invalid, PastLimit, Unreadable, integer_value, watch
from eqsat_tensor.mlir.tree import DYNAMIC, Attribute, Block, Ints, Operation, Region, Shaped, Type, Value

Use: TypeAlias = tuple[str, int, int]
"""A name, the number after its `#`, and where it stands."""

_NAME = r"([0-9]++|[\w$.-]++)"
_USE = re.compile(rf"%{_NAME}(?:#([0-9]{{1,9}}))?")
_DEFINITION = re.compile(rf"%{_NAME}")
_RESULT = re.compile(rf"%{_NAME}(?:\s*:\s*([0-9]+))?")
_LABEL = re.compile(rf"\^{_NAME}")
_ANOTHER_USE = re.compile(r",(?:\s++|//[^\n]*+)*+(?=%)")
_PROPERTIES = re.compile(r"<(?=\s*\{)")
_DEFAULTS = {"fastmath": "#arith.fastmath<none>", "overflowFlags": "#arith.overflow<none>"}


def differ(first: Type, second: Type) -> bool:
    """Whether two types are surely not the same. Text that we do not understand may spell one type in two ways."""
    if first is second or first == second:
        return False
    if isinstance(first, Shaped) and isinstance(second, Shaped):
        same = (first.kind, first.shape, first.scalable) == (second.kind, second.shape, second.scalable)
        return not same or differ(first.element, second.element)
    return any(isinstance(of, Shaped) or SCALAR.fullmatch(str(of)) for of in (first, second))


class Parser(AttributeParser):
    def __init__(self, text: str, deadline: float = math.inf) -> None:
        super().__init__(text)
        self.deadline = deadline
        self.begin_function()

    def begin_function(self) -> None:
        self.outdated = False
        self.comments = {}
        self._values: dict[str, list[Value]] = {}
        self._scope: list[str] = []
        self._forward: dict[tuple[str, int], tuple[Value, int]] = {}
        self._operations = self._region_start = 0
        self.has_custom = self.has_generic = False  # of the ops that have both forms

    def end_function(self) -> None:
        for (name, _), (_, position) in self._forward.items():
            raise Invalid(position, f"%{name} is not defined here")

    def use(self) -> Use:
        found = self.match(_USE) or self.expected("a value such as %0")
        return found[1], int(found[2] or 0), found.start()

    def uses(self) -> list[Use]:
        if not self.at("%"):
            return []
        uses = [self.use()]
        while self.match(_ANOTHER_USE):
            uses.append(self.use())
        return uses

    def mixed(self) -> tuple[list[Use], Ints]:
        """`%i, 0, %j`, up to a closing bracket."""
        uses: list[Use] = []

        def entry() -> int:
            start = self.position
            if self.at("%"):
                uses.append(self.use())
                return DYNAMIC
            if (number := self.integer()) == DYNAMIC:
                raise Invalid(start, "this integer is reserved for dynamic entries")
            return number

        return uses, Ints(() if self.at(("]", ")")) else tuple(self.separated(entry)))

    def resolve(self, use: Use, expected: Type | None) -> Value:
        name, number, position = use
        values = self._values.get(name)
        if values is None:
            if (name, number) not in self._forward:
                if expected is None:
                    raise Invalid(position, f"%{name} is not defined here")
                self._forward[name, number] = Value(expected, name), position
            value = self._forward[name, number][0]
        elif number >= len(values):
            raise Invalid(position, f"%{name} has no result #{number}")
        else:
            value = values[number]
        if expected is not None and value.type is not expected and differ(value.type, expected):
            raise Invalid(position, f"%{name} is used as {expected}, but it is {value.type}")
        return value

    def resolve_all(self, uses: Sequence[Use], types: Sequence[Type | None], position: int) -> list[Value]:
        if len(uses) != len(types):
            raise Invalid(uses[0][2] if uses else position, f"{len(uses)} values are given {len(types)} types")
        return list(map(self.resolve, uses, types))

    def indices(self, uses: Sequence[Use]) -> list[Value]:
        return [self.resolve(use, "index") for use in uses]

    def typed_values(self) -> list[Value]:
        """`%a, %b : f32, f32`, or nothing."""
        start, uses = self.position, self.uses()
        if not uses:
            return []
        self.expect(":")
        return self.resolve_all(uses, self.separated(self.type), start)

    def new_value(self, of: Type = "index") -> Value:
        """A block argument's name; `region` defines it."""
        return Value(of, (self.match(_DEFINITION) or self.expected("a name such as %arg0"))[1])

    def argument(self) -> Value:
        value = self.new_value()
        self.expect(":")
        value.type = self.type()
        value.location = self.location()
        return value

    def _define(self, name: str, values: list[Value], position: int, may_be_used: bool) -> list[Value]:
        if name in self._values:
            raise Invalid(position, f"%{name} is defined twice")
        self.outdated |= not name.isascii()
        for number, value in enumerate(values):
            value.name = name
            if self._forward and (name, number) in self._forward:
                early, used = self._forward.pop((name, number))
                if not may_be_used or used < self._region_start:
                    raise Invalid(used, f"%{name} is used before it is defined")
                if differ(early.type, value.type):
                    raise Invalid(used, f"%{name} is used as {early.type}, but it is {value.type}")
                values[number] = early
        self._values[name] = values
        self._scope.append(name)
        return values

    def attribute_clauses(self, inherent: Collection[str] = (), bracketed: bool = False) -> dict[str, Attribute]:
        """`{...}`, after `<{...}>` if `bracketed`. Releases disagree on where the `inherent` attributes go."""
        entries: dict[str, Attribute] = {}
        while inherent and not self.at((":", "{", "<")) and (key := self.peek_word()) in inherent:
            self.expect(key)
            entries[key], self.outdated = self._clause_value(key), True
            self.accept(",")
        if self.match(_PROPERTIES):
            entries |= self.dictionary()
            self.expect(">")
            self.outdated |= not bracketed
        elif inherent and self.at("<"):
            entries, self.outdated = entries | self.dictionary("<"), True
        return entries | self.optional_dictionary()

    def _clause_value(self, key: str) -> Attribute:
        """`= value` or `(value)`. A colon after it starts the op's types, not the value's."""
        enclosed = self.accept("(")
        if not enclosed:
            self.expect("=")
        value: Attribute
        if self.text[self.position : self.position + 1].isdigit():
            value = self.integer()
        elif key == "kind":
            value = CODECS["kind"].read(self)
        else:
            value = self.attribute(typed=False)
        if enclosed:
            self.expect(")")
        return value

    def region(self, arguments: Sequence[Value] = (), terminator: str = "", unordered: bool = False) -> Region:
        """`arguments` were named before the brace. `terminator` is added where the text leaves it out."""
        start = self.position
        self.expect("{")
        self.descend()
        outer = self._scope, self._region_start
        self._scope, self._region_start = [], start
        blocks: Region = []
        labels: set[str] = set()
        if arguments or not self.at(("^", "}")) or (terminator and self.at("}")):
            blocks.append(Block([self._define(v.name, [v], start, False)[0] for v in arguments]))
        while not self.accept("}"):
            position = self.position
            if self.at("^"):
                label = self.match(_LABEL) or self.expected("a block such as ^bb0")
                declared = self.listed("(", self.argument) if self.at("(") else []
                self.expect(":")
                if label[1] in labels:
                    raise Invalid(position, f"^{label[1]} is defined twice")
                labels.add(label[1])
                blocks.append(Block([self._define(v.name, [v], position, True)[0] for v in declared], [], label[1]))
            elif self.at_end():
                raise Invalid(start, "this '{' is never closed")
            else:
                blocks[-1].operations += self.operation(unordered or len(blocks) > 1)
        for name in self._scope:
            del self._values[name]
        self._scope, self._region_start = outer
        self.depth -= 1
        if terminator and (not blocks[-1].operations or blocks[-1].operations[-1].name != terminator):
            inner = [[Block()]] if terminator == "scf.forall.in_parallel" else []
            segments = tuple(0 for _ in SYNTAX[terminator].operands)
            blocks[-1].operations.append(
                Operation(terminator, regions=inner, segments=segments, start=self.previous - 1)
            )
        return blocks

    def operation(self, unordered: bool = False) -> list[Operation]:
        """One op of the text; an old spelling may need several of today's, the last of which has the results."""
        first = self.position
        names = []
        if self.at("%"):
            names = self.separated(lambda: self.match(_RESULT) or self.expected("a name such as %0"))
            self.expect("=")
        start = self.position
        self._operations += 1
        watch(self.deadline, start)
        if self._operations > limits.FUNCTION_OPERATIONS:
            raise PastLimit(start, f"this function has more than the limit of {limits.FUNCTION_OPERATIONS} ops")
        counts = [integer_value(name[2] or "1", first) for name in names]
        if sum(counts) > limits.RESULTS:
            raise PastLimit(first, f"this op has more than the limit of {limits.RESULTS} results")
        op = self._generic() if self.at('"') else self._custom()
        op.start, op.location, op.end = start, self.location(), self.previous
        for key, default in _DEFAULTS.items():
            if key in op.attributes and op.segments is not None and getattr(op.attributes[key], "text", "") == default:
                del op.attributes[key]
        ops = modernize(op, self)
        op = ops[-1]
        if names and (sum(counts) != len(op.results) or 0 in counts):
            raise Invalid(first, f"'{op.name}' has {len(op.results)} results here, but {sum(counts)} are named")
        at = 0
        for name, count in zip(names, counts):
            op.results[at : at + count] = self._define(name[1], op.results[at : at + count], name.start(), unordered)
            at += count
        return ops

    def _custom(self) -> Operation:
        start, written = self.position, self.take(WORD, "an op")
        name = written
        if name not in SYNTAX:
            name = current_name(written)
            self.outdated |= name != written and written not in ("return", "call", "call_indirect", "module")
        syntax = SYNTAX.get(name)
        if written == "constant" and self.at("@"):
            name, syntax = "func.constant", None
        if syntax is None:
            if "." not in name and name not in ("yield", "unrealized_conversion_cast"):
                raise Invalid(start, f"expected an op, but found '{name}'", "an op's name starts with its dialect")
            raise Unreadable(start, f"the custom syntax of '{name}' is not known")
        try:
            op = syntax.parse(self, name)
            if has_tail(name, self):
                self.expected("the op to end")
        except Invalid as failure:
            if isinstance(failure, PastLimit) or is_settled(name, failure, self):
                raise
            raise Unreadable(start, f"this spelling of '{name}' is not known ({failure.message})") from None
        syntax.complete(op)
        self.has_custom = True
        return op

    def _generic(self) -> Operation:
        start = self.position
        op = Operation(self.string())
        if not op.name:
            raise Invalid(start, "an op needs a name")
        uses = self.listed("(", self.use)
        if self.at("["):
            op.successors = tuple(label[1:] for label in self.listed("[", lambda: self.take(_LABEL, "a block")))
        if self.accept("<"):
            if not self.at("{"):
                raise Unreadable(start, f"the properties of '{op.name}' are not a dictionary")
            op.attributes = self.dictionary()
            op.properties = tuple(op.attributes)
            self.expect(">")
        if self.at("("):
            op.regions = self._generic_regions(op.name)
        op.attributes.update(self.optional_dictionary())
        self.expect(":")
        signature = self.function_type()
        op.operands = self.resolve_all(uses, signature.inputs, start)
        op.results = list(map(Value, signature.results))
        self.adopt(op)
        self.has_generic |= op.segments is not None
        return op

    def adopt(self, op: Operation) -> None:
        adopt_generic(op, self)

    def _generic_regions(self, name: str) -> list[Region]:
        self.expect("(")
        outer = self._values
        if name.endswith((".func", ".module")) or name == "func":
            self._values = {}
        regions = [self.region(unordered=name not in SYNTAX)]
        while self.accept(","):
            regions.append(self.region(unordered=name not in SYNTAX))
        self._values = outer
        self.expect(")")
        return regions
