"""Unsigned types. MLIR computes only on signless integers, so we write `i8` for our `u8` throughout a function.

A `ui8` in the text is read as `u8`, and is cast back where the text needs it: in the signature, and at an op that we do
not model. A program that was built in Python gets a signless signature, which every compiler takes. An attribute then
marks its unsigned arguments and results, so that it is read back with the same types.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import UNSIGNED_BITS, signless
from eqsat_tensor.mlir.tree import UNIT, Attribute, MlirType, Operation, ShapedType, element_type

MARK = "eqsat.unsigned"
CAST = "builtin.unrealized_conversion_cast"
_OURS: dict[MlirType, str] = {f"ui{bits}": name for name, bits in UNSIGNED_BITS.items()}
_UNSIGNED_TWINS: dict[MlirType, str] = {signless(name): name for name in UNSIGNED_BITS}


def dtype_of(of: MlirType) -> str:
    """Our name for a type's elements. A memref cannot be cast, so its unsigned elements stay a type that we lack."""
    element = element_type(of)
    is_value = not isinstance(of, ShapedType) or of.kind in ("tensor", "vector")
    return _OURS[element] if is_value and element in _OURS else str(element)


def signless_type(of: MlirType) -> MlirType:
    if (dtype := dtype_of(of)) not in UNSIGNED_BITS:
        return of
    if not isinstance(of, ShapedType):
        return signless(dtype)
    return of if of.extra or of.scalable else replace(of, element=signless(dtype))


def mark(attributes: dict[str, Attribute], key: str, terms: Sequence[Term]) -> None:
    """Marks the unsigned ones among a function's arguments or results; `key` is `arg_attrs` or `res_attrs`."""
    if any(term.dtype in UNSIGNED_BITS for term in terms):
        entries = _entries(attributes, key, len(terms))
        attributes[key] = tuple(
            entry | {MARK: UNIT} if term.dtype in UNSIGNED_BITS else entry for entry, term in zip(entries, terms)
        )


def marked(function: Operation, key: str, types: Sequence[MlirType]) -> list[str | None]:
    """For each argument or result, its unsigned type if it is marked as having one."""
    entries = _entries(function.attributes, key, len(types))
    return [
        _UNSIGNED_TWINS.get(element_type(of)) if MARK in entry and getattr(of, "kind", "") != "memref" else None
        for entry, of in zip(entries, types)
    ]


def _entries(attributes: dict[str, Attribute], key: str, count: int) -> list[dict[str, Attribute]]:
    listed = attributes.get(key)
    if not isinstance(listed, tuple) or len(listed) != count:
        return [{}] * count
    return [entry if isinstance(entry, dict) else {} for entry in listed]
