"""Runs each function of a folder of MLIR files, before and after optimizing it for `generic`, under real MLIR.

Usage: python benchmarks/mlir_agreement.py [FOLDER], by default ../shared/mlir. It needs MLIR 22 and the tests'
dependencies, and rewrites its table in docs/reference/mlir.md.
"""

import dataclasses
import math
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from mlir_corpus import ROOT, rewrite_table

from eqsat_tensor.errors import Error
from eqsat_tensor.ir.types import FLOAT_BITS, numpy_dtype
from eqsat_tensor.mlir import parse_mlir
from eqsat_tensor.programs.evaluation import evaluate_arrays

sys.path.insert(0, str(ROOT / "tests" / "helpers"))
import real_mlir

MOST_ELEMENTS, MOST_LANES, TRIES = 100_000, 512, 60


def draw(program, random):
    """Arguments on which the program is defined, with its results; None if none are found."""
    for _ in range(TRIES):
        common, arguments = int(random.choice([4, 8, 12, 16, 24])), []
        for term in program.inputs:
            if term.dtype == "index" and term.kind == "scalar":
                arguments.append(int(random.choice([0, 1, 1, 2, 3, 6, 8])))
                continue
            shape = [size if isinstance(size, int) else common for size in term.shape]
            values = random.integers(0, 2, shape) if term.dtype == "i1" else random.integers(1, 5, shape)
            arguments.append(np.asarray(values).astype(numpy_dtype(term.dtype)))
        try:
            return arguments, evaluate_arrays(program, copies(arguments))
        except Error:
            continue
    return None


def copies(arguments):
    return [np.array(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments]


def is_small(text):
    shapes = [
        (kind, math.prod(map(int, re.findall(r"\d+", sizes))))
        for kind, sizes in re.findall(r"(\w+)<((?:[\d?]+x)+)", text)
    ]
    return all(count <= (MOST_LANES if kind == "vector" else MOST_ELEMENTS) for kind, count in shapes)


def agree(program, expected, found):
    found = found if isinstance(found, tuple) else (found,)
    for term, wanted, got in zip(program.results, expected, found, strict=True):
        defined = ~wanted.undefined
        if np.shape(got) != wanted.data.shape:
            return False
        a, b = (np.asarray(value, np.float64)[defined] for value in (wanted.data, got))
        if not np.allclose(a, b, rtol=1e-2 if FLOAT_BITS.get(term.dtype) == 16 else 1e-5, equal_nan=True):
            return False
    return True


def alone(text, key):
    span = next(function.span for function in parse_mlir(text, mlir_opt=False).functions if function.key == key)
    aliases = [alias for alias in span.aliases.values() if span.chunk_start <= alias.start < span.start]
    return "\n".join(text[part.start : part.end] for part in (*aliases, span))


def verdict(file, key, random):
    from eqsat_tensor import optimize

    program, before = file[key], alone(file.render(), key)
    if not is_small(before):
        return "Too large for unoptimized MLIR"
    try:
        drawn = draw(program, random) if program.results else None
    except Error:
        drawn = None
    if drawn is None:
        return "No result, unmodelled ops, or no defined input found"
    best = dataclasses.replace(optimize(program, target="generic").program, name="")
    arguments, expected = drawn
    try:
        first = real_mlir.run(before, program.name, *copies(arguments))
    except real_mlir.Rejected:
        return "MLIR cannot lower the input"
    second = real_mlir.run(alone(file.render({key: best}), key), program.name, *copies(arguments))
    if agree(program, expected, first) and agree(program, expected, second):
        return "Input, output and interpreter agree"
    print(f"{key} disagrees", file=sys.stderr)
    return "Disagree"


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT.parent / "shared" / "mlir"
    counts, random = Counter({"Input, output and interpreter agree": 0, "Disagree": 0}), np.random.default_rng(0)
    for path in sorted(folder.rglob("*.mlir")):
        file = parse_mlir(path.read_bytes(), str(path), mlir_opt=False)
        counts.update(verdict(file, key, random) for key in file)
    rewrite_table(
        "agreement", ["| Outcome | Functions |", "| --- | --- |", *(f"| {k} | {n} |" for k, n in counts.items())]
    )
    return 1 if counts["Disagree"] else 0


if __name__ == "__main__":
    sys.exit(main())
