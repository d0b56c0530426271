"""Resizing, one axis at a time: say where in the source each result lies, and then sample there."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.creation import arange
from eqsat_tensor.builders.gathering import take
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.frontends.layers.padding import folded
from eqsat_tensor.frontends.layers.shaping import along
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term

ROUNDINGS: dict[str, Callable[[Term], Term]] = {
    "floor": pw.floor,
    "ceil": pw.ceil,
    "round_prefer_floor": lambda at: pw.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: pw.floor(at + 0.5),
}


def source_places(length: Size, size: Size, alignment: str, scale: float | None = None) -> Term:
    """In f64, for `size` results from `length` elements. `scale` is their ratio, unless it is given.

    The alignments have ONNX's names. PyTorch uses `asymmetric` for nearest, and else `half_pixel` or `align_corners`.
    """
    at, old, new = arange(size, dtype="f64"), pw.as_term(length, "f64"), pw.as_term(size, "f64")

    def shrunk(places: Term) -> Term:
        return places * old / new if scale is None else places / scale

    if alignment == "asymmetric":
        return shrunk(at)
    if alignment == "align_corners":
        return at * (old - 1.0) / pw.as_term(ix.maximum(size - 1, 1), "f64")
    centred = shrunk(at + 0.5) - 0.5
    if alignment == "half_pixel":
        return centred
    if alignment == "pytorch_half_pixel":
        return pw.where(new > 1.0, centred, 0.0)
    if alignment == "half_pixel_symmetric":
        return centred + (old - shrunk(new)) / 2.0
    raise ShapeError(f"there is no alignment {alignment!r} for resizing")


def nearest(x: Term, axis: int, places: Term, rounding: str = "floor") -> Term:
    if rounding not in ROUNDINGS:
        raise ShapeError(f"the rounding must be one of {', '.join(ROUNDINGS)}, but got {rounding!r}")
    return take(x, folded(ROUNDINGS[rounding](places).astype("i64"), x.shape[axis], "edge"), axis)


def cubic_weight(distance: Term, a: float) -> Term:
    """Keys's kernel, whose slope at the distance 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a
    return pw.where(distance <= 1.0, near, pw.where(distance < 2.0, far, 0.0))


def interpolate(
    x: Term, axis: int, places: Term, cubic: float | None = None, stretch: float = 1.0, skip_outside: bool = False
) -> Term:
    """Linear, or cubic with that coefficient. To antialias, `stretch` the filter by the factor of shrinking.

    Taps outside the axis read its edge, or with `skip_outside` leave their weight to the others.
    """
    reach, length = math.ceil((1 if cubic is None else 2) * stretch), x.shape[axis]
    taps = [pw.floor(places) + offset for offset in range(1 - reach, reach + 1)]
    weights = []
    for tap in taps:
        distance = abs(tap - places) / stretch
        weight = pw.maximum(1.0 - distance, 0.0) if cubic is None else cubic_weight(distance, cubic)
        weights.append(pw.where((tap >= 0.0) & (tap < length), weight, 0.0) if skip_outside else weight)
    total = functools.reduce(pw.add, weights)
    working = "f64" if x.dtype == "f64" else "f32"
    terms = [
        take(x, folded(tap.astype("i64"), length, "edge"), axis).astype(working)
        * along((weight / total).astype(working), axis, x.ndim)
        for tap, weight in zip(taps, weights)
    ]
    return functools.reduce(pw.add, terms).astype(x.dtype)
