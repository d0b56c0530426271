"""Tensors as addresses. Slices and reshapes move no data: they only change the expression for an element's place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Scalar, numpy_dtype
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INDEX_VALUE, TRUTH, constant, scalar
from eqsat_tensor.ops.packing import UNPACK
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND, Groups, product
from eqsat_tensor.ops.slices import EXTRACT, EXTRACT_SLICE, Window
from eqsat_tensor.ops.structured import STRUCTURED, projection
from eqsat_tensor.ops.transfers import CREATE_MASK, Transfer

IMPLICIT_OPS = (EMPTY, INDEX_VALUE, TRUTH, CREATE_MASK)  # `implicit` answers for every term of these
VIEW_OPS = (EXTRACT_SLICE, EXTRACT, CAST, EXPAND, COLLAPSE, UNPACK)
_MODEST = 2**20


@dataclass(frozen=True, eq=False)
class TorchBuffer:
    """A contiguous torch tensor in a variable of the launcher."""

    name: str
    dtype: str
    shape: tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class TorchView:
    """`source` is a buffer, one scalar for every element, or None for arbitrary values.

    `place` and `guard` are over `ix.dim`. Where the guard fails, a read gives `filler` and a write is dropped.
    `version` is the carried value that the view was taken from, for a buffer that the kernel overwrites.
    """

    source: TorchBuffer | Term | None
    shape: tuple[Size, ...]
    dtype: str
    place: Size = 0
    guard: Cond = True
    filler: Term | None = None
    version: Term | None = None

    def reindexed(self, shape: Sequence[Size], indices: Sequence[Size]) -> TorchView:
        """The view whose element at `ix.dim` is this one's at `indices`."""
        if any(size == 1 for size in shape):
            point = [0 if size == 1 else ix.dim(axis) for axis, size in enumerate(shape)]
            indices = [ix.at_point(index, point) for index in indices]
        return replace(self, shape=tuple(shape), place=at(self.place, indices), guard=at(self.guard, indices))

    def guarded(self, condition: Cond, filler: Term | None = None) -> TorchView:
        if condition is True:
            return self
        return replace(self, guard=ix.all_of([self.guard, condition]), filler=filler)

    @property
    def bounded(self) -> TorchView:
        """The view at its greatest shape, guarded by its own."""
        inside = ix.all_of(ix.dim(axis) < size for axis, size in enumerate(self.shape) if not isinstance(size, int))
        return replace(self, shape=tuple(map(greatest, self.shape))).guarded(inside, self.filler)

    def aliases(self, other: TorchView) -> bool:
        """Does each element lie where the other's does?"""
        return isinstance(self.source, TorchBuffer) and self.source is other.source and bool(self.place == other.place)

    @property
    def is_whole(self) -> bool:
        if not isinstance(self.source, TorchBuffer) or self.guard is not True:
            return False
        return bool(product(self.shape) == product(self.source.shape)) and self.aliases(whole(self.source, self.shape))

    def sliced(self, window: Window) -> TorchView:
        axes = iter(projection(range(len(window.shape))))
        indices = [
            offset if axis in window.dropped else offset + stride * next(axes)
            for axis, (offset, stride) in enumerate(zip(window.offsets, window.strides))
        ]
        return self.reindexed(window.shape, indices)

    def expanded(self, groups: Groups, shape: Sequence[Size]) -> TorchView:
        indices = [flat([ix.dim(axis) for axis in group], [shape[axis] for axis in group]) for group in groups]
        return self.reindexed(shape, indices or [0] * len(self.shape))

    def collapsed(self, groups: Groups, shape: Sequence[Size]) -> TorchView:
        indices: list[Size] = [0] * len(self.shape)
        for merged, group in zip(projection(range(len(groups))), groups):
            real = [axis for axis in group if self.shape[axis] != 1]
            sizes = [self.shape[axis] for axis in real]
            parts = [*[0] * (len(real) - 1), merged] if self._adjacent(real) else unflat(merged, sizes)
            for axis, index in zip(real, parts):
                indices[axis] = index
        return self.reindexed(shape, indices)

    def _adjacent(self, axes: list[int]) -> bool:
        """Does running past the end of the last of these axes lead through all the others?"""
        point = list(projection(range(len(self.shape))))
        run = flat([point[axis] for axis in axes], [self.shape[axis] for axis in axes])
        for axis in axes:
            point[axis] = run if axis == axes[-1] else 0
        return self.guard is True and bool(at(self.place, point) == self.place)

    def padded(self, low: Sequence[Size], shape: Sequence[Size], filler: Term | None) -> TorchView:
        indices = [ix.dim(axis) - amount for axis, amount in enumerate(low)]
        inside = [index >= 0 for index in indices]
        inside += [
            index < old for index, old, amount, new in zip(indices, self.shape, low, shape) if amount + old != new
        ]
        return self.reindexed(shape, indices).guarded(ix.all_of(inside), filler)

    def transferred(self, attrs: Transfer, mask: Term | None, filler: Term | None = None) -> TorchView:
        """The lanes of a read or a write, guarded by its bounds and by its mask, if that is a `create_mask`."""
        indices, live = list(attrs.indices), []
        for order, lane in enumerate(attrs.spanned):
            axis = attrs.axes[lane]
            assert axis is not None
            indices[axis] += ix.dim(lane)
            if not attrs.in_bounds[lane]:
                live.append(indices[axis] < self.shape[axis])
            if mask is not None and mask.op is CREATE_MASK:
                live.append(ix.dim(lane) < mask.attrs.limits[order])
        return self.reindexed(attrs.shape, indices).guarded(ix.all_of(live), filler)


