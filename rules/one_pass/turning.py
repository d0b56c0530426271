"""Moving a transposition into the op or the sweep under it, so that another axis comes to lie along the lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import position, trace
from eqsat_tensor.ops.control import tuple_, unbundle
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.shapes import permute
from eqsat_tensor.ops.structured import Maps, structured
from eqsat_tensor.ops.sweeps import Sweep, sweep
from eqsat_tensor.programs.rule import Params, Statement, schema
from eqsat_tensor.rules.one_pass.examples import example_sweeps
from eqsat_tensor.rules.one_pass.patterns import any_sweep, turned, turned_maps
from eqsat_tensor.rules.patterns import RANKS, any_op, pointwise, sizes, spelled, tensor


def to_last(rank: int, axis: int) -> tuple[int, ...]:
    """The order of axes that makes one of them the last."""
    return (*(each for each in range(rank) if each != axis), axis)


def _turned(operand: Term, loops: Sequence[int | None], loop: int) -> Term:
    return operand if loops[-1] == loop else permute(operand, to_last(operand.ndim, loops.index(loop)))


def _ops() -> Iterator[Params]:
    yield from ((pointwise(rank, inputs), rank - 2, (0,) * inputs, True) for rank in RANKS[1:] for inputs in (0, 1))
    yield from ((spelled(maps), loop, (0,), False) for maps, loop in (("ac,bc->ab", 0), ("abd,acd->abc", 1)))


@schema("turn-op", _ops, needs_reals=True)
def turn_op(maps: Maps, loop: int, operands: tuple[int, ...], overwrites: bool) -> Statement:
    """An op whose result is transposed, so that one loop comes last, is the op on transposed operands."""
    op = any_op(maps, ignores=[maps.inputs] * overwrites)
    new_maps, numbers = turned_maps(maps, loop, operands)
    inputs = [_turned(x, maps.dims[n], loop) if n in operands else x for n, x in enumerate(op.inputs)]
    start = _turned(op.outputs[0], maps.dims[-1], loop)
    body = trace(op.body.dtypes, lambda *items: op.body(items, list(map(position, numbers))))
    origin = [op.origin[numbers.index(each)] for each in range(maps.rank)]
    result = structured(new_maps, body, [*inputs, empty(start.type) if overwrites else start], origin)
    return Statement(_turned(op.term, maps.dims[-1], loop), result)


push_into_op = turn_op.step()


@schema("turn-sweep", lambda: [(attrs,) for attrs in example_sweeps()[:2]], needs_reals=True)
def turn_sweep(attrs: Sweep) -> Statement:
    """A sweep's last axis of rows becomes the last axis of `x` and of the totals."""
    term, row = any_sweep(attrs), attrs.rows[-1]
    weights = range(1, attrs.inputs)
    operands = [x if n in weights else _turned(x, attrs.axes[n], row) for n, x in enumerate(term.args)]
    results = [_turned(each, axes, row) for each, axes in zip(unbundle(term), attrs.axes[attrs.inputs :])]
    return Statement(tuple_(results), sweep(turned(attrs), operands))


push_into_sweep = turn_sweep.step()


@schema("turn-twice", lambda: [(rank, rank - 2) for rank in RANKS[1:]], needs_reals=True)
def turn_twice(rank: int, axis: int) -> Statement:
    """A tensor is itself with an axis moved to the end and back."""
    x, order = tensor("x", sizes("n", rank)), to_last(rank, axis)
    return Statement(x, permute(permute(x, order), [order.index(each) for each in range(rank)]))


there_and_back = turn_twice.step()

RULES = [turn_op, turn_sweep, turn_twice]
