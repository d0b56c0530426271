"""Terms as a flat table of plain data, for the disk cache and for pickling. A row refers to earlier rows by number.

What is not ours to spell (dense constants, the reader's records of unknown ops) is set aside in a list of its own.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import OPS, Op, Term, make, walk
from eqsat_tensor.ir.types import dtype_name, numpy_dtype
from eqsat_tensor.ops import every_op
from eqsat_tensor.ops.body import Body, body_of
from eqsat_tensor.ops.leaves import Literal, literal
from eqsat_tensor.ops.structured import Maps, maps_of

_PACKAGE = "eqsat_tensor."
_RECORD_HOMES = ("eqsat_tensor.ir.", "eqsat_tensor.ops.")
_LEAVES: dict[str, Callable[..., Any]] = {
    "symbol": lambda facts, *typical: ix.symbol(*ix.Symbol(*facts), typical),
    "dim": ix.dim,
    "iv": ix.induction,
    "value": ix.value_atom,
    "extent": ix.extent_atom,
}
_CONDITIONS: dict[str, Any] = {
    "ge": lambda size: size >= 0,
    "eq": lambda size: size == 0,
    "ne": lambda size: size != 0,
    "and": lambda *parts: ix.all_of(parts),
    "or": lambda *parts: ix.any_of(parts),
}


def record(module: str, name: str, *fields: Any) -> Any:
    path = module if "." in module else f"ir.{module}"  # release 0.1.0 left the package out
    kind = getattr(importlib.import_module(_PACKAGE + path), name)
    if not issubclass(kind, tuple):
        raise ValueError(f"{name} is not a record")
    return kind(*fields)


def _op(name: str) -> Op:
    return OPS[name] if name in OPS else every_op()[name]


_BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "record": record,
    "sum": lambda constant, terms: sum((atom * factor for atom, factor in terms), constant),
    "atom": lambda kind, parts: (_LEAVES | ix.OPERATIONS)[kind](*parts),
    "condition": lambda kind, parts: _CONDITIONS[kind](*parts),
    "scope": lambda parent, *rest: ROOT if parent is None else parent.child(*rest),
    "maps": maps_of,
    "body": body_of,
    "splat": lambda dtype, bits: literal(np.frombuffer(bytes.fromhex(bits), numpy_dtype(dtype)).reshape(())),
    "term": lambda name, *rest: make(_op(name), *rest),
}


def _parts(value: Any) -> tuple[Any, ...] | None:
    if type(value) is tuple:
        return ("tuple", *value)
    if isinstance(value, tuple) and type(value).__module__.startswith(_RECORD_HOMES):
        return ("record", type(value).__module__.removeprefix(_PACKAGE), type(value).__name__, *value)
    if isinstance(value, ix.Index):
        return "sum", value.constant, value.terms
    if isinstance(value, ix.Atom | ix.Condition):
        return type(value).__name__.lower(), value.kind, value.parts
    if isinstance(value, Scope):
        return "scope", value.parent, value.kind, value.ranges, value.condition
    if isinstance(value, Maps):
        return "maps", value.maps, value.outputs
    if isinstance(value, Body):
        return "body", value.dtypes, value.results, value.relaxed
    if isinstance(value, Literal) and not value.array.ndim:
        return "splat", dtype_name(value.array.dtype), value.array.tobytes().hex()
    if isinstance(value, Term):
        return "term", value.op.name, value.args, value.attrs, value.notes, value.scope
    return None


def interned(value: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """For a pickler: how to build an op, an index expression or a scope again, so that it stays the only one."""
    if isinstance(value, Op):
        return _op, (value.name,)
    parts = None if isinstance(value, tuple | Term) else _parts(value)
    return None if parts is None else (_build, parts)


def _build(tag: str, *parts: Any) -> Any:
    return _BUILDERS[tag](*parts)


def encode(roots: Sequence[Term]) -> tuple[list[Any], list[Any]]:
    """The rows, the last of which is the tuple of roots, and the objects set aside."""
    rows: list[Any] = []
    aside: list[Any] = []
    numbers: dict[int, tuple[int, Any]] = {}

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | str):
            return value
        if id(value) not in numbers:
            parts = _parts(value)
            row = ["aside", len(aside)] if parts is None else [parts[0], *map(cell, parts[1:])]
            aside.extend([value] * (parts is None))
            numbers[id(value)] = (len(rows), value)
            rows.append(row)
        return [numbers[id(value)][0]]

    for term in walk(roots):
        cell(term)
    rows.append(["tuple", *map(cell, roots)])
    return rows, aside


def decode(rows: Sequence[Any], aside: Sequence[Any]) -> tuple[Term, ...]:
    values: list[Any] = []
    for tag, *cells in rows:
        parts = [values[cell[0]] if isinstance(cell, list) else cell for cell in cells]
        values.append(aside[parts[0]] if tag == "aside" else _BUILDERS[tag](*parts))
    roots: tuple[Term, ...] = values[-1]
    return roots


def decode_one(rows: Sequence[Any], aside: Sequence[Any]) -> Term:
    return decode(rows, aside)[0]
