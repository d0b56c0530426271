"""Candidate schedules for a group, ranked by the model before any term is built."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from eqsat_tensor.codegen.triton.blocks import DOTS, may_reorder
from eqsat_tensor.codegen.triton.kernel import power_of_two
from eqsat_tensor.codegen.triton.scalars import work_of
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.gpu import Price, price
from eqsat_tensor.cost.gpu_kernel import Access, Kernel, Product, Work, alignment_of
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.body import Body
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.rules.patterns import windowed
from eqsat_tensor.search.gpu_groups import Group, Leaf, is_contraction
from eqsat_tensor.targets import GpuTarget

Tile = tuple[int, ...]
_MOST_LANES = 1 << 15
_MOST_STAGES = 5
_DOT_DEPTHS = {dtype: depth for dtype, (_, depth) in DOTS.items()}


@dataclass(frozen=True)
class Plan:
    """`tile` has a size for each of the group's loops. `padded` lists (loop, multiple) for loops that grow first."""

    tile: Tile
    edges: str = "mask"
    padded: tuple[tuple[int, int], ...] = ()
    split: int = 1
    seconds: float = math.inf


def tunings(kernel: Kernel, target: GpuTarget, quick: bool = False) -> Iterator[Kernel]:
    """The kernel with each number of warps and stages worth trying. A `quick` look takes the likeliest."""
    product, most = kernel.product, target.threads_per_block // target.warp_size
    lanes = product.batch * product.m * product.n if product else max((a.elements for a in kernel.accesses), default=1)
    options = [warps for warps in (4, 8, 2, 16, 32, 1) if warps <= max(1, min(most, lanes // target.warp_size))]
    if not product:  # with much more for each thread, too few warps would be left to hide latency
        options = [warps for warps in options if lanes <= 32 * warps * target.warp_size] or [max(options)]
    if quick:
        low, high = (4, 128) if product else (4, 32)
        fitting = [warps for warps in options if low <= lanes / (warps * target.warp_size) <= high]
        options = fitting[:2] or [max(options) if lanes > 1024 else min(options)]
    depths = [1]
    if product and kernel.steps > 1:
        deepest = min(_MOST_STAGES if target.async_copies else 2, kernel.steps + 1)
        step_bytes = (product.m + product.n) * product.k * element_bytes(product.dtype)
        deep = max(1, min(deepest, target.shared_bytes_per_block // step_bytes))
        depths = sorted({min(3, deep), deep}) if quick else list(range(1, deepest + 1))
    return (replace(kernel, warps=warps, stages=stages) for warps in options for stages in depths)


def tuned(kernel: Kernel, target: GpuTarget, quick: bool = False) -> tuple[Kernel, Price]:
    """The fastest tuning. If none fits, the one that comes closest."""
    priced = [(each, price(each, target)) for each in tunings(kernel, target, quick)]
    return min(priced, key=lambda pair: (pair[1].seconds, pair[1].shared_bytes))


class Planner:
    def __init__(self, group: Group, target: GpuTarget, frame: Frame) -> None:
        self.group, self.target, self.frame = group, target, frame
        self.sizes = [max(1, frame.count(extent)) for extent in group.extents]
        anchor = group.anchor
        body, maps = anchor.term.attrs.body, anchor.term.attrs.maps
        self.ordered = any(not _may_reorder(member.term.attrs.body) for member in group.reducers)
        self.factors: list[Leaf] = []
        if is_contraction(anchor.term) and not self.ordered and not group.serial:
            own = [leaf for leaf in group.leaves if leaf.owner == anchor.owner and leaf.loops & set(anchor.reductions)]
            self.factors = sorted(own, key=lambda leaf: -len(leaf.loops))[:2]
        self.rows = self.columns = list[int]()
        self.dtype = body.dtypes[0] if maps.inputs else ""
        if len(self.factors) == 2 and self.dtype in _DOT_DEPTHS:
            order = [loop for loop in group.root.attrs.maps.dims[-1]]
            if order[-1] in self.factors[0].loops - self.factors[1].loops:
                self.factors.reverse()
            left, right = (leaf.loops for leaf in self.factors)
            self.rows, self.columns = ([x for x in order if x in only] for only in (left - right, right - left))

    def _full(self, loop: int) -> int:
        """The smallest block that is sure to cover the loop, within reason."""
        return power_of_two(int(min(ix.bounds(self.group.extents[loop])[1], _MOST_LANES)))

    def _tile(self, sizes: dict[int, int]) -> Tile:
        return tuple(sizes.get(loop, 1) for loop in range(len(self.sizes)))

    def _spread(self, loops: Sequence[int], lanes: int) -> list[dict[int, int]]:
        """Ways to share lanes out over some loops, innermost first, that leave the fewest of them idle."""
        ways = []
        for first in (lanes >> shift for shift in range(lanes.bit_length() if len(loops) > 1 else 1)):
            sizes, left = {loops[-1]: first}, lanes // first
            for loop in loops[-2::-1]:
                sizes[loop] = min(left, self._full(loop)) if loop != loops[0] else left
                left //= sizes[loop]
            ways.append(sizes)
        return sorted(ways, key=lambda sizes: math.prod(-(-self.sizes[loop] // n) for loop, n in sizes.items()))[:1]

    def tiles(self) -> Iterator[Tile]:
        if self.rows and self.columns:
            depth, least = self.group.anchor.reductions[-1], _DOT_DEPTHS[self.dtype]
            rows, columns = (
                [way for n in _sizes(16, min(256, math.prod(map(self._full, loops)))) for way in self._spread(loops, n)]
                for loops in (self.rows, self.columns)
            )
            row_bytes = 64 if self.target.vendor == "intel" else 256  # Intel's operands wait in registers
            depths = _sizes(least, min(row_bytes // element_bytes(self.dtype), self._full(depth)))
            yield from (self._tile({**m, **n, depth: k}) for m, n, k in itertools.product(rows, columns, depths))
            if min(math.prod(self.sizes[loop] for loop in loops) for loops in (self.rows, self.columns)) > 1:
                return
        yield from self._plain_tiles()

    def _plain_tiles(self) -> Iterator[Tile]:
        """Lanes go first to the loops that run through adjacent addresses. A block's serial loops step alike."""
        group, out = self.group, list(self.group.root.attrs.maps.dims[-1])
        stepping = [member.reductions[-1] for member in group.reducers if not self.ordered]
        stepping += [loop for loop in out if loop in group.serial][-1:]
        alike = {loop: stepping[0] for loop in stepping}
        leaves = sorted(group.leaves, key=lambda leaf: -math.prod(self.sizes[loop] for loop in leaf.loops))
        outer = [loop for loop in group.anchor.reductions[-2::-1] if len(group.reducers) == 1 and not self.ordered]
        wanted = [*(leaf.axes[-1][-1] for leaf in leaves[:1] if leaf.axes), *out[-1:], *stepping, *outer, *out[::-1]]
        allowed = [alike.get(loop, loop) for loop in wanted if loop in (*stepping, *outer, *group.grid)]
        windows = self.single_steps([_MOST_LANES] * len(self.sizes))
        loops = [loop for loop in dict.fromkeys(allowed) if self.sizes[loop] > 1 and loop not in windows][:4]
        fulls = [self._full(loop) for loop in loops]
        for sizes in itertools.product(*(_sizes(1, full) for full in fulls)):
            partial = [size for size, full in zip(sizes, fulls) if size < full]
            lanes = math.prod(sizes)
            tidy = sum(size > 1 for size in partial) <= 2 and all(size == 1 for size in partial[2:])
            if (
                tidy
                and min(64, math.prod(fulls)) <= lanes <= _MOST_LANES
                and (not loops or sizes[0] >= min(8, fulls[0]))
            ):
                chosen = dict(zip(loops, sizes))
                tile = self._tile(chosen | {loop: chosen.get(first, 1) for loop, first in alike.items()})
                if all(tile[loop] == 1 for loop in self.single_steps(tile)):
                    yield tile

    def single_steps(self, tile: Sequence[int]) -> list[int]:
        """Reductions that must go one step at a time: windows, and those around a loop that itself takes steps."""
        found = []
        for member in self.group.reducers:
            maps, stepping = member.term.attrs.maps, False
            for own in reversed(maps.reductions):
                loop = member.loops[own]
                found += [loop] * (stepping or bool(windowed(maps, [own])))
                stepping |= (self.group.extents[loop] <= (1 if loop in found else tile[loop])) is not True
        return found

    def paddings(self) -> list[tuple[tuple[int, int], ...]]:
        """Loops to pad so that the rows of a product's operands start at addresses that wide loads can use."""
        size, loops = element_bytes(self.dtype or "f32"), []
        for leaf in self.factors if self.rows and self.columns else ():
            loop = leaf.axes[-1][-1]
            if ix.divisor(leaf.term.shape[-1]) * size % 16 and len(leaf.axes[-1]) == 1:
                loops.append((loop, (128 if self.sizes[loop] > 256 else 32) // size))
        loops = sorted(set(loops))
        return list(dict.fromkeys([(), tuple(loops), *((each,) for each in loops)]))

    def ragged(self, tile: Tile) -> list[int]:
        return [
            loop
            for loop, (extent, size) in enumerate(zip(self.group.extents, tile))
            if (extent % size == 0) is not True
        ]

    def with_edges(self, plan: Plan, edges: str) -> Plan:
        grown = tuple((loop, plan.tile[loop]) for loop in self.ragged(plan.tile) if edges == "pad")
        return Plan(plan.tile, edges, grown)

    def sketch(self, plan: Plan) -> Kernel:
        """About what `describe` will say of the plan's kernel."""
        group, tile, multiples = self.group, plan.tile, dict(plan.padded)
        sizes = [-(-size // multiples.get(loop, 1)) * multiples.get(loop, 1) for loop, size in enumerate(self.sizes)]
        trips = [-(-size // lanes) for size, lanes in zip(sizes, tile)]
        if plan.split > 1:
            trips[group.anchor.reductions[-1]] = -(-trips[group.anchor.reductions[-1]] // plan.split)
        lanes = [power_of_two(size) for size in tile]
        passes = {0: math.prod(trips[loop] for loop in group.serial)}
        passes |= {member.owner: math.prod(trips[loop] for loop in member.reductions) for member in group.reducers}
        steps = sum(count for count in passes.values() if count > 1) or 1
        blocks = math.prod(trips[loop] for loop in group.grid) * plan.split
        product = None
        if self.rows and self.columns:
            m, n, k = (math.prod(lanes[x] for x in xs) for xs in (self.rows, self.columns, group.anchor.reductions))
            batch = math.prod(lanes[loop] for loop in group.grid) // (m * n)
            product = Product(m, n, k, self.dtype, batch) if min(m, n) > 1 and k >= _DOT_DEPTHS[self.dtype] else None

        def access(leaf: Leaf, role: Literal["left", "right", "load", "store"]) -> Access:
            loops, size = leaf.loops, element_bytes(leaf.term.dtype)
            last = max(leaf.axes[-1], key=lanes.__getitem__) if leaf.axes else None
            pitch: Size = sizes[last] if last in multiples else leaf.term.shape[-1] if leaf.axes else 1
            run = 1 if last is None else lanes[last]
            filled = math.prod(sizes[loop] / (-(-sizes[loop] // tile[loop]) * lanes[loop]) for loop in loops)
            stepping = passes[leaf.owner] > 1 or role in ("left", "right")
            return Access(
                role,
                math.prod(lanes[loop] for loop in loops),
                size,
                run,
                footprint=self.frame.bytes(leaf.term),
                alignment=alignment_of(ix.divisor(pitch) * size, run * size),
                each_step=stepping,
                rate=passes[leaf.owner] / steps if stepping else 1.0,
                sharers=math.prod(trips[loop] for loop in group.grid if loop not in loops),
                filled=filled,
                fullest=math.prod(min(1, sizes[loop] / lanes[loop]) for loop in loops),
                masked=filled < 1,
                reread=any(other.term is leaf.term and other.owner < leaf.owner for other in group.leaves),
            )

        roles: dict[Leaf, Literal["left", "right"]] = dict(zip(self.factors, ("left", "right"))) if product else {}
        loaded = group.leaves if steps > 1 else list({leaf.term: leaf for leaf in group.leaves[::-1]}.values())
        accesses = [access(leaf, roles.get(leaf, "load")) for leaf in dict.fromkeys([*roles, *loaded])]
        maps = group.root.attrs.maps
        for output, dims in zip(group.root.args[maps.inputs :], maps.dims[maps.inputs :]):
            accesses.append(access(Leaf(output, tuple((loop,) for loop in dims), 0), "store"))
        work = {False: [0.0, 0.0, 0.0], True: [0.0, 0.0, 0.0]}
        for member in group.members:
            if not (product and member is group.anchor):
                count, stepping = math.prod(lanes[loop] for loop in member.loops), passes[member.owner] > 1
                share = passes[member.owner] / steps if stepping else 1
                simple, special = (sum(each) for each in zip((1, 0), *map(work_of, member.term.attrs.body.operations)))
                kept = count // math.prod(lanes[loop] for loop in member.reductions)
                for part, amount in enumerate((simple * count, special * count, kept * (kept < count))):
                    work[stepping][part] += amount * share
        live = 0 if product else 4 * max(math.prod(lanes[loop] for loop in member.loops) for member in group.members)
        step_work, block_work = (Work(each[0], each[1], each[2]) for each in (work[True], work[False]))
        return Kernel(blocks, 4, tuple(accesses), steps, 1, 1, product, step_work, block_work, live)

    def _copies(self, plan: Plan) -> float:
        """Seconds for the launches around the main one: padded copies, and the sum of a split's parts."""
        grown, gpu = dict(plan.padded).keys(), self.target
        moved = [2 * self.frame.bytes(leaf.term) for leaf in self.group.leaves if leaf.loops & grown]
        if plan.split > 1:
            moved.append(8 * plan.split * math.prod(self.sizes[loop] for loop in self.group.grid))
        start = (gpu.calibration.launch_us + 0.6) * 1e-6
        return sum(start + count / (gpu.dram_gb_per_s * 1e9 * gpu.calibration.dram_efficiency) for count in moved)

    def priced(self, plan: Plan) -> Plan:
        return replace(plan, seconds=tuned(self.sketch(plan), self.target, quick=True)[1].seconds + self._copies(plan))

    def splits(self, plan: Plan, may_pad: bool) -> Iterator[Plan]:
        """Where there are too few blocks to fill the device, ways to share a long reduction among more of them."""
        group = self.group
        if len(group.reducers) != 1 or group.serial or self.ordered or group.anchor.term.kind == "tuple":
            return
        loop = group.anchor.reductions[-1]
        blocks = math.prod(-(-self.sizes[each] // plan.tile[each]) for each in group.grid)
        multiple = dict(plan.padded).get(loop, 1)
        extent, step = ix.round_up(group.extents[loop], multiple), plan.tile[loop]
        most = min(2 * self.target.units // blocks, self.sizes[loop] // (4 * step))
        if blocks * 4 > 3 * self.target.units or most < 2:
            return
        aligned = math.gcd(8, ix.divisor(extent))  # each part must start as well aligned as the whole
        for goal in dict.fromkeys([most, max(2, min(most, self.target.units // blocks))]):
            even = [n for n in range(goal, goal // 2, -1) if n > 1 and (extent % (aligned * n) == 0) is True]
            if even:
                yield replace(plan, split=even[0])
            elif may_pad:
                yield replace(plan, split=goal, padded=tuple(sorted((dict(plan.padded) | {loop: goal * step}).items())))


def _sizes(low: int, high: int) -> list[int]:
    return [1 << power for power in range(low.bit_length() - 1, max(low, high).bit_length())]


def _may_reorder(body: Body) -> bool:
    return all(may_reorder(body, name) for name, _ in body.combiners) if body.combiners else False
