"""Vector ops, transfers and loops unroll and gather again, and a near miss does neither."""

import re
from collections import Counter

import every_op
import numpy as np
import pytest
import real_mlir
from cpus import CPU, CPUS

from eqsat_tensor.builders import contractions, creation, pointwise, sizes
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.mlir import parse_mlir, to_mlir
from eqsat_tensor.ops import control, leaves, slices
from eqsat_tensor.ops.structured import STRUCTURED, extents, maps_of, projection, structured
from eqsat_tensor.programs.evaluation import evaluate
from eqsat_tensor.programs.program import as_program, function
from eqsat_tensor.rules import loop_unrolling, native
from eqsat_tensor.rules.native import Unrolling
from eqsat_tensor.search.api import optimize
from eqsat_tensor.search.unroll import gather, unroll
from eqsat_tensor.targets import target


def rewriter(shape=None, where=None, device="generic", exact=False):
    made = Rewriter(target(device) if isinstance(device, str) else device, "bits" if exact else "reordered")
    made.unrolling = Unrolling(shape, where)
    return made


def run(transform, program, *options, **named):
    program = as_program(program)
    return program.with_root(transform(rewriter(*options, **named), program.root))


def ops(program):
    return Counter(re.findall(r"(?<!#)\b(?:vector|arith)\.(?!constant\b)(\w+)", to_mlir(program)))


def spaces(program):
    return Counter(native.space(term) for term in walk(program.roots) if native.space(term))


def vector(name, *shape, dtype="f32"):
    return leaves.input_(name, Shaped("vector", shape, dtype))


def assert_agree(before, after, *arguments):
    arguments = arguments or [np.arange(np.prod(x.shape), dtype=np.float32).reshape(x.shape) % 7 for x in before.inputs]
    outcomes = []
    for program in (before, after):
        copies = [np.array(each) if isinstance(each, np.ndarray) else each for each in arguments]
        outcomes.append([evaluate(program, *copies), copies])
    np.testing.assert_equal(*outcomes)


@pytest.mark.parametrize("family", ["structured-vector", "products-vector", "transfers-tensor"])
@pytest.mark.slow
def test_any_op_unrolls_and_gathers_to_the_same_values(family):
    cases, changed = [every_op.case(family, seed) for seed in range(24)], []
    for program, arguments in cases:
        changed.append(run(unroll, program, (2, 2, 2, 2)))
        assert_agree(program, changed[-1], *arguments)
        assert_agree(program, run(gather, changed[-1]), *arguments)
    assert sum(new != old for new, (old, _) in zip(changed, cases)) >= 5
    module = real_mlir.Module("".join(map(to_mlir, changed)))
    for program, arguments in cases:
        np.testing.assert_equal(module.run(program.name, *arguments), evaluate(program, *arguments))


COPY = """
func.func @f(%a: {kind}<9x9xf32>, %b: {kind}<9x9xf32>, %i: index) {result} {{
  %pad = arith.constant 5.0 : f32
  %v = vector.transfer_read %a[%i, %i], %pad : {kind}<9x9xf32>, vector<{shape}xf32>
  %w = arith.mulf %v, %v : vector<{shape}xf32>
  {name} vector.transfer_write %w, %b[%i, %i] : vector<{shape}xf32>, {kind}<9x9xf32>
  return {returned}
}}"""


def copy(kind, shape):
    result = ("-> tensor<9x9xf32>", "%r =", "%r : tensor<9x9xf32>") if kind == "tensor" else ("", "", "")
    return parse_mlir(COPY.format(kind=kind, shape=shape, **dict(zip(("result", "name", "returned"), result))))["f"]


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize(("shape", "tiles"), [("4x8", 4), ("5x7", 6)])
def test_slices_between_unrolled_ops_cancel_and_the_tiles_gather(kind, shape, tiles):
    program = copy(kind, shape)
    unrolled = run(unroll, program, (2, 4))
    assert ops(unrolled) == {"transfer_read": tiles, "mulf": tiles, "transfer_write": tiles}
    assert all(rows <= 2 and columns <= 4 for rows, columns in spaces(unrolled))
    assert_agree(program, unrolled, *np.arange(162, dtype=np.float32).reshape(2, 9, 9), 3)
    assert run(gather, unrolled) == program


