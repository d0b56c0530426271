"""Closing the gap on one e-graph: landmarks, the linear relaxation, then integer programs over growing kernels."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from heapq import heappop, heappush

from eqsat_tensor.extract.bottom_up import settle
from eqsat_tensor.extract.graph import EGraph, Extraction, ExtractionError, check
from eqsat_tensor.extract.integer_program import IntegerProgram, Relaxation
from eqsat_tensor.extract.landmarks import find_landmarks

# Bounds from floating-point solvers are trusted to this share of the cost.
PRECISION = 1e-10
_KERNEL_BRANCHES = 100
_SMALLEST_KERNEL = 150
# On bert this takes a third of the landmarks, and the relaxation recovers the whole bound.
_WASTED_SLACK = 0.01


class Prover:
    """Improves `best` and its lower bound, and reports each step."""

    def __init__(self, graph: EGraph, start: Extraction, report: Callable[[Extraction], None]) -> None:
        self.graph, self.best, self.report = graph, start, report
        self.gain = -math.fsum(min(0.0, *[graph.costs[i] for i in options]) for options in graph.options if options)
        self.whole = all(float(cost).is_integer() for cost in graph.costs)
        self.cuts: list[list[int]] = []

    @property
    def size(self) -> float:
        return max(abs(self.best.cost), self.gain)

    def run(self, deadline: float, most_branches: int | None = None) -> None:
        def share(part: float) -> float:
            return time.monotonic() + part * (deadline - time.monotonic())

        graph = self.graph
        landmarks = find_landmarks(graph, share(0.5), waste=_WASTED_SLACK)
        self.cuts = landmarks.cuts
        self.bounded(landmarks.bound)
        if self.best.optimal:
            return
        self.prune(landmarks.bound, landmarks.slack)
        relaxation = IntegerProgram(self.graph, self.cuts, self.size).relax(deadline)
        if relaxation:
            self.bounded(relaxation.bound)
            self.cuts = relaxation.binding
            ranked = _by_promise(self.graph, relaxation)
            count = sum(value > 1e-6 for value in relaxation.values)
            while not self.best.optimal and time.monotonic() < deadline:
                self.prune(relaxation.bound, relaxation.reduced)
                if 3 * max(count, _SMALLEST_KERNEL) > sum(map(len, self.graph.options)):
                    break
                self.solve(self.within(ranked[:count]), share(0.25), _KERNEL_BRANCHES, lambda bound: None)
                count = 3 * count + 1
        if not self.best.optimal and time.monotonic() < deadline:
            size = self.size
            if self.solve(self.graph, deadline, most_branches, self.bounded):
                if self.size < size / 100:  # the tolerances were set for far larger costs
                    self.best = Extraction(self.best.choices, self.best.cost)
                    self.run(deadline, most_branches)
                else:
                    self.bounded(math.inf, solved=True)

    def solve(self, graph: EGraph, deadline: float, branches: int | None, bounded: Callable[[float], None]) -> bool:
        valid = True

        def found(choices: dict[int, int]) -> None:
            nonlocal valid
            try:
                term = check(graph, choices)
            except ExtractionError:  # a cycle that slipped through the solver's tolerances
                valid = False
                return
            valid = True
            if term.cost < self.best.cost:
                self.best = Extraction(term.choices, term.cost, self.best.lower_bound)
                self.report(self.best)
                self.bounded(self.best.lower_bound, fresh=False)

        return (
            IntegerProgram(graph, self.cuts, self.size).solve(self.best.choices, deadline, branches, found, bounded)
            and valid
        )

    def bounded(self, bound: float, solved: bool = False, fresh: bool = True) -> None:
        if not solved and not math.isfinite(bound):
            return
        margin = PRECISION * self.size
        if not solved and fresh:
            bound = math.ceil(bound - margin) if self.whole else bound - margin
        optimal = solved or (bound + 2 * margin >= self.best.cost)
        if bound > self.best.lower_bound or optimal:
            self.best = Extraction(self.best.choices, self.best.cost, self.best.cost if optimal else bound, optimal)
            self.report(self.best)

    def within(self, nodes: Iterable[int]) -> EGraph:
        """The graph with only these nodes and those of the best term."""
        kept = {*nodes, *self.best.choices.values()}
        return self.graph.with_costs(cost if i in kept else math.inf for i, cost in enumerate(self.graph.costs))

    def prune(self, bound: float, excess: list[float]) -> None:
        """Forbid the nodes that no cheaper term holds, where a term costs at least `bound` and its nodes' excess."""
        graph = self.graph
        room = self.best.cost - bound + 100 * PRECISION * self.size - (1 if self.whole else 0)
        through = _through(graph, excess, max)
        self.graph = self.within(index for index, cost in through.items() if cost <= room)


def _through(graph: EGraph, weight: list[float], join: Callable[[list[float]], float]) -> dict[int, float]:
    """For each option, the weight of the lightest path to it from a root, and of what lies below it."""
    needs = graph.needs
    below = [0.0] * len(graph.members)

    def inside(index: int) -> float:
        return weight[index] + join([0.0, *[below[child] for child in needs[index]]])

    settle(graph, inside, lambda eclass, _, cost: below.__setitem__(eclass, cost))
    through: dict[int, float] = {}
    heap = sorted((0.0, root) for root in graph.roots)
    while heap:
        above, eclass = heappop(heap)
        if graph.options[eclass][0] not in through:
            for index in graph.options[eclass]:
                through[index] = above + inside(index)
                for child in needs[index]:
                    heappush(heap, (above + weight[index], child))
    return through


def _by_promise(graph: EGraph, relaxation: Relaxation) -> list[int]:
    """The relaxation's own nodes, then those that its reduced costs make cheapest to reach and to complete."""
    weight = [
        0.0 if value > 1e-6 else reduced + 1e-3 * abs(cost)
        for value, reduced, cost in zip(relaxation.values, relaxation.reduced, graph.costs)
    ]
    through = _through(graph, weight, sum)
    return sorted(through, key=lambda index: (relaxation.values[index] <= 1e-6, through[index]))
