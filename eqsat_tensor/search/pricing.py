"""Prices the e-nodes of a schedule space under any cost model.

An e-node is priced as the real term that it stands for, with a call for each loop body, so the model sees a whole
micro-kernel or a whole loop at once. A class costs what its cheapest e-node does together with the operands that it
needs, each counted once.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from eqsat_tensor.cost.frame import CostModel, Estimate, Frame
from eqsat_tensor.egraph.schedules.members import LoopNode, Member, OpNode, Param, is_plain
from eqsat_tensor.egraph.schedules.offers import Stages
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, make, map_attrs
from eqsat_tensor.ops.control import GET, TUPLE
from eqsat_tensor.ops.kernels import CALL, Call, OutlinedKernel
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY
from eqsat_tensor.ops.shapes import EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.transfers import READ, WRITE
from eqsat_tensor.search.building import BodyFunction
from eqsat_tensor.search.kernels import Terms

_VIEWS = (EMPTY, CONSTANT, EXTRACT_SLICE, EXPAND)
_BEAM = 3  # the loops of a class that are priced in full, remainders and all
_HIDDEN = 0.75  # the share of a body's fetches that its loop is taken to save


class Plan(NamedTuple):
    """An e-node on the cheapest e-nodes of its operands. `parts` has the own cost of each tensor that this computes."""

    cost: float
    member: Member | None
    parts: dict[int, float]
    kernel: OutlinedKernel | None = None  # of the e-node alone
    sums: Mapping[int, int] = {}


NONE = Plan(math.inf, None, {})


def fits(member: Member, stages: Stages) -> bool:
    """False for an op on vectors that is too large to write out, or that has a window."""
    if type(member) is not OpNode or member.op is not STRUCTURED or is_plain(member):
        return True
    attrs, types = member.fields
    points = math.prod(ix.bounds(types[n].shape[axis])[1] for (n, axis), *_ in attrs.maps.users)
    return bool(attrs.maps.projections and points <= stages.most_unrolled * stages.lanes(attrs.body.lane_dtypes))


class Prices:
    """With `prune`, only the loops of each class whose first bodies promise most get a price."""

    def __init__(self, terms: Terms, stages: Stages, model: CostModel, prune: bool = True) -> None:
        self.terms, self.stages, self.model, self.prune = terms, stages, model, prune
        self.members = terms.schedules.members
        self.reasons: dict[int, str] = {}  # why some e-node of a class cannot be built
        self.pruned = 0
        self._costs: dict[int, dict[Member, float]] = {}
        self._best: dict[int, Plan] = {}
        self._asked_again: set[int] = set()  # only these classes can be below their own e-nodes
        self._kernels: dict[int, OutlinedKernel] = {}
        self._estimates: dict[OutlinedKernel, Estimate] = {}
        self._own_terms: dict[tuple[int, Member], tuple[Term, dict[int, None]]] = {}

    def best(self, eclass: int) -> Plan:
        """While a class is being priced, its best so far, which is what an e-node in a cycle with it sees."""
        if eclass in self._best:
            self._asked_again.add(eclass)
        else:
            self._best[eclass], costs = NONE, self._costs.setdefault(eclass, {})
            for member in self._candidates(eclass):
                try:
                    plan = self._plan(eclass, member)
                except ShapeError as why:
                    self.reasons.setdefault(eclass, why.message)
                else:
                    costs[member] = plan.cost
                    self._best[eclass] = min(self._best[eclass], plan, key=lambda each: each.cost)
        return self._best[eclass]

    def alternatives(self, eclass: int) -> dict[Member, float]:
        """The cost of each e-node that has one."""
        self.best(eclass)
        return {member: cost for member, cost in self._costs[eclass].items() if cost < math.inf}

    def excess(self, roots: Iterable[int]) -> dict[tuple[int, Member], float]:
        """What each e-node costs beyond the best of its class, over all the runs of that class in one of a root."""
        runs, found = dict.fromkeys(roots, 1.0), {}
        for eclass in (pending := list(runs)):
            alternatives = self.alternatives(eclass)
            for member in sorted(alternatives, key=alternatives.__getitem__):
                found[eclass, member] = runs[eclass] * (alternatives[member] - self.best(eclass).cost)
                trips = self.terms.trips(member) if type(member) is LoopNode else []
                for child, count in zip(member.children, [*trips, *[1.0] * len(member.children)]):
                    if child not in runs:
                        runs[child] = runs[eclass] * max(1.0, count)
                        pending.append(child)
        return found

    def call_cost(self, eclass: int) -> float:
        """Of one run of a kernel in a program, which finds in the caches what fits there."""
        if self.best(eclass) is NONE:
            return math.inf
        kernel = self.kernel(eclass)
        call = make(CALL, tuple(kernel.layouts), Call(kernel, (), kernel.body.type), scope=ROOT)
        return self.model.node(call, Frame(kernel, self.estimate))

    def _candidates(self, eclass: int) -> Iterator[Member]:
        """Vector code and loops; then what would take its place only at a loss: a read back, or plain loops."""
        members = self.members[eclass]
        if members and type(members[0]) is Param:
            yield members[0]
            return
        last = [each for each in members if type(each) is OpNode and (each.op is READ or is_plain(each))]
        first = [each for each in members if each not in last]
        if self.prune and len(first) > _BEAM:
            first.sort(key=self._guess)
        elif not self.prune and (writes := self._shared_writes(eclass)):
            yield from writes
            first = [] if self._best[eclass] is not NONE else [each for each in first if each not in writes]
        kinds = {member: self._kind(member) for member in first}
        for member, kind in kinds.items():
            rivals = sum(kind is not None and kinds[each] == kind for each in self._costs[eclass])
            if self.prune and rivals >= _BEAM + 2 * (eclass in self.terms.schedules.roots):
                self.pruned += 1
            else:
                yield member
        if self._best[eclass] is NONE or not (eclass in self.terms.schedules.pinned or self._is_hopeless(last)):
            yield from last

    def _shared_writes(self, eclass: int) -> list[Member]:
        """The vector code of a shared sum. One user may take its registers, and then no other can have a loop's sum."""
        writes: list[Member] = [each for each in self.members[eclass] if type(each) is OpNode and each.op is WRITE]
        return writes if writes and self.terms.sums.is_shared(eclass) else []

    def _kind(self, member: Member) -> tuple[str, bool] | None:
        """Loops compete for the beam with their like. A guess does not see what threads or a packed operand gain."""
        if type(member) is not LoopNode:
            return None
        return member.order, any(not bind.result and self.terms.is_copy(bind.operand) for bind in member.binds)

    def _is_hopeless(self, last: list[OpNode]) -> bool:
        """Only a model of time is known to prefer vector code to scalar loops."""
        return self.prune and self.model.name == "full" and bool(last)

    def _plan(self, eclass: int, member: Member) -> Plan:
        self._check(member)
        if type(member) is OpNode and member.op is GET and self.terms.schedules.types[eclass].kind == "tensor":
            self._member(member.children[0])  # a result of a sweep, which all its results pay for once
            return self.best(member.children[0])._replace(member=member, kernel=None)
        term, needs = self._own(eclass, member)
        parts = self._parts(needs)
        if eclass in self._asked_again and self._is_below(eclass, member):
            return NONE
        sums = self.terms.sums(eclass, member, lambda child: self.best(child).sums)
        if type(member) is OpNode and member.op is TUPLE and self.terms.is_sweep(eclass):
            return Plan(sum(parts.values()), member, parts, None, sums)
        if type(member) is Param or (term.kind != "tensor" and self._has_no_rival(eclass)):
            return Plan(0.0, member, {}, None, sums)
        kernel = self.terms.kernel(term)
        alone = self.estimate(kernel)
        is_root = eclass in self.terms.schedules.roots
        parts[eclass] = alone.rank - (alone.first_time if is_root else _HIDDEN * alone.fetching * alone.is_small)
        for need in needs:  # it is still in a cache when it is read; so is a temporary's memory when it is written
            is_temporary = self.terms.stand_in(need) is not kernel.home
            parts[eclass] -= self._first_write(need) * (is_temporary + (not is_root and not alone.is_small))
        return Plan(sum(parts.values()), member, parts, kernel, sums)

    def _is_below(self, eclass: int, member: Member) -> bool:
        """Whether an e-node needs a class, by way of the cheapest e-nodes so far."""
        seen, pending = set[int](), list(member.children)
        while pending and eclass not in seen:
            if (child := pending.pop()) not in seen:
                seen.add(child)
                pending += getattr(self._best.get(child, NONE).member, "children", ())
        return eclass in seen

    def _first_write(self, eclass: int) -> float:
        """What a class's price still holds for fetching its result's memory."""
        kernel = self.best(eclass).kernel
        return 0.0 if kernel is None or self.estimate(kernel).is_small else self.estimate(kernel).first_write

    def _has_no_rival(self, eclass: int) -> bool:
        """Then a class of vectors needs no price: it is priced as part of what uses it."""
        rivals = [each for each in self.members[eclass] if fits(each, self.stages)]
        reads = [each for each in rivals if type(each) is OpNode and each.op is READ]
        return eclass not in self.terms.schedules.roots and len(rivals) - self._is_hopeless(reads) * len(reads) <= 1

    def _parts(self, needs: Iterable[int]) -> dict[int, float]:
        return {eclass: cost for need in needs for eclass, cost in self.best(need).parts.items()}

    def _guess(self, member: Member) -> float:
        """A loop's cost if its first body stood for all, and found its data at hand. Other e-nodes come first."""
        if type(member) is not LoopNode or member.kind in ("Version", "Skip"):
            return 0.0
        try:
            body = self.estimate(self.kernel(member.bodies[0][1]))
        except ShapeError:
            return 0.0
        operands = sum(self._parts(bind.operand for bind in member.binds).values())
        return operands + self.terms.share(member) * (body.cost - _HIDDEN * body.fetching)

    def _own(self, eclass: int, member: Member) -> tuple[Term, dict[int, None]]:
        """The e-node with the views and the vector code under it, and the tensors that this takes from memory."""
        if (eclass, member) not in self._own_terms:
            needs: dict[int, None] = {}

            def operand(child: int) -> Term:
                best, in_memory = (
                    self._member(child),
                    getattr(self.terms.schedules.types[child], "kind", "") == "tensor",
                )
                if type(best) is Param or (in_memory and not (type(best) is OpNode and best.op in _VIEWS)):
                    needs[child] = None
                    return self.terms.stand_in(child)
                term, below = self._own(child, best)
                needs.update(below)
                return term

            with inside(ROOT):
                self._own_terms[eclass, member] = self.terms.build(eclass, member, operand, self._body), needs
        return self._own_terms[eclass, member]

    def _member(self, eclass: int) -> Member:
        member = self.best(eclass).member
        if member is None:
            raise ShapeError(self.reasons.get(eclass, "it has no form that can be built"))
        return member

    def _check(self, member: Member) -> None:
        if not fits(member, self.stages):
            raise ShapeError("its vectors do not fit in the registers")

    def estimate(self, kernel: OutlinedKernel) -> Estimate:
        if kernel not in self._estimates:
            self._estimates[kernel] = self.model.estimate(kernel.body, Frame(kernel, self.estimate).enter(kernel.body))
        return self._estimates[kernel]

    def kernel(self, eclass: int) -> OutlinedKernel:
        """A class's cheapest plan with all that it computes, as a closed term over its parameters."""
        if eclass not in self._kernels:
            best, member = self.best(eclass), self._member(eclass)
            if best.kernel is not None and len(best.parts) == 1:
                self._kernels[eclass] = best.kernel
            else:
                own, needs = self._own(eclass, member)  # vector code has no parts, even if it reads what is computed
                is_closed = not best.parts and not self._parts(needs)
                self._kernels[eclass] = self.terms.kernel(own if is_closed else self._whole(eclass, {}))
        return self._kernels[eclass]

    def _whole(self, eclass: int, built: dict[int, Term]) -> Term:
        if eclass not in built:
            with inside(ROOT):
                member = self._member(eclass)
                built[eclass] = self.terms.build(eclass, member, lambda child: self._whole(child, built), self._body)
        return built[eclass]

    def _body(self, eclass: int) -> BodyFunction:
        kernel = self.kernel(eclass)

        def call(arguments: dict[Term, Term], sizes: dict[Any, Any]) -> Term:
            def size(value: Any) -> Any:
                return ix.substitute(value, lambda atom: sizes.get(atom, ix.from_atom(atom)))

            type_ = map_attrs(kernel.body.type, size) if sizes else kernel.body.type
            return make(CALL, tuple(arguments[each] for each in kernel.layouts), Call(kernel, (), type_))

        return BodyFunction(self.terms.names(kernel.layouts), call)
