"""When memory is freed, around work that makes a great many objects."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_001


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Compiling makes many small objects and frees few, so Python's cycle collector would take a third of its time."""
    before = gc.get_threshold()
    if 0 < before[0] < _ALLOCATIONS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS, *before[1:])
    try:
        yield
    finally:
        if before[0] != _ALLOCATIONS_BETWEEN_COLLECTIONS:  # else the block that raised it will restore it
            gc.set_threshold(*before)


def return_free_memory() -> None:
    """Hands the system what is no longer used. Of the allocators, only glibc's has to be asked."""
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
