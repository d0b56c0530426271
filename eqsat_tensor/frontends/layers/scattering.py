"""Writing at computed indices. The updates are applied in order, so of equal indices the last one wins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from eqsat_tensor.builders.creation import arange
from eqsat_tensor.builders.gathering import take
from eqsat_tensor.builders.indexing import extract_slice, insert_slice
from eqsat_tensor.builders.loops import for_
from eqsat_tensor.builders.pointwise import broadcast_shape
from eqsat_tensor.builders.sizes import as_axis, as_size
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.frontends.layers.shaping import agreed, along, expand, narrow, permute, reshape, select
from eqsat_tensor.ir.index import Index
from eqsat_tensor.ir.polynomials import product
from eqsat_tensor.ir.term import Term

Combine: TypeAlias = Callable[[Term, Term], Term]  # of the old element and the update


def index_put(x: Term, indices: Sequence[Term | None], values: Term, combine: Combine | None = None) -> Term:
    """NumPy's `x[indices] = values`, where None stands for `:`. An index out of range raises, as in a lookup."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if not given or len(indices) > x.ndim:
        raise ShapeError(f"{x.type} cannot be written at {len(given)} tensors of indices for {len(indices)} axes")
    picked, kept = list(given), [axis for axis in range(x.ndim) if axis not in given]
    common, rest = broadcast_shape(agreed(*given.values())), [x.shape[axis] for axis in kept]
    first = picked[0] if picked[-1] - picked[0] < len(picked) else 0
    values = expand(values, [*rest[:first], *common, *rest[first:]])
    if 0 in values.shape:
        return x
    after, count = first + len(common), product(common)
    values = permute(values, [*range(first, after), *range(first), *range(after, values.ndim)])
    updates = reshape(values, [count, *rest])
    places = {axis: take(arange(x.shape[axis]), reshape(expand(each, common), [count])) for axis, each in given.items()}
    sizes = [1 if axis in given else size for axis, size in enumerate(x.shape)]

    def write(number: Index, whole: Term) -> Term:
        offsets = [as_size(places[axis][number]) if axis in given else 0 for axis in range(x.ndim)]
        part = select(updates, 0, number)
        if combine is not None:
            part = combine(extract_slice(whole, offsets, sizes, drop=picked), part)
        return insert_slice(part, whole, offsets, drop=picked)

    result: Term = for_(0, count, 1, x, write)
    return result


def scatter(x: Term, axis: int, indices: Term, values: Term, combine: Combine | None = None) -> Term:
    """The inverse of `take_along_axis`. `values` has no axes, or is at least as large as `indices`."""
    axis = as_axis(axis, x)
    if indices.ndim != x.ndim or values.ndim not in (0, x.ndim):
        raise ShapeError(f"{values.type} cannot be scattered into {x.type} at the indices {indices.type}")
    for number in range(values.ndim):
        values = narrow(values, number, 0, indices.shape[number])
    grid = [along(arange(size), number, x.ndim) for number, size in enumerate(indices.shape)]
    return index_put(x, [*grid[:axis], indices, *grid[axis + 1 :]], values, combine)
