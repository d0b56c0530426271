"""Parameters as weights, and noticing that one has changed since it was packed.

PyTorch counts a tensor's updates in place, and a swap of its `.data` moves it. But a write through `.data` or NumPy
leaves no such trace, so the elements are compared too: all those of a small tensor, and a sample of a large one's.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np
import torch

from eqsat_tensor.builders.weights import weight
from eqsat_tensor.frontends.torch.tensors import to_numpy
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.values import NDArray

_COMPARED_WHOLE = 1 << 16  # bytes
_SAMPLES = 31  # a prime, so that they fall in different columns
_version = operator.attrgetter("_version")


def _watched(array: NDArray) -> NDArray:
    """A view of the elements that are compared."""
    stored = array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    if array.nbytes <= _COMPARED_WHOLE:
        return stored
    if not stored.flags.c_contiguous:
        return stored[(slice(None, None, max(1, len(stored) // _SAMPLES)), ...)]
    return stored.reshape(-1)[:: (array.size - 1) // _SAMPLES]


def borrowed_weight(tensor: torch.Tensor) -> Term:
    """A constant on the tensor's own memory. It is the same term for as long as the tensor is unchanged."""
    array = to_numpy(tensor)
    return weight(array, (0 if tensor.is_inference() else tensor._version, hash(_watched(array).tobytes())))


class WeightWatch:
    """How some tensors stood when it was made. It keeps their memory alive, but not the tensors."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._counted = [number for number, tensor in enumerate(tensors) if not tensor.is_inference()]
        self._views = [_watched(to_numpy(tensor)) for tensor in tensors]
        self._before = self._state(tensors)

    def _state(self, tensors: Sequence[torch.Tensor]) -> tuple[list[object], ...]:
        return (
            list(map(torch.Tensor.data_ptr, tensors)),
            list(map(_version, map(tensors.__getitem__, self._counted))),
            list(map(np.ndarray.tobytes, self._views)),
        )

    def changed(self, tensors: Sequence[torch.Tensor]) -> set[int]:
        """The numbers of the tensors that no longer hold what they held."""
        now = self._state(tensors)
        if now == self._before:
            return set()
        numbering = range(len(tensors)), self._counted, range(len(tensors))
        return {number for each in zip(numbering, self._before, now) for number, old, new in zip(*each) if old != new}
