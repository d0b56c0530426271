"""`explain()` names the rules that made the result, and its kernels' times fit in the program's."""

import re

import numpy as np
import pytest
from random_programs import model_cpu

import eqsat_tensor as et
from eqsat_tensor.extract import extract
from eqsat_tensor.extract.alternatives import completed

ROWS, N = et.size("rows"), et.size("n")
P, Q = et.tensor("p", (ROWS, N)), et.tensor("q", (ROWS, N))
A, B = et.tensor("a", (64, 64)), et.tensor("b", (64, 64))
MERGE = et.rule("merge-exp", et.exp(P) * et.exp(Q), et.exp(P + Q), over="reals", assumed=True)
CANCEL = et.rule("cancel", et.log(et.exp(P)), P, over="reals", assumed=True)
UNUSED = et.rule("longer", et.maximum(P, 0.5), et.maximum(et.sqrt(P * P), 0.5), over="reals", assumed=True)
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


@pytest.mark.parametrize(
    ("build", "used"),
    [
        (lambda: et.maximum(et.exp(A + 1.0) * et.exp(B), 0.5), {"merge-exp"}),
        (lambda: et.log(et.exp(A)) @ B, {"cancel"}),
        (lambda: et.log(et.exp(A)), {"cancel"}),
        (lambda: et.tanh(et.log(et.exp(A) * et.exp(B))), {"merge-exp", "cancel"}),
        (lambda: et.for_(0, 3, 1, A, lambda _, y: et.log(et.exp(y)) + et.exp(A) * et.exp(B)), {"merge-exp", "cancel"}),
    ],
    ids=["inside a kernel", "to an operand", "to an input", "in a chain", "in a loop"],
)
def test_a_rule_is_named_exactly_if_the_result_needs_it(build, used):
    rules = [MERGE, CANCEL, UNUSED]
    result = et.optimize(build(), model_cpu(), rules=["default", *rules], node_limit=600)
    text = et.to_mlir(result.program)
    assert "math.log" not in text and "math.sqrt" not in text
    for rule in rules:
        assert (" 0 in the result" not in result.explain(rule=rule.name)) == (rule.name in used)
        assert (f"  {rule.name} x" in result.explain()) == (rule.name in used)


@pytest.mark.parametrize("target", [model_cpu(1), model_cpu(4), "h100"], ids=["cpu", "threads", "h100"])
@pytest.mark.parametrize(
    "build",
    [
        lambda: et.softmax(A) + B,
        lambda: et.tensor("x", (ROWS, 64)) @ B,
        lambda: A + et.exp(et.constant(np.eye(64, dtype="f4")) @ et.constant(np.eye(64, dtype="f4"))),
        lambda: et.if_(N % 2 == 1, lambda: A @ B, lambda: A),
    ],
    ids=["cached data", "versions", "constants", "branch"],
)
def test_no_kernel_takes_longer_than_its_caller(build, target):
    result = et.optimize(build(), target, cache=False)
    kernels = re.findall(r"^( +).*\[([\d.e+-]+) (\w+) (?:a run|on average)\]$", result.explain(), re.MULTILINE)
    callers = {0: result.cost}
    assert kernels
    for indent, amount, unit in kernels:
        callers[len(indent)] = float(amount) * SECONDS[unit]
        assert 0 < callers[len(indent)] <= callers[len(indent) - 2] * 1.01  # three digits are printed


def test_padding_is_shown_with_the_masked_and_peeled_rivals():
    result = et.optimize(et.tensor("a", (4096, 4095), "f16") @ et.tensor("b", (4095, 4096), "f16"), "h100")
    assert "on operands padded from 4095 to 4096" in result.explain()
    assert re.search(r"edge of d2 of 4095: pad, not mask \[\d+ us\] or peel \[\d+ us\]", result.explain())
    page = result._repr_html_()
    assert "Ragged edge" in page and "unpadded" in page and "in registers" in page


def test_a_rival_that_looks_cheaper_than_the_winner_comes_with_a_reason():
    def second_best(graph, _):
        choices = dict(extract(graph).choices)
        kernel = next(graph.nodes[node].children[0] for node in choices.values() if graph.nodes[node].op == "call")
        worse = min((node for node in graph.options[kernel] if graph.costs[node] > 1e-8), key=graph.costs.__getitem__)
        return dict(enumerate(completed(graph, choices | {kernel: worse})))

    text = et.optimize(A[:60, :41] @ B[:41], model_cpu(), extractor=second_best).explain()
    assert re.search(r"not: .*\[[\d.]+ us, but the extractor did not pick it\]", text)


def test_a_rule_that_lost_is_not_named_for_a_constant_that_it_wrote_first():
    x = et.tensor("x", ("n",))
    detour = et.rule("detour", et.exp(x), et.pad(et.exp(x), [(1, 0)], 0.0)[1:])
    result = et.optimize(et.exp(et.tensor("y", (64,))), model_cpu(), rules=["default", detour])
    assert "detour" in result.to_egglog() and "vectorize" in result.explain() and "detour" not in result.explain()
