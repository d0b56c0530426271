"""Vectors in registers.

A vector is a list of pieces, each one register wide at most, and an array that says which lane of which piece holds
each element. Slices, reshapes, transposes and broadcasts change only that array. Instructions are chosen when a
consumer asks for some elements side by side: none, a broadcast, a shuffle or a transposing network.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.codegen.llvm.builder import Builder, Register, bits_of, poison
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ir.values import NDArray, assigned

# An element's number is `piece * PIECE + lane`.
PIECE = 64
# The storage of buffers that nothing writes.
UNCHANGING = ("input", "constant")


def lanes_for(dtypes: Iterable[str], vector_bytes: int) -> int:
    """How many lanes fill a register with the widest of these types. 16-bit floats are computed as f32."""
    sizes = [4 if dtype in ("f16", "bf16") else element_bytes(dtype) for dtype in dtypes if dtype != "i1"]
    return vector_bytes // max(sizes, default=4)


def width_for(count: int) -> int:
    return 1 << (count - 1).bit_length()


class Piece:
    """A register that is already computed."""

    def __init__(self, value: Register) -> None:
        self.width, self._value = value.width, value

    def whole(self) -> Register:
        return self._value

    def lane(self, builder: Builder, lane: int) -> Register:
        return builder.lane(self.whole(), lane)


class Origin:
    """The point of a read. Its loads go next to uses in the same region while memory cannot have changed, else here."""

    def __init__(self, builder: Builder, storage: Hashable) -> None:
        self.builder, self.storage, self.mark, self.epoch = builder, storage, builder.mark(), builder.epoch
        self._region = builder.known

    def emit(self, load: Callable[[], Register]) -> Register:
        if self._region is self.builder.known and (self.storage in UNCHANGING or self.epoch == self.builder.epoch):
            return load()
        with self.builder.at(self.mark):
            return load()


class LazyPiece(Piece):
    """A register that is loaded when it is first needed. One lane alone is a scalar load, which broadcasts for free."""

    def __init__(
        self, origin: Origin, width: int, whole: Callable[[], Register], lane: Callable[[int], Register] | None = None
    ) -> None:
        self.origin, self.width, self._load_whole, self._load_lane = origin, width, whole, lane
        self._loaded: dict[int | None, Register] = {}

    def whole(self) -> Register:
        if None not in self._loaded:
            self._loaded[None] = self.origin.emit(self._load_whole)
        return self._loaded[None]

    def lane(self, builder: Builder, lane: int) -> Register:
        load = self._load_lane
        if load is None or self.width == 1:
            return super().lane(builder, lane)
        if lane not in self._loaded:
            self._loaded[lane] = self.origin.emit(lambda: load(lane))
        return self._loaded[lane]


class Vector(NamedTuple):
    dtype: str
    elements: NDArray
    pieces: tuple[Piece, ...]

    def moved(self, move: Callable[[NDArray], Any]) -> Vector:
        return self._replace(elements=np.asarray(move(self.elements)))

    def with_part(self, where: Any, part: Vector) -> Vector:
        return joined(self, part, lambda whole, new: assigned(whole, where, new.reshape(np.shape(whole[where]))))


def joined(first: Vector, second: Vector, move: Callable[[NDArray, NDArray], NDArray]) -> Vector:
    """Elements of two vectors, as `move` arranges them."""
    elements = move(first.elements, second.elements + PIECE * len(first.pieces))
    pieces, (used, numbers) = first.pieces + second.pieces, np.unique(elements // PIECE, return_inverse=True)
    elements = np.asarray(numbers.reshape(elements.shape) * PIECE + elements % PIECE)
    return Vector(first.dtype, elements, tuple(pieces[piece] for piece in used))


def uniform(value: Register, dtype: str, shape: Sequence[Any]) -> Vector:
    return Vector(dtype, np.zeros(shape, np.int64), (Piece(value),))


class Segment(NamedTuple):
    """`count` neighbours along one axis, from the point `start`. `where` selects them from an array."""

    start: tuple[int, ...]
    count_: int
    where: tuple[Any, ...]

    @property
    def width(self) -> int:
        return width_for(self.count_)


def last_long_axis(shape: Sequence[Any]) -> int | None:
    return next((axis for axis in range(len(shape))[::-1] if shape[axis] > 1), None)


def segments(shape: Sequence[Any], axis: int | None, lanes: int) -> Iterator[Segment]:
    """A shape cut into registers along `axis`, or into single elements."""
    steps = [lanes if number == axis else 1 for number in range(len(shape))]
    for cell in np.ndindex(*(-(-size // step) for size, step in zip(shape, steps))):
        start = tuple(at * step for at, step in zip(cell, steps))
        count = 1 if axis is None else min(lanes, shape[axis] - start[axis])
        yield Segment(start, count, (*(slice(at, at + step) for at, step in zip(start, steps)), ...))


def piece_count(shape: Sequence[Any], lanes: int) -> int:
    axis = last_long_axis(shape)
    return int(math.prod(-(-size // lanes) if number == axis else size for number, size in enumerate(shape)))


def from_segments(dtype: str, shape: Sequence[Any], parts: Iterable[tuple[Segment, Piece]]) -> Vector:
    elements, pieces = np.zeros(shape, np.int64), []  # type: ignore[var-annotated]
    for segment, piece in parts:
        cells = elements[segment.where]
        cells[...] = (PIECE * len(pieces) + np.arange(segment.count_)).reshape(cells.shape)
        pieces.append(piece)
    return Vector(dtype, elements, tuple(pieces))


class Gatherer:
    """Puts elements of one vector side by side, sharing work between requests. It lives within one op."""

    def __init__(self, builder: Builder, vector: Vector) -> None:
        self.builder, self.vector = builder, vector
        self._made: dict[tuple[int, ...], Register] = {}
        self._columns: dict[tuple[int, ...], list[Register]] = {}

    def segment(self, segment: Segment) -> Register:
        return self(self.vector.elements[segment.where], segment.width)

    def __call__(self, elements: NDArray, width: int) -> Register:
        """Lanes past the last element are undefined."""
        numbers = elements.ravel().tolist()
        key = (width, *(numbers[:1] if len(set(numbers)) == 1 else numbers))
        if key not in self._made:
            self._made[key] = self._gather([divmod(number, PIECE) for number in key[1:]], width)
        return self._made[key]

    def _gather(self, places: list[tuple[int, int]], width: int) -> Register:
        b, pieces = self.builder, self.vector.pieces
        if len(places) == 1:
            return b.splat(pieces[places[0][0]].lane(b, places[0][1]), width)
        sources = list(dict.fromkeys(piece for piece, _ in places))
        widths, lanes = {pieces[piece].width for piece in sources}, [lane for _, lane in places]
        if len(sources) == 1 and widths == {width} and lanes == list(range(len(lanes))):
            return pieces[sources[0]].whole()
        if len(sources) == len(places) > 2 and len(set(lanes)) == 1 and min(widths) >= 4:
            if tuple(sources) not in self._columns:
                self._columns[tuple(sources)] = transpose(b, [pieces[piece].whole() for piece in sources])
            return _resized(b, self._columns[tuple(sources)][lanes[0]], width)
        if max(widths) == 1 or len(sources) > max(2, len(places) // 2):
            return b.assemble([pieces[piece].lane(b, lane) for piece, lane in places], width)
        result = None
        for source in sources:
            value = pieces[source].whole()
            value = b.splat(value, 2) if value.width == 1 else value
            picks = [lane if piece == source else -1 for piece, lane in places] + [-1] * (width - len(places))
            moved = b.shuffle(value, None, picks)
            blend = [lane + width * (pick >= 0) for lane, pick in enumerate(picks)]
            result = moved if result is None else b.shuffle(result, moved, blend)
        assert result is not None
        return result


def _resized(builder: Builder, value: Register, width: int) -> Register:
    if value.width == width:
        return value
    return builder.shuffle(value, None, [lane if lane < value.width else -1 for lane in range(width)])


def transpose(builder: Builder, rows: Sequence[Register]) -> list[Register]:
    """The columns, in log2(n) rounds of n shuffles that are each one instruction.

    The first rounds interleave pairs of rows inside 128-bit blocks; the others deal whole blocks out.
    """
    size = max(width_for(len(rows)), *(row.width for row in rows))
    block = min(size, max(1, 128 // max(8, bits_of(rows[0].element))))
    values = [_resized(builder, row, size) for row in rows] + [poison(rows[0].element, size)] * (size - len(rows))
    holds = np.arange(size * size).reshape(size, size)

    def exchange(distance: int, masks: Sequence[list[int]]) -> None:
        for first in range(size):
            if not first & distance:
                pair = (first, first + distance)
                a, b, both = values[pair[0]], values[pair[1]], np.concatenate(holds[list(pair)])
                for row, mask in zip(pair, masks):
                    values[row], holds[row] = builder.shuffle(a, b, mask), both[mask]

    for step in range(block.bit_length() - 1):
        masks = [
            [at - at % block + half + at % block // 2 + size * (at % 2) for at in range(size)]
            for half in (0, block // 2)
        ]
        exchange(block >> step + 1, masks)
    for step in range((size // block).bit_length() - 1):
        exchange(block << step, [[at for at in range(2 * size) if at // block % 2 == odd] for odd in (0, 1)])
    order = np.argsort(holds[:, 0])
    assert (np.arange(size * size).reshape(size, size) == holds[order].T).all()
    return [values[row] for row in order]
