"""Buffers for the temporaries of a loop nest. IREE would put them on a stack that is too small for a packed panel."""

from __future__ import annotations

import math

from eqsat_tensor.mlir.control_forms import FORALL_BOUNDS
from eqsat_tensor.mlir.iree.executables import Entries, Executable, append, index_constant, mixed
from eqsat_tensor.mlir.tree import AffineExpr, AffineMap, BasicBlock, Operation, ShapedType, Value, make

_MOST_ELEMENTS_ON_THE_STACK = 512


class _NoBound(Exception):
    """A size depends on data, or neither rises nor falls with a loop."""


def _slopes(expression: AffineExpr, variable: str) -> set[int]:
    """1 where the expression rises with the variable and -1 where it falls; both, if that is not known."""
    if not isinstance(expression, tuple):
        return {1} if expression == variable else set()
    operator, left, right = expression
    found = _slopes(left, variable) | _slopes(right, variable)
    if operator == "+" or not found:
        return found
    factor = right if isinstance(right, int) else left if operator == "*" else None
    if operator == "mod" or not isinstance(factor, int):
        return {1, -1}
    return {slope if factor > 0 else -slope for slope in found}


def ranges_of(loop: Operation, host: BasicBlock) -> list[tuple[Value, ...]]:
    """The start, stop and step of each of its variables."""
    columns = (
        [[value] for value in loop.operands[:3]]
        if loop.name == "scf.for"
        else mixed(loop, FORALL_BOUNDS, loop.groups())
    )
    return [tuple(n if isinstance(n, Value) else index_constant(host, n) for n in each) for each in zip(*columns)]


class _Bounds:
    """Computes, on the host, how large and how small the indices inside a loop nest get."""

    def __init__(self, nest: Operation, host: BasicBlock) -> None:
        self.host = host
        self.producers = {value: op for op in nest.walk() for value in op.results}
        self.loops = {value: op for op in nest.walk() for region in op.regions for b in region for value in b.arguments}

    def _varies(self, value: Value) -> bool:
        op = self.producers.get(value)
        return value in self.loops or (op is not None and any(map(self._varies, op.operands)))

    def extreme(self, value: Value, direction: int) -> Value:
        """At least the value if `direction` is 1, and at most if it is -1."""
        if (loop := self.loops.get(value)) is not None:
            if loop.name not in ("scf.for", "scf.forall"):
                raise _NoBound
            ranges = dict(zip(loop.body.arguments, ranges_of(loop, self.host)))
            if value not in ranges:
                raise _NoBound
            return self.extreme(ranges[value][direction > 0], direction)
        if (op := self.producers.get(value)) is None:
            return value
        if op.regions or not op.name.startswith(("affine.", "arith.", "tensor.dim")):
            raise _NoBound
        copy = op.clone({})
        copy.operands = [self.extreme(v, direction * self._slope(op, number)) for number, v in enumerate(op.operands)]
        return append(self.host, copy)

    def _slope(self, op: Operation, operand: int) -> int:
        if not self._varies(op.operands[operand]):
            return 1
        applied = op.attributes.get("map")
        if not isinstance(applied, AffineMap):
            raise _NoBound
        variable = f"d{operand}" if operand < applied.dims else f"s{operand - applied.dims}"
        slopes = set().union(*(_slopes(result, variable) for result in applied.results))
        if len(slopes) > 1:
            raise _NoBound
        return max(slopes, default=1)


def at_least_zero(block: BasicBlock, size: Value) -> Value:
    """A size in a loop that never runs, or that loop's length, may come out negative."""
    return append(block, make("arith.maxsi", size, index_constant(block, 0), results=["index"]))


def _is_large(op: Operation) -> bool:
    of = op.results[0].type if op.name == "tensor.empty" else None
    return isinstance(of, ShapedType) and math.prod(n or math.inf for n in of.shape) > _MOST_ELEMENTS_ON_THE_STACK


def give_buffers(nest: Operation, executable: Executable) -> None:
    """Makes each large `tensor.empty` in the nest a part of a tensor of the host's. Each workgroup has its own part."""
    host, bounds = executable.host, _Bounds(nest, executable.host)
    blocks = [block for op in nest.walk() for region in op.regions for block in region]
    large = [(block, op) for block in blocks for op in block.operations if _is_large(op)]
    for block, op in large:
        (result,), dynamic = op.results, iter(op.operands)
        assert isinstance(result.type, ShapedType)
        try:
            largest = [at_least_zero(host, bounds.extreme(size, 1)) for size in op.operands]
        except _NoBound:
            continue
        of = ShapedType("tensor", (None, *result.type.shape), result.type.element)
        buffer = executable.update(append(host, make("tensor.empty", [executable.workgroups, *largest], results=[of])))
        for value in (buffer.handle, *buffer.sizes):
            executable.know(value, value)
        sizes = [next(dynamic) if size is None else size for size in result.type.shape]
        window: list[Entries] = [[executable.workgroup, *[0] * len(sizes)], [1, *sizes], [1] * len(of.shape)]
        block.operations[block.operations.index(op)] = buffer.load(result, window)
