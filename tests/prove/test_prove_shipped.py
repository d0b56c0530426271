"""The shipped rules: each is proved afresh, and the stored list and the reference say just that."""

from pathlib import Path

import pytest
import rule_mutants
from cpus import CPUS

import eqsat_tensor as et
from eqsat_tensor.prove import ordinary, reference, scopes, statements, store
from eqsat_tensor.rules import FAMILIES

RULES = [rule for family in FAMILIES.values() for rule in family]
STALE = "run `python -m eqsat_tensor.prove.ship`"


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_rule_is_proved_for_all_sizes(rule, monkeypatch):
    """Its most telling instances, and a sample of the others. `eqsat-tensor prove` takes all."""
    listed, needed = list(rule.instances()), ordinary.instances(rule)
    monkeypatch.setattr(rule, "instances", lambda: [*listed[:8], *listed[8::4]])
    monkeypatch.setattr(ordinary, "instances", lambda _: needed[::20])
    verdict = et.prove(rule)
    assert verdict.proved and not verdict.bounded, verdict.explain()


def test_stored_proofs_are_those_of_the_rules():
    assert store.shipped() == {each.statement.fingerprint for rule in RULES for each in scopes.instances(rule)}, STALE


def test_rule_reference_is_current():
    assert (Path(__file__).parents[2] / "docs/reference/rules.md").read_text() == reference.page(FAMILIES), STALE


@pytest.mark.parametrize("target", [*CPUS.values(), "h100", "generic"], ids=[*CPUS, "h100", "generic"])
def test_an_ordinary_call_proves_no_rule(target, monkeypatch):
    asked = []
    monkeypatch.setenv("EQSAT_TENSOR_CACHE", "off")
    monkeypatch.setattr(store, "_ANSWERS", {})
    monkeypatch.setattr(statements, "holds", asked.append)
    layer = et.tensor("a", (1000, 517)) @ et.tensor("b", (517, 1023)) + et.tensor("bias", (1023,))
    et.optimize(et.maximum(layer, 0.0), target=target, cache=False)
    assert not asked, "run benchmarks/ordinary_instances.py"


@pytest.mark.parametrize("family", FAMILIES)
def test_no_mutant_is_proved_that_the_interpreter_tells_apart(family):
    """A sample; `benchmarks/proofs.py mutations` takes every rule."""
    judged = [rule_mutants.judge(mutant, 4) for _, mutant in rule_mutants.mutants(FAMILIES[family][0], 1)]
    assert not [each.counterexample for each in judged if each.proved and each.counterexample]
    assert any(each.counterexample for each in judged)
