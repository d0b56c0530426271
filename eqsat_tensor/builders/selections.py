"""The places of the largest or the smallest elements along an axis."""

from __future__ import annotations

from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.pointwise import TermLike, as_term, with_unit_axes
from eqsat_tensor.builders.reshaping import along_axis
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, UNSIGNED_BITS
from eqsat_tensor.ops.body import neutral, position
from eqsat_tensor.ops.control import get
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.slices import extract
from eqsat_tensor.ops.structured import maps_of, projection, structured


def as_signed(item: Term, least_bits: int) -> Term:
    """A signed integer that is ordered as the integers or booleans of the scalar's type are."""
    bits = max(least_bits, BITS[item.dtype])
    wide = convert(item, f"i{bits}", signed=item.dtype != "i1")
    return arith("xori", wide, neutral("maxsi", wide.dtype)) if UNSIGNED_BITS.get(item.dtype) == bits else wide


def _first_best(x: Term, axis: int, largest: bool) -> Term:
    """One op keeps the best element so far and its place. The back ends know such a body as a selection."""
    is_float, order = x.dtype in FLOAT_BITS, "gt" if largest else "lt"

    def step(item: Term, best: Term, place: Term) -> list[Term]:
        key = item if is_float else as_signed(item, 8)
        if is_float:
            wins = arith("cmpf", key, best, option=f"u{order}") & arith("cmpf", best, best, option="ord")
        else:
            wins = arith("cmpi", key, best, option=f"s{order}")
        return [arith("select", wins, key, best), arith("select", wins, convert(position(axis), "i64"), place)]

    kept = [number for number in range(x.ndim) if number != axis]
    shape, dtype = [x.shape[number] for number in kept], x.dtype if is_float else f"i{max(8, BITS[x.dtype])}"
    worst = neutral(("max" if largest else "min") + ("imumf" if is_float else "si"), dtype)
    maps = maps_of([projection(range(x.ndim)), projection(kept), projection(kept)], outputs=2)
    return get(structured(maps, step, [x, full(shape, worst), full(shape, _first_place(x.shape[axis]))]), 1)


def _first_place(length: Size) -> Term:
    """Zero, read in a way that is undefined if the axis is empty."""
    least = ix.minimum(length, 1)
    return scalar(0, "i64") if least == 1 else extract(full([least], 0, "i64"), [0])


def _place_of_best(name: str, x: Term, axis: int | None, keepdims: bool) -> Term:
    rows, along = along_axis(name, x, axis)
    if rows.shape[along] == 0:
        raise ShapeError(f"{name} needs at least one element, but got {x.type}")
    place = _first_best(rows, along, name == "argmax")
    present = [axis is not None and number != along for number in range(x.ndim)]
    return with_unit_axes(place, present) if keepdims else place


def argmax(x: TermLike, axis: int | None = None, keepdims: bool = False) -> Term:
    """As NumPy's: the i64 index of the first NaN, or else of the first largest element."""
    return _place_of_best("argmax", as_term(x), axis, keepdims)


def argmin(x: TermLike, axis: int | None = None, keepdims: bool = False) -> Term:
    """As NumPy's: the i64 index of the first NaN, or else of the first smallest element."""
    return _place_of_best("argmin", as_term(x), axis, keepdims)
