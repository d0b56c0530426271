"""A slice of the random programs of tests/helpers/fuzzing, and checks that their judge can tell right from wrong."""

import itertools
import sys

import numpy as np
import pytest
from fuzzing import reference
from fuzzing.cases import CPUS, GPUS, PIECES, alternatives_for, generate, options_for, pieces_of, target_named
from fuzzing.drafts import STYLES, Trial
from fuzzing.isolation import IsolatedJudge
from fuzzing.judging import first_mistake
from fuzzing.layers import long_sum
from fuzzing.reference import disagreement, known
from fuzzing.runners import interpreted

TARGETS = ["generic"] * 12 + CPUS + GPUS
FIRST_SEED = 100


def test_optimized_programs_agree_with_numpy():
    with IsolatedJudge() as judge:
        for seed, name in enumerate(TARGETS, FIRST_SEED):
            target = target_named(name, seed)
            verdict = judge(seed, target, options_for(seed, target), alternatives_for(seed))
            assert verdict.kind == "right", f"benchmarks/fuzz.py show {seed} --targets {name}\n{verdict.detail}"
        assert judge(seed, "generic", show=sys.exit).kind == "crash"


@pytest.mark.parametrize(
    "piece", [piece for piece in PIECES if piece is not long_sum], ids=lambda piece: piece.__name__
)
def test_a_formula_says_what_its_term_does(piece):
    """Each piece alone, and not optimized. The interpreter is too slow for a long sum."""
    seed = next(seed for seed in itertools.count() if pieces_of(seed) == [piece])
    case, trials = generate(seed), [Trial(seed, style, accurate=False) for style in STYLES]
    with np.errstate(all="ignore"):
        for exact in (False, True):
            assert first_mistake(interpreted(case, case.program), case, trials, exact) is None


def test_the_bounds_allow_any_order_but_no_lost_term():
    x = np.random.default_rng(0).standard_normal((8, 300)).astype("f4")
    expected = reference.total(known(x), [1])
    for order in (x[:, ::-1], np.sort(x, 1)):
        assert disagreement(np.add.accumulate(order, 1)[:, -1], expected, exact=False) is None
    assert disagreement(x[:, 1:].sum(1), expected, exact=False)
    assert disagreement(np.sort(x, 1).sum(1), expected, exact=True)


@pytest.mark.parametrize(("dtype", "length"), [("f2", 4096), ("f4", 200_003)])
def test_an_accurate_sum_may_not_drift(dtype, length):
    x = np.full(length, 0.1, dtype)
    expected = reference.total(known(x), [0], accurate=True)
    assert disagreement(x.sum(dtype="f8").astype(dtype), expected, exact=False) is None
    assert disagreement(np.add.accumulate(x)[-1], expected, exact=False)


@np.errstate(all="ignore")
def test_nan_is_allowed_only_where_the_program_can_give_it():
    x = known([[np.finfo("f4").min] * 2, [np.inf, 0]], "f4")
    expected, nan = reference.softmax(x * 0.11, 1, accurate=True), [np.nan] * 2
    assert disagreement(np.array([[0.5, 0.5], nan], "f4"), expected, exact=False) is None
    assert disagreement(np.array([nan, nan], "f4"), expected, exact=False)
    assert disagreement(np.array([[0.5, 0.5], [1, 0]], "f4"), expected, exact=False)


def test_exact_results_keep_the_sign_of_zero():
    expected, got = known([-0.0], "f4") * 2.0, np.zeros(1, "f4")
    assert disagreement(got, expected, exact=True) and not disagreement(got, expected, exact=False)
