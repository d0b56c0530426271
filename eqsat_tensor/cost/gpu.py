"""The GPU model: `price` turns the description of a kernel into seconds.

A block alone on a unit spends part of its time waiting: for its first loads, at barriers, for its stores. Blocks that
share a unit fill each other's waits until some pipe or memory is full. A launch is a sequence of such waves.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from eqsat_tensor.cost.gpu_block import SCHEDULERS, BlockUsage, PipeUsage, analyze, register_limit
from eqsat_tensor.cost.gpu_kernel import GpuKernel, TileAccess
from eqsat_tensor.targets import GpuTarget

_PIPES = ("matrix units", "scalar lanes", "shared memory", "instruction issue", "L2", "DRAM")
_WARP_ISSUE_CYCLES = 2.0  # a warp cannot issue in every cycle
_PAGE_BYTES = 8  # DRAM time lost to starting a run, in bytes
_MAX_BLOCKS = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Price:
    """A kernel's predicted time. One that does not fit takes forever, and `misfit` names the resource."""

    seconds: float
    bottleneck: str
    misfit: str | None = None
    breakdown: dict[str, float] = field(default_factory=dict)  # seconds that each resource is busy; they overlap
    registers: int = 0
    spilled_registers: int = 0
    shared_bytes: int = 0
    blocks_per_unit: int = 0
    limited_by: str = ""
    waves: float = 0.0
    instruction: str = ""
    useful_lanes: float = 1.0

    def explain(self) -> str:
        if self.misfit:
            return f"does not fit: {self.misfit}"
        parts = ", ".join(f"{name} {seconds * 1e6:.3g}" for name, seconds in self.breakdown.items() if seconds)
        spills = f" ({self.spilled_registers} more spilled)" if self.spilled_registers else ""
        lines = [
            f"{self.seconds * 1e6:.4g} us; bottleneck: {self.bottleneck}",
            f"busy, in us: {parts}",
            f"{self.registers} registers a thread{spills}, {self.shared_bytes} bytes of shared memory; "
            f"{self.blocks_per_unit} blocks a unit (limited by {self.limited_by}), {self.waves:.2f} waves",
        ]
        if self.instruction:
            lines.append(f"multiplies by {self.instruction} instructions, {self.useful_lanes:.0%} of whose lanes count")
        return "\n".join(lines)


