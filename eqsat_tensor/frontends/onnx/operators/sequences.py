"""Sequences and optionals inside a graph. Their lengths are known when it is read, so they are lists and None."""

from __future__ import annotations

import itertools

from eqsat_tensor.builders.pointwise import constant
from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.layers.shaping import concatenate, narrow, select
from eqsat_tensor.frontends.onnx.operators.control import Nested, tensors
from eqsat_tensor.frontends.onnx.operators.shapes import unsqueeze
from eqsat_tensor.frontends.onnx.registry import operator
from eqsat_tensor.frontends.onnx.values import Edge, integers, sizes
from eqsat_tensor.ir.term import Term


def _items(sequence: Edge) -> list[Term]:
    if not isinstance(sequence, list):
        raise ParseError("its first input must be a sequence")
    return sequence


def _place(position: Term | None, sequence: Edge, spare: int = 0) -> int:
    """The last one, if none is given. `spare` is 1 where the place after the end counts."""
    count = len(_items(sequence))
    (at,) = [count - 1 + spare] if position is None else integers(position, "position")
    if not -count <= at < count + spare:
        raise ParseError(f"a sequence of {count} tensors has no position {at}")
    return at + count * (at < 0)


@operator("SequenceConstruct", "SequenceEmpty")
def construct(*items: Term, dtype: int = 0) -> list[Term]:
    return list(items)


@operator("SequenceAt", any_values=True)
def item_at(sequence: Edge, position: Term) -> Term:
    return _items(sequence)[_place(position, sequence)]


@operator("SequenceInsert", any_values=True)
def insert(sequence: Edge, item: Term, position: Term | None = None) -> list[Term]:
    items, at = _items(sequence), _place(position, sequence, spare=1)
    return [*items[:at], item, *items[at:]]


@operator("SequenceErase", any_values=True)
def erase(sequence: Edge, position: Term | None = None) -> list[Term]:
    items, at = _items(sequence), _place(position, sequence)
    return items[:at] + items[at + 1 :]


@operator("SequenceLength", any_values=True)
def length(sequence: Edge) -> Term:
    return constant(len(_items(sequence)))


@operator("SequenceMap", any_values=True)
def map_(sequence: Edge, *others: Edge, body: Nested, outputs: int) -> tuple[list[Term], ...]:
    rows = [
        tensors(body([item, *(each[number] if isinstance(each, list) else each for each in others)]))
        for number, item in enumerate(_items(sequence))
    ]
    return tuple([row[number] for row in rows] for number in range(outputs))


@operator("ConcatFromSequence", any_values=True)
def concat(sequence: Edge, *, axis: int, new_axis: int) -> Term:
    return concatenate([unsqueeze(item, axis) if new_axis else item for item in _items(sequence)], axis)


@operator("SplitToSequence")
def split(x: Term, lengths: Term | None = None, *, axis: int, keepdims: int) -> list[Term]:
    total = x.shape[as_axis(axis, x)]
    if lengths is not None and lengths.ndim:
        ends = list(itertools.accumulate(sizes(lengths)))
    elif not isinstance(total, int):
        raise UnsupportedError(f"the number of parts of {x.type} is known only at run time")
    elif lengths is None and not keepdims:
        return [select(x, axis, at) for at in range(total)]
    else:
        (step,) = [1] if lengths is None else integers(lengths, "length of a part")
        ends = [min(start + step, total) for start in range(0, total, step)]
    return [narrow(x, axis, start, end - start) for start, end in zip([0, *ends], ends)]


@operator("Optional", any_values=True)
def optional(item: Edge = None, *, type: object = None) -> Edge:
    return item


@operator("OptionalHasElement", any_values=True)
def has_element(item: Edge = None) -> Term:
    return constant(item is not None)


@operator("OptionalGetElement", any_values=True)
def get_element(item: Edge) -> Edge:
    if item is None:
        raise ParseError("its optional is empty")
    return item
