"""XeGPU's matrix product spelled as a structured op."""

from __future__ import annotations

from typing import Any

from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.xegpu import DPAS, contraction
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder


class _Contractor(Rebuilder):
    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        return contraction(term) if term.op is DPAS else term


def without_dpas(program: Program) -> Program:
    """For back ends that know only the structured op."""
    return program.with_root(_Contractor()(program.root))
