"""Things that print alike but differ have different keys, so that none inherits another's proof or cached result."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.digests import digest_of
from eqsat_tensor.lab import fingerprints
from eqsat_tensor.ops.body import element
from eqsat_tensor.programs.rule import Lemma, Statement

n, m = et.size("n"), et.size("m")
x = et.tensor("x", (n,))
free, small = et.size("pad"), et.size("pad", max=64)


def looped(stop):
    return et.for_(0, stop, 1, x, lambda _, carried: carried + 1.0)


ALIKE = {
    "two symbols of one name": (et.pad(x, [(free, small)], 0.0), et.pad(x, [(small, free)], 0.0)),
    "a name that imitates a sum": (x[0 : m + 1][0 : et.size("m + 1")], x[0 : et.size("m + 1")][0 : m + 1]),
    "a name that imitates a number": (et.pad(x, [(et.size("1"), 1)], 0.0), et.pad(x, [(1, et.size("1"))], 0.0)),
    "the bound of a loop": (looped(free), looped(small)),
    "names that cannot be encoded": (x[0 : et.size("\ud800")], x[0 : et.size("\ud801")]),
}


@pytest.mark.parametrize("case", ALIKE)
def test_terms_that_print_alike_have_their_own_digests(case):
    first, second = ALIKE[case]
    assert first is not second and first.digest != second.digest


def test_a_fingerprint_tells_guards_and_lemmas_apart():
    a, b = element(0, "f32"), element(1, "f32")
    guards = [(free == 0) & (small >= 1), (small == 0) & (free >= 1)]
    lemmas = [(Lemma(a, b),), (Lemma(a), Lemma(b))]
    statements = [Statement(x, x, when) for when in guards] + [Statement(x, x, lemmas=each) for each in lemmas]
    assert len({statement.fingerprint for statement in statements}) == 4


def test_a_rule_does_not_inherit_the_proof_of_one_that_prints_alike():
    program = et.pad(et.tensor("data", (4,)), [(2, 0)], 0.0)[0:4]
    true, false = (
        et.rule("unpad", et.pad(x, [widths], 0.0)[0:n], x, (free == 0) & (small >= 1))
        for widths in [(free, small), (small, free)]
    )
    et.optimize(program, "generic", rules=[true])
    with pytest.raises(et.RuleError, match="refuted"):
        et.optimize(program, "generic", rules=[false])
    assert et.prove(false).counterexample.keys() == {"n", "pad", "pad'", "x"}


def test_a_digest_is_the_same_in_every_process():
    code = "import eqsat_tensor as et; print(et.softmax(et.tensor('x', ('m', 'n'))[1:] * 0.1).digest)"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == et.softmax(et.tensor("x", ("m", "n"))[1:] * 0.1).digest


def test_an_object_without_structure_is_no_key():
    with pytest.raises(TypeError, match="no structure"):
        digest_of(object())


def slower_gpu():
    gpu = et.target("h100")
    return gpu, dataclasses.replace(gpu, calibration=dataclasses.replace(gpu.calibration, launch_us=500.0))


def test_a_cached_result_is_not_reused_for_another_calibration():
    usual, slow = (et.optimize(et.tensor("x", (64, 64)) * 2.0, target).cost for target in slower_gpu())
    assert slow > 10 * usual


def test_an_experiment_tells_apart_what_prints_alike():
    long, changed = np.zeros(5000), np.zeros(5000)
    changed[2500] = 1
    for first, second in (slower_gpu(), (long, changed), (free, small)):
        assert repr(first) == repr(second) and fingerprints.fingerprint(first) != fingerprints.fingerprint(second)
