"""Statements run as egglog rules: modulo equality, with guards computed or demanded, and with a script that replays."""

import itertools

import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.egraph import engine
from eqsat_tensor.programs.rule import Sees
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.search.exporting import to_egglog

N, K = et.size("n"), et.size("k")
P, Q, R = (et.tensor(name, (N,), "i32") for name in "pqr")
COMMUTE = et.rule("commute", P * Q, Q * P)
CANCEL = et.rule("cancel", (P - Q) + Q, P)


def optimize(term, **options):
    return et.optimize(term, "generic", cache=False, **options)


def steps(result):
    return result._outcome.steps(result._outcome.best)


def replay(lines):
    egraph = engine.start()
    for line in lines:
        egraph.run_program(*egraph.parse_program(line))


@pytest.mark.parametrize("length", [8, et.size("length")], ids=["static", "symbolic"])
def test_a_repeated_variable_matches_equal_values(length):
    x, y, z = (et.tensor(name, (length,), "i32") for name in "xyz")
    result = optimize((z - x * y) + y * x, rules=[COMMUTE, CANCEL])
    assert result.program.results == (z,)
    assert {(step.rule, step.native) for step in steps(result)} == {("commute", True), ("cancel", True)}
    assert optimize((z - x * y) + y * x, rules=[CANCEL]).program.results != (z,)


@pytest.mark.parametrize(("length", "fires"), [(4, True), (5, False), (7, True), (9, False), (1, True)])
def test_a_guard_on_numbers_rounds_down(length, fires):
    rule = et.rule("guarded", P + Q - Q, P, when=((N - 10) % 3 == 0) & (((N - 10) // 4 <= -2) | (N == 7)))
    x, y = (et.tensor(name, (length,), "i32") for name in "xy")
    result = optimize(x + y - y, rules=[rule])
    assert (result.program.results == (x,)) == fires
    assert ("its guard is false" in result.explain(rule="guarded")) != fires


def test_a_guard_on_symbols_is_answered_from_the_scope():
    rule = et.rule("long", P + Q - Q, P, when=N >= 4)
    x, y = (et.tensor(name, (K,), "i32") for name in "xy")
    result = optimize([et.if_(K >= 6, lambda: x + y - y, lambda: y), x + y - y], rules=[rule])
    assert et.to_mlir(result.program).count("arith.subi") == 1
    assert "long x1, proved: k >= 4" in result.explain()
    assert "cannot prove k >= 4" in result.explain(rule="long")


def test_one_rule_serves_every_match_and_a_long_chain_does_not_go_quadratic():
    x = sliced = et.tensor("x", (600,))
    for _ in range(512):
        sliced = sliced[1:]
    result = optimize(sliced, rules=["slices"])
    assert result.program.results == (x[512:],)
    assert to_egglog(result._outcome).count(':name "slice-of-slice') == 1
    assert result._outcome.search.saturation.nodes < 512 * 12


def test_a_users_rule_sees_a_large_program_before_it_is_fused():
    x, y = (et.tensor(name, (8,), "i32") for name in "xy")
    total = x
    for _ in range(80):
        total = (total - y) + y
    assert optimize(total, rules=["default", CANCEL]).program.results == (x,)


def test_the_script_needs_its_rules_and_asserts_nothing_itself():
    x = et.tensor("x", (N + 20,))
    result = optimize(et.exp(x[2:][1:9]) * 2.0)
    lines = to_egglog(result._outcome).splitlines()
    assert lines[0].endswith("version 2") and not any(line.startswith("(union") or "fired<" in line for line in lines)
    replay(lines)
    for rule in ("slice-of-slice", "fuse-producer"):
        with pytest.raises(Exception, match="Check failed"):
            replay(line for line in lines if f':name "{rule}' not in line)


def test_only_rules_under_a_loop_or_a_branch_are_built_by_python():
    directions = [each for family in FAMILIES.values() for rule in family for each in rule.directions]
    built = {each.name for each in directions if each.sees is Sees.TERMS}
    x = et.tensor("x", (4,))
    result = optimize(et.for_(0, 1, 1, x, lambda _, y: y[1:][1:].sum() + y))
    assert {step.rule for step in steps(result) if not step.native} == {"one-trip"} <= built
    lines = to_egglog(result._outcome).splitlines()
    comments = [before for before, line in itertools.pairwise(lines) if line.startswith("(union")]
    assert comments and all(comment.removeprefix("; Built by Python: ") in built for comment in comments)
    replay(lines)
    assert et.evaluate(result.program, np.arange(4, dtype="f4")).tolist() == [5, 6, 7, 8]


def test_a_split_pad_opens_its_branches_natively():
    x = et.tensor("x", (et.size("rows", max=8),))
    result = optimize(et.pad(x, [(0, 8 - x.shape[0])], 0.0))
    assert "if" in {term.op.name for term in result._outcome.priced.terms}
    assert "Built by Python: split-pad\n" not in to_egglog(result._outcome)
    for program in result.sample(6):
        for rows in (3, 8):
            assert et.evaluate(program, np.ones(rows, "f4")).tolist() == [1] * rows + [0] * (8 - rows)
