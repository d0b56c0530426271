"""Hash-consing tables that keep nothing alive.

A key often leads back to its item: a scope holds its variables, whose key holds the scope. A table that held its keys
would keep both for good, so each item holds its own key, and the table only hashes and weak references.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from eqsat_tensor.digests import Structural
from eqsat_tensor.locks import Lock


class Interned(Structural):
    """What a `Table` can hold."""

    __slots__ = ("__weakref__", "_interned_as")
    _interned_as: Hashable


T = TypeVar("T", bound=Interned)


class _Entry(weakref.ref[Any]):
    __slots__ = ("hash",)
    hash: int


class Table(Generic[T]):
    def __init__(self) -> None:
        # A bucket is replaced and never changed, so that `get` needs no lock.
        self._buckets: dict[int, tuple[_Entry, ...]] = {}
        # The collector can free an item in the middle of `add`, so it only notes the entry, for the next `add` to drop.
        self._freed: list[_Entry] = []
        self._note_freed = self._freed.append
        self._lock = Lock()

    def get(self, key: Hashable) -> T | None:
        for entry in self._buckets.get(hash(key), ()):
            item: T | None = entry()
            if item is not None and item._interned_as == key:
                return item
        return None

    def add(self, key: Hashable, item: T) -> T:
        """The one item for `key`, which is another thread's if that came first."""
        entry = _Entry(item, self._note_freed)
        entry.hash, item._interned_as = hash(key), key
        with self._lock.held:
            while self._freed:
                self._drop_freed(self._freed.pop().hash)
            bucket = self._buckets.get(entry.hash, ())
            if bucket and (first := self.get(key)) is not None:
                return first
            self._buckets[entry.hash] = (*bucket, entry)
        return item

    def _drop_freed(self, hashed: int) -> None:
        if living := [entry for entry in self._buckets.get(hashed, ()) if entry() is not None]:
            self._buckets[hashed] = tuple(living)
        else:
            self._buckets.pop(hashed, None)
