"""What `to_mlir` writes verifies, runs under real MLIR as the interpreter says, reads back, and is readable."""

import re

import every_op
import numpy as np
import pytest
import real_mlir

import eqsat_tensor as et
from eqsat_tensor.builders import creation, images, pointwise, reductions, reshaping
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.mlir import parse_mlir, to_mlir
from eqsat_tensor.ops import control, leaves, slices, transfers
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.evaluation import evaluate
from eqsat_tensor.programs.program import as_program, function

SEEDS = range(30)
A, B = creation.tensor("a", (4, 6)), creation.tensor("b", (6, 5))


def assert_same(got, expected, text):
    got, expected = (value if isinstance(value, tuple) else (value,) for value in (got, expected))
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_array_equal(one, other, text, strict=True)


def counted_ops(text):
    found = re.findall(r"(?<!#)\b((?:tensor|vector|linalg)\.\w+)", text)
    return [name for name in found if name.partition(".")[2] not in ("dim", "empty", "index", "yield")]


def reread(program, generic=False):
    return parse_mlir(to_mlir(program, generic))[program.name]


@pytest.mark.parametrize("family", every_op.FAMILIES)
def test_real_mlir_computes_what_the_interpreter_does(family):
    cases = [every_op.case(family, seed) for seed in SEEDS]
    texts = [to_mlir(program, generic=seed % 3 == 0) for seed, (program, _) in enumerate(cases)]
    module = real_mlir.Module("".join(texts))
    for (program, arguments), text in zip(cases, texts):
        assert_same(module.run(program.name, *arguments), evaluate(program, *arguments), text)


def has_own_spelling(program):
    """False where MLIR cannot say a term as it is, or says two terms alike."""
    for term in walk(program.results):
        if term.kind == "vector" and term.op not in (leaves.INPUT, transfers.READ, transfers.CREATE_MASK):
            return False
        if isinstance(term.attrs, slices.Window) and term.attrs.dropped:
            units = [axis for axis, size in enumerate(term.attrs.sizes) if size == 1]
            if list(term.attrs.dropped) != units or any(term.attrs.strides[axis] != 1 for axis in units):
                return False
        if isinstance(term.attrs, transfers.Transfer) and len(term.args) == 3 and len(term.attrs.shape) > 1:
            return False
        sizes = () if term.kind == "tuple" else term.shape
        if 0 in sizes or any(atom.kind == "mul" for size in sizes for atom, _ in ix.parts_of(size)):
            return False
    return True


# A lookup that gives 0 out of range is written with selects, and is read as those.
@pytest.mark.parametrize("family", [name for name in every_op.FAMILIES if "tensor" in name and "lookups" not in name])
def test_print_then_read_gives_the_same_term(family):
    programs = [program for seed in SEEDS if has_own_spelling(program := every_op.case(family, seed)[0])]
    assert len(programs) >= len(SEEDS) // 4
    for number, program in enumerate(programs):
        assert reread(program, generic=number % 2 == 0) == program


@pytest.mark.parametrize("family", every_op.FAMILIES)
def test_what_was_read_is_printed_and_read_as_the_same_term(family):
    for seed in SEEDS[:15]:
        program, arguments = every_op.case(family, seed)
        read = reread(program)
        assert reread(read, generic=seed % 2 == 0) == read
        if read.state is None:
            assert_same(evaluate(read, *arguments), evaluate(program, *arguments), to_mlir(program))


def test_declared_size_facts_survive():
    m = et.size("m", max=4096, multiple_of=8)
    program = as_program(creation.tensor("x", (m + 1, "k")) @ creation.tensor("y", ("k", 2 * m)))
    assert reread(program) == program
    x, y = np.ones((9, 3), np.float32), np.ones((3, 16), np.float32)
    assert_same(real_mlir.run(to_mlir(program), "main", x, y), x @ y, "")


