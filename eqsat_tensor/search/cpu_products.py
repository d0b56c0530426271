"""What a CPU offers to a product: blocks for threads and caches, and tiles that fill the registers."""

from __future__ import annotations

from functools import partial

from eqsat_tensor.egraph.schedules.offers import ANY, UNBOUNDED, Offer
from eqsat_tensor.egraph.schedules.roles import CONTRACTION
from eqsat_tensor.targets import CpuTarget

MANY = ANY[1]
_MANY_BLOCKS = (6, UNBOUNDED // 1024)  # of rows; a run-time number is not known to be many
WORD = 4  # bytes; narrower elements are widened in registers
FEW_ROWS = 48  # up to here, a run-time number of rows gets a schedule of its own
_TALLEST_TILE = 14  # rows; each needs a general register for its address
_WIDEST_TILE = 8  # registers along one row
BLOCK_OF_TERMS = 256  # so that a panel of them stays in L1
STREAMED_ROWS = 8  # rows of a product up to which its other operand is better read once, in order


def tallest_tile(cpu: CpuTarget, width: int) -> int:
    """Rows of `width` accumulators. The other registers hold one row of the panel and a broadcast element."""
    return min(_TALLEST_TILE, (cpu.vector_registers - width - 1) // width)


def tile_widths(cpu: CpuTarget) -> tuple[int, ...]:
    """In registers, of the tiles that have many rows."""
    return (2, 3) if cpu.vector_registers < 32 else (2, 3, 4)


def block_stages(cpu: CpuTarget) -> list[list[Offer]]:
    """Blocks of a product for threads and for the caches."""
    in_l2 = cpu.l2_bytes // 2 // WORD
    product = partial(Offer, actions="peel", enters=CONTRACTION)
    long = (2 * BLOCK_OF_TERMS, MANY)
    shared = product("column", order="forall", terms=long, units=(0, 32 * FEW_ROWS))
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
                [BLOCK_OF_TERMS],
                units=(BLOCK_OF_TERMS * (STREAMED_ROWS + 1), MANY),
                terms=long,
            ),
            Offer("streamed-terms", "peel", [8], units=(0, 8 * STREAMED_ROWS), steps=(4, MANY)),
            Offer("streamed-terms", "peel", [16], units=(0, 16 * FEW_ROWS), steps=(4, MANY)),
        ],
        [
            *(
                product("row", sizes=[rows], terms=(in_l2 // 2 // rows + 1, in_l2 // rows), steps=_MANY_BLOCKS)
                for rows in (48, 96, 192, 384)
            ),
        ],
        [Offer("turned-row", "turn", units=(_WIDEST_TILE, MANY), terms=(64, MANY), steps=(FEW_ROWS + 1, MANY))],
    ]


def product_stages(cpu: CpuTarget, edges: str, has_users_rules: bool) -> list[list[Offer]]:
    """Sums of outer products, down to a tile of accumulators that fills the registers."""
    widths, edge = tile_widths(cpu), edges.split()[0]
    product, tallest = partial(Offer, enters=CONTRACTION), partial(tallest_tile, cpu)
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
        [product("row", "thin", [4], units=(4, 8), steps=(3, 4), order="for")] * ("mask" in edges),  # their remainder
    ]


def dot_stages(cpu: CpuTarget, edges: str) -> list[list[Offer]]:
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
