"""Seeded random programs from the public builder, with ragged, empty and symbolic sizes, and their arguments."""

import random

import numpy as np
from cpus import CPU

import eqsat_tensor as et
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.types import Shaped, numpy_dtype
from eqsat_tensor.ops.leaves import input_
from eqsat_tensor.programs.program import symbol_of

SMALL, RAGGED = (1, 2, 3, 4, 5), (1, 2, 3, 5, 7, 8, 9, 13, 17, 19, 26, 35)


def model_cpu(threads=1):
    return et.target(CPU, threads=threads)


class Maker(random.Random):
    """Draws sizes, operands and the options of `optimize`. A template may set `dtype` and `options` anew."""

    def __init__(self, seed):
        super().__init__(seed)
        self.inputs, self.symbols = [], {}
        self.dtype = self.choice(["f32"] * 5 + ["f64", "i32", "i32"])
        self.options = {
            "target": self.choice(["generic", "generic", model_cpu(1), model_cpu(1), model_cpu(2), "h100", "pvc"]),
            "exact": self.random() < 0.3,
            "edges": self.choice([None] * 5 + ["pad", "peel", "mask"]),
            "tile": self.choice([None] * 5 + [(4, 8, 2), (2, 0, 4), (64, 5)]),
        }

    def only(self, target=None, **options):
        """Drops the pins, and sets the options that a rule needs."""
        self.options |= {"target": target or self.options["target"], "tile": None, "edges": None} | options

    def symbol(self, values=(0, *SMALL), bounded=False, argument=True):
        """A size that takes one of `values` in each run. Without `argument`, it must be the size of some input."""
        size = et.size(
            f"n{len(self.symbols)}",
            min=min(*values, 1) if bounded or min(values) < 0 else 0,
            max=max(values) if bounded else None,
        )
        self.symbols[size.atom] = values
        self.inputs += [size] * argument
        return size

    def size(self, values=SMALL, empty=True, argument=True):
        roll = self.random()
        if roll < 0.3:
            return self.symbol((0,) * empty + tuple(values), self.random() < 0.4, argument)
        return 0 if empty and roll < 0.34 else self.choice(values)

    def lanes(self, least=1):
        return self.randint(least, 4)

    def _input(self, kind, shape, dtype):
        self.inputs.append(input_(f"x{len(self.inputs)}", Shaped(kind, shape, dtype or self.dtype)))
        return self.inputs[-1]

    def tensor(self, *shape, dtype=None):
        return self._input("tensor", shape, dtype)

    def vector(self, *shape, dtype=None):
        return self._input("vector", shape, dtype)

    def scalar(self):
        self.inputs.append(et.scalar(f"x{len(self.inputs)}", self.dtype))
        return self.inputs[-1]

    def filler(self):
        return self.scalar() if self.random() < 0.3 else self.randint(-1, 2)

    def arguments(self, program):
        """Small whole numbers, so that every order of summation gives the same value."""
        sizes = {atom: self.choice(values) for atom, values in self.symbols.items()}
        data = np.random.default_rng(self.randrange(2**32))
        return [
            sizes[atom]
            if (atom := symbol_of(term))
            else data.integers(-2, 3, [number(size, sizes) for size in term.shape]).astype(numpy_dtype(term.dtype))
            for term in program.inputs
        ]


def _start(draw):
    def size():
        return draw.size(RAGGED, argument=False)

    def rows():
        x = draw.tensor(m := size(), n := size())

        def body(i, out):
            return et.insert_slice(et.extract_slice(x, [i, 0], [ix.minimum(3, m - i), n]) * 2, out, [i, 0])

        return et.for_(0, m, 3, et.empty((m, n), draw.dtype), body)

    def convolution():
        image, kernel = draw.tensor(1, 4, draw.choice([5, 11]), 2), draw.tensor(2, 3, 2, size())
        return et.conv2d(image, kernel, draw.choice([1, 2]), draw.choice([0, 1]))[0, 1]

    starts = [
        *[lambda: draw.tensor(size(), k := size()) @ draw.tensor(k, size())] * 3,
        *[lambda: draw.tensor(size(), size())] * 2,
        lambda: draw.tensor(size(), 35) @ draw.tensor(size(), 35).T,
        lambda: (draw.tensor(2, size(), k := size()) @ draw.tensor(2, k, size())).sum(0),
        lambda: et.unpack(draw.tensor(3, 2, 4, 8), [0, 1], [4, 8], [10, 13]),
        convolution,
        rows,
    ]
    return draw.choice(starts)()


