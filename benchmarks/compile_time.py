"""How the time to optimize and compile grows with a program's length, width and depth.

Usage: python benchmarks/compile_time.py [NAME ...]. It takes two minutes. Its table is in docs/guide/optimizing.md.
"""

import functools
import operator
import os
import sys
import time

import numpy as np

import eqsat_tensor as et
from eqsat_tensor.builders.weights import weight
from eqsat_tensor.building import build

COUNTS = (125, 1000)


def inputs(count, shape=(64, 64)):
    return [et.tensor(f"x{number}", shape) for number in range(count)]


def weights(count, shape):
    return [weight(array) for array in np.random.default_rng(0).standard_normal((count, *shape), np.float32)]


def sum_of_inputs(count):
    return functools.reduce(operator.add, inputs(count))


def elementwise_chain(count):
    return functools.reduce(lambda x, step: et.tanh(x) * (1 + step / count), range(count // 2), *inputs(1))


def many_results(count):
    return [et.exp(x) for x in inputs(count)]


def concatenation(count):
    return et.concatenate([x * 2.0 for x in inputs(count // 2)])


def slices_of_one_input(count):
    (x,) = inputs(1, (count // 2, 64))
    return functools.reduce(et.maximum, [x[row] for row in range(count // 2)])


def inserts(count):
    rows = enumerate(inputs(count, (1, 64)))
    return functools.reduce(lambda whole, row: et.insert_slice(row[1], whole, [row[0], 0]), rows, et.zeros((count, 64)))


def residual_layers(count):
    return functools.reduce(lambda x, w: x + et.maximum(x @ w, 0.0), weights(count // 3, (64, 64)), *inputs(1))


def matmuls_of_one_input(count):
    (x,) = inputs(1)
    return [et.tanh(x @ w) for w in weights(count // 2, (64, 64))]


PROGRAMS = [
    *(sum_of_inputs, elementwise_chain, many_results, concatenation, slices_of_one_input, inserts),
    *(residual_layers, matmuls_of_one_input),
]


def seconds(program, over="reals"):
    start = time.process_time()
    build(program, et.target("cpu", threads=2), over=over)
    return time.process_time() - start


if __name__ == "__main__":
    os.environ["EQSAT_TENSOR_CACHE"] = "off"
    seconds(residual_layers(9))  # loads the optimizer
    print(f"| Ops | {' | '.join(f'{count:,}' for count in COUNTS)} |\n| --- |{' ---: |' * len(COUNTS)}")
    for make in PROGRAMS:
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            cells = (f"{seconds(make(count)):.1f}" for count in COUNTS)
            print(f"| {make.__name__.replace('_', ' ').capitalize()} | {' | '.join(cells)} |", flush=True)
