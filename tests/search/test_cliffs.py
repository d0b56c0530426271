"""Programs whose speed once hung on their spelling or on a run-time size keep their vector code, and their values."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from cpus import CPU, CPUS, runnable
from native import agree, guarded

import eqsat_tensor as et
from eqsat_tensor.cost.threads import is_worth_sharing
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.control import IF, LOOP
from eqsat_tensor.ops.shapes import COLLAPSE, CONCAT
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import CREATE_MASK
from eqsat_tensor.search.regions import on_tensors
from eqsat_tensor.search.sharing import with_groups

DRAW = np.random.default_rng(0)


def draw(*shape):
    return DRAW.integers(-3, 4, shape).astype("f4")


def optimized(term, cpu=CPU):
    program = et.optimize(term, cpu).program
    return list(walk(program.roots)), et.compile(program, runnable(cpu))


def conditions(terms):
    return {repr(term.attrs.then.condition) for term in terms if term.op is IF}


def test_typical_values_are_a_set_that_is_stored_with_the_size():
    n = et.size("n", max=600, typical=(512, 1, 64))
    assert n is et.size("n", max=600, typical=[1, 64, 64, 512])
    assert et.size("n", typical=7) is et.size("n", typical=(np.int64(7),))
    program = et.function([x := et.tensor("x", (n, 4))], [x + 1.0])
    assert pickle.loads(pickle.dumps(program)) == program
    assert et.parse_mlir(et.to_mlir(program))["main"].inputs[0].shape[0] is n
    other = et.tensor("x", (et.size("n", max=600), 4))
    assert et.function([other], [other + 1.0]).digest != program.digest


@pytest.mark.parametrize("typical", [(), 2.5, "8", True, (8, None), -8, 12, 128], ids=repr)
def test_a_bad_typical_value_is_refused(typical):
    with pytest.raises(et.ShapeError, match=r"typical.*'n'|'n'.*typical"):
        et.size("n", max=64, multiple_of=8, typical=typical)


def test_each_small_typical_value_gets_a_version_and_any_value_is_right(tmp_path):
    n = et.size("n", typical=(1, 7, 300))
    terms, kernel = optimized(et.tensor("a", (n, 16)) @ et.tensor("b", (16, 16)))
    assert {"n == 1", "n <= 7"} <= conditions(terms)
    assert not any(on_tensors(term) and term.attrs.maps.reductions for term in terms)
    kernel.save(tmp_path / "kernel")
    for rows in (0, 1, 2, 7, 8, 49, 301):
        a, b = draw(rows, 16), draw(16, 16)
        np.testing.assert_array_equal(et.load(tmp_path / "kernel")(a, b), a @ b)


def test_few_run_time_columns_get_versions():
    terms, kernel = optimized(et.tensor("a", (12, 32)) @ et.tensor("b", (32, "n")))
    assert conditions(terms) == {"n == 1", "n <= 8"}
    assert {term.shape for term in terms if term.op is IF} == {(12, et.size("n"))}  # or the result would be copied
    for columns in (0, 1, 2, 8, 9, 50):
        a, b = draw(12, 32), draw(32, columns)
        np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_short_rows_are_merged_unless_they_have_gaps():
    a, b = et.tensor("a", ("n", "k")), et.tensor("b", ("n", "k"))
    dense, kernel = optimized(a + b)
    assert {term.ndim for term in dense if term.kind == "vector"} == {1}
    gapped, other = optimized(a[:, 1:] + b[:, 1:])
    assert conditions(gapped)
    for shape in ((0, 3), (5, 0), (41, 3), (3, 41)):
        x, y = draw(*shape), draw(*shape)
        np.testing.assert_array_equal(kernel(x, y), x + y)
        np.testing.assert_array_equal(other(x, y), (x + y)[:, 1:])


def test_run_time_axes_of_rows_are_one_product_and_a_sparse_slice_computes_no_more():
    x, w = et.tensor("a", ("b", "n", 6, 16)), et.tensor("w", (16, 16))
    terms, kernel = optimized(et.abs(x @ w)[:, :, -1])
    assert {term.ndim for term in terms if term.op is STRUCTURED and term.attrs.maps.reductions} == {2}
    assert all(6 not in term.shape for term in terms if term.op is LOOP and term.kind == "tensor")
    for shape in ((0, 2), (50, 1), (3, 7)):
        a, b = draw(*shape, 6, 16), draw(16, 16)
        np.testing.assert_array_equal(kernel(a, b), abs(a @ b)[:, :, -1])


def test_rows_that_are_computed_inside_a_wider_pad_are_not_merged():
    terms, kernel = optimized(et.pad(et.tensor("x", (9, 24)) + 1.0, [(0, 1), (0, 3)]))
    assert not any(term.op is COLLAPSE for term in terms)
    x = draw(9, 24)
    np.testing.assert_array_equal(kernel(x), np.pad(x + 1, [(0, 1), (0, 3)]))


def test_only_the_axis_that_the_work_runs_along_gets_plain_versions():
    x, scale = et.tensor("x", ("n", "k")), et.tensor("scale", ("n",))
    terms, _ = optimized(x * (scale + 1.0)[:, None])
    assert conditions(terms) == {"k == 1", "k <= 39"}


def test_a_long_sum_of_run_time_lengths_runs_on_vectors_and_stores_no_terms():
    terms, kernel = optimized(et.abs(et.tensor("x", ("n", "k"))).sum())
    assert not any(on_tensors(term) and term.attrs.maps.reductions for term in terms)
    assert all(term.attrs.maps.reductions for term in terms if term.op is STRUCTURED and "absf" in str(term.attrs.body))
    for shape in ((0, 3), (7, 5), (100_001, 3)):
        x = draw(*shape)
        assert kernel(x) == abs(x).sum()


def test_a_reduction_of_two_axes_apart_runs_on_vectors():
    terms, kernel = optimized(et.tensor("x", ("n", 2, et.size("k", min=40)), "i64").sum((0, 2)))
    assert not any(on_tensors(term) and term.attrs.maps.reductions for term in terms)
    x = DRAW.integers(-9, 9, (5, 2, 77))
    np.testing.assert_array_equal(kernel(x), x.sum((0, 2)))


def test_a_reduction_of_dense_axes_has_one_loop_in_any_order():
    terms, kernel = optimized(et.tensor("x", (7, 1001), "i8").T.max())
    assert sum(term.op is LOOP for term in terms) == 1
    x = DRAW.integers(-100, 100, (7, 1001), "i1")
    assert kernel(x) == x.max()


def test_a_size_without_a_bound_is_shared_among_threads_once_it_is_large():
    terms, kernel = optimized(et.tensor("x", ("n", 8)) * et.tensor("scale", (8,)), replace(CPU, threads=2))
    loop = next(term for term in terms if term.op is LOOP and term.attrs.scope.kind == "forall")
    for rows, forks in ((20, False), (100_001, True)):
        assert number(is_worth_sharing(loop, CPU), {et.size("n").atom: rows}) == forks
        x, scale = draw(rows, 8), draw(8)
        np.testing.assert_array_equal(kernel(scale, x), x * scale)


@pytest.mark.parametrize("dtype", ["i8", "i32"])
def test_a_whole_load_in_place_of_a_slow_mask_stays_in_its_page(dtype):
    x = et.tensor("x", ("n",), dtype)
    lanes = et.transfer_read(x, [0], [32], 7, mask=et.create_mask([x.shape[0]], [32]))
    program = et.function([x], [et.transfer_write(lanes, et.zeros((32,), dtype), [0])])
    for length in (0, 1, 5, 9, 31):
        given = DRAW.integers(-9, 9, length).astype(f"i{int(dtype[1:]) // 8}")
        agree(program, [given], runnable(replace(CPU, slow_masks=True)))


@pytest.mark.parametrize("threads", [1, 2])
def test_the_edge_of_a_long_enough_axis_overlaps_and_needs_no_mask(threads):
    n = et.size("n", min=8)
    term = et.tensor("a", (6, 5)) @ et.tensor("b", (5, n)) + 1.0
    terms, kernel = optimized(term, replace(CPU, threads=threads))
    assert not any(map(on_tensors, terms))
    assert not any(term.op is CREATE_MASK for term in terms)
    for columns in (8, 9, 16, 23, 24, 47, 48, 49, 200):
        a, b = draw(6, 5), guarded(draw(5, columns), "end")
        np.testing.assert_array_equal(kernel(a, b), a @ b + 1)


def test_tiles_that_add_to_their_result_do_not_overlap():
    n = et.size("n", min=8)
    operands = et.tensor("a", (6, 5)), et.tensor("b", (5, n)), et.tensor("c", (6, n))
    terms, kernel = optimized(et.contract(lambda i, j, k: [(i, k), (k, j), (i, j)], *operands))
    assert max(term.shape[-1] for term in terms if term.op is CREATE_MASK) == 8
    for columns in (8, 9, 23, 49):
        a, b, c = draw(6, 5), draw(5, columns), draw(6, columns)
        np.testing.assert_array_equal(kernel(a, b, c), a @ b + c)


@pytest.mark.parametrize("dtype", ["i8", "i16", "i64"])
def test_a_reduction_of_run_time_length_keeps_its_lanes_apart_in_its_loop(dtype):
    terms, kernel = optimized(et.tensor("x", (7, et.size("n", min=17)), dtype).max(1))
    assert any(term.op is LOOP and term.kind == "vector" and term.ndim == 2 for term in terms)
    for length in (*range(17, 70), 128, 301):
        x = DRAW.integers(-100, 100, (7, length)).astype(f"i{int(dtype[1:]) // 8}")
        for side in ("start", "end"):
            np.testing.assert_array_equal(kernel(guarded(x, side)), x.max(1))


def test_heads_that_share_their_keys_are_one_product_if_they_have_few_queries():
    keys = et.broadcast_to(et.tensor("k", (2, 16, 32))[:, None], (2, 3, 16, 32)).reshape(6, 16, 32)
    few, many = (et.tensor("q", (6, rows, 32)) @ keys.transpose(0, 2, 1) for rows in (1, 64))
    assert with_groups(many, Rewriter(CPU)) is many
    grouped = with_groups(few, Rewriter(CPU))
    assert [term for term in walk([grouped]) if term.op is COLLAPSE] == [grouped]
    k, q = draw(2, 16, 32), draw(6, 1, 32)
    np.testing.assert_array_equal(et.compile(grouped, runnable(CPU))(k, q), q @ k.repeat(3, 0).transpose(0, 2, 1))


@pytest.mark.parametrize(("isa", "count"), [("avx2", 2), ("avx512", 3)])
def test_interleaved_parts_are_computed_on_vectors(isa, count):
    def formula(xp, x):
        return xp.concatenate([(x[:, at::count] * (at + 2.0))[..., None] for at in range(count)], -1)

    terms, kernel = optimized(formula(et, et.tensor("x", (9, 70 * count))), replace(CPUS[isa], threads=2))
    assert not any(term.op is CONCAT or on_tensors(term) for term in terms)
    x = draw(9, 70 * count)
    np.testing.assert_array_equal(kernel(x), formula(np, x))


@pytest.mark.parametrize(("step", "dtype"), [(2, "f64"), (3, "f32"), (3, "i16"), (4, "i8")])
def test_sparse_reads_and_short_rows_stay_within_their_arrays(step, dtype):
    x, y = et.tensor("x", (35 * step + 1,), dtype), et.tensor("y", ("n", step), dtype)
    sparse = et.transfer_read(x[::step], [4], [32])
    rows = et.transfer_read(y, [0, 0], [16, step], mask=et.create_mask([y.shape[0], step], [16, step]))
    doubled = et.transfer_write(rows + rows, y, [0, 0], mask=et.create_mask([y.shape[0], step], [16, step]))
    program = et.function([x, y], [et.transfer_write(sparse, et.zeros((32,), dtype), [0]), doubled])
    numpy_type = f"{dtype[0]}{int(dtype[1:]) // 8}"
    for count in (1, 11, 16):
        agree(program, [draw(35 * step + 1).astype(numpy_type), draw(count, step).astype(numpy_type)])
