"""Rules and analyses that users write in egglog."""

import re

import numpy as np
import pytest
from random_programs import model_cpu

import eqsat_tensor as et
from eqsat_tensor.egraph.custom.views import CONSTRUCTORS, OpView, meaning, view_of
from eqsat_tensor.egraph.database import Database

A, B, V = et.tensor("a", (8, 6)), et.tensor("b", (6, 8)), et.tensor("v", (16,))
MERGE = '(rewrite (Mul (Exp x) (Exp y)) (Exp (Add x y)) :name "merge-exp")'
POSITIVE = """
(relation positive (Term))
(rule ((= e (Exp x))) ((positive e)) :name "exp-is-positive")
(rule ((= e (Add x y)) (positive x) (positive y)) ((positive e)) :name "sums-are-positive")
(rewrite (Abs x) x :when ((positive x) (> (dim x 0) 4)) :name "drop-abs")
"""


def simplified(term, *rules):
    return et.optimize(term, "generic", rules=rules, cost_model="arithmetic")


def agrees(result, term):
    arguments = [np.random.default_rng(n).random(each.shape, "f4") for n, each in enumerate(result.program.inputs)]
    return np.allclose(et.evaluate(result.program, *arguments), et.evaluate(term, *arguments), rtol=1e-5)


@pytest.mark.parametrize("name", sorted(CONSTRUCTORS.keys() - {"Input", "Scalar"}))
def test_each_constructor_is_the_view_of_what_it_builds(name):
    operands = iter([A, B if name == "MatMul" else A + 1.0])
    numbers = iter([1, 2, 5])
    view = OpView(name, tuple(next(operands if sort == "Term" else numbers) for sort in CONSTRUCTORS[name].sorts))
    assert view_of(meaning(view)) == view


def test_a_rewrite_is_scheduled_named_as_assumed_and_replayed():
    term = (et.exp(A) * et.exp(B.T)) @ B
    result = et.optimize(term, model_cpu(), rules=["default", MERGE])
    assert result.assumed == ("merge-exp",)
    assert "merge-exp x1 (ASSUMED, not proved)" in result.explain() and "vectorize" in result.explain()
    assert "Assumed without proof: merge-exp" in result._repr_html_()
    assert agrees(result, term)
    replay = Database()
    for line in result.to_egglog().splitlines():
        replay.run(line)
    replay.close()


def test_an_analysis_guards_a_rewrite_and_a_file_is_read_anew(tmp_path):
    file, short = tmp_path / "positive.egg", A[:3]
    file.write_text(POSITIVE)
    terms = [et.abs(et.exp(A) + et.exp(-A)), et.abs(et.exp(A) + A), et.abs(et.exp(short))]
    assert ["absf" in repr(simplified(term, file).program) for term in terms] == [False, True, True]
    file.write_text(POSITIVE.replace("0) 4", "0) 2"))
    assert "absf" not in repr(simplified(terms[2], str(file)).program)


def test_a_rule_reaches_into_a_fused_op_and_into_a_loop():
    fused = et.structured(lambda i: [(i,), (i,)], lambda x, _: et.tanh(et.log(et.exp(x))), [V], et.empty((16,), "f32"))
    looped = et.for_(0, 3, 1, V, lambda _, y: et.log(et.exp(y)) * 2.0 + (y * y - y * y))
    for term in (fused, looped):
        result = simplified(term, "(rewrite (Log (Exp x)) x) (rewrite (Sub x x) (Scalar 0.0))")
        assert not re.search("exp|subf", repr(result.program)) and agrees(result, term)


def test_generated_constructors_match_and_one_that_the_program_lacks_waits():
    text = """
    (rewrite (extract_slice<f32:1> s o (Num 4) t n x) (extract_slice<f32:1> s (Num 0) (Num 4) t n x) :name "same")
    (rewrite (extract_slice<i8:3> x) x :name "absent")
    """
    result = et.optimize(V[0:4] + V[8:12], "generic", rules=text)
    assert repr(result.program).count("extract_slice") == 1
    assert "the e-graph has no constructor extract_slice<i8:3>" in result.explain(rule="absent")


def test_a_rule_that_grows_for_ever_stops_at_a_limit():
    result = et.optimize(et.exp(A), "generic", rules="(rewrite (Exp x) (Exp (Add x (Scalar 0.0))))", round_limit=3)
    assert result.stop_reason == "round_limit" and result.cost == result.input_cost


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("(rewrite (Exp x)\n  (Log x)", r"<egglog>:1:1: this parenthesis is never closed"),
        ("(rewrite (Exp x)\n  (Matmul x x))", r"(?s)<egglog>:2:3: .*Unbound function Matmul.*did you mean MatMul"),
        ("(rewrite (Exp x) (Exp y))", r"<egglog>:1:23: .*Unbound symbol y"),
        ("(rewrite (Exp x) (Sum x x))", r"<egglog>:1:.*to have type"),
        ("(rewrite (Exp x) x :subsume)", r"<egglog>:1:20: :subsume cannot be used here"),
        ("(datatype Math\n  (Add Math Math))", "<egglog>:2:3: Add is declared already"),
        (["tile", '(rewrite (Exp x) x :name "tile")'], "two rules of this search are named 'tile'"),
        ("(run 3)", "the search runs the rules"),
        ('\n(rewrite (Exp x) (MatMul x x) :name "m")', r"<egglog>:2:1: in rule 'm': .* matmul needs equal inner sizes"),
        ("(rewrite (Exp x) (Transpose x))", r"equates a tensor<4x6xf32> with a tensor<6x4xf32>"),
        ('(rewrite (Exp x) (Input "z"))', "no input named 'z'"),
        ('(rule ((Exp x)) ((panic "enough")))', "enough"),
        ("(rewrite (extract_slice<f32:2> s a b c d e f m n x) (extract_slice<f32:2> s a b c d e f n m x))", "columns"),
        ('(rewrite (extract_slice<f32:2> s a b c d e f m n x) (extract_slice<f32:2> "o" a b c d e f m n x))', "scope"),
    ],
)
def test_bad_text_gets_an_error_with_its_place(text, complaint):
    with pytest.raises(et.Error, match=complaint):
        et.optimize(et.exp(A[:4]), "generic", rules=text)
