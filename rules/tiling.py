"""Tiling one loop, or several parallel ones, by sizes that may be symbolic; and moving producers into the tiles.

The search's loop constructors stand for these loops: both are built by `programs.tiles`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.control import LOOP, bundle
from eqsat_tensor.ops.leaves import EMPTY, empty
from eqsat_tensor.ops.slices import EXTRACT_SLICE, Window, extract_slice, window
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, extents, maps_of, structured
from eqsat_tensor.programs.rule import (
    BIT_EXACT,
    REORDERED,
    RuleContext,
    Sees,
    Statement,
    Suggestion,
    pattern,
    schema,
)
from eqsat_tensor.programs.tiles import Span, over_tiles, overlapping_tiles, part_of
from eqsat_tensor.rules.patterns import (
    NAMED,
    RANKS,
    SPLIT,
    WINDOWS,
    AnyOp,
    any_op,
    any_window,
    can_cut,
    is_rising,
    loops_in,
    sizes,
    tensor,
    windowed,
)


def _tiled(op: AnyOp, loops: Sequence[int], kind: str) -> Term:
    ranges = [Range(0, op.extents[number], ix.symbol(f"tile{number}", 1)) for number in loops]
    axes = [[dims.index(number) for number in loops if number in dims] for dims in op.maps.dims[op.maps.inputs :]]

    def work(spans: Sequence[Span], outputs: list[Term]) -> Term:
        parts = dict(zip(loops, spans))
        return op.on([*op.tiles(op.inputs, parts), *outputs], {number: at for number, (at, _) in parts.items()})

    return over_tiles(ranges, kind, bundle(op.outputs), axes, work)


def _each_loop() -> Iterator[tuple[Maps, int, bool]]:
    yield from ((maps, number, True) for maps in NAMED for number in range(maps.rank))
    yield from ((maps, maps.reductions[0], True) for maps in SPLIT)


@schema("tile", _each_loop, vectors=True)
def tile(maps: Maps, number: int, in_order: bool) -> Statement:
    """One loop of a structured op becomes a loop over tiles. That keeps a reduction's order if the reductions around
    the loop have size 1."""
    outer = [other for other in maps.reductions if other < number] if number in maps.reductions and in_order else []
    op = any_op(maps, units=outer)
    return Statement(
        op.term, _tiled(op, [number], "for"), op.guard([number]), over=BIT_EXACT if in_order else REORDERED
    )


def tile_suggestion(term: Term[Structured], number: int, size: Size) -> Suggestion:
    maps, lengths = term.attrs.maps, extents(term)
    in_order = number in maps.parallel or all(lengths[other] == 1 for other in maps.reductions if other < number)
    return Suggestion((maps, number, in_order), {f"tile{number}": size})


tile_loop = tile.step()


@tile.backward(pattern(LOOP, {1: STRUCTURED}))
def untile_reduction(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    maps = term.args[1].attrs.maps
    yield from (Suggestion((maps, number, True)) for number in maps.reductions if can_cut(maps, [number]))


def _parallel_cuts() -> Iterator[tuple[Maps, tuple[int, ...]]]:
    for maps in NAMED:
        cuts = [maps.parallel, *((number,) for number in maps.parallel)]
        yield from ((maps, loops) for loops in dict.fromkeys(cuts) if loops)


@schema("tile-parallel", _parallel_cuts)
def tile_parallel(maps: Maps, loops: tuple[int, ...]) -> Statement:
    """Parallel loops of a structured op become one `forall` over tiles."""
    op = any_op(maps)
    return Statement(op.term, _tiled(op, loops, "forall"), op.guard(loops))


def tile_parallel_suggestion(term: Term[Structured], steps: dict[int, Size]) -> Suggestion:
    return Suggestion(
        (term.attrs.maps, tuple(sorted(steps))), {f"tile{number}": size for number, size in steps.items()}
    )


tile_forall = tile_parallel.step()


def _sliced_ops() -> Iterator[tuple[Maps, tuple[int, ...]]]:
    for maps, loops in _parallel_cuts():
        if maps.outputs == 1 and (loops == maps.parallel or not maps.projections):
            yield maps, loops


@schema("slice-of-op", _sliced_ops, vectors=True)
def slice_of_op(maps: Maps, loops: tuple[int, ...]) -> Statement:
    """A slice of a structured op's result is the op on slices: a producer moves into its consumer's tile."""
    op, offsets, lengths = any_op(maps), sizes("at", maps.rank, None), sizes("size", maps.rank)
    parts: dict[int, tuple[Size, Size]] = {number: (offsets[number], lengths[number]) for number in loops}
    filled = not windowed(maps, loops) or ix.all_of(lengths[number] >= 1 for number in loops)
    taken = extract_slice(op.term, op.window(maps.inputs, parts))
    return Statement(taken, op.cut(op.operands, parts), op.guard(loops) & filled)


@slice_of_op.forward(pattern(EXTRACT_SLICE, {0: STRUCTURED}), grows=True, sees=Sees.SIZES)
def push_slice(term: Term[Window], _: RuleContext) -> Iterator[Suggestion]:
    producer, where = term.args[0], term.attrs
    maps = producer.attrs.maps
    spans = zip(maps.dims[-1], where.offsets, where.sizes, producer.shape)
    cut = tuple(sorted(number for number, at, size, whole in spans if at != 0 or size != whole))
    if not where.dropped and can_cut(maps, cut):
        yield Suggestion((maps, maps.parallel if maps.projections else cut))


def _plain_loops(maps: Maps) -> tuple[int, ...]:
    return tuple(number for number in maps.reductions if windowed(maps, [number]))


@schema("window-as-slice", lambda: [(maps, _plain_loops(maps)) for maps in WINDOWS], vectors=True)
def window_as_slice(maps: Maps, units: tuple[int, ...]) -> Statement:
    """A map result in which at most one loop still moves is a strided slice of the operand."""
    op = any_op(maps, units=units)
    operands, plain = [], []
    for operand, results in zip(op.operands, maps.maps):
        spans: list[tuple[Any, ...]] = []
        kept = []
        for result, size in zip(results, operand.shape):
            moving = [(atom.parts[0], factor) for atom, factor in ix.parts_of(result) if atom.parts[0] not in units]
            if ix.dim_of(result) is not None:
                spans.append((0, size, 1))
            else:
                spans.append(
                    (ix.constant_of(result), *((op.extents[moving[0][0]], moving[0][1]) if moving else (1, 1)))
                )
            kept.append(result if ix.dim_of(result) is not None else ix.dim(moving[0][0]) if moving else None)
        dropped = [axis for axis, result in enumerate(kept) if result is None]
        operands.append(extract_slice(operand, window(*zip(*spans), dropped)) if spans else operand)  # type: ignore[call-arg]
        plain.append([result for result in kept if result is not None])
    rhs = structured(maps_of(plain, maps.outputs), op.body, operands, op.origin)
    return Statement(op.term, rhs, ix.all_of(extent >= 1 for extent in op.extents))


@window_as_slice.forward(STRUCTURED, grows=True, sees=Sees.SIZES)
def unwindow(term: Term[Structured], _: RuleContext) -> Iterator[Suggestion]:
    maps, lengths = term.attrs.maps, extents(term)
    mixed = [result for results in maps.maps for result in results if ix.dim_of(result) is None]
    if not mixed or not all(map(is_rising, mixed)):
        return
    units: set[int] = set()
    for result in mixed:
        loops = sorted(
            loops_in(result), key=lambda number: (bool(lengths[number] == 1), number in maps.reductions, number)
        )
        units.update(loops[1:])
    if all(lengths[number] == 1 for number in units):
        yield Suggestion((maps, tuple(sorted(units))))


@schema("tile-of-empty", lambda: [(rank,) for rank in RANKS], vectors=True)
def tile_of_empty(rank: int) -> Statement:
    """A tile of an empty tensor is a small empty tensor, so a fused producer needs no more room than one tile."""
    part = any_window("part", rank, strided=False)
    return Statement(
        extract_slice(empty(Shaped("tensor", sizes("n", rank), "?T")), part), empty(Shaped("tensor", part.sizes, "?T"))
    )


narrow_empty = tile_of_empty.matching(
    pattern(EXTRACT_SLICE, {0: EMPTY}), params=lambda term: (term.args[0].ndim,), grows=True
)


@schema("fresh-destination", lambda: [(maps,) for maps in NAMED if not maps.reductions and maps.outputs == 1])
def fresh_destination(maps: Maps) -> Statement:
    """An op that overwrites a tile of a loop's result is the op on an empty tensor, which is how users write it."""
    op = any_op(maps, ignores=[maps.inputs])
    return Statement(op.term, op.on([*op.inputs, empty(op.outputs[0].type)]))


forget_destination = fresh_destination.step()


def _each_axis() -> list[tuple[int, int, str]]:
    return [(rank, axis, kind) for rank in RANKS for axis in range(rank) for kind in ("for", "forall")]


@schema("overlap-tiles", _each_axis)
def overlap_tiles(rank: int, axis: int, kind: str) -> Statement:
    """A tensor is made in whole tiles of two sizes. The last tile is moved back to end with the axis, so that none is
    partial."""
    x, steps = tensor("x", sizes("n", rank)), (ix.symbol("tile", 1), ix.symbol("short", 1))

    def work(spans: Sequence[Span], _: list[Term]) -> Term:
        return extract_slice(x, part_of(x, [axis], spans))

    tiled = overlapping_tiles(x.shape[axis], steps, kind, empty(x.type), axis, [work, work])
    return Statement(x, tiled, steps[1] <= x.shape[axis])


overlap = overlap_tiles.step()

RULES = [tile, tile_parallel, overlap_tiles, slice_of_op, window_as_slice, tile_of_empty, fresh_destination]
