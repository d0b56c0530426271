"""Scalar ops on symbolic values: sizes, conditions, and the floats that are a size over a number."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.polynomials import product, quotient
from eqsat_tensor.ir.term import Term

_FINEST = 256  # a size times a multiple of 1/256 is taken to be exact in a float
_WIDE_INTEGERS = ("i32", "i64", "index")  # in which arithmetic on sizes is taken not to overflow


class Unknown(Exception):
    """A value is no expression of the sizes."""


class Ratio(NamedTuple):
    """A float. One that is not `exact` has been rounded, so that only its floor and its ceiling are known."""

    over: Size
    under: int = 1
    exact: bool = True


def _ratio(value: Ratio | float) -> Ratio:
    if not isinstance(value, Ratio) and math.isfinite(value):
        value = Ratio(*float(value).as_integer_ratio())
    if not isinstance(value, Ratio) or not value.exact or value.under > _FINEST:
        raise Unknown
    return value


def _floored(a: Size, b: Size) -> Size:
    if (b >= 0) is not True or b == 0:
        raise Unknown
    return quotient(a, b)


def _truncated(a: Size, b: Size) -> Size:
    return ix.select(a >= 0, _floored(a, b), -_floored(-a, b))


def _float_quotient(a: Ratio, b: Ratio) -> Ratio:
    if not isinstance(b.over, int) or b.over <= 0:
        raise Unknown
    return Ratio(a.over * b.under, a.under * b.over, b.over.bit_count() == 1)


def _differ(a: Cond, b: Cond) -> Cond:
    return ix.any_of([ix.all_of([a, ix.negate(b)]), ix.all_of([b, ix.negate(a)])])


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": lambda a, b: product([a, b]),
    "divsi": _truncated,
    "floordivsi": _floored,
    "remsi": lambda a, b: a - product([_truncated(a, b), b]),
    "minsi": ix.minimum,
    "maxsi": ix.maximum,
    "absi": lambda a: ix.maximum(a, -a),
    "select": ix.select,
    "sitofp": Ratio,
    **dict.fromkeys(("extsi", "trunci", "index_cast"), lambda a: a),
}
_ON_CONDITIONS: dict[str, Callable[..., Any]] = {
    "andi": lambda *both: ix.all_of(both),
    "ori": lambda *both: ix.any_of(both),
    "xori": _differ,
    "extui": lambda a: ix.select(a, 1, 0),
}
_ON_FLOATS: dict[str, Callable[..., Ratio]] = {
    "addf": lambda a, b: Ratio(a.over * b.under + b.over * a.under, a.under * b.under),
    "subf": lambda a, b: Ratio(a.over * b.under - b.over * a.under, a.under * b.under),
    "mulf": lambda a, b: Ratio(product([a.over, b.over]), a.under * b.under),
    "divf": _float_quotient,
    "extf": lambda a: a,
    "truncf": lambda a: a,
}
_ROUNDINGS: dict[str, Callable[[Size, int], Size]] = {"floor": ix.floordiv, "ceil": ix.ceildiv, "trunc": _truncated}
_ORDERS = {"eq": operator.eq, "ne": operator.ne, "slt": operator.lt, "sle": operator.le}


def apply(step: Term, operands: list[Any]) -> Any:
    """An `arith` step, of which some operand is symbolic."""
    name, option, dtype = step.attrs.name, step.attrs.option, step.args[-1].dtype
    if step.dtype not in (*_WIDE_INTEGERS, "i1", "f32", "f64"):
        raise Unknown
    if name == "select" and isinstance(operands[0], bool):
        return operands[1] if operands[0] else operands[2]
    if dtype in _WIDE_INTEGERS and name == "cmpi" and option in _ORDERS:
        return _ORDERS[option](*operands)
    if dtype in _WIDE_INTEGERS and name in _ON_INTEGERS:
        return _ON_INTEGERS[name](*operands)
    if dtype == "i1" and name in _ON_CONDITIONS:
        return _ON_CONDITIONS[name](*operands)
    if name in _ON_FLOATS:
        return _ON_FLOATS[name](*map(_ratio, operands))
    if name in _ROUNDINGS:
        return Ratio(_ROUNDINGS[name](*operands[0][:2]))
    if name == "fptosi":
        return _truncated(*operands[0][:2])
    raise Unknown
