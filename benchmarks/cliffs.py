"""A random search for cliffs: ordinary programs that run far slower than NumPy, or than their own unoptimized kernel.

    python benchmarks/cliffs.py --seeds 0:200           # a line for each program, and the worst at the end
    python benchmarks/cliffs.py --seeds 0:200 --write   # also rewrites the summary in docs/results/cliffs.md

A seed always gives the same program. All three contestants run on one thread, in turns, and are timed in CPU time.
Both kernels' values are checked against NumPy's in float64, and a wrong one makes the exit status 1.
"""

import argparse
import math
import random
import statistics
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cpu_suite import confine, processor, race
from pages import rewrite_part

PAGE = Path(__file__).resolve().parents[1] / "docs/results/cliffs.md"
DTYPES = ("f32",) * 6 + ("f64", "f64", "i32", "i64", "i8", "f16")
TOLERANCES = {"f16": 2e-2, "f32": 2e-4, "f64": 1e-10}  # of the largest value; integers are exact
SKINNY, MEDIUM = (1, 2, 3, 4, 5, 7), (8, 12, 16, 24, 33, 64, 100, 128)
FEWEST, MOST, MOST_PRODUCTS = 30_000, 1_000_000, 100_000_000
ROUNDS = 3
CLIFF, NOISE = 1.5, 1.1  # times NumPy's time, and times the unoptimized kernel's


class Draft:
    """A program as Python text that both NumPy and `et` can run. `x` is its value so far, as a term and as an array."""

    def __init__(self, seed):
        import numpy as np

        import eqsat_tensor as et

        self.np, self.et, self.random = np, et, random.Random(seed)
        self.draw, self.dtype = np.random.default_rng(seed), self.random.choice(DTYPES)
        self.symbolic = self.random.choice((0, 0, 0.5, 1))  # the share of sizes that are known only at run time
        self.inputs, self.arrays, self.lines, self.sizes = {}, {}, [], {}
        self.term, self.array = None, None
        self.add(self.operand([self.size(length) for length in self._first_shape()]))

    def _first_shape(self):
        rank, pick = self.random.choice((1, 2, 2, 2, 3, 3, 4)), self.random.choice
        shape = [pick(pick((SKINNY, MEDIUM))) for _ in range(rank - 1)]
        elements = FEWEST * (MOST / FEWEST) ** self.random.random()
        if rank == 2 and self.random.random() < 0.3:
            shape = [round(math.sqrt(elements))]
        shape.insert(self.random.randrange(rank), max(2, round(elements / math.prod(shape))))
        return shape

    def size(self, length):
        """An axis: its size in the term, and its length in the arrays."""
        if self.random.random() >= self.symbolic:
            return length, length
        name = f"n{len(self.sizes)}"
        self.sizes[name] = length
        return self.et.size(name), length

    @property
    def axes(self):
        return list(zip(self.term.shape, self.array.shape))

    def operand(self, axes):
        name, (sizes, lengths) = f"x{len(self.inputs)}", zip(*axes)
        values = self.draw.standard_normal(lengths) * (1 if self.is_float else 3)
        self.inputs[name] = self.et.tensor(name, sizes, self.dtype)
        self.arrays[name] = values.astype(f"{self.dtype[0]}{int(self.dtype[1:]) // 8}")
        return name

    @property
    def is_float(self):
        return self.dtype[0] == "f"

    def add(self, text):
        self.term = eval(text, {"xp": self.et, "x": self.term, **self.inputs})
        self.array = eval(text, {"xp": self.np, "x": self.array, **self.arrays})
        self.lines.append(text)

    def axis(self):
        return self.random.randrange(self.array.ndim)

    def in_numpy(self, arrays):
        """A function that gives the result in memory of its own, as a kernel does."""
        code = compile("\n".join(f"x = {line}" for line in self.lines), "<program>", "exec")

        def run():
            exec(code, names := {"xp": self.np, **arrays})
            x = self.np.asarray(names["x"])
            return x.copy() if any(self.np.may_share_memory(x, each) for each in arrays.values()) else x

        return lambda: self.np.asarray(run(), order="C")

    def __str__(self):
        inputs = (f"{name}: {'x'.join(map(str, term.shape))}" for name, term in self.inputs.items())
        sizes = (f"{name}={length}" for name, length in self.sizes.items())
        return f"{self.dtype} {', '.join([*inputs, *sizes])}; {'; '.join(self.lines)}"


