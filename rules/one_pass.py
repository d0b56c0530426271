"""Computing a statistic and the sums around it in one pass: making a sweep, and cutting it into blocks.

`ops/sweeps.py` says what a sweep is. No exponential here is of a positive number, unless one of the input's was.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import Body, element, trace
from eqsat_tensor.ops.control import bundle, tuple_, unbundle
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.shapes import expand
from eqsat_tensor.ops.slices import extract_slice
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.ops.sweeps import (
    Sum,
    Sweep,
    blank_state,
    centre_of,
    filled,
    mapped,
    moved,
    rows_in,
    spelled_out,
    sweep,
    swept_length,
)
from eqsat_tensor.ops.transfers import read, transfer, write
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import REALS, Params, Statement, schema
from eqsat_tensor.programs.tiles import Span, over_tiles, part_of
from eqsat_tensor.rules import patterns
from eqsat_tensor.rules.centred_sums import CentredOp, Reading, operands_in, read_sum
from eqsat_tensor.rules.patterns import spelled, tensor


def any_sweep(attrs: Sweep, kind: str = "tensor", lengths: Mapping[int, Size] | None = None) -> Term:
    """A pattern for every sweep with these attributes. Its operand `n` is `xn_`, and axis `a` of `x` has size `da_`."""
    own = [(lengths or {}).get(axis, ix.symbol(f"d{axis}_")) for axis in range(attrs.rank)]

    def operand(number: int, at: int) -> tuple[list[Size], str]:
        each = attrs.sums[number]
        loops = zip(each.axes(at), each.maps.dims[at])
        return [ix.symbol(f"w{number}.{loop}_") if a is None else own[a] for a, loop in loops], each.body.dtypes[at]

    rows = [own[axis] for axis in attrs.rows]
    types = [(own, attrs.statistic.dtypes[0])]
    types += [operand(number, at) for number, each in enumerate(attrs.sums) for at in range(1, each.maps.inputs)]
    types += [(rows, dtype) for dtype in (attrs.statistic.dtypes[1], attrs.working)[: attrs.tallies]]
    types += [operand(number, -1) for number, each in enumerate(attrs.sums) for _ in range(each.totals)]
    return sweep(attrs, [tensor(f"x{number}_", *each, kind) for number, each in enumerate(types)])


def sliced(term: Term[Sweep], axis: int, span: Span) -> list[Term]:
    """A sweep's operands, cut along an axis of `x`."""
    return [
        extract_slice(operand, part_of(operand, [axes.index(axis)], [span])) if axis in axes else operand
        for operand, axes in zip(term.args, term.attrs.axes)
    ]


def continued(term: Term[Sweep], span: Span, state: Sequence[Term]) -> Term:
    """The sweep of a part of its axis, from another state."""
    return sweep(term.attrs, [*sliced(term, term.attrs.axis, span)[: term.attrs.inputs], *state])


def over_masks(term: Term[Sweep], lhs: Term, rhs: Term, when: ix.Cond = True) -> Statement:
    """Under a maximum, `x` and the maximum so far may be -inf."""
    attrs = term.attrs
    is_maskable = attrs.combiner == "maximumf" and all(each.exponential for each in attrs.sums)
    masked = (term.args[0], term.args[attrs.inputs]) * is_maskable
    return Statement(lhs, rhs, when, over=REALS, masked=masked)


# Making a sweep


def _variables(number: int, op: CentredOp, x: Term) -> list[Term]:
    sizes = dict(zip(op.maps.dims[op.of_x[0]], x.shape))
    found = []
    for at, (loops, dtype) in enumerate(zip(op.maps.dims, op.body.dtypes)):
        name, shape = f"y{number}.{at}", [sizes.get(loop, ix.symbol(f"w{number}.{loop}")) for loop in loops]
        found.append(
            x if at in op.of_x else patterns.scalar(name, dtype) if at in op.scalars else tensor(name, shape, dtype)
        )
    return found


def _finished(
    attrs: Sweep, op: CentredOp, reading: Reading, operands: list[Term], centre: Term, totals: list[Term]
) -> Term:
    """The sum as it was written, from its totals around the sweep's centre."""
    rows = [op.maps.dims[op.of_x[0]][axis] for axis in attrs.rows]
    others = [number for number in operands_in(reading.difference) if number not in op.of_x]

    def difference(at: Term, *items: Term) -> Term:
        given = dict.fromkeys(op.of_x, at) | dict(zip(others, items))
        return _widened(reading.difference, op.of_x, given, attrs.working)

    placed = ((operands[number], list(map(rows.index, op.maps.dims[number]))) for number in others)
    shift = mapped(difference, centre.shaped, centre, *placed)
    total = moved(reading.sum, totals, shift, rows_in(attrs, reading.sum))[-1]
    is_positive = reading.sum.degree == 2 and not reading.sum.body.operations[1:]

    def added(start: Term, item: Term) -> Term:  # rounding must not make a variance negative
        return start + (arith("maximumf", item, scalar(0.0, item.dtype)) if is_positive else item)

    return mapped(added, total.shaped, operands[-1], total)


