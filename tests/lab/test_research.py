"""What the lab offers for research: unpruned spaces, sharing, models of whole schedules, and a set of e-graphs."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from cpus import CPU, runnable
from random_programs import model_cpu

import eqsat_tensor as et
from eqsat_tensor.cli import main
from eqsat_tensor.extract import extract, read_egraph
from eqsat_tensor.lab import models
from eqsat_tensor.lab.plugins import load
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.search.options import check_options
from eqsat_tensor.search.pipeline import Search

SMALL = models.matmul(13, 20, 9)


@pytest.mark.parametrize("target", [model_cpu(), "h100"], ids=["cpu", "h100"])
@pytest.mark.slow
def test_the_unpruned_space_of_a_layer_is_large(target):
    search = Search(as_program(models.matmul(197, 768, 768)), check_options(target, prune=False))
    assert search.saturation.stop_reason == "saturated"
    assert sum(map(len, search.scheduling.terms.schedules.members.values())) >= 20_000


def test_an_unpruned_search_holds_more_schedules_that_are_right():
    pruned = et.optimize(SMALL, model_cpu(), node_limit=1200)
    whole = et.optimize(SMALL, model_cpu(), node_limit=1200, prune=False)
    assert whole.stop_reason == "node_limit" and whole.cost <= pruned.cost
    assert len(whole.egraph.nodes) > 2 * len(pruned.egraph.nodes)
    a, b = (np.random.default_rng(0).random(each.shape, "f4") for each in whole.program.inputs)
    new = [program for program in whole.sample(8) if not pruned.contains(program)]
    assert len(new) >= 3
    for program in new:
        np.testing.assert_allclose(et.compile(program, runnable(CPU))(a, b), a @ b, rtol=1e-5)


def test_an_unpruned_search_is_never_worse_than_the_usual_one():
    transposed = et.tensor("x", (37, 21)).T
    usual, whole = (et.optimize(transposed, model_cpu(), prune=prune) for prune in (True, False))
    assert whole.cost <= usual.cost and len(whole.egraph.nodes) > len(usual.egraph.nodes)
    assert "vectorize x" in whole.explain() and "what it beat" in whole._repr_html_()


def test_without_pruning_a_shared_producer_may_be_computed_twice():
    x = et.tensor("x", (8,))
    fused = et.structured(lambda i: [(i,), (i,)], lambda item, _: et.exp(item) * 2.0, [x], et.empty((8,)))
    for prune in (True, False):
        result = et.optimize([et.exp(x).sum(), et.exp(x) * 2.0], "generic", prune=prune)
        assert result.contains([et.exp(x).sum(), fused]).found != prune


def test_a_cached_result_gives_its_egraph_and_its_egglog_program():
    window = et.tensor("x", (64,))[2:40][1:20]
    first, cached = (et.optimize(window, "generic") for _ in range(2))
    assert "_outcome" not in vars(cached)
    assert cached.to_egglog() == first.to_egglog() and ':name "slice-of-slice' in cached.to_egglog()
    assert extract(cached.egraph, "exact").cost == pytest.approx(cached.cost, abs=1e-3)


def test_a_family_or_a_backward_direction_can_be_left_out():
    a = et.tensor("a", (5, 6))
    padded = et.exp(et.pad(a, [(0, 3), (0, 2)]))[:5, :6]
    sets = {"all": "default", "forward": ["default", "-pad-op (back)"], "egglog": "(rewrite (Exp x) x)"}
    assert "pad-op (back): not among" in et.optimize(padded, "generic", rules=sets["forward"]).explain(rule="pad-op")
    assert et.optimize(a[1:][1:], "generic", rules=["default", "-slices"]).cost == 2
    comparison = et.compare(padded, "generic", rule_sets=sets, prune=False, executor=1)
    assert comparison.settings["prune"] is False and not comparison.failures
    assert [row["assumed"] for row in comparison.rows] == [[], [], ["<egglog>:1"]]
    with pytest.raises(et.ArgumentError, match="none comes before it"):
        et.optimize(padded, "generic", rules="-slices")


@pytest.mark.parametrize("target", ["generic", model_cpu()], ids=["generic", "cpu"])
def test_exact_shares_a_product_that_tree_computes_for_each_result(target):
    tree, exact = (et.optimize(models.shared_product(), target, over="reals", extractor=e) for e in ("tree", "exact"))
    assert exact.cost < 0.8 * tree.cost


@pytest.mark.parametrize("target", [model_cpu(), "h100"], ids=["cpu", "h100"])
def test_a_table_of_measurements_overrules_the_model(target):
    asked = {}
    usual = et.optimize(SMALL, target, cost_model=et.ScheduleModel(lambda each: asked.update({each.key: each}), 8))
    assert len(asked) > 3 and et.ScheduledProgram(usual.program, target).key in asked
    worst = max((each for each in asked.values() if each.loops), key=lambda each: each.predicted)
    result = et.optimize(SMALL, target, cost_model=et.ScheduleModel(lambda each: {worst.key: 1e-9}.get(each.key), 8))
    assert result.cost == 1e-9 and et.ScheduledProgram(result.program, target).key == worst.key


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: et.optimize(SMALL, "generic", cost_model=et.ScheduleModel(lambda _: "fast")), "gave 'fast'"),
        (lambda: et.optimize(SMALL, cost_model=lambda schedule: 1.0), "wrap .* in et.ScheduleModel"),
        (lambda: et.ScheduleModel(lambda work, target: 1.0), r"called with \(schedule\)"),
        (lambda: et.optimize(SMALL, extractor=lambda graph: {}), r"called with \(graph, time_limit\)"),
        (lambda: et.optimize(SMALL, "generic", cost_model=lambda *_: SMALL @ SMALL), "<lambda> failed on"),
        (lambda: extract(et.optimize(SMALL, "generic")), "result.egraph"),
    ],
)
def test_a_researchers_slip_is_named(attempt, complaint):
    with pytest.raises(et.ArgumentError, match=complaint):
        attempt()


def test_small_costs_of_a_users_function_are_written_clear_of_the_tolerance():
    result = et.optimize(SMALL, "generic", cost_model=lambda work, _: work.bytes * 1e-10)
    costs = {node["cost"] for node in json.loads(result.to_egraph_json())["nodes"].values()}
    assert min(costs - {0}) >= 1


def test_the_learned_example_recovers_weights_and_picks_vector_code():
    example = Path(__file__).parents[2] / "examples" / "learned_model.py"
    rows = [{"a": a, "b": b} for a in (1, 50, 4000) for b in (3, 200, 900)]
    weights = load(f"{example}:fit")(rows, [2e-9 * row["a"] + 7e-9 * row["b"] for row in rows])
    assert weights == pytest.approx({"a": 2e-9, "b": 7e-9}, rel=0.01)
    result = et.optimize(SMALL, model_cpu(), cost_model=et.ScheduleModel(load(f"{example}:learned"), 8))
    assert result.cost < result.input_cost and "vectorize" in result.explain()


def test_the_set_of_egraphs_has_costs_clear_of_the_tolerance(tmp_path, capsys):
    assert main(["egraphs", "-o", str(tmp_path), "--only", "kernels/transpose"]) == 0
    rows = list(csv.DictReader((tmp_path / "index.csv").read_text().splitlines()))
    assert [row["file"] for row in rows] == ["kernels/transpose-avx2.json", "kernels/transpose-h100.json"]
    for row in rows:
        costs = {node["cost"] for node in json.loads((tmp_path / row["file"]).read_text())["nodes"].values()}
        assert len(costs) > 5 and all(cost == int(cost) for cost in costs)
        assert extract(read_egraph(tmp_path / row["file"])).cost == float(row["greedy"]) > 1000
    assert main(["egraphs", "-o", str(tmp_path), "--only", "nothing"]) == 1
    assert "there are: kernels/matmul" in capsys.readouterr().err


def test_no_tile_of_a_transposition_is_priced_below_its_vector_code():
    result = et.optimize(et.tensor("x", (37, 21)).T, CPU, prune=False, extractor="greedy")
    assert "vectorize" in result.explain()
