"""Lower bounds by dual ascent on landmarks: sets of nodes of which every term holds at least one.

Extraction is delete-free planning, with nodes as actions; this is LM-cut (Helmert and Domshlak, 2009).
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from heapq import heapify, heappop, heappush

from eqsat_tensor.extract.graph import EGraph


@dataclass
class Landmarks:
    """Every term costs at least `bound` plus the `slack` of its nodes."""

    cuts: list[list[int]]
    bound: float
    slack: list[float]


def find_landmarks(graph: EGraph, deadline: float = math.inf, most: int = 2000, waste: float = 0.0) -> Landmarks:
    """Slack below the share `waste` of a node's cost is given up, for fewer landmarks and a weaker bound."""
    options, needs, users = graph.options, graph.needs, graph.users
    owner = [node.eclass for node in graph.nodes]
    slack = [max(cost, 0.0) for cost in graph.costs]
    crumb = [cost * waste for cost in slack]
    paid = [min(0.0, *[graph.costs[index] for index in nodes]) for nodes in options if nodes]
    cuts: list[list[int]] = []
    # A class's depth is the least slack that the costliest path of one of its terms can have.
    depth = [math.inf] * len(options)
    depth_of = depth.__getitem__
    cut = [index for nodes in options for index in nodes if not needs[index]]
    while True:
        heap = []
        for index in cut:
            if (cost := slack[index]) < (known := depth[owner[index]]):
                for child in needs[index]:
                    if (through := slack[index] + depth[child]) > cost:
                        cost = through
                if cost < known:
                    depth[owner[index]] = cost
                    heap.append((cost, owner[index]))
        heapify(heap)
        while heap:
            reached, eclass = heappop(heap)
            if reached > depth[eclass]:
                continue
            for user in users[eclass]:
                if reached + slack[user] < depth[owner[user]]:
                    cost = reached
                    for child in needs[user]:
                        if depth[child] > cost:
                            cost = depth[child]
                    if (cost := cost + slack[user]) < depth[owner[user]]:
                        depth[owner[user]] = cost
                        heappush(heap, (cost, owner[user]))
        goal = max(graph.roots, key=depth_of)
        if depth[goal] <= 0 or len(cuts) >= most or time.monotonic() > deadline:
            return Landmarks(cuts, math.fsum(paid), slack)
        # Every term enters the zone somewhere, and only nodes with slack can do so.
        zone, stack, crossing = {goal}, [goal], []
        outside = zone.isdisjoint
        while stack:
            for index in options[stack.pop()]:
                if not outside(needs[index]):
                    continue
                if slack[index]:
                    crossing.append(index)
                else:
                    zone.add(deepest := max(needs[index], key=depth_of))
                    stack.append(deepest)
        cut = [index for index in crossing if outside(needs[index])]
        step = min([slack[index] for index in cut])
        cuts.append(cut)
        paid.append(step)
        for index in cut:
            left = slack[index] - step
            slack[index] = left if left > crumb[index] else 0.0
