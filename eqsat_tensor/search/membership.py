"""Whether a program is one of those that an e-graph holds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from eqsat_tensor.ir.control import LOOP
from eqsat_tensor.ir.kernels import CALL, Kernel, callee
from eqsat_tensor.ir.program import Program
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.saturate.instantiation import Simplifier
from eqsat_tensor.saturate.rewriter import WITHIN
from eqsat_tensor.search.choosing import Inliner, Priced, inline

_MOST_EXPANSIONS = 400


def _steps(root: Term) -> set[object]:
    return {each.step for term in walk([root]) if term.op is LOOP for each in term.attrs.scope.ranges}


def _vectors(root: Term) -> set[object]:
    return {term.type for term in walk([root]) if term.kind == "vector"}


class _Finder:
    def __init__(self, priced: Priced, root: Term) -> None:
        self.priced, self.steps, self.vectors = priced, _steps(root), _vectors(root)
        self._expansions: dict[Kernel, list[Term]] = {}

    def expansions(self, kernel: Kernel) -> list[Term]:
        """The kernel's inlined forms that use only loop steps and vector types that the program has."""
        if kernel not in self._expansions:
            self._expansions[kernel] = []
            self._expansions[kernel] = list(itertools.islice(self._expand(kernel), _MOST_EXPANSIONS))
        return self._expansions[kernel]

    def _expand(self, kernel: Kernel) -> Iterator[Term]:
        for plan in kernel.plans:
            if _steps(plan.term) <= self.steps and _vectors(plan.term) <= self.vectors:
                for bodies in itertools.product(*map(self.expansions, plan.callees)):
                    yield Inliner(dict(zip(plan.callees, bodies)))(plan.term)


def contains(priced: Priced, original: Program, program: Program) -> bool:
    """Looks the program up from its leaves: a term is held if an e-node has its op and its operands' classes."""
    if program.inputs != original.inputs or len(program.roots) != len(original.roots):
        return False
    finder, class_of = _Finder(priced, program.root), priced.class_of
    wanted = set(walk([program.root])) | set(walk([Simplifier()(program.root)]))
    held: dict[int, set[Term]] = {}
    by_head: dict[object, list[Term]] = {}
    for term in wanted:
        by_head.setdefault((term.op, term.attrs, term.scope), []).append(term)
    tried: set[object] = set()
    grew = True
    while grew:
        grew = False
        for node in priced.terms:
            operands = [held.get(class_of(arg), set()) for arg in node.args[node.op is CALL :]]
            found: set[Term] = set()
            if node.op is WITHIN:
                found = operands[0]
            elif node.op is CALL:
                for args in (each for each in itertools.product(*operands) if (node, each) not in tried):
                    tried.add((node, args))
                    bodies = finder.expansions(callee(node))
                    found |= wanted & {inline(node, body, args, node.attrs.sizes, node.scope) for body in bodies}
            elif not node.args and node.op.name != "kernel":
                found = {node}
            else:
                same = by_head.get((node.op, node.attrs, node.scope), ())
                found = {
                    t for t in same if len(t.args) == len(operands) and all(map(set.__contains__, operands, t.args))
                }
            members = held.setdefault(class_of(node), set())
            grew |= not found <= members
            members |= found
    pairs = zip(program.roots, original.roots)
    return all({root, Simplifier()(root)} & held.get(class_of(theirs), set()) for root, theirs in pairs)
