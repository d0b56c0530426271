"""`compile`: hands a program to its target's back end."""

from __future__ import annotations

import contextlib
import math
from os import PathLike
from typing import Any

from eqsat_tensor import cache, targets
from eqsat_tensor.errors import Error
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.programs.program import Program, as_program

_LARGEST_CACHED_CONSTANTS = 1 << 20


def runnable(subject: Program | Term) -> Program:
    program = as_program(subject)
    if program.state is None:
        return program
    from eqsat_tensor.mlir.inlining import inline_calls

    return inline_calls(program)


def compile(program: Program | Term, target: str | PathLike[str] | targets.Target = "cpu") -> Any:
    """A function on NumPy arrays for a CPU, or on torch tensors for a GPU. It does not optimize the program."""
    device, program = targets.target(target), runnable(program)
    if device.kind == "gpu":
        from eqsat_tensor.codegen import triton

        return triton.compile_program(program, device)
    return _native(program, targets.target("cpu") if device.kind == "generic" else device)


def _native(program: Program, target: targets.Target) -> Any:
    from eqsat_tensor import runtime

    constants = (term.shape for term in walk(program.roots) if term.op is CONSTANT)
    small = sum(math.prod(shape) for shape in constants) <= _LARGEST_CACHED_CONSTANTS
    path = cache.entry("kernels", program.digest, target) if small else None
    if path is not None:
        with contextlib.suppress(Error):
            loaded = runtime.load(path)
            cache.used(path)
            return loaded
    from eqsat_tensor.codegen.llvm import compile_program

    kernel = compile_program(program, target)
    if path is not None:
        with contextlib.suppress(Error):
            kernel.save(path)
            cache.added(path)
    return kernel
