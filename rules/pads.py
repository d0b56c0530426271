"""Folding a pad into its neighbours. No pattern here matches a `nofold` pad."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.shapes import CAST, cast
from eqsat_tensor.ops.slices import EXTRACT_SLICE, PAD, Padding, Window, extract_slice, pad, window
from eqsat_tensor.ops.structured import structured
from eqsat_tensor.ops.transfers import READ, read
from eqsat_tensor.programs.rule import RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.patterns import RANKS, any_window, scalar, sizes, tensor
from eqsat_tensor.rules.slices import Axes, fill_maps
from eqsat_tensor.rules.windows import Form, contains, disjoint, form_of, is_dense, plain_form, shown


def any_pad(rank: int, name: str = "", dtype: str = "?T", positional: bool = False, source: Term | None = None) -> Term:
    """A `positional` filler is a tensor, with a value for each place."""
    source = tensor(f"{name}x", sizes(f"{name}n", rank), dtype) if source is None else source
    filler = tensor(f"{name}filler", sizes(f"{name}f", rank), dtype) if positional else scalar(f"{name}filler", dtype)
    return pad(source, sizes(f"{name}low", rank, None), sizes(f"{name}high", rank, None), filler)


def is_foldable(term: Term[Padding]) -> bool:
    return not term.attrs.nofold


def is_idle(term: Term[Padding]) -> Cond:
    """The pad adds nothing."""
    return ix.all_of(amount == 0 for amount in (*term.attrs.low, *term.attrs.high))


def _interior(term: Term[Padding]) -> Window:
    return window(term.attrs.low, term.args[0].shape)


def _is_positional(term: Term) -> bool:
    return term.args[1].kind == "tensor"


def _pads() -> list[tuple[int, bool]]:
    return [*((rank, False) for rank in RANKS), (1, True), (2, True)]


def _sliced_pads() -> list[tuple[int, bool, Axes]]:
    return [*((*each, ()) for each in _pads()), (2, False, (0,))]


@schema("idle-pad", lambda: [(*each, casts) for each in _pads() for casts in (False, True)])
def idle_pad(rank: int, positional: bool, casts: bool) -> Statement:
    """A pad whose amounts are all zero is its source, cast where the pad's sizes say more."""
    padded = any_pad(rank, positional=positional)
    return Statement(padded, cast(padded.args[0], padded.shape) if casts else padded.args[0], is_idle(padded))


