"""The description of one GPU launch: all that the model knows about a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

ITEMSIZE = {"i1": 1, "i8": 1, "i16": 2, "f16": 2, "bf16": 2, "i32": 4, "f32": 4, "i64": 8, "f64": 8, "index": 8}
ITEMSIZE |= {"u8": 1, "u16": 2, "u32": 4, "u64": 8}
LINE_BYTES = 128
_SCORE_OPERATIONS = 4  # its maximum, a shift and scaling, its sum, and its narrowing
LOADS, LOADS_AND_STORES = 1, 2
BOX_ALIGNMENT = 16  # bytes, of every stride of a tensor descriptor and of the start of every box


@dataclass(frozen=True, slots=True)
class TileAccess:
    """The tile of one tensor that a block loads or stores. "left" and "right" are the operands of the product."""

    role: Literal["left", "right", "load", "store"]
    elements: int  # lanes in the tile, masked ones included
    itemsize: int
    run: int  # how many of them lie side by side in memory
    footprint: float  # distinct bytes that the whole launch touches
    alignment: int = LINE_BYTES  # bytes that divide the address of every run, and the place where a mask cuts it
    each_step: bool = False  # otherwise once for the block
    rate: float = 1.0  # times in each step, or in each block, on average
    sharers: int = 1  # blocks that read the same tile
    filled: float = 1.0  # the share of lanes within bounds, on average
    fullest: float = 1.0  # and in the busiest block
    masked: bool = False
    cached: bool = False  # it was used just before, so it is still in L2 if it fits
    reread: bool = False  # the block has loaded it before
    transposed: bool = False  # it runs along another dimension than the result, so it crosses shared memory
    # A compiler of block programs settles the rest. A hand-written kernel states them.
    staged: bool = True  # an operand goes through shared memory; otherwise each thread loads what it multiplies
    vector_bytes: int = 16  # the widest load of one thread
    multicast: int = 1  # blocks that one request to L2 serves
    lane_stride: int = 0  # bytes between neighbouring threads' loads, if they are not adjacent
    boxed: bool = False  # a tensor descriptor can move it
    inner_sharers: int = 1  # the sharers that lie side by side along the grid's last axis


@dataclass(frozen=True, slots=True)
class Product:
    """The m x k by k x n product that a block adds to its accumulator in each step."""

    m: int
    n: int
    k: int
    dtype: str
    batch: int = 1
    threads: tuple[int, int] | None = None  # hand-written kernels: threads along m (the fastest) and along n
    swizzled: bool = True  # shared memory is laid out against bank conflicts
    is_fed: bool = False  # its left operand is made from another product's result, and is in registers


@dataclass(frozen=True, slots=True)
class ElementWork:
    """Element operations of one block, apart from the product."""

    simple: float = 0.0  # in units of one f32 operation
    special: float = 0.0  # exponentials, reciprocals and the like
    reductions: float = 0.0  # results that are combined across threads
    branches: int = 0


@dataclass(frozen=True, slots=True)
class GpuKernel:
    """A grid of equal blocks, each of which runs `steps` serial steps and then an epilogue."""

    blocks: int
    warps: int
    accesses: tuple[TileAccess, ...]
    steps: int = 1
    stages: int = 1
    restarts: int = 1  # how often the pipeline of loads starts empty: once for each run of an innermost loop
    product: Product | None = None
    step_work: ElementWork = ElementWork()
    block_work: ElementWork = ElementWork()
    live_bytes: int = 0  # of the values that a block holds at once, apart from the product's
    reduction: tuple[int, int, bool] | None = None  # the widest: results, lanes for each, and if those are adjacent
    hand_scheduled: bool = False  # as in vendors' libraries, where a step's barrier and copies hide behind its product
    chained: Product | None = None  # a second product in each step, which the first one feeds, as in attention
    longest: float = 1.0  # the steps of the longest block, over `steps`, where blocks skip some
    band: int = 0  # rows of the grid that are numbered together; 0 for whichever order is best
    descriptors: int = 0  # the boxed tiles that the copy engine moves: none, LOADS or LOADS_AND_STORES
    persistent: int = 0  # blocks that take all the others' work in turn


def alignment_of(*byte_counts: int) -> int:
    """The largest power of two, up to a cache line, that divides them all."""
    bits = LINE_BYTES
    for count in byte_counts:
        bits |= count
    return bits & -bits


def matmul_kernel(
    shape: tuple[int, int, int],
    tile: tuple[int, int, int],
    dtype: str,
    warps: int,
    stages: int,
    *,
    batch: int = 1,
    split: int = 1,
    right_transposed: bool = False,
) -> GpuKernel:
    """A masked product of row-major matrices. With a `split`, each part of k stores a partial sum in f32."""
    (m, n, k), (tile_m, tile_n, tile_k), size = shape, tile, ITEMSIZE[dtype]
    rows, columns, steps = -(-m // tile_m), -(-n // tile_n), -(-k // (tile_k * split))
    filled = {"m": m / (rows * tile_m), "n": n / (columns * tile_n), "k": k / (steps * split * tile_k)}
    fullest = {"m": min(1.0, m / tile_m), "n": min(1.0, n / tile_n), "k": filled["k"]}
    extent, lanes = dict(zip("mnk", shape)), dict(zip("mnk", tile))

    def access(role: Literal["left", "right", "store"], outer: str, inner: str, size: int, sharers: int) -> TileAccess:
        share, copies = filled[outer] * filled[inner], split if role == "store" else 1
        return TileAccess(
            role,
            elements=lanes[outer] * lanes[inner],
            itemsize=size,
            run=lanes[inner],
            footprint=copies * batch * extent[outer] * extent[inner] * size,
            alignment=alignment_of(extent[inner] * size, lanes[inner] * size),
            each_step=role != "store",
            sharers=sharers,
            filled=share,
            fullest=fullest[outer] * fullest[inner],
            masked=share < 1,
            boxed=extent[inner] * size % BOX_ALIGNMENT == 0,
            inner_sharers=columns if role == "left" else 1,
        )

    accesses = (
        access("left", "m", "k", size, columns),
        access("right", "n", "k", size, rows) if right_transposed else access("right", "k", "n", size, rows),
        access("store", "m", "n", size if split == 1 else max(size, 4), 1),
    )
    product = Product(tile_m, tile_n, tile_k, dtype)
    return GpuKernel(
        batch * rows * columns * split,
        warps,
        accesses,
        steps,
        stages,
        product=product,
        block_work=ElementWork(tile_m * tile_n),
    )


def attention_kernel(
    shape: tuple[int, int, int, int],
    tile: tuple[int, int],
    dtype: str,
    warps: int,
    stages: int,
    *,
    causal: bool = False,
    group: int = 1,
) -> GpuKernel:
    """Self-attention of batch x heads x length x width in one pass. A tile has rows of queries, and keys for a step.

    A `group` of heads shares its keys and values. A `causal` block skips the keys beyond its last query.
    """
    (batch, heads, length, width), (rows, keys), size = shape, tile, ITEMSIZE[dtype]
    ends = [min(length, first + rows) if causal else length for first in range(0, length, rows)]
    counts = [-(-end // keys) for end in ends]
    steps, tensor = -(-sum(counts) // len(counts)), batch * heads * length * width * size
    own = TileAccess("left", rows * width, size, width, tensor, filled=length / (len(ends) * rows), boxed=True)
    shared = TileAccess(
        "right",
        keys * width,
        size,
        width,
        tensor / group,
        each_step=True,
        sharers=len(ends) * group,
        filled=sum(ends) / (len(ends) * steps * keys),
        fullest=min(1.0, length / keys),
        boxed=True,
        inner_sharers=len(ends),
    )
    return GpuKernel(
        batch * heads * len(ends),
        warps,
        (own, shared, shared, replace(own, role="store")),
        steps,
        stages,
        product=Product(rows, keys, width, dtype),
        step_work=ElementWork(rows * (_SCORE_OPERATIONS * keys + width), rows * (keys + 1), 2 * rows),
        block_work=ElementWork(2 * rows * width, rows),
        chained=Product(rows, width, keys, dtype, is_fed=True),
        longest=max(counts) / steps,
    )


# The names that release 0.1.0 had at this documented path.
globals().update(Kernel=GpuKernel, Access=TileAccess, Work=ElementWork)
