"""Convolutions and pooling."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TypedDict, Unpack

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.creation import arange, full
from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.layers import convolution, functions, pooling, scattering
from eqsat_tensor.frontends.layers.padding import Widths
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.shaping import reshape
from eqsat_tensor.frontends.layers.windows import SlidingWindow
from eqsat_tensor.frontends.onnx.registry import choice, operator
from eqsat_tensor.frontends.onnx.values import sizes
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.polynomials import product
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import is_static


class WindowAttributes(TypedDict, total=False):
    """The attributes that say how a window moves."""

    auto_pad: str
    ceil_mode: int
    dilations: Sequence[int]
    kernel_shape: Sequence[int]
    pads: Sequence[int]
    strides: Sequence[int]


def _halves(totals: Sequence[Size], auto_pad: str) -> Widths:
    """The odd one goes after the image for SAME_UPPER, and else before it."""
    pairs = [(total // 2, total - total // 2) for total in totals]
    return pairs if auto_pad == "SAME_UPPER" else [(larger, smaller) for smaller, larger in pairs]


def _is_same(given: WindowAttributes) -> bool:
    modes = {"NOTSET": False, "": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    return choice(modes, given.get("auto_pad", ""), "auto_pad")


def _declared(x: Term, given: WindowAttributes, weight: Term | None = None) -> SlidingWindow:
    """The window with the pads as they are written."""
    taps = given["kernel_shape"] if weight is None else [size for size in weight.shape[2:] if isinstance(size, int)]
    if weight is not None and not is_static(weight.shape):
        raise UnsupportedError(f"its weights {weight.type} must have static sizes")
    rank = len(taps)
    pads, ones = given.get("pads") or [0] * 2 * rank, [1] * rank
    if x.ndim != rank + 2 or len(pads) != 2 * rank or list(given.get("kernel_shape", taps)) != list(taps):
        raise ParseError(f"a window of {list(taps)} with the pads {pads} does not fit {x.type} or its kernel_shape")
    widths = list(zip(pads, pads[rank:]))
    return SlidingWindow(
        taps, given.get("strides") or ones, widths, given.get("dilations") or ones, bool(given.get("ceil_mode"))
    )


def _window(x: Term, given: WindowAttributes, weight: Term | None = None) -> SlidingWindow:
    window = _declared(x, given, weight)
    if not _is_same(given):
        return window
    axes = zip(x.shape[2:], window.spans, window.strides)
    totals = [ix.maximum(0, (ix.ceildiv(length, stride) - 1) * stride + span - length) for length, span, stride in axes]
    return SlidingWindow(window.taps, window.strides, _halves(totals, given["auto_pad"]), window.dilations)


@operator("Conv")
def conv(x: Term, weight: Term, bias: Term | None = None, *, group: int, **sliding: Unpack[WindowAttributes]) -> Term:
    window = _window(x, sliding, weight)
    return convolution.convolution(x, weight, bias, window.strides, window.padding, window.dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    *,
    group: int,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **sliding: Unpack[WindowAttributes],
) -> Term:
    window = _declared(x, sliding, weight)
    extras, widths = output_padding or [0] * window.rank, window.padding
    if output_shape or _is_same(sliding):
        stretched = [length * stride for length, stride in zip(x.shape[2:], window.strides)]
        wanted: Sequence[Size] = output_shape[-window.rank :] or stretched
        axes = zip(x.shape[2:], window.strides, window.spans, extras, wanted, strict=True)
        totals = [(length - 1) * stride + span + extra - size for length, stride, span, extra, size in axes]
        halves = _halves([ix.maximum(total, 0) for total in totals], sliding["auto_pad"])
        widths = [(before, total - before) for (before, _), total in zip(halves, totals)]
    cuts = [(before, after - extra) for (before, after), extra in zip(widths, extras, strict=True)]
    return convolution.transposed_convolution(x, weight, bias, window.strides, cuts, window.dilations, group)


def _column_major(places: Term, lengths: Sequence[Size]) -> Term:
    axes = range(len(lengths))
    parts = (places // product(lengths[axis + 1 :]) % lengths[axis] * product(lengths[:axis]) for axis in axes)
    return sum(parts, pw.constant(0))


@operator("MaxPool")
def max_pool(x: Term, *, storage_order: int = 0, **sliding: Unpack[WindowAttributes]) -> tuple[Term, Term]:
    window = _window(x, sliding)
    places = pooling.max_pool_places(x, window)
    planes = reshape(arange(product(x.shape[:2])), [*x.shape[:2], *[1] * window.rank]) * product(x.shape[2:])
    return pooling.max_pool(x, window), planes + (_column_major(places, x.shape[2:]) if storage_order else places)


@operator("AveragePool")
def average_pool(x: Term, *, count_include_pad: int, **sliding: Unpack[WindowAttributes]) -> Term:
    """What a window reaches beyond the padding does not count, as in PyTorch, which has no dilated windows."""
    window = _window(x, sliding)
    overhangs = window.places(x) != dataclasses.replace(window, ceil=False).places(x)
    if overhangs and count_include_pad and max(window.dilations) > 1:
        raise UnsupportedError("runtimes disagree on whether a dilated window counts what lies beyond the padding")
    return pooling.average_pool(x, window, bool(count_include_pad))


@operator("LpPool")
def lp_pool(x: Term, *, p: int, **sliding: Unpack[WindowAttributes]) -> Term:
    sums = pooling.sum_pool(functions.power(abs(widened(x)), p), _window(x, sliding))
    return functions.power(sums, 1 / p).astype(x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(x: Term) -> Term:
    return pooling.adaptive_pool(x, [1] * (x.ndim - 2))


@operator("GlobalMaxPool")
def global_max_pool(x: Term) -> Term:
    return pooling.adaptive_pool(x, [1] * (x.ndim - 2), largest=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Term, *, p: int) -> Term:
    sums = functions.power(abs(widened(x)), p).sum(list(range(2, x.ndim)), keepdims=True)
    return functions.power(sums, 1 / p).astype(x.dtype)


@operator("MaxUnpool")
def max_unpool(x: Term, places: Term, output_shape: Term | None = None, **sliding: Unpack[WindowAttributes]) -> Term:
    window = _declared(x, sliding)
    axes = zip(x.shape[2:], window.strides, window.spans, window.padding)
    shape = [*x.shape[:2], *((length - 1) * stride + span - sum(pair) for length, stride, span, pair in axes)]
    shape = shape if output_shape is None else sizes(output_shape)
    return reshape(scattering.index_put(full([product(shape)], 0, x.dtype), [places], x), shape)
