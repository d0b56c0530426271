"""Moving vectors in and out of tensors: MLIR's `transfer_read`, `transfer_write` and `create_mask`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.errors import ShapeError, UndefinedBehaviorError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Op, Promise, Sizing, Term, expect, make
from eqsat_tensor.ir.types import Scalar, Shaped, Type, compatible, element_bytes
from eqsat_tensor.ir.values import Array, NDArray, assigned, moved
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import BOOL, Expr
from eqsat_tensor.logic.poison import is_poison
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Demand, Denotation, Tensor


class Transfer(NamedTuple):
    """Vector axis `n` runs along source axis `axes[n]`, or is broadcast (None; reads only).

    A lane is live unless the mask turns it off or it is past the end of an axis that is not `in_bounds`. Live lanes
    must be inside the source. The others read as the filler, and are not written. As in MLIR, the mask has the
    vector's axes that are not broadcast, in the source's order.
    """

    indices: tuple[Size, ...]
    shape: tuple[Size, ...]
    axes: tuple[int | None, ...]
    in_bounds: tuple[bool, ...]

    @property
    def spanned(self) -> list[int]:
        """The vector's axes in the mask's order."""
        return [lane for _, lane in sorted((axis, lane) for lane, axis in enumerate(self.axes) if axis is not None)]

    @property
    def mask_shape(self) -> tuple[Size, ...]:
        return tuple(self.shape[lane] for lane in self.spanned)


def transfer(
    indices: Sequence[Size],
    shape: Sequence[Size],
    axes: Sequence[int | None] | None = None,
    in_bounds: Sequence[bool] | bool = True,
) -> Transfer:
    axes = range(len(indices) - len(shape), len(indices)) if axes is None else axes
    flags = [in_bounds] * len(shape) if isinstance(in_bounds, bool) else in_bounds
    return Transfer(tuple(indices), tuple(shape), tuple(axes), tuple(flags))


class Mask(NamedTuple):
    """Lane `i` is on where `i[n] < limits[n]` on every axis. A limit may be negative or past the end."""

    limits: tuple[Size, ...]
    shape: tuple[Size, ...]


def _infer_mask(attrs: Mask) -> Shaped:
    if len(attrs.limits) != len(attrs.shape):
        raise ShapeError(f"a mask of shape {list(attrs.shape)} needs {len(attrs.shape)} limits")
    return Shaped("vector", attrs.shape, "i1")


def _evaluate_mask(attrs: Any) -> Array:
    lanes = np.zeros(attrs.shape, bool)
    lanes[tuple(slice(0, max(0, limit)) for limit in attrs.limits)] = True
    return Array(lanes)


def _encode_mask(region: LogicRegion, term: Term[Mask]) -> Denotation:
    limits = zip(ex.axes(term.ndim), region.sizes(term.attrs.limits))
    return Tensor(region.sizes(term.shape), ex.all_of(lane < limit for lane, limit in limits))


CREATE_MASK: Op[Mask] = Op(
    "create_mask",
    infer=_infer_mask,
    promises=lambda term: ((size >= 0, "a size is negative") for size in term.shape),
    evaluate=_evaluate_mask,
    encode=_encode_mask,
)


def create_mask(limits: Sequence[Size], shape: Sequence[Size]) -> Term:
    return make(CREATE_MASK, (), Mask(tuple(limits), tuple(shape)))


def _check(attrs: Transfer, whole: Term, mask: Term | None, kind: str) -> Shaped:
    rank = len(expect(whole, kind, "a transfer's source or destination").shape)
    axes = [axis for axis in attrs.axes if axis is not None]
    if len(attrs.indices) != rank or not len(attrs.shape) == len(attrs.axes) == len(attrs.in_bounds):
        raise ShapeError(f"a transfer on {whole.type} needs {rank} indices, and a map and a flag for each vector axis")
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise ShapeError(f"a transfer on {whole.type} cannot run along the axes {list(attrs.axes)}")
    if mask is not None and not compatible(mask.type, Shaped("vector", attrs.mask_shape, "i1")):
        raise ShapeError(f"the mask must be {Shaped('vector', attrs.mask_shape, 'i1')}, but is {mask.type}")
    return Shaped("vector", attrs.shape, whole.dtype)


def infer_read(attrs: Transfer, source: Term, filler: Term, mask: Term | None = None, kind: str = "tensor") -> Shaped:
    result = _check(attrs, source, mask, kind)
    if filler.type != Scalar(source.dtype):
        raise ShapeError(f"a read of {source.type} cannot be padded with {filler.type}")
    return result


def infer_write(attrs: Transfer, vector: Term, target: Term, mask: Term | None = None, kind: str = "tensor") -> Type:
    if not compatible(vector.type, _check(attrs, target, mask, kind)) or None in attrs.axes:
        raise ShapeError(f"{vector.type} cannot be written to {target.type} along the axes {list(attrs.axes)}")
    return target.type


def live_counts(attrs: Transfer, whole: Sequence[Size], mask: Term | None) -> dict[int, Size]:
    """For each spanned source axis, how many leading lanes can be live. Only a `create_mask` is looked into."""
    counts = {}
    for order, lane in enumerate(attrs.spanned):
        axis, count = attrs.axes[lane], attrs.shape[lane]
        assert axis is not None
        if mask is not None and mask.op is CREATE_MASK:
            count = ix.minimum(count, mask.attrs.limits[order])
        counts[axis] = count if attrs.in_bounds[lane] else ix.minimum(count, whole[axis] - attrs.indices[axis])
    return counts


def transfer_promises(attrs: Transfer, whole: Term, mask: Term | None) -> Iterator[Promise]:
    if mask is None or mask.op is CREATE_MASK:
        counts = live_counts(attrs, whole.shape, mask)
        idle = ix.any_of(count <= 0 for count in counts.values())
        for axis, (at, size) in enumerate(zip(attrs.indices, whole.shape)):
            yield (
                idle | ((at >= 0) & (at + counts.get(axis, 1) <= size)),
                f"the transfer is out of bounds on axis {axis}",
            )


def _live(attrs: Any, whole: tuple[int, ...], mask: Array | None) -> tuple[NDArray, tuple[Any, ...]]:
    """Which lanes are live, in the mask's order, and their places in the source."""
    if mask is not None and mask.poison is not None:
        raise UndefinedBehaviorError("a transfer's mask is undefined")
    live = np.ones(attrs.mask_shape, bool) if mask is None else np.array(mask.data)
    for order, lane in enumerate(attrs.spanned):
        if not attrs.in_bounds[lane]:
            axis = attrs.axes[lane]
            live[(*[slice(None)] * order, slice(max(0, whole[axis] - attrs.indices[axis]), None))] = False
    lanes = np.argwhere(live)
    places = np.tile(np.asarray(attrs.indices, np.int64), (len(lanes), 1))
    places[:, [attrs.axes[lane] for lane in attrs.spanned]] += lanes
    if (places < 0).any() or (places >= whole).any():
        raise UndefinedBehaviorError(f"a transfer at {list(attrs.indices)} is out of bounds of the shape {list(whole)}")
    return live, tuple(places.T)


