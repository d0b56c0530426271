"""Deciding one statement. `prove`, `check` and `optimize` all get their verdicts here."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import flatten, is_variable
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.programs.rule import BIT_EXACT, REALS, REORDERED, Statement
from eqsat_tensor.prove import induction
from eqsat_tensor.prove.refinement import Method, Refinement, attempt, common_tensors
from eqsat_tensor.prove.solver import Budget
from eqsat_tensor.prove.world import ProofWorld

if TYPE_CHECKING:
    from eqsat_tensor.prove.trials import Counterexample, Trials

_BLIND_TRIALS = 12
_SHORTCUT_EFFORT = 0.25
Keep: TypeAlias = Callable[[dict[str, str]], None]


class Decision(NamedTuple):
    """`obstacle` is empty for a proof, and `over` is then its precision, which may be stricter than was asked for.

    `vacuous`: the guards and the left side's promises can never hold together.
    """

    obstacle: str = ""
    counterexample: Counterexample | None = None
    tested: str = ""
    over: str = BIT_EXACT
    vacuous: bool = False


def _has_known_length(term: Term) -> bool:
    if term.op is STRUCTURED:
        reductions = term.attrs.maps.reductions
        return bool(reductions) and all(isinstance(extents(term)[loop], int) for loop in reductions)
    return term.op is LOOP and any(isinstance(each.trips, int) for each in term.attrs.scope.ranges)


def _sums_a_table(term: Term) -> bool:
    """Whether a reduction of known length takes its coefficients from a constant, so that each term is another."""
    has_table = any(arg.op is CONSTANT and arg.attrs.value.array.ndim for arg in term.args)
    return has_table and term.op is STRUCTURED and _has_known_length(term)


def methods(statement: Statement, first: Method) -> Iterator[Method]:
    if statement.over == REALS and any(map(_sums_a_table, walk([statement.lhs, statement.rhs]))):
        yield first._replace(unrolling=True)
    yield first
    yield first._replace(thorough=True)
    if any(map(_has_known_length, walk([statement.lhs, statement.rhs]))):
        yield first._replace(thorough=True, unrolling=True)


def _precisions(statement: Statement) -> list[Statement]:
    """What needs no reordering is shown bit for bit. Where nothing can be reordered, the two are the same claim."""
    if statement.over != REORDERED:
        return [statement]
    from eqsat_tensor.prove.tolerance import can_reorder

    return [replace(statement, over=BIT_EXACT), *[statement] * can_reorder(statement)]


class _Examination:
    """Attempts at a proof, each followed by tests of what it could not show."""

    def __init__(self, statement: Statement, effort: float, keep: Keep | None) -> None:
        self.statement, self.effort, self.keep = statement, effort, keep
        self.counterexample: Counterexample | None = None
        self.failures: list[Refinement] = []
        self._trials: Trials | None = None

    def proves(self, claim: Statement, method: Method) -> bool:
        """A failure leads to no tests, and is not recorded."""
        return not attempt(claim, method, self._keep).obstacle

    def settle(self, claim: Statement, method: Method) -> Decision | None:
        """A proof, a counterexample, or a guard that cannot hold; None if there is none of these yet."""
        outcome = attempt(claim, method, self._inspect)
        if not outcome.obstacle or outcome.vacuous or self.counterexample is not None:
            return Decision(outcome.obstacle, self.counterexample, over=claim.over, vacuous=outcome.vacuous)
        self.failures.append(outcome)
        return None

    def undecided(self) -> Decision:
        assert self._trials is not None
        telling = next((outcome for outcome in self.failures if outcome.out_of_budget), self.failures[0])
        return Decision(f"no proof: {telling.obstacle}", None, self._trials.tested())

    def _keep(self, world: ProofWorld, outcome: Refinement) -> None:
        if self.keep is not None:
            self.keep(world.solver.open_obligation() if outcome.obstacle else world.solver.obligations())

    def _inspect(self, world: ProofWorld, outcome: Refinement) -> None:
        self._keep(world, outcome)
        if outcome.obstacle and not outcome.vacuous:
            from eqsat_tensor.prove import leads, trials

            first = self._trials is None
            runner = self._trials = self._trials or trials.Trials(self.statement, max(1.0, self.effort))
            if first or world.solver.thorough:
                found = itertools.chain([] if self.statement.symbols else [leads.Lead({})], leads.find(world))
                self.counterexample = runner.search(found) or runner.search(
                    runner.random_leads(), _BLIND_TRIALS * first
                )


def decide(statement: Statement, effort: float = 1.0, keep: Keep | None = None) -> Decision:
    """Quick proofs, then a search for a counterexample, then the costlier proofs. `keep` is given SMT-LIB scripts."""
    if (parts := induction.obligations(statement)) and not any(decide(part, effort, keep).obstacle for part in parts):
        return Decision(over=statement.over)
    examination, claims, budget = _Examination(statement, effort, keep), _precisions(statement), Budget().times(effort)
    attempts = [(claim, method) for method in methods(statement, Method(budget)) for claim in claims]
    untested = attempts[: len(claims) - 1]  # no test may overrule the quick proof at the statement's own precision
    if claims[0].over == BIT_EXACT and (common := common_tensors(statement)):
        untested.insert(0, (claims[0], Method(budget.times(_SHORTCUT_EFFORT), unknown=common)))
    # A statement over unknown element types is most likely a true one that needs real multiplication: test it last.
    if any(is_variable(part.dtype) for part in flatten(statement.lhs.type)):
        untested += attempts[len(claims) - 1 :]
    for claim, method in untested:
        if examination.proves(claim, method):
            return Decision(over=claim.over)
    decisions = itertools.starmap(examination.settle, attempts[len(claims) - 1 :])
    return next(filter(None, decisions), None) or examination.undecided()


def holds(statement: Statement) -> bool:
    return not decide(statement).obstacle
