"""Prices the e-nodes of a schedule space for a GPU.

A launch's time is no sum over its e-nodes, since occupancy, waves and L2 depend on all of them at once. So each path
of parallel loops is priced with each block at its end, and an e-node costs what the best launch that uses it does.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsat_tensor.codegen.triton import views
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.cost.frame import CostModel, Frame
from eqsat_tensor.egraph.schedules.members import LoopNode, Member, OpNode, Param, is_plain
from eqsat_tensor.egraph.schedules.offers import Stages
from eqsat_tensor.errors import ShapeError, TargetError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ops.control import TUPLE
from eqsat_tensor.ops.packing import UNPACK
from eqsat_tensor.ops.slices import EXTRACT_SLICE, PAD
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.ops.sweeps import SWEEP
from eqsat_tensor.ops.transfers import READ
from eqsat_tensor.search.building import grown
from eqsat_tensor.search.gpu_launches import is_block, is_grid, is_tensor
from eqsat_tensor.search.gpu_sketch import Place, Sketch, entered
from eqsat_tensor.search.gpu_tuning import ranked
from eqsat_tensor.search.kernels import Terms
from eqsat_tensor.search.pricing import NONE, Plan, Prices, fits
from eqsat_tensor.targets import GpuTarget

_SLACK = 1.1  # an e-node whose lower bound is this far above its class's best is not priced
_PEEL_GAIN = 0.25  # the most of a masked launch's time that peeling it is taken to save
_SHORT = 256  # elements, as of the widest head of an attention
_TIE = 1e-15  # seconds, so that an extractor does not mix the e-nodes of two launches that cost the same
Choice = Mapping[int, Member]
Pace = tuple[object, bool] | None  # the step of a block's serial loops, and whether they are peeled


class Way(NamedTuple):
    """One way to compute a class: the e-nodes that it settles, and the ways of each class that those need."""

    cost: float
    choice: Choice
    below: Sequence[list[Way]] = ()
    is_last_resort: bool = False  # it needs a plain kernel


def _ranked(ways: Iterable[Way]) -> list[Way]:
    ranked = sorted((way for way in ways if way.cost < math.inf), key=lambda way: way.cost)
    return [way for way in ranked if not way.is_last_resort] or ranked


def _pace(member: Member) -> Pace:
    return (member.step, _is_peeled(member)) if type(member) is LoopNode and member.step != 1 else None


def _together(parts: Sequence[Mapping[Pace, Choice]], paces: Iterable[Pace]) -> dict[Pace, Choice]:
    """One choice of each part for each pace. A part that has no such loops is taken whole, or else as it can be."""
    picks = {pace: [part.get(pace) or part.get(None) or next(iter(part.values())) for part in parts] for pace in paces}
    return {pace: {key: member for each in chosen for key, member in each.items()} for pace, chosen in picks.items()}


def _paces(parts: Sequence[Mapping[Pace, Choice]]) -> list[Pace]:
    stepped = dict.fromkeys(pace for part in parts for pace in part if pace is not None)
    return [None] * all(None in part for part in parts) + list(stepped)


def _whole_if_short(body: dict[Pace, Choice]) -> dict[Pace, Choice]:
    """Within a step, a short axis gets no loop of its own: only an innermost loop has its loads pipelined."""
    loops = (each for choice in body.values() for each in choice.values() if type(each) is LoopNode and _pace(each))
    return {None: body[None]} if None in body and all(ix.bounds(loop.extent)[1] <= _SHORT for loop in loops) else body


class LaunchPrices:
    """The serial loops of a block step alike. With `prune`, launches that a bound rules out get no price."""

    def __init__(self, terms: Terms, stages: Stages, model: GpuModel, prune: bool = True) -> None:
        self.terms, self.stages, self.model, self.prune = terms, stages, model, prune
        self.gpu = model.target
        self.members, self.pinned = terms.schedules.members, terms.schedules.pinned
        self.reasons: dict[int, str] = {}
        self.pruned = 0
        self._least_launch = self.gpu.calibration.launch_us * 1e-6
        self._best: dict[int, Plan] = {}
        self._ways: dict[int, list[Way]] = {}  # of the classes in memory
        self._inner: dict[int, list[Way]] = {}  # of those in launches, as `excess` found them
        self._blocks: dict[tuple[int, bool], dict[Pace, Choice]] = {}
        self._maskable: dict[object, bool] = {}
        self._misfit: str | None = None

    def best(self, eclass: int) -> Plan:
        """The cheapest way to have a class in memory."""
        if eclass not in self._best:
            self._best[eclass], self._ways[eclass] = NONE, []
            self._ways[eclass] = _ranked(self._in_memory(eclass))
        return self._best[eclass]

    def call_cost(self, eclass: int) -> float:
        return self.best(eclass).cost

    def alternatives(self, eclass: int) -> dict[Member, float]:
        """Within a launch, an e-node's cost is that of the whole launch."""
        if eclass not in self._inner:
            self.best(eclass)
        ways = self._inner.get(eclass) or self._ways[eclass]
        return {way.choice[eclass]: way.cost for way in ways[::-1] if eclass in way.choice}

    def excess(self, roots: Iterable[int]) -> dict[tuple[int, Member], float]:
        """A class that several launches share takes its prices from the cheapest program that holds it."""
        order, found, seen = itertools.count(), dict[tuple[int, Member], float](), set[int]()
        pending = [(0.0, next(order), self._ways[root]) for root in roots if self.best(root) is not NONE]
        self._inner = {}
        while pending:
            above, _, ways = heapq.heappop(pending)
            if id(ways) in seen:
                continue
            seen.add(id(ways))
            least: dict[int, float] = {}
            for rank, way in enumerate(ways):
                cost = way.cost + rank * _TIE
                for eclass, member in way.choice.items():
                    if self._inner.setdefault(eclass, ways) is ways:
                        found.setdefault((eclass, member), cost - least.setdefault(eclass, cost))
                for each in way.below:
                    heapq.heappush(pending, (above + cost - ways[0].cost, next(order), each))
        return found

    # Tensors in memory

    def _in_memory(self, eclass: int) -> Iterator[Way]:
        """Views, copies and launches; or, if there is none, plain kernels."""
        members = self._candidates(eclass)
        plain = [each for each in members if type(each) is OpNode and is_plain(each)]
        term = self.terms.plain(eclass) if plain else None
        if term is not None and term.kind != "tuple" and views.implicit(term):  # a fill, which takes no memory
            yield from (self._unlaunched(eclass, each) for each in plain)
            return
        others = (each for each in members if type(each) is not LoopNode and not is_block(each) and each not in plain)
        yield from (self._unlaunched(eclass, each) for each in others if getattr(each, "op", None) is not SWEEP)
        outer, self._misfit = self._misfit, None
        yield from self._launched(eclass)
        misfit, self._misfit = self._misfit, outer
        if self._best[eclass] is NONE:
            if misfit and self.stages.binding:
                raise TargetError(misfit, hint="pin a smaller tile; a size that is 0 or missing leaves its loop whole")
            self.reasons[eclass] = misfit or "no launch has vectors of a constant size for it"
            yield from (self._unlaunched(eclass, each) for each in plain)

    def _candidates(self, eclass: int) -> list[Member]:
        return self.members[eclass][: 1 if self.terms.parameter(eclass) else None]

    def _launched(self, eclass: int) -> Iterator[Way]:
        """Grids and the padded copies before them, the most promising first; then a single block."""
        members = self._candidates(eclass)
        loops = [each for each in members if type(each) is LoopNode and not is_block(each)]
        bounds = {loop: self._least_launch + self._cost(_operands(loop)) for loop in loops}
        for loop in sorted(loops, key=lambda each: (_is_peeled(each), bounds[each])):
            if self.prune and (False, bounds[loop] / _SLACK) > self._rank(self._best[eclass]):
                self.pruned += 1
            elif loop.kind == "Pad":
                yield self._padded(eclass, loop)
            elif way := self._grid(eclass, loop, Place(), [], self._best[eclass].cost):
                yield self._way(eclass, way.cost, way.choice, _operands(loop), way.below)
        for way in self._launches(eclass, Place(), [], alone=True) if any(map(is_block, members)) else ():
            needs = [child for each in way.choice.values() for child in each.children if child not in way.choice]
            yield self._way(eclass, way.cost, way.choice, needs)

    def _cost(self, needs: Iterable[int]) -> float:
        plans = [self.best(need) for need in needs]
        parts = {eclass: cost for plan in plans for eclass, cost in plan.parts.items()}
        return math.inf if any(plan is NONE for plan in plans) else sum(parts.values())

    def _way(
        self, eclass: int, own: float, choice: Choice, needs: Sequence[int], below: Sequence[list[Way]] = ()
    ) -> Way:
        """`needs` are the classes that must be in memory first."""
        cost = own + self._cost(needs)
        parts = {each: part for need in needs for each, part in self._best[need].parts.items()}
        plan = Plan(cost, choice[eclass], parts | {eclass: own})
        if cost < math.inf:
            self._best[eclass] = min(self._best[eclass], plan, key=self._rank)
        return Way(cost, choice, [*below, *(self._ways[need] for need in needs)], self._rank(plan)[0])

    def _rank(self, plan: Plan) -> tuple[bool, float]:
        """Whether a plan needs a plain kernel, and its cost."""
        return plan is NONE or not self.reasons.keys().isdisjoint(plan.parts), plan.cost

    def _unlaunched(self, eclass: int, member: Member) -> Way:
        """An op outside every launch, which the back end makes a view, a copy or a plain kernel."""
        args, own = [term for child in member.children if (term := self.terms.plain(child)) is not None], 0.0
        if type(member) is OpNode and member.children:
            own = self.model.node(member.node.term(args), Frame()) if len(args) == len(member.children) else math.inf
        return self._way(eclass, own, {eclass: member}, member.children)

    def _padded(self, eclass: int, loop: LoopNode) -> Way:
        """The copy of an operand that is padded already does for this axis too."""
        length, own = loop.bodies[0][0], 0.0
        for bind in (each for each in loop.binds if each.axis >= 0 and not each.result):
            if getattr(self.best(bind.operand).member, "op", None) is not PAD:
                whole = self.terms.stand_in(bind.operand)
                size = whole.shape[bind.axis] + (length - loop.extent) * bind.pace
                with inside(ROOT):
                    own += self.model.node(grown(whole, bind.axis, size), Frame())
        return self._way(eclass, own, {eclass: loop}, loop.children)

    # Launches

    def _grid(
        self, eclass: int, loop: LoopNode, place: Place, held: list[tuple[int, Place]], rival: float
    ) -> Way | None:
        """`held` has the operands of the inner loops so far, which each block computes for itself. `rival` is the
        cost of the class's best way so far."""
        if self.prune and _is_peeled(loop) and rival * _PEEL_GAIN < self._least_launch and not self.pinned:
            self.pruned += 1
            return None
        computed = dict.fromkeys((each for each, _ in held if not self.terms.parameter(each)), loop)
        parts = []
        for number, (_, body) in enumerate(loop.bodies):
            inner = entered(self.terms, loop, number, place, computed)
            ways = self._launches(body, inner, held, alone=False)
            nested = (each for each in self.members[body] if type(each) is LoopNode and is_grid(each))
            for member in sorted(filter(self._slices_only_memory, nested), key=_is_peeled):
                more = [*held, *((bind.operand, inner) for bind in member.binds)]
                way = self._grid(body, member, inner, more, min((way.cost for way in ways), default=math.inf))
                ways += [way] if way else []
            parts.append(_ranked(ways))
        return Way(sum(ways[0].cost for ways in parts), {eclass: loop}, parts) if all(parts) else None

    def _slices_only_memory(self, loop: LoopNode) -> bool:
        return all(bind.axis < 0 or self.terms.parameter(bind.operand) for bind in loop.binds)

    def _launches(self, eclass: int, place: Place, held: list[tuple[int, Place]], alone: bool) -> list[Way]:
        """The class as one block's work, at each pace. A block that is `alone` is the whole launch."""
        parts = [self._block(eclass, alone), *(self._block(each, False) for each, _ in held)]
        ways = []
        for choice in _together(parts, _paces(parts)).values() if all(parts) else ():
            sketch = Sketch(self.terms, choice)
            for each, where in held:
                sketch.add(each, where._replace(blocks=place.blocks), set())
            sketch.add(eclass, place, set(), "store")
            _, price = ranked(sketch.kernel(place.blocks), self.gpu, quick=True)[0]
            if price.misfit and not self._misfit:
                shown = "x".join(str(int(ix.bounds(size)[1])) for size in sketch.tile)
                self._misfit = f"the tile {shown} does not fit in {price.misfit}"
            ways.append(Way(price.seconds + self.model.reluctance * sketch.is_split, choice))
        return _ranked(ways)

    def _block(self, eclass: int, alone: bool) -> dict[Pace, Choice]:
        """For each pace, the vector code for a class: with that loop wherever it is offered, and else the shortest."""
        if (eclass, alone) not in self._blocks:
            found = self._blocks[eclass, alone] = {}
            members = self._candidates(eclass)
            reads = [each for each in members if type(each) is OpNode and each.op is READ]
            for member in (*(each for each in members if each not in reads), *reads):
                if (member in reads and None in found) or not self._is_vector_code(eclass, member, alone):
                    continue
                bodies = [body for _, body in member.bodies] if type(member) is LoopNode else []
                inner = [each for each in _operands(member) if not (alone and is_tensor(self.terms, each))]
                parts = [self._block(each, False) for each in bodies]
                parts = [*map(_whole_if_short, parts)] if _pace(member) else parts
                parts += [self._block(each, alone) for each in inner]
                paces = [_pace(member)] if _pace(member) else _paces(parts)
                for pace, choice in _together([*parts, {None: {eclass: member}}], paces * all(parts)).items():
                    found[pace] = min(found.get(pace, choice), choice, key=_length)
        return self._blocks[eclass, alone]

    def _is_vector_code(self, eclass: int, member: Member, alone: bool) -> bool:
        if type(member) is LoopNode:
            is_serial = member.order == "for" and member.kind != "Pad"
            return is_serial and (alone or self._slices_only_memory(member))
        if type(member) is not OpNode:
            return True
        if member.op is READ and not alone:
            source = self.members[member.children[0]][0]
            if type(source) is not Param and getattr(source, "op", None) is not EXTRACT_SLICE:
                return False
        if (eclass in self.pinned and member.op is not TUPLE) or is_plain(member) or member.op in (PAD, SWEEP, UNPACK):
            return False
        attrs, types = member.fields
        shapes = (
            [attrs.shape]
            if member.op is READ
            else [each.shape for each in types if getattr(each, "kind", "") == "vector"]
        )
        loose = [size for shape in shapes for size in shape if not isinstance(size, int)]
        if any(size.high == math.inf for size in loose) or (loose and not self.stages.masks):
            return False
        return member.op is not STRUCTURED or (fits(member, self.stages) and (not loose or self._can_mask(member)))

    def _can_mask(self, member: OpNode) -> bool:
        key = member.node.head, tuple(isinstance(size, int) for size in member.node.sizes)
        if key not in self._maskable:
            try:
                with inside(ROOT):
                    self.terms.ops.build(member, list(map(self.terms.stand_in, member.children)))
                self._maskable[key] = True
            except ShapeError:
                self._maskable[key] = False
        return self._maskable[key]


def launch_pricer(terms: Terms, stages: Stages, model: CostModel, prune: bool) -> LaunchPrices | Prices:
    """Any model but the GPU's own prices terms one by one, among the e-nodes that make launches which fit."""
    if isinstance(model, GpuModel):
        return LaunchPrices(terms, stages, model, prune)
    gpu, prices = terms.ops.rewriter.target, Prices(terms, stages, model, prune)
    assert isinstance(gpu, GpuTarget)
    usable = LaunchPrices(terms, stages, GpuModel(gpu), prune=False).excess(terms.schedules.roots)
    prices.members = {key: [each for each in held if (key, each) in usable] for key, held in prices.members.items()}
    return prices


def _is_peeled(loop: LoopNode) -> bool:
    return loop.kind == "Peel"


def _operands(member: Member) -> Sequence[int]:
    return member.children[len(member.bodies) :] if type(member) is LoopNode else member.children


def _length(choice: Choice) -> tuple[int, int]:
    return -sum(_pace(member) is not None for member in choice.values()), len(choice)
