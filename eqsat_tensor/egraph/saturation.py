"""The rounds in which rules grow an e-graph, until nothing new appears or a limit is reached.

In a round Python reads the tables, declares the rules that new combinations of constructors need, answers demands, and
builds the right sides that need substitution. Then egglog runs.
"""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from eqsat_tensor.egraph.combinations import Combinations
from eqsat_tensor.egraph.encoding import Head
from eqsat_tensor.egraph.graph import Graph
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.snapshot import Members, Snapshot
from eqsat_tensor.egraph.specialising import Specialiser
from eqsat_tensor.egraph.stopping import StopReason
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.rule import Direction, Sees

SIMPLIFY, GROW, USERS, ALGEBRA = "simplify", "grow", "users", "algebra"
MERGING, SEVERAL = "merging", "several"  # the rules with several results: ours, and users'
_ORDER = (GROW, USERS, SEVERAL, ALGEBRA, SIMPLIFY)  # in a round
_SIMPLIFYING_ROUNDS = 64  # each can halve a chain of ops, or simplify one level of a nest of loops
_ITERATIONS_A_ROUND = 32  # of the rules that simplify
_MOST_RULES = 1200  # that one ruleset compiles while it expands; each takes a few milliseconds
_QUOTA = 200  # combinations that one direction takes up in a round, beyond those of the simplest form


class Limits(NamedTuple):
    """`nodes` counts e-nodes beyond the simplified input's. Growing rules run `growth` times."""

    nodes: int
    rounds: int
    deadline: float
    growth: int


class Round(NamedTuple):
    terms: int
    seconds: float


