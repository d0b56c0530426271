"""Reads, writes and masks. A lane that is not live is never written, and never faults."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eqsat_tensor.codegen.llvm.arithmetic import element_of
from eqsat_tensor.codegen.llvm.builder import Register, constant, constants
from eqsat_tensor.codegen.llvm.context import Lowered, Lowerer, Lowering
from eqsat_tensor.codegen.llvm.partial_registers import (
    first_lanes,
    lacks_masks,
    load_first,
    load_halves,
    load_lanes,
    load_within_page,
    store_first,
    store_lanes,
)
from eqsat_tensor.codegen.llvm.regions import footprint
from eqsat_tensor.codegen.llvm.vectors import (
    PIECE,
    Gatherer,
    LazyPiece,
    Origin,
    Piece,
    Segment,
    Vector,
    from_segments,
    segments,
)
from eqsat_tensor.codegen.llvm.views import View, dot, from_stored, stored_as, to_stored
from eqsat_tensor.cost.lanes import is_short_row, is_sparse_run
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Condition, Size
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import Shaped, flatten
from eqsat_tensor.ops.memory import MEMORY_READ, MEMORY_WRITE
from eqsat_tensor.ops.transfers import CREATE_MASK, READ, WRITE, Mask, Transfer, live_counts, transfer

TRANSFERS = (READ, WRITE, MEMORY_READ, MEMORY_WRITE)


def _operands(term: Term) -> tuple[Term, Term, Term | None]:
    """What is read or written, the filler or the vector, and the mask."""
    first, second, *mask = term.args[term.op in (MEMORY_READ, MEMORY_WRITE) :]
    whole, other = (first, second) if term.op in (READ, MEMORY_READ) else (second, first)
    return whole, other, mask[0] if mask else None


def _counts(attrs: Transfer, shape: Sequence[Size], mask: Term | None) -> list[Size]:
    return list(live_counts(attrs, shape, mask).values())


def fullness(term: Term[Transfer]) -> Iterator[Condition]:
    """The run-time conditions under which a transfer needs no mask."""
    whole, _, mask = _operands(term)
    for count, size in zip(_counts(term.attrs, whole.shape, mask), term.attrs.mask_shape):
        if isinstance(full := count >= size, Condition):
            yield full


def _first_lanes(context: Lowerer, count: Size, most: int, width: int) -> Register:
    """A mask with the first `count` lanes on, but no more than `most`."""
    if isinstance(count, int):
        return constants([constant("i1", lane < min(count, most)) for lane in range(width)])
    b, key = context.builder, ("first lanes", count, most, width)
    if key not in b.known:
        b.known[key] = first_lanes(b, context.indexes.size(ix.maximum(0, ix.minimum(count, most))), width)
    return b.known[key]


class VectorAccess:
    """A transfer, with its axes in the mask's order. Registers run along the axis that is contiguous in memory."""

    def __init__(self, context: Lowerer, attrs: Transfer, view: View, counts: Sequence[Size], mask: Any = None) -> None:
        self.context, self.builder, self.attrs, self.view, self.mask = context, context.builder, attrs, view, mask
        self.written_shape: tuple[Any, ...] = attrs.mask_shape
        self.shape: tuple[Any, ...] = self.written_shape
        self.counts = [size if context.decided.get(count >= size) else count for count, size in zip(counts, self.shape)]  # type: ignore[arg-type]
        self.strides = [view.strides[axis] for axis in sorted(axis for axis in attrs.axes if axis is not None)]
        self.stored, self.lanes = stored_as(view.dtype), context.lanes(view.dtype)
        self.base = context.memory.address(view, attrs.indices)
        if mask is None:
            self._join_short_rows()
        runs = [axis for axis, stride in enumerate(self.strides) if stride == 1 and self.shape[axis] != 1]
        self.run = runs[-1] if runs else None

    def _join_short_rows(self) -> None:
        """Whole rows that fill at most half a register, and follow each other in memory, are moved as one run."""
        if len(self.shape) > 1 and not self.context.in_memory(Shaped("vector", self.attrs.shape, self.view.dtype)):
            rows, length = self.shape[-2:]
            if self.strides[-2:] == [length, 1] and self.counts[-1] == length and is_short_row(self.shape, self.lanes):
                self.shape = (*self.shape[:-2], rows * length)
                self.counts[-2:], self.strides[-2:] = [self.counts[-2] * length], [1]

    def _segments(self) -> Iterator[tuple[Segment, Cond, Size, Register | None]]:
        """Each register, whether its row is live, how many of its lanes are, and an irregular mask's lanes."""
        masks = None if self.mask is None else Gatherer(self.builder, self.mask)
        for segment in segments(self.shape, self.run, self.lanes):
            along = self.run if segment.count_ > 1 else None
            live = ix.all_of(count > at for n, (count, at) in enumerate(zip(self.counts, segment.start)) if n != along)
            count = 1 if along is None else ix.minimum(self.counts[along] - segment.start[along], segment.count_)
            yield segment, live & (ix.bounds(count)[1] > 0), count, masks.segment(segment) if masks else None

    def _address(self, point: Sequence[Size], lane: Size = 0) -> Register:
        return self.builder.offset(self.base, self.stored, self.context.indexes.size(dot(point, self.strides) + lane))

    def _mask(self, segment: Segment, live: Cond, count: Size, extra: Register | None) -> Register:
        b = self.builder
        mask = _first_lanes(self.context, ix.select(live, count, 0), segment.count_, segment.width)
        return mask if extra is None else b.select(mask, extra, constant("i1", 0, segment.width))

    def _guarded_load(self, address: Register, live: Register, filler: Register, width: int = 1) -> Register:
        """A dead row is loaded from constant fillers instead, which needs no branch."""
        b, dtype = self.builder, self.view.dtype
        if live.number:
            return from_stored(b, b.load(self.stored, address, width), dtype)
        known = filler.number is not None and dtype != "i1"
        spare = b.data(str(b.splat(filler, self.context.lanes(dtype)))) if known else self.context.zeros()
        value = from_stored(b, b.load(self.stored, b.select(live, address, spare), width), dtype)
        return value if known else b.select(live, value, b.splat(filler, width))

    def _piece(
        self, origin: Origin, filler: Register, segment: Segment, live: Cond, count: Size, extra: Register | None
    ) -> Piece:
        b, condition, width = self.builder, self.context.indexes.condition, segment.width
        if live is False:
            return LazyPiece(origin, width, lambda: b.splat(filler, width), lambda _: filler)

        pace = 1 if self.run is None else self.strides[self.run]

        def lane(number: int) -> Register:
            on = condition(live & (count > number))
            on = on if extra is None else b.binary("and", on, b.lane(extra, number))
            return (
                filler
                if on.number == 0
                else self._guarded_load(self._address(segment.start, number * pace), on, filler)
            )

        def whole() -> Register:
            if width == 1:
                return lane(0)
            is_plain = live is True and extra is None
            if isinstance(pace, int) and pace > 1 and count == width and is_plain:
                return self._every_nth(segment, pace)
            if pace != 1:
                return b.assemble([lane(number) for number in range(segment.count_)], width)
            if count == width and extra is None:
                return self._guarded_load(self._address(segment.start), condition(live), filler, width)
            unused = count == segment.count_ and is_plain
            if unused and b.isa != "avx512":
                loaded = load_halves(b, self._address(segment.start), self.stored, segment.count_, width)
                return from_stored(b, loaded, self.view.dtype)
            around = constant(self.stored, 0, width) if unused else to_stored(b, b.splat(filler, width))
            if extra is None:
                return from_stored(b, self._load_first(segment, ix.select(live, count, 0), around), self.view.dtype)
            mask = self._mask(segment, live, count, extra)
            return from_stored(b, load_lanes(b, self._address(segment.start), mask, around), self.view.dtype)

        return LazyPiece(origin, width, whole, lane)

    def _load_first(self, segment: Segment, count: Size, around: Register) -> Register:
        b, indexes = self.builder, self.context.indexes
        address, mask = self._address(segment.start), self._mask(segment, True, count, None)
        is_slow = self.context.target.slow_masks and b.isa == "avx2"
        if not is_slow and not lacks_masks(b, around):
            return load_lanes(b, address, mask, around)
        length = indexes.size(ix.maximum(0, ix.minimum(count, segment.width)))
        if not is_slow:
            return b.select(mask, load_first(b, address, length, around), around)
        start = b.select(indexes.condition(count > 0), address, self.context.zeros())
        return b.select(mask, load_within_page(b, start, length, around), around)

    def _every_nth(self, segment: Segment, stride: int) -> Register:
        """The last load is moved back, so that it ends with the last element that is wanted."""
        b, width = self.builder, segment.width
        starts = [min(at, (width - 1) * (stride - 1)) for at in range(0, width * stride, width)]
        loads = [
            from_stored(b, b.load(self.stored, self._address(segment.start, at), width), self.view.dtype)
            for at in starts
        ]
        places = [
            lane * stride // width * PIECE + lane * stride - starts[lane * stride // width] for lane in range(width)
        ]
        return Gatherer(b, Vector(self.view.dtype, np.array(places), tuple(map(Piece, loads))))(np.array(places), width)

    def read(self, filler: Register) -> Vector:
        if self.run is None and self.shape and is_sparse_run(self.shape[-1], self.strides[-1], self.lanes):
            self.run = len(self.shape) - 1
        parts = list(self._segments())
        origin, spanned = Origin(self.builder, self.view.buffer.storage), self.attrs.spanned
        vector = from_segments(self.view.dtype, self.shape, ((at[0], self._piece(origin, filler, *at)) for at in parts))
        lanes = vector.elements.reshape(self.written_shape).transpose([spanned.index(lane) for lane in sorted(spanned)])
        spread = lanes[(*(None if axis is None else slice(None) for axis in self.attrs.axes), ...)]
        return vector._replace(elements=np.broadcast_to(spread, self.attrs.shape))  # type: ignore[arg-type]

    def write(self, vector: Vector) -> None:
        b = self.builder
        gatherer = Gatherer(
            b, vector.moved(lambda elements: elements.transpose(self.attrs.spanned).reshape(self.shape))
        )
        origins = {piece.origin for piece in vector.pieces if isinstance(piece, LazyPiece)}
        unaliased = [
            origin for origin in origins if origin.storage != self.view.buffer.storage and origin.epoch == b.epoch
        ]
        for segment, live, count, extra in list(self._segments()):
            if live is False:
                continue
            value = to_stored(b, gatherer.segment(segment))
            if isinstance(count, int) and extra is None:
                self._when(live, self._store_first, value, segment, count)
            elif segment.width == 1:
                on = self._mask(segment, live, count, extra)
                b.branch(on, lambda: self._store_first(value, segment, 1))  # noqa: B023
            else:
                self._store_masked(value, segment, live, count, extra)
            for origin in unaliased:  # these stores cannot change those loads, so a copy needs few registers
                origin.epoch = b.epoch

    def _when(self, condition: Cond, action: Any, *arguments: Any) -> None:
        if condition is True:
            action(*arguments)
        else:
            self.builder.branch(self.context.indexes.condition(condition), lambda: action(*arguments))

    def _store_first(self, value: Register, segment: Segment, count: int) -> None:
        """Before AVX-512, a few narrow stores are faster than a masked one."""
        b, start = self.builder, 0
        if count & count - 1 and self.context.target.isa == "avx512":
            store_lanes(b, self._address(segment.start), self._mask(segment, True, count, None), value)
            return
        while start < count:
            size = 1 << (count - start).bit_length() - 1
            part = b.lane(value, start) if size == 1 else value
            part = part if part.width == size else b.shuffle(value, None, range(start, start + size))
            b.store(part, self._address(segment.start, start))
            start += size

    def _store_masked(self, value: Register, segment: Segment, live: Cond, count: Size, extra: Register | None) -> None:
        b, address = self.builder, self._address(segment.start)
        if extra is not None or b.isa == "avx512":
            self._when(live, lambda: store_lanes(b, address, self._mask(segment, True, count, extra), value))
            return
        b.branch(
            self.context.indexes.condition(live & (count >= segment.count_)),
            lambda: self._store_first(value, segment, segment.count_),
            lambda: self._when(live & (count > 0), store_first, b, address, self.context.indexes.size(count), value),
        )

    def _is_live(self, point: Sequence[Size]) -> Register:
        live = self.context.indexes.condition(ix.all_of(count > at for count, at in zip(self.counts, point)))
        if self.mask is None:
            return live
        return self.builder.binary("and", live, self.context.memory.load(self.mask, point))

    def read_into(self, target: View, filler: Register) -> None:
        def move(lanes: list[Size], _: list[Register]) -> None:
            point = [lanes[lane] for lane in self.attrs.spanned]
            value = self._guarded_load(self._address(point), self._is_live(point), filler)
            self.context.memory.store(value, target, lanes)

        self.context.indexes.nest(self.attrs.shape, move)

    def write_from(self, source: View) -> None:
        b, spanned = self.builder, self.attrs.spanned

        def move(point: list[Size], _: list[Register]) -> None:
            value = self.context.memory.load(source, [point[spanned.index(lane)] for lane in range(len(spanned))])
            b.branch(self._is_live(point), lambda: b.store(to_stored(b, value), self._address(point)))

        self.context.indexes.nest(self.shape, move)


