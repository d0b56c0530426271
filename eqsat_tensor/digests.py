"""Hashes of structure, for every key that outlives a process. Printed text is no key: two things can print alike."""

from __future__ import annotations

import dataclasses
import hashlib
import numbers
from typing import Any

_DIGEST_BYTES = 16
_LITERALS = frozenset({type(None), bool, int, float, str, bytes})


class Structural:
    """An immutable object that is wholly described by its `structure`."""

    __slots__ = ("_digest",)
    _digest: str | None

    @property
    def structure(self) -> tuple[object, ...]:
        raise NotImplementedError

    @property
    def digest(self) -> str:
        """A hash of the structure that is the same in every process."""
        if getattr(self, "_digest", None) is None:
            object.__setattr__(self, "_digest", digest_of(type(self).__name__, *self.structure))  # even if frozen
        return str(self._digest)


def _plain(value: Any) -> Any:
    """Python literals in tuples that start with their kind, so that different values are never spelled alike."""
    if type(value) in _LITERALS:
        return value
    if isinstance(value, Structural):
        return "digest", value.digest
    if isinstance(value, tuple | list):
        return type(value).__name__, *map(_plain, value)
    if isinstance(value, dict):
        return "dict", *map(_plain, value.items())
    if dataclasses.is_dataclass(value):
        return type(value).__name__, *(_plain(getattr(value, field.name)) for field in dataclasses.fields(value))
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no structure to hash")


def digest_of(*values: object) -> str:
    """Takes numbers, text, bytes, `Structural` objects, and tuples, lists, dicts and dataclasses of those."""
    return hashlib.blake2b(ascii(_plain(values)).encode(), digest_size=_DIGEST_BYTES).hexdigest()
