"""Reading a tensor at computed indices, as an embedding or a gather does.

`table` makes a whole tensor one scalar, which a structured op takes like any other scalar operand. `lookup` is a step
of its body that reads one element. To a rule, such an op is just an op with some body, so no rule mentions either.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eqsat_tensor.errors import ShapeError, UndefinedBehaviorError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Notes, Op, Promise, Term, expect, make
from eqsat_tensor.ir.types import BITS, INDEX, Scalar
from eqsat_tensor.ir.values import Array, NDArray
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic import poison
from eqsat_tensor.logic.constants import constant
from eqsat_tensor.logic.region import DATA_CHECK, LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor, scalar

# What a lookup does with its index on one axis.
CHECKED = "checked"  # out of range, the behaviour is undefined
WRAPPED = "wrapped"  # the same, after a negative index has been counted from the end
LENIENT = "lenient"  # out of range, the result is 0. For a loop's position, which masking carries past the end.


class TableBound(NamedTuple):
    """Each axis is promised to have at least `least` elements, which is 1 if anything is looked up.

    A lookup cannot say so itself: it accepts the index 0 in any table, so that 0 can fill the lanes that a mask adds.
    """

    least: Size


class Lookup(NamedTuple):
    dtype: str
    modes: tuple[str, ...]

    @property
    def name(self) -> str:
        return "lookup"

    @property
    def can_fault(self) -> bool:
        return any(mode != LENIENT for mode in self.modes)


def table_dtype(rank: int, dtype: str) -> str:
    return f"table<{rank}:{dtype}>"


def is_table(dtype: str) -> bool:
    return dtype.startswith("table<")


def table_parts(dtype: str) -> tuple[int, str]:
    """The rank and the element type that `table_dtype` was given."""
    rank, _, element = dtype.removeprefix("table<").removesuffix(">").partition(":")
    return int(rank), element


def _infer_table(_: TableBound, source: Term) -> Scalar:
    if not expect(source, "tensor", "a table").shape or source.dtype not in BITS:
        raise ShapeError(f"a table needs an axis, and elements that are numbers, but got {source.type}")
    return Scalar(table_dtype(source.ndim, source.dtype))


def _table_promises(term: Term) -> Iterator[Promise]:
    for axis, size in enumerate(term.args[0].shape):
        yield size >= term.attrs.least, f"an index is out of range, since axis {axis} is empty"


def boxed(source: Array) -> Array:
    """The interpreter's value of a table."""
    box = np.empty((), object)
    box[()] = source
    return Array(box)


TABLE: Op[TableBound] = Op(
    "table",
    infer=_infer_table,
    promises=_table_promises,
    evaluate=lambda _, source: boxed(source),
    encode=lambda region, term, source: scalar(source.packed),
)


def table(source: Term, extents: Sequence[Size]) -> Term:
    """`source` as an operand of an op whose loops have these extents."""
    may_be_empty = any(ix.bounds(size)[0] < 1 for size in source.shape)
    least = functools.reduce(ix.minimum, [1, *extents]) if may_be_empty else 0
    return make(TABLE, (source,), TableBound(least))


def _infer_lookup(attrs: Lookup, source: Term, *indices: Term) -> Scalar:
    if source.dtype != table_dtype(len(indices), attrs.dtype) or len(attrs.modes) != len(indices):
        raise ShapeError(f"{source.type} has no element of type {attrs.dtype} at {len(indices)} indices")
    if any(index.type != INDEX for index in indices):
        raise ShapeError(f"a lookup takes indices, but got {', '.join(str(index.type) for index in indices)}")
    return Scalar(attrs.dtype)


def _resolved(index: Array, mode: str, axis: int, size: int) -> NDArray:
    at = np.where(index.data < 0, index.data + size, index.data) if mode == WRAPPED else index.data
    if mode != LENIENT and index.undefined.any():
        raise UndefinedBehaviorError(f"an index for axis {axis} of a table is an undefined value")
    if mode != LENIENT and (wrong := index.data[(at < 0) | (at >= max(size, 1))]).size:
        raise UndefinedBehaviorError(f"the index {wrong[0]} is out of range for axis {axis}, of size {size}")
    return at


def _evaluate_lookup(attrs: Lookup, box: Array, *indices: Array) -> Array:
    source: Array = box.data.flat[0]
    shape = source.data.shape
    point = np.broadcast_arrays(*map(_resolved, indices, attrs.modes, range(len(shape)), shape))
    inside = np.asarray(np.all([(at >= 0) & (at < size) for at, size in zip(point, shape)], axis=0))
    places = tuple(at[inside] for at in point)
    data, undefined = np.zeros(inside.shape, source.data.dtype), np.zeros(inside.shape, bool)
    data[inside] = source.data[places]
    if source.poison is not None:
        undefined[inside] = source.poison[places]
    for index in indices:
        undefined |= index.undefined
    return Array(data, undefined if undefined.any() else None)


def _encode_lookup(region: LogicRegion, term: Term, source: Tensor, *indices: Tensor) -> Denotation:
    """In a lemma about a body alone, the table is a variable, whose sizes and elements are unknown functions."""
    whole, given = source.element, [index.element for index in indices]
    known = ex.shape_of(whole)
    shape = known or [ex.apply(("extent", axis), [whole], ex.INT) for axis in range(len(given))]
    point = []
    for axis, (at, mode, size) in enumerate(zip(given, term.attrs.modes, shape)):
        point.append(ex.choose(at < 0, at + size, at) if mode == WRAPPED else at)
        if mode != LENIENT:
            fits = ex.box(point[-1:], [size]) | ex.same(point[-1], ex.ZERO)
            if (safe := ~poison.is_poison(at) & fits) is not ex.TRUE:
                region.demand(f"an index is out of range for axis {axis}", ex.apply(DATA_CHECK, (safe, at), ex.BOOL))
    zero = constant(0, term.dtype, region.world.reals)
    found = ex.at(whole, point) if known else ex.apply("lookup", [whole, *point], zero.sort)
    # An index that has passed its check can be outside only an empty axis. Saying so spares the solver that step.
    doubted = [at if mode == LENIENT else ex.ZERO for at, mode in zip(point, term.attrs.modes)]
    return scalar(poison.guarded(ex.choose(ex.box(doubted, shape), found, zero), given))


LOOKUP: Op[Lookup] = Op(
    "lookup", infer=_infer_lookup, evaluate=_evaluate_lookup, encode=_encode_lookup, only_in="a structured op's body"
)


def lookup(source: Term, dtype: str, indices: Sequence[Term], modes: Sequence[str], notes: Notes = ()) -> Term:
    """One element of the table `source`, which is of type `dtype`."""
    return make(LOOKUP, (source, *indices), Lookup(dtype, tuple(modes)), notes)
