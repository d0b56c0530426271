"""What each loop of a structured op is for. A target offers sizes by role, so it need not know any op."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from eqsat_tensor.ops.addressing import access_maps
from eqsat_tensor.ops.selections import selection_of
from eqsat_tensor.ops.structured import Maps, Structured

# The kinds of op, by what it costs to compute one again in a consumer's tile.
INITIALIZER, ELEMENTWISE, REDUCTION, CONTRACTION, OPAQUE, UNSLICED = range(6)
_INITIALIZER_OPERATIONS = 2  # a broadcast, and a conversion of it
# A selection, such as an argmax, branches on each tile, and so wants other sizes than a sum.
_OF_SELECTIONS = {"terms": "candidates", "sum": "searched-row"}


class LoopRole(NamedTuple):
    """`loop` is None for the op as a whole. It takes the role once the loops `after` have length 1.

    `lanes` is the loop that is counted in vector registers and not in elements.
    """

    name: str
    loop: int | None
    lanes: int | None
    after: tuple[int, ...] = ()


def kind_of(op: Structured) -> int:
    maps, body = access_maps(op), op.body
    if maps.reductions:
        reuses = any(len(maps.loops_of(number)) < maps.rank for number in summed_operands(maps))
        return CONTRACTION if reuses else REDUCTION
    spreads = not body.lookups and all(len(maps.maps[number]) < maps.rank for number in body.used)
    return INITIALIZER if spreads and len(body.operations) <= _INITIALIZER_OPERATIONS else ELEMENTWISE


def is_slight(op: Structured) -> bool:
    """A transposition, a conversion or a scaling: as cheap to do in a chain's tile as to read from memory."""
    return (
        not op.maps.reductions
        and op.maps.inputs == 1
        and len(op.maps.maps[0]) == op.maps.rank
        and len(op.body.operations) <= 1
    )


def result_loops(maps: Maps) -> tuple[int, ...]:
    return tuple(loop for loop in maps.dims[-1] if loop is not None)


def summed_operands(maps: Maps) -> list[int]:
    return [number for number in range(maps.inputs) if not maps.loops_of(number).isdisjoint(maps.reductions)]


def panels(maps: Maps) -> list[int]:
    """The summed operands that vary along the result's last axis."""
    return [number for number in summed_operands(maps) if not maps.loops_of(number).isdisjoint(result_loops(maps)[-1:])]


def batched_panels(maps: Maps) -> list[int]:
    """Those that are a matrix for each item of a batch, all of whose rows share it."""
    *outer, _ = result_loops(maps)
    return [number for number in panels(maps) if 0 < len(maps.loops_of(number).intersection(outer)) < len(outer)]


def _in_order(name: str, loops: tuple[int, ...], lanes: int | None, after: tuple[int, ...] = ()) -> Iterator[LoopRole]:
    return (LoopRole(name, loop, lanes, (*after, *loops[:at])) for at, loop in enumerate(loops))


def _elementwise(maps: Maps) -> Iterator[LoopRole]:
    """lane: the result's last axis. line: the one before it. turned: the axis along which an input is adjacent."""
    *outer, lane = result_loops(maps) or [None]
    yield LoopRole("elementwise", None, lane)
    adjacent = (dims[-1] for dims in maps.dims[: maps.inputs] if lane in dims[:-1])
    turned = next((loop for loop in adjacent if loop in outer), None)
    batch = tuple(loop for loop in (outer[:-1] if turned is None else outer) if loop not in (turned, None))
    yield from _in_order("batch", batch, lane)
    if turned is not None:
        yield from (LoopRole("turned", turned, turned, batch), LoopRole("turned-lane", lane, lane, batch))
    elif lane is not None:
        yield from (LoopRole(name, loop, lane, batch) for name, loop in zip(("lane", "line"), (lane, *outer[-1:])))


