"""Matrix products. Those of 16-bit floats add up in f32."""

from __future__ import annotations

from eqsat_tensor.builders import contractions
from eqsat_tensor.frontends.layers.precision import working_dtype
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import shapes


def matmul(a: Term, b: Term) -> Term:
    """As NumPy's. Symbolic sizes that have to be equal are promised to be."""
    if a.ndim and b.ndim:
        pairs = [(-1, -min(2, b.ndim)), *((axis, axis) for axis in range(-min(a.ndim, b.ndim), -2))]
        left, right = list(a.shape), list(b.shape)
        for first, second in pairs:
            if first != -1 and 1 in (left[first], right[second]):
                continue
            if not isinstance(right[second], int):
                right[second] = left[first]
            elif not isinstance(left[first], int):
                left[first] = right[second]
        a, b = shapes.cast(a, left), shapes.cast(b, right)
    return contractions.matmul(a, b, working_dtype(a.dtype) if a.dtype == b.dtype else None).astype(a.dtype)
