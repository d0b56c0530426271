"""Every back end and front end handles each op and scalar function, or declines it with a reason.

If one of these fails after you have added an op, it names the table that still needs an entry.
See docs/guide/extending.md.
"""

import contextlib
import itertools
from pathlib import Path

import numpy as np
import pytest
from every_op import FAMILIES, case

import eqsat_tensor as et
from eqsat_tensor.builders import pointwise
from eqsat_tensor.codegen.llvm import context, emit_llvm, expansion, function
from eqsat_tensor.codegen.triton import host, pricing, to_triton, views
from eqsat_tensor.codegen.triton.scalars import work_of
from eqsat_tensor.cost import cpu_ops, work
from eqsat_tensor.ir.term import Op, make, walk
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.mlir.export.emitter import EMITTERS
from eqsat_tensor.ops import every_op, holes, xegpu
from eqsat_tensor.ops.control import CARRIED, GET, TUPLE
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.ops.scalar_functions import FUNCTIONS, PREDICATES, ScalarFunction, weight
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.words import WORDS
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.prove import arithmetic

PROGRAM_OPS = {op for op in every_op().values() if not op.only_in}
# What each handles, and what it declines.
TABLES = {
    "interpreter": ({op for op in PROGRAM_OPS if op.given or op.run or op.evaluate}, ()),
    "prover": ({op for op in PROGRAM_OPS if op.encode}, ()),
    "llvm": ({*function.HANDLERS, *expansion.MEANINGS, TUPLE, GET}, context.DECLINED),
    "triton": ({*host.HANDLERS, *views.IMPLICIT_OPS, INPUT, CARRIED}, host.DECLINED),
    "mlir": ({*EMITTERS, CARRIED}, ()),
    "work": ({op for op in PROGRAM_OPS if op.operations or op.bytes_moved}, work.NO_WORK),
}
NEVER_READ = {
    xegpu.JOIN_BLOCKS: "it is written as an unrealized_conversion_cast, which is read as an unmodelled op",
    WORDS: "it is written as the shifts that it stands for",
}
BLOCKS = """!block = !xegpu.tensor_desc<8x16xf16>
func.func @blocks(%m: memref<16x32xf16>, %b: vector<16x16xf16>) -> (vector<8x16xf32>, !block) {
  %d = xegpu.create_nd_tdesc %m : memref<16x32xf16> -> !block
  xegpu.prefetch_nd %d[8, 0] : !block
  %a = xegpu.load_nd %d[0, 0] : !block -> vector<8x16xf16>
  xegpu.store_nd %a, %d[0, 16] : vector<8x16xf16>, !block
  %p = xegpu.dpas %a, %b : vector<8x16xf16>, vector<16x16xf16> -> vector<8x16xf32>
  return %p, %d : vector<8x16xf32>, !block
}"""
OTHERS = """func.func @others(%m: memref<8xf32>, %t: tensor<?xf32>, %i: index) -> (i1, tensor<4xf32>) {
  %x = memref.load %m[%i] : memref<8xf32>
  memref.store %x, %m[%i] : memref<8xf32>
  %v = vector.transfer_read %m[%i], %x : memref<8xf32>, vector<4xf32>
  vector.transfer_write %v, %m[%i] : vector<4xf32>, memref<8xf32>
  "other.effect"(%m) : (memref<8xf32>) -> ()
  %c2 = arith.constant 2 : index
  %small = arith.cmpi slt, %i, %c2 : index
  %four = tensor.cast %t : tensor<?xf32> to tensor<4xf32>
  return %small, %four : i1, tensor<4xf32>
}"""


@pytest.mark.parametrize("name", TABLES)
def test_each_op_is_handled_or_declined(name):
    handled, declined = TABLES[name]
    expanded = {op for op in PROGRAM_OPS if op.expansion and name != "work"}
    assert not PROGRAM_OPS - handled - expanded - set(declined)
    assert not handled & set(declined)


def test_each_op_that_works_has_a_price_on_a_cpu_and_on_a_gpu():
    working = PROGRAM_OPS - work.NO_WORK
    assert not {op for op in working if op not in cpu_ops.ISSUES and not op.bytes_moved}
    assert not working - {*pricing.LAUNCHING, *views.VIEW_OPS, *host.DECLINED}


