"""Costs for choosing among the forms that algebra makes, before any is scheduled.

Algebra moves elementwise work from before a product to after it. A model prices each op as a pass over memory, which
hides the gain: a schedule starts a product from its fill, and applies its *epilogue*, while the tile is at hand.
"""

from __future__ import annotations

import math
from dataclasses import replace

from eqsat_tensor.cost.frame import CostModel, Frame
from eqsat_tensor.cost.work import arithmetic
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.shapes import permute
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.choosing import Priced
from eqsat_tensor.search.regions import on_tensors
from eqsat_tensor.targets import CpuTarget, GpuTarget

_IN_TILE = 1e-3  # what is left of the cost of a pass, so that one op is still cheaper than two


def _is_map(term: Term) -> bool:
    return on_tensors(term) and not term.attrs.maps.reductions


def _operations_a_second(target: CpuTarget | GpuTarget) -> float:
    if isinstance(target, CpuTarget):
        return target.threads * target.fma_units * target.vector_bytes / 4 * target.clock_ghz * 1e9
    return target.units * target.fp32_lanes * target.clock_ghz * 1e9


class _Epilogues:
    def __init__(self, priced: Priced) -> None:
        self._class_of = priced.class_of
        self._products = {priced.class_of(term) for term in priced.terms if is_contraction(term)}
        self._depths: dict[Term, int] = {}

    def is_product(self, term: Term) -> bool:
        """Whether its class has one."""
        return self._class_of(term) in self._products

    def __contains__(self, term: Term) -> bool:
        """Whether an op reads a product in place, and nothing that needs more of it, as a row's maximum does."""
        if not _is_map(term):
            return False
        maps = term.attrs.maps
        inputs = term.args[: maps.inputs]
        products = [x for x, own in zip(inputs, maps.maps) if own == maps.maps[-1] and self.is_product(x)]
        if not products:
            return False
        last = max(products, key=self._depth)
        later = walk([x for x in inputs if x is not last], lambda each: self._depth(each) >= self._depth(last))
        return last.scope is term.scope and last not in later

    def _depth(self, root: Term) -> int:
        for term in walk([root], lambda term: term not in self._depths):
            self._depths[term] = 1 + max(map(self._depths.__getitem__, term.needs), default=0)
        return self._depths[root]


def as_scheduled(priced: Priced, model: CostModel, target: CpuTarget | GpuTarget) -> Priced:
    """Corrects a graph of the model's ideal costs. Fills and work on constants are free, and an epilogue costs its
    arithmetic. A slice of a merged product loses its epilogue, and must be copied to be a result: that is a pass."""
    frame, epilogues, nodes = Frame(), _Epilogues(priced), priced.graph.nodes
    mapped = {child for node, term in zip(nodes, priced.terms) if _is_map(term) for child in node.children}
    mapped.update(priced.graph.roots)

    def corrected(term: Term, eclass: int, cost: float) -> float:
        if frame.is_precomputed(term):
            return 0.0
        if term.op is EXTRACT_SLICE and term.kind == "tensor" and eclass in mapped:
            is_part = epilogues.is_product(term.args[0]) or term.args[0] in epilogues
            with inside(term.scope):
                return cost + (model.ideal_node(permute(term, range(term.ndim)), frame) if is_part else 0.0)
        if not cost or not _is_map(term):
            return cost
        if not term.attrs.maps.inputs and not term.attrs.body.positions:
            return 0.0
        computing = frame.runs(term.scope) * arithmetic(term, frame) / _operations_a_second(target)
        return computing + cost * (_IN_TILE if term in epilogues else 1.0)

    pairs = zip(priced.terms, nodes) if model.unit == "s" else ()
    costs = [node.cost if node.cost == math.inf else corrected(term, node.eclass, node.cost) for term, node in pairs]
    return replace(priced, graph=priced.graph.with_costs(costs)) if costs else priced
