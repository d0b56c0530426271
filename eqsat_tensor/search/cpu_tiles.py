"""The finite candidates for a CPU kernel's next step, drawn from what its registers and caches can hold."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.kernels import Kernel
from eqsat_tensor.ir.leaves import INPUT
from eqsat_tensor.ir.shapes import UNPACK
from eqsat_tensor.ir.structured import extents
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.outlining import is_initializer, ops_of
from eqsat_tensor.search.steps import follow_loops
from eqsat_tensor.targets import CpuTarget

_VERSIONS = (1, 48)  # a row count known only at run time gets schedules of its own up to these


class Step(NamedTuple):
    """tile, panels or block (a loop of the root, by `size`), pack (an operand), lanes, version, apart or vectorize."""

    action: str
    which: int = 0
    size: int = 1


class Nest:
    """A kernel as the recipes see it. Loops are the root's, unless they are said to be the main op's."""

    def __init__(self, kernel: Kernel, target: CpuTarget, done: frozenset[str], threaded: bool) -> None:
        self.target, self.done, self.threaded, self.frame = target, done, threaded, Frame(kernel)
        self.root, self.main = kernel.body, self.main_op(kernel.body)
        self.ops = [op for op in ops_of(self.root) if op is self.root or not is_initializer(op)]
        self.sizes = extents(self.root)
        self.parallel_sizes = tuple(self.sizes[loop] for loop in self.root.attrs.maps.parallel)
        self.largest = [ix.bounds(size)[1] for size in self.sizes]
        self.as_root = follow_loops(self.root, {loop: loop for loop in range(len(self.sizes))})[self.main]
        order = self.root.attrs.maps.dims[-1]
        self.lane: int | None = order[-1] if order else None
        self.outer: list[int] = [loop for loop in order[:-1] if self.largest[loop] > 1]
        widest = max(element_bytes(dtype) for op in self.ops for dtype in op.attrs.body.dtypes)
        self.width = target.vector_bytes // max(4, widest)

    @staticmethod
    def main_op(root: Term) -> Term:
        """The kernel's last reduction, or else its root."""
        return next((op for op in reversed(ops_of(root)) if op.attrs.maps.reductions), root)

    def typical(self, loop: int) -> int:
        return self.frame.count(self.sizes[loop])

    def adjacent_loop(self, op: Term, operand: int) -> int | None:
        """The op's loop along which an operand's elements are next to one another."""
        arg = op.args[operand]
        if arg.kind != "tensor":
            return None
        spans = zip(op.attrs.maps.dims[operand], self.frame.view(arg).strides, arg.shape)
        return next((loop for loop, stride, size in spans if stride == 1 and size != 1), None)

    def constant_panel(self) -> tuple[Term, int] | None:
        """The main op's constant operand that varies along the lanes, and its axis along them."""
        for operand, dims in zip(self.main.args[: self.main.attrs.maps.inputs], self.main.attrs.maps.dims):
            axes = [axis for axis, loop in enumerate(dims) if loop is not None and self.as_root.get(loop) == self.lane]
            if axes == [len(dims) - 1] and operand.op is INPUT and self.frame.layout(operand).constant:
                return operand, axes[0]
        return None

    def packed_order(self, operand: int) -> tuple[int, ...]:
        dims = self.main.attrs.maps.dims[operand]
        return tuple(sorted(range(len(dims)), key=lambda axis: self.as_root.get(dims[axis]) == self.lane))


def candidates(nest: Nest, exact: bool) -> Iterator[Step]:
    unpacked = next((term for term in walk([nest.root]) if term.op is UNPACK), None)
    reducing = [op for op in nest.ops if op.attrs.maps.reductions]
    whole = len(nest.root.attrs.maps.parallel) == len(nest.main.attrs.maps.parallel) and nest.main in (
        nest.root,
        *nest.root.args,
    )
    if unpacked is not None:
        yield from _unpacking(nest, unpacked)
    elif len(nest.ops) > 2 or (len(nest.ops) == 2 and (len(reducing) != 1 or nest.main is nest.root or not whole)):
        yield from _rows(nest)
    elif not reducing:
        yield from _elementwise(nest)
    else:
        maps = nest.main.attrs.maps
        reduced = [number for number in range(maps.inputs) if not maps.loops_of(number).isdisjoint(maps.reductions)]
        along = {nest.adjacent_loop(nest.main, number) for number in reduced}
        lanes_adjacent = any(nest.as_root.get(loop) == nest.lane for loop in along if loop is not None)
        across = nest.main.attrs.maps.reductions[-1] in along and not lanes_adjacent
        rows = math.prod(map(nest.typical, nest.outer[-1:]))
        if "across" in nest.done or (across and (not is_contraction(nest.main) or not nest.outer)):
            yield from _across(nest, exact)
            return
        yield from _outer_products(nest)
        if across and not exact and rows <= 2 * nest.width:
            yield from _across(nest, exact)


