"""Applies one rule to one term: to build a right side in Python, or on a generic term to make an egglog rule."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.instantiation import Instantiator, Simplifier
from eqsat_tensor.egraph.matching import Match, Mismatch
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ops.leaves import Literal
from eqsat_tensor.programs.analysis import Analysis, Definitions, definition_of
from eqsat_tensor.programs.bodies import WrittenBodies
from eqsat_tensor.programs.bounds import Bounds
from eqsat_tensor.programs.guards import has_elements
from eqsat_tensor.programs.rule import (
    BIT_EXACT,
    REALS,
    REORDERED,
    Cutter,
    Direction,
    Lemma,
    Statement,
    Suggestion,
    fits,
)
from eqsat_tensor.programs.undefined import Undefined, computes, exposed
from eqsat_tensor.prove import conditions, store
from eqsat_tensor.prove.rules import is_proved
from eqsat_tensor.targets import Target

_LONGEST_CASCADE = 120


@dataclass
class Tally:
    matches: int = 0
    fired: int = 0
    pruned: int = 0
    seconds: float = 0.0
    failures: Counter[str] = field(default_factory=Counter)


def may_refine(direction: Direction, statement: Statement) -> bool:
    """Whether the right side may define elements that the left leaves undefined, so that it can only stand for it."""
    return direction.rule.assumed or computes(statement)


class Rewriter:
    """It is also the `RuleContext` that directions consult."""

    def __init__(
        self, target: Target, over: str = REORDERED, tile: tuple[Size, ...] | None = None, edges: str | None = None
    ) -> None:
        self.target, self.over, self.tile, self.edges = target, over, tile, edges
        self.exact = over == BIT_EXACT
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.shared: Callable[[Term], bool] = lambda _: False
        self.users: Callable[[Term], Sequence[Term]] = lambda _: ()
        self.bodies = WrittenBodies()
        self.allowed: Callable[[Direction], bool] = lambda _: True
        self.unrolling: Cutter | None = None
        self.last_failure = ""
        self.undefined = Undefined()
        self.refinements = 0  # how many rewrites may have given values to elements that were undefined
        self._steps: list[Step] = []
        self._frame = Frame()
        self._literals: dict[Literal, Bounds] = {}

    def holds(self, condition: Cond, scope: Scope) -> bool:
        return conditions.implies(scope.facts, condition)

    def upper_bound(self, size: Size, scope: Scope) -> int | None:
        return conditions.upper_bound(size, scope.facts)

    def takes_reals(self, statement: Statement) -> bool:
        """Whether a statement's guards on values need hold only of real numbers, which are never rounded."""
        return REALS in (self.over, statement.over)

    def analysis(self, definitions: Definitions, reals: bool, assumed: Cond = True) -> Analysis:
        """Of values whose sizes are `assumed` to meet a condition."""

        def holds(condition: Cond, scope: Scope) -> bool:
            return conditions.implies([*scope.facts, *ix.conjuncts(assumed)], condition)

        return Analysis(definitions, reals, holds, self._literals)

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

    def apply(self, direction: Direction, term: Term, suggestion: Suggestion) -> Term | None:
        """The rewritten term, if the statement matches, is proved, and its guards hold. It may be of an outer scope."""
        if not self.allowed(direction):
            self.last_failure = f"the rule {direction.name} is not among the chosen rules"
            return None
        tally, start = self.tallies[direction.name], time.perf_counter()
        try:
            outcome = self._attempt(direction, direction.statement(suggestion.params), term, suggestion)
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

    def unify(self, direction: Direction, term: Term, suggestion: Suggestion, generic: bool = False) -> Match:
        """Raises `Mismatch`, or gives a match whose conditions include the statement's guard and the suggestion's."""
        statement = direction.statement(suggestion.params)
        match = Match(statement.lhs, term, suggestion.given, direction.rule.vectors, generic)
        guard = ix.substitute(statement.when, match.leaf)
        for atom in statement.symbols:
            match.leaf(atom)
        wanted = (*match.conditions, (guard, term.scope), (suggestion.when, term.scope))
        match.conditions = [(part, scope) for condition, scope in wanted for part in ix.conjuncts(condition)]
        return match

    def refusal(self, direction: Direction, statement: Statement, match: Match) -> str | None:
        """Why a statement may not be used on these ops, whatever their sizes."""
        if self.exact and statement.over != BIT_EXACT:
            return "it changes rounding, and exact results were asked for"
        if direction.rule.needs_reals and self.over != REALS:
            return f"it needs over={REALS!r}"
        scalars = Instantiator(match, ROOT)
        for lemma in statement.lemmas:
            if not self.lemma_holds(Lemma(scalars(lemma.lhs), None if lemma.rhs is None else scalars(lemma.rhs))):
                return "no filler is proved neutral and free of undefined behaviour"
        return None if direction.rule.assumed or is_proved(statement) else "z3 could not prove this instance"

    def _attempt(self, direction: Direction, statement: Statement, term: Term, suggestion: Suggestion) -> Term | str:
        match = self.unify(direction, term, suggestion)
        if marks := [mark.__doc__ for mark, part in suggestion.unless if mark(part, self)]:
            return f"it would not pay: {marks[0]}"
        if marks := [mark.__doc__ for mark, part in suggestion.provided if not mark(part, self)]:
            return f"it would pay only if {marks[0]}"
        if not all(map(self._frame.is_constant, suggestion.constants)):
            return "it would not pay: an operand is not a constant"
        facts = match.facts if match.conditions else []
        for goal, scope in match.conditions:
            if not conditions.implies([*scope.facts, *facts], goal):
                return "its guard is false" if goal is False else f"cannot prove {goal}"
        for guard in statement.guards:
            assumed = guard.reader is None or has_elements(match.terms[guard.reader])
            analysis = self.analysis(definition_of, self.takes_reals(statement), assumed)
            if not analysis.is_true(Instantiator(match)(guard.test)):
                return f"what is known of the values does not show that {guard}"
        if any(match.terms.get(variable, term) in self.undefined for variable in exposed(statement)):
            return "its right side would use elements that may be undefined, which its left side can discard"
        if refusal := self.refusal(direction, statement, match):
            return refusal
        result = Instantiator(match)(statement.rhs)
        self.refinements += may_refine(direction, statement) and term in self.undefined
        self._steps.append(Step(direction.name, tuple(goal for goal, _ in match.conditions)))
        return result

    def results(self, direction: Direction, term: Term) -> Iterator[Term]:
        """What each of the direction's own suggestions makes of the term."""
        if any(fits(pattern, term) for pattern in direction.patterns):
            for suggestion in direction.suggest(term, self):
                result = self.apply(direction, term, suggestion)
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
            for op in dict.fromkeys(pattern.op for pattern in direction.patterns):
                self.by_op[op].append(direction)
        self._depth = 0

    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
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
