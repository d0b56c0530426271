"""Applies one rule to one term. Every rewrite, in the e-graph or in a recipe, goes through `Rewriter.apply`."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.rule import ANY, BITS, Direction, Lemma, Shape, Statement, Use
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Op, Term, make
from eqsat_tensor.ir.undefined import Undefined, computes, exposed
from eqsat_tensor.prove import conditions, store
from eqsat_tensor.saturate.instantiation import Instantiator, Simplifier
from eqsat_tensor.saturate.matching import Match, Mismatch
from eqsat_tensor.targets import Target

_LONGEST_CASCADE = 120


class Step(NamedTuple):
    """One use of a rule, with the conditions that were proved for it. It `refines` if it may have given values to
    elements that were undefined, so that the result can stand for the matched term but not the other way round."""

    rule: str
    conditions: tuple[Cond, ...] = ()
    refines: bool = False


@dataclass
class Tally:
    matches: int = 0
    fired: int = 0
    pruned: int = 0
    seconds: float = 0.0
    failures: Counter[str] = field(default_factory=Counter)


def fits(shape: Shape, term: Term) -> bool:
    return term.op is shape.op and all(
        any(fits(below, arg) for arg in (term.args if at == ANY else term.args[at : at + 1]))
        for at, below in shape.operands
    )


class Rewriter:
    """Also what a rule's `suggest` function may consult: the target, the pins, and the facts of a scope.

    `shared(term)` says whether something other than the op being rewritten is known to use a term.
    """

    def __init__(
        self, target: Target, exact: bool = False, tile: tuple[Size, ...] | None = None, edges: str | None = None
    ) -> None:
        self.target, self.exact, self.tile, self.edges = target, exact, tile, edges
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.shared: Callable[[Term], bool] = lambda _: False
        self.allowed: Callable[[Direction], bool] = lambda _: True
        self.unrolling: Any = None  # the user's `rules.native.Unrolling`, if there is one
        self.last_failure = ""
        self.undefined = Undefined()
        self.has_refined = False
        self._steps: list[Step] = []

    def holds(self, condition: Cond, scope: Scope) -> bool:
        return conditions.implies(scope.facts, condition)

    def upper_bound(self, size: Size, scope: Scope) -> int | None:
        return conditions.upper_bound(size, scope.facts)

    def lemma_holds(self, lemma: Lemma) -> bool:
        return lemma.lhs is lemma.rhs or store.lemma_holds(lemma, signed_zeros=self.exact)

    @contextmanager
    def recording(self) -> Iterator[list[Step]]:
        """Collects the steps taken in the block."""
        outer, self._steps = self._steps, []
        try:
            yield self._steps
        finally:
            self._steps = outer

    def record(self, steps: Iterable[Step]) -> None:
        self._steps += steps

    def apply(self, direction: Direction, term: Term, use: Use) -> Term | None:
        """The rewritten term, if the statement matches, is proved, and its guards hold. It may be of an outer scope."""
        if not self.allowed(direction):
            self.last_failure = f"the rule {direction.name} is not among the chosen rules"
            return None
        tally, start = self.tallies[direction.name], time.perf_counter()
        try:
            outcome = self._attempt(direction, direction.statement(use.params), term, use)
        except (Mismatch, ShapeError):
            self.last_failure = f"{direction.name} does not match"
            return None
        finally:
            tally.seconds += time.perf_counter() - start
        tally.matches += 1
        if isinstance(outcome, str):
            tally.failures[outcome] += 1
            self.last_failure = f"{direction.name}: {outcome}"
            return None
        tally.fired += 1
        return outcome

    def _attempt(self, direction: Direction, statement: Statement, term: Term, use: Use) -> Term | str:
        if self.exact and statement.over != BITS:
            return "it changes rounding, and exact results were asked for"
        match = Match(statement.lhs, term, use.given, direction.rule.vectors)
        guard = ix.substitute(statement.when, match.leaf)
        for atom in statement.symbols:
            match.leaf(atom)
        goals = [
            (part, scope) for cond, scope in (*match.conditions, (guard, term.scope)) for part in ix.conjuncts(cond)
        ]
        facts = match.facts if goals else []
        for goal, scope in goals:
            if not conditions.implies([*scope.facts, *facts], goal):
                return "its guard is false" if goal is False else f"cannot prove {goal}"
        if any(match.terms.get(variable, term) in self.undefined for variable in exposed(statement)):
            return "its right side would use elements that may be undefined, which its left side can discard"
        scalars = Instantiator(match, ROOT)
        for lemma in statement.lemmas:
            if not self.lemma_holds(Lemma(scalars(lemma.lhs), None if lemma.rhs is None else scalars(lemma.rhs))):
                return "no filler is proved neutral and free of undefined behaviour"
        if not direction.rule.assumed and not store.is_proved(statement):
            return "z3 could not prove this instance"
        result = Instantiator(match)(statement.rhs)
        refines = (direction.rule.assumed or computes(statement)) and term in self.undefined
        self.has_refined |= refines
        self._steps.append(Step(direction.name, tuple(goal for goal, _ in goals), refines))
        return result

    def results(self, direction: Direction, term: Term) -> Iterator[Term]:
        """What each of the direction's own suggestions makes of the term."""
        if any(fits(shape, term) for shape in direction.shapes):
            for use in direction.suggest(term, self):
                result = self.apply(direction, term, use)
                if result is not None and result is not term:
                    yield result

    def first(self, direction: Direction, term: Term) -> Term | None:
        return next(self.results(direction, term), None)

    def normalize(self, term: Term, directions: Sequence[Direction], scope: Scope = ROOT) -> Term:
        """Applies directions that do not undo one another wherever they fire in `scope` or deeper, leaves first."""
        return Normalizer(self, directions, scope)(term)


class Normalizer(Simplifier):
    def __init__(self, rewriter: Rewriter, directions: Sequence[Direction], scope: Scope = ROOT) -> None:
        super().__init__(scope, scope)
        self.rewriter = rewriter
        self.by_op: dict[Op, list[Direction]] = defaultdict(list)
        for direction in directions:
            for op in dict.fromkeys(shape.op for shape in direction.shapes):
                self.by_op[op].append(direction)
        self._depth = 0

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if term is not old and term in self.terms:
            return self.terms[term]
        for direction in self.by_op.get(term.op, ()) if self._depth < _LONGEST_CASCADE else ():
            result = self.rewrite(direction, old, term)
            if result is not None:
                self._depth += 1
                try:
                    self.terms[term] = term  # so that a result that mentions the term does not loop
                    self.terms[term] = self(result)
                    return self.terms[term]
                finally:
                    self._depth -= 1
        self.terms[term] = term
        return term

    def rewrite(self, direction: Direction, old: Term, term: Term) -> Term | None:
        return self.rewriter.first(direction, term)


WITHIN = Op("within", lambda _, value: value.type, lambda _, value: value)


def within(value: Term, scope: Scope) -> Term:
    """`value` as a member of an e-class of `scope`, so that what holds only there never leaks out."""
    return value if value.scope is scope else make(WITHIN, (value,), scope=scope)


def in_place_of(value: Term, known: Term, number: int) -> Term:
    """`value` as a member of the e-class of `known` alone, whose `number` keeps it from every other such member."""
    return make(WITHIN, (value,), (number,), scope=known.scope)
