"""A function that is written anew from its terms is still valid, and keeps its attributes."""

import itertools
import pickle
import re

import numpy as np
import pytest
import real_mlir
from test_mlir_reader import opaque_ops, rewritten

import eqsat_tensor as et

TAGGED = """
#id = affine_map<(i) -> (i)>
func.func @tensors(%x: tensor<16xf32>, %d: tensor<?xf32>, %n: index, %k: i32, %c: i1)
    -> (tensor<?xf32>, tensor<?xf32>, tensor<4xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<4xf32>, index, i1, f32) {
  %a = tensor.extract_slice %x[2] [8] [1] : tensor<16xf32> to tensor<8xf32>
  %b = tensor.extract_slice %a[1] [4] [1] : tensor<8xf32> to tensor<4xf32>
  %hidden = tensor.cast %b {tag.hiding_cast} : tensor<4xf32> to tensor<?xf32>
  %argument = tensor.cast %x {tag.argument_cast} : tensor<16xf32> to tensor<?xf32>
  %known = tensor.cast %d {tag.promising_cast} : tensor<?xf32> to tensor<4xf32>
  %zero = arith.constant {tag.index} 0 : index
  %one = arith.constant {tag.step} 1 : index
  %half = arith.constant {tag.scalar = "half"} 0.5 : f32
  %weights = arith.constant {tag.dense} dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %sum = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = ["parallel"]}
      ins(%b, %weights : tensor<4xf32>, tensor<4xf32>) outs(%known : tensor<4xf32>) attrs = {tag.generic} {
  ^bb0(%p: f32, %q: f32, %r: f32):
    %three = arith.constant {tag.in_body} 3.0 : f32
    %s = arith.mulf %p, %three {tag.step_in_body} : f32
    %t = math.fma %s, %q, %r : f32
    linalg.yield %t {tag.linalg_yield} : f32
  } -> tensor<4xf32>
  %shape = arith.constant dense<2> : tensor<2xindex>
  %square = tensor.reshape %b(%shape) {tag.reshape} : (tensor<4xf32>, tensor<2xindex>) -> tensor<2x2xf32>
  %item = tensor.extract %x[%n] {tag.extract} : tensor<16xf32>
  %pair = tensor.from_elements %item, %half {tag.from_elements} : tensor<2xf32>
  %all = scf.forall (%i) in (2) shared_outs(%out = %sum) -> (tensor<4xf32>) {
    %at = affine.apply affine_map<(i) -> (2 * i)>(%i) {tag.apply}
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %pair into %out[%at] [2] [1] {tag.parallel_insert} : tensor<2xf32> into tensor<4xf32>
    } {tag.in_parallel}
  } {tag.forall}
  %length = tensor.dim {tag.dim} %d, %zero : tensor<?xf32>
  %wide = arith.index_cast %k {tag.index_cast} : i32 to index
  %more = arith.addi %length, %wide {tag.index_sum} : index
  %less = arith.cmpi slt, %length, %n {tag.comparison} : index
  %total = scf.for %i = %zero to %n step %one iter_args(%so_far = %half) -> (f32) {
    %next = scf.if %c -> (f32) {
      %negated = arith.negf %so_far {tag.scalar_op} : f32
      scf.yield %negated : f32
    } else {
      scf.yield {tag.else_yield} %item : f32
    } {tag.if}
    scf.yield {tag.for_yield} %next : f32
  } {tag.for}
  return {tag.return} %hidden, %argument, %sum, %square, %pair, %all, %more, %less, %total
    : tensor<?xf32>, tensor<?xf32>, tensor<4xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<4xf32>, index, i1, f32
}
func.func @vectors(%x: tensor<16xf32>, %m: memref<16xf32>, %n: index, %w: vector<4xf32>)
    -> (vector<2x2xf32>, vector<4xf32>, vector<4xindex>, vector<4x4xf32>, f32) {
  %a = tensor.extract_slice %x[2] [8] [1] : tensor<16xf32> to tensor<8xf32>
  %b = tensor.extract_slice %a[1] [6] [1] : tensor<8xf32> to tensor<6xf32>
  %poison = ub.poison {tag.poison} : f32
  %some = vector.create_mask %n {tag.create_mask} : vector<4xi1>
  %three = vector.constant_mask [3] {tag.constant_mask} : vector<4xi1>
  %v = vector.mask %some {
    vector.transfer_read %b[%n], %poison {tag.masked_read} : tensor<6xf32>, vector<4xf32>
  } {tag.mask} : vector<4xi1> -> vector<4xf32>
  %u = vector.mask %three {
    vector.transfer_read %m[%n], %poison {tag.memory_read} : memref<16xf32>, vector<4xf32>
  } {tag.memory_mask} : vector<4xi1> -> vector<4xf32>
  vector.mask %some {
    vector.transfer_write %w, %m[%n] {tag.memory_write} : vector<4xf32>, memref<16xf32>
  } {tag.write_mask} : vector<4xi1>
  %square = vector.shape_cast %v {tag.shape_cast} : vector<4xf32> to vector<2x2xf32>
  %ones = arith.constant {tag.vector} dense<1.0> : vector<4xf32>
  %sum = arith.addf %u, %ones {tag.vector_op} : vector<4xf32>
  %lanes = vector.step {tag.lanes} : vector<4xindex>
  %outer = vector.outerproduct %u, %w {tag.outer} : vector<4xf32>, vector<4xf32>
  %total = vector.reduction <add>, %w {tag.reduction} : vector<4xf32> into f32
  return %square, %sum, %lanes, %outer, %total : vector<2x2xf32>, vector<4xf32>, vector<4xindex>, vector<4x4xf32>, f32
}
"""


