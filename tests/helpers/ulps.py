"""The error of a compiled transcendental function, in units in the last place, against a wider type."""

import numpy as np
import scipy.special

import eqsat_tensor as et
from eqsat_tensor.builders.pointwise import elementwise
from eqsat_tensor.ops.scalar_functions import FUNCTIONS
from eqsat_tensor.ops.scalars import arith

_AWKWARD = [0.0, 1.0, 2.0, 3.0, 0.5, 1e-40, 1e-310, 709.7, 745.0, 1e22, 2.0**53 + 2, np.inf, np.nan]


def _erf(x):
    """SciPy's takes no long doubles. For those, a series whose terms all have one sign."""
    if x.dtype != np.longdouble:
        return scipy.special.erf(x)
    x = np.clip(x, -7, 7)
    total = np.ones_like(x)
    for n in range(160, 0, -1):
        total = 1 + total * 2 * x * x / (2 * n + 1)
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def reference(name):
    return _erf if name == "erf" else getattr(np, {"powf": "power", "atan": "arctan"}.get(name, name))


def compiled(name, dtype, target):
    operands = [et.tensor(letter, ("n",), dtype) for letter in "xy"[: FUNCTIONS[name].arity]]
    return et.compile(et.function(operands, elementwise(lambda *items: arith(name, *items), *operands)), target)


def samples(name, dtype, count, seed=0):
    """Awkward values, any bits, moderate numbers, and those near 1 and near multiples of pi / 2."""
    random, kind = np.random.default_rng(seed), np.dtype(dtype.replace("f", "float"))
    awkward = np.array([sign * each for each in _AWKWARD for sign in (1, -1)])
    moderate = random.uniform(-1, 1, count) * 2.0 ** random.uniform(-8, 11, count)
    turns = np.round(2.0 ** random.uniform(0, 20, count)) * (np.pi / 2)
    any_bits = random.integers(0, 256, count * kind.itemsize, np.uint8).view(kind)
    parts = [np.repeat(awkward, len(awkward)), any_bits, moderate, 1 + moderate / 2**11, turns]
    x = np.concatenate([each.astype(kind) for each in parts])
    if FUNCTIONS[name].arity == 1:
        return [x]
    y = (random.uniform(-1, 1, len(x)) * np.log(np.finfo(kind).max) / np.log(np.abs(x))).astype(kind)
    y = np.where(random.random(len(x)) < 0.3, np.round(y), y)
    y[: len(awkward) ** 2] = np.tile(awkward, len(awkward))
    return [x, y]


def largest_error(name, kernel, operands):
    """Infinite if a NaN, an infinity or the sign of a zero is missed. An f64's judge is the long double."""
    got = kernel(*operands)
    exact = reference(name)(*(each.astype(np.float64 if got.itemsize == 4 else np.longdouble) for each in operands))
    rounded = exact.astype(got.dtype)
    finite, zero = np.isfinite(rounded), exact == 0
    is_right = np.array_equal(got[~finite], rounded[~finite], equal_nan=True)
    if not is_right or not np.array_equal(np.signbit(got[zero]), np.signbit(rounded[zero])):
        return np.inf
    errors = (np.abs(got - exact) / np.spacing(np.abs(rounded)))[finite]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))
