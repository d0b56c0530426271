"""What a CPU offers the search: stages, candidate sizes and capacities. Nothing here chooses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from eqsat_tensor.cost.footprint import LINE
from eqsat_tensor.egraph.schedules.offers import ANY, UNBOUNDED, Offer, Pin, Stages, Sweeping
from eqsat_tensor.egraph.schedules.roles import CONTRACTION, ELEMENTWISE, INITIALIZER, REDUCTION
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.search.options import Options
from eqsat_tensor.targets import CpuTarget

MANY = ANY[1]
_MANY_BLOCKS = (6, UNBOUNDED // 1024)  # of rows; a run-time number is not known to be many
_WORD = 4  # bytes; narrower elements are widened in registers
_FEW_ROWS = 48  # up to here, a run-time number of rows gets a schedule of its own
_TALLEST_TILE = 14  # rows; each needs a general register for its address
_WIDEST_TILE = 8  # registers along one row
_BLOCK_OF_TERMS = 256  # so that a panel of them stays in L1
_STREAMED_ROWS = 8  # rows of a product up to which its other operand is better read once, in order
_CANDIDATES = 128  # elements of a row that a selection tests with one branch
_FEW_CANDIDATES = 32  # up to here, a run-time number of them gets a schedule of its own

_LANES_OF_ROWS = 64  # rows of a sweep at a time, where they lie along the lanes
_LONGEST_BLOCK = 4096  # terms that a sweep adds up in one go
_SHARE_OF_LANES = 512  # registers that a thread takes at a time of a long axis


def _tallest(cpu: CpuTarget, width: int) -> int:
    """Rows of `width` accumulators. The other registers hold one row of the panel and a broadcast element."""
    return min(_TALLEST_TILE, (cpu.vector_registers - width - 1) // width)


def _widths(cpu: CpuTarget) -> tuple[int, ...]:
    """In registers, of the tiles that have many rows."""
    return (2, 3) if cpu.vector_registers < 32 else (2, 3, 4)


def _block_stages(cpu: CpuTarget) -> list[list[Offer]]:
    """Blocks of a product for threads and for the caches."""
    in_l2 = cpu.l2_bytes // 2 // _WORD
    product = partial(Offer, actions="peel", enters=CONTRACTION)
    long = (2 * _BLOCK_OF_TERMS, MANY)
    shared = product("column", order="forall", terms=long, units=(0, 32 * _FEW_ROWS))
    return [
        [
            shared._replace(sizes=[8, 16, 32], steps=(2, 6)),
            shared._replace(actions="tile", sizes=range(8, 65), steps=(cpu.threads, cpu.threads)),  # one part a thread
            product("outer-row", order="forall", steps=(cpu.threads, MANY)),  # for an image with few channels
        ],
        [
            Offer(
                "block-of-terms",
                "peel",
                [_BLOCK_OF_TERMS],
                units=(_BLOCK_OF_TERMS * (_STREAMED_ROWS + 1), MANY),
                terms=long,
            ),
            Offer("streamed-terms", "peel", [8], units=(0, 8 * _STREAMED_ROWS), steps=(4, MANY)),
            Offer("streamed-terms", "peel", [16], units=(0, 16 * _FEW_ROWS), steps=(4, MANY)),
        ],
        [
            *(
                product("row", sizes=[rows], terms=(in_l2 // 2 // rows + 1, in_l2 // rows), steps=_MANY_BLOCKS)
                for rows in (48, 96, 192, 384)
            ),
        ],
    ]


def _product_stages(cpu: CpuTarget, edges: str, has_users_rules: bool) -> list[list[Offer]]:
    """Sums of outer products, down to a tile of accumulators that fills the registers."""
    widths, edge = _widths(cpu), edges.split()[0]
    product, tallest = partial(Offer, enters=CONTRACTION), partial(_tallest, cpu)
    wide = [
        product("column", edge, [width], units=(max(1, (tallest(2 * width) + 1) * width), tallest(width) * width))
        for width in (4, 6, _WIDEST_TILE)
        if width not in widths
    ]
    tiles = [
        product("row", actions, [rows], units=(rows * width, rows * width))
        for width in range(1, max(widths) + 1)
        for rows, actions in ((tallest(width), edges.removesuffix(" pad")), (tallest(width) - 1, edge))
    ]
    tiles.append(product("row", edge, [4], units=(8, 8)))  # just enough accumulators, where that leaves no remainder
    narrow = product("column", edge, [1], units=(tallest(2) + 1, tallest(1)))
    short = (0, cpu.l1_bytes // cpu.vector_bytes // _WIDEST_TILE)  # sums whose whole other operand stays in L1
    rows_first = product("row", edge, [tallest(2)], steps=(8, MANY))  # a user's rule may save work on whole rows
    return [
        [rows_first if has_users_rules else rows_first._replace(units=(0, _WIDEST_TILE * tallest(2)), terms=short)],
        [product("column", edges, widths[:1]), product("column", edge, widths[1:]), narrow, *wide],
        [
            Offer("column", "pack", widths[-1:], units=(widths[-1] * (tallest(1) + 1), MANY), steps=(1, 1)),
            Offer("turned-column", "pack", widths[-1:], units=(2 * widths[-1], MANY), steps=(1, 1)),
        ],
        [product("outer-row", "peel", repeats=True)],
        tiles,
    ]


def _dot_stages(cpu: CpuTarget, edges: str) -> list[list[Offer]]:
    """Sums along adjacent elements: a few results at a time, each from whole registers."""
    held, edge, product = cpu.vector_registers * 3 // 4, edges.split()[0], partial(Offer, enters=CONTRACTION)
    return [
        [
            product("dot", edge, [1, 2, 3, 4], units=(2, 4 * held)),
            product("sum", edge, [4]),
            product("searched-row", edge, [2]),
        ],
        [product("dot-row", edge, [held // 4, held // 3, held // 2, held], units=(held - 1, held))],
    ]


def _elementwise_stages(cpu: CpuTarget, edges: str) -> list[list[Offer]]:
    edge, reaches = edges.split()[0], (INITIALIZER, ELEMENTWISE)
    whole_lines = sorted({min(2, LINE // cpu.vector_bytes), 2})  # registers that a transposed tile is wide
    return [
        [Offer("packed", "peel", enters=ELEMENTWISE)],
        [Offer("packed-row", "peel", [4], enters=ELEMENTWISE)],
        [Offer("packed", "peel", enters=ELEMENTWISE)],
        [
            Offer("line", "peel", [16], order="forall", steps=(4, MANY), enters=ELEMENTWISE),
            Offer(
                "lane",
                "peel",
                [_SHARE_OF_LANES],
                order="forall",
                units=(0, _SHARE_OF_LANES),
                steps=(8, MANY),
                enters=ELEMENTWISE,
            ),
            Offer("turned", "peel", [2, 4, 8], steps=(4, MANY), enters=ELEMENTWISE),
        ],
        [
            *(Offer("line", edge, [1], enters=reach) for reach in reaches),
            *(Offer("line", edge, [2, 4], units=(4, 4), enters=reach) for reach in reaches),
            Offer("turned-lane", edge, whole_lines, enters=ELEMENTWISE),
        ],
        [Offer("turned", edge, enters=ELEMENTWISE)],
        [
            *(Offer("lane", edges.removesuffix(" pad"), [4], units=(4, 4), enters=reach) for reach in reaches),
            *(Offer("lane", edge, [2], units=(2, 2), enters=reach) for reach in reaches),
            Offer("lane", "unroll", [4], units=(4, 4), steps=(2, 4), enters=ELEMENTWISE),
            Offer("turned-lane", edge, whole_lines, units=(0, 16), enters=ELEMENTWISE),
        ],
    ]


def _chain_stages() -> list[list[Offer]]:
    """Blocks of a chain's rows; then of what a sweep takes in at a time."""
    whole = partial(Offer, actions="peel", enters=CONTRACTION, summed=CONTRACTION, streams=True)
    return [
        [whole("chain-batch", repeats=True)],
        [whole("chain-row", sizes=[96]), whole("chain-lane", sizes=[_LANES_OF_ROWS])],
        [whole("masked", actions="skip", steps=(1, MANY))],
        [whole("chain-swept", actions="mask", sizes=[512]), whole("chain-swept-lines", actions="mask", sizes=[192])],
    ]


