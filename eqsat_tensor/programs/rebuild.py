"""Substitution: the one way in which terms move between scopes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Size
from eqsat_tensor.ir.scope import ROOT, Range, Scope
from eqsat_tensor.ir.term import Term, make, map_attrs
from eqsat_tensor.ops.control import get
from eqsat_tensor.ops.leaves import as_size


class Rebuilder:
    """Copies what runs in `source`, or deeper, into `target`; terms of outer scopes stay, or go through `outer`.

    `terms` and `atoms` give replacements. Subclasses override `choose`, to take another term's op and operands
    instead, or `build`, to rewrite from the leaves up. Only one that replaces each term by an equal one may set
    `keeps_owners`, since a loop's owner stands for the values that it carries.
    """

    keeps_owners = False

    def __init__(
        self,
        source: Scope = ROOT,
        target: Scope = ROOT,
        terms: Mapping[Term, Term] | None = None,
        atoms: Mapping[Any, Size] | None = None,
        outer: Rebuilder | None = None,
    ) -> None:
        self.source, self.target, self.outer = source, target, outer
        self.terms = dict(terms or {})
        self.atoms: dict[Atom, Size] = dict(atoms or {})
        self._scopes = {source: target}
        self._indexes: dict[Any, Any] = {}

    def choose(self, term: Term) -> Term:
        return term

    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        if args == old.args and scope is old.scope and (attrs is old.attrs or attrs == old.attrs):
            return old
        return make(old.op, args, attrs, old.notes, scope)

    def __call__(self, root: Term) -> Term:
        done, source = self.terms, self.source
        stack: list[tuple[Term, Term, Iterator[Term]]] = []
        pending: Term | None = root
        while True:
            if pending is not None and pending not in done:
                if source is ROOT or pending.scope.within(source):
                    chosen = self.choose(pending)
                    stack.append((pending, chosen, iter(chosen.needs)))
                else:
                    done[pending] = pending if self.outer is None else self.outer(pending)
            if not stack:
                return done[root]
            term, chosen, needs = stack[-1]
            pending = next(needs, None)
            if pending is None:
                stack.pop()
                attrs = map_attrs(chosen.attrs, self.change) if chosen.symbolic or chosen.regions else chosen.attrs
                done[term] = self.build(
                    chosen, tuple([done[arg] for arg in chosen.args]), attrs, self.scope(chosen.scope)
                )

    def change(self, value: Any) -> Any:
        """An index expression, a condition or a scope."""
        return self.scope(value) if type(value) is Scope else ix.substitute(value, self.leaf, self._indexes)

    def scope(self, scope: Scope) -> Scope:
        found = self._scopes.get(scope)
        if found is None:
            found = scope
            if scope.parent is not None and scope.within(self.source):
                ranges, condition = map_attrs((scope.ranges, scope.condition), self.change)
                found = self.child(self.scope(scope.parent), scope.kind, ranges, condition)
                if self.keeps_owners and scope.owner is not None:
                    found = self.scope(scope.parent).child(found.kind, found.ranges, found.condition, scope.owner)
            self._scopes[scope] = found
        return found

    def child(self, parent: Scope, kind: str, ranges: tuple[Range, ...], condition: Cond) -> Scope:
        return parent.child(kind, ranges, condition)

    def leaf(self, atom: Atom) -> Size:
        if atom in self.atoms:
            return self.atoms[atom]
        if atom.kind == "iv":
            return self.scope(atom.parts[0]).variables[int(atom.parts[1])]
        if atom.kind == "value":
            return as_size(self(atom.parts[0]))
        if atom.kind == "extent":
            return get(self(atom.parts[0]), atom.parts[1]).shape[int(atom.parts[2])]
        return ix.from_atom(atom)


class Replacer(Rebuilder):
    """Replaces terms by others, which may use terms that are replaced in turn."""

    def __init__(self, replacements: Mapping[Term, Term]) -> None:
        super().__init__()
        self.replacements = replacements

    def choose(self, term: Term) -> Term:
        return self.replacements.get(term, term)
