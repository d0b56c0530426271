"""The same elements in another shape or order: pads, transposes, reshapes, joins and packing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat_tensor.builders.pointwise import TermLike, as_term, elementwise
from eqsat_tensor.builders.sizes import SizesLike, as_axis, as_sizes, checked
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term, expect
from eqsat_tensor.ops import packing, shapes, slices


def pad(x: Term, widths: Any, value: TermLike = 0, nofold: bool = False) -> Term:
    """`widths` is one (low, high) pair for each axis, or one pair or amount for all."""
    pairs = widths if isinstance(widths, list | tuple) else [(widths, widths)]
    if pairs and not isinstance(pairs[0], list | tuple):
        pairs = [pairs]
    pairs = [as_sizes(pair) for pair in (list(pairs) * x.ndim if len(pairs) == 1 else pairs)]
    if any(len(pair) != 2 for pair in pairs):
        raise ShapeError(f"pad needs (low, high) pairs, but got {widths!r}")
    low, high = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return checked(slices.pad(x, low, high, as_term(value, x.dtype), nofold))


def transpose(x: Term, *axes: Any) -> Term:
    listed = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
    order = [as_axis(axis, x) for axis in listed] if listed else list(range(x.ndim))[::-1]
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"{list(listed)} is not an order of the axes of {x.type}")
    return x if order == sorted(order) else shapes.permute(x, order)


def _quotient(sizes: Sequence[Size], others: Sequence[Size]) -> Size:
    left, rest = list(sizes), []
    for other in others:
        if other in left:
            left.remove(other)
        else:
            rest.append(other)
    total, divisor = shapes.product(left), shapes.product(rest)
    return total // divisor if divisor != 0 else 0


def reshape(x: Term, *shape: SizesLike) -> Term:
    """As NumPy's, with one size allowed to be -1. It is a collapse, an expand, or one after the other."""
    target = list(as_sizes(shape[0] if len(shape) == 1 else shape))
    if -1 in target:
        at = target.index(-1)
        target[at] = _quotient(x.shape, target[:at] + target[at + 1 :])
    if any(isinstance(n, int) and n < 0 for n in target) or (
        isinstance(difference := shapes.product(x.shape) - shapes.product(target), int) and difference
    ):
        raise ShapeError(f"{x.type} cannot be reshaped to {target}")
    if not x.ndim or not target:
        return shapes.expand(x, [], target) if target else shapes.collapse(x, [])
    cuts = [(0, 0)]
    for a in range(1, x.ndim):
        for b in range(cuts[-1][1] + 1, len(target)):
            if 0 not in x.shape and shapes.product(x.shape[:a]) == shapes.product(target[:b]):
                cuts.append((a, b))
                break
    spans = list(zip(cuts, [*cuts[1:], (x.ndim, len(target))]))
    merged = shapes.collapse(x, [range(start[0], stop[0]) for start, stop in spans])
    return checked(shapes.expand(merged, [range(start[1], stop[1]) for start, stop in spans], target))


def along_axis(name: str, x: Term, axis: int | None) -> tuple[Term, int]:
    """The operand of a function that works along one axis, and that axis. As in NumPy, None flattens the operand."""
    expect(x, "tensor", f"the operand of {name}")
    return (reshape(x, [shapes.product(x.shape)]), 0) if axis is None else (x, as_axis(axis, x))


def concatenate(parts: Sequence[TermLike], axis: int = 0) -> Term:
    terms = [as_term(part) for part in parts]
    if not terms:
        raise ShapeError("concatenate needs at least one tensor")
    joined = shapes.concat(terms, as_axis(axis, terms[0]))
    if joined.promises:
        raise ShapeError(f"{' and '.join(str(term.type) for term in terms)} cannot be joined along axis {axis}")
    return joined


def broadcast_to(x: TermLike, shape: SizesLike) -> Term:
    term, target = as_term(x), as_sizes(shape)
    if term.ndim > len(target) or any(a != 1 and a != b for a, b in zip(term.shape[::-1], target[::-1])):
        raise ShapeError(f"{term.type} does not broadcast to {list(target)}")
    return elementwise(lambda item: item, term, shape=target)


def cast(x: Term, shape: SizesLike) -> Term:
    """A promise that `x` has this shape."""
    return shapes.cast(x, as_sizes(shape))


def expand_shape(x: Term, groups: Sequence[Sequence[int]], shape: SizesLike) -> Term:
    return checked(shapes.expand(x, groups, as_sizes(shape)))


def collapse_shape(x: Term, groups: Sequence[Sequence[int]]) -> Term:
    return shapes.collapse(x, groups)


def pack(
    x: Term, axes: Sequence[int], tiles: SizesLike, order: Sequence[int] | None = None, value: TermLike | None = None
) -> Term:
    """As `linalg.pack`. `value` fills partial tiles."""
    return checked(packing.pack(x, axes, as_sizes(tiles), order, None if value is None else as_term(value, x.dtype)))


def unpack(
    x: Term, axes: Sequence[int], tiles: SizesLike, shape: SizesLike, order: Sequence[int] | None = None
) -> Term:
    return checked(packing.unpack(x, axes, as_sizes(tiles), as_sizes(shape), order))
