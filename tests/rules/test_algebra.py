"""The family `algebra`: what it finds, and that ordinary inputs of a model stay finite and accurate under it."""

import functools
import math

import numpy as np
import pytest
from cpus import CPU
from rewriting import ops

import eqsat_tensor as et
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.search.forms import Forms
from eqsat_tensor.search.options import check_options
from eqsat_tensor.search.pipeline import Search

T, DRAW = et.tensor, np.random.default_rng(0)
A, B, C, v = T("A", (40, 40)), T("B", (40, 40)), T("C", (40, 40)), T("v", (40,))
LOWEST = np.finfo("f4").min


def data(*shape, dtype="f32"):
    return DRAW.standard_normal(shape).astype(numpy_dtype(dtype))


def weights(*shape):
    return et.constant(data(*shape))


def best(subject, over="reals", **options):
    return et.optimize(subject, "generic", over=over, **options).program


@pytest.fixture
def unscheduled(monkeypatch):
    """Searches stop after their first phase."""
    monkeypatch.setattr(Search, "_schedule", lambda *_: None)


def chosen_form(subject, target):
    """The form that would be scheduled first."""
    return next(Forms(Search(as_program(subject), check_options(target, over="reals")), ()).best(1))


def on_inputs(subject):
    """The structured ops that run in each call, other than fills."""
    return [op for op in ops(subject, "structured") if ops(op, "input")]


def products(subject):
    return [op for op in on_inputs(subject) if op.attrs.maps.reductions and op.attrs.maps.inputs == 2]


def work(subject):
    return sum(math.prod(extents(op)) for op in on_inputs(subject))


def assert_close(subject, found, *arguments):
    program = as_program(subject)
    arguments = arguments or [data(*each.shape, dtype=each.dtype) for each in program.inputs]
    wanted, got = (np.asarray(et.evaluate(each, *arguments), float) for each in (program, found))
    np.testing.assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())


def batch_norm(x):
    size = x.shape[-1]
    return (x - weights(size)) / et.sqrt(weights(size) ** 2 + 1e-5) * weights(size) + weights(size)


X, ROW = T("X", (3, 40, 40)), T("row", (2, 40))
IMAGE, KERNEL = T("image", (1, 6, 6, 4)), weights(3, 3, 4, 8)
FOUND = {
    "vector": ((A @ B) @ v, A @ (B @ v)),
    "transposes": ((A @ B).T @ v, v @ A @ B),
    "batches": (X @ A @ B, X @ (A @ B)),
    "factoring": (A @ B - A @ C, A @ (B - C)),
    "distributing": (ROW @ (A + B @ C), ROW @ A + ROW @ B @ C),
    "sum": ((A @ B).sum(0), A.sum(0) @ B),
    "scale": (((A / 8.0) @ B * v) @ v, A @ (B @ (v * v)) / 8.0),
    "batch norm": (batch_norm(et.conv2d(IMAGE, KERNEL)), et.conv2d(IMAGE, KERNEL) + weights(8)),
    "gain and bias": ((A * weights(40) + weights(40)) @ weights(40, 9) + weights(9), A @ weights(40, 9) + weights(9)),
}


@pytest.mark.parametrize("name", FOUND)
def test_the_form_that_one_would_write_by_hand_is_found(name):
    written, by_hand = FOUND[name]
    found = best(written)
    assert work(found) <= work(by_hand) < work(written)
    assert_close(written, found)


def test_the_default_finds_only_what_keeps_every_bit():
    assert work(best((A @ B) @ v, "reordered")) == work((A @ B) @ v)
    assert best((B.T @ A.T).T, "bits") == as_program(A @ B)
    assert work(best((A @ B @ C)[7], "bits")) == work(A[7] @ B @ C)
    with pytest.warns(UserWarning, match="'algebra' is left out of the rules: it needs over='reals'"):
        assert work(best((A @ B) @ v, "reordered", rules=["default", "algebra"])) == work((A @ B) @ v)


def test_a_chain_of_twelve_reaches_the_optimum():
    sizes = [int(size) for size in np.random.default_rng(1).integers(2, 400, 13)]

    @functools.cache
    def least(i, j):
        return min((least(i, k) + least(k, j) + sizes[i] * sizes[k] * sizes[j] for k in range(i + 1, j)), default=0)

    chain = functools.reduce(et.matmul, [T(f"m{number}", sizes[number : number + 2]) for number in range(12)])
    assert work(best(chain)) == least(0, 12)


def test_a_dequantization_scale_is_applied_after_the_product(unscheduled):
    layer = T("x", (1, 2048)) @ (T("q", (2048, 2048), "i8").astype("f32") * T("s", (2048,)))
    (product,) = products(chosen_form(layer, CPU))
    assert product.args[1].dtype == "i8"


