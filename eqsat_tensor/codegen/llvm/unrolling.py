"""The structured op on vectors: one loop runs along the lanes, and all the others are unrolled."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from eqsat_tensor.codegen.llvm.arithmetic import BodyRun, is_elementary
from eqsat_tensor.codegen.llvm.builder import Register, constants, i64
from eqsat_tensor.codegen.llvm.context import Lowerer
from eqsat_tensor.codegen.llvm.dots import FEWEST_LANES, DotRuns
from eqsat_tensor.codegen.llvm.horizontal import folded, narrowed
from eqsat_tensor.codegen.llvm.lookups import Lookups
from eqsat_tensor.codegen.llvm.vectors import (
    Gatherer,
    Piece,
    Segment,
    Vector,
    from_segments,
    lanes_for,
    piece_count,
    segments,
)
from eqsat_tensor.cost.lanes import is_short_row
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.body import ELEMENT, Body
from eqsat_tensor.ops.dots import native_dot
from eqsat_tensor.ops.structured import extents

# Beyond this many instructions an op is a loop nest over memory, which keeps compilation quick.
_MOST_INSTRUCTIONS = 6000
# How many registers go through an elementary function side by side.
_CHAINS = 4


def _lanes(context: Lowerer, term: Term) -> int:
    """Positions do not count: what is computed from them alone is a constant, or is shared among rows."""
    body = term.attrs.body
    dtypes = (step.dtype for step in body.data_steps if step.dtype != "index" or "index" in body.dtypes)
    return lanes_for(dtypes, context.target.vector_bytes)


def _may_reorder(body: Body) -> bool:
    combiners = body.combiners or ()
    return bool(combiners) and (body.relaxed or not any(name in ("addf", "mulf") for name, _ in combiners))


def can_unroll(context: Lowerer, term: Term) -> bool:
    if term.args[-1].kind != "vector" or any(context.in_memory(arg.type) for arg in term.args):
        return False
    (maps, body, _), sizes, lanes = term.attrs, extents(term), _lanes(context, term)
    repeats = math.prod(sizes[loop] for loop in maps.reductions)
    runs = piece_count(term.args[-1].shape, lanes) * repeats
    if maps.reductions and _may_reorder(body):  # the lanes can run along the sum
        runs = min(runs, piece_count([*term.args[-1].shape, repeats], lanes))
    return bool(runs * len(body.operations) <= _MOST_INSTRUCTIONS or repeats == 1)


class Unrolled:
    """`spread[n]` holds operand `n`'s element for every point of the loops."""

    def __init__(self, context: Lowerer, term: Term, operands: Sequence[Vector]) -> None:
        self.context, self.builder, self.operands = context, context.builder, operands
        self.maps, self.body, self.origin = term.attrs
        self.sizes: list[int] = list(extents(term))  # type: ignore[arg-type]
        self.lanes = _lanes(context, term)
        self.gatherers = [Gatherer(self.builder, operand) for operand in operands]
        self.memo: dict[tuple[object, ...], Register] = {}
        self.lookups = Lookups(context, term)
        native = native_dot(self.body, context.target)
        self.dots = native and DotRuns(context.arithmetic, self.body, native, self.memo)
        self.outputs = range(self.maps.inputs, len(operands))

    def results(self) -> list[Vector]:
        if not math.prod(self.sizes):
            return [self.operands[output] for output in self.outputs]
        grid = dict(zip((ix.dim(loop).atom for loop in range(len(self.sizes))), np.indices(self.sizes, sparse=True)))
        self.spread: list[NDArray] = [
            # An index that is out of bounds has already failed the op's promise.
            np.broadcast_to(
                operand.elements[
                    tuple(np.clip(number(r, grid), 0, n - 1) for r, n in zip(map_, operand.elements.shape))
                ],
                self.sizes,
            )
            for operand, map_ in zip(self.operands, self.maps.maps)
        ]
        self.places = list(np.indices(self.sizes)) if self.body.positions else []
        self._join_short_rows()
        axis = self._lane_loop()
        cells = self._across(axis) if axis in self.maps.reductions else self._along(axis)
        shape = [size if loop in self.maps.parallel else 1 for loop, size in enumerate(self.sizes)]
        results = []
        for which, output in enumerate(self.outputs):
            whole = from_segments(self.body.dtypes[output], shape, ((at, Piece(row[which])) for at, row in cells))
            order = self.maps.dims[output] + self.maps.reductions
            elements = whole.elements.transpose(order).reshape(self.operands[output].elements.shape)
            results.append(whole._replace(elements=elements))
        return results

    def _join_short_rows(self) -> None:
        """Rows that fill at most half a register share one. The result's last loop then runs over all of them."""
        if self.maps.reductions or self.body.lookups or self.maps.outputs > 1 or len(self.sizes) < 2:
            return
        order, sizes = self.maps.dims[-1], self.sizes
        *_, outer, inner = order
        if is_short_row((sizes[outer], sizes[inner]), self.lanes):
            sizes[outer], sizes[inner] = 1, sizes[outer] * sizes[inner]
            shape, back = [sizes[loop] for loop in order], np.argsort(order)
            for held in (self.spread, self.places):
                held[:] = [each.transpose(order).reshape(shape).transpose(back) for each in held]

    def _lane_loop(self) -> int | None:
        """The output's last long axis, unless another loop needs clearly fewer instructions."""
        candidates = list(self.maps.dims[-1][::-1])
        if self.maps.reductions:
            candidates += self.maps.reductions[::-1] * _may_reorder(self.body)
        else:
            candidates = [loop for loop in candidates if self.sizes[loop] > 1][:1]
        candidates = [loop for loop in candidates if self.sizes[loop] > 1]
        return min(candidates, key=self._instructions, default=None) if len(candidates) != 1 else candidates[0]

    def _instructions(self, loop: int) -> float:
        pieces = -(-self.sizes[loop] // self.lanes)
        count = float(math.prod(self.sizes) // self.sizes[loop] * pieces * max(1, len(self.body.operations)))
        if loop in self.maps.reductions:
            count += self.operands[-1].elements.size * 2 * math.log2(2 * min(self.lanes, self.sizes[loop]))
        for operand in self.body.used:
            first, second = (self.spread[operand].take(at, loop).flat[0] for at in (0, 1))
            size = self.operands[operand].elements.size
            if first == second:
                count += size / 4
            elif second != first + 1:
                count += size * 3 / min(self.lanes, self.sizes[loop]) * (2 if operand in self.outputs else 1)
        return count

    def _where(self, start: Sequence[int], axis: int | None, count: int) -> tuple[object, ...]:
        return (*(slice(at, at + count) if loop == axis else at for loop, at in enumerate(start)), ...)

    def _operand(self, operand: int, start: Sequence[int], axis: int | None, segment: Segment) -> Register:
        return self.gatherers[operand](self.spread[operand][self._where(start, axis, segment.count_)], segment.width)  # type: ignore[index]

    def _run(self, start: Sequence[int], axis: int | None, segment: Segment, totals: dict[int, Register]) -> BodyRun:
        b, width = self.builder, segment.width

        def leaf(step: Term) -> Register:
            if step.op is ELEMENT:
                return totals.get(step.attrs.operand) or self._operand(step.attrs.operand, start, axis, segment)
            loop = step.attrs.loop
            at = self.places[loop][self._where(start, axis, segment.count_)].ravel().tolist()
            first = b.splat(self.context.indexes.size(self.origin[loop] + at[0]), width)
            steps = [each - at[0] for each in (*at, *range(at[-1] + 1, at[-1] + 1 + width - len(at)))]
            return (
                b.binary("add", first, constants(list(map(i64, steps)))) if loop == axis or len(set(at)) > 1 else first
            )

        return BodyRun(
            leaf, functools.partial(self.lookups.read, loop=axis, live=segment.count_), width, segment.count_
        )

    def _evaluate(self, steps: Sequence[Term], runs: Sequence[BodyRun]) -> Iterator[dict[Term, Register]]:
        if self.dots is not None and any(run.width >= FEWEST_LANES for run in runs):
            yield from (self.dots.evaluate(steps, run) for run in runs)
            return
        together = _CHAINS if any(map(is_elementary, self.body.operations)) else 1
        for first in range(0, len(runs), together):
            yield from self.context.arithmetic.evaluate(self.body, steps, runs[first : first + together], self.memo)

    def _cells(self, axis: int | None) -> list[Segment]:
        """The outputs' registers. The shorter loops run fastest, so that few operands wait in registers."""
        shape = [size if loop in self.maps.parallel else 1 for loop, size in enumerate(self.sizes)]
        counts = [-(-size // self.lanes) if loop == axis else size for loop, size in enumerate(shape)]
        order = sorted(range(len(shape)), key=lambda loop: -counts[loop] * bool(self.maps.reductions))
        return sorted(segments(shape, axis, self.lanes), key=lambda cell: [cell.start[loop] for loop in order])

    def _along(self, axis: int | None) -> list[tuple[Segment, list[Register]]]:
        """The lanes are different outputs, each reduced in order."""
        cells = self._cells(axis)
        totals: list[dict[int, Register]] = [{} for _ in cells]
        for point in itertools.product(*(range(self.sizes[loop]) for loop in self.maps.reductions)):
            at = dict(zip(self.maps.reductions, point))
            runs = [
                self._run([at.get(loop, own) for loop, own in enumerate(cell.start)], axis, cell, total)
                for cell, total in zip(cells, totals)
            ]
            for total, values in zip(totals, self._evaluate(self.body.steps, runs)):
                total.update(zip(self.outputs, (values[result] for result in self.body.results)))
        return [(cell, list(total.values())) for cell, total in zip(cells, totals)]

    def _across(self, axis: int | None) -> list[tuple[Segment, list[Register]]]:
        """The lanes are parts of one output, and are folded at the end."""
        combiners = self.body.combiners
        steps = list(walk(value for _, value in combiners))
        shape = [size if loop in self.maps.reductions else 1 for loop, size in enumerate(self.sizes)]
        cells, parts = self._cells(None), list(segments(shape, axis, self.lanes))
        # For each output and each number of lanes that count, a register of each cell.
        unfolded: list[dict[int, list[Register]]] = [{} for _ in combiners]
        for cell in cells:
            partial: list[dict[int, list[Register]]] = [{} for _ in combiners]
            runs = [self._run([a + b for a, b in zip(cell.start, part.start)], axis, part, {}) for part in parts]
            for part, values in zip(parts, self._evaluate(steps, runs)):
                for sums, (name, value) in zip(partial, combiners):
                    self._accumulate(name, value, sums.setdefault(part.count_, []), values)
            for held, sums, (name, value) in zip(unfolded, partial, combiners):
                for count, registers in sums.items():
                    lanes = self.context.arithmetic.combine(name, value.dtype, registers)
                    narrow = narrowed(self.builder, functools.partial(self._combine, name, value), lanes, count)
                    held.setdefault(count, []).append(narrow)
        results = []
        for output, held, (name, value) in zip(self.outputs, unfolded, combiners):
            totals = [self._operand(output, cell.start, None, cell) for cell in cells]
            for registers in held.values():
                totals = folded(self.builder, functools.partial(self._combine, name, value), totals, registers)
            results.append(totals)
        return [(cell, list(totals)) for cell, totals in zip(cells, zip(*results))]

    def _accumulate(self, name: str, value: Term, registers: list[Register], values: dict[Term, Register]) -> None:
        """Adds one more register to those that are still to be combined, or a product to the only one."""
        if value not in self.body.multiply_adds.values():
            registers.append(values[value])
            return
        a, b = (values[factor] for factor in value.args)
        registers[:] = [
            self.builder.multiply_add(a, b, *registers) if registers else self._combine("mulf", value, a, b)
        ]

    def _combine(self, name: str, value: Term, a: Register, b: Register) -> Register:
        return self.context.arithmetic.apply(name, value.dtype, (a, b))
