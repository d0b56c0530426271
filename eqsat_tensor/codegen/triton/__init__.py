"""The Triton back end. Writing kernels needs neither Triton nor torch; running them needs both."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.codegen.triton.loading import GpuFunction, require_gpu
from eqsat_tensor.codegen.triton.module import write_module
from eqsat_tensor.errors import TargetError
from eqsat_tensor.programs.program import Program
from eqsat_tensor.targets import GpuTarget, Target

__all__ = ["GpuFunction", "compile_program", "to_triton"]


def _gpu(target: Target) -> GpuTarget:
    if not isinstance(target, GpuTarget):
        raise TargetError(f"Triton kernels need a GPU target, but got {target.name}", hint="try --target h100")
    return target


def to_triton(programs: Program | Sequence[Program], target: Target) -> str:
    """A Python file with each program's kernels, and a launcher that has the program's name."""
    return write_module([programs] if isinstance(programs, Program) else programs, _gpu(target))[0]


def compile_program(program: Program, target: Target) -> GpuFunction:
    gpu = _gpu(target)
    require_gpu()
    source, [function] = write_module([program], gpu)
    return GpuFunction(program, source, function)
