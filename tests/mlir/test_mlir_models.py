"""Whole models, and the manual's commands for `mlir-opt` and `iree-compile`."""

from dataclasses import replace

import models
import numpy as np
import pytest
import real_mlir
from cpus import CPU, target_file

import eqsat_tensor as et
from eqsat_tensor.cli import main


@pytest.mark.parametrize("name", models.NAMES)
def test_an_exported_model_agrees_with_its_source(name):
    """Their searches take too long for a test; benchmarks/whole_models.py runs those."""
    (program,) = et.parse_mlir((models.FOLDER / f"{name}.mlir").read_text(), mlir_opt=False).values()
    for inputs, expected in models.cases(name):
        assert models.error(et.evaluate(program, *inputs), expected) < 1e-5


def small_model(draw):
    """A lookup, a mask and weights worth packing, at any length."""
    ids = et.tensor("ids", ("n",), "i64")
    table, weights = (et.constant(draw.standard_normal(shape, "f4")) for shape in ((9, 16), (16, 24)))
    kept = ids > 2
    return et.function([ids], et.where(kept[:, None], table[ids] @ weights, 0.0) + et.where(kept, 1.0, 2.0)[:, None])


@pytest.mark.slow
def test_the_manuals_commands_take_what_is_written_for_a_cpu(tmp_path):
    draw, source, target = (
        np.random.default_rng(0),
        tmp_path / "in.mlir",
        target_file(tmp_path, replace(CPU, threads=2)),
    )
    source.write_text(et.to_mlir(program := small_model(draw)))
    for form in ("mlir", "iree"):
        assert main(["optimize", str(source), "--target", target, "--emit", form, "-o", str(tmp_path / form)]) == 0
    stock, iree = (tmp_path / "mlir").read_text(), (tmp_path / "iree").read_text()
    assert "vector.contract" in stock and "pack " not in stock
    cases = [[draw.integers(0, 9, length)] for length in (1, 37)]
    for (ids,), from_iree in zip(cases, real_mlir.run_in_iree(iree, "main", cases), strict=True):
        for got in (real_mlir.run(stock, "main", ids), from_iree):
            assert models.error(got, et.evaluate(program, ids)) < 1e-5


def test_the_versions_of_a_kernel_are_one_dispatch():
    n = et.size("n", min=4)
    x, lanes = et.tensor("x", (n,)), et.transfer_read(et.constant(np.arange(4, dtype="f4")), [0], [4])
    term = et.if_(n > 5, lambda: et.transfer_write(lanes, x, [2]), lambda: et.transfer_write(-lanes, x, [0]))
    text = et.parse_mlir(et.to_mlir(x)).render({"main": et.function([x], term)}, iree=True)
    assert text.count('"flow.dispatch"') == 1 and "scf.if" not in text[text.index("func.func @main(") :]
    cases = [[np.full(length, 7, "f4")] for length in (4, 9)]
    for given, got in zip(cases, real_mlir.run_in_iree(text, "main", cases), strict=True):
        np.testing.assert_array_equal(got, et.evaluate(term, *given))


def test_iree_takes_a_reduction_that_continues_another_and_a_boolean_from_a_dispatch():
    x, y = et.tensor("x", (2, "n", "k")), et.tensor("y", ("m", 2, "n"))
    first = x.sum(2)
    total = et.structured(lambda i, j, k: [(k, i, j), (i, j)], lambda item, so_far: so_far + item, [y], first)
    flag = et.extract_element(et.transfer_read(x, [0, 0, 0], [4]) > 0.0, [1])
    program = et.function([x, y], et.where(flag, total, -total))
    text = et.parse_mlir(et.to_mlir(x.sum())).render({"main": program}, iree=True)
    given = [np.arange(1, 31, dtype="f4").reshape(2, 3, 5), np.arange(24, dtype="f4").reshape(4, 2, 3)]
    np.testing.assert_array_equal(real_mlir.run_in_iree(text, "main", [given])[0], et.evaluate(program, *given))
