"""What a CPU core issues for an op on vectors or scalars."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from eqsat_tensor.cost.cpu_bodies import arithmetic
from eqsat_tensor.cost.footprint import LINE
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.lanes import is_short_row, is_sparse_run
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import element_bytes, flatten
from eqsat_tensor.ops.addressing import access_maps, row_loop, varying_loops
from eqsat_tensor.ops.body import body_weight
from eqsat_tensor.ops.control import CARRIED
from eqsat_tensor.ops.leaves import INDEX_VALUE, INPUT, TRUTH
from eqsat_tensor.ops.memory import LOAD, MEMORY_READ, MEMORY_WRITE, OPAQUE, STORE
from eqsat_tensor.ops.scalar_functions import weight
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import COLLAPSE, EXPAND
from eqsat_tensor.ops.slices import EXTRACT, EXTRACT_SLICE, INSERT, INSERT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED, Maps, extents
from eqsat_tensor.ops.transfers import CREATE_MASK, READ, WRITE, mask_of
from eqsat_tensor.programs.selections import selects_among_lanes
from eqsat_tensor.targets import CpuTarget

_LATENCY = 4.0  # of a floating-point add or multiply-add
_STALL_CYCLES = 0.25
_ISSUE_WIDTH = 4.5
_SCALAR_INSTRUCTIONS = 2  # an address or an operand, and the op itself
_LOOKUP_INSTRUCTIONS = 6  # to count an index from the end, check it, and make an address of it
_SHUFFLED_SHARE = 0.25  # most slices and reshapes of vectors only rename registers
_SEARCHED_SHARE = 0.2  # of a row's tiles: those that hold a better element than any before them
_SEARCH_SLOTS = 6, 60  # to find that element: for each register, and for each row


@dataclass
class Slots:
    """Instructions of straight-line code by unit, and the longest chain through a carried value."""

    arithmetic: float = 0.0
    loads: float = 0.0
    stores: float = 0.0
    shuffles: float = 0.0
    scalar: float = 0.0
    chain: float = 0.0
    stalls: float = 0.0  # accesses that take two cache lines, or a mask that the processor lacks

    def cycles(self, target: CpuTarget, looping: bool = False) -> float:
        total = self.arithmetic + self.loads + self.stores + self.shuffles + self.scalar + 2 * looping
        busy = (self.arithmetic / target.fma_units, self.loads / 2, self.stores, self.shuffles, total / _ISSUE_WIDTH)
        return max(*busy, self.chain * looping) + 0.03 * total + _STALL_CYCLES * self.stalls


def _lanes(dtype: str, target: CpuTarget) -> int:
    return target.vector_bytes // max(element_bytes(dtype), 4 if "f" in dtype else 1)


def pieces(shape: tuple[int, ...], dtype: str, target: CpuTarget) -> int:
    """A vector is held as rows of native-width pieces along its last axis."""
    return math.prod(shape[:-1]) * math.ceil(shape[-1] / _lanes(dtype, target)) if shape else 1


def _transfer(term: Term, frame: Frame, target: CpuTarget, slots: Slots) -> None:
    whole, mask = term.args[term.op is WRITE], mask_of(term)
    shape = tuple(map(frame.count, term.attrs.shape))
    axis = term.attrs.axes[-1] if shape else None
    adjacent = axis is None or shape[-1] == 1 or frame.view(whole).strides[axis] == 1
    strides = [0 if each is None else frame.view(whole).strides[each] for each in term.attrs.axes]
    if mask is None and is_short_row(shape, _lanes(whole.dtype, target)) and strides[-2:] == [shape[-1], 1]:
        shape = (*shape[:-2], shape[-2] * shape[-1])
    count: float = pieces(shape, whole.dtype, target) if adjacent else math.prod(shape)
    if term.op is READ and not adjacent and is_sparse_run(shape[-1], strides[-1], _lanes(whole.dtype, target)):
        count = pieces(shape, whole.dtype, target) * strides[-1]
    rows = math.prod(shape[:-1])
    slots.shuffles += 0 if adjacent else count
    if "f16" in whole.dtype:
        slots.arithmetic += count * (1 if term.op is READ else 4)
    limits = mask.attrs.limits if mask is not None and mask.op is CREATE_MASK else ()
    moving = [not isinstance(limit, int) for limit in limits]
    if (mask is not None and (not limits or any(moving[:-1]))) or not all(term.attrs.in_bounds):
        slots.scalar += rows
    if shape and shape[-1] > 1 and adjacent:
        native_masks = target.isa == "avx512"
        if (mask is not None and (not limits or moving[-1])) or not term.attrs.in_bounds[-1]:
            slots.scalar += count / 2
            slots.stalls += count * (not native_masks)
            count *= 1.2 if native_masks else 2 if term.op is READ else 4
        elif not native_masks:  # a partial piece is moved as narrower whole ones
            live = frame.count(min(limits[-1], shape[-1])) if limits else shape[-1]
            extra = rows * max(0, (live % _lanes(whole.dtype, target)).bit_count() - 1)
            count, slots.shuffles = count + extra, slots.shuffles + extra
    if term.op is READ:
        slots.loads += count
        if adjacent and shape and frame.is_unaligned(whole):
            slots.stalls += rows * (shape[-1] - 1) * element_bytes(whole.dtype) / LINE
    else:
        slots.stores += count


def _structured(term: Term, frame: Frame, target: CpuTarget, slots: Slots) -> None:
    if term.args[-1].kind != "vector":
        return
    maps, body, sizes = term.attrs.maps, term.attrs.body, [frame.count(size) for size in extents(term)]
    if selects_among_lanes(term.attrs, sizes):
        return _selection(term, sizes, target, slots)
    dtypes = body.lane_dtypes
    lanes = min(_lanes(dtype, target) for dtype in dtypes if dtype != "i1" or len(set(dtypes)) == 1)
    along = maps.dims[-1][-1] if maps.dims[-1] else None
    inputs = access_maps(term.attrs).dims[: maps.inputs]
    last = [dims[-1] for dims in inputs if dims and dims[-1] is not None and sizes[dims[-1]] > 1]
    across = next((loop for loop in last if loop in maps.reductions), None)
    horizontal = (
        across is not None
        and (along is None or along not in last)
        and (body.relaxed or "f" not in body.dtypes[-1] or _orderless(term))
    )
    if horizontal:
        along = across
    registers = [math.ceil(size / lanes) if loop == along else size for loop, size in enumerate(sizes)]
    if not maps.reductions and not body.lookups and is_short_row(shape := frame.shape(term.args[-1]), lanes):
        count = math.prod(shape[:-2]) * math.ceil(shape[-2] * shape[-1] / lanes)
        slots.shuffles += count * sum(0 < len(dims) < maps.rank for dims in inputs)
        slots.arithmetic += count * body_weight(body, body.relaxed)
    else:
        slots.arithmetic += arithmetic(maps, body, registers, target, body.relaxed)
    for lookup in body.lookups:
        _lookup(maps, lookup, sizes, along, lanes, slots)
    if horizontal and along is not None:
        results, steps = math.prod(sizes[loop] for loop in maps.parallel), math.log2(min(lanes, sizes[along]))
        slots.shuffles += results * (steps + 1)
        slots.arithmetic += results * steps * weight(body.combiners[0][0] if body.combiners else "addf")
    for operand, dims in zip(term.args[: maps.inputs], maps.dims):
        if along is not None and sizes[along] > 1 and along in dims[:-1] and frame.shape(operand)[-1] > 1:
            whole = max(pieces(frame.shape(operand), operand.dtype, target), min(lanes, sizes[along]))
            slots.shuffles += whole * math.log2(lanes) * 0.7
        elif along not in dims and operand.op is READ:  # a broadcast load for each element
            slots.loads += math.prod(frame.shape(operand)) - pieces(frame.shape(operand), operand.dtype, target)
    if any(map(_may_be_carried, term.args[maps.inputs :])):
        depth = 1 if horizontal else math.prod(sizes[loop] for loop in maps.reductions)
        slots.chain = max(slots.chain, _LATENCY * depth)


def _may_be_carried(total: Term) -> bool:
    """Whether an accumulator is a loop's value, or a parameter that a loop may give one; in registers or in memory."""
    is_in_place = total.op is READ and all(isinstance(at, int) for at in total.attrs.indices)
    return (total.args[0] if is_in_place else total).op in (CARRIED, INPUT)


