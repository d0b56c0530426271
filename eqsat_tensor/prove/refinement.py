"""Proving a statement: where the left side is defined and the guards hold, the right side is defined and equal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import Expr
from eqsat_tensor.logic.poison import is_poison
from eqsat_tensor.logic.region import Axiom, Facts, LogicRegion, is_abstract
from eqsat_tensor.logic.values import Demand, Ignorance, NoMeaning, Tensor, tensors
from eqsat_tensor.ops.body import ELEMENT, POSITION
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.ops.structured import run_scalars
from eqsat_tensor.programs.rule import BIT_EXACT, REALS, Lemma, Statement
from eqsat_tensor.prove import algebra, guards, guess, widening
from eqsat_tensor.prove.real import cases, reading
from eqsat_tensor.prove.solver import Budget, OutOfBudget, Solver
from eqsat_tensor.prove.world import ProofWorld

_MOST_GRANTS = 24


class Method(NamedTuple):
    """`thorough` adds the costly theories, and `unrolling` writes out loops and reductions of known length.

    The terms in `unknown` are not worked out, but taken to be any value at all.
    """

    budget: Budget = Budget()
    thorough: bool = False
    unrolling: bool = False
    unknown: tuple[Term, ...] = ()


class Refinement(NamedTuple):
    """`obstacle` is empty for a proof. `vacuous`: the guards and the left side's promises can never hold together."""

    obstacle: str = ""
    vacuous: bool = False
    out_of_budget: bool = False


def common_tensors(statement: Statement) -> tuple[Term, ...]:
    """Those of fixed size that both sides compute in the same way. Without them, only what changed is left."""
    left = set(walk([statement.lhs]))
    both = (term for term in walk([statement.rhs]) if term in left and term.scope is ROOT and term.args)
    return tuple(term for term in both if term.kind == "tensor" and is_static(term.shape))


def lemma_claim(region: LogicRegion, lemma: Lemma) -> tuple[tuple[Expr, ...], Expr, Expr, Expr]:
    """A lemma's variables, the condition that its left side is defined, and its two sides."""
    left = list(walk([lemma.lhs]))
    steps = list(walk(side for side in lemma if side is not None))
    free = [step for step in steps if step.op in (ELEMENT, POSITION)]
    leaves = {step: ex.fresh("element", region.world.sort(step.dtype)) for step in free}
    defined = ex.all_of(demand.condition for demand in run_scalars(region, left, leaves).demands)
    run = run_scalars(region, steps, leaves)
    other = lemma.lhs if lemma.rhs is None else lemma.rhs
    return tuple(leaves.values()), defined, run[lemma.lhs].element, run[other].element


def _assume(region: LogicRegion, lemma: Lemma) -> None:
    variables, defined, lhs, rhs = lemma_claim(region, lemma)
    for fact in (*ex.conjuncts(defined), ex.same(lhs, rhs)):
        if fact.free.isdisjoint(variables):
            region.world.facts.append(fact)
        else:
            trigger = fact if fact in ex.conjuncts(defined) else lhs
            region.world.solver.axioms.append(Axiom(variables, trigger, fact))


def _instances(grant: Demand, owed: Demand) -> Iterator[tuple[Expr, Expr]]:
    """Guesses at the iterations of the left side that cover one of the right."""
    unknowns = [ex.fresh("k") for _ in grant.variables]
    put = ex.substitution(dict(zip(grant.variables, unknowns)))
    needed = guess.equations(put(grant.condition), owed.condition) if grant.condition.kind == "app" else []
    hoped = []
    for name in dict.fromkeys(hint.head for hint in grant.hints) if unknowns else ():
        mine, theirs = ([hint for hint in demand.hints if hint.head == name] for demand in (grant, owed))
        hoped += [equation for a, b in zip(mine, theirs) for equation in guess.equations(put(a), b)]
    for values in guess.solutions(unknowns, needed, hoped):
        yield grant.instance(values)


def _is_met(world: ProofWorld, owed: Demand, grants: Sequence[Demand]) -> bool:
    solver, goal = world.solver, owed.condition
    facts: Facts = (*world.facts, owed.guard)
    if not is_abstract(goal) and solver.proves(facts, goal, guess=True):
        return True
    alike = [g for g in grants if (g.condition.head == goal.head if "app" in (g.condition.kind, goal.kind) else True)]
    alike = [grant for grant in alike if grant.variables or grant.condition.kind == "app"]
    for grant in alike[:_MOST_GRANTS]:
        for guard, condition in _instances(grant, owed):
            if goal.binds or condition.binds:
                pairs = zip(goal.args, condition.args) if is_abstract(goal) else ()
                guard &= ex.all_of(ex.same(a, b) for a, b in pairs if a.sort == b.sort == ex.INT and not (a - b).binds)
                if solver.proves(facts, ~guard, guess=True) or not world.equality.equal(
                    (*facts, guard), goal, condition
                ):
                    continue
                condition = goal
            facts = (*facts, ex.implies(guard, condition))
            if goal.kind == "app" and solver.proves(facts, goal, guess=True):
                return True
    return solver.proves(facts, goal)


