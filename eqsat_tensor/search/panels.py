"""In a model, each weight matrix is offered in one layout only: panels whose width follows from its own shape.

So the versions of a kernel for few rows and for many read one copy of it, and so do the programs for a prompt and for
one token. It also spares the search a set of schedules for every other layout, which would be nine tenths of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.egraph.schedules.offers import Stages
from eqsat_tensor.ir.term import Term, users_in, walk
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.ops.weights import is_weight
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rule import Direction
from eqsat_tensor.rules.algebra.merging import merge_products
from eqsat_tensor.rules.algebra.scales import move_scale
from eqsat_tensor.search.regions import Subgraph, on_tensors

# These make new matrices of a model's weights, for a gain that is slight on a CPU and depends on the rows.
_REWEIGHTING = (merge_products, move_scale)
_FEW_TERMS = 16  # in each sum


def sharing_weights(directions: list[Direction], program: Program) -> list[Direction]:
    """Without those that would keep a model's other programs from sharing what is packed from its weights."""
    has_weights = any(map(is_weight, walk(program.roots)))
    return [each for each in directions if not (has_weights and each.rule in _REWEIGHTING)]


def _width(columns: int, widths: list[int], threads: int) -> int:
    """The one that leaves the busiest thread the least to do, padding included; of equals, the widest."""
    return min(widths, key=lambda width: (-(-columns // (width * threads)) * width, -width))


def _matrices(region: Subgraph) -> Iterator[tuple[Term, Term]]:
    """Each constant argument that one product reads, with the lanes along its last axis; and that product. A quantized
    matrix and its scales are one each."""
    users = users_in(region.body)
    constants = [argument for argument, layout in zip(region.arguments, region.layouts) if layout.constant]
    for argument in (each for each in constants if each.ndim > 1 and len(users[each]) == 1):
        (op,) = users[argument]
        if on_tensors(op) and op.args.count(argument) == 1 and roles.kind_of(op.attrs) == roles.CONTRACTION:
            maps, panels = op.attrs.maps, roles.panels(op.attrs.maps)
            *terms, lane = maps.dims[op.args.index(argument)]
            is_plain = maps.outputs == 1 and not op.attrs.body.lookups and all(op.args[n] in constants for n in panels)
            is_matrix = set(terms) <= set(maps.reductions) or roles.batched_panels(maps) == [op.args.index(argument)]
            if is_plain and is_matrix and lane == roles.result_loops(maps)[-1]:
                yield argument, op


def _with_panels(region: Subgraph, stages: Stages) -> Subgraph:
    """The region, with the width of each weight's panels in its layout."""
    layouts = dict(zip(region.arguments, region.layouts))
    for argument, op in () if region.streams else _matrices(region):
        widths = [width * stages.lanes(op.attrs.body.lane_dtypes) for width in stages.panel_widths]
        if isinstance(columns := argument.shape[-1], int):
            width = columns if columns <= max(widths) else _width(columns, widths, stages.sweeping.workers)
            layouts[argument] = layouts[argument]._replace(panel=width)
    return region._replace(layouts=tuple(layouts.values()))


def _has_batched_matrix(region: Subgraph) -> bool:
    return any(roles.batched_panels(op.attrs.maps) for _, op in _matrices(region))


def with_panels(regions: list[Subgraph], stages: Stages, is_model: bool) -> list[Subgraph]:
    """Also leaves out light work on weights alone. It is done once, and plain loops are quicker to compile. A batch of
    matrices gets panels only in this way, so a small program that has one counts as a model."""
    if not stages.panel_widths or not (is_model or any(map(_has_batched_matrix, regions))):
        return regions
    return [_with_panels(region, stages) for region in regions if not _prepares_a_weight(region)]


def _prepares_a_weight(region: Subgraph) -> bool:
    is_constant = bool(region.layouts) and all(layout.constant for layout in region.layouts)
    return is_constant and not region.root.scope.depth and all(map(_is_light, region.members))


def _is_light(op: Term) -> bool:
    if not on_tensors(op) or op.kind != "tensor":
        return False
    return math.prod(Frame().count(extents(op)[loop]) for loop in op.attrs.maps.reductions) <= _FEW_TERMS
