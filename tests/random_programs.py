"""Seeded random programs from the public builder, with ragged, empty and symbolic sizes, and their arguments."""

import random

import numpy as np

import eqsat_tensor as et
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.types import numpy_dtype


class Maker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.inputs, self.sizes = [], {}
        self.dtype = self.random.choice(["f32"] * 5 + ["f64", "i32", "i32"])

    def size(self, choices=(1, 2, 3, 5, 7, 8, 9, 13, 17, 19, 26, 35)):
        roll = self.random.random()
        if roll < 0.04:
            return 0
        if roll < 0.25:
            size = et.size(f"n{len(self.sizes)}", max=self.random.choice([None, None, 40]))
            self.sizes[size.atom] = self.random.choice((0, *choices))
            return size
        return self.random.choice(choices)

    def tensor(self, *shape):
        self.inputs.append(et.tensor(f"x{len(self.inputs)}", shape, self.dtype))
        return self.inputs[-1]

    def start(self):
        m, n, k = self.size(), self.size(), self.size()
        kind = self.random.choice(["matmul"] * 3 + ["plain", "plain", "transposed", "batch", "conv", "unpack", "loop"])
        if kind == "matmul":
            return self.tensor(m, k) @ self.tensor(k, n)
        if kind == "transposed":
            return self.tensor(m, 35) @ self.tensor(n, 35).T
        if kind == "batch":
            return (self.tensor(2, m, k) @ self.tensor(2, k, n)).sum(0)
        if kind == "conv":
            image, kernel = self.tensor(1, 4, self.random.choice([5, 11]), 2), self.tensor(2, 3, 2, n)
            return et.conv2d(image, kernel, self.random.choice([1, 2]), self.random.choice([0, 1]))[0, 1]
        if kind == "unpack":
            return et.unpack(self.tensor(3, 2, 4, 8), [0, 1], [4, 8], [10, 13])
        if kind == "loop":
            x = self.tensor(m, n)

            def body(i, rows):
                height = et.minimum(3, m - i)
                return et.insert_slice(et.extract_slice(x, [i, 0], [height, n]) * 2, rows, [i, 0])

            return et.for_(0, m, 3, et.empty((m, n), self.dtype), body)
        return self.tensor(m, n)

    def grow(self, x):
        m, n = x.shape
        steps = [
            lambda: x + self.tensor(n),
            lambda: x * self.tensor(m, n),
            lambda: et.maximum(x, 0),
            lambda: x.T,
            lambda: x[1:, ::2],
            lambda: et.pad(x, [(self.random.randrange(2), 1), (0, self.random.randrange(3))], self.random.randrange(2)),
            lambda: x - x.sum(1, keepdims=True),
            lambda: et.where(x > 1, x.max(0), x),
            lambda: x @ self.tensor(n, self.size()),
            lambda: et.concatenate([x, self.tensor(2, n)]),
            lambda: et.full((m, n), 3, self.dtype) - x,
        ]
        return self.random.choice(steps)()


def random_program(seed):
    """Arguments are small whole numbers, so that every order of summation gives the same bits."""
    maker = Maker(seed)
    x = maker.start()
    for _ in range(maker.random.randrange(4)):
        x = maker.grow(x)
    generator = np.random.default_rng(seed)
    shapes = [[number(size, maker.sizes) for size in tensor.shape] for tensor in maker.inputs]
    arguments = [generator.integers(-2, 3, shape).astype(numpy_dtype(maker.dtype)) for shape in shapes]
    return et.function(maker.inputs, [x]), arguments


def random_options(seed):
    choose = random.Random(seed).choice
    options = {"exact": choose([False, False, True]), "edges": choose([None, None, "pad", "peel", "mask"])}
    options["target"] = et.target("cpu", threads=choose([1, 1, 2])) if seed % 6 else "generic"
    return options | {"tile": choose([None, None, (4, 8, 3), (2, 0, 4), (64, 5)])}
