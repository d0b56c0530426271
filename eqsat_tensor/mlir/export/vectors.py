"""Transfers and masks, and the ops that move lanes about. Ops that tensors and vectors share start here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat_tensor.builders.creation import empty
from eqsat_tensor.builders.pointwise import astype, elementwise
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.term import Term, remake
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.mlir import tree
from eqsat_tensor.mlir.export import indexes, tensors
from eqsat_tensor.mlir.export.emitter import Emitted, Emitter, element, emits, shaped_type, spelled, static
from eqsat_tensor.mlir.export.scalars import constant
from eqsat_tensor.mlir.tree import AffineMap, Ints, Operation, ShapedType, Value
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY
from eqsat_tensor.ops.scalars import convert
from eqsat_tensor.ops.shapes import COLLAPSE, EXPAND
from eqsat_tensor.ops.slices import EXTRACT, EXTRACT_SLICE, INSERT, INSERT_SLICE, Window
from eqsat_tensor.ops.transfers import CREATE_MASK, Transfer, mask_of, transfer


def _operand_of(out: Emitter, value: Value, name: str, *attributes: str) -> Value | None:
    op = out.producers.get(value)
    return op.operands[0] if op is not None and op.name == name and tuple(op.attributes) == attributes else None


def _before_reshape(out: Emitter, vector: Value) -> Value:
    row_of = _operand_of(out, vector, "vector.extract", "static_position")
    if row_of is not None and _lanes(row_of) == _lanes(vector):
        return row_of
    return _operand_of(out, vector, "vector.shape_cast") or vector


def _lanes(vector: Value) -> int:
    return math.prod(size or 0 for size in shaped_type(vector).shape)


def reshape(out: Emitter, vector: Value, shape: Sequence[int | None]) -> Value:
    """One `shape_cast` at most, however many came before."""
    wanted = replace(shaped_type(vector), shape=tuple(shape))
    source = _before_reshape(out, vector)
    if wanted in (source.type, vector.type):
        return source if wanted == source.type else vector
    return out.add("vector.shape_cast", wanted, source)


def permute(out: Emitter, vector: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return vector
    type_ = shaped_type(vector)
    wanted = replace(type_, shape=tuple(type_.shape[axis] for axis in order))
    return out.add("vector.transpose", wanted, vector, permutation=Ints(tuple(order)))


def broadcast(out: Emitter, value: Value, shape: Sequence[int | None]) -> Value:
    wanted = ShapedType("vector", tuple(shape), tree.element_type(value.type))
    if value.type == wanted:
        return value
    if isinstance(value.type, ShapedType):
        source = _before_reshape(out, value)
        had, has = shaped_type(source).shape, shaped_type(value).shape
        if had == (1,) * (len(had) - len(has)) + has and len(had) <= len(shape):
            value = source
    return value if value.type == wanted else out.add("vector.broadcast", wanted, value)


def wrap(out: Emitter, scalar: Value) -> Value:
    """A scalar as a vector with no axes."""
    return out.glue("vector.broadcast", ShapedType("vector", (), scalar.type), scalar)


def unwrap(out: Emitter, value: Value) -> Value:
    if not isinstance(value.type, ShapedType):
        return value
    source = _operand_of(out, value, "vector.broadcast")
    if source is not None and not isinstance(source.type, ShapedType):
        return source
    return out.glue("vector.extract", value.type.element, value, [], static_position=Ints(()))


def _transfer_attributes(where: Transfer) -> dict[str, Any]:
    results = tuple(0 if axis is None else f"d{axis}" for axis in where.axes)
    return {
        "permutation_map": AffineMap(len(where.indices), 0, results),
        "in_bounds": tuple(flag or axis is None for flag, axis in zip(where.in_bounds, where.axes)),
    }


def _mask(out: Emitter, mask: Term | None) -> Value | None:
    """MLIR's mask has one axis even where the transfer runs along none."""
    return None if mask is None else out.value(mask) if mask.ndim else broadcast(out, out.value(mask), (1,))


def _in_source_order(where: Transfer) -> Transfer:
    """MLIR lowers a mask as if it had the vector's order, so a masked transfer must leave the transposing to others."""
    shape, axes, flags = ([items[lane] for lane in where.spanned] for items in where[1:])
    return transfer(where.indices, shape, axes, flags)  # type: ignore[arg-type]


def _without_gaps(where: Transfer) -> Transfer:
    """MLIR cannot lower a masked write that skips an axis between two of its own, so that one gets a single lane."""
    own: dict[Any, Any] = dict(zip(where.axes, zip(where.shape, where.in_bounds)))
    axes = range(min(own), max(own) + 1)
    shape, flags = zip(*(own.get(axis, (1, True)) for axis in axes))
    return transfer(where.indices, shape, axes, flags)


