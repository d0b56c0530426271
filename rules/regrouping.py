"""Moving a reshape through an op: two of its loops become one, or one becomes two."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.shapes import collapse, expand
from eqsat_tensor.ops.structured import Maps, maps_of, projection, structured
from eqsat_tensor.programs.rule import Params, Statement, schema
from eqsat_tensor.rules.patterns import CONTRACTIONS, any_op, pointwise, spelled


def paired(rank: int, axis: int) -> list[list[int]]:
    """The groups of a reshape between `rank` axes and one more, in which this axis stands for two."""
    return [[each + (each > axis), *[each + 1] * (each == axis)] for each in range(rank)]


def split_axis(x: Term, axis: int, outer: Size, inner: Size) -> Term:
    return expand(x, paired(x.ndim, axis), [*x.shape[:axis], outer, inner, *x.shape[axis + 1 :]])


def are_neighbours(maps: Maps, outer: int, inner: int) -> bool:
    """Whether each operand has these loops as two axes in a row, or has neither."""
    held = [dims for dims in maps.dims if outer in dims or inner in dims]
    once = all(dims.count(outer) == dims.count(inner) == 1 for dims in held)
    return bool(maps.projections and once and all(dims.index(outer) + 1 == dims.index(inner) for dims in held))


def _neighbours() -> list[Params]:
    alike = [(pointwise(rank, inputs), rank - 2, rank - 1) for rank in (2, 3, 4) for inputs in (2, 1, 3)]
    return [*alike, (spelled("ab->."), 0, 1), *((spelled(text), 1, 2) for text in ("abc,a->abc", "abc->a", "abc->bc"))]


@schema("merge-loops", _neighbours)
def merge_loops(maps: Maps, outer: int, inner: int) -> Statement:
    """Two loops that are neighbours in every operand become one."""
    op = any_op(maps, positions=False)

    def groups(dims: Sequence[int | None]) -> list[list[int]]:
        return paired(len(dims) - 1, dims.index(outer))

    operands = [collapse(x, groups(dims)) if outer in dims else x for x, dims in zip(op.operands, maps.dims)]
    fewer = [[loop - (loop > inner) for loop in dims if loop not in (None, inner)] for dims in maps.dims]
    merged = structured(maps_of(list(map(projection, fewer))), op.body, operands)
    result = expand(merged, groups(maps.dims[-1]), op.term.shape) if outer in maps.parallel else merged
    return Statement(op.term, result)


merge = merge_loops.step()


def _splits() -> list[Params]:
    ops = ("abd,adc->abc", "abd,acd->abc", "acb->abc", "abc->ab", "abc,ab->abc", "abc->abc", "abc,abc->abc", "->abc")
    return [*((spelled(text), 0) for text in ops), *((maps, 2) for maps in CONTRACTIONS[:2])]


@schema("split-loop", _splits)
def split_loop(maps: Maps, loop: int) -> Statement:
    """A loop becomes two, and so does each axis that it runs along."""
    op, outer, inner = any_op(maps, positions=False), ix.symbol("outer"), ix.symbol("inner")
    moved = [ix.dim(each + (each > loop)) for each in range(maps.rank)]
    operands, finer = [], []
    for x, results, dims in zip(op.operands, maps.maps, maps.dims):
        listed = [ix.at_point(result, moved) for result in results]
        if loop in dims:
            x = split_axis(x, dims.index(loop), outer, inner)
            listed.insert(dims.index(loop) + 1, ix.dim(loop + 1))
        operands.append(x)
        finer.append(listed)
    result = structured(maps_of(finer), op.body, operands)
    if loop in maps.parallel:
        result = collapse(result, paired(op.term.ndim, maps.dims[-1].index(loop)))
    return Statement(op.term, result, op.extents[loop] == outer * inner)


split = split_loop.step()

RULES = [merge_loops, split_loop]