def _chain_tile_stages(cpu: CpuTarget, stages: Stages) -> Stages:
    """A chain's tiles hold many ops, at several sizes. So each is offered only what is best for data in a cache."""
    width = 2 if cpu.vector_registers < 32 else 4
    rows, edge = _tallest(cpu, width), "peel"
    product, pointwise = (
        partial(Offer, actions=edge, enters=CONTRACTION),
        partial(Offer, actions=edge, enters=ELEMENTWISE),
    )
    outer = [
        *_chain_stages(),
        *_sweep_stages(cpu),
        [pointwise("batch", repeats=True)],
        [pointwise("line"), pointwise("turned-lane")],
        [pointwise("turned")],
        [pointwise("lane", sizes=[4], units=(4, 4))],
        [
            Offer(
                "block-of-terms",
                edge,
                [_BLOCK_OF_TERMS],
                terms=(2 * _BLOCK_OF_TERMS + 1, MANY),
                units=(_BLOCK_OF_TERMS * (_STREAMED_ROWS + 1), MANY),
            )
        ],
    ]
    fused = [
        [product("dot", sizes=[4], units=(4, 16)), product("sum", sizes=[4])],
        [product("column", sizes=[width])],
        [Offer("turned-column", "pack", [width], units=(2 * width, MANY), steps=(1, 1))],
        [product("outer-row", repeats=True)],
        [
            product("row", sizes=[rows], units=(2 * rows, width * rows)),
            product("row", sizes=[2 * rows], units=(2 * rows, 2 * rows)),
        ],
    ]
    in_registers = stages.offers[stages.fused.stop :]
    return stages._replace(offers=[*outer, *fused, *in_registers], fused=range(len(outer), len(outer) + len(fused)))


