"""Optimizes whole models for this CPU, and compares each way of running the result with the model's source.

Usage: python benchmarks/whole_models.py [FOLDER], by default tests/mlir/models; export_models.py writes such a folder.
It needs MLIR 22, IREE's compiler and runtime and the tests' dependencies.
Its table is in docs/reference/mlir-output.md.
"""

import sys
import time
from pathlib import Path

from cpu_suite import processor
from mlir_corpus import ROOT

import eqsat_tensor as et

sys.path.insert(0, str(ROOT / "tests" / "helpers"))
import models
import real_mlir


def worst(results, expected):
    return f"{max(map(models.error, results, expected)):.0e}"


def row(path, target):
    file = et.parse_mlir(path.read_text(), str(path))
    (name, program), start = next(iter(file.items())), time.process_time()
    best = et.optimize(program, target, cache=False).program
    seconds, (inputs, expected) = time.process_time() - start, zip(*models.cases(path.stem, path.parent))
    kernel, stock = et.compile(best, target), real_mlir.Module(models.in_stock_mlir(file.render({name: best})), [name])
    ways = [kernel(*given) for given in inputs], [stock.run(name, *given) for given in inputs]
    errors = [worst(results, expected) for results in ways]
    try:
        errors.append(worst(real_mlir.run_in_iree(file.render({name: best}, iree=True), name, inputs), expected))
    except real_mlir.Rejected as failure:
        print(failure, file=sys.stderr)
        errors.append("fails")
    return f"| {path.stem} | {seconds:.0f} | {' | '.join(errors)} |"


if __name__ == "__main__":
    host = et.target("cpu")
    print(f"{processor()}, {host.isa}\n")
    print("| Model | Search, s | `run` | `mlir-opt` | `iree-compile` |\n| --- | ---: | ---: | ---: | ---: |")
    for model in sorted((Path(sys.argv[1]) if sys.argv[1:] else models.FOLDER).glob("*.mlir")):
        print(row(model, host), flush=True)