def tags(text):
    return sorted(re.findall(r"tag\.\w+", text))


@pytest.mark.parametrize("generic", [False, True])
def test_each_discardable_attribute_comes_back_once(generic):
    file = et.parse_mlir(TAGGED, mlir_opt=False)
    assert [opaque_ops(program) for program in file.values()] == [[], []]
    better = {key: et.optimize(program, "generic", cache=False).program for key, program in file.items()}
    assert all(better[key] != file[key] for key in file)
    for text in (rewritten(file, generic), file.render(better, generic)):
        assert tags(real_mlir.verify(text, "--mlir-print-op-generic")) == tags(TAGGED)


def test_attributes_stay_on_their_own_ops_through_pickling():
    text = et.to_mlir(pickle.loads(pickle.dumps(et.parse_mlir(TAGGED)["tensors"])))
    for op, tag in [("arith.constant", "index"), ("tensor.cast", "hiding_cast"), ("tensor.dim", "dim")]:
        assert re.search(rf"= {op} .*{{tag\.{tag}}}", text)


def transfer_function(name, kind, shape, axes, masked, reads):
    """Each vector axis runs along the source axis given, or is broadcast; the last lanes are past the end."""
    base = f"{kind}<{''.join(f'{size}x' for size in shape)}f32>"
    lanes = [1 if not shape else 2 if axis is None else shape[axis] for axis in axes]
    vector = f"vector<{''.join(f'{size}x' for size in lanes)}f32>"
    dims = ", ".join(f"d{axis}" for axis in range(len(shape)))
    results = ", ".join("0" if axis is None else f"d{axis}" for axis in axes)
    flags = ", ".join(str(axis is None).lower() for axis in axes)
    attributes = f"{{in_bounds = [{flags}], permutation_map = affine_map<({dims}) -> ({results})>}}"
    at, spanned = ", ".join(["%one"] * len(shape)), [shape[axis] for axis in range(len(shape)) if axis in axes] or [1]
    lines, mask = ["%one = arith.constant 1 : index", "%p = arith.constant -1.0 : f32"], ", %m" * masked
    if masked:
        limits = [max(1, size - 2) for size in spanned]
        lines.append(f"%m = vector.constant_mask {limits} : vector<{''.join(f'{size}x' for size in spanned)}i1>")
    result = base if kind == "tensor" and not reads else vector
    if reads:
        lines.append(f"%r = vector.transfer_read %t[{at}], %p{mask} {attributes} : {base}, {vector}")
    else:
        lines.append(
            f"{'%r = ' * (result == base)}vector.transfer_write %v, %t[{at}]{mask} {attributes} : {vector}, {base}"
        )
    lines.append(f"return {'%r' if reads or kind == 'tensor' else '%v'} : {result}")
    arguments = [np.arange(np.prod(sizes), dtype=np.float32).reshape(sizes) + 1 for sizes in (shape, lanes)]
    return f"func.func @{name}(%t: {base}, %v: {vector}) -> {result} {{\n" + "\n".join(lines) + "\n}\n", arguments


