"""The description of one GPU launch: all that the model knows about a kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

ITEMSIZE = {"i1": 1, "i8": 1, "i16": 2, "f16": 2, "bf16": 2, "i32": 4, "f32": 4, "i64": 8, "f64": 8, "index": 8}
ITEMSIZE |= {"u8": 1, "u16": 2, "u32": 4, "u64": 8}
LINE_BYTES = 128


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


# The names that release 0.1.0 had at this documented path.
globals().update(Kernel=GpuKernel, Access=TileAccess, Work=ElementWork)
