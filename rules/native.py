"""The native shape of a vector op or a block op: what one instruction of the target does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import element_bytes, is_static
from eqsat_tensor.ops import xegpu
from eqsat_tensor.ops.memory import MEMORY_READ, MEMORY_WRITE
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.ops.transfers import READ, WRITE
from eqsat_tensor.programs.rule import RuleContext
from eqsat_tensor.targets import CpuTarget, GpuTarget, Target

TRANSFERS = (READ, WRITE, MEMORY_READ, MEMORY_WRITE)
BLOCKS = (xegpu.LOAD_BLOCK, xegpu.STORE_BLOCK, xegpu.PREFETCH_BLOCK, xegpu.BLOCK)
# The most tiles that one op is unrolled into.
LARGEST_UNROLLING = 4096
_LOADED_ROWS, _STORED_ROWS, _ROW_BYTES = 32, 8, 32


def space(term: Term) -> tuple[int, ...] | None:
    """The sizes that an op can be cut along: its loops (M, N, K of a `dpas`), or the shape that it moves."""
    sizes: Any = None
    if term.op is STRUCTURED and term.args[-1].kind == "vector":
        sizes = extents(term)
    elif term.op is xegpu.DPAS and term.args[1].ndim == 2:
        sizes = (*term.shape, term.args[0].shape[1])
    elif term.op in TRANSFERS or (term.op in BLOCKS and getattr(term.attrs, "packing", 1) == 1):
        sizes = term.attrs.shape
    return sizes if sizes and is_static(sizes) and all(sizes) else None


def _dtypes(term: Term) -> list[str]:
    return [arg.dtype for arg in term.args if arg.kind != "scalar"]


def _from_layout(term: Term) -> tuple[int, ...] | None:
    given = {name: shape for name, text in term.notes if (shape := xegpu.instruction_shape(text)) and all(shape)}
    if term.op is not xegpu.DPAS:
        return given.get(xegpu.ENCODING) or next(iter(given.values()), None)
    left, right = given.get("layout_a", ()), given.get("layout_b", ())
    return (left[0], right[1], left[1]) if len(left) == len(right) == 2 else None


def _on_cpu(term: Term, sizes: Sequence[int], target: CpuTarget) -> tuple[int, ...]:
    along = len(sizes) - 1
    if term.op is STRUCTURED and term.attrs.maps.parallel:
        along = term.attrs.maps.dims[-1][-1]
    lanes = target.vector_bytes // max(map(element_bytes, _dtypes(term)))
    return tuple(lanes if axis == along else 1 for axis in range(len(sizes)))


def _on_gpu(term: Term, sizes: Sequence[int], target: GpuTarget) -> tuple[int, ...] | None:
    dtype, intel = _dtypes(term)[0], target.vendor == "intel"
    if term.op is xegpu.DPAS or (term.op is STRUCTURED and term.attrs.maps is xegpu.MATMUL):
        return target.native_shape(dtype) or target.native_shape("tf32" if term.op is xegpu.DPAS else dtype)
    if not intel or len(sizes) < 2 or (term.op is STRUCTURED and term.attrs.maps.reductions):
        return None
    if term.op is STRUCTURED:
        return _STORED_ROWS, target.warp_size
    loads = term.op in (READ, MEMORY_READ, xegpu.LOAD_BLOCK, xegpu.PREFETCH_BLOCK)
    columns = max(target.warp_size, _ROW_BYTES // element_bytes(dtype))
    return _LOADED_ROWS if loads else _STORED_ROWS, columns


def is_distributed(term: Term) -> bool:
    """Whether a layout shares the op among subgroups, so that its shape is not yet one subgroup's."""
    return any("sg_layout" in text for _, text in term.notes)


def is_for_lanes(term: Term) -> bool:
    """Whether a layout already shares the op's present shape among lanes."""
    return any("lane_layout" in text and "inst_data" not in text for _, text in term.notes)


@dataclass(frozen=True)
class Unrolling:
    """Which ops are unrolled, and to what shape. Put one in `rules=` to override the target's choice.

    `shape` is a shape, or a function that gives one for an op's term, or None to leave the choice to the target. It
    applies to an op's last loops or axes; the others become 1. `where` says whether an op is unrolled at all.
    """

    shape: Sequence[int] | Callable[[Term], Sequence[int] | None] | None = None
    where: Callable[[Term], bool] | None = None

    def __post_init__(self) -> None:
        if self.where is not None and not callable(self.where):
            raise ArgumentError(f"`where` must be a function of an op's term, but got {self.where!r}")
        if not callable(self.shape):
            _checked(self.shape)

    def native_shape(self, term: Term, target: Target) -> tuple[int, ...] | None:
        """One size for each of `space(term)`, none larger than the op's own."""
        sizes = space(term)
        if sizes is None or is_distributed(term) or (self.where is not None and not self.where(term)):
            return None
        shape = _checked(self.shape(term) if callable(self.shape) else self.shape)
        if shape is None and not isinstance(target, CpuTarget | GpuTarget):
            return None
        shape = shape or _from_layout(term)
        if shape is None and isinstance(target, CpuTarget) and term.op in (STRUCTURED, *TRANSFERS):
            shape = _on_cpu(term, sizes, target)
        elif shape is None and isinstance(target, GpuTarget) and not is_for_lanes(term):
            shape = _on_gpu(term, sizes, target)
        return None if shape is None else tuple(map(min, sizes, ((1,) * len(sizes) + shape)[-len(sizes) :]))

    def tiles(self, term: Term, target: Target) -> int:
        """How many instructions the op takes."""
        count = 1
        for size, unit in zip(space(term) or (), self.native_shape(term, target) or ()):
            count *= -(-size // unit)
        return count

    def cuts(self, term: Term, target: Target) -> Iterator[tuple[int, int]]:
        """Each axis that is longer than native, with a length for its first half that is whole native tiles."""
        if 1 < self.tiles(term, target) <= LARGEST_UNROLLING:
            for axis, (size, unit) in enumerate(zip(space(term) or (), self.native_shape(term, target) or ())):
                if size > unit:
                    yield axis, -(-size // unit) // 2 * unit


def _checked(shape: object) -> tuple[int, ...] | None:
    if shape is not None and not (
        isinstance(shape, list | tuple) and shape and all(type(size) is int and size > 0 for size in shape)
    ):
        raise ArgumentError(f"a native shape must be a tuple of positive ints, but got {shape!r}")
    return None if shape is None else tuple(shape)


def cuts(term: Term, context: RuleContext) -> list[tuple[int, int]]:
    return list((context.unrolling or Unrolling()).cuts(term, context.target))
