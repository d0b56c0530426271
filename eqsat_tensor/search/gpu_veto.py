"""Lets Triton, where it is installed, overrule the model on how much shared memory a chosen launch takes."""

from __future__ import annotations

import itertools
import math

from eqsat_tensor.codegen.triton.kernel import KernelWriter, lane_count
from eqsat_tensor.codegen.triton.offline import can_compile, compile_kernel
from eqsat_tensor.codegen.triton.tuning import is_tuned
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Replacer
from eqsat_tensor.search.gpu_tuning import recorded, tuned_loops
from eqsat_tensor.targets import GpuTarget

_RETRIES = 6


def _most_bytes(kernel: KernelWriter) -> int:
    """With every tile that a loop loads in every stage, and the largest value changing its layout beside them."""
    total = kernel.largest_bytes
    for touch in (each for each in kernel.touches if each.role != "store"):
        size = math.prod(map(lane_count, touch.lanes)) * element_bytes(touch.buffer.dtype)
        total += size * (kernel.tuning.stages if touch.region.is_repeated else 1)
    return total


def _fits(loop: Term, frame: Frame, target: GpuTarget) -> bool:
    """A kernel is compiled only if it could possibly be too large."""
    try:
        kernel, room = recorded(loop, frame, target).launches[-1].kernel, target.shared_bytes_per_block
    except ShapeError:  # a user's own notes, on a loop that stays in the launcher
        return True
    return _most_bytes(kernel) <= room or not can_compile(target) or compile_kernel(kernel, target).shared_bytes <= room


def vetted(program: Program, target: GpuTarget) -> Program | None:
    """The program with the next best tuning for each launch that is too large. None if one has no tuning that fits."""
    frame, retuned = Frame().enter(program.root), {}
    for loop in (term for term in walk(program.roots) if term.op is LOOP and is_tuned(term)):
        if not _fits(loop, frame, target):
            try:
                others = itertools.islice(tuned_loops(loop, frame, target), _RETRIES)
                retuned[loop] = next(each for each in others if _fits(each, frame, target))
            except (StopIteration, ShapeError):
                return None
    return program.with_root(Replacer(retuned)(program.root)) if retuned else program
