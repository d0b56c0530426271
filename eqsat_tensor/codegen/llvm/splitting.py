"""A long function as a series of short ones, since LLVM's time grows with the square of a function's length.

The function is cut only where it has been marked, which is between whole ops. A value that crosses a cut waits in a
frame on the stack, which every part is given.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.codegen.llvm.builder import CUT, DEFINED, LOCAL, Builder, LlvmFunction, flatten_lines, pointer

_LINES_A_PART = 600
_WORD = 8  # bytes, which hold any scalar
_LANES = re.compile(r"<(\d+) x ")


class _Part(NamedTuple):
    """It goes on in the block with this `label`, which its phis may name."""

    label: str
    text: str
    uses: list[str]
    defines: set[str]


def _part(label: str, lines: Sequence[str]) -> _Part:
    text = "\n".join(lines)
    return _Part(label, text, list(dict.fromkeys(LOCAL.findall(text))), set(DEFINED.findall(text)))


def _parts(lines: Iterable[str]) -> Iterator[_Part]:
    held: list[str] = []
    first = current = "entry"
    for line in lines:
        if line != CUT:
            held.append(line)
            current = line[:-1] if line.endswith(":") else current
        elif len(held) >= _LINES_A_PART:
            yield _part(first, held)
            held, first = [], current
    yield _part(first, held)


class _Frame:
    """Places for values. One that has been loaded for the last time is used again."""

    def __init__(self, builder: Builder) -> None:
        self.types, self.size = builder.types, 0
        self._places: dict[str, int] = {}
        self._free: dict[str, list[int]] = defaultdict(list)

    def store(self, name: str) -> list[str]:
        type_ = self.types[name]
        if self._free[type_]:
            self._places[name] = self._free[type_].pop()
        else:
            lanes = _LANES.match(type_)
            self._places[name] = self.size
            self.size += _WORD * (int(lanes[1]) if lanes else 1)
        return [self._address(name), f"store {type_} {name}, ptr {name}.at, align {_WORD}"]

    def load(self, name: str, is_last: bool) -> list[str]:
        if is_last:
            self._free[self.types[name]].append(self._places[name])
        return [self._address(name), f"{name} = load {self.types[name]}, ptr {name}.at, align {_WORD}"]

    def _address(self, name: str) -> str:
        return f"{name}.at = getelementptr i8, ptr %frame, i64 {self._places[name]}"


def define_in_parts(builder: Builder, linkage: str, name: str, parameters: str) -> None:
    """Ends and defines the builder's current function, which returns a status."""
    whole = builder.function
    parts = list(_parts(flatten_lines(whole.lines)))
    if len(parts) > 1:
        builder.function, builder.known = LlvmFunction(), {}
        _call_parts(builder, whole, parts, name, parameters)
    builder.statement("ret i32 0")
    builder.define(f"{linkage}i32 {name}({parameters})", builder.function.body())


def _call_parts(builder: Builder, whole: LlvmFunction, parts: Sequence[_Part], name: str, parameters: str) -> None:
    frame, last_use = _Frame(builder), {value: number for number, part in enumerate(parts) for value in part.uses}
    lasting = {value: line for value, line in whole.allocations.items() if value in last_use}
    builder.function.allocations = lasting
    reserve = builder.mark()
    builder.function.lines += [line for value in lasting for line in frame.store(value)]
    for number, part in enumerate(parts):
        function = LlvmFunction()
        function.transient = {value: whole.transient[value] for value in part.uses if value in whole.transient}
        function.failures = {status: label for status, label in whole.failures.items() if label in part.uses}
        values = [value for value in part.uses if value.startswith("%") and value not in function.transient]
        function.lines += [
            frame.load(value, last_use[value] == number) for value in values if value not in part.defines
        ]
        function.lines += [f"br label %{part.label}", f"{part.label}:"] * (part.label != "entry")
        kept = (value for value in values if value in part.defines and last_use[value] > number)
        function.lines += [part.text, *map(frame.store, kept), "ret i32 0"]
        builder.define(f"internal i32 {name}.{number}(ptr %frame, {parameters})", function.body())
        builder.forward(builder.emit("i32", 1, f"call i32 {name}.{number}({pointer('%frame')}, {parameters})"))
    reserve.append(f"%frame = alloca [{frame.size} x i8], align {_WORD}")
