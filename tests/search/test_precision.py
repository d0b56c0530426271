"""A value has the same bits in all its uses, and sums are accurate whatever their length, axis and type."""

import re
from dataclasses import replace

import numpy as np
import pytest
import triton_worker
from cpus import CPU, CPUS, ISAS, runnable
from rewriting import ops

import eqsat_tensor as et
from eqsat_tensor.codegen.llvm import emit_llvm
from eqsat_tensor.codegen.triton import to_triton
from eqsat_tensor.extract import extract
from eqsat_tensor.ir.types import numpy_dtype

T = et.tensor
SIZES = {"n": 300_007, "short": 77, "p": 301, "q": 1003}
# Two roundings of the result; for f32, what a block of 1,024 equal terms can lose.
TOLERANCE = {"f32": 2e-5, "f16": 2**-10, "bf16": 2**-7}


def optimized(subject, target=CPU, **options):
    return et.optimize(subject, target, cache=False, **options).program


def run(subject, *arrays, **options):
    return et.compile(optimized(subject, **options), runnable(CPU))(*arrays)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def masked_softmax():
    return et.softmax(T("x", (16, 128)) * 80**-0.5)


@pytest.mark.parametrize("isa", ISAS)
def test_a_fully_masked_row_has_a_uniform_softmax(isa):
    cpu = replace(CPU, isa=isa)
    kernel = et.compile(optimized(masked_softmax(), cpu), cpu)
    assert (kernel(np.full((16, 128), np.finfo("f4").min)) == 1 / 128).all()


def test_only_a_sum_fuses_its_product():
    x, y = T("x", (16, 64)), T("y", (16, 64))
    chain, product = x * y + x, x @ y.T
    assert not re.search(r"fma\.|fmuladd|contract", emit_llvm(optimized(chain), CPU))
    assert "contract" not in et.to_mlir(optimized(chain))
    assert "llvm.fma." in emit_llvm(optimized(product), CPU)
    launches = re.findall(r"num_warps.*", to_triton(optimized(masked_softmax(), "h100"), et.target("h100")))
    assert launches and all("enable_fp_fusion=False" in launch for launch in launches)


def test_elementwise_ops_give_the_interpreters_bits():
    x, y = T("x", (9, 67)), T("y", (9, 67))
    term, arrays = et.rsqrt(x * x + 1.0) * y - et.maximum(x * y, y), (normal(9, 67), normal(67, 9).T)
    assert np.array_equal(run(term, *arrays), et.evaluate(term, *arrays))


@pytest.mark.parametrize("view", [lambda p: p, lambda p: p.T.astype("f32").T[1:]], ids=["direct", "moved"])
def test_a_product_that_is_also_used_elsewhere_is_summed_rounded(view):
    x, y = T("x", (64, 2)), T("y", (2,))
    program = et.function([x, y], [et.sum(view(x * y), 1), et.max(x * y, 1)])
    total, _ = run(program, normal(64, 1) * np.float32([1, -1]), np.full(2, 1.2345678, "f4"))
    assert not total.any()


@pytest.mark.parametrize("finish", [lambda y: y, lambda y: y * 2.0], ids=["direct", "after another op"])
def test_overlapping_slices_of_a_sum_agree(finish):
    a, b = T("a", (40, 300)), T("b", (41, 300))
    y, arrays = finish(a @ b.T), (normal(40, 300), normal(41, 300))
    wide, tall = run(et.function([a, b], [y[1, 2:5], y[1:9, 2:4]]), *arrays)
    assert np.array_equal(wide[:2], tall[0])
    np.testing.assert_allclose(tall, finish(arrays[0] @ arrays[1].T)[1:9, 2:4], atol=1e-3)


def test_versions_for_long_sums_leave_work_on_constants_outside():
    x, w = np.ones((5, 8), "f4"), np.arange(24, dtype="f4").reshape(3, 8)
    table = et.exp(et.constant(w) / 24.0)
    program = et.optimize(et.sum(et.tensor("x", ("n", 8)), 0) * table, CPU).program
    powers = [op for op in ops(program, "structured") if "exp" in [s.attrs.name for s in op.attrs.body.operations]]
    assert ops(program, "if") and powers and all(each.kind != "branch" for op in powers for each in op.scope.chain)
    np.testing.assert_allclose(et.compile(program, runnable(CPU))(x), 5 * np.exp(w / 24), rtol=1e-6)


def test_a_program_with_several_results_has_versions_for_long_sums():
    x = T("x", ("n", 2))
    kernel = et.compile(optimized(et.function([x], [et.mean(x, 0), x[1:]])), runnable(CPU))
    for length in (5, SIZES["n"]):
        mean, rest = kernel(np.full((length, 2), 0.1, "f4"))
        np.testing.assert_allclose(mean, 0.1, rtol=TOLERANCE["f32"])
        assert rest.shape == (length - 1, 2)


@pytest.mark.parametrize("isa", ISAS)
def test_a_folded_constant_has_the_bits_of_run_time(isa):
    values, x = normal(512), T("x", (512,))
    program = et.function([x], [et.tanh(x), et.tanh(et.constant(values))])
    assert np.array_equal(*et.compile(program, replace(CPU, isa=isa))(values))


def product(_, a, b):
    return a @ b


