"""Lookups by index and `arange`, against NumPy: in the interpreter, through the search, and in native code."""

import numpy as np
import pytest
from cpus import CPU, CPUS, runnable
from native import guarded

import eqsat_tensor as et
from eqsat_tensor.cli import main
from eqsat_tensor.codegen.llvm import emit_llvm
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import WRITE
from eqsat_tensor.search.measuring import example_arguments

X = np.arange(60, dtype="f4").reshape(3, 4, 5)
I, J, NONE = np.array([[0, -1], [2, -3]]), np.array([1, -2], "i1"), np.zeros((0, 2), "i4")  # noqa: E741

# Each is applied to NumPy and arrays, and to `et` and terms.
LOOKUPS = {
    "rows": lambda m, x, i, j, none: x[i],
    "no rows": lambda m, x, i, j, none: x[none],
    "empty rows": lambda m, x, i, j, none: x[i, :0],
    "nothing of nothing": lambda m, x, i, j, none: x[:0][none],
    "last axis": lambda m, x, i, j, none: x[..., j],
    "broadcast indices": lambda m, x, i, j, none: x[:, i, j],
    "indices apart": lambda m, x, i, j, none: x[i, 1:, j],
    "an integer apart": lambda m, x, i, j, none: x[1, :, j],
    "an integer beside": lambda m, x, i, j, none: x[:, -1, j],
    "new axes": lambda m, x, i, j, none: x[None, ::-1, i, None],
    "a list": lambda m, x, i, j, none: x[[2, -1, 0]],
    "an empty list": lambda m, x, i, j, none: x[[]],
    "an outer product": lambda m, x, i, j, none: x[j[:, None], m.arange(4)],
    "indices that are looked up": lambda m, x, i, j, none: x[i[j]],
    "take": lambda m, x, i, j, none: m.take(x, i, axis=-2),
    "take of one": lambda m, x, i, j, none: m.take(x, j[1], axis=1),
    "take from all": lambda m, x, i, j, none: m.take(x, i * 20, axis=None),
    "along": lambda m, x, i, j, none: m.take_along_axis(x[:2, 0], i, 1),
    "along, broadcast": lambda m, x, i, j, none: m.take_along_axis(x, i.reshape(1, 4, 1), 0),
    "along one row": lambda m, x, i, j, none: m.take_along_axis(x[0, :1], i, -1),
    "along no rows": lambda m, x, i, j, none: m.take_along_axis(x[:0, 0], none, 1),
    "along all": lambda m, x, i, j, none: m.take_along_axis(x, j, None),
    "of truths": lambda m, x, i, j, none: (x > 30)[i],
}
INPUTS = [et.tensor("x", X.shape), et.tensor("i", I.shape, "i64"), et.tensor("j", (2,), "i8")]
INPUTS.append(et.tensor("none", NONE.shape, "i32"))


def test_lookups_are_numpys():
    program = et.function(INPUTS, [lookup(et, *INPUTS) for lookup in LOOKUPS.values()])
    for results in (et.evaluate(program, X, I, J, NONE), et.compile(program, runnable(CPU))(X, I, J, NONE)):
        for got, (name, lookup) in zip(results, LOOKUPS.items(), strict=True):
            np.testing.assert_array_equal(got, lookup(np, X, I, J, NONE), name, strict=True)


@pytest.mark.parametrize("bounds", [(5,), (0,), (-3,), (2, 9), (-4, 9, 3), (9, -4, -5), (3, 3), (0.5, 2, 0.25)])
def test_arange_is_numpys(bounds):
    wanted = np.arange(*bounds)
    wanted = wanted.astype("f4") if wanted.dtype.kind == "f" else wanted
    np.testing.assert_array_equal(et.evaluate(et.arange(*bounds)), wanted, strict=True)


def test_arange_takes_sizes():
    x = et.tensor("x", ("n",))
    (n,) = x.shape
    program = et.function([x], [et.arange(n, dtype="f32"), et.arange(n, 9), et.arange(n, 0, -2)])
    for length in (0, 5, 11):
        wanted = [np.arange(length, dtype="f4"), np.arange(length, 9), np.arange(length, 0, -2)]
        for got, each in zip(et.evaluate(program, np.ones(length, "f4")), wanted):
            np.testing.assert_array_equal(got, each, strict=True)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, ids: x[[0, 3]], "the index 3 is out of range for axis 0"),
        (lambda x, ids: x[x], "indices must be integers"),
        (lambda x, ids: x[x > 0], "et.where"),
        (lambda x, ids: x[:0][ids], "axis 0 is empty"),
        (lambda x, ids: x[ids, [0, 1, 2]], "broadcast"),
        (lambda x, ids: et.take(x, ids, axis=3), "axis"),
        (lambda x, ids: et.take_along_axis(x, ids), "rank"),
        (lambda x, ids: et.take_along_axis(x[0], ids), "do not broadcast on axis 0"),
        (lambda x, ids: et.arange(0, 4, 0), "step"),
    ],
)
def test_a_mistake_is_named_when_the_term_is_built(build, message):
    with pytest.raises(et.ShapeError, match=message):
        build(*INPUTS[:2])


