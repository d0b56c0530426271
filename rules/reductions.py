"""Rules that change a reduction's order or precision. `exact=True` turns them off for floats."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from eqsat_tensor.builders.creation import full
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, HALF_FLOATS
from eqsat_tensor.ops.body import body_of, element, neutral, trace
from eqsat_tensor.ops.holes import call_body
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.shapes import expand
from eqsat_tensor.ops.structured import Maps, maps_of, projection, structured
from eqsat_tensor.programs.rule import BIT_EXACT, REALS, REORDERED, Params, Statement, Suggestion, schema
from eqsat_tensor.rules.patterns import (
    CONTRACTIONS,
    NAMED,
    REDUCTIONS,
    SPLIT,
    WINDOWS,
    AnyOp,
    any_op,
    pointwise,
    spelled,
    windowed,
)

_LEADING_LOOP = tuple(map(spelled, ("ba->a", "cab->ab", "abc->bc", "abc->ac")))
_SEVERAL_LOOPS = tuple(map(spelled, ("ab->.", "abc->.", "abc->a", "abc->c", "abcd->d", "abcd->b", "abcd->ab")))


@schema("relax", lambda: [(maps,) for maps in (*NAMED, *SPLIT)], vectors=True)
def relax(maps: Maps) -> Statement:
    """Lets a back end reduce in any order, and add a product to the op's own accumulator without rounding it first."""
    op = any_op(maps)
    return Statement(op.term, op._replace(body=body_of(op.body.dtypes, op.body.results, True)).term, over=REALS)


def relax_suggestion(term: Term) -> Suggestion | None:
    """None where relaxing would allow nothing new."""
    maps, body = term.attrs.maps, term.attrs.body
    reorderable = maps.reductions and body.combiners and any(result.dtype in FLOAT_BITS for result in body.results)
    return Suggestion((maps,)) if reorderable and not body.relaxed else None


relax_op = relax.step()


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


def reduction_form(term: Term) -> tuple[Maps, str, str, bool] | None:
    """For an op that only combines values into one result: its maps, combiner, dtype and order of operands."""
    maps, body = term.attrs.maps, term.attrs.body
    if maps.outputs > 1 or not maps.reductions or not body.combiners or body.positions:
        return None
    combiner, value = body.combiners[0]
    return maps, combiner, term.dtype, body.results[0].args[1] is value


def _gathered(partial: Term, output: Term, axes: Sequence[int], combiner: str) -> Term:
    """`output` combined with partial results, which lie along these axes."""
    kept, reduced = iter(range(output.ndim)), iter(range(output.ndim, partial.ndim))
    loops = [next(reduced if axis in axes else kept) for axis in range(partial.ndim)]
    maps = maps_of([projection(loops), projection(range(output.ndim))])
    return structured(maps, lambda part, total: arith(combiner, total, part), [partial, output])


def _regrouped(dtype: str) -> str:
    return REORDERED if dtype in FLOAT_BITS else BIT_EXACT


def _splits() -> Iterator[Params]:
    for maps in (*CONTRACTIONS, *REDUCTIONS[:5]):
        for combiner in ("addf", "maximumf")[: 1 if maps in CONTRACTIONS else 2]:
            yield from ((maps, combiner, "f32", True, lanes) for lanes in (True, False))
    yield from ((maps, "addf", "f32", True, False) for maps in _LEADING_LOOP)


@schema("split-reduction", _splits)
def split_reduction(maps: Maps, combiner: str, dtype: str, accumulator_first: bool, lanes: bool) -> Statement:
    """The innermost reduction becomes `parts` partial ones, which are then combined. With `lanes`, adjacent elements
    go to different parts, which lie along a new last axis; otherwise each part, on a new first axis, takes a run."""
    op, _ = _combining(maps, combiner, dtype, accumulator_first)
    split, new = maps.reductions[-1], maps.rank
    parts, steps = ix.symbol("parts"), ix.symbol("steps")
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
    total = _gathered(partial, output, [at], combiner)
    return Statement(op.term, total, op.extents[split] == parts * steps, over=_regrouped(dtype))


def split_suggestion(term: Term, parts: Size, steps: Size, lanes: bool) -> Suggestion | None:
    form = reduction_form(term)
    if form is None or term.dtype == "i1":  # z3 finds no proof for those, and takes a second to say so
        return None
    split = form[0].reductions[-1]
    if windowed(form[0], [split]) or any(dims.count(split) > 1 for dims in form[0].dims):
        return None
    return Suggestion((*form, lanes), {"parts": parts, "steps": steps})


split = split_reduction.step()


def parts_loop(maps: Maps) -> int | None:
    """The loop that counts the runs of a split reduction: the last one, which operands have just before the run."""
    last = maps.rank - 1
    pairs = (pair for dims in maps.dims for pair in itertools.pairwise(dims))
    return last if last in maps.parallel and any(a == last and b in maps.reductions for a, b in pairs) else None


def _long_sums() -> list[Params]:
    return [(maps, "addf", "f32", True) for maps in (*CONTRACTIONS, *REDUCTIONS[:5], *_LEADING_LOOP)]


