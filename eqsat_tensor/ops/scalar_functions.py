"""The functions that the `arith` op stands for: MLIR's `arith` and `math` ops, their NumPy meanings and their work."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir.arith import DIVISIONS, SHIFTS, Arith
from eqsat_tensor.ir.types import BITS, numpy_dtype
from eqsat_tensor.ir.values import Array, NDArray


class ScalarFunction(NamedTuple):
    """`domain` is float, integer or any; `result` is same, bool, or the domain that a cast leads to."""

    dialect: str
    arity: int
    domain: str
    compute: Callable[..., Any]
    result: str = "same"


def _signed(x: NDArray) -> NDArray:
    return -x.astype(np.int8) if x.dtype == np.bool_ else x.astype(f"i{x.itemsize}", copy=False)


def _unsigned(x: NDArray) -> NDArray:
    return x.astype(f"u{x.itemsize}")


def _integer(
    compute: Callable[..., Any], view: Callable[[NDArray], NDArray] = _signed, arity: int = 2
) -> ScalarFunction:
    return ScalarFunction("arith", arity, "integer", lambda *xs: compute(*map(view, xs)))


def _real(compute: Callable[..., Any], arity: int = 1) -> ScalarFunction:
    return ScalarFunction("math", arity, "float", lambda *xs: compute(*(x.astype(np.float64) for x in xs)))


def _extreme(larger: bool, skip_nan: bool) -> ScalarFunction:
    def compute(a: NDArray, b: NDArray) -> NDArray:
        first = np.where(a == b, np.signbit(a) != larger, (a > b) if larger else (a < b))
        return np.where(first | np.isnan(b if skip_nan else a), a, b)

    return ScalarFunction("arith", 2, "float", compute)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    total = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(total) if total else a * b + c
    except OverflowError:
        return math.inf if total > 0 else -math.inf


def _fma(a: NDArray, b: NDArray, c: NDArray) -> Any:
    if a.dtype == np.float64:
        return np.vectorize(_exact_fma, otypes=[np.float64])(a, b, c)
    # The product is exact in f64. Rounding the sum to odd keeps the second rounding right (Boldo and Melquiond).
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = np.asarray(product + addend)
    part = total - product
    error = (product - (total - part)) + (addend - part)
    inexact = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(inexact, np.nextafter(total, np.copysign(np.inf, error)), total)


def _round_away(x: NDArray) -> Any:
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def _cast(source: str, result: str, view: Callable[[NDArray], NDArray] = np.asarray) -> ScalarFunction:
    return ScalarFunction("arith", 1, source, view, result)


FUNCTIONS: dict[str, ScalarFunction] = {
    "addf": ScalarFunction("arith", 2, "float", np.add),
    "subf": ScalarFunction("arith", 2, "float", np.subtract),
    "mulf": ScalarFunction("arith", 2, "float", np.multiply),
    "divf": ScalarFunction("arith", 2, "float", np.divide),
    "remf": ScalarFunction("arith", 2, "float", np.fmod),
    "negf": ScalarFunction("arith", 1, "float", np.negative),
    "maximumf": _extreme(larger=True, skip_nan=False),
    "minimumf": _extreme(larger=False, skip_nan=False),
    "maxnumf": _extreme(larger=True, skip_nan=True),
    "minnumf": _extreme(larger=False, skip_nan=True),
    "addi": _integer(np.add),
    "subi": _integer(np.subtract),
    "muli": _integer(np.multiply),
    "divsi": _integer(lambda a, b: (a - np.fmod(a, b)) // b),
    "floordivsi": _integer(np.floor_divide),
    "ceildivsi": _integer(lambda a, b: a // b + (a % b != 0)),
    "remsi": _integer(np.fmod),
    "divui": _integer(np.floor_divide, _unsigned),
    "ceildivui": _integer(lambda a, b: a // b + (a % b != 0), _unsigned),
    "remui": _integer(np.remainder, _unsigned),
    "andi": _integer(np.bitwise_and),
    "ori": _integer(np.bitwise_or),
    "xori": _integer(np.bitwise_xor),
    "shli": _integer(np.left_shift),
    "shrsi": _integer(np.right_shift),
    "shrui": _integer(np.right_shift, _unsigned),
    "maxsi": _integer(np.maximum),
    "minsi": _integer(np.minimum),
    "maxui": _integer(np.maximum, _unsigned),
    "minui": _integer(np.minimum, _unsigned),
    "cmpf": ScalarFunction("arith", 2, "float", np.asarray, "bool"),
    "cmpi": ScalarFunction("arith", 2, "integer", np.asarray, "bool"),
    "select": ScalarFunction("arith", 3, "any", np.where),
    "extf": _cast("float", "float"),
    "truncf": _cast("float", "float"),
    "extsi": _cast("integer", "integer", _signed),
    "extui": _cast("integer", "integer", _unsigned),
    "trunci": _cast("integer", "integer", _signed),
    "index_cast": _cast("integer", "integer", _signed),
    "index_castui": _cast("integer", "integer", _unsigned),
    "sitofp": _cast("integer", "float", _signed),
    "uitofp": _cast("integer", "float", _unsigned),
    "fptosi": _cast("float", "integer"),
    "fptoui": _cast("float", "integer"),
    "bitcast": _cast("any", "any"),
    "absi": ScalarFunction("math", 1, "integer", lambda x: np.abs(_signed(x))),
    "absf": ScalarFunction("math", 1, "float", np.abs),
    "copysign": ScalarFunction("math", 2, "float", np.copysign),
    "fma": ScalarFunction("math", 3, "float", _fma),
    "rsqrt": _real(lambda x: 1 / np.sqrt(x)),
    "erf": _real(np.vectorize(math.erf, otypes=[np.float64])),
    "round": _real(_round_away),
    "roundeven": _real(np.rint),
    "atan": _real(np.arctan),
    "atan2": _real(np.arctan2, 2),
    "powf": _real(np.power, 2),
    **{name: _real(getattr(np, name)) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: _real(getattr(np, name)) for name in ("sin", "cos", "tan", "tanh", "floor", "ceil", "trunc")},
}
_ORDER = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater}
_ORDER["ge"] = np.greater_equal
PREDICATES = {
    "cmpi": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
    "cmpf": ("false", "true", "ord", "uno", *(prefix + order for prefix in "ou" for order in _ORDER)),
}


def _compare(attrs: Arith, a: NDArray, b: NDArray) -> Any:
    predicate = attrs.option
    if attrs.name == "cmpi":
        view = _unsigned if predicate[0] == "u" else _signed
        return _ORDER[predicate[-2:]](view(a), view(b))
    unordered = np.isnan(a) | np.isnan(b)
    if predicate in ("false", "true", "ord", "uno"):
        return np.where(unordered, predicate in ("true", "uno"), predicate in ("true", "ord"))
    return np.where(unordered, predicate[0] == "u", _ORDER[predicate[1:]](a, b))


def _check_division(name: str, a: Array, b: Array) -> None:
    if not np.broadcast(a.data, b.data).size:
        return
    if b.undefined.any() or not b.data.all():
        raise UndefinedBehaviorError(f"{name} divides by {'an undefined value' if b.undefined.any() else 'zero'}")
    lowest = -1 if a.data.dtype == np.bool_ else -(2 ** (8 * a.data.itemsize - 1))
    if name.endswith("si") and name != "remsi" and ((_signed(a.data) == lowest) & (_signed(b.data) == -1)).any():
        raise UndefinedBehaviorError(f"{name} overflows on {lowest} / -1")


def compute(attrs: Arith, *args: Array) -> Array:
    """The op on arrays that broadcast together. The caller silences NumPy's floating-point warnings."""
    name, function = attrs.name, FUNCTIONS[attrs.name]
    data = [arg.data for arg in args]
    poisons = [arg.poison for arg in args if arg.poison is not None]
    dtype = data[-1].dtype if function.result in ("same", "bool") else numpy_dtype(attrs.option)
    if name in DIVISIONS:
        _check_division(name, *args)
    elif name in SHIFTS:
        poisons.append(_unsigned(data[1]) >= (1 if dtype == np.bool_ else 8 * dtype.itemsize))
    elif name == "select" and poisons:
        poisons = [args[0].undefined, np.where(data[0], args[1].undefined, args[2].undefined)]
    if function.result == "bool":
        result = np.asarray(_compare(attrs, *data))
    elif name == "bitcast":
        result = np.array(data[0]).view(dtype)
    else:
        if name in ("fptosi", "fptoui"):
            whole, bits = np.trunc(data[0].astype(np.float64)), BITS[attrs.option]
            low = -(2.0 ** (bits - 1)) if name == "fptosi" else 0.0
            fits = (whole >= low) & (whole < low + 2.0**bits)
            poisons.append(~fits)
            data = [np.asarray(np.where(fits, whole, 0)).astype(np.int64 if name == "fptosi" else np.uint64)]
        result = np.asarray(function.compute(*data))
        if result.dtype != dtype:
            result = np.asarray((result & 1 if dtype == np.bool_ else result).astype(dtype))
    if not poisons:
        return Array(result)
    poison = np.broadcast_to(reduce(np.logical_or, poisons), result.shape)
    return Array(result, poison if poison.any() else None)


# In multiples of one addition, as polynomial or iterative code takes them. Every other function is one instruction.
_WEIGHTS = {"divf": 8, "sqrt": 10, "rsqrt": 18, "exp": 16, "exp2": 36, "tanh": 28, "erf": 32, "log": 24}
_WEIGHTS |= {"maximumf": 2, "minimumf": 2, "maxnumf": 2, "minnumf": 2}
_WEIGHTS |= dict.fromkeys(("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui"), 40)
_WEIGHTS |= {"sin": 32, "cos": 32, "expm1": 40, "log2": 60, "log10": 64, "tan": 90, "log1p": 100, "powf": 110}
_WEIGHTS |= {"atan": 64} | dict.fromkeys(("atan2", "remf"), 600)  # a call for each of a register's lanes


def weight(name: str) -> int:
    return _WEIGHTS.get(name, 1)
