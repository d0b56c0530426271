"""Tensors in memory. A view is a strided window of a buffer, and remembers the slices and reshapes that led to it."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from eqsat_tensor.codegen.llvm.arithmetic import element_of
from eqsat_tensor.codegen.llvm.builder import Builder, Register
from eqsat_tensor.codegen.llvm.indexes import Indexes
from eqsat_tensor.codegen.llvm.schedule import Ref
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.shapes import Groups
from eqsat_tensor.ops.slices import Window

Sizes: TypeAlias = tuple[Size, ...]


class Reshape(NamedTuple):
    """A step that keeps the elements and their order, and so is known by the shapes on its two sides."""

    before: Sizes
    after: Sizes


Path: TypeAlias = tuple[Window | Reshape, ...]


@dataclass(eq=False)
class Buffer:
    """Only the region that is its `owner` may write it. Buffers of unequal `storage` never share memory.

    A blank buffer is what `empty` gives: it has no memory of its own and nothing in it is worth copying.
    `holders` are the values that have been views of it.
    """

    storage: Hashable
    owner: Any = None
    blank: bool = False
    holders: list[tuple[Ref, View]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class View:
    """Strides count elements."""

    buffer: Buffer
    pointer: Register
    dtype: str
    shape: Sizes
    strides: Sizes
    path: Path = ()

    def is_same(self, other: View) -> bool:
        return self.buffer is other.buffer and self.path == other.path

    def overlaps(self, other: View) -> bool:
        return self.buffer is other.buffer and not disjoint(self.path, other.path)

    @property
    def is_contiguous(self) -> bool:
        return all(a == b or size == 1 for a, b, size in zip(self.strides, dense_strides(self.shape), self.shape))


def stored_as(dtype: str) -> str:
    return "i8" if dtype == "i1" else element_of(dtype)


def from_stored(builder: Builder, value: Register, dtype: str) -> Register:
    return builder.compare("ne", value, 0) if dtype == "i1" else value


def to_stored(builder: Builder, value: Register) -> Register:
    return builder.cast("zext", value, "i8") if value.element == "i1" else value


def dense_strides(shape: Sizes) -> Sizes:
    strides: list[Size] = [1]
    for size in shape[:0:-1]:
        strides.append(strides[-1] * size)
    return tuple(strides[::-1]) if shape else ()


def dense(buffer: Buffer, address: Register, dtype: str, shape: Sizes) -> View:
    return View(buffer, address, dtype, shape, dense_strides(shape))


def dot(point: Sequence[Size], strides: Sequence[Size]) -> Size:
    total: Size = 0
    for at, stride in zip(point, strides, strict=True):
        total = total + at * stride
    return total


def sliced_path(view: View, window: Window) -> Path:
    whole = window.sizes == view.shape and all(at == 0 for at in window.offsets) and not window.dropped
    return view.path if whole else (*view.path, window)


def disjoint(first: Path, second: Path) -> bool:
    """Whether two paths into one buffer plainly lead to no common element."""
    for a, b in zip(first, second):
        if a != b:
            return isinstance(a, Window) and isinstance(b, Window) and (_ends_before(a, b) or _ends_before(b, a))
    return False


def _ends_before(a: Window, b: Window) -> bool:
    return any((at + (size - 1) * step < other) is True for at, size, step, other in zip(*a[:3], b.offsets))


def _reshaped(view: View, shape: Sizes, strides: Sequence[Size]) -> View:
    path, before = view.path, view.shape
    if path and isinstance(last := path[-1], Reshape):
        path, before = path[:-1], last.before
    return replace(
        view, shape=shape, strides=tuple(strides), path=path if before == shape else (*path, Reshape(before, shape))
    )


def expanded(view: View, groups: Groups, shape: Sizes) -> View:
    strides: list[Size] = []
    for group, stride in zip(groups, view.strides):
        strides += [stride * inner for inner in dense_strides(tuple(shape[axis] for axis in group))]
    return _reshaped(view, shape, strides or [1] * len(shape))


def collapsed(view: View, groups: Groups, shape: Sizes) -> View | None:
    """None if the elements that are to merge are not evenly spaced."""
    strides = []
    for group in groups:
        axes = [axis for axis in group if view.shape[axis] != 1] or [group[-1]]
        if any(view.strides[a] != view.strides[b] * view.shape[b] for a, b in itertools.pairwise(axes)):
            return None
        strides.append(view.strides[axes[-1]])
    return _reshaped(view, shape, strides)


def as_words(view: View, dtype: str) -> View | None:
    """The last axis as one element. None unless its items are adjacent, and all words are a whole number apart."""
    *outer, last = view.strides
    count = view.shape[-1]
    if last != 1 or not all((stride % count == 0) is True for stride in outer):
        return None
    shape = view.shape[:-1]
    path = (*view.path, Reshape(view.shape, shape))
    return View(view.buffer, view.pointer, dtype, shape, tuple(stride // count for stride in outer), path)


class Memory:
    """Loads, stores and copies through views."""

    def __init__(self, indexes: Indexes) -> None:
        self.indexes, self.builder = indexes, indexes.builder

    def address(self, view: View, point: Sequence[Size]) -> Register:
        return self.builder.offset(view.pointer, stored_as(view.dtype), self.indexes.size(dot(point, view.strides)))

    def load(self, view: View, point: Sequence[Size]) -> Register:
        return from_stored(
            self.builder, self.builder.load(stored_as(view.dtype), self.address(view, point)), view.dtype
        )

    def store(self, value: Register, view: View, point: Sequence[Size]) -> None:
        self.builder.store(to_stored(self.builder, value), self.address(view, point))

    def sliced(self, view: View, window: Window) -> View:
        strides = tuple(view.strides[axis] * window.strides[axis] for axis in window.kept)
        address = self.address(view, window.offsets)
        return View(view.buffer, address, view.dtype, window.shape, strides, sliced_path(view, window))

    def fill(self, value: Register, target: View) -> None:
        (target,) = merged(target)
        self.indexes.nest(target.shape, lambda point, _: self.store(value, target, point))

    def copy(self, source: View, target: View) -> None:
        """The two must not overlap."""
        if source.buffer.blank:
            return
        target, source = merged(target, source)
        if not target.shape or target.strides[-1] != 1 or source.strides[-1] != 1:
            self.indexes.nest(target.shape, lambda point, _: self.store(self.load(source, point), target, point))
            return
        count = self.indexes.size(target.shape[-1] * element_bytes(target.dtype))

        def copy_row(point: list[Size], _: list[Register]) -> None:
            self.builder.copy_bytes(self.address(target, [*point, 0]), self.address(source, [*point, 0]), count)

        self.indexes.nest(target.shape[:-1], copy_row)


def merged(*views: View) -> list[View]:
    """Views of one shape, with as few axes as all of them allow."""
    shape: list[Size] = []
    strides: list[list[Size]] = []
    for axis, size in enumerate(views[0].shape):
        if size != 1:
            own = [view.strides[axis] for view in views]
            if shape and strides[-1] == [stride * size for stride in own]:
                shape[-1], strides[-1] = shape[-1] * size, own
            else:
                shape.append(size)
                strides.append(own)
    return [replace(view, shape=tuple(shape), strides=tuple(row[n] for row in strides)) for n, view in enumerate(views)]
