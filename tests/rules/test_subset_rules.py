"""Folding slices, inserts, transfers and reshapes: each rule fires, and its near miss does not."""

import re
from pathlib import Path

import numpy as np
import pytest
import real_mlir
from cpus import CPU
from rewriting import assert_equivalent, fires, misses, ops, simplified

import eqsat_tensor as et
from eqsat_tensor.rules import reshapes, slices, transfers

n, m, i = et.size("n"), et.size("m"), et.size("i")
x, small, row = et.tensor("x", (8, 9)), et.tensor("small", (2, 3)), et.tensor("row", (3,))
line, loose = et.tensor("line", (10,)), et.tensor("loose", (n,))
v, v4 = et.vector("v", (2, 3)), et.vector("v4", (4,))
cut, put, read, write = et.extract_slice, et.insert_slice, et.transfer_read, et.transfer_write
placed = put(small, x, (2, 4))
SIZES = {"n": 3, "m": 3, "i": 1}

# The rule's direction, a term that it rewrites, and one that it must leave.
CASES = [
    (slices.fold_slices, x[1:8:2, 3][1:4:2], x[1:3]),
    (slices.drop_whole_slice, cut(loose, (0,), (m + n - m,), (i,)), cut(loose, (0,), (m,))),
    (slices.drop_whole_insert, put(row, et.tensor("y", (3,)), (0,)), put(row, line, (0,))),
    (slices.drop_round_trip, put(x[1:3, 2], x, (1, 2), drop=[1]), put(x[1:3], x, (2, 0))),
    (
        slices.fold_inserts,
        put(put(row, small[:1], (0, 0), drop=[0]), x, (1, 2), (1, 2)),
        put(put(row, small, (0, 0), drop=[0]), x, (1, 2)),
    ),
    (
        slices.fold_insert_through,
        put(put(small, x[::2], (1, 1)), x, (0, 0), (2, 1)),
        put(put(small, x[:4], (1, 1)), x, (1, 0)),
    ),
    (slices.drop_overwritten_insert, put(-x[:3, :4], placed, (2, 3)), put(-x[:3, :4], placed, (2, 2))),
    (slices.forward_insert, put(small, x, (1, 0), (2, 3))[1:5:2, ::3], put(small, x, (1, 0), (2, 3))[1:3, :3]),
    (slices.slice_the_part, placed[3, 4:7:2], placed[3, 4:8]),
    (slices.slice_the_destination, placed[4:6], placed[3:6]),
    (slices.shrink_empty, et.empty((4, 4))[1:3, 2], x[1:3]),
    (slices.shrink_splat, et.constant(np.ones((4, 4), "f"))[1], et.constant(np.eye(4, dtype="f"))[1]),
    (slices.shrink_fill, et.full((4, 5), et.scalar("s"))[::2, 1], et.broadcast_to(row, (4, 3))[::2, 1]),
    (slices.skip_cast, et.cast(loose, (3,))[1:], loose[1:]),
    (slices.absorb_cast, et.cast(cut(line, (1,), (n,)), (3,)), et.cast(loose, (3,))),
    (slices.slice_one_part, et.concatenate([row, line])[4:9:2], et.concatenate([row, line])[2:5]),
    (slices.fold_element, x[1:8:2, 3][i], x[1, 3]),
    (slices.forward_element, et.insert_element(2.0, line, (i,))[i], et.insert_element(2.0, line, (i,))[n]),
    (slices.forward_element, et.insert_element(2.0, line, (i,))[i + 1], et.insert_element(2.0, line, (i,))[1]),
    (
        transfers.fold_read,
        read(x[::2, 1:], (i, 2), (4,), in_bounds=True),
        read(x[1:, ::2], (i, 0), (4,), in_bounds=True),
    ),
    (transfers.fold_read, read(line[7:], (0,), (4,), -1.0), read(line[6:9], (0,), (4,), -1.0)),
    (
        transfers.fold_read,
        read(x[1:5, 3], (0,), (4, 2), mask=et.vector("on", (4,), "i1"), axes=(0, None), in_bounds=True),
        read(x[1:5, 3], (i,), (4,)),
    ),
    (
        transfers.fold_write_through,
        put(write(v4, line[3:9], (1,), in_bounds=True), line, (3,)),
        put(write(v4, line[3:9], (1,), in_bounds=True), line, (2,)),
    ),
    (
        transfers.fold_write_through,
        put(write(v4, line[7:], (i,)), line, (7,)),
        put(write(v4, line[3:6], (i,)), line, (3,)),
    ),
    (
        transfers.fold_write_through,
        put(write(v4, line[3:9], (1,), et.vector("on", (4,), "i1"), in_bounds=True), line, (3,)),
        put(write(v4, line[::2], (1,), in_bounds=True), line, (0,), (2,)),
    ),
    (
        transfers.fold_covering_write,
        put(write(v, small.T, (0, 0), axes=(1, 0), in_bounds=True), x, (1, 2)),
        put(write(v, x[:3, :3], (0, 0), in_bounds=True), x, (1, 2)),
    ),
    (
        transfers.fold_covering_write,
        put(
            write(
                v4, et.empty((et.size("n", max=4),)), (0,), et.create_mask((et.size("n", max=4),), (4,)), in_bounds=True
            ),
            line,
            (2,),
        ),
        put(write(v4, loose, (0,), et.create_mask((n,), (4,)), in_bounds=True), line, (2,)),
    ),
    (transfers.split_read, read(x, (i, 2), (2, 3), in_bounds=True), read(x, (i, 2), (2, 3))),
    (transfers.split_write, write(v4, x, (i, 2), axes=(0,), in_bounds=True), write(v4, x, (i, 7))),
    (transfers.mark_in_bounds, read(x, (6, 7), (2, 3)), read(x, (7, 7), (2, 3))),
    (
        transfers.drop_full_mask,
        write(v4, line, (1,), et.create_mask((n + 4,), (4,))),
        write(v4, line, (1,), et.create_mask((n + 3,), (4,))),
    ),
    (transfers.read_past_cast, read(et.cast(loose, (3,)), (0,), (4,)), read(loose, (0,), (4,))),
    (
        transfers.forward_vector,
        read(write(v4, x, (i, 2), in_bounds=True), (i, 2), (4,), in_bounds=True),
        read(write(v4, x, (i, 7)), (i, 7), (4,)),
    ),
    (
        transfers.read_old_tensor,
        read(write(v4, line, (i,)), (i + 4,), (4,)),
        read(write(v4, line, (i,)), (i + 3,), (4,)),
    ),
    (transfers.drop_write_back, write(read(line, (8,), (4,)), line, (8,)), write(read(line, (8,), (4,)), line, (7,))),
    (transfers.drop_transfer_copy, write(read(row, (0,), (4,)), -row, (0,)), write(read(row, (0,), (2,)), -row, (0,))),
    (
        transfers.drop_overwritten_write,
        write(-v4, write(v4, line, (i,)), (i,)),
        write(-v4, write(v4, line, (i,)), (1,)),
    ),
    (reshapes.fold_casts, et.cast(et.cast(loose, (m,)), (3,)) + et.tensor("y", (m,))[0], et.cast(loose, (3,))),
    (reshapes.make_in_shape, et.cast(et.empty((n,)), (3,)), et.cast(loose, (3,))),
    (reshapes.cancel_reshapes, x.reshape(72).reshape(8, 9), x.reshape(72).reshape(9, 8)),
    (reshapes.cancel_reshapes, line.reshape(2, 5).reshape(10), x.reshape(2, 4, 9).reshape(2, 36)),
    (reshapes.merge_reshapes, x.reshape(2, 4, 9).reshape(2, 4, 3, 3), x.reshape(72).reshape(9, 8)),
    (reshapes.make_reshaped, et.empty((4, 6)).reshape(24), x.reshape(72)),
    (reshapes.fill_reshaped, et.zeros((4, 6)).reshape(2, 2, 6), et.broadcast_to(row, (4, 3)).reshape(12)),
]