def test_projections_are_merged_where_that_pays(unscheduled):
    def layer(width):
        x = T("x", (2048, 256))
        return et.function([x], [x @ weights(256, width) + weights(width) for _ in "qkv"])

    assert [len(products(chosen_form(layer(width), CPU))) for width in (16, 512)] == [1, 3]


def test_a_gpu_gets_its_constants_folded():
    result = et.optimize(layer := batch_norm(A @ weights(40, 40)), "h100", over="reals")
    assert {"scale-operand", "precompute"} <= set(result.explain().split())
    assert len([each for each in ops(result.program, "constant") if each.kind == "tensor"]) == 2
    assert_close(layer, result.program)


def weighted(scores, values, how):
    powers = et.exp(scores - et.max(scores, -1, keepdims=True))
    total = powers.sum(-1, keepdims=True)
    return (powers / total if how == "divide" else powers * (1.0 / total)).astype(values.dtype) @ values


@pytest.mark.parametrize(
    ("how", "dtype"), [("divide", "f32"), ("multiply", "f32"), ("divide", "f16"), ("multiply", "f16")]
)
def test_a_softmax_divides_after_its_product(how, dtype, unscheduled):
    n, mask = et.size("n", max=4096), np.array([[0], [LOWEST], [0]], "f4")
    scores, values = T("scores", (3, n)), T("values", (n, 2), dtype)
    masked = et.where(et.arange(n) % 3 != 1, scores + mask, -np.inf)
    program = et.function([scores, values], weighted(masked, values, how))
    form = chosen_form(program, CPU)
    (product,) = products(form)
    assert {product.args[0].dtype, product.args[1].dtype} == {dtype}
    assert not any(step.attrs.name == "divf" for op in on_inputs(product) for step in op.attrs.body.operations)
    for length in (0, 1, 300):  # with f16, the values of a row add up to far more than that can hold
        arguments = data(3, length) * 1e4, np.full((length, 2), 6e4, numpy_dtype(dtype))
        np.testing.assert_allclose(et.evaluate(form, *arguments), np.full((3, 2), 6e4 * bool(length)), rtol=1e-3)


def halves(value, *shape):
    return np.full(shape, value, "f2")


H, G, U = T("H", (8, 8), "f16"), T("G", (8, 8), "f16"), T("U", (8,), "f16")
WIDE, NEAR = T("wide", (8, 8)), 1e4 + np.round(data(40, 40) * 8)
RISKY = {
    "a chain in f16": ((H @ G) @ U, halves(1e-4, 8, 8), halves(200, 8, 8), halves(200, 8)),
    "a sum of f16": (H @ G + H @ G.T, halves(1e-3, 8, 8), halves(6e4, 8, 8)),
    "a gain in f16": ((H * U) @ et.constant(halves(500, 8, 8)), halves(1e-3, 8, 8), halves(500, 8)),
    "a norm cast to f16": (
        (WIDE / et.sqrt((WIDE * WIDE).sum(1, keepdims=True) + 1.0)).astype("f16") @ G,
        np.full((8, 8), 1e6, "f4"),
        halves(1, 8, 8),
    ),
    "a large mean": ((A - A.mean(1, keepdims=True)) @ v, NEAR, data(40)),
    "a large constant mean": ((A + et.constant(np.full(40, -1e4, "f4"))) @ weights(40, 3), NEAR),
    "nearly equal operands": ((A - B) @ v, NEAR, NEAR[::-1], data(40)),
    "a mask as a factor": (
        et.exp((ROW.T @ ROW) * LOWEST),
        np.tile(np.array([[2], [0]], "f4"), 40) * (np.arange(40) < 1) / 4,
    ),
}


@pytest.mark.parametrize("name", RISKY)
def test_no_form_overflows_or_cancels(name, unscheduled):
    subject, *arguments = RISKY[name]
    inputs = sorted(as_program(subject).inputs, key=[H, WIDE, G, U, A, B, v, ROW].index)
    program, arguments = (
        et.function(inputs, subject),
        [each.astype(numpy_dtype(x.dtype)) for x, each in zip(inputs, arguments)],
    )
    wanted, result = (
        et.evaluate(program, *arguments).astype(float),
        et.optimize(program, CPU, over="reals", cache=False),
    )
    assert np.isfinite(wanted).all()
    for form in (result.program, *result.sample(12)):
        got = et.evaluate(form, *arguments)
        np.testing.assert_allclose(got, wanted, atol=np.abs(wanted).max() * (1e-2 if subject.dtype == "f16" else 1e-5))
