"""MLIR text as plain data, in the shape of MLIR's generic form.

Operands and attributes have the order and the names of MLIR 22's generic form, with three conveniences:
`operandSegmentSizes` is `Operation.segments`, `iterator_types` holds plain strings, and a named linalg op may leave
out its region. Aliases are expanded. A type or attribute that has no class here is kept as text.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

DYNAMIC = -(2**63)
"""Stands in a `static_*` list for an entry that an operand gives."""


@dataclass(frozen=True)
class ShapedType:
    """A ranked type; `None` in `shape` is `?`, and `extra` is the text of an encoding, layout or memory space."""

    kind: str  # "tensor", "vector", "memref" or "!xegpu.tensor_desc"
    shape: tuple[int | None, ...]
    element: MlirType
    extra: str = ""
    scalable: tuple[int, ...] = ()  # positions of the sizes written in brackets

    @cached_property
    def text(self) -> str:
        sizes = "".join(
            "?x" if size is None else f"[{size}]x" if axis in self.scalable else f"{size}x"
            for axis, size in enumerate(self.shape)
        )
        return f"{self.kind}<{sizes}{self.element}{', ' if self.extra else ''}{self.extra}>"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class FunctionType:
    inputs: tuple[MlirType, ...]
    results: tuple[MlirType, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.inputs))}) -> {result_list(self.results)}"


MlirType: TypeAlias = str | ShapedType | FunctionType
"""Scalar and unknown types are their text: `"f32"`, `"index"`, `"!llvm.ptr"`, `"tensor<*xf32>"`."""


def result_list(types: Sequence[MlirType]) -> str:
    if len(types) == 1 and not isinstance(types[0], FunctionType):
        return str(types[0])
    return f"({', '.join(map(str, types))})"


def element_type(of: MlirType) -> MlirType:
    return of.element if isinstance(of, ShapedType) else of


@dataclass(frozen=True)
class Raw:
    """An attribute kept as text: `#vector.kind<add>`, `@callee`, `f32`, `unit`."""

    text: str


UNIT = Raw("unit")


@dataclass(frozen=True)
class Number:
    """A literal with its type: `Number("1.5", "f32")`, `Number("0xFF800000", "f32")`, `Number("3", "index")`."""

    text: str
    type: MlirType


@dataclass(frozen=True)
class Ints:
    """`array<i64: 1, 2>`."""

    values: tuple[int, ...]
    type: str = "i64"


@dataclass(frozen=True, eq=False)
class Dense:
    """`dense<...> : type`. The literal is `source[start:end]`, so that reading it copies no weights."""

    type: MlirType
    source: str = field(repr=False)
    start: int = 0
    end: int | None = None

    @property
    def literal(self) -> str:
        return self.source[self.start : self.end]


@dataclass(frozen=True)
class Resource:
    """`dense_resource<key> : type`."""

    key: str
    type: MlirType


AffineExpr: TypeAlias = "int | str | tuple[str, AffineExpr, AffineExpr]"
"""A constant, `"d0"`, `"s1"`, or `(operator, left, right)` with `+`, `*`, `floordiv`, `ceildiv` or `mod`."""


@dataclass(frozen=True)
class AffineMap:
    dims: int
    symbols: int
    results: tuple[AffineExpr, ...]


Attribute: TypeAlias = (
    "bool | int | str | Raw | Number | Ints | Dense | Resource | AffineMap | FunctionType"
    " | tuple[Attribute, ...] | dict[str, Attribute]"
)
"""An `int` is an `i64` attribute, a `str` a string, a tuple `[...]`, and a dict `{...}`."""


@dataclass(eq=False, slots=True)
class Value:
    """An SSA value. `name` has no `%` and is a wish: the printer keeps names apart, and numbers unnamed values."""

    type: MlirType
    name: str = ""
    location: str = ""


@dataclass(eq=False, slots=True)
class BasicBlock:
    arguments: list[Value] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    label: str = ""


Region: TypeAlias = list[BasicBlock]


@dataclass(eq=False, slots=True)
class Operation:
    """One op. Terminators are always present in its regions, even where the custom form leaves them out."""

    name: str
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    segments: tuple[int, ...] | None = None  # operands in each group; None for an op that only the generic form fits
    properties: tuple[str, ...] = ()  # the attributes that were written as `<{...}>`
    successors: tuple[str, ...] = ()
    location: str = ""  # `loc(...)`, with its aliases unexpanded
    start: int = -1  # where the op stands in the source text
    end: int = -1

    def groups(self) -> list[list[Value]]:
        """The operands by declared group; an absent optional operand is an empty group."""
        groups, at = [], 0
        for count in self.segments or ():
            groups.append(self.operands[at : at + count])
            at += count
        return groups

    @property
    def body(self) -> BasicBlock:
        return self.regions[0][0]

    def walk(self) -> Iterator[Operation]:
        """This op and every op inside it, in the order of the text."""
        pending = [self]
        while pending:
            operation = pending.pop()
            yield operation
            for region in reversed(operation.regions):
                for block in reversed(region):
                    pending.extend(reversed(block.operations))

    def captures(self) -> list[Value]:
        """The values that the regions use and do not define, in order of first use."""
        inner = list(self.walk())
        defined = {value for op in inner for value in op.results}
        defined.update(value for op in inner for region in op.regions for block in region for value in block.arguments)
        return list({value: None for op in inner[1:] for value in op.operands if value not in defined})

    def clone(self, values: dict[Value, Value]) -> Operation:
        """A deep copy that uses `values[v]` for each `v` found there; the copy's own values are added to `values`."""
        for op in self.walk():
            arguments = [value for region in op.regions for block in region for value in block.arguments]
            values.update((old, Value(old.type, old.name, old.location)) for old in (*op.results, *arguments))
        return self._copy(values)

    def _copy(self, values: dict[Value, Value]) -> Operation:
        regions = [
            [
                BasicBlock(
                    [values[v] for v in block.arguments], [op._copy(values) for op in block.operations], block.label
                )
                for block in region
            ]
            for region in self.regions
        ]
        operands, results = [values.get(v, v) for v in self.operands], [values[v] for v in self.results]
        rest = self.segments, self.properties, self.successors, self.location, self.start, self.end
        return Operation(self.name, operands, results, dict(self.attributes), regions, *rest)


def make(
    name: str,
    *groups: Value | Sequence[Value] | None,
    results: Sequence[MlirType] = (),
    attributes: Mapping[str, Attribute] | None = None,
    regions: Sequence[BasicBlock | None] = (),
) -> Operation:
    """An op from one argument per operand group (`None` if absent) and one block per region (`None` if empty)."""
    lists = [[] if group is None else [group] if isinstance(group, Value) else group for group in groups]
    return Operation(
        name,
        [value for group in lists for value in group],
        [Value(result) for result in results],
        dict(attributes or {}),
        [[] if block is None else [block] for block in regions],
        tuple(map(len, lists)),
    )


# A pickle of release 0.1.0 that holds an unmodelled op names these classes.
globals().update(Block=BasicBlock, Shaped=ShapedType)
