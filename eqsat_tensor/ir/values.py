"""What the interpreter computes with: an `Array` for a scalar, tensor, vector or memref; a tuple for a tuple."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

NDArray: TypeAlias = np.ndarray[Any, Any]


class Array(NamedTuple):
    """`poison` marks the elements that hold an arbitrary value; None stands for none."""

    data: NDArray
    poison: NDArray | None = None

    @property
    def undefined(self) -> NDArray:
        return np.zeros(self.data.shape, bool) if self.poison is None else self.poison


def moved(move: Callable[..., Any], *arrays: Array) -> Array:
    """Apply a function that only moves elements to the data, and to the poison with it."""
    data = np.asarray(move(*(array.data for array in arrays)))
    if all(array.poison is None for array in arrays):
        return Array(data)
    poison = np.asarray(move(*(array.undefined for array in arrays)))
    return Array(data, poison if poison.any() else None)


def assigned(target: NDArray, where: Any, source: Any) -> NDArray:
    result = np.array(target)
    result[where] = source
    return result
