"""Rewrites the tables of docs/guide/onnx.md.

`python benchmarks/onnx_support.py cases` runs ONNX's own operator cases, in the interpreter and compiled.
`python benchmarks/onnx_support.py minilm` races the published ONNX file of MiniLM against ONNX Runtime.
"""

import argparse
import functools
import math
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from pages import rewrite_part

import eqsat_tensor as et

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests" / "helpers"))
import onnx_cases  # noqa: E402

VERDICTS = (onnx_cases.PASSED, onnx_cases.AS_REFERENCE, onnx_cases.REFUSED, onnx_cases.WRONG, onnx_cases.LEFT_OUT)
REASONS = {
    "element type|quantizing to": "An input or output of strings, or of a quantized type of its own",
    "operator is not": "An operator that we lack",
    "sequence|optional|only tensors": "A sequence or an optional as an input or output",
    "": "Others, such as a loop whose result's length depends on data",
}
BATCHES = ((1, 7), (1, 53), (4, 128))


def table(header, rows, texts=1):
    rule = ["---"] * texts + ["---:"] * (len(header) - texts)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, rule, *rows))


def rewrite(name, text):
    print(text)
    rewrite_part(ROOT / "docs/guide/onnx.md", name, text)


def judge(number, most_terms=math.inf):
    case = onnx_cases.all_cases()[number]
    verdicts = [onnx_cases.judge(case, way, most_terms) for way in onnx_cases.WAYS]
    for verdict, error in verdicts:
        if verdict == onnx_cases.WRONG:
            print(f"{case.name}: {error[:500]}", file=sys.stderr, flush=True)
    return verdicts


def run_cases(jobs, most_terms):
    numbers = range(len(onnx_cases.all_cases()))
    with multiprocessing.Pool(jobs, maxtasksperchild=10) as pool:
        report_cases(pool.map(functools.partial(judge, most_terms=most_terms), numbers, 10), most_terms)


def report_cases(judged, most_terms):
    rows = []
    for label, verdicts in zip(
        ("`et.evaluate`", "The same, with symbolic dimensions", "Optimized and compiled"), zip(*judged)
    ):
        counts = Counter(verdict for verdict, _ in verdicts)
        rows.append([label, *(f"{counts[verdict]:,}" for verdict in VERDICTS)])
    refusals = defaultdict(list)
    for (verdict, error), *_ in judged:
        if verdict == onnx_cases.REFUSED:
            refusals[next(text for pattern, text in REASONS.items() if re.search(pattern, error))].append(error)
    lacking = {name for each in refusals[REASONS["operator is not"]] for name in lacking_operators(each)}
    parts = [
        table([f"{len(judged):,} cases of onnx {onnx.__version__}", *map(str.capitalize, VERDICTS)], rows),
        table(["Why a case is refused", "Cases"], [[text, len(refusals[text])] for text in REASONS.values()]),
        f"The operators that those cases lack are {', '.join(sorted(lacking))}.",
    ]
    if most_terms < math.inf:
        parts.insert(1, f"This run had `--most-terms {most_terms}`, so it did not compile the larger programs.")
    rewrite("cases", "\n\n".join(parts))


def lacking_operators(error):
    lines = (line for line in error.splitlines() if line.endswith("this operator is not supported"))
    return [name for line in lines for name in re.findall(r"\(([\w.]+)\)", line)]


def milliseconds(call):
    times = []
    for _ in range(20):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times))


def run_minilm():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    onnxruntime.disable_telemetry_events()
    path, cpu = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), et.target("cpu", threads=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, rows = onnxruntime.InferenceSession(path, options), []
    start = time.perf_counter()
    kernel = et.compile(et.optimize(et.from_onnx(path), cpu).program, cpu)
    ready = time.perf_counter() - start
    for batch, length in BATCHES:
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
        mask = (np.arange(length) < length // (1 + np.arange(batch))[:, None]).astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        calls = [lambda feeds=feeds: kernel(*feeds.values()), lambda feeds=feeds: session.run(None, feeds)[0]]
        error = np.abs(calls[0]() - calls[1]()).max()
        rows.append([f"{batch} × {length}", *(f"{milliseconds(call):.1f}" for call in calls), f"{error:.0e}"])
    header = ["Batch × tokens", "Ours, ms", "ONNX Runtime, ms", "Largest difference"]
    rewrite("minilm", f"{table(header, rows)}\n\nReading, optimizing and compiling took {ready:.0f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["cases", "minilm"])
    parser.add_argument("--jobs", type=int, help="processes for the cases; by default one a core")
    parser.add_argument("--most-terms", type=int, default=math.inf, help="compile only the cases that are no larger")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["EQSAT_TENSOR_CACHE"]:
        run_cases(arguments.jobs, arguments.most_terms) if arguments.table == "cases" else run_minilm()