def test_a_contraction_unrolls_along_all_its_loops_and_back():
    program = as_program(vector("a", 4, 6) @ vector("b", 6, 5))
    unrolled = run(unroll, program, (2, 2, 4))
    assert ops(unrolled)["contract"] == 2 * 3 * 2
    assert_agree(program, unrolled)
    assert ops(run(gather, unrolled)) == {"contract": 1}


def test_tiles_that_mlir_unrolled_gather():
    program = as_program(vector("a", 4, 6) + vector("b", 4, 6))
    text = to_mlir(program)
    tiles = "".join(
        f"""%a{n} = vector.extract_strided_slice %a {{offsets = [{i}, {j}], sizes = [2, 2], strides = [1, 1]}}
          : vector<4x6xf32> to vector<2x2xf32>
        %b{n} = vector.extract_strided_slice %b {{offsets = [{i}, {j}], sizes = [2, 2], strides = [1, 1]}}
          : vector<4x6xf32> to vector<2x2xf32>
        %s{n} = arith.addf %a{n}, %b{n} : vector<2x2xf32>
        %r{n + 1} = vector.insert_strided_slice %s{n}, %r{n} {{offsets = [{i}, {j}], strides = [1, 1]}}
          : vector<2x2xf32> into vector<4x6xf32>\n"""
        for n, (i, j) in enumerate((i, j) for i in (0, 2) for j in (0, 2, 4))
    )
    body = f"%r0 = arith.constant dense<0.0> : vector<4x6xf32>\n{tiles}return %r6 : vector<4x6xf32>"
    assert run(gather, parse_mlir(f"{text.splitlines()[0]}\n{body}\n}}")["main"]) == program


def test_near_misses_do_not_gather():
    a, b = vector("a", 2, 4), vector("b", 2, 4)
    whole = vector("whole", 5, 4)

    def both(first, second, at):
        once = slices.insert_slice(first, whole, slices.window([0, 0], [2, 4]))
        return as_program(slices.insert_slice(second, once, slices.window([at, 0], [2, 4])))

    assert ops(run(gather, both(a * a, b * b, 2)))["mulf"] == 1
    assert run(gather, both(a * a, b * b, 3)) == both(a * a, b * b, 3)
    assert ops(run(gather, both(a * a, b + b, 2)))["mulf"] == ops(run(gather, both(a * a, b + b, 2)))["addf"] == 1


def test_reads_with_a_write_between_them_do_not_gather():
    text = """
    func.func @f(%m: memref<8xf32>, %x: f32) -> (vector<4xf32>, vector<4xf32>) {
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %a = vector.transfer_read %m[%c0], %x : memref<8xf32>, vector<4xf32>
      memref.store %x, %m[%c4] : memref<8xf32>
      %b = vector.transfer_read %m[%c4], %x : memref<8xf32>, vector<4xf32>
      return %a, %b : vector<4xf32>, vector<4xf32>
    }"""
    assert ops(run(gather, parse_mlir(text)["f"]))["transfer_read"] == 2
    assert ops(run(gather, parse_mlir(re.sub("memref.store.*", "", text))["f"]))["transfer_read"] == 1


def test_a_reduction_is_reordered_only_if_that_is_allowed():
    def reduction(dtype, combine):
        maps = maps_of([projection([0, 1]), ()])
        return structured(
            maps, lambda x, total: combine(total, x), [vector("x", 2, 4, dtype=dtype), vector("y", dtype=dtype)]
        )

    assert spaces(run(unroll, reduction("f32", pointwise.add), (2, 2))) == {(2, 2): 2}
    assert spaces(run(unroll, reduction("i32", pointwise.add), (2, 2), exact=True)) == {(2, 2): 2}
    assert spaces(run(unroll, reduction("f32", pointwise.add), (2, 2), exact=True)) == {(2, 4): 1}
    assert spaces(run(unroll, reduction("f32", pointwise.subtract), (2, 2))) == {(2, 4): 1}
    assert spaces(run(unroll, reduction("f32", pointwise.subtract), (1, 2), exact=True)) == {(1, 2): 4}