def transfer_forms():
    for shape, count in itertools.product([(), (4,), (3, 4)], range(3)):
        for axes in dict.fromkeys(itertools.permutations([*range(len(shape)), None, None], count)):
            for masked, reads in itertools.product([False, True], [False, True]):
                if (reads or None not in axes) and (axes or not (shape or masked)):
                    yield shape, axes, masked, reads


@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_every_form_of_transfer_is_written_back(kind):
    cases = {f"f{n}": transfer_function(f"f{n}", kind, *form) for n, form in enumerate(transfer_forms())}
    text = "".join(text for text, _ in cases.values())
    real_mlir.verify(text)
    file = et.parse_mlir(text, mlir_opt=False)
    real_mlir.verify(rewritten(file, generic=True))
    real_mlir.verify(rewritten(file))
    again = et.parse_mlir(rewritten(file), mlir_opt=False)
    for name, (text, arguments) in cases.items():
        before, after = ([np.array(each) for each in arguments] for _ in range(2))
        np.testing.assert_array_equal(et.evaluate(again[name], *after), et.evaluate(file[name], *before), text)
        np.testing.assert_array_equal(after[0], before[0], text)


def test_old_transfers_without_axes_are_respelled():
    text = """func @f(%t: tensor<f32>, %u: tensor<f32>, %p: f32) -> tensor<f32> {
      %v = vector.transfer_read %t[], %p : tensor<f32>, vector<1xf32>
      %r = vector.transfer_write %v, %u[] : vector<1xf32>, tensor<f32>
      return %r : tensor<f32>
    }"""
    file = et.parse_mlir(text, mlir_opt=False)
    for written in (file.render(), rewritten(file)):
        assert real_mlir.run(written, "f", 7, 0, 0) == 7


IREE_FUNCTIONS = """
util.func private @declared(%x: tensor<4xf32>, %y: f32) -> (f32, %x)
util.func public @tied(%x: tensor<4xf32> {my.argument}, %y: tensor<4xf32>)
    -> (%y as tensor<2x2xf32>, tensor<4xf32>, %x {my.result})
    attributes {inlining_policy = #util.inline.never, my.own} {
  %square = tensor.expand_shape %y [[0, 1]] output_shape [2, 2] : tensor<4xf32> into tensor<2x2xf32>
  util.return %square, %y, %x : tensor<2x2xf32>, tensor<4xf32>, tensor<4xf32>
}
util.func public @through_the_tool(%view: !hal.buffer_view) -> !hal.buffer_view {
  %x = hal.tensor.import %view : !hal.buffer_view -> tensor<16xf32>
  %result = hal.tensor.export %x : tensor<16xf32> -> !hal.buffer_view
  util.return %result : !hal.buffer_view
}
"""


@pytest.mark.parametrize("generic", [False, True])
def test_iree_finds_its_functions_unchanged(generic):
    expected = real_mlir.iree(IREE_FUNCTIONS)
    for text in (IREE_FUNCTIONS, real_mlir.iree(IREE_FUNCTIONS, "--mlir-print-op-generic")):
        file = et.parse_mlir(text, mlir_opt=real_mlir.iree_tool())
        assert list(file) == ["tied", "through_the_tool"]
        assert real_mlir.iree(rewritten(file, generic)) == expected


def test_a_kernel_that_iree_printed_is_still_a_kernel():
    text = "gpu.module @m { gpu.func @k() kernel attributes {known_block_size = array<i32: 2, 1, 1>} { gpu.return } }"
    file = et.parse_mlir(real_mlir.iree(text, "--mlir-print-op-generic"), mlir_opt=False)
    assert real_mlir.verify(rewritten(file)) == real_mlir.verify(text)


def test_pointwise_ops_are_named_only_where_the_input_named_them():
    x = et.tensor("x", (4,))
    real_mlir.iree(et.to_mlir(et.maximum(et.erf(et.exp(x)) + x, x * x)))
    text = """func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = linalg.exp ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
      %z = math.erf %y : tensor<4xf32>
      return %z : tensor<4xf32>
    }"""
    assert re.findall(r"= (linalg\.\w+)", et.to_mlir(et.parse_mlir(text)["f"])) == ["linalg.exp", "linalg.generic"]
