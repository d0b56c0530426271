"""Identities that keep every bit, and so run at any precision: a slice of an op, and the transpose of a product."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import ELEMENT, trace
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.scalars import multiply_add
from eqsat_tensor.ops.shapes import permute
from eqsat_tensor.ops.slices import EXTRACT, EXTRACT_SLICE, Window, extract, extract_slice, window
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, maps_of, projection, structured
from eqsat_tensor.programs.rule import Params, RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.fusion import is_copy
from eqsat_tensor.rules.patterns import CONTRACTIONS, AnyOp, any_op, any_window, sizes, spelled, subsets
from eqsat_tensor.rules.windows import is_shared


def _is_plain_product(op: Structured) -> bool:
    """Of any types and with any body, but without windows."""
    maps = op.maps
    is_plain = maps.projections and all(maps.dims[:2]) and not op.body.positions and not op.body.lookups
    return bool(maps.inputs == 2 and maps.outputs == 1 and maps.reductions and is_plain)


def _is_transposition(op: Structured) -> bool:
    maps = op.maps
    is_copy = maps.inputs == 1 and op.body.results[0].op is ELEMENT and op.body.used == {0}
    return bool(is_copy and maps.projections and len(maps.dims[0]) == maps.rank and not maps.reductions)


_PRODUCT = pattern(STRUCTURED, accepts=_is_plain_product)


def _on_part(op: AnyOp, part: Window) -> Term:
    """The op on what a part of its result depends on. A loop whose axis is dropped is left out."""
    spans = dict(zip(op.maps.dims[-1], zip(part.offsets, part.sizes, part.strides)))
    dropped = [op.maps.dims[-1][axis] for axis in part.dropped]
    loops = [loop for loop in range(op.maps.rank) if loop not in dropped]
    operands = []
    for operand, dims in zip(op.operands, op.maps.dims):
        if not spans.keys().isdisjoint(dims):
            offsets, lengths, strides = zip(*(spans.get(loop, (0, n, 1)) for loop, n in zip(dims, operand.shape)))
            gone = [axis for axis, loop in enumerate(dims) if loop in dropped]
            operand = extract_slice(operand, window(offsets, lengths, strides, gone))
        operands.append(operand)
    maps = maps_of([projection([loops.index(loop) for loop in dims if loop in loops]) for dims in op.maps.dims])
    return structured(maps, op.body, operands)


def _sliced(maps: Maps, dropped: tuple[int, ...]) -> Statement:
    op, part = any_op(maps, positions=False), any_window("part", len(maps.parallel), dropped)
    return Statement(extract_slice(op.term, part), _on_part(op, part))


def _sliced_products() -> Iterator[Params]:
    for maps in CONTRACTIONS[:-1]:
        yield from ((maps, dropped) for dropped in subsets(range(len(maps.parallel))) if len(dropped) < 2)


@schema("slice-of-product", _sliced_products)
def slice_of_product(maps: Maps, dropped: tuple[int, ...]) -> Statement:
    """A slice of a product, with any strides and dropped axes, is the product of slices."""
    return _sliced(maps, dropped)


def _is_alone(user: Term) -> Iterator[tuple[Term, Suggestion]]:
    """A product outside the user's loop stays there, and one that is needed whole anyway is not computed again."""
    total = user.args[0]
    if total.kind == "tensor" and total.scope is user.scope and total.ndim:
        yield total, Suggestion(unless=((is_shared, total),))


@slice_of_product.forward(pattern(EXTRACT_SLICE, {0: _PRODUCT}))
def slice_operands(term: Term[Window], _: RuleContext) -> Iterator[Suggestion]:
    yield from (each._replace(params=(total.attrs.maps, term.attrs.dropped)) for total, each in _is_alone(term))


@schema("item-of-copy", lambda: [(spelled("abdc->abcd"), (1,)), (spelled("acb->abc"), (0,))])
def item_of_copy(maps: Maps, dropped: tuple[int, ...]) -> Statement:
    """A slice that drops axes of a transposition is a transposition of a slice, which its consumer can then fuse."""
    return _sliced(maps, dropped)


@item_of_copy.forward(pattern(EXTRACT_SLICE, {0: pattern(STRUCTURED, accepts=_is_transposition)}))
def slice_source(term: Term[Window], _: RuleContext) -> Iterator[Suggestion]:
    if 0 < len(term.attrs.dropped) < term.args[0].ndim - 1:
        yield from (each._replace(params=(copy.attrs.maps, term.attrs.dropped)) for copy, each in _is_alone(term))


