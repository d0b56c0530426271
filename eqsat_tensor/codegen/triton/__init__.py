"""The Triton back end. Writing kernels needs neither Triton nor torch; running them needs both."""

from __future__ import annotations

import os
from collections.abc import Sequence

from eqsat_tensor.codegen.triton.function import GpuFunction
from eqsat_tensor.codegen.triton.module import write_module
from eqsat_tensor.codegen.triton.weights import Beside
from eqsat_tensor.errors import TargetError
from eqsat_tensor.programs.arguments import Updates
from eqsat_tensor.programs.program import Program
from eqsat_tensor.targets import GpuTarget, Target

__all__ = ["GpuFunction", "compile_program", "to_triton"]


def _gpu(target: Target) -> GpuTarget:
    if not isinstance(target, GpuTarget):
        raise TargetError(f"Triton kernels need a GPU target, but got {target.name}", hint="try --target h100")
    return target


def to_triton(
    programs: Program | Sequence[Program], target: Target, beside: str | os.PathLike[str] | None = None
) -> str:
    """A Python file with each program's kernels, and a launcher that has the program's name.

    Constants are in its text. Given the path that it will be saved at, they are written `beside` that as safetensors.
    """
    storage = None if beside is None else Beside(beside)
    source, _ = write_module([programs] if isinstance(programs, Program) else programs, _gpu(target), storage)
    if storage is not None:
        storage.write()
    return source


def compile_program(program: Program, target: Target, updates: Updates = ()) -> GpuFunction:
    return GpuFunction(program, _gpu(target), updates)
