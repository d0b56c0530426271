"""Resize, and sampling at a grid of places."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from eqsat_tensor.builders import gathering
from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.creation import arange
from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.layers import functions, resizing
from eqsat_tensor.frontends.layers.activations import clamp
from eqsat_tensor.frontends.layers.padding import folded
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.shaping import along, select
from eqsat_tensor.frontends.layers.windows import channels_first
from eqsat_tensor.frontends.onnx import values
from eqsat_tensor.frontends.onnx.folding import tensor_of
from eqsat_tensor.frontends.onnx.registry import choice, operator
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, limits

_CROPPING = "tf_crop_and_resize"
_FINEST_SCALE = 1000


class _Target(NamedTuple):
    """An axis's new size. `scale` is None if it is just the ratio of the sizes."""

    size: Size
    scale: float | None = None


def _scaled(length: Size, scale: float) -> _Target:
    """A scale stands for the simple fraction that rounds to it. In f32, 0.7 is less than 7/10, yet 10 becomes 7."""
    simple = Fraction(scale).limit_denominator(_FINEST_SCALE)
    meant = simple if np.float32(float(simple)) == scale else Fraction(scale)
    return _Target(length * meant.numerator // meant.denominator, float(meant))


def _static(sizes: Sequence[Size], why: str) -> list[int]:
    if not all(isinstance(size, int) for size in sizes):
        raise UnsupportedError(f"{why} needs static sizes")
    return [size for size in sizes if isinstance(size, int)]


def _targets(lengths: Sequence[Size], scales: Term | None, sizes: Term | None, policy: str) -> list[_Target]:
    if sizes is None or 0 in sizes.shape:
        if scales is None:
            raise ParseError("it has neither scales nor sizes")
        return [_scaled(*each) for each in zip(lengths, values.numbers(scales, "scales"), strict=True)]
    wanted, pick = (
        values.sizes(sizes),
        choice({"stretch": None, "not_larger": min, "not_smaller": max}, policy, "policy"),
    )
    if pick is None:
        return [_Target(size) for size in wanted]
    old, new = (_static(each, "keeping the aspect ratio") for each in (lengths, wanted))
    scale = pick(b / a for a, b in zip(old, new, strict=True))
    return [_Target(math.floor(length * scale + 0.5), scale) for length in old]


def _cropped_places(length: Size, size: Size, start: Term, end: Term) -> Term:
    last, gaps = pw.as_term(length - 1, "f64"), pw.as_term(ix.maximum(size - 1, 1), "f64")
    spread = start * last + arange(size, dtype="f64") * (end - start) * last / gaps
    return pw.where(pw.as_term(size, "f64") > 1.0, spread, 0.5 * (start + end) * last)


def _stretch(length: Size, target: _Target) -> float:
    if target.scale is not None:
        return max(1.0, 1 / target.scale)
    old, new = _static([length, target.size], "antialiasing to given sizes")
    return max(1.0, old / new)


@operator("Resize", since=11)
def resize(
    x: Term,
    roi: Term | None = None,
    scales: Term | None = None,
    sizes: Term | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Term:
    if coordinate_transformation_mode == "tf_half_pixel_for_nn":
        raise UnsupportedError("its coordinate_transformation_mode, which opset 13 dropped, is not supported")
    cubic = choice({"nearest": None, "linear": None, "cubic": cubic_coeff_a}, mode, "mode")
    chosen, alignment = values.axes_of(axes or range(x.ndim), x), coordinate_transformation_mode
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    result = x if mode == "nearest" else widened(x) if x.dtype in FLOAT_BITS else x.astype("f64")
    outside = []
    for number, (axis, target) in enumerate(zip(chosen, targets, strict=True)):
        length = x.shape[axis]
        if alignment == _CROPPING and roi is not None:
            box = roi.astype("f64")
            places = _cropped_places(length, target.size, box[number], box[len(chosen) + number])
            outside.append(along((places < 0.0) | (places > length - 1), axis, x.ndim))
        elif target.size == length and target.scale in (None, 1):
            continue
        else:
            places = resizing.source_places(length, target.size, alignment, target.scale)
        if mode == "nearest":
            result = resizing.nearest(result, axis, places, nearest_mode)
        else:
            stretch = _stretch(length, target) if antialias else 1.0
            result = resizing.interpolate(result, axis, places, cubic, stretch, bool(exclude_outside))
    if outside:
        result = pw.where(functools.reduce(pw.bitwise_or, outside), extrapolation_value, result)
    return _narrowed(result, x.dtype)


def _narrowed(x: Term, dtype: str) -> Term:
    if dtype in FLOAT_BITS or x.dtype == dtype:
        return x.astype(dtype)
    return clamp(functions.round_even(x), *limits(dtype)).astype(dtype)


@operator("Resize", "Upsample")
def upsample(x: Term, scales: Term | Sequence[float], *, mode: str) -> Term:
    factors = scales if isinstance(scales, Term) else tensor_of(scales, "f32")
    return resize(x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _reflected(places: Term, length: Size, align_corners: int) -> Term:
    """About the outer pixels' centres, or else about their outer edges."""
    margin = 0.0 if align_corners else 0.5
    span = pw.as_term(ix.maximum(length - 1, 1) if align_corners else length, places.dtype)
    return span - abs(functions.remainder(places + margin, 2.0 * span) - span) - margin


def _taps(grid: Term, length: Size, mode: str, padding_mode: str, align_corners: int) -> list[tuple[Term, Term]]:
    """The indices that one axis is read at, with their weights."""
    size = pw.as_term(length, grid.dtype)
    places = (grid + 1.0) / 2.0 * (size - 1.0) if align_corners else ((grid + 1.0) * size - 1.0) / 2.0
    if mode == "nearest":
        taps = [(functions.round_even(places), pw.constant(1, grid.dtype))]
    else:
        around = [pw.floor(places) + offset for offset in ((0, 1) if mode == "linear" else (-1, 0, 1, 2))]
        distances = [abs(tap - places) for tap in around]
        weights = [1.0 - each if mode == "linear" else resizing.cubic_weight(each, -0.75) for each in distances]
        taps = list(zip(around, weights))
    if padding_mode == "zeros":
        taps = [(tap, pw.where((tap >= 0.0) & (tap < size), weight, 0.0)) for tap, weight in taps]
    elif padding_mode == "reflection":
        taps = [(_reflected(tap, length, align_corners), weight) for tap, weight in taps]
    inside = [(pw.where(tap > 0.0, pw.minimum(tap, size), 0.0), weight) for tap, weight in taps]
    return [(folded(tap.astype("i64"), length, "edge"), weight) for tap, weight in inside]


@operator("GridSample")
def grid_sample(x: Term, grid: Term, *, align_corners: int, mode: str, padding_mode: str) -> Term:
    kinds = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}
    kind = choice(kinds, mode, "mode")
    choice(dict.fromkeys(("zeros", "border", "reflection")), padding_mode, "padding_mode")
    image = widened(x) if x.dtype in FLOAT_BITS else x.astype("f64")
    axes = [
        _taps(select(widened(grid), -1, x.ndim - 1 - axis), x.shape[axis], kind, padding_mode, align_corners)
        for axis in range(2, x.ndim)
    ]
    batch, terms = along(arange(grid.shape[0]), 0, grid.ndim - 1), []
    for corner in itertools.product(*axes):
        pixels = gathering.gather(image, {0: batch} | {axis: at for axis, (at, _) in enumerate(corner, 2)}, 0)
        weight = functools.reduce(pw.multiply, (weight for _, weight in corner)).astype(image.dtype)
        terms.append(pixels * (along(weight, 0, x.ndim) if weight.ndim else weight))
    return channels_first(functools.reduce(pw.add, terms).astype(x.dtype))