def _lookup(maps: Maps, lookup: Term, sizes: list[int], along: int | None, lanes: int, slots: Slots) -> None:
    """A row is checked once and loaded by whole registers. Other elements are loaded and inserted one by one."""
    loops = varying_loops(maps, lookup)
    elements = math.prod(sizes[loop] for loop in loops)
    if along is not None and along == row_loop(maps, lookup):
        rows = elements // max(1, sizes[along])
        slots.loads += rows * math.ceil(sizes[along] / lanes)
        slots.scalar += rows * _LOOKUP_INSTRUCTIONS
    else:
        slots.loads += elements
        slots.shuffles += elements * (along in loops)
        slots.scalar += elements


def _selection(term: Term, sizes: list[int], target: CpuTarget, slots: Slots) -> None:
    """Each register is compared with the best so far. If any row holds a better element, all of them are searched."""
    body, rows = term.attrs.body, math.prod(sizes[loop] for loop in term.attrs.maps.parallel)
    registers, searched = math.prod(sizes) / _lanes(body.lane_dtypes[0], target), min(1.0, _SEARCHED_SHARE * rows)
    search = registers * _SEARCH_SLOTS[0] + rows * _SEARCH_SLOTS[1]
    slots.arithmetic += registers * body_weight(body, False) / 3 + searched * search


