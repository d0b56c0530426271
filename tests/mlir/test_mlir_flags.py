"""A flag such as `nnan` or `nsw` stays on an op that sees its author's values, and on no other."""

import dataclasses
import pickle
import re

import pytest
import real_mlir

import eqsat_tensor as et

LICENCES = "fastmath<reassoc,nsz,arcp,contract,afn>"


def map_then_reduce(dtype, step, combiner, source="%a", before=""):
    return f"""func.func @f(%a: tensor<4x33x{dtype}>, %wide: tensor<9x40x{dtype}>, %o: tensor<4x{dtype}>)
        -> tensor<4x{dtype}> {{
      {before}
      %two = arith.constant {"2.0" if dtype == "f32" else "2"} : {dtype}
      %e = tensor.empty() : tensor<4x33x{dtype}>
      %s = linalg.map ins({source} : tensor<4x33x{dtype}>) outs(%e : tensor<4x33x{dtype}>) (%x: {dtype}, %y: {dtype}) {{
        %z = {step} : {dtype}
        linalg.yield %z : {dtype}
      }}
      %r = linalg.reduce {{ {combiner} }} ins(%s : tensor<4x33x{dtype}>) outs(%o : tensor<4x{dtype}>) dimensions = [1]
      return %r : tensor<4x{dtype}>
    }}"""


def optimized(text, target, **options):
    return et.optimize(et.parse_mlir(text)["f"], target, cache=False, **options).program


ROWS_OF_MINUS_THREE = """func.func @main() -> f32 {
  %a = arith.constant dense<-3.0> : tensor<4x33xf32>
  %wide = arith.constant dense<0.0> : tensor<9x40xf32>
  %low = arith.constant -100.0 : f32
  %e = tensor.empty() : tensor<4xf32>
  %o = linalg.fill ins(%low : f32) outs(%e : tensor<4xf32>) -> tensor<4xf32>
  %r = func.call @f(%a, %wide, %o) : (tensor<4x33xf32>, tensor<9x40xf32>, tensor<4xf32>) -> tensor<4xf32>
  %c1 = arith.constant 1 : index
  %item = tensor.extract %r[%c1] : tensor<4xf32>
  return %item : f32
}"""


@pytest.mark.parametrize("combiner", ["arith.maxnumf", "arith.maximumf"])
def test_a_promise_of_finite_values_does_not_cover_a_filler(combiner):
    text = map_then_reduce("f32", "arith.subf %x, %two fastmath<fast>", combiner)
    written = et.to_mlir(optimized(text, "h100", tile=(4, 64), edges="mask"))
    assert re.search("0x7FC00000|0xFF800000", written) and LICENCES in written and "fastmath<fast>" not in written
    assert real_mlir.run_optimized(written + ROWS_OF_MINUS_THREE) == -5


@pytest.mark.parametrize(
    "step",
    ["arith.muli %x, %two overflow<nsw>", "arith.addi %x, %x overflow<nsw, nuw>", "arith.shrsi %x, %two exact"],
)
def test_a_promise_about_integers_does_not_cover_a_filler(step):
    written = et.to_mlir(optimized(map_then_reduce("i32", step, "arith.addi"), "h100"))
    assert re.search(r"tensor\.pad|vector\.transfer_read", written) and not re.search("overflow|exact", written)
    real_mlir.verify(written)


def test_promises_stay_where_only_the_slices_around_them_changed():
    before = """%t = tensor.extract_slice %wide[1, 1] [6, 36] [1, 1] : tensor<9x40xf32> to tensor<6x36xf32>
      %u = tensor.extract_slice %t[1, 1] [4, 33] [1, 1] : tensor<6x36xf32> to tensor<4x33xf32>"""
    combiner = "arith.addf {fastmath = #arith.fastmath<nnan,ninf>}"
    text = map_then_reduce("f32", "arith.subf %x, %two fastmath<fast>", combiner, "%u", before)
    program = et.optimize(et.parse_mlir(text)["f"], "generic", rules=["slice-of-slice"], cache=False).program
    written = et.to_mlir(program)
    assert written.count("tensor.extract_slice") == 1
    assert "fastmath<fast>" in written and "fastmath<nnan,ninf>" in written
    assert et.to_mlir(pickle.loads(pickle.dumps(program))) == written


def test_promises_go_from_terms_that_are_put_into_another_function():
    program = et.parse_mlir(map_then_reduce("f32", "arith.subf %x, %two fastmath<nnan,nsz>", "arith.addf"))["f"]
    assert "fastmath<nnan,nsz>" in et.to_mlir(program)
    assert "fastmath<nsz>" in et.to_mlir(dataclasses.replace(program, signature=None))


def test_a_vector_reduction_keeps_its_promises_unless_we_give_it_an_initial_value():
    text = """func.func @f(%v: vector<8xf32>, %s: f32) -> (f32, f32) {
      %given = vector.reduction <add>, %v, %s fastmath<fast> : vector<8xf32> into f32
      %ours = vector.reduction <maxnumf>, %v fastmath<fast> : vector<8xf32> into f32
      return %given, %ours : f32, f32
    }"""
    written = et.to_mlir(et.parse_mlir(text)["f"])
    real_mlir.verify(written)
    assert re.findall("fastmath<.*>(?= :)", written) == ["fastmath<fast>", LICENCES]
