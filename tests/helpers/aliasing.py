"""Seeded programs in which many values share few buffers: every wrong in-place decision changes their results."""

import random

import numpy as np

from eqsat_tensor.builders import creation
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ops import control, leaves, shapes, slices, transfers
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.program import function

FLAG = ix.symbol("flag", max=1)
SAME, SWAPPED = projection([0, 1]), projection([1, 0])


class Tangle(random.Random):
    """Each method makes an i32 matrix of a given shape from a pool of earlier ones, favouring the latest."""

    def pick(self, pool, shape):
        fitting = [term for term in pool if term.shape[0] >= shape[0] and term.shape[1] >= shape[1]]
        whole = fitting[-1 - min(len(fitting) - 1, int(self.expovariate(0.7)))]
        return slices.extract_slice(whole, self.window(whole, shape))

    def window(self, whole, shape):
        places = [self.choice([0, room, *(i % (room + 1) for i in self.counters)]) for room in self.room(whole, shape)]
        return slices.window(places, shape)

    def room(self, whole, shape):
        return [size - part for size, part in zip(whole.shape, shape)]

    def start(self, pool, shape):
        return self.pick(pool, shape) if self.random() < 0.6 else creation.full(shape, self.randint(1, 9), "i32")

    def value(self, pool, shape, depth):
        kinds = [self.elementwise, self.accumulate, self.vectors, self.element, self.padded]
        kinds += [self.insert, self.insert, self.loop, self.branch, self.reshaped] if depth else []
        pool.append(self.choice(kinds)(pool, shape, depth - 1))
        return pool[-1]

    def update(self, pool, old, depth):
        pool.append(old)
        return self.value(pool, old.shape, depth)

    def elementwise(self, pool, shape, _):
        return self.pick(pool, shape) * 3 + self.pick(pool, shape)

    def accumulate(self, pool, shape, _):
        swap = self.random() < 0.4
        operands = [self.pick(pool, shape[::-1] if swap else shape), self.start(pool, shape)]
        body = self.choice([lambda x, y: x * 5 + y, lambda x, _: x + 1])
        return structured(maps_of([SWAPPED if swap else SAME, SAME]), body, operands)

    def vectors(self, pool, shape, _):
        target, part = self.start(pool, shape), [self.randint(1, size) for size in shape]
        for _ in range(self.randint(1, 2)):
            source = self.choice([target, self.pick(pool, shape)])
            places = [transfers.transfer(self.window(target, part).offsets, part) for _ in range(2)]
            lanes = transfers.read(source, places[0], leaves.scalar(0, "i32"))
            target = transfers.write(self.choice([lanes, lanes + 1]), target, places[1])
        return target

    def element(self, pool, shape, _):
        first, second = (self.window(whole, (1, 1)).offsets for whole in [self.pick(pool, shape)] * 2)
        whole = self.pick(pool, shape)
        half = slices.insert(slices.extract(whole, second), whole, first)
        return slices.insert(slices.extract(whole, first), half, second)

    def padded(self, pool, shape, depth):
        inner = [self.randint(1, size) for size in shape]
        low = [self.randint(0, size - part) for size, part in zip(shape, inner)]
        high = [size - part - before for size, part, before in zip(shape, inner, low)]
        source = self.value(pool, inner, depth) if depth >= 0 else self.pick(pool, inner)
        return slices.pad(source, low, high, leaves.scalar(2, "i32"))

    def insert(self, pool, shape, depth):
        if shape[0] > 1 and self.random() < 0.25:
            whole, rest = creation.empty(shape, "i32"), (shape[0] - 1, shape[1])
            for row, part in ((0, rest), (rest[0], (1, shape[1]))):
                whole = slices.insert_slice(self.value(pool, part, depth), whole, slices.window((row, 0), part))
            return whole
        whole = self.start(pool, shape)
        where = self.window(whole, [self.randint(1, size) for size in shape])
        pool.append(whole)
        return slices.insert_slice(self.update(pool, slices.extract_slice(whole, where), depth), whole, where)

    def reshaped(self, pool, shape, depth):
        flat = shapes.collapse(self.value(pool, shape[::-1], depth), [[0, 1]])
        return shapes.expand(flat, [[0, 1]], shape)

    def loop(self, pool, shape, depth):
        def body(counter, carried):
            self.counters.append(counter)
            inner, olds = list(pool), control.unbundle(carried)
            news = [self.choice([self.update(inner, old, depth)] * 3 + olds) for old in olds]
            self.counters.pop()
            return control.bundle(news)

        initial = control.bundle([self.start(pool, shape) for _ in range(self.choice([1, 1, 2]))])
        *others, last = control.unbundle(control.loop([Range(0, self.choice([2, 3, FLAG]))], initial, body))
        pool += others
        return last

    def branch(self, pool, shape, depth):
        old = self.start(pool, shape)
        arms = [lambda: self.update(list(pool), old, depth), lambda: self.choice([old, self.pick(pool, shape)])]
        self.shuffle(arms)
        return control.if_(self.choice([FLAG, *self.counters]) == 1, *arms)


def case(seed):
    """A program, and its arguments but for the last, a flag that is 0 or 1."""
    draw, inputs = Tangle(seed), [creation.tensor(name, (4, 4), "i32") for name in "ab"]
    draw.counters, pool = [], list(inputs)
    results = [draw.value(pool, (4, 4), 3) for _ in range(draw.randint(1, 3))]
    results = [results[-1], *draw.sample(pool, draw.randint(0, 2))]
    arguments = list(np.random.default_rng(seed).integers(-1000, 1000, (2, 4, 4), np.int32))
    return function([*inputs, FLAG], results), arguments
