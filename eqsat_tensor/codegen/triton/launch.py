"""A parallel loop as a kernel. Each iteration is a block, and stores what it yields where it belongs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from eqsat_tensor.codegen.triton import views
from eqsat_tensor.codegen.triton.blocks import TritonBlock, aligned, real_axes
from eqsat_tensor.codegen.triton.kernel import KernelRegion, NotAKernel, lane_count
from eqsat_tensor.codegen.triton.tiles import TileWriter
from eqsat_tensor.codegen.triton.tuning import Tuning, tuning_of
from eqsat_tensor.codegen.triton.vectors import last_in_memory
from eqsat_tensor.codegen.triton.views import VIEW_OPS, TorchView
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import scope_of
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.ir.types import HALF_FLOATS, flatten
from eqsat_tensor.ops.control import CARRIED, GET, IF, LOOP, Loop, carried_by, unbundle
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT, INSERT_SLICE, PAD
from eqsat_tensor.ops.structured import projection
from eqsat_tensor.ops.transfers import CREATE_MASK, WRITE, mask_of

_BARRIER = "tl.debug_barrier()"


class LaunchWriter(TileWriter):
    def __init__(
        self, loop: Term, results: Sequence[TorchView], outside: Callable[[Term], TorchView], tf32: bool
    ) -> None:
        """`results` hold the loop's initial values, and are overwritten."""
        super().__init__(loop, outside, tf32)
        self._bodies: dict[KernelRegion, Term] = {}
        if any(type_.kind != "tensor" for type_ in flatten(loop.type)):
            raise NotAKernel("the loop yields something other than tensors")
        self.is_coarse = all(result.dtype in HALF_FLOATS for result in results)
        try:
            self._store_loop(loop, list(results), in_grid=loop.attrs.scope.kind == "forall")
        except RecursionError:
            raise NotAKernel("the loop's body is too deep") from None
        products = self.multiplies
        if products or any(each.reductions for each in self.computations):
            self.kind = "contract" if products else "reduce"
        elif any(touch.transposed for touch in self.touches):
            self.kind = "transpose"
        self.tuning = tuning_of(loop, Tuning(stages=2 if products else 1))

    def _store_all(self, term: Term, places: list[TorchView]) -> None:
        items = unbundle(term)
        for owner in dict.fromkeys(map(self._producer, items)):
            if owner is not None:
                # A loop with several results runs once, so it must be told of all their places at once.
                found = dict(
                    self._place_of(item, place) for item, place in zip(items, places) if self._producer(item) is owner
                )
                if sorted(found) != list(range(len(owner.item_types))) or self._home(owner) is not self.region:
                    raise NotAKernel("only some results of an inner loop are stored")
                self._store_control(owner, [found[item] for item in sorted(found)])
        for item, place in zip(items, places):
            if self._producer(item) is None:
                self._store(item, place)

    def _producer(self, term: Term) -> Term | None:
        """The loop or branch with several results that stores this tensor, or the part that was inserted into it."""
        while term.op is INSERT_SLICE:
            term = term.args[0]
        is_result = term.op is GET and term.args[0].op in (LOOP, IF) and term.scope.depth
        return term.args[0] if is_result and not self.computes(term) else None

    def _place_of(self, term: Term, place: TorchView) -> tuple[int, TorchView]:
        while term.op is INSERT_SLICE:
            self._store(term.args[1], place)
            term, place = term.args[0], place.sliced(term.attrs)
        return term.attrs.item, place

    def _store(self, term: Term, place: TorchView) -> None:
        """Makes `place` hold the tensor `term`."""
        op, args = term.op, term.args
        if op is EMPTY:
            return
        if self._home(term) is None or op is CARRIED or (op is GET and args[0].op is CARRIED) or views.implicit(term):
            return self._copy(self.view(term), place)
        if self.computes(term):
            return self._write(self.block(term), place.bounded)
        if op is INSERT_SLICE:
            self._store(args[1], place)
            return self._store(args[0], place.sliced(term.attrs))
        if op is WRITE:
            if not self._covers(term, place):
                self._store(args[1], place)
            lanes = place.transferred(term.attrs, mask_of(term))
            return self._write(self.block(args[0]), lanes, self._mask_block(term))
        if op is INSERT:
            self._store(args[1], place)
            return self._write(self.block(args[0]), place.reindexed((), term.attrs.indices))
        if op in (LOOP, IF) and self._home(term) is self.region:
            return self._store_control(term, [place])
        if op in VIEW_OPS or op is PAD:
            try:
                source = self.view(term)
            except NotAKernel:
                return self._store(args[0], inverted(term, place))
            return self._copy(source, place)
        raise NotAKernel(f"{op} on tensors is not vectorized")

    def _covers(self, write: Term, place: TorchView) -> bool:
        """Does it leave nothing of what the place should hold to its destination?"""
        attrs, mask = write.attrs, mask_of(write)
        if (mask is not None and mask.op is not CREATE_MASK) or any(at != 0 for at in attrs.indices):
            return False
        reach: list[list[Size]] = [[1] for _ in place.shape]
        for order, lane in enumerate(attrs.spanned):
            reach[attrs.axes[lane]] = [attrs.shape[lane], *([mask.attrs.limits[order]] if mask is not None else [])]
        return all(
            size == limit or ix.bounds(size)[1] <= ix.bounds(limit)[0]
            for size, limits in zip(place.shape, reach)
            for limit in limits
        )

    def _copy(self, source: TorchView, place: TorchView) -> None:
        if source.source is None and source.guard is True:
            return
        if source.aliases(place):
            if source.guard is True or source.guard is place.guard:
                return
            return self._write(
                TritonBlock(self.scalar(_filler(source))), place.guarded(ix.negate(source.guard)).bounded
            )
        self._write(self._load(replace(source, shape=place.shape).bounded), place.bounded)

    def _write(self, block: TritonBlock, place: TorchView, mask: TritonBlock | None = None) -> None:
        if self.region.scope is None or not self.region.scope.within(self.block_scope):
            raise NotAKernel("every block would store the same tensor")
        axes = real_axes(place.shape)
        point, lanes, live = self._geometry(place.shape, axes)
        text, guard = aligned(block.value.text, block.axes, axes), mask and aligned(mask.value.text, mask.axes, axes)
        self._fence(place)
        self.store(place, point, lanes, text, live, guard)
        for touch, last in block.loads:
            square = len(touch.lanes) > 1 and min(map(lane_count, touch.lanes)) > 1
            touch.transposed |= square and touch.role == "load" and last != last_in_memory(place, axes)

    def _fence(self, place: TorchView) -> None:
        """Threads share a block's lanes out differently from one access to the next, so overlapping ones must wait."""
        earlier = [touch for touch in self.touches if touch.buffer is place.source]
        if earlier and self.region.stores[-1:] != [_BARRIER]:
            self.region.stores.append(_BARRIER)

    def _store_control(self, term: Term, places: list[TorchView]) -> None:
        if term.op is IF:
            lines = self._branches(term, lambda result: self._store_all(result, places))
            self.region.stores += lines
            return
        scope = term.attrs.scope
        alone = self.region.in_grid and scope.kind == "forall" and self._only_writer(term)
        alone = alone and all(
            not scope_of(size).within(self.region.chain[1].scope or scope) for r in scope.ranges for size in r
        )
        if alone:
            self.block_scope = scope
        self._store_all(term.args[0], places)
        self._store_loop(term, places, in_grid=alone)

    def _only_writer(self, loop: Term) -> bool:
        body = self._bodies[self.region]
        writers = (LOOP, IF, WRITE, INSERT)
        return all(
            term is loop or term.op not in writers or flatten(term.type)[0][0] != "tensor"
            for term in region_terms([body], loop.scope)
        )

    def _store_loop(self, loop: Term[Loop], places: list[TorchView], in_grid: bool) -> None:
        scope, carried = loop.attrs.scope, carried_by(loop)
        self._cropped |= any(place.guard is not True for place in places)
        region, headers = self.open_loops(scope.variables, scope.ranges, in_grid)
        held = [replace(place, version=carried) for place in places]
        region.scope, region.values[carried] = scope, held if loop.kind == "tuple" else held[0]
        self._bodies[region] = loop.args[1]
        if in_grid or self.region is self.top:
            self.block_scope = scope
        self._storing += [carried] * (not in_grid)
        before = len(self.touches)
        with self.within(region):
            self._store_all(loop.args[1], held)
        del self._storing[len(self._storing) - (not in_grid) :]
        buffers = [place.source for place in places]
        rereads = any(touch.role != "store" and touch.buffer in buffers for touch in self.touches[before:])
        serial = scope.kind == "for" and (rereads or not _moves_on(self.touches[before:], region))
        self.region.stores += [_BARRIER] * (rereads and before > 0 and not in_grid)
        self.region.stores += self.nested(headers, region.body + [_BARRIER] * (serial and bool(headers)))


