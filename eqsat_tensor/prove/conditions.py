"""Settles index conditions: by normal form where that is enough, else by z3. `unknown` counts as not proved."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import LEAF_KINDS, Atom, Cond, Condition, Size
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.locks import Lock

_BUDGET = 300_000  # z3's rlimit, which unlike a timeout gives the same answer on every machine
_LARGEST_BOUND = 2**20
_REMEMBERED = 1 << 12  # answers of each kind; about 1 KB each
_LOCK = Lock()


def _new_context() -> Any:
    import z3

    context = z3.Context()
    z3.Z3_eval_smtlib2_string(context.ref(), f"(set-option :rlimit {_BUDGET})")
    return context


@cache
def _shared_context(_process: int) -> Any:
    """One for each process: a forked child may have copied its parent's in the middle of a query."""
    return _new_context()


def _integer(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


def _smt(value: Size | Cond, names: dict[Atom, str]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return _integer(value)
    if isinstance(value, Condition):
        parts = " ".join(_smt(part, names) for part in value.parts)
        forms = {"ge": "(>= {} 0)", "eq": "(= {} 0)", "ne": "(distinct {} 0)", "and": "(and {})", "or": "(or {})"}
        return forms[value.kind].format(parts)
    total = [_integer(value.constant)]
    for atom, factor in value.terms:
        if atom.kind in LEAF_KINDS:
            text = names.setdefault(atom, f"x{len(names)}")
        elif atom.kind in ("min", "max"):
            a, b = (_smt(part, names) for part in atom.parts)
            text = f"(let ((a {a}) (b {b})) (ite ({'<' if atom.kind == 'min' else '>'} a b) a b))"
        else:
            operator = {"floordiv": "div", "mod": "mod", "mul": "*", "select": "ite"}[atom.kind]
            text = f"({operator} {' '.join(_smt(part, names) for part in atom.parts)})"
        total.append(text if factor == 1 else f"(* {_integer(factor)} {text})")
    return f"(+ {' '.join(total)})"


@lru_cache(maxsize=_REMEMBERED)
def _unsatisfiable(script: str, linear: bool) -> bool:
    """A linear query is decided. Whether another one is could depend on the queries before it, so it starts afresh."""
    import z3

    with _LOCK.held:
        context = _shared_context(os.getpid()) if linear else _new_context()
        answer: str = z3.Z3_eval_smtlib2_string(context.ref(), f"(push){script}(check-sat)(pop)")
    return answer.strip() == "unsat"


def _is_linear(value: Size | Cond) -> bool:
    if isinstance(value, Condition):
        return all(map(_is_linear, value.parts))
    compound = [atom for atom, _ in ix.parts_of(value) if atom.kind not in LEAF_KINDS]
    varying = (a.kind in ("mul", "floordiv", "mod") and not isinstance(a.parts[1], int) for a in compound)
    return not any(varying) and all(_is_linear(part) for atom in compound for part in atom.parts)


def _relevant(goal: Cond, facts: Iterable[Cond]) -> list[Cond]:
    """The facts that share a variable with the goal, directly or through other facts."""
    reached, found, rest = set(ix.leaves(goal)), [], list(dict.fromkeys(facts))
    while touching := [fact for fact in rest if not reached.isdisjoint(ix.leaves(fact))]:
        rest = [fact for fact in rest if reached.isdisjoint(ix.leaves(fact))]
        found += touching
        reached.update(*map(ix.leaves, touching))
    return found


def implies(facts: Iterable[Cond], goal: Cond) -> bool:
    """Whether the facts, with the declared bounds and divisors of every variable, prove the goal."""
    if isinstance(goal, bool):
        return goal
    known = _relevant(goal, facts)
    open_goals = [part for part in ix.conjuncts(goal) if not any(part is fact for fact in known)]
    if not open_goals:
        return True
    if not known and goal.kind == "ge" and all(atom.kind in LEAF_KINDS for atom, _ in goal.parts[0].terms):
        return False  # the bounds that the normal form has already tried are tight
    names: dict[Atom, str] = {}
    claims = [f"(not {_smt(ix.all_of(open_goals), names)})", *(_smt(fact, names) for fact in known)]
    for atom, name in names.items():
        claims += [f"(>= {name} {_integer(int(atom.low))})"] if math.isfinite(atom.low) else []
        claims += [f"(<= {name} {_integer(int(atom.high))})"] if math.isfinite(atom.high) else []
        claims += [f"(= (mod {name} {atom.divisor}) 0)"] if atom.divisor > 1 else []
    declarations = "".join(f"(declare-const {name} Int)" for name in names.values())
    return _unsatisfiable(
        declarations + "".join(f"(assert {claim})" for claim in claims), all(map(_is_linear, [goal, *known]))
    )


def upper_bound(size: Size, facts: tuple[Cond, ...]) -> int | None:
    """The least constant that z3 shows a non-negative size never exceeds."""
    if isinstance(size, int):
        return size
    low, high = int(max(0, min(size.low, _LARGEST_BOUND))), int(min(size.high, _LARGEST_BOUND))
    if not implies(facts, size <= high):
        return None
    if not implies(facts, size <= high - 1):
        return high
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if implies(facts, size <= middle) else (middle + 1, high)
    return high


@lru_cache(maxsize=_REMEMBERED)
def _simplify(value: Any, scope: Scope) -> Any:
    facts = scope.facts
    if isinstance(value, Condition):
        return value
    total: Size = value.constant
    for atom, factor in value.terms:
        part = ix.from_atom(atom)
        if atom.kind not in LEAF_KINDS:
            parts = [simplify(inner, scope) for inner in atom.parts]
            a, b = parts[-2:]
            part = ix.OPERATIONS[atom.kind](*parts)
            if isinstance(part, int):
                pass
            elif atom.kind in ("min", "max"):
                smaller, larger = (a, b) if atom.kind == "min" else (b, a)
                part = smaller if implies(facts, a <= b) else larger if implies(facts, b <= a) else part
            elif atom.kind == "select":
                part = a if implies(facts, parts[0]) else b if implies(facts, ix.negate(parts[0])) else part
            elif atom.kind == "mod" and facts and implies(facts, part == 0):
                part = 0
        total += part * factor
    return total


def simplify(value: Any, scope: Scope) -> Any:
    """An equal size, without the `min`, `max`, `mod` and choices that the scope's facts decide."""
    return value if isinstance(value, int) else _simplify(value, scope)
