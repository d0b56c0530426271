"""An argmax on vectors, in each spelling that front ends write, has the interpreter's bits when lanes search it."""

import numpy as np
import pytest
from native import agree

import eqsat_tensor as et
from eqsat_tensor.builders.creation import full
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.ops.body import position, trace
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.selections import selection_of

LENGTH = 37


def place():
    return position(0).astype("i32")


def compare(predicate, a, b):
    return arith("cmpf" if "f" in a.dtype else "cmpi", a, b, option=predicate)


def selecting(predicate, combiner=None):
    def body(item, best, at):
        wins = compare(predicate, item, best)
        return [arith(combiner, item, best) if combiner else et.where(wins, item, best), et.where(wins, place(), at)]

    return body


def numpys(item, best, at):
    wins = compare("ugt", item, best) & compare("ord", best, best)
    return [et.where(wins, item, best), et.where(wins, place(), at)]


def by_lower_index(item, best, at):
    keeps = compare("ogt", best, item) | compare("une", best, best)
    keeps_place = keeps | (compare("oeq", best, item) & (at < place()))
    return [et.where(keeps, best, item), et.where(keeps_place, at, place())]


BODIES = {
    "first, and the first NaN": ("f32", numpys),
    "first, passing NaN over": ("f16", selecting("ogt")),
    "last least": ("f32", selecting("ole")),
    "beside a maximum": ("f32", selecting("ogt", "maximumf")),
    "beside a minimum": ("f64", selecting("olt", "minimumf")),
    "ties to the lower index": ("f32", by_lower_index),
    "last, unsigned": ("i8", selecting("uge")),
    "least, signed": ("i32", selecting("slt", "minsi")),
}


@pytest.mark.parametrize(("dtype", "body"), BODIES.values(), ids=BODIES)
def test_a_selection_keeps_its_ties_and_its_nans(dtype, body):
    assert selection_of(trace([dtype, dtype, "i32"], body)) is not None
    x = et.tensor("x", (200, 1 + LENGTH), dtype)

    def row(i, *outputs):
        start, lanes = full([], x[i, 0], kind="vector"), et.transfer_read(x, [i, 1], [LENGTH], in_bounds=True)
        found = et.structured(lambda k: [(k,), (), ()], body, [lanes], [start, full([], 20, "i32", "vector")])
        return [et.insert_element(et.extract_element(each, []), out, [i]) for each, out in zip(found, outputs)]

    program = et.function([x], et.for_(0, 200, 1, [et.empty([200], dtype), et.empty([200], "i32")], row))
    generator = np.random.default_rng(0)
    pool = [-np.inf, -1.0, -0.0, 0.0, 1.0, np.inf, np.nan, -np.nan] if "f" in dtype else [-128, -1, 0, 1, 127]
    rows = [generator.choice(pool, 1 + LENGTH, p=generator.dirichlet([0.15] * len(pool))) for _ in range(200)]
    agree(program, [np.array(rows).astype(numpy_dtype(dtype))])


def test_other_bodies_are_not_selections():
    def counting(item, best, count):
        return [et.maximum(item, best), et.where(item > best, count + 1, count)]

    for body in (counting, selecting("ugt"), selecting("one"), selecting("ogt", "minimumf")):
        assert selection_of(trace(["f32", "f32", "i32"], body)) is None
