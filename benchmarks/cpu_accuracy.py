"""The error and the speed of the transcendentals that run on whole registers.

It rewrites the table of docs/guide/running.md.

    python benchmarks/cpu_accuracy.py [--batches 50]    # each batch has 200,000 inputs of all kinds

It fails if a function passes its stated bound.
"""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "helpers"))
import ulps
from pages import rewrite_part

import eqsat_tensor as et
from eqsat_tensor.builders.pointwise import elementwise
from eqsat_tensor.codegen.llvm.elementary import DOUBLE_ULPS, ULPS
from eqsat_tensor.ops.scalars import arith

PAGE = Path(__file__).resolve().parents[1] / "docs/guide/running.md"
CPU = et.target("cpu", threads=1)
TIMED = 1 << 14


def error(name, dtype, batches):
    """The largest, with this processor's instructions and with those of the least in its family."""
    targets = [CPU, *[et.target(CPU, isa="sse")] * (CPU.isa != "neon")]
    kernels = [ulps.compiled(name, dtype, each) for each in targets]
    inputs = (ulps.samples(name, dtype, 50_000, seed) for seed in range(batches))
    return max(ulps.largest_error(name, kernel, operands) for operands in inputs for kernel in kernels)


def speed(name, dtype):
    """NumPy's time over ours, in the cache; SciPy's for erf."""
    arrays = [np.linspace(0.1, 5, TIMED, dtype=dtype.replace("f", "float"))] * (1 + (name == "powf"))
    terms = [et.tensor(letter, (TIMED,), dtype) for letter in "xy"[: len(arrays)]]
    ours = et.compile(et.optimize(elementwise(lambda *items: arith(name, *items), *terms), CPU).program, CPU)
    calls = (ulps.reference(name), ours)
    theirs, mine = (min(timeit.repeat(lambda call=call: call(*arrays), number=5, repeat=40)) for call in calls)
    return theirs / mine


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batches", type=int, default=50)
    batches, passed = parser.parse_args().batches, True
    lines = [
        "| Function | f32: bound | Seen | Over NumPy | f64: bound | Seen | Over NumPy |",
        "| --- |" + " ---: |" * 6,
    ]
    for name in sorted(ULPS):
        cells = [f"`{name}`"]
        for dtype, bounds in (("f32", ULPS), ("f64", DOUBLE_ULPS)):
            with np.errstate(all="ignore"):
                seen = error(name, dtype, batches)
            passed &= seen <= bounds[name]
            cells += [f"{bounds[name]}", f"{seen:.2f}", f"{speed(name, dtype):.1f}×"]
        lines.append(f"| {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    rewrite_part(PAGE, "functions", "\n".join(lines))
    return not passed


if __name__ == "__main__":
    sys.exit(main())
