"""`tensor.extract` inside a structured op's body, as front ends write it and as we do."""

import numpy as np
import pytest
import real_mlir
from cpus import CPU, runnable

import eqsat_tensor as et
from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import STRUCTURED

MODULE = """
func.func @main(%table: tensor<?x20xf32>, %ids: tensor<2x?xi64>) -> tensor<2x?x20xf32> {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i64
  %length = tensor.dim %ids, %c1 : tensor<2x?xi64>
  %empty = tensor.empty(%length) : tensor<2x?x20xf32>
  %rows = linalg.generic {{
    indexing_maps = [affine_map<(b, t, d) -> (b, t)>, affine_map<(b, t, d) -> (b, t, d)>],
    iterator_types = ["parallel", "parallel", "parallel"]
  }} ins(%ids : tensor<2x?xi64>) outs(%empty : tensor<2x?x20xf32>) {{
  ^bb0(%id: i64, %out: f32):
    %column = linalg.index 2 : index
    %count = tensor.dim %table, %c0 : tensor<?x20xf32>
    {row}
    %element = tensor.extract %table[%row, %column] : tensor<?x20xf32>
    linalg.yield %element : f32
  }} -> tensor<2x?x20xf32>
  return %rows : tensor<2x?x20xf32>
}}
"""
ROWS = {
    "plain": "%row = arith.index_cast %id : i64 to index",
    "asserted": """%row = arith.index_cast %id : i64 to index
    %below = arith.cmpi slt, %row, %count : index
    cf.assert %below, "too large"
    %natural = arith.cmpi sge, %id, %zero : i64
    cf.assert %natural, "negative" """,
    "counted from the end": """%given = arith.index_cast %id : i64 to index
    %negative = arith.cmpi slt, %id, %zero : i64
    %counted = arith.addi %given, %count : index
    %row = arith.select %negative, %counted, %given : index""",
}
TABLE = np.arange(140, dtype="f4").reshape(7, 20)


def embedding(spelling):
    return et.parse_mlir(MODULE.format(row=ROWS[spelling]))["main"]


@pytest.mark.parametrize("spelling", ROWS)
def test_an_embedding_is_one_structured_op(spelling):
    program = embedding(spelling)
    (op,) = (term for term in walk([program.root]) if term.op is STRUCTURED)
    assert len(op.attrs.body.lookups) == 1
    ids = np.array([[0, 6, 3], [2, 2, -7 if spelling == "counted from the end" else 1]])
    np.testing.assert_array_equal(et.evaluate(program, TABLE, ids), TABLE[ids])
    for wrong in (7, -8 if spelling == "counted from the end" else -1):
        with pytest.raises(UndefinedBehaviorError, match=f"the index {wrong} is out of range for axis 0, of size 7"):
            et.evaluate(program, TABLE, np.full((2, 1), wrong))


def test_an_optimized_embedding_runs_in_mlir_and_is_read_again():
    program = et.optimize(embedding("counted from the end"), CPU, cache=False).program
    ids, text = np.random.default_rng(0).integers(-7, 7, (2, 5)), et.to_mlir(program)
    np.testing.assert_array_equal(real_mlir.run(text, "main", TABLE, ids), TABLE[ids])
    np.testing.assert_array_equal(et.compile(et.parse_mlir(text)["main"], runnable(CPU))(TABLE, ids), TABLE[ids])


def test_a_lookup_is_read_back_as_the_same_term():
    x, ids = et.tensor("x", (7, 20)), et.tensor("ids", (7, 3), "i32")
    for term in (x[ids], x[:, [1, 4]], et.take_along_axis(x, ids, 1), x[ids, ids + 1]):
        program = et.function([x, ids], term)
        assert et.parse_mlir(et.to_mlir(program))["main"] == program


def test_bounds_that_a_file_asserts_are_asserted_again():
    written = {name: et.to_mlir(embedding(name)) for name in ("plain", "asserted")}
    assert "cf.assert" in written["asserted"] and "cf.assert" not in written["plain"]
    real_mlir.verify(written["asserted"])
