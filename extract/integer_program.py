"""Extraction as an integer program for HiGHS: a variable for each node and each class, and landmarks as cuts."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import highspy
import numpy as np

from eqsat_tensor.extract.graph import EGraph
from eqsat_tensor.extract.reduce import may_gain

# Costs are scaled so that a good term costs about this much; HiGHS's tolerances are absolute.
_SCALED_COST = 2**20
_SCALED_GAP = 1e-5


@dataclass
class Relaxation:
    """A term that holds node `n` costs at least `bound + reduced[n]`."""

    bound: float
    values: list[float]
    reduced: list[float]
    binding: list[list[int]]


class IntegerProgram:
    """Nodes that are not among the graph's options are left out. `size` is the magnitude of a good term's cost."""

    def __init__(self, graph: EGraph, cuts: Sequence[list[int]], size: float) -> None:
        self.graph, self.cuts = graph, cuts
        self.scale = math.ldexp(_SCALED_COST, -max(-900, math.frexp(size)[1]))
        self.nodes = [index for options in graph.options for index in options]
        self.classes = [eclass for eclass, options in enumerate(graph.options) if options]
        self.column = {index: column for column, index in enumerate(self.nodes)}
        self.used = {eclass: len(self.nodes) + offset for offset, eclass in enumerate(self.classes)}
        self.highs = highspy.Highs()
        self._set(output_flag=False, mip_rel_gap=0.0, mip_abs_gap=_SCALED_GAP)
        self._lower: list[float] = []
        self._upper: list[float] = []
        self._starts: list[int] = []
        self._columns: list[int] = []
        self._values: list[float] = []
        count = len(self.nodes) + len(self.classes)
        lower = np.zeros(count)
        lower[[self.used[root] for root in graph.roots]] = 1
        self.highs.addVars(count, lower, np.ones(count))
        costs = np.array([graph.costs[index] for index in self.nodes])
        self.highs.changeColsCost(len(costs), np.arange(len(costs)), np.minimum(costs, 1e15 / self.scale) * self.scale)
        for cut in cuts:
            self._row(1, math.inf, [self.column[index] for index in cut if index in self.column])
        self.edges: dict[tuple[int, int], list[int]] = {}
        roots, gains = set(graph.roots), may_gain(graph)
        for eclass in self.classes:
            self._row(0, 0, [self.column[index] for index in graph.options[eclass]], [self.used[eclass]])
            for index in graph.options[eclass]:
                for child in graph.needs[index]:
                    self.edges.setdefault((eclass, child), []).append(self.column[index])
            if gains[eclass] and eclass not in roots:  # a negative cost counts only where something uses it
                self._row(0, math.inf, [self.column[user] for user in graph.users[eclass]], [self.used[eclass]])
        for (eclass, child), columns in self.edges.items():
            back = self.edges.get((child, eclass), [])
            if back or child not in roots:
                self._row(-math.inf, 0, columns + back, [self.used[child]])

    def relax(self, deadline: float) -> Relaxation | None:
        """Solve the linear relaxation, which leaves long cycles to the landmarks."""
        self._run(deadline)
        if self.highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = self.highs.getSolution()
        values, reduced = [0.0] * len(self.graph.nodes), [0.0] * len(self.graph.nodes)
        for index, value, dual in zip(self.nodes, solution.col_value, solution.col_dual):
            values[index], reduced[index] = value, max(0.0, dual / self.scale)
        binding = [cut for cut, dual in zip(self.cuts, solution.row_dual) if dual]
        return Relaxation(self.highs.getInfo().objective_function_value / self.scale, values, reduced, binding)

    def solve(
        self,
        start: dict[int, int],
        deadline: float,
        most_branches: int | None,
        found: Callable[[dict[int, int]], None],
        bounded: Callable[[float], None],
    ) -> bool:
        """Report better choices and bounds as they come; say whether the last choice is optimal.

        `start` is a term among the options, children first.
        """
        graph, count = self.graph, len(self.nodes)
        level = self._forbid_cycles()
        self.highs.changeColsIntegrality(count, np.arange(count), np.ones(count, np.uint8))
        values = [0.0] * self.highs.getNumCol()
        placed: Counter[int] = Counter()
        for eclass, index in start.items():
            values[self.column[index]] = values[self.used[eclass]] = 1.0
            if eclass in level:
                values[level[eclass]] = placed[graph.component[eclass]]
                placed[graph.component[eclass]] += 1
        self._add_rows()
        self.highs.setSolution(len(values), np.arange(len(values), dtype=np.int32), np.array(values))
        if most_branches is not None:
            self._set(mip_max_nodes=most_branches)

        def report(solution: Iterable[float]) -> None:
            found({graph.nodes[index].eclass: index for index, value in zip(self.nodes, solution) if value > 0.5})

        self.highs.cbMipImprovingSolution.subscribe(lambda event: report(event.data_out.mip_solution))
        self.highs.cbMipInterrupt.subscribe(lambda event: bounded(event.data_out.mip_dual_bound / self.scale))
        self._run(deadline)
        if self.highs.getSolution().value_valid:
            report(self.highs.getSolution().col_value)
        return bool(self.highs.getModelStatus() == highspy.HighsModelStatus.kOptimal)

    def _forbid_cycles(self) -> dict[int, int]:
        """Within a strongly connected component, a class's level is above those of its node's children."""
        component = self.graph.component
        sizes = Counter(component)
        cyclic = [eclass for eclass in self.classes if sizes[component[eclass]] > 2]
        level = {eclass: self.highs.getNumCol() + offset for offset, eclass in enumerate(cyclic)}
        self.highs.addVars(len(cyclic), np.zeros(len(cyclic)), np.array([sizes[component[c]] - 1.0 for c in cyclic]))
        for (eclass, child), columns in self.edges.items():
            if eclass in level and component[eclass] == component[child]:
                size = sizes[component[eclass]]
                self._row(1 - size, math.inf, [level[eclass]], [level[child]])
                self._columns += columns
                self._values += [-size] * len(columns)
        return level

    def _row(self, lower: float, upper: float, added: list[int], subtracted: Sequence[int] = ()) -> None:
        self._lower.append(lower)
        self._upper.append(upper)
        self._starts.append(len(self._columns))
        self._columns += [*added, *subtracted]
        self._values += [1.0] * len(added) + [-1.0] * len(subtracted)

    def _add_rows(self) -> None:
        rows = (self._lower, self._upper, self._starts, self._columns, self._values)
        self.highs.addRows(len(self._lower), *rows[:2], len(self._columns), *rows[2:])
        for entries in rows:
            entries.clear()

    def _set(self, **options: float) -> None:
        for name, value in options.items():
            self.highs.setOptionValue(name, value)

    def _run(self, deadline: float) -> None:
        self._add_rows()
        self._set(time_limit=max(0.01, deadline - time.monotonic()))
        self.highs.run()
