"""Running both sides of a statement in the interpreter, in search of inputs on which they differ."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eqsat_tensor.errors import Error, UndefinedBehaviorError, UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom
from eqsat_tensor.ir.interpreter import Interpreter
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, make, walk
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, STATE, Scalar, numpy_dtype
from eqsat_tensor.ir.values import Array, NDArray
from eqsat_tensor.ops.leaves import INPUT, TRUTH, Expression, constant
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.ops.transfers import Transfer
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import REALS, Lemma, Statement
from eqsat_tensor.prove import examples, guards, tolerance
from eqsat_tensor.prove.leads import Lead
from eqsat_tensor.prove.simple_lemmas import same_bits, special_values
from eqsat_tensor.prove.store import lemma_holds

_STEP = 2000  # one step of the interpreter takes about as long as this many elements
_MOST_WORK = 400_000_000
_LARGEST_INPUT = 1 << 24
_UNDEFINED = "is undefined: "
_TAME = 1e3  # beyond this, rounding alone can make a large difference
_STYLES = ("counting", "small", "negative", "wide", "special")
_UNIFORM = tuple(f"special {number}" for number in range(9))  # one special value everywhere
_MASKED_SHARES = {"all masked": 1.0, "most masked": 0.7, "half masked": 0.5, "some masked": 0.3}


@dataclass(frozen=True, eq=False)
class Counterexample(Mapping[str, Any]):
    """Maps the name of each size and input to its value.

    `left` and `right` list each side's results, memrefs' contents last; `right` is empty if that side is undefined.
    `statement` is what was run, with any holes filled in.
    """

    sizes: dict[str, int]
    inputs: dict[str, NDArray]
    left: list[Array]
    right: list[Array]
    difference: str
    statement: Statement

    def __getitem__(self, name: str) -> Any:
        return self.inputs[name] if name in self.inputs else self.sizes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.sizes, *self.inputs]))

    def __len__(self) -> int:
        return len(self.sizes.keys() | self.inputs.keys())

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, sides: tuple[str, str] = ("left", "right")) -> str:
        lines = [", ".join(f"{name} = {value}" for name, value in self.sizes.items())] * bool(self.sizes)
        lines += [_shown(f"{name} = ", Array(array)) for name, array in self.inputs.items()]
        for side, results in zip(sides, (self.left, self.right)):
            lines += [_shown(f"{side} gives ", result) for result in results]
        return "\n".join([*lines, self.summary(sides)])

    def summary(self, sides: tuple[str, str]) -> str:
        return f"{sides[1]} {self.difference}" if self.difference.startswith(_UNDEFINED) else self.difference

    def with_zeros(self, arguments: Iterable[Term]) -> Counterexample:
        """With a value for each argument that neither side uses, so that it holds a whole call."""
        sizes, inputs = dict(self.sizes), dict(self.inputs)
        for term in arguments:
            values = {a: sizes.setdefault(a.key, _least(a)) for v in term.symbolic for a in sorted(v.leaves, key=repr)}
            if term.op is INPUT and term.attrs.name not in inputs and term.dtype in BITS:
                inputs[term.attrs.name] = np.zeros([number(n, values) for n in term.shape], numpy_dtype(term.dtype))
        return replace(self, sizes=sizes, inputs=inputs)


def _by_name(values: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Different variables may have one name; the later ones get primes."""
    found: dict[str, Any] = {}
    for name, value in values:
        while name in found:
            name += "'"
        found[name] = value
    return found


def _least(symbol: Atom) -> int:
    nearest = int(min(max(0, symbol.low), symbol.high))
    return nearest + -nearest % symbol.divisor


def _shown(label: str, value: Array) -> str:
    if not value.data.size:
        return f"{label}[] of shape {list(value.data.shape)}"
    form: Any = {"all": str}
    shown = value.data if value.poison is None else np.where(value.poison, "?", value.data.astype(str))
    return label + np.array2string(np.asarray(shown), 110, None, None, ", ", label, formatter=form, threshold=64)


class _Exhausted(Exception):
    pass


