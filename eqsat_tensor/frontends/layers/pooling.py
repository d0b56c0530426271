"""Pooling of channels-first images with any number of spatial axes. It is computed channels-last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders import reductions
from eqsat_tensor.builders.creation import arange, empty, full
from eqsat_tensor.frontends.layers.functions import is_nan
from eqsat_tensor.frontends.layers.padding import pad
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.shaping import agreed, along, reshape
from eqsat_tensor.frontends.layers.windows import SlidingWindow, channels_first, channels_last
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.polynomials import product
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import limits
from eqsat_tensor.ops.structured import maps_of, projection, structured

_NOWHERE = limits("i64")[1]


def _padded(x: Term, window: SlidingWindow, filler: float) -> Term:
    """Channels-last, and long enough for the last window."""
    widths = []
    for axis, (count, (before, after)) in enumerate(zip(window.places(x), window.padding)):
        needed = (count - 1) * window.strides[axis] + window.spans[axis] - before - x.shape[2 + axis]
        widths.append((before, ix.maximum(after, needed) if window.ceil else after))
    return pad(channels_last(x), [(0, 0), *widths, (0, 0)], value=filler)


def _pooled(x: Term, window: SlidingWindow, combine: Callable[[Term, Term], Term], neutral: float) -> Term:
    """Channels-last. The second operand only gives the window's loops their sizes."""
    loops = projection(range(2 * window.rank + 2))
    (n, *place, c), tap = loops[: window.rank + 2], loops[window.rank + 2 :]
    maps = maps_of([(n, *window.reads(place, tap), c), tap, (n, *place, c)])
    start = full([x.shape[0], *window.places(x), x.shape[1]], neutral, x.dtype)
    operands = [_padded(x, window, neutral), empty(window.taps, x.dtype), start]
    return structured(maps, lambda item, _, so_far: combine(so_far, item), operands)


def max_pool(x: Term, window: SlidingWindow) -> Term:
    """A NaN wins, and the padding never does."""
    return channels_first(_pooled(x, window, pw.maximum, limits(x.dtype)[0]))


def max_pool_places(x: Term, window: SlidingWindow) -> Term:
    """Where each result of `max_pool` first occurs, as an i64 index into its channel's flattened spatial axes."""
    loops = projection(range(2 * window.rank + 2))
    (n, *place, c), tap = loops[: window.rank + 2], loops[window.rank + 2 :]
    reads, here = window.reads(place, tap), (n, *place, c)
    numbers = _padded(reshape(arange(product(x.shape[2:])), [1, 1, *x.shape[2:]]), window, _NOWHERE)
    best = channels_last(max_pool(x, window))

    def step(item: Term, number: Term, largest: Term, _: Term, first: Term) -> Term:
        earliest: Term = pw.minimum(first, pw.where(pw.equal(item, largest) | is_nan(item), number, _NOWHERE))
        return earliest

    maps = maps_of([(n, *reads, c), reads, here, tap, here])
    images = [_padded(x, window, limits(x.dtype)[0]), reshape(numbers, numbers.shape[1:-1]), best]
    start = full(best.shape, _NOWHERE, "i64")
    return channels_first(structured(maps, step, [*images, empty(window.taps, x.dtype), start]))


def sum_pool(x: Term, window: SlidingWindow) -> Term:
    return channels_first(_pooled(widened(x), window, pw.add, 0).astype(x.dtype))


def average_pool(x: Term, window: SlidingWindow, count_padding: bool = True) -> Term:
    """What a window reaches beyond the padding never counts."""
    totals = _pooled(widened(x), window, pw.add, 0)
    is_padded = any(pair != (0, 0) for pair in window.padding)
    if not window.ceil and (count_padding or not is_padded):
        return channels_first((totals / math.prod(window.taps)).astype(x.dtype))
    counts = pw.constant(1, totals.dtype)
    for axis, (before, after) in enumerate(window.padding):
        starts = arange(totals.shape[1 + axis])[:, None] * window.strides[axis]
        reads, end = starts + arange(window.taps[axis]) * window.dilations[axis], before + x.shape[2 + axis]
        counted = reads < end + after if count_padding else (reads >= before) & (reads < end)
        counts = counts * along(reductions.sum(counted, 1, dtype=totals.dtype), 1 + axis, x.ndim)
    return channels_first(pw.divide(*agreed(totals, counts)).astype(x.dtype))


def _even_window(x: Term, sizes: Sequence[Size]) -> SlidingWindow | None:
    """The window that gives these sizes, if each divides its axis."""
    taps = []
    for length, size in zip(x.shape[2:], sizes):
        if not isinstance(length, int) or not isinstance(size, int) or not length * size or length % size:
            return None
        taps.append(length // size)
    return SlidingWindow(taps, taps, [(0, 0)] * len(taps), [1] * len(taps))


def _adaptive_axis(x: Term, axis: int, size: Size, largest: bool) -> Term:
    """Result `i` covers the places from `floor(i * length / size)` to `ceil((i + 1) * length / size)`."""
    length, at = x.shape[axis], arange(size)[:, None]
    scaled = arange(length) * size
    inside = along((scaled + size > at * length) & (scaled < (at + 1) * length), axis, x.ndim + 1)
    spread = reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])
    if largest:
        return reductions.max(pw.where(inside, spread, limits(x.dtype)[0]), axis + 1)
    return reductions.sum(pw.where(inside, spread, 0), axis + 1) / reductions.sum(inside, axis + 1, dtype=x.dtype)


def adaptive_pool(x: Term, sizes: Sequence[Size], largest: bool = False) -> Term:
    """As PyTorch's adaptive average pooling, or its adaptive max pooling, to these spatial sizes."""
    spatial = list(range(1, x.ndim - 1))
    if all(size == 1 for size in sizes):
        whole = (reductions.max if largest else reductions.mean)(channels_last(x), spatial)
        return reshape(whole, [*x.shape[:2], *sizes])
    if (window := _even_window(x, sizes)) is not None:
        return max_pool(x, window) if largest else average_pool(x, window)
    image = widened(channels_last(x))
    for axis, size in zip(spatial, sizes):
        image = _adaptive_axis(image, axis, size, largest)
    return channels_first(image.astype(x.dtype))
