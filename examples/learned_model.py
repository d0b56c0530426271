"""A cost model of whole schedules, fitted to timings of sampled programs. docs/guide/lab-tutorial.md explains it.

python examples/learned_model.py      # times programs on this CPU, reports the error, and rewrites the weights
eqsat-tensor optimize examples/layer.mlir --threads 1 --cost-model examples/learned_model.py:model
"""

import json
import time
from collections import Counter
from pathlib import Path

import numpy as np

import eqsat_tensor as et

WEIGHTS = Path(__file__).with_suffix(".json")
SAMPLES, CHEAPEST, TURNS = 14, 4, 7


def features(schedule):
    """Amounts of things that take time. The built-in model's opinion is among them."""
    found = Counter({"call": 1.0, "iterations": sum(loop.runs for loop in schedule.loops)})
    for work, runs in schedule.ops:
        if work.kind == "vector" and work.bytes:
            found["masked reads" if len(work.term.args) > 2 else "reads"] += runs
        found["vector arithmetic" if work.kind == "vector" else "scalar arithmetic"] += runs * work.arithmetic
        found["bytes"] += runs * work.bytes
    on_vectors = found["vector arithmetic"] / max(1.0, found["vector arithmetic"] + found["scalar arithmetic"])
    compute = schedule.parts.get("compute", 0.0)
    found["predicted vector time"], found["predicted scalar time"] = compute * on_vectors, compute * (1 - on_vectors)
    found["predicted traffic"] = sum(time for part, time in schedule.parts.items() if "traffic" in part)
    return dict(found)


def predict(weights, amounts):
    return sum(weight * amounts.get(name, 0.0) for name, weight in weights.items())


def fit(rows, seconds):
    """Positive weights with the least squared error in the logarithm, by gradient descent on their own logarithms."""
    names = sorted({name for row in rows for name, amount in row.items() if amount})
    shares = np.array([[row.get(name, 0.0) for name in names] for row in rows]) / np.array(seconds)[:, None]
    weights = 1 / len(names) / np.array([np.median(column[column > 0]) for column in shares.T])
    for _ in range(4000):
        ratios = shares @ weights
        weights *= np.exp(-0.5 * weights * ((np.log(ratios) / ratios) @ shares) / len(rows))
    return dict(zip(names, weights.tolist()))


FITTED = json.loads(WEIGHTS.read_text())


def learned(schedule):
    return predict(FITTED, features(schedule))


model = et.ScheduleModel(learned)


def matmul(m, n, k):
    return et.tensor("a", (m, k)) @ et.tensor("b", (k, n))


def rows(m, n):
    return et.tensor("x", (m, n))


FITTING = {
    "matmul 127x129x131": matmul(127, 129, 131),
    "matmul 7x250x300": matmul(7, 250, 300),
    "matmul 49x256x640": matmul(49, 256, 640),
    "matmul and ReLU 300x90x70": et.maximum(matmul(300, 90, 70), 0.0),
    "convolution 14x14x40": et.conv2d(et.tensor("x", (1, 16, 16, 24)), et.tensor("w", (3, 3, 24, 40))),
    "softmax 500x197": et.softmax(rows(500, 197)),
    "transpose 511x700": rows(511, 700).T,
    "row sums 300x1000": et.sum(rows(300, 1000), 1),
}
HELD_OUT = {
    "matmul 91x70x53": matmul(91, 70, 53),
    "matmul 29x300x520": matmul(29, 300, 520),
    "batched 5x33x35x37": et.tensor("a", (5, 33, 37)) @ et.tensor("b", (5, 37, 35)),
    "convolution 10x10x56": et.conv2d(et.tensor("x", (1, 14, 14, 12)), et.tensor("w", (5, 5, 12, 56))),
    "softmax 1130x113": et.softmax(rows(1130, 113)),
    "transpose 900x613": rows(900, 613).T,
}


def timed_samples(term, target):
    """Schedules of a term, with the least CPU time of each. They take turns, so that noise slows them alike."""
    result = et.optimize(term, target)
    programs = list(dict.fromkeys([*result.top(CHEAPEST), *result.sample(SAMPLES)]))
    arguments = [np.random.default_rng(0).random(each.shape, np.float32) for each in result.program.inputs]
    kernels, best = [et.compile(program, target) for program in programs], np.full(len(programs), np.inf)
    for _ in range(TURNS):
        for number, kernel in enumerate(kernels):
            for _ in range(3):
                start = time.thread_time()
                kernel(*arguments)
                best[number] = min(best[number], time.thread_time() - start)
    return [(et.ScheduledProgram(program, target), seconds) for program, seconds in zip(programs, best)]


def main():
    target = et.target("cpu", threads=1)
    fitting = [pair for term in FITTING.values() for pair in timed_samples(term, target)]
    weights = fit([features(schedule) for schedule, _ in fitting], [seconds for _, seconds in fitting])
    held_out = [pair for term in HELD_OUT.values() for pair in timed_samples(term, target)]
    judges = {"built-in": lambda each: each.predicted, "learned": lambda each: predict(weights, features(each))}
    for part, pairs in {"fitted": fitting, "held out": held_out}.items():
        for name, judge in judges.items():
            factors = np.exp([abs(np.log(judge(schedule) / seconds)) for schedule, seconds in pairs])
            median, worst = np.quantile(factors, [0.5, 0.9])
            print(f"{part}, {len(pairs)} programs: {name} is off by {median:.2f}x (median), {worst:.2f}x (9 in 10)")
    WEIGHTS.write_text(json.dumps({name: float(f"{value:.4g}") for name, value in weights.items()}, indent=1) + "\n")


if __name__ == "__main__":
    main()
