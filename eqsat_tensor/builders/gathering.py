"""Indexing by tensors of integers: NumPy's advanced indexing, `take` and `take_along_axis`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from eqsat_tensor.builders.pointwise import as_term, broadcast_shape, constant, without_unit_axes
from eqsat_tensor.builders.reshaping import reshape
from eqsat_tensor.builders.sizes import as_axis, checked
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.term import Term, expect
from eqsat_tensor.ir.types import FLOAT_BITS, UNSIGNED_BITS, Shaped
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.body import position
from eqsat_tensor.ops.lookups import CHECKED, LENIENT, WRAPPED, lookup, table
from eqsat_tensor.ops.scalars import convert
from eqsat_tensor.ops.structured import maps_of, projection, structured

Indices: TypeAlias = "Term | NDArray | Index | int | Sequence[Indices]"


class _Picks(NamedTuple):
    """The indices for one axis of a table, and the axes of the result that they run along."""

    indices: Term
    axes: Sequence[int]


def is_index_array(item: object) -> bool:
    return item.kind != "scalar" if isinstance(item, Term) else isinstance(item, list | tuple | range | np.ndarray)


def as_indices(indices: Indices, x: Term, axis: int) -> Term:
    """Indices that are known now are checked now."""
    if isinstance(indices, Term | Index):
        term = as_term(indices)
    else:
        array = np.asarray(indices)
        if array.size and array.dtype.kind not in "iu":
            raise ShapeError(f"indices must be integers, but got an array of {array.dtype}", hint=_hint(array))
        term = constant(array if array.size else array.astype(np.int64))
    if term.dtype in FLOAT_BITS or term.dtype == "i1":
        hint = "a mask would give a shape that depends on data; use et.where" if term.dtype == "i1" else None
        raise ShapeError(f"indices must be integers, but got {term.type}", hint=hint)
    size = x.shape[axis]
    if term.op is leaves.CONSTANT and isinstance(size, int) and 0 not in term.shape:
        known = term.attrs.value.array
        for index in (int(known.min()), int(known.max())):
            if not -size <= index < size:
                raise ShapeError(f"the index {index} is out of range for axis {axis} of {x.type}")
    return term


def _hint(array: NDArray) -> str | None:
    return "use np.flatnonzero(mask)" if array.dtype == np.bool_ else None


def _mode(indices: Term) -> str:
    is_natural = indices.op is leaves.CONSTANT and not (indices.attrs.value.array < 0).any()
    return CHECKED if is_natural or indices.dtype in UNSIGNED_BITS else WRAPPED


def _gather(x: Term, shape: Sequence[Size], picked: Mapping[int, _Picks], kept: Mapping[int, int]) -> Term:
    """Each axis of `x` is `picked` from by indices, or `kept` as an axis of the result. Any other has size 1."""
    inputs, modes = list(picked.values()), [_mode(picked[n].indices) if n in picked else LENIENT for n in range(x.ndim)]

    def body(*elements: Term) -> Term:
        *indices, source, _ = elements
        point = {axis: convert(index, "index") for axis, index in zip(picked, indices)}
        point |= {axis: position(loop) for axis, loop in kept.items()}
        return lookup(source, x.dtype, [point.get(axis, leaves.scalar(0, "index")) for axis in range(x.ndim)], modes)

    maps = maps_of([*(projection(each.axes) for each in inputs), (), projection(range(len(shape)))])
    result = leaves.empty(Shaped("tensor", tuple(shape), x.dtype))
    return structured(maps, body, [*(each.indices for each in inputs), checked(table(x, shape)), result])


def gather(x: Term, indices: Mapping[int, Term], first: int) -> Term:
    """The `indices` for some axes broadcast together. Their shape takes the place of those axes, from axis `first`."""
    common, others = broadcast_shape(list(indices.values())), [axis for axis in range(x.ndim) if axis not in indices]
    shape = [*(x.shape[axis] for axis in others[:first]), *common, *(x.shape[axis] for axis in others[first:])]
    picked = {}
    for axis, term in indices.items():
        core, axes = without_unit_axes(term, common)
        picked[axis] = _Picks(core, [first + own for own in axes])
    return _gather(x, shape, picked, {axis: n + len(common) * (n >= first) for n, axis in enumerate(others)})


def _source(x: Term | NDArray, axis: int | None) -> tuple[Term, int]:
    source = as_term(x)
    expect(source, "tensor", "what is indexed by a tensor")
    return (reshape(source, [-1]), 0) if axis is None else (source, as_axis(axis, source))


def take(x: Term | NDArray, ids: Indices, axis: int | None = 0) -> Term:
    """The slices of `x` along `axis` at the integers `ids`, as NumPy's `take`. `axis=None` flattens `x` first."""
    source, along = _source(x, axis)
    return gather(source, {along: as_indices(ids, source, along)}, along)


def take_along_axis(x: Term | NDArray, ids: Indices, axis: int | None = -1) -> Term:
    """As NumPy's: `ids` has the rank of `x`, and picks along `axis`. On the other axes the two broadcast."""
    source, along = _source(x, axis)
    indices = as_indices(ids, source, along)
    if indices.ndim != source.ndim:
        raise ShapeError(f"take_along_axis needs indices of the rank of {source.type}, but got {indices.type}")
    shape, kept = list(indices.shape), {}
    for other, size in enumerate(source.shape):
        if other != along and size != 1:
            if shape[other] not in (1, size):
                raise ShapeError(f"{source.type} and {indices.type} do not broadcast on axis {other}")
            shape[other], kept[other] = size, other
    return _gather(source, shape, {along: _Picks(*without_unit_axes(indices, shape))}, kept)
