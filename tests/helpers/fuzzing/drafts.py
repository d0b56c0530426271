"""A program under construction: terms, each with its own NumPy formula, and the inputs that they are tried on."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

import eqsat_tensor as et
from fuzzing.reference import DTYPES, INTEGERS, known

# Around the vector widths and their multiples, where partial tiles arise.
LENGTHS = (1, 2, 3, 3, 4, 4, 5, 5, 7, 7, 8, 8, 9, 12, 15, 16, 17, 24, 33, 65)
LONGEST_SYMBOLIC = 35
MOST_ELEMENTS = 1500  # in an operand of a further piece
SPECIAL_SHARE = 0.04


@dataclass(frozen=True, eq=False)
class Value:
    """A term or a size. `formula(trial)` gives its `Reference`, or its int."""

    term: Any
    formula: Callable[["Trial"], Any]

    @property
    def dtype(self):
        return self.term.dtype

    @property
    def rank(self):
        return self.term.ndim

    def size(self, axis):
        return derived(self.term.shape[axis], lambda x: x.shape[axis], self)

    def sizes(self):
        return [self.size(axis) for axis in range(self.rank)]


def derived(term, formula, *operands):
    """The value of `term`, which is `formula` of the operands' references."""
    return Value(term, lambda trial: formula(*map(trial.value, operands)))


def term_of(value):
    return value.term if isinstance(value, Value) else value


ACCURATE = Value(None, lambda trial: trial.accurate)


class Trial:
    """One choice of sizes and inputs. `accurate` asks for the sums that `optimize` promises, not just legal ones."""

    def __init__(self, seed, style, accurate):
        self.seed, self.style, self.accurate = seed, style, accurate
        self._values = {}

    def value(self, value):
        if not isinstance(value, Value):
            return value
        if value not in self._values:
            with np.errstate(all="ignore"):
                self._values[value] = value.formula(self)
        return self._values[value]

    def generator(self, name):
        return np.random.default_rng(list(f"{self.seed} {self.style} {name}".encode()))


def _ordinary(generator, shape, facts):
    return generator.standard_normal(shape) + generator.choice([0, 0, 1, 3])


def _special(generator, shape, facts):
    huge, tiny = float(facts.max), float(facts.smallest_subnormal)
    specials = generator.choice([np.nan, np.inf, -np.inf, huge, -huge, 0.0, -0.0, tiny], shape)
    share = generator.choice([0, 1 / max(1, math.prod(shape)), SPECIAL_SHARE, 10 * SPECIAL_SHARE])
    return np.where(generator.random(shape) < share, specials, generator.standard_normal(shape))


def _huge(generator, shape, facts):
    """Large enough that one rounding is worth more than 1; or rows masked with the lowest number, as in attention."""
    if generator.random() < 0.5:
        return generator.standard_normal(shape) * float(facts.max) ** generator.choice([0, 0.3, 0.45])
    masked = generator.random((*shape[:-1], 1)[: len(shape)]) < 0.5
    return np.where(masked, float(facts.min), generator.standard_normal(shape))


STYLES = {"ordinary": _ordinary, "special": _special, "huge": _huge}


def _elements(generator, shape, dtype, style):
    if dtype in INTEGERS:
        most = 9 if style == "ordinary" else np.iinfo(DTYPES[dtype]).max
        return generator.integers(-most - 1, most, shape, DTYPES[dtype], endpoint=True)
    return np.asarray(STYLES[style](generator, shape, ml_dtypes.finfo(DTYPES[dtype]))).astype(DTYPES[dtype])


