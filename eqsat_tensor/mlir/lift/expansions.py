"""The `math` ops that are read as a few others."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat_tensor.builders.pointwise import elementwise
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, HALF_FLOATS, Scalar
from eqsat_tensor.mlir.lift.context import Context, lifts, require
from eqsat_tensor.mlir.tree import Operation
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.scalars import arith, convert


def _by_squaring(base: Term, exponent: int) -> Term:
    """In the order in which LLVM multiplies for `powi`."""
    product = None
    while exponent:
        if exponent % 2:
            product = base if product is None else product * base
        base, exponent = base * base, exponent // 2
    return leaves.scalar(1, base.dtype) if product is None else product


def _integer_power(base: Term, exponent: Term) -> Term:
    if exponent.op is not leaves.CONSTANT:  # only f64 tells every odd exponent from an even one
        return convert(arith("powf", convert(base, "f64"), convert(exponent, "f64")), base.dtype)
    count, wide = int(exponent.attrs.value.array), convert(base, "f32") if base.dtype in HALF_FLOATS else base
    product = _by_squaring(wide, abs(count))
    return convert(product if count >= 0 else 1.0 / product, base.dtype)


def _against_infinity(predicate: str) -> Callable[[Term], Term]:
    return lambda x: arith("cmpf", arith("absf", x), leaves.scalar(math.inf, x.dtype), option=predicate)


EXPANSIONS: dict[str, Callable[..., Term]] = {
    "math.fpowi": _integer_power,
    "math.isnan": lambda x: arith("cmpf", x, x, option="uno"),
    "math.isinf": _against_infinity("oeq"),
    "math.isfinite": _against_infinity("olt"),
}


def as_scalar(term: Term) -> Term:
    """The one number that a constant holds everywhere; any other term as it is."""
    is_splat = term.op is leaves.CONSTANT and not term.attrs.value.array.ndim
    return leaves.constant(term.attrs.value.array, Scalar(term.dtype)) if is_splat else term


@lifts(*EXPANSIONS)
def _expansion(context: Context, op: Operation) -> list[Term]:
    first, *others = context.operands(op)
    require(first.kind != "memref" and all(term.dtype in BITS for term in (first, *others)))
    shape = None if first.kind == "scalar" else first.shape
    return [elementwise(EXPANSIONS[op.name], first, *map(as_scalar, others), shape=shape)]
