"""Reshapes, transposes, slices and joins.

Where two symbolic sizes have to be equal and are spelled differently, these functions promise that they are.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from eqsat_tensor.builders.creation import arange, full
from eqsat_tensor.builders.gathering import take
from eqsat_tensor.builders.indexing import extract_slice, subscript
from eqsat_tensor.builders.pointwise import with_unit_axes
from eqsat_tensor.builders.reshaping import broadcast_to, transpose
from eqsat_tensor.builders.sizes import as_axis, checked
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.polynomials import product, quotient
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import shapes
from eqsat_tensor.ops.body import element
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.structured import STRUCTURED

_FAR = 2**31 - 1  # frameworks write "to the end" as the greatest integer of 32 or 64 bits


def as_tensor(x: Term) -> Term:
    """A scalar as a tensor without axes."""
    return full([], x) if x.kind == "scalar" else x


def with_size(x: Term, axis: int, size: Size) -> list[Size]:
    """The shape of `x`, with another size on one axis."""
    return [*x.shape[:axis], size, *x.shape[axis + 1 :]]


def along(x: Term, axis: int, rank: int) -> Term:
    """`x` with unit axes around it, so that it broadcasts from `axis` on against a tensor of this rank."""
    return with_unit_axes(x, [axis <= number < axis + x.ndim for number in range(rank)])


def unpermuted(x: Term) -> tuple[Term, list[int]]:
    """What `x` is a transpose of, and the order of its axes. For any other term, the term itself."""
    if x.op is STRUCTURED and len(x.args) == 2 and x.args[0].ndim == x.ndim and x.args[1].op is EMPTY:
        maps = x.attrs.maps
        if maps.projections and maps.rank == x.ndim and x.attrs.body.results == (element(0, x.dtype),):
            order = [maps.dims[0].index(loop) for loop in maps.dims[1]]
            if x.args[0].kind == "tensor" and tuple(x.args[0].shape[axis] for axis in order) == x.shape:
                return x.args[0], order
    return x, list(range(x.ndim))


def permute(x: Term, order: Sequence[int]) -> Term:
    """As `transpose`. Two in a row become one, or none."""
    source, first = unpermuted(x)
    return transpose(source, [first[as_axis(axis, x)] for axis in order]) if order or x.ndim else x


def inverse(order: Sequence[int]) -> list[int]:
    """The order that undoes this one."""
    return sorted(range(len(order)), key=order.__getitem__)


def move_axis(x: Term, source: int, destination: int) -> Term:
    order = [axis for axis in range(x.ndim) if axis != as_axis(source, x)]
    order.insert(as_axis(destination, x), as_axis(source, x))
    return permute(x, order)


def _resolved(x: Term, shape: Sequence[Size]) -> list[Size]:
    target, count = list(shape), product(x.shape)
    if target.count(-1) == 1 and (known := product(size for size in target if size != -1)) != 0:
        target[target.index(-1)] = quotient(count, known)
    if any((size < 0) is True for size in target) or (product(target) == count) is False:
        raise ShapeError(f"{x.type} cannot be reshaped to {list(shape)}")
    return target


def _common_cuts(source: Sequence[Size], target: Sequence[Size]) -> list[tuple[int, int]]:
    """The places before which both shapes hold as many elements. Unit axes stay with the axis before them."""
    cuts = [(0, 0)]
    places = {product(target[:b]): b for b in range(1, len(target)) if target[b] != 1}
    for a in range(1, len(source)):
        b = places.get(product(source[:a]), 0)
        if source[a] != 1 and b > cuts[-1][1]:
            cuts.append((a, b))
    return [*cuts, (len(source), len(target))]


def reshape(x: Term, shape: Sequence[Size]) -> Term:
    """One size may be -1. The result has the sizes as they are given. Two reshapes in a row become one."""
    x = as_tensor(x)
    target = _resolved(x, shape)
    if 0 in target:
        return full(target, 0, x.dtype)
    while x.op in (shapes.EXPAND, shapes.COLLAPSE, shapes.CAST) and x.shape != tuple(target):
        if product(x.args[0].shape) != product(x.shape):
            break
        x = x.args[0]
    if x.shape == tuple(target):
        return x
    if not x.ndim or not target:
        return shapes.expand(x, [], target) if target else shapes.collapse(x, [])
    cuts = _common_cuts(x.shape, target)
    spans = list(itertools.pairwise(cuts))
    merged = shapes.collapse(x, [range(start[0], stop[0]) for start, stop in spans])
    return shapes.cast(checked(shapes.expand(merged, [range(a[1], b[1]) for a, b in spans], target)), target)


def agreed(*operands: Term) -> list[Term]:
    """The operands, with one spelling for the sizes that broadcasting pairs up. Only a static 1 is stretched."""
    common: dict[int, Size] = {}
    for operand in operands:
        for axis, size in enumerate(operand.shape, -operand.ndim):
            if size != 1 and (axis not in common or len(ix.leaves(size)) < len(ix.leaves(common[axis]))):
                common[axis] = size

    def respelled(x: Term) -> Term:
        shape = [size if isinstance(size, int) else common[axis] for axis, size in enumerate(x.shape, -x.ndim)]
        return shapes.cast(x, shape) if shape else x

    return [respelled(operand) for operand in operands]


def fitted(x: Term, shape: Sequence[Size]) -> Term:
    """`x` with the sizes of a shape that it broadcasts to, except on its unit axes."""
    if not 0 < x.ndim <= len(shape):
        return x
    return shapes.cast(x, [1 if own == 1 else size for own, size in zip(x.shape, shape[len(shape) - x.ndim :])])


def expand(x: Term, shape: Sequence[Size]) -> Term:
    """As `broadcast_to`."""
    x = fitted(x, shape)
    if [size for size in shape if size != 1] == [size for size in x.shape if size != 1] and x.ndim <= len(shape):
        return reshape(x, shape)
    return broadcast_to(x, shape)


def concatenate(parts: Sequence[Term], axis: int) -> Term:
    axis = as_axis(axis, parts[0])
    filled = [part for part in parts if part.ndim != parts[0].ndim or part.shape[axis] != 0] or parts[:1]
    return filled[0] if len(filled) == 1 else shapes.concat(filled, axis)


def stack(parts: Sequence[Term]) -> Term:
    """Along a new first axis."""
    return concatenate([along(part, 1, part.ndim + 1) for part in parts], 0)


def tile(x: Term, repeats: Sequence[Size]) -> Term:
    """`x` laid end to end along each axis, as often as `repeats` says."""
    if len(repeats) != x.ndim:
        raise ShapeError(f"{x.type} needs {x.ndim} counts of repeats, but got {list(repeats)}")
    apart = reshape(x, [size for own in x.shape for size in (1, own)])
    copies = expand(apart, [size for pair in zip(repeats, x.shape) for size in pair])
    return reshape(copies, [product(pair) for pair in zip(repeats, x.shape)])


def repeat(x: Term, count: Size, axis: int) -> Term:
    """Each slice along the axis, `count` times in a row."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = expand(reshape(x, [*before, 1, *after]), [*before, count, *after])
    return reshape(copies, with_size(x, axis, product([x.shape[axis], count])))


