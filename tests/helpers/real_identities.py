"""Fuzzing the laws over the reals: pairs of random expressions that agree on ordinary inputs, and so tempt the prover.

A pair is found by evaluating many expressions on positive numbers, or by applying a schoolbook law without its side
conditions. The interpreter then tries it on zeros, negative numbers, -inf and empty axes.
"""

import itertools
import random
from collections import defaultdict

import numpy as np

import eqsat_tensor as et
from eqsat_tensor.programs.rule import Statement
from eqsat_tensor.prove.refinement import Method, attempt

m, n = et.size("m"), et.size("n")
INPUTS = {"x": (m, n), "y": (m, n), "r": (m,), "c": (n,), "s": ()}
LEAVES = [*"xxxyyrcs", "masked", "masked", "causal", 0.0, 1.0, 2.0, -1.0, 0.5, -np.inf]
REDUCTIONS = ["sum1", "sum1", "sum0", "max1", "max1", "max0", "min1"]
UNARY = ["exp", "exp", "log", "sqrt", "neg", "abs", "tanh", "relu", *REDUCTIONS]
BINARY = ["add", "sub", "mul", "div", "add", "sub", "mul", "div", "max", "min", "if"]
POOLS = ([-1.0, 0.0, 1.0], [-2.0, -0.5, 0.0, 0.5, 1.0, 3.0])
# In these, "a", "b" and "d" are any expressions, and "R" and "Q" any reductions.
LAWS = [
    (("R", ("mul", "a", "b")), ("mul", ("R", "a"), "b")),
    (("R", ("div", "a", "b")), ("div", ("R", "a"), "b")),
    (("R", ("add", "a", "b")), ("add", ("R", "a"), ("R", "b"))),
    (("R", ("sub", "a", "b")), ("sub", ("R", "a"), "b")),
    (("R", ("Q", "a")), ("Q", ("R", "a"))),
    (("R", ("exp", "a")), ("exp", ("R", "a"))),
    (("R", ("div", "a", ("R", "a"))), ("div", ("R", "a"), ("R", "a"))),
    (("R", ("exp", ("sub", "a", "b"))), ("div", ("R", ("exp", "a")), ("exp", "b"))),
    (("R", ("if", "a", "b")), ("if", "a", ("R", "b"))),
    (("exp", ("add", "a", "b")), ("mul", ("exp", "a"), ("exp", "b"))),
    (("log", ("mul", "a", "b")), ("add", ("log", "a"), ("log", "b"))),
    (("log", ("div", "a", "b")), ("sub", ("log", "a"), ("log", "b"))),
    (("sqrt", ("mul", "a", "b")), ("mul", ("sqrt", "a"), ("sqrt", "b"))),
    (("mul", "a", ("add", "b", "d")), ("add", ("mul", "a", "b"), ("mul", "a", "d"))),
    (("div", ("div", "a", "b"), "d"), ("div", "a", ("mul", "b", "d"))),
    (("mul", "d", ("max", "a", "b")), ("max", ("mul", "a", "d"), ("mul", "b", "d"))),
    (("div", ("mul", "a", "b"), "b"), "a"),
    (("sub", ("add", "a", "b"), "b"), "a"),
    (("div", 1.0, ("div", 1.0, "a")), "a"),
    (("exp", ("log", "a")), "a"),
    (("log", ("exp", "a")), "a"),
    (("mul", ("sqrt", "a"), ("sqrt", "a")), "a"),
    (("max", "a", ("R", "a")), ("R", "a")),
]


class Unreliable(Exception):
    """Rounding may have decided the result."""


def _apply(lib, name, a, b=None):
    """`lib` is NumPy or this package. A zero divisor is made positive, since over the reals it has no sign."""
    if name in REDUCTIONS:
        start = {} if lib is et else {"initial": {"sum": 0.0, "max": -np.inf, "min": np.inf}[name[:3]]}
        return getattr(lib, name[:3])(a, int(name[3]), keepdims=True, **start)
    return {
        "add": lambda: a + b,
        "sub": lambda: a - b,
        "mul": lambda: a * b,
        "div": lambda: a / (b + 0.0),
        "neg": lambda: -a,
        "max": lambda: lib.maximum(a, b),
        "min": lambda: lib.minimum(a, b),
        "relu": lambda: lib.maximum(a, 0.0),
        "if": lambda: lib.where(a > 0.25, b, 0.0),
    }.get(name, lambda: getattr(lib, name)(a))()


