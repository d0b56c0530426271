"""What a GPU offers the search: stages, candidate sizes and capacities. Nothing here chooses."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from eqsat_tensor.egraph.schedules.offers import ANY, UNBOUNDED, Offer, Stages, Sweeping
from eqsat_tensor.egraph.schedules.roles import CONTRACTION, ELEMENTWISE, INITIALIZER, REDUCTION
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.search.options import Options
from eqsat_tensor.targets import GpuTarget

Stage = list[Offer]
MANY, ONCE = ANY[1], (1, 1)
_WIDEST_LOAD = 16  # bytes; the unit of a product's depth and of an alignment
_MOST_LANES = 1 << 15  # of one block
_LEAST_SIDE, _LONGEST_SIDE = 16, 256  # of a product's tile
_PEELED_SIDE = 128  # unless edges are pinned, a remainder gets launches of its own only beside large tiles
_PEELED_STEPS = (4, 4096)  # so not of a size that has no bound
_SHORTEST_PART, _LONGEST_PART = 32, 1024  # terms of a reduction that is shared among blocks
_ALWAYS_FITS = 1 << 20  # points of a pinned tile up to which it may overhang its loops
# The producers that move into the tiles of each kind of op.
_POINTWISE: dict[str, Any] = {"enters": ELEMENTWISE, "summed": ELEMENTWISE}
_PRODUCT: dict[str, Any] = {"enters": CONTRACTION, "summed": INITIALIZER}
_SUM: dict[str, Any] = {"enters": CONTRACTION, "summed": ELEMENTWISE}
_GROUP: dict[str, Any] = {"enters": REDUCTION, "summed": REDUCTION}


def _powers(least: int, most: int) -> list[int]:
    return [1 << power for power in range(least.bit_length() - 1, most.bit_length())]


def _grid(producers: dict[str, Any], *stages: Stage) -> list[Stage]:
    return [[offer._replace(order="forall", **producers) for offer in stage] for stage in stages]


def _grids(edge: str, rival: str) -> list[list[Stage]]:
    """The stages of each kind of grid. `edge` treats a partial tile; `rival` is offered beside it for a few sizes."""
    sides, short = _powers(_LEAST_SIDE, _LONGEST_SIDE), "cover" * (edge != "peel")

    def side(role: str, **bounds: Any) -> Stage:
        peeled = Offer(role, rival, [_PEELED_SIDE], steps=_PEELED_STEPS, **bounds)
        return [Offer(role, edge, sides, **bounds), peeled, Offer(role, short, sides[:1], steps=ONCE)]

    pointwise = _grid(
        _POINTWISE,
        [Offer("batch", "tile", repeats=True)],
        [Offer("plane", "tile", units=(128, MANY)), Offer("plane", edge, _powers(2, 1024), units=(256, 2048))],
        [Offer("lane", edge, _powers(16, 4096)), Offer("lane", rival, [_PEELED_SIDE], steps=_PEELED_STEPS)],
        [Offer("line", edge, _powers(1, 1024), units=(128, 8192))],
    )
    sums = _grid(
        _SUM,
        [Offer("sum-batch", "tile", repeats=True)],
        [Offer("sum-line", "tile"), Offer("sum-line", edge, _powers(4, 64), units=(16, 64))],
        [
            Offer("row-sum", edge, _powers(1, 16), units=(1, 16)),
            Offer("row-sum", edge, [64, 256], units=(1, 256), terms=(1, 64)),
            Offer("column-sum", edge, _powers(16, 512), units=(1, 512)),
        ],
    )
    groups = _grid(
        _GROUP,
        [Offer("group-batch", "tile", repeats=True)],
        [
            Offer("group-line", edge, _powers(1, 8)),
            Offer("group-line", edge, _powers(16, 256), units=(0, 4096)),
            Offer("group-lane", edge, _powers(8, 64), units=(0, _MOST_LANES)),
        ],
    )
    products = _grid(
        _PRODUCT,
        [Offer("product-batch", "tile", repeats=True)],
        [Offer("outer-row", edge, [1, 2])],
        side("column"),
        [*side("row", units=(0, _MOST_LANES)), Offer("patch-row", edge, _powers(8, 128), units=(512, _MOST_LANES))],
    )
    return [groups, products, sums, pointwise]


def _chain_stages() -> tuple[list[Stage], list[Stage]]:
    """The grid of a chain or a sweep, whose blocks take whole rows; and how a block goes along them."""
    whole = partial(Offer, enters=CONTRACTION, summed=CONTRACTION, order="forall", streams=True)
    rows = [
        *(whole(role, "mask", [64, 128]) for role in ("chain-row", "chain-lane")),
    ]
    light = partial(whole, streams=False)
    grid = [[whole("chain-batch", "tile", repeats=True)], rows, [light("sweep-batch", "tile", repeats=True)]]
    grid.append([light("sweep-row", "tile"), light("sweep-lane", "mask", [32])])
    serial = partial(whole, order="for")
    steps = [
        *(serial(role, "mask", [32, 64, 128]) for role in ("chain-swept", "chain-swept-lines")),
        serial("chain-swept", "cover", [32], steps=ONCE),
        serial("sweep-swept", "mask", [256, 1024, 4096]),
        serial("sweep-swept-lines", "mask", [32, 128]),
    ]
    again = partial(serial, "chain-step", streams=False)
    return grid, [
        [serial("masked", "skip", steps=(1, MANY))],
        steps,
        [again("mask", [64], steps=(3, MANY)), again("cover", [32], terms=(0, 16), steps=ONCE)],
    ]


def _steps(gpu: GpuTarget, edge: str, rival: str) -> list[Stage]:
    """The serial loops of one block."""
    depths = _powers(2, 4 if gpu.vendor == "intel" else 16)  # Intel's operands wait in registers
    fewest = 1 if edge == "tile" else 256  # lanes; a padded axis may have no longer step that divides it
    return [
        [Offer("group-lane", edge, _powers(256, 8192), units=(256, 8192), order="for", **_POINTWISE)],
        [
            Offer("term", "tile", repeats=True, **_POINTWISE),
            Offer("outer-step", edge, [16, 256], units=(0, 4096), **_POINTWISE),
        ],
        [
            Offer("depth", edge, depths),
            Offer("depth", rival, [4], units=(4 * _PEELED_SIDE**2, MANY)),
            Offer("depth", "cover" * (edge != "peel"), depths[:1], steps=ONCE),
            Offer("step", edge, _powers(4, 8192), units=(fewest, _MOST_LANES), **_POINTWISE),
        ],
    ]


def _splits(gpu: GpuTarget) -> Stage:
    """Numbers of parts with which a reduction gives each unit about one tile or two."""
    long, counts = (_SHORTEST_PART, MANY), [2, 3, 4, 5, 8, 12, 16, 25, 32]
    few_results = Offer("parts", "share", units=(0, 3072 * gpu.units))
    return [
        Offer("parts", "share", counts, units=(3072 * gpu.units, 14336 * gpu.units), steps=long),
        few_results._replace(sizes=[5, 8, 25, 32], steps=(_SHORTEST_PART, _LONGEST_PART)),
        few_results._replace(sizes=[125, 128], steps=long),
        Offer("sum-parts", "share", [4, 16, 64, 256], units=(0, 16 * gpu.units), steps=(_LONGEST_PART, MANY)),
    ]


def _paddings(edges: str | None) -> list[Stage]:
    """Reductions first, so that an operand that grows along two axes is copied once."""

    def grown(role: str, producers: dict[str, Any]) -> Stage:
        sizes = ((_LEAST_SIDE, (1, _PEELED_SIDE // _LEAST_SIDE)), (_PEELED_SIDE, (2, MANY)))
        return [Offer(role, "grow", [size], steps=steps, **producers) for size, steps in sizes]

    def aligned(role: str) -> Stage:  # to a sector, or if that is a small part of the row, to a cache line
        return [Offer(role, "align", [size], steps=steps, **_PRODUCT) for size, steps in ((2, (1, 16)), (8, (5, MANY)))]

    if edges == "pad":
        rows = grown("row", _PRODUCT) + grown("patch-row", _PRODUCT)
        columns = grown("column", _PRODUCT) + grown("column-sum", _SUM) + grown("lane", _POINTWISE)
        return [grown("terms", _SUM), columns, rows]
    shared = Offer("sum-parts", "grow", [2048], units=(0, 2048 * 64), steps=(64, MANY))
    return [] if edges else [[*aligned("adjacent-terms"), shared], aligned("adjacent")]


def _pinned(tile: dict[int, int], edges: str | None) -> tuple[list[Stage], list[Stage], list[Stage]]:
    """The paddings, the grid and the serial loops of one tile."""
    overhangs = math.prod(tile.values()) <= _ALWAYS_FITS and max(tile.values(), default=0) <= _LONGEST_SIDE
    actions = {None: "mask peel tile", "pad": "tile"}.get(edges, edges) or ""

    def cuts(role: str, size: int, order: str, producers: dict[str, Any]) -> Stage:
        cover = "cover" * (overhangs and edges != "peel")
        whole = Offer(role, actions, [size], order=order, **producers)
        return [whole, whole._replace(actions=cover, steps=ONCE)]

    def grown(role: str, size: int) -> Stage:
        steps = (2 - overhangs, MANY)
        return [Offer(role, "grow", [size], steps=steps, **producers) for producers in (_PRODUCT, _GROUP)]

    paddings = [grown(f"{role} {loop}", size) for role in ("terms", "axis") for loop, size in tile.items()]
    grid = [
        [offer for producers in (_PRODUCT, _SUM, _GROUP) for offer in cuts(f"axis {loop}", size, "forall", producers)]
        + cuts(f"group-axis {loop}", size, "for", _POINTWISE)
        for loop, size in tile.items()
    ]
    steps = [offer for loop, size in tile.items() for offer in cuts(f"step {loop}", size, "for", _POINTWISE)]
    # Partial sums, made for accuracy, have loops that the pin does not speak of, and that may have no bound.
    parts = _grid(_PRODUCT, [Offer("part", "tile")])
    endless = [Offer("step", actions, [_LEAST_SIDE], steps=(UNBOUNDED // _LEAST_SIDE, MANY), **_POINTWISE)]
    terms = [Offer("term", "tile", repeats=True, **_POINTWISE)]
    return paddings * (edges in (None, "pad")), [*parts, *grid], [terms, steps, endless]


def gpu_stages(gpu: GpuTarget, options: Options) -> Stages:
    """Padded copies and split reductions; the loops of a grid; those of one block; and vectors."""
    edges = options.edges
    if options.tile is None:
        edge, rival = {None: "mask", "pad": "tile"}.get(edges, edges) or "", "" if edges else "peel"
        rows = [Offer("row", "grow" * (not edges), [64], steps=(2, 4), **_PRODUCT)]  # few rows are cheap to copy
        first, grids, steps = [*_paddings(edges), _splits(gpu), rows], _grids(edge, rival), _steps(gpu, edge, rival)
        if not edges:
            chains, along = _chain_stages()
            first, grids, steps = first, [chains, *grids], [*along, *steps]
    else:
        tile = {loop: size for loop, size in enumerate(options.tile) if isinstance(size, int) and size}
        first, grid, steps = _pinned(tile, edges)
        grids = [grid]
    ends = list(itertools.accumulate(map(len, grids), initial=len(first)))
    vectors = Offer("block", "vectorize", units=ANY if options.tile else (1, _MOST_LANES), steps=ONCE)

    def lanes(dtypes: Sequence[str]) -> int:
        return max(1, _WIDEST_LOAD // element_bytes(dtypes[0]))

    return Stages(
        [
            *first,
            *itertools.chain(*grids),
            *steps,
            [vectors, Offer("sweep", "spell", units=(1, _MOST_LANES), steps=ONCE)],
        ],
        lanes,
        most_unrolled=MANY if options.tile else 1 << 19,
        sweeping=Sweeping(0, _MOST_LANES // 2, 128, gpu.units),
        parallel=True,
        nests=[range(*pair) for pair in itertools.pairwise(ends)],
        fusing=range(ends[-4], ends[-2]) if options.tile is None else range(0),
        binding=[] if options.tile is None else [*range(ends[0], ends[-1]), ends[-1] + 1],
        masks=edges != "pad",
    )
