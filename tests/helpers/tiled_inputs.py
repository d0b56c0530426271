"""Tiled programs as real MLIR writes them: one untiled function, and a transform script that tiles it."""

import re

import real_mlir

MATMUL = """
func.func @main(%a: tensor<{m}x{k}xf32>, %b: tensor<{k}x{n}xf32>, %c: tensor<{m}x{n}xf32>) -> tensor<{m}x{n}xf32> {{
  %r = linalg.matmul {{root}} ins(%a, %b : tensor<{m}x{k}xf32>, tensor<{k}x{n}xf32>)
      outs(%c : tensor<{m}x{n}xf32>) -> tensor<{m}x{n}xf32>
  return %r : tensor<{m}x{n}xf32>
}}"""
LAYER = """
#all = affine_map<(i, j) -> (i, j)>
func.func @main(%a: tensor<13x9xf32>, %b: tensor<9x10xf32>, %bias: tensor<10xf32>) -> tensor<13x10xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<13x10xf32>
  %f = linalg.fill ins(%zero : f32) outs(%e : tensor<13x10xf32>) -> tensor<13x10xf32>
  %p = linalg.matmul ins(%a, %b : tensor<13x9xf32>, tensor<9x10xf32>) outs(%f : tensor<13x10xf32>) -> tensor<13x10xf32>
  %r = linalg.generic {indexing_maps = [#all, affine_map<(i, j) -> (j)>, #all],
      iterator_types = ["parallel", "parallel"]}
      ins(%p, %bias : tensor<13x10xf32>, tensor<10xf32>) outs(%e : tensor<13x10xf32>) attrs = {root} {
  ^bb0(%x: f32, %y: f32, %unused: f32):
    %s = arith.addf %x, %y : f32
    %m = arith.maximumf %s, %zero : f32
    linalg.yield %m : f32
  } -> tensor<13x10xf32>
  return %r : tensor<13x10xf32>
}"""
CONVOLUTION = """
func.func @main(%x: tensor<1x11x11x6xf32>, %w: tensor<3x3x6x4xf32>, %c: tensor<1x5x5x4xf32>) -> tensor<1x5x5x4xf32> {
  %r = linalg.conv_2d_nhwc_hwcf {root, strides = dense<2> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}
      ins(%x, %w : tensor<1x11x11x6xf32>, tensor<3x3x6x4xf32>) outs(%c : tensor<1x5x5x4xf32>) -> tensor<1x5x5x4xf32>
  return %r : tensor<1x5x5x4xf32>
}"""
ARGMAX = """
#row = affine_map<(i, k) -> (i)>
func.func @main(%x: tensor<7x10xf32>, %best: tensor<7xf32>, %at: tensor<7xi32>) -> (tensor<7xf32>, tensor<7xi32>) {
  %r:2 = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, #row, #row],
      iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<7x10xf32>) outs(%best, %at : tensor<7xf32>, tensor<7xi32>) attrs = {root} {
  ^bb0(%v: f32, %m: f32, %p: i32):
    %k = linalg.index 1 : index
    %here = arith.index_cast %k : index to i32
    %more = arith.cmpf ogt, %v, %m : f32
    %nm = arith.select %more, %v, %m : f32
    %np = arith.select %more, %here, %p : i32
    linalg.yield %nm, %np : f32, i32
  } -> (tensor<7xf32>, tensor<7xi32>)
  return %r#0, %r#1 : tensor<7xf32>, tensor<7xi32>
}"""
_ANY = "!transform.any_op"


def matmul(m, n, k):
    return MATMUL.format(m=m, n=n, k=k)


def tiled(text, *steps):
    """A step is (`tile_using_for`, `tile_using_forall` or `fuse`, the rest of its line), or ("peel", a loop's number).

    Each tiles the op that the one before it made.
    """
    lines, level = [f"%op0 = transform.structured.match attributes{{root}} in %module : ({_ANY}) -> {_ANY}"], 0
    for name, rest in steps:
        if name == "peel":
            loop = '!transform.op<"scf.for">'
            lines.append(f"%cast{rest} = transform.cast %loop{level}#{rest} : {_ANY} to {loop}")
            lines.append(f"%peeled{rest}:2 = transform.loop.peel %cast{rest} : ({loop}) -> ({_ANY}, {_ANY})")
            continue
        sizes = re.findall(r"\d+", rest.partition("]")[0])
        loops, level = 1 if name == "tile_using_forall" else sum(size != "0" for size in sizes), level + 1
        types = ", ".join([_ANY] * (loops + 1))
        results = f"%op{level}, %loop{level}:{loops}"
        lines.append(f"{results} = transform.structured.{name} %op{level - 1} {rest} : ({_ANY}) -> ({types})")
    script = "\n".join([f"transform.named_sequence @__transform_main(%module: {_ANY}) {{", *lines, "transform.yield }"])
    whole = f"{text}\nmodule attributes {{transform.with_named_sequence}} {{ {script} }}"
    return real_mlir.opt(whole, "--transform-interpreter", "--canonicalize", "--cse")


def loops(sizes, more=""):
    return "tile_using_for", f"tile_sizes {list(sizes)} {more}"


def forall(sizes, how="tile_sizes"):
    return "tile_using_forall", f"{how} {list(sizes)}"


RAGGED = matmul(13, 10, 9)
CASES = {
    "for": (RAGGED, [loops((4, 3, 2))]),
    "unit tiles": (RAGGED, [loops((1, 1, 1))]),
    "reduction outermost": (RAGGED, [loops((4, 5, 2), "interchange = [2, 0, 1]")]),
    "reduction between": (RAGGED, [loops((4, 5, 2), "interchange = [1, 2, 0]")]),
    "two levels": (RAGGED, [loops((8, 6, 4)), loops((3, 2, 3))]),
    "forall": (RAGGED, [forall((4, 5, 0)), loops((0, 0, 2))]),
    "threads": (RAGGED, [forall((3, 4), "num_threads")]),
    "peeled": (RAGGED, [loops((4, 3, 2)), ("peel", 2), ("peel", 1), ("peel", 0)]),
    "dynamic": (matmul("?", "?", "?"), [loops((4, 3, 2))]),
    "dynamic peeled": (matmul("?", "?", "?"), [loops((4, 3, 2)), ("peel", 2), ("peel", 1), ("peel", 0)]),
    "dynamic rows": (matmul("?", 10, 9), [loops((4, 3, 2))]),
    "dynamic forall": (matmul("?", "?", "?"), [forall((4, 5, 0)), loops((0, 0, 2))]),
    "fused layer": (LAYER, [("fuse", "tile_sizes [4, 3]")]),
    "convolution": (CONVOLUTION, [loops((0, 2, 3, 2, 0, 0, 0))]),
    "convolution channels": (CONVOLUTION, [loops((0, 2, 0, 0, 0, 0, 4))]),
    "convolution window": (CONVOLUTION, [loops((0, 1, 0, 0, 1, 1, 4))]),
    "two results": (ARGMAX, [loops((3, 4))]),
}
