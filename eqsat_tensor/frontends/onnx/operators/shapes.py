"""Operators that move elements by their positions alone."""

from __future__ import annotations

import itertools

from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.layers import padding, shaping
from eqsat_tensor.frontends.layers.shaping import permute, reshape
from eqsat_tensor.frontends.onnx.registry import choice, operator
from eqsat_tensor.frontends.onnx.values import Integers, axes_of, integers, scalar_of, sizes
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.polynomials import product, quotient
from eqsat_tensor.ir.term import Term


def _is_from_data(size: Size) -> bool:
    return any(atom.kind == "value" for atom in ix.leaves(size))


@operator("Reshape")
def reshape_(x: Term, shape: Term, *, allowzero: int = 0) -> Term:
    """A 0 copies the operand's size, and a -1 takes what is left. An expression of the sizes stands for itself."""
    target = sizes(shape)
    for axis, size in enumerate(target[: 0 if allowzero else x.ndim]):
        if size == 0 or _is_from_data(size):
            target[axis] = ix.select(size == 0, x.shape[axis], size)
    if any(_is_from_data(size) and (size >= 0) is not True for size in target):
        rest = quotient(product(x.shape), ix.maximum(1, product(ix.maximum(size, -size) for size in target)))
        target = [ix.select(size == -1, rest, size) for size in target]
    return reshape(x, target)


@operator("Flatten")
def flatten(x: Term, *, axis: int) -> Term:
    cut = axis if axis == x.ndim else as_axis(axis, x)
    return reshape(x, [product(x.shape[:cut]), product(x.shape[cut:])])


@operator("Squeeze")
def squeeze(x: Term, axes: Integers | None = None) -> Term:
    if axes is None and not all(isinstance(size, int) for size in x.shape):
        raise UnsupportedError(f"without axes, the rank of its result depends on the sizes of {x.type}")
    dropped = [axis for axis, size in enumerate(x.shape) if size == 1] if axes is None else axes_of(axes, x)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(x: Term, axes: Integers) -> Term:
    given = integers(axes, "axes")
    rank, own = x.ndim + len(given), iter(x.shape)
    added = {axis % rank for axis in given if -rank <= axis < rank}
    if len(added) < len(given):
        raise ParseError(f"the axes {given} cannot be added to {x.type}")
    return reshape(x, [1 if axis in added else next(own) for axis in range(rank)])


@operator("Transpose")
def transpose(x: Term, *, perm: list[int] | None = None) -> Term:
    return permute(x, range(x.ndim)[::-1] if perm is None else perm)


@operator("Concat")
def concat(*parts: Term, axis: int) -> Term:
    return shaping.concatenate(parts, axis)


@operator("Split")
def split(x: Term, split: Integers | None = None, *, axis: int, outputs: int, num_outputs: int = 0) -> tuple[Term, ...]:
    length = x.shape[as_axis(axis, x)]
    if split is None:
        share = ix.ceildiv(length, num_outputs or outputs)
        ends = [ix.minimum(share * number, length) for number in range(1, num_outputs or outputs)] + [length]
    else:
        ends = list(itertools.accumulate(sizes(split)))
    if len(ends) != outputs or (ends[-1] == length) is False:
        raise ParseError(f"axis {axis} of {x.type} cannot be split into {outputs} parts that end at {ends}")
    return tuple(shaping.narrow(x, axis, start, end - start) for start, end in zip([0, *ends], ends))


@operator("Slice")
def slice_(x: Term, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Term | None = None) -> Term:
    first, last = sizes(starts), sizes(ends)
    along = axes_of(range(len(first)) if axes is None else axes, x)
    paces = [1] * len(first) if steps is None else integers(steps, "steps")
    for axis, start, end, step in zip(along, first, last, paces, strict=True):
        if step < 0 and (start < -1) is not False:  # unlike Python, ONNX starts at 0 if the start lies before it
            start = ix.maximum(start, -x.shape[axis])
        x = shaping.slice_axis(x, axis, start, end, step)
    return x


def _stretched(own: Size, wanted: Size) -> Size:
    """Either may be 1. An expression of the sizes is taken not to be, and must then equal the other."""
    if own == 1 or wanted == 1:
        return own * wanted
    return ix.select(wanted == 1, own, wanted) if _is_from_data(wanted) else wanted


@operator("Expand")
def expand(x: Term, shape: Term) -> Term:
    wanted = sizes(shape)
    rank = max(x.ndim, len(wanted))
    own, wanted = ([*[1] * (rank - len(each)), *each] for each in (x.shape, wanted))
    return shaping.expand(x, list(map(_stretched, own, wanted)))


@operator("Tile")
def tile(x: Term, repeats: Term) -> Term:
    return shaping.tile(x, sizes(repeats))


@operator("Pad")
def pad(x: Term, pads: Integers, value: Term | float | None = None, axes: Term | None = None, *, mode: str) -> Term:
    amounts, along = sizes(pads), axes_of(range(x.ndim) if axes is None else axes, x)
    if len(amounts) != 2 * len(along):
        raise ParseError(f"it needs {2 * len(along)} pads, but has {len(amounts)}")
    pairs = dict(zip(along, zip(amounts, amounts[len(along) :])))
    filler = (0 if 0 in value.shape else scalar_of(value)) if isinstance(value, Term) else value or 0
    widths = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode != "constant":  # what is cut off is not repeated at the other end
        x = padding.pad(x, [(ix.minimum(before, 0), ix.minimum(after, 0)) for before, after in widths])
        widths = [(ix.maximum(before, 0), ix.maximum(after, 0)) for before, after in widths]
    return padding.pad(x, widths, mode, filler)


@operator("DepthToSpace")
def depth_to_space(x: Term, *, blocksize: int, mode: str = "DCR") -> Term:
    batch, depth, height, width = x.shape
    channels = quotient(depth, blocksize**2)
    layouts = {
        "DCR": ([blocksize, blocksize, channels], [0, 3, 4, 1, 5, 2]),
        "CRD": ([channels, blocksize, blocksize], [0, 1, 4, 2, 5, 3]),
    }
    parts, order = choice(layouts, mode, "mode")
    blocks = permute(reshape(x, [batch, *parts, height, width]), order)
    return reshape(blocks, [batch, channels, height * blocksize, width * blocksize])


@operator("SpaceToDepth")
def space_to_depth(x: Term, *, blocksize: int, mode: str = "DCR") -> Term:
    batch, channels, height, width = x.shape
    rows, columns = quotient(height, blocksize), quotient(width, blocksize)
    order = choice({"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}, mode, "mode")
    blocks = permute(reshape(x, [batch, channels, rows, blocksize, columns, blocksize]), order)
    return reshape(blocks, [batch, channels * blocksize**2, rows, columns])
