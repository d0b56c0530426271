"""The work that one run of an op states, whatever the target."""

from __future__ import annotations

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir.term import Term


def arithmetic(term: Term, frame: Frame) -> float:
    """In multiples of one addition."""
    return term.op.operations(term, frame) if term.op.operations else 0


def bytes_moved(term: Term, frame: Frame) -> float:
    """To and from memory, with each operand touched once. Slices are views."""
    return term.op.bytes_moved(term, frame) if term.op.bytes_moved else 0
