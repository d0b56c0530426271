"""Views, and the other ops that only move elements. Sizes are taken from the traced result, as PyTorch spells them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import torch

from eqsat_tensor.builders.creation import arange, empty
from eqsat_tensor.builders.gathering import take
from eqsat_tensor.builders.indexing import insert_slice
from eqsat_tensor.builders.pointwise import add, with_unit_axes
from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.layers import shaping
from eqsat_tensor.frontends.layers.padding import pad
from eqsat_tensor.frontends.layers.scattering import index_put
from eqsat_tensor.frontends.layers.shaping import along, inverse, narrow, permute, reshape
from eqsat_tensor.frontends.torch.aten.pointwise import operand
from eqsat_tensor.frontends.torch.aten.table import TensorOrNumber, TracedCall, lowers, static
from eqsat_tensor.frontends.torch.sizes import memory_order
from eqsat_tensor.ir.index import Size, dim_of
from eqsat_tensor.ir.polynomials import normal, product
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.structured import maps_of, projection, structured


@lowers("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims alias detach lift_fresh")
@lowers("view_of squeeze split_dim collapse_view", "prims")
def _reshape(call: TracedCall, x: Term, *_: object) -> Term:
    return reshape(x, call.shape)


@lowers("permute")
@lowers("transpose", "prims")
def _permute(_: TracedCall, x: Term, order: Sequence[int]) -> Term:
    return permute(x, order)


@lowers("t transpose.int")
def _transpose(_: TracedCall, x: Term, first: int = 0, second: int = -1) -> Term:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(x, order)


@lowers("expand")
def _expand(call: TracedCall, x: Term, _: object, implicit: bool) -> Term:
    return shaping.expand(x, call.shape)


@lowers("broadcast_in_dim", "prims")
def _broadcast(call: TracedCall, x: Term, _: object, axes: Sequence[int]) -> Term:
    return shaping.expand(with_unit_axes(x, [axis in axes for axis in range(len(call.shape))]), call.shape)


def _first_of_slice(length: Size, start: Size | None) -> Size:
    return shaping.slice_span(length, start, None)[0]


@lowers("slice.Tensor")
def _slice(call: TracedCall, x: Term, axis: int, start: Size | None, _: object, step: Size) -> Term:
    if call.shape == x.shape:
        return x
    return narrow(x, axis, _first_of_slice(x.shape[axis], start), call.shape[axis], step)


@lowers("slice_scatter")
def _slice_scatter(_: TracedCall, x: Term, part: Term, axis: int, start: Size | None, __: object, step: Size) -> Term:
    axis = as_axis(axis, x)
    if part.shape[axis] == 0 or part.shape == x.shape:
        return x if part.shape[axis] == 0 else part
    offsets = [_first_of_slice(size, start) if number == axis else 0 for number, size in enumerate(x.shape)]
    return insert_slice(part.astype(x.dtype), x, offsets, [step if number == axis else 1 for number in range(x.ndim)])


@lowers("select.int")
def _select(_: TracedCall, x: Term, axis: int, at: Size) -> Term:
    return shaping.select(x, axis, at)


@lowers("select_scatter")
def _select_scatter(_: TracedCall, x: Term, part: Term, axis: int, at: Size) -> Term:
    axis = as_axis(axis, x)
    offsets = [shaping.from_end(at, size) if number == axis else 0 for number, size in enumerate(x.shape)]
    return insert_slice(part.astype(x.dtype), x, offsets, drop=[axis])


@lowers("split.Tensor split_with_sizes unsafe_split.Tensor unsafe_split_with_sizes")
def _split(call: TracedCall, x: Term, _: object, axis: int) -> list[Term]:
    counts = [each.shape[axis] for each in call.types]
    return [narrow(x, axis, start, count) for start, count in zip(itertools.accumulate([0, *counts]), counts)]


@lowers("unbind.int")
def _unbind(call: TracedCall, x: Term, axis: int) -> list[Term]:
    return [shaping.select(x, axis, at) for at in range(len(call.types))]


@lowers("cat")
def _concatenate(call: TracedCall, parts: Sequence[Term], axis: int) -> Term:
    """A part of the shape (0,) joins a tensor of any rank."""
    return shaping.concatenate([part.astype(call.dtype) for part in parts if part.shape != (0,)], axis)


@lowers("repeat")
def _repeat(_: TracedCall, x: Term, counts: Sequence[Size]) -> Term:
    return shaping.tile(along(x, len(counts) - x.ndim, len(counts)), counts)


@lowers("flip")
@lowers("rev", "prims")
def _flip(_: TracedCall, x: Term, axes: Sequence[int]) -> Term:
    for axis in axes if x.ndim else ():
        x = shaping.flip(x, axis)
    return x


def _widths(x: Term, amounts: Sequence[Size]) -> list[tuple[Size, Size]]:
    """PyTorch lists the last axis first."""
    pairs = list(zip(amounts[::2], amounts[1::2]))
    return [*[(0, 0)] * (x.ndim - len(pairs)), *reversed(pairs)]


@lowers("constant_pad_nd")
def _constant_pad(_: TracedCall, x: Term, amounts: Sequence[Size], value: TensorOrNumber) -> Term:
    return pad(x, _widths(x, amounts), "constant", operand(value, x.dtype))


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflection_pad(_: TracedCall, x: Term, amounts: Sequence[Size]) -> Term:
    return pad(x, _widths(x, amounts), "reflect")


@lowers("replication_pad1d replication_pad2d replication_pad3d")
def _replication_pad(_: TracedCall, x: Term, amounts: Sequence[Size]) -> Term:
    return pad(x, _widths(x, amounts), "edge")


def _read_at(x: Term, places: Sequence[Size], shape: Sequence[Size]) -> Term:
    """`places` has an expression in the result's loops for each axis of `x`."""
    for axis, loop in enumerate(map(dim_of, places)):
        x = x if loop is None else narrow(x, axis, 0, shape[loop])
    maps = maps_of([places, projection(range(len(shape)))])
    return structured(maps, lambda item, _: item, [x, empty(shape, x.dtype)])


