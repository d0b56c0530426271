"""`argmax`, `argmin`, `cumsum` and `top_k` against NumPy and PyTorch, in the interpreter and on every back end."""

import importlib.util

import numpy as np
import pytest
import real_mlir
import tools
import triton_worker
from cpus import CPU, runnable

import eqsat_tensor as et
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.ir.index import bounds
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.ops.structured import STRUCTURED, extents

DTYPES = ["f16", "bf16", "f32", "f64", "i1", "i8", "i32", "i64", "u8", "u32", "u64"]


def sample(shape, dtype="f32"):
    """Few distinct values, so many ties. Some rows hold their type's extremes, and some NaN of either sign."""
    generator, native = np.random.default_rng(0), numpy_dtype(dtype)
    values = generator.integers(-9, 10, shape)
    if dtype == "i1":
        return values > 5
    is_float, values = "f" in dtype, values.astype(native)
    rare = [-0.0, np.inf, -np.inf, np.nan, -np.nan] if is_float else [np.iinfo(native).min, np.iinfo(native).max]
    for place in generator.integers(0, values.size, min(values.size // 4, 8)) if values.size else ():
        values.flat[place] = rare[place % len(rare)]
    return values


def program_for(build, array, symbolic=False):
    x = et.tensor("x", [f"n{axis}" for axis in range(array.ndim)] if symbolic else array.shape, array.dtype)
    return et.function([x], build(x))


def numpy_top_k(array, k, axis=-1, largest=True):
    order = np.unique(array.astype("f8") if array.dtype.kind in "fV" else array, return_inverse=True)[1]
    places = np.argsort(-order if largest else order, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(array, places, axis), places


def assert_equal(got, wanted):
    for mine, theirs in zip(*(each if isinstance(each, tuple) else [each] for each in (got, wanted)), strict=True):
        mine, theirs = np.asarray(mine), np.asarray(theirs)
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_array_equal(
            *(each.astype("f8") if each.dtype.kind == "V" else each for each in (mine, theirs))
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_argmax_is_numpys(name, dtype):
    array = sample((3, 4, 7), dtype)
    known = array.astype("f8") if "f" in dtype else array
    for axis, keepdims in [(None, False), (None, True), (0, False), (-1, True), (-2, False)]:
        program = program_for(lambda x: getattr(x, name)(axis, keepdims), array, axis == -1)  # noqa: B023
        assert_equal(et.evaluate(program, array), getattr(np, name)(known, axis, keepdims=keepdims))


@pytest.mark.parametrize("dtype", DTYPES)
def test_cumsum_is_numpys(dtype):
    array = sample((2, 17, 3), dtype)
    for axis, symbolic in [(None, False), (0, False), (-2, False), (-2, True)]:
        with np.errstate(invalid="ignore"):
            wanted = np.cumsum(array, axis)
        assert_equal(et.evaluate(program_for(lambda x: x.cumsum(axis), array, symbolic), array), wanted)  # noqa: B023


@pytest.mark.parametrize("length", [0, 1, 16, 255, 256, 257, 4100])
@pytest.mark.parametrize("size", [None, "n", et.size("n", max=5000)], ids=["static", "unbounded", "bounded"])
def test_cumsum_of_any_length(length, size):
    array = sample((length,), "i8")
    x = et.tensor("x", [length if size is None else size], "i8")
    for dtype in (None, "i2", "?"):
        assert_equal(et.evaluate(et.cumsum(x, 0, dtype), array), np.cumsum(array, 0, dtype))


def test_cumsum_of_halves_does_not_stall():
    assert et.evaluate(et.cumsum(et.full([4096], 1, "f16")))[-1] == 4096


@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_takes_the_first_of_equals(dtype):
    array = sample((9, 3), dtype)
    for options in [(3, 0), (2, -1, False), (9, -2, False), (0, 0)]:
        program = program_for(lambda x: et.top_k(x, *options), array)  # noqa: B023
        assert_equal(et.evaluate(program, array), numpy_top_k(array, *options))


@pytest.mark.parametrize("dtype", ["f32", "i64"])
@pytest.mark.parametrize(("length", "k"), [(0, 0), (5, 5), (197, 3), (300, 300)])
def test_top_k_by_groups_and_by_sorting(length, k, dtype):
    array, size = sample((2, length), dtype), et.size("k")
    wanted, x = numpy_top_k(array, k), et.tensor("x", ("m", "n"), dtype)
    assert_equal(et.evaluate(program_for(lambda x: et.top_k(x, k), array), array), wanted)
    assert_equal(et.evaluate(et.function([x, size], et.top_k(x, size)), array, k), wanted)


def test_top_k_is_pytorchs():
    if not importlib.util.find_spec("torch"):
        tools.missing("the extra `gpu` is not installed")
    import torch

    array = np.random.default_rng(0).permutation(400).astype("f4").reshape(2, 200)
    array[0, 7] = np.nan
    for largest in (True, False):
        program = program_for(lambda x: et.top_k(x, 4, largest=largest), array)  # noqa: B023
        wanted = torch.topk(torch.from_numpy(array), 4, largest=largest)
        assert_equal(et.evaluate(program, array), (wanted.values.numpy(), wanted.indices.numpy()))


def test_empty_axes():
    rows, x = np.zeros((0, 3), "f4"), et.tensor("x", ("m", "n"))
    for name in ("argmax", "cumsum"):
        for symbolic in (False, True):
            program = program_for(lambda x: getattr(x, name)(1), rows, symbolic)  # noqa: B023
            assert_equal(et.evaluate(program, rows), getattr(rows, name)(1))
    assert_equal(et.evaluate(et.function([x], et.top_k(x, 2)), rows), (rows[:, :2], np.zeros((0, 2), "i8")))
    with pytest.raises(et.ShapeError, match="argmin needs at least one element"):
        et.argmin(et.tensor("x", (0, 3)), 0)
    with pytest.raises(et.ShapeError, match="k = 4 for axis -1"):
        et.top_k(et.tensor("x", (5, 3)), 4)
    with pytest.raises(et.ShapeError, match="has no axis -3"):
        et.cumsum(x, -3)
    for result in (et.argmax(x, 0), et.top_k(x, 1, 0).indices):
        for run in (lambda rows: et.evaluate(result, rows), et.compile(result, runnable(CPU))):  # noqa: B023
            with pytest.raises(et.UndefinedBehaviorError):
                run(rows)


@pytest.mark.parametrize(
    "build", [et.cumsum, lambda x: et.top_k(x, 50).values, lambda x: et.top_k(x, x.shape[0]).values]
)
def test_the_work_is_far_from_quadratic(build):
    def points(length):
        total = 0
        for op in (term for term in walk([build(et.tensor("x", [length]))]) if term.op is STRUCTURED):
            trips = [bounds(each.stop)[1] for scope in op.scope.chain for each in scope.ranges]
            total += np.prod([*extents(op), *trips], dtype=float)
        return total

    assert points(100 * 10_000) < 300 * points(10_000)


def together(m, x):
    """`m` is `eqsat_tensor` or NumPy. Each op has a producer, to be fused."""
    top_k = numpy_top_k if m is np else et.top_k
    return m.argmax(x * 2.0, 1), m.argmin(x, 0), m.cumsum(x[:, :32] + 1.0, -1), *top_k(-x, 2)


ARRAY = sample((5, 300))
with np.errstate(invalid="ignore"):
    WANTED = together(np, ARRAY)


def test_optimized_for_a_cpu():
    best = et.optimize(program_for(lambda x: together(et, x), ARRAY), CPU, cache=False).program
    searches = [op for op in walk(best.roots) if op.op is STRUCTURED and op.kind == "tuple"]
    assert searches and all(op.args[-1].kind == "vector" for op in searches)
    assert_equal(et.compile(best, runnable(CPU))(ARRAY), WANTED)
    assert_equal(tuple(real_mlir.run(et.to_mlir(best), "main", ARRAY)), WANTED)


def test_an_optimized_argmax_of_a_run_time_length():
    best = et.optimize(et.tensor("x", (5, "n")).argmax(-1), CPU, cache=False).program
    kernel = et.compile(best, runnable(CPU))
    for length in (1, 7, 300):
        assert_equal(kernel(ARRAY[:, :length]), ARRAY[:, :length].argmax(-1))


def test_mlir_both_ways():
    program = program_for(lambda x: (*together(et, x), et.top_k(x, x.shape[1]).indices), ARRAY, symbolic=True)
    again = et.parse_mlir(real_mlir.verify(et.to_mlir(program)))["main"]
    assert again.state is None  # so every op is modelled
    assert_equal(et.evaluate(again, ARRAY), (*WANTED, numpy_top_k(ARRAY, 300)[1]))


@pytest.mark.slow
def test_optimized_for_a_gpu(worker):
    gpu = et.target("h100")
    best = et.optimize(program_for(lambda x: together(et, x), ARRAY), gpu, cache=False).program
    assert "reduce" in [launch.kind for launch in GpuModel(gpu).launches(best.root)]
    assert_equal(worker(triton_worker.run, best, ARRAY), WANTED)


def test_the_prover_knows_what_they_mean():
    x = et.tensor("x", ("m", 40))
    for build in (lambda x: et.argmax(x, 1), lambda x: et.cumsum(x, 1), lambda x: et.top_k(x, 2).indices):
        assert et.check(build(x), build(x.T.T), exact=True).proved
        assert et.check(build(x), build(-x)).counterexample is not None


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "argmax", "argmin", "cumsum"])
def test_an_array_is_taken_as_a_constant(name):
    array = np.array([[3, 1, 2], [0, 5, 4]], "f4")
    np.testing.assert_array_equal(et.evaluate(getattr(et, name)(array, 1)), getattr(np, name)(array, 1), strict=True)
    with pytest.raises(et.ShapeError, match="expected a term, an array or a number, but got str"):
        getattr(et, name)("x", 1)
