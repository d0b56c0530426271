"""Products of narrow elements, restated on words, which is how a dot-product instruction takes them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from eqsat_tensor.builders.creation import full
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, limits
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.holes import call_body
from eqsat_tensor.ops.leaves import empty, scalar
from eqsat_tensor.ops.scalars import arith, convert, multiply_add
from eqsat_tensor.ops.structured import Maps, maps_of, projection, structured
from eqsat_tensor.ops.words import field, items_along, words, words_of
from eqsat_tensor.programs.guards import Guard
from eqsat_tensor.programs.rule import BIT_EXACT, REORDERED, Params, Statement, schema
from eqsat_tensor.rules.patterns import CONTRACTIONS, AnyOp, any_op, pointwise, sizes, tensor
from eqsat_tensor.rules.regrouping import split_axis

_MATMULS = CONTRACTIONS[:2]


def within(x: Term, low: float, high: float) -> tuple[Guard, ...]:
    least, most = limits(x.dtype)
    return tuple(map(Guard, [*([x >= low] if low > least else []), *([x <= high] if high < most else [])]))


def _product(maps: Maps, dtypes: Sequence[str]) -> AnyOp:
    return any_op(maps, dtypes=dtypes, positions=False)._replace(body=trace(dtypes, multiply_add))


def _mapped(x: Term, dtype: str, function: Callable[[Term], Term]) -> Term:
    return structured(pointwise(x.ndim, 1), lambda item, _: function(item), [x, empty(x.shaped._replace(dtype=dtype))])


def _offset(item: Term, dtype: str, amount: int) -> Term:
    return convert(item, dtype) + scalar(amount, dtype) if amount else convert(item, dtype)


def _widenings() -> Iterator[Params]:
    for maps in _MATMULS:
        yield from ((maps, (left, "i8", "i32"), 0, "i16") for left in ("i8", "u8"))
        yield maps, ("i8", "i8", "i32"), 1, "i32"
        yield maps, ("bf16", "bf16", "f32"), 0, "f32"


@schema("widen-factor", _widenings)
def widen_factor(maps: Maps, dtypes: tuple[str, str, str], operand: int, to: str) -> Statement:
    """One factor of a product is widened beforehand, and not at each use."""
    op = _product(maps, dtypes)
    operands = list(op.operands)
    operands[operand] = _mapped(operands[operand], to, lambda item: convert(item, to))
    return Statement(op.term, structured(maps, multiply_add, operands))


widen_one_factor = widen_factor.step()


@schema("narrow-values", lambda: [(2, "i32", "i16", 0), (2, "i32", "u8", -128), (2, "i32", "i8", 128)])
def narrow_values(rank: int, dtype: str, to: str, offset: int) -> Statement:
    """Integers that fit a narrower type, once an offset is taken off, pass through that type."""
    x, (low, high) = tensor("x", sizes("n", rank), dtype), limits(to)
    narrow = _mapped(x, to, lambda item: convert(_offset(item, dtype, -offset), to))
    again = _mapped(narrow, dtype, lambda item: _offset(item, dtype, offset))
    return Statement(x, again, guards=within(x, low + offset, high + offset))


through_narrow = narrow_values.step()


@schema("offset-factor", lambda: [(maps, ("i8", "u8", "i32"), 1, -128) for maps in _MATMULS])
def offset_factor(maps: Maps, dtypes: tuple[str, str, str], operand: int, offset: int) -> Statement:
    """A number that is added to one factor of an integer product multiplies the sums of the other factor instead.
    That lets an instruction for unsigned bytes take signed ones, or the reverse."""
    op, dtype = _product(maps, dtypes), dtypes[-1]
    (start,), factors, own = op.outputs, list(op.inputs), sorted(maps.loops_of(1 - operand))
    factors[operand] = _mapped(factors[operand], dtype, lambda item: _offset(item, dtype, offset))
    kept = [loop for loop in own if loop in maps.parallel]
    sums = structured(
        maps_of([projection(list(map(own.index, loops))) for loops in (maps.dims[1 - operand], kept)]),  # type: ignore[arg-type]
        lambda item, total: total + convert(item, dtype) * scalar(offset, dtype),
        [op.inputs[1 - operand], full([op.extents[loop] for loop in kept], 0, dtype)],
    )
    whole = projection(range(start.ndim))
    spread = maps_of([whole, projection([maps.dims[-1].index(loop) for loop in kept]), whole])
    corrected = structured(spread, lambda total, part, _: total + part, [op.term, sums, empty(start.type)])
    return Statement(structured(maps, multiply_add, [*factors, start]), corrected)


move_offset = offset_factor.step()


def _unrollings() -> list[Params]:
    return [(maps, *each) for maps in _MATMULS for each in (("i32", 2), ("i32", 4), ("f32", 2))]


@schema("unroll-terms", _unrollings)
def unroll_terms(maps: Maps, dtype: str, count: int) -> Statement:
    """Each step of a sum's innermost loop takes `count` terms, which are added up first. Each input becomes `count`
    slices."""
    add = functools.partial(arith, "addf" if dtype in FLOAT_BITS else "addi")
    dtypes, loop, steps = [*(f"?T{n}" for n in range(maps.inputs)), dtype], maps.reductions[-1], ix.symbol("steps")

    def term_of(items: Sequence[Term]) -> Term:
        return call_body("f", [dtype], items, [])[0]

    op = any_op(maps, dtypes=dtypes, positions=False)
    op = op._replace(body=trace(dtypes, lambda *items: add(items[-1], term_of(items[:-1]))))
    axes = [dims.index(loop) for dims in maps.dims[:-1]]
    slices = [
        part for x, axis in zip(op.inputs, axes) for part in items_along(split_axis(x, axis, steps, count), axis + 1)
    ]
    unrolled = structured(
        maps_of([*(results for results in maps.maps[:-1] for _ in range(count)), maps.maps[-1]]),
        lambda *items: add(items[-1], functools.reduce(add, (term_of(items[n:-1:count]) for n in range(count)))),
        [*slices, *op.outputs],
    )
    over = REORDERED if dtype in FLOAT_BITS else BIT_EXACT
    return Statement(op.term, unrolled, op.extents[loop] == steps * count, over=over)


unroll_sum = unroll_terms.step()


def _joinings() -> Iterator[Params]:
    for (left, right, result), (dtype, count) in (
        (maps.maps, each) for maps in _MATMULS for each in (("i8", 4), ("u8", 4), ("i8", 2), ("i16", 2), ("bf16", 2))
    ):
        yield maps_of([*[left] * count, *[right] * count, result]), 0, count, dtype
        yield maps_of([left, *[right] * count, result]), 1, count, dtype


@schema("pack-words", _joinings)
def pack_words(maps: Maps, first: int, count: int, dtype: str) -> Statement:
    """Narrow inputs that an op reads in the same way are packed into one of words, which its body takes apart."""
    stop = first + count
    dtypes = [dtype if first <= number < stop else f"?T{number}" for number in range(len(maps.maps))]
    op = any_op(maps, dtypes=dtypes, positions=False)
    parts = [tensor(f"x{number}", op.operands[first].shape, dtype) for number in range(first, stop)]
    before, after = op.operands[:first], op.operands[stop:]

    def body(*items: Term) -> tuple[Term, ...]:
        return op.body([*items[:first], *(field(items[first], n, dtype) for n in range(count)), *items[first + 1 :]])

    fewer = maps_of([*maps.maps[: first + 1], *maps.maps[stop:]])
    return Statement(op.on([*before, *parts, *after]), structured(fewer, body, [*before, words_of(parts), *after]))


pack_into_words = pack_words.step()


@schema("adjacent-words", lambda: [(2, *each) for each in (("i8", 4), ("u8", 4), ("i8", 2), ("i16", 2), ("bf16", 2))])
def adjacent_words(rank: int, dtype: str, count: int) -> Statement:
    """Words that are packed from the last axis are a view of the same memory."""
    x = tensor("x", (*sizes("n", rank), count), dtype)
    return Statement(words_of(items_along(x, rank)), words(x))


view_as_words = adjacent_words.step()


RULES = [widen_factor, narrow_values, offset_factor, unroll_terms, pack_words, adjacent_words]
