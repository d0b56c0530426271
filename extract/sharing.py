"""`together`: as `greedy`, and then with changes that no single swap leads to.

A swap brings in classes whose nodes were chosen without regard to the term, so those are chosen again with the term's
own classes taken as free. And one product that gives Q, K and V costs more than any one of the three that it replaces,
so classes that can share a node change at once.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict

from eqsat_tensor.extract.alternatives import completed
from eqsat_tensor.extract.bottom_up import greedy_choices
from eqsat_tensor.extract.graph import EGraph, Extraction, check
from eqsat_tensor.extract.selection import ROUNDING, Selection

_MOST_ENTERED = 32  # classes that one swap is followed into
_PASSES = 4


def _entered(selection: Selection, node: int) -> list[int]:
    """The classes that choosing a node would bring into the term, nearest first."""
    found = [child for child in selection.needs[node] if not selection.uses[child]]
    for eclass in found:
        if len(found) < _MOST_ENTERED:
            below = selection.needs[selection.choice[eclass]]
            found += [child for child in below if not selection.uses[child] and child not in found]
    return found


def _joint_swaps(selection: Selection) -> list[tuple[tuple[int, int], ...]]:
    """For each costly class outside the term that several of its classes could use: their swaps. Largest first."""
    first, cheapest = (defaultdict[int, dict[int, int]](dict) for _ in range(2))  # a class may have several such nodes
    for eclass, options in enumerate(selection.graph.options):
        for node in options if selection.uses[eclass] else ():
            for entered in _entered(selection, node):
                if selection.costs[selection.choice[entered]] > 0:
                    first[entered].setdefault(eclass, node)
                    rival = cheapest[entered].get(eclass, node)
                    cheapest[entered][eclass] = min(rival, node, key=selection.costs.__getitem__)
    groups = dict.fromkeys(tuple(each.items()) for each in (*first.values(), *cheapest.values()) if len(each) > 1)
    return sorted(groups, key=len, reverse=True)


def _try(selection: Selection, swaps: tuple[tuple[int, int], ...]) -> None:
    """Makes all the swaps, takes back each that does not pay even so, and keeps the rest if the term is cheaper."""
    journal, total = [], 0.0

    def swap(eclass: int, node: int, most: float) -> None:
        nonlocal total
        if selection.uses[eclass] and (change := selection.change(eclass, node)) < most:
            journal.append((eclass, selection.choice[eclass]))
            selection.swap(eclass, node)
            total += change

    for eclass, node in swaps:
        swap(eclass, node, math.inf)
    scale = sum(abs(selection.costs[node]) for _, node in journal)
    for eclass, old in list(journal):
        swap(eclass, old, 0.0)
    if not total < -ROUNDING * scale:
        for eclass, old in reversed(journal):
            selection.swap(eclass, old)


def together(graph: EGraph, time_limit: float | None = None) -> Extraction:
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    best = check(graph, greedy_choices(graph, deadline))
    for _ in range(_PASSES):
        selection = Selection(graph, completed(graph, best.choices))
        selection.descend(deadline)
        for swaps in _joint_swaps(selection):
            if time.monotonic() < deadline:
                _try(selection, swaps)
        found = check(graph, selection.choice)
        if not found.cost < best.cost:
            break
        best = found
    return best