@pytest.mark.parametrize(("direction", "hit", "miss"), CASES, ids=[case[0].name for case in CASES])
def test_a_rule_fires_and_its_near_miss_does_not(direction, hit, miss):
    fires(direction, hit, SIZES)
    misses(direction, miss)


def test_a_parallel_insert_stays_an_insert():
    def body(at, out):
        return put(write(v4, et.empty((4,)), (0,), in_bounds=True), out, (at * 4,))

    program = et.forall([2], line, body)
    assert ops(simplified(program), "loop")[0].args[1].op.name == "insert_slice"
    assert "insert_slice" not in ops(simplified(et.for_(0, 2, 1, line, body)))


def test_a_slice_that_is_updated_in_place_stays_a_view_of_its_destination():
    update = et.structured(lambda a, b: [(a, b)], lambda old: old + old, [], placed[:2, :3])
    program = put(update, placed, (0, 0))
    assert any(term.args[0].op.name == "insert_slice" for term in ops(simplified_for_cpu(program), "extract_slice"))


def simplified_for_cpu(program):
    return et.optimize(program, CPU, rules="slices", cache=False).program


def _functions(text):
    return re.split(r"(?=^func\.func)", text, flags=re.MULTILINE)[1:]


def _count(text):
    generic = real_mlir.opt(text, "--allow-unregistered-dialect", "--mlir-print-op-generic")
    names = re.findall(r'"(?:tensor|vector|linalg)\.(\w+)"', generic)
    return sum(name not in ("dim", "empty", "index", "yield") for name in names)


def _optimized(text):
    file = et.parse_mlir(text)
    return file.render({key: et.optimize(program, "generic", cache=False).program for key, program in file.items()})


def test_the_five_folds_that_mlir_misses_are_made_and_the_wrong_one_is_not():
    wrong, *missed = _functions((Path(__file__).parent / "traps" / "folds.mlir").read_text())
    assert _optimized(wrong) == wrong
    for text in missed:
        (program,) = et.parse_mlir(text).values()
        best = et.optimize(program, "generic", cache=False).program
        assert ops(best) in (["read"], ["write"])
        assert_equivalent(program, best, {"i": 3})


@pytest.mark.parametrize(
    "name",
    [
        "Tensor__fold-consecutive-insert-extract-slice",
        "Tensor__fold-tensor-subset-ops-into-vector-transfers",
        "Tensor__fold-tensor-subset-ops",
        "Linalg__subtensor-of-padtensor",
    ],
)
@pytest.mark.slow
def test_no_more_ops_are_left_than_mlir_leaves(shared, name):
    passes = "--allow-unregistered-dialect", "--canonicalize", "--fold-tensor-subset-ops", "--canonicalize", "--cse"
    for text in _functions((shared / "mlir" / "llvm" / f"{name}.mlir").read_text()):
        assert _count(_optimized(text)) <= _count(real_mlir.opt(text, *passes)), text
