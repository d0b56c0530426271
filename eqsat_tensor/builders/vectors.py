"""Vectors, masks and transfers."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from eqsat_tensor.builders.pointwise import TermLike, as_term
from eqsat_tensor.builders.sizes import SizesLike, as_sizes, checked
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term, expect
from eqsat_tensor.ir.types import Shaped, dtype_name
from eqsat_tensor.ops import leaves, transfers


def _lanes(shape: SizesLike) -> tuple[Size, ...]:
    sizes = as_sizes(shape)
    if not all(isinstance(each, int) and each > 0 for each in sizes):
        raise ShapeError(f"a vector's sizes must be positive constants, but got {list(sizes)}")
    return sizes


def vector(name: str, shape: SizesLike, dtype: DTypeLike = "f32") -> Term:
    """An input vector; in a rule, a pattern variable."""
    return leaves.input_(name, Shaped("vector", _lanes(shape), dtype_name(dtype)))


def create_mask(limits: SizesLike, shape: SizesLike) -> Term:
    return transfers.create_mask(as_sizes(limits), _lanes(shape))


def transfer_read(
    x: Term,
    indices: SizesLike,
    shape: SizesLike,
    padding: TermLike = 0,
    mask: Term | None = None,
    axes: Sequence[int | None] | None = None,
    in_bounds: bool | Sequence[bool] = False,
) -> Term:
    """Vector axis `n` runs along axis `axes[n]` of `x` (by default the last ones), or is broadcast if that is None."""
    where = transfers.transfer(as_sizes(indices), _lanes(shape), axes, in_bounds)
    where = where._replace(in_bounds=tuple(flag or axis is None for flag, axis in zip(where.in_bounds, where.axes)))
    return checked(transfers.read(x, where, as_term(padding, x.dtype), mask))


def transfer_write(
    v: Term,
    x: Term,
    indices: SizesLike,
    mask: Term | None = None,
    axes: Sequence[int | None] | None = None,
    in_bounds: bool | Sequence[bool] = False,
) -> Term:
    where = transfers.transfer(as_sizes(indices), expect(v, "vector", "what is written").shape, axes, in_bounds)
    return checked(transfers.write(v, x, where, mask))