def greatest(size: Size) -> Size:
    """A run-time size's bound, if it has a modest one. That is never 1, since an axis of one lane gets no mask."""
    high = ix.bounds(size)[1]
    return size if isinstance(size, int) or high > _MODEST else max(2, int(high))


def at(value: Any, point: Sequence[Size]) -> Any:
    """A place or a guard at one element."""
    return ix.at_point(value, point)


def flat(indices: Sequence[Size], sizes: Sequence[Size]) -> Size:
    total: Size = 0
    for index, size in zip(indices, sizes):
        total = total * size + (0 if size == 1 else index)
    return total


def unflat(position: Size, sizes: Sequence[Size]) -> list[Size]:
    """The inverse of `flat`, for positions within bounds."""
    indices: list[Size] = []
    for axis, size in enumerate(sizes):
        inner, outer = product(sizes[axis + 1 :]), product(sizes[:axis])
        if size == 1 or size == 0 or inner == 0:
            indices.append(0)
        else:
            indices.append(position // inner if outer == 1 else position // inner % size)
    return indices


def whole(buffer: TorchBuffer, shape: Sequence[Size] | None = None) -> TorchView:
    sizes = buffer.shape if shape is None else tuple(shape)
    return TorchView(buffer, sizes, buffer.dtype, flat(projection(range(len(sizes))), sizes))


def derived(term: Term, source: TorchView) -> TorchView:
    """The result of one of `VIEW_OPS`."""
    attrs = term.attrs
    if term.op is EXTRACT_SLICE:
        return source.sliced(attrs)
    if term.op is EXTRACT:
        return source.reindexed((), attrs.indices)
    if term.op is CAST:
        return source.reindexed(term.shape, projection(range(term.ndim)))
    if term.op is EXPAND:
        return source.expanded(attrs.groups, attrs.shape)
    if term.op is COLLAPSE:
        return source.collapsed(attrs.groups, attrs.shape)
    tiles = dict(zip(attrs.axes, attrs.tiles))
    outer = [ix.dim(axis) // tiles.get(axis, 1) for axis in attrs.order]
    return source.reindexed(term.shape, outer + [ix.dim(axis) % tile for axis, tile in tiles.items()])


def is_converted_size(term: Term) -> bool:
    """A size as a number of another type. Each kernel that needs it can work it out."""
    while term.op is ARITH and term.attrs.name in ("index_cast", "sitofp", "truncf"):
        term = term.args[0]
        if term.op is INDEX_VALUE:
            return True
    return False


def implicit(term: Term) -> TorchView | None:
    """A value that needs no memory: an empty, a splat, a fill, a mask or an index."""
    if term.op is EMPTY:
        return TorchView(None, term.shape, term.dtype)
    if term.op in (INDEX_VALUE, TRUTH) or is_converted_size(term):
        return TorchView(term, (), term.dtype)
    if term.op is CONSTANT and not term.attrs.value.array.ndim:
        return TorchView(constant(term.attrs.value.array, Scalar(term.dtype)), term.shape, term.dtype)
    if term.op is CREATE_MASK:
        inside = ix.all_of(ix.dim(axis) < limit for axis, limit in enumerate(term.attrs.limits))
        return TorchView(scalar(1, "i1"), term.shape, "i1").guarded(inside, scalar(0, "i1"))
    if term.op is STRUCTURED and term.kind != "tuple" and not term.attrs.maps.reductions:
        result = term.attrs.body.results[0]
        if result.op is ARITH and result.attrs.name == "extf" and result.args[0].op is CONSTANT:
            result = constant(result.args[0].attrs.value.array.astype(numpy_dtype(term.dtype)), Scalar(term.dtype))
        if result.op is CONSTANT:
            return TorchView(result, term.shape, term.dtype)
        if result.op is ELEMENT and term.args[result.attrs.operand].kind == "scalar":
            return TorchView(term.args[result.attrs.operand], term.shape, term.dtype)
    return None
