"""Folding slices into vector transfers and taking them out again, and transfers that meet one another."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.shapes import CAST, cast
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT_SLICE, Window, extract_slice, insert_slice, window
from eqsat_tensor.ops.transfers import READ, WRITE, Mask, Transfer, read, write
from eqsat_tensor.programs.rule import Params, RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.patterns import RANKS, any_window, scalar, sizes, tensor
from eqsat_tensor.rules.slices import Axes, compose
from eqsat_tensor.rules.windows import (
    COMMON_FORMS,
    Form,
    disjoint,
    ends_long_chain,
    equal,
    form_of,
    is_parallel_insert,
    may_differ,
    plain_form,
    touched,
)

FILLER = scalar("filler")
_WHOLE_FORMS = [(form,) for form in COMMON_FORMS if form.is_whole]


def _forms() -> list[tuple[Form]]:
    return [(form,) for form in COMMON_FORMS]


def _form(term: Term) -> tuple[Form]:
    return (form_of(term),)


def _sliced_forms() -> list[tuple[Form, Axes]]:
    reduced = [(plain_form(2), (0,)), (plain_form(2), (1,)), (plain_form(1), (0,)), (plain_form(2, 1), (0,))]
    return [*((form, ()) for form in (*COMMON_FORMS, plain_form(2, mask="any"))), *reduced]


def _lifted(where: Transfer, part: Window, whole: tuple[Size, ...]) -> tuple[Transfer, Cond]:
    """A transfer on a slice as one on the whole, and when the two have the same live lanes in the same places."""
    indices = compose(part, window(where.indices, [1] * len(where.indices))).offsets
    axes = tuple(None if axis is None else part.kept[axis] for axis in where.axes)
    alike = []
    for own, axis, lanes, in_bounds in zip(where.axes, axes, where.shape, where.in_bounds):
        if own is not None and axis is not None:
            dense, size = part.strides[axis] == 1, part.sizes[axis]
            fits = (where.indices[own] >= 0) & (where.indices[own] + lanes <= size)
            same_end = part.offsets[axis] + size == whole[axis]
            alike.append(dense | (lanes == 1) if in_bounds else dense & (fits | same_end))
    return where._replace(indices=indices, axes=axes), ix.all_of(alike)


def _on_slice(form: Form, dropped: Axes) -> tuple[Term, Window, Transfer, Term | None]:
    rank = form.rank + len(dropped)
    return tensor("x", sizes("n", rank)), any_window("a", rank, dropped), *form.pattern()


def _vector(where: Transfer, name: str = "v") -> Term:
    return tensor(name, where.shape, kind="vector")


@schema("read-of-slice", _sliced_forms)
def read_of_slice(form: Form, dropped: Axes) -> Statement:
    """A read of a slice reads the whole. Its axes must be dense; one that it may pass must end with the whole."""
    x, part, where, mask = _on_slice(form, dropped)
    lifted, alike = _lifted(where, part, x.shape)
    return Statement(read(extract_slice(x, part), where, FILLER, mask), read(x, lifted, FILLER, mask), alike)


fold_read = read_of_slice.matching(
    pattern(READ, {0: EXTRACT_SLICE}), params=lambda term: (form_of(term), term.args[0].attrs.dropped)
)


@schema("write-through-slice", _sliced_forms)
def write_through_slice(form: Form, dropped: Axes) -> Statement:
    """A write into a slice that is then put back writes into the whole."""
    x, part, where, mask = _on_slice(form, dropped)
    lifted, alike = _lifted(where, part, x.shape)
    through = insert_slice(write(_vector(where), extract_slice(x, part), where, mask), x, part)
    return Statement(through, write(_vector(where), x, lifted, mask), alike)


@write_through_slice.forward(pattern(INSERT_SLICE, {0: pattern(WRITE, {1: EXTRACT_SLICE})}))
def fold_write_through(term: Term[Window], _: RuleContext) -> Iterator[Suggestion]:
    yield Suggestion((form_of(term.args[0]), term.attrs.dropped), unless=((is_parallel_insert, term),))


def _covers(where: Transfer, whole: tuple[Size, ...], mask: Term | None) -> Cond:
    return equal(touched(where, whole, mask).sizes, whole)


@schema("insert-of-write", lambda: [each for each in _sliced_forms() if each[0].mask != "any"])
def insert_of_write(form: Form, dropped: Axes) -> Statement:
    """A write that covers the tensor that is then inserted writes into the insert's destination."""
    x, part, where, mask = _on_slice(form, dropped)
    small = tensor("small", sizes("m", form.rank))
    lifted, alike = _lifted(where, part, x.shape)
    through = insert_slice(write(_vector(where), small, where, mask), x, part)
    return Statement(through, write(_vector(where), x, lifted, mask), alike & _covers(where, small.shape, mask))


