"""A vector as two halves put together: the form that unrolling leaves, and the slices that cancel against it.

Halving keeps an unrolled value a balanced tree, so that a slice finds its tile in logarithmically many steps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.holes import splat
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, empty
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT_SLICE, Window, extract_slice, insert_slice, window
from eqsat_tensor.programs.rule import RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.patterns import RANKS, any_window, scalar, sizes, tensor

Item = TypeVar("Item")
# The lengths of the two halves. An unrolling is given the first.
FIRST, SECOND = ix.symbol("first", 1), ix.symbol("second", 1)
JOINED = pattern(INSERT_SLICE, {1: pattern(INSERT_SLICE, {1: EMPTY})})


def put(items: Sequence[Item], axis: int, item: Item) -> tuple[Item, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def each_axis() -> list[tuple[int, int]]:
    return [(rank, axis) for rank in RANKS for axis in range(rank)]


def whole_shape(rank: int, axis: int) -> tuple[Size, ...]:
    return put(list[Size](sizes("lanes", rank, 1)), axis, FIRST + SECOND)


def vector(name: str, lengths: Sequence[Size], dtype: str = "?T") -> Term:
    return tensor(name, lengths, dtype, "vector")


def half_windows(offsets: Sequence[Size], lengths: Sequence[Size], axis: int) -> tuple[Window, Window]:
    later = put(offsets, axis, offsets[axis] + FIRST)
    return window(offsets, put(lengths, axis, FIRST)), window(later, put(lengths, axis, SECOND))


def _inserted(first: Term, second: Term, into: Term, offsets: Sequence[Size], axis: int) -> Term:
    low, high = half_windows(offsets, first.shape, axis)
    return insert_slice(second, insert_slice(first, into, low), high)


def joined(first: Term, second: Term, axis: int) -> Term:
    whole = empty(Shaped("vector", put(first.shape, axis, FIRST + SECOND), first.dtype))
    return _inserted(first, second, whole, [0] * first.ndim, axis)


class SplitOperand(NamedTuple):
    whole: Term
    first: Term
    second: Term


def split_operand(
    name: str, lengths: Sequence[Size], axis: int | None, gathered: bool, dtype: str = "?T"
) -> SplitOperand:
    """An operand and its halves along `axis`. When gathering, the halves are the variables; else the whole is."""
    if axis is None:
        return SplitOperand(*[vector(name, lengths, dtype)] * 3)
    low, high = half_windows([0] * len(lengths), lengths, axis)
    if gathered:
        first, second = vector(f"{name}_first", low.sizes, dtype), vector(f"{name}_second", high.sizes, dtype)
        return SplitOperand(joined(first, second, axis), first, second)
    whole = vector(name, lengths, dtype)
    return SplitOperand(whole, extract_slice(whole, low), extract_slice(whole, high))


def directed(whole: Term, parts: Term, gathered: bool, **rest: Any) -> Statement:
    return Statement(parts, whole, **rest) if gathered else Statement(whole, parts, **rest)


def adjacent(first: Sequence[Size], lengths: Sequence[Size], second: Sequence[Size]) -> int | None:
    """The axis along which a box at the offsets `second` starts where the one at `first` ends."""
    moved = [axis for axis, (a, b) in enumerate(zip(first, second)) if a != b]
    fits = len(first) == len(second) and len(moved) == 1 and second[moved[0]] - first[moved[0]] == lengths[moved[0]]
    return moved[0] if fits else None


def is_plain(term: Term) -> bool:
    return term.kind == "vector" and not term.attrs.dropped and all(step == 1 for step in term.attrs.strides)


def _neighbours(first: Term, second: Term) -> int | None:
    if not is_plain(first) or not is_plain(second):
        return None
    axis = adjacent(first.attrs.offsets, first.attrs.sizes, second.attrs.offsets)
    return axis if axis is not None and put(first.attrs.sizes, axis, 0) == put(second.attrs.sizes, axis, 0) else None


def as_joined(term: Term) -> tuple[Term, Term, int] | None:
    """The halves of a joined vector, and their axis."""
    if term.op is not INSERT_SLICE or (below := term.args[1]).op is not INSERT_SLICE or below.args[1].op is not EMPTY:
        return None
    axis = _neighbours(below, term)
    if axis is None or term.shape != put(term.attrs.sizes, axis, below.attrs.sizes[axis] + term.attrs.sizes[axis]):
        return None
    return below.args[0], term.args[0], axis


@schema("slice-of-half", lambda: [(*place, later) for place in each_axis() for later in (False, True)])
def slice_of_half(rank: int, axis: int, later: bool) -> Statement:
    """A slice that lies within one half of a joined vector is a slice of that half."""
    value, part = split_operand("x", whole_shape(rank, axis), axis, True), any_window("part", rank, strided=False)
    taken, at = extract_slice(value.whole, part), part.offsets[axis]
    if not later:
        return Statement(taken, extract_slice(value.first, part), at + part.sizes[axis] <= FIRST)
    moved = part._replace(offsets=put(part.offsets, axis, at - FIRST))
    return Statement(taken, extract_slice(value.second, moved), at >= FIRST)


@slice_of_half.forward(pattern(EXTRACT_SLICE, {0: JOINED}))
def pick_half(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.kind == "vector":
        yield from (Suggestion((term.ndim, axis, later)) for axis in range(term.ndim) for later in (False, True))


@schema("insert-halves", each_axis)
def insert_halves(rank: int, axis: int) -> Statement:
    """Inserting a joined vector is inserting one half and then the other."""
    value, into = split_operand("x", whole_shape(rank, axis), axis, True), vector("into", sizes("n", rank))
    at = sizes("at", rank, None)
    together = insert_slice(value.whole, into, window(at, value.whole.shape))
    return Statement(together, _inserted(value.first, value.second, into, at, axis))


@insert_halves.forward(pattern(INSERT_SLICE, {0: JOINED}), grows=True, sees=Sees.SIZES)
def flatten_inserts(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if is_plain(term) and (found := as_joined(term.args[0])):
        yield Suggestion((term.ndim, found[2]))


@insert_halves.backward(
    pattern(INSERT_SLICE, {1: INSERT_SLICE}), grows=True, sees=Sees.SIZES, shows=(EMPTY, INSERT_SLICE)
)
def pair_inserts(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    """The earliest pair of a row goes first, so that the rows of all operands are joined alike."""
    below, start = term.args[1], term.args[1].args[1]
    waits = start.op is INSERT_SLICE and _neighbours(start, below) is not None
    if (axis := _neighbours(below, term)) is not None and not waits and as_joined(term) is None:
        yield Suggestion((term.ndim, axis))


@schema("join-slices", each_axis)
def join_slices(rank: int, axis: int) -> Statement:
    """Two neighbouring slices of a vector, joined, are one slice."""
    whole, lengths, at = vector("x", sizes("n", rank)), whole_shape(rank, axis), sizes("at", rank, None)
    low, high = half_windows(at, lengths, axis)
    both = joined(extract_slice(whole, low), extract_slice(whole, high), axis)
    return Statement(both, extract_slice(whole, window(at, lengths)))


@join_slices.forward(
    pattern(INSERT_SLICE, {0: EXTRACT_SLICE, 1: pattern(INSERT_SLICE, {0: EXTRACT_SLICE, 1: EMPTY})}), sees=Sees.SIZES
)
def merge_slices(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if found := as_joined(term):
        yield Suggestion((term.ndim, found[2]))


@schema("join-uniform", lambda: [(*place, defined) for place in each_axis() for defined in (True, False)])
def join_uniform(rank: int, axis: int, defined: bool) -> Statement:
    """Two vectors whose lanes are all one constant, or all undefined, join into a larger one."""
    lengths, filler = whole_shape(rank, axis), scalar("filler")
    types = [Shaped("vector", put(lengths, axis, size), "?T") for size in (FIRST, SECOND, FIRST + SECOND)]
    first, second, whole = (splat(filler, type_) if defined else empty(type_) for type_ in types)
    return Statement(joined(first, second, axis), whole)


@join_uniform.forward(
    *(pattern(INSERT_SLICE, {0: op, 1: pattern(INSERT_SLICE, {0: op, 1: EMPTY})}) for op in (CONSTANT, EMPTY)),
    sees=Sees.SIZES,
)
def merge_uniform(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if found := as_joined(term):
        yield Suggestion((term.ndim, found[2], found[0].op is CONSTANT))


RULES = [slice_of_half, insert_halves, join_slices, join_uniform]
