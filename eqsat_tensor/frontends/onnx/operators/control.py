"""Branches and loops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.indexing import insert_slice
from eqsat_tensor.builders.pointwise import as_term
from eqsat_tensor.errors import ShapeError, UnsupportedError
from eqsat_tensor.frontends.layers.shaping import as_tensor, flip, move_axis, reshape, select, stack
from eqsat_tensor.frontends.onnx import folding
from eqsat_tensor.frontends.onnx.registry import operator
from eqsat_tensor.frontends.onnx.values import Edge, known_numbers, scalar_of, sizes
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Index, Size
from eqsat_tensor.ir.scope import Range, current_scope, inside, scope_of
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import control, leaves, shapes

Nested: TypeAlias = Callable[[Sequence[Edge]], list[Edge]]
# From the step's number and the states, to the next states followed by one slice of each stacked result.
_Step: TypeAlias = Callable[[Size, list[Term]], list[Term]]

_LONGEST_UNROLLED = 64
_ENDLESS = 2**31 - 1  # a trip count from here on stands for none


def tensors(values: Sequence[Edge]) -> list[Term]:
    found = [value for value in values if isinstance(value, Term)]
    if len(found) < len(values):
        raise UnsupportedError("only tensors can leave a subgraph whose runs depend on the inputs")
    return found


def _condition(x: Term) -> Cond:
    known = folding.entries(x)
    return leaves.as_condition(scalar_of(x)) if known is None else known[0]


@operator("If")
def if_(condition: Term, *, then_branch: Nested, else_branch: Nested) -> tuple[Edge, ...]:
    test = _condition(condition)
    if isinstance(test, bool):
        return tuple((then_branch if test else else_branch)([]))
    try:
        joined = control.if_(
            test, lambda: control.tuple_(tensors(then_branch([]))), lambda: control.tuple_(tensors(else_branch([])))
        )
    except ShapeError as error:
        raise UnsupportedError(f"its branches must give the same ranks and types, but {error.message}") from None
    return tuple(control.unbundle(joined))


def _kept_shape(new: Term, old: Term) -> Term:
    if new.ndim != old.ndim or any((a == b) is False for a, b in zip(new.shape, old.shape)):
        raise UnsupportedError(f"a value that it carries changes from {old.type} to {new.type}")
    return shapes.cast(new, old.shape)


def scanned(count: Size, states: list[Term], step: _Step) -> list[Term]:
    """The last states, and then each other result of the steps, stacked along a new first axis."""
    trial = current_scope().loop((Range(0, count),), "for")
    with inside(trial):  # a first run of the step tells the shapes of its slices
        carried = control.carried(trial, control.tuple_(states).type)
        slices = step(trial.variables[0], control.unbundle(carried))[len(states) :]
    if any(scope_of(size).within(trial) for each in slices for size in each.shape):
        raise UnsupportedError("the shape of a result changes from step to step")
    stacks = [full([count, *each.shape], 0, each.dtype) for each in slices]

    def body(number: Index, before: Term) -> Term:
        old = control.unbundle(before)
        new = step(number, old[: len(states)])
        kept = [_kept_shape(*pair) for pair in zip(new, states)]
        for part, whole in zip(new[len(states) :], old[len(states) :]):
            kept.append(insert_slice(part, whole, [number, *[0] * part.ndim], drop=[0]))
        return control.tuple_(kept)

    return control.unbundle(control.loop([Range(0, count)], control.tuple_([*states, *stacks]), body))


@operator("Scan", since=9)
def scan(
    *operands: Term,
    body: Nested,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Term, ...]:
    states, rows = list(operands[:-num_scan_inputs]), list(operands[-num_scan_inputs:])
    for number, axis in enumerate(scan_input_axes):
        rows[number] = move_axis(rows[number], axis, 0)
    for number, is_reversed in enumerate(scan_input_directions):
        rows[number] = flip(rows[number], 0) if is_reversed else rows[number]
    results = scanned(
        rows[0].shape[0], states, lambda at, old: tensors(body([*old, *(select(row, 0, at) for row in rows)]))
    )
    for number, is_reversed in enumerate(scan_output_directions, len(states)):
        results[number] = flip(results[number], 0) if is_reversed else results[number]
    for number, axis in enumerate(scan_output_axes, len(states)):
        results[number] = move_axis(results[number], 0, axis)
    return tuple(results)


def _number(at: Size) -> Term:
    return as_tensor(as_term(at, "i64"))


def _unrolled(count: Size, states: list[Edge], body: Nested) -> list[Edge] | None:
    """A short loop that no data ends may carry sequences, and tensors that grow."""
    if not isinstance(count, int) or not 0 < count <= _LONGEST_UNROLLED:
        return None
    rows: list[list[Term]] = []
    for at in range(count):
        going, *results = body([_number(at), full([], True, "i1"), *states])
        states = results[: len(states)]
        rows.append(tensors(results[len(states) :]))
        known = known_numbers(tensors([going])[0])
        if known is None:
            return None
        if not known[0]:
            break
    return [*states, *map(stack, zip(*rows))]


def _until_false(count: Size, going: Term, states: list[Term], body: Nested) -> list[Term]:
    """Once the condition is false, the remaining steps do nothing."""

    def step(at: Size, old: list[Term]) -> list[Term]:
        def run() -> Term:
            new = tensors(body([_number(at), *old]))
            if len(new) > len(old):
                raise UnsupportedError("the length of its stacked results depends on data")
            return control.tuple_([reshape(new[0], []), *map(_kept_shape, new[1:], old[1:])])

        return control.unbundle(control.if_(_condition(old[0]), run, lambda: control.tuple_(old)))

    return scanned(count, [reshape(going, []), *states], step)[1:]


class _MayStop(Exception):
    """A loop's condition depends on what it computes."""


@operator("Loop", any_values=True)
def loop(limit: Term | None = None, going: Term | None = None, *states: Edge, body: Nested) -> tuple[Edge, ...]:
    (count,) = [_ENDLESS] if limit is None else sizes(limit)
    if isinstance(count, int) and count >= _ENDLESS:
        raise UnsupportedError("it has no trip count")
    count, always = ix.maximum(count, 0), full([], True, "i1")

    def counted(inputs: Sequence[Edge]) -> list[Edge]:
        """Without a condition as an input, the body's own is ignored."""
        results = body(inputs)
        return [always, *results[1:]] if going is None else results

    def step(at: Size, old: list[Term]) -> list[Term]:
        still, *new = tensors(counted([_number(at), always, *old]))
        if known_numbers(still) != [True]:
            raise _MayStop
        return new

    if going is None or known_numbers(going) == [True]:
        if (results := _unrolled(count, list(states), counted)) is not None:
            return tuple(results)
        with contextlib.suppress(_MayStop):
            return tuple(scanned(count, tensors(states), step))
    return tuple(_until_false(count, always if going is None else going, tensors(states), counted))
