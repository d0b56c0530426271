"""The e-graph at one moment, read back from egglog: its e-nodes, and terms for them."""

from __future__ import annotations

import contextlib
import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from eqsat_tensor.egraph.encoding import WITHIN, ENode, is_number
from eqsat_tensor.egraph.loading import VALUE, Loaded, Loader
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, make
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY

# Some of the e-nodes of some classes.
Members: TypeAlias = Mapping[int, Sequence[ENode]]
_LOOP_WEIGHT = 4  # of an op, over one that is a scope further out


class Snapshot:
    """`members` leaves out a node that is its own operand, which is of no use to a rule or to an extractor."""

    def __init__(self, loader: Loader, roots: Sequence[Term]) -> None:
        self.loader, self.encoding = loader, loader.encoding
        tables = self.tables = self.encoding.tables()
        self._classes: dict[int, int] = {number: eclass for eclass, (number,) in tables.rows(VALUE)}
        self._numbers = {eclass: number for number, eclass in sorted(self._classes.items(), reverse=True)}
        self.roots = [self.class_of(term) for term in (*roots, *loader.hidden)]
        subsumed = list(self.encoding.nodes(tables, subsumed=True))
        self.subsumed = set(subsumed)
        self.members: dict[int, list[ENode]] = defaultdict(list)
        for node in (*self.encoding.nodes(tables, subsumed=False), *subsumed):
            if node.eclass not in self.needs(node):
                self.members[node.eclass].append(node)
        self._read: dict[Term, ENode] = {}

    def needs(self, node: ENode) -> tuple[int, ...]:
        return node.operands[1:] if node.node.head is self.encoding.refined else node.operands

    def class_of(self, term: Term) -> int:
        """For a term that was loaded before the snapshot was taken."""
        return self._classes[self.loader.terms[term].number]

    def node_of(self, loaded: Loaded) -> ENode:
        return ENode(self._classes[loaded.number], loaded.node, tuple([self._classes[n] for n in loaded.operands]))

    def _reachable(self, members: Members) -> dict[int, Sequence[ENode]]:
        found: dict[int, Sequence[ENode]] = {}
        pending = list(self.roots)
        for eclass in pending:
            if eclass not in found:
                found[eclass] = members.get(eclass, ())
                for node in found[eclass] or self.members[eclass]:
                    pending += node.operands
        return found

    @cached_property
    def matchable(self) -> Members:
        return {eclass: [node for node in nodes if node not in self.subsumed] for eclass, nodes in self.members.items()}

    @cached_property
    def live(self) -> Members:
        """The nodes that rules can still match and that the program can use."""
        return self._reachable(self.matchable)

    @cached_property
    def current(self) -> Members:
        """The nodes of the simplest form of the program."""
        return self._reachable({c: [node] * (node not in self.subsumed) for c, node in self.simplest.items()})

    @cached_property
    def simplest(self) -> dict[int, ENode]:
        """For each class, operands first, the root of its smallest tree, by Knuth's variant of Dijkstra's algorithm.
        A subsumed node is a last resort, and of two that tie, the one whose constructor was declared later wins."""
        nodes = [node for members in self.members.values() for node in members]
        missing, users = [len(set(node.operands)) for node in nodes], defaultdict[int, list[int]](list)
        for number, node in enumerate(nodes):
            for operand in set(node.operands):
                users[operand].append(number)
        sizes: dict[int, int] = {}

        def entry(number: int) -> tuple[bool, int, int]:
            node = nodes[number]
            own = _LOOP_WEIGHT ** (node.node.scope or ROOT).depth
            return node in self.subsumed, own + sum([sizes[operand] for operand in node.operands]), -number

        found: dict[int, ENode] = {}
        ready = sorted(entry(number) for number, count in enumerate(missing) if not count)
        while ready:
            _, size, number = heapq.heappop(ready)
            if (eclass := nodes[-number].eclass) not in found:
                found[eclass], sizes[eclass] = nodes[-number], size
                for user in users[eclass]:
                    missing[user] -= 1
                    if not missing[user] and nodes[user].eclass not in found:
                        heapq.heappush(ready, entry(user))
        return found

    @cached_property
    def constants(self) -> set[int]:
        """The classes that depend on no input and no run-time size."""
        found: set[int] = set()
        for eclass, (_, (head, _, _, sizes), operands) in self.simplest.items():
            is_leaf = not operands and head.op not in (CONSTANT, EMPTY)
            if not is_leaf and found.issuperset(operands) and all(map(is_number, sizes)):
                found.add(eclass)
        return found

    def term(self, node: ENode, operands: Iterable[Term | None]) -> Term | None:
        """None for an op whose sizes do not fit, which a rule can make in code that never runs."""
        args = list(operands)
        with contextlib.suppress(ShapeError):
            if None not in args:
                term = node.node.term(args)  # type: ignore[arg-type]
                if term.op is node.node.head.op and term.scope is (node.node.scope or ROOT) and term not in args:
                    self._read.setdefault(term, node)
                return term
        return None

    @cached_property
    def _first_loaded(self) -> dict[int, Term]:
        numbered = ((self._classes.get(loaded.number), term) for term, loaded in reversed(self.loader.terms.items()))
        return {eclass: term for eclass, term in numbered if eclass is not None}

    @cached_property
    def representatives(self) -> dict[int, Term]:
        """One term for each class, built of one another. Two of them are equal only if they are the same object."""
        terms = dict(self._first_loaded)
        for eclass, node in self.simplest.items():
            if (term := self.term(node, map(terms.get, node.operands))) is not None:
                terms[eclass] = term
        return terms

    def find(self, term: Term) -> Loaded | None:
        """For the loader: the e-node that a term was read from."""
        node = self._read.get(term)
        return node and self.numbered(node)

    def numbered(self, node: ENode) -> Loaded:
        return Loaded(self.number(node.eclass), node.node, tuple(map(self.number, node.operands)))

    def number(self, eclass: int) -> int:
        """The loader's number for a class. One that a rule made gets it now."""
        pending = [eclass]
        while pending:
            if pending[-1] in self._numbers:
                pending.pop()
                continue
            _, node, operands = self.simplest[pending[-1]]
            if unnumbered := [operand for operand in operands if operand not in self._numbers]:
                pending += unnumbered
            else:
                self._numbers[pending[-1]] = self.loader.insert(node, [self._numbers[c] for c in operands]).number
        return self._numbers[eclass]

    def terms(self) -> tuple[dict[Term, ENode], dict[Term, int]]:
        """For extraction: a term for each op that the program can use, and the class of every term in those.

        Loaded terms come first. A node that a rule made and another subsumed is left out where its class has others.
        """
        classes = {term: self.class_of(term) for term in self.loader.terms}
        loaded = {self.node_of(each): term for term, each in reversed(self.loader.terms.items())}
        operands: dict[int, Term | None] = dict(self._first_loaded)
        made: dict[ENode, Term | None] = {}

        def member(node: ENode) -> Term | None:
            if node not in made:
                term = made[node] = (
                    loaded[node] if node in loaded else self.term(node, map(operands.get, node.operands))
                )
                # An op may fold into its operand, or be another class's but for the spelling of an operand's size.
                if term is not None and classes.setdefault(term, node.eclass) != node.eclass:
                    made[node] = make(WITHIN, (term,), (node.eclass,), scope=node.node.scope or ROOT)
                    classes[made[node]] = node.eclass  # type: ignore[index]
            return made[node]

        for eclass, node in self.simplest.items():
            if eclass not in operands:
                operands[eclass] = member(node)
        found: dict[Term, ENode] = {}
        pending = dict.fromkeys(self.roots)
        for eclass in (queue := list(pending)):
            for node in self.members[eclass]:
                wanted = node not in self.subsumed or node in loaded or node == self.simplest.get(eclass)
                if wanted and (term := member(node)) is not None and term not in found:
                    found[term] = node
                    fresh = {classes[need]: None for need in term.needs if classes[need] not in pending}
                    pending |= fresh
                    queue += fresh
        order = {term: number for number, term in enumerate(classes)}
        return dict(sorted(found.items(), key=lambda item: order[item[0]])), classes
