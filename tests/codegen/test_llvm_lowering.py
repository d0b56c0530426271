"""Native code computes what the interpreter does, in place where it can, and touches nothing past an edge."""

import itertools
import json
import re

import aliasing
import cpus
import every_op
import numpy as np
import pytest
from cpus import ISAS
from native import CPU, agree, assert_same, guarded, tiled_matmul

import eqsat_tensor as et
from eqsat_tensor.builders import creation, pointwise, reductions, reshaping, sizes
from eqsat_tensor.codegen.llvm import compile_program, emit_assembly, emit_llvm
from eqsat_tensor.errors import UndefinedBehaviorError, UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.types import Shaped, numpy_dtype
from eqsat_tensor.mlir import parse_mlir
from eqsat_tensor.ops import control, leaves, slices, transfers, xegpu
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.memory import INITIAL_STATE
from eqsat_tensor.ops.packing import pack
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.evaluation import evaluate
from eqsat_tensor.programs.program import Program, function
from eqsat_tensor.runtime import machine
from eqsat_tensor.targets import CpuTarget, target

RANDOM = np.random.default_rng(0)


def numbers(shape, dtype="f32"):
    return RANDOM.integers(-4, 5, shape).astype(numpy_dtype(dtype))


def vector(name, shape, dtype="f32"):
    return leaves.input_(name, Shaped("vector", tuple(shape), dtype))


def slots(program):
    return int(re.search(r"scratch: (\d+)", emit_llvm(program, cpus.CPU))[1])


@pytest.mark.parametrize("family", every_op.FAMILIES)
def test_each_op_agrees_with_the_interpreter(family):
    for seed in range(9):
        program, arguments = every_op.case(family, seed)
        agree(program, arguments, target(CPU, isa=ISAS[seed % len(ISAS)], threads=1 + seed % 2))


@pytest.mark.parametrize("family", [name for name in every_op.FAMILIES if "vector" in name or "transfers" in name])
def test_vectors_that_live_in_memory(family, monkeypatch):
    for seed in range(20, 24):
        monkeypatch.setattr("eqsat_tensor.codegen.llvm.context._MOST_PIECES", seed % 2 * 2)
        agree(*every_op.case(family, seed))


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_updates_in_place_never_change_a_value_that_is_still_needed(first):
    for seed in range(first, first + 20):
        program, arguments = aliasing.case(seed)
        kernel = compile_program(program, CPU)
        for flag in (0, 1):
            assert_same(kernel(*arguments, flag), evaluate(program, *arguments, flag), f"seed {seed}")


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("edges", ["mask", "peel"])
@pytest.mark.parametrize("tile", [(6, 16, 1), (4, 15, 3)])
def test_micro_kernels_stay_inside_their_arrays(isa, edges, tile):
    kernel = compile_program(tiled_matmul("m", 37, 11, tile, edges), target(CPU, isa=isa, threads=2))
    for m in (0, 1, 6, 23):
        a, b = numbers((m, 11)), numbers((11, 37))
        for side in ("start", "end"):
            assert_same(kernel(guarded(a, side), guarded(b, side)), a @ b)


@pytest.mark.parametrize("dtype", ["f32", "f64", "i8", "bf16", "i1"])
@pytest.mark.parametrize("limit", [5, 19, "n"])
def test_masked_writes_stay_inside_their_arrays(dtype, limit):
    text = {"n": "?"}.get(limit, limit)
    program = parse_mlir(f"""
        func.func @f(%a: memref<3x{text}x{dtype}>, %b: memref<3x{text}x{dtype}>, %filler: {dtype}) {{
          %0 = arith.constant 0 : index
          %v = vector.transfer_read %a[%0, %0], %filler : memref<3x{text}x{dtype}>, vector<4x40x{dtype}>
          vector.transfer_write %v, %b[%0, %0] : vector<4x40x{dtype}>, memref<3x{text}x{dtype}>
          return
        }}""")["f"]
    kernel, source = compile_program(program, CPU), numbers((3, 13 if limit == "n" else limit), dtype)
    for side in ("start", "end"):
        copy = guarded(np.zeros_like(source), side, writable=True)
        kernel(guarded(source, side, writable=True), copy, source[0, 0])
        assert_same(copy, source)


@pytest.mark.parametrize("dtype", ["f32", "f64", "i16", "i8", "i1"])
def test_vector_transposes(dtype):
    sources = [vector(f"x{n}", shape, dtype) for n, shape in enumerate([(8, 8), (16, 16), (16, 8), (6, 19), (3, 4, 5)])]
    arguments = [RANDOM.integers(0, 2 if dtype == "i1" else 99, x.shape).astype(numpy_dtype(dtype)) for x in sources]
    agree(function(sources, [x.T for x in sources]), arguments)


