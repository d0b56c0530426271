"""What is known of a mask before its lanes are compared: which conditions a loop implies, and when all lanes pass."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from eqsat_tensor.codegen.triton.scalars import TritonValue
from eqsat_tensor.codegen.triton.text import is_lane, split
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Condition, Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.leaves import CONSTANT

_SMALL = 2**20  # larger numbers could overflow a 32-bit index, where the body's own 64 bits would not
_RELATIONS = {"slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge}


def margins(loops: Iterable[tuple[Atom, Range]]) -> Iterator[Size]:
    """Sizes that are not negative inside these loops. A multiple of 64 that is positive is at least 64."""
    for variable, span in loops:
        for fact in split(ix.from_atom(variable) < span.stop) or ():
            moving = fact.parts[0] - fact.parts[0].constant
            yield moving + fact.parts[0].constant // ix.divisor(moving) * ix.divisor(moving)


def is_implied(condition: Condition, known: Sequence[Size]) -> bool:
    return condition.kind == "ge" and any(ix.bounds(condition.parts[0] - margin)[0] >= 0 for margin in known)


def in_every_lane(conditions: Sequence[Condition]) -> Cond:
    """A condition without lanes, under which these hold in all of them."""
    worst = []
    for condition in conditions:
        size = condition.parts[0]
        if condition.kind != "ge" or any(is_lane(atom) and atom.leaves for atom, _ in size.terms):
            return False
        lanes = [(atom, factor) for atom, factor in size.terms if is_lane(atom)]
        worst.append(
            size + sum(min(0, int(atom.high) * factor) - ix.from_atom(atom) * factor for atom, factor in lanes)
        )
    return ix.all_of(each >= 0 for each in worst)


def meaning_of(step: Term, operands: Sequence[TritonValue]) -> Size | Cond | None:
    """A step of a body as an index expression or a condition, if it only counts and compares positions."""
    if step.op is CONSTANT:
        is_small = step.dtype in ("index", "i64") and abs(int(step.attrs.value.array)) < _SMALL
        return int(step.attrs.value.array) if is_small else None
    known: list[Any] = [operand.meaning for operand in operands]
    if any(each is None for each in known):
        return None
    name, option = step.attrs
    if step.args[0].dtype == "i1":
        return ix.all_of(known) if name == "andi" else None
    if name == "index_cast" and step.dtype in ("index", "i64"):
        return known[0]  # type: ignore[no-any-return]
    function = {"addi": operator.add, "subi": operator.sub, "cmpi": _RELATIONS.get(option)}.get(name)
    return function(*known) if function else None