def test_the_target_gives_the_native_shape_unless_the_user_does():
    term = pointwise.exp(vector("a", 2, 32)) + vector("b", 2, 32)

    def is_exp(op):
        return op.op is STRUCTURED and op.attrs.body.results[0].attrs.name == "exp"

    avx2, avx512 = CPUS["avx2"], CPUS["avx512"]
    assert spaces(run(unroll, term)) == {(2, 32): 2}
    assert spaces(run(unroll, term, device=avx2)) == {(1, 8): 16}
    assert spaces(run(unroll, term, device=avx512)) == {(1, 16): 8}
    assert spaces(run(unroll, term, where=is_exp, device=avx512)) == {(1, 16): 4, (2, 32): 1}
    assert spaces(run(unroll, term, lambda op: (2, 4) if is_exp(op) else None, device=avx512)) == {
        (2, 4): 8,
        (1, 16): 4,
    }
    product = run(
        unroll, contractions.matmul(vector("a", 16, 32, dtype="f16"), vector("b", 32, 16, dtype="f16")), device="pvc"
    )
    assert Counter(extents(op) for op in walk(product.roots) if op.op is STRUCTURED)[8, 16, 16] == 4


@pytest.mark.parametrize("shape", [(), (0,), (2.0,), "4x4"])
def test_a_bad_native_shape_is_refused(shape):
    with pytest.raises(ArgumentError, match="tuple of positive ints"):
        Unrolling(shape)


def counting_loop(stop, step=2):
    def body(i, carried):
        values, total = control.unbundle(carried)
        return control.tuple_([slices.insert(values[i] + total, values, [i]), total + values[i]])

    start = control.tuple_([creation.tensor("x", (20,)), leaves.scalar(1, "f32")])
    return control.loop([Range(2, stop, step)], start, body)


def test_a_loop_unrolls_by_a_factor_and_rolls_up():
    loop, steps = counting_loop(14), rewriter(device=CPU)
    unrolled = list(steps.results(loop_unrolling.unroll_evenly, loop))
    assert [each.attrs.scope.ranges[0].step for each in unrolled] == [4, 6]
    for each in unrolled:
        assert_agree(as_program(loop), as_program(each))
        assert steps.first(loop_unrolling.roll_up, each) is loop


def test_the_steps_that_a_factor_leaves_over_still_run():
    n, steps = sizes.size("n", max=20, min=None), rewriter(device=CPU)
    loop = counting_loop(n)
    assert steps.first(loop_unrolling.unroll_evenly, loop) is None
    unrolled = list(steps.results(loop_unrolling.unroll_unevenly, loop))
    assert len(unrolled) == 2
    for each in unrolled:
        before, after = (function([n, creation.tensor("x", (20,))], term) for term in (loop, each))
        for stop in (-3, 2, 3, 11, 20):
            assert_agree(before, after, stop, np.arange(20, dtype=np.float32))


def test_a_body_whose_turns_differ_does_not_roll_up():
    def body(i, values):
        return slices.insert(values[i], slices.insert(values[i], values, [i]), [i + 1])

    loop = control.loop([Range(0, 8, 2)], creation.tensor("x", (8,)), body)
    assert rewriter(device=CPU).first(loop_unrolling.roll_up, loop) is None


def test_optimize_keeps_the_users_unrolling_and_gathers_without_one():
    program = copy("tensor", "4x8")
    only_reads = Unrolling((2, 4), where=lambda op: op.op.name == "read")
    result = optimize(program, target=CPU, rules=["default", only_reads])
    for each in (result.program, *result.top(3), *result.sample(3)):
        assert [ops(each)[name] for name in ("transfer_read", "transfer_write")] == [4, 1]
    unrolled = optimize(program, target="generic", rules=[Unrolling((2, 2))]).program
    assert ops(unrolled)["transfer_write"] == 8
    assert optimize(unrolled, target="generic", cache=False).program == program
