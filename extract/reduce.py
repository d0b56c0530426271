"""Shrinking an e-graph without changing its least cost, and splitting it into independent parts."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from eqsat_tensor.extract.bottom_up import settle
from eqsat_tensor.extract.graph import EGraph, Node, always_needed

# Sets of descendants take quadratic room.
_MOST_TRACKED_CLASSES = 20_000
_MOST_RIVALS = 200
_MOST_SPLICED_CHILDREN = 12


@dataclass
class Part:
    """A smaller e-graph, and for each of its nodes the node of the whole graph that it stands for."""

    graph: EGraph
    origin: list[int]

    def rebuild(self, nodes: Iterable[tuple[int, Iterable[int], float]], roots: Iterable[int]) -> Part:
        """A part of the given `(node, children, cost)` triples, with its classes numbered afresh."""
        number: dict[int, int] = {}
        rebuilt, origin = [], []
        for index, children, cost in nodes:
            eclass = number.setdefault(self.graph.nodes[index].eclass, len(number))
            rebuilt.append(Node("", eclass, tuple([number.setdefault(c, len(number)) for c in children]), cost))
            origin.append(self.origin[index])
        return Part(EGraph(rebuilt, [number[root] for root in roots]), origin)

    def keep(self, nodes: Iterable[int], roots: Iterable[int] | None = None) -> Part:
        needs, costs = self.graph.needs, self.graph.costs
        return self.rebuild(((i, needs[i], costs[i]) for i in nodes), self.graph.roots if roots is None else roots)


def reduce(graph: EGraph, deadline: float = math.inf) -> tuple[list[int], list[Part]]:
    """Nodes that some cheapest term uses wherever it uses their class, and the parts still to be chosen.

    The least cost of the whole is the sum of the parts' least costs.
    """
    fixed: list[int] = []
    steps: tuple[Callable[[Part], Part], ...] = (
        lambda part: _without_free_classes(part, fixed),
        _without_dominated_nodes,
        lambda part: _without_forced_classes(part, fixed),
    )
    part = Part(graph, list(range(len(graph.nodes))))
    before = math.inf
    while (size := len(part.graph.nodes) + sum(map(len, part.graph.needs))) < 0.98 * before:
        before = size
        for step in steps:
            if time.monotonic() < deadline:
                part = step(part)
    return fixed, _split(part)


def may_gain(graph: EGraph) -> list[bool]:
    """For each class, whether a negative cost lies in or below it, so that using it may pay."""
    gains = [False] * len(graph.members)
    stack = [index for options in graph.options for index in options if graph.costs[index] < 0]
    while stack:
        eclass = graph.nodes[stack.pop()].eclass
        if not gains[eclass]:
            gains[eclass] = True
            stack += graph.users[eclass]
    return gains


def _without_free_classes(part: Part, fixed: list[int]) -> Part:
    """A class with a term that costs nothing takes that term."""
    graph = part.graph
    costs, needs, gains = graph.costs, graph.needs, may_gain(graph)
    waiting = [len(children) for children in needs]
    ready = [index for options in graph.options for index in options if not waiting[index]]
    free: set[int] = set()
    for index in ready:
        eclass = graph.nodes[index].eclass
        if not costs[index] and eclass not in free and not gains[eclass]:
            free.add(eclass)
            fixed.append(part.origin[index])
            for user in graph.users[eclass]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready.append(user)
    if not free:
        return part
    kept = (index for eclass, options in enumerate(graph.options) if eclass not in free for index in options)
    nodes = ((index, [child for child in needs[index] if child not in free], costs[index]) for index in kept)
    return part.rebuild(nodes, [root for root in graph.roots if root not in free])


def unavoidable(graph: EGraph) -> list[int]:
    """For each class, as bits, the classes that all of its terms hold: a greatest fixed point."""
    options, needs, component = graph.options, graph.needs, graph.component
    below = [-1] * len(options)
    queue = sorted((eclass for eclass, nodes in enumerate(options) if nodes), key=component.__getitem__)
    queued = [True] * len(options)
    for eclass in queue:
        queued[eclass] = False
        common = -1
        for index in options[eclass]:
            held = 1 << eclass
            for child in needs[index]:
                held |= below[child]
            common &= held
        if common != below[eclass]:
            below[eclass] = common
            for user in graph.users[eclass]:
                if not queued[owner := graph.nodes[user].eclass]:
                    queued[owner] = True
                    queue.append(owner)
    return below


def _without_dominated_nodes(part: Part) -> Part:
    """Drop a node that cannot avoid its own class, or that a rival replaces in any term at no more cost.

    A rival's child is free if the node cannot avoid it either. Otherwise it costs at most its tree cost, and closes
    no cycle if it lies in a lower component. Edges to such classes that the roots cannot avoid become roots.
    """
    graph = part.graph
    costs, needs, component, gains = graph.costs, graph.needs, graph.component, may_gain(graph)
    tracked = len(graph.members) <= _MOST_TRACKED_CLASSES
    below = unavoidable(graph) if tracked else []
    everywhere = 0
    for root in graph.roots if tracked else ():
        everywhere |= below[root]
    always = always_needed(graph) | {eclass for eclass in range(len(below)) if everywhere >> eclass & 1}
    at_most = _costs_at_most(graph, always)
    kept = []
    for eclass, options in enumerate(graph.options):
        home = component[eclass]
        rivals: list[int] = []
        for index in sorted(options, key=lambda i: costs[i] + sum([at_most[child] for child in needs[i]])):
            held = 0
            for child in needs[index] if tracked and len(options) > 1 else ():
                held |= below[child]
            if held >> eclass & 1:
                continue
            for rival in () if any([gains[child] for child in needs[index]]) else rivals[:_MOST_RIVALS]:
                cost = costs[rival]
                for child in needs[rival]:
                    if cost > costs[index]:
                        break
                    if not (child in needs[index] or held >> child & 1):
                        cost += math.inf if component[child] == home else at_most[child]
                if cost <= costs[index]:
                    break
            else:
                rivals.append(index)
        for index in rivals:
            kept.append((index, [c for c in needs[index] if c not in always or component[c] == home], costs[index]))
    return part.rebuild(kept, sorted(always))


def _costs_at_most(graph: EGraph, always: set[int]) -> list[float]:
    """The most that needing each class can add to a term. Classes that may gain are not bounded."""
    costs, needs, gains = graph.costs, graph.needs, may_gain(graph)
    at_most = [0.0] * len(graph.members)

    def settled(eclass: int, index: int, cost: float) -> None:
        at_most[eclass] = 0.0 if eclass in always else math.inf if gains[eclass] else cost

    settle(graph, lambda index: costs[index] + sum([at_most[child] for child in needs[index]]), settled)
    return at_most


def _without_forced_classes(part: Part, fixed: list[int]) -> Part:
    """Splice a class of one node into its users, where no cost is counted twice by that."""
    graph = part.graph
    options, roots = graph.options, set(graph.roots)
    costs = list(graph.costs)
    needs = [dict.fromkeys(children) for children in graph.needs]
    users = [dict.fromkeys(nodes) for nodes in graph.users]
    gone = set()
    for eclass in sorted(range(len(options)), key=graph.component.__getitem__, reverse=True):
        if len(options[eclass]) != 1 or eclass in roots:
            continue
        (index,) = options[eclass]
        owners = {graph.nodes[user].eclass for user in users[eclass]}
        if (costs[index] and len(owners) > 1) or len(needs[index]) > _MOST_SPLICED_CHILDREN or eclass in needs[index]:
            continue
        gone.add(eclass)
        fixed.append(part.origin[index])
        for child in needs[index]:
            del users[child][index]
            users[child].update(users[eclass])
        for user in users[eclass]:
            del needs[user][eclass]
            needs[user].update(needs[index])
            costs[user] += costs[index]
    kept = (index for eclass, nodes in enumerate(options) if eclass not in gone for index in nodes)
    return part.rebuild(((index, needs[index], costs[index]) for index in kept), graph.roots)


def _split(part: Part) -> list[Part]:
    graph = part.graph
    roots, seen = set(graph.roots), set()
    parts = []
    for root in graph.roots:
        if root in seen:
            continue
        seen.add(root)
        classes = [root]
        for eclass in classes:
            near = [graph.nodes[user].eclass for user in graph.users[eclass]]
            near += [child for index in graph.options[eclass] for child in graph.needs[index]]
            for other in near:
                if other not in seen:
                    seen.add(other)
                    classes.append(other)
        nodes = [index for eclass in classes for index in graph.options[eclass]]
        parts.append(part.keep(nodes, [eclass for eclass in classes if eclass in roots]))
    return parts
