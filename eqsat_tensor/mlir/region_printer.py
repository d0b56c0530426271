"""Writing SSA names, blocks and regions."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence

from eqsat_tensor.mlir.spelling import Speller
from eqsat_tensor.mlir.tree import DYNAMIC, Attribute, FunctionType, Ints, Operation, Region, Value

_VALID_NAME = re.compile(r"[A-Za-z_$.-][A-Za-z0-9_$.-]*")
_INVALID_CHARACTER = re.compile(r"[^A-Za-z0-9_$.-]")


class RegionPrinter(Speller, ABC):
    """What an op's custom form is written with. Which ops there are is left to the subclass.

    Locations may name aliases, so they are written only on request, into the file that they came from.
    """

    def __init__(
        self, generic: bool = False, aliases: Mapping[str, str] | None = None, locations: bool = False, indent: str = ""
    ) -> None:
        super().__init__(aliases)
        self.generic, self.locations, self.indent = generic, locations, indent
        self.in_function = False  # directly inside `func.func`, where its dialect's ops need no prefix
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._scope: list[str] = []
        self._suffixes: dict[str, int] = {}

    @abstractmethod
    def operation(self, op: Operation) -> str:
        """The op's text, once its results have names."""

    def top(self, op: Operation) -> str:
        self._name_results(op)
        return self.operation(op)

    def _fresh(self, wish: str) -> str:
        if wish.isdigit():
            wish = ""
        elif wish and not _VALID_NAME.fullmatch(wish):
            wish = "v" + _INVALID_CHARACTER.sub("", wish)
        name = wish
        while not name or name in self._taken:
            number = self._suffixes[wish] = self._suffixes.get(wish, -1) + 1
            name = f"{wish}_{number}" if wish else str(number)
        self._taken.add(name)
        self._scope.append(name)
        return name

    def _name_results(self, op: Operation) -> None:
        results = op.results
        if len(results) > 1 and len({"" if value.name.isdigit() else value.name for value in results}) == 1:
            name = self._fresh(results[0].name)
            self._names.update((value, f"%{name}#{number}") for number, value in enumerate(results))
        else:
            for value in results:
                self._names[value] = f"%{self._fresh(value.name)}"

    def value(self, value: Value) -> str:
        if value not in self._names:  # defined outside what is being printed
            self._names[value] = f"%{self._fresh(value.name)}"
        return self._names[value]

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def types_of(self, values: Iterable[Value]) -> str:
        return self.types(value.type for value in values)

    def typed_values(self, values: Sequence[Value]) -> str:
        return f"{self.values(values)} : {self.types_of(values)}" if values else ""

    def result_list(self, values: Sequence[Value]) -> str:
        bare = len(values) == 1 and not isinstance(values[0].type, FunctionType)
        return self.types_of(values) if bare else f"({self.types_of(values)})"

    def signature(self, op: Operation) -> str:
        return f"({self.types_of(op.operands)}) -> {self.result_list(op.results)}"

    def location(self, location: str) -> str:
        return f" {location}" if location and self.locations else ""

    def arguments(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.value(v)}: {self.type(v.type)}{self.location(v.location)}" for v in values)

    def mixed(self, dynamic: Sequence[Value], static: Attribute) -> str:
        assert isinstance(static, Ints)
        values = iter(dynamic)
        return ", ".join(self.value(next(values)) if entry == DYNAMIC else str(entry) for entry in static.values)

    def optional_dictionary(
        self, entries: Mapping[str, Attribute], without: Collection[str] = (), lead: str = ""
    ) -> str:
        kept = {key: attribute for key, attribute in entries.items() if key not in without}
        return f" {lead}{self.dictionary(kept)}" if kept else ""

    def region(self, region: Region, header: bool = True, implicit: str = "", in_function: bool = False) -> str:
        """Without `header` the caller writes the entry arguments, after this call has named them.

        A terminator called `implicit` is left out if it says nothing.
        """
        saved = self._scope, self.indent, self.in_function
        self._scope, self.in_function = [], in_function
        self.indent += "  "
        for block in region:
            for number, value in enumerate(block.arguments):
                wish = value.name if value.name and not value.name.isdigit() else f"arg{number}"
                self._names[value] = f"%{self._fresh(wish)}"
        for block in region:
            for op in block.operations:
                self._name_results(op)
        lines = ["{"]
        labels = {block.label for block in region}
        for number, block in enumerate(region):
            if number or (header and (block.arguments or not block.operations)):
                label = block.label or next(f"bb{n}" for n in range(len(labels) + 1) if f"bb{n}" not in labels)
                arguments = f"({self.arguments(block.arguments)})" if block.arguments else ""
                lines.append(f"{saved[1]}^{label}{arguments}:")
            for op in block.operations:
                if op.name != implicit or op.operands or op.attributes or len(region) > 1:
                    lines.append(self.indent + self.operation(op))
        self._taken.difference_update(self._scope)
        self._scope, self.indent, self.in_function = saved
        lines.append(f"{self.indent}}}")
        return "\n".join(lines)