def _whole(context: Lowerer, view: View) -> VectorAccess:
    return VectorAccess(context, transfer([0] * len(view.shape), view.shape), view, view.shape)


def load_vector(context: Lowerer, view: View) -> Vector:
    return _whole(context, view).read(constant(element_of(view.dtype), 0))


def store_value(context: Lowerer, value: Register | Vector, view: View) -> None:
    if isinstance(value, Vector):
        _whole(context, view).write(value)
    else:
        context.memory.store(value, view, ())


def as_view(context: Lowerer, term: Term) -> View:
    """A vector in memory, whether or not it lives there."""
    value = context.value(term)
    if isinstance(value, View):
        return value
    view = context.region.temporary(term.dtype, term.shape)
    store_value(context, value, view)
    return view


def _check_live_lanes(context: Lowerer, term: Term, whole: Term, mask: Term) -> None:
    """An irregular mask makes no promise about bounds, so where the vector hangs over an edge each lane is tested."""
    attrs, indexes = term.attrs, context.indexes
    counts = live_counts(attrs, whole.shape, None)

    def is_inside(ends: Mapping[int, Size], starts: Mapping[int, Size]) -> Cond:
        spans = enumerate(zip(attrs.indices, whole.shape))
        return ix.all_of((at + starts.get(n, 0) >= 0) & (at + ends.get(n, 1) <= size) for n, (at, size) in spans)

    def check_all() -> None:
        lanes = as_view(context, mask)

        def check(point: list[Size], _: list[Register]) -> None:
            inside = is_inside({axis: at + 1 for axis, at in zip(counts, point)}, dict(zip(counts, point)))
            fine = context.builder.select(
                context.memory.load(lanes, point), indexes.condition(inside), constant("i1", 1)
            )
            context.builder.require(fine, f"{term.op} on {whole.type}: a live lane is out of bounds")

        indexes.nest(list(counts.values()), check)

    if (overhangs := ix.negate(is_inside(counts, {}))) is not False:
        context.builder.branch(indexes.condition(overhangs), check_all)


