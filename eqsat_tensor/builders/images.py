"""Windows that slide over NHWC images: convolutions and pooling."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from numpy.typing import DTypeLike

from eqsat_tensor.builders.contractions import contraction
from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.pointwise import as_term, elementwise, maximum, not_defined
from eqsat_tensor.builders.reshaping import pad, reshape
from eqsat_tensor.builders.sizes import as_sizes, checked
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, HALF_FLOATS, Shaped, limits
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops import leaves, shapes
from eqsat_tensor.ops.scalars import convert
from eqsat_tensor.ops.structured import maps_of, projection, structured

Pair: TypeAlias = int | Sequence[int]  # for the height and the width, or one for both
Margins: TypeAlias = "Size | Sequence[Size | Sequence[Size]]"  # the same, where each may also be (before, after)


class _Slide(NamedTuple):
    """How a window moves over the height and the width."""

    taps: Sequence[Size]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[Sequence[Size]]

    def padded(self, x: Term, filler: float) -> Term:
        is_padded = any(amount != 0 for pair in self.padding for amount in pair)
        return pad(x, [(0, 0), *self.padding, (0, 0)], filler) if is_padded else x

    def places(self, padded: Term) -> list[Size]:
        """How many positions the window has along each axis."""
        axes = zip(padded.shape[1:3], self.taps, self.strides, self.dilations)
        return [(length - (taps - 1) * dilation - 1) // stride + 1 for length, taps, stride, dilation in axes]

    def reads(self, place: Sequence[Size], tap: Sequence[Size]) -> list[Size]:
        """The row and the column that a tap reads when the window is at a place."""
        return [place[axis] * self.strides[axis] + tap[axis] * self.dilations[axis] for axis in range(2)]


def _pair(op: str, what: str, given: Pair) -> list[int]:
    pair = list(given) if isinstance(given, Sequence) else [given, given]
    if len(pair) != 2 or not all(isinstance(each, numbers.Integral) and each > 0 for each in pair):
        raise ShapeError(f"{op} needs one positive {what} or a pair of them, but got {given!r}")
    return [int(each) for each in pair]


def _padding(op: str, given: Margins) -> list[tuple[Size, ...]]:
    amounts = given if isinstance(given, list | tuple) else (given, given)
    pairs = [as_sizes(each if isinstance(each, list | tuple) else (each, each)) for each in amounts]
    if [len(pair) for pair in pairs] != [2, 2] or any(isinstance(n, int) and n < 0 for pair in pairs for n in pair):
        raise ShapeError(
            f"{op} cannot pad by {given!r}",
            hint="give one amount that is not negative, one for each axis, or a (before, after) pair for each axis",
        )
    return pairs


def conv2d(
    x: Term | NDArray,
    kernel: Term | NDArray,
    stride: Pair = 1,
    padding: Margins = 0,
    dilation: Pair = 1,
    dtype: DTypeLike | None = None,
    groups: int = 1,
) -> Term:
    """Cross-correlation of an NHWC image with an HWCF kernel. `padding`: an amount, one for each axis, or pairs.

    With `groups`, the channels and the filters are cut into that many runs, and each run of filters sees one run of
    channels. The kernel's third axis is then the channels of one group: 1 for a depthwise convolution.
    """
    x, kernel = as_term(x), as_term(kernel)
    if not isinstance(groups, numbers.Integral) or groups < 1:
        raise ShapeError(f"conv2d needs a positive number of groups, but got {groups!r}")
    groups = int(groups)
    if x.ndim != 4 or kernel.ndim != 4 or x.shape[3] != kernel.shape[2] * groups:
        raise ShapeError(
            f"conv2d needs an NHWC image and an HWCF kernel, but got {x.type} and {kernel.type}",
            hint=f"with {groups} groups, the image has {groups} times the kernel's channels" if groups > 1 else None,
        )
    *taps, channels, filters = kernel.shape
    if filters % groups != 0:
        raise ShapeError(f"conv2d cannot cut the {filters} filters of {kernel.type} into {groups} equal groups")
    steps = _pair("conv2d", "stride", stride), _pair("conv2d", "dilation", dilation)
    slide = _Slide(taps, *steps, _padding("conv2d", padding))
    x = slide.padded(x, 0)
    if any(isinstance(length, int) and length < 0 for length in slide.places(x)):
        raise ShapeError(f"the kernel {kernel.type} is larger than the padded image {x.type}")
    pixels = [x.shape[0], *slide.places(x)]
    if groups == 1:
        n, h, w, f, r, s, c = projection(range(7))
        maps = [(n, *slide.reads((h, w), (r, s)), c), (r, s, c, f), (n, h, w, f)]
        return contraction(maps, x, kernel, [*pixels, filters], dtype)
    if channels == 1 and filters == groups:
        n, h, w, c, r, s = projection(range(6))
        maps = [(n, *slide.reads((h, w), (r, s)), c), (r, s, c), (n, h, w, c)]
        return contraction(maps, x, reshape(kernel, *taps, groups), [*pixels, groups], dtype)
    n, h, w, g, f, r, s, c = projection(range(8))
    maps = [(n, *slide.reads((h, w), (r, s)), g, c), (r, s, c, g, f), (n, h, w, g, f)]
    x, kernel = _in_groups(x, groups), _in_groups(kernel, groups)
    by_group = contraction(maps, x, kernel, [*pixels, *kernel.shape[3:]], dtype)
    return shapes.collapse(by_group, [[0], [1], [2], [3, 4]])


def _in_groups(x: Term, groups: int) -> Term:
    return checked(shapes.expand(x, [[0], [1], [2], [3, 4]], [*x.shape[:3], groups, x.shape[3] // groups]))


def _pool_slide(op: str, x: Term, window: Pair, stride: Pair | None, padding: Margins) -> _Slide:
    if x.kind != "tensor" or x.ndim != 4:
        raise ShapeError(f"{op} needs an NHWC image, but got {x.type}")
    taps, pairs = _pair(op, "window size", window), _padding(op, padding)
    for length, count, pair in zip(x.shape[1:3], taps, pairs):
        if any(isinstance(amount, int) and 2 * amount > count for amount in pair):
            raise ShapeError(f"{op} may pad by at most half of its window {window!r}, but got {padding!r}")
        if isinstance(padded := length + sum(pair), int) and padded < count:
            raise ShapeError(f"{op}'s window {window!r} is larger than {x.type} with a padding of {padding!r}")
    return _Slide(taps, taps if stride is None else _pair(op, "stride", stride), (1, 1), pairs)


def _pooled(x: Term, slide: _Slide, combine: Callable[[Term, Term], Term], neutral: float, dtype: str) -> Term:
    """As linalg's pooling ops, whose second operand only gives the window's loops their sizes."""
    x = slide.padded(x, neutral)
    n, h, w, c, r, s = projection(range(6))
    maps = maps_of([(n, *slide.reads((h, w), (r, s)), c), (r, s), (n, h, w, c)])
    window = leaves.empty(Shaped("tensor", tuple(slide.taps), x.dtype))
    start = full([x.shape[0], *slide.places(x), x.shape[3]], neutral, dtype)
    return structured(maps, lambda item, _, so_far: combine(so_far, convert(item, dtype)), [x, window, start])


def max_pool2d(x: Term | NDArray, window: Pair, stride: Pair | None = None, padding: Margins = 0) -> Term:
    """The greatest element in each window of an NHWC image. A NaN wins, and the padding never does."""
    x = as_term(x)
    return _pooled(x, _pool_slide("max_pool2d", x, window, stride, padding), maximum, limits(x.dtype)[0], x.dtype)


def avg_pool2d(x: Term | NDArray, window: Pair, stride: Pair | None = None, padding: Margins = 0) -> Term:
    """The mean of each window of an NHWC image, in which the padding counts as zeros. 16-bit floats add up in f32."""
    x = as_term(x)
    slide, dtype = _pool_slide("avg_pool2d", x, window, stride, padding), x.dtype
    if dtype not in FLOAT_BITS:
        raise not_defined("avg_pool2d", dtype)
    totals = _pooled(x, slide, Term.__add__, 0, "f32" if dtype in HALF_FLOATS else dtype)
    return elementwise(lambda total: convert(total / math.prod(slide.taps), dtype), totals)
