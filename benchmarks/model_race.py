"""Whole f32 models through `torch.compile(backend="eqsat")`, against OpenVINO, ONNX Runtime and Inductor.

    python benchmarks/model_race.py prepare  # exports and compiles into build/model_race; the machine may be busy
    python benchmarks/model_race.py time     # races on a quiet machine, and rewrites docs/results/models.md

Both take names of models. Without any, they go on where they were stopped: `time` then skips the rows that
benchmarks/model_race.json has for this processor. It needs the extra `bench`, and a C++ compiler for Inductor.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from cpu_suite import confine, processor
from pages import rewrite_part

from eqsat_tensor.files import replace_file

ROOT = Path(__file__).resolve().parents[1]
FOLDER, RESULTS, PAGE = ROOT / "build/model_race", ROOT / "benchmarks/model_race.json", ROOT / "docs/results/models.md"
MODELS = ("MiniLM", "distilgpt2", "SmolLM2", "ResNet-50", "ViT", "whisper-tiny")
HELD_OUT = ("DistilBERT", "T5-encoder", "DINOv2")  # nothing was fitted or tuned on these
OURS, PEERS = "eqsat", ("openvino", "onnxruntime", "inductor")
TOLERANCE = 1e-4  # of the largest value
PAUSE_SECONDS = 0.2  # for the last contestant's idle workers to stop spinning
TURN_SECONDS = 0.4


def entry_of(name, threads):
    """It must be the first thing in its process, since libraries size their pools when they are imported."""
    confine(threads)
    os.environ.update(EQSAT_TENSOR_CACHE=str(FOLDER / "eqsat"), TORCHINDUCTOR_CACHE_DIR=str(FOLDER / "inductor"))
    import torch
    import torch_support
    from model_peers import Entry

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    return Entry(*torch_support.first_output_of(name), threads, FOLDER / name)


def prepare(name, threads, entrants):
    entry = entry_of(name, threads)
    from model_peers import CONTESTANTS

    for key in entrants:
        before = sum(os.times()[:4])
        CONTESTANTS[key].prepare(entry)
        print(f"{name} on {threads}: {key} took {sum(os.times()[:4]) - before:.0f} s of processor time", flush=True)


def turn(call):
    """The median time of calls in a row. The first, which finds the caches cold, counts only if it fills the turn."""
    time.sleep(PAUSE_SECONDS)
    times = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def checked(ways, wanted, label):
    """The ways that give PyTorch's result."""
    import numpy as np

    errors = {way: np.abs(np.asarray(call()) - wanted).max() / np.abs(wanted).max() for way, call in ways.items()}
    right = {way: ways[way] for way, error in errors.items() if error <= TOLERANCE}
    for way in ways.keys() - right.keys():
        print(f"{label}, {way}: left out for an error of {errors[way]:.1e}", file=sys.stderr)
    return right


def race(name, threads, entrants, rounds):
    """Each contestant's best turn, since other load only ever adds time. After two rounds only its best way runs."""
    entry = entry_of(name, threads)
    from model_peers import CONTESTANTS

    wanted = entry.module(*entry.inputs).numpy()
    calls = {key: checked(CONTESTANTS[key].ways(entry), wanted, f"{name}, {key}") for key in entrants}
    if not calls[OURS]:
        raise SystemExit(f"our result for {name} is wrong")
    best = {key: dict.fromkeys(ways, float("inf")) for key, ways in calls.items() if ways}
    for number in range(rounds):
        for key, times in best.items():
            for way in list(times) if number < 2 else [min(times, key=times.get)]:
                times[way] = min(times[way], turn(calls[key][way]))
    runs = {
        CONTESTANTS[key].title: {"version": version(CONTESTANTS[key].package).partition("+")[0], "ways": times}
        for key, times in best.items()
    }
    return {"model": name, "threads": threads, "processor": processor(), "runs": runs}


def seconds_of(row):
    """By contestant, ours first."""
    return {title: min(run["ways"].values()) for title, run in row["runs"].items()}


def speedup(row):
    ours, *peers = seconds_of(row).values()
    return min(peers) / ours


def table(rows):
    versions = {title: run["version"] for row in rows for title, run in row["runs"].items()}
    lines = [f"| Model | Threads | {' | '.join(versions)} | Speed-up |", "| --- |" + " ---: |" * (len(versions) + 2)]
    notes = []
    for names, mark in ((MODELS, ""), (HELD_OUT, ", held out")):
        for threads in sorted({row["threads"] for row in rows}):
            group = [row for name in names for row in rows if (row["model"], row["threads"]) == (name, threads)]
            for row in group:
                times = {title: f"{seconds * 1e3:,.1f}" for title, seconds in seconds_of(row).items()}
                cells = " | ".join(times.get(title, "–") for title in versions)
                lines.append(f"| {row['model']}{mark} | {threads} | {cells} | {speedup(row):.2f}× |")
            if ratios := list(map(speedup, group)):
                notes.append(
                    f"- On {threads} thread{'s' * (threads > 1)}{mark}, the geometric mean is "
                    f"**{statistics.geometric_mean(ratios):.2f}×** and the worst case {min(ratios):.2f}×."
                )
    setting = ", ".join([rows[0]["processor"], *(f"{title} {number}" for title, number in versions.items())])
    return "\n".join([*lines, "", *notes, "", f"{setting}."])


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_all(names, options):
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
    rows = {(row["model"], row["threads"]): row for row in stored if row["processor"] == processor()}
    for key in ((name, threads) for name in names for threads in options.threads):
        if options.names or key not in rows:
            rows[key] = in_a_new_process(race, *key, [OURS, *options.peers], options.rounds)
            print(*key, f"{speedup(rows[key]):.2f}×", json.dumps(rows[key]["runs"]), flush=True)
            if not options.print_only:
                replace_file(RESULTS, json.dumps(list(rows.values()), indent=1) + "\n")
                rewrite_part(PAGE, "race", table(list(rows.values())))
    print(table(list(rows.values())))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["prepare", "time"])
    parser.add_argument("names", nargs="*", help=", ".join(MODELS + HELD_OUT))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--peers-only", action="store_true", help="do not prepare ours, which any edit outdates")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--print-only", action="store_true", help="write neither the results nor the page")
    options = parser.parse_args()
    names = options.names or MODELS + HELD_OUT
    if unknown := [name for name in names if name not in MODELS + HELD_OUT]:
        parser.error(f"there is no model {unknown[0]!r}")
    if options.command == "prepare":
        for name in names:
            for threads in options.threads:
                in_a_new_process(prepare, name, threads, [*[OURS] * (not options.peers_only), *options.peers])
    elif not options.peers:
        parser.error("a race needs a peer")
    else:
        time_all(names, options)


if __name__ == "__main__":
    main()
