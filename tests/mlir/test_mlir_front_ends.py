"""What front ends and passes write, and what is said of the rest."""

import dataclasses
import json

import numpy as np
import pytest
import real_mlir
from cpus import CPU, runnable

import eqsat_tensor as et
from eqsat_tensor.cli import main
from eqsat_tensor.codegen.triton import to_triton
from eqsat_tensor.errors import UndefinedBehaviorError, UnsupportedError

SAME = 'indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]'


def function(arguments, result, body):
    return f"func.func @f({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}\n"


def mapped(source, element, result, steps):
    """A generic over 4 elements, whose `steps` make `%y` from `%x`."""
    return f"""%e = tensor.empty() : tensor<4x{result}>
    %r = linalg.generic {{{SAME}}} ins({source} : tensor<4x{element}>) outs(%e : tensor<4x{result}>) {{
    ^bb0(%x: {element}, %o: {result}):
      {steps}
      linalg.yield %y : {result}
    }} -> tensor<4x{result}>"""


def read(text):
    return et.parse_mlir(text, "in.mlir", mlir_opt=False)["f"]


def modelled(text):
    program = read(text)
    assert program.state is None
    return program


def written_anew(text):
    file = et.parse_mlir(text, mlir_opt=False)
    return file.render({"f": dataclasses.replace(file["f"], name="")})


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 6, -1, -3])
def test_fpowi_is_a_power_whether_or_not_its_exponent_is_known(exponent):
    base = np.array([-1.5, -0.0, 2.0, np.nan], np.float32)
    with np.errstate(divide="ignore"):
        expected = base ** np.float32(exponent)
    power = mapped("%a", "f32", "f32", "%y = math.fpowi %x, %n : f32, i64")
    known = function("%a: tensor<4xf32>", "tensor<4xf32>", f"%n = arith.constant {exponent} : i64\n{power}")
    given = function("%a: tensor<4xf32>, %n: i64", "tensor<4xf32>", power)
    whole = "%r = math.fpowi %a, %n : vector<4xf32>, vector<4xi32>"
    lanes = function("%a: vector<4xf32>, %n: vector<4xi32>", "vector<4xf32>", whole)
    for text, more in ((known, ()), (given, (exponent,)), (lanes, (np.full(4, exponent, np.int32),))):
        np.testing.assert_allclose(et.evaluate(modelled(text), base, *more), expected, 1e-6)
    assert "pow" not in written_anew(known)


@pytest.mark.parametrize(
    ("literal", "resource"),
    [("dense<[-8, -1, 0, 7]>", ""), ('dense<"0x080F0007">', ""), ("dense_resource<w>", "F870")],
)
@pytest.mark.parametrize(
    ("step", "result", "expected"),
    [("extsi", "i32", [-8, -1, 0, 7]), ("extui", "i8", [8, 15, 0, 7]), ("uitofp", "f32", [8, 15, 0, 7])],
)
def test_i4_weights_are_extended_and_stay_small(literal, resource, step, result, expected):
    body = mapped("%w", "i4", result, f"%y = arith.{step} %x : i4 to {result}")
    text = function("", f"tensor<4x{result}>", f"%w = arith.constant {literal} : tensor<4xi4>\n{body}")
    text += f'{{-# dialect_resources: {{ builtin: {{ w: "0x01000000{resource}" }} }} #-}}' * bool(resource)
    again = written_anew(text)
    assert f"{literal} : tensor<4xi4>" in again
    assert [et.evaluate(modelled(each)).tolist() for each in (text, again)] == [expected] * 2


def test_narrow_values_are_truncated_and_extended_as_in_mlir():
    steps = """%t = arith.trunci %x : i32 to i4
    %s = arith.extsi %t : i4 to i32
    %u = arith.extui %t : i4 to i32
    %y = arith.muli %s, %u : i32"""
    text = function("%a: tensor<4xi32>", "tensor<4xi32>", mapped("%a", "i32", "i32", steps))
    numbers = np.array([-3, 7, 8, 300], np.int32)
    np.testing.assert_array_equal(et.evaluate(modelled(text), numbers), real_mlir.run(text, "f", numbers))


def masked(op, arguments, result, mask):
    body = f"""%m = vector.create_mask {", ".join(["%n"] * mask.count("x"))} : vector<{mask}i1>
    %r = vector.mask %m {{ {op} }} : vector<{mask}i1> -> {result}"""
    return function(f"{arguments}, %n: index", result, body)


