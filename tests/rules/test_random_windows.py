"""Random chains of slices, inserts, pads and transfers, in and out of loops: every single rewrite keeps the result."""

import random

import pytest
from rewriting import assert_equivalent, rewrites, simplified

import eqsat_tensor as et
from eqsat_tensor.ir import index as ix
from eqsat_tensor.rules import FAMILIES, branches, hoisting, packing, pads, reshapes, slices, transfers

MODULES = (slices, transfers, reshapes, pads, packing, branches, hoisting)
RULES = [*(rule for module in MODULES for rule in module.RULES), *FAMILIES["peeling"], FAMILIES["padding"][0]]
SHIFT = et.size("shift", max=1)
CASES = ({"shift": 0}, {"shift": 1})


class Chain:
    """Builds in-bounds ops, with places drawn from so few that they often meet."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def fresh(self, shape):
        self.count += 1
        return self.random.choice([et.tensor(f"t{self.count}", shape)] * 3 + [et.full(shape, 2.0)])

    def window(self, shape):
        spans = []
        for length in shape:
            stride = self.random.choice([1, 1, 1, 2])
            room = int(ix.bounds(length)[0])
            at = self.random.choice([0, 0, 1, SHIFT]) if room > 1 else 0
            most = (room - int(ix.bounds(at)[1]) + stride - 1) // stride
            spans.append((at, self.random.choice([most, most, min(most, 1), min(most, 2)]), stride))
        drop = [axis for axis, span in enumerate(spans[:-1]) if span[1] == 1 and self.random.random() < 0.5]
        return *zip(*spans), drop

    def transfer(self, x):
        axes = self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))
        at, lanes, _, _ = self.window(x.shape)
        tight = self.random.random() < 0.6
        shape = [lanes[axis] + (not tight) for axis in axes]
        ordered = [size for _, size in sorted(zip(axes, shape))]
        mask = et.create_mask([size - SHIFT for size in ordered], ordered) if self.random.random() < 0.25 else None
        return at, shape, {"axes": axes, "in_bounds": tight, "mask": mask}

    def update(self, x, depth):
        """Something of the shape of `x`."""
        pick = self.random.choice(
            ["insert", "insert", "through", "write", "write", "loop", "if", "negate"][: 8 if depth else 5]
        )
        if pick in ("insert", "through"):
            at, sizes, strides, drop = self.window(x.shape)
            part = et.extract_slice(x, at, sizes, strides, drop)
            part = part if pick == "through" else self.fresh(part.shape)
            return et.insert_slice(self.update(part, depth - 1) if depth else part, x, at, strides, drop)
        if pick == "write":
            at, shape, how = self.transfer(x)
            source = self.random.choice([x, x, self.fresh(x.shape)])
            vector = et.transfer_read(source, at, shape, -1.0, **how)
            return et.transfer_write(self.random.choice([vector, vector + 1.0]), x, at, **how)
        if pick == "loop":
            stop = self.random.choice([3, SHIFT, 4 + SHIFT])
            return et.for_(0, stop, self.random.choice([1, 2]), x, lambda _, state: self.update(state, depth - 1))
        if pick == "if":
            return et.if_(SHIFT == 0, lambda: self.update(x, depth - 1), lambda: self.update(x, depth - 1))
        return -x

    def step(self, x):
        pick = self.random.choice(["slice", "slice", "update", "update", "pad"])
        if pick == "slice":
            return et.extract_slice(x, *self.window(x.shape))
        if pick == "pad":
            amounts = [[self.random.choice([0, 0, 1, SHIFT]) for _ in range(2)] for _ in x.shape]
            return et.pad(x, amounts, self.random.choice([0.0, 0.0, 5.0]))
        return self.update(x, 2)

    def program(self):
        x = et.tensor("x", [self.random.randint(3, 5) for _ in range(self.random.randint(1, 2))])
        for _ in range(4):
            x = self.step(x)
        at, shape, how = self.transfer(x)
        return [self.random.choice([x, et.transfer_read(x, at, shape, 0.0, **how)]), et.full((SHIFT,), 0.0)]


@pytest.mark.parametrize("seed", range(25))
def test_every_rewrite_keeps_the_result(seed):
    program = Chain(seed).program()
    for direction in (direction for rule in RULES for direction in rule.directions):
        for rewritten in rewrites(direction, program):
            assert_equivalent(program, rewritten, *CASES)
    assert_equivalent(program, simplified(program), *CASES)
