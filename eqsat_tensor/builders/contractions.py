"""Matrix products and convolutions."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.indexing import subscript
from eqsat_tensor.builders.pointwise import as_term
from eqsat_tensor.builders.reshaping import pad
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.scalars import multiply_add
from eqsat_tensor.ops.structured import maps_of, projection, structured


def _contraction(maps: Sequence[Sequence[Size]], a: Term, b: Term, shape: Sequence[Size], dtype: Any) -> Term:
    if dtype is None and a.dtype != b.dtype:
        raise ShapeError(f"the operands need one element type, but got {a.type} and {b.type}", hint="use .astype")
    return structured(maps_of(maps), multiply_add, [a, b, full(shape, 0, dtype or a.dtype, a.kind)])


def matmul(a: Any, b: Any, dtype: Any = None) -> Term:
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
    return _contraction([*maps, projection(range(inner))], operands[0], operands[1], shape, dtype)


def conv2d(x: Any, kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, dtype: Any = None) -> Term:
    """Cross-correlation of an NHWC image with an HWCF kernel. `padding`: an amount, one for each axis, or pairs."""
    x, kernel = as_term(x), as_term(kernel)
    if x.ndim != 4 or kernel.ndim != 4 or x.shape[3] != kernel.shape[2]:
        raise ShapeError(f"conv2d needs an NHWC image and an HWCF kernel, but got {x.type} and {kernel.type}")
    strides, amounts, gaps = (v if isinstance(v, list | tuple) else (v, v) for v in (stride, padding, dilation))
    if not all(isinstance(step, int) and step > 0 for step in (*strides, *gaps)):
        raise ShapeError(f"conv2d needs positive strides and dilations, but got {stride!r} and {dilation!r}")
    pairs = [amount if isinstance(amount, list | tuple) else (amount, amount) for amount in amounts]
    if any(amount != 0 for pair in pairs for amount in pair):
        x = pad(x, [(0, 0), *pairs, (0, 0)])
    plane = [(x.shape[1 + n] - (kernel.shape[n] - 1) * gaps[n] - 1) // strides[n] + 1 for n in range(2)]
    if any(isinstance(length, int) and length < 0 for length in plane):
        raise ShapeError(f"the kernel {kernel.type} is larger than the padded image {x.type}")
    n, h, w, f, r, s, c = projection(range(7))
    maps = [(n, h * strides[0] + r * gaps[0], w * strides[1] + s * gaps[1], c), (r, s, c, f), (n, h, w, f)]
    return _contraction(maps, x, kernel, [x.shape[0], *plane, kernel.shape[3]], dtype)
