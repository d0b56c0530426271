"""Attention and its relatives, from plain ops: what the search finds, and that it is right on the hardest inputs."""

import math
from dataclasses import replace

import numpy as np
import one_pass_programs as programs
import pytest
import triton_worker
from cpus import CPU, CPUS, runnable
from one_pass_programs import Case, attention, biased, capped, causal, heads, kept, window

import eqsat_tensor as et
from eqsat_tensor.codegen.triton import to_triton
from eqsat_tensor.codegen.triton.offline import compile_offline
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.structured import STRUCTURED

H100 = et.target("h100")
LOWEST = np.finfo(np.float32).min
ONE_PASS = {"one-pass", "tile-sweep"}


def found(case, target=CPU, over="reals"):
    """The best program, and the rules that made it."""
    result = et.optimize(case.program(), target, over=over, cache=False)
    return result.program, {step.rule for step in result._outcome.steps(result._outcome.best)}


def largest_tensor(program):
    return max(math.prod(Frame().shape(term)) for term in walk(program.roots) if term.op is EMPTY)


def assert_right(run, case, *arguments, tolerance=2e-5):
    expected = case.expected(*arguments)
    scale = np.abs(np.nan_to_num(expected)).max(initial=1)
    np.testing.assert_allclose(np.asarray(run(*arguments), np.float64), expected, rtol=0, atol=tolerance * scale)


def test_causal_attention_of_any_lengths_takes_one_pass_and_skips():
    case = Case(attention(capped, causal), heads(2, "n", "m"))
    program, rules = found(case)
    assert rules >= {*ONE_PASS, "skip-masked", "factor-out-of-sum"}
    kernel = et.compile(program, runnable(CPU))
    for n, m in ((0, 5), (1, 1), (1, 500), (65, 65), (131, 401), (70, 33)):  # in the last, some rows see no key
        assert_right(kernel, case, *case.arguments(n=n, m=m))
    assert not kernel(*case.arguments(n=3, m=0)).any()


@pytest.mark.slow
def test_a_window_is_skipped_on_both_sides_and_a_value_there_is_never_read():
    case, cpu = Case(lambda xp, *qkv: attention(window)(xp, *qkv), heads(1, 400)), CPUS["avx512"]
    program, _ = found(case, cpu)
    q, k, v = case.arguments()
    expected = case.expected(q, k, v)
    v[0, [0, -1]] = np.inf
    got = et.compile(program, runnable(cpu))(q, k, v)
    np.testing.assert_allclose(got[0, 200:300], expected[0, 200:300], atol=1e-5)


def test_by_default_rows_go_in_blocks_and_nothing_is_skipped():
    case = Case(attention(causal), heads(2, 1000))
    program, rules = found(case, over="reordered")
    assert largest_tensor(program) <= 100 * 1000 and not rules & {"one-pass", "skip-masked"}
    kernel, (q, k, v) = et.compile(program, runnable(CPU)), case.arguments()
    assert_right(kernel, case, q, k, v)
    v[:, -1] = np.inf
    assert np.isnan(kernel(q, k, v)[:, :-1]).all()  # as 0 * inf is


def test_huge_logits_and_wholly_masked_blocks_stay_finite():
    case = Case(attention(biased), [*heads(2, 70, 600), (70, 600)])
    program, rules = found(case)
    assert rules >= ONE_PASS and largest_tensor(program) < 70 * 600
    kernel, (q, k, v, _) = et.compile(program, runnable(CPU)), case.arguments()
    q, k = np.round(q * 4), np.round(k * 4)  # so that the scores are exact
    for masked in (-np.inf, LOWEST):
        for live in (slice(0, 7), slice(590, 600), slice(250, 260)):
            bias = np.full((70, 600), masked, np.float32)
            bias[:, live] = np.float32([-1e4, 1e4])[np.arange(70) % 2, None]
            assert_right(kernel, case, q, k, v, bias)
    bias[0] = LOWEST  # every score of the row then rounds to this, and so they all count alike
    np.testing.assert_allclose(kernel(q, k, v, bias)[:, 0], v.mean(1), atol=1e-6)


