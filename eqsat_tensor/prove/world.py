"""What both sides of a claim share, with z3 behind it."""

from __future__ import annotations

from eqsat_tensor.ir.term import Term
from eqsat_tensor.logic.region import LogicRegion, World
from eqsat_tensor.logic.values import Denotation
from eqsat_tensor.prove import loops
from eqsat_tensor.prove.equality import Equality
from eqsat_tensor.prove.solver import Solver


class ProofWorld(World):
    solver: Solver

    def __init__(self, solver: Solver) -> None:
        super().__init__(solver)
        self.equality = Equality(solver)

    def loop(self, region: LogicRegion, term: Term, initial: Denotation) -> Denotation:
        return loops.final_value(region, term, initial, self.equality)
