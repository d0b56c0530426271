"""Checking whole transformations: MLIR's, the optimizer's and wrong ones."""

import json

import pytest
import real_mlir
from cpus import CPU, CPUS

import eqsat_tensor as et
from eqsat_tensor.cli import main

a, b, bias = et.tensor("a", (13, 7)), et.tensor("b", (7, 19)), et.tensor("bias", (19,))
LAYER = et.maximum(a @ b + bias, 0.0)

STORES = """
func.func @main(%a: memref<?xf32>, %b: memref<?xf32>, %n: index, %x: f32, %y: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    BODY
  }
  return
}
"""


def stores(*lines):
    body = "\n".join(f"memref.store %{value}, %{memref}[%i] : memref<?xf32>" for value, memref in lines)
    return et.parse_mlir(STORES.replace("BODY", body))["main"]


@pytest.mark.parametrize("edges", ["pad", "peel", "mask"])
def test_optimized_layer_is_proved(edges):
    result = et.optimize(LAYER, target=CPU, tile=(4, 8, 2), edges=edges, exact=True)
    verdict = et.check(LAYER, result.program)
    assert verdict.proved and verdict.bounded, verdict.explain()
    assert et.check(et.maximum(a @ b - bias, 0.0), result.program).verdict == "refuted"


@pytest.mark.parametrize("target", [*CPUS.values(), "h100"], ids=[*CPUS, "h100"])
def test_optimized_program_is_proved_for_all_sizes(target):
    product = et.tensor("a", ("m", 33)) @ et.tensor("b", (33, 70))
    verdict = et.check(product, et.parse_mlir(et.to_mlir(et.optimize(product, target=target).program))["main"])
    assert verdict.proved and not verdict.bounded, verdict.explain()


def test_reordering_is_allowed_unless_exact_and_is_reported():
    x = et.tensor("x", ("m", "n"))
    assert "reordered" in et.check(et.sum(x), et.sum(x.T)).scope
    assert et.check(et.sum(x), et.sum(x.T), exact=True).verdict == "refuted"
    assert et.check(x + 0.0, x).verdict == "refuted"


def test_an_undefined_element_may_become_anything():
    x = et.tensor("x", (4,))
    holed, filled = (et.insert_slice(x, whole, [0]) for whole in (et.empty((6,)), et.zeros((6,))))
    assert et.check(holed, filled).proved
    assert et.check(filled, holed).verdict == "refuted"


def test_memory_is_compared_and_memrefs_may_overlap():
    assert et.check(stores("xa", "ya"), stores("ya")).proved
    assert et.check(stores("xa", "ya"), stores("xa")).verdict == "refuted"
    swapped = et.check(stores("xa", "yb"), stores("yb", "xa"))
    assert swapped.verdict == "unknown" and "no difference" in swapped.tested


def test_a_counterexample_is_a_whole_call():
    example = et.check(et.function([a, b, bias], [bias]), et.function([a, b, bias], [-bias])).counterexample
    assert {name: example[name].shape for name in example} == {"a": (13, 7), "b": (7, 19), "bias": (19,)}


def test_signatures_must_agree():
    with pytest.raises(et.ArgumentError, match="2 arguments, but the second has 1"):
        et.check(et.function([a, b], [a]), et.function([a], [a]))
    with pytest.raises(et.ArgumentError, match="result 0"):
        et.check(a, a.T)
    any_size, small = (et.tensor("x", (et.size("n", max=most),)) for most in (None, 8))
    assert et.check(small, any_size).proved
    with pytest.raises(et.ArgumentError, match="does not promise"):
        et.check(any_size, small)


def checked(tmp_path, capsys, path, *passes):
    (tmp_path / "after.mlir").write_text(real_mlir.opt(path.read_text(), *passes))
    status = main(["check", str(path), str(tmp_path / "after.mlir"), "--json"])
    return status, json.loads(capsys.readouterr().out)["functions"][0]


def test_mlirs_loop_peeling_is_caught(shared, tmp_path, capsys):
    status, found = checked(tmp_path, capsys, shared / "traps/peel_reversed_bounds.mlir", "--scf-for-loop-peeling")
    assert (status, found["verdict"]) == (1, "refuted")
    assert found["counterexample"]["sizes"]["lb"] > found["counterexample"]["sizes"]["ub"]


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        ("peel_ignores_lower_bound", "--scf-for-loop-peeling"),
        ("hoist_overlapping_slice", "--test-loop-unrolling=unroll-factor=2"),
        ("fill_fused_into_reduction", "--linalg-generalize-named-ops --linalg-fuse-elementwise-ops"),
        ("read_past_slice_end", "--fold-tensor-subset-ops --canonicalize --cse"),
    ],
)
def test_verdicts_on_mlirs_passes(shared, tmp_path, capsys, name, passes):
    status, found = checked(tmp_path, capsys, shared / f"traps/{name}.mlir", *passes.split())
    assert (status, found["verdict"]) == (0, "proved"), found


def test_command_reports_unknown_and_bad_input(tmp_path, capsys):
    x = et.tensor("x", (4,))
    for name, term in {"one": et.abs(et.exp(x)), "two": et.exp(x)}.items():
        (tmp_path / name).write_text(et.to_mlir(term))
    command = ["check", str(tmp_path / "one"), str(tmp_path / "two")]
    assert main(command) == 0
    assert "unknown" in capsys.readouterr().out
    assert main([*command, "--strict"]) == 1
    assert main([*command, "--function", "other"]) == 1
    assert main([*command[:2], str(tmp_path / "absent")]) == 1
    assert "absent" in capsys.readouterr().err