def _is_plain_work(op: Structured) -> bool:
    """An elementwise op or a reduction of a tensor, without windows."""
    is_plain = op.maps.projections and op.maps.outputs == 1 and not op.body.positions and not op.body.lookups
    is_work = op.body.operations or _is_transposition(op)
    return bool(is_plain and is_work and any(op.maps.dims[:-1]) and not _is_plain_product(op))


def _sparse_parts() -> list[Params]:
    ops = ("ab->ab", "ab,ab->ab", "ab,b->ab", "abc->abc", "abc,abc->abc", "abc,c->abc", "abc->ab")
    return [(spelled(text), dropped) for text in ops for dropped in ((), (0,), (1,))]


@schema("sparse-slice-of-op", _sparse_parts)
def sparse_slice_of_op(maps: Maps, dropped: tuple[int, ...]) -> Statement:
    """An op of which a slice takes every few elements, or one item, computes only those."""
    return _sliced(maps, dropped)


@sparse_slice_of_op.forward(pattern(EXTRACT_SLICE, {0: pattern(STRUCTURED, accepts=_is_plain_work)}), sees=Sees.SIZES)
def thin_out(term: Term[Window], _: RuleContext) -> Iterator[Suggestion]:
    """`item-of-copy` is for an item of a transposition."""
    is_item = term.attrs.dropped and term.args[0].attrs.body.operations
    if term.ndim and (is_item or any(stride != 1 for stride in term.attrs.strides)):
        yield from (each._replace(params=(op.attrs.maps, term.attrs.dropped)) for op, each in _is_alone(term))


@schema("element-of-product", lambda: [(maps,) for maps in CONTRACTIONS[:-1]])
def element_of_product(maps: Maps) -> Statement:
    """One element of a product is a dot product."""
    op, rank = any_op(maps, positions=False), len(maps.parallel)
    at = sizes("at", rank, None)
    return Statement(extract(op.term, at), extract(_on_part(op, window(at, [1] * rank, None, range(rank))), ()))


@element_of_product.forward(pattern(EXTRACT, {0: _PRODUCT}))
def take_row_and_column(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield from (each._replace(params=(total.attrs.maps,)) for total, each in _is_alone(term))


def _arranged(operand: Term, dims: Sequence[int | None], loops: Sequence[int | None]) -> Term:
    return operand if list(dims) == list(loops) else permute(operand, [dims.index(loop) for loop in loops])


def _transposed_products() -> Iterator[Params]:
    for maps in CONTRACTIONS[:5]:
        rank = len(maps.parallel)
        yield maps, ("f32",) * 3, (*range(rank - 2), rank - 1, rank - 2)


@schema("transpose-of-product", _transposed_products)
def transpose_of_product(maps: Maps, dtypes: tuple[str, ...], order: tuple[int, ...]) -> Statement:
    """`(A @ B).T` is `B.T @ A.T`."""
    op = any_op(maps, dtypes=dtypes, positions=False)._replace(body=trace(dtypes, multiply_add))
    result = [maps.dims[-1][axis] for axis in order]
    loops = [*result, *maps.reductions]
    first = [loop for loop in loops if loop in maps.dims[1]]
    second = [loop for loop in (*result[:-1], *maps.reductions, result[-1]) if loop in maps.dims[0]]
    operands = [_arranged(op.operands[n], maps.dims[n], own) for n, own in ((1, first), (0, second), (2, result))]
    swapped = maps_of([[ix.dim(loops.index(loop)) for loop in own] for own in (first, second, result)])
    return Statement(permute(op.term, order), structured(swapped, multiply_add, operands))


@transpose_of_product.forward(pattern(STRUCTURED, {0: _PRODUCT, 1: EMPTY}), grows=True)
def swap_operands(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    """Where the result's last axis becomes one that only the first operand has."""
    maps, total = term.attrs.maps, term.args[0]
    if is_copy(term) and maps.projections and term.kind == "tensor" and total.ndim == term.ndim > 1:
        own, order = total.attrs.maps, tuple(map(maps.dims[0].index, maps.dims[1]))
        if own.dims[-1][order[-1]] not in own.dims[1]:
            yield Suggestion((own, total.attrs.body.dtypes, order))


RULES = [slice_of_product, item_of_copy, sparse_slice_of_op, element_of_product, transpose_of_product]
