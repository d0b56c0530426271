"""Scopes: where a term runs. A loop's scope carries its ranges and a branch's its condition."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Index, Size
from eqsat_tensor.ir.interning import Interned, Table


class Range(NamedTuple):
    start: Size
    stop: Size
    step: Size = 1

    @property
    def trips(self) -> Size:
        return ix.maximum(0, ix.ceildiv(self.stop - self.start, self.step))


class Scope(Interned):
    """Interned, so two sibling loops over the same ranges share a scope and its variables.

    `kind` is root, for (one range), forall (one or more; its iterations may run in any order, or at once) or branch.
    Inside a search, `owner` tells such siblings apart; see `ownership`. It is not printed, stored or part of a digest.
    """

    def __init__(
        self, parent: Scope | None, kind: str, ranges: tuple[Range, ...], condition: Cond, owner: str | None = None
    ) -> None:
        self.owner = owner
        self.parent, self.kind, self.ranges, self.condition = parent, kind, ranges, condition
        self.depth: int = parent.depth + 1 if parent else 0
        self.chain: tuple[Scope, ...] = (*parent.chain, self) if parent else (self,)

    @property
    def structure(self) -> tuple[object, ...]:
        return self.parent, self.kind, self.ranges, self.condition

    def within(self, other: Scope) -> bool:
        return other.depth <= self.depth and self.chain[other.depth] is other

    def loop(self, ranges: tuple[Range, ...], kind: str = "for") -> Scope:
        return self.child(kind, ranges, True)

    def branch(self, condition: Cond) -> Scope:
        return self.child("branch", (), condition)

    def child(self, kind: str, ranges: tuple[Range, ...], condition: Cond, owner: str | None = None) -> Scope:
        key = (self, kind, ranges, condition, owner)
        return _SCOPES.get(key) or _SCOPES.add(key, Scope(*key))

    @cached_property
    def variables(self) -> tuple[Index, ...]:
        return tuple(ix.induction(self, axis) for axis in range(len(self.ranges)))

    @cached_property
    def facts(self) -> tuple[Cond, ...]:
        """What holds whenever this scope runs, beyond the bounds and divisors that atoms carry."""
        own = [self.condition]
        for variable, (start, stop, step) in zip(self.variables, self.ranges):
            own += [step >= 1, start <= variable, variable < stop, (variable - start) % step == 0]
        return (*(self.parent.facts if self.parent else ()), *ix.conjuncts(ix.all_of(own)))

    def __repr__(self) -> str:
        if self.kind == "branch":
            return f"if@{self.depth}({self.condition})"
        return f"{self.kind}@{self.depth}({'; '.join(f'{a}:{b}:{c}' for a, b, c in self.ranges)})"


_SCOPES: Table[Scope] = Table()
ROOT = Scope(None, "root", (), True)
_CURRENT: ContextVar[Scope] = ContextVar("scope", default=ROOT)
current_scope = _CURRENT.get


@contextmanager
def inside(scope: Scope) -> Iterator[Scope]:
    """Terms built in this block run in `scope`, as ops do in an MLIR region."""
    token = _CURRENT.set(scope)
    try:
        yield scope
    finally:
        _CURRENT.reset(token)


def scope_of(value: Size | Cond) -> Scope:
    """The innermost scope whose variables or values an index expression or condition mentions."""
    found = ROOT
    for atom in ix.leaves(value):
        if atom.kind in ("iv", "value", "extent"):
            scope: Scope = atom.parts[0] if atom.kind == "iv" else atom.parts[0].scope
            found = scope if scope.depth > found.depth else found
    return found
