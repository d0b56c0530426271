"""Unrolling a loop by a factor, and rolling it up again. The body and what it carries are unknown."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term, region_terms, remake
from eqsat_tensor.ops.control import GET, LOOP, Loop, bundle, carried_by, loop, unbundle
from eqsat_tensor.ops.holes import hole
from eqsat_tensor.programs.rule import RuleContext, Statement, Suggestion, schema
from eqsat_tensor.rules.patterns import ANYTHING
from eqsat_tensor.rules.peeling import INITIAL, any_loop, any_ranges

UNROLL_FACTORS = (2, 3)  # applied again, they give 4, 6, 8 and so on
_LONGEST_BODY = 24  # terms; the loop's own overhead is nothing beside a longer one
_MOST_GUESSES = 64
_NOT_SCALAR = ("structured", "opaque", "dpas", "load_block", "store_block", "prefetch_block")


def _repeated(start: Size, stop: Size, step: Size, factor: int) -> Term:
    def body(at: Size, value: Term) -> Term:
        for turn in range(factor):
            value = hole("body", ANYTHING, value, indices=[at + step * turn])
        return value

    return loop([Range(start, stop, step * factor)], INITIAL, body)


@schema("unroll-loop", lambda: [(factor,) for factor in UNROLL_FACTORS])
def unroll_loop(factor: int) -> Statement:
    """A loop whose length is whole groups of steps is a loop over the groups, with its body repeated."""
    ((start, stop, step),) = ranges = any_ranges(1)
    whole = (step >= 1) & ((stop <= start) | ((stop - start) % (step * factor) == 0))
    return Statement(any_loop(ranges, INITIAL, "for"), _repeated(start, stop, step, factor), whole)


@schema("unroll-loop-with-rest", lambda: [(factor,) for factor in UNROLL_FACTORS])
def unroll_with_rest(factor: int) -> Statement:
    """Any loop is a loop over whole groups of steps, with its body repeated, and then a loop over the other steps."""
    ((start, stop, step),) = ranges = any_ranges(1)
    split = stop - (ix.maximum(stop, start) - start) % (step * factor)
    rest = any_loop([Range(split, stop, step)], _repeated(start, split, step, factor), "for")
    return Statement(any_loop(ranges, INITIAL, "for"), rest)


def _is_short_and_scalar(term: Term[Loop]) -> bool:
    scope = term.attrs.scope
    body = region_terms([term.args[1]], scope) if scope.kind == "for" else []
    plain = not any(step.regions or step.op.name in _NOT_SCALAR for step in body)
    return 0 < len(body) <= _LONGEST_BODY and plain and ix.bounds(scope.ranges[0].trips)[1] >= 2


def _factors(term: Term, context: RuleContext, divide: bool) -> Iterator[Suggestion]:
    if context.target.kind != "generic" and _is_short_and_scalar(term):
        ((start, stop, step),) = term.attrs.scope.ranges
        for factor in UNROLL_FACTORS:
            if context.holds((stop - start) % (step * factor) == 0, term.scope) == divide:
                yield Suggestion((factor,))


unroll_evenly = unroll_loop.forward(LOOP, grows=True)(lambda term, context: _factors(term, context, True))
unroll_unevenly = unroll_with_rest.forward(LOOP, grows=True)(lambda term, context: _factors(term, context, False))


def _work(results: Sequence[Term], carried: Term) -> list[Term]:
    """The steps toward `results` that depend on the carried value."""
    following, steps = {carried}, []
    for step in region_terms(results, carried.scope):
        if not following.isdisjoint(step.needs):
            following.add(step)
            steps += [step] * (not step.op.floats)
    return steps


def _first_turns(results: Sequence[Term], carried: Term, factor: int) -> Iterator[Sequence[Term]]:
    """Guesses at what the first turn yields: terms like the results that take their share of the work."""
    share, left = divmod(len(_work(results, carried)), factor)
    if 0 < share <= _LONGEST_BODY and not left:
        choices = []
        for result in results:
            steps = [] if result.op is GET and result.args[0] is carried else region_terms([result], carried.scope)
            alike = [step for step in steps if step.op is result.op and step.type == result.type and step is not result]
            choices.append([step for step in alike if len(_work([step], carried)) <= share] or [result])
        guesses = itertools.islice(itertools.product(*choices), _MOST_GUESSES)
        yield from (guess for guess in guesses if len(_work(guess, carried)) == share)


@unroll_loop.backward(LOOP, grows=True)
def roll_up(term: Term[Loop], _: RuleContext) -> Iterator[Suggestion]:
    scope = term.attrs.scope
    for factor in UNROLL_FACTORS if scope.kind == "for" else ():
        if ix.divisor(scope.ranges[0].step) % factor == 0:
            for turn in _first_turns(unbundle(term.args[1]), carried_by(term), factor):
                yield Suggestion((factor,), {"body": remake(term, [term.args[0], bundle(turn)])})


RULES = [unroll_loop, unroll_with_rest]
