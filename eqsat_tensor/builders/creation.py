"""Inputs, and tensors that are empty or filled with one value."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from eqsat_tensor.builders.pointwise import TermLike, as_term, astype
from eqsat_tensor.builders.sizes import SizesLike, as_size, as_sizes, size
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Scalar, Shaped, dtype_name
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.body import position
from eqsat_tensor.ops.scalars import convert
from eqsat_tensor.ops.structured import maps_of, projection, structured


def tensor(name: str, shape: SizesLike, dtype: DTypeLike = "f32") -> Term:
    """An input tensor; in a rule, a pattern variable."""
    if not isinstance(name, str) or not name:
        raise ShapeError(f"a tensor needs a name, but got {name!r}")
    return leaves.input_(name, Shaped("tensor", as_sizes(shape), dtype_name(dtype)))


def scalar(name: str, dtype: DTypeLike = "f32") -> Term:
    """An input number; in a rule, a pattern variable. For an index, use `size`."""
    if dtype_name(dtype) == "index":
        return leaves.index_value(size(name, min=None))
    return leaves.input_(name, Scalar(dtype_name(dtype)))


def empty(shape: SizesLike, dtype: DTypeLike = "f32") -> Term:
    """A tensor of arbitrary values, to be written before it is read."""
    return leaves.empty(Shaped("tensor", as_sizes(shape), dtype_name(dtype)))


def fill(value: TermLike, target: Term) -> Term:
    """`target` with every element set to the scalar `value`."""
    filler, everywhere = as_term(value, target.dtype), projection(range(target.ndim))
    if filler.op is leaves.CONSTANT:
        return structured(maps_of([everywhere]), lambda _: filler, [target])
    return structured(maps_of([(), everywhere]), lambda item, _: item, [filler, target])


def full(shape: SizesLike, value: TermLike, dtype: DTypeLike | None = None, kind: str = "tensor") -> Term:
    name = dtype_name(dtype or (value.dtype if isinstance(value, Term) else "f32"))
    return fill(value, leaves.empty(Shaped(kind, as_sizes(shape), name)))


def zeros(shape: SizesLike, dtype: DTypeLike = "f32") -> Term:
    return full(shape, 0, dtype)


Bound = float | Index | Term | str


def _counted(count: Size, start: Size, step: int, dtype: str) -> Term:
    """The start is the op's origin where it can be, which leaves the body a bare position."""
    maps, result = maps_of([projection([0])]), empty([count], dtype)
    if step == 1:
        return structured(maps, lambda _: convert(position(0), dtype), [result], [start])
    if isinstance(start, int):
        return structured(maps, lambda _: convert(position(0) * step + start, dtype), [result])
    maps, first = maps_of([(), projection([0])]), leaves.index_value(start)
    return structured(maps, lambda at, _: convert(position(0) * step + at, dtype), [first, result])


def arange(start: Bound, stop: Bound | None = None, step: float = 1, dtype: DTypeLike | None = None) -> Term:
    """As NumPy's. The bounds may be sizes, if the step is an int. Integers give i64, and floats f32."""
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0 or not isinstance(step, int | float | np.number):
        raise ShapeError(f"arange needs a step that is a number other than zero, but got {step!r}")
    given = (start, stop, step)
    if any(isinstance(each, float | np.floating) for each in given):
        known = [float(each) for each in given if isinstance(each, int | float | np.number) and math.isfinite(each)]
        if len(known) < len(given):
            raise ShapeError(f"arange over floats needs finite numbers, but got {start}, {stop} and {step}")
        count = max(0, math.ceil((known[1] - known[0]) / known[2]))
        return astype(_counted(count, 0, 1, "f64") * known[2] + known[0], dtype or "f32")
    first, last, pace = as_size(start), as_size(stop), int(step)
    length = ix.maximum(0, ix.ceildiv(last - first if pace > 0 else first - last, abs(pace)))
    return _counted(length, first, pace, dtype_name(dtype or "i64"))
