"""Asking z3. Budgets count z3's own steps, so a verdict is the same on every machine."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import z3

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic import poison
from eqsat_tensor.logic.constants import ConstantBits
from eqsat_tensor.logic.expr import Expr
from eqsat_tensor.logic.region import Axiom, Facts
from eqsat_tensor.prove import arithmetic
from eqsat_tensor.prove.smtlib import Script

# z3 does not count every step. This much real time ends a query that slips through, and the proof with it.
_LAST_RESORT_MS = 20_000
_BIT_BLASTING = ("propagate-values", "fpa2bv", "simplify", "bit-blast", "smt")
_CHEAP_STEPS = 4  # a step on bits is about this much quicker than one on integers


class OutOfBudget(Exception):
    """The proof has used all the effort that it was given."""


class Budget(NamedTuple):
    """z3's steps for one query and for all, the number of queries, and the number of formulas."""

    query: int = 2_000_000
    total: int = 10_000_000
    queries: int = 1500
    formulas: int = 150_000

    def times(self, factor: float) -> Budget:
        return Budget(*(max(1, int(min(limit * factor, 2**32 // _CHEAP_STEPS))) for limit in self))


def _was_stopped(reason: str) -> bool:
    """z3 says "canceled" both when its steps and when its time run out, so only the count of steps tells which."""
    return "canceled" in reason or "timeout" in reason


class _Session:
    """One z3 solver, which keeps its declarations from one query to the next."""

    def __init__(self, precise: bool, reals: bool, limit: int) -> None:
        self.script, self.sent, self.steps = Script(precise), 0, 0
        self.scale = _CHEAP_STEPS if precise and not reals else 1
        self.settled: list[list[str]] = []
        context = z3.Context()
        if not precise:
            self.solver = z3.SimpleSolver(context)
        else:
            expand = z3.With(z3.Tactic("simplify", context), som=True)
            rest = ("default",) if reals else _BIT_BLASTING
            self.solver = z3.Then("simplify", "solve-eqs", expand, *rest, ctx=context).solver()
        self.limit = limit * self.scale
        self.solver.set(timeout=_LAST_RESORT_MS, ctrl_c=False)

    @property
    def used(self) -> int:
        return self.steps // self.scale

    def ask(self, assertions: Sequence[str], wanted: Sequence[str], share: float) -> tuple[str, list[Any]]:
        limit = max(1, int(self.limit * share))
        self.solver.set(rlimit=limit)
        pending, self.sent = self.script.lines[self.sent :], len(self.script.lines)
        self.solver.push()
        self.solver.from_string("\n".join([*pending, *(f"(assert {text})" for text in assertions)]))
        answer = str(self.solver.check())
        before, self.steps = self.steps, self.solver.statistics().get_key_value("rlimit count")
        values = []
        if answer == "sat" and wanted:
            model = self.solver.model()
            found = {declared.name(): declared for declared in model.decls()}
            values = [model.eval(found[name](), True) for name in wanted]
        elif answer == "unknown" and self.steps - before < limit and _was_stopped(self.solver.reason_unknown()):
            raise OutOfBudget
        self.solver.pop()
        return answer, values


class Solver:
    """A `thorough` solver tries real multiplication, and IEEE and bit-vector arithmetic, where the plain query fails.

    With `rounding`, the sign of a zero sum may be lost. `failures` are the queries of goals that did not follow.
    """

    def __init__(self, budget: Budget, thorough: bool = False, reals: bool = False, rounding: bool = False) -> None:
        self.budget, self.thorough, self.reals, self.rounding = budget, thorough, reals, rounding
        self.axioms: list[Axiom] = []
        self.failures: list[Expr] = []
        self.queries = 0
        self.gave_up = False
        self._sessions: dict[bool, _Session] = {}
        self._answers: dict[tuple[Expr, bool], bool] = {}
        self._notable: dict[Expr, list[Expr]] = {}
        self._instances: dict[tuple[Expr, int, bool], list[Expr]] = {}

    def close(self) -> None:
        """Frees z3's contexts, at 15 MB each. A proof's objects form cycles, and a search rarely runs the collector."""
        self._sessions.clear()

    def tick(self) -> None:
        used, budget = sum(session.used for session in self._sessions.values()), self.budget
        if self.queries > budget.queries or used > budget.total or ex.size_of_workspace() > budget.formulas:
            raise OutOfBudget

    def proves(self, facts: Facts, goal: Expr, guess: bool = False) -> bool:
        """Whether `goal` follows. A `guess` is expected to fail at times, and never gets the costly theories."""
        known = ex.all_of(facts)
        if set(ex.conjuncts(goal)) <= set(ex.conjuncts(known)):
            return True
        query, plain = known & ~goal, guess or not self.thorough
        if (query, plain) not in self._answers:
            self._answers[query, plain] = self.check(query) == "unsat" or (not plain and self._impossible(query))
        if not guess and not self._answers[query, plain]:
            self.failures.append(query)
        return self._answers[query, plain]

    def has_arithmetic(self, query: Expr) -> bool:
        return any(isinstance(part.head, Arith | ConstantBits) for part in self._closure(query)[1])

    def _impossible(self, query: Expr) -> bool:
        notable = self._closure(query)[1]
        if any(part.kind == "sum" for part in notable) and self.check(query, exact=True) == "unsat":
            return True
        plain = self.has_arithmetic(query) and not poison.is_computed_with(notable)
        return plain and self.check(query, precise=True) == "unsat"

    def check(self, query: Expr, precise: bool = False, exact: bool = False, share: float = 1.0) -> str:
        """sat, unsat or unknown. `precise` gives scalar ops their meaning, and `exact` products of sizes theirs.

        The query gets this `share` of the usual steps."""
        return self.solve(query, (), precise, exact, share)[0]

    def solve(
        self, query: Expr, wanted: Sequence[Expr], precise: bool, exact: bool, share: float = 1.0
    ) -> tuple[str, list[Any]]:
        """The answer and, if it is sat, z3's value for each wanted formula."""
        if query is ex.FALSE:
            return "unsat", []
        self.queries += 1
        self.tick()
        if precise not in self._sessions:
            self._sessions[precise] = _Session(precise, self.reals, self.budget.query)
        session = self._sessions[precise]
        assertions = self._assertions(session.script, query, exact)
        probes = [session.script.probe(value) for value in wanted]
        assertions += [f"(= {probe} {session.script.name(value)})" for probe, value in zip(probes, wanted)]
        try:
            answer, values = session.ask(assertions, probes, share)
        except z3.Z3Exception as error:
            if _was_stopped(str(error)):
                raise OutOfBudget from None
            raise
        self.gave_up |= answer == "unknown"
        if answer == "unsat":
            session.settled.append(assertions)
        return answer, values

    def _assertions(self, script: Script, query: Expr, exact: bool) -> list[str]:
        formulas, notable = self._closure(query, ieee=script.precise and not self.reals)
        products = (part for part in notable if part.kind == "sum")
        return [*map(script.name, formulas), *script.product_facts(products, exact), *script.finiteness(formulas)]

    def obligations(self) -> dict[str, str]:
        """What z3 found impossible, as SMT-LIB scripts by a suffix for their names. Each must be unsat."""
        sessions = self._sessions.items()
        found = {".precise" * precise: each.script.any_of(each.settled) for precise, each in sessions if each.settled}
        return found or {"": Script(False).any_of([])}

    def open_obligation(self) -> dict[str, str]:
        """The last goal that did not follow."""
        script = Script(precise=True)
        return {".open": script.any_of([self._assertions(script, self.failures[-1], True)])} if self.failures else {}

    def _notable_parts(self, formula: Expr) -> list[Expr]:
        """Those that facts may be known about."""
        if formula not in self._notable:
            self._notable[formula] = [
                part
                for part in ex.parts([formula], lambda part: not ex.is_binder(part))
                if part.kind in ("app", "at", "div") or (part.kind == "sum" and any(len(p) > 1 for p, _ in part.head))
            ]
        return self._notable[formula]

    def _closure(self, query: Expr, ieee: bool = False) -> tuple[list[Expr], list[Expr]]:
        """The query with the facts about its parts, and the notable parts of all those.

        In `ieee` arithmetic every zero has its sign, and a fact that ignores it would rule inputs out.
        """
        rounding = self.rounding and not ieee
        formulas = dict.fromkeys(ex.conjuncts(query))
        notable = dict.fromkeys(part for formula in formulas for part in self._notable_parts(formula))
        formulas.update(dict.fromkeys(fact for part in notable for fact in self._facts_about(part, rounding)))
        notable.update(dict.fromkeys(part for formula in formulas for part in self._notable_parts(formula)))
        return list(formulas), list(notable)

    def _facts_about(self, part: Expr, rounding: bool) -> list[Expr]:
        key = (part, len(self.axioms), rounding)
        if key not in self._instances:
            found = itertools.chain(
                _division_facts(part), arithmetic.facts(part, rounding), self.instances_of_axioms(part)
            )
            self._instances[key] = list(found)
        return self._instances[key]

    def instances_of_axioms(self, part: Expr) -> Iterator[Expr]:
        for variables, trigger, fact in self.axioms:
            if (trigger.kind, trigger.head, trigger.sort) == (part.kind, part.head, part.sort):
                values: dict[Expr, Expr] = {}
                _bind(trigger, part, variables, values)
                yield ex.substitute(fact, values)


def _division_facts(part: Expr) -> Iterator[Expr]:
    if part.kind == "div" and ex.constant_value(part.args[1]) is None:
        dividend, divisor = part.args
        multiple = part * divisor
        yield ex.implies(divisor > 0, (multiple <= dividend) & (dividend < multiple + divisor))
        whole = ex.from_terms({ex.without(p, divisor): n for p, n in ex.terms(dividend).items() if divisor in p})
        if whole is not ex.ZERO:
            rest = ex.divide(dividend - whole * divisor, divisor)
            yield ex.implies(divisor > 0, ex.same(part, whole + rest))
            yield from _division_facts(rest)


def _bind(pattern: Expr, found: Expr, variables: Sequence[Expr], values: dict[Expr, Expr]) -> None:
    """Any values give a true instance, so parts that do not match are passed over."""
    if pattern in variables:
        if pattern.sort == found.sort:
            values.setdefault(pattern, found)
    elif pattern.kind == found.kind and pattern.head == found.head and not ex.is_binder(pattern):
        for inner, other in zip(pattern.args, found.args):
            _bind(inner, other, variables, values)
