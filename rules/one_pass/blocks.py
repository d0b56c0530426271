"""What the schedules do with a sweep: cut it by rows or along its axis, split it, and spell it out."""

from __future__ import annotations

import functools

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import bundle, tuple_, unbundle
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.shapes import expand
from eqsat_tensor.ops.slices import extract_slice
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.ops.sweeps import (
    Sum,
    Sweep,
    blank_state,
    corrections,
    mapped,
    moved,
    rows_in,
    spelled_out,
    sweep,
    swept_length,
)
from eqsat_tensor.ops.transfers import read, transfer, write
from eqsat_tensor.programs.rule import Params, Statement, schema
from eqsat_tensor.programs.tiles import Span, over_tiles, part_of
from eqsat_tensor.rules.one_pass.examples import common_sweeps, example_sweeps
from eqsat_tensor.rules.one_pass.patterns import any_sweep, continued, over_masks, sliced


def _each_sweep() -> list[Params]:
    return [(attrs,) for attrs in example_sweeps()]


@schema("spell-out-sweep", _each_sweep, vectors=True, needs_reals=True)
def spell_out_sweep(attrs: Sweep) -> Statement:
    """A sweep is the plain ops that define it."""
    term = any_sweep(attrs)
    return Statement(term, spelled_out(term))


spell_out = spell_out_sweep.step()


@schema("slice-of-sweep", lambda: [(attrs, 0) for attrs in example_sweeps()], needs_reals=True)
def slice_of_sweep(attrs: Sweep, axis: int) -> Statement:
    """Some rows of a sweep's results are the sweep of those rows."""
    term, span = any_sweep(attrs), Span(ix.symbol("at"), ix.symbol("size"))
    results = zip(unbundle(term), attrs.axes[attrs.inputs :])
    parts = [extract_slice(whole, part_of(whole, [axes.index(axis)], [span])) for whole, axes in results]
    return Statement(tuple_(parts), sweep(attrs, sliced(term, axis, span)))


push_slice = slice_of_sweep.step()


@schema(
    "tile-sweep", lambda: [*_each_sweep(), *((attrs,) for attrs in common_sweeps())], vectors=True, needs_reals=True
)
def tile_sweep(attrs: Sweep) -> Statement:
    """A sweep is a loop over blocks of its axis, which carries the state."""
    term = any_sweep(attrs)
    blocks, state = Range(0, swept_length(term), ix.symbol("tile", 1)), bundle(term.args[attrs.inputs :])
    return over_masks(
        term, term, over_tiles([blocks], "for", state, [], lambda spans, own: continued(term, spans[0], own))
    )


tile_loop = tile_sweep.step()


@schema("cut-sweep", _each_sweep, needs_reals=True)
def cut_sweep(attrs: Sweep) -> Statement:
    """A sweep takes its first `head` elements, and then the rest."""
    term, head = any_sweep(attrs), ix.symbol("head")
    first = continued(term, Span(0, head), term.args[attrs.inputs :])
    rest = continued(term, Span(head, swept_length(term) - head), unbundle(first))
    return over_masks(term, term, rest, head <= swept_length(term))


cut = cut_sweep.step()


def _in_parts(own: Sum, axis: int) -> Sum:
    """The sum with a new first loop, which counts the parts of the swept axis and is the totals' first axis."""
    swept, part = own.maps.dims[0][axis], ix.dim(0)
    results = [
        [each for loop in loops for each in [part] * (loop == swept) + [ix.dim(loop + 1)]]  # type: ignore[operator]
        for loops in own.maps.dims
    ]
    return own._replace(maps=maps_of([*results[:-1], [part, *results[-1]]]))


def _gathered(parts: Term, at: int, start: Term, combiner: str) -> Term:
    loops = [*range(at), start.ndim, *range(at, start.ndim)]
    maps = maps_of([projection(loops), projection(range(start.ndim))])
    return structured(maps, lambda part, total: arith(combiner, total, part), [parts, start])


def _moved_totals(attrs: Sweep, own: Sum, totals: list[Term], by: Term) -> list[Term]:
    move, placed = functools.partial(moved, own), (by, rows_in(attrs, own))
    return [mapped(move, total.shaped, placed, *totals[: degree + 1]) for degree, total in enumerate(totals)]


@schema("split-sweep", _each_sweep, needs_reals=True)
def split_sweep(attrs: Sweep) -> Statement:
    """Equal runs of the axis are swept apart, and their totals are then moved to a common centre and added."""
    parts, steps, axis = ix.symbol("parts"), ix.symbol("steps"), attrs.axis
    term = any_sweep(attrs)
    state, inputs = term.args[attrs.inputs :], list(term.args[: attrs.inputs])
    for number, (operand, axes) in enumerate(zip(inputs, attrs.axes)):
        if axis in axes:
            at = axes.index(axis)
            groups = [[each + (each > at), *[each + 1] * (each == at)] for each in range(operand.ndim)]
            inputs[number] = expand(operand, groups, (*operand.shape[:at], parts, steps, *operand.shape[at + 1 :]))
    apart = attrs._replace(rank=attrs.rank + 1, axis=axis + 1, sums=tuple(_in_parts(own, axis) for own in attrs.sums))
    places = [axes.index(axis) for axes in apart.axes[apart.inputs :]]
    types = [each.shaped._replace(shape=(*each.shape[:at], parts, *each.shape[at:])) for each, at in zip(state, places)]
    partial = unbundle(sweep(apart, [*inputs, *blank_state(apart, types)]))
    results = [
        _gathered(part, axis, start, name)
        for part, start, name in zip(partial, state, (attrs.combiner, "addf")[: attrs.tallies])
    ]
    merged = [(each, [at + (at >= axis) for at in range(each.ndim)]) for each in results]
    for own, split, before, totals in zip(attrs.sums, apart.sums, attrs.totals(state), apart.totals(partial)):
        earlier = _moved_totals(attrs, own, before, corrections(attrs, own, state, results))
        later = _moved_totals(apart, split, totals, corrections(apart, split, partial, merged))
        results += [_gathered(part, 0, start, "addf") for part, start in zip(later, earlier)]
    return over_masks(term, term, tuple_(results), swept_length(term) == parts * steps)


split = split_sweep.step()


@schema("vectorize-sweep", _each_sweep, needs_reals=True)
def vectorize_sweep(attrs: Sweep) -> Statement:
    """A sweep on tensors is reads, the same sweep on vectors, and writes."""
    term = any_sweep(attrs)
    places = [transfer([0] * operand.ndim, operand.shape) for operand in term.args]
    vectors = sweep(attrs, [read(operand, at, scalar(0, operand.dtype)) for operand, at in zip(term.args, places)])
    written = map(write, unbundle(vectors), term.args[attrs.inputs :], places[attrs.inputs :])
    return Statement(term, tuple_(list(written)))


vectorize = vectorize_sweep.step()


RULES = [spell_out_sweep, slice_of_sweep, tile_sweep, cut_sweep, split_sweep, vectorize_sweep]
