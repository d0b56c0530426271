"""The lemmas that need no solver: a body that cannot fault, a neutral constant, a failure on a special value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir.arith import DIVISIONS
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, numpy_dtype
from eqsat_tensor.ir.values import Array, NDArray
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.scalar_functions import compute
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.programs.rule import Lemma

_SAMPLES = 64


def is_neutral(name: str, value: Any, dtype: str, signed_zeros: bool) -> bool:
    """Whether the combiner `name` leaves its other operand as it is."""
    if dtype in FLOAT_BITS:
        known = float(value)
        if name in ("maxnumf", "minnumf"):
            return math.isnan(known)
        if name == "addf":
            return known == 0 and (not signed_zeros or math.copysign(1, known) < 0)
        return known == {"mulf": 1.0, "maximumf": -math.inf, "minimumf": math.inf}.get(name)
    top = 2 ** (BITS[dtype] - 1)
    neutral = {"muli": 1, "andi": -1, "minui": -1, "maxsi": -top, "minsi": top - 1}
    neutral |= dict.fromkeys(("addi", "ori", "xori", "maxui"), 0)
    return name in neutral and (int(value) - neutral[name]) % (2 * top) == 0


def special_values(dtype: str) -> NDArray:
    if dtype in FLOAT_BITS:
        return np.array([0.0, -0.0, 1.0, -1.0, 2.5, -3.0, math.inf, -math.inf, math.nan]).astype(numpy_dtype(dtype))
    top = 2 ** (BITS[dtype] - 1)
    return np.array([0, 1, -1, 2, -3, 7, -top, top - 1]).astype(numpy_dtype(dtype))


def same_bits(a: NDArray, b: NDArray, signed_zeros: bool = True) -> NDArray:
    """For each element; all NaNs count as one."""
    same = a == b
    if a.dtype.kind not in "biu":
        same = (same & ((np.signbit(a) == np.signbit(b)) | (not signed_zeros))) | ((a != a) & (b != b))
    return np.asarray(same)


def decide(lemma: Lemma, signed_zeros: bool) -> bool | None:
    """None if it takes a solver to tell."""
    steps = list(walk(side for side in lemma if side is not None))
    if any(step.op is not ARITH and step.args for step in steps):
        return None
    dividing = [step for step in steps if step.op is ARITH and step.attrs.name in DIVISIONS]
    if lemma.rhs is None and not dividing:
        return True
    if any(step.dtype not in BITS for step in steps):
        return None
    random = np.random.default_rng(0)
    values: dict[Term, Array] = {}
    with np.errstate(all="ignore"):
        for step in steps:
            if step.op is ARITH:
                try:
                    values[step] = compute(step.attrs, *(values[arg] for arg in step.args))
                except UndefinedBehaviorError:
                    return False
            elif step.op is CONSTANT:
                values[step] = Array(step.attrs.value.array)
            else:
                values[step] = Array(random.choice(special_values(step.dtype), _SAMPLES))
        if lemma.rhs is not None:
            lhs, rhs = values[lemma.lhs], values[lemma.rhs]
            if (lhs.undefined != rhs.undefined).any() or not same_bits(lhs.data, rhs.data, signed_zeros).all():
                return False
    if any(values[step].data.ndim for step in dividing):
        return None
    return True if lemma.rhs is None or _only_neutral(lemma.lhs, lemma.rhs, values, signed_zeros) else None


def _only_neutral(lhs: Term, rhs: Term, values: dict[Term, Array], signed_zeros: bool) -> bool:
    """Whether `lhs` is `rhs` combined with neutral constants. A value without axes depends on no variable."""
    while lhs is not rhs:
        fixed = [arg for arg in lhs.args if not values[arg].data.ndim and values[arg].poison is None]
        if len(lhs.args) != 2 or len(fixed) != 1:
            return False
        if not is_neutral(lhs.attrs.name, values[fixed[0]].data, fixed[0].dtype, signed_zeros):
            return False
        lhs = lhs.args[lhs.args[0] is fixed[0]]
    return True