@pytest.mark.parametrize("count", [0, 2, 9])
def test_lanes_outside_a_mask_take_no_part(count):
    live = np.arange(3) < count
    both = np.outer(live, live)
    a, c = np.where(both, np.arange(1, 10).reshape(3, 3), np.nan).astype(np.float32), np.full((3, 3), 2, np.float32)
    row, zeroed = "vector<3xf32>", np.nan_to_num(a)
    square = "vector<3x3xf32>"
    maps = ", ".join(f"affine_map<(i, j, k) -> ({axes})>" for axes in ("i, k", "k, j", "i, j"))
    traits = f'{{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel", "reduction"]}}'
    contract = f"vector.contract {traits} %a, %a, %c : {square}, {square} into {square}"
    rows = f"vector.multi_reduction <mul>, %a, %c [1] : {square} to {row}"
    outer = f"vector.outerproduct %a, %a, %c : {row}, {row}"
    largest = f"vector.reduction <maximumf>, %a, %c : {row} into f32"
    for text, arguments, expected in (
        (masked(contract, f"%a: {square}, %c: {square}", square, "3x3x3x"), (a, c), zeroed @ zeroed + c),
        (masked(rows, f"%a: {square}, %c: {row}", row, "3x3x"), (a, c[0]), 2 * np.where(both, a, 1).prod(1)),
        (masked(outer, f"%a: {row}, %c: {square}", square, "3x3x"), (a[0], c), np.outer(zeroed[0], zeroed[0]) + c),
        (masked(largest, f"%a: {row}, %c: f32", "f32", "3x"), (-a[0], -5.0), -1 if count else -5),
    ):
        for each in (text, written_anew(text)):
            np.testing.assert_array_equal(et.evaluate(modelled(each), *arguments, count), expected)


@pytest.mark.parametrize("name", ["softmax-decompose", "tile-maskvec"])
def test_mlirs_own_passes_are_proved(name, request):
    folder = request.path.parent / "passes"
    before, after = (read((folder / f"{name}.{side}.mlir").read_text()) for side in ("before", "after"))
    assert et.check(before, after, exact=True).proved


def test_a_sum_without_its_mask_is_refuted():
    total = "vector.reduction <add>, %a, %c : vector<4xi32> into i32"
    before = masked(total, "%a: vector<4xi32>, %c: i32", "i32", "4x")
    after = function("%a: vector<4xi32>, %c: i32, %n: index", "i32", f"%r = {total}")
    assert et.check(read(before), read(after)).verdict == "refuted"


WHILE = """func.func @f(%x: tensor<16xf32>, %y: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.while (%i = %c0, %t = %y) : (index, tensor<4xf32>) -> (index, tensor<4xf32>) {
    %go = arith.cmpi slt, %i, %n : index
    scf.condition(%go) %i, %t : index, tensor<4xf32>
  } do {
  ^bb0(%i: index, %t: tensor<4xf32>):
    %unused = tensor.extract_slice %y[0] [2] [1] : tensor<4xf32> to tensor<2xf32>
    %a = tensor.extract_slice %x[%i] [8] [1] : tensor<16xf32> to tensor<8xf32>
    %b = tensor.extract_slice %a[1] [4] [1] : tensor<8xf32> to tensor<4xf32>
    %s = linalg.add ins(%b, %t : tensor<4xf32>, tensor<4xf32>) outs(%t : tensor<4xf32>) -> tensor<4xf32>
    %next = arith.addi %i, %c1 : index
    scf.yield %next, %s : index, tensor<4xf32>
  }
  return %r#1 : tensor<4xf32>
}
"""


@pytest.mark.parametrize("target", ["generic", CPU], ids=["generic", "cpu"])
def test_code_inside_a_while_loop_is_optimized_and_checked(target):
    text = et.to_mlir(et.optimize(read(WHILE), target).program)
    assert "scf.while" in text and "tensor<8xf32>" not in text
    assert ("vector." in text) == (target is CPU)
    x, y = np.arange(16, dtype=np.float32), np.ones(4, np.float32)
    np.testing.assert_array_equal(real_mlir.run(text, "f", x, y, 3), y + x[1:5] + x[2:6] + x[3:7])
    assert et.check(read(WHILE), read(text)).proved


