"""Simulated annealing over swaps that also pick the nodes of the classes that they bring in."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Iterator, Sequence

from eqsat_tensor.extract.bottom_up import settle
from eqsat_tensor.extract.graph import EGraph
from eqsat_tensor.extract.selection import Selection

_MOVES_BETWEEN_PAUSES = 50
_MOST_OPTIONS_WEIGHED = 24
_MOST_FOLLOWERS = 8


class Annealer(Selection):
    """Keeps the cheapest choice that it has seen or been offered in `best`."""

    def __init__(self, graph: EGraph, choice: Sequence[int], seed: int = 0) -> None:
        super().__init__(graph, choice)
        self.work = math.inf
        self.random = random.Random(seed)
        self.best, self.best_cost = list(choice), self.cost()
        self.owner = [node.eclass for node in graph.nodes]
        self.alone = [0.0] * len(choice)

        def settled(eclass: int, index: int, cost: float) -> None:
            self.alone[eclass] = max(-1e300, min(1e300, cost))

        settle(graph, lambda i: self.costs[i] + max([self.alone[c] for c in self.needs[i]], default=0.0), settled)

    def offer(self, choice: Sequence[int]) -> None:
        cost = Selection(self.graph, choice).cost()
        if cost < self.best_cost:
            self.best, self.best_cost = list(choice), cost

    def moves(self) -> Iterator[None]:
        """Cool again and again, at random lengths and temperatures, pausing every few moves."""
        graph, draw = self.graph, self.random.random
        wandering = list(self.best)
        for attempt in range(1, 1 << 62):
            self.choice = list(self.best if draw() < 0.5 else wandering)
            self.uses = Selection(graph, self.choice).uses
            cost = self.cost()
            sizes = [abs(self.costs[index]) for index in self.nodes() if self.costs[index]]
            sizes = sizes or [abs(cost) for cost in self.costs if cost] or [1.0]
            hot = statistics.fmean(sizes) * 2 * 0.05 ** draw()
            length = (20 + len(self._open_classes())) * 8 * (attempt & -attempt)
            for move in range(length):
                if not move % _MOVES_BETWEEN_PAUSES:
                    yield
                    temperature = hot * 0.07 ** (move / length)
                    classes = self._open_classes()
                    if not classes:
                        break
                eclass = classes[int(draw() * len(classes))]
                if self.uses[eclass]:
                    cost += self._move(eclass, -temperature * math.log(1 - draw()))
                    if cost < self.best_cost - 1e-12 * abs(cost):
                        self.best, self.best_cost = list(self.choice), cost
            self.descend()
            self.best_cost = Selection(graph, self.best).cost()
            self.offer(wandering := self.choice)

    def _open_classes(self) -> list[int]:
        options = self.graph.options
        return [eclass for eclass, uses in enumerate(self.uses) if uses and len(options[eclass]) > 1]

    def _move(self, eclass: int, allowance: float) -> float:
        """Swap one class's node, let other classes follow it to what it brought in, and undo it all if too dear."""
        choice, uses, owner, draw = self.choice, self.uses, self.owner, self.random.random
        options = self.graph.options[eclass]
        index, old = options[int(draw() * len(options))], choice[eclass]
        if index == old or self.may_cycle(eclass, index):
            return 0.0
        entered: list[int] = []
        journal: list[tuple[int, int]] = []
        change = self._replace(eclass, index, entered, journal)
        if change > allowance and entered and draw() < 0.5:
            users = self.graph.users
            followers = [u for child in entered for u in users[child] if uses[owner[u]] and choice[owner[u]] != u]
            if len(followers) > _MOST_FOLLOWERS:
                followers = self.random.sample(followers, _MOST_FOLLOWERS)
            for follower in followers:
                if uses[owner[follower]] and (gain := self.change(owner[follower], follower)) < 0:
                    journal.append((owner[follower], choice[owner[follower]]))
                    self.swap(owner[follower], follower)
                    change += gain
        if change <= allowance:
            return change
        for changed, index in reversed(journal):
            self.swap(changed, index)
        return 0.0

    def _replace(self, eclass: int, index: int, entered: list[int], journal: list[tuple[int, int]]) -> float:
        choice, uses, needs, costs, alone = self.choice, self.uses, self.needs, self.costs, self.alone
        all_options, draw = self.graph.options, self.random.random
        old, choice[eclass] = choice[eclass], index
        journal.append((eclass, old))
        change = costs[index] - costs[old]
        stack = list(needs[index])
        while stack:
            child = stack.pop()
            uses[child] += 1
            if uses[child] > 1:
                continue
            entered.append(child)
            options = all_options[child]
            if len(options) > 1:
                if len(options) > _MOST_OPTIONS_WEIGHED:
                    first = int(draw() * (len(options) - _MOST_OPTIONS_WEIGHED + 1))
                    options = [choice[child], *options[first : first + _MOST_OPTIONS_WEIGHED]]
                least, pick = math.inf, choice[child]
                for option in options:
                    cost = costs[option]
                    for below in needs[option]:
                        if not uses[below]:
                            cost += alone[below]
                    cost *= 1 + 0.3 * draw()
                    if cost < least:
                        least, pick = cost, option
                if pick != choice[child] and not self.may_cycle(child, pick):
                    choice[child] = pick
            change += costs[choice[child]]
            stack += needs[choice[child]]
        stack = list(needs[old])
        while stack:
            child = stack.pop()
            uses[child] -= 1
            if not uses[child]:
                change -= costs[choice[child]]
                stack += needs[choice[child]]
        return change
