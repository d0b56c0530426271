"""Unsigned types, shifts and the types of sums against NumPy's, on every back end."""

import itertools

import numpy as np
import pytest
import real_mlir
from cpus import CPU, runnable

import eqsat_tensor as et
from eqsat_tensor.cli import main

# `m` is `eqsat_tensor` or NumPy.
SHIFTS = [
    lambda m, a, b: a << b,
    lambda m, a, b: a >> b,
    lambda m, a, b: (a << 3) ^ (a >> 2) ^ (1 << b),
    lambda m, a, b: (a << 100) | (a >> 64),
]
UNSIGNED = [
    lambda m, a, b: (a + b) * a - 200 + -b,
    lambda m, a, b: a // (b | 1) + a % (b | 1) * (a // 129),
    lambda m, a, b: m.where(a < b, ~a, m.abs(b)) + (a >= 128).astype(a.dtype),
    lambda m, a, b: (a > -1) & m.not_equal(b, 2**64) & (a <= b),
    lambda m, a, b: m.maximum(a, b) - m.minimum(a, 130),
    lambda m, a, b: a.astype(np.int64) + b.astype(np.int8).astype(np.uint64).astype(np.int64),
    lambda m, a, b: (a.astype(np.float32), (b >> 1).astype(np.float64).astype(a.dtype)),
    lambda m, a, b: (a.max(0), b.min(1), a.sum(0), b.sum(1, dtype=np.int8), (a & 255).mean(0)),
    lambda m, a, b: a @ b.T,
]


def operands(dtype):
    """Every pair of some values at the ends of the range and around the width."""
    facts = np.iinfo(dtype)
    values = [0, 1, 5, facts.bits - 1, facts.bits, facts.bits + 1, facts.max // 2 + 1, facts.max, facts.min, -3]
    return np.meshgrid(*[np.array([value % 2**facts.bits for value in values], "u8").astype(dtype)] * 2)


def results(functions, m, a, b):
    found = (function(m, a, b) for function in functions)
    return list(itertools.chain.from_iterable(each if isinstance(each, tuple) else [each] for each in found))


def problem(dtype):
    """A program of every function, its arguments, and what NumPy makes of them."""
    arrays, functions = operands(dtype), SHIFTS + UNSIGNED * (np.dtype(dtype).kind == "u")
    inputs = [et.tensor(name, arrays[0].shape, dtype) for name in "ab"]
    return et.function(inputs, results(functions, et, *inputs)), arrays, results(functions, np, *arrays)


def assert_same(got, expected):
    for number, pair in enumerate(zip(got, expected, strict=True)):
        np.testing.assert_array_equal(*pair, f"result {number}", strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64, np.int8, np.int64])
def test_the_interpreter_llvm_and_a_round_trip_through_mlir(dtype, tmp_path):
    program, arrays, expected = problem(dtype)
    assert_same(et.evaluate(program, *arrays), expected)
    et.compile(program, runnable(CPU)).save(tmp_path / "saved.kernel")
    assert_same(et.load(tmp_path / "saved.kernel")(*arrays), expected)
    assert_same(et.evaluate(et.parse_mlir(et.to_mlir(program))["main"], *arrays), expected)


def test_real_mlir_computes_the_same_bits():
    program, arrays, expected = problem(np.uint8)
    got = real_mlir.run(et.to_mlir(program), "main", *(array.view(np.int8) for array in arrays))
    assert_same([each.view(wanted.dtype) for each, wanted in zip(got, expected)], expected)


