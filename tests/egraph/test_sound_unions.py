"""Every term of an e-graph is defined whenever its scope runs, and the members of a class have one value."""

import numpy as np
import pytest
from members import assert_members_agree
from random_programs import Maker, model_cpu, network, tangle

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk

N, K = et.size("n"), et.size("k")
X, STARTS = et.tensor("x", (16,)), et.tensor("starts", (2,), "i64")
RAMP = np.arange(16, dtype="f4")
INTS, FLAGS = et.tensor("ints", (N,), "i32"), et.tensor("flags", (N,), "i1")


def assert_sound(program, *cases, rules="default"):
    """Each case is the arguments and then the results."""
    result = et.optimize(program, "generic", rules=rules, cache=False)
    on_cpu = et.optimize(program, model_cpu(), rules=rules, cache=False)
    for arguments, wanted in cases:
        assert_members_agree(result, *arguments)
        for found in [result.program, on_cpu.program, *result.sample(20), *on_cpu.sample(5)]:
            for got, want in zip(et.evaluate(found, *arguments), wanted, strict=True):
                np.testing.assert_array_equal(got, want, str(found))
    return result


def window_sum(start, read, stop=3, step=1):
    """Adds up four lanes read at `start`, `start + 4` and so on."""
    zero = et.transfer_read(et.zeros((4,)), (0,), (4,), in_bounds=True)
    _, total = et.for_(0, stop, step, [start, zero], lambda i, at, total: (at + 4, total + read(at)))
    return et.transfer_write(total, et.empty((4,)), (0,), in_bounds=True)


def promised(at):
    return et.transfer_read(et.extract_slice(X, (at,), (4,)), (0,), (4,))


def padded(at):
    return et.transfer_read(X, (at,), (4,))


def windows(start, trips):
    return np.pad(RAMP, (0, 32))[start : start + 4 * trips].reshape(trips, 4).sum(0)


@pytest.mark.parametrize(
    ("stops", "step"),
    [((3, 3), 1), ((N, N), 1), ((N, N), 2), ((5, 4), 2)],
    ids=["static", "maybe no trip", "both peeled", "equal once peeled"],
)
def test_a_promise_about_a_carried_value_holds_in_its_own_loop_only(stops, step):
    sums = [window_sum(STARTS[0], promised, stops[0], step), window_sum(STARTS[1], padded, stops[1], step)]

    def case(n):
        trips = [len(range(0, n if stop is N else stop, step)) for stop in stops]
        return (RAMP, np.array([0, 10]), n), (windows(0, trips[0]), windows(10, trips[1]))

    assert_sound(et.function([X, STARTS, N], sums), case(0), case(3), case(4))


def test_siblings_inside_a_loop_and_in_branches_are_kept_apart():
    def both(_, first, second):
        inside = et.if_(N > 0, lambda: window_sum(STARTS[0], promised), lambda: first)
        return first + inside, second + et.if_(N > 0, lambda: window_sum(STARTS[1], padded), lambda: second)

    program = et.function([X, STARTS, N], et.for_(0, 2, 1, [et.zeros((4,))] * 2, both))
    taken = (RAMP, np.array([0, 6]), 1), (2 * windows(0, 3), 2 * windows(6, 3))
    assert_sound(program, taken, ((RAMP, np.array([99, 99]), 0), np.zeros((2, 4))))


def test_siblings_with_one_start_and_different_strides_are_kept_apart():
    def total(stride, read):
        return et.for_(0, 3, 1, [STARTS[0], padded(0)], lambda i, at, total: (at + stride, total + read(at)))[1]

    program = et.function([X, STARTS], [total(4, promised), total(8, padded)])
    wanted = RAMP[:4] + windows(0, 3), RAMP[:4] + RAMP[:4] + RAMP[8:12]
    assert_sound(program, ((RAMP, np.array([0, 0])), wanted))


def test_what_a_branch_or_an_idle_loop_promises_does_not_hold_outside():
    fallback = padded(K)
    in_branch = et.if_(N > 0, lambda: promised(K), lambda: fallback)
    in_loop = et.for_(0, N, 1, fallback, lambda _, total: total + promised(K))
    program = et.function([X, N, K], [in_branch, in_loop, fallback])
    edge, inside = [14, 15, 0, 0], RAMP[4:8]
    assert_sound(program, ((RAMP, 0, 14), [edge] * 3), ((RAMP, 2, 4), [inside, 3 * inside, inside]))


