"""Scalar ops match the interpreter bit for bit on awkward values, and transcendentals keep their stated error."""

import itertools
import math

import numpy as np
import pytest
import ulps
from cpus import ISAS
from native import CPU, assert_same

from eqsat_tensor.codegen.llvm import compile_program
from eqsat_tensor.codegen.llvm.elementary import DOUBLE_ULPS, ULPS
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.arith import DIVISIONS
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, Shaped, numpy_dtype
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.scalar_functions import FUNCTIONS, PREDICATES
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.evaluation import evaluate_arrays
from eqsat_tensor.programs.program import function
from eqsat_tensor.targets import target

INEXACT = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh", "erf", "atan"}
INEXACT |= {"atan2", "powf"}
FLOATS = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -2.5, 0.5, 1 / 3, 65520.0, 6e-8, 1e-40, 3e38, -77.7]
FLOATS += [1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40, 1 + 2**-8]
INTEGERS = [0, 1, -1, 2, -2, 7, -7, 127, -128, 2**15, 2**31, 2**63, 2**63 - 1, 2**24 + 2**16 + 1]
LANES = 7


def samples(dtype):
    with np.errstate(all="ignore"):
        if dtype in FLOAT_BITS:
            return np.array(FLOATS).astype(numpy_dtype(dtype))
        return np.array([number % 2**64 for number in INTEGERS], np.uint64).astype(numpy_dtype(dtype))


def operations(dtype):
    """Every scalar op that takes this type, as a function of three operands."""
    example = leaves.scalar(1, dtype)
    for name, known in FUNCTIONS.items():
        for option in PREDICATES.get(name, [""] if known.result == "same" else BITS):
            try:
                arith(name, *[example] * known.arity, option=option)
            except ShapeError:
                continue
            yield name, lambda *xs, name=name, arity=known.arity, option=option: arith(name, *xs[:arity], option=option)


def compare(dtype, named, kind, isa, relaxed=False):
    pairs = np.array(list(itertools.product(range(len(samples(dtype))), repeat=2)))
    columns = [samples(dtype)[picks] for picks in (*pairs.T, pairs.sum(1) % len(samples(dtype)))]
    if any(name in DIVISIONS for name, _ in named):
        lowest = np.array(1 << BITS[dtype] - 1, np.uint64).astype(columns[0].dtype)  # when read as signed
        defined = (columns[1] != 0) & ((columns[0] != lowest) | (columns[1] != samples(dtype)[2]))
        columns = [column[defined] for column in columns]
    count, same = len(columns[0]), projection([0])
    inputs = [leaves.input_(name, Shaped(kind, (LANES if kind == "vector" else count,), dtype)) for name in "xyz"]
    results = []
    for _, compute in named:
        output = leaves.empty(inputs[0].type._replace(dtype=trace([dtype] * 3, compute).results[0].dtype))
        body = trace([dtype] * 3 + [output.dtype], compute, relaxed)
        results.append(structured(maps_of([same] * 4), body, [*inputs, output]))
    program = function(inputs, results)
    kernel, size = compile_program(program, target(CPU, isa=isa)), inputs[0].shape[0]
    for start in range(0, count, size):
        arguments = [np.resize(column[start : start + size], size) for column in columns]
        for (name, _), got, (expected, poison) in zip(named, kernel(*arguments), evaluate_arrays(program, arguments)):
            defined = np.ones(size, bool) if poison is None else ~poison
            got, expected = got[defined], np.asarray(expected)[defined]
            if name in INEXACT or (relaxed and name == "rsqrt"):
                tolerance = {"f64": 1e-15, "f32": 3e-7, "f16": 1e-3, "bf16": 8e-3}[dtype]
                np.testing.assert_allclose(got.astype("d"), expected.astype("d"), tolerance, 2e-45, err_msg=name)
            else:
                assert_same(got, expected, (name, *(argument[defined] for argument in arguments)))


@pytest.mark.parametrize("dtype", BITS)
def test_every_op_on_vectors(dtype):
    named = list(operations(dtype))
    for isa in ISAS if dtype in ("f16", "f32") else ISAS[:1]:
        compare(dtype, [item for item in named if item[0] not in DIVISIONS], "vector", isa)
    if dtype not in FLOAT_BITS:
        compare(dtype, [item for item in named if item[0] in DIVISIONS], "vector", ISAS[0])


@pytest.mark.parametrize("dtype", ["f64", "bf16"])
def test_conversions_in_loop_nests(dtype):
    compare(dtype, [item for item in operations(dtype) if item[0] in ("truncf", "extf", "fptosi")], "tensor", ISAS[-1])


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_the_cheap_extremes_keep_nan_and_the_sign_of_zero(dtype):
    named = []
    for name in ("maximumf", "minimumf", "maxnumf", "minnumf"):
        named.append((name, lambda x, y, *_, name=name: arith(name, x, y)))
        for limit in (leaves.scalar(number, dtype) for number in (0.0, -0.0, 0.5, -math.inf, math.nan)):
            named.append((name, lambda x, *_, name=name, limit=limit: arith(name, limit, x)))
    compare(dtype, named, "vector", ISAS[0], relaxed=True)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("dtype", "bounds"), [("f32", ULPS), ("f64", DOUBLE_ULPS)])
def test_transcendentals_keep_their_stated_error(dtype, bounds, isa):
    """benchmarks/cpu_accuracy.py tries many more inputs."""
    with np.errstate(all="ignore"):
        for name, bound in bounds.items():
            kernel = ulps.compiled(name, dtype, target(CPU, isa=isa))
            assert ulps.largest_error(name, kernel, ulps.samples(name, dtype, 10_000)) <= bound, name


def test_a_huge_angle_changes_no_other_lane():
    kernel, x = ulps.compiled("sin", "f32", CPU), np.linspace(0, 9, 64, dtype="f4")
    assert (kernel(np.where(np.arange(64) % 4, x, 1e30).astype("f4")) == kernel(x))[np.arange(64) % 4 > 0].all()
