"""Rewrites the tables of docs/reference/proofs.md.

`python benchmarks/proofs.py time` times `eqsat-tensor prove` on the shipped rules.
`python benchmarks/proofs.py mutations` gives wrong versions of every rule to the prover and to the interpreter.
`python benchmarks/proofs.py rules` proves rules in the style of TASO and Tensat, and refutes wrong variants.
`python benchmarks/proofs.py identities` fuzzes the laws over the reals.
"""

import argparse
import functools
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from pages import rewrite_part

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk
from eqsat_tensor.prove import scopes
from eqsat_tensor.rules import FAMILIES

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests" / "helpers"))
RULES = {rule.name: rule for family in FAMILIES.values() for rule in family}
OUTCOMES = ("Refuted", "Unknown", "Proved, no difference found", "Proved, yet different")
EACH_KIND = 2
SEEDS, PAIRS = 20, 250


def rewrite(name, rows):
    page, text = ROOT / "docs/reference/proofs.md", "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)
    print(text)
    rewrite_part(page, name, text)


def measure_time():
    start = time.perf_counter()
    command = [sys.executable, "-m", "eqsat_tensor.cli", "prove", "--json"]
    verdicts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)["rules"]
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    proved = [rule for rule in verdicts if rule["verdict"] == "proved"]
    figures = {
        "Rules": len(verdicts),
        "Proved": len(proved),
        "For all sizes": sum(not rule["bounded"] for rule in proved),
        "Statements": sum(1 for rule in RULES.values() for _ in scopes.instances(rule)),
        "CPU time": f"{usage.ru_utime + usage.ru_stime:.0f} s",
        f"Time on {os.cpu_count()} cores": f"{seconds:.0f} s",
    }
    rewrite("time", [figures, ["---:"] * len(figures), figures.values()])


def outcome_of(proved, differs):
    return OUTCOMES[(3 if differs else 2) if proved else (0 if differs else 1)]


def prove_graph_rules():
    import graph_rules

    tables = {
        "True, bit for bit": graph_rules.BITS,
        "True over the reals": graph_rules.REALS,
        "Wrong": graph_rules.WRONG,
    }
    rows = [["Rules", "Written", "Stated", "Proved", "Unknown", "Refuted", "Median", "Longest"], ["---", *["---:"] * 7]]
    for title, table in tables.items():
        verdicts, seconds = Counter(), []
        for name in table:
            start = time.process_time()
            try:
                verdict = et.prove(graph_rules.stated(table, name)).verdict
            except et.RuleError as error:
                print(f"{name} cannot be stated: {error}", file=sys.stderr)
                continue
            seconds.append(time.process_time() - start)
            verdicts[verdict] += 1
            if verdict != ("refuted" if table is graph_rules.WRONG else "proved"):
                print(f"{name}: {verdict}", file=sys.stderr)
        counts = [len(table), verdicts.total(), *(verdicts[each] for each in ("proved", "unknown", "refuted"))]
        rows.append([title, *counts, *(f"{each(seconds):.2f} s" for each in (statistics.median, max))])
    rewrite("rules", rows)


def judge_identities(seed):
    import real_identities

    counts = Counter()
    for number, pair in enumerate(real_identities.pairs(seed, PAIRS)):
        proved, inputs = real_identities.judge(pair, number)
        counts[outcome_of(proved, inputs)] += 1
        if proved and inputs:
            print(pair, inputs, file=sys.stderr)
    return counts


def count_identities(jobs):
    with multiprocessing.Pool(jobs) as pool:
        counts = sum(pool.map(judge_identities, range(SEEDS), 1), Counter())
    rewrite("identities", [["Pairs", *OUTCOMES], ["---:"] * 5, [counts.total(), *(counts[each] for each in OUTCOMES)]])


@functools.cache
def mutated_rules():
    """Of the rules in the style of TASO, not those on images, whose mutants take minutes each to judge."""
    import graph_rules

    stated = [graph_rules.stated(table, name) for table in (graph_rules.BITS, graph_rules.REALS) for name in table]
    return [*RULES.values(), *(rule for rule in stated if graph_rules.image not in walk([rule.statement(()).lhs]))]


def judge_mutants(number):
    import rule_mutants

    counts, rule = Counter(), mutated_rules()[number]
    for kind, mutant in rule_mutants.mutants(rule, EACH_KIND):
        proved, counterexample, agreed = rule_mutants.judge(mutant)
        outcome = outcome_of(proved, counterexample)
        counts[kind, outcome] += 1
        if outcome in (OUTCOMES[1], OUTCOMES[3]) or not (agreed or counterexample):
            print(f"{rule.name}, {kind}: {outcome} ({agreed} inputs agreed)", counterexample or "", file=sys.stderr)
    return counts


def count_mutants(jobs):
    with multiprocessing.Pool(jobs) as pool:
        by_rule = pool.map(judge_mutants, range(len(mutated_rules())), 1)
    counts = sum(by_rule, Counter())
    table = {kind: [counts[kind, outcome] for outcome in OUTCOMES] for kind in sorted({kind for kind, _ in counts})}
    table[f"all, from {sum(map(bool, by_rule))} of {len(by_rule)} rules"] = list(map(sum, zip(*table.values())))
    rows = [[kind.capitalize(), sum(row), *row] for kind, row in table.items()]
    rewrite("mutations", [["Mutation", "Mutants", *OUTCOMES], ["---", *["---:"] * 5], *rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["time", "mutations", "rules", "identities"])
    parser.add_argument("--jobs", type=int, help="processes for mutations and identities; by default one a core")
    arguments = parser.parse_args()
    if arguments.table in ("time", "rules"):
        (measure_time if arguments.table == "time" else prove_graph_rules)()
    else:
        (count_mutants if arguments.table == "mutations" else count_identities)(arguments.jobs)
