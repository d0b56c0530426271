"""Judges seeded random programs against NumPy. docs/reference/fuzzing.md describes them.

python benchmarks/fuzz.py run 0 5000 -o verdicts.jsonl    # goes on where the file ends, then sums it up
python benchmarks/fuzz.py show 1234                       # shrinks one seed's program, and prints it
python benchmarks/fuzz.py search 0 200 programs/          # only optimizes; `run --programs programs/` judges them
"""

import argparse
import json
import pickle
import sys
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "helpers"))
from fuzzing.cases import CPUS, GPUS, alternatives_for, generate, options_for, target_named
from fuzzing.isolation import IsolatedJudge
from fuzzing.judging import Verdict, candidates

import eqsat_tensor as et

# Seed n goes to the target at n modulo their number, so one that is listed twice gets twice the programs.
TARGETS = [*["generic"] * 29, *CPUS, *CPUS, "h100", *GPUS]
SEEDS_SHOWN = 12


def settings(seed, words):
    """The name of a seed's target, and what `judge` takes after the seed."""
    name = words.targets[seed % len(words.targets)]
    target = target_named(name, seed)
    return name, (target, options_for(seed, target), alternatives_for(seed, words.alternatives))


def judge_seed(judge, seed, words, **keywords):
    name, chosen = settings(seed, words)
    return name, judge(seed, *chosen, **keywords)


def stored_at(folder, seed):
    return folder and folder / f"{seed}.pickle"


def search(_, words):
    """Stores the optimized programs, for a machine that has a GPU but neither egglog nor z3."""
    words.folder.mkdir(parents=True, exist_ok=True)
    for seed in range(words.start, words.stop):
        try:
            found = candidates(generate(seed), seed, *settings(seed, words)[1])
            stored_at(words.folder, seed).write_bytes(pickle.dumps(found))
        except (et.UnsupportedError, et.TargetError) as refusal:
            print(f"seed {seed} is declined: {refusal}")


def read_rows(path):
    """The last verdict of each seed. A line that an interruption cut short is ignored."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {row["seed"]: row for row in (json.loads(line) for line in lines if line.endswith("}}"))}


def summarize(rows):
    counts, failures = defaultdict(Counter), defaultdict(list)
    for row in rows:
        verdict = Verdict(**row["verdict"])
        outcome = "failed" if verdict.failed else verdict.kind
        for key in ((row["target"], " and ".join(verdict.judges) or "none"), ("all", "")):
            counts[key].update({outcome: 1, "programs": verdict.programs, "seconds": verdict.seconds})
        if verdict.kind != "right":
            failures[verdict.kind].append(row["seed"])
    columns = ("right", "declined", "failed", "programs", "seconds")
    print(f"{'target':10}{'judge':22}", *(f"{column:>9}" for column in columns))
    for (target, judges), count in sorted(counts.items(), key=lambda item: (item[0][0] == "all", item[0])):
        print(f"{target:10}{judges:22}", *(f"{count[column]:9.0f}" for column in columns))
    for kind, seeds in sorted(failures.items()):
        print(f"{kind}: {len(seeds)}, at seeds", *sorted(seeds)[:SEEDS_SHOWN])
    return counts["all", ""]["failed"]


def run(judge, words):
    rows, seeds = read_rows(words.output), range(words.start, words.stop)
    seeds = [seed for seed in seeds if not words.programs or stored_at(words.programs, seed).exists()]
    with words.output.open("a") as file:
        for seed in seeds:
            if seed in rows and not (words.retry and rows[seed]["verdict"]["kind"] != "right"):
                continue
            name, verdict = judge_seed(judge, seed, words, stored=stored_at(words.programs, seed))
            rows[seed] = {"seed": seed, "target": name, "verdict": asdict(verdict)}
            print("\n" + json.dumps(rows[seed]), end="", file=file, flush=True)
            if verdict.failed:
                print(f"seed {seed} on {name}: {verdict.kind}: {verdict.detail.strip().splitlines()[-1]}", flush=True)
    return summarize(rows[seed] for seed in seeds)


def show(judge, words):
    """Leaves out each piece of the program, last first, where it still fails in the same way without it."""
    (name, verdict), without = judge_seed(judge, words.seed, words), []
    for step in reversed(generate(words.seed).pieces if verdict.kind != "right" else ()):
        fewer = [*without, step]
        if (
            generate(words.seed, fewer).pieces
            and judge_seed(judge, words.seed, words, without=fewer)[1].kind == verdict.kind
        ):
            without = fewer
    case, target = generate(words.seed, without), target_named(name, words.seed)
    print(f"{target}\noptions: {options_for(words.seed, target)}\npieces: {case.pieces}, without {without}")
    print(case.program, flush=True)
    _, verdict = judge_seed(judge, words.seed, words, without=without, show=print_flushed)
    print(f"{verdict.kind}\n{verdict.detail}")
    return verdict.failed


def print_flushed(program):
    print(f"\n{program}", flush=True)


def main():
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--targets", nargs="+", default=TARGETS, help="names, or ISA:THREADS; seeds take them in turn")
    common.add_argument(
        "--alternatives", type=int, default=1, help="programs from top and sample, for every third seed"
    )
    common.add_argument("--timeout", type=int, default=60, help="processor seconds for one seed")
    common.add_argument("--memory", type=float, default=4, help="gigabytes for the child process")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    running = commands.add_parser("run", parents=[common], help="judge the seeds from START up to STOP")
    running.add_argument("start", type=int)
    running.add_argument("stop", type=int)
    running.add_argument("-o", "--output", type=Path, required=True, help="one line of JSON is added for each seed")
    running.add_argument("--retry", action="store_true", help="judge again the seeds that were not right")
    running.add_argument("--programs", type=Path, metavar="FOLDER", help="judge what `search` has stored there")
    running.set_defaults(command=run)
    searching = commands.add_parser("search", parents=[common], help="store the seeds' optimized programs")
    searching.add_argument("start", type=int)
    searching.add_argument("stop", type=int)
    searching.add_argument("folder", type=Path)
    searching.set_defaults(command=search)
    showing = commands.add_parser("show", parents=[common], help="shrink and print one seed's program")
    showing.add_argument("seed", type=int)
    showing.set_defaults(command=show)
    words = parser.parse_args()
    with IsolatedJudge(words.timeout, int(words.memory * 10**9)) as judge:
        return int(bool(words.command(judge, words)))


if __name__ == "__main__":
    sys.exit(main())
