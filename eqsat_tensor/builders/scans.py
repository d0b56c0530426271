"""Running sums, as ordinary reductions over short blocks.

Within a block, each result sums the elements up to its own place. It starts from the sum of the blocks before its own,
which is the same problem on one total for each block. So the work is linear, and no op has a chain longer than a block.
"""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.pointwise import TermLike, as_term, astype
from eqsat_tensor.builders.reductions import reduce
from eqsat_tensor.builders.reshaping import along_axis, pad
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, HALF_FLOATS, UNSIGNED_BITS, dtype_name
from eqsat_tensor.ops import control, leaves, shapes, slices
from eqsat_tensor.ops.body import neutral, position
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.structured import maps_of, projection, structured

_BLOCK = 16  # one row of a block's results fills the widest register
_LEVELS_WITHOUT_BOUND = 2  # of blocks, for a length that has no bound. A loop then takes their totals in turn.


def _combiner(dtype: str) -> str:
    return "addf" if dtype in FLOAT_BITS else "ori" if dtype == "i1" else "addi"


def _zero(dtype: str) -> Term:
    return neutral(_combiner(dtype), dtype)


def _add(a: Term, b: Term) -> Term:
    return arith(_combiner(a.dtype), a, b)


def _window(x: Term, axis: int, offset: Size, length: Size, drop: bool = False) -> slices.Window:
    offsets = [offset if number == axis else 0 for number in range(x.ndim)]
    return slices.window(offsets, [*x.shape[:axis], length, *x.shape[axis + 1 :]], dropped=[axis] * drop)


def _triangle(x: Term, axis: int, start: Term, inclusive: bool) -> Term:
    """`start` plus the elements before each place, and its own if `inclusive`. The work is quadratic."""

    def step(item: Term, total: Term) -> Term:
        counts = arith("cmpi", position(x.ndim), position(axis), option="sle" if inclusive else "slt")
        return _add(total, arith("select", counts, item, _zero(x.dtype)))

    terms = [x.ndim if number == axis else number for number in range(x.ndim)]
    return structured(maps_of([projection(terms), projection(range(x.ndim))]), step, [x, start])


def _in_turn(x: Term, axis: int) -> Term:
    """The sums of the elements before each place, by a loop."""

    def step(at: Index, carried: Term) -> Term:
        (total, sums), here = control.unbundle(carried), _window(x, axis, at, 1, drop=True)
        same = projection(range(total.ndim))
        more = structured(maps_of([same, same]), _add, [slices.extract_slice(x, here), total])
        return control.tuple_([more, slices.insert_slice(total, sums, here)])

    first = [full([*x.shape[:axis], *x.shape[axis + 1 :]], _zero(x.dtype)), leaves.empty(x.type)]
    return control.get(control.loop([Range(0, x.shape[axis])], control.tuple_(first), step), 1)


def _sums(x: Term, axis: int, level: int = 0) -> Term:
    """Below the first level, a place's own element is left out."""
    length = x.shape[axis]
    longest = ix.bounds(length)[1]
    if longest <= _BLOCK:
        return _triangle(x, axis, full(x.shape, _zero(x.dtype)), level == 0)
    if level >= _LEVELS_WITHOUT_BOUND and math.isinf(longest):
        return _in_turn(x, axis)
    count = ix.ceildiv(length, _BLOCK)
    spare = [(0, count * _BLOCK - length if number == axis else 0) for number in range(x.ndim)]
    is_even = length % _BLOCK == 0
    groups = [[number + (number > axis), *[axis + 1] * (number == axis)] for number in range(x.ndim)]
    shape = [*x.shape[:axis], count, _BLOCK, *x.shape[axis + 1 :]]
    blocks = shapes.expand(x if is_even is True else pad(x, spare, _zero(x.dtype)), groups, shape)
    before = _sums(reduce(blocks, _add, _zero(x.dtype), axis + 1), axis, level + 1)
    loops = projection(range(blocks.ndim))
    spread = maps_of([loops[: axis + 1] + loops[axis + 2 :], loops])
    start = structured(spread, lambda item, _: item, [before, leaves.empty(blocks.type)])
    sums = shapes.collapse(_triangle(blocks, axis + 1, start, level == 0), groups)
    return sums if sums.shape == x.shape else slices.extract_slice(sums, _window(x, axis, 0, length))


def cumsum(x: TermLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Term:
    """As NumPy's, which widens integers to 64 bits unless `dtype` is given. 16-bit floats are added in f32."""
    x = as_term(x)
    rows, along = along_axis("cumsum", x, axis)
    default = x.dtype if x.dtype in FLOAT_BITS else "u64" if x.dtype in UNSIGNED_BITS else "i64"
    result = default if dtype is None else dtype_name(dtype)
    terms = astype(astype(rows, result), "f32" if result in HALF_FLOATS else result)
    return astype(terms if 0 in terms.shape else _sums(terms, along), result)