def _same_elements(world: ProofWorld, left: Tensor, right: Tensor, fills: bool) -> bool:
    point, solver = [ex.fresh("i") for _ in left.shape], world.solver
    a, b = left.at(point), right.at(point)
    facts = (*world.facts, ex.box(point, left.shape), ~is_poison(a) if fills else ex.TRUE)
    if a is b or algebra.respelled(a, solver.rounding) is algebra.respelled(b, solver.rounding):
        return True
    if solver.reals:
        puts = cases.by_remainders(point, [a, b]) if world.unrolling else [ex.substitution({})]
        if all(reading.equal(solver, tuple(map(put, facts)), put(a), put(b), world.unrolling) for put in puts):
            return True
    readings = list(widening.readings(a, b)) if solver.rounding and not solver.reals else [b]
    forms = [algebra.Regrouper(solver.rounding, expands) for expands in (False, True)[: 1 + solver.thorough]]
    pairs = (pair for other in readings for pair in chain([(a, other)], ((form(a), form(other)) for form in forms)))
    return any(world.equality.equal(facts, *pair) for pair in pairs)


def _obstacle(statement: Statement, world: ProofWorld, method: Method) -> Refinement:
    region, solver = LogicRegion(world), world.solver
    for term in walk([statement.lhs, statement.rhs]):
        if term.op is INPUT and term not in region.values and not term.hidden:
            region.step(term)
    guards.pin(region, statement.guards)
    for term in method.unknown:
        region.values[term] = region.unknown(term.type, lambda _, sort: ex.fresh("common", sort, doubtful=True))
    if not any(atom.kind != "symbol" for atom in ix.leaves(statement.when)):
        world.facts.append(region.condition(statement.when))
    left = list(tensors(region.run(statement.lhs)))
    for atom in sorted(ix.leaves(statement.when), key=repr):
        if atom.kind != "symbol" and atom.parts[0] not in region.values:
            raise NoMeaning("the guard uses a value that the left side does not compute")
    world.facts.append(region.condition(statement.when))
    for lemma in statement.lemmas:
        _assume(region, lemma)
    # No use of a rule checks the promises of its guards' ops, so they are not assumed.
    grants, region.demands, world.assuming = region.demands, [], False
    on_values = guards.assume(region, statement.guards)
    region.demands = []
    right = list(tensors(region.run(statement.rhs)))
    if solver.check(ex.all_of(world.facts), exact=True) == "unsat" or (
        statement.guards and solver.check(on_values, precise=True) == "unsat"
    ):
        return Refinement("it has an impossible guard: that never holds where the left side is defined", vacuous=True)
    if [(len(t.shape), t.element.sort) for t in left] != [(len(t.shape), t.element.sort) for t in right]:
        return Refinement("the sides have different types")
    shapes = ex.all_of(ex.all_same(a.shape, b.shape) for a, b in zip(left, right))
    plain = [d for d in region.demands if not d.variables and d.condition.kind != "app"]
    if solver.proves(tuple(world.facts), ex.all_of([shapes, *(ex.implies(d.guard, d.condition) for d in plain)]), True):
        region.demands = [demand for demand in region.demands if demand not in plain]
    elif not world.equality.all_equal(tuple(world.facts), *([s for t in ts for s in t.shape] for ts in (left, right))):
        return Refinement("the shapes may differ")
    for demand in dict.fromkeys(region.demands):
        if not _is_met(world, demand, grants):
            if isinstance(demand.what, Ignorance):
                return Refinement(f"{demand.what}, and the right side was not shown to use it as the other does")
            return Refinement(f"the right side may be undefined ({demand.what})")
    same = all(_same_elements(world, a, b, statement.fills) for a, b in zip(left, right))
    return Refinement("" if same else "the elements may differ")


def _partners(statement: Statement) -> dict[Term, tuple[Term, Term]]:
    """A side that is a loop, with the other side and its one loop over the same range."""
    for side, other in ((statement.lhs, statement.rhs), (statement.rhs, statement.lhs)):
        found = [t for t in walk([other]) if t.op is LOOP and side.op is LOOP and t is not other]
        found = [term for term in found if term.attrs.scope.ranges == side.attrs.scope.ranges]
        if len(found) == 1 and all(scope.kind in ("root", "branch") for scope in found[0].scope.chain):
            return {side: (other, found[0])}
    return {}


def attempt(
    statement: Statement, method: Method, inspect: Callable[[ProofWorld, Refinement], None] | None = None
) -> Refinement:
    """`inspect` is called at the end, while the proof's formulas still exist."""
    with ex.workspace():
        solver = Solver(method.budget, method.thorough, statement.over == REALS, statement.over != BIT_EXACT)
        world = ProofWorld(solver)
        world.partners, world.unrolling = _partners(statement), method.unrolling
        world.masked = statement.masked
        try:
            outcome = _obstacle(statement, world, method)
        except NoMeaning as error:
            outcome = Refinement(str(error))
        except (OutOfBudget, RecursionError):
            outcome = Refinement("the solver ran out of budget", out_of_budget=True)
        if solver.gave_up and outcome.obstacle and not outcome.out_of_budget:
            outcome = Refinement(f"{outcome.obstacle}, and the solver ran out of budget", out_of_budget=True)
        if inspect is not None:
            inspect(world, outcome)
        solver.close()
        return outcome
