"""Each precision has one meaning, and `prove`, `check` and `optimize` give one verdict."""

import random

import numpy as np
import pytest
import z3

import eqsat_tensor as et
from eqsat_tensor.builders.pointwise import elementwise
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.prove import solver
from eqsat_tensor.prove.simple_lemmas import same_bits

n = et.size("n")
x, y, z = (et.tensor(name, (n,)) for name in "xyz")
a, b = (et.tensor(name, (n,), "i32") for name in "ab")
h, g = (et.tensor(name, (8,), "f16") for name in "hg")
fixed, other = et.tensor("fixed", (4,)), et.tensor("other", (4,))
whole, blank = x.astype("i32"), et.empty((n,))
PROVED, REFUTED = "proved", "refuted"


def op(name, *operands):
    return elementwise(lambda *items: arith(name, *items), *operands)


def sign(value):
    return et.where(1.0 / value > 0.0, y, -y)


def wide_sum(value):
    return et.sum(value.astype("f32"))


def verdict(left, right, over):
    """The verdict of `prove`, once the other two are seen to share it."""
    rule = et.rule("claim", left, right, over=over)
    found = et.prove(rule)
    if over != "reals":
        assert et.check(left, right, exact=over == "bits").verdict == found.verdict, (left, right)
    try:
        et.optimize(fixed, "generic", rules=[rule], round_limit=0)
    except et.RuleError as refusal:
        assert not found.proved and found.verdict in str(refusal), (left, right)
    else:
        assert found.proved, (left, right)
    return found.verdict


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


@cases(
    adding_zero=(x + 0.0, x, REFUTED, REFUTED),
    the_sign_of_a_number=(sign(x + 0.0), sign(x), REFUTED, REFUTED),
    the_sign_beside_a_sum=(sign(x + 0.0) * et.sum(z), sign(x) * et.sum(z), REFUTED, REFUTED),
    the_sign_of_a_sum=((x + y) + 0.0, x + y, REFUTED, PROVED),
    a_constant_sum_proves_nothing_else=(x * sign((et.full((n,), -0.0) + -0.0) + 0.0), x * y + 1.0, REFUTED, REFUTED),
    regrouping=((x + y) + z, x + (y + z), REFUTED, PROVED),
    padding_a_sum=(et.reduce(x, lambda t, v: t + v, -0.0), et.sum(et.pad(x, [(0, 3)], 0.0)), REFUTED, None),
    distributing=(x * y + x * z, x * (y + z), REFUTED, REFUTED),
    dividing_a_sum=(et.sum(x) / 3.0, et.sum(x) * (1 / 3), REFUTED, REFUTED),
    cancelling_infinity=((x + y) - y, x + (y - y) * 0.0, REFUTED, REFUTED),
    widening=(et.sum(h), wide_sum(h).astype("f16"), REFUTED, PROVED),
    narrowing=(wide_sum(h), et.sum(h).astype("f32"), REFUTED, REFUTED),
)
def test_bits_and_reordered(case):
    left, right, exactly, reordered = case
    assert verdict(left, right, "bits") == exactly
    found = verdict(left, right, "reordered")
    assert found == reordered or (reordered is None and found != REFUTED)


@cases(
    a_root=(x + et.sqrt(x) * 0.0, x, REFUTED),
    a_logarithm=(et.log(x) - et.log(x), x * 0.0, REFUTED),
    a_quotient=(x * y / y, x + y * 0.0, REFUTED),
    zero_over_zero=(x / y * 0.0, (x + y) * 0.0, REFUTED),
    infinity=((x + np.inf) - np.inf, x, REFUTED),
    infinity_times_zero=(x * np.inf * 0.0, x * 0.0, REFUTED),
    nan=(x + et.full((n,), np.nan) * 0.0, x, REFUTED),
    an_infinite_factor=((x + y) * np.inf, x * np.inf + y * np.inf, REFUTED),
    an_infinite_factor_of_a_sum=(et.sum(x) * np.inf, et.sum(x * np.inf), REFUTED),
    a_maximum_of_nothing=(et.max(x) * 0.0, et.sum(x) * 0.0, REFUTED),
    a_root_within_its_domain=(x + et.sqrt(x * x) * 0.0, x, PROVED),
    a_root_on_both_sides=(et.sqrt(x) * (y + z), et.sqrt(x) * y + et.sqrt(x) * z, PROVED),
    a_divisor_that_is_not_zero=(x / (y * y + 1.0) * (y * y + 1.0), x, PROVED),
    a_constant_divisor=(x / 4.0 + x / 4.0, x / 2.0, PROVED),
    a_reciprocal=(x / y, x * (1.0 / y), PROVED),
    infinity_is_largest=(et.minimum(x, np.inf) + et.where(x < np.inf, y, z), x + y, PROVED),
    zero_has_no_sign=(x + 0.0, x, PROVED),
    a_finite_factor_of_a_sum=(et.sum(x) * 2.0, et.sum(x * 2.0), PROVED),
)
def test_reals_keep_infinities_and_nan(case):
    left, right, expected = case
    assert verdict(left, right, "reals") == expected


def fixed_point(start, step):
    return et.for_(0, n, 1, start, lambda i, last: step(last, x[i]))


