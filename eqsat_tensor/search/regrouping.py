"""Gives ops the loops that suit their operands' memory, whatever shapes they were written in, by proved rules.

Short rows that follow each other in memory become one long row, and a product's several axes of rows one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from eqsat_tensor.cost.work import reuse
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, remake, users_in
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, CONCAT, EXPAND, product
from eqsat_tensor.ops.slices import EXTRACT_SLICE, PAD
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Direction, Suggestion
from eqsat_tensor.rules import reductions, regrouping, reshapes
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.rules.slices import is_fill
from eqsat_tensor.search.regions import Subgraph, on_tensors

Pairs: TypeAlias = dict[Term, tuple[int, int]]  # for some ops, an outer and an inner loop

_LONG_ROW = 32  # elements; from here on, a row's edge is a small part of it
_MANY_ROWS = 4096  # of a product; from here on, its blocks and tiles gain nothing from more
_MANY_READS = 128
_TIDYING = (reshapes.cancel_reshapes, reshapes.make_reshaped, reshapes.fill_reshaped)


def is_regroupable(op: Term) -> bool:
    if not on_tensors(op) or op.kind != "tensor" or op.notes:
        return False
    return bool(op.attrs.maps.projections and not op.attrs.body.positions and not op.attrs.body.lookups)


def regrouped(rewriter: Rewriter, op: Term, direction: Direction, use: Suggestion) -> Term:
    """The op on reshaped operands, without the reshapes that cancel or that only shape a fill."""
    found = rewriter.apply(direction, op, use)
    if found is None:
        return op

    def tidied(operand: Term) -> Term:
        results = (rewriter.first(each, operand) for each in _TIDYING) if operand not in op.args else ()
        return next((each for each in results if each is not None), operand)

    inner = found if on_tensors(found) else found.args[0]
    tidy = remake(inner, list(map(tidied, inner.args)))
    return tidy if inner is found else remake(found, [tidy])


def _short_rows(op: Term, axis: int) -> tuple[int, int] | None:
    """The loops along an axis of the op's largest operand and the next, if they can be one, and if a row may be short
    or both are reduced."""
    maps = op.attrs.maps
    dims, operand = max(zip(maps.dims, op.args), key=lambda each: len(each[0]))
    pair = dims[axis:][:2]
    if len(pair) < 2 or is_fill(op):
        return None
    outer, inner = pair
    are_reduced = {outer, inner} <= set(maps.reductions) and inner == outer + 1
    is_short = ix.bounds(product(operand.shape[axis:][1:]))[0] < _LONG_ROW
    pays = is_short or (are_reduced and not is_contraction(op))
    are_alike = are_reduced or {outer, inner} <= set(maps.parallel)
    return (outer, inner) if pays and are_alike and regrouping.are_neighbours(maps, outer, inner) else None


def _product_rows(op: Term) -> tuple[int, int] | None:
    """The last two of the loops whose steps all share a product's matrix, if they can be one and may be short."""
    maps, loops = op.attrs.maps, roles.result_loops(op.attrs.maps)
    shared = roles.panels(maps) if is_contraction(op) else []
    rows = [loop for loop in loops[:-1] if all(loop not in maps.loops_of(number) for number in shared)]
    if not shared or len(rows) < 2 or not regrouping.are_neighbours(maps, *rows[-2:]):
        return None
    return (rows[-2], rows[-1]) if ix.bounds(extents(op)[rows[-1]])[0] < _MANY_ROWS else None


def _pairings(region: Subgraph) -> Iterator[Pairs]:
    """The ways to try, in turn. The ops around a product follow its rows, if their results have those as the same axes.
    Others merge their last two axes, or else two further out."""
    if products := [(op, rows) for op in region.members if not region.streams and (rows := _product_rows(op))]:
        first, rows = products[0]
        end = roles.result_loops(first.attrs.maps).index(rows[1]) + 1
        alike = (op for op in region.members if op.shape[:end] == first.shape[:end] and not is_fill(op))
        pairs = {op: (loops[end - 2], loops[end - 1]) for op in alike if (loops := roles.result_loops(op.attrs.maps))}
        yield {op: pair for op, pair in pairs.items() if regrouping.are_neighbours(op.attrs.maps, *pair)}
        return
    rank = max(arg.ndim for op in region.members for arg in op.args)
    further_out = () if any(map(is_contraction, region.members)) else reversed(range(rank - 2))
    for axis in (-2, *further_out):
        yield {op: pair for op in region.members if (pair := _short_rows(op, axis))}


