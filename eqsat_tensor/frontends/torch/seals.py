"""Knowing that a storage has not been written to, without reading it.

A tensor's version misses a write through `.data` or NumPy. So a storage is *sealed*: it is marked as copy-on-write,
with no second owner. Whatever then asks PyTorch for a pointer to write through takes the mark off, and copies nothing.
That misses only a pointer that was handed out before, so a storage that may have one is not sealed.
"""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch

is_marked: Callable[[torch.Tensor], bool] = torch._C._is_cow_tensor
_SOLE_USE = 2  # the tensor's, and that of the storage's Python object
_PRIVATE_FILE = re.compile(rb"^(\w+)-(\w+) ...p \S+ \S+ [1-9]", re.MULTILINE)


@dataclass
class Seal:
    """The `digests` of a storage's parts hold for as long as its seal `is_current` and it `is_marked`."""

    is_current: bool
    digests: dict[Hashable, int] = field(default_factory=dict)


_SEALS: weakref.WeakKeyDictionary[torch.UntypedStorage, Seal] = weakref.WeakKeyDictionary()
_FOREIGN: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def _privately_mapped_files() -> list[range]:
    maps = Path("/proc/self/maps")
    found = _PRIVATE_FILE.findall(maps.read_bytes()) if maps.exists() else []
    return [range(int(start, 16), int(end, 16)) for start, end in found]


def _try_marking(tensor: torch.Tensor) -> bool:
    """PyTorch marks only memory that it has allocated itself."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def _mark(tensor: torch.Tensor, files: Callable[[], list[range]]) -> bool:
    """A tensor in a mapped file, as safetensors and `torch.load(mmap=True)` leave it, is first moved out of that."""
    storage = tensor.untyped_storage()
    has_aliases = torch._C._storage_Use_Count(storage._cdata) > _SOLE_USE
    if storage in _FOREIGN or (has_aliases and not storage.resizable()):  # none that NumPy has seen is resizable
        return False
    if _try_marking(tensor):
        return True
    if has_aliases or not any(storage.data_ptr() in each for each in files()):
        _FOREIGN.add(storage)
        return False
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = tensor.new_empty(0).set_(storage.clone(), tensor.storage_offset(), tensor.shape, tensor.stride())
    return _try_marking(tensor)


def seals_of(tensors: Iterable[torch.Tensor]) -> list[Seal]:
    """A tensor that cannot be sealed gets a seal that is not current."""
    files, seals = functools.cache(_privately_mapped_files), []
    for tensor in tensors:
        seal = _SEALS.get(tensor.untyped_storage(), Seal(False))
        if not (seal.is_current and is_marked(tensor)):
            seal.is_current = False
            seal = Seal(_mark(tensor, files))
            _SEALS[tensor.untyped_storage()] = seal
        seals.append(seal)
    return seals
