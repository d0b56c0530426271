"""Shape arithmetic: working out the elements of small tensors that depend only on constants and sizes.

An exporter computes shapes with ordinary operators. Each is converted as usual, and its term is then run here with
symbolic elements. So no operator needs a second definition for shapes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.pointwise import as_term
from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.frontends.layers.shaping import concatenate, reshape
from eqsat_tensor.frontends.onnx import arithmetic
from eqsat_tensor.frontends.onnx.arithmetic import Ratio, Unknown
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import Shaped, all_sizes, numpy_dtype
from eqsat_tensor.ir.values import Array, NDArray
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.body import ELEMENT, POSITION
from eqsat_tensor.ops.lookups import LOOKUP, TABLE
from eqsat_tensor.ops.structured import STRUCTURED, extents

_MOST_ELEMENTS = 64  # ample for a shape, or for the pads of one
_SYMBOLIC_LEAVES = (leaves.INDEX_VALUE, leaves.TRUTH)


def is_number(entry: object) -> bool:
    return isinstance(entry, int | float)


def _is_small(term: Term) -> bool:
    if term.kind not in ("tensor", "scalar") or term.op.evaluate is None:
        return False
    shape = [size for size in all_sizes(term.type) if isinstance(size, int)]
    is_static = len(shape) == term.ndim and (not term.symbolic or term.op in _SYMBOLIC_LEAVES)
    return is_static and math.prod(shape) <= _MOST_ELEMENTS


def _boxed(entry: object) -> NDArray:
    box = np.empty((), object)
    box[()] = entry
    return box


def _step(step: Term, operands: list[Any]) -> Any:
    if step.op is leaves.CONSTANT:
        return step.attrs.value.array.item()
    if step.op is LOOKUP:
        table, *point = operands
        if not all(isinstance(at, int) and -size <= at < size for at, size in zip(point, table.shape)):
            raise Unknown
        return table.item(*point)
    if not all(map(is_number, operands)):
        return arithmetic.apply(step, operands)
    assert step.op.evaluate is not None
    arrays = (Array(np.asarray(each, numpy_dtype(arg.dtype))) for each, arg in zip(operands, step.args))
    return _defined(step.op.evaluate(step.attrs, *arrays)).item()


def _defined(array: Array) -> NDArray:
    if array.poison is not None:
        raise Unknown
    return array.data


def _structured(term: Term, operands: Sequence[NDArray]) -> NDArray:
    maps, body, origin = term.attrs
    arrays = [*operands[:-1], operands[-1].astype(object)]
    for point in np.ndindex(*extents(term)):  # type: ignore[arg-type]
        places: list[Any] = [tuple(ix.at_point(result, point) for result in results) for results in maps.maps]
        values: dict[Term, Any] = {}
        for step in body.steps:
            if step.op is ELEMENT:
                values[step] = arrays[step.attrs.operand].item(*places[step.attrs.operand])
            elif step.op is POSITION:
                values[step] = origin[step.attrs.loop] + point[step.attrs.loop]
            else:
                values[step] = _step(step, [values[arg] for arg in step.args])
        arrays[-1][places[-1]] = values[body.results[0]]
    return arrays[-1]


def _run(term: Term, operands: list[NDArray]) -> NDArray:
    """An array of the term's own type if every element is a number, and else one of objects."""
    if term.op in _SYMBOLIC_LEAVES:
        return _boxed(term.attrs.value)
    if term.op is TABLE:
        return _boxed(operands[0])
    assert term.op.evaluate is not None
    if term.op is leaves.EMPTY or all(each.dtype != object for each in operands):
        result = term.op.evaluate(term.attrs, *map(Array, operands))
        return np.asarray(result.data) if term.op is leaves.EMPTY else _defined(result)
    if term.op is STRUCTURED:
        found = _structured(term, operands)
    elif term.args[0].kind == "scalar" and term.kind == "scalar":
        found = _boxed(_step(term, [each.item() for each in operands]))
    else:  # it only moves elements, so it can say where each of them goes
        starts = np.cumsum([0, *(each.size for each in operands)])
        numbered = (Array(start + np.arange(each.size).reshape(each.shape)) for start, each in zip(starts, operands))
        sources = term.op.evaluate(term.attrs, *numbered).data
        pool = np.concatenate([each.astype(object).ravel() for each in operands])
        found = pool[sources.ravel()].reshape(sources.shape)
    return found.astype(numpy_dtype(term.dtype)) if all(map(is_number, found.flat)) else found


def _elements(root: Term, unknown: set[Term]) -> NDArray | None:
    """`unknown` remembers the terms that depend on data, so that no walk goes behind them again."""
    values: dict[Term, NDArray] = {}
    for term in walk([root], lambda term: term not in unknown and _is_small(term)):
        try:
            if not all(arg in values for arg in term.args) or any(promise is False for promise, _ in term.promises):
                raise Unknown
            with np.errstate(all="ignore"):
                values[term] = _run(term, [values[arg] for arg in term.args])
        except (Unknown, UndefinedBehaviorError):
            unknown.add(term)
    return values.get(root)


def entries(x: Term) -> list[Any] | None:
    """The elements in order, as numbers, sizes, conditions or ratios. None if they depend on data."""
    if x.op is leaves.CONSTANT:
        return list(np.broadcast_to(x.attrs.value.array, x.shape).ravel().tolist())  # type: ignore[arg-type]
    found = _elements(x, set())
    return None if found is None else list(found.ravel().tolist())


def tensor_of(items: Sequence[Any], dtype: str = "i64") -> Term:
    """A vector of numbers, sizes and conditions."""
    if all(map(is_number, items)):
        return leaves.constant(np.array(items, numpy_dtype(dtype)), Shaped("tensor", (len(items),), dtype))
    return concatenate([full([1], as_term(item, dtype)) for item in items], 0)


class Folder:
    """Replaces each small result by its elements, so that the arithmetic behind it leaves the program."""

    def __init__(self) -> None:
        self._unknown: set[Term] = set()

    def __call__(self, x: Term) -> Term:
        found = None if x.op is leaves.CONSTANT else _elements(x, self._unknown)
        if found is None or any(isinstance(each, Ratio) for each in found.flat):
            return x
        if found.dtype != object:
            return leaves.constant(np.array(found), x.shaped)
        return reshape(tensor_of(list(found.flat), x.dtype), x.shape)