def _moves_on(touches: Sequence[Any], region: KernelRegion) -> bool:
    """Does each iteration store somewhere else, as far as its addresses show?"""
    return all(region.loops.keys() <= ix.leaves(touch.place) for touch in touches if touch.role == "store")


def inverted(term: Term, place: TorchView) -> TorchView:
    """Where the operand of a slice or a reshape goes, when its result goes to `place`."""
    source, attrs = term.args[0], term.attrs
    if term.op is CAST:
        return place.reindexed(source.shape, projection(range(source.ndim)))
    if term.op in (EXPAND, COLLAPSE):
        return (place.collapsed if term.op is EXPAND else place.expanded)(attrs.groups, source.shape)
    if term.op is not EXTRACT_SLICE or any(stride != 1 for stride in attrs.strides):
        raise NotAKernel(f"{term.op} of a tensor that is written inside the loop")
    indices = [ix.dim(axis) - offset for axis, offset in enumerate(attrs.offsets)]
    inside = [(at >= 0) & (at < size) for at, size, whole in zip(indices, attrs.sizes, source.shape) if size != whole]
    return place.reindexed(source.shape, [indices[axis] for axis in attrs.kept]).guarded(ix.all_of(inside))


def _filler(view: TorchView) -> Term:
    assert view.filler is not None
    return view.filler
