"""Guards on values: assumed in proofs, respected by tests, and settled from what is known of the matched values."""

import operator

import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.programs.analysis import definition_of

n = et.size("n")
x, y, s = et.tensor("x", (n,)), et.tensor("y", (n,)), et.scalar("s", "f32")
data, other = et.tensor("data", (6,)), et.tensor("other", (6,))


def verdict(lhs, rhs, when=True, over="reals"):
    return et.prove(et.rule("guarded", lhs, rhs, when, over=over))


@pytest.mark.parametrize(
    ("lhs", "rhs", "when", "weaker", "over"),
    [
        (x * y / y, x, y != 0, y >= 0, "reals"),
        (et.max(x * s), et.max(x) * s, s > 0, s != 0, "reals"),
        (et.maximum(x * s, 0.0), et.maximum(x, 0.0) * s, (n >= 1) & (s >= 0), (s < 5) & (n >= 1), "reals"),
        (abs(x), x, x > 0, x >= 0, "bits"),
        (et.maximum(x, y), x, x > y, (x > y) | (x > 7), "bits"),
    ],
)
def test_a_guard_is_assumed_and_a_counterexample_meets_it(lhs, rhs, when, weaker, over):
    assert verdict(lhs, rhs, when, over).proved
    found = verdict(lhs, rhs, weaker, over)
    assert found.verdict == "refuted"
    program = et.function([each for each in (x, y, s) if each.attrs.name in found.counterexample], weaker)
    assert et.evaluate(program, *(found.counterexample[each.attrs.name] for each in program.inputs)).all()


def test_bad_guards():
    assert "impossible guard" in verdict(x + 1.0, x, (x > 0) & (x < 0)).reason
    for when, message in [(y > 0, "y does not occur"), (x, "must compare"), (et.sum(x) > 0, "must be elementwise")]:
        with pytest.raises(et.RuleError, match=message):
            et.rule("bad", abs(x), x, when)


def fires(rule, program, **options):
    return rule.name in et.optimize(program, "generic", rules=[rule], **options).explain()


CANCEL = et.rule("cancel", x * y / y, x, y != 0, over="reals")
MASK = np.array([0, 0, -np.inf] * 2, np.float32)


@pytest.mark.parametrize(
    ("divisor", "is_known"),
    [
        (other, False),
        (other * other, False),
        (et.exp(other + MASK), False),
        (et.constant(np.arange(6.0), "f32"), False),
        (et.constant(np.arange(6.0) - 2.5, "f32"), True),
        (et.exp(other), True),
        (et.sqrt(other * other + 1e-5), True),
        (et.maximum(other, 0.5)[::-1], True),
    ],
)
def test_a_guard_is_settled_from_what_is_known(divisor, is_known):
    assert fires(CANCEL, data * divisor / divisor) == is_known


def test_a_guard_asks_about_every_member_of_the_class():
    square = et.rule("square", x * (x + 0.0), x * x, over="reals")
    divisor = other * (other + 0.0) + 1.0
    results = (et.optimize(data * divisor / divisor, "generic", rules=rules) for rules in ([CANCEL], [CANCEL, square]))
    assert ["cancel" in result.explain() for result in results] == [False, True]


def test_exp_can_underflow_unless_floats_are_reals():
    rule = et.rule("drop-abs", abs(x), x, x > 0)
    assert [fires(rule, abs(et.exp(data)), over=over) for over in ("reordered", "reals")] == [False, True]
    assert "does not show" in et.optimize(abs(data), "generic", rules=[rule]).explain(rule="drop-abs")


def test_a_guard_on_two_variables_and_one_on_sizes():
    rule = et.rule("larger", et.maximum(x, y), x, (x > y) & (n >= 4), over="reals")
    programs = [et.maximum(et.exp(a) + 2.0, et.tanh(b)) for a, b in ((data, other), (data[:3], other[:3]))]
    assert [fires(rule, each) for each in (*programs, et.maximum(et.exp(data), et.tanh(other)))] == [True, False, False]


UNARY = [abs, et.exp, et.sqrt, et.rsqrt, et.log, et.tanh, et.sin, lambda a: -a, lambda a: a * a, lambda a: a + 1e-5]
UNARY += [lambda a: et.where(a > 0.5, a, 2.0), lambda a: a + et.sum(a), lambda a: a - et.max(a), et.softmax]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, et.maximum, et.minimum]


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_bounds_hold_in_ieee_arithmetic(dtype):
    draw, rewriter = np.random.default_rng(0), Rewriter(et.target("generic"))
    pool = np.array([0, -0.0, 1e-7, -1e-7, 0.5, 1, -1, 3, -90, 90, 6e4, np.inf, -np.inf, np.nan], numpy_dtype(dtype))
    for _ in range(150):
        terms = [et.constant(draw.choice(pool, 3)) for _ in range(2)]
        for function in draw.choice([*UNARY, *BINARY], 4):
            terms.append(function(*[terms[-1], terms[draw.integers(len(terms))]][: 1 + (function in BINARY)]))
        results = et.evaluate(et.function([], terms))
        for term, value in ((t, v) for t, values in zip(terms, results) for v in values.astype(float)):
            known = rewriter.analysis(definition_of, reals=False)(term, dtype)
            assert known.nan if np.isnan(value) else known.low <= value <= known.high, (term, value, known)
            assert (known.infinite or not np.isinf(value)) and (value != 0 or known.may_be_zero), (term, value, known)
