"""Folding slices and inserts into each other, and into the ops that make their source."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped, is_static
from eqsat_tensor.ops.holes import splat
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, empty
from eqsat_tensor.ops.shapes import CAST, CONCAT, cast, concat
from eqsat_tensor.ops.slices import (
    EXTRACT,
    EXTRACT_SLICE,
    INSERT,
    INSERT_SLICE,
    Window,
    extract,
    extract_slice,
    insert,
    insert_slice,
    window,
)
from eqsat_tensor.ops.structured import STRUCTURED, Maps, maps_of, projection, structured
from eqsat_tensor.programs.rule import (
    Lemma,
    Params,
    RuleContext,
    Sees,
    Statement,
    Suggestion,
    is_known,
    pattern,
    schema,
)
from eqsat_tensor.rules.patterns import RANKS, any_op, any_window, overwritten, scalar, sizes, subsets, tensor
from eqsat_tensor.rules.windows import (
    contains,
    defined,
    disjoint,
    ends_long_chain,
    equal,
    is_parallel_insert,
    may_differ,
    same_place,
    still_viewed,
)

Axes = tuple[int, ...]


def compose(outer: Window, inner: Window) -> Window:
    """The window that `inner`, taken of the slice `outer`, is of the whole."""
    offsets, lengths, strides = list(outer.offsets), list(outer.sizes), list(outer.strides)
    for axis, at, size, stride in zip(outer.kept, *inner[:3]):
        offsets[axis], lengths[axis], strides[axis] = offsets[axis] + at * strides[axis], size, strides[axis] * stride
    return window(offsets, lengths, strides, [*outer.dropped, *(outer.kept[axis] for axis in inner.dropped)])


def _two_windows() -> Iterator[Params]:
    for rank in RANKS:
        for first in subsets(range(rank)):
            yield from ((rank, first, second) for second in subsets(range(rank - len(first))) if len(first) < rank)


@schema("slice-of-slice", _two_windows, vectors=True)
def slice_of_slice(rank: int, first: tuple[int, ...], second: tuple[int, ...]) -> Statement:
    """Two slices in a row are one."""
    x, outer, inner = (
        tensor("x", sizes("n", rank)),
        any_window("a", rank, first),
        any_window("b", rank - len(first), second),
    )
    return Statement(extract_slice(extract_slice(x, outer), inner), extract_slice(x, compose(outer, inner)))


@slice_of_slice.forward(pattern(EXTRACT_SLICE, {0: EXTRACT_SLICE}))
def fold_slices(term: Term[Window], _: RuleContext) -> Iterator[Suggestion]:
    """A strided slice of a single element equals its source, so folding it would multiply the stride for ever."""
    first = term.args[0].attrs
    kept = (each for each in (term, term.args[0]) if each.kind == "tensor" and not each.attrs.dropped)
    ends = (may_differ(each.shape, each.args[0].shape) | equal(each.attrs.strides, [1] * each.ndim) for each in kept)
    yield Suggestion((len(first.sizes), first.dropped, term.attrs.dropped), when=ix.all_of(ends))


def _ranks() -> list[tuple[int]]:
    return [(rank,) for rank in RANKS]


def _windows() -> list[tuple[int, Axes]]:
    return [*((rank, ()) for rank in RANKS), *((rank, (0,)) for rank in RANKS[1:])]


def _plain_pairs() -> list[tuple[int, Axes, Axes]]:
    return [*((rank, (), ()) for rank in RANKS), (2, (0,), ()), (2, (), (0,)), (3, (0,), ())]


def _slice_params(term: Term[Window]) -> tuple[int, Axes]:
    return len(term.attrs.sizes), term.attrs.dropped


@schema("whole-slice", _ranks, vectors=True)
def whole_slice(rank: int) -> Statement:
    """A slice as large as its source is the source."""
    x, where = tensor("x", sizes("n", rank)), any_window("a", rank)
    return Statement(extract_slice(x, where), x, equal(where.sizes, x.shape))


@whole_slice.forward(EXTRACT_SLICE)
def drop_whole_slice(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    """A slice that is static where its source is not says more than the source."""
    if not any(is_known(size) and not is_known(old) for size, old in zip(term.shape, term.args[0].shape)):
        yield Suggestion((term.ndim,))


@schema("whole-insert", lambda: [*_ranks(), (0,)], vectors=True)
def whole_insert(rank: int) -> Statement:
    """An insert that covers its destination is the inserted value."""
    x, where = tensor("x", sizes("n", rank)), any_window("a", rank)
    part = tensor("part", where.shape)
    return Statement(insert_slice(part, x, where), part, equal(where.sizes, x.shape))


@whole_insert.forward(INSERT_SLICE)
def drop_whole_insert(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield Suggestion((term.ndim,), unless=((is_parallel_insert, term),))


@schema("insert-of-slice", _windows, vectors=True)
def insert_of_slice(rank: int, dropped: Axes) -> Statement:
    """Putting a slice back where it came from changes nothing."""
    x, where = tensor("x", sizes("n", rank)), any_window("a", rank, dropped)
    return Statement(insert_slice(extract_slice(x, where), x, where), x)


drop_round_trip = insert_of_slice.matching(pattern(INSERT_SLICE, {0: EXTRACT_SLICE}), params=_slice_params)


@schema("insert-of-insert", _plain_pairs, vectors=True)
def insert_of_insert(rank: int, first: Axes, second: Axes) -> Statement:
    """A value that covers the tensor it is inserted into can take that tensor's place in a further insert."""
    x, outer = tensor("x", sizes("n", rank)), any_window("a", rank, first)
    middle, inner = tensor("middle", sizes("m", len(outer.kept))), any_window("b", len(outer.kept), second)
    part, corner = tensor("part", inner.shape), window([0] * middle.ndim, inner.sizes, dropped=second)
    twice = insert_slice(insert_slice(part, middle, inner), x, outer)
    return Statement(twice, insert_slice(part, x, compose(outer, corner)), equal(inner.sizes, middle.shape))