def test_a_kernel_does_not_take_one_call_sites_sizes_for_anothers():
    a, w = et.tensor("a", (N, 8)), et.tensor("w", (8, 8))
    whole_tiles = et.if_((N % 8 == 0) & (N >= 8) & (N <= 16), lambda: a @ w, lambda: a * 1.0)
    result = et.optimize(et.function([a, w], [whole_tiles, a @ w]), model_cpu(), cache=False)
    for rows in (0, 3, 8, 19):
        data, weights = np.arange(8 * rows, dtype="f4").reshape(rows, 8), np.eye(8, dtype="f4")[::-1]
        for program in [result.program, *result.sample(4)]:
            first, second = et.evaluate(program, data, weights)
            assert np.array_equal(second, data @ weights) and np.array_equal(first, second if rows == 8 else data)


def test_results_have_the_scopes_that_users_build():
    def program(read):
        return et.function([X], [et.for_(0, 3, 1, X[at : at + 4], lambda _, y: y + read()) for at in (0, 4)])

    result = et.optimize(program(lambda: X[2:10][1:5]), "generic", rules=["slices"], cache=False)
    assert result.program == program(lambda: X[3:7])
    assert all(term.scope.owner is None for found in result.sample(10) for term in walk(found.roots))


DATA, REAL = et.tensor("data", (4,), "i32"), et.tensor("real", (4,))
UNDEFINED = {
    "empty": lambda: et.empty((4,), "i32"),
    "half written": lambda: et.insert_slice(DATA[0:2], et.empty((4,), "i32"), [0]),
    "conversion": lambda: REAL.astype("i32"),
    "from a loop": lambda: et.for_(0, 2, 1, et.empty((4,), "i32"), lambda _, y: y + DATA),
}


@pytest.mark.parametrize("make", UNDEFINED.values(), ids=UNDEFINED)
@pytest.mark.parametrize("assumed", [False, True])
def test_a_value_is_not_replaced_by_one_that_is_less_defined(make, assumed):
    zeros = et.zeros((4,), "i32")
    rule = et.rule("times-zero", INTS * 0, et.zeros((N,), "i32"), assumed=assumed)
    unused = et.where(DATA > 9, make() * 0, DATA)
    program = et.function([DATA, REAL], [unused, zeros + DATA, DATA * 0])
    arguments = np.arange(4, dtype="i4"), np.array([1, np.nan, 1e30, -np.inf], "f4")
    result = assert_sound(program, (arguments, [range(4), range(4), [0] * 4]), rules=["default", rule])
    assert " 0 fired" not in result.explain(rule="times-zero")


def test_two_ways_of_defining_an_undefined_value_are_not_taken_for_equal():
    rules = [et.rule(f"is-{n}", et.empty((N,), "i32") + INTS, INTS * 0 + n, assumed=True) for n in (1, 2)]
    program = et.function([DATA], [et.where(DATA > 9, et.empty((4,), "i32") + DATA, DATA), DATA * 0 + 1, DATA * 0 + 2])
    assert_sound(program, ((np.arange(4, dtype="i4"),), [range(4), [1] * 4, [2] * 4]), rules=["default", *rules])


def test_a_select_keeps_shielding_an_undefined_operand():
    rule = et.rule("mask", et.where(FLAGS, INTS, 0), FLAGS.astype("i32") * INTS)
    program = et.function([DATA, REAL], [et.where(REAL < 9.0, each, 0) for each in (REAL.astype("i32"), DATA)])
    arguments = np.arange(4, dtype="i4"), np.array([1, np.nan, 1e30, 5], "f4")
    result = assert_sound(program, (arguments, [[1, 0, 0, 5], [0, 0, 0, 3]]), rules=["default", rule])
    assert "1 fired" in result.explain(rule="mask") and "may be undefined" in result.explain(rule="mask")


@pytest.mark.parametrize("template", [network, tangle])
@pytest.mark.parametrize("seed", range(5))
def test_the_members_of_each_class_agree_on_random_programs(template, seed):
    draw = Maker(seed)
    results = template(draw)
    program = et.function(draw.inputs, results)
    assert_members_agree(et.optimize(program, "generic", exact=True, cache=False), *draw.arguments(program))