def test_the_prover_knows_the_order_of_unsigned_numbers():
    x = et.tensor("x", ("n",), "u8")
    assert et.check(x >> 1, x // 2).proved
    assert et.check(et.maximum(x, 0) << 8, x * 0).proved
    assert et.check(x >> 1, (x.astype("i8") >> 1).astype("u8")).verdict == "refuted"
    total = et.function([x], x.sum())
    assert et.check(total, et.parse_mlir(et.to_mlir(total))["main"]).proved


CAST_TENSORS = """func.func @main(%x: tensor<?xui8>) -> tensor<?xui8> {
  %signless = CAST %x : tensor<?xui8> to tensor<?xi8>
  %square = arith.muli %signless, %signless : tensor<?xi8>
  %back = CAST %square : tensor<?xi8> to tensor<?xui8>
  return %back : tensor<?xui8>
}"""
CAST_ELEMENTS = """func.func @main(%x: tensor<?xui8>) -> tensor<?xui8> {
  %y = linalg.map ins(%x : tensor<?xui8>) outs(%x : tensor<?xui8>) (%item: ui8, %out: ui8) {
    %signless = builtin.unrealized_conversion_cast %item : ui8 to i8
    %square = arith.muli %signless, %signless : i8
    %back = builtin.unrealized_conversion_cast %square : i8 to ui8
    linalg.yield %back : ui8
  }
  return %y : tensor<?xui8>
}"""


@pytest.mark.parametrize(
    "text",
    [
        CAST_ELEMENTS,
        *(CAST_TENSORS.replace("CAST", op) for op in ("tensor.bitcast", "builtin.unrealized_conversion_cast")),
    ],
    ids=["elements", "bitcast", "tensors"],
)
def test_a_file_keeps_its_unsigned_signature(text, tmp_path):
    x = np.arange(230, 256, dtype="u1")
    written = real_mlir.verify(et.to_mlir(et.optimize(et.parse_mlir(text)["main"], CPU).program))
    assert "(%arg0: tensor<?xui8>) -> tensor<?xui8>" in written and "vector<" in written
    (tmp_path / "written.mlir").write_text(written)
    np.save(tmp_path / "x.npy", x)
    assert (
        main(["run", *(str(tmp_path / name) for name in ("written.mlir", "x.npy")), "-o", str(tmp_path / "y.npy")]) == 0
    )
    assert_same([np.load(tmp_path / "y.npy")], [x * x])


def test_an_op_that_is_not_modelled_gets_its_unsigned_operands_back():
    text = """func.func @main(%x: tensor<8xui16>) -> tensor<4xui16> {
      %half = tensor.extract_slice %x[2] [4] [1] : tensor<8xui16> to tensor<4xui16>
      %y = "other.op"(%half) : (tensor<4xui16>) -> tensor<4xui16>
      return %y : tensor<4xui16>
    }"""
    assert ": (tensor<4xui16>) -> tensor<4xui16>" in real_mlir.verify(et.to_mlir(et.parse_mlir(text)["main"]))


@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize(
    ("source", "dtype"),
    [("i1", "i4"), ("u1", None), ("?", "f4"), ("f2", "f4"), ("f4", "f8"), ("f4", "i2"), ("u2", "u1")],
)
def test_the_type_of_a_sum(name, source, dtype):
    x = (np.arange(600).reshape(2, 300) % 120 + 0.5).astype(source)
    term = getattr(et.tensor("x", x.shape, x.dtype), name)(1, keepdims=True, dtype=dtype and np.dtype(dtype))
    np.testing.assert_array_equal(et.evaluate(term, x), getattr(x, name)(1, dtype, keepdims=True), strict=True)


def test_reductions_of_an_empty_axis():
    x = et.tensor("x", ("n",), "u8")
    got = et.evaluate(et.function([x], [x.sum(), x.max(), x.min(), x.mean()]), np.zeros(0, "u1"))
    np.testing.assert_array_equal(got, [0, 0, 255, np.nan])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + -1, "-1 is not a value of type u8"),
        (lambda x: x * 256, "256 is not a value of type u8"),
        (lambda x: x + x.astype("i8"), "one element type"),
        (lambda x: x.astype("f32") << 1, "left_shift is not defined on f32"),
        (lambda x: x >> x.astype("i32"), "right_shift needs one element type"),
        (lambda x: x.sum(dtype="u7"), "unknown element type"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(et.ShapeError, match=message):
        build(et.tensor("x", (3,), "u8"))