@pytest.mark.parametrize("isa", ISAS)
def test_reductions_across_lanes(isa):
    sources, results = [vector(f"x{n}", shape) for n, shape in enumerate([(13,), (2, 43), (7, 2, 8), (9, 3)])], []
    for x in sources:
        maps = maps_of([projection(range(x.ndim)), projection(range(x.ndim - 1))])
        total = trace(["f32"] * 2, lambda item, total: total + item * item, relaxed=True)
        results += [
            structured(maps, total, [x, creation.full(x.shape[:-1], 1, "f32", "vector")]),
            reductions.max(x, -1),
        ]
    agree(function(sources, results), [numbers(x.shape) for x in sources], target(CPU, isa=isa))


def test_a_body_that_is_not_relaxed_keeps_its_order_and_rounding():
    tensors, vectors = (
        [make("a", (5, 33)), make("b", (33, 18))] for make in (creation.tensor, vector)
    )  # fmt: skip
    for a, b in (tensors, vectors):
        arguments = [RANDOM.standard_normal(x.shape, np.float32) for x in (a, b)]
        agree(function([a, b], [a @ b, reductions.sum(a, 1), reductions.sum(b)]), arguments)


def test_tiles_and_chains_need_no_temporaries():
    x = creation.tensor("x", ("m", 24))

    def tile(i, whole):
        where = slices.window([i, 0], [ix.minimum(8, x.shape[0] - i), 24])
        return slices.insert_slice(pointwise.exp(slices.extract_slice(x, where)), whole, where)

    tiled = control.loop([Range(0, x.shape[0], 8)], creation.empty(x.shape), tile)
    assert slots(tiled) == slots(tiled_matmul(50, 37, 11, (6, 16, 1), "peel")) == 0
    assert slots(reshaping.pad(x + 1, 2)) == slots(reshaping.reshape(x + 1, -1)) == 0


def test_the_parts_of_a_concatenation_are_computed_in_their_places():
    a, b = et.tensor("a", ("n", 5), "i32"), et.tensor("b", ("n", "k"), "i32")
    twice, square = a + a, b * b
    direct = et.function([a, b], [et.concatenate([twice, a, et.concatenate([square, b - 1], 1)], 1)])
    assert slots(direct) == 0
    shared = et.function([a, b], [et.concatenate([twice[:, 1:], twice, square, twice], 1) * 3, square])
    for program, (n, k) in itertools.product((direct, shared), ((3, 4), (2, 0), (0, 1))):
        agree(program, [np.arange(n * size, dtype="i4").reshape(n, size) for size in (5, k)])


def test_a_long_chain_reuses_its_scratch_memory_and_its_code():
    x, weights = creation.tensor("x", (12, 16)), creation.tensor("w", (16, 16))
    for _ in range(8):
        x = tiled_matmul(12, 16, 16, (6, 16, 1), "peel", x, weights)
    assert slots(x) == 2
    assert emit_llvm(x, cpus.CPU).count("define internal") == 1
    agree(x, [np.eye(16, k=1, dtype="f") + np.eye(16, dtype="f"), numbers((12, 16)) + 5])


def test_loops_that_share_code_keep_their_own_operands():
    a, b, s = creation.tensor("a", (8, 8)), creation.tensor("b", (8, 8)), creation.scalar("s")

    def scaled(x, y, factor, steps=3):
        return control.loop([Range(0, steps)], creation.full((4, 4), 1.0), lambda _, total: total * factor + x - y)

    pairs = [(a[:4, :4], b[:4, :4]), (b[:4, :4], a[:4, :4]), (a[:4, :4],) * 2, (a[::2, ::2], b[4:, 4:])]
    results = [scaled(*pair, factor) for pair in pairs for factor in (s, s + 1, leaves.scalar(2, "f32"))]
    results += [scaled(*pairs[0], s, sizes.as_size(item.astype("i32"))) for item in (s, s + 1)]
    agree(function([a, b, s], results), [numbers((8, 8)), numbers((8, 8)), 3.0])


def test_what_depends_on_no_input_is_computed_at_compile_time():
    x, weights = creation.tensor("x", (3, 5)), pointwise.constant(numbers((7, 5)))
    packed = pack(abs(weights).T, [1], [4], filler=leaves.scalar(0, "f32"))
    product = x @ reshaping.reshape(packed, 5, 8)
    assert "fabs" not in emit_llvm(product, cpus.CPU)
    agree(product, [numbers((3, 5))])


