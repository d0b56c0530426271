"""Asking z3. Budgets count z3's own steps, so a verdict is the same on every machine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from z3 import z3core

from eqsat_tensor.ir.scalars import Arith
from eqsat_tensor.prove import arithmetic
from eqsat_tensor.prove import expr as ex
from eqsat_tensor.prove.expr import Expr
from eqsat_tensor.prove.smtlib import Script

Facts: TypeAlias = tuple[Expr, ...]
# z3 does not count every step. This much real time ends a query that slips through; it is then `unknown`.
_LAST_RESORT_MS = 20_000
_BIT_BLAST = "(check-sat-using (then simplify propagate-values solve-eqs fpa2bv simplify bit-blast smt))"


class OutOfBudget(Exception):
    """The proof has used all the effort that it was given."""


class Budget(NamedTuple):
    """z3's steps for one query and for all, the number of queries, and the number of formulas."""

    query: int = 2_000_000
    total: int = 20_000_000
    queries: int = 1500
    formulas: int = 150_000

    def times(self, factor: float) -> Budget:
        return Budget(*(max(1, min(int(limit * factor), 2**31)) for limit in self))


class Axiom(NamedTuple):
    """`fact` holds for all `variables`. It is instantiated wherever a query has a formula like one of `triggers`."""

    variables: tuple[Expr, ...]
    triggers: tuple[Expr, ...]
    fact: Expr


class _Session:
    def __init__(self, precise: bool) -> None:
        self.script, self.sent, self.used = Script(precise), 0, 0
        configuration = z3core.Z3_mk_config()
        self.context = z3core.Z3_mk_context_rc(configuration)
        z3core.Z3_del_config(configuration)
        self.handler = z3core.Z3_set_error_handler(self.context, lambda *_: None)
        self.send(f"(set-option :timeout {_LAST_RESORT_MS})")

    def send(self, commands: str) -> str:
        pending, self.sent = self.script.lines[self.sent :], len(self.script.lines)
        return str(z3core.Z3_eval_smtlib2_string(self.context, "\n".join([*pending, commands])))


