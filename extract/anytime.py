"""The `exact` extractor: reduce, split, then anneal each part here while a second process bounds and solves it."""

from __future__ import annotations

import math
import queue
import time
import warnings
from itertools import islice

from eqsat_tensor.extract.alternatives import completed, enumerate_terms
from eqsat_tensor.extract.annealing import Annealer
from eqsat_tensor.extract.bottom_up import greedy, greedy_choices
from eqsat_tensor.extract.graph import EGraph, Extraction, check, plain_bound
from eqsat_tensor.extract.landmarks import find_landmarks
from eqsat_tensor.extract.reduce import reduce
from eqsat_tensor.extract.worker import SolverJob, Worker

# A part with at most this many combinations of choices is enumerated.
MOST_COMBINATIONS = 2_000
# Without a time limit the effort is counted instead, so that every run gives the same answer.
_BRANCHES_WITHOUT_LIMIT = 1_000
_PAUSES_WITHOUT_LIMIT = 400
_FIRST_PAUSES = 60
_QUICK_CUTS = 40
_GRACE_FOR_GREEDY = 1.0


class _Search:
    """The best term and bound so far for one part."""

    def __init__(self, graph: EGraph, deadline: float) -> None:
        self.graph, self.bound = graph, plain_bound(graph)
        choice = greedy_choices(graph, deadline)
        self.best = check(graph, choice)
        self.solved = self.best.cost <= self.bound
        if not self.solved and sum(math.log(len(o)) for o in graph.options if o) <= math.log(MOST_COMBINATIONS):
            terms, self.solved = enumerate_terms(graph, self.best.cost, deadline)
            self.best = min([self.best, *terms], key=lambda term: term.cost)
        if not self.solved and time.monotonic() < deadline:
            self.bound = max(self.bound, find_landmarks(graph, deadline, _QUICK_CUTS).bound)
            self._settle()
        self.annealer = None if self.solved else Annealer(graph, choice)
        self.moves = self.annealer.moves() if self.annealer else iter(())

    def anneal(self, pauses: int, deadline: float) -> None:
        if self.annealer and not self.solved:
            for _ in islice(self.moves, pauses):
                if time.monotonic() > deadline:
                    break
            if self.annealer.best_cost < self.best.cost:
                self.best = min(self.best, check(self.graph, self.annealer.best), key=lambda term: term.cost)
                self._settle()

    def learn(self, report: Extraction) -> None:
        if report.cost < self.best.cost:
            self.best = report
            if self.annealer:
                self.annealer.offer(completed(self.graph, report.choices))
        self.bound = max(self.bound, report.lower_bound)
        self._settle()

    def _settle(self) -> None:
        self.solved = self.best.cost <= self.bound + 1e-13 * abs(self.bound)


def search(graph: EGraph, time_limit: float | None) -> Extraction:
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    first = greedy(graph, None if time_limit is None else time_limit + _GRACE_FOR_GREEDY)
    if first.cost <= plain_bound(graph) or time.monotonic() > deadline:
        return first
    fixed, parts = reduce(graph, deadline)
    searches = []
    for part in parts:
        if time.monotonic() > deadline + _GRACE_FOR_GREEDY / 2:
            return first
        searches.append(_Search(part.graph, deadline))
    for each in searches:
        each.anneal(_PAUSES_WITHOUT_LIMIT if time_limit is None else _FIRST_PAUSES, deadline)
    unsolved = sorted((each for each in searches if not each.solved), key=lambda each: len(each.graph.nodes))
    if unsolved and time.monotonic() < deadline:
        _race(unsolved, deadline, counted=time_limit is None)
    chosen = fixed + [part.origin[i] for part, each in zip(parts, searches) for i in each.best.choices.values()]
    term = check(graph, {graph.nodes[index].eclass: index for index in chosen})
    best = term if term.cost < first.cost - 1e-15 * abs(first.cost) else first
    if all(each.solved for each in searches):
        return Extraction(best.choices, best.cost, best.cost, optimal=True)
    bound = math.fsum(each.best.cost if each.solved else each.bound for each in searches)
    return Extraction(best.choices, best.cost, min(bound, best.cost))


def _race(searches: list[_Search], deadline: float, counted: bool) -> None:
    """Anneal while the prover works; if the effort is `counted`, only wait for it."""
    graphs = {number: (EGraph(each.graph.nodes, each.graph.roots), each.best) for number, each in enumerate(searches)}
    worker = Worker(SolverJob(graphs, deadline, _BRANCHES_WITHOUT_LIMIT if counted else None))
    try:
        while time.monotonic() < deadline and not all(each.solved for each in searches):
            try:
                report = worker.reports.get(block=counted)
            except queue.Empty:
                for each in searches:
                    each.anneal(4, deadline)
                continue
            if isinstance(report, str):
                warnings.warn(f"the solver failed, so the lower bound may be weak: {report}", stacklevel=1)
            elif report:
                searches[report[0]].learn(report[1])
            elif deadline == math.inf:
                return
    finally:
        worker.close()
