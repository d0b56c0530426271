"""Puts terms into egglog. No `union` is needed: `(set (value 7) (op ...))` gives a term's class a number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat_tensor.egraph.database import form
from eqsat_tensor.egraph.encoding import Encoding, NodeLabel
from eqsat_tensor.ir.term import Term, walk

VALUE = "value"


def value(number: int) -> str:
    return f"({VALUE} {number})"


class Loaded(NamedTuple):
    """An e-node by the numbers of classes, which unlike a snapshot's stay valid."""

    number: int
    node: NodeLabel
    operands: tuple[int, ...]


class Loader:
    """`hidden` are the terms that sizes mention, which no row has as operands."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.terms: dict[Term, Loaded] = {}
        self.hidden: dict[Term, None] = {}
        self._count = 0
        encoding.database.run(f"(function {VALUE} (i64) Term :no-merge)")

    def __contains__(self, term: object) -> bool:
        return term in self.terms

    def insert(self, node: NodeLabel, operands: Sequence[int]) -> Loaded:
        row = form(node.head, *self.encoding.cells(node), *map(value, operands))
        self.encoding.database.run(form("set", value(self._count), row))
        self._count += 1
        return Loaded(self._count - 1, node, tuple(operands))

    def load(self, root: Term, find: Callable[[Term], Loaded | None] = lambda _: None) -> list[Term]:
        """Gives the terms that had to be inserted. `find` may know a term that was read out of the e-graph."""
        inserted = []
        for term in list(walk([root], lambda term: term not in self.terms)):
            found = find(term)
            if found is None:
                inserted.append(term)
                found = self.insert(self.encoding.node(term), [self.terms[arg].number for arg in term.args])
            self.terms[term] = found
            self.hidden.update(dict.fromkeys(term.hidden))
        return inserted

    def class_of(self, term: Term) -> str:
        return value(self.terms[term].number)
