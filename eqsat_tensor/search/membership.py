"""Whether a program is one of those that an e-graph holds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from eqsat_tensor.egraph.encoding import WITHIN
from eqsat_tensor.egraph.instantiation import Simplifier
from eqsat_tensor.ir.body import ELEMENT, POSITION
from eqsat_tensor.ir.control import LOOP
from eqsat_tensor.ir.kernels import CALL, Kernel, callee
from eqsat_tensor.ir.leaves import CONSTANT
from eqsat_tensor.ir.program import Program
from eqsat_tensor.ir.rebuild import Rebuilder
from eqsat_tensor.ir.structured import STRUCTURED
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.search.choosing import Inliner, Priced, inline

_MOST_EXPANSIONS = 400
_DEEPEST = 100


def _steps(root: Term) -> set[object]:
    return {each.step for term in walk([root]) if term.op is LOOP for each in term.attrs.scope.ranges}


def _vectors(root: Term) -> set[object]:
    return {term.type for term in walk([root]) if term.kind == "vector" and term.op.name == "read"}


class _Spellings:
    """Numbers terms alike if they differ only as a trip through MLIR makes them: in notes, in the destination that an
    elementwise op overwrites, and in how elementwise ops on vectors, splats and transposes are cut into ops."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._terms: dict[Term, int] = {}
        self._elements: dict[tuple[Term, tuple[int, ...]], int] = {}

    def __call__(self, root: Term) -> int:
        for term in walk([root], lambda term: term not in self._terms):
            self._terms[term] = self._number((term.op, term.attrs, term.scope, *(self._terms[a] for a in term.args)))
            if _is_splat(term) or _is_elementwise(term):
                element = self._element(term, tuple(range(len(term.shape))), 0)
                self._terms[term] = self._number((term.type, element))
        return self._terms[root]

    def _number(self, key: object) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _element(self, term: Term, axes: tuple[int, ...], depth: int) -> int:
        """The number of the term's element at a position; `axes` names the position's coordinates."""
        if _is_splat(term):
            return self._number(term.attrs.value)
        if not _is_elementwise(term) or depth > _DEEPEST or (depth and term.kind != "vector" and term.attrs.body.used):
            element = self._number((self._terms[term], axes))
            if axes == tuple(range(len(axes))):  # so that a plain copy is its source
                self._numbers.setdefault((term.type, element), self._terms[term])
            return element
        if (term, axes) not in self._elements:
            maps, body = term.attrs.maps.maps, term.attrs.body
            axis_of, values = dict(zip(maps[-1], axes)), dict[Term, int]()
            for step in body.steps:
                if step.op is ELEMENT:
                    at = tuple(axis_of[entry] for entry in maps[step.attrs.operand])
                    values[step] = self._element(term.args[step.attrs.operand], at, depth + 1)
                elif step.op is CONSTANT:
                    values[step] = self._number(step.attrs.value)
                else:
                    values[step] = self._number((step.op, step.attrs, *(values[each] for each in step.args)))
            self._elements[term, axes] = values[body.results[0]]
        return self._elements[term, axes]


def _is_splat(term: Term) -> bool:
    return term.op is CONSTANT and not term.attrs.value.array.ndim


def _is_elementwise(term: Term) -> bool:
    if term.op is not STRUCTURED or term.attrs.maps.outputs != 1 or term.attrs.maps.reductions:
        return False
    maps = term.attrs.maps.maps
    return set().union(*maps) <= set(maps[-1]) and all(step.op is not POSITION for step in term.attrs.body.steps)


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
    spelling = _Spellings()
    spelled: dict[int, set[Term]] = {}
    for term in wanted:
        spelled.setdefault(spelling(term), set()).add(term)
        by_head.setdefault((term.op, term.attrs, term.scope), []).append(term)
    tried: set[object] = set()
    grew, ordinary = True, Rebuilder()
    while grew:
        grew = False
        for owned in priced.terms:
            node = ordinary(owned)
            operands = [held.get(class_of(arg), set()) for arg in owned.args[owned.op is CALL :]]
            found: set[Term] = set()
            if node.op is WITHIN:
                found = operands[0]
            elif node.op is CALL:
                for args in (each for each in itertools.product(*operands) if (node, each) not in tried):
                    tried.add((node, args))
                    for body in finder.expansions(callee(node)):
                        found |= spelled.get(spelling(inline(node, body, args, node.attrs.sizes, node.scope)), set())
            elif not node.args and node.op.name != "kernel":
                found = {node}
            else:
                same = by_head.get((node.op, node.attrs, node.scope), ())
                found = {
                    t for t in same if len(t.args) == len(operands) and all(map(set.__contains__, operands, t.args))
                }
            members = held.setdefault(class_of(owned), set())
            grew |= not found <= members
            members |= found
    pairs = zip(program.roots, priced.roots)
    return all({root, Simplifier()(root)} & held.get(class_of(theirs), set()) for root, theirs in pairs)