def _box(attrs: Any, whole: tuple[int, ...], mask: Array | None) -> tuple[Any, ...] | None:
    """The source's window, in the common case that every lane is live and inside."""
    if mask is not None:
        return None
    box = list(attrs.indices)
    for size, axis in zip(attrs.shape, attrs.axes):
        if axis is not None:
            if box[axis] < 0 or box[axis] + size > whole[axis] or not size:
                return None
            box[axis] = slice(box[axis], box[axis] + size)
    return (*box, ...) if all(isinstance(at, slice) or 0 <= at < size for at, size in zip(box, whole)) else None


def evaluate_read(attrs: Any, source: Array, filler: Array, mask: Array | None = None) -> Array:
    box, spanned = _box(attrs, source.data.shape, mask), attrs.spanned
    live, places = _live(attrs, source.data.shape, mask) if box is None else (None, ())

    def gather(data: NDArray, around: NDArray) -> NDArray:
        lanes = data[box] if live is None else assigned(np.broadcast_to(around, live.shape), live, data[places])
        lanes = lanes.transpose([spanned.index(lane) for lane in sorted(spanned)])
        if len(spanned) == len(attrs.shape):
            return lanes
        return np.broadcast_to(lanes[tuple(None if axis is None else slice(None) for axis in attrs.axes)], attrs.shape)

    return moved(gather, source, filler)


def evaluate_write(attrs: Transfer, vector: Array, target: Array, mask: Array | None = None) -> Array:
    box = _box(attrs, target.data.shape, mask)
    if box is not None:
        return moved(lambda lanes, data: assigned(data, box, lanes.transpose(attrs.spanned)), vector, target)
    live, places = _live(attrs, target.data.shape, mask)
    if not live.any():
        return target
    pick = live if places else ...
    return moved(lambda lanes, data: assigned(data, places, lanes.transpose(attrs.spanned)[pick]), vector, target)


def mask_of(term: Term) -> Term | None:
    """A read's or a write's mask."""
    return term.args[2] if len(term.args) == 3 else None


