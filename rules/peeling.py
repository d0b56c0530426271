"""Peeling loops. The body and the carried value are unknown, so these hold for tensors and memory alike."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Condition, Index
from eqsat_tensor.ir.scope import Range, Scope, scope_of
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.control import LOOP, Loop, loop
from eqsat_tensor.ops.holes import hole
from eqsat_tensor.ops.leaves import input_
from eqsat_tensor.programs.rule import RuleContext, Statement, Suggestion, schema
from eqsat_tensor.rules.patterns import ANYTHING, RANKS, sizes

_MOST_TESTS = 8
INITIAL = input_("initial", ANYTHING)


def any_ranges(rank: int) -> list[Range]:
    return list(map(Range, sizes("start", rank, None), sizes("stop", rank, None), sizes("step", rank, None)))


def any_loop(ranges: Sequence[Range], initial: Term, kind: str) -> Term:
    return loop(ranges, initial, lambda *given: hole("body", ANYTHING, given[-1], indices=given[:-1]), kind)


def runs(ranges: Sequence[Range]) -> Cond:
    return ix.all_of(start < stop for start, stop, _ in ranges)


def loop_kinds() -> list[tuple[str, int]]:
    return [("for", 1), *(("forall", rank) for rank in RANKS)]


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
def peel_remainder(term: Term[Loop], context: RuleContext) -> Iterator[Suggestion]:
    scope = term.attrs.scope
    for axis, (start, stop, step) in enumerate(scope.ranges):
        divides, short = (stop - start) % step == 0, stop - start < step
        if step != 1 and not context.holds(divides | short, term.scope):
            yield Suggestion((scope.kind, len(scope.ranges), axis))


@schema("split-loop", _each_axis)
def split_loop(kind: str, rank: int, axis: int) -> Statement:
    """A loop, or one dimension of a `forall`, stops at one of its own steps and a second goes on from there."""
    ranges, split = any_ranges(rank), ix.symbol("split", None)
    start, stop, step = ranges[axis]
    first, rest = (
        [*ranges[:axis], part, *ranges[axis + 1 :]] for part in (Range(start, split, step), Range(split, stop, step))
    )
    on_grid = (start <= split) & (split <= stop) & ((split - start) % step == 0)
    both = any_loop(rest, any_loop(first, INITIAL, kind), kind)
    return Statement(any_loop(ranges, INITIAL, kind), both, on_grid | (split == stop))


def _tests(body: Term, scope: Scope) -> Iterator[Cond]:
    """The comparisons in a loop's body that its variables, and nothing further in, decide."""
    for term in walk([body], lambda term: term.scope.within(scope)):
        pending = list[Any](term.symbolic)
        for value in pending:
            if isinstance(value, Condition):
                yield from [value] if scope_of(value) is scope else []
            for atom, _ in ix.parts_of(value) if isinstance(value, Index) else ():
                if atom.kind in ("min", "max"):
                    pending += [atom.parts[0] <= atom.parts[1], atom.parts[0] >= atom.parts[1]]
                pending += atom.parts if atom.leaves else ()


def _decides(term: Term[Loop], region: Cond, context: RuleContext) -> bool:
    """Whether keeping to part of a loop's range would settle a `min`, a `max` or a branch in its body."""
    scope = term.attrs.scope
    for test in itertools.islice(dict.fromkeys(_tests(term.args[1], scope)), _MOST_TESTS):
        for outcome in (test, ix.negate(test)):
            if context.holds(ix.negate(region) | outcome, scope) and not context.holds(outcome, scope):
                return True
    return False


@split_loop.forward(LOOP, grows=True)
def peel_first_or_last(term: Term[Loop], context: RuleContext) -> Iterator[Suggestion]:
    """The last iteration is peeled only from a loop that counts tiles, whose step always divides."""
    scope = term.attrs.scope
    for axis, ((start, stop, step), index) in enumerate(zip(scope.ranges, scope.variables)):
        params = (scope.kind, len(scope.ranges), axis)
        if context.holds(stop <= start + step, term.scope):
            continue
        if _decides(term, index > start, context):
            yield Suggestion(params, {"split": ix.minimum(start + step, stop)})
        if step == 1 and _decides(term, index < stop - 1, context):
            yield Suggestion(params, {"split": ix.minimum(ix.maximum(start, stop - 1), stop)})


@schema("one-trip", loop_kinds)
def one_trip(kind: str, rank: int) -> Statement:
    """A loop that runs once is its body."""
    ranges = any_ranges(rank)
    once = ix.all_of((start < stop) & (stop <= start + step) for start, stop, step in ranges)
    body = hole("body", ANYTHING, INITIAL, indices=[start for start, _, _ in ranges])
    return Statement(any_loop(ranges, INITIAL, kind), body, once)


@one_trip.forward(LOOP)
def inline_one_trip(term: Term[Loop], _: RuleContext) -> Iterator[Suggestion]:
    scope = term.attrs.scope
    if all(ix.bounds(each.trips)[0] <= 1 for each in scope.ranges):
        yield Suggestion((scope.kind, len(scope.ranges)))


@schema("no-trip", _each_axis)
def no_trip(kind: str, rank: int, axis: int) -> Statement:
    """A loop that never runs is its initial value."""
    ranges = any_ranges(rank)
    return Statement(any_loop(ranges, INITIAL, kind), INITIAL, ranges[axis].stop <= ranges[axis].start)


@no_trip.forward(LOOP)
def drop_empty_loop(term: Term[Loop], _: RuleContext) -> Iterator[Suggestion]:
    scope = term.attrs.scope
    for axis, each in enumerate(scope.ranges):
        if ix.bounds(each.trips)[0] <= 0:
            yield Suggestion((scope.kind, len(scope.ranges), axis))


RULES = [peel, split_loop, one_trip, no_trip]
