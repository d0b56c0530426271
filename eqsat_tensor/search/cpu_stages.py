"""What a CPU offers the search: stages, candidate sizes and capacities. Nothing here chooses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from eqsat_tensor.cost.footprint import LINE
from eqsat_tensor.egraph.schedules.offers import Offer, Pin, Shortness, Stages, Sweeping
from eqsat_tensor.egraph.schedules.roles import CONTRACTION, ELEMENTWISE, INITIALIZER, REDUCTION
from eqsat_tensor.ir.types import FLOAT_BITS, element_bytes
from eqsat_tensor.search.cpu_products import (
    BLOCK_OF_TERMS,
    FEW_ROWS,
    MANY,
    STREAMED_ROWS,
    WORD,
    block_stages,
    dot_stages,
    product_stages,
    tallest_tile,
    tile_widths,
)
from eqsat_tensor.search.options import Options
from eqsat_tensor.targets import CpuTarget

_CANDIDATES = 128  # elements of a row that a selection tests with one branch
_FEW_CANDIDATES = 32  # up to here, a run-time number of them gets a schedule of its own

_SHORT_ROW = 16  # up to here, a run-time length is mostly edge; half of that where masks cost little
_FEW_REGISTERS = 5  # from here on, a row is more than one tile and its edge
_SMALL_TYPICAL = 128
_MANY_TILES = 16

_LANES_OF_ROWS = 64  # rows of a sweep at a time, where they lie along the lanes
_LONGEST_BLOCK = 4096  # terms that a sweep adds up in one go
_SHARE_OF_LANES = 512  # registers that a thread takes at a time of a long axis
_SHARE_OF_ROWS = 32  # the same for rows in plain loops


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
            Offer("short-rows", edge, [1, 2], enters=ELEMENTWISE, summed=ELEMENTWISE),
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
    rows, edge = tallest_tile(cpu, width), "peel"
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
                [BLOCK_OF_TERMS],
                terms=(2 * BLOCK_OF_TERMS + 1, MANY),
                units=(BLOCK_OF_TERMS * (STREAMED_ROWS + 1), MANY),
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
        1 << (cpu.l1_bytes // WORD // 4).bit_length() - 1,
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
    tapered = edges.replace("peel", "taper") if "mask" in edges else edges
    versions = [
        [Offer("row", "version", [FEW_ROWS], steps=(5, MANY), enters=CONTRACTION)],
        [Offer("row", "version", [1], steps=(FEW_ROWS, FEW_ROWS), enters=CONTRACTION)],
    ]
    chains = _chain_stages() * (not options.pinned)
    outermost = [*chains, *_sweep_stages(cpu), *versions * (not options.tile)]
    outer = [
        *outermost,
        [Offer("batch-of-rows", "peel", enters=REDUCTION, summed=REDUCTION, repeats=True)],
        [Offer("rows", "peel", [4, 8], enters=REDUCTION, summed=REDUCTION)],
        [
            *(Offer("batch", "peel", enters=reach, repeats=True) for reach in (CONTRACTION, ELEMENTWISE)),
            Offer("batch-of-short-rows", "peel", enters=ELEMENTWISE, summed=ELEMENTWISE, repeats=True),
        ],
        [Offer("column", "turn", steps=once)],
        *_elementwise_stages(cpu, tapered),
        *block_stages(cpu),
    ]
    # With one column, rows that are streamed side by side soon evict each other.
    one_column = Offer("dot-row", edges.split()[0], [4], units=(4, 4), steps=(_MANY_TILES, MANY), enters=CONTRACTION)
    fused = [*dot_stages(cpu, edges), [one_column], *product_stages(cpu, tapered, bool(options.users_rules))]
    in_registers = [
        [Offer("outer-term", "peel", repeats=True)],
        [
            Offer("partial-sums", "split", [1], units=(1, registers * 3 // 4), steps=(4, MANY), repeats=True),
            Offer("partial-sums", "split", [2, 4, 8], units=(1, 8), repeats=True),
            # For a run-time length, the fewest lanes that give four accumulators, which leave the shortest edge.
            Offer("partial-sums", "trim", [1], units=(4, registers * 3 // 4), steps=(3, MANY)),
            Offer("partial-sums", "trim", [2], units=(4, 6), steps=(3, MANY)),
            Offer("partial-sums", "trim", [4], units=(4, 4), steps=(3, MANY)),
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
        [
            Offer(
                "loop 0", "peel", [_SHARE_OF_ROWS], order="forall", steps=(64, MANY), enters=REDUCTION, summed=REDUCTION
            )
        ]
        * (cpu.threads > 1),
    ]

    def lanes(dtypes: Sequence[str]) -> int:
        return cpu.vector_bytes // max(WORD, *map(element_bytes, dtypes))

    def accumulated_lanes(dtypes: Sequence[str]) -> int:
        """Narrow integers that stay narrow fill their accumulators."""
        stay_narrow = all(dtype not in FLOAT_BITS and dtype != "i1" for dtype in dtypes)
        return cpu.vector_bytes // max(map(element_bytes, dtypes)) if stay_narrow else lanes(dtypes)

    plain = (_SHORT_ROW // 2, 0) if cpu.isa == "avx512" else (_SHORT_ROW, _FEW_REGISTERS)
    offers = [*outer, *fused, *in_registers]
    shortness = Shortness(_SHORT_ROW, *plain, _SMALL_TYPICAL, len(outermost), len(offers) - 1)
    stages = Stages(
        offers,
        lanes,
        most_unrolled=4 * registers,
        sweeping=Sweeping(16, cpu.l2_bytes // WORD // 2, 8 * _LONGEST_BLOCK, cpu.threads, 16),
        parallel=cpu.threads > 1,
        pins=[Pin(loop, size) for loop, size in enumerate(options.tile or ()) if size != 0],
        pinned=Offer("", edges, enters=CONTRACTION),
        fused=range(len(outer), len(outer) + len(fused)),
        buffers=True,
        masks="mask" in edges,
        panel_widths=() if options.pinned or options.lacks_rules else tile_widths(cpu),
        shortness=None if options.pinned else shortness,
        role_lanes=dict.fromkeys(("partial-sums", "product"), accumulated_lanes),
    )
    return stages if options.pinned else stages._replace(in_chain=_chain_tile_stages(cpu, stages))
