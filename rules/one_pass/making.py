"""Making a sweep of a statistic and the sums around it. No exponential is of a positive number, unless one was."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import Body, element
from eqsat_tensor.ops.control import tuple_, unbundle
from eqsat_tensor.ops.leaves import scalar, truth
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.ops.sweeps import (
    Sum,
    Sweep,
    centre,
    correction,
    filled,
    mapped,
    moved,
    rows_in,
    sweep,
)
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Statement, schema
from eqsat_tensor.rules import patterns
from eqsat_tensor.rules.one_pass.centred_sums import CentredOp, SumReading, operands_in, read_sum
from eqsat_tensor.rules.one_pass.examples import example_groups
from eqsat_tensor.rules.one_pass.patterns import any_sweep, over_masks
from eqsat_tensor.rules.patterns import tensor


def _variables(number: int, op: CentredOp, x: Term) -> list[Term]:
    sizes = dict(zip(op.maps.dims[op.of_x[0]], x.shape))
    found = []
    for at, (loops, dtype) in enumerate(zip(op.maps.dims, op.body.dtypes)):
        name, shape = f"y{number}.{at}", [sizes.get(loop, ix.symbol(f"w{number}.{loop}")) for loop in loops]
        found.append(
            x if at in op.of_x else patterns.scalar(name, dtype) if at in op.scalars else tensor(name, shape, dtype)
        )
    return found


def _correction(attrs: Sweep, op: CentredOp, reading: SumReading, operands: list[Term], state: list[Term]) -> Term:
    """For each row, from the sweep's centre to the one that the sum was written around."""
    rows = [op.maps.dims[op.of_x[0]][axis] for axis in attrs.rows]
    others = [number for number in operands_in(reading.difference) if number not in op.of_x]

    def corrected(*items: Term) -> Term:
        own, written = centre(attrs, *items[: attrs.tallies]), items[attrs.tallies :]
        given = dict.fromkeys(op.of_x, own) | dict(zip(others, written))
        return correction(reading.sum, _widened(reading.difference, op.of_x, given, attrs.working))

    placed = ((operands[number], list(map(rows.index, op.maps.dims[number]))) for number in others)
    return mapped(corrected, state[0].shaped, *state[: attrs.tallies], *placed)


def _unless_empty(by: Term, length: Size) -> Term:
    """The maximum or the mean of nothing is not finite, yet a sum of no terms around it is zero."""
    has_terms = (truth(length >= 1), ())
    return mapped(lambda any_, item: arith("select", any_, item, scalar(0.0, item.dtype)), by.shaped, has_terms, by)


def _finished(attrs: Sweep, own: Sum, start: Term, by: Term, totals: list[Term]) -> Term:
    """The sum as it was written."""
    is_positive = own.degree == 2 and all(step.attrs.name in ("addf", "extf") for step in own.body.operations)

    def added(first: Term, *items: Term) -> Term:  # rounding must not make a variance negative
        total = moved(own, *items)
        return first + (arith("maximumf", total, scalar(0.0, total.dtype)) if is_positive else total)

    return mapped(added, totals[0].shaped, start, (by, rows_in(attrs, own)), *totals)


def _widened(step: Term, of_x: Sequence[int], given: Mapping[int, Term], working: str) -> Term:
    """A difference with other values for its operands. That for `x` is a centre, which must not be rounded."""
    if set(of_x).isdisjoint(operands_in(step)):
        values = {element(number, item.dtype): item for number, item in given.items()}
        return convert(Rebuilder(terms=values)(step), working)
    if not step.args:
        return given[step.attrs.operand]
    args = [_widened(arg, of_x, given, working) for arg in step.args]
    return args[0] if len(args) == 1 else arith(step.attrs.name, *args)


@schema("one-pass", example_groups, needs_reals=True)
def one_pass(
    statistic: Body, rank: int, axis: int, working: str, ops: tuple[CentredOp, ...], may_be_empty: bool = True
) -> Statement:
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
    sums = []
    for op, reading, own, totals in zip(ops, readings, operands, attrs.totals(state)):
        by = _correction(attrs, op, reading, own, state)
        sums.append(
            _finished(attrs, reading.sum, own[-1], _unless_empty(by, x.shape[axis]) if may_be_empty else by, totals)
        )
    return over_masks(together, tuple_([first, *written]), tuple_([state[0], *sums]))


make_sweep = one_pass.step()


RULES = [one_pass]