@pytest.mark.slow
def test_heads_that_share_keys_are_not_given_copies_of_them():
    case = Case(programs.repeated, [(6, 64, 16), (2, 300, 16), (2, 300, 16)])
    program, rules = found(case)
    assert rules >= {*ONE_PASS, "slice-of-repeats"} and largest_tensor(program) < 6 * 300 * 16
    assert_right(et.compile(program, runnable(CPU)), case, *case.arguments())


LONG = 100_003
RELATIVES = {
    "log-sum-exp": Case(programs.log_sum_exp, [(2, LONG)]),
    "cross-entropy": Case(programs.cross_entropy, [(2, LONG), ("i64", 2, 1)]),
    "cross-entropy with soft labels": Case(programs.soft_cross_entropy, [(2, LONG)] * 2),
}


@pytest.mark.parametrize("case", RELATIVES.values(), ids=RELATIVES)
def test_the_same_rules_serve_other_programs(case):
    program, rules = found(case)
    assert rules >= ONE_PASS
    logits, *others = case.arguments()
    assert_right(et.compile(program, runnable(CPU)), case, logits * 3 + 1e4, *map(np.abs, others))


def test_a_variance_in_one_pass_neither_cancels_nor_goes_below_zero():
    case, cpu = Case(programs.variance, [(1, 3 * LONG)]), replace(CPU, threads=2)
    program, rules = found(case, cpu)
    assert rules >= {*ONE_PASS, "split-sweep", "cut-sweep"}
    kernel, (x,) = et.compile(program, runnable(cpu)), case.arguments()
    assert_right(kernel, case, x + np.float32(1e4), tolerance=1e-4)
    assert_right(kernel, case, np.sort(x) * 10 + 100)
    for value in (0.1, 1e4 + 0.1, -3.3):
        assert 0 <= kernel(np.full_like(x, value))[0] < (1e-6 * value) ** 2


def test_a_chain_that_cannot_stream_is_scheduled_apart():
    rules = [rule for family in et.rules.FAMILIES.values() for rule in family if rule.name != "spell-out-sweep"]
    case = Case(attention(), heads(2, 20))
    program = et.optimize(case.program(), CPU, over="reals", rules=rules, cache=False).program
    assert not any(term.op is STRUCTURED and term.kind == "tensor" for term in walk(program.roots))


@pytest.fixture
def on_gpu(worker):
    return lambda program: lambda *arguments: worker(triton_worker.run, program, *arguments)


def launches(program):
    return to_triton(program, H100).count("num_warps=")


def test_attention_is_one_launch_that_compiles_for_sm_90(on_gpu):
    case = Case(programs.repeated, [(4, "n", 64), (2, "m", 64), (2, "m", 64)], "f16")
    program, rules = found(case, H100)
    assert rules >= {*ONE_PASS, "skip-masked"} and launches(program) == 1
    assert to_triton(program, H100).count("torch.empty(") == 1
    assert_right(on_gpu(program), case, *case.arguments(n=70, m=201), tolerance=2e-3)
    assert len(compile_offline(program, H100, {"n": 300, "m": 300})) == 1


def test_by_default_a_block_recomputes_its_scores(on_gpu):
    case = Case(attention(kept), [*heads(2, 70, 300), ("i1", 70, 300)])
    program, rules = found(case, H100, "reordered")
    assert launches(program) == 1 and "one-pass" not in rules
    assert_right(on_gpu(program), case, *case.arguments())


@pytest.mark.slow
def test_decoding_is_split_over_the_keys(on_gpu):
    case = Case(attention(), heads(2, 1, "m"))
    program, rules = found(case, H100)
    assert rules >= {*ONE_PASS, "split-sweep"} and launches(program) <= 3
    for keys in (3, 531):
        assert_right(on_gpu(program), case, *case.arguments(m=keys))


def test_a_product_of_centred_rows_is_not_swept():
    x, weights = et.tensor("x", (512, 768)), et.tensor("weights", (768, 768))
    centred = x - et.mean(x, -1, keepdims=True)
    assert "sweep" not in et.optimize(centred @ weights, "cpu", over="reals", cache=False).explain()
