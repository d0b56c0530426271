"""A term under local change: reference counts give the exact cost of swapping one class's node."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from eqsat_tensor.extract.graph import EGraph

# Sums of the same costs in another order differ by about this share.
ROUNDING = 2e-15
_SHORT_WALK = 24
_MOST_PASSES = 8


class Selection:
    """An acyclic choice for every class, used or not, and how many chosen nodes and roots use each class.

    Long walks draw on `work`; once that is spent they are given up, which keeps a pass over the term linear.
    """

    def __init__(self, graph: EGraph, choice: Sequence[int]) -> None:
        self.graph, self.choice = graph, list(choice)
        self.needs, self.costs, self.component = graph.needs, graph.costs, graph.component
        self.uses = [0] * len(choice)
        self.work: float = 100_000 + 4 * len(graph.nodes)
        stack = list(graph.roots)
        while stack:
            eclass = stack.pop()
            self.uses[eclass] += 1
            if self.uses[eclass] == 1:
                stack += self.needs[choice[eclass]]

    def nodes(self) -> list[int]:
        return [index for index, uses in zip(self.choice, self.uses) if uses]

    def cost(self) -> float:
        return sum(sorted(self.costs[index] for index in self.nodes()))

    def may_cycle(self, eclass: int, index: int) -> bool:
        """Whether the node leads back to its class under the present choices, or that is too far to tell."""
        component, needs, choice = self.component, self.needs, self.choice
        home, present = component[eclass], needs[choice[eclass]]
        stack = [child for child in needs[index] if component[child] == home and child not in present]
        if not stack:
            return False
        seen = {*stack, *present}
        limit = max(self.work, _SHORT_WALK) + len(seen)
        while stack and eclass not in seen and len(seen) < limit:
            for child in needs[choice[stack.pop()]]:
                if component[child] == home and child not in seen:
                    seen.add(child)
                    stack.append(child)
        self.work -= len(seen)
        return bool(stack)

    def change(self, eclass: int, index: int) -> float:
        """What swapping a used class's node would add to the cost; infinite for a cycle or a walk given up."""
        needs, costs, choice, uses = self.needs, self.costs, self.choice, self.uses
        old = choice[eclass]
        if needs[index] == needs[old]:
            return costs[index] - costs[old]
        if self.may_cycle(eclass, index):
            return math.inf
        moved: dict[int, int] = {}
        parts = [costs[index], -costs[old]]
        limit = max(self.work, _SHORT_WALK)
        for step, edge, node in ((1, 1, index), (-1, 0, old)):
            stack = list(needs[node])
            while stack and len(parts) < limit:
                child = stack.pop()
                moved[child] = count = moved.get(child, uses[child]) + step
                if count == edge:
                    parts.append(step * costs[choice[child]])
                    stack += needs[choice[child]]
        self.work -= len(parts)
        if len(parts) >= limit:
            return math.inf
        change = sum(parts)
        return change if abs(change) > ROUNDING * sum(map(abs, parts)) else 0.0

    def swap(self, eclass: int, index: int) -> None:
        needs, choice, uses = self.needs, self.choice, self.uses
        old, choice[eclass] = choice[eclass], index
        if uses[eclass]:
            for step, edge, node in ((1, 1, index), (-1, 0, old)):
                stack = list(needs[node])
                while stack:
                    child = stack.pop()
                    uses[child] += step
                    if uses[child] == edge:
                        stack += needs[choice[child]]

    def descend(self, deadline: float = math.inf) -> None:
        """Take swaps that save cost, or that tie and lead to an earlier node, until none is left."""
        options, choice, uses = self.graph.options, self.choice, self.uses
        open_classes = [eclass for eclass, nodes in enumerate(options) if len(nodes) > 1]
        open_classes.sort(key=self.component.__getitem__)
        for _ in range(_MOST_PASSES):
            changed = False
            for eclass in open_classes:
                if uses[eclass]:
                    if time.monotonic() > deadline:
                        return
                    old = choice[eclass]
                    best = min([(self.change(eclass, i), i) for i in options[eclass] if i != old])
                    if best < (0.0, old):
                        self.swap(eclass, best[1])
                        changed = True
            if not changed:
                return
