"""Users' rules with several results: one proof, one egglog rule, and an extractor that finds what they share."""

import numpy as np
import pytest
from cpus import CPU, runnable
from rewriting import ops

import eqsat_tensor as et
from eqsat_tensor.search.exporting import to_egglog

T, n = et.tensor, et.size("n")
A, B, C = T("A", ("m", "k")), T("B", ("k", n)), T("C", ("k", "p"))
BOTH = A @ et.concatenate([B, C], 1)
MERGE = et.rule("merge", (A @ B, A @ C), (BOTH[:, :n], BOTH[:, n:]))


def products(program):
    return sum(bool(op.attrs.maps.reductions) for op in ops(program, "structured"))


def assert_same(program, run):
    arguments = [np.random.default_rng(0).integers(-3, 4, each.shape).astype("f4") for each in program.inputs]
    for got, wanted in zip(run(*arguments), et.evaluate(program, *arguments), strict=True):
        np.testing.assert_array_equal(got, wanted)


def projections(rows, widths):
    x, weights = T("x", rows), [T(f"w{number}", (rows[-1], width)) for number, width in enumerate(widths)]
    return et.function([x, *weights], [x @ w for w in weights])


def test_every_result_is_proved():
    assert et.prove(MERGE).proved
    wrong = et.prove(et.rule("wrong", [A @ B, A @ C], [A @ B, -(A @ C)]))
    assert wrong.verdict == "refuted" and "of result 1" in wrong.explain()


@pytest.mark.parametrize(
    ("rows", "widths", "count"), [((64, 32), (2, 3), 1), ((2, 64, 32), (2, 3, 4), 1), ((2, 32), (64, 48), 2)]
)
def test_the_shared_form_is_chosen_where_it_is_cheaper(rows, widths, count):
    program = projections(rows, widths)
    result = et.optimize(program, "generic", rules=[MERGE], cost_model="bytes")
    assert products(result.program) == count
    assert_same(program, lambda *arguments: et.evaluate(result.program, *arguments))
    assert ':name "merge' in to_egglog(result._outcome) and "Built by Python" not in to_egglog(result._outcome)


def test_the_results_must_share_the_variable():
    x, y, w, u = T("x", (64, 32)), T("y", (64, 32)), T("w", (32, 2)), T("u", (32, 2))
    result = et.optimize(et.function([x, y, w, u], [x @ w, y @ u]), "generic", rules=[MERGE], cost_model="bytes")
    assert "0 fired" in result.explain(rule="merge")


def test_a_result_that_needs_the_other_makes_no_cycle():
    x, w = T("x", (8, 8)), T("w", (8, 8))
    program = et.function([x, w], [x @ w, x @ (x @ w)])
    result = et.optimize(program, CPU, rules=["default", MERGE])
    assert_same(program, et.compile(result.program, runnable(CPU)))


@pytest.mark.parametrize(
    ("lhs", "rhs", "message"),
    [
        ([A @ B, A @ C], [A @ B], "different types"),
        ([A @ B, A], [A @ B, A], "no variable"),
        ([A @ B, 1.0], [A @ B, A], "lists of terms, but got float"),
        ([], [], "lists of terms, but got list"),
    ],
)
def test_bad_sides(lhs, rhs, message):
    with pytest.raises(et.RuleError, match=message):
        et.rule("bad", lhs, rhs)
