"""Ops that change a shape and keep the elements: cast, expand, collapse, concat, pack and unpack."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.leaves import empty
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.slices import extract_slice, pad, window
from eqsat_tensor.ir.structured import maps_of, projection, structured
from eqsat_tensor.ir.term import Op, Promise, Term, expect, make, same_shape
from eqsat_tensor.ir.types import Scalar, Shaped, may_equal
from eqsat_tensor.ir.values import moved

Groups: TypeAlias = tuple[tuple[int, ...], ...]


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


class Cast(NamedTuple):
    shape: tuple[Size, ...]


def _infer_cast(attrs: Cast, source: Term) -> Shaped:
    if not may_equal(expect(source, "tensor", "what is cast").shape, attrs.shape):
        raise ShapeError(f"{source.type} cannot be cast to the shape {list(attrs.shape)}")
    return Shaped("tensor", attrs.shape, source.dtype)


CAST = Op(
    "cast",
    _infer_cast,
    lambda _, source: source,
    lambda term: same_shape(term.args[0].shape, term.shape, "the cast value has another shape"),
    lambda attrs, source: source if source.kind == "tensor" and source.shape == attrs.shape else None,
)


def cast(source: Term, shape: Sequence[Size]) -> Term:
    """A promise that `source` has this shape. Hiding a static size needs no term."""
    return make(CAST, (source,), Cast(tuple(shape)))


class Regroup(NamedTuple):
    """`groups` lists, for each axis of the low-rank side, its axes on the other. `shape` is the result's."""

    groups: Groups
    shape: tuple[Size, ...]


def _sides(term_op: str, attrs: Regroup, source: Term) -> tuple[tuple[Size, ...], tuple[Size, ...]]:
    """The low-rank shape as it is, and as the high-rank one implies."""
    low, high = (source.shape, attrs.shape) if term_op == "expand" else (attrs.shape, source.shape)
    if not attrs.groups:
        return (*low, *[1] * len(high)), high
    if [axis for group in attrs.groups for axis in group] != list(range(len(high))) or not all(attrs.groups):
        raise ShapeError(f"the groups {attrs.groups} must list the axes 0 to {len(high) - 1} in order")
    return low, tuple(product(high[axis] for axis in group) for group in attrs.groups)


def _regrouping(name: str) -> Op:
    def infer(attrs: Regroup, source: Term) -> Shaped:
        type_ = expect(source, "tensor vector", "what is reshaped")
        if not may_equal(*_sides(name, attrs, source)):
            raise ShapeError(f"{type_} cannot {name} to the shape {list(attrs.shape)}")
        return Shaped(type_.kind, attrs.shape, type_.dtype)

    def promises(term: Term) -> Iterator[Promise]:
        yield from same_shape(*_sides(name, term.attrs, term.args[0]), "the reshape changes the number of elements")
        yield from ((size >= 0, "a size is negative") for size in term.shape)

    return Op(name, infer, lambda attrs, source: moved(lambda data: data.reshape(attrs.shape), source), promises)


EXPAND, COLLAPSE = _regrouping("expand"), _regrouping("collapse")


def expand(source: Term, groups: Iterable[Iterable[int]], shape: Sequence[Size]) -> Term:
    if len(shape) == source.ndim and may_equal(source.shape, tuple(shape)):
        return source
    return make(EXPAND, (source,), Regroup(tuple(map(tuple, groups)), tuple(shape)))


def collapse(source: Term, groups: Iterable[Iterable[int]]) -> Term:
    listed = tuple(map(tuple, groups))
    if listed == tuple((axis,) for axis in range(source.ndim)):
        return source
    if any(not 0 <= axis < source.ndim for group in listed for axis in group):
        raise ShapeError(f"the groups {listed} name an axis that {source.type} lacks")
    shape = tuple(product(source.shape[axis] for axis in group) for group in listed)
    return make(COLLAPSE, (source,), Regroup(listed, shape))


class Axis(NamedTuple):
    axis: int


def _others(term: Term, axis: int) -> tuple[Size, ...]:
    return term.shape[:axis] + term.shape[axis + 1 :]


def _infer_concat(attrs: Axis, *parts: Term) -> Shaped:
    axis, first = attrs.axis, parts[0]
    for part in parts:
        if not 0 <= axis < len(expect(part, "tensor", "what is joined").shape):
            raise ShapeError(f"{part.type} has no axis {axis}")
        if part.dtype != first.dtype or not may_equal(_others(part, axis), _others(first, axis)):
            raise ShapeError(f"{first.type} and {part.type} cannot be joined along axis {axis}")
    total: Size = sum(part.shape[axis] for part in parts)
    return Shaped("tensor", (*first.shape[:axis], total, *first.shape[axis + 1 :]), first.dtype)


def _concat_promises(term: Term) -> Iterator[Promise]:
    for part in term.args[1:]:
        yield from same_shape(
            _others(part, term.attrs.axis), _others(term, term.attrs.axis), "the parts differ in shape"
        )


CONCAT = Op(
    "concat",
    _infer_concat,
    lambda attrs, *parts: moved(lambda *data: np.concatenate(data, attrs.axis), *parts),
    _concat_promises,
)


def concat(parts: Sequence[Term], axis: int) -> Term:
    return make(CONCAT, tuple(parts), Axis(axis))


def permute(source: Term, order: Sequence[int]) -> Term:
    """A transposed copy: axis `n` of the result is axis `order[n]` of the source."""
    result = empty(Shaped(source.kind, tuple(source.shape[axis] for axis in order), source.dtype))
    inverse = [list(order).index(axis) for axis in range(len(order))]
    return structured(maps_of([projection(inverse), projection(range(len(order)))]), lambda x, _: x, [source, result])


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


def _packing(name: str) -> Op:
    def infer(attrs: Packing, source: Term, filler: Term | None = None) -> Shaped:
        type_ = expect(source, "tensor", f"what is {name}ed")
        if not may_equal(*_packing_sides(name, attrs, source)):
            raise ShapeError(f"{type_} does not {name} to the shape {list(attrs.shape)} with tiles {list(attrs.tiles)}")
        if filler is not None and filler.type != Scalar(type_.dtype):
            raise ShapeError(f"{type_} cannot be padded with {filler.type}")
        return Shaped("tensor", attrs.shape, type_.dtype)

    def promises(term: Term) -> Iterator[Promise]:
        attrs, source = term.attrs, term.args[0]
        yield from ((tile >= 1, "a tile is empty") for tile in attrs.tiles)
        yield from ((size >= 0, "a size is negative") for size in attrs.shape)
        yield from same_shape(*_packing_sides(name, attrs, source), "the packed shape does not match the plain one")
        if name == "pack" and len(term.args) == 1:
            for axis, tile in zip(attrs.axes, attrs.tiles):
                yield source.shape[axis] % tile == 0, "a partial tile needs a padding value"

    return Op(name, infer, None, promises)


PACK, UNPACK = _packing("pack"), _packing("unpack")


def pack(
    source: Term, axes: Sequence[int], tiles: Sequence[Size], order: Any = None, filler: Term | None = None
) -> Term:
    attrs = Packing(tuple(axes), tuple(tiles), tuple(order or range(source.ndim)), ())
    attrs = attrs._replace(shape=_packing_sides("pack", attrs, source)[0])
    return make(PACK, (source,) if filler is None else (source, filler), attrs)


def unpack(source: Term, axes: Sequence[int], tiles: Sequence[Size], shape: Sequence[Size], order: Any = None) -> Term:
    return make(UNPACK, (source,), Packing(tuple(axes), tuple(tiles), tuple(order or range(len(shape))), tuple(shape)))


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
