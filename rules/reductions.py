"""Rules that change a reduction's order or precision. `exact=True` turns them off for floats."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.arrays import full
from eqsat_tensor.ir.body import body_of, element, trace
from eqsat_tensor.ir.holes import call_body
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.leaves import empty, scalar
from eqsat_tensor.ir.rule import BITS, REALS, REORDERED, Statement, Use, schema
from eqsat_tensor.ir.scalars import ARITH, arith, convert
from eqsat_tensor.ir.shapes import expand
from eqsat_tensor.ir.structured import Maps, maps_of, projection, structured
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS as WIDTHS
from eqsat_tensor.ir.types import FLOAT_BITS
from eqsat_tensor.rules.patterns import (
    CONTRACTIONS,
    NAMED,
    REDUCTIONS,
    SPLIT,
    WINDOWS,
    AnyOp,
    any_op,
    pointwise,
    windowed,
)


@schema("relax", lambda: [(maps,) for maps in (*NAMED, *SPLIT)], vectors=True)
def relax(maps: Maps) -> Statement:
    """Lets a back end fuse the op's multiply-adds and reduce within it in any order."""
    op = any_op(maps)
    return Statement(op.term, op._replace(body=body_of(op.body.dtypes, op.body.results, True)).term, over=REALS)


def relax_use(term: Term) -> Use | None:
    """None where relaxing would allow nothing new."""
    maps, body = term.attrs.maps, term.attrs.body
    names = {step.attrs.name for step in body.operations}
    fusable = "mulf" in names and not names.isdisjoint({"addf", "subf"})
    reorderable = maps.reductions and body.combiners and any(result.dtype in FLOAT_BITS for result in body.results)
    return Use((maps,)) if not body.relaxed and (fusable or reorderable) else None


relax_op = relax.step()


def neutral(combiner: str, dtype: str) -> Term:
    limit = 2 ** (WIDTHS[dtype] - 1)
    values = {"addf": -0.0, "mulf": 1.0, "maximumf": -math.inf, "minimumf": math.inf, "muli": 1, "andi": -1}
    values |= {"maxnumf": math.nan, "minnumf": math.nan, "maxsi": -limit, "minsi": limit - 1, "minui": -1}
    return scalar(values.get(combiner, 0), dtype)


def _combining(
    maps: Maps, combiner: str, dtype: str, accumulator_first: bool, factors: int = 1
) -> tuple[AnyOp, list[Term]]:
    """An op whose body combines its accumulator with an unknown value, or with a product of two; and those values."""
    dtypes = [*(f"?T{number}" for number in range(maps.inputs)), dtype]
    *inputs, total = (element(number, each) for number, each in enumerate(dtypes))
    values = [call_body(f"f{number}", [dtype], inputs, [])[0] for number in range(factors)]
    pair = (total, values[0] if factors == 1 else arith("mulf", *values))
    body = body_of(dtypes, [arith(combiner, *(pair if accumulator_first else pair[::-1]))])
    return any_op(maps, dtypes=dtypes, positions=False)._replace(body=body), values


def _form(term: Term) -> tuple[Maps, str, str, bool] | None:
    maps, body = term.attrs.maps, term.attrs.body
    if maps.outputs > 1 or not maps.reductions or not body.combiners or body.positions:
        return None
    combiner, value = body.combiners[0]
    return maps, combiner, term.dtype, body.results[0].args[1] is value


def _splits() -> Iterator[tuple[Any, ...]]:
    for maps in (*CONTRACTIONS, *REDUCTIONS[:5]):
        for combiner in ("addf", "maximumf")[: 1 if maps in CONTRACTIONS else 2]:
            yield from ((maps, combiner, "f32", True, lanes) for lanes in (True, False))


@schema("split-reduction", _splits)
def split_reduction(maps: Maps, combiner: str, dtype: str, accumulator_first: bool, lanes: bool) -> Statement:
    """The innermost reduction becomes `parts` partial ones, which are then combined. With `lanes`, adjacent elements
    go to different parts, which lie along a new last axis; otherwise each part, on a new first axis, takes a run."""
    op, _ = _combining(maps, combiner, dtype, accumulator_first)
    split, new = maps.reductions[-1], maps.rank
    parts, steps = ix.symbol("parts", 1), ix.symbol("steps")
    pair, loops = ((steps, parts), (split, new)) if lanes else ((parts, steps), (new, split))
    operands, partial_maps = [], []
    for operand, results, dims in zip(op.inputs, maps.maps, maps.dims):
        if split in dims:
            at = dims.index(split)
            groups = [[axis + (axis > at), *[axis + 1] * (axis == at)] for axis in range(len(dims))]
            operand = expand(operand, groups, (*operand.shape[:at], *pair, *operand.shape[at + 1 :]))
            results = (*results[:at], *projection(loops), *results[at + 1 :])
        operands.append(operand)
        partial_maps.append(results)
    (output,) = op.outputs
    at = output.ndim if lanes else 0
    start = full((*output.shape[:at], parts, *output.shape[at:]), neutral(combiner, dtype))
    partial_maps.append((*maps.maps[-1][:at], ix.dim(new), *maps.maps[-1][at:]))
    partial = structured(maps_of(partial_maps), op.body, [*operands, start])
    kept = projection(range(output.ndim))
    gather = maps_of([(*kept[:at], ix.dim(output.ndim), *kept[at:]), kept])
    total = structured(gather, lambda part, total: arith(combiner, total, part), [partial, output])
    over = REORDERED if dtype in FLOAT_BITS else BITS
    return Statement(op.term, total, op.extents[split] == parts * steps, over=over)


def split_use(term: Term, parts: int, steps: Size, lanes: bool) -> Use | None:
    form = _form(term)
    if form is None:
        return None
    split = form[0].reductions[-1]
    if windowed(form[0], [split]) or any(dims.count(split) > 1 for dims in form[0].dims):
        return None
    return Use((*form, lanes), {"parts": parts, "steps": steps})


split = split_reduction.step()


def _narrow_sums() -> Iterator[tuple[Any, ...]]:
    for dtype in ("f16", "bf16"):
        yield from ((maps, dtype, True, 2) for maps in (*CONTRACTIONS, *WINDOWS[:2]))
        yield from ((maps, dtype, True, 1) for maps in REDUCTIONS[:4])


@schema("widen-accumulator", _narrow_sums)
def widen_accumulator(maps: Maps, dtype: str, accumulator_first: bool, factors: int) -> Statement:
    """A 16-bit sum is accumulated in f32 and rounded once."""
    op, values = _combining(maps, "addf", dtype, accumulator_first, factors)
    (output,) = op.outputs

    def converted(source: Term, to: str) -> Term:
        result = empty(source.type._replace(dtype=to))
        return structured(pointwise(source.ndim, 1), lambda item, _: convert(item, to), [source, result])

    wide = [convert(value, "f32") for value in values]
    body = trace([*op.body.dtypes[:-1], "f32"], lambda *items: items[-1] + (wide[0] * wide[1] if wide[1:] else wide[0]))
    total = structured(maps, body, [*op.inputs, converted(output, "f32")])
    return Statement(op.term, converted(total, dtype), over=REALS)


def widen_use(term: Term) -> Use | None:
    form = _form(term)
    if form is None or form[1] != "addf" or form[2] not in ("f16", "bf16"):
        return None
    value = term.attrs.body.combiners[0][1]
    return Use((form[0], form[2], form[3], 2 if value.op is ARITH and value.attrs.name == "mulf" else 1))


widen = widen_accumulator.step()


RULES = [relax, split_reduction, widen_accumulator]
