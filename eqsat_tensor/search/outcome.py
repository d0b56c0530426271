"""What one cost model and one extractor make of a search."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from eqsat_tensor.cost import blocks
from eqsat_tensor.cost.frame import Estimate
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.egraph.schedules.members import Member, Param, steps_of
from eqsat_tensor.errors import TargetError
from eqsat_tensor.extract import Extraction, ExtractionError, extract, sample, top_k
from eqsat_tensor.extract.alternatives import completed
from eqsat_tensor.extract.graph import check
from eqsat_tensor.ir.term import Term, count_terms
from eqsat_tensor.programs.program import Program
from eqsat_tensor.search.choosing import Priced, build_program
from eqsat_tensor.search.cost_models import estimate, find_model
from eqsat_tensor.search.gpu_veto import vetted
from eqsat_tensor.search.pipeline import Search
from eqsat_tensor.search.unroll import finish
from eqsat_tensor.targets import GpuTarget

_RANKED = 4  # programs that the whole-program model ranks, where they are small
_RANKED_UNPRUNED = 16
_RETRIED_KERNELS = 2
_CLOSE = 0.25  # of the best cost, by which a schedule may be worse and still be ranked
_SMALL = 1500  # terms
_EXACT_SECONDS = 10.0
_GROWTH = 40  # a sample is at most this many times the size of the best program, or of a small one


@dataclass(frozen=True, eq=False)
class Candidate:
    program: Program
    estimate: Estimate
    choices: Mapping[int, int]
    unrolling: tuple[Step, ...] = ()  # done after extraction; other choices may unroll to the same program
    priced: Priced | None = None  # what the choices were made in

    @cached_property
    def members(self) -> dict[int, Member]:
        """The chosen e-node of each class of its schedules."""
        return {} if self.priced is None else self.priced.members_of(self.choices)

    @property
    def is_small(self) -> bool:
        """Whether it takes only a moment to build and price other programs like it."""
        return count_terms(self.program.roots) <= _SMALL


class Outcome:
    def __init__(
        self, search: Search, cost_model: Any = None, extractor: Any = None, time_limit: float | None = None
    ) -> None:
        self.search = search
        self.model = (
            search.model if cost_model is None else find_model(cost_model, search.options.target, search.options.over)
        )
        own = search.input_estimate if self.model is search.model else estimate(search.program, self.model)
        self.input = self._baseline = Candidate(search.program, own, {})
        if search.written != search.program:
            self.input = Candidate(search.written, estimate(search.written, self.model), {})
        if (completed := search.completed(search.program)) != search.program:
            self._baseline = Candidate(completed, estimate(completed, self.model), {})
        self._extractor = extractor
        self._time_limit = search.time_left() if time_limit is None else time_limit
        self._vetoed: set[Program] = set()
        self._beaten_by: Outcome | None = None
        self._inlined: dict[Any, Term] = {}
        self._unrolled: dict[Program, tuple[Program, list[Step]]] = {}
        # Block ops, and what the user asked to have unrolled, are priced as unrolled; other programs as they are built.
        self._unrolls = search.options.unrolling is not None or blocks.applies(search.program, search.options.target)
        self._binds = (search.options.pinned and bool(search.lowered)) or search.options.unrolling is not None
        late = time_limit is None and not search.lowered and not search.simplified and search.out_of_time()
        self._found = self._ranked([] if late else self._first_choices()) or [self._baseline]
        self.best = self._vetted() if search.launches and search.time_left() != 0 else self._found[0]

    @property
    def ranked(self) -> list[Candidate]:
        """The programs that the whole-program model chose among, best first."""
        return self._found

    @property
    def is_reranked(self) -> bool:
        """By default. A chosen extractor's pick stands, to be compared."""
        return self._extractor in (None, "top-k")

    def admit(self, other: Outcome) -> None:
        """Takes the result of another search of the same program, if that is better."""
        if other.best.estimate.rank < self.best.estimate.rank:
            self._beaten_by, self.best = other, Candidate(other.best.program, other.best.estimate, {})
            self._found.insert(0, self.best)

    def origin(self, candidate: Candidate) -> tuple[Outcome, Candidate]:
        """The outcome that made a candidate, and the candidate as it is there, with its choices."""
        other = self._beaten_by
        return (other, other.best) if other is not None and candidate is self.best else (self, candidate)

    def _vetted(self) -> Candidate:
        """The first whose launches Triton finds to fit, once they are retuned. Those before it are dropped."""
        target = self.search.options.target
        assert isinstance(target, GpuTarget)
        for rank, candidate in enumerate(self._found):
            if (program := vetted(candidate.program, target)) is None:
                self._vetoed.add(candidate.program)
                continue
            if program != candidate.program:
                self._vetoed.add(candidate.program)
                candidate = replace(candidate, program=program, estimate=estimate(program, self.model))
            self._found = [candidate, *self._found[rank + 1 :]]
            return candidate
        raise TargetError(f"Triton finds that no form of {self.search.program.name} fits {target.name}'s shared memory")

    @cached_property
    def priced(self) -> Priced:
        return self.search.priced(self.model)

    @cached_property
    def unpruned(self) -> Priced:
        """The same e-nodes, with a price for those too that cannot be the best."""
        is_whole = self.search.scheduling is None or not self.search.options.prune
        return self.priced if is_whole else self.search.priced(self.model, prune=False)

    @cached_property
    def extraction(self) -> Extraction:
        extractor, limit = self._extractor, self._time_limit
        limit = _EXACT_SECONDS if limit is None and extractor == "exact" else limit
        try:
            return extract(
                self.priced.graph, self.search.extractor if extractor in (None, "top-k") else extractor, limit
            )
        except ExtractionError:
            if callable(extractor):
                raise
            name, target = self.search.program.name, self.search.options.target
            if self.model.name != self.search.model.name:
                raise TargetError(f"the cost model {self.model.name} forbids every form of {name}") from None
            raise TargetError(f"no form of {name} fits {target.name}") from None

    def _first_choices(self) -> list[Candidate]:
        """A few, if the whole-program model is to rank them."""
        found = list(self._build([self.extraction]))
        ranks = self.is_reranked and (self._time_limit is None or self._time_limit >= 1)
        if not found or (ranks and found[0].is_small and len(self.priced.terms) <= 20 * _SMALL):
            found += itertools.islice(self._build(self._runners_up(2 * _RANKED)), _RANKED)
            found += self._build(self._other_first_moves())
        return found

    def _other_first_moves(self) -> Iterator[Extraction]:
        """The runners-up are often spellings of one schedule. These start the costliest kernels with other loops."""
        graph, choices = self.priced.graph, self.extraction.choices
        calls = [graph.nodes[node] for node in choices.values() if graph.nodes[node].op == "call"]
        costliest = sorted(calls, key=lambda call: -call.cost)[:_RETRIED_KERNELS]
        for eclass in dict.fromkeys(call.children[0] for call in costliest):
            others = sorted(set(graph.options[eclass]) - {choices[eclass]}, key=lambda node: (graph.costs[node], node))
            for node in others[: _RANKED if self.search.options.prune else _RANKED_UNPRUNED]:
                if graph.costs[node] < _CLOSE * self.extraction.cost or not self.search.options.prune:
                    yield check(graph, completed(graph, {**choices, eclass: node}))

    def _runners_up(self, count: int) -> Iterable[Extraction]:
        return itertools.islice(top_k(self.priced.graph, count + 1, self.extraction), 1, None)

    def _build(self, extractions: Iterable[Extraction], graph: Priced | None = None) -> Iterator[Candidate]:
        seen, graph = set(), graph or self.priced
        for extraction in extractions:
            program = build_program(graph, extraction.choices, self.search.program, self._inlined)
            with self.search.rewriter.recording() as steps:
                program = program and self.search.completed(program)
            if program is not None and self._unrolls:
                program, steps = self._unroll(program)
            if program is not None and program not in seen and program not in self._vetoed:
                seen.add(program)
                priced = estimate(program, self.model)
                if priced.cost < math.inf:
                    yield Candidate(program, priced, extraction.choices, tuple(steps), graph)

    def _unroll(self, program: Program) -> tuple[Program, list[Step]]:
        if program not in self._unrolled and self.search.time_left() != 0:
            with self.search.rewriter.recording() as steps:
                done = finish(self.search.rewriter, program)
            self._unrolled[done] = done, []
            self._unrolled[program] = done, steps
        return self._unrolled.get(program, (program, []))

    def delivered(self, candidate: Candidate) -> Program:
        """The candidate as the user gets it: for Intel's GPUs, in block ops of native shapes."""
        return candidate.program if self._unrolls else self._unroll(candidate.program)[0]

    def _ranked(self, found: list[Candidate]) -> list[Candidate]:
        allowed = [] if self._binds or self._baseline.estimate.cost == math.inf else [self._baseline]
        distinct: dict[Program, Candidate] = {}
        for candidate in (*allowed, *found):
            distinct.setdefault(candidate.program, candidate)
        return sorted(distinct.values(), key=lambda candidate: candidate.estimate.rank)

    def top(self, count: int) -> list[Candidate]:
        """The best, then the others by their whole-program cost. One that the additive cost hid may tie with it."""
        more = (
            itertools.islice(self._build(self._runners_up(3 * count + 8)), count + count // 2 + 2) if count > 1 else ()
        )
        ranked = self._ranked([*self._found, *more])
        floor = self.best.estimate.rank
        return [self.best, *(c for c in ranked if c.program != self.best.program and c.estimate.rank >= floor)][:count]

    def sample(self, count: int, seed: int) -> list[Candidate]:
        limit = _GROWTH * max(200, count_terms(self.best.program.roots))
        drawn = self._build(sample(self.unpruned.graph, 3 * count + 4, seed), self.unpruned)
        found = list(itertools.islice((each for each in drawn if count_terms(each.program.roots) <= limit), count))
        return found or [self.best][:count]

    def steps(self, candidate: Candidate) -> list[Step]:
        """The rewrites that lead from the input to the candidate."""
        outcome, candidate = self.origin(candidate)
        if outcome is not self:
            return outcome.steps(candidate)
        found = [*self.search.accuracy_steps, *candidate.unrolling]
        if not self._unrolls and candidate.program in self._unrolled:
            found += self._unrolled[candidate.program][1]
        priced, scheduling, derivations = candidate.priced, self.search.scheduling, self.search.saturation.derivations
        if priced is None:
            return found
        chosen = [priced.enodes[node] for node in candidate.choices.values() if node < len(priced.enodes)]
        if scheduling is not None:
            members = candidate.members
            found += [step for member in members.values() for step in steps_of(member)]
            chosen += scheduling.terms.enodes(members)
            chosen += derivations.cancelled({eclass for eclass, each in members.items() if type(each) is Param})
        return found + derivations.steps(chosen)
