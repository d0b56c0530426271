"""Reductions along axes, and softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.pointwise import TermLike, add, as_term, elementwise, exp, maximum, minimum, with_unit_axes
from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term, expect
from eqsat_tensor.ir.types import FLOAT_BITS, HALF_FLOATS, UNSIGNED_BITS, limits
from eqsat_tensor.ops import leaves, shapes
from eqsat_tensor.ops.scalars import convert
from eqsat_tensor.ops.structured import maps_of, projection, structured

_LARGEST_F16 = 65504


def _axes(axis: Any, x: Term) -> list[int]:
    listed = range(x.ndim) if axis is None else axis if isinstance(axis, list | tuple) else [axis]
    return sorted({as_axis(item, x) for item in listed})


def reduce(
    x: TermLike, combine: Callable[[Term, Term], Term], initial: Any, axis: Any = None, keepdims: bool = False
) -> Term:
    """Folds `combine(accumulator, element)` over some axes, from a scalar or a value of the result's shape."""
    x = as_term(x)
    reduced = _axes(axis, x)
    kept = [number for number in range(x.ndim) if number not in reduced]
    start = as_term(initial, x.dtype)
    if start.kind == "scalar":
        start = full(
            [x.shape[number] for number in kept], start, kind=expect(x, "tensor vector", "what is reduced").kind
        )
    maps = maps_of([projection(range(x.ndim)), projection(kept)])
    result = structured(maps, lambda item, total: combine(total, item), [x, start])
    return with_unit_axes(result, [number in kept for number in range(x.ndim)]) if keepdims else result


def sum(x: TermLike, axis: Any = None, keepdims: bool = False, dtype: DTypeLike | None = None) -> Term:
    """The elements are converted to `dtype` first. Without one, booleans become i64 and unsigned integers u64."""
    x = as_term(x)
    default = "i64" if x.dtype == "i1" else "u64" if x.dtype in UNSIGNED_BITS else x.dtype
    return reduce(x.astype(default if dtype is None else dtype), add, 0, axis, keepdims)


def _count(x: Term, axis: Any) -> Size:
    return shapes.product(x.shape[number] for number in _axes(axis, x))


def _sum_in_f32(x: Term, axis: Any, keepdims: bool) -> Term:
    return reduce(x, lambda total, item: total + convert(item, "f32"), leaves.scalar(0, "f32"), axis, keepdims)


def mean(x: TermLike, axis: Any = None, keepdims: bool = False, dtype: DTypeLike | None = None) -> Term:
    """The elements are converted to `dtype` first. Without one, integers become f64.

    Of 16-bit floats, the sum and the count are taken in f32, since either may be too large for 16 bits.
    """
    x = as_term(x)
    default = x.dtype if x.dtype in FLOAT_BITS else "f64"
    x = x.astype(default if dtype is None else dtype)
    if x.dtype not in FLOAT_BITS:
        return (sum(x, axis, keepdims, x.dtype).astype("f64") / _count(x, axis)).astype(x.dtype)
    if x.dtype not in HALF_FLOATS:
        return sum(x, axis, keepdims) / _count(x, axis)
    total, count = _sum_in_f32(x, axis, keepdims), as_term(_count(x, axis), "f32")
    return elementwise(lambda a, b: convert(a / b, x.dtype), total, count)


def max(x: TermLike, axis: Any = None, keepdims: bool = False) -> Term:
    x = as_term(x)
    return reduce(x, maximum, limits(x.dtype)[0], axis, keepdims)


def min(x: TermLike, axis: Any = None, keepdims: bool = False) -> Term:
    x = as_term(x)
    return reduce(x, minimum, limits(x.dtype)[1], axis, keepdims)


def softmax(x: TermLike, axis: int = -1) -> Term:
    x = as_term(x)
    return softmax_below(x, max(x, axis, keepdims=True), axis)


def softmax_below(x: Term, largest: Term, axis: int) -> Term:
    powers = exp(x - largest)
    if x.dtype != "f16" or ix.bounds(_count(x, axis))[1] <= _LARGEST_F16:  # no power exceeds 1, so their sum fits
        return powers / sum(powers, axis, keepdims=True)
    return elementwise(lambda a, b: convert(convert(a, "f32") / b, x.dtype), powers, _sum_in_f32(powers, axis, True))
