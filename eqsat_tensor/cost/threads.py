"""What it costs to share a loop among a CPU's threads, and from how much work that pays."""

from __future__ import annotations

from eqsat_tensor.cost.work import NO_WORK
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Size
from eqsat_tensor.ir.scope import Scope, scope_of
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.ops.body import body_weight
from eqsat_tensor.ops.memory import OPAQUE
from eqsat_tensor.ops.shapes import product
from eqsat_tensor.ops.slices import INSERT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.ops.transfers import WRITE
from eqsat_tensor.targets import CpuTarget

FORK_CYCLES = 4000
_SCALAR = 8  # a step on one element takes as long as one on so many lanes


def _work(term: Term) -> Size:
    """In steps on one lane, roughly."""
    if term.regions:
        bodies = term.args[-len(term.regions) :]
        return sum(_region_work(body, scope) for body, scope in zip(bodies, term.regions))
    if term.op is STRUCTURED:
        return product(extents(term)) * (1 + body_weight(term.attrs.body, True))
    moved = term.args[0] if term.op in (WRITE, INSERT_SLICE) else term
    if term.op in NO_WORK and term.op is not OPAQUE:
        return 0
    return product(moved.shape) if moved.kind in ("tensor", "vector") else _SCALAR


def _region_work(root: Term, scope: Scope) -> Size:
    """Each step of a loop is taken to do as much as the middle one."""
    middles = {at.atom: (span.start + span.stop) // 2 for at, span in zip(scope.variables, scope.ranges)}

    def leaf(atom: Atom) -> Size:
        return middles.get(atom, ix.from_atom(atom))

    once: Size = ix.substitute(sum(map(_work, region_terms([root], scope))), leaf)
    return once * product(span.trips for span in scope.ranges)


def is_worth_sharing(loop: Term, target: CpuTarget) -> Cond:
    """A test for the time when a `forall` starts. One of a fixed size, or whose work depends on data, always is."""
    work = _work(loop)
    if isinstance(work, int) or not loop.scope.within(scope_of(work)):
        return True
    return work >= FORK_CYCLES * target.vector_bytes // 2
