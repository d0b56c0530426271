"""Peeling and joining loops. The body and the carried value are unknown, so these hold for tensors and memory alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.control import LOOP, loop
from eqsat_tensor.ir.holes import hole
from eqsat_tensor.ir.leaves import input_
from eqsat_tensor.ir.rule import Statement, Use, schema
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.rules.patterns import ANYTHING, RANKS, sizes

INITIAL = input_("initial", ANYTHING)


def any_ranges(rank: int) -> list[Range]:
    return list(map(Range, sizes("start", rank, None), sizes("stop", rank, None), sizes("step", rank, None)))


def any_loop(ranges: Sequence[Range], initial: Term, kind: str) -> Term:
    return loop(ranges, initial, lambda *given: hole("body", ANYTHING, given[-1], indices=given[:-1]), kind)


def _each_axis() -> list[tuple[str, int, int]]:
    return [("for", 1, 0), *(("forall", rank, axis) for rank in RANKS for axis in range(rank))]


@schema("peel", _each_axis)
def peel(kind: str, rank: int, axis: int) -> Statement:
    """A loop, or one dimension of a `forall`, becomes its whole steps and then the remainder."""
    ranges = any_ranges(rank)
    start, stop, step = ranges[axis]
    split = stop - (ix.maximum(stop, start) - start) % step
    whole, rest = (
        [*ranges[:axis], part, *ranges[axis + 1 :]] for part in (Range(start, split, step), Range(split, stop, step))
    )
    return Statement(any_loop(ranges, INITIAL, kind), any_loop(rest, any_loop(whole, INITIAL, kind), kind))


@peel.forward(LOOP, grows=True)
def peel_remainder(term: Term, context: Any) -> Iterator[Use]:
    scope = term.attrs.scope
    for axis, (start, stop, step) in enumerate(scope.ranges):
        divides, short = (stop - start) % step == 0, stop - start < step
        if step != 1 and not context.holds(divides | short, term.scope):
            yield Use((scope.kind, len(scope.ranges), axis))


@schema("one-trip", lambda: [("for", 1), *(("forall", rank) for rank in RANKS)])
def one_trip(kind: str, rank: int) -> Statement:
    """A loop that runs once is its body."""
    ranges = any_ranges(rank)
    once = ix.all_of((start < stop) & (stop <= start + step) for start, stop, step in ranges)
    body = hole("body", ANYTHING, INITIAL, indices=[start for start, _, _ in ranges])
    return Statement(any_loop(ranges, INITIAL, kind), body, once)


@one_trip.forward(LOOP)
def inline_one_trip(term: Term, _: Any) -> Iterator[Use]:
    scope = term.attrs.scope
    if all(ix.bounds(each.trips)[0] <= 1 for each in scope.ranges):
        yield Use((scope.kind, len(scope.ranges)))


@schema("no-trip", _each_axis)
def no_trip(kind: str, rank: int, axis: int) -> Statement:
    """A loop that never runs is its initial value."""
    ranges = any_ranges(rank)
    return Statement(any_loop(ranges, INITIAL, kind), INITIAL, ranges[axis].stop <= ranges[axis].start)


@no_trip.forward(LOOP)
def drop_empty_loop(term: Term, _: Any) -> Iterator[Use]:
    scope = term.attrs.scope
    for axis, each in enumerate(scope.ranges):
        if ix.bounds(each.trips)[0] <= 0:
            yield Use((scope.kind, len(scope.ranges), axis))


RULES = [peel, one_trip, no_trip]
