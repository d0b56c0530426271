"""What competed with the chosen program: other loops at each level, treatments of a ragged edge, and kernels."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from eqsat_tensor.cost.cpu import CpuModel
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.egraph.schedules.members import LoopNode, Member
from eqsat_tensor.egraph.schedules.printing import REDUCED
from eqsat_tensor.extract.alternatives import completed
from eqsat_tensor.extract.graph import check
from eqsat_tensor.extract.selection import Selection
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.packing import UNPACK
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.search.outcome import Candidate, Outcome
from eqsat_tensor.search.pricing import Prices
from eqsat_tensor.search.schedule import PLAIN, Entry, describe, label, paddings, size_text

_EDGES = {"Pad": "pad", "Peel": "peel", "Mask": "mask"}


class Rival(NamedTuple):
    """Rivals of one `kind` differ only in a size. `cost` is in the terms of its entry's."""

    text: str
    cost: float
    kind: object
    member: Member


class RaggedEdge(NamedTuple):
    """The cost of a kernel's best schedule with each treatment of one axis. None for one that got no price."""

    axis: str
    chosen: str
    costs: dict[str, float | None]


class OtherKernels(NamedTuple):
    """Other kernels for a part of the program, and how much more the program would then cost."""

    dropped: list[str]
    added: list[str]
    more: float


