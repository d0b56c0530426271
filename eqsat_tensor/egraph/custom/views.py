"""The constructors that users' egglog rules are written against, such as `(Exp x)` and `(MatMul a b)`.

The e-graph's own constructors depend on ranks, element types and scalar bodies, so there is no fixed list of them. A
*view* is a fixed constructor that stands in the class of each op which it describes. It means what its builder makes.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.builders import contractions, indexing, pointwise, reductions, reshaping
from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.errors import Error, ShapeError
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, UNSIGNED_BITS
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CONCAT, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED, Structured

INPUT_VIEW, SCALAR_VIEW = "Input", "Scalar"
_MOST_STEPS = 12  # of a scalar body that is viewed as a tree of ops


class Constructor(NamedTuple):
    """`steps` are the scalar ops that an elementwise one stands for."""

    sorts: tuple[str, ...]
    build: Callable[..., Any]
    steps: tuple[str, ...] = ()


class OpView(NamedTuple):
    """Each argument is a view, a term that stands for its class, or a number or a string."""

    name: str
    args: tuple[Any, ...]


def _transpose(x: Term) -> Term:
    if x.ndim < 2:
        raise ShapeError(f"Transpose needs two axes or more, but got {x.type}")
    return reshaping.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _expand_dims(x: Term, axis: int) -> Term:
    if not 0 <= axis <= x.ndim:
        raise ShapeError(f"ExpandDims needs an axis from 0 to {x.ndim} for {x.type}, but got {axis}")
    return pointwise.with_unit_axes(x, [each != axis for each in range(x.ndim + 1)])


def _slice(x: Term, axis: int, start: int, stop: int) -> Term:
    length = x.shape[as_axis(axis, x)]
    if not isinstance(length, int) or not 0 <= start <= stop <= length:
        raise ShapeError(f"Slice cannot take {start} to {stop} of axis {axis} of {x.type}")
    return indexing.subscript(x, (*[slice(None)] * as_axis(axis, x), slice(start, stop)))


def _unknown_input(name: str) -> Term:
    raise ShapeError(f"the program has no input named {name!r}")


_ONE, _TWO, _ALONG = ("Term",), ("Term", "Term"), ("Term", "i64")
_FUNCTIONS = ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "floor", "ceil")
CONSTRUCTORS = {
    INPUT_VIEW: Constructor(("String",), _unknown_input),
    SCALAR_VIEW: Constructor(("f64",), lambda value: int(value) if value.is_integer() else value),
    **{name.capitalize(): Constructor(_ONE, getattr(pointwise, name), (name,)) for name in _FUNCTIONS},
    "Neg": Constructor(_ONE, pointwise.negative, ("negf",)),
    "Abs": Constructor(_ONE, pointwise.abs, ("absf", "absi")),
    "Add": Constructor(_TWO, pointwise.add, ("addf", "addi")),
    "Sub": Constructor(_TWO, pointwise.subtract, ("subf", "subi")),
    "Mul": Constructor(_TWO, pointwise.multiply, ("mulf", "muli")),
    "Div": Constructor(_TWO, pointwise.divide, ("divf",)),
    "Pow": Constructor(_TWO, pointwise.power, ("powf",)),
    "Maximum": Constructor(_TWO, pointwise.maximum, ("maximumf", "maxsi")),
    "Minimum": Constructor(_TWO, pointwise.minimum, ("minimumf", "minsi")),
    "MatMul": Constructor(_TWO, contractions.matmul),
    "Sum": Constructor(_ALONG, reductions.sum),
    "Max": Constructor(_ALONG, reductions.max),
    "Min": Constructor(_ALONG, reductions.min),
    "Transpose": Constructor(_ONE, _transpose),
    "ExpandDims": Constructor(_ALONG, _expand_dims),
    "Slice": Constructor(("Term", "i64", "i64", "i64"), _slice),
    "Concat": Constructor(("Term", "Term", "i64"), lambda x, y, axis: reshaping.concatenate([x, y], axis)),
}
_OF_STEP = {step: name for name, each in CONSTRUCTORS.items() for step in each.steps}


def build(name: str, args: Sequence[Any]) -> Any:
    """What a constructor means on terms: a term in the innermost of their scopes, or for `Scalar` a number."""
    constructor, terms = CONSTRUCTORS[name], [arg for arg in args if isinstance(arg, Term)]
    needed = 1 if constructor.steps else constructor.sorts.count("Term")
    if sum(bool(constructor.steps) or term.kind == "tensor" for term in terms) < needed:
        raise ShapeError(f"{name} needs a tensor, but got a scalar")
    with inside(max((term.scope for term in terms), key=lambda scope: scope.depth, default=ROOT)):
        return constructor.build(*args)


def meaning(view: Any) -> Any:
    return build(view.name, [meaning(arg) for arg in view.args]) if isinstance(view, OpView) else view


def _number(term: Term) -> float | None:
    """A scalar constant that egglog can tell from all others. It takes -0.0 for 0.0."""
    if term.op is not CONSTANT or term.kind != "scalar":
        return None
    value = term.attrs.value.array.item()
    is_plain = math.isfinite(value) and float(value) == value and (value or math.copysign(1, value) > 0)
    return float(value) if is_plain else None


def _filler(term: Term) -> Term | None:
    """The scalar that a fill writes."""
    if term.op is not STRUCTURED or term.attrs.maps.reductions or term.attrs.maps.outputs > 1:
        return None
    (result,) = term.attrs.body.results
    found: Term = term.args[result.attrs.operand] if result.op is ELEMENT else result
    return found if found.op is CONSTANT and found.kind == "scalar" else None


def filled_with(term: Term) -> float | None:
    filler = _filler(term)
    return None if filler is None else _number(filler)


def _operand(term: Term[Structured], number: int) -> Any:
    """An input of an elementwise op, arranged so that NumPy's broadcasting reads it as the op's map does."""
    maps = term.attrs.maps
    view: Term | OpView = term.args[number]
    if not maps.is_projection(number) or number >= maps.inputs:
        raise ShapeError("it is not read elementwise")
    axes = [maps.dims[-1].index(loop) for loop in maps.dims[number]]
    if axes != sorted(axes):
        view, axes = OpView("Transpose", (view,)), [*axes[:-2], axes[-1], axes[-2]]
    if axes != sorted(axes):
        raise ShapeError("more than its last two axes are exchanged")
    for axis in range(axes[0], term.ndim) if axes else ():
        view = view if axis in axes else OpView("ExpandDims", (view, axis - axes[0]))
    return view


def _step(term: Term[Structured], step: Term) -> Any:
    if step.op is ELEMENT:
        found = _operand(term, step.attrs.operand)
        if not isinstance(found, Term) or _number(found) is None:
            return found
        step = found
    if (value := _number(step)) is not None:
        return OpView(SCALAR_VIEW, (value,))
    is_plain = step.dtype in FLOAT_BITS or not (step.notes or step.dtype in (*UNSIGNED_BITS, "i1"))
    if step.op is not ARITH or step.attrs.name not in _OF_STEP or not is_plain:
        raise ShapeError("no constructor stands for it")
    return OpView(_OF_STEP[step.attrs.name], tuple(_step(term, arg) for arg in step.args))


def _guesses(term: Term) -> Iterator[OpView]:
    """Views that may be of this op, to be held against what their builders make."""
    if term.op is STRUCTURED and len(term.attrs.maps.reductions) == 1:
        maps = term.attrs.maps
        if maps.inputs == 2:
            yield OpView("MatMul", term.args[:2])
        elif maps.inputs == 1 and maps.reductions[0] in maps.dims[0]:
            yield from (
                OpView(name, (term.args[0], maps.dims[0].index(maps.reductions[0]))) for name in ("Sum", "Max", "Min")
            )
    elif term.op is EXPAND:
        yield from (OpView("ExpandDims", (term.args[0], axis)) for axis, size in enumerate(term.shape) if size == 1)
    elif term.op is EXTRACT_SLICE:
        for axis, (start, size) in enumerate(zip(term.attrs.offsets, term.attrs.sizes)):
            if isinstance(start, int) and isinstance(size, int):
                yield OpView("Slice", (term.args[0], axis, start, start + size))
    elif term.op is CONCAT and len(term.args) == 2:
        yield OpView("Concat", (*term.args, term.attrs.axis))


def _is_same(built: Term, term: Term) -> bool:
    """Apart from notes, and from how a fill is spelled."""
    if built.op is not term.op or built.attrs != term.attrs or len(built.args) != len(term.args):
        return False
    return all(a is b or (_filler(a) is not None and _filler(a) is _filler(b)) for a, b in zip(built.args, term.args))


def view_of(term: Term) -> OpView | None:
    """The view of an op on its operands, if there is one. An op in a loop whose operands are all from outside has
    none: the same view would stand in the classes of two scopes."""
    if term.op is INPUT:
        return OpView(INPUT_VIEW, (term.attrs.name,))
    if term.kind != "tensor" or term.op is EMPTY:
        return None
    is_map = term.op is STRUCTURED and not term.attrs.maps.reductions
    if is_map and len(term.attrs.body.operations) <= _MOST_STEPS:
        with contextlib.suppress(Error):
            view = _step(term, term.attrs.body.results[0])
            if isinstance(view, OpView) and isinstance(built := meaning(view), Term):
                return view if (built.type, built.scope) == (term.type, term.scope) else None
    for view in _guesses(term):
        with contextlib.suppress(Error):
            if _is_same(built := meaning(view), term) and built.scope is term.scope:
                return view
    return None