def _is_dense(x: Term, axis: int) -> bool:
    """Whether the items along an axis follow each other without a gap."""
    if x.op is EXTRACT_SLICE:
        window, source = x.attrs, x.args[0]
        outer, inner = window.kept[axis : axis + 2]
        is_whole = window.sizes[inner] == source.shape[inner] and window.strides[outer] == window.strides[inner] == 1
        return bool(inner == outer + 1 and is_whole and _is_dense(source, outer))
    source = x
    while source.op in (CAST, COLLAPSE, EXPAND):
        source = source.args[0]
    return source.op is not EXTRACT_SLICE or all(_is_dense(source, each) for each in range(source.ndim - 1))


def _can_view(op: Term, number: int, axis: int) -> bool:
    """Whether an axis of an operand merges with the next for free, or for a copy that a product reads many times."""
    return _is_dense(op.args[number], axis) or (is_contraction(op) and reuse(op, number) >= _MANY_READS)


def _lands_with_gaps(x: Term, axis: int, users: Mapping[Term, Sequence[Term]]) -> bool:
    """Whether a value is to be computed inside a pad or a concatenation that is wider from this axis on."""
    if len(users.get(x, ())) != 1:
        return False
    (user,) = users[x]
    if user.op is EXPAND:
        return _lands_with_gaps(user, user.attrs.groups[axis][0], users)
    return user.op in (PAD, CONCAT) and user.shape[axis:] != x.shape[axis:]


def _is_free(pairs: Pairs, region: Subgraph, users: Mapping[Term, Sequence[Term]]) -> bool:
    """Whether these merges copy neither an operand nor the result, and put no reshape between ops."""

    def axis(op: Term, operand: int) -> int | None:
        dims = op.attrs.maps.dims[operand]
        return dims.index(pairs[op][0]) if op in pairs and pairs[op][0] in dims else None

    if (merged := axis(region.root, -1)) is not None and _lands_with_gaps(region.root, merged + 1, users):
        return False
    for op in region.members:
        for number, arg in enumerate(op.args):
            merged = axis(op, number)
            if arg in region.members and not is_fill(arg) and merged != axis(arg, -1):
                return False
            if merged is not None and not _can_view(op, number, merged):
                return False
    return True


def _merges(region: Subgraph, users: Mapping[Term, Sequence[Term]]) -> Pairs:
    if not region.is_outermost or not all(map(is_regroupable, region.members)):
        return {}
    return next((pairs for pairs in _pairings(region) if pairs and _is_free(pairs, region, users)), {})


def _in_memory_order(op: Term, rewriter: Rewriter) -> Term:
    """A reduction that reads through a transposition, with its last two loops in the order of its operands' axes."""
    form = reductions.reduction_form(op) if is_regroupable(op) else None
    pair = () if form is None else op.attrs.maps.reductions[:-3:-1]
    is_crossed = len(pair) == 2 and all(dims[-2:] == pair for dims in op.attrs.maps.dims[:-1] if dims)
    swapped = rewriter.apply(reductions.swap, op, Suggestion(form)) if form is not None and is_crossed else None
    return op if swapped is None else swapped


def with_one_sum(op: Term, rewriter: Rewriter) -> Term:
    """A reduction whose last two loops are one, if that copies nothing."""
    op = _in_memory_order(op, rewriter)
    maps, pair = op.attrs.maps, op.attrs.maps.reductions[-2:]
    if not is_regroupable(op) or len(pair) < 2 or not regrouping.are_neighbours(maps, *pair):
        return op
    if not all(_is_dense(x, dims.index(pair[0])) for x, dims in zip(op.args, maps.dims) if pair[0] in dims):
        return op
    return regrouped(rewriter, op, regrouping.merge, Suggestion((maps, *pair)))


class _Merger(Rebuilder):
    keeps_owners = True

    def __init__(self, pairs: Pairs, rewriter: Rewriter) -> None:
        super().__init__()
        self.pairs, self.rewriter = pairs, rewriter

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if old not in self.pairs:
            return _in_memory_order(term, self.rewriter)
        return regrouped(self.rewriter, term, regrouping.merge, Suggestion((term.attrs.maps, *self.pairs[old])))


def with_longer_rows(root: Term, regions: Sequence[Subgraph], rewriter: Rewriter) -> Term:
    """Merges one pair of axes in each region that allows it, and puts crossed reductions in order."""
    users = users_in(root)
    pairs = {op: pair for region in regions for op, pair in _merges(region, users).items()}
    has_sums = any(on_tensors(op) and len(op.attrs.maps.reductions) > 1 for each in regions for op in each.members)
    return _Merger(pairs, rewriter)(root) if pairs or has_sums else root
