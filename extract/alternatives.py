"""More than one term: the cheapest few, and random ones."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections.abc import Iterator
from heapq import heappop, heappush, nsmallest

from eqsat_tensor.extract.bottom_up import by_tree_cost, greedy_choices, settle
from eqsat_tensor.extract.graph import EGraph, Extraction, ExtractionError, check
from eqsat_tensor.extract.selection import Selection

_ENUMERATED_NODES = 100
_ENUMERATION_STEPS = 20_000
_MOST_REPEATS = 60


def top_k(
    graph: EGraph, k: int, start: Extraction | None = None, time_limit: float | None = None
) -> Iterator[Extraction]:
    """Up to `k` distinct terms, cheapest first, found by best-first swaps from `start` (by default `greedy`'s).

    They are the true k cheapest where no class is shared or in a cycle, and on graphs small enough to enumerate.
    """
    if k <= 0:
        return
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    choice = greedy_choices(graph, deadline) if start is None else completed(graph, start.choices)
    found: dict[frozenset[int], Extraction] = {}
    parents = [choice]
    detours: list[int] = []
    heap = [(0.0, 0, -1)]
    while heap and len(found) < k and not (found and time.monotonic() > deadline):
        _, parent, swapped = heappop(heap)
        choice = list(parents[parent])
        if swapped >= 0:
            choice[graph.nodes[swapped].eclass] = swapped
        term = check(graph, choice)
        if found.setdefault(frozenset(term.choices.values()), term) is not term or len(found) == k:
            continue
        swaps = [i for eclass, chosen in term.choices.items() for i in graph.options[eclass] if i != chosen]
        for detour in (False, True):
            if detour:  # an unused class's cheapest node often leads back to the class that is swapped
                detours = detours or completed(graph, term.choices, independent=True)
                choice = [term.choices.get(eclass, index) for eclass, index in enumerate(detours)]
            selection = Selection(graph, choice)
            changes = [(selection.change(graph.nodes[index].eclass, index), index) for index in swaps]
            for change, index in nsmallest(k, changes):
                if change < math.inf:
                    heappush(heap, (term.cost + change, len(parents), index))
            parents.append(choice)
            if not (swaps := [index for change, index in changes if change == math.inf]):
                break
    if sum(map(len, graph.options)) <= _ENUMERATED_NODES and time.monotonic() < deadline:
        ceiling = max(term.cost for term in found.values()) if len(found) == k else math.inf
        for term in enumerate_terms(graph, ceiling, deadline)[0]:
            found.setdefault(frozenset(term.choices.values()), term)
    yield from sorted(found.values(), key=lambda term: term.cost)[:k]


def completed(graph: EGraph, choices: dict[int, int], independent: bool = False) -> list[int]:
    """`choices`, as far as they are acyclic, and a cheap choice for every other class.

    If `independent`, the other classes lean on as few of the given ones as they can.
    """
    costs, needs, nodes = graph.costs, graph.needs, graph.nodes
    added = [0.0] * len(graph.members)

    def price(index: int) -> float:
        chosen = choices.get(nodes[index].eclass)
        if chosen is None:
            return costs[index] + sum([added[child] for child in needs[index]])
        return math.inf if chosen != index else 1e308 if independent else -math.inf

    def settled(eclass: int, index: int, cost: float) -> None:
        added[eclass] = 0.0 if eclass in choices else max(-1e300, min(1e300, cost))

    return settle(graph, price, settled)


def enumerate_terms(graph: EGraph, ceiling: float, deadline: float) -> tuple[list[Extraction], bool]:
    """Terms that cost less than `ceiling`, found in a bounded number of steps, and whether those are all."""
    terms: list[Extraction] = []
    costs, needs = graph.costs, graph.needs
    least = [min((costs[index] for index in options), default=0.0) for options in graph.options]
    negative = {eclass for eclass, cost in enumerate(least) if cost < 0}
    stack: list[tuple[float, dict[int, int], frozenset[int]]] = [(0.0, {}, frozenset(graph.roots))]
    for _ in range(_ENUMERATION_STEPS):
        if not stack or time.monotonic() > deadline:
            break
        cost, choices, wanted = stack.pop()
        if cost + sum(least[eclass] for eclass in (wanted | negative).difference(choices)) >= ceiling:
            continue
        if wanted:
            eclass = min(wanted)
            for index in graph.options[eclass]:
                more = {**choices, eclass: index}
                stack.append((cost + costs[index], more, wanted.union(needs[index]).difference(more)))
            continue
        with contextlib.suppress(ExtractionError):
            terms.append(check(graph, choices))
    return terms, not stack


def sample(graph: EGraph, count: int, seed: int = 0) -> Iterator[Extraction]:
    """Up to `count` distinct random terms, cheap or not. Each steers toward a node that no earlier one holds."""
    generator = random.Random(seed)
    options, needs, nodes = graph.options, graph.needs, graph.nodes
    plain = by_tree_cost(graph)
    way_in = dict.fromkeys(graph.roots, -1)
    queue = list(graph.roots)
    for eclass in queue:
        for index in generator.sample(options[eclass], len(options[eclass])):
            for child in needs[index]:
                if child not in way_in:
                    way_in[child] = index
                    queue.append(child)
    targets = [index for eclass in queue for index in options[eclass]]
    generator.shuffle(targets)
    # The first node of each operator comes first (from the end), so that rare kinds of node are drawn early.
    targets += {nodes[index].op: index for index in targets}.values()
    drawn = [0] * len(nodes)
    seen: set[frozenset[int]] = set()
    selection = Selection(graph, plain)
    patience = _MOST_REPEATS if len(nodes) < 10_000 else _MOST_REPEATS // 10
    repeats = 0
    while len(seen) < count and repeats < patience:
        while targets and drawn[targets[-1]]:
            targets.pop()
        path, step = {}, targets.pop() if targets else -1
        while step >= 0:
            path[nodes[step].eclass] = step
            step = way_in[nodes[step].eclass]
        # Going on from the last term reaches nodes that would close a cycle with the plain choices.
        selection = Selection(graph, selection.choice if repeats % 3 else plain)
        if any(selection.may_cycle(eclass, index) for eclass, index in path.items()):
            selection = Selection(graph, completed(graph, path))
        daring = 0.7 if repeats else generator.choice((0.1, 0.3, 0.6, 1.0))
        visited: set[int] = set()
        stack = list(graph.roots)
        while stack:
            eclass = stack.pop()
            if eclass in visited:
                continue
            visited.add(eclass)
            wishes = [path[eclass]] if eclass in path else []
            if len(options[eclass]) > 1 and generator.random() < daring:
                wishes += nsmallest(3, options[eclass], key=lambda i: (1 + drawn[i]) * generator.expovariate(1))
            for index in wishes:
                if not selection.may_cycle(eclass, index):
                    selection.choice[eclass] = index
                    break
            stack += needs[selection.choice[eclass]]
        term = check(graph, selection.choice)
        key = frozenset(term.choices.values())
        repeats = repeats + 1 if key in seen else 0
        if not repeats:
            seen.add(key)
            for index in key:
                drawn[index] += 1
            yield term
