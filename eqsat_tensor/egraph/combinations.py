"""Finds the combinations of e-nodes that fit a direction's shape, and turns one into a generic term."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from eqsat_tensor.egraph.encoding import ENode, Node, is_number
from eqsat_tensor.egraph.snapshot import Members
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.holes import HOLE, Hole
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.leaves import input_
from eqsat_tensor.ir.rule import ANY, Direction, Sees, Shape, number_variable
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.slices import Window
from eqsat_tensor.ir.term import Op, Term, make
from eqsat_tensor.ir.transfers import CREATE_MASK
from eqsat_tensor.ir.types import Type

# The scope of a generic term's root. What may run further out is in the outermost scope.
SOME_SCOPE = ROOT.branch(ix.symbol("runs'") != 0)


class Tree(NamedTuple):
    """A node, or as much of it as a direction sees, and the same for each operand that is not a variable. A variable is
    the position of the node's first operand of that class."""

    top: Any
    below: tuple[Tree | int, ...]

    def tops(self) -> Iterator[Any]:
        yield self.top
        for tree in self.below:
            yield from tree.tops() if isinstance(tree, Tree) else ()


def _without_numbers(node: ENode) -> Node:
    head, scope, labels, sizes = node.node
    return Node(head, scope, labels, tuple([0 if is_number(size) else size for size in sizes]))


_SEEN: dict[Sees, Callable[[ENode], Hashable]] = {
    Sees.HEADS: _without_numbers,
    Sees.SIZES: lambda node: node.node,
    Sees.TERMS: lambda node: node,
}


class Combinations:
    """Matches that look alike to a direction are merged class by class, so that they are never all listed."""

    def __init__(self, members: Members) -> None:
        self._by_op: dict[Op, list[ENode]] = defaultdict(list)
        self._by_class: dict[tuple[int, Op], list[ENode]] = defaultdict(list)
        self._known: dict[Hashable, list[Tree]] = {}
        for eclass, nodes in members.items():
            for node in nodes:
                self._by_op[node.node.head.op].append(node)
                self._by_class[eclass, node.node.head.op].append(node)

    def __call__(self, direction: Direction, sees: Sees | None = None) -> Iterator[Tree]:
        sees = sees or direction.sees
        shows = () if direction.sees is Sees.TERMS else (CREATE_MASK, *direction.shows)
        for shape in direction.shapes:
            yield from self._trees(None, shape, sees, shows)

    def _trees(self, eclass: int | None, shape: Shape, sees: Sees, shows: tuple[Op, ...]) -> list[Tree]:
        nodes = self._by_op.get(shape.op) if eclass is None else self._by_class.get((eclass, shape.op))
        key = (eclass, shape, sees, shows)
        if nodes and key not in self._known:
            trees = (tree for node in nodes for tree in self._at(node, shape, sees, shows))
            self._known[key] = list(dict.fromkeys(trees))
        return self._known[key] if nodes else []

    def _at(self, node: ENode, shape: Shape, sees: Sees, shows: tuple[Op, ...]) -> Iterator[Tree]:
        choices = [
            [
                (place, tree)
                for place, operand in enumerate(node.operands)
                if at in (place, ANY)
                for tree in self._trees(operand, below, sees, shows)
            ]
            for at, below in shape.operands
        ]
        if all(choices):
            top = _SEEN[sees](node)
            shown = [self._shown(operand, sees, shows) or node.operands.index(operand) for operand in node.operands]
            for chosen in map(dict, itertools.product(*choices)):
                yield Tree(top, tuple([chosen.get(place, other) for place, other in enumerate(shown)]))

    def _shown(self, eclass: int, sees: Sees, shows: tuple[Op, ...]) -> Tree | None:
        for op in shows:
            if (eclass, op) in self._by_class:
                return self._trees(eclass, Shape(op), sees, tuple(other for other in shows if other is not op))[0]
        return None


def outline(tree: Tree) -> Tree:
    """All that a generic term keeps of a tree of `Node`s: the heads, which sizes are numbers, which of the others are
    the same, and which nodes share the root's scope."""
    numbers, symbols = itertools.count(1), dict[Size, Size]()

    def variable(size: Size) -> Size:
        if is_number(size):
            return number_variable(next(numbers))
        return symbols.setdefault(size, ix.symbol(f"s{len(symbols) + 1}'", None))

    def visit(part: Tree) -> Tree:
        head, scope, labels, sizes = part.top
        place = scope and (SOME_SCOPE if scope is tree.top.scope else ROOT)
        top = Node(head, place, labels, tuple(map(variable, sizes)))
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
    """The terms of a tree of `Node`s, the root last. Operands that the tree does not show are variables."""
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

    visit(tree)
    return parts
