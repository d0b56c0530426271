"""The largest error of the compiled f32 exp, log, tanh and erf, in units in the last place of the float64 result.

    python benchmarks/cpu_accuracy.py             # every 61st f32
    python benchmarks/cpu_accuracy.py --step 1    # all of them, in about twenty minutes

It needs the extra `bench`, and fails if a function passes its stated bound.
"""

import argparse

import numpy as np
import scipy.special

import eqsat_tensor as et
from eqsat_tensor.codegen.llvm.elementary import ULPS

EXACT = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": scipy.special.erf}
BATCH = 1 << 16


def largest_error(name, target, step):
    kernel, largest = et.compile(getattr(et, name)(et.tensor("x", ("n",), "f32")), target), 0.0
    for start in range(0, 2**32, BATCH * step):
        x = np.arange(start, min(2**32, start + BATCH * step), step).astype(np.uint32).view(np.float32)
        got, exact = kernel(x), EXACT[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        if not np.array_equal(got[~finite], rounded[~finite], equal_nan=True):
            raise SystemExit(f"{name} misses a NaN or an infinity")
        largest = np.max((np.abs(got - exact) / np.spacing(np.abs(rounded)))[finite], initial=largest)
    return largest


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--step", type=int, default=61)
    parser.add_argument("--isa", help="instead of this processor's")
    options = parser.parse_args()
    target = et.target("cpu", threads=1, **({"isa": options.isa} if options.isa else {}))
    for name, bound in ULPS.items():
        with np.errstate(all="ignore"):
            error = largest_error(name, target, options.step)
        print(f"{name:5} {error:.2f} ULP, bound {bound}", flush=True)
        if not error <= bound:
            raise SystemExit(1)


if __name__ == "__main__":
    main()
