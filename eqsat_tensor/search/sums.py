"""Two schedules of one float sum would round it in two ways. This finds the e-nodes that would need both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from eqsat_tensor.egraph.schedules.members import LoopNode, Member, OpNode, Schedules, is_plain
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import WRITE

_TWO_WAYS = "one sum would be computed in two ways"


def _rounds_in_order(op: OpNode) -> bool:
    attrs = op.fields[0]
    return bool(attrs.maps.reductions) and any(name in ("addf", "mulf") for name, _ in attrs.body.combiners or ())


class Sums:
    def __init__(self, schedules: Schedules) -> None:
        self.schedules = schedules
        self._own: dict[tuple[int, Member], dict[int, int]] = {}
        self._operands: dict[int, set[int]] = defaultdict(set)  # of a class's ops on tensors
        self._users: dict[int, list[tuple[int, OpNode]]] = defaultdict(list)
        self._summing: dict[int, int] = {}  # the class of each sum, by itself and by the class of its vector form
        ops = [(eclass, each) for eclass, held in schedules.members.items() for each in held if type(each) is OpNode]
        for eclass, op in ops:
            if is_plain(op):
                self._operands[eclass].update(op.children)
                for child in op.children:
                    self._users[child].append((eclass, op))
                if _rounds_in_order(op):
                    self._summing[eclass] = eclass
        self._summing |= {op.children[0]: eclass for eclass, op in ops if op.op is WRITE and eclass in self._summing}

    def __call__(self, eclass: int, member: Member, below: Callable[[int], Mapping[int, int]]) -> dict[int, int]:
        """The sums that an e-node and its operands compute, each with the class whose code does it."""
        if (eclass, member) not in self._own:
            self._own[eclass, member] = dict.fromkeys(self._computed(eclass, member), eclass)
        found = dict(self._own[eclass, member])
        for child in member.children[len(member.bodies) if type(member) is LoopNode else 0 :]:
            if any(found.setdefault(each, owner) != owner for each, owner in below(child).items()):
                raise ShapeError(_TWO_WAYS)
        return found

    def is_shared(self, eclass: int) -> bool:
        """Whether a class is a sum, or is computed from one, and some op needs it by two paths."""
        has_sum = not self._under([eclass], ()).isdisjoint(self._summing)
        return has_sum and eclass in self._under(self._siblings(eclass), ())

    def _computed(self, eclass: int, member: Member) -> set[int]:
        if type(member) is LoopNode and not self.schedules.on_vectors(member):
            fused = self._under([eclass], {bind.operand for bind in member.binds}) & self._summing.keys()
            # Each class is priced alone. Were such a loop the cheapest of its class, no user could have a schedule.
            if fused - {eclass} and not fused.isdisjoint(self._under(self._siblings(eclass), {eclass})):
                raise ShapeError(_TWO_WAYS)
            return fused
        is_work = type(member) is LoopNode or (type(member) is OpNode and member.op is STRUCTURED)
        return {self._summing[eclass]} if is_work and eclass in self._summing else set()

    def _under(self, tops: Iterable[int], stops: Collection[int]) -> set[int]:
        """The classes that these are computed from, as far as the `stops`."""
        found, pending = set[int](), list(tops)
        while pending:
            if (eclass := pending.pop()) not in found and eclass not in stops:
                found.add(eclass)
                pending += self._operands[eclass]
        return found

    def _siblings(self, eclass: int) -> Iterator[int]:
        """The other operands of every op that is computed from a class."""
        above = {eclass}
        for below in (pending := [eclass]):
            for user, op in self._users[below]:
                yield from (child for child in op.children if child != below)
                if user not in above:
                    above.add(user)
                    pending.append(user)
