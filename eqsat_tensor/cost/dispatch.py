"""The cost of an IREE dispatch function on a GPU: the time that one workgroup takes over its tiles.

Such a function is device code already, which IREE goes on to vectorize. It can do that for static tiles only, and runs
the others an element at a time behind a bounds check. The figures are estimates, not measurements: they rank the
forms of one function, and do not predict its launch.
"""

from __future__ import annotations

import math

from eqsat_tensor.cost.additive import Additive
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.work import bytes_moved
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import element_bytes, is_static
from eqsat_tensor.ops.body import body_weight
from eqsat_tensor.ops.control import IF
from eqsat_tensor.ops.memory import OPAQUE
from eqsat_tensor.ops.packing import PACK, UNPACK
from eqsat_tensor.ops.slices import PAD
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.programs.program import Program
from eqsat_tensor.targets import GpuTarget

_VECTOR_BYTES = 16
_GUARD = 2  # a comparison and a branch for each access
_DISPATCH_OPS = ("hal.interface.", "iree_tensor_ext.dispatch.tensor.", "flow.dispatch.tensor.")


def applies(program: Program) -> bool:
    terms = () if program.state is None else walk(program.roots)
    return any(term.op is OPAQUE and term.attrs.payload.name.startswith(_DISPATCH_OPS) for term in terms)


def _largest(sizes: tuple[Size, ...], frame: Frame) -> int:
    """Most of a dispatch's tiles are whole ones."""
    highs = [ix.bounds(size)[1] for size in sizes]
    return math.prod(frame.count(size) if math.isinf(high) else max(0, int(high)) for size, high in zip(sizes, highs))


class DispatchModel(Additive):
    def __init__(self, target: GpuTarget) -> None:
        rate = target.fp32_lanes * target.clock_ghz * 1e9
        super().__init__("full", "s", lambda term, frame: self.instructions(term, frame) / rate)

    def tie_break(self, term: Term, frame: Frame) -> float:
        return 0.0 if term.op.floats else 1e-15

    def instructions(self, term: Term, frame: Frame) -> float:
        if term.op is STRUCTURED:
            sizes, operands = extents(term), [arg for arg in term.args if arg.kind == "tensor"]
            work = _largest(sizes, frame) * body_weight(term.attrs.body, True)
        elif term.op in (PAD, PACK, UNPACK):
            # A pad becomes the mask of the load that feeds it, so only its result counts.
            operands, work = [term] if term.op is PAD else [term, term.args[0]], 0
            sizes = tuple(size for operand in operands for size in operand.shape)
        elif term.op is IF and term.kind == "tensor":  # the branches meet in one buffer
            operands, sizes, work = [term], term.shape, 0
        else:
            return bytes_moved(term, frame) / _VECTOR_BYTES
        if is_static(sizes):
            return work + sum(_largest(x.shape, frame) * element_bytes(x.dtype) for x in operands) / _VECTOR_BYTES
        elements = _largest(extents(term) if term.op is STRUCTURED else term.shape, frame)
        return work + elements * len(operands) * (1 + _GUARD)
