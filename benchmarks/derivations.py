"""Who makes the steps behind each winning program, and its e-graph's size.

Rewrites a table of docs/results/cpu-search.md.

python benchmarks/derivations.py
"""

from cpu_search import CPU, PROGRAMS, publish

import eqsat_tensor as et


def counts(program, target):
    outcome = et.optimize(program, target, cache=False)._outcome
    steps = outcome.steps(outcome.best)
    return outcome.search.saturation.nodes, len(steps), sum(step.native for step in steps)


def main():
    rows = {name: [counts(build(), target) for target in (CPU, "h100")] for name, build in PROGRAMS.items()}
    rows["All"] = [tuple(map(sum, zip(*column))) for column in zip(*rows.values())]
    heading = " | ".join(f"`{target}`: e-nodes | steps | by egglog" for target in ("cpu", "h100"))
    lines = [f"| Case | {heading} |", "| --- |" + " ---: |" * 6]
    for name, row in rows.items():
        cells = (f"{nodes:,} | {steps:,} | {native / steps:.0%}" for nodes, steps, native in row)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    publish("steps", lines)


if __name__ == "__main__":
    main()
