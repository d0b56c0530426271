"""Sizes and elements that z3 suggests for testing a claim that it could not prove. The interpreter judges them."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import z3

from eqsat_tensor.ir.index import Atom
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, numpy_dtype
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import Expr
from eqsat_tensor.logic.values import Tensor
from eqsat_tensor.prove.solver import Budget, OutOfBudget, Solver
from eqsat_tensor.prove.world import ProofWorld

_BOUNDS = (1, 2, 4, 8, 40, 2000, 2_000_000)
_RANDOM_SIZES = 24
_BUDGET = Budget(query=300_000, total=6_000_000, queries=200, formulas=10**7)


class Lead(NamedTuple):
    """`elements` are (input, place, value)."""

    sizes: dict[Atom, int]
    elements: tuple[tuple[Term, tuple[int, ...], Any], ...] = ()


def scalar_value(value: Any, dtype: str) -> Any:
    """A value of a z3 model as a NumPy scalar."""
    if z3.is_bool(value):
        return np.bool_(z3.is_true(value))
    if z3.is_int(value):
        return np.int64(max(-(2**63), min(value.as_long(), 2**63 - 1)))
    if z3.is_real(value):
        exact = value if z3.is_rational_value(value) else value.approx(10)
        return np.asarray(float(exact.as_fraction())).astype(numpy_dtype(dtype))[()]
    if dtype in FLOAT_BITS and value.isNaN():
        return numpy_dtype(dtype).type(np.nan)
    bits = z3.simplify(z3.fpToIEEEBV(value, value.ctx)) if dtype in FLOAT_BITS else value
    return np.asarray(bits.as_long(), f"u{BITS[dtype] // 8}").view(numpy_dtype(dtype))[()]


class _Finder:
    def __init__(self, world: ProofWorld) -> None:
        self.world, self.solver = world, Solver(_BUDGET, reals=world.reals)
        self.solver.axioms = world.solver.axioms
        self.sources = {
            value.element.args[0] if value.shape else value.element: term
            for term, value in world.inputs.items()
            if isinstance(value, Tensor) and term.dtype in BITS and term.kind != "memref"
        }

    def within(self, bound: int) -> Expr:
        """No size is further than `bound` multiples from the nearest to zero that its facts allow."""
        limits = []
        for atom, value in self.world.symbols.items():
            centre = int(min(max(0, atom.low), atom.high))
            limits += [value >= centre - bound * atom.divisor, value <= centre + bound * atom.divisor]
        return ex.all_of(limits)

    def lead(self, query: Expr, precise: bool) -> Lead | None:
        symbols = self.world.symbols
        reads = [
            part
            for part in (ex.parts([query], lambda part: not ex.is_binder(part)) if precise else ())
            if (part.args[0] if part.kind == "at" else part) in self.sources and not isinstance(part.sort, tuple)
        ]
        wanted = [*symbols.values(), *(item for read in reads for item in (read, *read.args[1:]))]
        answer, found = self.solver.solve(query, wanted, precise, exact=True)
        if answer != "sat":
            return None
        values = iter(found)
        sizes = {atom: next(values).as_long() for atom in symbols}
        elements = []
        for read in reads:
            term = self.sources[(read.args or (read,))[0]]
            value = scalar_value(next(values), term.dtype)
            elements.append((term, tuple(next(values).as_long() for _ in read.args[1:]), value))
        return Lead(sizes, tuple(elements))

    def smallest(self, query: Expr, precise: bool) -> Iterator[Lead]:
        for bound in _BOUNDS if self.world.symbols else _BOUNDS[:1]:
            if self.solver.check(query & self.within(bound)) != "unsat":
                found = self.lead(query & self.within(bound), precise)
                if found is not None:
                    yield found
                if found is not None or self.solver.gave_up:
                    return

    def leads(self) -> Iterator[Lead]:
        failures = list(dict.fromkeys(self.world.solver.failures))
        for query in dict.fromkeys(failures[-2:][::-1] + failures[:1]):
            yield from self.smallest(query, False)
        draw, facts, symbols = random.Random(0), ex.all_of(self.world.facts), list(self.world.symbols.values())
        for turn in range(_RANDOM_SIZES if symbols else 0):
            bound = 3 + turn // 3
            wishes = [value >= draw.randint(1, bound - 1) for value in draw.sample(symbols, len(symbols))]
            wishes[::2] = [ex.same(wish.args[0], ex.ZERO) if wish.kind == "ge" else wish for wish in wishes[::2]]
            while (found := self.lead(ex.all_of([facts, self.within(3 * bound), *wishes]), False)) is None and wishes:
                wishes = wishes[: len(wishes) // 2]
            if found is not None:
                yield found

    def rare_values(self) -> Iterator[Lead]:
        failures = list(dict.fromkeys(self.world.solver.failures))
        for query in dict.fromkeys(failures[-1:] + failures[:1]):
            if self.solver.has_arithmetic(query):
                yield from self.smallest(query, True)


def find(world: ProofWorld) -> Iterator[Lead]:
    """From the goals that did not follow, smallest first, and then at random where the left side is defined."""
    finder = _Finder(world)
    with contextlib.suppress(OutOfBudget, RecursionError):
        if world.solver.thorough:
            finder.solver.budget = world.solver.budget._replace(formulas=_BUDGET.formulas)
            yield from finder.rare_values()
        else:
            yield from finder.leads()