class Draft:
    """`values` are what later pieces may use. `random` is replaced for each piece, so that one can be left out."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice(["f32"] * 9 + ["f16", "f16", "bf16", "bf16", "f64", "i32", "i8", "i64"])
        self.inputs, self.values, self.used, self.symbols = [], [], set(), {}
        self._symbolic_share = self.random.choice([0, 0, 0, 0.3, 0.6])

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *choices):
        return self.random.choice(choices)

    def length(self, longest=LENGTHS[-1]):
        return self.random.choice([length for length in LENGTHS if length <= longest])

    def size(self, longest=LENGTHS[-1]):
        """A length, or a size that is known only at run time."""
        if longest < LONGEST_SYMBOLIC or not self.chance(self._symbolic_share):
            return self.length(longest)
        name = self.pick("m", "n")
        if name not in self.symbols:
            facts = self.pick({}, {}, {"min": 1}, {"max": LONGEST_SYMBOLIC}, {"multiple_of": 4})
            allowed = range(facts.get("min", 0), LONGEST_SYMBOLIC + 1, facts.get("multiple_of", 1))
            likely = [*allowed, *allowed[:2], *allowed[:2]]
            self.symbols[name] = Value(et.size(name, **facts), lambda trial: int(trial.generator(name).choice(likely)))
        return self.symbols[name]

    def input(self, sizes, dtype=None, elements=None):
        """A new argument. `elements(generator, shape)` draws it, in place of the trial's style."""
        name, dtype = f"x{len(self.inputs)}", dtype or self.dtype

        def formula(trial):
            generator, shape = trial.generator(name), tuple(map(trial.value, sizes))
            if elements:
                return known(elements(generator, shape), DTYPES[dtype])
            return known(_elements(generator, shape, dtype, trial.style))

        self.inputs.append(Value(et.tensor(name, [term_of(size) for size in sizes], dtype), formula))
        return self.inputs[-1]

    def weights(self, sizes, dtype):
        """A new argument, or at times a constant."""
        shape = tuple(map(term_of, sizes))
        if not all(isinstance(size, int) for size in shape) or self.chance(0.8):
            return self.input(sizes, dtype)
        array = _elements(np.random.default_rng(self.random.getrandbits(32)), shape, dtype, "ordinary")
        return derived(et.constant(array), lambda: known(array))

    def offset(self, least, most):
        """An index from `least` to `most`: a constant, an index argument, or an element of a tensor."""
        name, form = f"at{len(self.symbols)}", self.pick("constant", "constant", "argument", "element")
        if form == "constant":
            return derived(at := self.random.randint(least, most), lambda: at)
        if form == "argument":
            draw = lambda trial: int(trial.generator(name).integers(least, most + 1))  # noqa: E731
            self.symbols[name] = Value(et.index(name), draw)
            return self.symbols[name]
        table = self.input([1], "i64", lambda generator, shape: generator.integers(least, most + 1, shape))
        return derived(et.ceildiv(table.term[0], 1), lambda table: int(table.written[0]), table)

    def operand(self, ranks=(1, 2, 3, 4), floats=False, like=None):
        """An earlier value, most often the last one; or a new input if none fits."""
        fitting = [
            value
            for value in self.values
            if value.rank in ranks
            and not (floats and value.dtype in INTEGERS)
            and (like is None or value.term.type == like.term.type)
            and math.prod(n if isinstance(n, int) else LONGEST_SYMBOLIC for n in value.term.shape) <= MOST_ELEMENTS
        ]
        if like is not None and (not fitting or self.chance(0.5)):
            return self.input(like.sizes(), like.dtype)
        if not fitting:
            rank = self.random.choice([*ranks, *(rank for rank in ranks if rank == 2)])
            sizes = [self.size() for _ in range(min(rank, 2))] + [self.length(5) for _ in range(rank - 2)]
            self.random.shuffle(sizes)
            self.values.append(self.input(sizes, "f32" if floats and self.dtype in INTEGERS else None))
            fitting = self.values[-1:]
        chosen = fitting[-1] if self.chance(0.6) else self.random.choice(fitting)
        self.used.add(chosen)
        return chosen

    def filler(self, dtype):
        return self.pick(0, 0, 1, -7) if dtype in INTEGERS else self.pick(0.0, 0.0, -0.0, 1.5, -math.inf, math.nan)