def test_a_forall_that_reads_other_windows_is_not_threaded():
    def shifted(i, whole):
        neighbour = slices.extract_slice(whole, slices.window([(i + 1) % 64], [1]))
        first = slices.insert_slice(neighbour, whole, slices.window([i], [1]))
        return first + slices.extract(whole, [0])

    program = control.loop([Range(0, 64)], creation.tensor("x", (64,), "i32"), shifted, "forall")
    assert "eqsat_parallel" not in emit_llvm(program, target(cpus.CPU, threads=2))


def inner_loop(assembly, mnemonic):
    """The shortest loop of one block that holds this instruction."""
    loops = re.findall(r"^\.?(LBB\w+):\n((?:\t.*\n)*?\t\S+\t.*\1\n)", assembly, re.MULTILINE)
    return min((body for _, body in loops if mnemonic in body), key=len)


@pytest.mark.parametrize(
    ("isa", "tile", "mnemonic", "count"),
    [("avx2", (6, 16), "vfmadd", 12), ("avx2", (4, 24), "vfmadd", 12), ("neon", (8, 12), "fmla", 24)]
    + [("avx512", tile, "vfmadd", count) for tile, count in [((6, 64), 24), ((14, 32), 28)]],
)
def test_micro_kernels_keep_their_accumulators_in_registers(isa, tile, mnemonic, count):
    assembly = emit_assembly(tiled_matmul(168, 192, 100, (*tile, 1), "peel"), CpuTarget(isa=isa))
    body = inner_loop(assembly, mnemonic)
    assert body.count(mnemonic) in (count, 4 * count)
    assert not re.search(r"%rsp\)|\[sp", body)
    assert ("zmm" in body) == (isa == "avx512")


@pytest.mark.parametrize("isa", ["avx512", "neon"])
def test_other_processors_code_compiles(isa):
    for family in every_op.FAMILIES:
        assert machine.translate(emit_llvm(every_op.case(family, 3)[0], CpuTarget(isa=isa)), isa)


@pytest.mark.parametrize("family", ["transfers-tensor", "structured-vector", "products-vector"])
def test_wider_registers_than_this_processor_has(family, monkeypatch):
    """LLVM splits them, so the lowering for AVX-512 is run on any machine."""
    monkeypatch.setattr(CpuTarget, "vector_bytes", 64)
    x = vector("x", (16, 37))
    agree(function([x], [x.T, reductions.max(x, 1), x * x]), [numbers(x.shape)])
    agree(tiled_matmul(13, 70, 5, (6, 64, 2), "mask"), [numbers((13, 5)), numbers((5, 70))])
    for seed in range(3):
        agree(*every_op.case(family, seed))


