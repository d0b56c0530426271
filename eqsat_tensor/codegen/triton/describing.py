"""From the record of a written kernel to the description that the cost model prices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat_tensor.codegen.triton.definition import boxes_of
from eqsat_tensor.codegen.triton.kernel import KernelRegion, KernelWriter, Touch, atom_of, lane_count
from eqsat_tensor.codegen.triton.text import is_lane
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.gpu_kernel import ElementWork, GpuKernel, TileAccess, alignment_of
from eqsat_tensor.cost.gpu_products import summarize
from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Size
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.shapes import product

_MOST_POINTS = 1 << 17


class Describer:
    """The frame gives the values to assume for sizes that are known only at run time."""

    def __init__(self, kernel: KernelWriter, frame: Frame, has_descriptors: bool) -> None:
        self.kernel, self.frame, self.has_descriptors = kernel, frame, has_descriptors
        regions = [each.region for each in (*kernel.touches, *kernel.computations)]  # type: ignore[attr-defined]
        self.regions = list(dict.fromkeys(outer for region in regions for outer in region.chain))

    def _expanded(self, value: Any) -> Any:
        named = self.kernel.definitions
        if named.keys().isdisjoint(ix.leaves(value)):
            return value
        return ix.substitute(value, lambda atom: named[atom] if atom in named else ix.from_atom(atom))

    def _number(self, value: Any, region: KernelRegion, known: dict[Atom, Any] | None = None) -> Any:
        """The value in the middle iteration of every loop and the first lane, but for what is `known`."""
        if isinstance(value, int):
            return value
        values = dict(known or {})
        loops = {atom: span for outer in region.chain for atom, span in outer.loops.items()}
        for atom in value.leaves - values.keys():
            if atom in loops:
                start, trips, step = (
                    self._number(size, region) for size in (loops[atom].start, loops[atom].trips, loops[atom].step)
                )
                values[atom] = start + max(0, trips - 1) // 2 * step
            else:
                values[atom] = 0 if is_lane(atom) else self.frame.sizes[atom]
        try:
            return number(value, values)
        except (UndefinedBehaviorError, ValueError):  # a divisor that is no good at the assumed sizes, or a select
            return 1

    def _trips(self, regions: Iterable[KernelRegion], among: frozenset[Atom] | None = None) -> int:
        spans = [(s, r) for r in regions for atom, s in r.loops.items() if among is None or atom in among]
        return math.prod(int(self._number(span.trips, region)) for span, region in spans)

    def _share(
        self, condition: Cond, region: KernelRegion, lanes: Sequence[Any] = (), first_block: bool = False
    ) -> float:
        """How often the condition holds, over the lanes and the loops that it mentions."""
        if isinstance(condition, bool):
            return float(condition)
        if condition.kind in ("and", "or"):
            shares = [self._share(part, region, lanes, first_block) for part in condition.parts]
            return math.prod(shares) if condition.kind == "and" else 1 - math.prod(1 - share for share in shares)
        condition = self._expanded(condition)
        axes = {atom_of(lane): range(lane_count(lane)) for lane in lanes}
        for outer in region.chain:
            if not (first_block and outer.in_grid):
                for atom, span in outer.loops.items():
                    start, stop, step = (int(self._number(part, outer)) for part in span)
                    axes[atom] = range(start, stop, max(1, step))
        axes = {atom: values for atom, values in axes.items() if atom in ix.leaves(condition)}
        if not 0 < math.prod(map(len, axes.values())) <= _MOST_POINTS:
            return 1.0
        grid = np.ix_(*(np.arange(values.start, values.stop, values.step) for values in axes.values()))
        return float(np.mean(self._number(condition, region, dict(zip(axes, grid)))))

    def _runs(self, region: KernelRegion) -> float:
        """How often one block enters the region."""
        shares = (self._share(outer.condition, outer) for outer in region.chain)
        return self._trips(outer for outer in region.chain if not outer.in_grid) * math.prod(shares)

    def describe(self) -> GpuKernel:
        kernel = self.kernel
        runs = {region: self._runs(region) for region in self.regions}
        serial = [region for region in self.regions if region.loops and not region.in_grid]
        innermost = [r for r in serial if not any(r is not other and r in other.chain for other in serial)]
        products = summarize(
            [(each.product, runs[each.region], each.region) for each in kernel.computations if each.product]
        )
        main, home = products.main, products.home if isinstance(products.home, KernelRegion) else None
        steps = products.steps if main else round(sum(runs[region] for region in innermost))
        stepping = {region for region in self.regions if region is home or region.is_repeated}
        boxes = boxes_of(kernel) if self.has_descriptors else {}
        restarts = sum(runs[region] / max(1, self._trips([region])) for region in innermost)

        def rate(region: KernelRegion) -> float:
            return runs[region] / max(1, steps) if region in stepping else runs[region]

        accesses, seen, held = [], dict[object, float](), dict.fromkeys(self.regions, 0)
        for touch in kernel.touches:
            access = replace(self._access(touch, touch.region in stepping, rate(touch.region)), boxed=touch in boxes)
            if touch.role in ("left", "right") and not (main and _beside(touch.region, home)):
                access = replace(access, role="load")
            if touch.role != "store":
                held[touch.region] += access.elements * access.itemsize * (access.role == "load")
                access = replace(access, reread=seen.get(touch.buffer) == access.footprint)
                seen[touch.buffer] = access.footprint
            accesses.append(access)

        def work(each_step: bool) -> ElementWork:
            chosen = [each for each in kernel.computations if (each.region in stepping) == each_step]
            branches = sum(r.condition is not True and (r in stepping) == each_step for r in self.regions) // 2
            totals = (sum(each[part] * rate(each.region) for each in chosen) for part in (1, 2, 3))  # type: ignore[misc,operator]
            return ElementWork(*totals, branches=branches)  # type: ignore[misc]

        return GpuKernel(
            blocks=self._trips(region for region in self.regions if region.in_grid),
            warps=kernel.tuning.warps,
            accesses=tuple(accesses),
            steps=steps,
            stages=kernel.tuning.stages if main else 1,
            restarts=max(1, round(restarts)),
            product=main,
            reduction=kernel.reduction,
            step_work=work(True),
            block_work=work(False),
            live_bytes=products.held_bytes if main else max(kernel.largest_bytes, *held.values(), 0),
            chained=products.chained,
            longest=max(map(self._unevenness, innermost), default=1.0),
            band=kernel.tuning.band,
            descriptors=kernel.tuning.descriptors,
            persistent=kernel.tuning.persistent,
        )

    def _unevenness(self, region: KernelRegion) -> float:
        """How many times longer than in the middle block a loop is in the first or the last."""
        ends = [dict[Atom, Any](), dict[Atom, Any]()]
        for outer in (each for each in region.chain if each.in_grid):
            for atom, span in outer.loops.items():
                start, trips, step = (self._number(size, outer) for size in (span.start, span.trips, span.step))
                ends[0][atom], ends[1][atom] = start, start + max(0, trips - 1) * step
        counts = [
            math.prod(int(self._number(span.trips, region, end)) for span in region.loops.values()) for end in ends
        ]
        return max(1.0, max(counts) / max(1, self._trips([region])))

    def _access(self, touch: Touch, each_step: bool, rate: float) -> TileAccess:
        region, size, place = touch.region, element_bytes(touch.buffer.dtype), self._expanded(touch.place)
        lanes = [lane for lane in touch.lanes if lane.atom in ix.leaves(place)]
        elements, (run, width) = math.prod(map(lane_count, lanes)), self._run(touch, place, lanes)
        filled = math.prod(self._share(each, region, touch.lanes) for each in touch.conditions)
        fullest = math.prod(self._share(each, region, touch.lanes, first_block=True) for each in touch.conditions)
        whole = int(self._number(product(touch.buffer.shape), region)) * size
        touched = elements * filled * size * self._trips(region.chain, ix.leaves(place))
        grid = [outer for outer in region.chain if outer.in_grid]
        last = [(outer, atom, span) for outer in grid for atom, span in outer.loops.items()][-1:]
        beside = (self._number(span.trips, outer) for outer, atom, span in last if atom not in ix.leaves(place))
        return TileAccess(
            touch.role,
            elements,
            size,
            run,
            footprint=min(whole, touched),
            alignment=alignment_of(width * size),
            each_step=each_step,
            rate=rate,
            sharers=self._trips(grid) // max(1, self._trips(grid, ix.leaves(place))),
            filled=filled,
            fullest=max(filled, fullest),
            masked=bool(touch.conditions),
            transposed=touch.transposed,
            inner_sharers=int(next(beside, 1)),
        )

    def _run(self, touch: Touch, place: Size, lanes: Sequence[Any]) -> tuple[int, int]:
        """How many lanes lie side by side in memory, and how many Triton can tell are aligned and masked alike."""
        strides = {}
        for lane in lanes:
            places = self._number(place, touch.region, {atom_of(lane): np.arange(lane_count(lane))})
            steps = np.diff(np.broadcast_to(places, lane_count(lane)))
            strides[lane] = (int(steps[0]), 1 + int(np.argmax(np.append(steps != steps[0], True))))
        inner = next((lane for lane in reversed(lanes) if strides[lane][0] == 1), None)
        if inner is None:
            return 1, 1
        run = length = strides[inner][1]
        for stride, count in sorted(strides.values()):
            run *= count if stride == run > 1 else 1
        along = atom_of(inner)

        def divisor(value: Size) -> int:
            return ix.divisor(ix.substitute(value, lambda atom: 0 if atom is along else ix.from_atom(atom)))

        cuts = [
            divisor(each.parts[0] + (dict(each.parts[0].terms).get(along, 0) < 0)) if each.kind == "ge" else 1
            for each in touch.conditions
            if along in each.leaves
        ]
        return run, math.gcd(length, divisor(place), *cuts)


def _beside(region: KernelRegion, home: KernelRegion | None) -> bool:
    """Is the region the product's own or one around it, but for loops that run once?"""
    return home is not None and all(outer in home.chain for outer in region.chain if outer.loops)
