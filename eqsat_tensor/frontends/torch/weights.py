"""Parameters as weights, and noticing that one has changed since it was packed.

A weight is known by its place and a digest of all its elements. The digest is taken again only if the weight's seal
does not vouch for it.
"""

from __future__ import annotations

import ctypes
import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import xxhash

from eqsat_tensor.builders.weights import weight
from eqsat_tensor.frontends.torch.seals import Seal, is_marked, seals_of
from eqsat_tensor.frontends.torch.tensors import dtype_of, to_numpy
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.locks import Lock

_SLOW_TO_READ = 1 << 24  # bytes
_SEALING = Lock()
_is_current = operator.attrgetter("is_current")
_address = torch._C._data_address  # `data_ptr` would break a seal


def _elements(tensor: torch.Tensor) -> NDArray:
    """A view that keeps the storage alive. Unlike `numpy()`, it neither breaks a seal nor counts as an alias."""
    if not tensor.numel() or tensor.is_neg():
        return to_numpy(tensor.detach().clone())
    storage, size = tensor.untyped_storage(), tensor.element_size()
    memory = (ctypes.c_char * storage.nbytes()).from_address(_address(tensor))
    vars(memory)["storage"] = storage
    strides = [size * each for each in tensor.stride()]
    dtype, offset = numpy_dtype(dtype_of(tensor.dtype)), size * int(tensor.storage_offset())
    return np.ndarray(tuple(tensor.shape), dtype, memoryview(memory), offset, strides)


def _digest(array: NDArray) -> int:
    return xxhash.xxh3_128_intdigest(array.ravel("K").view(np.uint8).data)


def borrowed_weight(tensor: torch.Tensor) -> Term:
    """A constant on the tensor's own memory. It is the same term for as long as the tensor is unchanged."""
    array = to_numpy(tensor)
    return weight(array, _digest(array))


class _Reading(NamedTuple):
    """`elements` keeps the memory alive, so that no other tensor can get its address."""

    elements: NDArray
    digest: int


def _read(tensor: torch.Tensor, seal: Seal) -> _Reading:
    elements = _elements(tensor)
    part = tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_neg()
    if part not in seal.digests:
        seal.digests[part] = _digest(elements)
    return _Reading(elements, seal.digests[part])


def _places(tensors: Sequence[torch.Tensor]) -> list[tuple[int, object]]:
    return list(zip(map(_address, tensors), map(torch.Tensor.storage_offset, tensors)))


class WeightWatch:
    """How some tensors stood when it was made. It keeps their memory alive, but not the tensors."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        with _SEALING.held:
            self._seals = seals_of(tensors)
            self._readings = list(map(_read, tensors, self._seals))
        self._places = _places(tensors)
        _warn_of_unsealed(each.elements for each, seal in zip(self._readings, self._seals) if not seal.is_current)

    def weights(self) -> list[Term]:
        """Constants on the tensors' own memory. Each is the same term for as long as its tensor is unchanged."""
        return [weight(*reading) for reading in self._readings]

    def changed(self, tensors: Sequence[torch.Tensor]) -> set[int]:
        """The numbers of the tensors that have moved, or no longer hold what they held."""
        with _SEALING.held:
            marks, places = list(map(is_marked, tensors)), _places(tensors)
            if all(marks) and all(map(_is_current, self._seals)) and places == self._places:
                return set()
            states = enumerate(zip(marks, self._seals, places, self._places))
            suspects = [n for n, (mark, seal, new, old) in states if not (mark and seal.is_current and new == old)]
            changed = set()
            for number, seal in zip(suspects, seals_of(tensors[number] for number in suspects)):
                tensor, digest = tensors[number], self._readings[number].digest
                if _places([tensor]) == [self._places[number]] and _read(tensor, seal).digest == digest:
                    self._seals[number] = seal
                else:
                    changed.add(number)
            return changed


def _warn_of_unsealed(arrays: Iterable[NDArray]) -> None:
    if (size := sum(array.nbytes for array in arrays)) >= _SLOW_TO_READ:
        warnings.warn(
            f"eqsat reads {size >> 20} MB of weights at every call to see whether they have changed, because they are "
            "shared with NumPy, another process or a second view of their file; drop that view, or clone them",
            stacklevel=1,
        )
