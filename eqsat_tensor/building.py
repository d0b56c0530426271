"""`build`: from a program as written to a kernel, for the front ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from eqsat_tensor import compiling, targets
from eqsat_tensor.blueprints import cached_kernel
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.weights import is_weight
from eqsat_tensor.programs.arguments import checked_updates
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rule import precision_of
from eqsat_tensor.programs.weights import dense_constants, digest_without


def build(
    program: Program | Term,
    target: str | PathLike[str] | targets.Target = "cpu",
    *,
    over: str | None = None,
    time_limit: float | None = None,
    progress: Callable[[str], None] | None = None,
    updates: Mapping[str, int] | None = None,
) -> Any:
    """`optimize`, and then `compile`. For a CPU one cache entry leads from the program straight to its machine code,
    so a later process, or the same program with other weights, has only to pack them."""
    device, subject = targets.target(target), compiling.runnable(program)
    pairs = checked_updates(subject, updates)

    def optimized() -> Program:
        from eqsat_tensor.search.api import optimize

        keeps_result = device.kind != "cpu"  # for a CPU the kernel's own entry is enough
        best = optimize(
            subject, device, over=over, time_limit=time_limit, cache=keeps_result, progress=progress
        ).program
        if progress is not None:
            progress("compiling")
        return best

    if device.kind != "cpu":
        return compiling.compile(optimized(), device, updates=updates)
    key = (digest_without(subject, is_weight), precision_of(over), time_limit)
    return cached_kernel(key, dense_constants(subject.roots), optimized, device, pairs, is_searched=True)
