"""`einsum` against NumPy's. Small whole numbers make every order of the sums exact."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import STRUCTURED, extents


def agrees(subscripts, shapes, source="f4", **options):
    generator = np.random.default_rng(0)
    arrays = [np.asarray(generator.integers(-3, 4, shape)).astype(source) for shape in shapes]
    inputs = [et.tensor(f"x{number}", shape, array.dtype) for number, (shape, array) in enumerate(zip(shapes, arrays))]
    got = et.evaluate(et.function(inputs, et.einsum(subscripts, *inputs, **options)), *arrays)
    np.testing.assert_array_equal(got, np.einsum(subscripts, *arrays, **options), strict=True)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("aB, Bc , A", [(2, 3), (3, 4), (5,)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("i,i", [(0,), (0,)]),
        (",ij->ji", [(), (2, 3)]),
        ("->", [()]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j->...i", [(2, 4, 5, 3), (3,)]),
        ("ij,ij->i", [(2, 1), (1, 3)]),
        ("ij,ij->", [(2, 1), (2, 0)]),
        ("i,j,k", [(2,), (3,), (4,)]),
        ("ab,bc,cd,de,ef,fg,gh,ha", [(2, 2)] * 8),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "u1", "?"])
def test_spellings(subscripts, shapes, dtype):
    agrees(subscripts, shapes, dtype)


@given(st.lists(st.text("abcd", max_size=4), min_size=1, max_size=4), st.randoms(), st.booleans())
def test_random_subscripts(written, random, optimize):
    sizes = {label: random.choice([0, 1, 2, 2, 3, 3, 4]) for label in "abcd"}
    used = sorted(set("".join(written)))
    result = "".join(random.sample(used, random.randint(0, len(used))))
    own = [{label: size if random.random() < 0.8 else 1 for label, size in sizes.items()} for _ in written]
    shapes = [tuple(map(each.get, labels)) for each, labels in zip(own, written)]
    agrees(f"{','.join(written)}->{result}", shapes, "i4", optimize=optimize and 0 not in sizes.values())


def test_a_wider_accumulator():
    agrees("ijl,jk->ki", [(2, 90, 40), (90, 3)], "u1", dtype=np.int32)


def test_a_product_is_the_same_term_as_a_matmul():
    a, b = et.tensor("a", (4, "m", 3)), et.tensor("b", (4, 3, 5))
    assert et.einsum("bij,bjk->bik", a, b) is a @ b


@pytest.mark.parametrize("length", [50, "n"])
def test_a_chain_takes_the_cheapest_order(length):
    a, b, v = et.tensor("a", (length, length)), et.tensor("b", (length, length)), et.tensor("v", (length,))

    def most_loops(term):
        return max(len(extents(each)) for each in walk([term]) if each.op is STRUCTURED)

    assert most_loops(et.einsum("ij,jk,k->i", a, b, v)) == 2
    assert most_loops(et.einsum("ij,jk,k->i", a, b, v, optimize=False)) == 3


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "names 2 operands, but it got 1"),
        ("ij,jk", [(2, 3), (4, 5)], "axis 'j' has size 4 in operand 1"),
        ("ij,jk", [(2, "m"), ("n", 5)], "axis 'j' has size n"),
        ("ii", [(1, 3)], "axis 'i' has size 3 in operand 0"),
        ("ijk", [(2, 3)], "do not fit operand 0"),
        ("ijk...", [(2, 3)], "do not fit operand 0"),
        ("i1", [(2, 3)], "has '1'"),
        ("...i...", [(2, 3)], "at most one '...'"),
        ("ij->k", [(2, 3)], "no operand has it"),
        ("ij->ii", [(2, 3)], "more than once"),
        ("...j->j", [(2, 3)], "has no '...'"),
        (None, [(2,)], "needs subscripts"),
    ],
)
def test_refusals(subscripts, shapes, message):
    with pytest.raises(et.ShapeError, match=message):
        et.einsum(subscripts, *(et.tensor(f"x{number}", shape) for number, shape in enumerate(shapes)))


def test_element_types_are_not_mixed_silently():
    with pytest.raises(et.ShapeError, match="einsum needs one element type"):
        et.einsum("i,i", et.tensor("a", (2,), "f32"), et.tensor("b", (2,), "f64"))
