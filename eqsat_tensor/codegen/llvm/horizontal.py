"""Reductions across the lanes of registers. Each step combines the lower half of the lanes with the upper half, so a
result has the same bits whether its register is folded alone or with others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from eqsat_tensor.codegen.llvm.builder import Builder, Register, bits_of

_Combine: TypeAlias = Callable[[Register, Register], Register]

_BLOCK = 128  # bits, within which a shuffle of two registers is quick


def narrowed(b: Builder, combine: _Combine, lanes: Register, count: int) -> Register:
    """A register whose first `count` lanes count, folded until all of them do and it is at most one block wide."""
    while count < lanes.width or lanes.width * max(8, bits_of(lanes.element)) > _BLOCK:
        half = lanes.width // 2
        low, high = (
            b.shuffle(lanes, None, range(start, start + half)) if half > 1 else b.lane(lanes, start)
            for start in (0, half)
        )
        lanes = combine(low, high)
        if count < 2 * half:
            lanes = b.shuffle(lanes, low, [lane + half * (lane >= count - half) for lane in range(half)])
        count = half
    return lanes


def _halved(b: Builder, combine: _Combine, pair: Sequence[Register], run: int) -> Register:
    """Of one or two registers, whose lanes are runs that each belong to one result: one with runs half as long."""
    first, second = pair[0], pair[1] if pair[1:] else None
    lows = [lane for lane in range(first.width * len(pair)) if lane % run < run // 2]
    if len(lows) == 1:
        return combine(b.lane(first, 0), b.lane(first, 1))
    return combine(*(b.shuffle(first, second, [lane + shift for lane in lows]) for shift in (0, run // 2)))


def folded(b: Builder, combine: _Combine, totals: Sequence[Register], registers: Sequence[Register]) -> list[Register]:
    """Each scalar total, combined with all lanes of its register. Several registers share each step."""
    results: list[Register] = []
    while left := len(totals) - len(results):
        run, start = registers[0].width, len(results)
        count = min(run, 1 << left.bit_length() - 1)
        held = registers[start : start + count]
        while run > 1:
            held, run = [_halved(b, combine, held[at : at + 2], run) for at in range(0, len(held), 2)], run // 2
        together = combine(b.assemble(totals[start : start + count], count), held[0])
        results += [b.lane(together, lane) for lane in range(count)]
    return results