def test_the_mlir_reader_makes_each_op():
    texts = [et.to_mlir(case(family, seed)[0]) for family in FAMILIES for seed in range(3)]
    texts += [path.read_text() for path in sorted((Path(__file__).parents[1] / "mlir" / "samples").glob("*.mlir"))]
    files = [et.parse_mlir(text) for text in (*texts, BLOCKS, OTHERS)]
    made = {term.op for file in files for program in file.values() for term in walk(program.roots)}
    assert PROGRAM_OPS - made == NEVER_READ.keys()


CONSUMERS = {
    "the interpreter": lambda term: et.evaluate(term, np.ones(4, np.float32)),
    "the LLVM back end": lambda term: emit_llvm(term, et.target("cpu")),
    "the Triton back end": lambda term: to_triton(as_program(term), et.target("a100")),
    "the MLIR writer": et.to_mlir,
}


@pytest.mark.parametrize("name", CONSUMERS)
def test_a_refusal_names_the_op_and_the_reason(name, monkeypatch):
    monkeypatch.setattr("eqsat_tensor.ir.term.OPS", {})
    x = et.tensor("x", (4,))
    with pytest.raises(et.UnsupportedError, match=f"{name} cannot take the op `hole`: it belongs in a rule"):
        CONSUMERS[name](holes.hole("f", x.type, x))
    with pytest.raises(et.UnsupportedError, match=f"{name} cannot take the op `new`: it has no entry"):
        CONSUMERS[name](make(Op("new", infer=lambda _, operand: operand.type), (x,)))


@pytest.mark.parametrize("name", CONSUMERS)
def test_an_expansion_stands_in_for_an_entry(name, monkeypatch):
    monkeypatch.setattr("eqsat_tensor.ir.term.OPS", {})
    inner = Op("inner", infer=lambda _, operand: operand.type, expansion=lambda term: et.exp(term.args[0]))
    outer = Op("outer", infer=inner.infer, expansion=lambda term: make(inner, term.args))
    x = et.tensor("x", (4,))
    assert np.array_equal(CONSUMERS[name](make(outer, (x,))), CONSUMERS[name](et.exp(x)))


def applied(name):
    """The scalar function on inputs of the first types that it takes."""
    described, dtypes = FUNCTIONS[name], ("f32", "i32", "f64", "i64", "i1")
    options = [""] if described.result == "same" else PREDICATES.get(name, dtypes)
    for chosen in itertools.product(dtypes, repeat=described.arity):
        for option in options:
            with contextlib.suppress(et.ShapeError):
                return arith(name, *(et.scalar(f"x{n}", dtype) for n, dtype in enumerate(chosen)), option=option)
    raise AssertionError(f"{name} takes none of {dtypes}")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_scalar_function_is_handled(name):
    term = applied(name)
    ones = [np.ones((), numpy_dtype(arg.dtype)) for arg in term.args]
    program = et.function(term.args, [term], "f")
    assert np.asarray(et.evaluate(program, *ones)).dtype == numpy_dtype(term.dtype)
    assert "define" in emit_llvm(program, et.target("cpu"))
    compile(to_triton(program, et.target("a100")), name, "exec")
    assert et.parse_mlir(et.to_mlir(program))["f"].results[0].attrs.name == name
    unknowns = [ex.fresh("x", arg.dtype) for arg in term.args]
    precise = name == "select" or arithmetic.is_precise(ex.apply(term.attrs, unknowns, term.dtype))
    assert precise != (name in arithmetic.UNINTERPRETED)


@pytest.mark.parametrize("name", sorted(arithmetic.UNINTERPRETED))
def test_a_function_that_is_no_instruction_has_a_price_of_its_own(name):
    assert weight(name) > weight("addf") and work_of(applied(name)) > work_of(applied("addf"))


@pytest.mark.parametrize("name", ["the LLVM back end", "the Triton back end"])
def test_an_unknown_scalar_function_is_refused(name, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "cbrt", ScalarFunction("math", 1, "float", np.cbrt))
    with pytest.raises(et.UnsupportedError, match=f"{name} has no entry for the scalar function `cbrt`"):
        CONSUMERS[name](pointwise.elementwise(lambda x: arith("cbrt", x), et.tensor("x", (4,))))
