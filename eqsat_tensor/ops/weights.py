"""Constants whose elements belong to the caller, and which a search knows only by their range."""

from __future__ import annotations

import math
import secrets
from collections.abc import Hashable
from typing import cast

import numpy as np

from eqsat_tensor.ir.interning import Table
from eqsat_tensor.ir.term import Term, make
from eqsat_tensor.ir.types import Shaped, numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.leaves import CONSTANT, Constant, Literal

# Ranges end at 8, 8 * 256 and so on: so coarse that training seldom moves a tensor to another. Rules that regroup a
# bias ask that it be at most 8.
_LEAST_MAGNITUDE, _MAGNITUDE_STEP = 8.0, 256


class Weight(Literal):
    """An array that is neither copied nor hashed, and never a splat. Its `key` means nothing to another process.

    `source` is the term that a search computed it from. `span` is None until someone asks for `range`.
    """

    def __init__(self, array: NDArray, source: Term | None = None) -> None:
        super().__init__(array.view(), f"weight:{secrets.token_hex(16)}")
        self.array.flags.writeable = False
        self.source = source
        self.span: tuple[float, float] | None = None

    def __repr__(self) -> str:
        return f"weight:{self.array.dtype}{list(self.array.shape)}"

    def range(self) -> tuple[float, float]:
        """Round bounds on float elements, which are infinite unless all elements are known to be finite.

        A search may learn nothing else of them. So its result holds for all weights with the ranges that it asked for.
        """
        if self.span is None:
            self.span = _rounded_range(self.array) if self.source is None else (-math.inf, math.inf)
        return self.span


def _rounded_range(array: NDArray) -> tuple[float, float]:
    with np.errstate(invalid="ignore"):
        low, high = float(array.min()), float(array.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        return -math.inf, math.inf
    magnitude = _LEAST_MAGNITUDE
    while magnitude < max(-low, high):
        magnitude *= _MAGNITUDE_STEP  # which may overflow to infinity
    return 0.0 if low >= 0 else -magnitude, magnitude


class _Placeholder(Literal):
    """Stands for the elements of some constant, in a key or in code that is given them later."""

    def __init__(self, number: int, type_: Shaped) -> None:
        zeros = np.broadcast_to(np.zeros((), numpy_dtype(type_.dtype)), cast(tuple[int, ...], type_.shape))
        super().__init__(zeros, f"placeholder:{number}")


_WEIGHTS: Table[Literal] = Table()


def borrowed(array: NDArray, type_: Shaped, version: Hashable) -> Term:
    """`array` is C-contiguous. It is kept alive, so its address tells it apart for as long as the term exists."""
    key = (array.ctypes.data, type_, version)
    return make(CONSTANT, (), Constant(_WEIGHTS.get(key) or _WEIGHTS.add(key, Weight(array)), type_))


def derived(array: NDArray, source: Term) -> Term:
    """The value of a term that depends on weights alone."""
    return make(CONSTANT, (), Constant(Weight(np.ascontiguousarray(array), source), source.shaped))


def placeholder(number: int, type_: Shaped) -> Term:
    key = (number, type_)
    return make(CONSTANT, (), Constant(_WEIGHTS.get(key) or _WEIGHTS.add(key, _Placeholder(number, type_)), type_))


def is_dense(term: Term) -> bool:
    """Whether this is a constant that lists its elements."""
    return term.op is CONSTANT and term.attrs.value.array.ndim > 0 and term.attrs.value.array.size > 0


def is_weight(term: Term) -> bool:
    return term.op is CONSTANT and isinstance(term.attrs.value, Weight)