def unary(draft):
    choices = ["xp.abs(x)", "xp.maximum(x, 0)", "x * x + 1", "xp.where(x > 0, x, x * 2)"]
    return draft.random.choice(choices + ["xp.tanh(x)", "xp.exp(-xp.abs(x))", "xp.sqrt(x * x + 1)"] * draft.is_float)


def binary(draft):
    return f"x {draft.random.choice('+-*')} {draft.operand(draft.axes)}"


def broadcast(draft):
    axes = [axis if draft.random.random() < 0.5 else (1, 1) for axis in draft.axes]
    return f"x {draft.random.choice('+*')} {draft.operand(axes)}"


def outer(draft):
    place, added = draft.random.randint(0, draft.array.ndim), draft.size(draft.random.choice(SKINNY[1:]))
    if draft.array.ndim < 4 and draft.array.size * added[1] <= 2 * MOST:
        other = draft.operand([added, *[(1, 1)] * (draft.array.ndim - place)])
        return f"x[{':, ' * place}None] * {other}"


def reduction(draft):
    axes = tuple(sorted({draft.axis() for _ in range(draft.random.randint(1, 3))}))
    return f"xp.{draft.random.choice(('sum', 'max') if draft.dtype in ('f32', 'f64', 'i64') else ('max',))}(x, {axes})"


def centred(draft):
    return f"x - xp.{'mean' if draft.dtype in ('f32', 'f64') else 'min'}(x, {draft.axis()}, keepdims=True)"


