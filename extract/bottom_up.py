"""Extractors that settle each class after its children: `tree` and `greedy`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from heapq import heapify, heappop, heappush

from eqsat_tensor.extract.graph import EGraph, Extraction, check
from eqsat_tensor.extract.selection import Selection

# A term that doubles at each of a thousand levels has a tree cost past any float.
_HUGE = 1e300
# Sets of descendants take quadratic room, so larger graphs rely on shared-out costs and on swaps.
_MOST_TRACKED_CLASSES = 10_000


def settle(
    graph: EGraph, price: Callable[[int], float], settled: Callable[[int, int, float], None] | None = None
) -> list[int]:
    """An acyclic choice for every class that a root may need, cheapest first (Knuth's extension of Dijkstra).

    `price(node)` is asked once the node's children are settled; `settled(eclass, node, price)` reports each choice.
    """
    nodes, users, component = graph.nodes, graph.users, graph.component
    waiting = [len(children) for children in graph.needs]
    choice = [-1] * len(users)
    heap = [(component[c], price(i), i) for c, options in enumerate(graph.options) for i in options if not waiting[i]]
    heapify(heap)
    while heap:
        _, cost, index = heappop(heap)
        eclass = nodes[index].eclass
        if choice[eclass] >= 0:
            continue
        choice[eclass] = index
        if settled:
            settled(eclass, index, cost)
        for user in users[eclass]:
            waiting[user] -= 1
            if not waiting[user] and choice[owner := nodes[user].eclass] < 0:
                heappush(heap, (component[owner], price(user), user))
    return choice


def by_tree_cost(graph: EGraph, share: Callable[[int], float] | None = None) -> list[int]:
    """The least cost as a tree; with `share`, each user of a class pays only that part of it."""
    costs = graph.costs
    children = graph.needs if share else [node.children for node in graph.nodes]
    total = [0.0] * len(graph.members)

    def price(index: int) -> float:
        cost = costs[index]
        for child in children[index]:
            cost += total[child]
        return cost

    def settled(eclass: int, index: int, cost: float) -> None:
        total[eclass] = max(-_HUGE, min(_HUGE, cost * share(eclass) if share else cost))

    return settle(graph, price, settled)


def by_shared_cost(graph: EGraph) -> list[int]:
    """Each class's cost is split among the classes that may use it: the area flow of technology mapping."""
    nodes, users = graph.nodes, graph.users
    return by_tree_cost(graph, lambda eclass: 1 / max(1, len({nodes[user].eclass for user in users[eclass]})))


def by_descendants(graph: EGraph) -> list[int]:
    """The least cost with each descendant counted once. Descendants that cost something are bits of an integer."""
    costs, needs = graph.costs, graph.needs
    below, total = [0] * len(graph.members), [0.0] * len(graph.members)
    bit_cost = [0.0]
    work = 300_000 + 10 * len(costs)

    def price(index: int) -> float:
        nonlocal work
        cost, counted = 0.0, 0
        for child in needs[index]:
            shared, fresh = below[child] & counted, below[child] & ~counted
            counted |= fresh
            bits = shared if shared.bit_count() < fresh.bit_count() else fresh
            work -= bits.bit_count()
            if work < 0 and shared:
                cost += total[child] * fresh.bit_count() / below[child].bit_count()
                continue
            part, rest = 0.0, bits
            while rest:
                top = rest.bit_length()
                part += bit_cost[top]
                rest ^= 1 << (top - 1)
            cost += total[child] - part if bits == shared else part
        return cost + costs[index]

    def settled(eclass: int, index: int, cost: float) -> None:
        total[eclass] = cost
        if costs[index]:
            below[eclass] = 1 << (len(bit_cost) - 1)
            bit_cost.append(costs[index])
        for child in needs[index]:
            below[eclass] |= below[child]

    return settle(graph, price, settled)


def tree(graph: EGraph, time_limit: float | None = None) -> Extraction:
    """The cheapest term if nothing were shared, as in egg. The reported cost still counts each class once."""
    return check(graph, by_tree_cost(graph))


def greedy_choices(graph: EGraph, deadline: float = math.inf) -> list[int]:
    """`greedy`'s choice for every class that a root may need, used or not."""
    starts: list[Callable[[EGraph], list[int]]] = [by_tree_cost]
    if any(len(options) > 1 for options in graph.options):
        small = sum(map(bool, graph.options)) <= _MOST_TRACKED_CLASSES
        starts += [by_descendants if small else by_shared_cost, lambda graph: settle(graph, float)]
    found: list[Selection] = []
    seen: list[list[int]] = []
    for start in starts:
        if found and time.monotonic() > deadline:
            break
        choice = start(graph)
        if choice not in seen:
            seen.append(choice)
            found.append(Selection(graph, choice))
            found[-1].descend(deadline)
    costs = [selection.cost() for selection in found]
    ties = [selection for selection, cost in zip(found, costs) if cost == min(costs)]
    return min(ties, key=lambda selection: max(selection.nodes(), default=0)).choice


def greedy(graph: EGraph, time_limit: float | None = None) -> Extraction:
    """Aware of sharing: the best of three bottom-up choices, each improved by swaps priced on the whole term."""
    return check(graph, greedy_choices(graph, math.inf if time_limit is None else time.monotonic() + time_limit))
