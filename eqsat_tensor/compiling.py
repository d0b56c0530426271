"""`compile`: hands a program to its target's back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eqsat_tensor import cache, targets
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.arguments import Updates, checked_updates
from eqsat_tensor.programs.program import Program, as_program
from eqsat_tensor.programs.weights import dense_constants, digest_without, have_ranges, known_ranges

if TYPE_CHECKING:
    from eqsat_tensor.runtime import Kernel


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
    device, program = targets.target(target), runnable(program)
    pairs = checked_updates(program, updates)
    if device.kind == "gpu":
        from eqsat_tensor.codegen import triton

        return triton.compile_program(program, device, pairs)
    device = targets.target("cpu") if device.kind == "generic" else device
    # The elements of a vector may be in the code. Those of a tensor never are.
    path = cache.entry("kernels", digest_without(program, lambda term: term.kind == "tensor"), device, pairs)
    constants = dense_constants(program.roots)
    return cached_kernel(path, constants) or new_kernel(program, device, pairs, constants, path)


def cached_kernel(path: Path | None, constants: Sequence[Term]) -> Kernel | None:
    """The kernel of a cache entry, with these dense constants, if the entry exists and holds for them."""
    from eqsat_tensor.runtime.blueprint import Blueprint

    stored = None if path is None else cache.read(path)
    if stored is None or not have_ranges(constants, stored["ranges"]):
        return None
    return Blueprint.from_json(stored["blueprint"]).kernel([term.attrs.value for term in constants])


def new_kernel(
    program: Program,
    target: targets.Target,
    updates: Updates,
    constants: Sequence[Term],
    path: Path | None,
    is_searched: bool = False,
) -> Kernel:
    """Compiles a program, and stores all but its dense `constants` in a cache entry. If the program `is_searched`, so
    that the entry stands for another program, it holds only for weights in the ranges that the search knew."""
    from eqsat_tensor.codegen.llvm import blueprint_of

    blueprint, given = blueprint_of(program, target, updates, constants)
    if path is not None and len(given) == len(constants):  # or else it has constants that a later caller would lack
        cache.write(path, {"blueprint": blueprint.to_json(), "ranges": known_ranges(constants) if is_searched else []})
    return blueprint.kernel([term.attrs.value for term in given])
