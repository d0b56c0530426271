"""Matches a statement's left side against one term. What cannot be seen to be equal becomes a condition to prove."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from eqsat_tensor.egraph.instantiation import HoleBinding, Instantiator, expand
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Condition, Index, Size
from eqsat_tensor.ir.scope import ROOT, Scope, scope_of
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import INDEX, Scalar, Shaped, Tuple, is_variable
from eqsat_tensor.ops.body import ELEMENT, POSITION, Body
from eqsat_tensor.ops.control import CARRIED, LOOP, Loop, carried_by
from eqsat_tensor.ops.holes import HOLE, SPLAT, Hole
from eqsat_tensor.ops.leaves import CONSTANT, INDEX_VALUE, INPUT, as_size, constant
from eqsat_tensor.programs.ownership import ordinary


class Mismatch(Exception):
    pass


def _require(holds: bool) -> None:
    if not holds:
        raise Mismatch


@lru_cache(maxsize=1 << 12)
def _match_body(pattern: Body, body: Body) -> dict[tuple[str, int], HoleBinding] | None:
    holes: dict[tuple[str, int], HoleBinding] = {}
    pending = list(zip(pattern.results, body.results))
    while pending:
        wanted, found = pending.pop()
        if wanted.op is HOLE:
            places = [(arg.op, arg.attrs[0]) for arg in wanted.args]
            asked = {(leaf.op, leaf.attrs[0]): leaf for leaf in walk([found]) if leaf.op in (ELEMENT, POSITION)}
            function = HoleBinding(found, tuple(asked.get(place, arg) for place, arg in zip(places, wanted.args)))
            known = holes.setdefault((wanted.attrs.name, wanted.attrs.result), function)
            if not asked.keys() <= set(places) or known != function:
                return None
        elif wanted.op is not found.op or (
            wanted.attrs[0] != found.attrs[0] if wanted.op is ELEMENT else wanted.attrs != found.attrs
        ):
            return None
        else:
            pending += zip(wanted.args, found.args)
    return holes


def _equivalent(a: Any, b: Cond) -> Cond:
    return ix.any_of([ix.all_of([a, b]), ix.all_of([ix.negate(a), ix.negate(b)])])


def _expands_to(
    term: Term, function: HoleBinding, args: tuple[Term, ...], indices: tuple[Size, ...], scope: Scope
) -> bool:
    value = expand(function, args, indices, scope)
    return value is term or ordinary(value, scope) is ordinary(term, scope)


class Match:
    """Bindings for a pattern's variables, and the conditions under which the pattern is the term.

    `facts` are the promises of the matched terms, which hold because those terms run whenever the root does.

    A `generic` term stands for many, so a repeated variable may match two of its parts, which `equal` then lists.
    """

    def __init__(self, pattern: Term, term: Term, given: Mapping[str, Any], vectors: bool, generic: bool) -> None:
        self.root, self.given, self.vectors, self.generic = term, given, vectors, generic
        self.equal: list[tuple[Term, Term]] = []
        self.terms: dict[Term, Term] = {}
        self.atoms: dict[Atom, Size] = {}
        self.types: dict[str, Any] = {}
        self.holes: dict[tuple[str, int], HoleBinding] = {}
        self.scopes = {ROOT: term.scope}
        self.conditions: list[tuple[Cond, Scope]] = []
        self.matched: list[Term] = []
        self.relaxed = False
        self._equations: list[tuple[Any, Any, Scope]] = []
        self._open_holes: list[tuple[Term, Term]] = []
        self._term(pattern, term)
        self._solve()
        for hole, found in self._open_holes:
            self._hole(hole, found)

    @property
    def facts(self) -> list[Cond]:
        found: list[Cond] = []
        for term in self.matched:
            if self.root.scope.within(term.scope):
                found += [part for promise, _ in term.promises for part in ix.conjuncts(promise)]
        return found + self.shape_facts

    @property
    def shape_facts(self) -> list[Cond]:
        types = (term.type for term in self.matched if self.root.scope.within(term.scope))
        return [size >= 0 for type_ in types for size in getattr(type_, "shape", ()) if not isinstance(size, int)]

    def _term(self, pattern: Term, term: Term) -> None:
        if self.terms.get(pattern) is term:
            return None
        if (first := self.terms.setdefault(pattern, term)) is not term:
            _require(self.generic)
            self.equal.append((first, term))
        self.matched.append(term)
        scope = self.scopes[pattern.scope]
        _require(scope.within(term.scope))
        if pattern.op is HOLE:
            self._open_holes.append((pattern, term))
            for number, operand in enumerate(pattern.args):
                if (named := self.given.get(f"{pattern.attrs.name}#{number}")) is not None:
                    _require(any(step is named for step in walk([term], lambda step: step.scope.within(named.scope))))
                    self._term(operand, named)
            return self._type(pattern.type, term.type, scope)
        if pattern.op is INPUT:
            return self._type(pattern.type, term.type, scope)
        if pattern.op is INDEX_VALUE and term.type == INDEX:
            return self._value(pattern.attrs.value, as_size(term), scope)
        if pattern.op is SPLAT:
            _require(term.op is CONSTANT and not term.attrs.value.array.ndim)
            self._term(pattern.args[0], constant(term.attrs.value.array, Scalar(term.dtype)))
            return self._type(pattern.type, term.type, scope)
        _require(pattern.op is term.op and len(pattern.args) == len(term.args))
        if pattern.op is CARRIED:
            _require(term.scope is scope)
        self._value(pattern.attrs, term.attrs, scope)
        for wanted, found in zip(pattern.args, term.args):
            self._term(wanted, found)

    def _dtype(self, wanted: str, found: Any) -> None:
        known = self.types.setdefault(wanted, found) if is_variable(wanted) else Scalar(wanted)
        _require(known == found or (not isinstance(known, Scalar) and type(known) is type(found)))

    def _type(self, wanted: Any, found: Any, scope: Scope) -> None:
        if isinstance(wanted, Scalar):
            self._dtype(wanted.dtype, found)
        elif isinstance(wanted, Tuple):
            _require(isinstance(found, Tuple))
            self._value(wanted.items, found.items, scope)
        else:
            _require(isinstance(found, Shaped))
            _require(wanted.kind == found.kind or (self.vectors and (wanted.kind, found.kind) == ("tensor", "vector")))
            self._dtype(wanted.dtype, Scalar(found.dtype))
            self._value(wanted.shape, found.shape, scope)

    def _value(self, wanted: Any, found: Any, scope: Scope) -> None:
        kind = type(wanted)
        if kind is Index or kind is Condition or (kind is int and type(found) is Index):
            self._equations.append((wanted, found, scope))
        elif kind is Scope:
            _require(wanted.kind == found.kind and self.scopes.setdefault(wanted, found) is found)
            _require(found.parent is scope)
            self._value((wanted.ranges, wanted.condition), (found.ranges, found.condition), scope)
            self.atoms.update((mine.atom, theirs) for mine, theirs in zip(wanted.variables, found.variables))
        elif kind is Body:
            holes = _match_body(wanted, found) if len(wanted.dtypes) == len(found.dtypes) else None
            _require(holes is not None and all(self.holes.setdefault(k, v) == v for k, v in holes.items()))
            self.relaxed |= found.relaxed
        elif kind in (Scalar, Shaped, Tuple):
            self._type(wanted, found, scope)
        elif isinstance(wanted, tuple):
            _require(isinstance(found, tuple) and len(wanted) == len(found))
            for mine, theirs in zip(wanted, found):
                self._value(mine, theirs, scope)
        else:
            _require(wanted is found or bool(wanted == found))

    def bind(self, atom: Atom, value: Size) -> None:
        """A size variable stands for one value throughout the match, within its declared facts."""
        _require(self.root.scope.within(scope_of(value)))
        self.atoms[atom] = value
        _, low, high, multiple = atom.parts[0]
        declared = [low is None or value >= low, high is None or value <= high, value % multiple == 0]
        self.conditions += [(fact, self.root.scope) for fact in declared if fact is not True]

    def leaf(self, atom: Atom) -> Size:
        if atom not in self.atoms:
            _require(atom.kind == "symbol" and atom.key in self.given)
            self.bind(atom, self.given[atom.key])
        return self.atoms[atom]

    def _isolate(self, wanted: Any, found: Any) -> bool:
        """Whether all of `wanted` is known, after solving for its one unknown where that is possible."""
        unknown = [atom for atom in ix.leaves(wanted) if atom not in self.atoms and atom.key not in self.given]
        if len(unknown) != 1:
            return not unknown
        if isinstance(wanted, Condition):
            if wanted.kind == "ne" and wanted.parts[0].atom is unknown[0]:
                self.bind(unknown[0], ix.select(found, 1, 0))
            return unknown[0] in self.atoms
        if wanted.atom is unknown[0]:
            self.bind(unknown[0], found)
            return True
        factor = dict(wanted.terms).get(unknown[0], 0)
        rest = wanted - ix.from_atom(unknown[0]) * factor
        if unknown[0] in ix.leaves(rest):
            return False
        self.bind(unknown[0], (found - ix.substitute(rest, self.leaf)) * (1 if factor > 0 else -1) // abs(factor))
        return True

    def _solve(self) -> None:
        pending = sorted(self._equations, key=lambda e: (getattr(e[0], "atom", None) is None, type(e[1]) is not int))
        while pending:
            stuck = []
            for wanted, found, scope in pending:
                if not self._isolate(wanted, found):
                    stuck.append((wanted, found, scope))
                    continue
                value = self.atoms.get(getattr(wanted, "atom", None))  # type: ignore[arg-type]
                value = ix.substitute(wanted, self.leaf) if value is None else value
                if value is found:
                    continue
                same = _equivalent(value, found) if isinstance(wanted, Condition) else value == found
                _require(same is not False)
                if same is not True:
                    self.conditions.append((same, scope))
            _require(len(stuck) < len(pending))
            pending = stuck

    def _hole(self, hole: Term, found: Term) -> None:
        """The found term may use the enclosing loops' variables and carried values only through the hole's operands."""
        chain = tuple(self.scopes[scope] for scope in hole.scope.chain[1:])
        if found is self.root:  # the whole left side: all of a closed term, which may then move into a region
            _require(found.scope is ROOT)
            chain = (ROOT,)
        if (model := self.given.get(hole.attrs.name)) is not None:
            return self._modelled_hole(hole, found, model)
        parameters = tuple(self._operand(arg) for arg in hole.args)
        variables = tuple(getattr(ix.substitute(size, self.leaf), "atom", None) for size in hole.attrs.indices)
        allowed = {scope for scope in chain if all(v.atom in variables for v in scope.variables)}
        passed = {term.scope for term in parameters if term.op is CARRIED}
        if any(scope.ranges and not (scope in allowed and scope in passed) for scope in chain):
            for term in walk([found], lambda term: term.scope.within(chain[0]) and term not in parameters):
                _require(term.op is not CARRIED or term.scope not in chain)
                used = (atom for value in term.symbolic for atom in value.leaves if atom.kind == "iv")
                _require(all(atom.parts[0] not in chain or atom in variables for atom in used))
        function = HoleBinding(found, parameters, variables, chain)
        key = (hole.attrs.name, hole.attrs.result)
        known = self.holes.setdefault(key, function)
        if known != function and not self._same(known, function):
            _require(self._same(function, known))  # the later one may be the more general spelling
            self.holes[key] = function

    def _modelled_hole(self, hole: Term[Hole], found: Term, model: Term[Loop]) -> None:
        """The hole is the body of the loop `model`, so the found term must be that body on the hole's operands."""
        scope = model.attrs.scope
        _require(scope.parent is self.root.scope)
        general = HoleBinding(model.args[1], (carried_by(model),), tuple(v.atom for v in scope.variables), (scope,))
        self.holes[hole.attrs.name, hole.attrs.result] = general
        parameters = tuple(self._operand(arg) for arg in hole.args)
        indices = tuple(ix.substitute(size, self.leaf) for size in hole.attrs.indices)
        _require(len(indices) == len(general.variables))
        _require(_expands_to(found, general, parameters, indices, self.scopes[hole.scope]))

    def _same(self, general: HoleBinding, special: HoleBinding) -> bool:
        scope = special.chain[-1] if special.chain else self.root.scope
        indices = tuple(ix.from_atom(atom) for atom in special.variables if atom is not None)
        return len(indices) == len(general.variables) and _expands_to(
            special.value, general, special.parameters, indices, scope
        )

    def _operand(self, pattern: Term) -> Term:
        """A carried value is taken from its loop, since building it anew could spell its type in another way."""
        if pattern in self.terms:
            return self.terms[pattern]
        carried = {carried_by(wanted): carried_by(found) for wanted, found in self.terms.items() if wanted.op is LOOP}
        return Instantiator(self, known=carried | self.terms)(pattern)
