"""What each cost model, extractor, family of rules and backward direction is worth.

Rewrites docs/results/study.md's tables.

python benchmarks/cost_study.py search FOLDER     # searches and compiles; it resumes, and the machine may be busy
python benchmarks/cost_study.py time FOLDER       # times what is in the folder; the machine should be quiet
"""

import argparse
import pickle
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import study_searches as searches
from cpu_suite import processor
from gpu_timings import spearman
from pages import rewrite_part

from eqsat_tensor.formatting import percent
from eqsat_tensor.lab.plugins import load
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.search.cost_models import NAMES

PAGE = Path(__file__).resolve().parents[1] / "docs/results/study.md"
TURNS, TURNS_IF_SLOW = 30, 3
TURN_SECONDS = 0.002
SLOW = 5  # times the fastest program's time
NEAR = 2  # the same, for the programs that are hard to rank
TIE = 1.05


def timed(subject):
    """Each program's least CPU time on this thread. They take turns, so that noise slows them alike."""
    arguments, kernels = searches.arguments_for(subject["shapes"]), subject["kernels"]
    best = np.full(len(kernels), np.inf)
    for turn in range(TURNS):
        for number, kernel in enumerate(kernels):
            if turn < TURNS_IF_SLOW or best[number] < SLOW * best.min():
                stop, calls = time.thread_time() + TURN_SECONDS, 0
                while (start := time.thread_time()) < stop or (calls < 2 and best[number] < 0.05):
                    kernel(*arguments)
                    best[number], calls = min(best[number], time.thread_time() - start), calls + 1
    return subject | {"seconds": best}


def table(heading, rows, texts=1):
    rule = ["---"] * texts + ["---:"] * (len(heading) - texts)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heading, rule, *rows))


def regret(subject, number):
    return subject["seconds"][number] / subject["seconds"].min() - 1


def summary(regrets):
    return [percent(geometric_mean(1 + each for each in regrets) - 1), percent(max(regrets))]


def with_learned_prices(subjects):
    """For each subject, the example's model is fitted to the timings of all the others."""
    fit, predict = (load(f"{searches.LEARNED}:{name}") for name in ("fit", "predict"))
    for subject in subjects:
        others = [each for each in subjects if each is not subject]
        weights = fit([row for each in others for row in each["features"]], [s for e in others for s in e["seconds"]])
        subject["prices"]["learned"] = [predict(weights, row) for row in subject["features"]]


def correlation(subjects, model, most):
    """The mean over the subjects. A model that gives all programs one price ranks none, and counts as 0."""
    found = []
    for subject in subjects:
        near = subject["seconds"] <= most * subject["seconds"].min()
        prices, seconds = np.array(subject["prices"][model], float)[near], subject["seconds"][near]
        found.append(spearman(prices, seconds) if len(set(prices)) > 1 else 0.0)
    return f"{np.mean(found):.2f}"


def model_row(subjects, model):
    picked = [regret(each, each["picks"][model, "exact"]) for each in subjects] if model in NAMES else None
    among_timed = [regret(each, int(np.argmin(each["prices"][model]))) for each in subjects]
    ranks = [correlation(subjects, model, most) for most in (np.inf, NEAR)]
    return [f"`{model}`", *(summary(picked) if picked else "--"), summary(among_timed)[0], *ranks]


def program_row(name, subject):
    picks = (subject["pruned"], *(subject["picks"]["full", extractor] for extractor in searches.EXTRACTORS))
    facts = f"{subject['nodes']:,}", len(subject["kernels"]), f"{subject['seconds'].min() * 1e6:,.0f}"
    return [name, f"`{subject['stop']}`", *facts, *(percent(regret(subject, number)) for number in picks)]


def ablation_rows(subjects, names):
    for left_out in names:
        used = {name: each for name, each in subjects.items() if left_out in each["without"]}
        ratios = {n: e["seconds"][e["without"][left_out]] / e["seconds"][e["default"]] for n, e in used.items()}
        if ratios:
            changed = sum(each["without"][left_out] != each["default"] for each in used.values())
            worst = max(ratios, key=ratios.get)
            mean = geometric_mean(ratios.values())
            where = worst if ratios[worst] > TIE else "-"
            figures = (f"{ratio:.2f}" for ratio in (mean, min(ratios.values()), ratios[worst]))
            yield [f"`{left_out}`", where, len(used), changed, *figures]


def ablation(subjects, what, names):
    rows = list(ablation_rows(subjects, names))
    idle = [f"`{name}`" for name in names if not any(name in each["without"] for each in subjects.values())]
    text = table([what, "Most missed in", "Fired in", "Changed", "Mean", "Least", "Most"], rows, 2)
    return text + f"\n\nThese fired in none of the programs: {', '.join(idle)}." * bool(idle)


def time_all(folder):
    unpruned, ablated = (
        {name: timed(pickle.loads(searches.path_of(folder, work, name).read_bytes())) for name in names}
        for work, names in ((searches.unpruned, searches.UNPRUNED), (searches.ablated, searches.ABLATED))
    )
    subjects, extractors = list(unpruned.values()), [f"`{name}`" for name in searches.EXTRACTORS]
    with_learned_prices(subjects)
    counts = [sum(len(each["kernels"]) for each in group.values()) for group in (unpruned, ablated)]
    parts = {
        "scope": f"Measured on one thread of {processor()}: {counts[0]} programs from {len(unpruned)} unpruned"
        f" e-graphs, and {counts[1]} from searches of {len(ablated)} inputs with rules left out."
        f" `exact` proved {sum(each['optimal'] for each in subjects)} of its {len(subjects)} `full` picks optimal.",
        "programs": table(
            ["Program", "Stopped at", "E-nodes", "Timed", "Fastest, µs", "Default search", *extractors],
            [program_row(*item) for item in unpruned.items()],
            2,
        ),
        "models": table(
            ["Cost model", "Regret", "Worst", "Regret among the timed", "Rank correlation", "Near the best"],
            [model_row(subjects, model) for model in (*NAMES, "learned")],
        ),
        "families": ablation(ablated, "Family", FAMILIES),
        "backward": ablation(ablated, "Direction", searches.BACKWARD),
    }
    for name, text in parts.items():
        print(text, end="\n\n")
        rewrite_part(PAGE, name, text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("phase", choices=("search", "time"))
    parser.add_argument("folder")
    arguments = parser.parse_args()
    (searches.search_all if arguments.phase == "search" else time_all)(arguments.folder)
