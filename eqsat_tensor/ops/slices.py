"""Windows into tensors and vectors: slices, single elements and padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Op, Promise, Sizing, Term, expect, make, same_shape
from eqsat_tensor.ir.types import Scalar, Shaped, Type, compatible, may_equal
from eqsat_tensor.ir.values import Array, NDArray, assigned, moved
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import Expr
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor, scalar


class Window(NamedTuple):
    """Strides are positive. `dropped` lists, in order, the axes of size 1 that the small side lacks."""

    offsets: tuple[Size, ...]
    sizes: tuple[Size, ...]
    strides: tuple[Size, ...]
    dropped: tuple[int, ...] = ()

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.sizes)) if axis not in self.dropped)

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(self.sizes[axis] for axis in self.kept) if self.dropped else self.sizes


def window(
    offsets: Sequence[Size], sizes: Sequence[Size], strides: Sequence[Size] | None = None, dropped: Sequence[int] = ()
) -> Window:
    return Window(tuple(offsets), tuple(sizes), tuple(strides or [1] * len(sizes)), tuple(sorted(dropped)))


def _infer_slice(attrs: Window, whole: Term) -> Shaped:
    type_ = expect(whole, "tensor vector", "what is sliced")
    if not len(attrs.offsets) == len(attrs.sizes) == len(attrs.strides) == len(type_.shape):
        raise ShapeError(f"a slice of {type_} needs {len(type_.shape)} offsets, sizes and strides")
    if any(not 0 <= axis < len(attrs.sizes) or attrs.sizes[axis] != 1 for axis in attrs.dropped):
        raise ShapeError(f"a slice can drop only axes of size 1, but has sizes {list(attrs.sizes)}")
    if any(isinstance(size, int) and size < 0 for size in attrs.sizes):
        raise ShapeError(f"a slice's sizes cannot be negative, but got {list(attrs.sizes)}")
    return Shaped(type_.kind, attrs.shape, type_.dtype)


def _window_promises(term: Term) -> Iterator[Promise]:
    for axis, (offset, size, stride, whole) in enumerate(zip(*term.attrs[:3], term.args[-1].shape)):
        yield (size >= 0) & (stride >= 1), f"axis {axis} of the slice has a negative size or a stride below 1"
        inside = (offset >= 0) & (offset + (size - 1) * stride < whole)
        yield (size == 0) | inside, f"the slice is out of bounds on axis {axis}"
    if len(term.args) == 2:
        yield from same_shape(
            term.args[0].shape, term.attrs.shape, "the inserted value does not have the slice's shape"
        )


def _where(attrs: Window) -> Any:
    spans = zip(attrs.offsets, attrs.sizes, attrs.strides)
    return (*(slice(at, at + size * stride, stride) if size else slice(0, 0) for at, size, stride in spans), ...)


def _infer_insert_slice(attrs: Window, part: Term, whole: Term) -> Type:
    expected = _infer_slice(attrs, whole)
    if not compatible(part.type, expected):
        raise ShapeError(f"the slice has type {expected}, but the inserted value has type {part.type}")
    return whole.type


def _fold_whole(attrs: Window, whole: Term) -> Term | None:
    same = whole.kind in ("tensor", "vector") and attrs.sizes == whole.shape
    return whole if same and attrs == window([0] * whole.ndim, whole.shape) else None


def _encode_extract_slice(region: LogicRegion, term: Term[Window], whole: Tensor) -> Denotation:
    where = term.attrs
    own = dict(zip(where.kept, ex.axes(term.ndim)))
    spans = zip(region.sizes(where.offsets), region.sizes(where.strides))
    point = [offset + own.get(axis, ex.ZERO) * stride for axis, (offset, stride) in enumerate(spans)]
    return Tensor(region.sizes(where.shape), whole.at(point))


def in_window(region: LogicRegion, where: Window, point: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """Whether a slice holds this point of the whole, and where."""
    conditions, inner = [], []
    for at, offset, size, stride in zip(point, *map(region.sizes, where[:3])):
        inner.append(ex.ZERO if size is ex.ONE else ex.divide(at - offset, stride))
        conditions += [ex.same(offset + inner[-1] * stride, at), ex.box(inner[-1:], [size])]
    return ex.all_of(conditions), [inner[axis] for axis in where.kept]


def _encode_insert_slice(region: LogicRegion, term: Term, part: Tensor, whole: Tensor) -> Denotation:
    inside, point = in_window(region, term.attrs, whole.axes)
    return Tensor(whole.shape, ex.choose(inside, part.at(point), whole.element))


def _inserted_bytes(term: Term, sizing: Sizing) -> int:
    return 2 * sizing.bytes(term.args[0]) if term.kind == "tensor" else 0


EXTRACT_SLICE: Op[Window] = Op(
    "extract_slice",
    infer=_infer_slice,
    promises=_window_promises,
    evaluate=lambda attrs, whole: moved(lambda data: data[_where(attrs)].reshape(attrs.shape), whole),
    encode=_encode_extract_slice,
    fold=_fold_whole,
)
INSERT_SLICE: Op[Window] = Op(
    "insert_slice",
    infer=_infer_insert_slice,
    promises=_window_promises,
    evaluate=lambda attrs, *both: moved(
        lambda part, whole: assigned(whole, _where(attrs), part.reshape(attrs.sizes)), *both
    ),
    encode=_encode_insert_slice,
    bytes_moved=_inserted_bytes,
)


def extract_slice(whole: Term, where: Window) -> Term:
    return make(EXTRACT_SLICE, (whole,), where)


def insert_slice(part: Term, whole: Term, where: Window) -> Term:
    return make(INSERT_SLICE, (part, whole), where)


class Point(NamedTuple):
    indices: tuple[Size, ...]


def element_type(attrs: Point, whole: Term, kinds: str = "tensor vector") -> Scalar:
    if len(expect(whole, kinds, "what is indexed").shape) != len(attrs.indices):
        raise ShapeError(f"{whole.type} needs {whole.ndim} indices, but got {len(attrs.indices)}")
    return Scalar(whole.dtype)


def point_promises(term: Term) -> Iterator[Promise]:
    for axis, (at, size) in enumerate(zip(term.attrs.indices, term.args[-1].shape)):
        yield (at >= 0) & (at < size), f"the index is out of bounds on axis {axis}"


def infer_insert(attrs: Point, value: Term, whole: Term, kinds: str = "tensor vector") -> Type:
    if value.type != element_type(attrs, whole, kinds):
        raise ShapeError(f"{whole.type} cannot hold an element of type {value.type}")
    return whole.type


def evaluate_extract(attrs: Point, whole: Array) -> Array:
    return moved(lambda data: data[attrs.indices], whole)


def evaluate_insert(attrs: Point, value: Array, whole: Array) -> Array:
    return moved(lambda item, data: assigned(data, attrs.indices, item), value, whole)


def _encode_extract(region: LogicRegion, term: Term, whole: Tensor) -> Denotation:
    return scalar(whole.at(region.sizes(term.attrs.indices)))


def _encode_insert(region: LogicRegion, term: Term, value: Tensor, whole: Tensor) -> Denotation:
    here = ex.all_same(whole.axes, region.sizes(term.attrs.indices))
    return Tensor(whole.shape, ex.choose(here, value.element, whole.element))


def one_element(term: Term, sizing: Sizing) -> int:
    """The bytes that an access to one element counts as moving, whatever its type."""
    return 4


EXTRACT: Op[Point] = Op(
    "extract",
    infer=element_type,
    promises=point_promises,
    evaluate=evaluate_extract,
    encode=_encode_extract,
    bytes_moved=one_element,
)
INSERT: Op[Point] = Op(
    "insert",
    infer=infer_insert,
    promises=point_promises,
    evaluate=evaluate_insert,
    encode=_encode_insert,
    bytes_moved=one_element,
)


def extract(whole: Term, indices: Sequence[Size]) -> Term:
    return make(EXTRACT, (whole,), Point(tuple(indices)))


def insert(value: Term, whole: Term, indices: Sequence[Size]) -> Term:
    return make(INSERT, (value, whole), Point(tuple(indices)))


class Padding(NamedTuple):
    """`nofold` asks for a real copy: no rule removes or absorbs such a pad."""

    low: tuple[Size, ...]
    high: tuple[Size, ...]
    nofold: bool = False


def _infer_pad(attrs: Padding, source: Term, filler: Term) -> Shaped:
    type_ = expect(source, "tensor", "what is padded")
    if not len(attrs.low) == len(attrs.high) == len(type_.shape):
        raise ShapeError(f"padding {type_} needs {len(type_.shape)} pairs of amounts, but got {len(attrs.low)}")
    shape = tuple(low + size + high for low, size, high in zip(attrs.low, type_.shape, attrs.high))
    fits = expect(filler, "scalar tensor", "a filler").dtype == type_.dtype
    if not fits or (filler.kind == "tensor" and not may_equal(filler.shape, shape)):
        raise ShapeError(f"{type_} cannot be padded with {filler.type}")
    return Shaped("tensor", shape, type_.dtype)


def _pad_promises(term: Term[Padding]) -> Iterator[Promise]:
    yield from ((amount >= 0, "a pad amount is negative") for amount in term.attrs.low + term.attrs.high)
    yield from same_shape(term.args[1].shape, term.shape, "the filler does not have the padded shape")


def _evaluate_pad(attrs: Padding, source: Array, filler: Array) -> Array:
    def place(data: NDArray, around: NDArray) -> NDArray:
        shape = [low + size + high for low, size, high in zip(attrs.low, data.shape, attrs.high)]
        return assigned(np.broadcast_to(around, shape), _where(window(attrs.low, data.shape)), data)

    return moved(place, source, filler)


def _encode_pad(region: LogicRegion, term: Term[Padding], source: Tensor, filler: Tensor) -> Denotation:
    point = [at - low for at, low in zip(source.axes, region.sizes(term.attrs.low))]
    return Tensor(region.sizes(term.shape), ex.choose(ex.box(point, source.shape), source.at(point), filler.element))


def copied_bytes(term: Term, sizing: Sizing) -> int:
    """What an op moves that reads all of its operands and writes all of its result."""
    return sizing.bytes(term) + sum(map(sizing.bytes, term.args))


PAD: Op[Padding] = Op(
    "pad",
    infer=_infer_pad,
    promises=_pad_promises,
    evaluate=_evaluate_pad,
    encode=_encode_pad,
    bytes_moved=copied_bytes,
)


def pad(source: Term, low: Sequence[Size], high: Sequence[Size], filler: Term, nofold: bool = False) -> Term:
    """`filler` is a scalar or, where it depends on the position, a tensor of the padded shape."""
    return make(PAD, (source, filler), Padding(tuple(low), tuple(high), nofold))
