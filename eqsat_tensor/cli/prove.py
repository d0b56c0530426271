"""Prove the shipped rules, or those of a Python file, with z3."""

from __future__ import annotations

import argparse
import json
import math
import sys
from typing import TYPE_CHECKING

from eqsat_tensor.errors import ArgumentError, Location, RuleError

if TYPE_CHECKING:
    from eqsat_tensor.ir.rule import Rule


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
    add_solver_arguments(parser)


def read_rules(path: str) -> list[Rule]:
    import contextlib

    from eqsat_tensor.ir.rule import Rule
    from eqsat_tensor.lab.plugins import run_file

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


def run(arguments: argparse.Namespace) -> int:
    from eqsat_tensor.prove.rules import prove

    rules, verdicts = _chosen(arguments), []
    for number, rule in enumerate(rules, 1):
        if sys.stderr.isatty():
            print(f"proving rule {number} of {len(rules)}", end="\r", file=sys.stderr, flush=True)
        verdicts.append(prove(rule, effort=arguments.effort, smt2=arguments.smt2))
        if sys.stderr.isatty():
            print("\x1b[K", end="", file=sys.stderr, flush=True)
        if not arguments.json:
            print(
                verdicts[-1].explain() + "\n  it is marked as assumed" * (rule.assumed and not verdicts[-1]), flush=True
            )
        elif not verdicts[-1]:
            print(verdicts[-1].explain(), file=sys.stderr)
    if arguments.json:
        listed = [verdict.to_json() | {"assumed": rule.assumed} for rule, verdict in zip(rules, verdicts)]
        print(json.dumps({"version": 1, "rules": listed}, indent=1))
    elif len(rules) > 1:
        print(f"{sum(map(bool, verdicts))} of {len(rules)} rules proved")
    excused = [rule.assumed and verdict.verdict == "unknown" for rule, verdict in zip(rules, verdicts)]
    return int(not all(verdict.proved or excuse for verdict, excuse in zip(verdicts, excused)))
