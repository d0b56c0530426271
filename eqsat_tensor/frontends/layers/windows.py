"""How a window slides over the spatial axes of a channels-first image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.frontends.layers.padding import Widths
from eqsat_tensor.frontends.layers.shaping import move_axis
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term


@dataclass(frozen=True)
class SlidingWindow:
    """Each field has one entry for each spatial axis. With `ceil`, a last window may reach beyond the padding."""

    taps: Sequence[int]
    strides: Sequence[int]
    padding: Widths
    dilations: Sequence[int]
    ceil: bool = False

    def __post_init__(self) -> None:
        is_even = len({len(self.taps), len(self.strides), len(self.padding), len(self.dilations)}) == 1
        if not is_even or not all(isinstance(n, int) and n > 0 for n in (*self.taps, *self.strides, *self.dilations)):
            raise ShapeError(f"a window needs a positive size, stride and dilation for each axis, but got {self}")

    @property
    def rank(self) -> int:
        return len(self.taps)

    @property
    def spans(self) -> list[int]:
        return [(taps - 1) * dilation + 1 for taps, dilation in zip(self.taps, self.dilations)]

    def places(self, x: Term) -> list[Size]:
        """How many positions the window has along each spatial axis of `x`."""
        if x.ndim != self.rank + 2:
            raise ShapeError(f"a window of {self.rank} axes needs a batch, channels and those axes, but got {x.type}")
        found = []
        for length, span, stride, (before, after) in zip(x.shape[2:], self.spans, self.strides, self.padding):
            room = length + before + after - span
            if self.ceil:  # but no window starts in the padding at the end
                found.append(ix.minimum(ix.ceildiv(room, stride) + 1, ix.ceildiv(length + before, stride)))
            else:
                found.append(room // stride + 1)
        if any((count < 0) is True for count in found):
            raise ShapeError(f"a window of {list(self.spans)} is larger than {x.type} with its padding")
        return found

    def reads(self, place: Sequence[Size], tap: Sequence[Size]) -> list[Size]:
        """Where in the padded image a tap reads."""
        return [place[axis] * self.strides[axis] + tap[axis] * self.dilations[axis] for axis in range(self.rank)]


def channels_last(x: Term) -> Term:
    return move_axis(x, 1, -1)


def channels_first(x: Term) -> Term:
    return move_axis(x, -1, 1)
