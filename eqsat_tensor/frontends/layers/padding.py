"""Padding with a constant, or with a tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders import reshaping
from eqsat_tensor.builders.creation import arange
from eqsat_tensor.builders.gathering import take
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.frontends.layers.shaping import narrow
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term

Widths: TypeAlias = Sequence[tuple[Size, Size]]  # before and after, for each axis
MODES = ("constant", "edge", "reflect", "wrap")


def folded(places: Term, length: Size, mode: str) -> Term:
    """Places outside an axis, led back into it."""
    if mode == "edge":
        return pw.elementwise(lambda at, last: pw.minimum(pw.maximum(at, 0), last), *pw.as_terms(places, length - 1))
    if mode == "wrap":
        return places % length
    last = length - 1
    return last - pw.abs(places % ix.maximum(2 * last, 1) - last)


def pad(x: Term, widths: Widths, mode: str = "constant", value: pw.TermLike = 0) -> Term:
    """A negative width crops. `mode` is one of `MODES`, as in NumPy. A `value` that is a term has no axes."""
    if mode not in MODES or len(widths) != x.ndim:
        raise ShapeError(f"{x.type} cannot be padded by {list(widths)} in the mode {mode!r}")
    if mode != "constant":
        for axis, (before, after) in enumerate(widths):
            if before != 0 or after != 0:
                x = take(x, folded(arange(-before, x.shape[axis] + after), x.shape[axis], mode), axis)
        return x
    shape = [before + size + after for size, (before, after) in zip(x.shape, widths)]
    grown = [(ix.maximum(before, 0), ix.maximum(after, 0)) for before, after in widths]
    if any(pair != (0, 0) for pair in grown):
        x = reshaping.pad(x, grown, value[()] if isinstance(value, Term) and value.kind == "tensor" else value)
    for axis, (before, _) in enumerate(widths):
        x = narrow(x, axis, ix.maximum(-before, 0), shape[axis])
    return x
