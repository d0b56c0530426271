"""All that a target tells the search: stages of offers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from eqsat_tensor.egraph.schedules.roles import INITIALIZER
from eqsat_tensor.ir.index import Size

UNBOUNDED = 1 << 20  # stands for the greatest value of a size that has none, and caps every count
ANY = (0, 1 << 60)


class Offer(NamedTuple):
    """Sizes to try on every axis that has a role, and what to do with them.

    An action is `peel`, `mask` or `pad`, which tile the axis and treat a partial tile so; `taper`, which peels and
    masks a run-time remainder by single registers; `thin`, which masks a run-time length; `tile`, for a size that
    divides the axis; `unroll`; `version`; `split`, into partial sums; `trim`, which splits the whole groups of a
    run-time length; `pack`; or `vectorize`.
    A sweep has `skip` and `spell`. Grids also have `share`, a split into runs, and those of launches.egg.
    A size counts vector registers along lanes, and elements otherwise.
    """

    role: str
    actions: str
    sizes: Sequence[int] = (1,)
    units: tuple[int, int] = ANY  # the size, times what the result's other axes take
    terms: tuple[int, int] = ANY  # that each element sums
    steps: tuple[int, int] = (2, ANY[1])  # of the loop
    enters: int = INITIALIZER  # the costliest kind of producer that moves into the tiles
    summed: int = INITIALIZER  # the same, for the operands that are summed over
    order: str = "either"  # or "for" or "forall" alone
    repeats: bool = False  # a tile may take this stage again
    streams: bool = False  # it keeps a chain from being computed whole, and so may not be skipped


class Pin(NamedTuple):
    """A size that every op must tile one of its loops by."""

    loop: int
    size: Size


class Sweeping(NamedTuple):
    """From which lengths a target has use for sweeps, in elements of the swept axis."""

    chain: int  # where a contraction makes or takes the terms
    row: int  # elsewhere; a shorter row is read again from a cache or from registers
    run: int  # the least that is worth a worker of its own
    workers: int  # with fewer rows than this, the axis is split among them
    lanes: int = 0  # from so many rows, they are better laid along the lanes; 0 for never


class Shortness(NamedTuple):
    """Up to which values a run-time size gets a kernel of its own, in elements."""

    row: int  # of an axis that lanes run along
    plain_row: int  # the same for light work, which so short a row does best an element at a time
    plain_registers: int  # and for one light op, in registers, where LLVM fills them by itself
    typical: int  # of a typical value; one kernel serves all that are larger
    stage: int  # the first after those that make versions, which would multiply these
    plain_stage: int  # the last, which only shares plain loops among threads


class Stages(NamedTuple):
    """Each stage makes at most one loop, inside those of the stages before it. Any stage but a pin may be skipped."""

    offers: Sequence[Sequence[Offer]]
    lanes: Callable[[Sequence[str]], int]  # in one register, for an op on these element types
    most_unrolled: int  # registers that one op on vectors may work through, without a loop
    sweeping: Sweeping
    parallel: bool = False  # outermost loops are shared among threads or blocks
    nests: Sequence[range] = ()  # the stages of each kind of grid, whose loops are all shared among blocks
    fusing: range = range(0)  # those of the grids that leave an op which they fit no later one
    binding: Sequence[int] = ()  # the stages of a grid's pins
    in_chain: Stages | None = None  # takes over inside a loop that streams; it starts with the same such stages
    pins: Sequence[Pin] = ()
    pinned: Offer = Offer("", "")  # the actions and the producers of a pin
    fused: range = range(0)  # the stages whose tiles keep their producers, in registers, to the end
    buffers: bool = False  # what a contraction reads may be computed into memory, even in those tiles
    masks: bool = True  # vectors may be longer than their op's loops
    panel_widths: Sequence[int] = ()  # in registers, of which each weight of a model gets one
    shortness: Shortness | None = None
    role_lanes: Mapping[str, Callable[[Sequence[str]], int]] = {}  # for the roles that do not count by `lanes`

    def lanes_for(self, role: str, dtypes: Sequence[str]) -> int:
        return self.role_lanes.get(role, self.lanes)(dtypes)

    @property
    def lists(self) -> list[Stages]:
        return [self] if self.in_chain is None else [self, self.in_chain]
