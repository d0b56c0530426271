"""The work that one run of an op states, whatever the target."""

from __future__ import annotations

import math
from functools import lru_cache

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir.body import Body
from eqsat_tensor.ir.scalars import ARITH
from eqsat_tensor.ir.structured import STRUCTURED, extents
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import element_bytes

# In multiples of one addition, as polynomial or iterative code takes them.
_WEIGHTS = {"divf": 8, "sqrt": 10, "rsqrt": 18, "exp": 16, "exp2": 14, "tanh": 28, "erf": 32, "log": 24}
_WEIGHTS |= {"maximumf": 2, "minimumf": 2, "maxnumf": 2, "minnumf": 2}
_WEIGHTS |= dict.fromkeys(("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui"), 40)
_WEIGHTS |= dict.fromkeys(
    ("sin", "cos", "tan", "atan", "atan2", "powf", "expm1", "log1p", "log2", "log10", "remf"), 120
)
_COPIES = frozenset({"pad", "concat", "pack", "unpack"})


def weight(name: str) -> int:
    return _WEIGHTS.get(name, 1)


@lru_cache(maxsize=1 << 12)
def body_weight(body: Body, fused: bool) -> int:
    """With `fused`, a product that is only added to an accumulator counts together with that addition."""
    return sum(weight(step.attrs.name) for step in body.operations) - fused * len(body.summed_products)


def iterations(term: Term, frame: Frame) -> int:
    return math.prod(map(frame.count, extents(term)))


def arithmetic(term: Term, frame: Frame) -> float:
    if term.op is STRUCTURED:
        return iterations(term, frame) * body_weight(term.attrs.body, False)
    return weight(term.attrs.name) if term.op is ARITH else 0


def bytes_moved(term: Term, frame: Frame) -> float:
    """To and from memory, with each operand touched once. Slices are views."""
    name = term.op.name
    if term.op is STRUCTURED and term.args[-1].kind == "tensor":
        maps, used = term.attrs.maps, term.attrs.body.used
        return sum(frame.bytes(arg) * ((n in used) + (n >= maps.inputs)) for n, arg in enumerate(term.args))
    if name in _COPIES:
        return frame.bytes(term) + sum(map(frame.bytes, term.args))
    if name in ("read", "write", "memory_read", "memory_write"):
        held = next(arg for arg in term.args if arg.kind in ("tensor", "memref"))
        return math.prod(map(frame.count, term.attrs.shape)) * element_bytes(held.dtype)
    if name == "insert_slice" and term.kind == "tensor":
        return 2 * frame.bytes(term.args[0])
    return 4 if name in ("extract", "insert", "load", "store") else 0
