"""Words: integers that hold several narrow elements side by side, the first in the lowest bits."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.term import Op, Term, expect, make
from eqsat_tensor.ir.types import BITS, Shaped
from eqsat_tensor.ops.leaves import empty, scalar
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.shapes import Axis
from eqsat_tensor.ops.slices import extract_slice, window
from eqsat_tensor.ops.structured import maps_of, projection, structured


def word_type(dtype: str, count: int) -> str:
    return f"i{BITS[dtype] * count}"


def _as(value: Term, dtype: str) -> Term:
    return value if value.dtype == dtype else arith("bitcast", value, option=dtype)


def field(word: Term, number: int, dtype: str) -> Term:
    """One of the elements in a scalar word."""
    shifted = arith("shrui", word, scalar(BITS[dtype] * number, word.dtype)) if number else word
    return _as(convert(shifted, word_type(dtype, 1)), dtype)


def joined(items: Sequence[Term], bits: int | None = None) -> Term:
    """The word of some scalars. With `bits`, it keeps only so many of each."""
    whole = BITS[items[0].dtype]
    bits = bits or whole
    dtype = f"i{bits * len(items)}"
    parts = [convert(_as(item, f"i{whole}"), dtype, signed=False) for item in items]
    parts = parts if bits == whole else [arith("andi", part, scalar(2**bits - 1, dtype)) for part in parts]
    moved = (arith("shli", part, scalar(bits * number, dtype)) for number, part in enumerate(parts) if number)
    return functools.reduce(functools.partial(arith, "ori"), moved, parts[0])


def items_along(source: Term, axis: int) -> list[Term]:
    """The slices of a short axis, each without that axis."""
    count, sizes = source.shape[axis], [*source.shape[:axis], 1, *source.shape[axis + 1 :]]
    assert isinstance(count, int)
    starts = ([at * (each == axis) for each in range(source.ndim)] for at in range(count))
    return [extract_slice(source, window(start, sizes, dropped=[axis])) for start in starts]


def words_of(parts: Sequence[Term], bits: int | None = None) -> Term:
    """Tensors of one type, joined element by element."""
    result = empty(parts[0].shaped._replace(dtype=f"i{(bits or BITS[parts[0].dtype]) * len(parts)}"))
    maps = maps_of([projection(range(result.ndim))] * (len(parts) + 1))
    return structured(maps, lambda *items: joined(items[:-1], bits), [*parts, result])


def _infer(attrs: Axis, source: Term) -> Shaped:
    shape = expect(source, "tensor", "what is read as words").shape
    count = shape[-1] if shape and attrs.axis == len(shape) - 1 else None
    if not isinstance(count, int) or BITS.get(source.dtype, 0) < 8 or word_type(source.dtype, count) not in BITS:
        raise ShapeError(f"the last axis of {source.type} does not fill a word")
    return Shaped("tensor", shape[:-1], word_type(source.dtype, count))


WORDS: Op[Axis] = Op("words", infer=_infer, expansion=lambda term: words_of(items_along(term.args[0], term.attrs.axis)))


def words(source: Term) -> Term:
    """The last axis as one word. Where its elements are adjacent in memory, that is a view."""
    return make(WORDS, (source,), Axis(source.ndim - 1))