def compute(lib, tree, inputs):
    """Every value has two axes. Each has its full length, or 1 if the value is the same all along it."""
    shape = inputs["x"].shape
    if isinstance(tree, tuple):
        operands = [compute(lib, each, inputs) for each in tree[1:]]
        if tree[0] in REDUCTIONS:
            axis, own = int(tree[0][3]), operands[0].shape
            operands = [lib.broadcast_to(operands[0], (*own[:axis], shape[axis], *own[axis + 1 :]))]
        value = _apply(lib, tree[0], *operands)
        if lib is np:
            size = np.abs(value[np.isfinite(value) & (value != 0)])
            if ((size < 1e-7) | (size > 1e7) | ((np.abs(size - 0.25) < 1e-9) & (size != 0.25))).any():
                raise Unreliable
    elif tree == "causal":
        rows, columns = (lib.arange(size) for size in shape)
        value = lib.where(columns <= rows[:, None], inputs["y"], -np.inf)
    elif isinstance(tree, float):
        value = lib.full((1, 1), tree, "float64")
    else:
        value = inputs[tree][:, None] if tree == "r" else inputs[tree]
    return lib.broadcast_to(value, (1,) * (2 - value.ndim) + value.shape)


def random_tree(draw, depth):
    if depth == 0 or draw.random() < 0.15:
        return draw.choice(LEAVES)
    name = draw.choice(UNARY + BINARY)
    return (name, *(random_tree(draw, depth - 1) for _ in range(1 + (name in BINARY))))


def _filled(tree, values):
    return tuple(_filled(each, values) for each in tree) if isinstance(tree, tuple) else values.get(tree, tree)


def by_law(draw):
    values = {name: random_tree(draw, draw.randrange(3)) for name in "abd"}
    values |= {name: draw.choice(REDUCTIONS) for name in "RQ"}
    sides = _filled(draw.choice(LAWS), values)
    for _ in range(draw.randrange(3)):
        name, other = draw.choice(UNARY + BINARY), random_tree(draw, 1)
        sides = [(name, side, *[other] * (name in BINARY)) for side in sides]
    return tuple(sides)


def arrays(draw, rows, columns, pool):
    shapes = {name: tuple(rows if size is m else columns for size in shape) for name, shape in INPUTS.items()}
    found = {name: np.asarray(draw.choice(pool, shape)) for name, shape in shapes.items()}
    holes = draw.random((rows, columns)) < draw.choice([0.0, 0.5, 1.0]) * (min(pool) < 0)
    return found | {"masked": np.where(holes, -np.inf, draw.choice(pool, holes.shape))}


def _value(tree, inputs):
    try:
        with np.errstate(all="ignore", over="raise", under="raise"):
            return compute(np, tree, inputs)
    except (Unreliable, FloatingPointError):
        return None


def by_collision(draw, count):
    """Different expressions with one value on positive inputs."""
    numbers = np.random.default_rng(draw.getrandbits(32))
    inputs, alike = arrays(numbers, 2, 3, numbers.uniform(0.3, 2.0, 100)), defaultdict(dict)
    for tree in (random_tree(draw, draw.choice([2, 3, 3])) for _ in range(count)):
        if (value := _value(tree, inputs)) is not None:
            alike[np.nan_to_num(np.broadcast_to(value, (2, 3)).round(9) + 0.0, nan=12345.0).tobytes()][tree] = None
    return [tuple(draw.sample(list(trees), 2)) for trees in alike.values() for _ in range(min(len(trees) - 1, 4))]


def pairs(seed, count):
    draw = random.Random(seed)
    collisions = by_collision(draw, 12 * count)
    chosen = draw.sample(collisions, min(len(collisions), count // 2))
    return chosen + [by_law(draw) for _ in range(count - len(chosen))]


def judge(pair, seed=0):
    """Whether the prover proves the pair, and inputs on which the interpreter finds it to differ, if any."""
    inputs = {name: et.tensor(name, shape, "f64") for name, shape in {**INPUTS, "masked": (m, n)}.items()}
    terms = [compute(et, tree, inputs) for tree in pair]
    shape = [b if isinstance(a, int) else a for a, b in zip(terms[0].shape, terms[1].shape)]
    terms = [et.broadcast_to(term, shape) for term in terms]
    statement = Statement(*terms, over="reals", masked=(inputs["masked"],))
    proved = not attempt(statement, Method()).obstacle
    programs = [et.Program("side", tuple(inputs.values()), (term,)) for term in terms]
    draw = np.random.default_rng(seed)
    for rows, columns, pool in itertools.product((0, 1, 2, 3), (0, 1, 2, 3), POOLS):
        given = arrays(draw, rows, columns, pool)
        if all(_value(tree, given) is not None for tree in pair):
            left, right = (et.evaluate(program, *map(given.get, inputs)) for program in programs)
            if not np.allclose(left, right, rtol=1e-6, atol=1e-6, equal_nan=True):
                return proved, given
    return proved, None
