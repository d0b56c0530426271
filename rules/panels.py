"""Tiles of packed tensors: what lets a consumer of an unpack, or of a constant, read whole tiles where they lie."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.packing import UNPACK, Packing, pack, unpack
from eqsat_tensor.ops.shapes import permute
from eqsat_tensor.ops.slices import EXTRACT_SLICE, Window, extract_slice, window
from eqsat_tensor.programs.rule import RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.patterns import scalar, sizes, tensor

_LAYOUTS = (*itertools.product([(0, 1), (1, 0)], repeat=2), ((0,), (0,)))


@schema("tile-of-unpack", lambda: [*_LAYOUTS, ((1,), (1, 0)), ((3,), (3, 0, 1, 2))])
def tile_of_unpack(axes: tuple[int, ...], order: tuple[int, ...]) -> Statement:
    """A slice of an unpacked tensor that starts where a tile does is the unpacking of fewer tiles."""
    rank, tiles = len(order), sizes("tile", len(axes), 1)
    whole, first, lengths = sizes("n", rank), sizes("first", rank), sizes("size", rank, 1)
    packing, step = Packing(axes, tiles, order, whole), dict(zip(axes, tiles))
    x = tensor("x", (*sizes("outer", rank), *tiles))
    part = window([at * step.get(axis, 1) for axis, at in enumerate(first)], lengths)
    fewer = extract_slice(
        x, window([*(first[axis] for axis in order), *[0] * len(axes)], packing.packed_shape(lengths))
    )
    return Statement(
        extract_slice(unpack(x, axes, tiles, whole, order), part), unpack(fewer, axes, tiles, lengths, order)
    )


@tile_of_unpack.forward(pattern(EXTRACT_SLICE, {0: UNPACK}), grows=True)
def narrow_unpack(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    packing = term.args[0].attrs
    step = dict(zip(packing.axes, packing.tiles))
    yield Suggestion(
        (packing.axes, packing.order), {f"first{n}": at // step.get(n, 1) for n, at in enumerate(term.attrs.offsets)}
    )


@schema("one-tile", lambda: [*_LAYOUTS, ((1,), (1, 0)), ((3,), (3, 0, 1, 2))])
def one_tile(axes: tuple[int, ...], order: tuple[int, ...]) -> Statement:
    """Unpacking a single tile is a slice of it, and a transpose if the tile's axes are in another order."""
    rank, tiles, lengths = len(order), sizes("tile", len(axes), 1), sizes("size", len(order), 1)
    outer = [1 if axis in axes else lengths[axis] for axis in order]
    x, dropped = tensor("x", (*outer, *tiles)), [order.index(axis) for axis in axes]
    part = extract_slice(x, window([0] * x.ndim, [*outer, *(lengths[axis] for axis in axes)], dropped=dropped))
    held = [*(axis for axis in order if axis not in axes), *axes]
    plain = part if held == sorted(held) else permute(part, [held.index(axis) for axis in range(rank)])
    fits = ix.all_of(lengths[axis] <= size for axis, size in zip(axes, tiles))
    return Statement(unpack(x, axes, tiles, lengths, order), plain, fits)


@one_tile.forward(UNPACK, grows=True, sees=Sees.SIZES)
def unpack_one_tile(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    packing, packed = term.attrs, term.args[0].shape
    if all(ix.bounds(packed[packing.order.index(axis)])[0] <= 1 for axis in packing.axes):
        yield Suggestion((packing.axes, packing.order))


@schema("lay-out-panels", lambda: [(2, 1), (4, 3)])
def lay_out_panels(rank: int, axis: int) -> Statement:
    """A tensor is the unpacking of its panels along one axis. For a constant, packing is done when it is compiled."""
    x, width = tensor("x", sizes("n", rank)), ix.symbol("width", 1)
    order = (axis, *(other for other in range(rank) if other != axis))
    return Statement(x, unpack(pack(x, [axis], [width], order, scalar("filler")), [axis], [width], x.shape, order))


into_panels = lay_out_panels.step()


@schema("part-of-tile", lambda: [(axes, order, 0) for axes, order in _LAYOUTS])
def part_of_tile(axes: tuple[int, ...], order: tuple[int, ...], axis: int) -> Statement:
    """Along an axis that has a single tile, a slice of an unpacked tensor is the unpacking of thinner tiles."""
    rank, tiles, whole = len(order), sizes("tile", len(axes), 1), sizes("n", len(order), 1)
    at, size, inner = ix.symbol("at"), ix.symbol("size", 1), axes.index(axis)
    outer = [1 if each == axis else length for each, length in zip(order, sizes("outer", rank))]
    x = tensor("x", (*outer, *tiles))

    def cut(lengths: tuple[Size, ...], along: int) -> Window:
        return window([at * (n == along) for n in range(len(lengths))], [*lengths[:along], size, *lengths[along + 1 :]])

    thinner, part = cut(x.shape, rank + inner), cut(whole, axis)
    rhs = unpack(extract_slice(x, thinner), axes, thinner.sizes[rank:], part.sizes, order)
    return Statement(extract_slice(unpack(x, axes, tiles, whole, order), part), rhs)


@part_of_tile.forward(pattern(EXTRACT_SLICE, {0: UNPACK}), grows=True)
def thin_tiles(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    packing = term.args[0].attrs
    yield from (Suggestion((packing.axes, packing.order, axis)) for axis in packing.axes)


RULES = [tile_of_unpack, part_of_tile, one_tile, lay_out_panels]
