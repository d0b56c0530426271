"""The loop over an op's tiles. The statements that z3 proves and the search's constructors are both built by this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import bundle, loop, unbundle
from eqsat_tensor.ops.slices import Window, extract_slice, insert_slice, window


class Span(NamedTuple):
    """Where a tile lies along one loop."""

    start: Size
    length: Size


# For each result, its axis along each loop. A loop over a reduction has none.
TiledAxes = Sequence[Sequence[int]]
TileBody = Callable[[Sequence[Span], list[Term]], Term]


def clamped(start: Size, stop: Size, extent: Size) -> Span:
    """The part of an axis that lies between two places, which may be outside it or in the wrong order."""
    first = ix.minimum(ix.maximum(start, 0), extent)
    return Span(first, ix.maximum(ix.minimum(stop, extent) - first, 0))


def whole_groups(extent: Size, group: int) -> Size:
    """The step that takes all whole groups of an axis at once. It leaves the same remainder as a step of one group."""
    return ix.maximum(extent // group, 1) * group


def part_of(whole: Term, axes: Sequence[int], spans: Sequence[Span]) -> Window:
    cut = dict(zip(axes, spans))
    parts = [cut.get(axis, (0, size)) for axis, size in enumerate(whole.shape)]
    return window([start for start, _ in parts], [length for _, length in parts])


def one_tile(results: Term, axes: TiledAxes, spans: Sequence[Span], work: TileBody) -> Term:
    """The results after one tile. `work` is given their parts so far, and makes the new parts."""
    wholes = unbundle(results)
    if not any(axes):
        return work(spans, wholes)
    windows = [part_of(whole, own, spans) for whole, own in zip(wholes, axes)]
    parts = work(spans, list(map(extract_slice, wholes, windows)))
    return bundle(list(map(insert_slice, unbundle(parts), wholes, windows)))


def over_tiles(
    ranges: Sequence[Range], kind: str, results: Term, axes: TiledAxes, work: TileBody, whole: bool = False
) -> Term:
    """A loop that does each tile. The last along a range is cut short, unless all are known to be `whole`."""

    def body(*variables: Any) -> Term:
        *starts, state = variables
        lengths = (step if whole else ix.minimum(step, stop - at) for at, (_, stop, step) in zip(starts, ranges))
        return one_tile(state, axes, list(map(Span, starts, lengths)), work)

    return loop(ranges, results, body, kind)


def overlapping_tiles(
    extent: Size, steps: tuple[Size, Size], kind: str, results: Term, axis: int, work: Sequence[TileBody]
) -> Term:
    """Whole tiles of the first step, and then whole tiles of the second. The last of those ends with the axis, and so
    may make some elements again. `work` has a body for each step."""
    (step, short), axes = steps, [[axis]]
    split, last = extent - extent % step, Span(extent - short, short)
    results = over_tiles([Range(0, split, step)], kind, results, axes, work[0], whole=True)
    results = over_tiles([Range(split, last.start, short)], "for", results, axes, work[1], whole=True)
    return loop([Range(split, extent, step)], results, lambda _, state: one_tile(state, axes, [last], work[1]), "for")