def _orderless(term: Term) -> bool:
    return all(name[:3] in ("max", "min") for name, _ in term.attrs.body.combiners or [("", None)])


def _arith(term: Term, frame: Frame, target: CpuTarget, slots: Slots) -> None:
    slots.arithmetic += weight(term.attrs.name)


def _scalar(term: Term, frame: Frame, target: CpuTarget, slots: Slots) -> None:
    slots.scalar += _SCALAR_INSTRUCTIONS


def _mask(term: Term, frame: Frame, target: CpuTarget, slots: Slots) -> None:
    if term.symbolic:  # any other mask is a constant
        slots.scalar += _SCALAR_INSTRUCTIONS


def _memory_transfer(term: Term, frame: Frame, target: CpuTarget, slots: Slots) -> None:
    slots.loads += pieces(tuple(map(frame.count, term.attrs.shape)), "f32", target)


def _rearrange(term: Term, frame: Frame, target: CpuTarget, slots: Slots) -> None:
    if term.kind == "vector":
        slots.shuffles += _SHUFFLED_SHARE


ISSUES: dict[Op, Callable[[Term, Frame, CpuTarget, Slots], None]] = {
    **dict.fromkeys((READ, WRITE), _transfer),
    STRUCTURED: _structured,
    ARITH: _arith,
    **dict.fromkeys((EXTRACT, INSERT, LOAD, STORE, INDEX_VALUE, TRUTH, OPAQUE), _scalar),
    CREATE_MASK: _mask,
    **dict.fromkeys((MEMORY_READ, MEMORY_WRITE), _memory_transfer),
    **dict.fromkeys((EXTRACT_SLICE, INSERT_SLICE, EXPAND, COLLAPSE), _rearrange),
}


def issue(term: Term, frame: Frame, target: CpuTarget, slots: Slots) -> None:
    """Adds a straight-line op's instructions. `cpu.py` prices loops, branches, and whole tensors by their bytes."""
    if count := ISSUES.get(term.op):
        count(term, frame, target, slots)


def vector_registers(terms: list[Term], frame: Frame, target: CpuTarget) -> int:
    """Those that a loop body needs at once: its accumulators, one row of an operand that they share, and a spare."""
    held = 0
    for term in terms:
        if term.op is CARRIED:
            vectors = [leaf for leaf in flatten(term.type) if getattr(leaf, "kind", "") == "vector"]
            counts = [pieces(tuple(map(frame.count, leaf.shape)), leaf.dtype, target) for leaf in vectors]
            rows = [math.prod(map(frame.count, leaf.shape[:-1])) or 1 for leaf in vectors]
            held += sum(count + min(count // row, row) for count, row in zip(counts, rows)) + bool(vectors)
    return held
