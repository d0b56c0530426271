"""Prove the shipped rules, or those of a Python file, with z3."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import math
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import TYPE_CHECKING

from eqsat_tensor.errors import ArgumentError, Error, Location, RuleError

if TYPE_CHECKING:
    from eqsat_tensor.programs.rule import Rule
    from eqsat_tensor.prove.verdict import Verdict

_MOST_JOBS = 4


def effort(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, but got {text!r}")


def add_solver_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the verdicts as JSON")
    parser.add_argument("--smt2", metavar="DIR", help="write the obligations there, for another solver")
    parser.add_argument("--effort", type=effort, default=1.0, metavar="X", help="scale the solver's budget by X")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", metavar="RULES.py", nargs="?", help="a file with a list RULES (default: ours)")
    parser.add_argument("--only", action="append", metavar="NAME", help="one rule or family; may be repeated")
    parser.add_argument("--jobs", type=int, choices=range(1, 65), metavar="N", help="processes for the shipped rules")
    add_solver_arguments(parser)


def read_rules(path: str) -> list[Rule]:
    from eqsat_tensor.lab.plugins import run_file
    from eqsat_tensor.programs.rule import Rule

    with contextlib.redirect_stdout(sys.stderr):
        rules = getattr(run_file(path), "RULES", None)
    if not isinstance(rules, list | tuple) or not rules:
        raise RuleError("the file must define RULES, a list of rules", Location(path), "RULES = [et.rule(...)]")
    for number, rule in enumerate(rules):
        if not isinstance(rule, Rule):
            raise RuleError(f"RULES[{number}] must come from et.rule, but is {type(rule).__name__}", Location(path))
    return list(rules)


def _chosen(arguments: argparse.Namespace) -> list[Rule]:
    if arguments.rules is None:
        from eqsat_tensor.rules import FAMILIES as families
    else:
        families = {"": read_rules(arguments.rules)}
    named = [(family, rule) for family, rules in families.items() for rule in rules]
    for name in arguments.only or ():
        if all(name not in (family, rule.name) for family, rule in named):
            known = [*filter(None, families), *(rule.name for _, rule in named)]
            raise ArgumentError(f"there is no rule or family {name!r}", hint=f"choose from {', '.join(known)}")
    only = set(arguments.only or families)
    return list(dict.fromkeys(rule for family, rule in named if {family, rule.name} & only))


def _prove_shipped(name: str, effort: float, smt2: str | None) -> Verdict | None:
    """In a worker process. Only a proof is sent back; a failure, which holds terms, is worked out again."""
    from eqsat_tensor.prove.rules import prove
    from eqsat_tensor.rules import FAMILIES

    rule = next(rule for family in FAMILIES.values() for rule in family if rule.name == name)
    return prove(rule, effort=effort, smt2=smt2) or None


def _verdicts(rules: list[Rule], arguments: argparse.Namespace) -> Iterator[Verdict]:
    from eqsat_tensor.prove.rules import prove

    options = {"effort": arguments.effort, "smt2": arguments.smt2}
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    jobs = min(arguments.jobs or min(usable, _MOST_JOBS), len(rules))
    if arguments.rules is not None or jobs == 1:
        yield from (prove(rule, **options) for rule in rules)
        return
    quiet = (signal.SIGINT, signal.SIG_DFL)  # an interrupt ends a worker at once, with no traceback
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), signal.signal, quiet)
    try:
        proofs = pool.map(functools.partial(_prove_shipped, **options), [rule.name for rule in rules])
        yield from (proof or prove(rule, **options) for rule, proof in zip(rules, proofs))
    except BrokenExecutor:
        raise Error("a process that was proving rules died", hint="if memory ran out, try --jobs 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def run(arguments: argparse.Namespace) -> int:
    rules, verdicts = _chosen(arguments), []
    for rule, verdict in zip(rules, _verdicts(rules, arguments), strict=True):
        verdicts.append(verdict)
        if not arguments.json:
            print(verdict.explain() + "\n  it is marked as assumed" * (rule.assumed and not verdict), flush=True)
        elif not verdict or sys.stderr.isatty():
            print(verdict.explain(), file=sys.stderr)
    if arguments.json:
        listed = [verdict.to_json() | {"assumed": rule.assumed} for rule, verdict in zip(rules, verdicts)]
        print(json.dumps({"version": 1, "rules": listed}, indent=1))
    elif len(rules) > 1:
        print(f"{sum(map(bool, verdicts))} of {len(rules)} rules proved")
    excused = [rule.assumed and verdict.verdict == "unknown" for rule, verdict in zip(rules, verdicts)]
    return int(not all(verdict.proved or excuse for verdict, excuse in zip(verdicts, excused)))
