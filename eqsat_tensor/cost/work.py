"""The work that one run of an op states, whatever the target."""

from __future__ import annotations

import math

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ops import xegpu
from eqsat_tensor.ops.control import CARRIED, GET, IF, LOOP, TUPLE
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INDEX_VALUE, INPUT, TRUTH
from eqsat_tensor.ops.lookups import TABLE
from eqsat_tensor.ops.memory import OPAQUE
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.ops.transfers import CREATE_MASK
from eqsat_tensor.ops.words import WORDS

# The ops that state no work. Any other has `operations` or `bytes_moved`.
NO_WORK: frozenset[Op] = frozenset(
    (
        *(INPUT, CONSTANT, EMPTY, INDEX_VALUE, TRUTH, CREATE_MASK),  # values that are given, or follow from indices
        *(EXTRACT_SLICE, CAST, EXPAND, COLLAPSE, WORDS, TABLE),  # views
        *(TUPLE, GET, CARRIED, LOOP, IF),  # the ops in their regions do the work
        *(*xegpu.BLOCK_OPS, xegpu.DPAS),  # `blocks.py` prices them as instructions
        OPAQUE,  # unknown, and the same in every candidate
    )
)


def arithmetic(term: Term, frame: Frame) -> float:
    """In multiples of one addition."""
    return term.op.operations(term, frame) if term.op.operations else 0


def bytes_moved(term: Term, frame: Frame) -> float:
    """To and from memory, with each operand touched once. Slices are views."""
    return term.op.bytes_moved(term, frame) if term.op.bytes_moved else 0


def reuse(op: Term, number: int) -> int:
    """How many results of a structured op need each element of an operand, at typical sizes."""
    lacking = set(op.attrs.maps.parallel) - op.attrs.maps.loops_of(number)
    return math.prod(Frame().count(extents(op)[loop]) for loop in lacking)