@pytest.mark.parametrize(("old", "new"), [("%a[1]", "%a[2]"), ("slt", "sle"), ("%t = %y", "%t = %z")])
def test_check_says_that_a_changed_loop_is_not_modelled(old, new):
    before = WHILE.replace("%n: index", "%n: index, %z: tensor<4xf32>")
    verdict = et.check(read(before), read(before.replace(old, new)))
    assert verdict.verdict == "unknown"
    assert "in.mlir:4:" in verdict.reason and "scf.while is not modelled" in verdict.reason
    assert "undefined" not in verdict.explain()


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ("%y = math.acosh %x : f32", "math.acosh"),
        ('%y = "mine.op"(%x) : (f32) -> f32', "mine.op"),
        ("%y = memref.load %m[] : memref<f32>", "memref.load"),
    ],
)
def test_a_refusal_names_the_innermost_op_and_its_line(step, named):
    program = read(function("%a: tensor<4xf32>, %m: memref<f32>", "tensor<4xf32>", mapped("%a", "f32", "f32", step)))
    for attempt in (
        lambda: et.evaluate(program, np.ones(4, np.float32), np.ones((), np.float32)),
        lambda: et.compile(program, runnable(CPU)),
        lambda: to_triton([program], et.target("h100")),
    ):
        with pytest.raises(UnsupportedError, match=rf"in.mlir:5:\d+: {named} is not modelled inside linalg.generic"):
            attempt()


def test_an_assertion_in_a_body_holds_for_every_element():
    steps = """%two = arith.constant 2 : i32
    %fine = arith.cmpi slt, %x, %two : i32
    cf.assert %fine, "too large"
    %y = arith.addi %x, %two : i32"""
    program = read(function("%a: tensor<4xi32>", "tensor<4xi32>", mapped("%a", "i32", "i32", steps)))
    assert et.evaluate(program, np.array([1, 0, -1, 1], np.int32)).tolist() == [3, 2, 1, 3]
    with pytest.raises(UndefinedBehaviorError, match="too large"):
        et.evaluate(program, np.array([1, 0, 2, 1], np.int32))


def test_elided_weights_are_named_and_can_be_drawn(tmp_path, capsys):
    weights = "arith.constant dense_resource<__elided__> : tensor<3x3xf32>"
    body = f"%v = {weights}\n%w = {weights}\n%r = arith.subf %v, %w : tensor<3x3xf32>"
    (path := tmp_path / "in.mlir").write_text(function("", "tensor<3x3xf32>", body))
    command = ["run", str(path), "--no-optimize", "--repeat", "1", "--json"]
    assert main(command) == 1
    refusal = capsys.readouterr().err
    assert "in.mlir:2:" in refusal and "elides" in refusal and "--random-weights" in refusal
    drawn = []
    for seed in "001":
        assert main([*command, "--random-weights", "--check", "--seed", seed]) == 0
        drawn.append(json.loads(capsys.readouterr().out)["outputs"][0]["first"])
    assert drawn[0] == drawn[1] != drawn[2] and all(map(float, drawn[0]))


def test_run_refuses_before_it_searches(tmp_path, capsys, monkeypatch):
    (path := tmp_path / "in.mlir").write_text(WHILE)
    monkeypatch.setattr(et, "optimize", lambda *_, **__: pytest.fail("the search began"))
    assert main(["run", str(path)]) == 1
    assert "in.mlir:4:10: scf.while is not modelled" in capsys.readouterr().err


WRAPPED = """
util.func public @model$async(%in: !hal.buffer_view, %go: !hal.fence, %end: !hal.fence) -> !hal.buffer_view {
  %n = hal.buffer_view.dim<%in : !hal.buffer_view>[0] : index
  %x = hal.tensor.import wait(%go) => %in : !hal.buffer_view -> tensor<?xf32>{%n}
  %e = tensor.empty(%n) : tensor<?xf32>
  %y = linalg.copy ins(%x : tensor<?xf32>) outs(%e : tensor<?xf32>) -> tensor<?xf32>
  %z = arith.addf %x, %y : tensor<?xf32>
  %b = hal.tensor.barrier join(%z : tensor<?xf32>) => %end : !hal.fence
  %out = hal.tensor.export %b : tensor<?xf32>{%n} -> !hal.buffer_view
  util.return %out : !hal.buffer_view
}
"""


def test_a_model_in_irees_calling_convention_runs_on_tensors():
    entries = et.parse_mlir(WRAPPED, mlir_opt=real_mlir.iree_tool()).entry_points()
    assert list(entries) == ["model"]
    assert et.evaluate(entries["model"].program, np.arange(3, dtype=np.float32)).tolist() == [0, 2, 4]