@schema("cut-reduction", _long_sums)
def cut_reduction(maps: Maps, combiner: str, dtype: str, accumulator_first: bool) -> Statement:
    """An op's only reduction is cut after `head` steps. The rest is reduced first, while the total is still small."""
    op, _ = _combining(maps, combiner, dtype, accumulator_first)
    (loop,) = maps.reductions
    head, length = ix.symbol("head"), op.extents[loop]
    rest = op.cut(op.operands, {loop: (head, length - head)})
    return Statement(op.term, op.cut([*op.inputs, rest], {loop: (0, head)}), head <= length, over=_regrouped(dtype))


def cut_suggestion(term: Term, head: Size) -> Suggestion | None:
    form = reduction_form(term)
    return None if form is None or windowed(form[0], form[0].reductions) else Suggestion(form, {"head": head})


cut = cut_reduction.step()


def _staged_sums() -> Iterator[Params]:
    yield from ((maps, "addf", "f32", True, loop) for maps in _SEVERAL_LOOPS for loop in maps.reductions)


@schema("reduce-in-stages", _staged_sums)
def reduce_in_stages(maps: Maps, combiner: str, dtype: str, accumulator_first: bool, first: int) -> Statement:
    """Of several reduction loops, one is reduced first. The others are its result's leading axes, and are combined
    by a second op."""
    op, _ = _combining(maps, combiner, dtype, accumulator_first)
    (output,) = op.outputs
    later = [loop for loop in maps.reductions if loop != first]
    start = full((*(op.extents[loop] for loop in later), *output.shape), neutral(combiner, dtype))
    partial = structured(maps_of([*maps.maps[:-1], (*projection(later), *maps.maps[-1])]), op.body, [*op.inputs, start])
    return Statement(op.term, _gathered(partial, output, range(len(later)), combiner), over=_regrouped(dtype))


def stage_suggestion(term: Term, first: int) -> Suggestion | None:
    form = reduction_form(term)
    return None if form is None else Suggestion((*form, first))


stage = reduce_in_stages.step()


def _crossed_reductions() -> Iterator[Params]:
    for maps in map(spelled, ("ba->.", "acb->a", "cba->a")):
        yield from ((maps, combiner, "f32", True) for combiner in ("addf", "maximumf"))


@schema("swap-reductions", _crossed_reductions)
def swap_reductions(maps: Maps, combiner: str, dtype: str, accumulator_first: bool) -> Statement:
    """An op's last two reduction loops change places."""
    op, _ = _combining(maps, combiner, dtype, accumulator_first)
    outer, inner = maps.reductions[-2:]
    point = [ix.dim({outer: inner, inner: outer}.get(loop, loop)) for loop in range(maps.rank)]
    swapped = maps_of([[ix.at_point(result, point) for result in results] for results in maps.maps])
    return Statement(op.term, structured(swapped, op.body, op.operands), over=_regrouped(dtype))


swap = swap_reductions.step()


def _plain_sums() -> list[Params]:
    return [(maps, "addf", dtype, True) for maps in REDUCTIONS[:4] for dtype in ("f32", *HALF_FLOATS)]


@schema("round-terms", _plain_sums)
def round_terms(maps: Maps, combiner: str, dtype: str, accumulator_first: bool) -> Statement:
    """Each term of a sum passes through a bitcast to its own type. A product that is later fused into the op is then
    not added directly, so it stays rounded."""
    op, (value,) = _combining(maps, combiner, dtype, accumulator_first)
    pair = (element(maps.inputs, dtype), arith("bitcast", value, option=dtype))
    body = body_of(op.body.dtypes, [arith(combiner, *(pair if accumulator_first else pair[::-1]))])
    return Statement(op.term, op._replace(body=body).term)


keep_rounded = round_terms.step()


def _narrow_reductions() -> Iterator[Params]:
    for dtype in HALF_FLOATS:
        yield from ((maps, "addf", dtype, True, 2) for maps in (*CONTRACTIONS, *WINDOWS[:2]))
        yield from ((maps, "addf", dtype, True, 1) for maps in (*REDUCTIONS[:5], _SEVERAL_LOOPS[0]))
        yield from ((maps, "mulf", dtype, True, 1) for maps in REDUCTIONS[:3])


@schema("widen-accumulator", _narrow_reductions)
def widen_accumulator(maps: Maps, combiner: str, dtype: str, accumulator_first: bool, factors: int) -> Statement:
    """A 16-bit sum or product is accumulated in f32 and rounded once."""
    op, values = _combining(maps, combiner, dtype, accumulator_first, factors)
    (output,) = op.outputs

    def converted(source: Term, to: str) -> Term:
        result = empty(source.shaped._replace(dtype=to))
        return structured(pointwise(source.ndim, 1), lambda item, _: convert(item, to), [source, result])

    wide = [convert(value, "f32") for value in values]
    value = wide[0] * wide[1] if wide[1:] else wide[0]
    body = trace([*op.body.dtypes[:-1], "f32"], lambda *items: arith(combiner, items[-1], value))
    total = structured(maps, body, [*op.inputs, converted(output, "f32")])
    return Statement(op.term, converted(total, dtype), over=REALS)


def widen_suggestion(term: Term) -> Suggestion | None:
    form = reduction_form(term)
    if form is None or form[1] not in ("addf", "mulf") or form[2] not in HALF_FLOATS:
        return None
    return Suggestion((*form, 2 if term.attrs.body.summed_products else 1))


widen = widen_accumulator.step()


RULES = [relax, split_reduction, cut_reduction, reduce_in_stages, swap_reductions, round_terms, widen_accumulator]
