"""Index expressions, the builder and the interpreter."""

import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eqsat_tensor as et
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.operators import Operators
from eqsat_tensor.ir.scope import ROOT, Range
from eqsat_tensor.methods import METHODS
from eqsat_tensor.prove import conditions

N, P = et.size("n", max=40, multiple_of=4), et.index("p")
SCOPE = ROOT.loop((Range(1, N + 9, 3),))
(STEP,) = SCOPE.variables
BINARY = {
    "+": (lambda a, b: a + b,) * 2,
    "-": (lambda a, b: a - b,) * 2,
    "*": (lambda a, b: a * b,) * 2,
    "min": (ix.minimum, min),
    "max": (ix.maximum, max),
    "if": (lambda a, b: ix.select((a < b) | (a == 4), a, b + 1), lambda a, b: a if a < b or a == 4 else b + 1),
}
TREES = st.recursive(
    st.sampled_from("npi") | st.integers(-9, 9),
    lambda inner: (
        st.tuples(st.sampled_from(sorted(BINARY)), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.integers(1, 8))
    ),
    max_leaves=8,
)


def build(tree, leaves, plain):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    a, b = (build(part, leaves, plain) for part in tree[1:])
    return a // b if tree[0] == "//" else a % b if tree[0] == "%" else BINARY[tree[0]][plain](a, b)


@given(st.lists(TREES, min_size=8, max_size=8), st.integers(0, 10), st.integers(-30, 30), st.integers(0, 20))
def test_normal_forms_and_their_bounds_agree_with_arithmetic(trees, quarter, p, trip):
    steps = range(1, 4 * quarter + 9, 3)
    values = {"n": 4 * quarter, "p": p, "i": steps[trip % len(steps)]}
    known = {N.atom: values["n"], P.atom: p, STEP.atom: values["i"]}
    for tree in trees:
        form, wanted = build(tree, {"n": N, "p": P, "i": STEP}, False), build(tree, values, True)
        assert number(form, known) == number(conditions.simplify(form, SCOPE), known) == wanted
        assert ix.bounds(form)[0] <= wanted <= ix.bounds(form)[1]
        assert wanted % (ix.divisor(form) or 1) == 0


def test_z3_settles_what_normal_forms_cannot():
    whole = ROOT.loop((Range(0, P - P % 6, 6),))
    assert conditions.simplify(ix.minimum(6, P - whole.variables[0]), whole) == 6
    ragged = ROOT.loop((Range(0, P, 6),))
    size = ix.minimum(6, P - ragged.variables[0])
    assert conditions.simplify(size, ragged) is size
    assert conditions.upper_bound(size, ragged.facts) == 6
    assert conditions.upper_bound(P, ()) is None


