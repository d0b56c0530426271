"""The CPU model: issue slots and latency in the innermost loops, and traffic between cache levels around them.

A loop whose body's footprint fits in a cache fetches each line into that cache once; otherwise every iteration fetches
its own again. Time is compute plus the share of each level's traffic that compute does not hide.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from eqsat_tensor.cost.cpu_bodies import ideal_arithmetic
from eqsat_tensor.cost.cpu_ops import Slots, issue, vector_registers
from eqsat_tensor.cost.footprint import LINE, PAGE, Box, box
from eqsat_tensor.cost.frame import Estimate, Frame, Placement, contiguous
from eqsat_tensor.cost.threads import FORK_CYCLES
from eqsat_tensor.cost.work import bytes_moved
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.scope import ROOT, Scope, inside
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.body import Body, body_weight
from eqsat_tensor.ops.control import CARRIED, IF, LOOP, unbundle
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT_SLICE, extract_slice
from eqsat_tensor.ops.structured import STRUCTURED, Maps, extents
from eqsat_tensor.ops.transfers import READ, WRITE
from eqsat_tensor.targets import CpuTarget

LEVELS = ("L2", "L3", "DRAM")
EXPOSED = (0.08, 0.375, 0.45)  # the share of a level's transfer time that is not hidden
_BARE = 1 / max(EXPOSED)
_JUMP = 700.0  # over the square of a level's rate: the cycles for a row that no prefetcher saw coming
_WRITTEN_JUMP = 2.0  # over a read's: the line is fetched, and later written back, out of order
LOOP_CYCLES = 6.0  # entering and leaving a loop
TLBS = ((64, 4.0), (2048, 10.0))  # the pages that each level of TLB holds, and the cycles that a miss there adds
_STRAGGLING = 0.05  # of one iteration: threads are not equally fast, and the last to finish cannot be helped
_MAY_GROW = 0.99  # of its serial time: a loop without a bound forks only when that pays, so it cannot lose
CALL_SECONDS = 1e-6
_COPIED_BYTES_PER_CYCLE = 16
_RELOAD_CYCLES = 14.0  # that spilled accumulators add to each step, between their stores and their loads


@dataclass
class CodeCost:
    """One run of some code. `traffic[level]` is the cycles spent on fetches from that level, if none hit before."""

    cycles: float = 0.0
    boxes: list[Box] = field(default_factory=list)
    traffic: tuple[float, ...] = (0.0, 0.0, 0.0)
    share: float = 1.0  # of the time that is left once threads have divided the work
    chain: float = 0.0  # of straight-line code: the latency from its accumulators to its results


def _spilling(held: float, capacity: int) -> float:
    """The share of a working set that a cache loses between one use and the next."""
    return min(1.0, max(0.0, held / capacity - 0.6) / 0.8)


def _progress(touched: Box, variable: Index, start: int, step: int) -> tuple[Size, int]:
    """A box's offset in a loop's first iteration, and how far each moves it. A packed panel is at `i // step`.

    A packed tile of less than a page is taken not to move. Its pieces would be priced as scattered rows, and an unpack
    would then write whole tiles, to rows that evict each other.
    """
    first, stride = touched.offset, 0
    for atom, factor in ix.parts_of(touched.offset):
        if atom.kind == "floordiv" and abs(factor) * touched.itemsize < PAGE:
            continue
        if atom is variable.atom:
            first, stride = first + (start - variable) * factor, stride + factor * step
        elif atom.kind == "floordiv" and atom.parts[0] is variable and type(width := atom.parts[1]) is int:
            first, stride = first + (start // width - ix.from_atom(atom)) * factor, stride + factor * step // width
    return first, stride


def _is_unbounded(scope: Scope) -> bool:
    return any(math.isinf(ix.bounds(span.trips)[1]) for span in scope.ranges)


class CpuModel:
    name, unit = "full", "s"

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.capacities = (target.l1_bytes, target.l2_bytes, target.l3_bytes // 2)  # other cores use L3 too
        self.rates = (target.l2_bytes_per_cycle, target.l3_bytes_per_cycle, target.dram_bytes_per_cycle)
        self._jumps = tuple(max(1.0, _JUMP / rate**2) for rate in self.rates)
        self._nest = cache(self._loop_nest)

    def node(self, term: Term, frame: Frame, ideal: bool = False) -> float:
        if term.regions:
            return frame.runs(term.scope) * (LOOP_CYCLES + frame.trips(term.regions[0])) / self.target.clock_ghz / 1e9
        if term.op is not CALL and frame.is_precomputed(term):
            return 0.0
        slots = Slots()
        own = self._op(term, frame, slots, ideal) or CodeCost()
        own = CodeCost(own.cycles + slots.cycles(self.target), own.boxes, own.traffic, own.share)
        threads = self.target.threads if any(scope.kind == "forall" for scope in term.scope.chain[1:2]) else 1
        scale = 1e-6 if frame.is_precomputed(term) else frame.runs(term.scope) / threads
        return scale * self._finish(own, warm=True).cost + 1e-12 * (not term.op.floats)

    def ideal_node(self, term: Term, frame: Frame) -> float:
        return self.node(term, frame, ideal=True)

    def estimate(self, root: Term, frame: Frame) -> Estimate:
        """A kernel is priced from cold caches. A program is called again and again, so what fits stays."""
        summary = self._region(root, ROOT, frame)
        for result in unbundle(root):
            if (
                result.op is EXTRACT_SLICE
                and result.kind == "tensor"
                and (not frame.kernel or result.args[0].op is CALL)
            ):
                target = Placement(None, 0, contiguous(frame.shape(result)))
                summary = self._sequence([summary, self._copy(result, [result], frame, target)], 0.0)
        estimate = self._finish(summary, warm=frame.kernel is None)
        if frame.kernel is None:
            estimate.cost += CALL_SECONDS
            estimate.parts["call"] = CALL_SECONDS
            estimate.notes.append(f"bottleneck: {max(estimate.parts, key=estimate.parts.__getitem__)}")
        return estimate

    def _finish(self, summary: CodeCost, warm: bool) -> Estimate:
        seconds = summary.share / self.target.clock_ghz / 1e9
        held = sum(each.bytes for each in summary.boxes)
        parts, saved, writing = {"compute": summary.cycles * seconds}, 0.0, 0.0
        writes = self._fetch([each for each in summary.boxes if each.is_written])
        for level, traffic, written, capacity in zip(LEVELS, summary.traffic, writes, self.capacities):
            kept = seconds * (1 - _spilling(held, capacity))
            parts[f"{level} traffic"] = traffic * (seconds - kept * warm)
            saved += traffic * kept * (not warm)
            writing += min(traffic, written) * kept * (not warm)
        total = sum(parts.values())
        fetching, is_small = total - parts["compute"], held <= self.capacities[0]
        return Estimate(
            total, parts, fetching=fetching, first_time=saved, first_write=writing, is_small=is_small, detail=summary
        )

    def _fetch(self, boxes: list[Box]) -> tuple[float, ...]:
        moved = sum(each.bytes * each.exposure for each in boxes)
        visits = sum(each.visits * (_WRITTEN_JUMP if each.is_written else 1) for each in boxes)
        return tuple(
            moved * shown / rate + visits * jump for shown, rate, jump in zip(EXPOSED, self.rates, self._jumps)
        )

    def _touching(self, cycles: float, boxes: list[Box]) -> CodeCost:
        return CodeCost(cycles, boxes, self._fetch(boxes))

    def _blend(self, held: list[Box], once: list[Box], again: tuple[float, ...]) -> tuple[float, ...]:
        """Between fetching each line once, where `held` fits in the cache above a level, and fetching it `again`."""
        room, plain = sum(each.occupancy for each in held), sum(each.bytes for each in held)
        losses = (_spilling(plain if level == 2 else room, size) for level, size in enumerate(self.capacities))
        return tuple(min(a, b) + lost * max(0.0, b - a) for a, b, lost in zip(self._fetch(once), again, losses))

    def _sequence(self, parts: list[CodeCost], cycles: float) -> CodeCost:
        if len(parts) == 1:
            return CodeCost(parts[0].cycles + cycles, parts[0].boxes, parts[0].traffic, parts[0].share)
        distinct: dict[object, Box] = {}
        for each in (each for part in parts for each in part.boxes):
            distinct.setdefault((each.base, each.offset, each.dims), each)
        boxes = list(distinct.values())
        work = [part.cycles + part.traffic[0] + part.traffic[1] for part in parts]
        share = (
            (cycles + sum(w * part.share for w, part in zip(work, parts))) / (cycles + sum(work)) if any(work) else 1
        )
        again = tuple(sum(part.traffic[level] for part in parts) for level in range(3))
        return CodeCost(cycles + sum(part.cycles for part in parts), boxes, self._blend(boxes, boxes, again), share)

    def _region(self, root: Term, scope: Scope, frame: Frame) -> CodeCost:
        slots, parts = Slots(), {}
        terms = region_terms([root], scope)
        for term in terms:
            part = self._op(term, frame, slots) if scope is not ROOT or not frame.is_precomputed(term) else None
            if part is not None:
                parts[term] = part
        if not slots.arithmetic and not slots.shuffles:  # a copy has no work behind which to hide its fetches
            for read in [term for term in parts if term.op is READ]:
                parts[read] = self._touching(0.0, [each._replace(exposure=_BARE) for each in parts[read].boxes])
        spilled = max(0, vector_registers(terms, frame, self.target) - self.target.vector_registers)
        slots.loads += spilled
        slots.stores += spilled
        steps = [part for term, part in parts.items() if part.chain and any(arg.op is CARRIED for arg in term.args)]
        chain = max(slots.chain, sum(step.chain for step in steps))
        slots.chain = chain + _RELOAD_CYCLES * bool(spilled and chain) - sum(step.cycles for step in steps)
        whole = self._sequence([*parts.values()], slots.cycles(self.target, looping=bool(scope.ranges)))
        whole.chain = chain * (not scope.ranges)
        return whole

    def _op(self, term: Term, frame: Frame, slots: Slots, ideal: bool = False) -> CodeCost | None:
        """Adds a straight-line op to `slots`; gives a summary of one that loops or touches memory."""
        issue(term, frame, self.target, slots)
        if term.op is LOOP:
            return self._loop(term, frame)
        if term.op is IF:
            both = [self._region(body, scope, frame) for body, scope in zip(term.args, term.regions)]
            taken = both[0 if frame.typical(term.attrs.then.condition) else 1]
            return CodeCost(taken.cycles + 2, taken.boxes, taken.traffic, taken.share)
        if term.op is CALL:
            return self._call(term, frame)
        if term.op in (READ, WRITE):
            whole = term.args[term.op is WRITE]
            view = frame.view(term if term.op is WRITE else whole)
            offset = view.offset + sum(at * stride for at, stride in zip(term.attrs.indices, view.strides))
            spans = zip(term.attrs.axes, map(frame.count, term.attrs.shape))
            dims = [(view.strides[axis], size) for axis, size in spans if axis is not None]
            if dims and dims[-1][1] > 1 and 0 < dims[-1][0] * element_bytes(whole.dtype) < LINE:
                dims[-1] = 1, math.prod(dims[-1])  # the gaps between such lanes are fetched with them
            touched = box(view.base, offset, dims, element_bytes(whole.dtype))
            return self._touching(0.0, [touched._replace(is_written=term.op is WRITE)])
        if term.op is STRUCTURED:
            return self._plain_loops(term, frame, ideal) if term.args[-1].kind == "tensor" else None
        if term.op is INSERT_SLICE and term.kind == "tensor":
            in_place = frame.view(term.args[0]).base is frame.view(term).base or term.args[0].op in (
                CALL,
                LOOP,
                WRITE,
                STRUCTURED,
            )
            if in_place:
                return None
            with inside(term.scope):
                target = frame.view(extract_slice(term, term.attrs))
            return self._copy(term.args[0], [term.args[0]], frame, target)
        if term.kind == "tensor" and bytes_moved(term, frame) > 4:
            return self._copy(term, [arg for arg in term.args if arg.kind == "tensor"], frame, frame.view(term))
        return None

    def _copy(self, result: Term, sources: list[Term], frame: Frame, target: Placement) -> CodeCost:
        itemsize, shape = element_bytes(result.dtype), frame.shape(result) or (1,)
        places = [(target, shape), *((frame.view(source), frame.shape(source)) for source in sources)]
        boxes = [box(view.base, view.offset, zip(view.strides, sizes), itemsize) for view, sizes in places]
        row = shape[-1] if result.op.name in ("pack", "unpack") else shape[-1] * itemsize / _COPIED_BYTES_PER_CYCLE
        return self._touching(math.prod(shape[:-1]) * (4 + row) + 20, boxes)

    def _plain_loops(self, term: Term, frame: Frame, ideal: bool) -> CodeCost:
        """A structured op on tensors runs as scalar loops, in its own order."""
        places = [*term.args[:-1], term if term.kind == "tensor" else term.args[-1]]
        views = [frame.view(place) if place.kind == "tensor" else None for place in places]
        threaded = not frame.kernel and not term.scope.depth
        layouts = tuple(view and view.strides for view in views)
        nest = self._nest(*term.attrs[:2], tuple(map(frame.count, extents(term))), layouts, ideal, threaded)
        boxes = [each._replace(base=view.base, offset=view.offset) for each in nest.boxes if (view := views[each.base])]
        return CodeCost(nest.cycles, boxes, nest.traffic, nest.share)

    def _loop_nest(
        self, maps: Maps, body: Body, sizes: tuple[int, ...], layouts: tuple[Any, ...], ideal: bool, threaded: bool
    ) -> CodeCost:
        """Its boxes' bases are operand numbers, so that equal ops share one answer."""
        points, strides = [], []
        for number, layout in enumerate(layouts):
            if layout is not None:
                linear = sum(result * stride for result, stride in zip(maps.maps[number], layout))
                steps = {atom.parts[0]: factor for atom, factor in ix.parts_of(linear) if atom.kind == "dim"}
                points.append(box(number, 0, (), element_bytes(body.dtypes[number])))
                strides.append([steps.get(loop, 0) for loop in range(maps.rank)])
        if ideal:
            lanes = self.target.vector_bytes // max(4, element_bytes(body.dtypes[-1]))
            boxes = [box(at.base, 0, zip(row, sizes), at.itemsize) for at, row in zip(points, strides)]
            cycles = ideal_arithmetic(maps, body, sizes, lanes, self.target) / self.target.fma_units
            along = maps.dims[-1][-1] if maps.dims[-1] else None
            if along is not None and sizes[along] > 1:  # an operand that is strided along the lanes must be transposed
                cycles += sum(each.rows * each.run / lanes for each, row in zip(boxes, strides) if row[along] > 1)
            fast = self._touching(cycles, boxes)
            fast.share = min(1.0, 1 / self.target.threads + FORK_CYCLES / (1 + fast.cycles)) if threaded else 1.0
            return fast
        step = max(3.0 if maps.reductions else 1.0, body_weight(body, False) / 2, len(points) / 2)
        if not body.operations:  # as for a copy on vectors
            points = [each._replace(exposure=_BARE) if each.base < maps.inputs else each for each in points]
        nest = self._touching(step + len(body.lookups), points)
        for loop in reversed(range(maps.rank)):
            boxes = [each.repeated(row[loop], sizes[loop]) for each, row in zip(nest.boxes, strides)]
            nest = self._repeat(nest, boxes, sizes[loop])
        boxes = [each._replace(visits=max(each.visits, each.rows)) for each in nest.boxes]  # as a transfer's would be
        return CodeCost(nest.cycles, boxes, tuple(map(max, nest.traffic, self._fetch(boxes))))

    def _repeat(self, body: CodeCost, boxes: list[Box], trips: int) -> CodeCost:
        traffic = self._blend(body.boxes, boxes, tuple(trips * cycles for cycles in body.traffic))
        pages = sum(each.pages for each in body.boxes)
        walks = pages * sum(_spilling(pages, held) * cycles for held, cycles in TLBS)
        return CodeCost((body.cycles + walks) * trips + LOOP_CYCLES * (trips > 4), boxes, traffic)

    def _call(self, term: Term, frame: Frame) -> CodeCost:
        kernel = term.attrs.kernel
        assert frame.callee is not None
        inner: CodeCost = frame.callee(kernel).detail
        arguments = dict(zip(kernel.layouts, term.args))
        result = frame.view(term) if term.kind == "tensor" else None
        boxes = []
        for each in inner.boxes:
            argument = arguments.get(each.base)
            if argument is not None:
                view = result if result is not None and each.base is kernel.home else frame.view(argument)
                each = each._replace(base=view.base, offset=view.offset + each.offset)
            boxes.append(each)
        return CodeCost(inner.cycles, boxes, inner.traffic, inner.share, inner.chain)

    def _loop(self, term: Term, frame: Frame) -> CodeCost:
        scope = term.attrs.scope
        body = self._region(term.args[1], scope, frame)
        if term.kind == "vector":  # a loop that accumulates in registers
            spare = body.cycles * self.target.l3_bytes_per_cycle
            body.boxes = [each._replace(exposure=min(each.exposure, each.used / spare)) for each in body.boxes]
        total = 1
        for variable, bounds in zip(scope.variables[::-1], scope.ranges[::-1]):
            trips, step, start = frame.count(bounds.trips), frame.typical(bounds.step), frame.typical(bounds.start)
            boxes = []
            for each in body.boxes:
                first, stride = _progress(each, variable, start, step)
                boxes.append(each.repeated(stride, trips)._replace(offset=first))
            body, total = self._repeat(body, boxes, trips), total * trips
        threads = self.target.threads
        if scope.kind == "forall" and term.scope is ROOT and threads > 1:
            if total > 1:
                serial = body.cycles + body.traffic[0] + body.traffic[1]
                body.share = (math.ceil(total / threads) + _STRAGGLING) / total + FORK_CYCLES / serial
            if _is_unbounded(scope):
                body.share = min(body.share, _MAY_GROW)
        return body
