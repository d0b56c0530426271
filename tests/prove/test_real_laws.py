"""The laws over the reals. `benchmarks/proofs.py` takes all of these rules, and many more random pairs."""

import dataclasses

import graph_rules
import pytest
import real_identities
from graph_rules import merged_halves, n, top, total, x

import eqsat_tensor as et
from eqsat_tensor.programs.guards import Guard
from eqsat_tensor.programs.rule import Statement
from eqsat_tensor.prove.statements import decide

QUICK = """associate-batch divide-across-product divisor-across-product sum-of-products-as-one merge-exp log-of-exp
log-of-product product-of-roots sigmoid-as-tanh softplus shift-of-maximum scale-of-maximum maximum-of-exp masked-sums
softmax-ignores-shift masked-softmax-ignores-shift log-softmax normalize-after-product merge-softmax-sums variance"""


@pytest.mark.parametrize("name", QUICK.split())
def test_a_true_rule_is_proved_for_all_sizes(name):
    verdict = et.prove(graph_rules.stated(graph_rules.REALS, name))
    assert verdict.proved and not verdict.bounded, verdict.explain()


@pytest.mark.parametrize("name", [name for name in graph_rules.WRONG if name != "bias-through-padding"])
def test_a_wrong_variant_is_refuted(name):
    assert et.prove(graph_rules.stated(graph_rules.WRONG, name)).verdict == "refuted"


def test_a_masked_variable_may_be_minus_infinity():
    whole = graph_rules.join(x, graph_rules.beside)
    finite = Statement(total(et.exp(whole - top(whole))), merged_halves(et.exp), n >= 1, over="reals")
    assert not decide(finite).obstacle
    assert decide(dataclasses.replace(finite, masked=(x,))).counterexample
    assert not decide(Statement(top(x + 1.0), top(x) + 1.0, over="reals", masked=(x,))).obstacle


def test_no_pair_is_proved_that_the_interpreter_tells_apart():
    judged = {pair: real_identities.judge(pair, number) for number, pair in enumerate(real_identities.pairs(0, 20))}
    assert not {pair: inputs for pair, (proved, inputs) in judged.items() if proved and inputs}
    assert any(proved for proved, _ in judged.values()) and any(inputs for _, inputs in judged.values())


def test_what_the_ops_of_a_guard_promise_about_sizes_is_not_assumed():
    a, b = et.tensor("a", (n,)), et.tensor("b", ("other",))
    head, tail = b[0:n], b[n : b.shape[0]]  # only if b is as long as a
    cut = Statement(et.concatenate([a, b]), et.concatenate([a, head, tail]), over="reals", guards=(Guard(head > 0),))
    assert decide(cut).obstacle
