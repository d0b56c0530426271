"""Saturation against the families run one after another."""

import importlib
import itertools
from functools import cache
from pathlib import Path

import pytest
from cpus import CPU
from rewriting import assert_equivalent, ops

import eqsat_tensor as et
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.cost_models import price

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


@pytest.fixture
def fixed_orders(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("fixed_orders")


@pytest.mark.parametrize("shape", [(5, 19, 7), (1, 30, 3)])
def test_the_search_is_predicted_no_slower_than_the_best_order(shape, fixed_orders):
    m, n, k = shape
    program = as_program(et.tensor("a", (m, k)) @ et.tensor("b", (k, n)))
    orders = fixed_orders.Pipelines(CPU).programs(program, fixed_orders.PASSES)
    costs = {each: price(each, CPU) for programs in orders.values() for each in programs}
    for each in costs:
        assert_equivalent(program, each)
    assert et.optimize(program, CPU, rules=["vectors", *FIVE], cache=False).cost <= min(costs.values()) * 1.001


def test_a_fixed_order_can_use_a_rule_for_tiles_only_by_tiling(fixed_orders):
    def operands(m, n, k):
        return et.tensor("a", (m, k)), et.tensor("b", (k, n)), et.tensor("c", (m, k))

    def fewest_products(passes):
        (programs,) = fixed_orders.Pipelines(CPU, [factor]).programs(program, passes).values()
        return min(sum(is_contraction(t) for t in walk(each.roots) if t.op is STRUCTURED) for each in programs)

    a, b, c = operands(*map(et.size, "mnk"))
    factor = et.rule("factor", a @ b + c @ b, (a + c) @ b, when=a.shape[0] <= 8, over="reals")
    a, b, c = operands(24, 48, 5)
    program = as_program(a @ b + c @ b)
    assert (fewest_products(["fold"]), fewest_products(["tile"])) == (2, 1)
