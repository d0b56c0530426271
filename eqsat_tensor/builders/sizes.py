"""Symbolic sizes, and checking the sizes and axes that users pass."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import signless
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.scalars import convert

# What users may write for a size or an index: a name stands for `et.size(name)`, and a term for its value.
SizeLike: TypeAlias = Index | int | str | Term
SizesLike: TypeAlias = SizeLike | Sequence[SizeLike]


def size(
    name: str,
    max: int | None = None,
    multiple_of: int = 1,
    min: int | None = 0,
    typical: int | Sequence[int] | None = None,
) -> Index:
    """A size that is known only at run time, with facts that every call must respect. `min=None` allows negatives.

    `typical` gives values to tune for. It is a hint: any other value that the facts allow gives right results too.
    """
    if not isinstance(name, str) or not name or name == "?":
        raise ShapeError(f"a size needs a name, but got {name!r}")
    if not all(isinstance(fact, int) for fact in (max or 0, min or 0, multiple_of)) or multiple_of < 1:
        raise ShapeError(f"the facts of size {name!r} must be whole numbers, and multiple_of positive")
    if max is not None and min is not None and max - max % multiple_of < min:
        raise ShapeError(f"no value of size {name!r} is from {min} to {max} and a multiple of {multiple_of}")
    return ix.symbol(name, min, max, multiple_of, _typical_values(ix.Symbol(name, min, max, multiple_of), typical))


def _typical_values(facts: ix.Symbol, typical: object) -> list[int]:
    if typical is None:
        return []
    listed: list[Any] = list(typical) if isinstance(typical, list | tuple | range | set) else [typical]
    if not listed or any(isinstance(each, bool) or not isinstance(each, numbers.Integral) for each in listed):
        raise ShapeError(f"typical must be one or more whole numbers, but size {facts.name!r} got {typical!r}")
    for value in listed:
        if not ix.allows(facts, value):
            given = ", ".join(f"{key}={fact}" for key, fact in zip(facts._fields[1:], facts[1:]) if fact is not None)
            raise ShapeError(f"size {facts.name!r} cannot have the typical value {value}, since it has {given}")
    return list(map(int, listed))


def as_size(value: object) -> Size:
    if isinstance(value, Index):
        return value
    if isinstance(value, str):
        return size(value)
    if isinstance(value, Term):
        return leaves.as_size(
            convert(value, "index") if signless(value.dtype) in ("i8", "i16", "i32", "i64") else value
        )
    if isinstance(value, numbers.Integral):
        return int(value)
    raise ShapeError(f"a size or an index must be an int, a name or an et.size, but got {value!r}")


def as_sizes(values: object) -> tuple[Size, ...]:
    return tuple(map(as_size, values)) if isinstance(values, list | tuple | range) else (as_size(values),)


def as_axis(axis: object, x: Term) -> int:
    if not isinstance(axis, numbers.Integral) or not -x.ndim <= int(axis) < x.ndim:
        raise ShapeError(f"{x.type} has no axis {axis!r}")
    return int(axis) % x.ndim


def checked(term: Term) -> Term:
    """Refuses a term that is undefined whenever it runs."""
    for condition, broken in term.promises:
        if condition is False:
            raise ShapeError(f"{term.op} of {', '.join(str(arg.type) for arg in term.args)}: {broken}")
    return term


def index(name: str) -> Index:
    """An index argument, which unlike a size may be negative."""
    return size(name, min=None)


def dim(x: Term, axis: int) -> Size:
    if not -x.ndim <= axis < x.ndim:
        raise ShapeError(f"{x.type} has no axis {axis}")
    return x.shape[axis]


def ceildiv(a: SizeLike, b: SizeLike) -> Size:
    return ix.ceildiv(as_size(a), as_size(b))
