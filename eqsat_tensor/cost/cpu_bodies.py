"""The arithmetic of a structured op on a CPU's registers.

In a reduction, a step that does not vary along some loop is done once for all that loop's registers. So a weight is
dequantized once for all the rows of a tile.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body, body_of, body_weight
from eqsat_tensor.ops.dots import NativeDot, native_dot
from eqsat_tensor.ops.scalar_functions import weight
from eqsat_tensor.ops.structured import Maps
from eqsat_tensor.targets import CpuTarget

_TILE_ROWS, _TILE_WIDTH = 6, 2  # the rows of a usual tile of accumulators, and the registers along each


def _of_dot(maps: Maps, dot: NativeDot) -> Counter[frozenset[int]]:
    """A factor that is not yet a word of the instruction's type takes shuffles."""
    work = Counter({frozenset(range(maps.rank)): dot.instruction.slots})
    for factor, dtype in zip(dot.factors, dot.instruction.factors):
        work[frozenset(maps.loops_of(factor.parts[0].attrs.operand))] += 2 * (len(factor.parts) - 1) + (
            factor.dtype != dtype
        )
    return work


@lru_cache(maxsize=1 << 12)
def _work(maps: Maps, body: Body, target: CpuTarget, fused: bool) -> dict[frozenset[int], float]:
    """By the loops along which it varies."""
    everywhere = frozenset(range(maps.rank))
    if not maps.reductions or maps.inputs < 2 or body.lookups:
        return {everywhere: body_weight(body, fused)}
    if dot := native_dot(body_of(body.dtypes, body.results, fused), target):
        return dict(_of_dot(maps, dot))
    loops: dict[Term, frozenset[int]] = {}
    counted: set[Term] = set()  # what only the position in a reduction decides: a constant, once that is unrolled
    work = Counter({everywhere: -fused * len(body.summed_products)})
    for step in body.steps:
        if step.op is ELEMENT:
            loops[step] = (
                frozenset(maps.loops_of(step.attrs.operand)) if step.attrs.operand < maps.inputs else everywhere
            )
        else:
            loops[step] = frozenset([step.attrs.loop] if step.op is POSITION else ()).union(
                *map(loops.__getitem__, step.args)
            )
            if counted.issuperset(step.args) and loops[step] <= set(maps.reductions):
                counted.add(step)
        if step.args and step not in counted:
            work[loops[step]] += weight(step.attrs.name)
    return dict(work)


def arithmetic(maps: Maps, body: Body, registers: Sequence[float], target: CpuTarget, fused: bool) -> float:
    """In slots, for an op whose loops take so many registers each."""
    work = _work(maps, body, target, fused).items()
    return sum(slots * math.prod(registers[loop] for loop in loops) for loops, slots in work)


def ideal_arithmetic(maps: Maps, body: Body, sizes: Sequence[int], lanes: int, target: CpuTarget) -> float:
    """The same for an op on tensors, if its registers are all full. What the rows of a float product share can be kept
    in a buffer; anything else is shared only within a tile of the usual size."""
    tile = [max(1, size) for size in sizes]
    for loop in maps.parallel:
        if loop == maps.dims[-1][-1]:
            tile[loop] = max(1, min(_TILE_WIDTH, sizes[loop] // lanes))
        elif not body.summed_products:
            tile[loop] = min(_TILE_ROWS, tile[loop])
    return arithmetic(maps, body, tile, target, True) / math.prod(tile) * math.prod(sizes) / lanes
