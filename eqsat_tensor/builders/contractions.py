"""Matrix products, and the sum of products that convolutions and `einsum` are made of too."""

from __future__ import annotations

import builtins
from collections.abc import Sequence

from numpy.typing import DTypeLike

from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.indexing import subscript
from eqsat_tensor.builders.pointwise import TermLike, as_term
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.scalars import multiply_add
from eqsat_tensor.ops.structured import maps_of, projection, structured


def contraction(
    maps: Sequence[Sequence[Size]], a: Term, b: Term, shape: Sequence[Size], dtype: DTypeLike | None
) -> Term:
    if dtype is None and a.dtype != b.dtype:
        raise ShapeError(f"the operands need one element type, but got {a.type} and {b.type}", hint="use .astype")
    start = full(shape, 0, dtype or a.dtype, "vector" if "vector" in (a.kind, b.kind) else "tensor")
    a, b = (each.astype(start.dtype) if each.dtype == "i1" else each for each in (a, b))  # MLIR would extend true to -1
    return structured(maps_of(maps), multiply_add, [a, b, start])


def matmul(a: TermLike, b: TermLike, dtype: DTypeLike | None = None) -> Term:
    """As NumPy's, with batches. `dtype` is the accumulator's and the result's, if it is not the operands'."""
    a, b = as_term(a), as_term(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-builtins.min(2, b.ndim)]:
        raise ShapeError(
            f"matmul needs equal inner sizes, but got {a.type} and {b.type}",
            hint="transpose the right operand if it is stored as N x K",
        )
    batch: list[Size] = [1] * (builtins.max(a.ndim, b.ndim, 2) - 2)
    for operand in (a, b):
        for axis, length in enumerate(operand.shape[:-2], len(batch) - len(operand.shape[:-2])):
            if length != 1 and batch[axis] != 1 and length != batch[axis]:
                raise ShapeError(f"matmul needs batch sizes that broadcast, but got {a.type} and {b.type}")
            batch[axis] = batch[axis] if length == 1 else length
    rows = [len(batch)] * (a.ndim > 1)
    columns = [len(batch) + len(rows)] * (b.ndim > 1)
    inner = len(batch) + len(rows) + len(columns)
    shape = [*batch, *a.shape[-2:-1], *(b.shape[-1:] if columns else ())]
    operands, maps = [], []
    for operand, own in ((a, [*rows, inner]), (b, [inner, *columns])):
        loops = list(range(len(batch) - len(operand.shape[:-2]), len(batch)))
        kept = [operand.shape[axis] == batch[loop] for axis, loop in enumerate(loops)]
        operands.append(subscript(operand, tuple(slice(None) if keep else 0 for keep in kept)))
        maps.append(projection([loop for loop, keep in zip(loops, kept) if keep] + own))
    return contraction([*maps, projection(range(inner))], operands[0], operands[1], shape, dtype)
