"""Weights apart from code: cached without their values, packed once, and mapped from saved kernels."""

import gc
import mmap
import subprocess
import sys
import weakref

import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.builders.weights import weight
from eqsat_tensor.building import build
from eqsat_tensor.codegen import llvm
from eqsat_tensor.search import pipeline, retrying

CPU = et.target("cpu", threads=1)
RANDOM = np.random.default_rng(0)
X = et.tensor("x", (8, 16))


def numbers(*shape):
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


def held(kernel):
    return kernel._image.constants


@pytest.fixture
def forbid(monkeypatch):
    """From the call on, neither a search nor the back end may run."""

    def start():
        monkeypatch.delattr(retrying, "searched")
        monkeypatch.delattr(llvm, "blueprint_of")

    return start


@pytest.mark.parametrize("cut", [np.s_[...], np.s_[1, 2, 3, ...], np.s_[::2, ::-1], np.s_[:0]], ids=str)
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)], ids=str)
def test_a_weight_is_its_array_in_any_layout(cut, order):
    array = numbers(4, 5, 6).transpose(order)[cut]
    x = et.tensor("x", array.shape)
    got = et.compile(x + weight(array) * 2.0, CPU)(np.ones(array.shape, "f4"))
    np.testing.assert_array_equal(got, 1 + array * 2)


def test_a_weight_is_not_copied_and_a_constant_is():
    table, ids = numbers(9, 4), et.tensor("ids", (2,), "i64")
    assert weight(table) is weight(table[:]) is not weight(table, version=1)
    assert np.shares_memory(held(et.compile(weight(table)[ids], CPU))[0], table)
    copying, before = et.compile(et.constant(table)[ids], CPU), table[:2].copy()
    table += 1
    np.testing.assert_array_equal(copying(np.arange(2)), before)


@pytest.mark.parametrize("make", [build, lambda term, cpu: et.compile(et.optimize(term, cpu).program, cpu)])
def test_other_weights_are_only_packed(make, forbid):
    x, w, bias = numbers(8, 16), np.zeros((32, 16), "f4"), np.zeros(32, "f4")
    assert not make(X @ weight(w).T + weight(bias), CPU)(x).any()
    forbid()
    for version in (1, 2):
        w[...], bias = numbers(32, 16), numbers(32)
        np.testing.assert_array_equal(make(X @ weight(w, version).T + weight(bias), CPU)(x), x @ w.T + bias)


def test_code_is_cached_without_any_large_constant(forbid):
    x = et.tensor("x", (2048,))
    et.compile(x + et.constant(numbers(1024, 2048)).sum(0), CPU)
    forbid()
    other = numbers(1024, 2048)
    np.testing.assert_array_equal(et.compile(x + et.constant(other).sum(0), CPU)(other[0]), other[0] + other.sum(0))


def test_tied_weights_are_another_program():
    a, b, x = numbers(16), numbers(16), numbers(8, 16)
    for second in (a, b):
        np.testing.assert_array_equal(build(X * weight(a) + weight(second), CPU)(x), x * a + second)


def test_a_search_that_relied_on_a_range_is_repeated_outside_it():
    w, x = np.abs(numbers(16, 32)) * (np.arange(16)[:, None] > 0), np.ones((8, 16), "f4")
    w = w.astype("f4")
    for scale in (np.full(32, 2, "f4"), np.full(32, np.inf, "f4")):  # scaled weights would hold 0 * inf
        np.testing.assert_array_equal(build((X @ weight(w)) * weight(scale), CPU, over="reals")(x), (x @ w) * scale)


def test_what_a_gpu_search_computed_from_weights_is_computed_again(forbid):
    def optimized(w, scale):
        return et.optimize((X @ weight(w)) * weight(scale), "h100", over="reals").program

    optimized(-np.ones((16, 16), "f4"), -np.ones(16, "f4"))
    forbid()
    x, w, scale = numbers(8, 16), numbers(16, 16), numbers(16)
    np.testing.assert_array_equal(et.evaluate(optimized(w, scale), x), (x @ w) * scale)


def test_kernels_share_what_is_packed_until_the_last_is_freed():
    w = numbers(16, 32)
    first = et.compile(X @ et.tanh(weight(w)), CPU)
    gc.collect()
    second = et.compile(et.tensor("row", (1, 16)) @ et.tanh(weight(w)), CPU)
    assert held(first)[0] is held(second)[0]
    packed = weakref.ref(held(first)[0])
    del first, second
    gc.collect()
    assert packed() is None


def test_a_second_process_loads_neither_the_optimizer_nor_the_back_end():
    script = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import numpy as np
import eqsat_tensor as et
from eqsat_tensor.builders.weights import weight
from eqsat_tensor.building import build
w = np.full((4, 4), len(sys.argv), "f4")
assert (build(et.tensor("x", (4, 4)) - weight(w).T)(w) == 0).all()
"""
    for barred in (["ml_dtypes"], ["ml_dtypes", "egglog", "z3", "eqsat_tensor.search", "eqsat_tensor.codegen"]):
        subprocess.run([sys.executable, "-c", script, *barred], check=True, timeout=120)


def test_saved_weights_are_mapped_and_checked(tmp_path):
    path, table, bias = tmp_path / "k", numbers(1000, 300), numbers(300).astype("f2")
    et.compile(weight(table)[et.tensor("ids", (3,), "i64")].astype("f16") + weight(bias), CPU).save(path)
    loaded, data = et.load(path), path.read_bytes()
    assert all(isinstance(array.base.base.obj, mmap.mmap) for array in held(loaded))
    loaded.save(path)
    assert path.read_bytes() == data
    np.testing.assert_array_equal(loaded(np.array([999, 0, 5])), table[[999, 0, 5]] + bias)
    (tmp_path / "damaged").write_bytes(data[:-9000] + bytes([data[-9000] ^ 1]) + data[-8999:])
    with pytest.raises(et.ParseError, match="damaged"):
        et.load(tmp_path / "damaged")


def test_the_programs_of_a_model_share_one_packed_copy_for_any_number_of_rows(monkeypatch):
    monkeypatch.setattr(pipeline, "_SMALL_PROGRAM", 0)
    gain, first, second = numbers(256), numbers(100, 256), numbers(100, 256)
    kernels = []
    for rows in (1, et.size("rows", min=2)):
        scaled = et.tensor("x", (rows, 256)) * weight(gain)
        kernels.append(build([scaled @ weight(first).T, scaled @ weight(second).T], CPU, over="reals"))
    for kernel, x in [(kernels[0], numbers(1, 256)), (kernels[1], numbers(7, 256)), (kernels[1], numbers(61, 256))]:
        np.testing.assert_array_equal(kernel(x), [x * gain @ first.T, x * gain @ second.T])
    packed = [{id(array) for array in held(kernel) if array.ndim == 3} for kernel in kernels]
    assert packed[0] == packed[1] and len(packed[0]) == 2 and len(held(kernels[1])) == 3


def test_new_weights_need_no_search_with_the_disk_cache_off(forbid, monkeypatch):
    monkeypatch.setenv("EQSAT_TENSOR_CACHE", "off")
    build(X - weight(numbers(16)), CPU)
    forbid()
    x, bias = numbers(8, 16), numbers(16)
    np.testing.assert_array_equal(build(X - weight(bias), CPU)(x), x - bias)
