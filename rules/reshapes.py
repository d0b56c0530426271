"""Casts and reshapes that cancel, merge, or have nothing to move."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term, make
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.leaves import EMPTY, empty
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, EXPAND, Groups, Regroup, cast, product
from eqsat_tensor.ops.structured import STRUCTURED, structured
from eqsat_tensor.programs.rule import Lemma, RuleContext, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.patterns import RANKS, any_op, sizes, tensor
from eqsat_tensor.rules.slices import fill_maps, is_fill

_GROUPS: list[Groups] = [((0, 1),), ((0, 1), (2,)), ((0,), (1, 2)), ((0, 1), (2, 3)), ((0,), (1,), (2, 3))]


def _high_rank(groups: Groups) -> int:
    return sum(map(len, groups))


def _reshaped(source: Term, groups: Groups, expands: bool, name: str) -> Term:
    collapsed = () if expands else tuple(product(source.shape[axis] for axis in group) for group in groups)
    result = sizes(name, _high_rank(groups)) if expands else collapsed
    return make(EXPAND if expands else COLLAPSE, (source,), Regroup(groups, result))


def _source_shape(groups: Groups, expands: bool) -> tuple[Size, ...]:
    return sizes("n", len(groups) if expands else _high_rank(groups))


def _rank(term: Term) -> tuple[int]:
    return (term.ndim,)


def _each_way() -> list[tuple[Groups, bool]]:
    return [(groups, expands) for groups in _GROUPS for expands in (True, False)]


@schema("cast-of-cast", lambda: [(rank,) for rank in RANKS])
def cast_of_cast(rank: int) -> Statement:
    """Two casts in a row are one."""
    x, final = tensor("x", sizes("n", rank)), sizes("k", rank)
    return Statement(cast(cast(x, sizes("m", rank)), final), cast(x, final))


fold_casts = cast_of_cast.matching(pattern(CAST, {0: CAST}), params=_rank)


@schema("cast-of-empty", lambda: [(rank,) for rank in RANKS])
def cast_of_empty(rank: int) -> Statement:
    """An empty tensor is made in the shape that it is cast to."""
    known = cast(empty(Shaped("tensor", sizes("n", rank), "?T")), sizes("m", rank))
    return Statement(known, empty(known.type))


make_in_shape = cast_of_empty.matching(pattern(CAST, {0: EMPTY}), params=_rank)


@schema("reshape-back", _each_way, vectors=True)
def reshape_back(groups: Groups, expands: bool) -> Statement:
    """An expand and a collapse that restore the shape cancel."""
    x = tensor("x", _source_shape(groups, expands))
    there = _reshaped(x, groups, expands, "m")
    return Statement(make(COLLAPSE if expands else EXPAND, (there,), Regroup(groups, x.shape)), x)


@reshape_back.forward(pattern(COLLAPSE, {0: EXPAND}), pattern(EXPAND, {0: COLLAPSE}))
def cancel_reshapes(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.attrs.groups:
        yield Suggestion((term.attrs.groups, term.op is COLLAPSE))


def _nested_groups() -> list[tuple[Groups, Groups, bool]]:
    pairs: list[tuple[Groups, Groups]] = [(((0, 1),), fine) for fine in _GROUPS[1:3]]
    pairs.append((((0,), (1, 2)), ((0, 1), (2,), (3,))))
    return [(*pair, expands) for pair in pairs for expands in (True, False)]


@schema("reshape-of-reshape", _nested_groups)
def reshape_of_reshape(coarse: Groups, fine: Groups, expands: bool) -> Statement:
    """Two expands in a row are one, and so are two collapses."""
    merged = tuple(tuple(axis for middle in group for axis in fine[middle]) for group in coarse)
    first, second = (coarse, fine) if expands else (fine, coarse)
    x = tensor("x", _source_shape(first, expands))
    twice = _reshaped(_reshaped(x, first, expands, "m"), second, expands, "k")
    return Statement(twice, _reshaped(x, merged, expands, "k"))


@reshape_of_reshape.forward(pattern(EXPAND, {0: EXPAND}), pattern(COLLAPSE, {0: COLLAPSE}))
def merge_reshapes(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    first, second, expands = term.args[0].attrs.groups, term.attrs.groups, term.op is EXPAND
    if first and second and term.kind == "tensor":
        yield Suggestion((first, second, True) if expands else (second, first, False))


@schema("reshape-of-empty", _each_way, vectors=True)
def reshape_of_empty(groups: Groups, expands: bool) -> Statement:
    """An empty tensor is made in the shape that it is given."""
    reshaped = _reshaped(empty(Shaped("tensor", _source_shape(groups, expands), "?T")), groups, expands, "m")
    return Statement(reshaped, empty(reshaped.type))


@reshape_of_empty.forward(pattern(EXPAND, {0: EMPTY}), pattern(COLLAPSE, {0: EMPTY}))
def make_reshaped(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.attrs.groups:
        yield Suggestion((term.attrs.groups, term.op is EXPAND))


@schema("reshape-of-fill", lambda: [(*each, 0) for each in _each_way()])
def reshape_of_fill(groups: Groups, expands: bool, scalars: int) -> Statement:
    """A fill is made in the shape that it is given."""
    op = any_op(fill_maps(len(_source_shape(groups, expands)), scalars), ignores=(scalars,), positions=False)
    reshaped = _reshaped(op.term, groups, expands, "m")
    direct = structured(fill_maps(reshaped.ndim, scalars), op.body, [*op.inputs, empty(reshaped.type)])
    return Statement(reshaped, direct, lemmas=(Lemma(op.body.results[0]),))


@reshape_of_fill.forward(pattern(EXPAND, {0: STRUCTURED}), pattern(COLLAPSE, {0: STRUCTURED}))
def fill_reshaped(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.attrs.groups and term.kind == "tensor" and is_fill(term.args[0]):
        yield Suggestion((term.attrs.groups, term.op is EXPAND, len(term.args[0].args) - 1))


RULES = [cast_of_cast, cast_of_empty, reshape_back, reshape_of_reshape, reshape_of_empty, reshape_of_fill]
