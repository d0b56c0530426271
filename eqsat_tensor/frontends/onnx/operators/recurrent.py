"""RNN, GRU and LSTM. The inputs of all steps are multiplied at once, and a loop then carries the state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypedDict, Unpack

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.activations import sigmoid
from eqsat_tensor.builders.creation import arange, full
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.layers.activations import clamp, relu
from eqsat_tensor.frontends.layers.products import matmul
from eqsat_tensor.frontends.layers.shaping import (
    along,
    fitted,
    flip,
    move_axis,
    narrow,
    permute,
    select,
    stack,
)
from eqsat_tensor.frontends.onnx.operators.control import scanned
from eqsat_tensor.frontends.onnx.registry import choice, operator
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import shapes

_Activation: TypeAlias = Callable[[Term], Term]
_ACTIVATIONS: dict[str, _Activation] = {"sigmoid": sigmoid, "tanh": pw.tanh, "relu": relu}


class _Options(TypedDict, total=False):
    activations: Sequence[str]
    clip: float
    direction: str
    hidden_size: int
    layout: int


class _Direction(NamedTuple):
    """What a cell needs of one direction. `recurrence` multiplies a state for a run of gates, and adds their bias."""

    number: int
    recurrence: Callable[[Term, int, int], Term]
    activations: Sequence[_Activation]


# From the input's part of each gate and the states, to the next states. The first state is the output.
_Cell: TypeAlias = Callable[[_Direction, list[Term], list[Term]], list[Term]]


def _activation(name: str, clip: float | None) -> _Activation:
    if name.lower() not in _ACTIVATIONS:
        raise UnsupportedError(f"its activation {name} is not supported")
    function = _ACTIVATIONS[name.lower()]
    return function if clip is None else lambda x: function(clamp(x, -clip, clip))


def _gates(x: Term, width: Size) -> list[Term]:
    count = x.shape[-1] // width
    if not isinstance(count, int):
        raise UnsupportedError("its hidden size must be static")
    return [narrow(x, -1, number * width, width) for number in range(count)]


def _recurrence(weights: Term, bias: Term | None, state: Term, first: int, count: int) -> Term:
    width = weights.shape[1]
    result = matmul(state, permute(narrow(weights, 0, first * width, count * width), [1, 0]))
    return result if bias is None else result + narrow(bias, 0, weights.shape[0] + first * width, count * width)


def _sweep(cell: _Cell, direction: _Direction, inputs: Term, states: list[Term], live: Term | None) -> list[Term]:
    """The last states, and then every step's output. A step that is not `live` keeps the states and gives zeros."""

    def step(at: Size, old: list[Term]) -> list[Term]:
        new = cell(direction, _gates(select(inputs, 0, at), old[0].shape[1]), old)
        if live is None:
            return [*new, new[0]]
        counts = select(live, 0, at)
        return [*(pw.where(counts, a, b) for a, b in zip(new, old)), pw.where(counts, new[0], 0.0)]

    return scanned(inputs.shape[0], states, step)


