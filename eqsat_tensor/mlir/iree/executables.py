"""One of IREE's executables, and the dispatch that runs it. IREE's own ops are written in generic form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.mlir.spelling import symbol_text
from eqsat_tensor.mlir.tree import (
    DYNAMIC,
    Attribute,
    BasicBlock,
    FunctionType,
    Ints,
    MlirType,
    Number,
    Operation,
    Raw,
    ShapedType,
    Value,
    make,
)
from eqsat_tensor.mlir.verify import static

# The code is tiled and vectorized already, so IREE is asked only for the passes that come after.
_PASSES = "iree-codegen-llvmcpu-bufferization-pipeline,iree-codegen-llvmcpu-vector-lowering-pipeline"
_PIPELINE = Raw(f'#iree_codegen.translation_info<pipeline = #iree_codegen.pass_pipeline<"{_PASSES}">>')
_DISPATCH = "iree_tensor_ext.dispatch"
WINDOW = ("static_offsets", "static_sizes", "static_strides")
Entries: TypeAlias = Sequence[int | Value]


def is_a(kind: str, value: Value) -> bool:
    return isinstance(value.type, ShapedType) and value.type.kind == kind


def append(block: BasicBlock, op: Operation) -> Value:
    block.operations.append(op)
    return op.results[0]


def index_constant(block: BasicBlock, number: int) -> Value:
    return append(block, make("arith.constant", results=["index"], attributes={"value": Number(str(number), "index")}))


def mixed(op: Operation, keys: Sequence[str], groups: Sequence[Sequence[Value]]) -> list[Entries]:
    """Each of the op's `static_*` lists, with its operands in their places."""
    return [
        [next(given) if n == DYNAMIC else n for n in static(op, key)] for key, given in zip(keys, map(iter, groups))
    ]


def _generic(
    name: str,
    operands: Sequence[Value] = (),
    results: Sequence[MlirType] = (),
    body: BasicBlock | None = None,
    **properties: Attribute,
) -> Operation:
    regions = [] if body is None else [[body]]
    return Operation(name, list(operands), list(map(Value, results)), properties, regions, None, tuple(properties))


def _listed(entries: Entries) -> tuple[list[Value], Ints]:
    listed = Ints(tuple(DYNAMIC if isinstance(entry, Value) else entry for entry in entries))
    return [entry for entry in entries if isinstance(entry, Value)], listed


class Binding:
    """A tensor of the host's, as the executable sees it. `sizes` are the dynamic ones."""

    def __init__(self, handle: Value, of: ShapedType, sizes: Sequence[Value]) -> None:
        self.handle, self.type, self.sizes = handle, of, sizes
        dynamic = iter(sizes)
        shape = [next(dynamic) if size is None else size for size in of.shape]
        self.whole: list[Entries] = [[0] * len(shape), shape, [1] * len(shape)]

    def _access(self, name: str, stored: list[Value], window: Sequence[Entries]) -> Operation:
        dynamic, listed = zip(*map(_listed, window))
        groups = [*[stored] * len(stored), [self.handle], self.sizes, *dynamic]
        lists = dict(zip(WINDOW, listed), operandSegmentSizes=Ints(tuple(map(len, groups)), "i32"))
        op = _generic(f"{_DISPATCH}.tensor.{name}", [value for group in groups for value in group])
        return replace(op, attributes=lists, properties=tuple(lists))

    def load(self, result: Value | None = None, window: Sequence[Entries] = ()) -> Operation:
        """A `window` is offsets, sizes and strides."""
        return replace(self._access("load", [], window or self.whole), results=[result or Value(self.type)])

    def store(self, value: Value, window: Sequence[Entries] = ()) -> Operation:
        return self._access("store", [value], window or self.whole)


