"""Choosing which axis of a convolution lies along the lanes."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.shapes import permute
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, extents, maps_of, projection, structured
from eqsat_tensor.programs.rule import Params, RuleContext, Statement, Suggestion, is_known, pattern, schema
from eqsat_tensor.rules.patterns import any_op, windowed

_FEW_FILTERS = 16  # fewer do not fill a tile's registers


def _channels_first() -> Iterator[Params]:
    n, f, h, w, c, r, s = projection(range(7))
    for stride in (1, 2):
        yield maps_of([(n, c, h * stride + r, w * stride + s), (f, c, r, s), (n, f, h, w)]), 1


@schema("filters-last", _channels_first)
def filters_last(maps: Maps, loop: int) -> Statement:
    """An op is the transposition of one that has a loop as the last axis of its second input and of its result."""
    op = any_op(maps, positions=False)
    operands, turned = list(op.operands), list(maps.maps)
    for number in (1, 2):
        dims = maps.dims[number]
        order = sorted(range(len(dims)), key=lambda axis: dims[axis] == loop)
        operands[number] = permute(operands[number], order)
        turned[number] = tuple(turned[number][axis] for axis in order)
    back = [order.index(axis) for axis in range(len(order))]
    return Statement(op.term, permute(structured(maps_of(turned), op.body, operands), back))


def _slides_along_lanes(op: Structured) -> bool:
    maps = op.maps
    is_plain = (maps.inputs, maps.outputs) == (2, 1) and maps.is_projection(1) and not op.body.positions
    return is_plain and bool(maps.reductions) and bool(windowed(maps, maps.parallel[-1:]))


@filters_last.forward(pattern(STRUCTURED, accepts=_slides_along_lanes), grows=True)
def turn_convolution(term: Term[Structured], context: RuleContext) -> Iterator[Suggestion]:
    """With channels first, lanes run along a line of pixels, which may be short or strided. Filters are neither."""
    maps = term.attrs.maps
    filters = [loop for loop in maps.parallel if loop in maps.loops_of(1) - maps.loops_of(0)]
    if context.target.kind == "cpu" and term.kind == "tensor" and filters and filters[-1] != maps.dims[-1][-1]:
        count = extents(term)[filters[-1]]
        yield Suggestion((maps, filters[-1]), when=count >= _FEW_FILTERS if is_known(count) else True)


RULES = [filters_last]
