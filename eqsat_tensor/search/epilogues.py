"""The cost of an op before it is scheduled, for choosing among the forms that algebra makes.

Algebra moves elementwise work from before a product to after it. A model prices each op as a pass over memory, which
hides the gain: a schedule starts a product from its fill, and applies its *epilogue*, while the tile is at hand.
"""

from __future__ import annotations

from eqsat_tensor.cost.frame import CostModel, Frame
from eqsat_tensor.cost.work import arithmetic
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.search.regions import on_tensors
from eqsat_tensor.targets import CpuTarget, GpuTarget

_IN_TILE = 1e-3  # what is left of the cost of a pass, so that one op is still cheaper than two


class EpilogueCosts:
    def __init__(self, model: CostModel, target: CpuTarget | GpuTarget) -> None:
        self.model = model
        if isinstance(target, CpuTarget):
            lanes = target.threads * target.fma_units * target.vector_bytes // 4
        else:
            lanes = target.units * target.fp32_lanes
        self._rate = lanes * target.clock_ghz * 1e9
        self._depths: dict[Term, int] = {}

    def __call__(self, term: Term, frame: Frame) -> float:
        alone = self.model.ideal_node(term, frame)
        if not alone or not on_tensors(term) or term.attrs.maps.reductions:
            return alone
        computing = frame.runs(term.scope) * arithmetic(term, frame) / self._rate
        is_fill = not term.attrs.maps.inputs and not term.attrs.body.positions
        return 0.0 if is_fill else computing + alone * (_IN_TILE if self._is_epilogue(term) else 1.0)

    def _is_epilogue(self, term: Term) -> bool:
        """Whether it reads a product in place, and nothing that needs more of that product, as a row's maximum does."""
        maps = term.attrs.maps
        inputs = term.args[: maps.inputs]
        products = [x for x, own in zip(inputs, maps.maps) if own == maps.maps[-1] and is_contraction(x)]
        if not products:
            return False
        last = max(products, key=self._depth)
        later = walk([x for x in inputs if x is not last], lambda each: self._depth(each) >= self._depth(last))
        return last.scope is term.scope and last not in later

    def _depth(self, root: Term) -> int:
        for term in walk([root], lambda term: term not in self._depths):
            self._depths[term] = 1 + max(map(self._depths.__getitem__, term.needs), default=0)
        return self._depths[root]
