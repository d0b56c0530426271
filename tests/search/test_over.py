"""The option `over`, in `optimize`, `check`, `compare` and their commands."""

import json

import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.cli import main

x, y, z = (et.tensor(name, (8,)) for name in "xyz")
EXPANDED, FACTORED = x * y + x * z, x * (y + z)


@pytest.mark.parametrize("call", [et.optimize, lambda term, **options: et.check(term, term, **options)])
def test_a_wrong_precision_is_refused(call):
    with pytest.raises(et.ArgumentError, match="exact means over='bits', but over is 'reals'"):
        call(x, exact=True, over="reals")
    with pytest.raises(et.ArgumentError, match="over must be 'bits', 'reordered' or 'reals', but got 'real'"):
        call(x, over="real")


def test_check_takes_the_precision():
    verdicts = [et.check(EXPANDED, FACTORED, over=over).verdict for over in ("bits", "reordered", None, "reals")]
    assert verdicts == ["refuted", "refuted", "refuted", "proved"]


def test_bits_is_exact_and_a_users_rule_over_the_reals_runs_by_default():
    rules = [et.rule("factor", EXPANDED, FACTORED, over="reals")]
    settings = ({"over": "bits"}, {"over": "bits", "exact": True}, {}, {"over": "reals"})
    results = [et.optimize(EXPANDED, "generic", rules=rules, **each) for each in settings]
    assert [result.cost < result.input_cost for result in results] == [False, False, True, True]


def test_the_cache_keeps_precisions_apart():
    texts = [et.optimize(x[2:6], "generic", over=over).explain() for over in ("reordered", "reals", "reordered")]
    assert ["real numbers" in text for text in texts] == [False, True, False]


def test_the_commands_take_the_precision(tmp_path, capsys):
    before, after, report = (str(tmp_path / name) for name in ("before.mlir", "after.mlir", "report.json"))
    (tmp_path / "before.mlir").write_text(et.to_mlir(EXPANDED))
    (tmp_path / "after.mlir").write_text(et.to_mlir(FACTORED))
    assert [main(["check", before, after, *flags]) for flags in ([], ["--over", "reals"])] == [1, 0]
    assert main(["optimize", before, "--target", "generic", "--over", "reals", "--report", report]) == 0
    assert json.loads((tmp_path / "report.json").read_text())["over"] == "reals"
    assert main(["optimize", before, "--over", "reals", "--exact"]) == 1
    assert "give only one of the two" in capsys.readouterr().err
    assert main(["optimize", before, "--target", "generic", "--rules", "algebra"]) == 0
    assert capsys.readouterr().err.startswith("warning: 'algebra' is left out")


def test_the_command_takes_more_ops_for_less_work(tmp_path, capsys):
    w, u = et.tensor("w", (64, 64)), et.tensor("u", (64, 2))
    (tmp_path / "in.mlir").write_text(et.to_mlir((w + u @ u.T) @ et.tensor("v", (64,))))
    assert main(["optimize", str(tmp_path / "in.mlir"), "--target", "generic", "--over", "reals"]) == 0
    assert "-> tensor<64x64xf32>" not in capsys.readouterr().out


def test_a_program_with_loops_is_scheduled_over_the_reals():
    x, w = et.tensor("x", ("steps", 4, 8)), et.tensor("w", (8, 8))
    state = et.for_(0, x.shape[0], 1, et.zeros((4, 8)), lambda step, state: et.tanh(state @ w + x[step]))
    program = et.function([x, w], state @ w)
    arrays = [np.random.default_rng(0).standard_normal(shape, "f4") for shape in ((3, 4, 8), (8, 8))]
    best = et.optimize(program, over="reals").program
    np.testing.assert_allclose(et.evaluate(best, *arrays), et.evaluate(program, *arrays), atol=1e-4)
