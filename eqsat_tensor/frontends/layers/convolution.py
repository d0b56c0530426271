"""Convolutions of channels-first images with any number of spatial axes. They are computed channels-last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eqsat_tensor.builders.contractions import contraction
from eqsat_tensor.builders.images import conv2d
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.frontends.layers.padding import Widths, pad
from eqsat_tensor.frontends.layers.precision import working_dtype
from eqsat_tensor.frontends.layers.shaping import flip, narrow, permute, reshape, with_size
from eqsat_tensor.frontends.layers.windows import SlidingWindow, channels_first, channels_last
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import shapes
from eqsat_tensor.ops.structured import projection


def _static_shape(weight: Term, x: Term, groups: int) -> list[int]:
    shape = [size for size in weight.shape if isinstance(size, int)]
    if not 2 < len(shape) == x.ndim == weight.ndim or groups < 1 or shape[0] % groups:
        raise ShapeError(f"{x.type} cannot be convolved with {weight.type} in {groups} groups")
    return shape


def _correlate(x: Term, kernel: Term, window: SlidingWindow, groups: int) -> Term:
    """`x` is channels-first. The kernel is (*taps, channels of a group, filters), and the result is channels-last."""
    *taps, channels, filters = kernel.shape
    pixels, dtype = [x.shape[0], *window.places(x)], working_dtype(x.dtype)
    if (x.shape[1] == channels * groups) is False:
        raise ShapeError(f"the convolution takes {channels * groups} channels, but got {x.type}")
    image = channels_last(shapes.cast(x, with_size(x, 1, channels * groups)))
    image = pad(image, [(0, 0), *window.padding, (0, 0)])
    if set(taps) == {1}:  # a plain product, once the pixels that it skips are left out
        for axis, stride in enumerate(window.strides, 1):
            image = narrow(image, axis, 0, pixels[axis], stride)
        window = replace(window, strides=[1] * window.rank)
    if window.rank == 2:
        return conv2d(image, kernel, window.strides, 0, window.dilations, dtype, groups)
    if window.rank == 1:
        row = reshape(image, [image.shape[0], 1, *image.shape[1:]])
        steps = (1, *window.strides), 0, (1, *window.dilations)
        return reshape(conv2d(row, reshape(kernel, [1, *kernel.shape]), *steps, dtype, groups), [*pixels, filters])
    loops = projection(range(2 * window.rank + 4))
    n, *place, g, f = loops[: window.rank + 3]
    *tap, c = loops[window.rank + 3 :]
    maps = [(n, *window.reads(place, tap), g, c), (*tap, c, g, f), (n, *place, g, f)]
    image = reshape(image, [*image.shape[:-1], groups, channels])
    kernel = reshape(kernel, [*taps, channels, groups, filters // groups])
    return reshape(contraction(maps, image, kernel, [*pixels, *kernel.shape[-2:]], dtype), [*pixels, filters])


def _finished(sums: Term, bias: Term | None, dtype: str) -> Term:
    return channels_first((sums if bias is None else sums + bias.astype(sums.dtype)).astype(dtype))


def convolution(
    x: Term,
    weight: Term,
    bias: Term | None,
    strides: Sequence[int],
    padding: Widths,
    dilations: Sequence[int],
    groups: int = 1,
) -> Term:
    """`weight` is (filters, channels of a group, *taps)."""
    window = SlidingWindow(_static_shape(weight, x, groups)[2:], strides, padding, dilations)
    return _finished(_correlate(x, permute(weight, [*range(2, x.ndim), 1, 0]), window, groups), bias, x.dtype)


def _phases(weight: Term, axis: int, stride: int, dilation: int) -> Term:
    """An axis of taps, as two: the elements that reach a result, from the first, and its place within a stride."""
    before, taps, after = weight.shape[:axis], weight.shape[axis], weight.shape[axis + 1 :]
    span = (taps - 1) * dilation + 1
    count = ix.ceildiv(span, stride)
    spread = reshape(weight, [*before, taps, 1, *after])
    spread = pad(spread, [(0, (dilation - 1) * (number == axis + 1)) for number in range(spread.ndim)])
    spread = narrow(reshape(spread, [*before, taps * dilation, *after]), axis, 0, span)
    spread = pad(spread, [(0, (count * stride - span) * (number == axis)) for number in range(spread.ndim)])
    return flip(reshape(spread, [*before, count, stride, *after]), axis)


def transposed_convolution(
    x: Term,
    weight: Term,
    bias: Term | None,
    strides: Sequence[int],
    padding: Widths,
    dilations: Sequence[int],
    groups: int = 1,
) -> Term:
    """`weight` is (channels, filters of a group, *taps). `padding` is cut off the result: subtract any output padding.

    The results at one place within a stride are a plain convolution, so no zeros go between the elements of `x`.
    """
    channels, filters, *taps = _static_shape(weight, x, groups)
    window = SlidingWindow(taps, strides, padding, dilations)
    rank = window.rank
    kernel = reshape(weight, [groups, channels // groups, filters, *taps])
    for axis in reversed(range(rank)):
        kernel = _phases(kernel, 3 + axis, strides[axis], dilations[axis])
    kernel = permute(kernel, [*range(3, kernel.ndim, 2), 1, 0, *range(4, kernel.ndim, 2), 2])
    counts = [-(-span // stride) for span, stride in zip(window.spans, strides)]
    plain = SlidingWindow(counts, [1] * rank, [(count - 1, count - 1) for count in counts], [1] * rank)
    sums = _correlate(x, reshape(kernel, [*counts, channels // groups, -1]), plain, groups)
    batch, *places, _ = sums.shape
    sums = reshape(sums, [batch, *places, groups, *strides, filters])
    interleaved = [number for axis in range(rank) for number in (1 + axis, 2 + rank + axis)]
    sums = permute(sums, [0, *interleaved, 1 + rank, sums.ndim - 1])
    sums = reshape(sums, [batch, *(count * stride for count, stride in zip(places, strides)), groups * filters])
    cuts = [
        (-before, span - count * stride - after)
        for (before, after), span, count, stride in zip(padding, window.spans, counts, strides)
    ]
    return _finished(pad(sums, [(0, 0), *cuts, (0, 0)]), bias, x.dtype)