def flip(x: Term, axis: int) -> Term:
    axis = as_axis(axis, x)
    length = x.shape[axis]
    if isinstance(length, int):
        return x if length < 2 else subscript(x, (*[slice(None)] * axis, slice(None, None, -1)))
    return take(x, arange(length - 1, -1, -1), axis)


def narrow(x: Term, axis: int, start: Size, count: Size, step: Size = 1) -> Term:
    """`count` slices along one axis, which must all exist."""
    axis = as_axis(axis, x)
    offsets = [start if number == axis else 0 for number in range(x.ndim)]
    strides = [step if number == axis else 1 for number in range(x.ndim)]
    return extract_slice(x, offsets, with_size(x, axis, count), strides)


def select(x: Term, axis: int, at: Size) -> Term:
    """One slice, without the axis. A negative place counts from the end."""
    axis = as_axis(axis, x)
    offsets = [from_end(at, x.shape[axis]) if number == axis else 0 for number in range(x.ndim)]
    return extract_slice(x, offsets, with_size(x, axis, 1), drop=[axis])


def from_end(at: Size, length: Size) -> Size:
    return ix.select(at < 0, at + length, at)


def _clamped(bound: Size, length: Size, low: Size, high: Size) -> Size:
    if isinstance(bound, int) and abs(bound) >= _FAR and not isinstance(length, int):
        return high if bound > 0 else low
    return ix.minimum(ix.maximum(from_end(bound, length), low), high)


def slice_span(length: Size, start: Size | None, stop: Size | None, step: int = 1) -> tuple[Size, Size]:
    """The first place that a Python slice takes, and how many it takes."""
    if step == 0:
        raise ShapeError("a slice's step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)
    first = (low if step > 0 else high) if start is None else _clamped(start, length, low, high)
    last = (high if step > 0 else low) if stop is None else _clamped(stop, length, low, high)
    return first, ix.maximum(0, ix.ceildiv(last - first if step > 0 else first - last, abs(step)))


def slice_axis(x: Term, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Term:
    """Python's `start:stop:step` along one axis. Symbolic bounds count from the end and clamp as numbers do."""
    axis = as_axis(axis, x)
    first, count = slice_span(x.shape[axis], start, stop, step)
    if count == 0:
        return full(with_size(x, axis, 0), 0, x.dtype)
    if step > 0:
        return narrow(x, axis, first, count, 1 if count == 1 else step)
    return flip(narrow(x, axis, first + (count - 1) * step, count, 1 if count == 1 else -step), axis)