def _reducing(maps: Maps) -> Iterator[LoopRole]:
    """column and row: the axes of a sum of outer products. dot and dot-row: the same where lanes run along the sum."""
    loops, last = result_loops(maps), maps.reductions[-1]
    lane = loops[-1] if loops else None
    batch = tuple(loop for loop in loops[:-1] if any(loop in maps.loops_of(number) for number in panels(maps)))
    rows = tuple(loop for loop in loops[:-1] if loop not in batch)
    adjacent = {dims[-1] for number in summed_operands(maps) if (dims := maps.dims[number])}
    across = last in adjacent and lane not in adjacent
    yield from _in_order("batch", batch, lane)
    yield from _in_order("outer-row", rows[:-1], lane, batch)
    if rows or not across:
        yield LoopRole("product", None, lane)
        yield from [] if lane is None else [LoopRole("column", lane, lane, batch)]
        yield from [LoopRole("turned-column", lane, lane, batch)] * (lane not in adjacent and lane is not None)
        yield from (LoopRole("row", row, lane, batch) for row in rows)
        yield from (LoopRole("turned-row", row, lane, batch) for row in rows if row in adjacent and maps.projections)
        for name in ("block-of-terms", "streamed-terms")[: 2 - across] if len(maps.reductions) == 1 else ():
            yield LoopRole(name, last, lane, batch)
    if batch and not rows and not across and any(batch[-1] not in maps.loops_of(number) for number in panels(maps)):
        # The pixels of a depthwise convolution have inputs of their own, but a tile of them shares the filter's loads.
        yield from (LoopRole("column", lane, lane, batch[:-1]), LoopRole("row", batch[-1], lane, batch[:-1]))
    if across:
        yield from (LoopRole("dots", None, None), LoopRole("partial-sums", last, last, batch))
        yield from [] if lane is None else [LoopRole("dot" if rows else "sum", lane, None, batch)]
        yield from (LoopRole("dot-row", row, None, batch) for row in rows)


def roles_of(op: Structured, on_vectors: bool) -> Iterator[LoopRole]:
    names = _OF_SELECTIONS if selection_of(op.body) else {}
    for role in _roles(access_maps(op) if op.maps.reductions else op.maps, on_vectors):
        yield role._replace(name=names[role.name], lanes=None) if role.name in names else role


def _roles(maps: Maps, on_vectors: bool) -> Iterator[LoopRole]:
    if on_vectors:  # term: a reduction to take one step at a time. terms: one that lanes run along.
        yield from _in_order("term", maps.reductions, None)
        if maps.reductions and any(role.name == "dots" for role in _reducing(maps)):
            yield LoopRole("terms", maps.reductions[-1], maps.reductions[-1], maps.reductions[:-1])
        return
    yield from _reducing(maps) if maps.reductions else _elementwise(maps)
    yield from (LoopRole(f"loop {loop}", loop, None) for loop in range(maps.rank))


def short_row_roles(maps: Maps) -> Iterator[LoopRole]:
    """For an elementwise op whose last axis fills at most half a register. short-rows: the axis before it."""
    *batch, line, _ = result_loops(maps)
    yield from _in_order("batch-of-short-rows", tuple(batch), None)
    yield LoopRole("short-rows", line, line, tuple(batch))


def outer_term_roles(maps: Maps) -> Iterator[LoopRole]:
    """For a reduction whose last loop has a run-time length, and can be trimmed only once the others take one step."""
    if maps.reductions and any(role.name == "partial-sums" for role in _reducing(maps)):
        yield from _in_order("outer-term", maps.reductions[:-1], None)


def group_roles(maps: Maps) -> Iterator[LoopRole]:
    """For an op with reductions among its producers. rows: the axis that all of them can be cut along together."""
    loops = result_loops(maps)
    rows = loops if maps.reductions or len(loops) == 1 else loops[:-1]
    yield from _in_order("batch-of-rows", rows[:-1], None)
    yield from (LoopRole("rows", loop, None, rows[:-1]) for loop in rows[-1:])
