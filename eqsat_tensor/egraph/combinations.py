"""Finds the combinations of e-nodes that fit a direction's pattern, and turns one into a generic term."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from eqsat_tensor.egraph.encoding import ENode, Head, NodeLabel, is_number
from eqsat_tensor.egraph.snapshot import Members
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Op, Term, make
from eqsat_tensor.ir.types import Type
from eqsat_tensor.ops.control import TUPLE, tuple_
from eqsat_tensor.ops.holes import HOLE, Hole
from eqsat_tensor.ops.leaves import input_
from eqsat_tensor.ops.slices import Window
from eqsat_tensor.ops.transfers import CREATE_MASK
from eqsat_tensor.programs.rule import ANY_OPERAND, Direction, Pattern, Sees, is_alike, number_variable

# The scope of a generic term's root. What may run further out is in the outermost scope.
SOME_SCOPE = ROOT.branch(ix.symbol("runs'") != 0)
_RESULTS = Head("results", TUPLE, None, (), 0, 0, 0)  # of a rule that has several


class Tree(NamedTuple):
    """A node, or as much of it as a direction sees, and the same for each operand that is not a variable. A variable is
    the position of the node's first operand of that class."""

    top: Any
    below: tuple[Tree | int, ...]

    def tops(self) -> Iterator[Any]:
        yield self.top
        for tree in self.below:
            yield from tree.tops() if isinstance(tree, Tree) else ()


class Combinations:
    """Matches that look alike to a direction are merged class by class, so that they are never all listed."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._by_op: dict[Op, list[ENode]] = defaultdict(list)
        for node in itertools.chain(*members.values()):
            self._by_op[node.node.head.op].append(node)
        self._tables: dict[Hashable, dict[int, list[Tree]]] = {}
        self._seen = cache(self._see)

    def __call__(self, direction: Direction, sees: Sees | None = None) -> Iterator[Tree]:
        shows = () if direction.sees is Sees.TERMS else (CREATE_MASK, *direction.shows)
        find = self._several if direction.has_several_results else self._distinct
        for pattern in direction.patterns:
            yield from find(pattern, sees or direction.sees, shows)

    def _distinct(self, pattern: Pattern, sees: Sees, shows: tuple[Op, ...]) -> Iterable[Tree]:
        return {id(tree): tree for tree in itertools.chain(*self._table(pattern, sees, shows).values())}.values()

    def _several(self, results: Pattern, sees: Sees, shows: tuple[Op, ...]) -> Iterator[Tree]:
        """Trees of one scope, under a tuple that is in no table."""
        items = [item for _, item in results.operands]
        if is_alike(results):
            combinations = self._siblings(self._table(items[0], sees, shows), len(items))
        else:
            combinations = itertools.product(*(self._distinct(item, sees, shows) for item in items))
        for trees in combinations:
            if len({tree.top.scope for tree in trees}) == 1:
                yield Tree(NodeLabel(_RESULTS, trees[0].top.scope, (), ()), trees)

    def _siblings(self, table: dict[int, list[Tree]], count: int) -> Iterable[tuple[Tree, ...]]:
        """Each tree, `count` times, that so many classes have with one operand of its lowest op in common."""
        classes: dict[tuple[int, int], set[int]] = defaultdict(set)
        for eclass, trees in table.items():
            for tree in trees:
                for operand in self._lowest_inputs(eclass, tree):
                    classes[id(tree), operand].add(eclass)
        enough = {identity for (identity, _), found in classes.items() if len(found) >= count}
        return {id(tree): (tree,) * count for tree in itertools.chain(*table.values()) if id(tree) in enough}.values()

    def _lowest_inputs(self, eclass: int, tree: Tree) -> Iterator[int]:
        """The last operand is left out, which for a structured op is its output."""
        for node in (node for node in self._members.get(eclass, ()) if node.node.head is tree.top.head):
            inner = [(operand, below) for operand, below in zip(node.operands, tree.below) if isinstance(below, Tree)]
            yield from self._lowest_inputs(*inner[0]) if inner else node.operands[:-1]

    def _see(self, op: Op, sees: Sees) -> list[Any]:
        """What a direction sees of each node of an op. Equal ones are one object."""
        if sees is Sees.TERMS:
            return self._by_op[op]
        tops = dict.fromkeys(node.node for node in self._by_op[op])
        distinct: dict[NodeLabel, NodeLabel] = {}
        for top in tops:
            seen = top._replace(sizes=tuple(0 if is_number(size) else size for size in top.sizes))
            tops[top] = top if sees is Sees.SIZES else distinct.setdefault(seen, seen)
        return [tops[node.node] for node in self._by_op[op]]

    def _table(self, pattern: Pattern, sees: Sees, shows: tuple[Op, ...]) -> dict[int, list[Tree]]:
        """For each class, the trees that fit a pattern. Equal ones are one object, and so cheap to compare."""
        if (pattern, sees, shows) in self._tables or not self._by_op[pattern.op]:
            return self._tables.get((pattern, sees, shows), {})
        wanted = [(at, self._table(below, sees, shows)) for at, below in pattern.operands]
        if not all(trees for _, trees in wanted):
            return self._tables.setdefault((pattern, sees, shows), {})
        shown: dict[int, list[Tree]] = {}
        for op in shows:
            shown |= self._table(Pattern(op), sees, tuple(other for other in shows if other is not op))
        table, distinct = defaultdict[int, dict[int, Tree]](dict), dict[Hashable, Tree]()
        fitting = list(zip(self._by_op[pattern.op], self._seen(pattern.op, sees)))
        if pattern.accepts is not None:
            heads = {node.node.head for node, _ in fitting}
            accepted = {head for head in heads if pattern.accepts(head.unsized)}
            fitting = [each for each in fitting if each[0].node.head in accepted]
        for at, trees in wanted:
            places = slice(None) if at == ANY_OPERAND else slice(at, at + 1)
            fitting = [each for each in fitting if not trees.keys().isdisjoint(each[0].operands[places])]
        for (eclass, _, operands), top in fitting:
            choices = [
                [
                    (place, tree)
                    for place, c in enumerate(operands)
                    if at in (place, ANY_OPERAND)
                    for tree in trees.get(c, ())
                ]
                for at, trees in wanted
            ]
            for chosen in itertools.product(*choices):
                below: list[Tree | int] = [shown[c][0] if c in shown else operands.index(c) for c in operands]
                for place, tree in chosen:
                    below[place] = tree
                tree = distinct.setdefault(
                    (id(top), *[each if type(each) is int else id(each) for each in below]), Tree(top, tuple(below))
                )
                table[eclass][id(tree)] = tree
        self._tables[pattern, sees, shows] = {eclass: list(trees.values()) for eclass, trees in table.items()}
        return self._tables[pattern, sees, shows]


def outline(tree: Tree) -> Tree:
    """All that a generic term keeps of a tree of labels: the heads, which sizes are numbers, which of the others are
    the same, and which nodes share the root's scope."""
    numbers, symbols = itertools.count(1), dict[Size, Size]()

    def variable(size: Size) -> Size:
        if is_number(size):
            return number_variable(next(numbers))
        return symbols.setdefault(size, ix.symbol(f"s{len(symbols) + 1}'", None))

    def visit(part: Tree) -> Tree:
        head, scope, labels, sizes = part.top
        place = scope and (SOME_SCOPE if scope is tree.top.scope else ROOT)
        top = NodeLabel(head, place, labels, tuple(map(variable, sizes)))
        return Tree(top, tuple(visit(each) if isinstance(each, Tree) else each for each in part.below))

    return visit(tree)


