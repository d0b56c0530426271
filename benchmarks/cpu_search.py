"""What the CPU search costs, and how well its model ranks.

Rewrites the tables and the plot of docs/results/cpu-search.md.

python benchmarks/cpu_search.py cost       # a cold `optimize` of each case, in a new process
python benchmarks/cpu_search.py ranking    # each case's top 20, predicted against measured
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from pages import rewrite_part
from programs import CASES

import eqsat_tensor as et

PAGE = Path(__file__).parents[1] / "docs/results/cpu-search.md"
PROGRAMS = {name.partition(" m=")[0]: case.program for name, case in CASES.items()}
PROGRAMS["slice of a transposed 127xnx131"] = lambda: (et.tensor("a", (127, 131)) @ et.tensor("b", (131, "n"))).T[
    38:, None
]
CPU = et.target("cpu", threads=1)
TOP = 20


def publish(section, lines):
    rewrite_part(PAGE, section, "\n".join(lines))
    print("\n".join(lines))


def one(name):
    program = PROGRAMS[name]()
    start = time.perf_counter()
    et.optimize(program, CPU)
    print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def in_new_process(*words):
    environment = os.environ | {"EQSAT_TENSOR_CACHE": "off"}
    return map(float, subprocess.check_output([sys.executable, *words], env=environment).split())


def cost():
    rows = {name: tuple(in_new_process(__file__, "one", name)) for name in PROGRAMS}
    times, sizes = zip(*rows.values())
    (loading,) = in_new_process("-c", "import time; t = time.time(); import eqsat_tensor; print(time.time() - t)")
    summary = (
        f"The median is {statistics.median(times):.1f} s, the slowest {max(times):.1f} s and the largest"
        f" {max(sizes):.0f} MB. `import eqsat_tensor` takes {loading * 1e3:.0f} ms."
    )
    table = [f"| {name} | {seconds:.1f} | {size:.0f} |" for name, (seconds, size) in rows.items()]
    publish("cost", [summary, "", "| Case | Seconds | MB |", "| --- | ---: | ---: |", *table])


def ranking():
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 5.5), layout="constrained")
    table, losses = [], []
    for number, (name, build) in enumerate(PROGRAMS.items()):
        predicted, measured = zip(*et.optimize(build(), CPU, measure=TOP, cache=False).measured)
        losses.append(measured[0] / min(measured) - 1)
        table.append(
            f"| {name} | {len(measured)} | {predicted[0] * 1e6:,.0f} | {measured[0] * 1e6:,.0f} | {losses[-1]:.1%} |"
        )
        color = plt.get_cmap("tab20")(number)
        axes.loglog(predicted, measured, ".", color=color, label=name)
        axes.loglog(predicted[0], measured[0], "o", color="black", fillstyle="none")
    axes.axline((1e-4, 1e-4), (1e-3, 1e-3), color="gray", linewidth=0.5)
    axes.set(
        xlabel="predicted seconds", ylabel="measured seconds", title="Each case's top 20; the first choice is ringed"
    )
    figure.legend(loc="outside right", fontsize=8)
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)
    summary = f"The first choice is on average {statistics.mean(losses):.1%} slower than the fastest of its top {TOP}."
    heading = [
        "| Case | Programs | Predicted, µs | Measured, µs | Behind the fastest |",
        "| --- | ---: | ---: | ---: | ---: |",
    ]
    publish("ranking", [summary, "", *heading, *table])


if __name__ == "__main__":
    {"cost": cost, "ranking": ranking, "one": one}[sys.argv[1]](*sys.argv[2:])
