"""Tensor descriptors: a tile as a box in a strided array, which Hopper's copy engine moves without any addresses.

Outside the array a load gives zeros and a store does nothing. So a mask fits a descriptor if it only bounds each axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat_tensor.codegen.triton.text import is_lane
from eqsat_tensor.codegen.triton.views import TorchBuffer
from eqsat_tensor.cost.gpu_kernel import BOX_ALIGNMENT
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Condition, Index, Size
from eqsat_tensor.ir.polynomials import factors
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.shapes import product

_MOST_AXES, _MOST_ITEMS = 5, 2**31 - 1


class Descriptor(NamedTuple):
    """What the launcher knows. An extent is None where it has no bound, and the kernel keeps within the buffer."""

    buffer: TorchBuffer
    offset: Size
    extents: tuple[Size | None, ...]
    strides: tuple[Size, ...]
    block: tuple[int, ...]


class TileBox(NamedTuple):
    """`corner` has the coordinates of the tile's first element. If it is `turned`, its rows are the block's columns."""

    descriptor: Descriptor
    corner: tuple[Size, ...]
    turned: bool

    @property
    def can_store(self) -> bool:
        """The copy engine moves groups of 16 bytes, so a row that ends within one keeps its mask."""
        last, size = self.descriptor.extents[-1], element_bytes(self.descriptor.buffer.dtype)
        return not self.turned and (last is None or ix.divisor(last) * size % BOX_ALIGNMENT == 0)


def _strides(size: Size, moves: Callable[[Atom], bool]) -> dict[Atom | None, Size] | None:
    """The coefficient of each atom that moves within the launch, and under None the rest. None if it is not linear."""
    found: dict[Atom | None, Size] = {None: ix.constant_of(size)}
    for atom, coefficient in ix.parts_of(size):
        moving = [factor for factor in factors(atom) if moves(factor)]
        if len(moving) > 1:
            return None
        fixed = product(ix.from_atom(factor) for factor in factors(atom) if not moves(factor))
        key = moving[0] if moving else None
        found[key] = found.get(key, 0) + fixed * coefficient
    return found


def _multiple(size: Size, of: Size) -> int | None:
    """The positive number of times that one size is another."""
    whole, part = ix.divisor(size), ix.divisor(of)
    return whole // part if whole and size == of * (whole // part) else None


def box_of(
    buffer: TorchBuffer,
    place: Size,
    conditions: Sequence[Condition],
    lanes: Sequence[Index],
    is_fixed: Callable[[Atom], bool],
) -> TileBox | None:
    """The box of a matrix of lanes, if it has one. `is_fixed` tells the leaves whose values the launcher has."""

    def moves(atom: Atom) -> bool:
        return not all(map(is_fixed, atom.leaves or (atom,)))

    strides = _strides(place, moves)
    if len(lanes) != 2 or strides is None or any(lane.atom not in strides for lane in lanes):
        return None
    turned = bool(strides[lanes[0].atom] == 1)
    steps = {lane: strides[lane.atom] for lane in (lanes[::-1] if turned else lanes)}
    starts: dict[Index, Size] = dict.fromkeys(steps, 0)
    extents: dict[Index, Size | None] = dict.fromkeys(steps)
    for condition in conditions:  # each must say that start + lane < extent
        parts = (_strides(condition.parts[0], moves) if condition.kind == "ge" else None) or {}
        lane = next((each for each in steps if parts.get(each.atom) == -1 and extents[each] is None), None)
        if lane is None:
            return None
        extents[lane], starts[lane] = parts[None] + 1, parts[None] - condition.parts[0] - lane
    rest = _strides(place - sum((starts[lane] + lane) * step for lane, step in steps.items()), moves) or {None: -1}
    offset, outer, (row, column) = rest.pop(None), dict[Size, Size](), steps
    for atom, stride in ((atom, stride) for atom, stride in rest.items() if atom is not None and stride != 0):
        lane = column if (stride < steps[row]) is True or stride == 1 else row
        if extents[lane] is None and (times := _multiple(stride, steps[lane])):
            starts[lane] += ix.from_atom(atom) * times
        else:
            outer[ix.from_atom(atom)] = stride
    reaches = [
        *map(_reach, outer),
        *(_reach(starts[lane] + lane) if extents[lane] is None else extents[lane] for lane in steps),
    ]
    block = (*[1] * len(outer), *(int(lane.high) + 1 for lane in steps))
    described = Descriptor(buffer, offset, tuple(reaches), (*outer.values(), *steps.values()), block)
    corner = (*outer, *starts.values())
    return TileBox(described, corner, turned) if _is_legal(described, corner) else None


def _reach(coordinate: Size) -> int | None:
    high = ix.bounds(coordinate)[1]
    return int(high) + 1 if high < _MOST_ITEMS else None


def _is_legal(descriptor: Descriptor, corner: Sequence[Size]) -> bool:
    buffer, offset, _, strides, block = descriptor
    aligned, size = (offset, *strides[:-1], corner[-1], block[-1]), element_bytes(buffer.dtype)
    return (
        len(block) <= _MOST_AXES
        and bool(strides[-1] == 1)
        and buffer.dtype != "i1"
        and all(ix.divisor(each) * size % BOX_ALIGNMENT == 0 for each in aligned)
        and all(ix.bounds(each)[0] >= 0 for each in (offset, *strides, *corner))
        and not any(is_lane(atom) for each in corner for atom in ix.leaves(each))
    )