def _rows(nest: Nest) -> Iterator[Step]:
    """Several ops on the same rows: a few rows at a time, so that what they hand on stays in L1."""
    if len(nest.outer) > 1:
        yield Step("tile", nest.outer[0], 1)
    elif nest.outer and "rows" not in nest.done and nest.largest[nest.outer[0]] > 8:
        yield from (Step("block", nest.outer[0], rows) for rows in (8, 4))
    yield Step("apart")


def _unpacking(nest: Nest, unpacked: Term) -> Iterator[Step]:
    """Down to single tiles, which are plain slices. Tall tiles are first cut thinner, to write few rows at once."""
    operand = next((n for n, arg in enumerate(nest.root.args) if arg is unpacked), None)
    tiles = dict(zip(unpacked.attrs.axes, unpacked.attrs.tiles))
    for axis, loop in enumerate(() if operand is None else nest.root.attrs.maps.dims[operand]):
        size = tiles.get(axis, 1)
        if loop is not None and isinstance(size, int) and nest.largest[loop] > size:
            if loop == nest.lane and nest.outer and nest.largest[nest.outer[-1]] > 4:
                yield Step("block", nest.outer[-1], 4)
            yield Step("block", loop, size)
            break
    yield Step("apart")


def _elementwise(nest: Nest) -> Iterator[Step]:
    root, lane, width = nest.root, nest.lane, nest.width
    if lane is None:
        return
    along = (
        nest.adjacent_loop(root, number)
        for number in range(root.attrs.maps.inputs)
        if lane in root.attrs.maps.dims[number]
    )
    turned = next((loop for loop in along if loop in nest.outer), None)
    length = nest.largest[lane]
    light = len(root.attrs.body.operations) <= 4 and not any(
        s.attrs.name in ("exp", "erf", "tanh") for s in root.attrs.body.operations
    )
    most = width * (8 if light else 4)
    others = [loop for loop in nest.outer if loop != turned]
    if turned is not None and not others:
        pair = (lane, turned)
        if all(nest.largest[loop] <= (4 if loop == lane else 1) * width for loop in pair):
            yield Step("vectorize")
        line = 64 // element_bytes(root.args[-1].dtype)
        if nest.largest[lane] > 4 * width:
            yield Step("tile", lane, max(line, width))
        if nest.largest[turned] > width and (nest.largest[lane] <= 4 * width or nest.largest[turned] <= 8 * line):
            yield Step("tile", turned, width)
        if all(nest.largest[loop] > 8 * line for loop in pair):
            yield from (Step("block", turned, size) for size in (line, 4 * line))
    elif others and (len(others) > 1 or turned is not None or length > most or not isinstance(nest.sizes[lane], int)):
        if nest.threaded and len(others) == 1 and nest.typical(others[0]) >= 64:
            yield Step("block", others[0], 16)
        yield Step("tile", others[0], 1)
    elif others:
        rows = max(1, int(4 * width // max(length, width)))
        yield Step("vectorize") if nest.largest[others[0]] <= rows else Step("tile", others[0], rows)
    elif length <= most:
        yield Step("vectorize")
        if not isinstance(nest.sizes[lane], int) and length > width:
            yield Step("tile", lane, width)
    else:
        if nest.threaded and nest.typical(lane) >= 1 << 15:
            yield Step("block", lane, 1 << 12)
        yield from (Step("tile", lane, size) for size in (4 * width, 2 * width)[: 1 if light else 2])


def _across(nest: Nest, exact: bool) -> Iterator[Step]:
    """A reduction along adjacent elements: a few results at a time, each from whole vectors."""
    width, reduced = nest.width, nest.main.attrs.maps.reductions[-1]
    length = extents(nest.main)[reduced]
    budget = nest.target.vector_registers * 3 // 4
    loops = [loop for loop in (*nest.outer, nest.lane) if loop is not None and nest.largest[loop] > 1]
    held = math.prod(nest.largest[loop] for loop in loops)
    if held <= (budget + 2 if len(loops) > 1 else 8):
        if isinstance(length, int) and length >= 4 * width and not exact:
            yield from (
                Step("lanes", 0, lanes) for lanes in dict.fromkeys((width * max(1, min(4, int(4 // held))), width))
            )
        if not exact or (nest.main.attrs.body.combiners or [("", 0)])[0][0] not in ("addf", "mulf", ""):
            yield Step("vectorize", 0, 8 * width if isinstance(length, int) else 4 * width)
        yield Step("vectorize")
    elif len(loops) > 2:
        yield Step("tile", loops[0], 1)
    elif len(loops) == 2 and is_contraction(nest.main):
        rows = nest.largest[loops[0]]
        if nest.largest[loops[1]] > 4:
            yield from (
                Step("block", loops[1], n)
                for n in dict.fromkeys((int(min(4, max(1, budget // min(rows, budget)))), 3))
                if f"block{loops[1]}" not in nest.done
            )
        else:
            yield Step("tile", loops[0], int(budget // nest.largest[loops[1]]))
    else:
        yield Step("tile", loops[0], 1 if len(loops) == 2 else 4)


def _row_counts(rows: float, most: int) -> list[int]:
    """The tallest tile that the registers hold, and a lower one if that leaves a fuller remainder."""
    if not math.isfinite(rows) or rows % most == 0 or rows % most >= most * 0.6 or rows > 40 * most:
        return [most]
    fuller = max(range(most * 2 // 3, most), key=lambda size: (rows % size or size) + size / 4, default=most)
    return list(dict.fromkeys((most, max(1, fuller))))


def _outer_products(nest: Nest) -> Iterator[Step]:
    """Lanes run along the result's last axis; each step of the reduction adds one outer product to the registers."""
    main, lane, width, registers = nest.main, nest.lane, nest.width, nest.target.vector_registers
    if lane is None:
        yield Step("vectorize")
        return
    maps = main.attrs.maps
    uses = [{nest.as_root.get(loop) for loop in maps.loops_of(number)} for number in range(maps.inputs)]
    panels = [number for number, loops in enumerate(uses) if lane in loops and main.args[number].op is INPUT]
    sharing = [loop for loop in nest.outer if not any(loop in uses[number] for number in panels)]
    row = sharing[-1] if sharing else None
    batches = [loop for loop in nest.outer if loop not in sharing]
    if batches:
        yield Step("tile", batches[0], 1)
        return
    rows = 1.0 if row is None else nest.largest[row]
    if row is not None and rows > 4 * _VERSIONS[-1] and nest.root.kind == "tensor":
        fewest = ix.bounds(nest.sizes[row])[0]
        for most in (most for most in _VERSIONS if fewest <= most and f"version{most}" not in nest.done):
            yield Step("version", row, most)
            return

    def tallest(vectors: int) -> int:
        return max(1, min(14, (registers - vectors - 1) // vectors))

    vectors = math.ceil(min(nest.largest[lane], 1 << 30) / width)
    widths = [2, 3] if registers < 32 else [4, 3, 2]
    if rows < tallest(widths[0]):
        widths = [max(n for n in range(1, 9) if n * (rows + (rows > 1)) + 1 <= registers), widths[0]]
    elif rows <= tallest(1):
        widths = [*widths, *(n for n in (1,) if rows > tallest(2))]
    depth = math.prod(nest.frame.count(extents(main)[loop]) for loop in maps.reductions)
    itemsize = element_bytes(main.args[panels[0]].dtype) if panels else 4
    if vectors > max(widths) or (vectors > widths[0] and rows > tallest(vectors) and vectors not in widths):
        for action in ("panels", "tile")[nest.constant_panel() is None :]:
            yield from (Step(action, lane, n * width) for n in dict.fromkeys(widths) if n < vectors)
        if len(sharing) > 1:
            yield Step("tile", sharing[0], 1)
        elif row is not None and rows > 14 and depth * nest.typical(lane) * itemsize <= nest.target.l1_bytes:
            yield Step("tile", row, tallest(widths[0]))
        elif row is not None and f"block{row}" not in nest.done:
            height = nest.target.l2_bytes // 2 // max(1, depth * itemsize) // 12 * 12
            if 96 <= height < nest.typical(row) / 1.5:
                yield Step("block", row, height)
    else:
        reused = rows > tallest(vectors) or len(sharing) > 1
        for number in panels:
            scattered = nest.frame.view(main.args[number]).strides != _dense(nest.frame.shape(main.args[number]))
            turned = nest.as_root.get(nest.adjacent_loop(main, number)) != lane and nest.largest[lane] > 1  # type: ignore[arg-type]
            if (turned or (scattered and reused)) and f"pack{number}" not in nest.done and maps.is_projection(number):
                yield Step("pack", number)
        if len(sharing) > 1:
            yield Step("tile", sharing[0], 1)
        elif row is not None and rows > tallest(vectors):
            yield from (Step("tile", row, size) for size in _row_counts(rows, tallest(vectors)))
        else:
            yield Step("vectorize")
        return
    yield from _depth_blocks(nest, depth, itemsize, rows <= 2 * tallest(widths[-1]))


def _depth_blocks(nest: Nest, depth: int, itemsize: int, skinny: bool) -> Iterator[Step]:
    """Cuts a long reduction so that a panel stays in L1; or, if it is used once, so that a few rows of it stream by."""
    main, lane = nest.main, nest.lane
    reduced = main.attrs.maps.reductions
    if len(reduced) != 1 or f"block{reduced[0]}" in nest.done or lane is None:
        return
    if nest.threaded:  # a reduction's blocks are serial, so each thread first takes its own columns
        share = math.ceil(nest.typical(lane) / nest.target.threads / (2 * nest.width)) * 2 * nest.width
        if isinstance(nest.sizes[lane], int) and 8 * nest.width <= share < nest.typical(lane):
            yield Step("block", lane, share)
        return
    longest = max(
        256, nest.target.l1_bytes // (itemsize * nest.width * (4 if nest.target.vector_registers < 32 else 8))
    )
    sizes = [math.ceil(depth / math.ceil(depth / longest))] if depth >= 2.5 * longest else []
    streamed = skinny and depth * nest.typical(lane) * itemsize > nest.target.l2_bytes // 2
    sizes += [size for size in (8, 16) if streamed and depth >= 4 * size]
    if main is nest.root:
        yield from (Step("block", reduced[0], size) for size in sizes)
    elif sizes:
        yield Step("apart")


def _dense(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
