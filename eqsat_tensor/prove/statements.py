"""Deciding one statement: a quick proof, then a search for a counterexample, then the costlier proofs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from eqsat_tensor.ir.control import LOOP
from eqsat_tensor.ir.rule import Statement
from eqsat_tensor.ir.structured import STRUCTURED, extents
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import flatten, is_variable
from eqsat_tensor.prove.meaning import World
from eqsat_tensor.prove.refinement import Method, Outcome, attempt

if TYPE_CHECKING:
    from eqsat_tensor.prove.trials import Counterexample, Trials

_BLIND_TRIALS = 12


class Decision(NamedTuple):
    """`obstacle` is empty for a proof."""

    obstacle: str = ""
    counterexample: Counterexample | None = None
    tested: str = ""


def _has_known_length(term: Term) -> bool:
    if term.op is STRUCTURED:
        reductions = term.attrs.maps.reductions
        return bool(reductions) and all(isinstance(extents(term)[loop], int) for loop in reductions)
    return term.op is LOOP and any(isinstance(each.trips, int) for each in term.attrs.scope.ranges)


def methods(statement: Statement, first: Method) -> Iterator[Method]:
    yield first
    yield first._replace(thorough=True)
    if any(map(_has_known_length, walk([statement.lhs, statement.rhs]))):
        yield first._replace(thorough=True, unrolling=True)


def holds(statement: Statement) -> bool:
    return any(not attempt(statement, method).obstacle for method in methods(statement, Method()))


class Examination:
    """Attempts at a proof, each followed by tests of what it could not show. `keep` is given SMT-LIB scripts."""

    def __init__(
        self,
        tested: Statement,
        effort: float = 1.0,
        fills_empty: bool = False,
        keep: Callable[[dict[str, str]], None] | None = None,
    ) -> None:
        self.tested, self.effort, self.fills_empty, self.keep = tested, effort, fills_empty, keep
        self.counterexample: Counterexample | None = None
        self.outcomes: list[Outcome] = []
        self._trials: Trials | None = None

    def settles(self, statement: Statement, method: Method) -> bool:
        """Whether there is now a proof, a counterexample, or a guard that cannot hold."""
        method = method._replace(budget=method.budget.times(self.effort), fills_empty=self.fills_empty)
        self.outcomes.append(attempt(statement, method, self._inspect))
        return not self.outcomes[-1].obstacle or self.outcomes[-1].vacuous or self.counterexample is not None

    def proves(self, stronger: Statement, method: Method) -> bool:
        """Tries the tested claim, or one that implies it. A failure leads to no tests, and is not recorded."""
        outcome = attempt(stronger, method._replace(budget=method.budget.times(self.effort)), self._keep)
        self.outcomes += [outcome] * (not outcome.obstacle)
        return not outcome.obstacle

    def _keep(self, world: World, outcome: Outcome) -> None:
        if self.keep is not None:
            self.keep(world.solver.open_obligation() if outcome.obstacle else world.solver.obligations())

    def _inspect(self, world: World, outcome: Outcome) -> None:
        self._keep(world, outcome)
        if outcome.obstacle and not outcome.vacuous:
            from eqsat_tensor.prove import leads, trials

            first = self._trials is None
            runner = self._trials = self._trials or trials.Trials(self.tested, max(1.0, self.effort), self.fills_empty)
            if first or world.solver.thorough:
                found = itertools.chain([] if self.tested.symbols else [leads.Lead({})], leads.find(world))
                self.counterexample = runner.search(found) or runner.search(
                    runner.random_leads(), _BLIND_TRIALS * first
                )

    @property
    def decision(self) -> Decision:
        last = self.outcomes[-1]
        if self.counterexample is not None or not last.obstacle or last.vacuous or self._trials is None:
            return Decision(last.obstacle, self.counterexample)
        telling = next((outcome for outcome in self.outcomes if outcome.out_of_budget), self.outcomes[0])
        return Decision(f"no proof: {telling.obstacle}", None, self._trials.tested())


def decide(statement: Statement, effort: float = 1.0, keep: Callable[[dict[str, str]], None] | None = None) -> Decision:
    examination = Examination(statement, effort, keep=keep)
    ways = list(methods(statement, Method(strict_guard=True)))
    # A statement over unknown element types is most likely a true one that needs real multiplication: test it last.
    generic = any(is_variable(part.dtype) for part in flatten(statement.lhs.type))
    if not (generic and any(examination.proves(statement, method) for method in ways)):
        any(examination.settles(statement, method) for method in ways)
    return examination.decision
