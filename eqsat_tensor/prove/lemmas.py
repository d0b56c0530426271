"""Checking a lemma about a concrete scalar body, in IEEE and bit-vector arithmetic."""

from __future__ import annotations

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.types import FLOAT_BITS
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import NoMeaning
from eqsat_tensor.ops.scalars import operation
from eqsat_tensor.programs.rule import Lemma
from eqsat_tensor.prove.refinement import lemma_claim
from eqsat_tensor.prove.solver import Budget, OutOfBudget, Solver
from eqsat_tensor.prove.world import ProofWorld


def prove_lemma(lemma: Lemma, signed_zeros: bool) -> bool:
    with ex.workspace():
        try:
            solver = Solver(Budget().times(0.25), thorough=True)
            world = ProofWorld(solver)
            _, defined, lhs, rhs = lemma_claim(LogicRegion(world), lemma)
            equal = ex.same(lhs, rhs)
            if not signed_zeros and lhs.sort in FLOAT_BITS:
                equal |= operation(Arith("cmpf", "oeq"), (lhs, rhs), ex.BOOL)
            return solver.proves(tuple(world.facts), defined & equal)
        except (OutOfBudget, NoMeaning, RecursionError):
            return False
