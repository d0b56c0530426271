"""What a program may give, worked out with NumPy alone.

A `Reference` holds two answers for each element. `written` rounds after every op, in the written order. `low` and
`high` enclose, in float64, every value that a legal reordering, a fused multiply-add or a wider accumulator can give.
"""

import itertools
import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
INTEGERS = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
DTYPES = FLOATS | INTEGERS

LIBRARY_ROUNDINGS = 8  # a transcendental may be off by 4 ULP
# The most additions that an element may pass through in an accurate sum, however long that is.
ACCURATE_DEPTH = 8192


@dataclass(frozen=True)
class Reference:
    """`nan` is true where an element may be NaN; where it must be, its bounds are NaN too.

    `reproducible` says that `exact=True` promises the bits of `written`, as it does until a transcendental is used.
    Integers are always held to `written`.
    """

    written: np.ndarray
    low: np.ndarray
    high: np.ndarray
    nan: np.ndarray
    reproducible: bool = True

    __array_ufunc__ = None

    @property
    def shape(self):
        return self.written.shape

    @property
    def dtype(self):
        return self.written.dtype

    @property
    def is_float(self):
        return self.dtype.kind != "i"

    @property
    def T(self):
        return moved(np.transpose, self)

    def __getitem__(self, key):
        return moved(lambda array: array[key], self)

    def __neg__(self):
        return _elementwise(np.negative, self, roundings=0)

    def __add__(self, other):
        return _elementwise(np.add, self, other)

    def __sub__(self, other):
        return _elementwise(np.subtract, self, other)

    def __mul__(self, other):
        return _elementwise(np.multiply, self, other)

    def __truediv__(self, other):
        return _elementwise(np.divide, self, other)

    def __rtruediv__(self, other):
        return _elementwise(np.divide, other, self)

    def __floordiv__(self, other):
        return _elementwise(np.floor_divide, self, other)

    def __mod__(self, other):
        return _elementwise(np.remainder, self, other)

    def __xor__(self, other):
        return _elementwise(np.bitwise_xor, self, other)

    def __pow__(self, exponent):
        assert exponent == 2
        return abs(self) * abs(self)

    def __gt__(self, other):
        a, b = _lifted(self, other)
        if not a.is_float:
            return Truth(*[a.written > b.written] * 3, True)
        surely = (a.low > b.high) & ~a.nan & ~b.nan
        return Truth(a.written > b.written, surely, a.high > b.low, a.reproducible and b.reproducible)

    def astype(self, name):
        dtype = np.dtype(DTYPES[name])
        if dtype == self.dtype:
            return self
        if name in INTEGERS:
            return known(self.written.astype(dtype))
        low, high = _rounded(self.low, self.high, dtype, 1)
        return replace(self, written=self.written.astype(dtype), low=low, high=high)


@dataclass(frozen=True)
class Truth:
    """A comparison, which rounding may leave open."""

    written: np.ndarray
    surely: np.ndarray
    possibly: np.ndarray
    reproducible: bool


def known(value, dtype=None):
    """The reference for an input or a constant."""
    array = np.asarray(value, dtype)
    wide = array.astype(np.float64)
    return Reference(array, wide, wide, np.isnan(wide))


def _lifted(*values):
    """Numbers take the element type of the references beside them."""
    dtype = next(value.dtype for value in values if isinstance(value, Reference))
    return [value if isinstance(value, Reference) else known(value, dtype) for value in values]


def moved(function, *values):
    """Applies a NumPy function that only moves elements."""
    operands = _lifted(*values)
    fields = [[getattr(each, name) for each in operands] for name in ("written", "low", "high", "nan")]
    return Reference(*(np.asarray(function(*field)) for field in fields), all(each.reproducible for each in operands))


def _unit(dtype):
    """The largest relative error of one rounding. float64 counts twice, since the bounds are themselves rounded."""
    return float(ml_dtypes.finfo(dtype).eps) * (1 if dtype == np.float64 else 0.5 + 2**-20)


def _rounded(low, high, dtype, roundings, tiny=None):
    """Bounds that hold whether a value is rounded to `dtype`, which may underflow or overflow, or is not."""
    facts, error = ml_dtypes.finfo(dtype), roundings * _unit(dtype)
    tiny = float(facts.smallest_subnormal) if tiny is None else tiny

    def lowered(bound):
        below = bound * np.where(bound > 0, 1 - error, 1 + error) - tiny
        below = np.where(bound >= 0, np.maximum(below, 0), below)
        return np.where(below < -float(facts.max), -np.inf, below)

    return lowered(low), -lowered(-high)


