"""Holds the GPU model against public measurements, and rewrites the tables and the plot of docs/results/gpu-model.md.

    python benchmarks/gpu_model.py [--refit]

With --refit the constants are fitted anew, on a fifth of the shapes, and written to the shipped targets and to
benchmarks/gpu_cards.json. Figures always come from the other four fifths.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from gpu_suite import attention
from gpu_timings import CARDS, DESCRIBE, flash_attention, spearman, studies
from pages import rewrite_part

import eqsat_tensor as et
from eqsat_tensor.cost.gpu import price
from eqsat_tensor.cost.gpu_fit import BOUNDS, fit
from eqsat_tensor.files import replace_file
from eqsat_tensor.targets import Calibration

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = {"A100": ["a100"], "H100": ["h100", "h200"], "B60": ["b580"]}
CHAINS = ["chain_exposed", "chain_cycles"]
FURTHER = {"f32-shapes": ["vector_efficiency"], "bf16-attention": CHAINS}  # what 16-bit matmuls say nothing about
FITTED_ROWS, TESTED_ROWS, OWN_ROWS = 600, 3000, 20


def refit(everything):
    """One set of constants for each chip, whatever the data set. Only the cost of a launch goes with the data set."""
    cards, fitted = {}, {}
    for chip in dict.fromkeys(study.chip for study in everything):
        own, *others = [study for study in everything if study.chip == chip]
        start = replace(own.target, calibration=Calibration(dispatch_us=30.0 if chip == "B60" else 1.0))
        names = [name for name in BOUNDS if name not in CHAINS and (chip == "B60" or name != "dispatch_us")]
        constants = fit(start, sample(own), names, rounds=5, caution=8.0 if others else 0.3).calibration
        for dataset, further in FURTHER.items():
            for study in [each for each in others if each.dataset == dataset][:1]:
                found = fit(replace(study.target, calibration=constants), sample(study), [*further, "launch_us"])
                constants = replace(found.calibration, launch_us=constants.launch_us)
                cards[f"{chip} in {dataset}"] = {"launch_us": found.calibration.launch_us}
                fitted[dataset, chip] = found.calibration
        fitted[own.dataset, chip] = constants
        if not others:
            cards[chip] = asdict(constants)
        if chip == "B60":  # the floor of 30 us belongs to the program that took those timings
            constants = replace(constants, dispatch_us=1.0, launch_us=min(constants.launch_us, 5.0))
        for name in SHIPPED.get(chip, []):
            path = ROOT / "eqsat_tensor" / "targets" / f"{name}.toml"
            table = "".join(f"{key} = {value}\n" for key, value in asdict(constants).items())
            replace_file(path, f"{path.read_text().split('[calibration]')[0].rstrip()}\n\n[calibration]\n{table}")
    replace_file(CARDS, json.dumps({"version": 1, "cards": cards}, indent=1) + "\n")
    return [replace(s, target=replace(s.target, calibration=fitted[s.dataset, s.chip])) for s in everything]


def sample(study):
    return [study.measurement(row) for row in study.part(fitting=True, count=FITTED_ROWS)]


def evaluate(study):
    rows = study.rows if study.dataset == "f32-tile-sweep" else study.part(fitting=False, count=TESTED_ROWS)
    predicted = np.array([study.measurement(row).predict(study.target) for row in rows])
    held_out = np.array([not study.fits(row) for row in rows])
    return np.array([row["ms"] / 1e3 for row in rows]), predicted, np.array([study.roofline(r) for r in rows]), held_out


def tables(results):
    shapes = ["| Data | Card | Shapes tested | Mean error | Of a roofline |", "| --- | --- | --- | --- | --- |"]
    sweep = [
        "| Card | Spearman, held out | Best of our top ten, held out | The same among all 17,956 |",
        "| --- | --- | --- | --- |",
    ]
    for study, (measured, predicted, roofline, held_out) in results:
        if study.dataset == "f32-tile-sweep":
            slower = [
                f"{times[np.argsort(ours, kind='stable')[:10]].min() / times.min() - 1:.1%} slower than the best"
                for times, ours in ((measured[held_out], predicted[held_out]), (measured, predicted))
            ]
            correlation = spearman(predicted[held_out], measured[held_out])
            sweep.append(f"| {study.card} | {correlation:.3f} | {' | '.join(slower)} |")
        else:
            errors = " | ".join(f"{np.abs(times / measured - 1).mean():.1%}" for times in (predicted, roofline))
            shapes.append(f"| `{study.dataset}` | {study.card} | {len(measured):,} | {errors} |")
    return "\n".join([*shapes, "", *sweep])


def own_attention(study):
    """What `optimize` predicts for our causal attention, over the library's measured time, on some held-out shapes: by
    itself, and with what else those times include."""
    rows = [row for row in study.part(fitting=False) if row["length"] >= 512][:OWN_ROWS]
    timed, launch_us = study.target.calibration, et.target(study.card.lower()).calibration.launch_us
    gpu, ratios = replace(study.target, calibration=replace(timed, launch_us=launch_us)), []
    for row in rows:
        program = attention(row["batch"], row["heads"], row["length"], row["width"], True, "bf16", row["kv_heads"])
        alone, ((caching, _),) = et.optimize(program, gpu, over="reals").cost, flash_attention(row, study.target)
        around = price(caching, study.target).seconds + (timed.launch_us - launch_us) / 1e6
        ratios.append([seconds / (row["ms"] / 1e3) for seconds in (alone, alone + around)])
        print(study.card, row["key"], np.round(ratios[-1], 2), flush=True)
    return "\n".join(
        f"| {study.card} | {title} | {min(column):.2f} | {np.median(column):.2f} | {max(column):.2f} "
        f"| {sum(0.9 <= ratio <= 1.6 for ratio in column)} of {len(rows)} |"
        for title, column in zip(("Alone", "As they were timed"), zip(*ratios))
    )


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(16, 6.8), layout="constrained")
    for axes, (study, (measured, predicted, roofline, held_out)) in zip(figure.subplots(2, 5).flat, results):
        for times, colour, label in ((roofline, "#e69f00", "roofline"), (predicted, "#0072b2", "model")):
            points = measured[held_out][:3000] * 1e6, times[held_out][:3000] * 1e6
            if study.dataset == "f32-tile-sweep":
                points = measured[held_out][::5] * 1e6, times[held_out][::5] * 1e6
            axes.scatter(*points, s=3, c=colour, alpha=0.4, linewidths=0, label=label)
        span = [min(measured.min(), roofline.min()) * 0.7e6, measured.max() * 1.4e6]
        axes.plot(span, span, c="black", linewidth=0.6)
        axes.set(xscale="log", yscale="log", xlim=span, ylim=span, xlabel="measured, µs", ylabel="predicted, µs")
        axes.set_title(f"{study.dataset}, {study.card}", fontsize=10)
    figure.axes[0].legend(markerscale=4)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "gpu-timings")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"there is no folder of timings at {arguments.data}; name it with --data")
    everything = [study for dataset in DESCRIBE for study in studies(arguments.data, dataset)]
    if arguments.refit:
        everything = refit(everything)
    results = [(study, evaluate(study)) for study in everything]
    own = ["| Card | Our attention | Predicted over FlashAttention's time: least | Median | Most | 0.9 to 1.6 |"]
    own += ["| --- " * 6 + "|", *(own_attention(s) for s in everything if s.dataset == "bf16-attention")]
    print(text := "\n".join([tables(results), "", *own]))
    plot(results, ROOT / "docs/results/gpu-model.png")
    rewrite_part(ROOT / "docs/results/gpu-model.md", "accuracy", text)


if __name__ == "__main__":
    main()
