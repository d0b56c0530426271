"""Joining two adjacent loops. Peeling has simplified each body under its own range, so the general one is rebuilt.

Only `for` loops join here: a second `forall` may read what the first wrote. Tiled ones join as tiles, in untiling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Index
from eqsat_tensor.ir.scope import Range, Scope, inside
from eqsat_tensor.ir.term import Term, make
from eqsat_tensor.ir.types import INDEX
from eqsat_tensor.ops.control import GET, LOOP, Loop
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE, as_size, index_value
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import RuleContext, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.peeling import INITIAL, any_loop, any_ranges, peel


def _are_sizes(terms: Sequence[Term]) -> bool:
    return all(term.op in (CONSTANT, INDEX_VALUE) and term.type == INDEX for term in terms)


class _Merger(Rebuilder):
    """Rebuilds one body so that each of its sizes becomes its partner's where `early` does not hold."""

    def __init__(self, scope: Scope, partners: dict[Term, Term], early: Cond, context: RuleContext) -> None:
        super().__init__(scope, scope)
        self.partners, self.early, self.context = partners, early, context

    def merged(self, first: Any, second: Any) -> Any:
        if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
            return tuple.__new__(type(first), map(self.merged, first, second))
        if first is second or not {type(first), type(second)} <= {int, Index}:  # a flag is no size
            return first
        either = ix.select(self.early, first, second)
        plainer = (first, second, ix.minimum(first, second), ix.maximum(first, second)) if first != second else ()
        return next((size for size in plainer if self.context.holds(size == either, self.source)), either)

    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        partner, operands = self.partners.get(old, old), list(args)
        for number, pair in enumerate(zip(old.args, partner.args)):
            if pair[0] is not pair[1] and _are_sizes(pair):
                with inside(scope):
                    operands[number] = index_value(self.merged(*map(as_size, pair)))
        attrs = attrs if old.op is GET else self.merged(attrs, partner.attrs)  # an item's number is no size
        return super().build(old, tuple(operands), attrs, scope)


def _common_loop(first: Term[Loop], second: Term[Loop], context: RuleContext) -> Term | None:
    """A loop over both ranges, whose body differs from either's only in sizes that the range decides."""
    (early,), (late,) = first.attrs.scope.ranges, second.attrs.scope.ranges
    scope = second.scope.loop((late._replace(start=early.start),))
    try:
        bodies = [Rebuilder(each.attrs.scope, scope)(each.args[1]) for each in (first, second)]
        partners, pending = {}, [(bodies[0], bodies[1])]
        for mine, theirs in pending:
            if mine is not theirs and mine not in partners and not _are_sizes((mine, theirs)):
                if mine.op is not theirs.op or len(mine.args) != len(theirs.args):
                    return None
                partners[mine] = theirs
                pending += zip(mine.args, theirs.args)
        body = _Merger(scope, partners, scope.variables[0] < late.start, context)(bodies[0])
        return make(LOOP, (first.args[0], body), first.attrs._replace(scope=scope), scope=second.scope)
    except ShapeError:
        return None


@schema("join-loops", lambda: [(False,), (True,)])
def join_loops(remainder: bool) -> Statement:
    """A loop that starts at the step where another stopped, with the same body, goes on as part of that one. The
    `remainder` that peeling leaves does so whatever the bounds are."""
    if remainder:
        return peel.statement(("for", 1, 0))
    ((start, stop, step),) = any_ranges(1)
    split = start + ix.symbol("trips") * step
    both = any_loop([Range(split, stop, step)], any_loop([Range(start, split, step)], INITIAL, "for"), "for")
    return Statement(any_loop([Range(start, stop, step)], INITIAL, "for"), both, split <= stop)


@join_loops.backward(pattern(LOOP, {0: LOOP}), grows=True)
def join(term: Term[Loop], context: RuleContext) -> Iterator[Suggestion]:
    first = term.args[0]
    a, b = first.attrs.scope, term.attrs.scope
    if a.kind == b.kind == "for" and a.parent is b.parent and first.notes == term.notes and not context.shared(first):
        (start, split, step), late = a.ranges[0], b.ranges[0]
        meets = context.holds((split == late.start) & (step == late.step), term.scope)
        if meets and (model := _common_loop(first, term, context)) is not None:
            yield Suggestion((True,), {"body": model})
            yield Suggestion((False,), {"body": model, "trips": (split - start) // step})


RULES = [join_loops]
