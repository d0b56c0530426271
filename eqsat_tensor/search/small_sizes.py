"""Up to which values a kernel's run-time sizes deserve versions of their own.

A size with typical values gets one for each small value among them. Any other gets one where it is the length of the
rows that lanes run along, since a short row is all edge, or where it counts the rows of a product.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.schedules.offers import Shortness, Stages
from eqsat_tensor.egraph.schedules.roles import batched_panels, summed_operands
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS
from eqsat_tensor.ops.body import body_weight
from eqsat_tensor.ops.control import GET
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import product
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.rules.patterns import is_contraction
from eqsat_tensor.rules.slices import is_fill
from eqsat_tensor.search.regions import Subgraph

APART = 2  # times; one kernel serves values that are closer together
_MANY_ROWS = 64  # fewer short rows take no time to speak of
_FEW_ELEMENTS = 4
_FEW_ROWS = 4  # of a product, which does not repay packing its matrix
_MULTIPLY_ADD = 2  # operations
_BLOCK = 256  # terms, the fewest that `accuracy.py` cuts a long sum into
_LONG_SUM = (1 << 20) - 1  # terms, which leave the longest remainder of any block
_MINOR = 64  # times less work
_LIGHT = 8  # additions for each element


class Limit(NamedTuple):
    """A version serves a size up to a value, and takes the offers from a stage on."""

    size: Size
    most: int
    stage: int = 0


def is_product(op: Term) -> bool:
    """Whether it is a contraction of matrices, and not of a matrix and a vector."""
    maps = op.attrs.maps
    return is_contraction(op) and not any(set(maps.parallel) <= maps.loops_of(each) for each in summed_operands(maps))


def _counts_tuples(op: Term, size: Size) -> bool:
    """Whether an elementwise op makes so many tuples of a few elements in a row, several of which share a register."""
    shape = op.args[-1].shape
    return not op.attrs.maps.reductions and shape[-2:-1] == (size,) and ix.bounds(shape[-1])[1] <= _FEW_ELEMENTS


def _row_lengths(op: Term) -> Iterator[Size]:
    """Of the loops that lanes may run along: the last axis of the result, or of every input that is not broadcast."""
    maps, sizes = op.attrs.maps, extents(op)
    is_along_result = not maps.reductions or is_product(op)
    adjacent = {dims[-1] for dims in maps.dims[: maps.inputs] if dims and len(dims) == maps.rank}
    for loop in reversed(range(maps.rank)):
        is_last = (is_along_result and maps.dims[-1][-1:] == (loop,)) or adjacent == {loop}
        is_last |= _counts_tuples(op, sizes[loop])
        if is_last and ix.bounds(product((*sizes[:loop], *sizes[loop + 1 :])))[1] >= _MANY_ROWS:
            yield sizes[loop]


def _is_of_blocks(size: Size) -> bool:
    divisors = (atom.parts[1] for atom, _ in ix.parts_of(size) if atom.kind == "floordiv")
    return any(isinstance(divisor, int) and divisor >= _BLOCK for divisor in divisors)


def _is_minor(op: Term) -> bool:
    """Whether it only adds up the blocks of a long sum, or what they leave, and so takes little of the sum's time."""
    sizes = [size for size in extents(op) if isinstance(size, int) or _is_of_blocks(size)]
    frame, leaves = Frame(), ix.leaves(product(sizes))
    frame.sizes.update(dict.fromkeys(leaves, _LONG_SUM))
    return bool(leaves) and math.prod(map(frame.count, sizes)) * _MINOR < _LONG_SUM


def _typical_values(size: Size) -> list[int]:
    hinted = [atom for atom in ix.leaves(size) if atom.typical]
    frame, values = Frame(), set()
    for point in itertools.product(*(atom.typical for atom in hinted)) if hinted else ():
        frame.sizes.update(zip(hinted, point))
        values.add(frame.count(size))
    return sorted(values)


def _is_light(op: Term) -> bool:
    """Whether a short row takes less time an element at a time than its masks would."""
    body = op.attrs.body
    converts = any("f16" in step.dtype and step.attrs.name != "select" for step in body.operations if step.op is ARITH)
    converts |= len(set(body.dtypes)) > 1 and any("f16" in each for each in body.dtypes)
    return not is_product(op) and body_weight(body, True) <= _LIGHT and not converts


def _typical_limits(size: Size, shortness: Shortness) -> Iterator[Limit]:
    """The small ones of a size's typical values, and of several close ones the largest."""
    values: list[int] = []
    for value in reversed(_typical_values(size)):
        if 0 < value <= shortness.typical and (not values or value == 1 or value * APART <= values[0]):
            values.insert(0, value)
    return (Limit(size, value) for value in values)