def _corners(value):
    """Each function here is monotonic on either side of zero, so it takes its extremes at these points."""
    points = [value.low] if value.low is value.high else [value.low, value.high]
    holds_zero = (value.low <= 0) & (value.high >= 0)
    return points + [np.where(holds_zero, zero, value.low) for zero in (-0.0, 0.0) if holds_zero.any()]


def _elementwise(function, *values, roundings=1, written=None):
    operands = _lifted(*values)
    dtype = operands[0].dtype
    if not operands[0].is_float:
        return known(function(*(each.written for each in operands)))
    low = high = np.float64(np.nan)
    nan, finite = False, True
    for corner in itertools.product(*map(_corners, operands)):
        result = function(*corner)
        low, high, nan = np.fmin(low, result), np.fmax(high, result), nan | np.isnan(result)
    for each in operands:
        nan, finite = nan | each.nan, finite & (each.low < np.inf) & (each.high > -np.inf)
    if roundings:
        # What overflows in float64 can still be finite inside a fused multiply-add.
        largest = np.where(finite, np.finfo(np.float64).max, np.inf)
        low, high = _rounded(np.minimum(low, largest), np.maximum(high, -largest), dtype, roundings)
    bits = (written or function)(*(each.written.astype(np.float64) for each in operands))
    return Reference(np.asarray(bits).astype(dtype), low, high, nan, all(each.reproducible for each in operands))


def _transcendental(function):
    def apply(x):
        result = _elementwise(function, x)
        working = np.dtype(np.float64 if x.dtype == np.float64 else np.float32)
        low, high = _rounded(result.low, result.high, working, LIBRARY_ROUNDINGS, float(np.finfo(working).tiny))
        low, high = _rounded(low, high, x.dtype, 1)
        return replace(result, low=low, high=high, reproducible=False)

    return apply


exp, log, tanh = map(_transcendental, (np.exp, np.log, np.tanh))
erf = _transcendental(np.vectorize(math.erf, otypes=[np.float64]))
rsqrt = _transcendental(lambda x: 1 / np.sqrt(x))


def sqrt(x):
    return _elementwise(np.sqrt, x)


def floor(x):
    return _elementwise(np.floor, x, roundings=0)


def abs(x):
    return _elementwise(np.abs, x, roundings=0)


def _larger(a, b):
    """As IEEE 754's maximum: NumPy's does not put -0 below 0."""
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


def maximum(a, b):
    return _elementwise(np.maximum, a, b, roundings=0, written=_larger)


def minimum(a, b):
    return _elementwise(np.minimum, a, b, roundings=0, written=lambda a, b: -_larger(-a, -b))


def where(truth, *values):
    a, b = _lifted(*values)

    def either(join, first, second):
        return np.where(truth.surely, first, np.where(truth.possibly, join(first, second), second))

    bounds = either(np.fmin, a.low, b.low), either(np.fmax, a.high, b.high), either(np.logical_or, a.nan, b.nan)
    reproducible = truth.reproducible and a.reproducible and b.reproducible
    return Reference(np.where(truth.written, a.written, b.written), *bounds, reproducible)


