"""Operators that read or write at indices."""

from __future__ import annotations

from collections.abc import Callable

from eqsat_tensor.builders import gathering
from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.creation import arange, full
from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.layers import scattering
from eqsat_tensor.frontends.layers.precision import working_dtype
from eqsat_tensor.frontends.layers.scattering import Combine
from eqsat_tensor.frontends.layers.shaping import along, fitted, narrow, select
from eqsat_tensor.frontends.onnx import folding
from eqsat_tensor.frontends.onnx.registry import choice, operator
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, UNSIGNED_BITS

_REDUCTIONS = {
    "none": None,
    "add": pw.add,
    "mul": pw.multiply,
    "max": pw.maximum,
    "min": pw.minimum,
}


def _positions(x: Term, axis: int, rank: int) -> Term:
    return along(arange(x.shape[axis]), axis, rank)


@operator("Gather")
def gather(x: Term, indices: Term, *, axis: int) -> Term:
    known = None if indices.ndim else folding.entries(indices)
    return gathering.take(x, indices, axis) if known is None else select(x, axis, known[0])


@operator("GatherElements")
def gather_elements(x: Term, indices: Term, *, axis: int) -> Term:
    for other in range(x.ndim):
        if other != as_axis(axis, x):
            x = narrow(x, other, 0, indices.shape[other])
    return gathering.take_along_axis(x, indices, axis)


def _columns(indices: Term) -> list[Term]:
    """The last axis of `indices` lists an index for each of some axes."""
    count = indices.shape[-1]
    if not isinstance(count, int):
        raise UnsupportedError(f"the last axis of its indices {indices.type} must have a static size")
    return [select(indices, -1, number) for number in range(count)]


@operator("GatherND")
def gather_nd(x: Term, indices: Term, *, batch_dims: int = 0) -> Term:
    batches = [_positions(indices, axis, indices.ndim - 1) for axis in range(batch_dims)]
    picks = [*batches, *_columns(indices)]
    if not 0 < len(picks) <= x.ndim:
        raise ParseError(f"{x.type} cannot be read at the indices {indices.type}")
    return gathering.gather(x, {axis: gathering.as_indices(each, x, axis) for axis, each in enumerate(picks)}, 0)


def _scattered(write: Callable[[Term, Term, Combine | None], Term], x: Term, updates: Term, reduction: str) -> Term:
    """A mean counts the old element too, and of integers it is rounded down."""
    if reduction != "mean":
        return write(x, updates, choice(_REDUCTIONS, reduction, "reduction"))
    dtype = working_dtype(x.dtype) if x.dtype in FLOAT_BITS else "u64" if x.dtype in UNSIGNED_BITS else "i64"
    totals = write(x.astype(dtype), updates.astype(dtype), pw.add)
    counts = write(full(x.shape, 1, dtype), full([], 1, dtype), pw.add)
    return (totals / counts if dtype in FLOAT_BITS else totals // counts).astype(x.dtype)


@operator("ScatterElements", "Scatter")
def scatter_elements(x: Term, indices: Term, updates: Term, *, axis: int, reduction: str = "none") -> Term:
    return _scattered(lambda whole, new, how: scattering.scatter(whole, axis, indices, new, how), x, updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Term, indices: Term, updates: Term, *, reduction: str = "none") -> Term:
    if indices.shape[-1] == 0:
        raise UnsupportedError("its indices address the whole tensor")
    picks = _columns(indices)
    return _scattered(lambda whole, new, how: scattering.index_put(whole, picks, new, how), x, updates, reduction)


@operator("TensorScatter")
def tensor_scatter(cache: Term, update: Term, starts: Term | None = None, *, axis: int, mode: str) -> Term:
    axis = as_axis(axis, cache)
    places = _positions(update, axis, axis + 1)
    if starts is not None:
        places = places + along(starts, 0, axis + 1)
    if choice({"linear": False, "circular": True}, mode, "mode"):
        places = places % cache.shape[axis]
    before = [_positions(cache, number, axis + 1) for number in range(axis)]
    return scattering.index_put(cache, [*before, places], update)


@operator("ReverseSequence")
def reverse_sequence(x: Term, lengths: Term, *, batch_axis: int, time_axis: int) -> Term:
    ends = fitted(along(lengths.astype("i64"), as_axis(batch_axis, x), x.ndim), x.shape)
    times = _positions(x, as_axis(time_axis, x), x.ndim)
    return gathering.take_along_axis(x, pw.where(times < ends, ends - 1 - times, times), time_axis)
