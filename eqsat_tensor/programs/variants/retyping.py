"""Scalar ops and constants at other element types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.term import Term, make
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, UNSIGNED_BITS, limits
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.scalars import ARITH, convert

# The same op on floats, on signed integers and on unsigned ones.
_COUNTERPARTS = [
    *([Arith(f"{name}f"), Arith(f"{name}i"), Arith(f"{name}i")] for name in ("add", "sub", "mul", "abs")),
    *([Arith(f"{name}imumf"), Arith(f"{name}si"), Arith(f"{name}ui")] for name in ("max", "min")),
    *([Arith("cmpf", f"o{way}"), *(Arith("cmpi", sign + way) for sign in "su")] for way in ("lt", "le", "gt", "ge")),
    *([Arith("cmpf", own), Arith("cmpi", own[1:]), Arith("cmpi", own[1:])] for own in ("oeq", "une")),
]
_ROWS = {attrs: row for row in _COUNTERPARTS for attrs in row}
_CONVERSIONS = frozenset({"extf", "truncf", "extsi", "extui", "trunci", "sitofp", "uitofp", "fptosi", "fptoui"})
_FIXED = ("i1", "index")


class NoVariant(Exception):
    """A statement has no variant of the kind that was asked for."""


def family(attrs: Arith) -> Arith:
    """The same for an op's counterparts at all element types."""
    return Arith("convert") if attrs.name in _CONVERSIONS else _ROWS.get(attrs, [attrs])[0]


def can_stand_for(written: str, found: str) -> bool:
    return written == found or all(dtype in BITS and dtype not in _FIXED for dtype in (written, found))


def retyped_number(array: np.ndarray, old: str, new: str) -> Term:
    """A float is taken to be its shortest decimal, so that 0.1 stays 0.1. A type's limits become the other's."""
    value = float(str(array)) if old in FLOAT_BITS else int(array)
    if value in limits(old) and value != 0:
        value = limits(new)[value > 0]
    if new not in FLOAT_BITS and not (limits(new)[0] <= value <= limits(new)[1] and value == int(value)):
        raise NoVariant
    return scalar(value, new)


def retyped_constant(constant: Term, dtypes: Mapping[str, str]) -> Term:
    old, new = constant.dtype, dtypes.get(constant.dtype, constant.dtype)
    return constant if old == new else retyped_number(constant.attrs.value.array, old, new)


def retyped_step(step: Term, args: Sequence[Term], dtypes: Mapping[str, str]) -> Term:
    """A scalar op on other operands, in the current scope."""
    attrs, source, target = step.attrs, args[-1].dtype, dtypes.get(step.dtype, step.dtype)
    if step.op is ARITH and (source, target) != (step.args[-1].dtype, step.dtype):
        if attrs.name in _CONVERSIONS:
            return convert(args[0], target)
        if attrs in _ROWS:
            attrs = _ROWS[attrs][0 if source in FLOAT_BITS else 2 if source in UNSIGNED_BITS else 1]
    return make(step.op, tuple(args), attrs)