def _run(
    cell: _Cell,
    defaults: Sequence[str],
    x: Term,
    weights: tuple[Term, Term, Term | None],
    lengths: Term | None,
    initial: Sequence[Term | None],
    options: _Options,
) -> tuple[Term, ...]:
    if any(name.startswith("activation_") for name in options):
        raise UnsupportedError("activations with parameters are not supported")
    ways = choice(
        {"forward": [False], "reverse": [True], "bidirectional": [False, True]}, options["direction"], "direction"
    )
    names, (w, r, b) = options.get("activations") or [*defaults] * 2, weights
    if options.get("layout"):
        x, initial = move_axis(x, 0, 1), [None if each is None else move_axis(each, 0, 1) for each in initial]
    shape = [len(ways), x.shape[1], r.shape[2]]
    starts = [full(shape, 0, x.dtype) if each is None else shapes.cast(each, shape) for each in initial]
    live = None if lengths is None else _live(x, lengths)
    runs = []
    for number, is_reversed in enumerate(ways):
        bias = None if b is None else select(b, 0, number)
        own = [_activation(name, options.get("clip")) for name in names[number * len(defaults) :][: len(defaults)]]
        direction = _Direction(number, functools.partial(_recurrence, select(r, 0, number), bias), own)
        inputs = matmul(flip(x, 0) if is_reversed else x, permute(select(w, 0, number), [1, 0]))
        inputs = inputs if bias is None else inputs + narrow(bias, 0, 0, w.shape[1])
        counted = flip(live, 0) if is_reversed and live is not None else live
        *last, every = _sweep(cell, direction, inputs, [select(each, 0, number) for each in starts], counted)
        runs.append([flip(every, 0) if is_reversed else every, *last])
    every, *last = map(stack, zip(*runs))
    if options.get("layout"):
        return permute(every, [2, 1, 0, 3]), *(move_axis(each, 0, 1) for each in last)
    return move_axis(every, 0, 1), *last


def _live(x: Term, lengths: Term) -> Term:
    return along(arange(x.shape[0], dtype=lengths.dtype), 0, 3) < fitted(along(lengths, 1, 3), x.shape)


@operator("RNN")
def rnn(
    x: Term,
    w: Term,
    r: Term,
    b: Term | None = None,
    lengths: Term | None = None,
    hidden: Term | None = None,
    **options: Unpack[_Options],
) -> tuple[Term, ...]:
    def cell(direction: _Direction, gates: list[Term], states: list[Term]) -> list[Term]:
        return [direction.activations[0](gates[0] + direction.recurrence(states[0], 0, 1))]

    return _run(cell, ["Tanh"], x, (w, r, b), lengths, [hidden], options)


@operator("GRU")
def gru(
    x: Term,
    w: Term,
    r: Term,
    b: Term | None = None,
    lengths: Term | None = None,
    hidden: Term | None = None,
    *,
    linear_before_reset: int,
    **options: Unpack[_Options],
) -> tuple[Term, ...]:
    def cell(direction: _Direction, gates: list[Term], states: list[Term]) -> list[Term]:
        (gate, squash), (old,) = direction.activations, states
        update, reset = (gate(a + b) for a, b in zip(gates, _gates(direction.recurrence(old, 0, 2), old.shape[1])))
        past = (
            reset * direction.recurrence(old, 2, 1) if linear_before_reset else direction.recurrence(reset * old, 2, 1)
        )
        return [(1.0 - update) * squash(gates[2] + past) + update * old]

    return _run(cell, ["Sigmoid", "Tanh"], x, (w, r, b), lengths, [hidden], options)


@operator("LSTM")
def lstm(
    x: Term,
    w: Term,
    r: Term,
    b: Term | None = None,
    lengths: Term | None = None,
    hidden: Term | None = None,
    memory: Term | None = None,
    peepholes: Term | None = None,
    *,
    input_forget: int,
    **options: Unpack[_Options],
) -> tuple[Term, ...]:
    def cell(direction: _Direction, gates: list[Term], states: list[Term]) -> list[Term]:
        (gate, squash, last), (old, kept) = direction.activations, states
        width = old.shape[1]
        sums = [a + b for a, b in zip(gates, _gates(direction.recurrence(old, 0, 4), width))]

        def opened(number: int, seen: Term) -> Term:
            if peepholes is None:
                return gate(sums[number])
            return gate(sums[number] + _gates(select(peepholes, 0, direction.number), width)[number] * seen)

        admitted = opened(0, kept)
        stored = (1.0 - admitted if input_forget else opened(2, kept)) * kept + admitted * squash(sums[3])
        return [opened(1, stored) * last(stored), stored]

    return _run(cell, ["Sigmoid", "Tanh", "Tanh"], x, (w, r, b), lengths, [hidden, memory], options)