@pytest.mark.parametrize(
    ("term", "ops"),
    [
        (A @ B, ["fill", "matmul"]),
        (creation.tensor("a", (2, 4, 6)) @ creation.tensor("b", (2, 6, 5)), ["fill", "batch_matmul"]),
        (A @ creation.tensor("v", (6,)), ["fill", "matvec"]),
        (A.T, ["transpose"]),
        (reshaping.broadcast_to(A, (2, 4, 6)), ["broadcast"]),
        (pointwise.exp(A), ["generic"]),
        (reductions.sum(A, 1), ["fill", "reduce"]),
        (A * 2.0, ["generic"]),
        (
            images.conv2d(creation.tensor("x", (1, 9, 9, 2)), creation.tensor("w", (3, 3, 2, 4)), (2, 1), 0, 2),
            ["fill", "conv_2d_nhwc_hwcf"],
        ),
    ],
)
def test_named_ops_are_recognised(term, ops):
    text, program = to_mlir(term), as_program(term)
    assert counted_ops(text) == [f"linalg.{name}" for name in ops]
    assert reread(program) == program
    data = np.random.default_rng(0)
    arguments = [data.integers(-3, 4, each.shape).astype(np.float32) for each in program.inputs]
    np.testing.assert_allclose(real_mlir.run(text, "main", *arguments), evaluate(term, *arguments), rtol=1e-6)


VECTOR_OPS = [
    ("vector.broadcast %s : f32 to vector<2x3xf32>", "vector<2x3xf32>"),
    ("vector.broadcast %v : vector<3xf32> to vector<2x3xf32>", "vector<2x3xf32>"),
    ("vector.broadcast %u : vector<2x1x3xf32> to vector<5x2x4x3xf32>", "vector<5x2x4x3xf32>"),
    ("vector.broadcast %r : vector<1x3xf32> to vector<4x3xf32>", "vector<4x3xf32>"),
    ("vector.transpose %u, [2, 0, 1] : vector<2x1x3xf32> to vector<3x2x1xf32>", "vector<3x2x1xf32>"),
    ("vector.shape_cast %m : vector<2x3xf32> to vector<3x2xf32>", "vector<3x2xf32>"),
    ("vector.reduction <add>, %v : vector<3xf32> into f32", "f32"),
    ("vector.reduction <maxnumf>, %v, %s : vector<3xf32> into f32", "f32"),
    ("vector.multi_reduction <mul>, %m, %v [0] : vector<2x3xf32> to vector<3xf32>", "vector<3xf32>"),
    ("vector.multi_reduction <add>, %m, %s [0, 1] : vector<2x3xf32> to f32", "f32"),
    ("vector.outerproduct %v, %v : vector<3xf32>, vector<3xf32>", "vector<3x3xf32>"),
    ("vector.outerproduct %v, %s, %v : vector<3xf32>, f32", "vector<3xf32>"),
    ("vector.extract %m[%i] : vector<3xf32> from vector<2x3xf32>", "vector<3xf32>"),
    ("vector.extract %m[%i, 2] : f32 from vector<2x3xf32>", "f32"),
    ("vector.insert %v, %m[1] : vector<3xf32> into vector<2x3xf32>", "vector<2x3xf32>"),
    ("vector.from_elements %s, %s : vector<2xf32>", "vector<2xf32>"),
    ("vector.step : vector<4xindex>", "vector<4xindex>"),
    ("vector.constant_mask [1, 2] : vector<2x3xi1>", "vector<2x3xi1>"),
    (
        "vector.insert_strided_slice %r, %u {offsets = [1, 0, 0], strides = [1, 1]}"
        " : vector<1x3xf32> into vector<2x1x3xf32>",
        "vector<2x1x3xf32>",
    ),
    (
        "vector.contract {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>,"
        ' affine_map<(i, j) -> ()>], iterator_types = ["reduction", "reduction"]} %m, %m, %s'
        " : vector<2x3xf32>, vector<2x3xf32> into f32",
        "f32",
    ),
]


def test_a_vector_op_is_written_back_as_one_op():
    header = "%s: f32, %i: index, %v: vector<3xf32>, %r: vector<1x3xf32>, %m: vector<2x3xf32>, %u: vector<2x1x3xf32>"
    texts = []
    for number, (op, result) in enumerate(VECTOR_OPS):
        source = f"func.func @f{number}({header}) -> {result} {{\n %0 = {op}\n return %0 : {result}\n}}"
        program = parse_mlir(source)[f"f{number}"]
        assert program.state is None
        texts.append(to_mlir(program))
        assert len(counted_ops(texts[-1])) == 1, texts[-1]
    real_mlir.verify("".join(texts))