@insert_of_insert.forward(pattern(INSERT_SLICE, {0: INSERT_SLICE}))
def fold_inserts(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    """Inserts that can never both be in bounds would prove any guard, and are passed on as they are."""
    yield Suggestion((*_slice_params(term), term.args[0].attrs.dropped), when=defined(term.args[0], term))


@schema("insert-through-slice", lambda: [((1,) * rank, *axes) for rank, *axes in _plain_pairs()], vectors=True)
def insert_through_slice(strides: tuple[int, ...], first: Axes, second: Axes) -> Statement:
    """An insert into a slice that is then put back is an insert into the whole."""
    x, outer = tensor("x", sizes("n", len(strides))), any_window("a", len(strides), first)._replace(strides=strides)
    inner = any_window("b", len(outer.kept), second)
    part = tensor("part", inner.shape)
    through = insert_slice(insert_slice(part, extract_slice(x, outer), inner), x, outer)
    return Statement(through, insert_slice(part, x, compose(outer, inner)))


@insert_through_slice.forward(pattern(INSERT_SLICE, {0: pattern(INSERT_SLICE, {1: EXTRACT_SLICE})}), sees=Sees.SIZES)
def fold_insert_through(term: Term[Window], _: RuleContext) -> Iterator[Suggestion]:
    if is_static(term.attrs.strides):
        yield Suggestion((term.attrs.strides, term.attrs.dropped, term.args[0].attrs.dropped))


@schema("overwritten-insert", lambda: [(rank, (), ()) for rank in RANKS], vectors=True)
def overwritten_insert(rank: int, first: Axes, second: Axes) -> Statement:
    """An insert that a later one covers is dropped."""
    x, early, late = tensor("x", sizes("n", rank)), any_window("a", rank, first), any_window("b", rank, second)
    old, new = tensor("old", early.shape), tensor("new", late.shape)
    covered = same_place(early, late) | (equal(late.strides, [1] * rank) & contains(late, early))
    return Statement(insert_slice(new, insert_slice(old, x, early), late), insert_slice(new, x, late), covered)


drop_overwritten_insert = overwritten_insert.matching(
    pattern(INSERT_SLICE, {1: INSERT_SLICE}),
    params=lambda term: (term.ndim, term.args[1].attrs.dropped, term.attrs.dropped),
)


@schema("slice-of-inserted", _windows, vectors=True)
def slice_of_inserted(rank: int, dropped: Axes) -> Statement:
    """The slice that was just inserted is the inserted value."""
    where = any_window("a", rank, dropped)
    part = tensor("part", where.shape)
    return Statement(extract_slice(insert_slice(part, tensor("x", sizes("n", rank)), where), where), part)


forward_insert = slice_of_inserted.matching(pattern(EXTRACT_SLICE, {0: INSERT_SLICE}), params=_slice_params)


@schema("slice-within-insert", lambda: [(rank, (), ()) for rank in RANKS] + [(2, (0,), (0,))], vectors=True)
def slice_within_insert(rank: int, first: Axes, second: Axes) -> Statement:
    """A slice that lies within an insert is a slice of the inserted value."""
    written, taken = any_window("a", rank, first, strided=False), any_window("b", rank, second)
    part, kept = tensor("part", written.shape), written.kept
    inner = window(
        [taken.offsets[axis] - written.offsets[axis] for axis in kept],
        [taken.sizes[axis] for axis in kept],
        [taken.strides[axis] for axis in kept],
        [kept.index(axis) for axis in second if axis in kept],
    )
    whole = insert_slice(part, tensor("x", sizes("n", rank)), written)
    return Statement(extract_slice(whole, taken), extract_slice(part, inner), contains(written, taken))


@slice_within_insert.forward(pattern(EXTRACT_SLICE, {0: INSERT_SLICE}))
def slice_the_part(term: Term[Window], context: RuleContext) -> Iterator[Suggestion]:
    written, taken = term.args[0].attrs, term.attrs
    if set(written.dropped) <= set(taken.dropped):
        yield Suggestion((len(taken.sizes), written.dropped, taken.dropped), unless=still_viewed(term.args[0], context))


@schema("slice-beside-insert", lambda: [(rank, (), ()) for rank in RANKS] + [(2, (0,), (0,))], vectors=True)
def slice_beside_insert(rank: int, first: Axes, second: Axes) -> Statement:
    """A slice that an insert does not touch is a slice of the old destination."""
    x, written, taken = tensor("x", sizes("n", rank)), any_window("a", rank, first), any_window("b", rank, second)
    whole = insert_slice(tensor("part", written.shape), x, written)
    return Statement(extract_slice(whole, taken), extract_slice(x, taken), disjoint(written, taken))


@slice_beside_insert.forward(pattern(EXTRACT_SLICE, {0: INSERT_SLICE}))
def slice_the_destination(term: Term[Window], context: RuleContext) -> Iterator[Suggestion]:
    store = term.args[0]
    unless = () if term.kind == "vector" else (*still_viewed(store, context), (ends_long_chain, store))
    yield Suggestion((store.ndim, store.attrs.dropped, term.attrs.dropped), unless=unless)


@schema("slice-of-empty", _windows, vectors=True)
def slice_of_empty(rank: int, dropped: Axes) -> Statement:
    """A slice of arbitrary values is arbitrary values."""
    taken = extract_slice(empty(Shaped("tensor", sizes("n", rank), "?T")), any_window("a", rank, dropped))
    return Statement(taken, empty(taken.type))


def _bypass(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    yield Suggestion(_slice_params(term), unless=still_viewed(term.args[0], context))


shrink_empty = slice_of_empty.forward(pattern(EXTRACT_SLICE, {0: EMPTY}))(_bypass)


@schema("slice-of-splat", _windows, vectors=True)
def slice_of_splat(rank: int, dropped: Axes) -> Statement:
    """A slice of a constant whose elements are all equal is a smaller constant."""
    value = scalar("value")
    taken = extract_slice(splat(value, Shaped("tensor", sizes("n", rank), "?T")), any_window("a", rank, dropped))
    return Statement(taken, splat(value, taken.type))


shrink_splat = slice_of_splat.forward(pattern(EXTRACT_SLICE, {0: CONSTANT}))(_bypass)


def fill_maps(rank: int, scalars: int) -> Maps:
    return maps_of([*[()] * scalars, projection(range(rank))])


def is_fill(term: Term) -> bool:
    """An op that gives every element the same value."""
    if term.op is not STRUCTURED or term.attrs.maps is not fill_maps(term.attrs.maps.rank, len(term.args) - 1):
        return False
    return bool(overwritten(term)) and not term.attrs.body.positions and all(a.kind == "scalar" for a in term.args[:-1])


@schema("slice-of-fill", lambda: [(rank, (), scalars) for rank in RANKS for scalars in (0, 1)], vectors=True)
def slice_of_fill(rank: int, dropped: Axes, scalars: int) -> Statement:
    """A slice of a fill is a smaller fill."""
    op = any_op(fill_maps(rank, scalars), ignores=(scalars,), positions=False)
    taken = extract_slice(op.term, any_window("a", rank, dropped))
    smaller = structured(fill_maps(taken.ndim, scalars), op.body, [*op.inputs, empty(taken.type)])
    return Statement(taken, smaller, lemmas=(Lemma(op.body.results[0]),))


@slice_of_fill.forward(pattern(EXTRACT_SLICE, {0: STRUCTURED}))
def shrink_fill(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    if is_fill(fill := term.args[0]):
        yield Suggestion((*_slice_params(term), len(fill.args) - 1), unless=still_viewed(fill, context))


@schema("slice-of-cast", _windows)
def slice_of_cast(rank: int, dropped: Axes) -> Statement:
    """A slice needs no cast before it."""
    x, where = tensor("x", sizes("n", rank)), any_window("a", rank, dropped)
    return Statement(extract_slice(cast(x, sizes("m", rank)), where), extract_slice(x, where))


skip_cast = slice_of_cast.matching(pattern(EXTRACT_SLICE, {0: CAST}), params=_slice_params)


@schema("cast-of-slice", _windows)
def cast_of_slice(rank: int, dropped: Axes) -> Statement:
    """A slice that is cast is taken with the cast's sizes."""
    x, where = tensor("x", sizes("n", rank)), any_window("a", rank, dropped)
    known = where._replace(sizes=any_window("b", rank, dropped).sizes)
    return Statement(cast(extract_slice(x, where), known.shape), extract_slice(x, known))


absorb_cast = cast_of_slice.matching(pattern(CAST, {0: EXTRACT_SLICE}), params=lambda term: _slice_params(term.args[0]))


@schema("slice-of-concat", lambda: [(rank, (), rank - 1, 2, which) for rank in RANKS for which in (0, 1)])
def slice_of_concat(rank: int, dropped: Axes, axis: int, count: int, which: int) -> Statement:
    """A slice that lies within one part of a concatenation is a slice of that part."""
    common, lengths, where = sizes("n", rank), sizes("length", count), any_window("a", rank, dropped)
    parts = [tensor(f"x{n}", (*common[:axis], length, *common[axis + 1 :])) for n, length in enumerate(lengths)]
    offsets = list(where.offsets)
    at = offsets[axis] = offsets[axis] - sum(lengths[:which])
    within = (at >= 0) & (at + (where.sizes[axis] - 1) * where.strides[axis] < lengths[which])
    own = extract_slice(parts[which], where._replace(offsets=tuple(offsets)))
    return Statement(extract_slice(concat(parts, axis), where), own, within)


@slice_of_concat.forward(pattern(EXTRACT_SLICE, {0: CONCAT}), sees=Sees.SIZES)
def slice_one_part(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    parts, axis, where = term.args[0].args, term.args[0].attrs.axis, term.attrs
    first = where.offsets[axis]
    for which, part in enumerate(parts):
        within = (first >= 0) & (first + (where.sizes[axis] - 1) * where.strides[axis] < part.shape[axis])
        if context.holds(within, term.scope):
            yield Suggestion((*_slice_params(term), axis, len(parts), which))
            return
        first -= part.shape[axis]


@schema("element-of-slice", _windows, vectors=True)
def element_of_slice(rank: int, dropped: Axes) -> Statement:
    """An element of a slice is an element of the whole."""
    x, where = tensor("x", sizes("n", rank)), any_window("a", rank, dropped)
    point = sizes("at", len(where.kept), None)
    moved = compose(where, window(point, [1] * len(point))).offsets
    return Statement(extract(extract_slice(x, where), point), extract(x, moved))


@element_of_slice.forward(pattern(EXTRACT, {0: EXTRACT_SLICE}))
def fold_element(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.args[0].kind == "tensor" or is_known(*term.attrs.indices):
        yield Suggestion(_slice_params(term.args[0]))


@schema("element-of-insert", lambda: [(rank, same) for rank in RANKS for same in (True, False)], vectors=True)
def element_of_insert(rank: int, same: bool) -> Statement:
    """After an element is inserted, that place holds it and every other holds what it did."""
    x, value = tensor("x", sizes("n", rank)), scalar("value")
    written, taken = sizes("a", rank, None), sizes("b", rank, None)
    hit, again = equal(written, taken), extract(insert(value, x, written), taken)
    return Statement(again, value, hit) if same else Statement(again, extract(x, taken), ix.negate(hit))


@element_of_insert.forward(pattern(EXTRACT, {0: INSERT}))
def forward_element(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    store = term.args[0]
    yield from (Suggestion((store.ndim, True)), Suggestion((store.ndim, False), unless=still_viewed(store, context)))


RULES = [
    *(slice_of_slice, whole_slice, whole_insert, insert_of_slice, insert_of_insert, insert_through_slice),
    *(overwritten_insert, slice_of_inserted, slice_within_insert, slice_beside_insert, slice_of_empty, slice_of_splat),
    *(slice_of_fill, slice_of_cast, cast_of_slice, slice_of_concat, element_of_slice, element_of_insert),
]
