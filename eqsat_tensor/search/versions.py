"""Kernels of their own for small values of a run-time size, which one that is tuned for large values serves badly.

Each has its own bounds, and so its own offers and prices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from eqsat_tensor.cost.frame import TYPICAL_SIZE, Frame
from eqsat_tensor.egraph.schedules.offers import Stages
from eqsat_tensor.egraph.schedules.roles import panels
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.scope import ROOT, scope_of
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.prove.conditions import implies
from eqsat_tensor.search.regions import Subgraph, outlined
from eqsat_tensor.search.small_sizes import APART, is_product, limits_of

_MOST_VERSIONS = 4
_LARGE = 1024  # a power of two, whose rows evict each other unless they are packed


def _frame_with(size: Size, value: int) -> Frame:
    """One in which a size is as near as can be to a value, without passing it."""
    frame, atoms = Frame(), ix.leaves(size)
    for each in range(4 * TYPICAL_SIZE, -1, -1) if getattr(size, "atom", None) not in atoms else [value]:
        frame.sizes.update(dict.fromkeys(atoms, each))
        if frame.count(size) <= value:
            break
    return frame


def _version(region: Subgraph, frame: Frame, known: Sequence[Cond], least: Sequence[int]) -> Subgraph:
    own = outlined(region.members, frame, known, sorted(least, reverse=True))
    layouts = (whole._replace(strides=part.strides) for whole, part in zip(region.layouts, own.layouts))
    return own._replace(layouts=tuple(layouts))


def _general_frame(region: Subgraph) -> Frame:
    """A product whose matrix has no bound is tuned for one that overflows the caches. Its blocks and its packing cost
    a smaller one next to nothing."""
    frame = Frame()
    for op in (op for op in region.members if op.op is STRUCTURED and not region.streams and is_product(op)):
        free = {atom for size in extents(op) for atom in ix.leaves(size) if math.isinf(atom.high) and not atom.typical}
        matrix = (size for number in panels(op.attrs.maps) for size in op.args[number].shape[-2:])
        if any(free & ix.leaves(size) for size in matrix):
            sizes = (*op.shape[-2:], *(extents(op)[loop] for loop in op.attrs.maps.reductions))
            for atom in free.intersection(getattr(size, "atom", None) for size in sizes):
                frame.sizes[atom] = frame.count(ix.round_up(int(max(_LARGE, atom.low)), atom.divisor))
    return frame


def with_versions(region: Subgraph, stages: Stages) -> Subgraph:
    if stages.shortness is None or not region.sizes or not region.is_outermost:
        return region
    versions: list[tuple[Cond, Subgraph]] = []
    known, least, general = list[Cond](), list[int](), _general_frame(region)
    for size, limit, stage in limits_of(region, stages, stages.shortness):
        condition = size == 1 if limit == 1 else size <= limit
        facts = (*region.root.scope.facts, *known)
        is_open = not implies(facts, ix.negate(condition)) and not implies(
            facts, size <= limit * (1 if stage else APART)
        )
        if is_open and scope_of(size) is ROOT and len(versions) < _MOST_VERSIONS:
            own = _version(region, _frame_with(size, limit), [*known, condition], least)
            versions.append((condition, own._replace(stage=stage)))
            known.append(ix.negate(condition))
            least.append(limit + 1)
            if general.count(size) <= limit:
                general = _frame_with(size, int(min(TYPICAL_SIZE, ix.bounds(size)[1])))
    if not versions and not general.sizes:
        return region
    return _version(region, general, known, least)._replace(versions=tuple(versions))
