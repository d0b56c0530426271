"""Helpers for tests of single rules: apply one anywhere in a program, and compare programs under the interpreter."""

import numpy as np

import eqsat_tensor as et
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.programs.evaluation import evaluate_arrays
from eqsat_tensor.programs.program import as_program, symbol_of
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.rules import FAMILIES

SIMPLIFYING = [each for family in FAMILIES.values() for rule in family for each in rule.directions if not each.grows]


def rewrites(direction, subject, target="generic", **options):
    """Each program that one use of the direction makes of the subject."""
    program, rewriter = as_program(subject), Rewriter(et.target(target), **options)
    return [
        program.with_root(Rebuilder(terms={term: result})(program.root))
        for term in walk(program.roots)
        for result in rewriter.results(direction, term)
    ]


def simplified(subject, directions=SIMPLIFYING, target="generic"):
    program = as_program(subject)
    return program.with_root(Rewriter(et.target(target)).normalize(program.root, directions))


def ops(subject, name=None):
    """The terms with this op; or the names of all the ops that do any work, in order."""
    terms = list(walk(as_program(subject).roots))
    idle = ("input", "constant", "tuple", "get", "carried", "empty", "index")
    return [t for t in terms if t.op.name == name] if name else [t.op.name for t in terms if t.op.name not in idle]


def arguments(program, sizes):
    """Small whole numbers, so that no order of summing rounds. `sizes` gives each symbol, or "*" all the others."""
    generator = np.random.default_rng(0)

    def value(atom):
        return sizes[atom.key] if atom.key in sizes else sizes["*"]

    made = []
    for term in program.inputs:
        if (atom := symbol_of(term)) is not None:
            made.append(value(atom))
        else:
            data = generator.integers(-9, 10, [ix.substitute(size, value) for size in term.shape])
            made.append(np.asarray(data > 0 if term.dtype == "i1" else data | 1).astype(numpy_dtype(term.dtype)))
    return made


def assert_equivalent(before, after, *cases):
    """The same results, undefined in the same places, and the same contents left in memrefs."""
    before, after = as_program(before), as_program(after)
    for sizes in cases or [{}]:
        mine, theirs = arguments(before, sizes), arguments(before, sizes)
        for want, got in zip(evaluate_arrays(before, mine), evaluate_arrays(after, theirs), strict=True):
            np.testing.assert_array_equal(got.undefined, want.undefined, str(after), strict=True)
            np.testing.assert_array_equal(got.data[~got.undefined], want.data[~want.undefined], str(after))
        for want, got in zip(mine, theirs):
            np.testing.assert_array_equal(got, want)


def fires(direction, subject, *cases, **options):
    """Asserts that the direction applies and that all it makes is right; gives the first of those programs."""
    found = rewrites(direction, subject, **options)
    assert found, f"{direction.name} does not fire on\n{as_program(subject)}"
    for program in found:
        assert_equivalent(subject, program, *cases)
    return found[0]


def misses(direction, subject, **options):
    assert not rewrites(direction, subject, **options)
