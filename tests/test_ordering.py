"""Saturation against the families run one after another."""

import itertools
from functools import cache
from pathlib import Path

import pytest
from cpus import CPU
from rewriting import assert_equivalent, ops

import eqsat_tensor as et
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.program import as_program
from eqsat_tensor.rules import FAMILIES

FIVE = ("padding", "branches", "tiling", "peeling", "slices")
x, out = et.tensor("x", (8, 10)), et.tensor("out", (8, 10))


def disguised_exp():
    def rows(i, whole):
        band = et.extract_slice(x, (i, 0), (2, 10))

        def columns(j, done):
            width = et.minimum(4, 10 - j)
            part = et.extract_slice(band, (0, j), (2, width))
            full = et.if_(width == 4, lambda: et.cast(part, (2, 4)), lambda: et.pad(part, [(0, 0), (0, 4 - width)]))
            return et.insert_slice(et.exp(full)[:, 0:width], done, (0, j))

        return et.insert_slice(et.for_(0, 10, 4, et.extract_slice(whole, (i, 0), (2, 10)), columns), whole, (i, 0))

    return et.for_(0, 8, 2, out, rows)


def test_saturation_reaches_what_no_order_does():
    program, rewriter = as_program(disguised_exp()), Rewriter(et.target("generic"))

    @cache
    def run(root, family):
        directions = [each for rule in FAMILIES[family] for each in rule.directions]
        undoing = [each for each in directions if each.backward and family in ("branches", "peeling")]
        return rewriter.normalize(root, [*(each for each in directions if not each.grows), *undoing])

    for order in itertools.permutations(FIVE):
        root = program.root
        for family in order:
            root = run(root, family)
        assert len(ops(program.with_root(root))) > 1, order
    best = et.optimize(program, "generic", rules=FIVE, cache=False).program
    assert ops(best) == ["structured"]
    assert_equivalent(program, best)


@pytest.mark.parametrize("shape", [(5, 19, 7), (1, 30, 3)])
def test_an_unpruned_search_is_no_costlier_than_the_best_order(shape, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from fixed_orders import PASSES, Pipelines
    from unpruned import unpruned_cost

    m, n, k = shape
    program, cpu = as_program(et.tensor("a", (m, k)) @ et.tensor("b", (k, n))), CPU
    pipelines = Pipelines(cpu)
    orders = pipelines.best(program, PASSES).values()
    for _, found in dict.fromkeys(orders):
        assert_equivalent(program, found)
    assert unpruned_cost(program, cpu, ["vectors", *FIVE], pipelines.tiles) <= min(cost for cost, _ in orders) * 1.001