@insert_of_write.forward(pattern(INSERT_SLICE, {0: WRITE}))
def fold_covering_write(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if (form := form_of(term.args[0])).mask != "any":
        yield Suggestion((form, term.attrs.dropped), unless=((is_parallel_insert, term),))


def _own_slice(form: Form) -> tuple[Term, Transfer, Window, Transfer, Cond]:
    x, (where, _) = tensor("x", sizes("n", form.rank)), form.pattern()
    filled = ix.all_of(lanes >= 1 for lanes in where.shape)
    return x, where, touched(where, x.shape, None), where._replace(indices=(0,) * form.rank), filled


def _split(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    whole = term.args[term.op is WRITE].shape
    if form_of(term).is_whole:
        yield Suggestion(_form(term), when=may_differ(touched(term.attrs, whole, None).sizes, whole))


@schema("read-of-window", lambda: _WHOLE_FORMS)
def read_of_window(form: Form) -> Statement:
    """A read is a slice of just what it reads, and a read of that."""
    x, where, part, corner, filled = _own_slice(form)
    return Statement(read(extract_slice(x, part), corner, FILLER), read(x, where, FILLER), filled)


split_read = read_of_window.backward(READ, grows=True)(_split)


@schema("write-of-window", lambda: _WHOLE_FORMS)
def write_of_window(form: Form) -> Statement:
    """A write is a slice of just what it writes, a write of that, and an insert."""
    x, where, part, corner, filled = _own_slice(form)
    through = insert_slice(write(_vector(where), extract_slice(x, part), corner), x, part)
    return Statement(through, write(_vector(where), x, where), filled)


split_write = write_of_window.backward(WRITE, grows=True)(_split)


def _fitting(where: Transfer, whole: tuple[Size, ...], lanes: Axes) -> Cond:
    axes = ((where.axes[lane], where.shape[lane]) for lane in lanes)
    return ix.all_of(axis is None or where.indices[axis] + count <= whole[axis] for axis, count in axes)


def _loose_forms() -> Iterator[Params]:
    for rank, lanes in ((1, (0,)), (2, (0, 1)), (2, (0,)), (2, (1,)), (3, (2,)), (4, (3,))):
        yield from ((plain_form(rank, in_bounds=False), lanes, writes) for writes in (False, True))


@schema("in-bounds", _loose_forms)
def in_bounds(form: Form, lanes: Axes, writes: bool) -> Statement:
    """A transfer that cannot pass the end of an axis says so."""
    x, (where, mask) = tensor("x", sizes("n", form.rank)), form.pattern()
    tight = where._replace(in_bounds=tuple(flag or lane in lanes for lane, flag in enumerate(form.in_bounds)))
    old, new = (write(_vector(where), x, w, mask) if writes else read(x, w, FILLER, mask) for w in (where, tight))
    return Statement(old, new, _fitting(where, x.shape, lanes))


@in_bounds.forward(READ, WRITE, sees=Sees.SIZES)
def mark_in_bounds(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    where, whole = term.attrs, term.args[term.op is WRITE].shape
    loose = (lane for lane, flag in enumerate(where.in_bounds) if not flag)
    if lanes := tuple(lane for lane in loose if context.holds(_fitting(where, whole, (lane,)), term.scope)):
        yield Suggestion((form_of(term), lanes, term.op is WRITE))


@schema("full-mask", lambda: [(plain_form(rank, mask="limits"), writes) for rank in RANKS for writes in (False, True)])
def full_mask(form: Form, writes: bool) -> Statement:
    """A mask that turns no lane off is dropped."""
    x, (where, mask) = tensor("x", sizes("n", form.rank)), form.pattern()
    old, new = (write(_vector(where), x, where, m) if writes else read(x, where, FILLER, m) for m in (mask, None))
    assert mask is not None
    return Statement(old, new, _is_full(mask))


def _is_full(mask: Term[Mask]) -> Cond:
    return ix.all_of(limit >= lanes for limit, lanes in zip(mask.attrs.limits, mask.shape))


@full_mask.forward(READ, WRITE)
def drop_full_mask(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if (form := form_of(term)).mask == "limits":
        yield Suggestion((form, term.op is WRITE))


@schema("read-of-cast", _forms)
def read_of_cast(form: Form) -> Statement:
    """A read needs no cast before it."""
    x, (where, mask) = tensor("x", sizes("n", form.rank)), form.pattern()
    return Statement(read(cast(x, sizes("m", form.rank)), where, FILLER, mask), read(x, where, FILLER, mask))


read_past_cast = read_of_cast.matching(pattern(READ, {0: CAST}), params=_form)


@schema("read-back", lambda: _WHOLE_FORMS)
def read_back(form: Form) -> Statement:
    """Reading what was just written, along the same axes, gives the vector."""
    x, (where, _) = tensor("x", sizes("n", form.rank)), form.pattern()
    return Statement(read(write(_vector(where), x, where), where, FILLER), _vector(where))


@read_back.forward(pattern(READ, {0: WRITE}))
def forward_vector(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if form_of(term).is_whole:
        yield Suggestion(_form(term))


def _footprint(where: Transfer) -> Window:
    rank = len(where.indices)
    return touched(where._replace(in_bounds=(True,) * len(where.shape)), (0,) * rank, None)


@schema("read-beside-write", lambda: [(form, form) for (form,) in _WHOLE_FORMS])
def read_beside_write(first: Form, second: Form) -> Statement:
    """A read that a write does not touch reads the old tensor."""
    x = tensor("x", sizes("n", first.rank))
    (written, write_mask), (taken, mask) = first.pattern("a_"), second.pattern("b_")
    later = read(write(_vector(written), x, written, write_mask), taken, FILLER, mask)
    return Statement(later, read(x, taken, FILLER, mask), disjoint(_footprint(written), _footprint(taken)))


@read_beside_write.forward(pattern(READ, {0: WRITE}))
def read_old_tensor(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if (written := term.args[0]).scope is term.scope:
        yield Suggestion((form_of(written), form_of(term)), unless=((ends_long_chain, written),))


@schema("write-back", _forms)
def write_back(form: Form) -> Statement:
    """Writing back what was just read changes nothing."""
    x, (where, mask) = tensor("x", sizes("n", form.rank)), form.pattern()
    return Statement(write(read(x, where, FILLER, mask), x, where, mask), x)


@schema("copy-by-transfers", lambda: [each for each in _forms() if len(each[0].axes) == each[0].rank])
def copy_by_transfers(form: Form) -> Statement:
    """Reading a whole tensor and writing it over one of the same shape gives the first."""
    x, (where, mask) = tensor("x", sizes("n", form.rank)), form.pattern()
    copied = write(read(x, where, FILLER, mask), tensor("target", x.shape), where, mask)
    return Statement(copied, x, _covers(where, x.shape, mask))


drop_write_back = write_back.matching(pattern(WRITE, {0: READ}), params=_form)


@copy_by_transfers.forward(pattern(WRITE, {0: READ}))
def drop_transfer_copy(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if form_of(term).mask != "any":
        yield Suggestion(_form(term))


@schema("overwritten-write", _forms)
def overwritten_write(form: Form) -> Statement:
    """Of two writes to the same lanes, only the later counts."""
    x, (where, mask) = tensor("x", sizes("n", form.rank)), form.pattern()
    twice = write(_vector(where), write(_vector(where, "old"), x, where, mask), where, mask)
    return Statement(twice, write(_vector(where), x, where, mask))


drop_overwritten_write = overwritten_write.matching(pattern(WRITE, {1: WRITE}), params=_form)


RULES = [
    *(read_of_slice, write_through_slice, insert_of_write, read_of_window, write_of_window, in_bounds, full_mask),
    *(read_of_cast, read_back, read_beside_write, write_back, copy_by_transfers, overwritten_write),
]
