"""Inputs, and tensors that are empty or filled with one value."""

from __future__ import annotations

from typing import Any

from eqsat_tensor.builders.pointwise import as_term
from eqsat_tensor.builders.sizes import as_sizes, size
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Scalar, Shaped, dtype_name
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.structured import maps_of, projection, structured


def tensor(name: str, shape: Any, dtype: Any = "f32") -> Term:
    """An input tensor; in a rule, a pattern variable."""
    if not isinstance(name, str) or not name:
        raise ShapeError(f"a tensor needs a name, but got {name!r}")
    return leaves.input_(name, Shaped("tensor", as_sizes(shape), dtype_name(dtype)))


def scalar(name: str, dtype: Any = "f32") -> Term:
    """An input number; in a rule, a pattern variable. For an index, use `size`."""
    if dtype_name(dtype) == "index":
        return leaves.index_value(size(name, min=None))
    return leaves.input_(name, Scalar(dtype_name(dtype)))


def empty(shape: Any, dtype: Any = "f32") -> Term:
    """A tensor of arbitrary values, to be written before it is read."""
    return leaves.empty(Shaped("tensor", as_sizes(shape), dtype_name(dtype)))


def fill(value: Any, target: Term) -> Term:
    """`target` with every element set to the scalar `value`."""
    filler, everywhere = as_term(value, target.dtype), projection(range(target.ndim))
    if filler.op is leaves.CONSTANT:
        return structured(maps_of([everywhere]), lambda _: filler, [target])
    return structured(maps_of([(), everywhere]), lambda item, _: item, [filler, target])


def full(shape: Any, value: Any, dtype: Any = None, kind: str = "tensor") -> Term:
    name = dtype_name(dtype or (value.dtype if isinstance(value, Term) else "f32"))
    return fill(value, leaves.empty(Shaped(kind, as_sizes(shape), name)))


def zeros(shape: Any, dtype: Any = "f32") -> Term:
    return full(shape, 0, dtype)