class _Metered(Interpreter):
    def __init__(self, values: dict[Term, Any], sizes: dict[Atom, int], trials: Trials) -> None:
        super().__init__(values, sizes)
        self.trials = trials

    def _step(self, term: Term) -> Any:
        work = _STEP
        if term.op is STRUCTURED:
            lengths = [max(0, self.number(size)) for size in extents(term)]
            serial = math.prod(lengths[loop] for loop in term.attrs.maps.reductions)
            work += (math.prod(lengths) // 8 + serial * _STEP // 8) * len(term.attrs.body.steps)
        elif term.kind in ("tensor", "vector") and term.op.name not in ("get", "if"):
            work += abs(math.prod(map(self.number, term.shape))) // 8
        self.trials.work += work
        if self.trials.work > self.trials.allowed:
            raise _Exhausted
        if isinstance(term.attrs, Transfer):
            self._check_vectors(term)
        return super()._step(term)

    def _check_vectors(self, transfer: Term) -> None:
        """In a program, a vector's shape is settled by its type. In a pattern it is symbolic, and may not fit."""
        vectors = [self.values[arg].data.shape for arg in transfer.args if arg.kind == "vector"]
        shapes = [transfer.attrs.shape] * ("write" in transfer.op.name) + [transfer.attrs.mask_shape]
        fits = all(found == tuple(map(self.number, shape)) for found, shape in zip(vectors, shapes))
        if not fits or any(self.number(size) < 0 for size in transfer.attrs.shape):
            raise UndefinedBehaviorError(f"the vector or the mask of a {transfer.op} does not have its shape")


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    elif type(value) is tuple:
        for item in value:
            yield from _arrays(item)


def _data(shape: tuple[int, ...], dtype: str, style: str, draw: np.random.Generator, start: int) -> NDArray:
    """All styles but special and wide give small whole numbers, on which float sums are exact."""
    if dtype == "i1":
        return np.asarray(draw.random(shape) < 0.6)
    if style.startswith("special"):
        pool = special_values(dtype)
        return np.asarray(draw.choice(pool if style == "special" else [pool[int(style[-1]) % len(pool)]], shape))
    if style == "counting":
        values: Any = (np.arange(math.prod(shape)).reshape(shape) + start) % 23 + 1
    elif style == "wide":
        values = draw.standard_normal(shape) * (10.0 if dtype in FLOAT_BITS else 2.0 ** (BITS[dtype] - 4))
    else:
        values = draw.integers(-4, 5 if style != "negative" else 0, shape)
    return np.asarray(values).astype(numpy_dtype(dtype))


class Trials:
    """`count` is how many inputs both sides have agreed on so far, and `obstacle` why no more can be tried."""

    def __init__(self, statement: Statement, effort: float = 1.0) -> None:
        self.statement, self._tolerances = statement, tolerance.tolerances(statement)
        self.count, self.work, self.allowed, self.obstacle = 0, 0, _MOST_WORK * effort, ""
        self.largest = 0
        self._draw = np.random.default_rng(0)
        self._tried: set[Any] = set()
        self._events: set[str] = set()  # the floating-point exceptions of the current trial
        try:
            self._variants = list({(v := examples.filled(statement, f)).fingerprint: v for f in (False, True)}.values())
        except Error as error:
            self._variants, self.obstacle = [], error.message

    def tested(self) -> str:
        sizes = f", with sizes up to {self.largest}" * bool(self.largest)
        done = f"the interpreter found no difference on {self.count} inputs{sizes}"
        if self.count:
            return done
        return f"nothing was tested: {self.obstacle or 'no input was found on which it is defined'}"

    def random_leads(self, count: int = 200) -> Iterator[Lead]:
        """Sizes drawn blindly, which grow; most fail a strict guard."""
        symbols = self.statement.symbols
        for turn in range(count if symbols else 1):
            sizes = {}
            for atom in symbols:
                low = max(atom.low, min(-1.0, atom.high - 8))
                value = int(low) + int(self._draw.integers(0, 4 + turn // 10)) * atom.divisor
                sizes[atom] = int(min(value + -value % atom.divisor, atom.high))
            yield Lead(sizes)

    def search(self, leads: Iterable[Lead], most: int = 40) -> Counterexample | None:
        """Stops after `most` choices of sizes at which the left side is defined."""
        for lead in leads:
            key = (frozenset(lead.sizes.items()), *((*where, value.tobytes()) for *where, value in lead.elements))
            if self.obstacle or not most:
                break
            if key in self._tried or any(atom not in lead.sizes for atom in self.statement.symbols):
                continue
            self._tried.add(key)
            before, rounds = self.count, 1 if self.statement.symbols or lead.elements else 4
            styles = [*_STYLES[:-1], *_UNIFORM * (not before), _STYLES[-1], *_STYLES * (rounds - 1)]
            styles += list(_MASKED_SHARES) * bool(self.statement.masked)
            for style, variant in itertools.product(styles, self._variants):
                if (found := self._attempt(variant, lead, style)) is not None:
                    return found
            most -= self.count > before
        return None

    def _attempt(self, statement: Statement, lead: Lead, style: str) -> Counterexample | None:
        if style.startswith("special") and statement.over == REALS:
            return None
        try:
            with np.errstate(all="ignore"):
                inputs = self._inputs(statement, lead, style)
            self._events.clear()
            with np.errstate(all="call", call=lambda event, _: self._events.add(event)):
                return None if inputs is None else self._compare(statement, lead.sizes, inputs)
        except UndefinedBehaviorError:
            return None
        except UnsupportedError as error:
            self.obstacle = error.message
        except _Exhausted:
            self.obstacle = "the programs are too long to run in the interpreter"
        return None

    def _inputs(self, statement: Statement, lead: Lead, style: str) -> dict[Term, NDArray] | None:
        sizes, inputs = lead.sizes, dict[Term, NDArray]()
        if any(not atom.low <= value <= atom.high or value % atom.divisor for atom, value in sizes.items()):
            return None
        about_values = any(atom.kind != "symbol" for atom in ix.leaves(statement.when))
        if not about_values and not number(statement.when, sizes):
            return None
        guard = make(TRUTH, (), Expression(statement.when), scope=ROOT)
        in_lemmas = set(walk(side for lemma in statement.lemmas for side in lemma if side is not None))
        start = 0
        for term in walk([statement.lhs, statement.rhs, guard, *sorted(in_lemmas, key=lambda term: term.digest)]):
            if term.op is INPUT and term.type != STATE:
                if term.kind == "tuple":
                    raise UnsupportedError(f"an input of type {term.type} cannot be made up")
                if term.hidden:
                    raise UnsupportedError(f"the shape of {term.attrs.name} depends on another input's value")
                shape = tuple(number(size, sizes) for size in term.shape)
                if min(shape, default=0) < 0 or math.prod(max(1, size) for size in shape) > _LARGEST_INPUT:
                    return None
                numpy_dtype(term.dtype)
                inputs[term] = _data(shape, term.dtype, style, self._draw, start) * (term not in in_lemmas)
                inputs[term], start = np.array(inputs[term], numpy_dtype(term.dtype)), start + inputs[term].size
                if style in _MASKED_SHARES and term in statement.masked:
                    inputs[term][self._draw.random(shape) < _MASKED_SHARES[style]] = -np.inf
        rigid = not self._tolerances.whole
        for term, place, value in lead.elements:
            tame = rigid or term.dtype not in FLOAT_BITS or abs(float(value)) < _TAME
            if tame and term in inputs and all(0 <= at < size for at, size in zip(place, inputs[term].shape)):
                inputs[term][place] = value
        tested = [each for each in statement.guards if number(each.applies, sizes)]
        if not guards.satisfy(tested, inputs, lambda test: self._run(test, sizes, inputs)[0].data, self._draw):
            return None
        if about_values and not self._run(guard, sizes, inputs)[0].data:
            return None
        known = Rebuilder(terms={t: constant(v.copy(), Scalar(t.dtype)) for t, v in inputs.items() if t in in_lemmas})
        lemmas = [Lemma(known(lhs), None if rhs is None else known(rhs)) for lhs, rhs in statement.lemmas]
        return inputs if all(lemma_holds(lemma, True) for lemma in lemmas) else None

    def _run(self, side: Term, sizes: dict[Atom, int], inputs: dict[Term, NDArray]) -> list[Array]:
        values: dict[Term, Any] = {t: Array(np.array(v) if t.kind == "memref" else v) for t, v in inputs.items()}
        values |= {term: None for term in walk([side]) if term.op is INPUT and term.type == STATE}
        results = list(_arrays(_Metered(values, sizes, self).run(side)))
        return results + [values[term] for term in inputs if term.kind == "memref"]

    def _compare(self, statement: Statement, sizes: dict[Atom, int], inputs: dict[Term, NDArray]) -> Any:
        left = self._run(statement.lhs, sizes, inputs)
        try:
            right = self._run(statement.rhs, sizes, inputs)
            differences = (self._difference(n, *pair, len(left) > 1) for n, pair in enumerate(zip(left, right)))
            difference = next(filter(None, differences), "")
        except UndefinedBehaviorError as error:
            right, difference = [], f"{_UNDEFINED}{error.message}"
        if not difference:
            self.count += 1
            self.largest = max(self.largest, *map(abs, sizes.values()), 0)
            return None
        named = _by_name((atom.key, sizes[atom]) for atom in sorted(sizes, key=lambda atom: (atom.key, atom.digest)))
        arrays = _by_name((term.attrs.name, array) for term, array in inputs.items())
        return Counterexample(named, dict(sorted(arrays.items())), left, right, difference, statement)

    def _difference(self, which: int, a: Array, b: Array, several: bool) -> str:
        result = f" of result {which}" * several
        if a.data.shape != b.data.shape:
            return f"the shapes{result} differ: {list(a.data.shape)} and {list(b.data.shape)}"
        same = same_bits(a.data, b.data)
        if (slack := self._tolerances.of(which)) and a.data.dtype.kind not in "biu":
            same = tolerance.close(a.data, b.data, slack, set(self._events))
        same = np.where(a.undefined, b.undefined | self.statement.fills, same & ~b.undefined)
        if same.all():
            return ""
        at = tuple(map(int, np.argwhere(~same)[0]))
        x, y = ("undefined" if side.undefined[at] else side.data[at] for side in (a, b))
        return f"{f'element {list(at)}' if at else 'the value'}{result} differs: {x!s} and {y!s}"
