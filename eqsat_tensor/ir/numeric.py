"""Index expressions and conditions as numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir.index import LEAF_KINDS, Atom, Condition


def number(value: Any, known: Mapping[Any, Any]) -> Any:
    """A size or condition, given its leaf atoms' values: ints, or for a map's loops NumPy arrays of them."""
    if isinstance(value, int):
        return value
    if isinstance(value, Condition):
        if value.kind in ("and", "or"):
            return (all if value.kind == "and" else any)(number(part, known) for part in value.parts)
        size = number(value.parts[0], known)
        return size >= 0 if value.kind == "ge" else (size == 0) == (value.kind == "eq")
    total = value.constant
    for atom, factor in value.terms:
        total = total + factor * (known[atom] if atom.kind in LEAF_KINDS else _compound(atom, known))
    return total


def _compound(atom: Atom, known: Mapping[Any, Any]) -> Any:
    if atom.kind == "select":
        return number(atom.parts[1 if number(atom.parts[0], known) else 2], known)
    a, b = number(atom.parts[0], known), number(atom.parts[1], known)
    if atom.kind == "mul":
        return a * b
    if atom.kind in ("min", "max"):
        if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
            return np.minimum(a, b) if atom.kind == "min" else np.maximum(a, b)
        return min(a, b) if atom.kind == "min" else max(a, b)
    if (b <= 0).any() if isinstance(b, np.ndarray) else b <= 0:
        raise UndefinedBehaviorError(f"`{atom}` needs a positive divisor, but got {b}")
    return a // b if atom.kind == "floordiv" else a % b