def read(out: Emitter, where: Transfer, source: Value, filler: Value, mask: Term | None = None) -> Value:
    if mask is not None and where.spanned != sorted(where.spanned):
        lanes = read(out, _in_source_order(where), source, filler, mask)
        lanes = permute(out, lanes, [where.spanned.index(lane) for lane in sorted(where.spanned)])
        units = [1 if axis is None else size for axis, size in zip(where.axes, where.shape)]
        return broadcast(out, reshape(out, lanes, static(units)), static(where.shape))
    result = ShapedType("vector", static(where.shape), filler.type)
    operands = source, indexes.sizes(out, where.indices), filler, _mask(out, mask)
    return out.add("vector.transfer_read", result, *operands, **_transfer_attributes(where))


def write(out: Emitter, where: Transfer, vector: Value, target: Value, mask: Term | None = None) -> Operation:
    lanes = _mask(out, mask)
    if lanes is not None:
        where, vector = _in_source_order(where), permute(out, vector, where.spanned)
        if len(where.axes) > 1:
            where = _without_gaps(where)
            vector, lanes = (reshape(out, value, static(where.shape)) for value in (vector, lanes))
    results = [target.type] if shaped_type(target).kind == "tensor" else []
    operands = vector, target, indexes.sizes(out, where.indices), lanes
    return out.operation("vector.transfer_write", *operands, results=results, **_transfer_attributes(where))


def _widened(bits: Term) -> Term:
    """IREE warns of an op that reads a `tensor.empty`."""
    return empty(bits.shape, "i8") if bits.op is EMPTY and bits.kind == "tensor" else astype(bits, "i8")


def _as_bytes(out: Emitter, term: Term) -> Value:
    """MLIR lowers a transfer of `i1` as packed bits, though a tensor has a byte for each, so it goes through `i8`."""
    with inside(term.scope):
        wide = [_widened(arg) for arg in term.args[:2]]
        narrow = elementwise(lambda byte: convert(byte, "i1"), remake(term, [*wide, *term.args[2:]]))
    out.run([narrow], term.scope)
    return out.value(narrow)


def transfer_read(out: Emitter, term: Term) -> Value:
    spelled(term.single)
    if term.dtype == "i1":
        return _as_bytes(out, term)
    return read(out, term.attrs, out.raw(term.args[0]), out.value(term.args[1]), mask_of(term))


def transfer_write(out: Emitter, term: Term) -> Emitted:
    vector, target = out.raw(term.args[0]), out.raw(term.args[1])
    if vector is None:
        return target
    return (
        _as_bytes(out, term) if term.dtype == "i1" else write(out, term.attrs, vector, target, mask_of(term)).results[0]
    )


@emits(CREATE_MASK)
def _create_mask(out: Emitter, term: Term) -> Value:
    limits, of = term.attrs.limits, spelled(term.single)
    if not limits:
        return out.constant(True, of)
    if is_static(limits) and (not any(limits) or all(0 < limit <= size for limit, size in zip(limits, term.shape))):
        return out.add("vector.constant_mask", of, mask_dim_sizes=Ints(limits))
    return out.add("vector.create_mask", of, indexes.sizes(out, limits))


def _whole(value: Value) -> Transfer:
    shape: Any = shaped_type(value).shape
    return transfer([0] * len(shape), shape)


def _points(value: Value) -> list[tuple[int, ...]]:
    shape: Any = shaped_type(value).shape
    return list(np.ndindex(*shape))


def to_tensor(out: Emitter, vector: Value) -> Value:
    """The way to what only tensor ops can do. Lanes of `i1` move one by one: a transfer would pack them as bits."""
    of = replace(shaped_type(vector), kind="tensor")
    if (producer := out.producers.get(vector)) is not None and producer.name == "ub.poison":
        return out.glue("tensor.empty", of, [])  # MLIR crashes as it folds a `tensor.from_elements` of poison
    if of.element == "i1":
        lanes = [out.glue("vector.extract", "i1", vector, [], static_position=Ints(at)) for at in _points(vector)]
        return out.glue("tensor.from_elements", of, lanes)
    return write(out, _whole(vector), vector, out.glue("tensor.empty", of, [])).results[0]


def from_tensor(out: Emitter, tensor: Value, of: tree.MlirType) -> Value:
    assert isinstance(of, ShapedType)
    tensor = out.cast(tensor, replace(of, kind="tensor"))
    if of.element == "i1":
        lanes = [out.glue("tensor.extract", "i1", tensor, indexes.sizes(out, at)) for at in _points(tensor)]
        return out.glue("vector.from_elements", of, lanes)
    return read(out, _whole(tensor), tensor, out.glue("ub.poison", of.element))


def _position(out: Emitter, at: Sequence[Any], shape: Sequence[Any]) -> tuple[list[Value], Ints]:
    outside = [axis for axis, (index, size) in enumerate(zip(at, shape)) if isinstance(index, int) and index >= size]
    return indexes.mixed(out, at, hidden=outside)


def _is_whole(where: Window, shape: Sequence[Any], first: int = 0) -> bool:
    spans = list(zip(where.offsets, where.sizes, where.strides, shape))[first:]
    return all(at == 0 and size == length and (stride == 1 or size == 1) for at, size, stride, length in spans)


def _leading(where: Window) -> int | None:
    """How many axes are dropped, if they are the first ones."""
    return len(where.dropped) if where.dropped == tuple(range(len(where.dropped))) else None


