"""Reading SSA names, blocks and regions."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TypeAlias

from eqsat_tensor.mlir.attributes import SCALAR, AttributeParser
from eqsat_tensor.mlir.codecs import CODECS
from eqsat_tensor.mlir.scanner import Invalid
from eqsat_tensor.mlir.tree import DYNAMIC, Attribute, BasicBlock, Ints, MlirType, Operation, Region, ShapedType, Value

ValueRef: TypeAlias = tuple[str, int, int]
"""A name, the number after its `#`, and where it stands."""

_NAME = r"([0-9]++|[\w$.-]++)"
_USE = re.compile(rf"%{_NAME}(?:#([0-9]{{1,9}}))?")
_DEFINITION = re.compile(rf"%{_NAME}")
RESULT = re.compile(rf"%{_NAME}(?:\s*:\s*([0-9]+))?")
LABEL = re.compile(rf"\^{_NAME}")
_ANOTHER_USE = re.compile(r",(?:\s++|//[^\n]*+)*+(?=%)")
_PROPERTIES = re.compile(r"<(?=\s*\{)")


def differ(first: MlirType, second: MlirType) -> bool:
    """Whether two types are surely not the same. Text that we do not understand may spell one type in two ways."""
    if first is second or first == second:
        return False
    if isinstance(first, ShapedType) and isinstance(second, ShapedType):
        same = (first.kind, first.shape, first.scalable) == (second.kind, second.shape, second.scalable)
        return not same or differ(first.element, second.element)
    return any(isinstance(of, ShapedType) or SCALAR.fullmatch(str(of)) for of in (first, second))


class RegionParser(AttributeParser, ABC):
    """What an op's custom form is read with. Which ops there are is left to the subclass."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.begin_function()

    @abstractmethod
    def operation(self, unordered: bool = False) -> list[Operation]:
        """One op of the text; an old spelling may need several of today's, the last of which has the results."""

    @abstractmethod
    def adopt(self, op: Operation) -> None:
        """Gives an op that came without operand groups those of its custom form, if that fits it."""

    @abstractmethod
    def terminator(self, name: str) -> Operation:
        """The op that the text has just left out."""

    def begin_function(self) -> None:
        self.outdated = False
        self.comments = {}
        self._values: dict[str, list[Value]] = {}
        self._scope: list[str] = []
        self._forward: dict[tuple[str, int], tuple[Value, int]] = {}
        self._region_start = 0

    def end_function(self) -> None:
        for (name, _), (_, position) in self._forward.items():
            raise Invalid(position, f"%{name} is not defined here")

    def use(self) -> ValueRef:
        found = self.match(_USE) or self.expected("a value such as %0")
        return found[1], int(found[2] or 0), found.start()

    def uses(self) -> list[ValueRef]:
        if not self.at("%"):
            return []
        uses = [self.use()]
        while self.match(_ANOTHER_USE):
            uses.append(self.use())
        return uses

    def mixed(self) -> tuple[list[ValueRef], Ints]:
        """`%i, 0, %j`, up to a closing bracket."""
        uses: list[ValueRef] = []

        def entry() -> int:
            start = self.position
            if self.at("%"):
                uses.append(self.use())
                return DYNAMIC
            if (number := self.integer()) == DYNAMIC:
                raise Invalid(start, "this integer is reserved for dynamic entries")
            return number

        return uses, Ints(() if self.at(("]", ")")) else tuple(self.separated(entry)))

    def resolve(self, use: ValueRef, expected: MlirType | None) -> Value:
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

    def resolve_all(self, uses: Sequence[ValueRef], types: Sequence[MlirType | None], position: int) -> list[Value]:
        if len(uses) != len(types):
            raise Invalid(uses[0][2] if uses else position, f"{len(uses)} values are given {len(types)} types")
        return list(map(self.resolve, uses, types))

    def indices(self, uses: Sequence[ValueRef]) -> list[Value]:
        return [self.resolve(use, "index") for use in uses]

    def typed_values(self) -> list[Value]:
        """`%a, %b : f32, f32`, or nothing."""
        start, uses = self.position, self.uses()
        if not uses:
            return []
        self.expect(":")
        return self.resolve_all(uses, self.separated(self.type), start)

    def new_value(self, of: MlirType = "index") -> Value:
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
            blocks.append(BasicBlock([self._define(v.name, [v], start, False)[0] for v in arguments]))
        while not self.accept("}"):
            position = self.position
            if self.at("^"):
                label = self.match(LABEL) or self.expected("a block such as ^bb0")
                declared = self.listed("(", self.argument) if self.at("(") else []
                self.expect(":")
                if label[1] in labels:
                    raise Invalid(position, f"^{label[1]} is defined twice")
                labels.add(label[1])
                blocks.append(
                    BasicBlock([self._define(v.name, [v], position, True)[0] for v in declared], [], label[1])
                )
            elif self.at_end():
                raise Invalid(start, "this '{' is never closed")
            else:
                blocks[-1].operations += self.operation(unordered or len(blocks) > 1)
        for name in self._scope:
            del self._values[name]
        self._scope, self._region_start = outer
        self.depth -= 1
        if terminator and (not blocks[-1].operations or blocks[-1].operations[-1].name != terminator):
            blocks[-1].operations.append(self.terminator(terminator))
        return blocks
