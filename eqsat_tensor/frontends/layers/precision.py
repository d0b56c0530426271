"""Layers compute 16-bit floats in f32, and round once."""

from __future__ import annotations

from collections.abc import Callable

from eqsat_tensor.builders.pointwise import elementwise, not_defined
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, HALF_FLOATS


def working_dtype(dtype: str) -> str:
    return "f32" if dtype in HALF_FLOATS else dtype


def widened(x: Term) -> Term:
    return x.astype(working_dtype(x.dtype))


def on_floats(function: Callable[..., Term], *operands: Term) -> Term:
    """A function of float scalars, as one elementwise op whose result has the first operand's type."""
    dtype = operands[0].dtype
    if dtype not in FLOAT_BITS:
        raise not_defined("a function of floats", dtype)
    return elementwise(lambda *items: function(*map(widened, items)).astype(dtype), *operands)
