"""Rounds of matching in egglog and rewriting, until nothing new appears or a limit is reached."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.ownership import Owners
from eqsat_tensor.ir.rule import Direction, Shape
from eqsat_tensor.ir.term import Term
from eqsat_tensor.saturate.egraph import EGraph
from eqsat_tensor.saturate.rewriter import Rewriter, Step, in_place_of, within
from eqsat_tensor.saturate.stopping import StopReason


class Limits(NamedTuple):
    """`nodes` counts terms added to the input's. A term built by `growth` growing rewrites gets no more of them."""

    nodes: int
    rounds: int
    deadline: float
    growth: int


class Round(NamedTuple):
    matches: int
    terms: int
    seconds: float


class Origin(NamedTuple):
    """How a term first came to be: by `steps`, from the terms `sources`. An input's has neither.

    `parts` are the earlier rewrites that are built into it, such as those of its operands.
    """

    steps: tuple[Step, ...] = ()
    sources: tuple[Term, ...] = ()
    growth: int = 0
    parts: tuple[Origin, ...] = ()

    @property
    def is_shortcut(self) -> bool:
        """Whether it only sums up other rewrites, as that of an extracted program does."""
        return not self.steps and not self.sources


class Saturation:
    def __init__(self, rewriter: Rewriter, directions: Sequence[Direction], limits: Limits) -> None:
        self.rewriter, self.limits = rewriter, limits
        rewriter.has_refined = False  # what was rewritten before is the input here
        by_shape: dict[Shape, list[Direction]] = defaultdict(list)
        for direction in directions:
            for shape in direction.shapes:
                by_shape[shape].append(direction)
        self._directions = list(by_shape.values())
        self.egraph = EGraph(list(by_shape))
        self.owned = Owners(self.egraph.numbers)
        self.origins: dict[Term, Origin] = {}
        self.edges: dict[tuple[Term, Term], Origin] = {}
        self.rounds: list[Round] = []
        self.stop_reason = StopReason.SATURATED
        self.inputs = 0
        # Terms on which these directions have been run to a fixed point already.
        self.settled: dict[Term, frozenset[Direction]] = {}

    def add(self, term: Term, origin: Origin = Origin(), generated: bool = False) -> None:  # noqa: B008
        """The term's loops must have owners. Only `generated` terms count toward the node limit."""
        fresh = self.egraph.add(term)
        self.origins.update(dict.fromkeys(fresh, origin))
        self.inputs += 0 if generated else len(fresh)

    def equate(self, known: Term, found: Term, origin: Origin, free: bool = False) -> None:
        """Offers `found` wherever `known` is used, and the other way round if they are the same value.

        A `free` term, which does not count toward the node limit, comes of many rewrites that `origin` may not list.
        """
        found = self.owned(found)
        if found is not known:
            refines = self.rewriter.has_refined if free else any(step.refines for step in origin.steps)
            if refines and known in self.rewriter.undefined:
                found = in_place_of(found, known, self.egraph.numbers[known])
            found = within(found, known.scope)
            self.add(found, origin, generated=not free)
            self.egraph.union(known, found)
            self.edges.setdefault((known, found), origin)

    def needs_restart(self) -> bool:
        """Whether some class holds a value that its users cannot see: behind a `within`, or an item of a tuple."""
        return any(found.op.name in ("within", "tuple") for _, found in self.edges)

    def prune(self, rule: str, count: int = 1) -> None:
        self.rewriter.tallies[rule].pruned += count
        if self.stop_reason is StopReason.SATURATED and self.rewriter.tallies[rule].pruned:
            self.stop_reason = StopReason.PRUNED

    def exhausted(self) -> bool:
        if time.monotonic() > self.limits.deadline:
            self.stop_reason = StopReason.TIME_LIMIT
        elif len(self.egraph.terms) - self.inputs >= self.limits.nodes:
            self.stop_reason = StopReason.NODE_LIMIT
        else:
            return False
        return True

    def run(self) -> Iterable[Round]:
        for _ in range(self.limits.rounds):
            start = time.perf_counter()
            rows = [] if self.exhausted() else self.egraph.matches()
            if not rows:
                return
            work = [(direction, row) for row in rows for direction in self._directions[row[0]]]
            tried: Counter[Direction] = Counter()
            quota = max(200, self.limits.nodes // 4, 2 * self.inputs)
            # Shrinking rules go first, so that a limit cuts off the rules that only open options.
            for direction, row in sorted(work, key=lambda item: item[0].grows):
                if self.exhausted():
                    break
                tried[direction] += 1
                if tried[direction] > quota:
                    self.prune(direction.name)
                else:
                    self._fire(direction, row)
            self.rounds.append(Round(len(work), len(self.egraph.terms), time.perf_counter() - start))
            yield self.rounds[-1]
        if not self.exhausted() and self.egraph.matches():
            self.stop_reason = StopReason.ROUND_LIMIT

    def _fire(self, direction: Direction, row: tuple[int, ...]) -> None:
        sources = tuple(self.egraph.terms[number] for number in row[2::2])
        if direction in self.settled.get(sources[0], ()):
            return
        growth = max(self.origins[source].growth for source in sources) + direction.grows
        if direction.grows and growth > self.limits.growth:
            return self.prune(direction.name)
        try:
            term = self.egraph.term_of(row)
        except ShapeError:
            return
        with self.rewriter.recording() as steps:
            for result in self.rewriter.results(direction, term):
                self.equate(sources[0], result, Origin(tuple(steps), sources, growth))
                steps.clear()
