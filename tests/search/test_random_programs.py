"""On random programs, the input, the best program and the samples agree under three judges, and use every rule."""

import pytest
import random_programs
import real_mlir
from agreement import Trial, run_in_mlir
from templates import TEMPLATES, copy_in_tiles, large_blocks

import eqsat_tensor as et
from eqsat_tensor.rules import FAMILIES

MOST_SEEDS = 12
# Release 0.1.0 has these names, so they stay proved and accepted. The schedules have no need of them.
IDLE = {"copy-result", "unit-loop", "agree-sizes", "unwritten-lanes"}
PASSED = {}  # the rules of each trial that has passed, by its label; some templates serve several tests


def assert_agree(trials):
    for trial in trials:
        trial.interpret()
        trial.run_natively()
    run_in_mlir(trials)
    PASSED.update((trial.label, trial.rules) for trial in trials)


def rules_used(template, seed, trials):
    """A trial that has not passed yet is added to the `trials`."""
    if (label := f"{template.__name__}_{seed}") in PASSED:
        return PASSED[label]
    trials.append(Trial(template, seed))
    return trials[-1].rules


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_agree_and_use_every_rule(family):
    """Each of the family's templates is drawn once, and again while a rule that it is for has built no sample."""
    rules = {rule.name for rule in FAMILIES[family]} - IDLE
    missing, trials = set(rules), []
    for seed in range(MOST_SEEDS):
        for template, wanted in TEMPLATES.items():
            if wanted & (missing if seed else rules):
                missing -= rules_used(template, seed, trials)
    assert_agree(trials)
    assert not missing, "these rules built no sample; a new rule needs a template in tests/helpers/templates.py"


@pytest.mark.parametrize("template", [random_programs.network, random_programs.tangle])
@pytest.mark.slow
def test_samples_of_programs_made_for_no_rule_agree(template):
    assert_agree([Trial(template, seed, samples=2) for seed in range(3)])


def test_the_square_of_integers_is_valid_mlir():
    x = et.tensor("x", (3,), "i32")
    real_mlir.verify(et.to_mlir(et.structured(lambda i: [(i,), (i,)], lambda a, _: a * a, [x], et.empty((3,), "i32"))))


@pytest.mark.parametrize("template", [copy_in_tiles, large_blocks])
def test_rules_that_run_before_or_after_saturation_are_reported(template):
    assert all(TEMPLATES[template] <= rules_used(template, seed, []) for seed in range(2))