class Solver:
    """A `thorough` solver tries real multiplication, and IEEE and bit-vector arithmetic, where the plain query fails.

    `record` is given each query that a proof rests on, as a whole SMT-LIB script.
    """

    def __init__(self, budget: Budget, thorough: bool = False, record: Callable[[str], None] | None = None) -> None:
        self.budget, self.thorough, self.record = budget, thorough, record
        self.axioms: list[Axiom] = []
        self.queries = 0
        self.gave_up = False
        self._sessions: dict[bool, _Session] = {}
        self._answers: dict[tuple[Expr, bool], bool] = {}
        self._notable: dict[Expr, list[Expr]] = {}
        self._instances: dict[tuple[Expr, int], list[Expr]] = {}

    def __enter__(self) -> Solver:
        return self

    def __exit__(self, *_: object) -> None:
        for session in self._sessions.values():
            z3core.Z3_del_context(session.context)

    def tick(self) -> None:
        used = sum(session.used for session in self._sessions.values())
        if self.queries > self.budget.queries or used > self.budget.total:
            raise OutOfBudget
        if ex.size_of_workspace() > self.budget.formulas:
            raise OutOfBudget

    def proves(self, facts: Facts, goal: Expr, guess: bool = False) -> bool:
        """Whether `goal` follows. A `guess` is expected to fail at times, and never gets the costly theories."""
        known = ex.all_of(facts)
        if set(ex.conjuncts(goal)) <= set(ex.conjuncts(known)):
            return True
        query = known & ~goal
        key = (query, guess or not self.thorough)
        if key not in self._answers:
            answer = self.check(query)
            if answer != "unsat" and not key[1]:
                answer = self._check_thoroughly(query)
            self._answers[key] = answer == "unsat"
        return self._answers[key]

    def _check_thoroughly(self, query: Expr) -> str:
        notable = self._closure(query)[1]
        if any(isinstance(part.head, Arith | arithmetic.Number) for part in notable):
            return self.check(query, precise=True)
        return self.check(query, exact=True) if any(part.kind == "sum" for part in notable) else "sat"

    def check(self, query: Expr, precise: bool = False, exact: bool = False) -> str:
        """sat, unsat or unknown. Only with `precise` and `exact`, and without binders, does sat mean a real model."""
        return self.solve(query, (), precise, exact)[0]

    def solve(self, query: Expr, wanted: Sequence[Expr], precise: bool, exact: bool) -> tuple[str, list[str]]:
        """The answer and, if it is sat, the text of each wanted value."""
        if query is ex.FALSE:
            return "unsat", []
        self.queries += 1
        self.tick()
        if precise not in self._sessions:
            self._sessions[precise] = _Session(precise)
        session = self._sessions[precise]
        formulas, notable = self._closure(query)
        script, names = session.script, [session.script.name(value) for value in wanted]
        texts = [*map(script.name, formulas), *script.product_facts((e for e in notable if e.kind == "sum"), exact)]
        assertions = "\n".join(f"(assert {text})" for text in texts)
        reals = any(part.sort == arithmetic.REAL for part in notable)
        command = _BIT_BLAST if precise and not reals else "(check-sat-using default)" if precise else "(check-sat)"
        limit = self.budget.query * (10 if precise else 1)
        reply = session.send(
            f"(push)\n{assertions}\n(set-option :rlimit {limit}){command}(set-option :rlimit 0)(get-info :rlimit)"
        )
        answer = reply.split()[0] if reply.startswith(("sat", "unsat")) else "unknown"
        session.used = int(reply.rsplit(":rlimit", 1)[1].strip(" )\n")) // (10 if precise else 1)
        values = [session.send(f"(eval {name} :completion true)").strip() for name in names if answer == "sat"]
        session.send("(pop)")
        self.gave_up |= answer == "unknown"
        if answer == "unsat" and self.record is not None:
            self.record("\n".join(["(set-logic ALL)", *script.lines, assertions, "(check-sat)\n"]))
        return answer, values

    def _notable_parts(self, formula: Expr) -> list[Expr]:
        """Those that facts may be known about."""
        if formula not in self._notable:
            self._notable[formula] = [
                part
                for part in ex.parts([formula], lambda part: not ex.is_binder(part))
                if part.kind in ("app", "at", "div") or (part.kind == "sum" and any(len(p) > 1 for p, _ in part.head))
            ]
        return self._notable[formula]

    def _closure(self, query: Expr) -> tuple[list[Expr], list[Expr]]:
        """The query with the facts about its parts, and the notable parts of all those."""
        formulas = dict.fromkeys(ex.conjuncts(query))
        notable = dict.fromkeys(part for formula in formulas for part in self._notable_parts(formula))
        formulas.update(dict.fromkeys(fact for part in notable for fact in self._facts_about(part)))
        notable.update(dict.fromkeys(part for formula in formulas for part in self._notable_parts(formula)))
        return list(formulas), list(notable)

    def _facts_about(self, part: Expr) -> list[Expr]:
        key = (part, len(self.axioms))
        if key not in self._instances:
            self._instances[key] = [*_built_in_facts(part), *self._axiom_instances(part)]
        return self._instances[key]

    def _axiom_instances(self, part: Expr) -> Iterable[Expr]:
        for axiom in self.axioms:
            for trigger in axiom.triggers:
                if (trigger.kind, trigger.head, trigger.sort) == (part.kind, part.head, part.sort):
                    values: dict[Expr, Expr] = {}
                    _bind(trigger, part, axiom.variables, values)
                    yield ex.substitute(axiom.fact, values)


def _built_in_facts(part: Expr) -> Iterable[Expr]:
    if part.kind == "div" and ex.constant_value(part.args[1]) is None:
        dividend, divisor = part.args
        multiple = part * divisor
        yield ex.implies(divisor > 0, (multiple <= dividend) & (dividend < multiple + divisor))
    elif arithmetic.combiner(part):
        yield ex.same(part, ex.apply(part.head, part.args[::-1], part.sort))


def _bind(pattern: Expr, found: Expr, variables: Sequence[Expr], values: dict[Expr, Expr]) -> None:
    """Any values give a true instance, so parts that do not match are passed over."""
    if pattern in variables:
        if pattern.sort == found.sort:
            values.setdefault(pattern, found)
    elif pattern.kind == found.kind and pattern.head == found.head and not ex.is_binder(pattern):
        for inner, other in zip(pattern.args, found.args):
            _bind(inner, other, variables, values)
