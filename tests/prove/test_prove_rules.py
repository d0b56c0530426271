"""Users' rules, the reference transforms as they are written, and what is stored."""

import dataclasses
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import z3

import eqsat_tensor as et
from eqsat_tensor.cli import main
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.body import element
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.programs.rule import Lemma, Statement
from eqsat_tensor.prove import lemmas, simple_lemmas, statements, store
from eqsat_tensor.prove.rules import is_proved

n, m, k, low, high = map(et.size, ("n", "m", "k", "low", "high"))
x, y, z = (et.tensor(name, (n,)) for name in "xyz")
a, b, c = (et.tensor(name, (n,), "i32") for name in "abc")
left, right, last = et.tensor("left", (m, n)), et.tensor("right", (n, k)), et.tensor("last", (k, high))

TRUE = [
    et.rule("unpad", et.pad(x, [(low, high)], 0.0)[0:n], x, when=low == 0),
    et.rule("times-one", x * 1.0, x, both_ways=True),
    et.rule("plus-minus-zero", x + -0.0, x),
    et.rule("double", x * 2.0, x + x),
    et.rule("relu-twice", et.maximum(et.maximum(x, 0.0), 0.0), et.maximum(x, 0.0)),
    et.rule("integers-distribute", a * b + a * c, a * (b + c)),
    et.rule("reals-distribute", x * y + x * z, x * (y + z), over="reals"),
    et.rule("regroup", (x + y) + z, x + (y + z), over="reordered"),
    et.rule("transposed-product", (left @ right).T, right.T @ left.T),
    et.rule("rows-of-a-product", (left @ right)[0:high], left[0:high] @ right),
    et.rule("products-associate", (left @ right) @ last, left @ (right @ last), over="reals"),
    et.rule("sum-in-any-order", et.sum(left.T), et.sum(left), over="reordered"),
    et.rule("sum-of-sums", et.sum(a + b), et.sum(a) + et.sum(b)),
    et.rule("padded-maximum", et.max(et.pad(x, [(low, high)], -np.inf)), et.max(x)),
    et.rule("rejoin", et.concatenate([x[0:low], x[low:n]]), x),
    et.rule("reshape-back", left.reshape(m * n).reshape(m, n), left),
]
FALSE = [
    et.rule("unpad", et.pad(x, [(low, high)], 0.0)[0:n], x),
    et.rule("third", x / 3.0, x * (1 / 3)),
    et.rule("regroup", (x + y) + z, x + (y + z)),
    et.rule("finite", x - x, et.zeros((n,))),
    et.rule("sum-in-any-order", et.sum(left.T), et.sum(left)),
    et.rule("misdistribute", x * y + x * z, x * (y + x), over="reals"),
    et.rule("one-rare-value", et.where(et.equal(a, 123457), b, a), a),
    et.rule("only-large-sizes", x[0 : n - n // 1000], x),
    et.rule("adds-a-division", a // a * b, b // b * b),
    et.rule("adds-poison", a * 0, (a + et.empty((n,), "i32")) * 0),
]


@pytest.mark.parametrize("rule", TRUE, ids=lambda rule: rule.name)
def test_true_rule_is_proved(rule):
    verdict = et.prove(rule)
    assert verdict.proved and not verdict.bounded and "all sizes" in verdict.scope, verdict.explain()


def assert_refuted(rule):
    """The counterexample must hold under `et.evaluate` too."""
    verdict = et.prove(rule)
    assert verdict.verdict == "refuted" and not verdict.proved, verdict.explain()
    example, statement = verdict.counterexample, rule.statement(())
    inputs = {term.attrs.name: term for term in walk([statement.lhs]) if term.op.name == "input"}
    signature = [*(ix.from_atom(atom) for atom in statement.symbols), *inputs.values()]
    arguments = [example[atom.key] for atom in statement.symbols] + [example[name] for name in inputs]
    first = et.evaluate(et.function(signature, [statement.lhs]), *arguments)
    try:
        second = et.evaluate(et.function(signature, [statement.rhs]), *arguments)
        assert first.shape != second.shape or not simple_lemmas.same_bits(first, second).all()
    except et.UndefinedBehaviorError:
        assert "undefined" in verdict.explain()
    return example


@pytest.mark.parametrize("rule", FALSE, ids=lambda rule: rule.name)
def test_false_rule_is_refuted(rule):
    assert_refuted(rule)


def test_adding_zero_is_refuted_by_minus_zero():
    found = assert_refuted(et.rule("add-zero", x + 0.0, x))["x"]
    assert (np.signbit(found) & (found == 0)).any() and found.size <= 4


def test_each_direction_is_its_own_claim():
    forward = (a // b * 0, a * 0 + b * 0)
    assert et.prove(et.rule("drop-division", *forward)).proved
    verdict = et.prove(et.rule("drop-division", *forward, both_ways=True))
    assert verdict.verdict == "refuted" and "from right to left" in verdict.explain()


def bump(i, t):
    return et.insert_element(et.extract_element(t, [i]) + 100.0, t, [i])


def test_peeling_needs_ordered_bounds():
    lb, ub = et.size("lb"), et.size("ub")
    split = ub - (ub - lb) % 4
    sides = et.for_(lb, ub, 4, x, bump), et.for_(split, ub, 4, et.for_(lb, split, 4, x, bump), bump)
    example = assert_refuted(et.rule("peel", *sides))
    assert example["lb"] > example["ub"]
    assert et.prove(et.rule("peel", *sides, when=lb <= ub)).proved


@pytest.mark.parametrize(("filler", "verdict"), [(0, "refuted"), (1, "proved")])
def test_zero_padding_under_an_integer_division(filler, verdict):
    rule = et.rule("pad", a // b, (et.pad(a, [(0, -n % 4)], 0) // et.pad(b, [(0, -n % 4)], filler))[0:n])
    assert et.prove(rule).verdict == verdict
    assert filler or "divides by zero" in assert_refuted(rule).describe()


@pytest.mark.parametrize(("filler", "verdict"), [(0.0, "refuted"), (-np.inf, "proved")])
def test_zero_padding_under_a_maximum(filler, verdict):
    rule = et.rule("pad", et.max(x), et.max(et.pad(x, [(0, -n % 4)], filler)))
    assert et.prove(rule).verdict == verdict
    assert filler or (assert_refuted(rule)["x"] < 0).all()


@pytest.mark.parametrize(("tile", "verdict"), [(3, "refuted"), (4, "proved")])
def test_tiling_a_floordiv_map_by_plain_slicing(tile, verdict):
    source = et.tensor("source", (m,))

    def stretched(source, target):
        return et.structured(lambda i: [[i // 2], [i]], lambda item, _: item, [source], target)

    def body(i, target):
        size = ix.minimum(tile, n - i)
        part = stretched(
            et.extract_slice(source, [i // 2], [(size - 1) // 2 + 1]), et.extract_slice(target, [i], [size])
        )
        return et.insert_slice(part, target, [i])

    rule = et.rule("tile", stretched(source, x), et.for_(0, n, tile, x, body))
    assert et.prove(rule).verdict == verdict
    assert tile == 4 or assert_refuted(rule)["n"] > tile


def test_folding_a_write_that_does_not_cover_its_slice():
    vector, small = et.vector("v", (4,)), et.tensor("small", (m,))
    written = et.insert_slice(et.transfer_write(vector, small, [0], in_bounds=True), x, [low])
    sides = written, et.transfer_write(vector, x, [low], in_bounds=True)
    assert assert_refuted(et.rule("fold", *sides))["m"] > 4
    assert et.prove(et.rule("fold", *sides, when=m == 4)).proved


@pytest.mark.parametrize("order", ["backwards", "tail first", "odd after even", "first one twice"])
@pytest.mark.parametrize("commutes", [True, False])
def test_steps_may_be_reordered_only_if_they_commute_and_never_repeated(order, commutes):
    def run(start, stop, step, total, place=lambda i: i):
        return et.for_(start, stop, step, total, lambda i, t: (t if commutes else t * 3) + a[place(i)])

    first = et.scalar("first", "i32")
    reordered = {
        "backwards": run(0, n, 1, first, lambda i: n - 1 - i),
        "tail first": run(0, n // 2, 1, run(n // 2, n, 1, first)),
        "odd after even": run(1, n, 2, run(0, n, 2, first)),
        "first one twice": run(0, n, 1, run(0, ix.minimum(n, 1), 1, first)),
    }
    verdict = et.prove(et.rule(order, run(0, n, 1, first), reordered[order]))
    assert verdict.verdict == ("proved" if commutes and order != "first one twice" else "refuted"), verdict.explain()


def test_a_guard_may_use_a_value():
    start = et.scalar("start", "i32")
    sides, at = (x[start:n], x[0:n]), n - x[start:n].shape[0]
    assert et.prove(et.rule("from-zero", *sides, when=at == 0)).proved
    assert et.prove(et.rule("from-zero", *sides, when=at <= 1)).counterexample["start"] == 1


def test_a_forall_must_be_free_of_races():
    def shifted(by):
        return lambda i, t: et.insert_slice(t[i + by : i + by + 1] + 1.0, t, [i])

    for by, proved in ((0, True), (1, False)):
        rule = et.rule("parallel", et.for_(0, n - 1, 1, x, shifted(by)), et.forall([n - 1], x, shifted(by)))
        verdict = et.prove(rule)
        assert verdict.proved == proved and (proved or "forall" in verdict.reason)


def test_an_index_divisor_must_be_positive():
    assert (
        "divisor"
        in assert_refuted(et.rule("split", x[0:low][0:high], x[0 : n // low * low + n % low][0:high])).describe()
    )


def test_fixed_sizes_are_reported_as_bounded():
    fixed = et.tensor("fixed", (4, 4))
    verdict = et.prove(et.rule("twice", fixed.T.T, fixed))
    assert verdict.proved and verdict.bounded and "sizes given" in verdict.explain()


@pytest.mark.parametrize("when", [(n > 5) & (n < 3), n * n == 2, low > n])
def test_an_impossible_guard_is_named(when):
    rule = et.rule("never", x[0:low] + 0.0, x[0:low], when=when)
    verdict = et.prove(rule)
    assert not verdict.proved and "impossible guard" in verdict.explain()


def test_malformed_rules_are_named():
    with pytest.raises(et.RuleError, match="unbound variable: y"):
        et.rule("unbound", x, x + y)
    with pytest.raises(et.RuleError, match="different types"):
        et.rule("types", x, a)
    with pytest.raises(et.ArgumentError, match="one rule"):
        et.prove(TRUE)
    with pytest.raises(et.ArgumentError, match="effort"):
        et.prove(TRUE[0], effort=0)


def test_running_out_of_budget_gives_unknown():
    verdict = et.prove(TRUE[3], effort=1e-4)
    assert verdict.verdict == "unknown" and "budget" in verdict.reason and "no difference" in verdict.tested


def test_what_is_neither_proved_nor_refuted_is_unknown_and_not_run():
    sides = et.sin(x) * et.cos(x) * 2.0, et.sin(x + x)
    assert et.prove(et.rule("sine", *sides, over="reals")).verdict == "unknown"
    with pytest.raises(et.RuleError, match="not proved"):
        et.optimize(sides[0], target="generic", rules=[et.rule("sine", *sides, over="reals")])


@pytest.fixture
def proofs(tmp_path, monkeypatch):
    """The statements that reach the prover, with an empty cache."""
    asked, holds = [], statements.holds
    monkeypatch.setenv("EQSAT_TENSOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "_ANSWERS", {})
    monkeypatch.setattr(statements, "holds", lambda statement: asked.append(statement) or holds(statement))
    return asked


def test_only_proofs_are_cached(proofs):
    true, false = Statement(x * 1.0, x), Statement(x + 0.0, x)
    for _ in range(2):
        store._ANSWERS.clear()
        assert is_proved(true) and not is_proved(false)
    assert proofs == [true, false, false]


def test_a_cache_that_cannot_be_written_only_costs_time(proofs, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert is_proved(Statement(x * 1.0, x))


def test_prove_ignores_stored_results(proofs):
    store._ANSWERS[FALSE[0].statement(()).fingerprint] = True
    assert et.prove(FALSE[0]).verdict == "refuted"


def test_a_fingerprint_covers_the_guard_the_facts_and_the_precision():
    plain, small = Statement(x[0:low], x), et.tensor("x", (et.size("n", max=1),))
    others = [dataclasses.replace(plain, when=low == n), dataclasses.replace(plain, over="reals"), plain.reversed]
    assert len({each.fingerprint for each in (plain, *others, Statement(small[0:low], small))}) == 5


def test_a_shipped_proof_loads_no_solver():
    code = """import sys
from eqsat_tensor.ir.term import walk
from eqsat_tensor.prove import rules, scopes
from eqsat_tensor.rules import FAMILIES
assert rules.is_proved(next(scopes.instances(FAMILIES["slices"][0])).statement) and "z3" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", ["f16", "i8"])
def test_neutral_fillers_agree_with_z3(dtype):
    total = element(0, dtype)
    names = ("addf", "mulf", "maximumf", "minnumf") if dtype == "f16" else ("addi", "muli", "andi", "maxsi", "minui")
    for name in names:
        for value in simple_lemmas.special_values(dtype):
            lemma = Lemma(arith(name, total, scalar(value.item(), dtype)), total)
            for signed_zeros in {True, name != "addf"}:
                assert store.lemma_holds(lemma, signed_zeros) == lemmas.prove_lemma(lemma, signed_zeros), lemma


def test_lemmas_that_need_the_solver():
    item, one = element(0, "i32"), scalar(1, "i32")
    assert store.lemma_holds(Lemma(arith("divui", one, arith("ori", item, one))), True)
    assert not store.lemma_holds(Lemma(arith("divui", one, item - 1234)), True)


RULES_FILE = """import eqsat_tensor as et
n, low = et.size("n"), et.size("low")
x = et.tensor("x", (n,))
print("a file may talk")
RULES = [et.rule("../one", x * 1.0, x), et.rule("unpad", et.pad(x, [(low, 2)], 0.0)[0:n], x, when={})]
"""


def test_command_proves_and_refutes_a_file(tmp_path, capsys):
    path = tmp_path / "rules.py"
    path.write_text(RULES_FILE.format("low == 0"))
    assert main(["prove", str(path), "--smt2", str(tmp_path / "smt")]) == 0
    assert "2 of 2 rules proved" in capsys.readouterr().out
    scripts = list((tmp_path / "smt").iterdir())
    assert len(scripts) >= 2
    for script in scripts:
        solver = z3.Solver(ctx=z3.Context())
        solver.from_file(str(script))
        assert solver.check() == z3.unsat
    path.write_text(RULES_FILE.format("low <= 1"))
    assert main(["prove", str(path), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["version"] == 1
    assert [(rule["verdict"], rule["bounded"]) for rule in report["rules"]] == [("proved", False), ("refuted", False)]
    assert report["rules"][1]["counterexample"]["sizes"]["low"] == 1


def test_command_proves_shipped_rules_in_workers(capsys):
    assert main(["prove", "--only", "no-trip", "--only", "one-trip", "--jobs", "2", "--json"]) == 0
    assert [rule["verdict"] for rule in json.loads(capsys.readouterr().out)["rules"]] == ["proved"] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must define RULES"),
        ("RULES = [3]", "RULES[0] must come from et.rule"),
        ("RULES = [", "rules.py:1"),
        (RULES_FILE.format("et.size('q') > 0"), "unbound variable: q"),
    ],
)
def test_command_names_what_is_wrong_with_a_file(tmp_path, capsys, text, message):
    (tmp_path / "rules.py").write_text(text)
    assert main(["prove", str(tmp_path / "rules.py")]) == 1
    assert message in capsys.readouterr().err


def test_a_dead_worker_is_an_error(capsys, monkeypatch):
    def die_with(self, function, names):
        return [self.submit(os._exit, 1).result()]

    monkeypatch.setattr(ProcessPoolExecutor, "map", die_with)
    assert main(["prove", "--only", "no-trip", "--only", "one-trip", "--jobs", "2"]) == 1
    assert "a process that was proving rules died" in capsys.readouterr().err