def _grow(draw, x):
    m, n = x.shape
    steps = [
        lambda: x + draw.tensor(n),
        lambda: x * draw.tensor(m, n),
        lambda: et.maximum(x, 0),
        lambda: x.T,
        lambda: x[1:, ::2],
        lambda: et.pad(x, [(draw.randrange(2), 1), (0, draw.randrange(3))], draw.randrange(2)),
        lambda: x - x.sum(1, keepdims=True),
        lambda: et.where(x > 1, x.max(0), x),
        lambda: x @ draw.tensor(n, draw.size(RAGGED, argument=False)),
        lambda: et.concatenate([x, draw.tensor(2, n)]),
        lambda: et.full((m, n), 3, draw.dtype) - x,
    ]
    return draw.choice(steps)()


def network(draw):
    """A few layers of the kinds that users write."""
    x = _start(draw)
    for _ in range(draw.randrange(4)):
        x = _grow(draw, x)
    return x


class _Tangle:
    """Matrices made from one another by windows, transfers, pads, loops and branches: rules meet by accident here."""

    def __init__(self, draw):
        self.draw, self.indices = draw, []

    def span(self, length):
        """An offset, a size and a stride that lie inside `length`, whatever it is."""
        draw = self.draw
        at = ix.minimum(draw.choice([0, 0, 1, 2, *self.indices]), length)
        stride = draw.choice([1, 1, 1, 2])
        most = et.ceildiv(length - at, stride)
        return at, most if draw.random() < 0.5 else ix.minimum(draw.randint(1, 3), most), stride

    def window(self, x):
        return zip(*map(self.span, x.shape))

    def like(self, x, depth):
        """A matrix of the same shape, made from `x`."""
        steps = [
            self.update,
            self.update,
            self.transfer,
            self.transfer,
            self.loop,
            self.branch,
            self.pointwise,
            self.repad,
        ]
        for _ in range(self.draw.randint(1, 2) if depth else 0):
            x = self.draw.choice(steps)(x, depth - 1)
        return x

    def update(self, x, depth):
        at, shape, strides = self.window(x)
        parts = [
            lambda: self.like(et.extract_slice(x, at, shape, strides), depth),
            lambda: -et.extract_slice(x, (0, 0), shape),
            lambda: et.full(shape, self.draw.randint(0, 2), self.draw.dtype),
        ]
        return et.insert_slice(self.draw.choice(parts)(), x, at, strides)

    def transfer(self, x, depth):
        draw = self.draw
        shape, axes = (draw.randint(1, 3), draw.lanes()), draw.choice([(0, 1), (0, 1), (1, 0)])
        source, target = ([self.span(length)[0] for length in x.shape] for _ in range(2))
        on = (
            et.create_mask([draw.choice([1, 2, 3, *self.indices]) for _ in shape], shape)
            if draw.random() < 0.3
            else None
        )
        on = on if axes == (0, 1) else None
        v = et.transfer_read(
            self.like(x, depth) if draw.random() < 0.3 else x, source, shape, draw.randint(0, 1), on, axes
        )
        return et.transfer_write(
            draw.choice([v, v + 1]), x, draw.choice([source, target]), draw.choice([on, None]), axes
        )

    def loop(self, x, depth):
        def body(at, carried):
            self.indices.append(at)
            made = self.like(carried, max(depth, 1)) if len(self.indices) < 3 else carried
            self.indices.pop()
            return made

        draw = self.draw
        return et.for_(draw.randrange(2), ix.minimum(draw.choice([*x.shape, 4]), 5), draw.randint(1, 3), x, body)

    def branch(self, x, depth):
        condition = self.draw.choice([*x.shape, *self.indices * 2]) > self.draw.randrange(4)
        return et.if_(condition, lambda: self.like(x, depth), lambda: self.pointwise(x, 0))

    def pointwise(self, x, _):
        return self.draw.choice([lambda: -x, lambda: x + 1, lambda: (x.T + 1).T, lambda: et.minimum(x, x.sum(0))])()

    def repad(self, x, depth):
        amounts = [[self.draw.choice([0, 0, 1, 2, *self.indices]) for _ in range(2)] for _ in range(2)]
        padded = self.like(et.pad(x, amounts, self.draw.randint(0, 1)), depth)
        return et.extract_slice(padded, [self.draw.choice([0, low, low]) for low, _ in amounts], x.shape)


def tangle(draw):
    maker = _Tangle(draw)
    x = maker.like(draw.tensor(draw.size((3, 4, 6)), draw.size((2, 5, 7))), 2)
    return et.extract_slice(x, *maker.window(x)) if draw.random() < 0.5 else x