def bindings(general: Tree, special: Tree) -> dict[Atom, Size]:
    """The values that a tree gives to the variables of its outline."""
    pairs = (zip(mine.sizes, theirs.sizes) for mine, theirs in zip(general.tops(), special.tops()))
    return {variable.atom: size for variable, size in itertools.chain(*pairs)}


def placeholder(name: str, type_: Type, scope: Scope) -> Term:
    """Some value of a type whose sizes may use the variables of a scope, as those of an input may not."""
    return make(HOLE, (), Hole(name, type_), scope=scope)


def parts_of(tree: Tree, generic: bool) -> list[Term]:
    """The terms of a tree of `NodeLabel`s, the root last. Operands that the tree does not show are variables."""
    parts: list[Term] = []

    def visit(part: Tree) -> Term:
        head, scope, labels, sizes = part.top
        attrs, types = head.fields(sizes, labels)
        if isinstance(attrs, Window):
            attrs = attrs._replace(sizes=tuple(1 if n in attrs.dropped else size for n, size in enumerate(attrs.sizes)))
        args: list[Term] = []
        variables: dict[int, Term] = {}
        for below, type_ in zip(part.below, types):
            if not isinstance(below, Tree) and below not in variables:
                name = f"x{len(parts) + 1}'"
                variables[below] = input_(name, type_) if generic else placeholder(name, type_, scope)
                parts.append(variables[below])
            args.append(visit(below) if isinstance(below, Tree) else variables[below])
        parts.append(make(head.op, tuple(args), attrs, head.notes, scope))
        return parts[-1]

    if tree.top.head is _RESULTS:
        parts.append(tuple_([visit(item) for item in tree.below if isinstance(item, Tree)]))
    else:
        visit(tree)
    return parts