def _is_plain(where: Window, shape: Sequence[Any]) -> bool:
    """Whether the strided-slice ops can say it: they take constant offsets and, despite their name, no stride."""
    spans = zip(where.offsets, where.sizes, where.strides, shape)
    return all(
        isinstance(at, int) and 0 <= at <= length - size and (stride == 1 or size == 1)
        for at, size, stride, length in spans
    )


def _selects_rows(out: Emitter, where: Window, shape: Sequence[Any]) -> bool:
    """Whether `vector.extract` and `vector.insert` can say it."""
    count = _leading(where)
    return bool(count and count < len(shape) and _is_whole(where, shape, count) and _lowers(out, where.offsets))


def _lowers(out: Emitter, position: Sequence[Any]) -> bool:
    """MLIR lowers a variable position only on a vector's last axis."""
    return out.from_mlir or is_static(tuple(position[:-1]))


@emits(EXTRACT_SLICE)
def _extract_slice(out: Emitter, term: Term) -> Value:
    where, whole = term.attrs, out.raw(term.args[0])
    if term.kind == "tensor":
        return tensors.extract_slice(out, where, whole)
    of, shape = spelled(term.single), term.args[0].shape
    if whole is None:
        return out.add("ub.poison", of)
    if _selects_rows(out, where, shape):
        dynamic, position = _position(out, where.offsets[: len(where.dropped)], shape)
        return out.add("vector.extract", of, whole, dynamic, static_position=position)
    if _is_whole(where, shape):
        return reshape(out, whole, static(term.shape))
    if not _is_plain(where, shape):
        return from_tensor(out, tensors.extract_slice(out, where, to_tensor(out, whole)), of)
    if not term.ndim:
        return wrap(out, out.add("vector.extract", element(term.dtype), whole, [], static_position=Ints(where.offsets)))
    lists = {"offsets": where.offsets, "sizes": where.sizes, "strides": (1,) * len(shape)}
    part = out.add("vector.extract_strided_slice", replace(whole.type, shape=where.sizes), whole, **lists)
    return reshape(out, part, static(term.shape))


@emits(INSERT_SLICE)
def _insert_slice(out: Emitter, term: Term) -> Emitted:
    where, part, whole = term.attrs, out.raw(term.args[0]), out.raw(term.args[1])
    if term.kind == "tensor":
        return tensors.insert_slice(out, where, part, whole)
    if part is None:
        return whole
    if _selects_rows(out, where, term.shape):
        dynamic, position = _position(out, where.offsets[: len(where.dropped)], term.shape)
        return out.add("vector.insert", whole.type, part, whole, dynamic, static_position=position)
    if _is_whole(where, term.shape):
        return reshape(out, part, static(term.shape))
    if not _is_plain(where, term.shape):
        return from_tensor(
            out, tensors.insert_slice(out, where, to_tensor(out, part), to_tensor(out, whole)), whole.type
        )
    if not where.shape:
        return out.add("vector.insert", whole.type, unwrap(out, part), whole, [], static_position=Ints(where.offsets))
    if _leading(where) is None:
        part = reshape(out, part, where.sizes)
    strides = (1,) * len(shaped_type(part).shape)
    return out.add("vector.insert_strided_slice", whole.type, part, whole, offsets=where.offsets, strides=strides)


@emits(EXTRACT)
def _extract(out: Emitter, term: Term) -> Value:
    source, at, of = term.args[0], term.attrs.indices, element(term.dtype)
    whole = out.raw(source)
    if whole is None:
        return out.add("ub.poison", of)
    if source.kind == "tensor" or not _lowers(out, at):
        whole = whole if source.kind == "tensor" else to_tensor(out, whole)
        return out.add("tensor.extract", of, whole, indexes.sizes(out, at))
    if not at:
        return unwrap(out, whole)
    dynamic, position = _position(out, at, source.shape)
    return out.add("vector.extract", of, whole, dynamic, static_position=position)


@emits(INSERT)
def _insert(out: Emitter, term: Term) -> Value:
    value, whole, at = out.value(term.args[0]), out.raw(term.args[1]), term.attrs.indices
    if term.kind == "vector" and not at:
        return constant(out, term.args[0], whole.type) if term.args[0].op is CONSTANT else wrap(out, value)
    if (listed := tensors.listed_elements(term)) is not None:
        return out.add(f"{term.kind}.from_elements", spelled(term.single), [out.value(each) for each in listed])
    if term.kind == "tensor":
        return out.add("tensor.insert", whole.type, value, whole, indexes.sizes(out, at))
    if not _lowers(out, at):
        copy = to_tensor(out, whole)
        return from_tensor(out, out.add("tensor.insert", copy.type, value, copy, indexes.sizes(out, at)), whole.type)
    dynamic, position = _position(out, at, term.shape)
    return out.add("vector.insert", whole.type, value, whole, dynamic, static_position=position)


@emits(EXPAND, COLLAPSE)
def _regroup(out: Emitter, term: Term) -> Value:
    if term.kind == "tensor":
        return tensors.regroup(out, term)
    spelled(term.single)
    return reshape(out, out.value(term.args[0]), static(term.shape))
