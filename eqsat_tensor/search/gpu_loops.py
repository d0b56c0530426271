"""Makes one kernel of a `forall` that a user wrote over tiles of tensors, if the tiles fit a block."""

from __future__ import annotations

from typing import Any

from eqsat_tensor.codegen.triton.tuning import is_tuned
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, remake, walk
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder, Replacer
from eqsat_tensor.rules import reductions
from eqsat_tensor.search.gpu_tuning import tuned_loops
from eqsat_tensor.search.regions import on_tensors
from eqsat_tensor.targets import GpuTarget


class _Relaxer(Rebuilder):
    """Lets each sum in a scope be taken in any order, unless the precision forbids it."""

    def __init__(self, scope: Scope, rewriter: Rewriter) -> None:
        super().__init__(scope, scope)
        self.rewriter, self.keeps_owners = rewriter, True

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        use = reductions.relax_suggestion(term) if term.op is STRUCTURED else None
        relaxed = None if use is None else self.rewriter.apply(reductions.relax_op, term, use)
        return term if relaxed is None else relaxed


def _has_tiles(loop: Term) -> bool:
    scope = loop.attrs.scope
    inner = list(walk([loop.args[1]], lambda term: term.scope.within(scope)))
    has_launches = any(term.op is LOOP and is_tuned(term) for term in inner)
    return scope.kind == "forall" and not has_launches and any(map(on_tensors, inner))


def whole_kernels(root: Term, rewriter: Rewriter) -> dict[Term, Term]:
    """The outermost such loops, each with its form as a kernel."""
    found, frame, gpu = dict[Term, Term](), Frame().enter(root), rewriter.target
    assert isinstance(gpu, GpuTarget)
    loops = [term for term in walk([root]) if term.op is LOOP and not is_tuned(term) and _has_tiles(term)]
    for loop in sorted(loops, key=lambda each: each.scope.depth):
        if not any(loop.scope.within(outer.attrs.scope) for outer in found):
            body = _Relaxer(loop.attrs.scope, rewriter)(loop.args[1])
            try:
                found[loop] = next(tuned_loops(remake(loop, [loop.args[0], body]), frame, gpu))
            except ShapeError:
                continue
    return found


def with_whole_kernels(program: Program, rewriter: Rewriter) -> Program:
    found = whole_kernels(program.root, rewriter)
    return program.with_root(Replacer(found)(program.root)) if found else program