def _plain_lanes(size: Size, ops: Sequence[Term], stages: Stages) -> int:
    """The lanes that LLVM finds along a size in plain loops: none if it would have to fuse or to reorder."""
    work = [op for op in ops if not is_fill(op)]
    if len(work) != 1:
        return 0
    (maps, body, _), loop = work[0].attrs, extents(work[0]).index(size)
    if not maps.projections or body.lookups or any(loop in dims[:-1] for dims in maps.dims):
        return 0
    if loop in maps.parallel:
        return stages.lanes(body.lane_dtypes)
    is_orderless = body.combiners and all(each not in FLOAT_BITS for each in body.dtypes)
    return stages.lanes_for("partial-sums", body.lane_dtypes) if is_orderless else 0


def _light_limits(size: Size, ops: Sequence[Term], stages: Stages, shortness: Shortness) -> Iterator[Limit]:
    yield Limit(size, 1, shortness.plain_stage)
    if down_columns := [op for op in ops if op.attrs.maps.reductions and op.args[-1].shape[-1:] == (size,)]:
        held = min(shortness.row, 2 * stages.lanes(down_columns[0].attrs.body.lane_dtypes))
        yield Limit(size, held, shortness.stage)  # plain loops would keep so few totals in memory, and wait for them
    longest = max(shortness.plain_row, shortness.plain_registers * _plain_lanes(size, ops, stages) - 1)
    yield Limit(size, _FEW_ELEMENTS if any(_counts_tuples(op, size) for op in ops) else longest, shortness.plain_stage)


def _row_limits(size: Size, ops: Sequence[Term], stages: Stages, shortness: Shortness) -> list[Limit]:
    along = [op for op in ops if size in extents(op)]
    if wide := [op for op in along if is_product(op) and op.shape[-1] is size]:
        return [Limit(size, most, shortness.stage) for most in (1, stages.lanes(wide[0].attrs.body.lane_dtypes))]
    if any(map(is_product, along)):  # it is the length of a sum, and the lanes can run along the columns instead
        return []
    if all(map(_is_light, along)):
        return list(_light_limits(size, along, stages, shortness))
    return [Limit(size, shortness.row, shortness.stage)]


def _product_rows(op: Term) -> Iterator[Size]:
    """Of a product for which egglog's versions do not suffice. Those are made only where there is no batch of matrices,
    and all but the first convert a narrow matrix into a buffer, which a few rows do not repay."""
    if is_product(op) and op.kind == "tensor" and op.ndim > 1 and extents(op).count(op.shape[-2]) == 1:
        converts = op.dtype in FLOAT_BITS and len(op.attrs.body.operations) > _MULTIPLY_ADD
        if converts or batched_panels(op.attrs.maps):
            yield op.shape[-2]


def limits_of(region: Subgraph, stages: Stages, shortness: Shortness) -> Iterator[Limit]:
    ops, sizes = [op for op in reversed(region.members) if op.op is STRUCTURED], region.sizes.values()
    if ops and all(_is_minor(op) or is_fill(op) for op in ops) and not is_fill(ops[0]):
        return
    rank = max((op.attrs.maps.rank for op in ops), default=0)  # ops of fewer loops take little of the time
    lengths = (length for op in ops if op.attrs.maps.rank == rank for length in _row_lengths(op))
    rows = [size for size in dict.fromkeys(lengths) if size in sizes]
    if hinted := [size for size in (sizes if any(map(is_contraction, ops)) else rows) if _typical_values(size)]:
        size = min(hinted, key=_typical_values)
        is_light = size in rows and not region.streams and all(_is_light(op) for op in ops if size in extents(op))
        for limit in _typical_limits(size, shortness):
            is_plain = is_light and 1 < limit.most < shortness.plain_row // APART
            yield limit._replace(stage=shortness.plain_stage) if is_plain else limit
    if region.streams:  # a short sweep is quick, unless the lanes run along its results
        swept = (each.shape[-1] for each in region.members if each.op is GET and each.ndim)
        yield from (Limit(size, shortness.row) for size in dict.fromkeys(swept) if size in sizes and size not in hinted)
    else:
        yield from (limit for size in rows if size not in hinted for limit in _row_limits(size, ops, stages, shortness))
        counts = dict.fromkeys(size for op in ops for size in _product_rows(op) if size in sizes and size not in hinted)
        yield from (Limit(size, most, shortness.stage) for size in counts for most in (1, _FEW_ROWS))
