"""Which firings of which rules lead from the input to chosen e-nodes.

Each rule has an action that adds a row for the firing, holding the e-nodes that it matched and those that it made. The
rows are in the e-graph, so egglog keeps their classes up to date as classes merge.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.egraph.database import Tables, form
from eqsat_tensor.egraph.encoding import WITHIN, Encoding, ENode, Head, Spelled
from eqsat_tensor.ir.index import Cond

_SORTS = ("String", "Size", "Term")


class Step(NamedTuple):
    """One use of a rule, with the conditions that z3 proved for it. It is `native` if an egglog rule made it."""

    rule: str
    conditions: tuple[Cond, ...] = ()
    native: bool = False


class Firing(NamedTuple):
    """The first of `matched` is the left side's root, and the last of `made` the right side's. A rule whose right side
    is one of its variables makes nothing."""

    steps: tuple[Step, ...]
    matched: tuple[ENode, ...]
    made: tuple[ENode, ...]


class _Layout(NamedTuple):
    """How a rule's rows are read: each node as its head, the column of its class and the columns of its cells."""

    steps: tuple[Step, ...]
    nodes: list[tuple[Head, int, list[int]]]
    matched: int


class Provenance:
    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._layouts: list[_Layout] = []
        self._relations: dict[str, None] = {}

    def action(
        self, steps: Sequence[Step], matched: Sequence[Spelled], made: Sequence[Spelled], proved: str = ""
    ) -> str:
        """An action that records a firing, to be `unlisted`. `proved` may spell the label of a tuple of conditions."""
        rows = [[(node.variable or str(node), "Term"), *zip(node.cells, node.head.sorts)] for node in (*matched, *made)]
        cells = sorted(dict.fromkeys(cell for row in rows for cell in row), key=lambda cell: _SORTS.index(cell[1]))
        column = {cell: number for number, cell in enumerate(cells, 2)}
        nodes = [
            (node.head, column[row[0]], [column[cell] for cell in row[1:]])
            for node, row in zip((*matched, *made), rows)
        ]
        self._layouts.append(_Layout(tuple(step._replace(native=True) for step in steps), nodes, len(matched)))
        sorts = [sort for _, sort in cells]
        relation = f"fired<{':'.join(str(sorts.count(sort)) for sort in _SORTS)}>"
        self._relations[relation] = None
        self.encoding.database.declare(form("relation", relation, form("i64", "String", *sorts)), listed=False)
        return form(relation, len(self._layouts) - 1, proved or self.encoding.label(()), *(text for text, _ in cells))

    def firings(self, tables: Tables) -> Iterator[Firing]:
        decode = self.encoding.decode
        for relation in self._relations:
            for _, row in tables.rows(relation) if relation in tables else ():
                steps, layout, matched = self._layouts[row[0]]
                if conditions := self.encoding.value_of(row[1]):
                    steps = (steps[0]._replace(conditions=conditions), *steps[1:])
                nodes = [decode(head, row[at], tuple([row[cell] for cell in cells])) for head, at, cells in layout]
                yield Firing(steps, tuple(nodes[:matched]), tuple(nodes[matched:]))


class Derivations:
    """Replays firings from the `given` e-nodes, nearest first. That gives each other node a first maker, and each class
    a tree of the firings that joined its members."""

    def __init__(self, firings: Iterable[Firing], given: Iterable[ENode]) -> None:
        self.firings = list(firings)
        self._given: dict[int, list[ENode]] = defaultdict(list)
        self._makers: dict[ENode, int | None] = dict.fromkeys(given)
        for node in self._makers:
            self._given[node.eclass].append(node)
        made = {node for firing in self.firings for node in firing.made}
        self._makers |= {node: None for firing in self.firings for node in firing.matched if node not in made}
        self._joins: dict[ENode, list[tuple[ENode, int]]] = defaultdict(list)
        self._leaders: dict[ENode, ENode] = {}
        self._replay()

    def _replay(self) -> None:
        waiting: dict[ENode, list[int]] = defaultdict(list)
        for number, firing in enumerate(self.firings):
            for node in firing.matched:
                waiting[node].append(number)
        missing = [len(firing.matched) for firing in self.firings]
        reached, members = list(self._makers), defaultdict[int, list[ENode]](list)
        for node in reached:
            members[node.eclass].append(node)
        for node in reached:
            for number in waiting[node]:
                missing[number] -= 1
                if not missing[number]:
                    _, (root, *_), made = self.firings[number]
                    for new in made:
                        if self._makers.setdefault(new, number) == number:
                            reached.append(new)
                            members[new.eclass].append(new)
                    self._join(root, made[-1:] or members[root.eclass], number)

    def _leader(self, node: ENode) -> ENode:
        while (parent := self._leaders.get(node, node)) != node:
            self._leaders[node] = self._leaders.get(parent, parent)
            node = parent
        return node

    def _join(self, root: ENode, partners: Iterable[ENode], firing: int) -> None:
        """Joins the root to the first of the partners that is in its class but not yet in its tree."""
        for partner in partners:
            if partner.eclass == root.eclass and self._leader(partner) != self._leader(root):
                self._leaders[self._leader(partner)] = self._leader(root)
                self._joins[root].append((partner, firing))
                self._joins[partner].append((root, firing))
                return

    def made_by(self, node: ENode) -> tuple[Step, ...]:
        maker = self._makers.get(node)
        return () if maker is None else self.firings[maker].steps

    def cancelled(self, classes: Container[int]) -> list[ENode]:
        """The nodes that were made by rewriting an op to one of these classes, which may have no op of their own."""
        made = (node for firing in self.firings for node in firing.made[-1:])
        return [node for node in made if node.eclass in classes and node.node.head.op is WITHIN]

    def steps(self, chosen: Iterable[ENode]) -> list[Step]:
        """Of the firings that made the chosen nodes and what those firings matched, and of those that join all these
        to the given nodes of their classes and of their operands' classes."""
        used: dict[int, None] = {}
        toward_first: dict[ENode, tuple[ENode, int] | None] = {}
        pending = list(dict.fromkeys(chosen))
        seen = set(pending)
        for node in pending:
            if node not in toward_first:
                toward_first |= self._tree(node)
            needs = [given for eclass in (node.eclass, *node.operands) for given in self._given.get(eclass, ())]
            _, join = toward_first[node] or (None, None)
            maker = self._makers.get(node) if node.operands else None  # any number of rules may write the same leaf
            for number in (maker, join):
                if number is not None and number not in used:
                    used[number] = None
                    needs += [*self.firings[number].matched, *self.firings[number].made]
            needs += [hop[0] for hop in [toward_first[node]] if hop]
            pending += [need for need in dict.fromkeys(needs) if need not in seen]
            seen.update(needs)
        return [step for number in used for step in self.firings[number].steps]

    def _tree(self, first: ENode) -> dict[ENode, tuple[ENode, int] | None]:
        """For each node in the tree of `first`, its neighbour on the way there and the firing between the two."""
        hops: dict[ENode, tuple[ENode, int] | None] = {first: None}
        reached = [first]
        for node in reached:
            for neighbour, firing in self._joins.get(node, ()):
                if neighbour not in hops:
                    hops[neighbour] = node, firing
                    reached.append(neighbour)
        return hops