def test_a_forall_keeps_its_mapping_and_other_bodies_run_in_order():
    mapping = (("mapping", "[#gpu.block<x>]"),)

    def rows(i, result):
        where = slices.window([i, 0], [1, 6])
        return slices.insert_slice(slices.extract_slice(A, where), result, where)

    parallel = control.loop([Range(0, 4)], creation.empty((4, 6)), rows, "forall", mapping)
    assert "mapping = [#gpu.block<x>]" in real_mlir.verify(to_mlir(parallel))
    assert "parallel_insert_slice" in to_mlir(parallel)
    serial = control.loop([Range(0, 4)], A, lambda i, result: slices.insert(A[0, 0], result, [i, 1]), "forall")
    data = np.arange(24, dtype=np.float32).reshape(4, 6)
    assert "scf.forall" not in to_mlir(serial)
    assert_same(real_mlir.run(to_mlir(serial), "main", data), evaluate(serial, data), "")


def test_code_that_is_undefined_only_if_it_runs_verifies():
    n = et.size("n")
    beyond = slices.window([3, 0], [4, 6])
    overrun = maps_of([[ix.dim(0) + 3, ix.dim(1)], projection([0, 1])])
    guarded = [
        control.if_(n > 5, lambda: slices.extract_slice(A, beyond), lambda: A),
        control.if_(n > 5, lambda: structured(overrun, lambda x, _: x, [A, A]), lambda: A),
        leaves.index_value(ix.select(n > 0, 12 // n, 0)),
    ]
    data = np.ones((4, 6), np.float32)
    assert_same(real_mlir.run(to_mlir(guarded), "main", data, 0), (data, data, 0), "")


@pytest.mark.parametrize("low", [0, 2])
def test_a_pad_that_leaves_no_room_for_its_source_is_lowered(low):
    x = creation.tensor("x", (4, "n"))
    padded = slices.pad(x, [0, low], [0, -x.shape[1]], leaves.scalar(7, "f32"))
    assert_same(real_mlir.run(to_mlir(padded), "main", np.ones((4, 0))), np.full((4, low), 7, np.float32), "")


def test_a_vector_without_lanes_leaves_no_trace():
    nothing = transfers.transfer([0, 0], [0])
    term = transfers.write(transfers.read(A, nothing, leaves.scalar(0, "f32")) + 1.0, A, nothing)
    assert counted_ops(real_mlir.verify(to_mlir(term))) == []


def test_relaxed_allows_only_fusing_and_reordering():
    body = trace(["f32"] * 2, lambda x, total: total + pointwise.exp(x) * x, relaxed=True)
    program = as_program(structured(maps_of([projection([0, 1]), projection([0])]), body, [A, creation.zeros((4,))]))
    flags = re.findall(r"(?:arith|math)\.(\w+) %[^:]*?(?:fastmath<(.*)>)? :", to_mlir(program))
    assert flags == [("exp", ""), ("mulf", "contract"), ("addf", "reassoc,contract")]
    assert reread(program) == program


EFFECTS = """
func.func private @noise(tensor<?xf32>) -> f32
func.func private @f(%m: memref<?xf32> {my.note}, %t: tensor<4xf32>, %n: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %d = tensor.cast %t : tensor<4xf32> to tensor<?xf32>
  scf.for %i = %c0 to %n step %c1 {
    %a = memref.load %m[%i] : memref<?xf32>
    %b = func.call @noise(%d) : (tensor<?xf32>) -> f32
    "my.log"(%a) : (f32) -> ()
    memref.store %b, %m[%i] : memref<?xf32>
  }
  return %d : tensor<?xf32>
}"""


def test_effects_keep_their_order_and_the_signature_is_kept():
    program = parse_mlir(EFFECTS)["f"]
    text = to_mlir(program)
    real_mlir.verify(text)
    assert re.findall(r"memref\.load|call @noise|my\.log|memref\.store", text) == re.findall(
        r"memref\.load|call @noise|my\.log|memref\.store", EFFECTS
    )
    assert "private @f(%m: memref<?xf32> {my.note}, %t: tensor<4xf32>, %n: index) -> tensor<?xf32>" in text
    assert reread(program) == program


def test_a_vector_of_unknown_size_is_refused():
    n = et.size("n")
    with pytest.raises(UnsupportedError, match="must be constants"):
        to_mlir(function([n], [leaves.empty(Shaped("vector", (n,), "f32"))]))


def test_transfers_of_booleans_run():
    x, where = creation.tensor("x", (9,), "i1"), transfers.transfer([2], [8], in_bounds=False)
    term = transfers.write(~transfers.read(x, where, leaves.scalar(0, "i1")), x, where)
    data = np.arange(9) % 3 == 0
    assert_same(real_mlir.run(to_mlir(term), "main", data), evaluate(term, data), "")