def lookups_in(program):
    return [term for term in walk([program.root]) if term.op is STRUCTURED and term.attrs.body.lookups]


@pytest.mark.parametrize("edges", ["pad", "mask", "peel"])
def test_only_an_index_of_the_program_can_raise(edges):
    """Lanes that a partial tile adds must neither raise nor read outside the table."""
    x, ids = et.tensor("x", ("v", "d")), et.tensor("ids", ("n",), "i32")
    program = et.optimize(et.function([x, ids], x[ids] * 2), CPU, tile=(4, 8), edges=edges, cache=False).program
    kernel = et.compile(program, runnable(CPU))
    for rows, columns, picks in [(3, 13, [2, -3, 0, -1, 1]), (1, 1, [-1]), (0, 9, []), (3, 0, [1])]:
        table, picks = np.arange(rows * columns, dtype="f4").reshape(rows, columns), np.array(picks, "i4")
        for side in ("start", "end"):
            np.testing.assert_array_equal(kernel(guarded(table, side), guarded(picks, side)), table[picks] * 2)
        np.testing.assert_array_equal(et.evaluate(program, table, picks), table[picks] * 2)
    for rows, wrong in [(3, 3), (3, -4), (3, 2**31 - 1), (0, 0)]:
        with pytest.raises(et.Error, match="an index is out of range"):
            kernel(np.ones((rows, 13), "f4"), np.array([0, 0, 0, 0, wrong], "i4"))


@pytest.mark.parametrize("isa", ["avx2", "avx512"])
def test_an_embedding_is_fused_and_reads_whole_vectors(isa):
    x, ids, places = et.tensor("x", (50, 256)), et.tensor("ids", (40,), "i64"), et.tensor("places", (40, 256))
    program = et.optimize(x[ids] + places, CPUS[isa], cache=False).program
    assert all(op.kind == "vector" and op.scope.depth for op in lookups_in(program))
    assert len([term for term in walk([program.root]) if term.op is WRITE]) == len(lookups_in(program)) > 0
    assert "load float" not in emit_llvm(program, CPUS[isa])


def test_a_sum_of_rows_is_one_op_that_reads_whole_vectors():
    x, ids = et.tensor("x", (50, 64), "i32"), et.tensor("ids", (9, 7), "u8")
    program = et.optimize(et.function([x, ids], et.sum(x[ids], 1)), CPU, cache=False).program
    assert all(op.kind == "vector" and op.attrs.maps.reductions and op.shape[-1] >= 8 for op in lookups_in(program))
    table, picks = np.arange(3200, dtype="i4").reshape(50, 64), (np.arange(63, dtype="u1") % 50).reshape(9, 7)
    np.testing.assert_array_equal(et.compile(program, runnable(CPU))(table, picks), table[picks].sum(1))


def test_an_unsigned_index_is_never_counted_from_the_end():
    x = et.tensor("x", (256,), "u8")
    table = np.arange(256, dtype="u1")
    assert et.evaluate(x[et.tensor("y", (1,), "u8")], table, np.array([200], "u1")) == 200
    with pytest.raises(et.UndefinedBehaviorError, match="out of range"):
        et.evaluate(x[et.tensor("y", (1,), "u64")], table, np.array([2**64 - 1], "u8"))


@pytest.mark.parametrize("rows", [1, 2])
def test_made_up_indices_fit_their_table(rows, tmp_path):
    x, ids = et.tensor("x", (rows, 8)), et.tensor("ids", (40,), "i64")
    program = et.function([x, ids], x[ids[1:]])
    assert et.evaluate(program, *example_arguments(program)).shape == (39, 8)
    (tmp_path / "in.mlir").write_text(et.to_mlir(program))
    assert main(["run", str(tmp_path / "in.mlir"), "--no-optimize", "--check"]) == 0


def test_a_table_is_not_overwritten_while_it_is_read():
    x, ids = et.tensor("x", (9, 16)), et.tensor("ids", (9,), "i64")
    shuffled = et.for_(0, 3, 1, x + 1, lambda _, rows: rows[ids] + rows)
    program = et.function([x, ids], shuffled)
    table, picks = np.arange(144, dtype="f4").reshape(9, 16), np.arange(9)[::-1] - 4
    wanted = table + 1
    for _ in range(3):
        wanted = wanted[picks] + wanted
    for each in (program, et.optimize(program, CPU, cache=False).program):
        np.testing.assert_array_equal(et.compile(each, runnable(CPU))(table, picks), wanted)


def test_check_tells_lookups_apart():
    x, ids = et.tensor("x", (6, 4)), et.tensor("ids", (3,), "i64")
    source = et.function([x, ids], (-x)[ids])
    assert et.check(source, et.function([x, ids], -x[ids])).proved
    assert et.check(source, et.function([x, ids], -x[::-1][ids])).counterexample is not None
    assert et.check(et.function([x, ids], x[ids[:1]]), et.function([x, ids], x[ids][:1])).counterexample is not None


def test_check_proves_a_tiled_lookup():
    x, ids = et.tensor("x", (50, 64)), et.tensor("ids", ("n",), "i32")
    program = et.function([x, ids], x[ids] * 2)
    assert et.check(program, et.optimize(program, CPU, cache=False).program).proved