class Rivals:
    """Of a candidate that has schedules."""

    def __init__(self, outcome: Outcome, candidate: Candidate) -> None:
        priced = candidate.priced
        assert priced is not None and priced.pricer is not None and priced.scheduling is not None
        self.outcome, self.candidate, self.priced, self.pricer = outcome, candidate, priced, priced.pricer
        self.terms, self.chosen = priced.scheduling.terms, candidate.members

    # One level

    def _preparations(self, member: Member) -> dict[str, str]:
        """What is done before a loop starts: each as it is said of one that has it, and of one that lacks it."""
        found = {
            f"padded from {size_text(old)} to {size_text(new)}": "unpadded" for old, new in paddings(self.terms, member)
        }
        for bind in member.binds if type(member) is LoopNode else ():
            term = None if self.terms.parameter(bind.operand) else self.terms.plain(bind.operand)
            ops = (op for op in walk([term] if term is not None else []) if op.op is STRUCTURED)
            if self.terms.is_copy(bind.operand):
                found["on a packed copy"] = "with no packed copy"
            elif getattr(term, "op", None) is UNPACK:
                found["on a constant packed in advance"] = "with no constant packed yet"
            elif any(roles.kind_of(op.attrs) != roles.INITIALIZER for op in ops):
                found[f"with {describe(term)} computed first"] = f"with {describe(term)} fused"
        return found

    def of_class(self, eclass: int, scale: float) -> list[Rival]:
        """The e-nodes that lost, cheapest first. Each is told from the chosen one by its text."""
        mine, found = self._preparations(self.chosen[eclass]), dict[str, Rival]()
        for member, cost in sorted(
            self.pricer.alternatives(eclass).items(), key=lambda each: (each[1], label(each[0]))
        ):
            theirs = self._preparations(member) if type(member) is LoopNode else mine
            notes = [text for text in theirs if text not in mine] + [mine[text] for text in mine if text not in theirs]
            notes = [note for note in notes if note != "unpadded" or "unpadded" not in theirs.values()]
            text = ", ".join(dict.fromkeys([label(member), *notes]))
            kind = (member.kind, member.axis, *notes) if type(member) is LoopNode else text
            found.setdefault(text, Rival(text, cost * scale, kind, member))
        return [rival for text, rival in found.items() if text not in (label(self.chosen[eclass]), PLAIN)]

    def unpriced(self, eclass: int) -> int:
        """How many of a class's loops were set aside, or do not fit."""
        priced = self.pricer.alternatives(eclass)
        return sum(type(each) is LoopNode and each not in priced for each in self.terms.schedules.members[eclass])

    def whole_cost(self, eclass: int, member: Member) -> float | None:
        """That of the best whole program with an e-node, among those that were ranked."""
        ranked = (each for each in self.outcome.ranked if each.priced is self.priced)
        holding = (each for each in ranked if each.members.get(eclass) == member)
        return min((each.estimate.cost for each in holding), default=None)

    # Edges

    def _runs(self, member: Member) -> list[float]:
        """For each child, how often a difference in its price counts in the e-node's."""
        trips = self.terms.trips(member) if type(member) is LoopNode and isinstance(self.pricer, Prices) else []
        if trips and getattr(member, "order", "") == "forall" and isinstance(self.outcome.model, CpuModel):
            trips = [math.ceil(count / self.outcome.model.target.threads) for count in trips]
        return [*trips, *[1.0] * len(member.children)]

    def _detours(self, root: int) -> Iterator[tuple[int, Member, float]]:
        """Each e-node under a kernel, with what the best schedule that holds it costs beyond the best of all."""
        order, seen = itertools.count(), set[int]()
        pending = [(0.0, next(order), root, 1.0)]
        while pending:
            above, _, eclass, runs = heapq.heappop(pending)
            if eclass not in seen:
                seen.add(eclass)
                costs = self.pricer.alternatives(eclass)
                least = min(costs.values(), default=0.0)
                for member in self.terms.schedules.members[eclass]:
                    more = above + runs * (costs[member] - least) if member in costs else math.inf
                    yield eclass, member, more
                    for child, count in zip(member.children, self._runs(member)) if member in costs else ():
                        heapq.heappush(pending, (more, next(order), child, runs * count))

    def _treatments(self, member: Member, sums: dict[Size, int]) -> Iterator[tuple[tuple[int, Size], str]]:
        if type(member) is LoopNode and member.kind in _EDGES:
            yield (member.axis, member.extent), _EDGES[member.kind]
        yield from (((sums[old], old), "pad") for old, _ in paddings(self.terms, member) if old in sums)

    def edges(self, entry: Entry) -> list[RaggedEdge]:
        """For each axis that a kernel's chosen schedule pads, peels or masks, and another treats otherwise."""
        plain = self.terms.plain(entry.eclass)
        ops = [op for op in walk([] if plain is None else [plain]) if op.op is STRUCTURED]
        sums = {extents(op)[loop]: REDUCED + loop for op in ops for loop in op.attrs.maps.reductions}
        lengths, taken = {size for op in ops for size in extents(op)}, dict[tuple[int, Size], str]()
        for eclass in (below := [entry.eclass]):
            below += [child for child in self.chosen[eclass].children if child not in below]
            taken |= {k: how for k, how in self._treatments(self.chosen[eclass], sums) if k not in taken}
        taken = {key: how for key, how in taken.items() if key[1] in lengths}
        best = defaultdict[tuple[int, Size], dict[str, float]](dict)
        for _, member, more in self._detours(entry.eclass) if taken else ():
            for key, how in self._treatments(member, sums):
                best[key][how] = min(best[key].get(how, math.inf), more)
        least = min(self.pricer.alternatives(entry.eclass).values(), default=0.0)
        found = []
        for (axis, extent), how in sorted(taken.items(), key=lambda item: item[0][0]):
            rivals = sorted(best[axis, extent].items(), key=lambda each: each[1])
            costs = {name: (least + more) * entry.scale if more < math.inf else None for name, more in rivals}
            if costs.keys() - {how} or how == "pad":
                found.append(RaggedEdge(f"d{axis % REDUCED} of {size_text(extent)}", how, costs | {how: entry.cost}))
        return found

    # Forms

    def _calls(self, choices: dict[int, int]) -> Counter[str]:
        terms = self.priced.terms_of(choices)
        return Counter(describe(term.attrs.kernel.body) for term in terms if term.op is CALL)

    def forms(self, most: int) -> list[OtherKernels]:
        """The cheapest ways to cut the program into other kernels, by a change in one class."""
        graph, choices = self.priced.graph, dict(self.candidate.choices)
        selection, own = Selection(graph, completed(graph, choices)), self._calls(choices)
        swaps = [
            (selection.change(eclass, node), eclass, node)
            for eclass, chosen in choices.items()
            for node in (graph.options[eclass] if eclass < self.priced.first_schedule else ())
            if node != chosen and graph.nodes[node].op != STRUCTURED.name
        ]
        double = self.candidate.estimate.cost  # a change that costs more has left an op with no schedule
        found: dict[object, OtherKernels] = {}
        for more, eclass, node in heapq.nsmallest(8 * most, (swap for swap in swaps if swap[0] < double)):
            calls = self._calls(
                check(graph, [*selection.choice[:eclass], node, *selection.choice[eclass + 1 :]]).choices
            )
            if calls - own:
                form = OtherKernels(list((own - calls).elements()), list((calls - own).elements()), more)
                found.setdefault((*form.dropped, None, *form.added), form)
        return list(found.values())[:most]