def _lane(
    region: LogicRegion, where: Transfer, lanes: Sequence[Expr], whole: Tensor, mask: Tensor | None
) -> tuple[Expr, Any]:
    """Whether a lane of a transfer is live, and its place in the whole."""
    point = list(region.sizes(where.indices))
    conditions = [] if mask is None else [mask.at([lanes[lane] for lane in where.spanned])]
    for lane, axis, in_bounds in zip(lanes, where.axes, where.in_bounds):
        if axis is not None:
            point[axis] += lane
            conditions.append(ex.TRUE if in_bounds else point[axis] < whole.shape[axis])
    return ex.all_of(conditions), point


def transfer_demands(region: LogicRegion, term: Term, whole: Tensor, mask: Tensor | None) -> None:
    where, shape = term.attrs, region.sizes(term.attrs.shape)
    region.demand("a vector's size is negative", ex.all_of(size >= 0 for size in shape))
    if mask is not None:
        region.demand("the mask has another shape", ex.all_same(mask.shape, region.sizes(where.mask_shape)))
    if mask is not None and term.args[-1].op is not CREATE_MASK:
        lanes = tuple(ex.fresh("lane") for _ in shape)
        live, point = _lane(region, where, lanes, whole, mask)
        spanned = tuple(lanes[lane] for lane in where.spanned)
        sizes = region.sizes(where.mask_shape)
        hint = ex.apply("lane", [mask.at(spanned)], BOOL)
        last = [size - 1 for size in sizes]
        everywhere, place = ex.box(spanned, sizes), ex.apply("point", spanned, BOOL)
        known = Demand(f"{term.op}: the mask is undefined", ~is_poison(mask.at(spanned)))
        inside = Demand(f"{term.op}: a live lane is out of bounds", ex.box(point, whole.shape))
        region.add(known.over(spanned, everywhere, last, hint, place))
        region.add(inside.over(spanned, everywhere & live, last, hint, place))


def encode_read(region: LogicRegion, term: Term, whole: Tensor, filler: Tensor, mask: Tensor | None = None) -> Tensor:
    transfer_demands(region, term, whole, mask)
    live, point = _lane(region, term.attrs, ex.axes(len(term.attrs.shape)), whole, mask)
    return Tensor(region.sizes(term.attrs.shape), ex.choose(live, whole.at(point), filler.element))


def in_transfer(
    region: LogicRegion, where: Transfer, point: Sequence[Expr], mask: Tensor | None
) -> tuple[Expr, list[Expr]]:
    """Whether a transfer touches this point of the whole, and with which lane."""
    offsets = [at - start for at, start in zip(point, region.sizes(where.indices))]
    lanes = [ex.ZERO if axis is None else offsets[axis] for axis in where.axes]
    spanned = [lanes[lane] for lane in where.spanned]
    conditions = [ex.same(offset, ex.ZERO) for axis, offset in enumerate(offsets) if axis not in where.axes]
    conditions += [ex.box(spanned, region.sizes(where.mask_shape)), ex.TRUE if mask is None else mask.at(spanned)]
    return ex.all_of(conditions), lanes


def _encode_write(
    region: LogicRegion, term: Term, vector: Tensor, whole: Tensor, mask: Tensor | None = None
) -> Denotation:
    transfer_demands(region, term, whole, mask)
    region.demand("the vector has another shape", ex.all_same(vector.shape, region.sizes(term.attrs.shape)))
    touched, lanes = in_transfer(region, term.attrs, whole.axes, mask)
    return Tensor(whole.shape, ex.choose(touched, vector.at(lanes), whole.element))


def transferred_bytes(term: Term, sizing: Sizing) -> int:
    held = next(arg for arg in term.args if arg.kind in ("tensor", "memref"))
    return math.prod(map(sizing.count, term.attrs.shape)) * element_bytes(held.dtype)


READ: Op[Transfer] = Op(
    "read",
    infer=infer_read,
    promises=lambda term: transfer_promises(term.attrs, term.args[0], mask_of(term)),
    evaluate=evaluate_read,
    encode=encode_read,
    bytes_moved=transferred_bytes,
)
WRITE: Op[Transfer] = Op(
    "write",
    infer=infer_write,
    promises=lambda term: transfer_promises(term.attrs, term.args[1], mask_of(term)),
    evaluate=evaluate_write,
    encode=_encode_write,
    bytes_moved=transferred_bytes,
)


def read(source: Term, where: Transfer, filler: Term, mask: Term | None = None) -> Term:
    return make(READ, (source, filler) if mask is None else (source, filler, mask), where)


def write(vector: Term, target: Term, where: Transfer, mask: Term | None = None) -> Term:
    return make(WRITE, (vector, target) if mask is None else (vector, target, mask), where)
