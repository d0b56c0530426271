"""Kernels that write a result into an argument."""

import pickle

import aliasing
import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.builders.weights import weight
from eqsat_tensor.building import build
from eqsat_tensor.codegen.llvm.views import Memory

CPU = et.target("cpu", threads=1)
A, B = et.tensor("a", (4,)), et.tensor("b", (4,))
SLOTS = 2048


def numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def test_any_result_can_take_the_place_of_any_input():
    for seed in range(40):
        program, arguments = aliasing.case(seed)
        whole = [number for number, result in enumerate(program.results) if result.shape == (4, 4)]
        updates = dict(zip("ab" if seed % 2 else "ba", whole))
        kernel = et.compile(program, CPU, updates=updates)
        for flag in (0, 1):
            given = {name: array.copy() for name, array in zip("ab", arguments)}
            got, expected = kernel(*given.values(), flag), et.evaluate(program, *arguments, flag)
            got, expected = (got, expected) if len(program.results) > 1 else ([got], [expected])
            assert all(map(np.array_equal, got, expected)), f"seed {seed}"
            for (name, array), before in zip(given.items(), arguments):
                assert got[updates[name]] is array if name in updates else np.array_equal(array, before)


def at_a_position(new, cache, ids):
    return et.insert_slice(new, cache, [0, et.extract_element(ids, [0]).astype("index"), 0])


def by_indices(new, cache, ids):
    def step(i, held):
        row = et.extract_slice(new, [0, i, 0], [2, 1, 16])
        return et.insert_slice(row, held, [0, et.extract_element(ids, [i]).astype("index"), 0])

    return et.for_(0, 3, 1, cache, step)


@pytest.mark.parametrize("insert", [at_a_position, by_indices])
def test_an_insert_into_a_cache_does_not_copy_it(insert, monkeypatch):
    x, cache, ids = et.tensor("x", (2, 3, 16)), et.tensor("cache", (2, SLOTS, 16)), et.tensor("ids", (3,), "i64")
    w, copied, copy = numbers(16, 16), [], Memory.copy
    monkeypatch.setattr(Memory, "copy", lambda self, *views: copied.append(views[0].shape) or copy(self, *views))
    filled = insert(x @ weight(w), cache, ids)
    program = et.function([x, cache, ids], [x @ et.transpose(filled, (0, 2, 1)), filled])
    kernel, given = build(program, CPU, updates={"cache": 1}), [numbers(2, 3, 16), numbers(2, SLOTS, 16)]
    expected = given[1].copy()
    expected[:, 70:73] = given[0] @ w
    scores, returned = kernel(*given, np.arange(70, 73))
    assert returned is given[1] and cache.shape not in copied
    np.testing.assert_array_equal(returned, expected)
    np.testing.assert_array_equal(scores, given[0] @ expected.transpose(0, 2, 1))
    with pytest.raises(et.UndefinedBehaviorError):
        kernel(*given, np.full(3, SLOTS))
    np.testing.assert_array_equal(returned, expected)


def test_a_result_of_unknown_shape_keeps_the_old_elements():
    count = et.tensor("count", (1,), "i64")
    old = et.extract_slice(A, [0], [et.extract_element(count, [0]).astype("index")])
    kernel = et.compile(et.function([A, count], [old, A + 1.0]), CPU, updates={"a": 1})
    assert [each.tolist() for each in kernel(np.zeros(4, "f4"), np.array([2]))] == [[0, 0], [1, 1, 1, 1]]


def test_arguments_that_are_strided_shared_or_read_only():
    kernel = pickle.loads(pickle.dumps(et.compile(et.function([A, B], [A + B[::-1]]), CPU, updates={"a": 0})))
    for first, second in [(np.s_[::2], np.s_[4:]), (np.s_[:4], np.s_[:4]), (np.s_[3:7], np.s_[:4])]:
        data, expected = np.arange(8, dtype="f4"), np.arange(8, dtype="f4")
        expected[first] = data[first] + data[second][::-1]
        argument = data[first]
        assert kernel(argument, data[second]) is argument
        np.testing.assert_array_equal(data, expected)
    with pytest.raises(et.ArgumentError, match="updates 'a', which is read-only"):
        kernel(np.broadcast_to(np.float32(1), 4), data[:4])
    with pytest.raises(et.ArgumentError, match="both 'a' and 'b', which overlap"):
        et.compile(et.function([A, B], [B, A]), CPU, updates={"a": 0, "b": 1})(data[:4], data[2:6])


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ({"c": 0}, "no input 'c'"),
        ({"a": 2}, "main has 2"),
        ({"a": 1}, "a result of its own type"),
        ({"a": 0, "b": 0}, "only one input"),
        (["a"], "must map"),
    ],
)
def test_an_impossible_update_is_refused(updates, message):
    with pytest.raises(et.ArgumentError, match=message):
        et.compile(et.function([A, B], [A + B, A[1:]]), CPU, updates=updates)
