"""Proving a rule: every listed instance, in each direction in which it runs."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from eqsat_tensor.errors import ArgumentError, Error, Location, RuleError
from eqsat_tensor.files import replace_file
from eqsat_tensor.programs.rule import Rule, Statement
from eqsat_tensor.prove import scopes, store
from eqsat_tensor.prove.verdict import PROVED, REFUTED, UNKNOWN, Verdict

_MOST_FAILURES = 3


def checked_effort(effort: float) -> float:
    if isinstance(effort, bool) or not isinstance(effort, int | float) or not 0 < effort < float("inf"):
        raise ArgumentError(f"effort must be a positive number, but got {effort!r}")
    return effort


def write_scripts(folder: str | os.PathLike[str], name: str, label: str, scripts: dict[str, str]) -> None:
    """A name is a user's text: only its plain characters reach the file's name."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:80]
    if plain != name:
        plain += "-" + hashlib.blake2b(name.encode(errors="replace"), digest_size=3).hexdigest()
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder: {error.strerror}", Location(str(folder))) from None
    for suffix, text in scripts.items():
        expected = "the goal that was not proved" if suffix == ".open" else "unsat means that the obligations hold"
        replace_file(Path(folder) / f"{plain}{label}{suffix}.smt2", f"; {plain}: {expected}\n{text}")


def prove(rule: Rule, *, effort: float = 1.0, smt2: str | os.PathLike[str] | None = None) -> Verdict:
    """Prove or refute a rule afresh; no stored result is used.

    `effort` scales the solver's budget. `smt2` names a folder for the obligations, as SMT-LIB files.
    """
    from eqsat_tensor.prove.statements import decide

    if not isinstance(rule, Rule):
        raise ArgumentError(f"prove takes one rule, but got {type(rule).__name__}", hint="build it with et.rule")
    found, failures = list(scopes.instances(rule)), list[Verdict]()
    if not found:
        raise RuleError(f"rule {rule.name!r} lists no instance to prove")
    for number, (params, backward, statement) in enumerate(found):
        scripts: list[dict[str, str]] = []
        keep = None if smt2 is None else scripts.append
        obstacle, counterexample, tested, *_ = decide(statement, checked_effort(effort), keep)
        if smt2 is not None:
            write_scripts(smt2, rule.name, f".{number}" * (len(found) > 1) + ".back" * backward, scripts[-1])
        if obstacle:
            where = ", ".join(["from right to left"] * backward + [f"for {params}"] * bool(params))
            sides = Verdict.sides[::-1] if backward else Verdict.sides
            reason = where if counterexample else ", ".join(filter(None, [where, obstacle]))
            verdict = REFUTED if counterexample else UNKNOWN
            failures.append(Verdict(rule.name, verdict, False, "", reason, tested, counterexample, sides))
            if counterexample or len(failures) >= _MOST_FAILURES:
                break
    if failures:
        return failures[-1] if failures[-1].counterexample else failures[0]
    statements = [instance.statement for instance in found]
    scope = f"{scopes.directions(found)}, {scopes.coverage(statements)}"
    scope += f" ({len(found)} statements)" * (len(found) > 2)
    variants = scopes.variants(statements[0]) if rule.has_variants else ""
    return Verdict(rule.name, PROVED, all(map(scopes.is_bounded, statements)), scope, variants=variants)


def is_proved(statement: Statement) -> bool:
    """Looks the statement up, and loads the solver only if no proof is stored."""

    def proves() -> bool:
        from eqsat_tensor.prove.statements import holds

        return holds(statement)

    return store.known(statement.fingerprint, proves)