@cases(
    a_conversion=(x, et.where(whole > 0, x, x)),
    a_shift=(a + b * 0, et.where(op("shli", a, b) > 0, a, a)),
    an_empty_condition=(x, et.where(blank > 0.0, x, x)),
    a_conjunction=((x > 0.0) & False, (whole > 0) & False),
    a_tautology=((x > 0.0) | True, (whole > 0) | ~(whole > 0)),
    a_product_with_zero=(a * 0 + (x > 0.0).astype("i32") * 0, a * whole * 0),
    an_index=(x[0], et.where(whole[0].astype("index") - whole[0].astype("index") > 0, x[0], x[0])),
    a_sum_in_a_condition=(et.sum(x), et.where(et.sum(whole) > 0, et.sum(x), et.sum(x))),
    a_carried_value=(
        fixed_point(et.constant(0, "i32"), lambda _, item: item.astype("i32")),
        fixed_point(et.constant(0, "i32"), lambda last, item: et.where(last > 0, *[item.astype("i32")] * 2)),
    ),
    an_accumulator=(
        et.reduce(whole, lambda _, item: item, 0),
        et.reduce(whole, lambda last, item: et.where(last > 0, item, item), 0),
    ),
)
def test_poison_may_not_be_added(case):
    assert verdict(*case, "bits") != PROVED


@cases(
    dropped=(et.where(whole > 0, x, x), x),
    filled=(et.where(x > 0.0, x, blank), x),
    kept=(et.where(whole > 0, x, y), et.where(whole > 0, x * 1.0, y)),
    in_range=(fixed, et.where(et.where(et.abs(fixed) < 9.0, fixed, 0.0).astype("i32") > 0, fixed, fixed)),
    a_short_shift=(a, et.where(op("shli", a, et.full((n,), 3, "i32")) > 0, a, a)),
)
def test_poison_may_be_kept_or_dropped(case):
    assert verdict(*case, "bits") == PROVED


def test_poison_in_a_shared_part_is_seen():
    shared = fixed.astype("i32")
    first, second = (et.function([fixed], [shared, kept]) for kept in (fixed, et.where(shared > 0, fixed, fixed)))
    assert et.check(first, second).verdict == REFUTED


@cases(
    narrowing=(wide_sum(h), et.sum(h).astype("f32")),
    rounding_twice=(fixed, fixed.astype("f16").astype("f32")),
    cancelling=(fixed + other - other, fixed),
    the_sign_of_zero=(fixed + 0.0, fixed),
)
def test_a_16_bit_sum_loosens_no_other_result(case):
    sums = (et.sum(g), wide_sum(g).astype("f16"))
    first, second = (et.function([h, g, fixed, other], pair) for pair in zip(case, sums))
    assert et.check(first, second).verdict == REFUTED


def test_a_wide_sum_may_not_be_narrowed_though_it_is_rounded():
    half = et.tensor("half", (n,), "f16")
    assert verdict(wide_sum(half).astype("f16"), et.sum(half), "reordered") != PROVED


def test_a_sum_of_rounded_products_is_proved():
    left, right = et.tensor("left", (16, 256), "f16"), et.tensor("right", (16, 256), "f16")
    program = et.sum(left * right, 1)
    assert et.check(program, et.optimize(program, "h100").program).proved


@pytest.mark.parametrize("target", ["cpu", "h100"])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_the_optimizers_wide_accumulators_are_proved(dtype, target):
    left, right = et.tensor("left", (16, 64), dtype), et.tensor("right", (64, 32), dtype)
    program = et.function([left, right], [left @ right, et.sum(right, 1)])
    found = et.check(program, et.optimize(program, target).program)
    assert found.proved and "reordered" in found.scope, found.explain()


SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 3.0, np.inf, -np.inf, np.nan], "f4")
IDIOMS = [
    lambda t: t + 0.0,
    lambda t: t + -0.0,
    lambda t: t * 1.0,
    lambda t: -t * -1.0,
    lambda t: t + y * 0.0,
    lambda t: t + y - y,
    lambda t: et.maximum(t, -np.inf),
    lambda t: et.where(y > 0.0, t, t),
    lambda t: et.where(y.astype("i32") > 0, t, t),
    lambda t: t + et.sqrt(y) * 0.0,
    lambda t: t + 0.0 / y,
]


@pytest.mark.parametrize("seed", range(12))
def test_random_rules_get_one_verdict_and_a_proof_holds_on_special_values(seed):
    draw = random.Random(seed)
    core, over = draw.choice([x + y, x * y, et.maximum(x, y)]), ("bits", "reordered", "reals")[seed % 3]
    left, right = (idiom(core) for idiom in draw.sample(IDIOMS, 2))
    if verdict(left, right, over) != PROVED:
        return
    values = SPECIAL[np.isfinite(SPECIAL)] if over == "reals" else SPECIAL
    for pair in np.stack(np.meshgrid(values, values), -1).reshape(-1, 2, 1):
        try:
            expected = et.evaluate(et.function([x, y], [left]), *pair)
        except et.UndefinedBehaviorError:
            continue
        assert same_bits(expected, et.evaluate(et.function([x, y], [right]), *pair), over == "bits").all(), pair


@pytest.mark.parametrize(("steps", "timed_out"), [(1, True), (10**6, False)])
def test_a_timeout_ends_the_proof_though_z3_calls_it_canceled(monkeypatch, steps, timed_out):
    monkeypatch.setattr(z3.Solver, "check", lambda _: z3.unknown)
    monkeypatch.setattr(z3.Solver, "reason_unknown", lambda _: "canceled")
    monkeypatch.setattr(z3.Statistics, "get_key_value", lambda *_: steps)
    with ex.workspace():
        asked = solver.Solver(solver.Budget(query=10**6))
        if timed_out:
            with pytest.raises(solver.OutOfBudget):
                asked.check(ex.fresh("i") > 0)
        else:
            assert asked.check(ex.fresh("i") > 0) == "unknown"
