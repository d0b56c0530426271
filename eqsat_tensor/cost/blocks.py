"""The cost of a kernel that is written in XeGPU's block ops: the time that one subgroup takes to issue it.

The figures are estimates, not measurements. They rank the forms of one kernel, and do not predict its launch.
"""

from __future__ import annotations

import math

from eqsat_tensor.cost.additive import Additive
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.work import arithmetic, bytes_moved
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops import xegpu
from eqsat_tensor.programs.program import Program
from eqsat_tensor.rules.native import BLOCKS, Unrolling
from eqsat_tensor.targets import GpuTarget, Target

_REGISTER_BYTES = 64
_MESSAGE_CYCLES = 4
# No instruction has another shape than the native one, so such an op is left to a later pass to cut up.
_NOT_NATIVE = 2.0


def applies(program: Program, target: Target) -> bool:
    on_intel = isinstance(target, GpuTarget) and target.vendor == "intel"
    return on_intel and any(term.op in (*BLOCKS, xegpu.DPAS) for term in walk(program.roots))


class BlockModel(Additive):
    def __init__(self, target: GpuTarget, unrolling: Unrolling | None = None) -> None:
        super().__init__("full", "s", lambda term, frame: self.cycles(term, frame) / (target.clock_ghz * 1e9))
        self.target, self.unrolling = target, unrolling or Unrolling()

    def tie_break(self, term: Term, frame: Frame) -> float:
        return 0.0 if term.op.floats else 1e-15

    def cycles(self, term: Term, frame: Frame) -> float:
        tiles = self.unrolling.tiles(term, self.target)
        if term.op is xegpu.DPAS:
            left = term.args[0]
            products = math.prod(map(frame.count, (*term.shape, left.shape[1])))
            issue = products * element_bytes(left.dtype) / (self.target.warp_size * _REGISTER_BYTES // 2)
        elif term.op is xegpu.BLOCK:
            issue = tiles
        elif term.op in BLOCKS:
            memref = next(arg for arg in term.args if arg.kind == "memref")
            moved = math.prod(map(frame.count, term.attrs.shape)) * element_bytes(memref.dtype)
            issue = tiles * _MESSAGE_CYCLES + moved / _REGISTER_BYTES
        else:
            return arithmetic(term, frame) / self.target.warp_size + bytes_moved(term, frame) / _REGISTER_BYTES
        return issue * (_NOT_NATIVE if tiles > 1 else 1.0)
