"""A group: a structured op and the producers that may share its kernel, over one set of numbered loops."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.structured import STRUCTURED, extents
from eqsat_tensor.ir.term import Term
from eqsat_tensor.rules.patterns import can_cut, overwritten

_MOST_MEMBERS = 24


class Member(NamedTuple):
    """`loops` gives the group's number for each of the op's loops. `owner` is the member in whose steps it runs."""

    term: Term
    loops: tuple[int, ...]
    owner: int

    @property
    def reductions(self) -> tuple[int, ...]:
        return tuple(self.loops[loop] for loop in self.term.attrs.maps.reductions)


class Leaf(NamedTuple):
    """A tensor that the kernel loads. `axes` lists the loops that move along each of its axes."""

    term: Term
    axes: tuple[tuple[int, ...], ...]
    owner: int

    @property
    def loops(self) -> set[int]:
        return {loop for axis in self.axes for loop in axis}


@dataclass
class Group:
    """The root is the first member, and its loops are the first loops.

    `serial` are parallel loops that a block must run through itself, since a fused reduction does not depend on them.
    """

    members: list[Member] = field(default_factory=list)
    leaves: list[Leaf] = field(default_factory=list)
    extents: list[Size] = field(default_factory=list)
    serial: set[int] = field(default_factory=set)

    @property
    def root(self) -> Term:
        return self.members[0].term

    @property
    def terms(self) -> set[Term]:
        return {member.term for member in self.members}

    @property
    def unfused(self) -> list[Term]:
        """Ops that would be left outside the launch, and are not just a fill."""
        ops = [leaf.term for leaf in self.leaves if leaf.term.op is STRUCTURED]
        return [op for op in ops if op.attrs.body.used and op.ndim]

    @property
    def reducers(self) -> list[Member]:
        return [member for member in self.members if member.term.attrs.maps.reductions]

    @property
    def anchor(self) -> Member:
        """The op whose loops a pinned tile speaks of."""
        return next(iter(self.reducers), self.members[0])

    @property
    def grid(self) -> list[int]:
        return [loop for loop in self.root.attrs.maps.parallel if loop not in self.serial]


def is_lowerable(term: Term) -> bool:
    """A structured op on tensors whose windows can be cut, and that takes no diagonal."""
    if term.op is not STRUCTURED or term.args[-1].kind != "tensor":
        return False
    maps = term.attrs.maps
    listed = [[loop for loop in dims if loop is not None] for dims in maps.dims]
    constant = any(isinstance(result, int) for results in maps.maps for result in results)
    if constant or not (maps.parallel or (maps.reductions and maps.outputs == 1)):
        return False
    return can_cut(maps, range(maps.rank)) and all(len(set(dims)) == len(dims) for dims in listed)


def is_contraction(term: Term) -> bool:
    """Does it reuse its inputs, in that some loop passes one of them by?"""
    maps = term.attrs.maps
    reduced = [n for n in range(maps.inputs) if n in term.attrs.body.used and maps.loops_of(n) & set(maps.reductions)]
    return len(reduced) > 1 and any(len(maps.loops_of(number)) < maps.rank for number in reduced)


def is_free(term: Term) -> bool:
    """A fill, a broadcast or a conversion of one: cheaper to compute again than to load."""
    maps = term.attrs.maps
    if maps.reductions or len(term.attrs.body.operations) > 1:
        return False
    used = [term.args[number] for number in term.attrs.body.used]
    return all(
        arg.ndim < term.ndim or (arg.op is STRUCTURED and not arg.attrs.maps.inputs) or _spreads(arg) for arg in used
    )


def _spreads(term: Term) -> bool:
    return term.op is STRUCTURED and not term.attrs.maps.reductions and all(a.ndim < term.ndim for a in term.args[:-1])


def group_of(root: Term, rows: bool) -> Group:
    """Takes in the producers that no two blocks would both compute, and free ones.

    Without `rows` that is at most one reduction, with the elementwise ops around it. With `rows` it is any number of
    reductions that are broadcast back, as in a softmax.
    """
    group = Group(extents=list(extents(root)))
    parallel = set(root.attrs.maps.parallel)
    pending, seen = [Member(root, tuple(range(root.attrs.maps.rank)), 0)], set()
    reductions = bool(root.attrs.maps.reductions)
    while pending:
        member = pending.pop(0)
        term, loops = member.term, member.loops
        maps = term.attrs.maps
        owner = len(group.members) if maps.reductions else member.owner
        group.members.append(member._replace(owner=owner))
        for number, (operand, results) in enumerate(zip(term.args, maps.maps)):
            if operand.kind != "tensor" or number in overwritten(term):
                continue
            axes = tuple(tuple(sorted(loops[atom.parts[0]] for atom in ix.leaves(result))) for result in results)
            inner = owner if number < maps.inputs else member.owner
            if (operand, axes) in seen:
                continue
            seen.add((operand, axes))
            outer = [axis[0] for axis in axes]
            fusable = is_lowerable(operand) and operand.kind == "tensor" and operand.scope is root.scope
            fusable = fusable and maps.is_projection(number) and len(group.members) + len(pending) < _MOST_MEMBERS
            fusable = fusable and not parallel.isdisjoint(outer)
            if fusable and not is_free(operand):
                feeds_product = number < maps.inputs and is_contraction(group.members[owner].term)
                fusable = not feeds_product
                if operand.attrs.maps.reductions and rows:
                    fusable = fusable and not is_contraction(operand) and set(outer) <= parallel
                elif operand.attrs.maps.reductions:
                    fusable = fusable and not reductions and set(outer) == parallel
            if not fusable:
                group.leaves.append(Leaf(operand, axes, inner))
                continue
            own = dict(zip(operand.attrs.maps.dims[-1], outer))
            for loop in operand.attrs.maps.reductions:
                own[loop] = len(group.extents)
                group.extents.append(extents(operand)[loop])
                group.serial |= parallel - set(outer)
                reductions = True
            pending.append(Member(operand, tuple(own[loop] for loop in sorted(own)), inner))
    return group
