"""Rewrites the tables of docs/proofs.md.

`python benchmarks/proofs.py time` times `eqsat-tensor prove` on the shipped rules.
`python benchmarks/proofs.py mutations` gives wrong versions of every rule to the prover and to the interpreter.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from eqsat_tensor.files import replace_file
from eqsat_tensor.prove import scopes
from eqsat_tensor.rules import FAMILIES

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests" / "helpers"))
RULES = {rule.name: rule for family in FAMILIES.values() for rule in family}
OUTCOMES = ("Refuted", "Unknown", "Proved, no difference found", "Proved, yet different")
EACH_KIND = 2


def rewrite(name, rows):
    page, text = ROOT / "docs" / "proofs.md", "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)
    print(text)
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    replace_file(page, pattern.sub(lambda _: f"{text}\n", page.read_text(), count=1))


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


def judge_mutants(name):
    import rule_mutants

    counts = Counter()
    for kind, mutant in rule_mutants.mutants(RULES[name], EACH_KIND):
        proved, counterexample, agreed = rule_mutants.judge(mutant)
        outcome = OUTCOMES[(3 if counterexample else 2) if proved else (0 if counterexample else 1)]
        counts[kind, outcome] += 1
        if outcome in (OUTCOMES[1], OUTCOMES[3]) or not (agreed or counterexample):
            print(f"{name}, {kind}: {outcome} ({agreed} inputs agreed)", counterexample or "", file=sys.stderr)
    return counts


def count_mutants():
    with multiprocessing.Pool() as pool:
        by_rule = pool.map(judge_mutants, RULES, 1)
    counts = sum(by_rule, Counter())
    table = {kind: [counts[kind, outcome] for outcome in OUTCOMES] for kind in sorted({kind for kind, _ in counts})}
    table[f"all, from {sum(map(bool, by_rule))} of {len(RULES)} rules"] = list(map(sum, zip(*table.values())))
    rows = [[kind.capitalize(), sum(row), *row] for kind, row in table.items()]
    rewrite("mutations", [["Mutation", "Mutants", *OUTCOMES], ["---", *["---:"] * 5], *rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["time", "mutations"])
    (measure_time if parser.parse_args().table == "time" else count_mutants)()