class Executable:
    """Its `body`, and the operands that `host` gives it. Values in `recomputed` are not passed, but computed again."""

    def __init__(self, name: str, host: BasicBlock, recomputed: Mapping[Value, Operation]) -> None:
        self.name, self.host, self.recomputed = name, host, recomputed
        self.body = BasicBlock()
        self.workgroups = index_constant(host, 1)  # how many run the body
        self._inner: dict[Value, Value] = {}
        self._operands: list[Value] = []
        self._sizes: dict[Value, list[Value]] = {}  # the dynamic ones of each tensor among the operands
        self._updated: list[int] = []  # the operands that it writes

    def _argument(self, outer: Value, of: MlirType) -> Value:
        self._operands.append(outer)
        self.body.arguments.append(Value(of))
        return self.body.arguments[-1]

    def value(self, outer: Value) -> Value:
        """A value of the host's, in the body."""
        if outer in self._inner:
            return self._inner[outer]
        if outer in self.recomputed:
            self.copy(self.recomputed[outer], {})
        elif is_a("tensor", outer):
            self._inner[outer] = append(self.body, self._bind(outer, "readonly").load())
        elif isinstance(outer.type, ShapedType):
            raise UnsupportedError(f"IREE cannot pass a {outer.type} to a dispatch")
        else:
            self._inner[outer] = self._argument(outer, outer.type)
        return self._inner[outer]

    def copy(self, op: Operation, given: Mapping[int, Value]) -> Operation:
        """Adds an op of the host's to the body. `given` replaces operands by their numbers."""
        operands = [given.get(number) or self.value(value) for number, value in enumerate(op.operands)]
        for value in op.captures():
            self.value(value)
        copy = op.clone(self._inner)
        copy.operands = operands
        self.body.operations.append(copy)
        return copy

    def know(self, outer: Value, inner: Value) -> None:
        self._inner[outer] = inner

    @cached_property
    def workgroup(self) -> Value:
        """The number of the one that runs the body."""
        number = _generic("flow.dispatch.workgroup.id", [], ["index"], dimension=Number("0", "index"))
        self.know(number.results[0], append(self.body, number))
        return number.results[0]

    def _bind(self, tensor: Value, access: str) -> Binding:
        assert isinstance(tensor.type, ShapedType)
        if tensor not in self._sizes:
            axes = [index_constant(self.host, axis) for axis, size in enumerate(tensor.type.shape) if size is None]
            self._sizes[tensor] = [append(self.host, make("tensor.dim", tensor, n, results=["index"])) for n in axes]
        sizes = list(map(self.value, self._sizes[tensor]))
        handle = self._argument(tensor, f"!{_DISPATCH}.tensor<{access}:{tensor.type}>")
        if sizes:
            handle = append(self.body, _generic("flow.dispatch.tie_shape", [handle, *sizes], [handle.type]))
        return Binding(handle, tensor.type, sizes)

    def update(self, tensor: Value) -> Binding:
        """The dispatch gets one more result: this tensor, as the body leaves it."""
        buffer = self._bind(tensor, "readwrite")
        self._updated.append(len(self._operands) - 1)
        return buffer

    def definition(self) -> Operation:
        name, body = self.name, BasicBlock(self.body.arguments, [*self.body.operations, make("func.return", [])])
        signature = FunctionType(tuple(value.type for value in body.arguments), ())
        header: dict[str, Attribute] = {"sym_name": name, "function_type": signature, "translation_info": _PIPELINE}
        module = _generic("builtin.module", body=BasicBlock([], [make("func.func", attributes=header, regions=[body])]))
        counting = BasicBlock([Value("index")])
        counting.operations.append(_generic("flow.return", [*counting.arguments, *[index_constant(counting, 1)] * 2]))
        export = _generic("flow.executable.export", body=counting, function_ref=Raw(symbol_text(name)), sym_name=name)
        parts = BasicBlock([], [export, module, _generic("flow.executable_end")])
        return _generic("flow.executable", body=parts, sym_name=name, sym_visibility="private")

    def dispatch(self) -> Operation:
        updated, symbol = [self._operands[number] for number in self._updated], symbol_text(self.name)
        groups = [
            [self.workgroups],
            self._operands,
            *([size for value in each for size in self._sizes.get(value, ())] for each in (self._operands, updated)),
        ]
        return _generic(
            "flow.dispatch",
            [value for group in groups for value in group],
            [value.type for value in updated],
            entry_points=(Raw(f"{symbol}::{symbol}"),),
            operandSegmentSizes=Ints(tuple(map(len, groups)), "i32"),
            tied_operands=tuple(Number(str(number), "index") for number in self._updated),
        )
