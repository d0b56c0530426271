"""A plain e-graph with costs, what an extractor returns, and the checker that every result passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from eqsat_tensor.errors import Error


class ExtractionError(Error, ValueError):
    """An e-graph is malformed or holds no finite term, or an extractor's choices are not a term."""


@dataclass(frozen=True, slots=True)
class Node:
    """An operator applied to classes. An infinite cost forbids the node."""

    op: str
    eclass: int
    children: tuple[int, ...] = ()
    cost: float = 1.0


@dataclass(frozen=True)
class Extraction:
    """One node for each class that the roots need; `cost` counts each once, however often it is used."""

    choices: dict[int, int]
    cost: float
    lower_bound: float = -math.inf
    optimal: bool = False


class EGraph:
    """Nodes and root classes. Nodes and classes are numbered from 0; treat the graph as read-only."""

    def __init__(
        self,
        nodes: Iterable[Node],
        roots: Iterable[int],
        node_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self.nodes = list(nodes)
        self.roots = tuple(dict.fromkeys(roots))
        self.node_names, self.class_names = node_names, class_names
        mentioned = [*self.roots, *(node.eclass for node in self.nodes)]
        mentioned += [child for node in self.nodes for child in node.children]
        if min(mentioned, default=0) < 0:
            raise ExtractionError(f"classes are numbered from 0, but got {min(mentioned)}")
        self.members: list[list[int]] = [[] for _ in range(max(mentioned, default=-1) + 1)]
        for index, node in enumerate(self.nodes):
            if not node.cost > -math.inf:
                raise ExtractionError(
                    f"node {self.node_name(index)!r} ({node.op}) costs {node.cost}",
                    hint="a cost is a finite number, or +inf to forbid the node",
                )
            self.members[node.eclass].append(index)

    def __repr__(self) -> str:
        return f"<EGraph of {len(self.nodes)} nodes in {len(self.members)} classes>"

    def node_name(self, node: int) -> str:
        return self.node_names[node] if self.node_names else f"n{node}"

    def class_name(self, eclass: int) -> str:
        return self.class_names[eclass] if self.class_names else f"c{eclass}"

    def with_costs(self, costs: Iterable[float]) -> EGraph:
        """The same graph under other costs, one for each node."""
        nodes = (Node(n.op, n.eclass, n.children, cost) for n, cost in zip(self.nodes, costs, strict=True))
        return EGraph(nodes, self.roots, self.node_names, self.class_names)

    @cached_property
    def costs(self) -> list[float]:
        return [node.cost for node in self.nodes]

    @cached_property
    def needs(self) -> list[tuple[int, ...]]:
        """Each node's children without repeats."""
        return [n.children if len(n.children) < 2 else tuple(dict.fromkeys(n.children)) for n in self.nodes]

    @cached_property
    def options(self) -> list[list[int]]:
        """Each class's nodes that are allowed and whose children have finite terms; empty if no root needs it."""
        nodes, needs = self.nodes, self.needs
        waiting = [len(children) for children in needs]
        users: list[list[int]] = [[] for _ in self.members]
        ready = []
        for index, node in enumerate(nodes):
            if node.cost == math.inf or node.eclass in needs[index]:
                waiting[index] = -1
                continue
            for child in needs[index]:
                users[child].append(index)
            if not node.children:
                ready.append(index)
        finite = [False] * len(users)
        for index in ready:
            eclass = nodes[index].eclass
            if not finite[eclass]:
                finite[eclass] = True
                for user in users[eclass]:
                    waiting[user] -= 1
                    if not waiting[user]:
                        ready.append(user)
        for root in self.roots:
            if not finite[root]:
                raise ExtractionError(
                    f"root class {self.class_name(root)!r} has no finite term",
                    hint="each of its nodes is subsumed, costs infinity, or leads only to such nodes or to a cycle",
                )
        options: list[list[int]] = [[] for _ in users]
        stack = list(self.roots)
        while stack:
            eclass = stack.pop()
            if not options[eclass]:
                options[eclass] = [index for index in self.members[eclass] if not waiting[index]]
                for index in options[eclass]:
                    stack += needs[index]
        return options

    @cached_property
    def users(self) -> list[list[int]]:
        """For each class, the options that have it as a child."""
        users: list[list[int]] = [[] for _ in self.members]
        needs = self.needs
        for options in self.options:
            for index in options:
                for child in needs[index]:
                    users[child].append(index)
        return users

    @cached_property
    def component(self) -> list[int]:
        """Each class's strongly connected component, numbered children first (Tarjan); -1 if no root needs it."""
        needs, options = self.needs, self.options
        component, found, low = ([-1] * len(options) for _ in range(3))
        pending: list[int] = []
        visited = finished = 0
        for root in self.roots:
            stack = [root]
            while stack:
                eclass = stack.pop()
                if eclass >= 0:
                    if found[eclass] < 0:
                        found[eclass] = low[eclass] = visited
                        visited += 1
                        pending.append(eclass)
                        stack.append(~eclass)
                        stack += [child for index in options[eclass] for child in needs[index] if found[child] < 0]
                    continue
                eclass = ~eclass
                for index in options[eclass]:
                    for child in needs[index]:
                        if component[child] < 0 and low[child] < low[eclass]:
                            low[eclass] = low[child]
                if low[eclass] == found[eclass]:
                    while component[eclass] < 0:
                        component[pending.pop()] = finished
                    finished += 1
        return component


Extractor = Callable[[EGraph, float | None], Extraction | Mapping[int, int]]


def check(graph: EGraph, choices: Mapping[int, int] | Sequence[int]) -> Extraction:
    """Confirm that `choices` is complete and acyclic, and price it. The result lists needed classes, children first."""
    nodes = graph.nodes
    done: dict[int, int] = {}
    entered: dict[int, int] = {}
    stack = list(reversed(graph.roots))
    while stack:
        eclass = stack.pop()
        if eclass < 0:
            done[~eclass] = entered[~eclass]
            continue
        if eclass in done:
            continue
        if eclass in entered:
            raise ExtractionError(f"the choices form a cycle through class {graph.class_name(eclass)!r}")
        try:
            index = choices[eclass]
        except LookupError:
            raise ExtractionError(f"class {graph.class_name(eclass)!r} is needed, but has no choice") from None
        if not hasattr(index, "__index__") or not 0 <= index < len(nodes) or nodes[index].eclass != eclass:
            hint = "choose a node by its index in graph.nodes, as graph.options lists them"
            raise ExtractionError(
                f"the choice {index!r} is not a node of class {graph.class_name(eclass)!r}", hint=hint
            )
        if nodes[index].cost == math.inf:
            raise ExtractionError(f"the chosen node {graph.node_name(index)!r} is subsumed or costs infinity")
        entered[eclass] = int(index)
        stack.append(~eclass)
        stack += nodes[index].children[::-1]
    try:
        return Extraction(done, math.fsum(nodes[index].cost for index in done.values()))
    except OverflowError:
        raise ExtractionError("the chosen costs add up to more than a float holds", hint="scale them down") from None


def always_needed(graph: EGraph) -> set[int]:
    """The roots, the children that all of a root's nodes share, and so on down."""
    needed, stack = set(graph.roots), list(graph.roots)
    while stack:
        first, *others = [graph.needs[index] for index in graph.options[stack.pop()]]
        common = set(first).intersection(*others) - needed
        needed |= common
        stack += common
    return needed


def plain_bound(graph: EGraph) -> float:
    """A lower bound in linear time: the classes that every term needs, and all that negative costs could save."""
    options, costs, needed = graph.options, graph.costs, always_needed(graph)
    least = ((eclass, min([costs[index] for index in nodes])) for eclass, nodes in enumerate(options) if nodes)
    try:
        return math.fsum(cost for eclass, cost in least if cost < 0 or eclass in needed)
    except OverflowError:
        return -math.inf