def product(draft):
    length = draft.random.choice(draft.random.choice((SKINNY, MEDIUM, (257, 512))))
    way = draft.random.choice(("x @ {}", "x @ {}.T", "{} @ x", "vector")[: 4 if draft.array.ndim > 1 else 2])
    summed = draft.axes[-2 if way == "{} @ x" else -1]
    largest = max(draft.array.size // summed[1], summed[1]) * length
    if draft.dtype in ("f32", "f64") and largest <= 2 * MOST and draft.array.size * length <= MOST_PRODUCTS:
        if way == "vector":
            return f"x @ {draft.operand([summed])}"
        axes = [summed, draft.size(length)]
        return way.format(draft.operand(axes if way == "x @ {}" else axes[::-1]))


def transposed(draft):
    order = draft.random.sample(range(draft.array.ndim), draft.array.ndim)
    return None if order == sorted(order) else f"x.transpose{tuple(order)}"


def sliced(draft):
    axis = draft.axis()
    size, length = draft.axes[axis]
    choices = ["::2", "1::2", "::3", "1:", ":-1", *["::-1"] * isinstance(size, int)]
    return f"x[{':, ' * axis}{draft.random.choice(choices)}]" if length > 1 else None


def joined(draft):
    axis, axes = draft.axis(), draft.axes
    if draft.array.ndim < 4 and draft.random.random() < 0.3:
        return f"xp.concatenate([x[..., None], {draft.operand(axes)}[..., None]], -1)"
    axes[axis] = draft.random.choice([axes[axis], (1, 1)])
    return f"xp.concatenate([x, {draft.operand(axes)}], {axis})"


def padded(draft):
    widths = [draft.random.choice([(0, 0), (0, 0), (1, 1), (0, 3)]) for _ in draft.axes]
    return f"xp.pad(x, {widths})" if any(map(any, widths)) else None


def reshaped(draft):
    axis = draft.axis()
    return f"x.reshape(*x.shape[:{axis - 1}], -1, *x.shape[{axis + 1}:])" if axis else None


STEPS = (unary, binary, binary, broadcast, outer, reduction, reduction, centred, product, product)
STEPS += (transposed, sliced, joined, padded, reshaped)


def draft_of(seed):
    draft = Draft(seed)
    steps = draft.random.choice((1, 2, 2, 3))
    while len(draft.lines) <= steps and draft.array.ndim:
        if text := draft.random.choice(STEPS)(draft):
            draft.add(text)
    return draft


class Outcome(NamedTuple):
    seed: int
    over_numpy: float
    over_unoptimized: float
    seconds: float
    searching: float
    is_right: bool
    text: str

    def __str__(self):
        ratios = f"{self.over_numpy:5.2f} of NumPy, {self.over_unoptimized:5.2f} of unoptimized"
        times = f"{self.seconds * 1e6:6.0f} us, search {self.searching:4.1f} s"
        return f"{self.seed:4} {ratios}, {times}{'' if self.is_right else ', WRONG'}: {self.text}"


def is_right(draft, result):
    wide = {name: array.astype("f8") if draft.is_float else array for name, array in draft.arrays.items()}
    wanted = draft.in_numpy(wide)()
    is_summed = any("xp.sum" in line for line in draft.lines)  # terms that cancel leave their errors behind
    scale = math.sqrt(max(each.size for each in wide.values()) / wanted.size) if is_summed else 1.0
    allowed = TOLERANCES.get(draft.dtype, 0) * max(1.0, scale, abs(wanted).max())
    return result.shape == wanted.shape and bool((abs(result - wanted) <= allowed).all())


def measure(seed):
    draft = draft_of(seed)
    et, start = draft.et, time.process_time()
    program, target = et.function(list(draft.inputs.values()), [draft.term]), et.target("cpu", threads=1)
    optimized = et.optimize(program, target, cache=False).program
    searching = time.process_time() - start
    kernels = {"ours": et.compile(optimized, target), "unoptimized": et.compile(program, target)}
    calls = {name: partial(kernel, *draft.arrays.values()) for name, kernel in kernels.items()}
    are_right = all(is_right(draft, draft.np.asarray(call())) for call in calls.values())
    seconds = race(calls | {"NumPy": draft.in_numpy(draft.arrays)}, ROUNDS, time.thread_time)
    ours = seconds["ours"]
    return Outcome(seed, ours / seconds["NumPy"], ours / seconds["unoptimized"], ours, searching, are_right, str(draft))


def summary(outcomes):
    lines = ["| Our time over that of | Geometric mean | Median | Worst | Slower |", "| --- |" + " ---: |" * 4]
    for rival, limit, ratios in (
        ("NumPy", CLIFF, [each.over_numpy for each in outcomes]),
        ("The unoptimized kernel", NOISE, [each.over_unoptimized for each in outcomes]),
    ):
        figures = (f"{figure(ratios):.2f}" for figure in (statistics.geometric_mean, statistics.median, max))
        slower = f"{sum(ratio > limit for ratio in ratios)} of {len(ratios)} above {limit}"
        lines.append(f"| {rival} | {' | '.join(figures)} | {slower} |")
    return "\n".join(lines)


def seeds(text):
    spans = ([*map(int, part.split(":"))] for part in text.split(","))
    return [seed for span in spans for seed in (range(*span) if len(span) > 1 else span)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:100", help="numbers and ranges, such as 3,10:20")
    parser.add_argument("--write", action="store_true", help="rewrite the summary in docs/results/cliffs.md")
    arguments, outcomes = parser.parse_args(), []
    confine(1)
    for seed in seeds(arguments.seeds):
        outcomes.append(measure(seed))
        print(outcomes[-1], flush=True)
    worst = sorted(outcomes, key=lambda each: -max(each.over_numpy / CLIFF, each.over_unoptimized / NOISE))
    print("", "The worst:", *worst[:5], "", summary(outcomes), sep="\n")
    if arguments.write:
        rewrite_part(PAGE, "random", f"Seeds {arguments.seeds}, on {processor()}.\n\n{summary(outcomes)}")
    return int(not all(each.is_right for each in outcomes))


if __name__ == "__main__":
    raise SystemExit(main())