@idle_pad.forward(PAD, sees=Sees.SIZES)
def drop_pad(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    if is_foldable(term) and shown(is_idle(term), term, context):
        casts = any(isinstance(new, int) and new != old for new, old in zip(term.shape, term.args[0].shape))
        yield Suggestion((term.ndim, _is_positional(term), casts))


@schema("pad-of-pad", lambda: [(rank,) for rank in RANKS])
def pad_of_pad(rank: int) -> Statement:
    """Two pads with one filler are one pad."""
    inner = any_pad(rank)
    (x, filler), low, high = inner.args, sizes("more_low", rank, None), sizes("more_high", rank, None)
    sums = ([a + b for a, b in zip(*pair)] for pair in ((inner.attrs.low, low), (inner.attrs.high, high)))
    return Statement(pad(inner, low, high, filler), pad(x, next(sums), next(sums), filler))


merge_pads = pad_of_pad.matching(pattern(PAD, {0: PAD}), params=lambda term: (term.ndim,))


@schema("slice-of-source", _sliced_pads)
def slice_of_source(rank: int, positional: bool, dropped: Axes) -> Statement:
    """A slice of a pad that takes no filler is a slice of the source."""
    padded, where = any_pad(rank, positional=positional), any_window("a", rank, dropped)
    inner = where._replace(offsets=tuple(at - low for at, low in zip(where.offsets, padded.attrs.low)))
    within = contains(_interior(padded), where)
    return Statement(extract_slice(padded, where), extract_slice(padded.args[0], inner), within)


def _params(term: Term[Window]) -> tuple[int, bool, Axes]:
    return term.args[0].ndim, _is_positional(term.args[0]), term.attrs.dropped


slice_source = slice_of_source.matching(pattern(EXTRACT_SLICE, {0: PAD}), params=_params)


@schema("slice-of-filler", _sliced_pads)
def slice_of_filler(rank: int, positional: bool, dropped: Axes) -> Statement:
    """A slice of a pad that takes nothing of the source is filler."""
    padded, where = any_pad(rank, positional=positional), any_window("a", rank, dropped)
    taken, filler = extract_slice(padded, where), padded.args[1]
    if positional:
        filled = extract_slice(filler, where)
    else:
        filled = structured(fill_maps(taken.ndim, 1), lambda item, _: item, [filler, empty(taken.type)])
    return Statement(taken, filled, disjoint(_interior(padded), where))


slice_filler = slice_of_filler.matching(pattern(EXTRACT_SLICE, {0: PAD}), params=_params)


def _clamp(value: Size, limit: Size) -> Size:
    return ix.minimum(ix.maximum(value, 0), limit)


@schema("slice-of-pad", _pads)
def slice_of_pad(rank: int, positional: bool) -> Statement:
    """A slice of a pad is a smaller pad of a slice."""
    padded, where = any_pad(rank, positional=positional), any_window("a", rank, strided=False)
    (x, filler), spans = padded.args, []
    for at, size, low, length in zip(where.offsets, where.sizes, padded.attrs.low, padded.args[0].shape):
        first, before = _clamp(at - low, length), _clamp(low - at, size)
        count = _clamp(at + size - low, length) - first
        spans.append((first, count, before, size - before - count))
    firsts, counts, lows, highs = zip(*spans)
    around = extract_slice(filler, where) if positional else filler
    return Statement(extract_slice(padded, where), pad(extract_slice(x, window(firsts, counts)), lows, highs, around))


@slice_of_pad.forward(pattern(EXTRACT_SLICE, {0: PAD}), grows=True, sees=Sees.SIZES)
def swap_slice_and_pad(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    inside, where = _interior(term.args[0]), term.attrs
    mixed = disjoint(inside, where) is not True and contains(inside, where) is not True
    if mixed and is_dense(where) and not where.dropped:
        yield Suggestion(_params(term)[:2])


@schema("cast-of-pad", _pads)
def cast_of_pad(rank: int, positional: bool) -> Statement:
    """A pad that is cast takes the cast's sizes."""
    padded, known = any_pad(rank, positional=positional), sizes("known", rank)
    x, low = padded.args[0], padded.attrs.low
    high = [size - before - own for size, before, own in zip(known, low, x.shape)]
    return Statement(cast(padded, known), pad(x, low, high, padded.args[1]))


absorb_pad_cast = cast_of_pad.matching(
    pattern(CAST, {0: PAD}), params=lambda term: (term.ndim, _is_positional(term.args[0]))
)


def _padded_reads() -> Iterator[tuple[Form, Axes]]:
    for rank, lanes in ((1, (0,)), (2, (0, 1)), (2, (0,)), (2, (1,)), (3, (2,)), (4, (3,))):
        yield from ((plain_form(rank, in_bounds=flag), lanes) for flag in (True, False))


@schema("read-of-pad", _padded_reads)
def read_of_pad(form: Form, lanes: Axes) -> Statement:
    """A read that reaches a pad's high filler, along the vector's axes `lanes`, runs past the source's end instead."""
    padded, (where, mask) = any_pad(form.rank), form.pattern()
    x, filler = padded.args
    indices = tuple(at - low for at, low in zip(where.indices, padded.attrs.low))
    flags = tuple(flag and lane not in lanes for lane, flag in enumerate(form.in_bounds))
    counts, loose = dict(zip(where.axes, where.shape)), {axis for axis, flag in zip(where.axes, flags) if not flag}
    fits = ix.all_of(
        (at >= 0) & (axis in loose or at + counts.get(axis, 1) <= size)
        for axis, (at, size) in enumerate(zip(indices, x.shape))
    )
    before = read(padded, where, scalar("unused") if form.is_whole else filler, mask)
    return Statement(before, read(x, where._replace(indices=indices, in_bounds=flags), filler, mask), fits)


@read_of_pad.forward(pattern(READ, {0: PAD}), grows=True, sees=Sees.SIZES)
def fold_pad_into_read(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    padded, where = term.args[0], term.attrs
    if is_foldable(padded) and not _is_positional(padded):
        ends = [low + size for low, size in zip(padded.attrs.low, padded.args[0].shape)]
        past = (
            axis is not None and not shown(where.indices[axis] + count <= ends[axis], term, context)
            for axis, count in zip(where.axes, where.shape)
        )
        yield Suggestion((form_of(term), tuple(lane for lane, leaves in enumerate(past) if leaves)))


RULES = [idle_pad, pad_of_pad, slice_of_source, slice_of_filler, slice_of_pad, cast_of_pad, read_of_pad]
