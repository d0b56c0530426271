"""What one block of a kernel asks of the unit that runs it: registers, shared memory and cycles of each pipe.

Nothing here is fitted to times. The counts follow the code that Triton generates, and are tested against its compiler.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from eqsat_tensor.cost.gpu_kernel import (
    ITEMSIZE,
    LINE_BYTES,
    LOADS,
    LOADS_AND_STORES,
    ElementWork,
    GpuKernel,
    Product,
    TileAccess,
)
from eqsat_tensor.targets import GpuTarget

SCHEDULERS = 4  # a unit has four quarters, each with a scheduler, scalar lanes and a matrix pipe
_SECTOR_BYTES = 32
_SPECIAL_LANES = 16
_BASE_REGISTERS = 24
_SETUP_INSTRUCTIONS = 30  # with which each warp finds its place
_SINGLE_WARP_PEAK = 0.62  # of a device whose full rate needs a warp group
_MATRIX_LATENCY = 32  # cycles from one matrix instruction to the next on the same accumulator
_SHUFFLE_LATENCY = 25
_BRANCH_CYCLES = 20
_L2_LATENCY = 200
_LOADS_AHEAD = 4
_WIDENING_OPERATIONS = 3  # for each element of a quantized operand, which its product waits for


@dataclass(slots=True)
class PipeUsage:
    """One step of a block, or its epilogue. Pipes are in cycles of a whole unit, at their peak rate."""

    matrix: float = 0.0
    scalar: float = 0.0
    shared: float = 0.0  # shared memory and L1 have one data path
    instructions: float = 0.0  # of each warp
    chain: float = 0.0  # cycles of operations that wait for one another
    l2_bytes: float = 0.0  # in the average block
    peak_bytes: float = 0.0  # in the busiest
    loads: bool = False


@dataclass(slots=True)
class BlockUsage:
    step: PipeUsage = field(default_factory=PipeUsage)
    epilogue: PipeUsage = field(default_factory=PipeUsage)
    registers: float = _BASE_REGISTERS  # of each thread, if the compiler has room
    needed: float = _BASE_REGISTERS  # and the least that it can do with
    spilled: float = 0.0
    shared_bytes: int = 0
    depth: float = 1.0  # steps whose loads are in flight at once
    instruction: str = ""
    useful_lanes: float = 1.0


def register_limit(warps: int, target: GpuTarget) -> int:
    return min(target.registers_per_thread, target.registers_per_unit // (warps * target.warp_size))


def analyze(kernel: GpuKernel, target: GpuTarget) -> BlockUsage:
    block, threads = BlockUsage(), kernel.warps * target.warp_size
    held = kernel.live_bytes / 4 / threads
    block.registers += held
    block.needed += held
    block.epilogue.instructions += _SETUP_INSTRUCTIONS
    grouped = False
    for product in filter(None, (kernel.product, kernel.chained)):
        if target.matrix_unit(product.dtype) and not product.threads:
            grouped = _matrix_product(block, product, kernel, target)
        else:
            _scalar_product(block, kernel, product, target)
    buffers = kernel.stages if grouped else max(1, kernel.stages - 1)
    block.depth, scratch = max(1.0, kernel.stages - (0.5 if grouped else 1.0)), 0
    if not target.async_copies and kernel.stages > 1:  # the next step's loads wait in registers
        block.depth = max(block.depth, 2.0)
    for access in kernel.accesses:
        scratch = max(scratch, _access(block, access, kernel, buffers, target))
    scratch = max(scratch, _reduction_scratch(kernel, target))
    # A persistent block loads its next tile while it stores the last, so it cannot use the same bytes for both.
    block.shared_bytes = block.shared_bytes + scratch if kernel.persistent else max(block.shared_bytes, scratch)
    _work(block.step, kernel.step_work, kernel.warps, target)
    _work(block.epilogue, kernel.block_work, kernel.warps, target)
    _spill(block, kernel, target)
    return block


def _matrix_product(block: BlockUsage, product: Product, kernel: GpuKernel, target: GpuTarget) -> bool:
    """Whether warp groups multiply straight from shared memory; otherwise each warp loads its own fragments."""
    unit, warps = target.matrix_unit(product.dtype), kernel.warps
    assert unit is not None
    (native_m, native_n, native_k), size = unit.shapes[0], ITEMSIZE[product.dtype]
    group_m = native_m * target.warp_group
    grouped = target.warp_group > 1 and size < 8 and product.batch == 1
    grouped = grouped and product.m % group_m == 0 and product.n >= native_n and warps % target.warp_group == 0
    rows, columns = (target.warp_group if grouped else 1), 1
    sharing = max(1, warps // product.batch)
    while rows * columns < sharing:
        if kernel.chained:  # each warp keeps its own rows from one product to the next
            taller = True
        elif grouped:
            taller = product.m > rows * native_m
        elif target.vendor == "nvidia":
            taller = max(1, product.m // (rows * native_m)) >= max(1, product.n // (columns * native_n))
        else:
            taller = product.m // rows > max(product.n // columns // 2, native_m)
        rows, columns = (rows * 2, columns) if taller else (rows, columns * 2)
    warp_m = _round_up(product.m / rows, native_m)
    warp_n = _round_up(product.n / columns, native_n)
    depth, batch = _round_up(product.k, native_k), -(-product.batch // warps)
    multiplies = warps * batch * warp_m * warp_n * depth
    rate = unit.tflops * 500 / (target.units * target.clock_ghz)
    slices, lanes, step = batch * depth // native_k, target.warp_size, block.step
    accumulator = batch * warp_m * warp_n * max(size, 4) / 4 / lanes
    block.useful_lanes = product.batch * product.m * product.n * product.k / multiplies
    block.needed += accumulator
    block.registers += accumulator
    if product.is_fed:
        block.registers += warp_m * depth * size / 4 / lanes
    step.matrix += multiplies / rate / (_SINGLE_WARP_PEAK if target.warp_group > 1 and size < 8 and not grouped else 1)
    step.chain += _MATRIX_LATENCY * (slices + 1)
    left_rows = 0 if product.is_fed else group_m if grouped else warp_m  # that are read from shared memory
    if grouped:
        count = slices * (warp_m // native_m) * -(-warp_n // 256)
        block.instruction = f"{group_m}x{min(warp_n, 256)}x{native_k}"
        read = warps / target.warp_group * count * (left_rows + min(warp_n, 256)) * native_k * size
        step.shared += read / target.shared_bytes_per_cycle
        step.instructions += 6 * count + 24
        return True
    fragments = (left_rows + warp_n) * native_k * size / 4 / lanes
    block.instruction = f"{native_m}x{native_n}x{native_k}"
    block.needed += fragments * (not product.is_fed)
    block.registers += 2 * fragments * (not product.is_fed)
    step.shared += warps * slices * fragments * 4 * lanes / target.shared_bytes_per_cycle
    step.instructions += slices * (warp_m // native_m * (warp_n // native_n) + fragments / 4 + 1) + 20
    return False


def _scalar_product(block: BlockUsage, kernel: GpuKernel, product: Product, target: GpuTarget) -> None:
    """Each thread keeps a small tile of the result, and reads a column and a row of operands for each k."""
    lanes, size = target.warp_size, ITEMSIZE[product.dtype]
    threads = kernel.warps * lanes
    if product.threads:
        along_m, along_n = product.threads
        warp = (min(along_m, lanes), max(1, lanes // along_m))
    else:
        side = 4 if product.batch * product.m * product.n >= 16 * threads else 2
        along_n = max(1, min(product.n // side, threads))
        along_m = max(1, threads // along_n // product.batch)
        warp = (max(1, lanes // along_n), min(along_n, lanes))
    own = (-(-product.m // along_m), -(-product.n // along_n))
    count, step = own[0] * own[1] * -(-product.batch // threads), block.step
    step.instructions += count * product.k + 8
    step.scalar += count * product.k * threads / target.fp32_lanes / (target.fp64_ratio if size == 8 else 1)
    step.chain += 4 * product.k
    words = max(size, 4) / 4
    block.instruction = "fma"
    block.useful_lanes = product.batch * product.m * product.n / (count * threads)
    block.needed += (count + own[0] + own[1]) * words
    block.registers += (count + (2 if product.threads else 4) * (own[0] + own[1])) * words
    for access in kernel.accesses:
        if access.role in ("left", "right"):
            side = access.role == "right"
            span, distinct = own[side] * size, warp[side]
            width = min(access.vector_bytes, span if product.threads else 16)
            reads = product.k * span / width
            # Threads that own adjacent spans hit the same banks; a swizzled layout interleaves them instead.
            reach = distinct * (width if product.swizzled else min(span, LINE_BYTES))
            passes = max(reach / target.shared_bytes_per_cycle, width / 8, 1)
            step.instructions += reads
            step.shared += kernel.warps * reads * (passes if access.staged else 2 * passes)
            if not access.staged:  # the loop itself meets the misses of L1, and registers hold few loads ahead
                step.chain += product.k / _LOADS_AHEAD * _L2_LATENCY


def _access(block: BlockUsage, access: TileAccess, kernel: GpuKernel, buffers: int, target: GpuTarget) -> int:
    """Adds one tile's traffic to the block. Gives the scratch bytes that a change of its layout needs."""
    demand = block.step if access.each_step else block.epilogue
    lanes, size = target.warp_size, access.itemsize
    threads, tile_bytes, run_bytes = kernel.warps * lanes, access.elements * size, access.run * size
    operand = access.role in ("left", "right")
    width = max(size, min(access.vector_bytes, access.alignment, run_bytes, tile_bytes // threads))
    count = -(-tile_bytes // (width * threads))
    in_blocks = target.vendor == "intel" and operand and access.alignment >= 16 and run_bytes >= _SECTOR_BYTES

    # Memory moves whole sectors, and each cache line that a run touches is a request of its own.
    moved = max(_SECTOR_BYTES, run_bytes + max(0, _SECTOR_BYTES - access.alignment))
    lines = 1 + (run_bytes - min(access.alignment, run_bytes)) / LINE_BYTES
    traffic = access.elements / access.run * (moved + lines * 16) * LINE_BYTES / (LINE_BYTES + 16)
    traffic *= access.rate
    if access.role == "store":  # the path to L2 is half as wide as the path back
        traffic *= 2
    demand.l2_bytes += traffic * access.filled / access.multicast
    demand.peak_bytes += traffic * access.fullest
    demand.loads |= access.role != "store"
    if in_blocks:  # 2-D block loads fill registers directly, and give zeros past an edge
        demand.instructions += 2
        return 0
    if operand and not access.staged:
        block.depth = 1.0
        return 0

    if operand and kernel.product and size < ITEMSIZE[kernel.product.dtype]:
        widened = access.elements * ITEMSIZE[kernel.product.dtype]  # in registers, and stored again for the product
        block.shared_bytes += widened
        demand.shared += (tile_bytes + widened) / target.shared_bytes_per_cycle
        demand.matrix += bool(demand.matrix) * access.elements * _WIDENING_OPERATIONS / target.fp32_lanes
    if operand and not access.each_step and kernel.steps > 1:  # it stays in shared memory for all steps
        block.shared_bytes += tile_bytes
        return 0
    by_library = operand and kernel.hand_scheduled and target.warp_group > 1 and block.step.matrix
    if by_library or (
        access.boxed and access.role != "load" and kernel.descriptors >= (LOADS if operand else LOADS_AND_STORES)
    ):  # a copy engine moves it
        block.shared_bytes += tile_bytes * buffers * operand
        demand.shared += 0 if operand else tile_bytes / target.shared_bytes_per_cycle
        return 0 if operand else tile_bytes

    stride = max(width, access.lane_stride)
    passes = max(lanes * min(stride, LINE_BYTES) / LINE_BYTES, lanes * width / run_bytes, 1)
    requests = access.rate * count * min(kernel.warps, -(-access.elements // lanes))
    demand.shared += requests * max(passes, 2) * LINE_BYTES / target.shared_bytes_per_cycle
    demand.instructions += access.rate * count * (3 + 2 * access.masked)
    words = count * max(1, width // 4)
    if operand and target.async_copies and width >= 4 and kernel.stages > 1 and kernel.steps > 1:
        block.shared_bytes += tile_bytes * buffers
        block.registers += 2 * count
        block.needed += count / 2
        return 0
    if operand:  # through registers, and stored to shared memory by a second instruction
        prefetched = not target.async_copies and kernel.stages > 1
        block.shared_bytes += tile_bytes * (buffers if prefetched else 1)
        block.depth = min(block.depth, 2.0 if prefetched else 1.0)
        block.registers += words + count
        block.needed += words + count / 2
        banks = lanes * min(stride, LINE_BYTES) / target.shared_bytes_per_cycle
        demand.shared += requests * max(banks, 2)
        demand.instructions += count * 2
        return 0
    if not kernel.product:
        block.registers += count
    elif access.role == "load":
        block.registers = max(block.registers, block.needed + words)
    if access.transposed or (access.role == "store" and block.step.matrix and target.vendor != "intel"):
        demand.shared += 2 * tile_bytes / target.shared_bytes_per_cycle
        demand.instructions += tile_bytes / threads / 4
        demand.chain += 2 * _SHUFFLE_LATENCY
        widest = max(each.itemsize for each in kernel.accesses)  # Triton may convert before it changes the layout
        return access.elements * widest if access.transposed else min(tile_bytes, threads * 128)
    return 0


def _reduction_scratch(kernel: GpuKernel, target: GpuTarget) -> int:
    """Warps that share a reduction exchange their partial results. Threads are laid along adjacent addresses first."""
    loads = [access for access in kernel.accesses if access.role != "store"]
    if kernel.reduction is None or not loads:
        return 0
    (results, length, adjacent), widest = kernel.reduction, max(loads, key=lambda access: access.elements)
    threads = kernel.warps * target.warp_size
    each = max(1, min(min(16, widest.alignment) // widest.itemsize, widest.elements // threads))
    across = max(1, min(kernel.warps, (length if adjacent else results) // (each * target.warp_size)))
    sharing = across if adjacent else kernel.warps // across
    return 4 * results * sharing if sharing > 1 or results > 1 else 0


def _work(demand: PipeUsage, work: ElementWork, warps: int, target: GpuTarget) -> None:
    threads = warps * target.warp_size
    rounds = math.log2(min(target.warp_size, max(1.0, threads / work.reductions))) if work.reductions else 0.0
    shuffles = rounds * max(1.0, work.reductions / threads)
    demand.scalar += max(work.simple / target.fp32_lanes, work.special / _SPECIAL_LANES)
    demand.instructions += (work.simple + work.special) / threads + 2 * shuffles + 2 * work.branches
    demand.chain += _SHUFFLE_LATENCY * (rounds + 3 * (0 < work.reductions < warps)) + _BRANCH_CYCLES * work.branches


def _spill(block: BlockUsage, kernel: GpuKernel, target: GpuTarget) -> None:
    """What does not fit in registers is stored and loaded again in every step, and stores write through to L2."""
    limit = register_limit(kernel.warps, target)
    block.spilled = max(0.0, block.needed - limit)
    if block.registers > limit and block.step.matrix and block.depth == 1:  # a step's loads then go in two batches
        block.step.chain += 2 * _L2_LATENCY
    block.registers = min(limit, _round_up(block.registers, 8))
    if block.spilled:
        demand = block.step if kernel.steps > 1 or kernel.product else block.epilogue
        spilled_bytes = 2 * block.spilled * 4 * kernel.warps * target.warp_size
        demand.instructions += 4 * block.spilled
        demand.shared += 2 * spilled_bytes / target.shared_bytes_per_cycle
        demand.l2_bytes += spilled_bytes
        demand.peak_bytes += spilled_bytes


def _round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
