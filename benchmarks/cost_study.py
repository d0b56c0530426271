"""How much each cost model and each extractor loses on the benchmark programs. Rewrites docs/study.md and its plots.

python benchmarks/cost_study.py [--all] [--output DIR]
"""

import argparse
import sys
from pathlib import Path

from pages import filled
from programs import PROGRAMS

import eqsat_tensor as et
from eqsat_tensor.files import replace_file
from eqsat_tensor.formatting import percent
from eqsat_tensor.lab.cells import mean_regret
from eqsat_tensor.lab.comparison import Comparison
from eqsat_tensor.search.cost_models import NAMES

DOCS = Path(__file__).resolve().parents[1] / "docs"
# One of each kind, small enough that even a pick with no tiling can be timed.
CHOSEN = (
    "matmul 127x129x131",
    "matmul 197x768x768",
    "batched 12x197x197x64",
    "conv 3x3 56x56x64",
    "transpose 1023x2049",
    "softmax 2364x197",
    "layer norm 197x768",
)
GPUS = ("h100", "mi300x")
EXTRACTORS = ("tree", "greedy", "top-k", "exact")


def table(comparison, factor, fixed, value):
    """Regrets are against the best pick of the whole experiment, with one factor held at `value`."""
    columns = [("cpu", "measured"), *((target, "full") for target in ("cpu", *GPUS))]
    heading = [f"`{target}`, {'measured' if judge == 'measured' else 'predicted'}" for target, judge in columns]
    lines = [
        f"| {factor.replace('_', ' ').capitalize()} | {' | '.join(heading)} |",
        "| --- |" + " ---: |" * len(columns),
    ]
    for name in dict.fromkeys(row[factor] for row in comparison.rows):
        cells = []
        for target, judge in columns:
            every = comparison.regrets("target", factor, fixed, judge=judge).get((target, name, value), [])
            finite = [regret for regret in every if regret < float("inf")]
            text = f"{percent(mean_regret(finite))} ({percent(max(finite))})" if finite else "-"
            cells.append(text + f", {len(every) - len(finite)} do not fit" * (len(finite) < len(every)))
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="every benchmark program; takes several times as long")
    parser.add_argument("--output", metavar="DIR", help="keep the rows here, and resume from them")
    arguments = parser.parse_args()
    names = [name for name in PROGRAMS if "symbolic" not in name] if arguments.all else CHOSEN
    programs = {name: PROGRAMS[name]() for name in names}
    options = {"cost_models": NAMES, "extractors": EXTRACTORS, "output": arguments.output}
    options["progress"] = lambda done, total: print(f"{done} of {total} cells", file=sys.stderr)
    gpus = et.compare(programs, GPUS, **options)
    cpu = et.compare(programs, et.target("cpu", threads=1), measure=True, **options)
    both = Comparison(cpu.rows + gpus.rows, cpu.settings)
    for row in both.failures:
        print(row["program"], row["target"], row["cost_model"], row["extractor"], row["error"], file=sys.stderr)
    ran = [row for row in both.rows if row["status"] == "ok"]
    exact = [row for row in ran if row["extractor"] == "exact"]
    sizes = [row["nodes"] for row in ran]
    parts = {
        "scope": f"{len(names)} programs: {', '.join(names)}.\n"
        f"{len(both.rows)} cells, of which {len(both.failures)} failed. "
        f"The e-graphs have {min(sizes):,} to {max(sizes):,} nodes, and `exact` proved"
        f" {sum(row['optimal'] for row in exact)} of its {len(exact)} picks optimal.",
        "models": table(both, "cost_model", "extractor", "exact"),
        "extractors": table(both, "extractor", "cost_model", "full"),
    }
    text = (DOCS / "study.md").read_text()
    for name, part in parts.items():
        print(part, end="\n\n")
        text = filled(text, name, part)
    replace_file(DOCS / "study.md", text)
    if arguments.output:
        both.save(arguments.output)
    both.rows = exact  # with their regrets against the best pick of any extractor, as in the table
    both.plots()["regret"].savefig(DOCS / "study.png", dpi=100)
    return bool(both.failures)


if __name__ == "__main__":
    sys.exit(main())
