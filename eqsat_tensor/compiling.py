"""`compile`: hands a program to its target's back end."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Any

from eqsat_tensor import targets
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.arguments import checked_updates
from eqsat_tensor.programs.program import Program, as_program
from eqsat_tensor.programs.weights import dense_constants, digest_without


def runnable(subject: Program | Term) -> Program:
    program = as_program(subject)
    if program.state is None:
        return program
    from eqsat_tensor.mlir.inlining import inline_calls

    return inline_calls(program)


def compile(
    program: Program | Term,
    target: str | PathLike[str] | targets.Target = "cpu",
    *,
    updates: Mapping[str, int] | None = None,
) -> Any:
    """A function on NumPy arrays for a CPU, or on torch tensors for a GPU. It does not optimize the program.

    `updates` maps the name of an input to the number of a result, which the kernel then writes into that argument.
    """
    device, subject = targets.target(target), runnable(program)
    pairs = checked_updates(subject, updates)
    if device.kind == "gpu":
        from eqsat_tensor.codegen import triton

        return triton.compile_program(subject, device, pairs)
    from eqsat_tensor.blueprints import cached_kernel

    # The elements of a vector may be in the code. Those of a tensor never are.
    key = (digest_without(subject, lambda term: term.kind == "tensor"),)
    device = targets.target("cpu") if device.kind == "generic" else device
    return cached_kernel(key, dense_constants(subject.roots), lambda: subject, device, pairs)
