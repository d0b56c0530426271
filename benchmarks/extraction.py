"""Run tree, greedy and exact on the public e-graphs, and rewrite the table in docs/reference/extraction.md.

python benchmarks/extraction.py [FOLDER]    FOLDER holds best_known.tsv; the default is ../shared/egraphs
"""

import csv
import re
import sys
import time
from pathlib import Path

from pages import rewrite_part

from eqsat_tensor.extract import extract, read_egraph

ROOT = Path(__file__).resolve().parents[1]


def timed(path, extractor, time_limit=None):
    graph = read_egraph(path)
    start = time.perf_counter()
    return graph, extract(graph, extractor, time_limit), time.perf_counter() - start


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT.parent / "shared" / "egraphs"
    if not (folder / "best_known.tsv").exists():
        sys.exit(f"{folder} has no best_known.tsv\n\n{__doc__}")
    lines = [
        "| E-graph | Nodes | Best known | `tree` | `greedy` | s | `exact` | Lower bound | s |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    missed = 0
    with open(folder / "best_known.tsv") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            path, best = folder / row["file"], float(row["best_known"])
            graph, tree, _ = timed(path, "tree")
            _, greedy, greedy_seconds = timed(path, "greedy")
            _, exact, exact_seconds = timed(path, "exact", 30 if "bert" in path.name else 10)
            missed += exact.cost > best + 1e-6 * abs(best)
            name = re.sub(r"(-.*|_original|_egraph)|\.json\.gz", "", row["file"])
            bound = "optimal" if exact.optimal else f"{exact.lower_bound:.7g}"
            lines.append(
                f"| {name} | {len(graph.nodes):,} | {best:.7g} | {tree.cost:.7g} | {greedy.cost:.7g} "
                f"| {greedy_seconds:.2f} | {exact.cost:.7g} | {bound} | {exact_seconds:.1f} |"
            )
            print(lines[-1], flush=True)
    page = ROOT / "docs/reference/extraction.md"
    rewrite_part(page, "table", "\n".join(lines))
    return f"exact missed the best known cost on {missed} files" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
