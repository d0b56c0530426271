"""What is known of a number, and what each scalar op makes of that: interval arithmetic with infinities and NaN.

Over the reals nothing is rounded, so `exp(x)` of a finite `x` is positive. In IEEE arithmetic it may underflow to 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, INTEGER_BITS, UNSIGNED_BITS, limits, numpy_dtype
from eqsat_tensor.ir.values import NDArray

_LIBRARY_ERROR = 2**-6  # the share by which a back end's exp, tanh and the like are assumed to be off at most
_SMALLEST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126, "f32": 2.0**-126, "f64": 2.0**-1022}


class Bounds(NamedTuple):
    """Every element is NaN or lies from `low` to `high`. It is an infinity, or NaN, only where the flags allow that.

    Along the axes in `peak`, every line that is not empty and holds no NaN reaches `high`.
    """

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    infinite: bool = False
    nan: bool = False
    peak: frozenset[int] = frozenset()

    @property
    def may_be_zero(self) -> bool:
        return self.low <= 0 <= self.high and not self.nonzero

    @property
    def is_positive(self) -> bool:
        return self.low >= 0 and not self.may_be_zero


TRUE, FALSE, EITHER = Bounds(1, 1), Bounds(0, 0), Bounds(0, 1)


def anything(dtype: str, finite: bool = False) -> Bounds:
    if dtype in BITS and dtype not in FLOAT_BITS:
        return Bounds(*limits(dtype))
    return Bounds(infinite=not finite, nan=not finite)


def of_array(array: NDArray) -> Bounds:
    if array.dtype.kind in "biu":
        return Bounds(int(array.min()), int(array.max()), bool(array.all())) if array.size else FALSE
    numbers = array.astype(np.float32) if array.itemsize < 4 else array
    nan = bool(np.isnan(numbers).any())
    numbers = numbers[~np.isnan(numbers)] if nan else numbers
    low, high = (float(numbers.min()), float(numbers.max())) if numbers.size else (0.0, 0.0)
    return Bounds(low, high, bool(numbers.all()), math.isinf(low) or math.isinf(high), nan)


def either(*cases: Bounds) -> Bounds:
    low, high = min(case.low for case in cases), max(case.high for case in cases)
    nonzero = not any(case.may_be_zero for case in cases)
    return Bounds(low, high, nonzero, any(case.infinite for case in cases), any(case.nan for case in cases))


def both(a: Bounds, b: Bounds) -> Bounds:
    """Of a value for which both hold."""
    high = min(a.high, b.high)
    peak = next((each.peak for each in (a, b) if each.peak and each.high == high), frozenset[int]())
    return Bounds(max(a.low, b.low), high, a.nonzero or b.nonzero, a.infinite and b.infinite, a.nan and b.nan, peak)


def _negate(a: Bounds) -> Bounds:
    return Bounds(-a.high, -a.low, a.nonzero, a.infinite, a.nan)


def _absolute(a: Bounds) -> Bounds:
    return Bounds(max(0, a.low, -a.high), max(a.high, -a.low), a.nonzero, a.infinite, a.nan)


def _add(a: Bounds, b: Bounds) -> Bounds:
    low, high = a.low + b.low, a.high + b.high
    positive = min(a.low, b.low) >= 0 and (a.is_positive or b.is_positive)
    opposed = a.infinite and b.infinite and min(a.low, b.low) < 0 < max(a.high, b.high)
    ends = (-math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high)
    return Bounds(*ends, positive, a.infinite or b.infinite, a.nan or b.nan or opposed)


def _multiply(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    nan = a.nan or b.nan or (a.infinite and b.may_be_zero) or (b.infinite and a.may_be_zero)
    return Bounds(min(corners), max(corners), not (a.may_be_zero or b.may_be_zero), a.infinite or b.infinite, nan)


def _divide(a: Bounds, b: Bounds) -> Bounds:
    if b.may_be_zero:
        return Bounds(infinite=True, nan=True)
    if b.low < 0 and b.high <= 0:
        return _negate(_divide(a, _negate(b)))
    nonzero, nan = not (a.may_be_zero or b.infinite), a.nan or b.nan or (a.infinite and b.infinite)
    if b.low < 0 or b.high <= 0:
        return Bounds(nonzero=nonzero, infinite=a.infinite, nan=nan)

    def greatest(dividend: float) -> float:
        found = dividend / b.high if dividend <= 0 else dividend / b.low if b.low else math.inf
        return math.inf if math.isnan(found) else found

    return Bounds(-greatest(-a.low), greatest(a.high), nonzero, a.infinite, nan)


def _maximum(a: Bounds, b: Bounds) -> Bounds:
    low, nonzero = max(a.low, b.low), a.is_positive or b.is_positive or not (a.may_be_zero or b.may_be_zero)
    above = any(each.infinite and each.high == math.inf for each in (a, b))
    return Bounds(low, max(a.high, b.high), nonzero, above or (a.infinite and b.infinite), a.nan or b.nan)


def _maximum_of_numbers(a: Bounds, b: Bounds) -> Bounds:
    return either(_maximum(a, b), *[b] * a.nan, *[a] * b.nan)._replace(nan=a.nan and b.nan)


def _mirrored(function: Callable[[Bounds, Bounds], Bounds]) -> Callable[[Bounds, Bounds], Bounds]:
    return lambda a, b: _negate(function(_negate(a), _negate(b)))


def _rising(function: Callable[[float], float], a: Bounds, start: float = -math.inf) -> Bounds:
    """For a rising function, which gives NaN below `start`."""
    with np.errstate(all="ignore"):
        low, high = (float(function(max(start, end))) for end in (a.low, a.high))
    infinite = a.infinite and (math.isinf(low) or math.isinf(high))
    return Bounds(low, high, False, infinite, a.nan or a.low < start)


def _power(function: Callable[[float], float], a: Bounds) -> Bounds:
    return _rising(function, a)._replace(nonzero=not (a.infinite and a.low == -math.inf), peak=a.peak)


def _root(a: Bounds) -> Bounds:
    return _rising(np.sqrt, a, 0.0)._replace(nonzero=not a.may_be_zero)


def _logarithm(a: Bounds) -> Bounds:
    return _rising(np.log, a, 0.0)._replace(infinite=a.infinite or a.may_be_zero)


def _wave(a: Bounds) -> Bounds:
    return Bounds(-1.0, 1.0, nan=a.nan or a.infinite)


_EXACT: dict[str, Callable[..., Bounds]] = {
    "negf": _negate,
    **dict.fromkeys(("absf", "absi"), _absolute),
    **dict.fromkeys(("maximumf", "maxsi"), _maximum),
    **dict.fromkeys(("minimumf", "minsi"), _mirrored(_maximum)),
    "maxnumf": _maximum_of_numbers,
    "minnumf": _mirrored(_maximum_of_numbers),
    **dict.fromkeys(("extf", "extsi", "trunci", "index_cast"), lambda a: a),
}
_ROUNDED: dict[str, Callable[..., Bounds]] = {
    **dict.fromkeys(("addf", "addi"), _add),
    **dict.fromkeys(("subf", "subi"), lambda a, b: _add(a, _negate(b))),
    **dict.fromkeys(("mulf", "muli"), _multiply),
    "divf": _divide,
    "sqrt": _root,
    **dict.fromkeys(("truncf", "sitofp"), lambda a: a),
}
_APPROXIMATED: dict[str, Callable[..., Bounds]] = {
    "exp": lambda a: _power(np.exp, a),
    "exp2": lambda a: _power(np.exp2, a),
    "log": _logarithm,
    "rsqrt": lambda a: _divide(TRUE, _root(a)),
    "tanh": lambda a: _rising(math.tanh, a),
    "erf": lambda a: _rising(math.erf, a),
    "sin": _wave,
    "cos": _wave,
}


def _as_float(a: Bounds, dtype: str, error: float) -> Bounds:
    """Rounding keeps the order of numbers. A GPU may flush a subnormal result to zero."""
    tiny = _SMALLEST_NORMAL[dtype]
    with np.errstate(all="ignore"):
        widened = np.array([a.low, a.high], float) * (1 + error * np.sign([-a.low, a.high], dtype=float))
        low, high = widened.astype(numpy_dtype(dtype))
    low, high = 0.0 if 0 < low < tiny else float(low), 0.0 if -tiny < high < 0 else float(high)
    return Bounds(low, high, False, math.isinf(low) or math.isinf(high), a.nan)


def _excludes(a: Bounds, b: Bounds) -> bool:
    """Whether `b` is one value that the flags of `a` rule out."""
    return b.low == b.high and ((b.low == 0 and a.nonzero) or (math.isinf(b.low) and not a.infinite))


def _compare(predicate: str, a: Bounds, b: Bounds) -> Bounds:
    """For operands that are not NaN."""
    if predicate in ("gt", "ge"):
        return _compare("l" + predicate[1], b, a)
    if predicate in ("le", "ne"):
        opposite = _compare("lt", b, a) if predicate == "le" else _compare("eq", a, b)
        return Bounds(1 - opposite.high, 1 - opposite.low)
    if predicate == "eq":
        differ = a.high < b.low or b.high < a.low or _excludes(a, b) or _excludes(b, a)
        return FALSE if differ else TRUE if a.low == a.high == b.low == b.high else EITHER
    less = a.high < b.low or (a.high == b.low == 0 and (a.nonzero or b.nonzero))
    return TRUE if less else FALSE if a.low >= b.high else EITHER


def _comparison(attrs: Arith, dtype: str, a: Bounds, b: Bounds) -> Bounds:
    kind, predicate = attrs.option[:-2], attrs.option[-2:]
    if predicate not in ("eq", "ne", "lt", "le", "gt", "ge"):
        return EITHER
    if attrs.name == "cmpi":
        fits = not kind or (min(a.low, b.low) >= 0 if kind == "u" else _is_signed(dtype))
        return _compare(predicate, a, b) if fits else EITHER
    unordered = [TRUE if kind == "u" else FALSE] * (a.nan or b.nan)
    return either(_compare(predicate, a, b), *unordered)


def _is_signed(dtype: str) -> bool:
    return dtype not in UNSIGNED_BITS and dtype != "i1"


def _of_bits(name: str, source: str, dtype: str, operands: tuple[Bounds, ...]) -> Bounds | None:
    """The masks, shifts and changes of sign with which packed integers are taken apart."""
    a, b, (least, most) = operands[0], operands[-1], limits(dtype)
    if name == "andi" and max(a.low, b.low) >= 0:
        return Bounds(0, min(each.high for each in operands if each.low >= 0))
    if name in ("shrsi", "shrui") and 0 <= b.low == b.high < BITS[dtype]:
        keeps_sign = _is_signed(dtype) if name == "shrsi" else a.low >= 0
        return Bounds(int(a.low) >> int(b.low), int(a.high) >> int(b.low)) if keeps_sign else None
    if name in ("bitcast", "trunci") and source in INTEGER_BITS and least <= a.low and a.high <= most:
        return a
    return None


@lru_cache(maxsize=1 << 12)
def of_step(attrs: Arith, source: str, dtype: str, operands: tuple[Bounds, ...], reals: bool) -> Bounds:
    """A scalar op from the type `source` to `dtype`."""
    name = attrs.name
    if name == "select":
        return either(*(case for case, taken in zip(operands[1:], (1, 0)) if taken in operands[0][:2]))
    if name in ("cmpf", "cmpi"):
        return _comparison(attrs, source, *operands)
    if name in ("andi", "ori", "xori") and dtype == "i1":
        cases = (
            {"andi": x and y, "ori": x or y, "xori": x != y}[name] for x in operands[0][:2] for y in operands[1][:2]
        )
        return either(*(TRUE if case else FALSE for case in cases))
    if dtype in INTEGER_BITS and (on_bits := _of_bits(name, source, dtype, operands)) is not None:
        return on_bits
    if name in ("uitofp", "extui") and operands[0].low >= 0:
        name, source = name.replace("ui", "si"), "i64"
    if name == "bitcast" and source == dtype:
        return operands[0]
    function = _EXACT.get(name) or _ROUNDED.get(name) or _APPROXIMATED.get(name)
    if function is None or not _is_signed(source):
        return anything(dtype)
    result = function(*operands)
    if dtype not in FLOAT_BITS:
        least, most = limits(dtype)
        return result if least <= result.low and result.high <= most else anything(dtype)
    return result if reals or name in _EXACT else _as_float(result, dtype, _LIBRARY_ERROR * (name in _APPROXIMATED))


def of_square(dtype: str, a: Bounds, reals: bool) -> Bounds:
    if dtype not in FLOAT_BITS:
        return of_step(Arith("muli"), dtype, dtype, (_absolute(a),) * 2, reals)
    return of_step(Arith("mulf"), dtype, dtype, (_absolute(a),) * 2, reals)._replace(nan=a.nan)


def of_reduction(combiner: str, dtype: str, start: Bounds, term: Bounds, reals: bool) -> Bounds:
    """Of one or more terms, combined with `start` in any order."""
    first = of_step(Arith(combiner), dtype, dtype, (start, term), reals)
    if combiner.startswith(("max", "min")):
        return either(first, of_step(Arith(combiner), dtype, dtype, (first, term), reals))
    if combiner != "addf":
        return anything(dtype)
    low, high = first.low if term.low >= 0 else -math.inf, first.high if term.high <= 0 else math.inf
    mixed = min(start.low, term.low) < 0 < max(start.high, term.high)
    infinite = first.infinite or (not reals and (math.isinf(low) or math.isinf(high)))
    return Bounds(low, high, first.nonzero and not mixed, infinite, first.nan or (infinite and mixed))
