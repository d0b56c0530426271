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
