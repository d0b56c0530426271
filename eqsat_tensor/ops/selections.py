"""Recognises the bodies that keep the best element of a reduction and what goes with it, as an argmax does.

Front ends spell these in many ways, which differ on ties and on NaN. So no spelling is matched. The body is simplified
for each way in which the new element can compare with the best so far, and what is left says what it does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, remake, walk
from eqsat_tensor.ir.types import FLOAT_BITS, numpy_dtype
from eqsat_tensor.ir.values import Array
from eqsat_tensor.ops.body import COMBINERS, Body, element
from eqsat_tensor.ops.leaves import CONSTANT, scalar
from eqsat_tensor.ops.scalar_functions import compute
from eqsat_tensor.ops.scalars import ARITH

FIRST, LAST = "first", "last"
_COMPARISONS = ("cmpf", "cmpi")
_EXTREMES = frozenset(name for name in COMBINERS if name.startswith(("max", "min")))


class Kept(NamedTuple):
    """One result. It becomes `value` at an element that beats the best so far.

    Of equally good elements it keeps the `FIRST`, the `LAST`, or their values joined by the combiner that `ties` names.
    """

    value: Term
    ties: str
    takes_nan: bool


class SelectionBody(NamedTuple):
    """The result number `leader` holds the best `key` so far. Once that is NaN, nothing changes any more.

    `extreme` is the combiner that gives the better of two keys.
    """

    leader: int
    extreme: str
    results: tuple[Kept, ...]

    @property
    def key(self) -> Term:
        return self.results[self.leader].value


@lru_cache(maxsize=1 << 10)
def selection_of(body: Body) -> SelectionBody | None:
    first = len(body.dtypes) - len(body.results)
    with inside(ROOT):
        accumulators = [element(number, body.dtypes[number]) for number in range(first, len(body.dtypes))]
        for step in () if body.can_fault else body.operations:
            for key, best in (step.args, step.args[::-1]) if step.attrs.name in _COMPARISONS else ():
                if best in accumulators and key.dtype != "i1" and _is_fresh(key, accumulators):
                    for largest in (True, False):
                        if found := _Order(key, best, _extreme(step, largest)).selection(body, accumulators):
                            return found
    return None


def _is_fresh(value: Term, accumulators: Sequence[Term]) -> bool:
    return not any(step in accumulators for step in walk([value]))


def _extreme(comparison: Term, largest: bool) -> str:
    suffix = "imumf" if comparison.attrs.name == "cmpf" else "ui" if comparison.attrs.option[0] == "u" else "si"
    return ("max" if largest else "min") + suffix


def _truth(term: Term) -> bool | None:
    return bool(term.attrs.value.array) if term.op is CONSTANT and term.dtype == "i1" else None


def _without_constants(step: Term, args: list[Term]) -> Term:
    """A step on new operands, without a choice or a boolean operand that is settled."""
    name = step.attrs.name
    if name == "select" and _truth(args[0]) is not None:
        return args[1 if _truth(args[0]) else 2]
    for known, other in (args, args[::-1]) if name in ("andi", "ori", "xori") else ():
        if _truth(known) is (name == "andi"):
            return other
        if _truth(known) is not None and name != "xori":
            return known
        if _truth(known) and _truth(other) is not None:
            return scalar(not _truth(other), "i1")
    return remake(step, args)


class _Order(NamedTuple):
    """A guess at what a body compares: the new element's `key` with the accumulator `best`."""

    key: Term
    best: Term
    extreme: str

    def selection(self, body: Body, accumulators: list[Term]) -> SelectionBody | None:
        good, bad = (2, 1) if self.extreme.startswith("max") else (1, 2)
        leader, values = accumulators.index(self.best), self._results(body, good, bad)
        if values[leader] is not self.key or not all(_is_fresh(value, accumulators) for value in values):
            return None
        unchanged: list[tuple[float, float]] = [(bad, good)]
        at_nan = accumulators
        if self.key.dtype in FLOAT_BITS:
            unchanged += [(good, math.nan), (math.nan, math.nan)]
            at_nan = self._results(body, math.nan, good)
        if any(self._results(body, *case) != accumulators for case in unchanged):
            return None
        results = []
        for old, value, tied, after_nan in zip(accumulators, values, self._results(body, good, good), at_nan):
            ties, takes_nan = _tie_rule(tied, old, value), after_nan is value
            if ties is None or not (after_nan is old or (takes_nan and at_nan[leader] is self.key)):
                return None
            is_plain = value is self.key and old is self.best and value.dtype not in FLOAT_BITS and ties == LAST
            results.append(Kept(value, FIRST if is_plain else ties, takes_nan))
        return SelectionBody(leader, self.extreme, tuple(results))

    def _results(self, body: Body, key: float, best: float) -> list[Term]:
        """The body's results wherever the key and the best so far compare as these two numbers do."""
        numbers = {self.key: key, self.best: best}
        left: dict[Term, Term] = {}
        for step in body.steps:
            if step.op is not ARITH or step is self.key:
                left[step] = step
            else:
                left[step] = _without_constants(step, [left[arg] for arg in step.args])
                if left[step].op is ARITH and all(arg in numbers for arg in left[step].args):
                    left[step] = self._decided(left[step], numbers)
        return [left[result] for result in body.results]

    def _decided(self, step: Term, numbers: dict[Term, float]) -> Term:
        name, (key, best) = step.attrs.name, numbers.values()
        if name not in (*_COMPARISONS, *_EXTREMES) or _signedness(step) not in ("", self.extreme[-2]):
            return step
        outcome = _on_numbers(step, numbers)
        if name in _COMPARISONS:
            return scalar(bool(outcome), "i1")
        if step.args[0] is step.args[1] or (key == best and step.dtype in FLOAT_BITS):  # zeros have signs
            return step
        return self.best if outcome == best or (math.isnan(outcome) and math.isnan(best)) else self.key


def _signedness(step: Term) -> str:
    """`s` or `u` for a comparison or an extreme that orders integers, and else nothing."""
    name, predicate = step.attrs
    if name == "cmpi":
        return "" if predicate in ("eq", "ne") else str(predicate[0])
    return str(name[-2]) if name.endswith(("si", "ui")) else ""


def _on_numbers(step: Term, numbers: dict[Term, float]) -> float:
    with np.errstate(all="ignore"):
        operands = (Array(np.asarray(numbers[arg], numpy_dtype(arg.dtype))) for arg in step.args)
        return float(compute(step.attrs, *operands).data)


def _tie_rule(result: Term, old: Term, value: Term) -> str | None:
    if result in (old, value):
        return FIRST if result is old else LAST
    if result.op is not ARITH or set(result.args[-2:]) != {old, value} or old.dtype == "i1":
        return None
    if result.attrs.name in _EXTREMES:
        return str(result.attrs.name)
    test = result.args[0]
    if result.attrs.name != "select" or test.op is not ARITH or set(test.args) != {old, value}:
        return None
    if test.attrs.name != "cmpi" or not _signedness(test):
        return None
    takes_less = _on_numbers(test, dict(zip(result.args[1:], (1, 2))))
    return f"{'min' if takes_less else 'max'}{_signedness(test)}i"
