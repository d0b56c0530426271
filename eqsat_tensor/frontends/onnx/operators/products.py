"""Matrix products."""

from __future__ import annotations

import itertools

from eqsat_tensor.builders.einsum import einsum
from eqsat_tensor.builders.reshaping import cast
from eqsat_tensor.errors import ParseError
from eqsat_tensor.frontends.layers.precision import working_dtype
from eqsat_tensor.frontends.layers.products import matmul
from eqsat_tensor.frontends.layers.shaping import move_axis
from eqsat_tensor.frontends.onnx.registry import operator
from eqsat_tensor.frontends.onnx.values import broadcastable
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS

operator("MatMul")(matmul)


@operator("Gemm")
def gemm(a: Term, b: Term, c: Term | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Term:
    if not a.ndim or b.ndim != 2:
        raise ParseError(f"it needs a tensor and a matrix, but got {a.type} and {b.type}")
    left, right = move_axis(a, -1, -2) if transA and a.ndim > 1 else a, move_axis(b, 0, 1) if transB else b
    is_whole = alpha.is_integer() and beta.is_integer()
    dtype = a.dtype if a.dtype in FLOAT_BITS or is_whole else "f64"
    result = matmul(left, right).astype(dtype)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        result, offset = broadcastable(result, c.astype(dtype))
        result = result + (offset if beta == 1 else offset * beta)
    return result.astype(a.dtype)


def _labels(subscripts: str, x: Term) -> list[str | int]:
    """The axes that an ellipsis stands for are numbered from its end."""
    before, _, after = subscripts.partition("...")
    return [*before, *range(len(before) + len(after) - x.ndim, 0), *after]


@operator("Einsum")
def einsum_(*operands: Term, equation: str) -> Term:
    """Symbolic sizes with one label are promised to be equal."""
    written = equation.replace(" ", "").partition("->")[0].split(",")
    axes = [list(zip(_labels(each, x), x.shape, strict=True)) for each, x in zip(written, operands, strict=True)]
    common: dict[str | int, Size] = {}
    for label, size in itertools.chain(*axes):
        if size != 1 and (label not in common or isinstance(size, int)):
            common[label] = size
    shapes = ([size if isinstance(size, int) else common[label] for label, size in own] for own in axes)
    dtype = operands[0].dtype
    return einsum(equation, *map(cast, operands, shapes), dtype=working_dtype(dtype)).astype(dtype)