SUMS = {
    "columns": (lambda xp, x: xp.mean(x, 0), [(200_000, 3)], "f32"),
    "a prime length": (lambda xp, x: xp.sum(x), [(300_007,)], "f32"),
    "rows": (lambda xp, x: xp.sum(x, 1), [(3, 200_003)], "f32"),
    "a middle axis": (lambda xp, x: xp.sum(x, 1), [(2, 50_001, 5)], "f32"),
    "several axes": (lambda xp, x: xp.mean(x, (0, 1, 2)), [(32, 56, 56, 4)], "f32"),
    "a symbolic length": (lambda xp, x: xp.mean(x, 0), [("n", 3)], "f32"),
    "a symbolic length that is short": (lambda xp, x: xp.mean(x, 0), [("short", 3)], "f32"),
    "two symbolic lengths": (lambda xp, x: xp.sum(x), [("p", "q")], "f32"),
    "a dot product": (product, [(300_000,), (300_000,)], "f32"),
    "a thin matmul": (product, [(4, "n"), ("n", 5)], "f32"),
    "an f16 matmul": (product, [(4, 70_001), (70_001, 5)], "f16"),
    "bf16 to one number": (lambda xp, x: xp.sum(x), [(4096,)], "bf16"),
    "a count beyond f16": (lambda xp, x: xp.mean(x, 1), [(2, 100_000)], "f16"),
    "a symbolic count beyond f16": (lambda xp, x: xp.mean(x), [("n",)], "f16"),
}


def check_sum(name, call, **options):
    """Equal terms are the worst case, since their rounding errors do not cancel."""
    formula, shapes, dtype = SUMS[name]
    inputs = [T(f"x{number}", shape, dtype) for number, shape in enumerate(shapes)]
    arrays = [np.full([SIZES.get(size, size) for size in shape], 0.1, numpy_dtype(dtype)) for shape in shapes]
    got = call(optimized(formula(et, *inputs), **options), *arrays)
    wanted = formula(np, *(array.astype("f8") for array in arrays))
    np.testing.assert_allclose(np.asarray(got).astype("f8"), wanted, rtol=TOLERANCE[dtype])


def on_cpu(program, *arrays):
    return et.compile(program, runnable(CPU))(*arrays)


@pytest.mark.parametrize("name", SUMS)
def test_sums_are_accurate(name):
    check_sum(name, on_cpu)


@pytest.mark.parametrize("name", ["columns", "bf16 to one number"])
@pytest.mark.parametrize(
    "options", [{"round_limit": 0}, {"node_limit": 1}, {"time_limit": 0}, {"tile": (64, 2), "edges": "peel"}], ids=str
)
def test_pins_and_limits_cost_no_accuracy(name, options):
    check_sum(name, on_cpu, **options)


@pytest.mark.parametrize(
    ("name", "tile"), [("bf16 to one number", None), ("a count beyond f16", None), ("rows", (4, 1024))]
)
def test_sums_are_accurate_on_a_gpu(worker, name, tile):
    check_sum(name, lambda *job: worker(triton_worker.run, *job), target="h100", tile=tile)


def test_every_term_of_a_long_sum_is_taken_once():
    counts = np.random.default_rng(0).integers(-9, 9, (SIZES["n"], 3)).astype("f4")
    kernel = et.compile(optimized(et.sum(T("x", ("n", 3)), 0)), runnable(CPU))
    for length in (0, 1, 1024, 1025, 65_536, 65_537, len(counts)):
        assert np.array_equal(kernel(counts[:length]), counts[:length].sum(0))


def test_a_16_bit_product_does_not_overflow_on_the_way():
    term = et.reduce(T("x", (2, 8), "f16"), lambda total, item: total * item, 1.0, 1)
    assert run(term, np.tile(np.float16([256] * 4 + [1 / 256] * 4), (2, 1))).tolist() == [1, 1]


def test_a_16_bit_sum_that_is_written_in_tiles_is_widened_as_a_whole():
    x = T("x", (2, 4096), "f16")

    def add_tile(at, total):
        return et.reduce(et.extract_slice(x, (0, at), (2, 8)), lambda total, item: total + item, total, 1)

    tiled = et.for_(0, 4096, 8, et.zeros((2,), "f16"), add_tile)
    assert run(tiled, np.full((2, 4096), 0.1, "f2")).tolist() == [409.5, 409.5]


def test_a_long_f16_softmax_does_not_overflow():
    assert (run(et.softmax(T("x", (1, 2**17), "f16")), np.zeros((1, 2**17), "f2")) == 2**-17).all()


def test_no_offered_program_has_the_narrow_accumulator():
    result = et.optimize(et.sum(T("x", (2100,), "f16")), CPU, cache=False)
    offered = [*result.top(3), *result.sample(3)]
    assert {float(on_cpu(program, np.ones(2100, "f2"))) for program in offered} == {2100}
    assert "widen-accumulator" in result.explain()


@pytest.mark.parametrize("options", [{"exact": True}, {"target": "generic"}], ids=str)
def test_the_written_order_can_be_had(options):
    assert float(run(et.sum(T("x", (2100,), "f16")), np.ones(2100, "f2"), **options)) == 2048


def test_a_sum_with_two_users_has_a_schedule_without_pruning():
    """A layer norm's mean is read by the variance and by the result, so no loop of either may compute it again."""
    x = T("x", (197, 768))
    centred = x - et.mean(x, 1, keepdims=True)
    norm = centred * et.rsqrt(et.mean(centred * centred, 1, keepdims=True) + 1e-5)
    outcome = et.optimize(norm, CPUS["avx512"], cache=False)._outcome
    assert extract(outcome.unpruned.graph, "greedy").cost < 1.1 * outcome.extraction.cost