FORMULAS = [
    lambda xp, x, y: x @ y.T,
    lambda xp, x, y: x[0] @ y.T @ x,
    lambda xp, x, y: x.reshape(2, 3, 4) @ y.reshape(1, 4, 6),
    lambda xp, x, y: xp.where(x > y, x - 1, 2 / y),
    lambda xp, x, y: xp.maximum(x, 0.5) ** 2 + xp.exp(-y).mean(1, keepdims=True),
    lambda xp, x, y: x[::-2, 1:100] * y[-3:, :-1],
    lambda xp, x, y: x[:, None, 2] + y[1, ::2],
    lambda xp, x, y: x[4:2].sum(0) + y.max(0) + x.min(),
    lambda xp, x, y: xp.concatenate([x, y[:, :1]], -1).reshape(-1, 2, 3).transpose(2, 0, 1),
    lambda xp, x, y: xp.pad(x, [(1, 0), (2, 3)]).sum((0, 1)) + (y.astype(np.int32) // 2 % 3).astype(np.float32),
    lambda xp, x, y: np.float32(2) * x + np.arange(4, dtype=np.float32) * xp.broadcast_to(y[0], (6, 4)),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_builder_means_what_numpy_does(formula):
    x, y = et.tensor("x", (6, 4)), et.tensor("y", (6, 4))
    arrays = np.random.default_rng(0).normal(0, 3, (2, 6, 4)).astype(np.float32)
    got = et.evaluate(et.function([x, y], [formula(et, x, y)]), *arrays)
    assert got.shape == formula(np, *arrays).shape
    np.testing.assert_allclose(got, formula(np, *arrays), rtol=1e-4, atol=1e-4)


def test_constant_bounds_clamp_on_a_run_time_size():
    x, bounds = et.tensor("x", ("n",)), (None, -3, -1, 0, 1, 3)
    keys = [slice(start, stop, step) for start in bounds for stop in bounds for step in (1, 2)]
    for data in (np.arange(length, dtype="f4") for length in range(6)):
        assert all(et.evaluate(x[key], data).tolist() == data[key].tolist() for key in keys)


@pytest.mark.parametrize("length", [0, 1, 2, 7])
def test_shifted_slices_of_a_run_time_size_agree(length):
    x, data = et.tensor("x", ("n",)), np.arange(length, dtype="f4") ** 2
    for formula in (lambda x: x[1:] - x[:-1], lambda x: x[:-2] + x[1:-1] + x[2:]):
        np.testing.assert_array_equal(et.evaluate(formula(x), data), formula(data))


def test_convolution_with_stride_and_padding():
    image, kernel = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1), np.ones((3, 3, 1, 1), np.float32)
    got = et.evaluate(et.conv2d(et.tensor("x", image.shape), et.constant(kernel), stride=2, padding=1), image)
    assert got[0, :, :, 0].tolist() == [[10, 24], [51, 90]]


def test_loops_branches_and_vectors():
    x, n = et.tensor("x", ("n",)), et.size("n")

    def body(i, doubled, total):
        lanes = et.transfer_read(x, [i], [4], padding=0.0)
        return et.transfer_write(lanes * 2.0, doubled, [i]), total + lanes

    doubled, total = et.for_(0, n, 4, [et.empty((n,)), et.transfer_read(et.zeros((4,)), [0], [4])], body)
    last = et.if_(n > 0, lambda: x[n - 1], lambda: -1.0)
    program = et.function([x], [doubled, total.sum(), last])
    assert [r.tolist() for r in et.evaluate(program, np.arange(6, dtype="f4"))] == [[0, 2, 4, 6, 8, 10], 15, 5]
    assert [r.tolist() for r in et.evaluate(program, np.zeros(0, "f4"))] == [[], 0, -1]
    assert pickle.loads(pickle.dumps(program)) == program


X = et.tensor("x", (4, 3))


@pytest.mark.parametrize(
    ("build_term", "words"),
    [
        (lambda: X @ X, "equal inner sizes"),
        (lambda: X + X.T, "do not broadcast"),
        (lambda: et.tensor("a", ("m",)) + et.tensor("b", ("n",)), "do not broadcast"),
        (lambda: X + X.astype("f16"), "one element type"),
        (lambda: X.reshape(5, 2), "cannot be reshaped"),
        (lambda: X[4], "out of bounds"),
        (lambda: X.sum(2), "no axis 2"),
        (lambda: et.pad(X, [(-1, 0), (0, 0)]), "negative"),
        (lambda: et.tensor("x", (2,), "f33"), "unknown element type"),
        (lambda: et.for_(0, 4, 1, X, lambda i, x: x.T), "yields"),
        (lambda: et.function([], [X]), "'x'"),
    ],
)
def test_ill_typed_terms_are_refused(build_term, words):
    with pytest.raises(et.ShapeError, match=words):
        build_term()


def test_a_value_cannot_leave_its_loop():
    inner = []
    et.for_(0, 4, 1, X, lambda i, x: inner.append(x[i]) or x)
    with pytest.raises(et.ShapeError, match="outside the loop"):
        inner[0] + 1


@pytest.mark.parametrize(
    ("term", "arguments", "words"),
    [
        (et.empty((2,)) + 1, [], "undefined"),
        (et.tensor("x", (2,), "i32") // 0, [np.ones(2, "i4")], "divides by zero"),
        (et.tensor("x", (2,))[0 : et.size("n")], [3, np.ones(2, "f4")], "out of bounds"),
        (et.transfer_read(et.tensor("x", ("n",)), [0], [4], in_bounds=True), [np.ones(3, "f4")], "out of bounds"),
    ],
)
def test_undefined_behaviour_is_reported(term, arguments, words):
    with pytest.raises(et.UndefinedBehaviorError, match=words):
        et.evaluate(term, *arguments)


def test_arguments_are_checked_against_declared_facts():
    with pytest.raises(et.ArgumentError, match="a multiple of 4"):
        et.evaluate(et.tensor("x", (N,)), np.ones(6, "f4"))
    with pytest.raises(et.ArgumentError, match="float64"):
        et.evaluate(X, np.ones((4, 3)))


def test_deep_terms_need_no_recursion():
    x = et.tensor("x", (2,))
    for _ in range(3000):
        x = x + 1.0
    assert et.evaluate(pickle.loads(pickle.dumps(x)), np.zeros(2, "f4")).tolist() == [3000, 3000]


def test_each_declared_operator_has_a_function():
    forwarded = [each for each in vars(Operators).values() if getattr(each, "__name__", "") == "method"]
    declared = {inspect.getclosurevars(method).nonlocals["name"] for method in forwarded}
    assert declared == METHODS.keys() - {"text", "pickled", "not_equal"}
