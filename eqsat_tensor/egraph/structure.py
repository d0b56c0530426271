"""The rules that come with the encoding: those that see through `within` and tuples, and analyses of classes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from eqsat_tensor.egraph.database import form
from eqsat_tensor.egraph.encoding import Head, Spelled
from eqsat_tensor.egraph.loading import Loader
from eqsat_tensor.egraph.provenance import Provenance
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.rewrites import ROOT_CLASS, SCOPE, variable
from eqsat_tensor.egraph.snapshot import Members
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import GET, TUPLE
from eqsat_tensor.ops.sweeps import SWEEP
from eqsat_tensor.programs.rule import Mark
from eqsat_tensor.programs.undefined import reaching

STRUCTURE, DEFINED = "structure", "defined"


def _any(head: Head, eclass: str = ROOT_CLASS, scope: str = SCOPE, prefix: str = "c") -> Spelled:
    """A pattern for every node of a head."""
    cells = [variable(f"{prefix}{number}") for number in range(head.scoped, len(head.sorts))]
    return Spelled(head, (*[scope] * head.scoped, *cells), eclass)


def _operands(node: Spelled) -> tuple[str, ...]:
    return node.cells[len(node.cells) - node.head.operands :]


class Structure:
    """Its rules are in the ruleset `structure`, which always saturates. Each is declared once a node calls for it."""

    def __init__(self, loader: Loader, provenance: Provenance, rewriter: Rewriter) -> None:
        self.loader, self.provenance, self.rewriter = loader, provenance, rewriter
        self.encoding, self.database = loader.encoding, loader.encoding.database
        self._marks: list[Mark] = []
        self._analysed: set[Head] | None = None
        self._declared: set[tuple[object, ...]] = set()
        self.database.run(form("ruleset", STRUCTURE))
        outermost = Spelled(self.encoding.within, (self.encoding.label(ROOT), "?x"), ROOT_CLASS)
        self._rewrite("within-own-scope", [outermost], "?x")

    def _rewrite(self, name: str, matched: Sequence[Spelled], result: Spelled | str, *guards: str) -> None:
        record = self.provenance.action((), matched, [result] if isinstance(result, Spelled) else [])
        query = [*(form("=", node.variable, node) for node in matched), *guards]
        self.database.rule(name, STRUCTURE, query, [form("union", ROOT_CLASS, result)], [record])

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._declared
        self._declared.add(key)
        return is_new

    def update(self, members: Members) -> bool:
        """Declares the rules that these nodes call for, and says whether there were any."""
        within, before = self.encoding.within, len(self._declared)
        wrapped = {c: [node for node in nodes if node.node.head is within] for c, nodes in members.items()}
        wrapped = {eclass: nodes for eclass, nodes in wrapped.items() if nodes}
        for node in (node for nodes in wrapped.values() for node in nodes):
            for head, scope, *_ in [inner.node for inner in members.get(node.operands[0], ())][:1]:
                if scope is node.node.scope and self._is_new(within, head):
                    outer = Spelled(within, (SCOPE, "?x"), ROOT_CLASS)
                    self._rewrite("within-own-scope", [outer, _any(head, "?x")], "?x")
        for _, (head, *_), operands in (node for nodes in members.values() for node in nodes):
            for at, operand in enumerate(operands if wrapped else ()):
                if operand in wrapped and head is not self.encoding.refined and self._is_new(head, at):
                    self._see_through(head, at)
            wholes = members.get(operands[0], ()) if head.op is GET else ()
            # The results of a sweep stay together, since they are computed in one way or in another as a whole.
            for whole in wholes if all(each.node.head.op is not SWEEP for each in wholes) else ():
                if whole.node.head.op is TUPLE and self._is_new(head, whole.node.head):
                    self._take_item(head, whole.node.head)
        return len(self._declared) > before

    def _see_through(self, head: Head, at: int) -> None:
        user = _any(head)
        operand = _operands(user)[at]
        direct = Spelled(head, tuple("?x" if cell == operand else cell for cell in user.cells))
        wrapper = Spelled(self.encoding.within, ("?inner", "?x"), operand)
        self._rewrite("operand-within", [user, wrapper], direct, form("!=", operand, "?x"))

    def _take_item(self, head: Head, of: Head) -> None:
        user = _any(head)
        whole, item = _any(of, user.cells[-1], "?outer", "t"), head.unsized.item
        self._rewrite("item-of-tuple", [user, whole], Spelled(self.encoding.within, (SCOPE, _operands(whole)[item])))

    def unmarked(self, mark: Mark, head: Head, operand: int | None, eclass: str) -> str:
        """The query atom for a class none of whose loaded terms has the mark. The class has a node of this head, or
        else is that `operand` of one."""
        name = self._function_of(mark)
        default = form("set", form(name, ROOT_CLASS if operand is None else _operands(_any(head))[operand]), "false")
        self.database.rule(name, STRUCTURE, [form("=", ROOT_CLASS, _any(head))], [default])
        return form("=", form(name, eclass), "false")

    def marked(self, mark: Mark, eclass: str) -> str:
        """The query atom for a class with a loaded term that has the mark."""
        return form("=", form(self._function_of(mark), eclass), "true")

    def _function_of(self, mark: Mark) -> str:
        name = mark.__name__.replace("_", "-")
        if mark not in self._marks:
            self._marks.append(mark)
            self.database.run(f"(function {name} (Term) bool :merge (or old new))")
            self._mark(mark, self.loader.terms)
        return name

    def _mark(self, mark: Mark, terms: Iterable[Term]) -> None:
        for term in terms:
            if mark(term, self.rewriter):
                self.database.run(form("set", form(self._function_of(mark), self.loader.class_of(term)), "true"))

    def defined(self, eclass: str) -> str:
        """The query atom for a class that has no undefined elements."""
        if self._analysed is None:
            self._analysed = {self.encoding.refined}
            self.database.run(f"(relation {DEFINED} (Term))")
            self._define(self.loader.terms)
        return form(DEFINED, eclass)

    def _define(self, terms: Iterable[Term]) -> None:
        """Python knows what loops carry, and spares egglog an iteration for each level of a deep program."""
        for term in terms:
            if term not in self.rewriter.undefined:
                self.database.run(form(DEFINED, self.loader.class_of(term)))

    def loaded(self, terms: Sequence[Term]) -> None:
        for mark in self._marks:
            self._mark(mark, terms)
        if self._analysed is not None:
            self._define(terms)

    def run(self) -> bool:
        for head in [] if self._analysed is None else list(self.encoding.heads.values()):
            if self._analysed is not None and head not in self._analysed:
                self._analysed.add(head)
                if (reach := reaching(head.op, head.unsized, head.operands)) is not None:
                    node = _any(head)
                    query = [form("=", ROOT_CLASS, node), *(form(DEFINED, _operands(node)[at]) for at in reach)]
                    self.database.rule(DEFINED, STRUCTURE, query, [form(DEFINED, ROOT_CLASS)])
        return self.database.saturate(STRUCTURE)
