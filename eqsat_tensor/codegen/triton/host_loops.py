"""The warning about launches that Python makes again and again."""

from __future__ import annotations

import warnings

from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.codegen.triton.tuning import is_tuned
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.programs.program import Program
from eqsat_tensor.targets import GpuTarget

_MANY_LAUNCHES = 100  # which take Python a few milliseconds


def warn_of_host_loops(program: Program, target: GpuTarget) -> None:
    outermost = (term for term in walk(program.roots) if term.op is LOOP and not _is_in_loop(term.scope))
    if all(map(is_tuned, outermost)):
        return
    host = GpuModel(target).record(program.root, Frame().enter(program.root))
    count = sum(host.frame.runs(launch.scope) for launch in host.launches if _is_in_loop(launch.scope))
    if count >= _MANY_LAUNCHES:
        reason = f" ({host.declined[0]})" if host.declined else ""
        warnings.warn(
            f"{program.name} makes about {count:,.0f} launches from a loop in Python{reason}. `optimize` makes one "
            "kernel of a `forall` whose tiles fit a block; a `for` around launches stays in Python",
            RuntimeWarning,
            stacklevel=3,
        )


def _is_in_loop(scope: Scope) -> bool:
    return any(each.ranges for each in scope.chain)