def _access(context: Lowerer, term: Term, view: View, in_memory: bool) -> VectorAccess:
    whole, _, mask = _operands(term)
    lanes = None
    if mask is not None and mask.op is not CREATE_MASK:
        _check_live_lanes(context, term, whole, mask)
        lanes = as_view(context, mask) if in_memory else context.value(mask)
        lanes = load_vector(context, lanes) if isinstance(lanes, View) and not in_memory else lanes
    return VectorAccess(context, term.attrs, view, _counts(term.attrs, whole.shape, mask), lanes)


def _read(context: Lowerer, term: Term) -> list[Lowered]:
    source, filler, _ = _operands(term)
    state: list[Lowered] = [None] * (term.op is MEMORY_READ)
    type_ = flatten(term.type)[-1]
    access = _access(context, term, context.value(source), context.in_memory(type_))
    if not context.in_memory(type_):
        return [*state, access.read(context.value(filler))]
    target = context.region.allocate((term, len(state)), type_.dtype, type_.shape)
    access.read_into(target, context.value(filler))
    return [*state, target]


def _write(context: Lowerer, term: Term) -> list[Lowered]:
    whole, vector, mask = _operands(term)
    target, value = context.value(whole), context.value(vector)
    if term.op is WRITE:
        written = footprint(term.attrs)
        covers = mask is None and written.sizes == target.shape and all(at == 0 for at in written.offsets)
        target = context.region.destination(term, 0, target, not covers, written)
    access = _access(context, term, target, isinstance(value, View))
    access.write_from(value) if isinstance(value, View) else access.write(value)
    return [target if term.op is WRITE else None]


