"""Tensors laid out in tiles: MLIR's `pack` and `unpack`. They mean what they decompose into."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.term import Op, Promise, Term, expect, make, same_shape
from eqsat_tensor.ir.types import Scalar, Shaped, may_equal
from eqsat_tensor.ops.shapes import Groups, collapse, expand, permute, product
from eqsat_tensor.ops.slices import copied_bytes, extract_slice, pad, window


class Packing(NamedTuple):
    """MLIR's `inner_dims_pos`, `inner_tiles` and `outer_dims_perm` (always written out), and the result's shape."""

    axes: tuple[int, ...]
    tiles: tuple[Size, ...]
    order: tuple[int, ...]
    shape: tuple[Size, ...]

    def packed_shape(self, plain: Sequence[Size]) -> tuple[Size, ...]:
        tiles = dict(zip(self.axes, self.tiles))
        return (*(ix.ceildiv(plain[axis], tiles.get(axis, 1)) for axis in self.order), *self.tiles)

    def interleaved(self) -> tuple[list[int], Groups]:
        """The packed axes in the order in which they merge into the plain ones, and the groups that merge."""
        merged: list[int] = []
        groups = []
        for axis in range(len(self.order)):
            members = [self.order.index(axis)]
            if axis in self.axes:
                members.append(len(self.order) + self.axes.index(axis))
            groups.append(tuple(range(len(merged), len(merged) + len(members))))
            merged += members
        return merged, tuple(groups)


def _packing_sides(name: str, attrs: Packing, source: Term) -> tuple[tuple[Size, ...], tuple[Size, ...]]:
    plain, packed = (source.shape, attrs.shape) if name == "pack" else (attrs.shape, source.shape)
    valid = sorted(attrs.order) == list(range(len(plain))) and set(attrs.axes) <= set(attrs.order)
    if not valid or not len(set(attrs.axes)) == len(attrs.axes) == len(attrs.tiles):
        raise ShapeError(f"the tiled axes {attrs.axes} and the order {attrs.order} do not fit {len(plain)} axes")
    return attrs.packed_shape(plain), packed


def decompose(term: Term) -> Term:
    """What a pack or an unpack means: pad, expand and transpose, or transpose, collapse and slice."""
    attrs, source = term.attrs, term.args[0]
    merged, groups = attrs.interleaved()
    zeros = [0] * len(groups)
    with inside(term.scope):
        if term.op is UNPACK:
            whole = collapse(permute(source, merged), groups)
            return whole if whole.shape == attrs.shape else extract_slice(whole, window(zeros, attrs.shape))
        split = [attrs.shape[axis] for axis in merged]
        high = [product(split[axis] for axis in group) - size for group, size in zip(groups, source.shape)]
        if len(term.args) == 2 and high != zeros:
            source = pad(source, zeros, high, term.args[1])
        return permute(expand(source, groups, split), [merged.index(axis) for axis in range(len(merged))])


def _packing(name: str) -> Op[Packing]:
    def infer(attrs: Packing, source: Term, filler: Term | None = None) -> Shaped:
        type_ = expect(source, "tensor", f"what is {name}ed")
        if not may_equal(*_packing_sides(name, attrs, source)):
            raise ShapeError(f"{type_} does not {name} to the shape {list(attrs.shape)} with tiles {list(attrs.tiles)}")
        if filler is not None and filler.type != Scalar(type_.dtype):
            raise ShapeError(f"{type_} cannot be padded with {filler.type}")
        return Shaped("tensor", attrs.shape, type_.dtype)

    def promises(term: Term[Packing]) -> Iterator[Promise]:
        attrs, source = term.attrs, term.args[0]
        yield from ((tile >= 1, "a tile is empty") for tile in attrs.tiles)
        yield from ((size >= 0, "a size is negative") for size in attrs.shape)
        yield from same_shape(*_packing_sides(name, attrs, source), "the packed shape does not match the plain one")
        if name == "pack" and len(term.args) == 1:
            for axis, tile in zip(attrs.axes, attrs.tiles):
                yield source.shape[axis] % tile == 0, "a partial tile needs a padding value"

    return Op(name, infer=infer, promises=promises, expansion=decompose, bytes_moved=copied_bytes)


PACK, UNPACK = _packing("pack"), _packing("unpack")


def pack(
    source: Term,
    axes: Sequence[int],
    tiles: Sequence[Size],
    order: Sequence[int] | None = None,
    filler: Term | None = None,
) -> Term:
    attrs = Packing(tuple(axes), tuple(tiles), tuple(order or range(source.ndim)), ())
    attrs = attrs._replace(shape=_packing_sides("pack", attrs, source)[0])
    return make(PACK, (source,) if filler is None else (source, filler), attrs)


def unpack(
    source: Term, axes: Sequence[int], tiles: Sequence[Size], shape: Sequence[Size], order: Sequence[int] | None = None
) -> Term:
    return make(UNPACK, (source,), Packing(tuple(axes), tuple(tiles), tuple(order or range(len(shape))), tuple(shape)))
