"""Whether a program is one of those that an e-graph holds."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from eqsat_tensor.egraph.encoding import WITHIN
from eqsat_tensor.egraph.instantiation import Simplifier
from eqsat_tensor.egraph.schedules import members
from eqsat_tensor.egraph.schedules.members import LoopNode, Member
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.term import Op, Term, walk
from eqsat_tensor.ir.types import Shaped, is_static
from eqsat_tensor.ops.body import ELEMENT, POSITION
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import READ
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.search.building import in_registers
from eqsat_tensor.search.choosing import Priced
from eqsat_tensor.search.scheduling import Scheduling

_MOST_EXPANSIONS = 400
_DEEPEST = 100


def _feature(op: Op, attrs: Any, types: Sequence[Any], is_masked: bool) -> object:
    """What an e-node has in common with any op that is built from it; None if nothing is sure."""
    if op is READ:
        return op, in_registers(Shaped("vector", attrs.shape, types[0].dtype)), is_masked
    if op is STRUCTURED and types[-1].kind == "tensor":
        return op, types[-1].dtype, len(types[-1].shape), bool(attrs.maps.reductions)
    if op is STRUCTURED and attrs.maps.reductions:
        return op, frozenset(in_registers(each).shape for each in types if each.shape)
    return None


def _features(root: Term) -> set[object]:
    """Those of its ops, and the steps of its loops."""
    terms = list(walk([root]))
    steps = {each.step for term in terms if term.op is LOOP for each in term.attrs.scope.ranges}
    ops = (_feature(term.op, term.attrs, [arg.type for arg in term.args], len(term.args) > 2) for term in terms)
    return {None, *steps, *ops}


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
    """Lists a class's closed terms, of those e-nodes alone whose features a program has."""

    def __init__(self, scheduling: Scheduling, root: Term) -> None:
        self.scheduling, self.features, classes = scheduling, _features(root), scheduling.terms.schedules.members
        possible = {eclass: list(filter(self._may_occur, held)) for eclass, held in classes.items()}
        self._viable: dict[int, list[Member]] = {}
        while True:
            ready = self._viable.keys()
            viable = {c: [each for each in held if ready >= set(each.children)] for c, held in possible.items()}
            if (viable := {eclass: held for eclass, held in viable.items() if held}) == self._viable:
                break
            self._viable = viable
        self.expansions = cache(self._expand)

    def _may_occur(self, member: Member) -> bool:
        if type(member) is LoopNode:
            is_inlined = member.kind in ("Unroll", "Pad", "Version") or (member.extent < 2 * member.step) is True
            return is_inlined or member.step in self.features
        if type(member) is not members.OpNode:
            return True
        attrs, types = member.fields
        is_masked = member.op is READ and (len(types) > 2 or not is_static(attrs.shape))
        try:
            return _feature(member.op, attrs, types, is_masked) in self.features
        except ShapeError:
            return False

    def _choices(self, pending: list[tuple[int, ...]], chosen: dict[int, Member]) -> Iterator[dict[int, Member]]:
        """Each of `pending` is a class, after those on the way down to it."""
        pending = [path for path in pending if path[-1] not in chosen]
        if not pending:
            yield chosen
            return
        path, *rest = pending
        for member in self._viable.get(path[-1], ()):
            if set(path).isdisjoint(member.children):
                below = [(*path, child) for child in member.children]
                yield from self._choices([*below, *rest], chosen | {path[-1]: member})

    def _expand(self, eclass: int) -> list[Term]:
        found, memo = [], dict[Any, Term]()
        for chosen in itertools.islice(self._choices([(eclass,)], {}), _MOST_EXPANSIONS):
            with contextlib.suppress(ShapeError):
                found.append(self.scheduling.finished(self.scheduling.chosen(chosen.__getitem__, memo)(eclass)))
        return found


def contains(priced: Priced, original: Program, program: Program) -> bool:
    """Looks the program up from its leaves: a term is held if an e-node has its op and its operands' classes."""
    if program.inputs != original.inputs or len(program.roots) != len(original.roots):
        return False
    scheduling, class_of = priced.scheduling, priced.class_of
    finder = scheduling and _Finder(scheduling, program.root)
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
            operands = [held.get(class_of(arg), set()) for arg in owned.args]
            found: set[Term] = set()
            if node.op is WITHIN:
                found = operands[0]
            elif node.op is CALL and scheduling and finder:
                for args in (each for each in itertools.product(*operands) if (node, each) not in tried):
                    tried.add((node, args))
                    for body in finder.expansions(scheduling.eclass(node.attrs.kernel)):
                        with contextlib.suppress(ShapeError):
                            inlined = scheduling.inline(node.attrs, body, args, node.scope)
                            found |= spelled.get(spelling(inlined), set())
            elif not node.args:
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
