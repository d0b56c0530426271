"""Operators that make a tensor from sizes or positions."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.creation import arange, full
from eqsat_tensor.errors import ParseError
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.shaping import along, move_axis, reshape
from eqsat_tensor.frontends.onnx.folding import tensor_of
from eqsat_tensor.frontends.onnx.registry import operator
from eqsat_tensor.frontends.onnx.values import Narrow, broadcastable, dtype_of, known_numbers, scalar_of, sizes, term_of
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.polynomials import product
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS


@operator("Constant")
def constant(
    *,
    value: Term | Narrow | None = None,
    sparse_value: Term | Narrow | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
) -> Term | Narrow:
    found = [each for each in (value, sparse_value) if each is not None]
    for one, several, dtype in ((value_int, value_ints, "i64"), (value_float, value_floats, "f32")):
        found += [] if one is None else [reshape(tensor_of([one], dtype), [])]
        found += [] if several is None else [tensor_of(several, dtype)]
    if len(found) != 1:
        raise ParseError(f"it needs one value, but has {len(found)}")
    return found[0]


@operator("Shape", any_values=True)
def shape(x: Term | Narrow, *, start: int = 0, end: int | None = None) -> Term:
    return tensor_of(term_of(x).shape[start:end])


@operator("Size")
def size(x: Term) -> Term:
    return reshape(tensor_of([product(x.shape)]), [])


@operator("ConstantOfShape")
def constant_of_shape(shape: Term, *, value: Term | None = None) -> Term:
    return full(sizes(shape), 0.0 if value is None else scalar_of(value))


@operator("Range")
def range_(start: Term, limit: Term, delta: Term, *, stash_type: int = 1) -> Term:
    step = known_numbers(delta)
    if start.dtype not in FLOAT_BITS and step is not None:
        return arange(sizes(start)[0], sizes(limit)[0], step[0], start.dtype)
    first, last, pace = (widened(x) if x.dtype in FLOAT_BITS else x.astype("f64") for x in (start, limit, delta))
    (count,) = sizes(pw.ceil((last - first) / pace))
    if start.dtype not in FLOAT_BITS:
        first, pace = start, delta
    return (arange(ix.maximum(count, 0), dtype=first.dtype) * scalar_of(pace) + scalar_of(first)).astype(start.dtype)


def _diagonals(x: Term) -> Term:
    """For each place of the last two axes, how far it is above the main diagonal."""
    return arange(x.shape[-1])[None, :] - arange(x.shape[-2])[:, None]


@operator("EyeLike")
def eye_like(x: Term, *, k: int, dtype: int | None = None) -> Term:
    return pw.equal(_diagonals(x), k).astype(x.dtype if dtype is None else dtype_of(dtype))


@operator("Trilu")
def triangle(x: Term, k: Term | None = None, *, upper: int) -> Term:
    (offset,) = [0] if k is None else sizes(k)
    return pw.where(_diagonals(x) >= offset if upper else _diagonals(x) <= offset, x, 0)


@operator("OneHot")
def one_hot(indices: Term, depth: Term, values: Term, *, axis: int) -> Term:
    (count,) = sizes(depth)
    places = indices.astype("i64")
    places = along(pw.where(places < 0, places + count, places), 0, indices.ndim + 1)
    return move_axis(pw.where(pw.equal(*broadcastable(places, arange(count))), values[1], values[0]), -1, axis)
