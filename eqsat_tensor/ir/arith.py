"""The names of scalar ops, which terms and formulas share."""

from __future__ import annotations

from typing import NamedTuple


class Arith(NamedTuple):
    """`option` is a comparison's predicate or a cast's result type."""

    name: str
    option: str = ""


DIVISIONS = frozenset({"divsi", "floordivsi", "ceildivsi", "remsi", "divui", "ceildivui", "remui"})
SHIFTS = frozenset({"shli", "shrsi", "shrui"})
PARTIAL = SHIFTS | {"fptosi", "fptoui"}  # out of range, these give an undefined element
