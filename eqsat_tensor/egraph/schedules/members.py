"""The e-nodes of the schedules, as they are read back from egglog."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from eqsat_tensor.egraph.encoding import Head, NodeLabel
from eqsat_tensor.egraph.provenance import Step
from eqsat_tensor.egraph.snapshot import Snapshot
from eqsat_tensor.ir import term as ir
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Type, is_static
from eqsat_tensor.ops.kernels import Layout
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import WRITE

# Each loop's constructor, and the rules that its one egglog rule stands for.
LOOPS = {
    "Tile": ["tile"],
    "Unroll": ["tile", "unroll-loop"],
    "Peel": ["tile", "peel"],
    "Overlap": ["tile", "overlap-tiles"],
    "Mask": ["tile"],
    "Pad": ["pad-op"],
    "Version": ["version"],
    "Skip": ["skip-masked"],
}


@dataclass(frozen=True)
class Argument:
    """One of a kernel's arguments, as the name of the parameters that are parts of it."""

    parameter: Term
    layout: Layout

    @property
    def name(self) -> str:
        return f"{self.parameter.attrs.name}: {self.parameter.type}"


class ValueName(NamedTuple):
    """A value that a kernel computes, as the name of the parameters that are parts of it. `result` is as for a
    `Bind`. A `blank` one is an empty tensor."""

    eclass: int
    result: int
    blank: bool


class Param(NamedTuple):
    name: Argument | ValueName

    @property
    def children(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class OpNode:
    node: NodeLabel
    children: tuple[int, ...]

    @property
    def op(self) -> ir.Op:
        return self.node.head.op

    @cached_property
    def fields(self) -> tuple[Any, tuple[Any, ...]]:
        """The attributes and the operands' types."""
        return self.node.head.fields(self.node.sizes, self.node.labels)


class Bind(NamedTuple):
    """`pace` and `result` are as loops.egg describes them."""

    name: Argument | ValueName
    operand: int
    axis: int
    pace: int
    result: int

    def start(self, at: Size) -> Size:
        """Of the operand's slice, for a tile that starts `at` a place."""
        return at * self.pace if self.pace > 0 else at // -self.pace


class LoopNode(NamedTuple):
    """`bodies` has each body's class, with the length that it was cut to. `moves` gives each origin its start.

    A `Skip` has the `ends` of the part that it keeps.
    """

    kind: str
    order: str
    axis: int
    extent: Size
    step: Size
    bodies: tuple[tuple[Size, int], ...]
    binds: tuple[Bind, ...]
    moves: tuple[tuple[Size, Size], ...]
    ends: tuple[Size, ...] = ()

    @property
    def children(self) -> tuple[int, ...]:
        return (*(body for _, body in self.bodies), *(bind.operand for bind in self.binds))


Member = Param | OpNode | LoopNode


def is_plain(member: OpNode) -> bool:
    """Whether an e-node is a structured op on tensors, which runs as scalar loops."""
    return member.op is STRUCTURED and member.fields[1][-1].kind == "tensor"


def steps_of(member: Member) -> list[Step]:
    """One rule makes each kind of loop, so a loop's row is its own record. So is a write of a run-time length."""
    if type(member) is OpNode and member.op is WRITE and not is_static(member.fields[0].shape):
        return [Step("mask", native=True)]
    if type(member) is not LoopNode:
        return []
    first, *others = LOOPS[member.kind]
    divides = (member.extent % member.step == 0,) * (member.kind == "Tile" and not isinstance(member.extent, int))
    step = Step(
        "tile-parallel" if member.order == "forall" else first, tuple(c for c in divides if c is not True), True
    )
    return [step, *(Step(name, native=True) for name in others)]


class Schedules(NamedTuple):
    """The e-nodes that kernels reach, by class. `roots` are the kernels' own classes; a `pinned` one needs a loop.

    `middles` gives each tile's origin a value for pricing: that of a tile in the middle of its axis.
    """

    members: dict[int, list[Member]]
    types: dict[int, Type]
    roots: list[int]
    pinned: set[int]
    middles: Mapping[Atom, Size] = {}

    def on_vectors(self, loop: LoopNode) -> bool:
        """Whether a loop carries registers."""
        carried = (self.types[bind.operand] for bind in loop.binds if bind.result)
        return all(getattr(type_, "kind", "") == "vector" for type_ in carried)


def read_schedules(snapshot: Snapshot, heads: Container[Head], numbers: Sequence[int]) -> Schedules:
    """`numbers` are those of the kernels among the closed terms. Ops of other `heads` are left out."""
    members, types = defaultdict[int, list[Any]](list), dict[int, Type]()
    tables = snapshot.tables
    nodes = [node for held in snapshot.members.values() for node in held if node.node.head in heads]
    blank = {eclass for eclass, node, _ in nodes if node.head.op is EMPTY}

    def value(eclass: int, result: int) -> ValueName:
        return ValueName(eclass, result, eclass in blank)

    tables.read_terms("Name", {"Argument": snapshot.encoding.value_of, "Value": value, "Origin": lambda size: size})
    tables.read_terms("Binding", {"Bind": Bind, "Move": lambda *sizes: sizes})
    tables.read_terms("Loop", {"Over": lambda *fields: fields})
    tables.read_sets("Binds", "Binding")
    for eclass, (name, _) in tables.rows("Param"):
        members[eclass].append(Param(name))
    # Of two ops that cost the same, the first is taken. That should be the one that works in place.
    for eclass, node, children in sorted(nodes, key=lambda node: not blank.isdisjoint(node.operands[-1:])):
        members[eclass].append(OpNode(node, children))
    for kind in LOOPS:
        for eclass, (over, *cells, bindings) in tables.rows(kind):
            binds = sorted((each for each in bindings if type(each) is Bind), key=lambda bind: bind[1:])
            moves = sorted((each for each in bindings if type(each) is not Bind), key=repr)
            ends, cells = (cells[:2], cells[2:]) if kind == "Skip" else ((), cells)
            fields = kind, *over, tuple(zip(cells[::2], cells[1::2])), tuple(binds), tuple(moves), tuple(ends)
            members[eclass].append(LoopNode._make(fields))
    classes = {number: eclass for eclass, (number,) in tables.rows("closed")}
    roots = [classes[number] for number in numbers]
    reached = dict.fromkeys(roots)
    for eclass in (pending := list(reached)):
        for member in members[eclass]:
            if type(member) is OpNode and not types.keys() >= set(member.children):
                for child, type_ in zip(member.children, member.fields[1]):
                    types.setdefault(child, type_)
            pending += [child for child in member.children if child not in reached]
            reached.update(dict.fromkeys(member.children))
    pinned = {eclass for _, (eclass,) in tables.rows("pinned")}
    return Schedules({eclass: members[eclass] for eclass in reached}, types, roots, pinned)
