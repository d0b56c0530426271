"""A user's rule runs at other ranks and element types, broadcast, commuted and fused, where that is proved."""

import numpy as np
import pytest
from rewriting import arguments

import eqsat_tensor as et
from eqsat_tensor import exp
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.program import as_program

m, n, k, low = map(et.size, ("m", "n", "k", "low"))
x, y, z = (et.tensor(name, (n,)) for name in "xyz")
A, B, s = et.tensor("A", (m, k)), et.tensor("B", (k, n)), et.scalar("s")
rows, shift = et.tensor("rows", (m, n)), et.tensor("shift", (m, 1))

MERGE = et.rule("merge", exp(x) * exp(y), exp(x + y), over="reals")
FACTOR = et.rule("factor", x * y + x * z, x * (y + z), over="reals")
SCALE = et.rule("scale", (A * s) @ B, (A @ B) * s, over="reals")
SUMS = et.rule("sums", et.sum(exp(x) * s), et.sum(exp(x)) * s, over="reals")
SHIFT = et.rule("shift", et.softmax(rows + shift), et.softmax(rows), over="reals")
TWICE = et.rule("twice", et.maximum(et.maximum(x, 0.0), 0.0), et.maximum(x, 0.0))
PEAK = et.rule("peak", et.max(x * s), et.max(x) * s, when=s > 0, over="reals")
MEAN = et.rule("mean", et.mean(exp(x) * s), et.mean(exp(x)) * s, when=n >= 1, over="reals")
UNPAD = et.rule("unpad", et.pad(x, [(low, 3)], 0.0)[0:n], x, when=low == 0)
JOIN = et.rule("join", et.concatenate([x + 1.0, y + 1.0])[0:n], x + 1.0)
SMALL = et.rule("small", exp(x) * exp(y), exp(x + y), when=n <= 8, over="reals")
FIXED = et.rule("fixed", et.log(exp(et.tensor("x", (8,)))), et.tensor("x", (8,)), over="reals")
ASSUMED = et.rule("assumed", exp(x) * exp(y), exp(x + y), over="reals", assumed=True)
# True of f32, whose sum has absorbed 1e-9 by then, but not of f64. And true of floats, but not where integers wrap.
ABSORB = et.rule("absorb", et.maximum(x, 1.0) + 1e-9, et.maximum(x, 1.0))
ORDER = et.rule("order", et.maximum(x + 1.0, x), x + 1.0, over="reals")


def given(*shapes, dtype="f32"):
    return [et.tensor(f"t{number}", shape, dtype) for number, shape in enumerate(shapes)]


def fused(function, *operands):
    output = et.empty(operands[0].shape, operands[0].dtype)
    return et.structured(lambda i, j: [(i, j)] * (len(operands) + 1), lambda *e: function(*e[:-1]), operands, output)


a, b, c = given((4, 8), (4, 8), (4, 8))
cube, other, row = given((2, 4, 8), (2, 4, 8), (8,), dtype="f64")
ints, more, third = given((4, 8), (4, 8), (4, 8), dtype="i32")
tall, weights, bias, free = given((3, 16, 32), (32, 4), (8,), (m, 5, k))
flat, long = et.tensor("flat", (8,)), et.tensor("long", (9,))

