"""The memory that a piece of code touches, as boxes in the buffers' address spaces."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from eqsat_tensor.ir.index import Size

LINE = 64
PAGE = 4096
_STREAMS = 16  # rows whose next line a prefetcher can follow at once
_WAYS = 8  # of L1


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
        return self.dims[0][1] if self.dims and self.dims[0][0] == 1 else 1

    @property
    def rows(self) -> int:
        return math.prod(count for _, count in self.dims) // self.run

    @property
    def pitch(self) -> int:
        return next((stride for stride, _ in self.dims if stride > 1), 0) * self.itemsize

    @property
    def row_bytes(self) -> float:
        """With the rest of the lines that a row begins and ends in."""
        run, pitch = self.run * self.itemsize, self.pitch
        whole = math.ceil(run / LINE) * LINE if pitch % LINE == 0 else run + LINE - self.itemsize
        return min(whole, pitch) if pitch else whole

    @property
    def bytes(self) -> float:
        return self.rows * self.row_bytes

    @property
    def used(self) -> int:
        return self.rows * self.run * self.itemsize

    @property
    def pages(self) -> float:
        return self.rows * max(self.row_bytes, min(self.pitch, PAGE)) / PAGE

    @property
    def crowding(self) -> int:
        """Rows whose pitch is near a multiple of a page, or a power of two, share few of a cache's sets."""
        pitch = self.pitch
        drift = min(pitch % PAGE, -pitch % PAGE)
        return (
            max(math.gcd(pitch, PAGE), PAGE * LINE // max(LINE, self.rows * drift) * (drift < LINE < pitch // 2))
            if pitch
            else 0
        )

    @property
    def occupancy(self) -> float:
        """The cache that the box makes useless to anything else."""
        return self.rows * max(self.row_bytes, self.crowding)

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
