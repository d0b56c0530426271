"""The memory that a piece of code touches, as boxes in the buffers' address spaces."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from eqsat_tensor.ir.index import Size

LINE = 64
PAGE = 4096
_STREAMS = 16  # rows whose next line a prefetcher can follow at once
_WAYS = 8  # of L1


class _Measures(NamedTuple):
    """What follows from a box's shape alone."""

    run: int  # the elements in a row
    rows: int
    used: int  # the bytes of its elements
    bytes: float  # with the rest of the lines that each row begins and ends in
    pages: float
    crowding: int  # rows whose pitch is near a multiple of a page, or a power of two, share few of a cache's sets
    occupancy: float  # the cache that it makes useless to anything else


@functools.lru_cache(maxsize=1 << 14)
def _measured(dims: tuple[tuple[int, int], ...], itemsize: int) -> _Measures:
    run = dims[0][1] if dims and dims[0][0] == 1 else 1
    rows, length = math.prod(count for _, count in dims) // run, run * itemsize
    pitch = next((stride for stride, _ in dims if stride > 1), 0) * itemsize
    row = math.ceil(length / LINE) * LINE if pitch % LINE == 0 else length + LINE - itemsize
    crowding = 0
    if pitch:
        row, drift = min(row, pitch), min(pitch % PAGE, -pitch % PAGE)
        crowding = max(math.gcd(pitch, PAGE), PAGE * LINE // max(LINE, rows * drift) * (drift < LINE < pitch // 2))
    pages = rows * max(row, min(pitch, PAGE)) / PAGE
    return _Measures(run, rows, rows * length, rows * row, pages, crowding, rows * max(row, crowding))


class Box(NamedTuple):
    """`dims` are (stride in elements, count), finest first, merged where they touch.

    `visits` counts the jumps to a row that no prefetcher saw coming, in the order in which the code walks the box.
    `exposure` is below 1 for a box that its innermost loop takes so slowly that fetches hide behind the arithmetic,
    and above 1 for one that is only copied.
    """

    base: Any
    offset: Size
    dims: tuple[tuple[int, int], ...]
    itemsize: int
    visits: float
    exposure: float = 1.0
    is_written: bool = False

    @property
    def run(self) -> int:
        return _measured(self.dims, self.itemsize).run

    @property
    def rows(self) -> int:
        return _measured(self.dims, self.itemsize).rows

    @property
    def bytes(self) -> float:
        return _measured(self.dims, self.itemsize).bytes

    @property
    def used(self) -> int:
        return _measured(self.dims, self.itemsize).used

    @property
    def pages(self) -> float:
        return _measured(self.dims, self.itemsize).pages

    @property
    def crowding(self) -> int:
        return _measured(self.dims, self.itemsize).crowding

    @property
    def occupancy(self) -> float:
        return _measured(self.dims, self.itemsize).occupancy

    def repeated(self, stride: int, trips: int) -> Box:
        """The box over all iterations of a loop that moves it by `stride` each time."""
        if not stride or trips <= 1:
            return self
        grown = self._replace(dims=_merged([*self.dims, (abs(stride), trips)]))
        evicts = self.crowding >= PAGE // 2 and not self.is_written  # its own prefetched lines
        streams = grown.rows <= self.rows and self.visits <= (_WAYS if evicts else _STREAMS)
        if streams or abs(stride) * self.itemsize <= 2 * LINE >= self.rows * LINE:
            return grown
        return grown._replace(visits=self.visits * min(trips, max(1.0, grown.bytes / self.bytes)))


def _merged(dims: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    merged: list[tuple[int, int]] = []
    for stride, count in sorted(dim for dim in dims if dim[0] and dim[1] > 1):
        if merged and stride <= merged[-1][0] * merged[-1][1] and stride % merged[-1][0] == 0:
            merged[-1] = (merged[-1][0], merged[-1][1] + (count - 1) * stride // merged[-1][0])
        else:
            merged.append((stride, count))
    return tuple(merged)


def box(base: Any, offset: Size, dims: Iterable[tuple[int, int]], itemsize: int) -> Box:
    made = Box(base, offset, _merged((abs(stride), count) for stride, count in dims), itemsize, 0)
    return made._replace(visits=made.rows)
