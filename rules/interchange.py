"""Swapping two nested loops, each iteration of which updates one tile from that tile alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.control import LOOP, Loop, loop
from eqsat_tensor.ops.holes import hole
from eqsat_tensor.ops.slices import INSERT_SLICE, extract_slice, insert_slice, window
from eqsat_tensor.ops.structured import STRUCTURED, Maps
from eqsat_tensor.programs.rule import RuleContext, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.patterns import CONTRACTIONS, REDUCTIONS, any_op, sizes, spelled, tensor
from eqsat_tensor.rules.peeling import any_ranges
from eqsat_tensor.rules.untiling import moving_axes

_LoopAxes = tuple[int | None, int | None]
_NEST = pattern(LOOP, {1: pattern(LOOP, {1: INSERT_SLICE})})


def _lengths(variables: Sequence[Index]) -> list[Size]:
    return [ix.minimum(step, stop - variable) for variable, (_, stop, step) in zip(variables, any_ranges(2))]


def _swapped(x: Term, axes: _LoopAxes, update: Callable[[Sequence[Index], Term], Term]) -> Statement:
    """The outer and the inner loop move the tile along `axes`."""
    outer, inner = any_ranges(2)

    def step(variables: Sequence[Index], state: Term) -> Term:
        offsets, lengths = list[Size](sizes("at", x.ndim, None)), list[Size](sizes("size", x.ndim, None))
        for axis, variable, length in zip(axes, variables, _lengths(variables)):
            if axis is not None:
                offsets[axis], lengths[axis] = offsets[axis] + variable, length
        where = window(offsets, lengths)
        return insert_slice(update(variables, extract_slice(state, where)), state, where)

    before = loop([outer], x, lambda i, c: loop([inner], c, lambda j, d: step((i, j), d)))
    after = loop([inner], x, lambda j, c: loop([outer], c, lambda i, d: step((i, j), d)))
    return Statement(before, after, inner.step >= 1)


def _axes(term: Term[Loop]) -> _LoopAxes | None:
    nested = term.args[1]
    insert, scopes = nested.args[1], (term.attrs.scope, nested.attrs.scope)
    if any(scope.kind != "for" for scope in scopes) or insert.attrs.dropped or term.notes or nested.notes:
        return None
    outer, inner = (next((axis for axis, _ in moving_axes(insert, s.variables[0])), None) for s in scopes)
    return None if outer == inner else (outer, inner)


@schema("interchange", lambda: [(2, (0, 1)), (2, (1, 0)), (3, (0, 2)), (4, (1, 3))])
def interchange(rank: int, axes: _LoopAxes) -> Statement:
    """Two nested loops that move a tile along two axes swap places."""
    return _swapped(tensor("x", sizes("n", rank)), axes, lambda at, tile: hole("body", tile.type, tile, indices=at))


@interchange.forward(_NEST, grows=True)
def swap_loops(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if (axes := _axes(term)) is not None and None not in axes:
        yield Suggestion((term.ndim, axes))


def _reducing_nests() -> list[tuple[Maps, _LoopAxes]]:
    pairs: list[_LoopAxes] = [(0, None), (None, 0), (1, None), (None, 1)]
    others = (REDUCTIONS[0], REDUCTIONS[4], spelled("abcde->abcd"))
    return [*((CONTRACTIONS[0], axes) for axes in pairs), *((maps, axes) for maps in others for axes in pairs[:2])]


@schema("interchange-reduction", _reducing_nests)
def interchange_reduction(maps: Maps, axes: _LoopAxes) -> Statement:
    """A loop over an op's tiles swaps places with one over its reduction. Each element keeps its order of summing."""
    op = any_op(maps, positions=False)

    def update(variables: Sequence[Index], tile: Term) -> Term:
        lengths = dict(enumerate(op.extents)) | dict(zip(maps.dims[-1], tile.shape))
        lengths[maps.reductions[-1]] = _lengths(variables)[axes.index(None)]
        types = [
            Shaped("tensor", tuple(map(lengths.__getitem__, dims)), x.dtype) for dims, x in zip(maps.dims, op.inputs)
        ]
        return op.on([*(hole(f"input{n}", type_, indices=variables) for n, type_ in enumerate(types)), tile])

    return _swapped(tensor("x", sizes("whole", len(maps.parallel)), op.outputs[0].dtype), axes, update)


@interchange_reduction.forward(_NEST, grows=True)
def swap_with_reduction(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    op, axes = term.args[1].args[1].args[0], _axes(term)
    if (
        axes is not None
        and None in axes
        and op.op is STRUCTURED
        and op.attrs.maps.reductions
        and op.attrs.maps.projections
    ):
        yield Suggestion((op.attrs.maps, axes))


RULES = [interchange, interchange_reduction]
