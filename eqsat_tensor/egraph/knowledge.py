"""What is known of the values of e-classes, as relations that rules can ask.

A guard on one variable holds or fails for a class. Between rounds, Python analyses the classes that stand where a rule
has such a variable, and adds a row for each that passes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

from eqsat_tensor.egraph.database import form
from eqsat_tensor.egraph.encoding import WITHIN, Encoding, ENode, Head, NodeLabel
from eqsat_tensor.egraph.loading import value
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.snapshot import Snapshot
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.programs.analysis import Analysis, Definition, definition_of
from eqsat_tensor.programs.bounds import Bounds
from eqsat_tensor.programs.guards import Guard


class Question(NamedTuple):
    """Whether a class meets a guard, with floats as `reals` or not. Without a guard: whether it is a constant."""

    guard: Guard | None
    reals: bool = False

    @property
    def has_reader(self) -> bool:
        return self.guard is not None and self.guard.reader is not None


class Knowledge:
    """A row of a question's relation holds a class, after the class of the op that reads it if the guard has one."""

    def __init__(self, encoding: Encoding, rewriter: Rewriter, ruleset: str) -> None:
        self.encoding, self.rewriter, self.ruleset = encoding, rewriter, ruleset
        self._relations: dict[Question, str] = {}
        self._places: dict[Head, dict[tuple[int, Question], None]] = defaultdict(dict)
        self._fields: dict[NodeLabel, Any] = {}
        self._verdicts: dict[tuple[Question, Bounds], bool] = {}

    def atom(self, question: Question, head: Head, position: int, reader: str, operand: str) -> str:
        """The query atom for an operand of a node of this head, whose own class is `reader`."""
        classes = [reader, operand] if question.has_reader else [operand]
        if question not in self._relations:
            name = f"{'meets-guard' if question.guard else 'is-constant'}<{self.ruleset}:{len(self._relations)}>"
            self._relations[question] = name
            self.encoding.database.run(form("relation", name, form(*["Term"] * len(classes))))
        self._places[head][position, question] = None
        return form(self._relations[question], *classes)

    def update(self, snapshot: Snapshot) -> bool:
        """Adds the rows that the snapshot's nodes call for, and says whether there were any. Nothing is known of
        the parameters of a kernel or a tile, or of what depends on them."""
        if not self._places:
            return False
        tables, analyses, added = snapshot.tables, dict[Hashable, Analysis](), False
        seen = {name: {row for _, row in tables.rows(name)} for name in self._relations.values() if name in tables}
        for node in (node for nodes in snapshot.matchable.values() for node in nodes):
            for position, question in self._places.get(node.node.head, ()):
                name = self._relations[question]
                row = (*[node.eclass] * question.has_reader, node.operands[position])
                if row not in seen.setdefault(name, set()):
                    seen[name].add(row)
                    if snapshot.simplest.keys() >= set(row) and self._passes(
                        snapshot, analyses, node, position, question
                    ):
                        self.encoding.database.run(form(name, *(value(snapshot.number(eclass)) for eclass in row)))
                        added = True
        return added

    def _passes(
        self, snapshot: Snapshot, analyses: dict[Hashable, Analysis], node: ENode, position: int, question: Question
    ) -> bool:
        guard, reals = question
        if guard is None:
            return node.operands[position] in snapshot.constants
        types = self._definition(node).types
        assumed: Cond = not question.has_reader or ix.all_of(size >= 1 for size in types[-1].shape)
        if (reals, assumed) not in analyses:
            analyses[reals, assumed] = self.rewriter.analysis(partial(self._definitions, snapshot), reals, assumed)
        known = analyses[reals, assumed](node.operands[position], types[position].dtype)
        if (question, known) not in self._verdicts:
            tester = self.rewriter.analysis(definition_of, reals)
            self._verdicts[question, known] = tester.is_true(guard.test, {guard.variables[0]: known})
        return self._verdicts[question, known]

    def _definition(self, node: ENode) -> Definition:
        head, scope, labels, sizes = label = node.node
        if label not in self._fields:
            self._fields[label] = head.fields(sizes, labels)
        attrs, types = self._fields[label]
        return Definition(head.op, attrs, node.operands, types, scope or ROOT)

    def _definitions(self, snapshot: Snapshot, eclass: int) -> Iterable[Definition]:
        nodes = list(snapshot.members.get(eclass, ()))
        for node in nodes:
            if node.node.head is self.encoding.within:
                nodes += [each for each in snapshot.members.get(node.operands[0], ()) if each not in nodes]
        return [self._definition(node) for node in nodes if node.node.head.op is not WITHIN]
