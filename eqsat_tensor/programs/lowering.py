"""Replaces the ops that a back end has no entry for by their expansions."""

from __future__ import annotations

from collections.abc import Container

from eqsat_tensor.ir.scope import Scope, inside
from eqsat_tensor.ir.term import Op, Term, walk
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder


class _Lowering(Rebuilder):
    def __init__(self, handled: Container[Op]) -> None:
        super().__init__()
        self.handled = handled

    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if term.op.expansion is None or term.op in self.handled:
            return term
        with inside(scope):
            return term.op.expansion(term)


def lowered_to(handled: Container[Op], program: Program) -> Program:
    """An expansion may hold ops that have expansions of their own. An op with neither entry nor expansion stays."""
    while any(term.op.expansion and term.op not in handled for term in walk(program.roots)):
        program = program.with_root(_Lowering(handled)(program.root))
    return program