def _widened(step: Term, of_x: Sequence[int], given: Mapping[int, Term], working: str) -> Term:
    """A difference with other values for its operands. That for `x` is a centre, which must not be rounded."""
    if set(of_x).isdisjoint(operands_in(step)):
        values = {element(number, item.dtype): item for number, item in given.items()}
        return convert(Rebuilder(terms=values)(step), working)
    if not step.args:
        return given[step.attrs.operand]
    args = [_widened(arg, of_x, given, working) for arg in step.args]
    return args[0] if len(args) == 1 else arith(step.attrs.name, *args)


def _examples() -> Iterator[Params]:
    """Attention, a log-sum-exp, a variance, and a cross-entropy with soft labels."""

    def summed(maps: str, value: object, centres: tuple[int, ...] = (1,)) -> CentredOp:
        own = spelled(maps)
        body = trace(["f32"] * len(own.maps), lambda *items: items[-1] + value(*items[:-1]))  # type: ignore[operator]
        return CentredOp(own, body, (0,), centres)

    largest = trace(["f32"] * 2, lambda item, total: arith("maximumf", total, item))
    powers = summed("ab,a->a", lambda x, top: arith("exp", x - top))
    yield largest, 2, 1, "f32", (powers, summed("ac,a,cb->ab", lambda x, top, v: arith("exp", x - top) * v))
    yield largest, 2, 1, "f32", (powers,)
    total = trace(["f32"] * 2, lambda item, total: total + item)
    yield total, 2, 1, "f32", (summed("ab,a->a", lambda x, mean: (x - mean) * (x - mean)),)
    yield largest, 2, 1, "f32", (powers, summed("ab,a,a,ab->a", lambda x, top, log, y: y * (x - top - log), (1, 2)))


@schema("one-pass", _examples, needs_reals=True)
def one_pass(statistic: Body, rank: int, axis: int, working: str, ops: tuple[CentredOp, ...]) -> Statement:
    """A maximum or a sum, and sums of exponentials or of powers around any centres, are one sweep. Its totals are
    moved to those centres at the end."""
    readings = [reading for op in ops if (reading := read_sum(op, working))]
    attrs = Sweep(statistic, rank, axis, working, tuple(reading.sum for reading in readings))
    x, start = (any_sweep(attrs).args[at] for at in (0, attrs.inputs))
    operands = [_variables(number, op, x) for number, op in enumerate(ops)]
    first = structured(maps_of([projection(range(rank)), projection(attrs.rows)]), statistic, [x, start])
    written = [structured(op.maps, op.body, own) for op, own in zip(ops, operands)]
    weights = [own[number] for reading, own in zip(readings, operands) for number in reading.weights]
    types = [start.shaped._replace(dtype=working)] * (attrs.tallies - 1)
    types += [total.shaped for total, own in zip(written, attrs.sums) for _ in range(own.totals)]
    together = sweep(attrs, [x, *weights, start, *(filled(each, 0.0) for each in types)])
    state = unbundle(together)
    centre = centre_of(attrs, state)
    finishing = zip(ops, readings, operands, attrs.totals(state))
    sums = (_finished(attrs, op, reading, own, centre, totals) for op, reading, own, totals in finishing)
    return over_masks(together, tuple_([first, *written]), tuple_([state[0], *sums]))


make_sweep = one_pass.step()


# Scheduling a sweep


def example_sweeps() -> list[Sweep]:
    return [one_pass.statement(params).rhs.args[0].args[0].attrs for params in _examples()]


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


@schema("tile-sweep", _each_sweep, vectors=True, needs_reals=True)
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
    centre, own_centres = centre_of(attrs, results), centre_of(apart, partial)
    shift = mapped(operator.sub, centre.shaped, centre_of(attrs, state), centre)
    shifts = mapped(
        operator.sub, own_centres.shaped, own_centres, (centre, [at + (at >= axis) for at in range(centre.ndim)])
    )
    for own, split, before, totals in zip(attrs.sums, apart.sums, attrs.totals(state), apart.totals(partial)):
        pairs = zip(moved(split, totals, shifts, rows_in(apart, split)), moved(own, before, shift, rows_in(attrs, own)))
        results += [_gathered(part, 0, start, "addf") for part, start in pairs]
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


RULES = [one_pass, spell_out_sweep, slice_of_sweep, tile_sweep, cut_sweep, split_sweep, vectorize_sweep]