def _sweep_stages(cpu: CpuTarget) -> list[list[Offer]]:
    """A row or a few at a time, in blocks that stay in L1."""
    whole, block = (
        partial(Offer, enters=CONTRACTION, summed=REDUCTION),
        1 << (cpu.l1_bytes // _WORD // 4).bit_length() - 1,
    )
    return [
        [whole("sweep-batch", "peel", repeats=True)],
        [whole("sweep-row", "peel", [1, 4]), whole("sweep-lane", "peel", [_LANES_OF_ROWS])],
        [
            whole("sweep-swept", "peel", [block // 4, block], units=(block // 2 + 1, 3 * block)),
            whole("sweep-swept-lines", "mask", [block // _LANES_OF_ROWS], units=(0, block)),
        ],
    ]


def cpu_stages(cpu: CpuTarget, options: Options) -> Stages:
    edges, registers, once = options.edges or "peel mask pad", cpu.vector_registers, (1, 1)
    versions = [
        [Offer("row", "version", [_FEW_ROWS], steps=(5, MANY), enters=CONTRACTION)],
        [Offer("row", "version", [1], steps=(_FEW_ROWS, _FEW_ROWS), enters=CONTRACTION)],
    ]
    chains = _chain_stages() * (not options.pinned)
    outer = [
        *chains,
        *_sweep_stages(cpu),
        *versions * (not options.tile),
        [Offer("batch-of-rows", "peel", enters=REDUCTION, summed=REDUCTION, repeats=True)],
        [Offer("rows", "peel", [4, 8], enters=REDUCTION, summed=REDUCTION)],
        [Offer("batch", "peel", enters=reach, repeats=True) for reach in (CONTRACTION, ELEMENTWISE)],
        *_elementwise_stages(cpu, edges),
        *_block_stages(cpu),
    ]
    fused = [*_dot_stages(cpu, edges), *_product_stages(cpu, edges, bool(options.users_rules))]
    in_registers = [
        [
            Offer("partial-sums", "split", [1], units=(1, registers * 3 // 4), steps=(4, MANY), repeats=True),
            Offer("partial-sums", "split", [2, 4], units=(1, 8), repeats=True),
        ],
        [Offer("candidates", "version", [_FEW_CANDIDATES], steps=(5, MANY))],
        [
            Offer("term", "peel", repeats=True),
            Offer("terms", "peel", [4, 8]),
            Offer("candidates", "peel", [_CANDIDATES]),
        ],
        [
            Offer("sweep", "spell", terms=(0, _LONGEST_BLOCK), steps=once),
            Offer("product", "vectorize", units=(1, registers - 2), steps=once),
            Offer("dots", "vectorize", units=(1, registers * 3 // 4 + 2), steps=once),
            Offer("elementwise", "vectorize", units=(1, registers), steps=once),
        ],
    ]

    def lanes(dtypes: Sequence[str]) -> int:
        return cpu.vector_bytes // max(_WORD, *map(element_bytes, dtypes))

    stages = Stages(
        [*outer, *fused, *in_registers],
        lanes,
        most_unrolled=4 * registers,
        sweeping=Sweeping(16, cpu.l2_bytes // _WORD // 2, 8 * _LONGEST_BLOCK, cpu.threads, 16),
        parallel=cpu.threads > 1,
        pins=[Pin(loop, size) for loop, size in enumerate(options.tile or ()) if size != 0],
        pinned=Offer("", edges, enters=CONTRACTION),
        fused=range(len(outer), len(outer) + len(fused)),
        buffers=True,
        masks="mask" in edges,
        panel_widths=() if options.pinned or options.lacks_rules else _widths(cpu),
    )
    return stages if options.pinned else stages._replace(in_chain=_chain_tile_stages(cpu, stages))
