"""Prints a pair of generic terms as an egglog rule.

In a generic term, inputs stand for e-classes and symbols for sizes. The root's class is `e` and its scope `?scope`. An
input or a symbol `x` is the variable `?x`. Where the rule computes with a size `?n`, it matches only `(Num #n)`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from eqsat_tensor.egraph.database import form
from eqsat_tensor.egraph.encoding import Head, Spelled, pattern
from eqsat_tensor.egraph.provenance import Provenance, Step
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Condition, Index, Size
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import all_sizes, compatible
from eqsat_tensor.ops.leaves import CONSTANT, INPUT
from eqsat_tensor.ops.structured import STRUCTURED

ROOT_CLASS, SCOPE = "e", "?scope"
_COMPARISONS = {"ge": (">=", "bool->="), "eq": ("=", "bool-="), "ne": ("!=", "")}


def variable(name: str, sigil: str = "?") -> str:
    """No name ends in a digit, because egglog makes names of its own by appending a counter."""
    return sigil + name + "_" * name[-1].isdigit()


def is_arithmetic(value: Size | Cond) -> bool:
    """Whether egglog can compute a size or a condition from numbers for its symbols."""
    if isinstance(value, Condition):
        return all(map(is_arithmetic, value.parts))
    atoms = [atom for atom, _ in ix.parts_of(value) if atom.kind != "symbol"]
    fits = all(abs(number) < 2**63 for number in (ix.constant_of(value), *(f for _, f in ix.parts_of(value))))
    return fits and all(atom.kind != "select" and all(map(is_arithmetic, atom.parts)) for atom in atoms)


class Rewrite:
    """Made from the left side; `require` adds guards, `build` the right side, and `declare` hands it to egglog.

    `spellings` gives the text of any size, whether a symbol or not, and of any scope that the right side opens. A key
    may also be a pair of a size and the scope of the op that has it. `same` maps a symbol to the size that it equals,
    and a term of the left side to one that is in the same class. With `several` results, both sides are tuples, whose
    items are matched and equated one by one.
    """

    def __init__(
        self,
        provenance: Provenance,
        left: Term,
        spellings: Mapping[Any, str] | None = None,
        same: Mapping[Any, Any] | None = None,
        several: bool = False,
    ) -> None:
        self.provenance, self.encoding = provenance, provenance.encoding
        self.roots = left.args if several else (left,)
        self.left = left = self.roots[0]
        self.spellings: dict[Any, str] = dict(spellings or {})
        self._same = same or {}
        self.query: list[str] = []
        self.actions: list[str] = []
        self.made: list[Spelled] = []
        self.classes: dict[Term, str] = {}
        self._counter = itertools.count(1)
        self._bound: set[Atom] = set()
        self._derived: dict[Index, str] = {}
        self._made_for: list[list[Spelled]] = []  # each root: the nodes so far, its own last
        terms = list(walk(self.roots[::-1]))[::-1]
        for term in terms:
            first = self._same.get(term, term)
            name = (
                ROOT_CLASS if first is left else variable(first.attrs.name) if first.op is INPUT else self._fresh("t")
            )
            self.classes[term] = self.classes.setdefault(first, name)
        self.matched = list(dict.fromkeys(self._match(term) for term in terms if term.op is not INPUT))
        self.query += [form("!=", *pair) for pair in itertools.combinations(self.root_classes, 2)]
        for size, name in self._derived.items():
            self.query.append(form("=", name, form("Num", self.number(size))))

    @property
    def root_classes(self) -> list[str]:
        return [self.classes[root] for root in self.roots]

    def in_one_order(self) -> None:
        """Of the matches that only permute the roots, one is kept."""
        self.query += [form("=", a, form("ordering-min", a, b)) for a, b in itertools.pairwise(self.root_classes)]

    def _fresh(self, name: str, sigil: str = "?") -> str:
        return f"{sigil}{name}{next(self._counter)}'"

    def _resolved(self, value: Any) -> Any:
        return ix.substitute(value, lambda atom: self._same.get(atom, ix.from_atom(atom))) if self._same else value

    def _match(self, term: Term) -> Spelled:
        """The sizes of an operand that is itself matched follow from its own columns, however they are spelled here."""
        node = self.encoding.node(term)
        implied = [arg.op is not INPUT for arg in term.args for _ in all_sizes(arg.type)]
        flags = iter([False] * (len(node.sizes) - len(implied)) + implied)

        def column(size: Size) -> str:
            size, is_implied = self._resolved(size), next(flags)
            if isinstance(size, int) and not is_implied:
                return self.encoding.size(size)
            if size in self.spellings:
                return self.spellings[size]
            if is_implied or isinstance(size, int):
                return self._fresh("any")
            if size.atom is not None and size.atom.kind == "symbol":
                return variable(size.atom.key)
            return self._derived.setdefault(size, self._fresh("size"))

        scope = SCOPE if term.scope is self.left.scope else self._fresh("outer")
        cells = (*self.encoding.cells(node, column, scope), *(self.classes[arg] for arg in term.args))
        spelled = Spelled(node.head, cells, self.classes[term])
        self.query += pattern(spelled)
        # A slice in its own operand's class could be folded into others for ever, each time with new offsets.
        alike = (arg for arg in term.args if term.op is not STRUCTURED and compatible(arg.type, term.type))
        self.query += [form("!=", spelled.variable, self.classes[arg]) for arg in alike]
        return spelled

    def number(self, size: Size) -> str:
        """A size as an `i64`. egglog's division truncates, and ours rounds down."""
        if isinstance(size, int):
            return str(size)
        total = str(size.constant) if size.constant else ""
        for atom, factor in sorted(size.terms, key=lambda item: item[1] < 0):
            part = self._atom(atom) if abs(factor) == 1 else form("*", abs(factor), self._atom(atom))
            total = form("-", total or 0, part) if factor < 0 else form("+", total, part) if total else part
        return total

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "symbol":
            if atom not in self._bound:
                self._bound.add(atom)
                self.query.append(form("=", self.size(ix.from_atom(atom)), form("Num", variable(atom.key, "#"))))
            return variable(atom.key, "#")
        a, b = map(self.number, atom.parts)
        if atom.kind not in ("mod", "floordiv"):
            return form("*" if atom.kind == "mul" else atom.kind, a, b)
        remainder = form("%", form("+", form("%", a, b), b), b)
        return remainder if atom.kind == "mod" else form("/", form("-", a, remainder), b)

    def _truth(self, condition: Condition, as_value: bool) -> str:
        if condition.kind in ("and", "or"):
            text, *others = (self._truth(part, True) for part in condition.parts)
            for other in others:
                text = form(condition.kind, text, other)
            return text if as_value else form("=", "true", text)
        if condition.kind == "ne" and as_value:
            return form("not", form("bool-=", self.number(condition.parts[0]), 0))
        rising = sum(ix.from_atom(atom) * factor for atom, factor in condition.parts[0].terms if factor > 0)
        sides = self.number(rising), self.number(rising - condition.parts[0])
        return form(_COMPARISONS[condition.kind][as_value], *sides)

    def require(self, guard: Cond) -> None:
        """The guard must be arithmetic, and then holds only of numbers."""
        for part in ix.conjuncts(self._resolved(guard)):
            self.query.append("(= true false)" if isinstance(part, bool) else self._truth(part, False))

    def size(self, size: Size, scope: Scope | None = None) -> str:
        """A size as a `Size`. Arithmetic is done in the query, where an overflow only fails the match."""
        for key in ((size, scope), size, size := self._resolved(size)):
            if key in self.spellings:
                return self.spellings[key]
        if isinstance(size, int):
            return self.encoding.size(size)
        if size.atom is not None and size.atom.kind == "symbol":
            return variable(size.atom.key)
        if size not in self._derived:
            name, value = self._fresh("size", "#"), self.number(size)
            self.query.append(form("=", name, value))
            self._derived[size] = form("Num", name)
        return self._derived[size]

    def add(self, head: Head, cells: Iterable[str]) -> str:
        """Makes a node, and gives the variable for its class."""
        self.made.append(Spelled(head, tuple(cells), self._fresh("new")))
        self.actions.append(form("let", self.made[-1].variable, self.made[-1]))
        return self.made[-1].variable

    def build(self, right: Term) -> str:
        """Makes those of a term's nodes that the left side lacks, and gives the variable for its class."""
        for term in walk([right], lambda term: term not in self.classes):
            if term.op is INPUT:
                self.classes[term] = variable(term.attrs.name)
                continue
            node, is_inner = self.encoding.node(term), term.scope.depth > self.left.scope.depth
            for size in term.shape if term.op is CONSTANT else ():
                self.number(self._resolved(size))  # a constant's shape is static
            place = [] if node.scope is None else [self.spellings[term.scope] if is_inner else SCOPE]
            labels = [
                self.spellings[each] if each in term.regions else self.encoding.label(each) for each in node.labels
            ]
            sizes = [self.size(size, term.scope) for size in node.sizes]
            self.classes[term] = self.add(
                node.head, [*place, *labels, *sizes, *(self.classes[arg] for arg in term.args)]
            )
        return self.classes[right]

    def equate(self, right: Term, one_way: bool = False) -> None:
        """Puts a term into the root's class. One that may be of an outer scope goes in behind a `within`."""
        for root, item in zip(self.root_classes, right.args if self.roots[1:] else [right]):
            is_local = item not in self.classes and not item.op.floats
            value = self.build(item)
            if one_way:
                value = self.add(self.encoding.refined, [SCOPE, root, value])
            elif not is_local:
                value = self.add(self.encoding.within, [SCOPE, value])
            self.actions.append(form("union", root, value))
            self._made_for.append(list(self.made))

    def declare(self, name: str, ruleset: str, steps: Sequence[Step], proved: str = "") -> None:
        records = []
        for root, made in zip(self.root_classes, [*self._made_for[:-1], self.made]):
            matched = sorted(self.matched, key=lambda node, root=root: node.variable != root)  # type: ignore[misc]
            records.append(self.provenance.action(steps, matched, made, proved))
        self.encoding.database.rule(name, ruleset, dict.fromkeys(self.query), self.actions, records)


def declare_rewrite(
    provenance: Provenance,
    name: str,
    ruleset: str,
    steps: Sequence[Step],
    left: Term,
    right: Term,
    *,
    when: Cond = True,
    query: Iterable[str] = (),
    actions: Iterable[str] = (),
    spellings: Mapping[Any, str] | None = None,
) -> None:
    """The rule `left = right`, with further atoms in its query and further actions."""
    rewrite = Rewrite(provenance, left, spellings)
    rewrite.query += query
    rewrite.require(when)
    rewrite.equate(right)
    rewrite.actions += actions
    rewrite.declare(name, ruleset, steps)
