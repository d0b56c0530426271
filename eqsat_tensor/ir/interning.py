"""Hash-consing tables that keep nothing alive."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Table(Generic[T]):
    def __init__(self) -> None:
        self._items: weakref.WeakValueDictionary[Hashable, T] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()
        self.get = self._items.get

    def add(self, key: Hashable, item: T) -> T:
        """The one item for `key`, which is another thread's if that came first."""
        with self._lock:
            return self._items.setdefault(key, item)