class Saturation(Graph):
    def __init__(self, rewriter: Rewriter, limits: Limits) -> None:
        super().__init__(rewriter)
        self.limits, self.stop_reason = limits, StopReason.SATURATED
        self.rounds: list[Round] = []
        self.shares_results = False  # whether a rule with several results has fired
        self._joint_rounds = 0
        self._free_nodes = 0  # those that the limit does not count
        self._outdated: set[Head] = set()  # those whose every node has been simplified away
        self._specialisers: dict[str, Specialiser] = {}
        self._numbers = itertools.count(1)

    def start(self, roots: Sequence[Term]) -> None:
        super().start(roots)
        self._free_nodes = self.nodes

    def ruleset(self, name: str, subsumes: bool = False) -> Specialiser:
        if name not in self._specialisers:
            self._specialisers[name] = Specialiser(self.structure, name, self._numbers, subsumes)
        return self._specialisers[name]

    def prepare(
        self,
        directions: Sequence[Direction],
        ruleset: str,
        among: Callable[[Snapshot], Members] = attrgetter("matchable"),
    ) -> bool:
        """Python's part of a round for one ruleset. Says whether egglog has anything new to work with."""
        snapshot = self.snapshot()
        members = among(snapshot)
        return self.structure.update(members) | self._prepare(directions, ruleset, snapshot, Combinations(members))

    def _prepare(
        self,
        directions: Sequence[Direction],
        ruleset: str,
        snapshot: Snapshot,
        found: Combinations,
        quota: int | None = None,
    ) -> bool:
        specialiser, taken = self.ruleset(ruleset), Counter[Direction]()
        is_new = specialiser.allow_undefined(snapshot)
        for direction in directions:
            start = time.perf_counter()
            for tree in found(direction):
                if direction.chains and not self._outdated.isdisjoint(top.head for top in tree.tops()):
                    continue
                if self._is_late() or (quota is not None and self.exhausted()):
                    return is_new or bool(taken.total())
                if taken[direction] == quota:
                    self.prune(direction.name)
                    break
                if direction.sees is Sees.TERMS:
                    taken[direction] += self.build(snapshot, direction, tree, specialiser.subsumes)
                else:
                    taken[direction] += specialiser.specialise(direction, tree)
            if direction.sees is not Sees.TERMS:
                self.rewriter.tallies[direction.name].seconds += time.perf_counter() - start
        is_new |= specialiser.knowledge.update(snapshot)
        self.structure.run()
        return specialiser.answer(self.limits.deadline) or is_new or bool(taken.total())

    def step(self, ruleset: str) -> bool:
        """One iteration of egglog. Says whether it changed anything."""
        specialiser, changed = self._specialisers.get(ruleset), self.structure.run()
        while specialiser and specialiser.subsumes and self.database.step(specialiser.cancelling):
            self.structure.run()
            changed = True
        return self.database.step(ruleset) | self.structure.run() | changed

    def count(self) -> int:
        sizes = self.database.sizes()
        self.nodes = sum(sizes[name] for name in (*map(str, self.encoding.heads.values()), *self.counted))
        return self.nodes

    def prune(self, rule: str, count: int = 1) -> None:
        self.rewriter.tallies[rule].pruned += count
        if self.stop_reason is StopReason.SATURATED and self.rewriter.tallies[rule].pruned:
            self.stop_reason = StopReason.PRUNED

    def exhausted(self) -> bool:
        if self._is_late():
            self.stop_reason = StopReason.TIME_LIMIT
        elif self.nodes - self._free_nodes >= self.limits.nodes:
            self.stop_reason = StopReason.NODE_LIMIT
        else:
            return False
        return True

    def _is_late(self) -> bool:
        return time.monotonic() > self.limits.deadline

    def _iterate(self, ruleset: str, most: int, stop: Callable[[], bool]) -> bool:
        """Steps until nothing changes, and says whether anything did."""
        done = 0
        while done < most and not stop() and self.step(ruleset):
            done += 1
            self.count()
        return done > 0

    def expand(self, directions: Sequence[Direction], ruleset: str, rounds: int, nodes: int) -> Iterator[int]:
        """Rounds of one ruleset on all live nodes, within limits of their own. Gives the number of nodes after each."""
        most = self.count() + nodes
        for _ in range(rounds):
            if self._is_late() or self.nodes >= most:
                self.stop_reason = StopReason.TIME_LIMIT if self._is_late() else StopReason.NODE_LIMIT
                return
            if self.ruleset(ruleset).rule_count > _MOST_RULES:
                self.stop_reason = StopReason.PRUNED
                return
            if not self.prepare(directions, ruleset, attrgetter("live")) | self.step(ruleset):
                return
            yield self.count()
        self.stop_reason = StopReason.ROUND_LIMIT

    def merge(self, directions: Sequence[Direction]) -> None:
        """Fires rules with several results once."""
        if directions and not self.exhausted() and self.prepare(directions, MERGING):
            self.shares_results |= self._iterate(MERGING, 1, self.exhausted)

    def renew_node_limit(self) -> None:
        """From now on it counts only the nodes that are still to come."""
        self._free_nodes = self.count()

    def simplify(self, directions: Sequence[Direction], ruleset: str = SIMPLIFY, every_form: bool = False) -> None:
        """Runs rules that only simplify to the end, declaring only those that the simplest form so far needs, or
        `every_form`. The node limit does not apply, since the input is better off simplified whatever comes next."""
        before, among = self.count(), attrgetter("live" if every_form else "current")
        for _ in range(_SIMPLIFYING_ROUNDS):
            prepared = self.prepare(directions, ruleset, among)
            if not (self._iterate(ruleset, _ITERATIONS_A_ROUND, self._is_late) or prepared) or self._is_late():
                break
        self._free_nodes += self.count() - before
        current = {node.node.head for nodes in among(self.snapshot()).values() for node in nodes}
        self._outdated = {node.node.head for nodes in self.snapshot().members.values() for node in nodes} - current

    def explore(self, rulesets: dict[str, Sequence[Direction]]) -> Iterator[Round]:
        """Rounds of all rules on all live nodes. The growing rules run in the first, and again when the others have
        nothing more to add or half the rounds are spent. Those with several results, which square the number of their
        matches each time, stop once they have fired in as many rounds."""
        rations, changed, has_grown = self.limits.growth * bool(rulesets.get(GROW)), False, False
        while any(rulesets.values()) and not self.exhausted():
            if len(self.rounds) >= self.limits.rounds:
                self.stop_reason = StopReason.ROUND_LIMIT
                return
            start, snapshot = time.perf_counter(), self.snapshot()
            grows = bool(rations) and (not changed or len(self.rounds) == self.limits.rounds // 2)
            rests = {GROW: not grows, SEVERAL: self._joint_rounds >= self.limits.growth}
            names = [name for name in _ORDER if rulesets.get(name) and not rests.get(name)]
            found, changed = Combinations(snapshot.live), self.structure.update(snapshot.live)
            prepared = {name: self._prepare(rulesets[name], name, snapshot, found, _QUOTA) for name in names}
            for name in names:
                has_fired = self._iterate(name, _ITERATIONS_A_ROUND if name == SIMPLIFY else 1, self.exhausted)
                prepared[name] |= has_fired
                self._joint_rounds += has_fired and name == SEVERAL
                self.shares_results |= has_fired and name == SEVERAL
            changed |= any(prepared.values())
            if grows:
                has_grown = prepared[GROW]
                rations = (rations - 1) * changed
            self.rounds.append(Round(self.nodes, time.perf_counter() - start))
            yield self.rounds[-1]
            if not changed and not rations:
                if has_grown and self.stop_reason is StopReason.SATURATED:
                    self.stop_reason = StopReason.PRUNED
                return
