"""What each loop of a structured op is for, on a target that launches grids of blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from eqsat_tensor.egraph.schedules.roles import (
    ELEMENTWISE,
    INITIALIZER,
    REDUCTION,
    LoopRole,
    kind_of,
    result_loops,
    summed_operands,
)
from eqsat_tensor.ops.addressing import access_maps
from eqsat_tensor.ops.selections import selection_of
from eqsat_tensor.ops.structured import Maps, Structured
from eqsat_tensor.rules.patterns import windowed
from eqsat_tensor.rules.reductions import parts_loop


class Factors(NamedTuple):
    """The two operands of a matrix product, and the result's loops that only the left or only the right one has."""

    left: int
    right: int
    rows: tuple[int, ...]
    columns: tuple[int, ...]


@cache
def factors_of(maps: Maps) -> Factors | None:
    summed, loops = sorted(summed_operands(maps), key=lambda n: -len(maps.loops_of(n)))[:2], result_loops(maps)
    if len(summed) < 2 or not loops:
        return None
    left, right = sorted(summed, key=lambda n: loops[-1] in maps.loops_of(n))
    rows, columns = (
        tuple(loop for loop in loops if loop in maps.loops_of(one) - maps.loops_of(other))
        for one, other in ((left, right), (right, left))
    )
    return Factors(left, right, rows, columns) if rows and columns else None


def keeps_order(op: Structured) -> bool:
    """Whether an op on vectors must take the terms of its reduction one after another."""
    if selection_of(op.body) is not None:
        return False
    names = [name for name, _ in op.body.combiners or ()]
    return not names or "mulf" in names or ("addf" in names and not op.body.relaxed)


def suited_cuts(op: Structured) -> list[str]:
    """A split product shares its class with the sum of its parts. So that neither takes what was offered for the other,
    a product takes only cuts that enter none of its factors' producers, or a chain's, which enter all. A sum takes
    none of a product's paddings."""
    if factors_of(op.maps) is not None:
        return [f"(!= summed {kind})" for kind in (ELEMENTWISE, REDUCTION)]
    return [f"(> (+ step summed) {INITIALIZER})"] * (kind_of(op) == REDUCTION)


def _axes(batch: str, loops: Sequence[int], named: dict[int, str]) -> Iterator[LoopRole]:
    """The loops with names of their own wait until each of the others has been cut to 1, in order."""
    others = tuple(loop for loop in loops if loop not in named)
    yield from (LoopRole(batch, loop, None, others[:at]) for at, loop in enumerate(others))
    yield from (LoopRole(name, loop, None, others) for loop, name in named.items())


def _elementwise(maps: Maps) -> Iterator[LoopRole]:
    """lane: the result's last axis. line: the one along which an input is adjacent, or else the one before."""
    loops = result_loops(maps)
    turned = [dims[-1] for dims in maps.dims[: maps.inputs] if dims and loops[-1] in dims[:-1] and dims[-1] in loops]
    inner_first = dict.fromkeys([loops[-1], *turned[:1], *loops[::-1]])
    return _axes("batch", loops, dict(zip(inner_first, ("lane", "line", "plane"))))


def _product(maps: Maps, factors: Factors) -> Iterator[LoopRole]:
    """With several loops of rows, as in a convolution, a tile is a patch of the last two."""
    rows = ("patch-row", "outer-row") if factors.rows[1:] else ("row",)
    named = {factors.columns[-1]: "column"} | dict(zip(factors.rows[::-1], rows))
    yield from _axes("product-batch", result_loops(maps), named)
    for loop in dict.fromkeys(maps.dims[number][-1] for number in (factors.left, factors.right)):
        if loop is not None and not windowed(maps, [loop]) and parts_loop(maps) is None:
            yield LoopRole("adjacent-terms" if loop in maps.reductions else "adjacent", loop, loop)


def _sums_columns(maps: Maps) -> bool:
    """Whether the largest operand is adjacent along the result, and not along the terms."""
    largest = max(maps.dims[: maps.inputs], key=len, default=())
    return bool(largest) and largest[-1] in maps.parallel


def _sum(maps: Maps) -> Iterator[LoopRole]:
    loops, last = result_loops(maps), "column-sum" if _sums_columns(maps) else "row-sum"
    return _axes("sum-batch", loops, dict(zip(loops[::-1], (last, "sum-line"))))


def _steps(op: Structured) -> Iterator[LoopRole]:
    """term: a reduction to take one at a time. depth: a product's last one. step: any other op's."""
    maps, is_product = op.maps, factors_of(op.maps) is not None
    for at, loop in enumerate(maps.reductions):
        after, is_last, is_window = maps.reductions[:at], loop == maps.reductions[-1], windowed(maps, [loop])
        if is_last and not is_window:
            yield LoopRole(f"step {loop}", loop, None, after)
        if is_window or keeps_order(op) or not is_last:
            yield LoopRole("term", loop, None, after)
        if not is_window and not keeps_order(op) and is_product:
            yield from [LoopRole("depth", loop, loop, after)] * is_last
        elif not is_window and not keeps_order(op):
            yield LoopRole("step" if is_last else "outer-step", loop, None, after)


def roles_of(op: Structured, on_vectors: bool) -> Iterator[LoopRole]:
    """block: the op as a whole. parts: a reduction that blocks may share. The numbered roles are for pins."""
    maps, factors = op.maps, factors_of(op.maps)
    if on_vectors:
        yield from _steps(op)
        return
    yield LoopRole("block", None, None)
    if maps.reductions:
        yield from _sum(access_maps(op)) if factors is None else _product(maps, factors)
        if not windowed(maps, [last := maps.reductions[-1]]):
            yield from (LoopRole("terms", last, None), LoopRole(f"terms {last}", last, None))
            yield from [LoopRole("sum-parts" if factors is None else "parts", last, None)] * (parts_loop(maps) is None)
    elif any(maps.maps[: maps.inputs]) or (op.body.positions and maps.rank):  # a fill needs no launch
        yield from _elementwise(maps)
    else:
        return
    yield from (LoopRole("part" if loop == parts_loop(maps) else f"axis {loop}", loop, None) for loop in maps.parallel)


def group_roles(maps: Maps) -> Iterator[LoopRole]:
    """For an op with reductions among its producers, as in a softmax or a variance. Either of an elementwise op's last
    two axes may be shared among blocks, each of which then takes the other whole or in steps."""
    loops, names = result_loops(maps), ["group-lane", "group-line"]
    if maps.reductions:
        names = ["group-lane" if _sums_columns(maps) else "group-line"]
    elif len(loops) == 1:
        yield LoopRole("group-line", loops[0], None)
    if factors_of(maps) is None:
        yield from _axes("group-batch", loops, dict(zip(loops[::-1], names)))
        yield from (LoopRole(f"group-axis {loop}", loop, None) for loop in loops if not maps.reductions)