def _last(x, axes):
    """`x` with these axes merged into a last one."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = [*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)]
    return moved(lambda array: array.transpose(*kept, *axes).reshape(shape), x)


def largest(x, axes):
    x = _last(x, axes)
    if not x.is_float:
        return known(x.written.max(-1, initial=np.iinfo(x.dtype).min))
    wide = x.written.astype(np.float64)
    written, low, high = (array.max(-1, initial=-np.inf) for array in (wide, x.low, x.high))
    written = np.where(written == 0, np.where(((wide == 0) & ~np.signbit(wide)).any(-1), 0.0, -0.0), written)
    return Reference(written.astype(x.dtype), low, high, x.nan.any(-1), x.reproducible)


def smallest(x, axes):
    if not x.is_float:
        return known(_last(x, axes).written.min(-1, initial=np.iinfo(x.dtype).max))
    return -largest(-x, axes)


def _sum_bounds(x, accurate):
    """Bounds for a sum along the last axis in any order: each term is rounded once for each addition above it."""
    accumulator = np.dtype(np.float32) if accurate and x.dtype.itemsize < 4 else x.dtype
    depth = min(x.shape[-1], ACCURATE_DEPTH) if accurate else x.shape[-1]
    error, limit = np.expm1(depth * np.log1p(_unit(accumulator))), float(ml_dtypes.finfo(accumulator).max)
    magnitude = np.maximum(*(np.where(np.isfinite(bound), np.abs(bound), 0) for bound in (x.low, x.high))).sum(-1)
    slack = np.where(magnitude > 0, error * magnitude, 0)

    def lowest(bounds):
        falls = np.minimum(bounds, 0).sum(-1) - slack < -limit
        least = np.where(falls, -np.inf, np.minimum(bounds.sum(-1), limit) - slack)
        return np.where((bounds == np.inf).any(-1), np.inf, least), falls

    (low, falls), (negated_high, rises) = lowest(x.low), lowest(-x.high)
    surely_nan = np.isnan(x.low).any(-1) | ((low == np.inf) & (negated_high == np.inf))
    low, high = (np.where(surely_nan, np.nan, bound) for bound in (low, -negated_high))
    return low, high, x.nan.any(-1) | (falls & rises)


def total(x, axes, accurate=False):
    """A sum from zero. An `accurate` one has an accumulator of at least 32 bits, and does not drift."""
    x = _last(x, axes)
    from_zero = np.concatenate([np.zeros((*x.shape[:-1], 1), x.dtype), x.written], -1)
    written = np.add.accumulate(from_zero, -1, x.dtype)[..., -1]
    if not x.is_float:
        return known(written)
    low, high, nan = _sum_bounds(x, accurate)
    return Reference(written, *_rounded(low, high, x.dtype, 1), nan, x.reproducible)


def mean(x, axes, accurate):
    """That of 16-bit numbers is taken in f32."""
    name, count = next(name for name in FLOATS if FLOATS[name] == x.dtype), math.prod(x.shape[axis] for axis in axes)
    return (total(x.astype("f32") if x.dtype.itemsize < 4 else x, axes, accurate) / count).astype(name)


def running_totals(x, axis):
    """Floats are added in blocks, in at least 32 bits. So no order of the terms gives bits that are promised."""
    if not x.is_float:
        return known(np.cumsum(x.written, axis, x.dtype))
    name, earlier = next(name for name in FLOATS if FLOATS[name] == x.dtype), np.tri(x.shape[axis], dtype=bool)
    rows = moved(lambda array: np.moveaxis(array, axis, -1), x.astype("f32") if x.dtype.itemsize < 4 else x)
    terms = moved(lambda array, zero: np.where(earlier, array[..., None, :], zero), rows, 0)
    sums = moved(lambda array: np.moveaxis(array, -1, axis), total(terms, [len(x.shape)]))
    return replace(sums.astype(name), reproducible=False)


def product(a, b, accurate=False):
    """A matrix product, with batches."""
    terms = a[..., :, :, None] * b[..., None, :, :]
    return total(terms, [len(terms.shape) - 2], accurate)


def centred(x, axis):
    """`x - max(x)`. Both uses of `x` see the same bits, so no element is above 0, however large `x` is."""
    shifted = x - moved(lambda array: np.expand_dims(array, axis), largest(x, [axis]))
    return replace(shifted, low=np.minimum(shifted.low, 0), high=np.minimum(shifted.high, 0))


def softmax(x, axis, accurate):
    """The largest element's power is 1, so the denominator is at least that."""
    powers = exp(centred(x, axis))
    denominator = moved(lambda array: np.expand_dims(array, axis), total(powers, [axis], accurate))
    return powers / replace(denominator, low=np.maximum(denominator.low, 1))


def disagreement(got, expected, exact):
    """What is wrong with the array `got`, or None."""
    got = np.asarray(got)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{got.dtype}{list(got.shape)} in place of {expected.dtype}{list(expected.shape)}"
    wide = got.astype(np.float64)
    if by_bits := not expected.is_float or (exact and expected.reproducible):
        unsigned = f"u{got.itemsize}"
        both_nan = np.isnan(wide) & np.isnan(expected.written.astype(np.float64))
        right = (got.view(unsigned) == expected.written.view(unsigned)) | both_nan
    else:
        right = np.where(np.isnan(wide), expected.nan, (expected.low <= wide) & (wide <= expected.high))
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    wanted = f"the bits of {expected.written[at]}" if by_bits else f"{expected.low[at]} to {expected.high[at]}"
    return f"{np.count_nonzero(~right)} of {got.size} elements are wrong: {list(at)} is {got[at]}, not {wanted}"