@lowers("unfold")
def _unfold(call: TracedCall, x: Term, axis: int, _: Size, step: Size) -> Term:
    if not x.ndim:
        return reshape(x, call.shape)
    *places, within = projection(range(x.ndim + 1))
    places[axis] = places[axis] * int(static(step, "the step")) + within
    return _read_at(x, places, call.shape)


def _diagonal_last(x: Term, first: int, second: int) -> list[int]:
    pair = [as_axis(first, x), as_axis(second, x)]
    return [*(axis for axis in range(x.ndim) if axis not in pair), *pair]


@lowers("diagonal")
def _diagonal(call: TracedCall, x: Term, offset: Size, first: int, second: int) -> Term:
    shift = int(static(offset, "the offset"))
    *others, at = projection(range(x.ndim - 1))
    places = [*others, at + max(-shift, 0), at + max(shift, 0)]
    return _read_at(permute(x, _diagonal_last(x, first, second)), places, call.shape)


@lowers("diagonal_scatter")
def _diagonal_scatter(_: TracedCall, x: Term, part: Term, offset: Size, first: int, second: int) -> Term:
    shift, order, at = int(static(offset, "the offset")), _diagonal_last(x, first, second), arange(part.shape[-1])
    indices = [*[None] * (x.ndim - 2), at + max(-shift, 0), at + max(shift, 0)]
    written = index_put(permute(x, order), indices, part.astype(x.dtype))
    return permute(written, inverse(order))


def _as_in_memory(call: TracedCall, x: Term, traced: torch.Tensor) -> Term | None:
    """With its axes in the order of their strides. None if the elements have gaps or overlap."""
    order = memory_order(traced) or range(x.ndim)
    shape, strides = [x.shape[axis] for axis in order], [call.sizes.size(traced.stride(axis)) for axis in order]
    is_dense = all(size == 1 or normal(strides[axis]) == product(shape[axis + 1 :]) for axis, size in enumerate(shape))
    return permute(x, order) if is_dense else None


def _stored(
    call: TracedCall, x: Term, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> tuple[Term, Size]:
    """The operand of a strided view as it lies in memory, and where in that the view starts."""
    source = call.node.args[0].meta["val"]
    stored = _as_in_memory(call, x, source)
    start = 0 if offset is None else offset - call.sizes.size(source.storage_offset())
    last = start + sum((size - 1) * stride for size, stride in zip(shape, strides))
    if stored is None or ((start >= 0) & (normal(last) < product(x.shape))) is not True:
        raise UnsupportedError("it may reach memory that is not its operand's")
    return stored, start


def _addresses(start: Size, shape: Sequence[Size], strides: Sequence[Size]) -> Term:
    steps = (along(arange(size) * stride, axis, len(shape)) for axis, (size, stride) in enumerate(zip(shape, strides)))
    return shaping.as_tensor(functools.reduce(add, steps, operand(start, "i64")))


@lowers("as_strided")
def _as_strided(call: TracedCall, x: Term, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Term:
    (stored, start), traced = _stored(call, x, shape, strides, offset), call.node.meta["val"]
    flat, order = reshape(stored, [-1]), memory_order(traced) or range(len(shape))
    if product(shape) == product(x.shape) and _as_in_memory(call, empty(shape), traced) is not None:
        return permute(reshape(stored, [shape[axis] for axis in order]), inverse(order))
    if all(isinstance(each, int) for each in (start, *strides)):
        return _read_at(flat, [start + sum(at * by for at, by in zip(projection(range(len(shape))), strides))], shape)
    return take(flat, _addresses(start, shape, strides))


@lowers("as_strided_scatter")
def _as_strided_scatter(
    call: TracedCall, x: Term, part: Term, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Term:
    (stored, start), order = _stored(call, x, shape, strides, offset), memory_order(call.node.args[0].meta["val"])
    written = index_put(reshape(stored, [-1]), [_addresses(start, shape, strides)], part.astype(x.dtype))
    return permute(reshape(written, stored.shape), inverse(order or range(x.ndim)))