def _create_mask(context: Lowerer, term: Term[Mask]) -> list[Lowered]:
    """Transfers look at the limits themselves, so the lanes are made only if something else needs them."""
    limits, indexes = term.attrs.limits, context.indexes
    if context.in_memory(term.type):
        users = context.region.schedule.uses[term, 0]
        if all(
            use.user is not None and use.user.op in TRANSFERS and _operands(use.user)[1] is not term for use in users
        ):
            return [None]
        view = context.region.allocate((term, 0), "i1", term.shape)

        def set_lane(point: list[Size], _: list[Register]) -> None:
            on = ix.all_of(limit > at for limit, at in zip(limits, point))
            context.memory.store(indexes.condition(on), view, point)

        indexes.nest(term.shape, set_lane)
        return [view]
    origin = Origin(context.builder, "constant")

    def piece(row: Segment) -> Piece:
        along = next((axis for axis, cut in enumerate(row.where[:-1]) if cut.stop - cut.start > 1), None)
        live = ix.all_of(limit > at for axis, (limit, at) in enumerate(zip(limits, row.start)) if axis != along)
        count = 1 if along is None else limits[along] - row.start[along]
        return LazyPiece(
            origin, row.width, lambda: _first_lanes(context, ix.select(live, count, 0), row.count_, row.width)
        )

    return [from_segments("i1", term.shape, ((row, piece(row)) for row in context.rows(term.shaped)))]


HANDLERS: dict[Op, Lowering] = {
    READ: _read,
    MEMORY_READ: _read,
    WRITE: _write,
    MEMORY_WRITE: _write,
    CREATE_MASK: _create_mask,
}
