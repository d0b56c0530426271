"""Ops that change a shape and keep the elements: cast, expand, collapse and concat."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Op, Promise, Term, expect, make, same_shape
from eqsat_tensor.ir.types import Shaped, may_equal
from eqsat_tensor.ir.values import moved
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.slices import copied_bytes
from eqsat_tensor.ops.structured import maps_of, projection, structured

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


def _encode_cast(region: LogicRegion, term: Term, source: Tensor) -> Denotation:
    return Tensor(region.sizes(term.shape), source.element)


CAST: Op[Cast] = Op(
    "cast",
    infer=_infer_cast,
    promises=lambda term: same_shape(term.args[0].shape, term.shape, "the cast value has another shape"),
    evaluate=lambda _, source: source,
    encode=_encode_cast,
    fold=lambda attrs, source: source if source.kind == "tensor" and source.shape == attrs.shape else None,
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


def _encode_expand(region: LogicRegion, term: Term[Regroup], source: Tensor) -> Denotation:
    shape, own = region.sizes(term.shape), ex.axes(term.ndim)
    point = []
    for group in term.attrs.groups:
        flat = ex.ZERO
        for axis in group:
            flat = flat if shape[axis] is ex.ONE else flat * shape[axis] + own[axis]
        point.append(flat)
    return Tensor(shape, source.at(point))


def _encode_collapse(region: LogicRegion, term: Term[Regroup], source: Tensor) -> Denotation:
    point = [ex.ZERO] * len(source.shape)
    for flat, group in zip(ex.axes(term.ndim), term.attrs.groups):
        real = [axis for axis in group if source.shape[axis] is not ex.ONE]
        for axis in reversed(real):
            size = source.shape[axis]
            point[axis], flat = flat if axis == real[0] else ex.remainder(flat, size), ex.divide(flat, size)
    return Tensor(region.sizes(term.shape), source.at(point))


def _regrouping(name: str, encode: Callable[..., Denotation]) -> Op[Regroup]:
    def infer(attrs: Regroup, source: Term) -> Shaped:
        type_ = expect(source, "tensor vector", "what is reshaped")
        if not may_equal(*_sides(name, attrs, source)):
            raise ShapeError(f"{type_} cannot {name} to the shape {list(attrs.shape)}")
        return Shaped(type_.kind, attrs.shape, type_.dtype)

    def promises(term: Term) -> Iterator[Promise]:
        yield from same_shape(*_sides(name, term.attrs, term.args[0]), "the reshape changes the number of elements")
        yield from ((size >= 0, "a size is negative") for size in term.shape)

    return Op(
        name,
        infer=infer,
        promises=promises,
        evaluate=lambda attrs, source: moved(lambda data: data.reshape(attrs.shape), source),
        encode=encode,
    )


EXPAND, COLLAPSE = _regrouping("expand", _encode_expand), _regrouping("collapse", _encode_collapse)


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


def encode_concat(region: LogicRegion, term: Term[Axis], *pieces: Tensor) -> Denotation:
    axis, point = term.attrs.axis, list(pieces[0].axes)
    others = [piece.shape[:axis] + piece.shape[axis + 1 :] for piece in pieces]
    region.demand("the parts differ in shape", ex.all_of(ex.all_same(others[0], shape) for shape in others))
    element = pieces[0].element
    for before, piece in itertools.pairwise(pieces):
        point[axis] -= before.shape[axis]
        element = ex.choose(point[axis] >= 0, piece.at(point), element)
    return Tensor(region.sizes(term.shape), element)


CONCAT: Op[Axis] = Op(
    "concat",
    infer=_infer_concat,
    promises=_concat_promises,
    evaluate=lambda attrs, *parts: moved(lambda *data: np.concatenate(data, attrs.axis), *parts),
    encode=encode_concat,
    bytes_moved=copied_bytes,
)


def concat(parts: Sequence[Term], axis: int) -> Term:
    return make(CONCAT, tuple(parts), Axis(axis))


def permute(source: Term, order: Sequence[int]) -> Term:
    """A transposed copy: axis `n` of the result is axis `order[n]` of the source."""
    result = empty(Shaped(source.kind, tuple(source.shape[axis] for axis in order), source.dtype))
    inverse = [list(order).index(axis) for axis in range(len(order))]
    return structured(maps_of([projection(inverse), projection(range(len(order)))]), lambda x, _: x, [source, result])