def test_undefined_behaviour_is_reported_instead_of_run():
    x, n = creation.tensor("x", (8,), "i32"), sizes.size("n")
    zero = leaves.scalar(0, "i32")
    summed = control.loop([Range(0, n)], zero, lambda i, total: total + slices.extract(x, [i]))
    picked = slices.extract(x, [sizes.as_size(x[0] * 3)])
    lanes = transfers.read(x, transfers.transfer([n], [4]), zero)
    data = np.arange(8, dtype=np.int32)[::-1]
    for result, message in [
        (summed, "out of bounds"),
        (picked, "out of bounds"),
        (lanes, r"\(n = 9\)"),
        (x // x, "zero"),
    ]:
        with pytest.raises(UndefinedBehaviorError, match=message):
            compile_program(function([x, n], [result]), CPU)(data, 9)
    assert compile_program(function([x, n], [summed]), CPU)(data, 8) == 28


def test_an_irregular_mask_may_hide_lanes_past_the_edge_but_not_reach_them():
    x, mask, at = creation.tensor("x", (2, "n")), vector("mask", (2, 12), "i1"), ix.symbol("at", min=None)
    where = transfers.transfer([0, at], [2, 12])
    written = transfers.write(transfers.read(x, where, leaves.scalar(0, "f32"), mask) + 1, x, where, mask)
    program, lanes = function([x, mask, at], [written]), np.zeros((2, 12), bool)
    lanes[0, 2] = lanes[1, 4:9:2] = True
    agree(program, [numbers((2, 7)), lanes, -2])
    for offset in (-3, -1):
        with pytest.raises(UndefinedBehaviorError, match="a live lane is out of bounds"):
            compile_program(program, CPU)(numbers((2, 7)), lanes, offset)


def test_a_result_whose_shape_depends_on_data():
    x = creation.tensor("x", (6, 3), "i32")
    agree(function([x], [x[: sizes.as_size(x[0, 0]), 1:]]), [np.arange(4, 22, dtype=np.int32).reshape(6, 3)])


def test_memref_ops_and_calls():
    program = parse_mlir("""
        func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
          %y = arith.addf %x, %x : tensor<?xf32>
          return %y : tensor<?xf32>
        }
        func.func @f(%a: memref<4x8xf32>, %i: index) -> (tensor<?xf32>, vector<3xf32>) {
          %0 = arith.constant 0 : index
          %row = memref.subview %a[%i, 0] [1, 4] [1, 2] : memref<4x8xf32> to memref<4xf32, strided<[2], offset: ?>>
          %b = memref.alloc() : memref<4xf32>
          memref.copy %row, %b : memref<4xf32, strided<[2], offset: ?>> to memref<4xf32>
          %v = vector.load %b[%0] : memref<4xf32>, vector<4xf32>
          vector.store %v, %a[%0, %i] : memref<4x8xf32>, vector<4xf32>
          %c = memref.cast %b : memref<4xf32> to memref<?xf32>
          %t = bufferization.to_tensor %c : memref<?xf32> to tensor<?xf32>
          memref.dealloc %b : memref<4xf32>
          %r = func.call @twice(%t) : (tensor<?xf32>) -> tensor<?xf32>
          %s = vector.shuffle %v, %v [7, 0, 2] : vector<4xf32>, vector<4xf32>
          return %r, %s : tensor<?xf32>, vector<3xf32>
        }""")["f"]
    kernel, (ours, theirs) = compile_program(program, CPU), np.tile(np.arange(32, dtype="f").reshape(4, 8), (2, 1, 1))
    assert_same((*kernel(ours, 2), ours), (*evaluate(program, theirs, 2), theirs))
    with pytest.raises(UndefinedBehaviorError, match="subview is out of bounds"):
        kernel(ours, 4)


def test_blocks_hang_over_every_edge():
    memref, at = leaves.input_("a", Shaped("memref", (5, 6), "f32")), ix.symbol("at", min=None)
    state, blocks = INITIAL_STATE, []
    for form in ({"transposed": True}, {"packing": 2}):
        where = xegpu.Block((at, 1 - at), (4, 4), **form)
        state, lanes = control.unbundle(xegpu.load_block(state, memref, where, leaves.scalar(0, "f32")))
        blocks.append(lanes)
    state = xegpu.store_block(state, xegpu.dpas(*blocks, blocks[0]), memref, xegpu.Block((at, at), (4, 4)))
    program = Program("f", (memref, leaves.index_value(at)), (), state)
    kernel = compile_program(program, CPU)
    for offset in range(-4, 7):
        ours = guarded(theirs := numbers((5, 6)), "start" if offset < 0 else "end", writable=True)
        assert kernel(ours, offset) == evaluate(program, theirs, offset)
        assert_same(ours, theirs)


def test_an_unknown_op_is_named():
    program = parse_mlir('func.func @f(%x: f32) -> f32 { %y = "my.op"(%x) : (f32) -> f32\n return %y : f32 }')["f"]
    with pytest.raises(UnsupportedError, match=r"my\.op is not modelled"):
        compile_program(program, CPU)


def test_the_traps(shared):
    for path in sorted((shared / "traps").glob("*.mlir")):
        (program,) = parse_mlir(path.read_bytes()).values()
        arguments = [
            item["value"]
            if "value" in item
            else np.array(item["data"], numpy_dtype(item["dtype"])).reshape(item["shape"])
            for item in json.loads(path.with_suffix(".json").read_text())["inputs"]
        ]
        agree(program, arguments)


def test_a_function_in_many_parts_keeps_its_values_and_its_checks(monkeypatch):
    monkeypatch.setattr("eqsat_tensor.codegen.llvm.splitting._LINES_A_PART", 1)
    for seed in range(12):
        program, arguments = aliasing.case(seed)
        assert_same(compile_program(program, CPU)(*arguments, 1), evaluate(program, *arguments, 1), f"seed {seed}")
    x, n = creation.tensor("x", (8,)), sizes.size("n")
    window = function([x, n], [x[:n] + 1.0])
    assert "@eqsat_kernel_main.1(" in emit_llvm(window, CPU)
    with pytest.raises(UndefinedBehaviorError, match="out of bounds"):
        compile_program(window, CPU)(numbers(8), 9)


@pytest.mark.parametrize("count", [3, 5])
def test_a_spare_lane_does_not_decide_the_check_of_an_index(count):
    """Equal indices are assembled lane by lane, which leaves the register's other lanes as poison."""
    x, array = et.tensor("x", (2, 3), "i64"), np.arange(6).reshape(2, 3) * 9
    ids, divisors = np.ones(count, np.int64), np.arange(1, count + 1)
    kernel = et.compile(et.optimize(x[:, ids] // et.constant(divisors)).program)
    np.testing.assert_array_equal(kernel(array), array[:, ids] // divisors)