FIRES = {
    "rank 3 in f64": (MERGE, exp(cube) * exp(other)),
    "symbolic sizes": (MERGE, exp(free) * exp(free * 0.5)),
    "broadcast": (FACTOR, cube * row + cube * other),
    "commuted": (FACTOR, b * a + c * a),
    "literals for tensors": (FACTOR, a * 2.0 + 3.0 * a),
    "integers": (FACTOR, ints * more + third * ints),
    "a whole body": (MERGE, fused(lambda p, q: exp(p) * exp(q), a, b)),
    "inside a body": (MERGE, fused(lambda p, q: et.tanh(exp(p / 4.0) * exp(q)) + p, a, b)),
    "a literal for a scalar": (SCALE, (tall[0] * 2.0) @ weights),
    "a batch, commuted": (SCALE, (0.5 * tall) @ weights),
    "the other operand": (SCALE, et.transpose(weights) @ (et.tensor("wide", (32, 64)) * 2.0)),
    "one axis of several": (SUMS, et.sum(2.0 * exp(cube), 1)),
    "all axes": (SUMS, et.sum(exp(cube) * 2.0)),
    "a mean of fixed length": (MEAN, et.mean(exp(cube) * 3.0, 1)),
    "a softmax at rank 3": (SHIFT, et.softmax(cube + row, 1)),
    "a softmax and a literal": (SHIFT, et.softmax(3.0 + flat)),
    "unsigned": (TWICE, et.maximum(0, et.maximum(et.tensor("u", (4, 8), "u16"), 0))),
    "a guard on a literal": (PEAK, et.max(cube * 2.0, 2)),
    "a pad at rank 3": (UNPAD, et.pad(cube, [(0, 0), (0, 0), (0, 3)], 0.0)[:, :, 0:8]),
    "a concatenation of integers": (JOIN, et.concatenate([ints + 1, more + 1], 1)[:, 0:8]),
    "a guard on the last axis": (SMALL, exp(cube) * exp(other)),
    "fixed sizes in f64": (FIXED, et.log(exp(row))),
    "assumed, as written": (ASSUMED, exp(flat) * exp(bias)),
    "true in f32": (ABSORB, et.maximum(a, 1.0) + 1e-9),
}
MISSES = {
    "different operands": (FACTOR, a * b + c * c),
    "a transposed operand": (FACTOR, a[:, :4] * b[:, :4] + a[:, :4].T * c[:, :4]),
    "a tensor for a scalar": (SUMS, et.sum(exp(cube) * other, 1)),
    "a shift along the softmax": (SHIFT, et.softmax(cube + row)),
    "a sum over another number": (MEAN, et.sum(exp(cube) * 3.0, 1) / 5.0),
    "a guard that fails": (PEAK, et.max(cube * -2.0, 2)),
    "a size that fails": (SMALL, exp(et.tensor("p", (2, 9))) * exp(long)),
    "fixed sizes at another rank": (FIXED, et.log(exp(a))),
    "fixed sizes at another size": (FIXED, et.log(exp(long))),
    "assumed, at another rank": (ASSUMED, exp(a) * exp(b)),
    "false in f64": (ABSORB, et.maximum(cube, 1.0) + 1e-9),
    "false of integers": (ORDER, et.maximum(ints + 1, ints)),
}


def work(op, _):
    return op.arithmetic + 0.01


def optimized(rule, term, *others):
    program = as_program(term)
    result = et.optimize(program, "generic", rules=[rule, *others], cost_model=work, cache=False)
    inputs = arguments(program, {"*": 3})
    np.testing.assert_allclose(et.evaluate(result.program, *inputs), et.evaluate(program, *inputs), 1e-4, 1e-6)
    return result


@pytest.mark.parametrize("case", FIRES)
def test_a_variant_fires(case):
    result = optimized(*FIRES[case])
    assert result.cost < result.input_cost, result.explain(rule=FIRES[case][0].name)


@pytest.mark.parametrize("case", MISSES)
def test_what_is_no_proved_variant_does_not_fire(case):
    rule, term = MISSES[case]
    assert optimized(rule, term).program.results == (term,)


def test_a_variant_fires_on_vectors():
    first, second = (et.transfer_read(each, [0, 0, 0], (2, 4, 8)) for each in (cube, other))
    result = optimized(MERGE, et.transfer_write(exp(second) * exp(first), cube, [0, 0, 0]))
    bodies = [term.attrs.body for term in walk(result.program.roots) if term.op is STRUCTURED]
    assert [step.attrs.name for body in bodies for step in body.operations] == ["addf", "exp"]


def test_a_match_may_be_split_between_a_body_and_its_neighbour():
    result = optimized(MERGE, fused(lambda p, q: exp(p) * q, a, exp(b)), "fuse-producer")
    assert "merge" in result.explain()


def test_both_ways_has_variants_in_each_direction():
    rule = et.rule("split", exp(x + y), exp(x) * exp(y), over="reals", both_ways=True)
    result = optimized(rule, exp(cube) * exp(other))
    assert result.cost < result.input_cost


def test_the_verdict_says_what_it_covered():
    assert "rank 1, with floats as real numbers (as written in f32, and each variant on first" in str(et.prove(MERGE))
    assert "variant" not in str(et.prove(ASSUMED))
