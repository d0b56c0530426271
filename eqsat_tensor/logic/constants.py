"""The sorts of scalars in proofs, and their constants."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.ir.types import BITS, FLOAT_BITS, numpy_dtype, signless
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import BOOL, INT, Expr, Sort

REAL = "Real"


class ConstantBits(NamedTuple):
    """The head of a constant: its bits."""

    dtype: str
    bits: int

    @property
    def value(self) -> Any:
        return np.asarray(self.bits, f"u{BITS[self.dtype] // 8}").view(numpy_dtype(self.dtype))[()]


class ConstantTable(NamedTuple):
    """The head of a constant tensor that is too large to spell out."""

    key: str
    finite: bool


def sort_of(dtype: str, reals: bool) -> Sort:
    return REAL if reals and dtype in FLOAT_BITS else {"index": INT, "i1": BOOL}.get(dtype, signless(dtype))


def constant(value: Any, dtype: str, reals: bool = False) -> Expr:
    if dtype in ("index", "i1"):
        return ex.number(int(value)) if dtype == "index" else ex.TRUE if value else ex.FALSE
    if reals and dtype in FLOAT_BITS:
        return ex.apply(_number(float(value) + 0.0, "f64"), (), REAL)
    return ex.apply(_number(value, dtype), (), signless(dtype))


def _number(value: Any, dtype: str) -> ConstantBits:
    if dtype not in FLOAT_BITS:
        return ConstantBits(signless(dtype), int(value) % 2 ** BITS[dtype])
    return ConstantBits(dtype, int(np.asarray(value, numpy_dtype(dtype)).view(f"u{BITS[dtype] // 8}")))