def price(kernel: GpuKernel, target: GpuTarget) -> Price:
    """The time from launching this kernel, with cold caches, to its end."""
    constants, block = target.calibration, analyze(kernel, target)
    if misfit := _misfit(kernel, block, target):
        return Price(math.inf, "does not fit", misfit, shared_bytes=block.shared_bytes)
    if not kernel.blocks:
        return Price(0.0, "nothing is launched")
    resident, limited_by = _occupancy(kernel, block, target)
    steps, power, units = kernel.steps, constants.overlap, target.units
    step, epilogue = _pipes(block.step, kernel, target), _pipes(block.epilogue, kernel, target)
    local = [steps * each + once for each, once in zip(step, epilogue)]
    l2_bytes = steps * block.step.l2_bytes + block.epilogue.l2_bytes
    dram_rate = target.dram_gb_per_s * constants.dram_efficiency / target.clock_ghz
    dram = _dram_bytes(kernel, units * resident, target) / max(1, kernel.blocks) / dram_rate
    l2 = l2_bytes / (constants.l2_bytes_per_cycle * units)
    own = _norm([*local, l2_bytes / constants.unit_bytes_per_cycle], power)
    alone = _alone(kernel, block, step, epilogue, target)
    unloaded = alone(constants.latency_cycles)
    resident = min(resident, -(-kernel.persistent // units)) if kernel.persistent else resident

    def wave(together: int, blocks: int) -> float:
        """Cycles for `blocks` blocks, with `together` of them on the busiest unit."""
        load = min(1.0, blocks * dram / max(unloaded, together * own))  # requests queue at a busy DRAM
        idle = max(alone(constants.latency_cycles * (1 + load)) - own, 1e-9)
        unit = together * own + idle * idle / (idle + (together - 1) * own)  # a closed queue, as in mean-value analysis
        return _norm([unit, blocks * l2, blocks * dram], power)

    full, rest = divmod(kernel.blocks, units * resident)
    cycles = full * wave(resident, units * resident) if full else 0.0
    if rest:
        cycles += wave(-(-rest // units), rest)
    if kernel.longest > 1:  # short blocks fill the gaps that long ones leave, until the last long one is left
        together = min(kernel.blocks, units * resident)
        cycles = wave(-(-together // units), together) * (kernel.blocks / together + kernel.longest - 1)

    second, rounds = 1e9 * target.clock_ghz, -(-kernel.blocks // units)
    busy = [*(rounds * pipe for pipe in local), kernel.blocks * l2, kernel.blocks * dram]
    breakdown = {name: value / second for name, value in zip(_PIPES, busy)}
    breakdown["latency"] = max(0.0, cycles - _norm(busy, power)) / second
    seconds = max(constants.launch_us * 1e-6 + cycles / second, constants.dispatch_us * 1e-6)
    breakdown["launch"] = seconds - cycles / second
    bottleneck = max(breakdown, key=breakdown.__getitem__)
    if block.spilled:
        bottleneck = f"register spills ({bottleneck})"
    elif 2 * kernel.blocks <= units and bottleneck not in ("launch", "DRAM", "L2"):
        bottleneck = f"too few blocks: {kernel.blocks} for {units} units ({bottleneck})"
    return Price(
        seconds,
        bottleneck,
        None,
        breakdown,
        int(block.registers),
        math.ceil(block.spilled),
        block.shared_bytes,
        resident,
        limited_by,
        kernel.blocks / (units * resident),
        block.instruction,
        block.useful_lanes * min((a.filled for a in kernel.accesses if a.role in ("left", "right")), default=1.0),
    )


def _misfit(kernel: GpuKernel, block: BlockUsage, target: GpuTarget) -> str | None:
    threads = kernel.warps * target.warp_size
    most = min(target.threads_per_block, target.warps_per_unit * target.warp_size)
    if threads > most:
        return f"threads: a block has {threads}, and {target.name} allows {most}"
    if block.shared_bytes > target.shared_bytes_per_block:
        return (
            f"shared memory: a block needs {block.shared_bytes} bytes, "
            f"and {target.name} has {target.shared_bytes_per_block}"
        )
    limit = register_limit(kernel.warps, target)
    if block.spilled > limit:  # a compiler copes with some spilling, but this is a kernel that lives in memory
        return f"registers: each of {threads} threads needs {math.ceil(block.needed)}, and {target.name} has {limit}"
    if kernel.blocks > _MAX_BLOCKS:
        return f"grid: {kernel.blocks} blocks, and a launch takes {_MAX_BLOCKS}"
    return None


def _occupancy(kernel: GpuKernel, block: BlockUsage, target: GpuTarget) -> tuple[int, str]:
    reserved = target.shared_bytes_per_unit - target.shared_bytes_per_block
    count, limit = min(
        (target.registers_per_unit // int(block.registers * kernel.warps * target.warp_size), "registers"),
        (target.shared_bytes_per_unit // max(1, block.shared_bytes + min(reserved, 1024)), "shared memory"),
        (target.warps_per_unit // kernel.warps, "threads"),
        (target.blocks_per_unit, "block slots"),
    )
    return max(1, count), limit


def _pipes(demand: PipeUsage, kernel: GpuKernel, target: GpuTarget) -> list[float]:
    constants = target.calibration
    issue = demand.instructions * kernel.warps / SCHEDULERS
    if demand.scalar and not demand.matrix:  # arithmetic and everything else are issued through one port
        scalar, issue = max(demand.scalar, issue), 0.0
    else:
        scalar = demand.scalar
    matrix, scalar = demand.matrix / constants.matrix_efficiency, scalar / constants.vector_efficiency
    if kernel.chained and matrix:  # each product waits for the work before it, unless warps take turns by design
        exposed = constants.chain_exposed if kernel.hand_scheduled else 1.0
        matrix += exposed * _norm([scalar, issue], constants.overlap)
    return [matrix, scalar, demand.shared, issue]


def _alone(
    kernel: GpuKernel, block: BlockUsage, step: list[float], epilogue: list[float], target: GpuTarget
) -> Callable[[float], float]:
    """Cycles that the busiest block takes on a unit of its own, as a function of the latency of a load."""
    constants = target.calibration
    power, narrow = constants.overlap, max(1.0, SCHEDULERS / kernel.warps)

    def computing(demand: PipeUsage, pipes: list[float]) -> float:
        serial = demand.instructions * _WARP_ISSUE_CYCLES + demand.chain
        return _norm([pipes[0] * narrow, pipes[1] * narrow, pipes[2], pipes[3], serial], power)

    ending = computing(block.epilogue, epilogue) + block.epilogue.peak_bytes / constants.unit_bytes_per_cycle
    ending += constants.chain_cycles * bool(kernel.chained)
    compute = computing(block.step, step) + constants.step_cycles * (kernel.steps > 1 and not kernel.hand_scheduled)
    transfer = block.step.peak_bytes / constants.unit_bytes_per_cycle
    fresh = min(1.0, kernel.persistent / kernel.blocks) or 1.0  # the share of tiles whose first loads nothing hides

    def cycles(latency: float) -> float:
        # A buffer is asked for, filled and used; with several of them, that many trips overlap.
        trip = latency * block.step.loads + transfer + compute
        steady = trip if block.depth == 1 else min(trip, _norm([compute, transfer, trip / block.depth], power))
        start = constants.block_cycles + min(kernel.steps, kernel.restarts) * (trip - steady)
        return start * fresh + kernel.steps * steady + ending + latency * block.epilogue.loads

    return cycles


def _dram_bytes(kernel: GpuKernel, together: int, target: GpuTarget) -> float:
    """Blocks that run together share their loads through L2; later ones find only tensors small enough to stay."""
    kept, total = target.l2_bytes * target.calibration.l2_kept, 0.0
    for access in kernel.accesses:
        between = access.footprint * (min(1.0, together / kernel.blocks) if access.reread else 1.0)
        missing = min(1.0, max(0.0, between / kept - 1))
        passes = missing if access.cached or access.reread else 1.0
        if access.sharers > 1 and kernel.blocks > together:
            near = min(access.sharers, _near(access, kernel, together))
            passes += (access.sharers / near - 1) * missing
        total += access.footprint * passes * (1 + _PAGE_BYTES / max(access.run * access.itemsize, 32))
    return total


def _near(access: TileAccess, kernel: GpuKernel, together: int) -> float:
    """The blocks of one wave that read the same tile. A wave covers a patch of the grid, as high as a band."""
    if not kernel.band:
        others = max((other.sharers for other in kernel.accesses if other is not access), default=1)
        return max(math.sqrt(together), together / others)
    columns = max(other.inner_sharers for other in kernel.accesses)
    if access.inner_sharers > 1:
        return max(1.0, together / min(kernel.band, kernel.blocks / columns))
    return max(kernel.band, together / columns)


def _norm(values: list[float], power: float) -> float:
    largest = max(values)
    return largest * math.pow(sum([(value / largest) ** power for value in values]), 1 / power) if largest else 0.0
