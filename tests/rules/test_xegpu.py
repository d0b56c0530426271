"""XeGPU's block ops: their meaning, their text, and unrolling them to native shapes and back."""

import re
from collections import Counter

import numpy as np
import pytest
import real_mlir
from cpus import CPU

from eqsat_tensor.builders import contractions, creation, sizes
from eqsat_tensor.cost.blocks import BlockModel
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import walk
from eqsat_tensor.mlir import parse_mlir, to_mlir
from eqsat_tensor.ops import leaves, transfers, xegpu
from eqsat_tensor.programs.evaluation import evaluate
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.search.api import optimize
from eqsat_tensor.search.cost_models import estimate
from eqsat_tensor.search.unroll import finish, gather
from eqsat_tensor.targets import target

PVC = target("pvc")
BLOCK_OPS = ("create_nd_tdesc", "prefetch_nd", "load_nd", "dpas", "store_nd")
GRID = np.arange(1, 21, dtype=np.float32).reshape(4, 5)


def unrolled(program):
    return finish(Rewriter(PVC), program)


def block_ops(text):
    """How many of each op there are, with the shape of its descriptor or of its result."""
    found = re.findall(
        r"xegpu\.(\w+_nd\w*) .*?tensor_desc<([\dx]+)x[a-z]|xegpu\.(dpas) .*-> vector<([\dx]+)x[a-z]", text
    )
    return Counter(" ".join(filter(None, match)) for match in found)


def parsed(text):
    real_mlir.verify(text)
    return next(iter(parse_mlir(text).values()))


def access(shape, loaded, options=""):
    return parsed(f"""func.func @f(%m: memref<4x5x{loaded[-3:]}>, %i: index, %j: index) -> vector<{loaded}> {{
      %d = xegpu.create_nd_tdesc %m[%i, 1] : memref<4x5x{loaded[-3:]}> -> !xegpu.tensor_desc<{shape}>
      %e = xegpu.update_nd_offset %d, [0, %j] : !xegpu.tensor_desc<{shape}>
      xegpu.prefetch_nd %e : !xegpu.tensor_desc<{shape}>
      %v = xegpu.load_nd %e {options} : !xegpu.tensor_desc<{shape}> -> vector<{loaded}>
      return %v : vector<{loaded}>
    }}""")


@pytest.mark.parametrize(("i", "j"), [(1, 0), (3, 2), (-1, -3), (9, 0), (-9, 0)])
def test_a_load_gives_zero_past_every_edge(i, j):
    expected = np.pad(GRID, 12)[12 + i : 14 + i, 13 + j : 16 + j]
    np.testing.assert_array_equal(evaluate(access("2x3xf32", "2x3xf32"), GRID, i, j), expected)
    transposed = access("2x3xf32", "3x2xf32", "<{transpose = array<i64: 1, 0>}>")
    np.testing.assert_array_equal(evaluate(transposed, GRID, i, j), expected.T)


def test_a_packed_load_interleaves_rows():
    lanes = evaluate(access("4x3xf16", "2x3x2xf16", "<{packed}>"), GRID.astype(np.float16), 0, 0)
    np.testing.assert_array_equal(lanes[1, 2], GRID[2:, 3])


GEMM = """
#a = #xegpu.layout<inst_data = [8, 16]>
#b = #xegpu.layout<inst_data = [16, 16], lane_layout = [1, 16], lane_data = [2, 1]>
gpu.module @kernels {
  gpu.func @gemm(%a: memref<13x70xf16>, %b: memref<70x30xf16>, %c: memref<13x30xf32>) kernel {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %c70 = arith.constant 70 : index
    %da = xegpu.create_nd_tdesc %a[0, 0] : memref<13x70xf16> -> !xegpu.tensor_desc<16x32xf16, #a>
    %db = xegpu.create_nd_tdesc %b : memref<70x30xf16> -> !xegpu.tensor_desc<32x32xf16, #b>
    %dc = xegpu.create_nd_tdesc %c : memref<13x30xf32> -> !xegpu.tensor_desc<16x32xf32, #a>
    %start = xegpu.load_nd %dc[0, 0] : !xegpu.tensor_desc<16x32xf32, #a> -> vector<16x32xf32>
    %r:2 = scf.for %k = %c0 to %c70 step %c32 iter_args(%d = %da, %sum = %start)
        -> (!xegpu.tensor_desc<16x32xf16, #a>, vector<16x32xf32>) {
      %x = xegpu.load_nd %d <{l1_hint = #xegpu.cache_hint<cached>}>
        : !xegpu.tensor_desc<16x32xf16, #a> -> vector<16x32xf16>
      %y = xegpu.load_nd %db[%k, 0] : !xegpu.tensor_desc<32x32xf16, #b> -> vector<32x32xf16>
      %next = xegpu.update_nd_offset %d, [0, %c32] : !xegpu.tensor_desc<16x32xf16, #a>
      xegpu.prefetch_nd %next : !xegpu.tensor_desc<16x32xf16, #a>
      %more = xegpu.dpas %x, %y, %sum : vector<16x32xf16>, vector<32x32xf16>, vector<16x32xf32> -> vector<16x32xf32>
      scf.yield %next, %more : !xegpu.tensor_desc<16x32xf16, #a>, vector<16x32xf32>
    }
    xegpu.store_nd %r#1, %dc[0, 0] : vector<16x32xf32>, !xegpu.tensor_desc<16x32xf32, #a>
    gpu.return
  }
}"""


