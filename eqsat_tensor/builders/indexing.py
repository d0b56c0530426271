"""Subscripts, slices and single elements."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

from eqsat_tensor.builders import gathering
from eqsat_tensor.builders.pointwise import TermLike, as_term, with_unit_axes
from eqsat_tensor.builders.sizes import SizesLike, as_size, as_sizes, checked
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.term import Term, expect
from eqsat_tensor.ops import leaves, slices
from eqsat_tensor.ops.structured import maps_of, projection, structured


def _bound(bound: object, length: Size, default: Size) -> Size:
    """Constant bounds clamp as Python's do; symbolic ones do not."""
    value = default if bound is None else as_size(bound)
    if bound is None or not isinstance(value, int):
        return value
    return ix.maximum(0, length + value) if value < 0 else ix.minimum(value, length)


def _covered(item: slice, length: Size) -> Size:
    """The distance between constant bounds, spelled alike for slices that cut off as much, such as 1: and :-1."""
    first, last = as_size(item.start or 0), length if item.stop is None else as_size(item.stop)
    if isinstance(first, int) and first < 0:
        rest = _bound(item.stop, length, length) - _bound(first, length, 0)
        return rest if item.stop is None else ix.maximum(0, rest)
    if item.stop is not None and isinstance(last, int):
        last = length + last if last < 0 else ix.minimum(last, length)
    return last if first == 0 and item.stop is None else ix.maximum(0, last - first)


def _reversed(x: Term, axis: int) -> Term:
    length = x.shape[axis]
    if not isinstance(length, int):
        raise ShapeError(f"axis {axis} of {x.type} can be reversed only if its size is static")
    same = projection(range(x.ndim))
    flipped = [length - 1 - loop if number == axis else loop for number, loop in enumerate(same)]
    return structured(maps_of([flipped, same]), lambda item, _: item, [x, leaves.empty(x.type)])


def _advanced(x: Term, keys: list[Any], dots: int, spare: int) -> Term:
    """The slices are taken first. The indices' shape goes in their place if they stand together, and else in front."""
    expect(x, "tensor", "what is indexed by a tensor")
    places = [n for n, item in enumerate(keys) if not (item is None or item is ... or isinstance(item, slice))]
    together = places[-1] - places[0] < len(places)
    keys = [*keys[:dots], *[slice(None)] * spare, *keys[dots + 1 :]]
    basic = [slice(None) if gathering.is_index_array(item) else item for item in keys]
    indices, axis, first = {}, 0, None
    for item in keys:
        if item is None or isinstance(item, slice):
            axis += 1
            continue
        first = axis if first is None else first
        if gathering.is_index_array(item):
            indices[axis], axis = item, axis + 1
    sliced = subscript(x, tuple(basic))
    terms = {axis: gathering.as_indices(item, sliced, axis) for axis, item in indices.items()}
    return gathering.gather(sliced, terms, (first or 0) * together)


def subscript(x: Term, key: Any) -> Term:
    """NumPy's indexing. An integer on every axis gives a scalar."""
    expect(x, "tensor vector", "what is indexed")
    keys = list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - builtins.sum(item is not None and item is not ... for item in keys)
    dots = [number for number, item in enumerate(keys) if item is ...] or [len(keys)]
    if spare < 0 or len(dots) > 1:
        raise ShapeError(f"too many indices for {x.type}")
    if any(map(gathering.is_index_array, keys)):
        return _advanced(x, keys, dots[0], spare)
    keys[dots[0] : dots[0] + 1] = [slice(None)] * spare
    spans: list[tuple[Size, Size, Size]] = []
    for axis, item in enumerate(item for item in keys if item is not None):
        length = x.shape[axis]
        if not isinstance(item, slice):
            at = as_size(item)
            spans.append((at + length if isinstance(at, int) and at < 0 else at, 1, 1))
            continue
        step = 1 if item.step is None else as_size(item.step)
        if step == 0:
            raise ShapeError("a slice's step cannot be zero")
        if isinstance(step, int) and step < 0:
            x, picked = _reversed(x, axis), range(int(length))[item]  # type: ignore[arg-type]
            spans.append((length - 1 - picked.start if picked else 0, len(picked), -step))
            continue
        clamps = not any(isinstance(bound, Index | Term | str) for bound in (item.start, item.stop))
        if clamps:
            start, stop = _bound(item.start, length, 0), _bound(item.stop, length, length)
        else:
            start, stop = (as_size(d if b is None else b) for b, d in ((item.start, 0), (item.stop, length)))
            start, stop = (b + length if isinstance(b, int) and b < 0 else b for b in (start, stop))
        covered = _covered(item, length) if clamps else stop - start
        spans.append((start, covered if step == 1 else ix.ceildiv(covered, step), step))
    offsets, sizes, strides = zip(*spans) if spans else ((), (), ())
    dropped = [axis for axis, item in enumerate(i for i in keys if i is not None) if not isinstance(item, slice)]
    if len(dropped) == len(keys):
        return checked(slices.extract(x, offsets))
    if dropped or sizes != x.shape or any(at != 0 for at in offsets) or any(step != 1 for step in strides):
        x = checked(slices.extract_slice(x, slices.window(offsets, sizes, strides, dropped)))
    return with_unit_axes(x, [item is not None for item in keys if item is None or isinstance(item, slice)])


def _window(offsets: SizesLike, sizes: SizesLike, strides: SizesLike | None, drop: Sequence[int]) -> slices.Window:
    return slices.window(as_sizes(offsets), as_sizes(sizes), None if strides is None else as_sizes(strides), drop)


def extract_slice(
    x: Term, offsets: SizesLike, sizes: SizesLike, strides: SizesLike | None = None, drop: Sequence[int] = ()
) -> Term:
    """A window that must be in bounds. `drop` lists axes of size 1 to leave out."""
    return checked(slices.extract_slice(x, _window(offsets, sizes, strides, drop)))


def insert_slice(
    part: Term, whole: Term, offsets: SizesLike, strides: SizesLike | None = None, drop: Sequence[int] = ()
) -> Term:
    """`whole` with `part` written at `offsets`. `drop` lists the axes of `whole` that `part` lacks."""
    if part.ndim + len(drop) != whole.ndim:
        raise ShapeError(f"{part.type} needs {whole.ndim - part.ndim} axes in `drop` to go into {whole.type}")
    own = iter(part.shape)
    sizes = [1 if axis in drop else next(own, 1) for axis in range(whole.ndim)]
    return checked(slices.insert_slice(part, whole, _window(offsets, sizes, strides, drop)))


def extract_element(x: Term, indices: SizesLike) -> Term:
    return checked(slices.extract(x, as_sizes(indices)))


def insert_element(value: TermLike, x: Term, indices: SizesLike) -> Term:
    return checked(slices.insert(as_term(value, x.dtype), x, as_sizes(indices)))
