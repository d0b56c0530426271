"""Prices a schedule space under a model that sees only whole schedules.

There are too many to ask about. So each kernel gets a local search: it starts from the schedule that the target's own
model prefers, and tries other e-nodes in one class at a time, always from the best schedule that has some left to try.
An e-node costs what the best schedule with it did, and has no price if none had it.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from eqsat_tensor.builders.weights import weight
from eqsat_tensor.egraph.schedules.members import Member
from eqsat_tensor.errors import ShapeError, TargetError
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import is_static, numpy_dtype
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.programs.program import Program, as_program
from eqsat_tensor.search.kernels import Terms, inline
from eqsat_tensor.search.schedule_models import BoundScheduleModel

Choice: TypeAlias = dict[int, Member]
Build: TypeAlias = Callable[[int, Callable[[int], Member], dict[Any, Term]], Term]
_TIE = 1e-12  # of a kernel's cost, so that an extractor does not mix two schedules that cost the same
_TRIES = 4  # for each candidate; some choices cannot be built, or spell a schedule that was seen


class WholePrices:
    """`guide` has the excess of each e-node under the target's own model, which orders what is tried."""

    def __init__(
        self,
        terms: Terms,
        model: BoundScheduleModel,
        guide: Mapping[tuple[int, Member], float],
        build: Build,
        reasons: dict[int, str],
    ) -> None:
        self.terms, self.model, self._build, self.reasons = terms, model, build, reasons
        self.pruned = 0
        self._options: dict[int, list[Member]] = defaultdict(list)
        for eclass, member in sorted(guide, key=guide.__getitem__):
            self._options[eclass].append(member)
        self._costs: dict[int, dict[Member, float]] = defaultdict(dict)
        self._best: dict[int, float] = {}
        self._settled: Choice = {}  # by earlier kernels, which a class that they share must go on serving
        self._memo: dict[Any, Term] = {}

    def call_cost(self, eclass: int) -> float:
        if eclass not in self._best:
            tried = sorted(self._search(eclass), key=lambda each: each[0])
            self._best[eclass] = tried[0][0] if tried else math.inf
            for rank, (cost, choice) in enumerate(tried):
                for own, member in choice.items():
                    if own not in self._settled:
                        self._costs[own].setdefault(member, cost * (1 + rank * _TIE) + rank * _TIE**2)
            for own, member in tried[0][1].items() if tried else ():
                if own not in self._settled:  # it may have had a place in another kernel's losing schedules
                    self._costs[own] = {m: max(c, tried[0][0] * (1 + _TIE)) for m, c in self._costs[own].items()}
                    self._settled[own], self._costs[own][member] = member, tried[0][0]
        return self._best[eclass]

    def alternatives(self, eclass: int) -> dict[Member, float]:
        """An e-node's cost is that of its whole kernel."""
        return self._costs[eclass]

    def excess(self, roots: Iterable[int]) -> dict[tuple[int, Member], float]:
        for root in roots:
            self.call_cost(root)
        least = {eclass: min(costs.values(), default=0.0) for eclass, costs in self._costs.items()}
        return {(c, member): cost - least[c] for c, costs in self._costs.items() for member, cost in costs.items()}

    def _search(self, root: int) -> list[tuple[float, Choice]]:
        budget, order = self.model.model.candidates, itertools.count()
        moves: list[tuple[float, int, int, Choice, Choice]] = [(0.0, 0, next(order), {}, {})]
        seen, bodies, tried = set[frozenset[Any]](), set[Term](), list[tuple[float, Choice]]()
        while moves and len(tried) < budget and len(seen) < _TRIES * budget:
            *_, parent, swap = heapq.heappop(moves)
            choice = self._completed(root, parent | swap)
            if choice is None or frozenset(choice.items()) in seen:
                continue
            seen.add(frozenset(choice.items()))
            cost = math.inf
            if (body := self._body(root, choice)) is not None and body not in bodies:
                bodies.add(body)
                cost = self.model.price(self._program(body))
            tried += [(cost, choice)] * (cost < math.inf)
            # Every class gets its likeliest rival tried before any gets its second.
            for eclass in (each for each in choice if each not in self._settled):
                for rank, member in enumerate(each for each in self._options[eclass] if each != choice[eclass]):
                    heapq.heappush(moves, (cost, rank, next(order), choice, {eclass: member}))
        self.pruned += bool(moves)
        return tried

    def _completed(self, root: int, given: Choice) -> Choice | None:
        """With the guide's choice for each further class, outermost first. None for a cycle or a dead end."""
        found: Choice = {}
        path: set[int] = set()

        def visit(eclass: int) -> bool:
            if eclass in found or not self._options[eclass]:
                return eclass in found and eclass not in path
            found[eclass] = self._settled.get(eclass) or given.get(eclass) or self._options[eclass][0]
            path.add(eclass)
            is_whole = all(map(visit, found[eclass].children))
            path.discard(eclass)
            return is_whole

        return found if visit(root) else None

    def _body(self, root: int, choice: Choice) -> Term | None:
        try:
            return self._build(root, choice.__getitem__, self._memo)
        except (ShapeError, TargetError):
            return None

    def _program(self, body: Term) -> Program:
        """An argument that is a constant in the program is one here too, so that packing it costs nothing."""
        inputs = (term for term in walk([body]) if term.op is INPUT and term.kind == "tensor" and is_static(term.shape))
        known = [term for term in inputs if self.terms.layout(self.terms.classes[term]).constant]
        with inside(ROOT):
            return as_program(inline(body, {t: weight(np.zeros(t.shape, numpy_dtype(t.dtype))) for t in known}, {}))