def assert_multiplies(program):
    data = np.random.default_rng(0)
    a, b = (data.integers(-3, 4, shape).astype(np.float16) for shape in ((13, 70), (70, 30)))
    c = np.ones((13, 30), np.float32)
    evaluate(program, a, b, c)
    np.testing.assert_array_equal(c, 1 + a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("generic", [False, True])
def test_print_then_read_gives_the_same_kernel(generic):
    program = parsed(GEMM)
    assert_multiplies(program)
    assert parsed(to_mlir(program, generic)) == program


def test_a_kernel_unrolls_to_its_layouts_and_costs_less():
    program = parsed(GEMM)
    text = to_mlir(unrolled(program))
    found = {name: count for name, count in block_ops(text).items() if not name.startswith("create")}
    assert found == {"load_nd 8x16": 8, "load_nd 16x16": 4, "prefetch_nd 8x16": 4, "dpas 8x16": 8, "store_nd 8x16": 4}
    assert "inst_data" not in text
    assert "#xegpu.layout<lane_layout = [1, 16], lane_data = [2, 1]>" in text
    assert text.count("cache_hint<cached>") == 4
    assert not re.search(r"strided_slice.*f16", text)
    assert_multiplies(parsed(text))
    assert estimate(unrolled(program), BlockModel(PVC)).cost < estimate(program, BlockModel(PVC)).cost


def test_native_tiles_gather_into_the_ops_that_they_came_from():
    program = parsed(GEMM)
    again = program.with_root(gather(Rewriter(target("generic")), parsed(to_mlir(unrolled(program))).root))
    assert block_ops(to_mlir(again)) == block_ops(to_mlir(program))
    assert all(word in to_mlir(again) for word in ("cache_hint<cached>", "lane_layout"))
    assert_multiplies(again)


def stores(second, hint=""):
    return parsed(f"""func.func @f(%m: memref<32x32xf32>, %v: vector<8x16xf32>) {{
      %d = xegpu.create_nd_tdesc %m : memref<32x32xf32> -> !xegpu.tensor_desc<8x16xf32>
      xegpu.store_nd %v, %d[0, 0] : vector<8x16xf32>, !xegpu.tensor_desc<8x16xf32>
      xegpu.store_nd %v, %d{second} {hint} : vector<8x16xf32>, !xegpu.tensor_desc<8x16xf32>
      return
    }}""")


def test_blocks_that_are_not_neighbours_or_not_alike_stay_apart():
    assert "store_nd 16x16" in block_ops(to_mlir(stores([8, 0]).with_root(gather(Rewriter(PVC), stores([8, 0]).root))))
    for program in (stores([9, 0]), stores([8, 16]), stores([8, 0], "<{l1_hint = #xegpu.cache_hint<write_back>}>")):
        assert gather(Rewriter(PVC), program.root) is program.root


def test_blocks_do_not_grow_where_nothing_would_cut_them_again():
    assert gather(Rewriter(CPU), stores([8, 0]).root) is stores([8, 0]).root


def test_a_shape_that_the_native_one_does_not_divide_leaves_smaller_tiles():
    text = to_mlir(
        unrolled(
            parsed("""func.func @f(%m: memref<32x32xf32>, %v: vector<12x24xf32>) {
      %d = xegpu.create_nd_tdesc %m : memref<32x32xf32> -> !xegpu.tensor_desc<12x24xf32>
      xegpu.store_nd %v, %d[1, 2] : vector<12x24xf32>, !xegpu.tensor_desc<12x24xf32>
      return
    }""")
        )
    )
    real_mlir.verify(text)
    assert [name for name in block_ops(text) if "store" in name] == [
        f"store_nd {s}" for s in ("8x16", "8x8", "4x16", "4x8")
    ]


def test_what_a_workgroup_shares_is_left_to_be_distributed_first():
    layout = "#xegpu.layout<sg_layout = [2, 1], sg_data = [8, 32], inst_data = [8, 16]>"
    program = parsed(re.sub("#a = .*", f"#a = {layout}", GEMM))
    assert unrolled(program) == program


UPSTREAM = {
    "create_nd_tdesc": {"create_nd_tdesc 8x16": 6},
    "create_nd_tdesc_1d": {"create_nd_tdesc 16": 2},
    "update_nd_tdesc": {"create_nd_tdesc 8x16": 6, "update_nd_offset 8x16": 6},
    "update_nd_tdesc_1d": {"create_nd_tdesc 16": 2, "update_nd_offset 16": 2},
    "prefetch_nd_tdesc": {"create_nd_tdesc 8x16": 6, "prefetch_nd 8x16": 6},
    "prefetch_nd_tdesc_1d": {"create_nd_tdesc 16": 4, "prefetch_nd 16": 4},
    "load_nd": {"create_nd_tdesc 8x16": 6, "load_nd 8x16": 6},
    "load_nd_1d": {"create_nd_tdesc 16": 4, "load_nd 16": 4},
    "store_nd": {"create_nd_tdesc 8x16": 6, "store_nd 8x16": 6},
    "store_nd_1d": {"create_nd_tdesc 16": 4, "store_nd 16": 4},
    "createNd_loadNd_storeNd": {"create_nd_tdesc 8x16": 6, "load_nd 8x16": 6, "store_nd 8x16": 6},
    "dpas": {"dpas 8x16": 16},
}


@pytest.mark.slow
def test_llvms_own_cases_unroll_and_verify(shared):
    file = parse_mlir((shared / "mlir/llvm/XeGPU__xegpu-unroll-patterns.mlir").read_text())
    programs = {name: optimize(file[name], target="pvc", cache=False).program for name in UPSTREAM}
    real_mlir.verify(file.render(programs))
    assert {name: block_ops(to_mlir(program)) for name, program in programs.items()} == UPSTREAM
    assert "strided_slice" not in to_mlir(programs["createNd_loadNd_storeNd"])


@pytest.mark.parametrize(("columns", "as_blocks"), [(40, True), (37, False)])
def test_masked_transfers_become_block_ops_where_the_pitch_allows(columns, as_blocks):
    rows, zero = sizes.size("m", max=16), leaves.scalar(0, "f16")
    a, b = creation.tensor("a", (rows, 32), "f16"), creation.tensor("b", (32, columns), "f16")
    c = creation.tensor("c", (rows, columns))

    def tile(whole, at, shape):
        limits = [ix.minimum(lanes, size - start) for lanes, size, start in zip(shape, whole.shape, at)]
        return transfers.transfer(at, shape), transfers.create_mask(limits, shape)

    left, right, out = tile(a, [0, 0], [16, 32]), tile(b, [0, 16], [32, 32]), tile(c, [0, 16], [16, 32])
    product = contractions.matmul(
        transfers.read(a, left[0], zero, left[1]), transfers.read(b, right[0], zero, right[1]), "f32"
    )
    program = as_program(transfers.write(product, c, *out))
    lowered = unrolled(program)
    text = real_mlir.verify(to_mlir(lowered))
    assert block_ops(text)["dpas 8x16"] == 8
    assert ("vector.transfer" not in text) == as_blocks == (block_ops(text)["store_nd 8x16"] == 4)
    assert sum(term.op is xegpu.DPAS for term in walk(lowered.roots)) == 8
    data = np.random.default_rng(0)
    arguments = [
        data.integers(-3, 4, s).astype(t) for s, t in (((11, 32), "f2"), ((32, columns), "f2"), ((11, columns), "f4"))
    ]
    np.testing.assert_array_equal(evaluate(lowered, *arguments), evaluate(program, *arguments))


def test_optimize_chooses_native_shapes_on_intel_alone():
    program = parsed(GEMM)
    result = optimize(program, target="pvc", cache=False)
    assert result.cost < result.input_cost
    assert "unroll-dpas" in result.explain()
    for each in (result.program, *result.sample(3)):
        assert block_ops(to_mlir(each)).keys() <= {f"{op} {s}" for op in BLOCK_OPS for s in ("8x16", "16x16")}
        assert_multiplies(each)
    assert block_ops(to_mlir(optimize(program, target="generic", cache=False).program)) == block_ops(to_mlir(program))


def test_a_tensor_program_lowers_to_block_ops():
    term = contractions.matmul(creation.tensor("a", (37, 40), "f16"), creation.tensor("b", (40, 72), "f16"), "f32")
    lowered = optimize(term, target="pvc", cache=False).program
    text = real_mlir.verify(to_mlir(lowered))
    assert {"dpas 8x16", "store_nd 8x16"} <= block_ops(text).keys()
    assert "vector.transfer" not in text
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in ((37, 40), (40, 72)))
    np.testing.assert_array_equal(evaluate(lowered, a, b), evaluate(term, a, b))
