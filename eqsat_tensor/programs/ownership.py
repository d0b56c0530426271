"""Gives each loop a scope of its own, which an e-graph needs and a program does not.

In a program, sibling loops over equal ranges share a scope, and with it the term for their carried value. That is
harmless there, since a term means whatever the loop around it makes of it. An e-graph holds a term once, with no loop
around it, so what one loop's body promises about its carried value would be believed of the other's too.

A `Rebuilder` gives ordinary scopes back, unless it `keeps_owners`.
"""

from __future__ import annotations

from collections.abc import Container

from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, bodies, make, map_attrs, region_terms, walk
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.programs.rebuild import Rebuilder


def ordinary(term: Term, scope: Scope) -> Term:
    """The term with no owner on the loops that run in `scope` or deeper."""
    return Rebuilder(scope, scope)(term)


class Owners:
    """Called on a term, gives the same term with an owner on every loop. The scopes around it must have theirs.

    The owner is the loop's digest, which covers its ranges, its initial value and its body but no owner. So two loops
    share a scope only if they carry the same values, and a loop that is built twice is one term. A loop that has an
    owner already keeps it. The terms in `settled` are known to need no change.
    """

    def __init__(self, settled: Container[Term] = ()) -> None:
        self.settled = settled
        self.loops: dict[tuple[Scope, str], Term] = {}

    def __call__(self, root: Term) -> Term:
        if not any(term.op is LOOP for term in walk([root], lambda term: term not in self.settled)):
            return root
        region = None
        for scope in root.scope.chain:
            region = _Region(self, scope, scope, region)
        assert region is not None
        return region(root)


class _Region(Rebuilder):
    """Copies one loop's body or one branch. A term that siblings share is so copied once for each."""

    def __init__(self, owners: Owners, source: Scope, target: Scope, outer: _Region | None) -> None:
        super().__init__(source, target, outer=outer)
        self.owners = owners

    def __contains__(self, term: object) -> bool:
        """Whether the term's copy is known, which may be the term itself."""
        return term in self.terms or (self.source is self.target and term in self.owners.settled)

    def __call__(self, root: Term) -> Term:
        if self.outer is not None and root.scope is not self.source:
            return self.outer(root)
        for term in region_terms([root], self.source, given=self):
            self.terms[term] = self._copy(term)
        return self.terms.get(root, root)

    def scope(self, scope: Scope) -> Scope:
        return self.target if scope is self.source or self.outer is None else self.outer.scope(scope)

    def _copy(self, term: Term) -> Term:
        if term.op is not LOOP:
            return self._with_regions(term, None)
        key = (self.target, term.digest)
        if key not in self.owners.loops or term.attrs.scope.owner is not None:
            loop = self._with_regions(term, term.attrs.scope.owner or term.digest)
            self.owners.loops.setdefault(key, loop)
            return loop
        return self.owners.loops[key]

    def _with_regions(self, term: Term, owner: str | None) -> Term:
        inner: dict[Scope, Scope] = {}
        for old in term.regions:
            ranges, condition = map_attrs((old.ranges, old.condition), self.change)
            inner[old] = self.target.child(old.kind, ranges, condition, owner)
        args = [self(arg) for arg in term.args[: len(term.args) - len(term.regions)]]
        args += [_Region(self.owners, region, inner[region], self)(body) for body, region in bodies(term)]
        attrs = map_attrs(term.attrs, lambda value: inner[value] if type(value) is Scope else self.change(value))
        return make(term.op, tuple(args), attrs, term.notes, self.target)
