"""Loops, branches, and structured ops with maps of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eqsat_tensor.builders.pointwise import as_term
from eqsat_tensor.builders.sizes import as_size, as_sizes, checked
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Condition, Index
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Scalar
from eqsat_tensor.ops import control, leaves
from eqsat_tensor.ops import structured as ops
from eqsat_tensor.ops.body import position
from eqsat_tensor.ops.scalars import multiply_add


def _packed(values: Any, like: Any = None) -> Term:
    """One value as it is, and a list or tuple as a tuple term. Numbers take the types of `like`."""
    if not isinstance(values, list | tuple):
        return as_term(values, getattr(like, "dtype", None))
    kinds = getattr(like, "items", ())
    return control.tuple_([_packed(value, kinds[n] if n < len(kinds) else None) for n, value in enumerate(values)])


def _unpacked(term: Term) -> Any:
    return tuple(control.unbundle(term)) if term.kind == "tuple" else term


def for_(start: Any, stop: Any, step: Any, initial: Any, body: Callable[..., Any]) -> Any:
    """`body(i, *carried)` gives the next carried values. `initial` is one value, or a list or tuple of them."""
    first = _packed(initial)

    def run(variable: Index, carried: Term) -> Term:
        return _packed(body(variable, *control.unbundle(carried)), first.type)

    return _unpacked(checked(control.loop([Range(*as_sizes([start, stop, step]))], first, run)))


def forall(ranges: Sequence[Any], initial: Any, body: Callable[..., Any], mapping: Sequence[str] = ()) -> Any:
    """A parallel loop. A range is a stop, or (start, stop, step); `body(*indices, *outputs)` gives the outputs with
    this iteration's window inserted. `mapping` names a GPU id for each range, such as "block<x>"."""
    listed = [Range(*as_sizes(each)) if isinstance(each, list | tuple) else Range(0, as_size(each)) for each in ranges]
    known = {f"{kind}<{axis}>" for kind in ("block", "thread", "warp") for axis in "xyz"}
    if not listed or (mapping and (len(mapping) != len(listed) or not known.issuperset(mapping))):
        raise ShapeError(f"forall needs ranges, and no mapping or one of {', '.join(sorted(known))} for each")
    notes = (("mapping", f"[{', '.join(f'#gpu.{name}' for name in mapping)}]"),) if mapping else ()

    def run(*given: Any) -> Term:
        return _packed(body(*given[:-1], *control.unbundle(given[-1])))

    return _unpacked(checked(control.loop(listed, _packed(initial), run, "forall", notes)))


def if_(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Runs one of two functions. `condition` compares sizes, or is a scalar i1 term."""
    if isinstance(condition, Term) and condition.type == Scalar("i1"):
        condition = leaves.as_condition(condition)
    if not isinstance(condition, bool | Condition):
        raise ShapeError(f"if_ needs a comparison of sizes or a scalar i1, but got {condition!r}")
    return _unpacked(control.if_(condition, lambda: _packed(then()), lambda: _packed(otherwise())))


def structured(
    maps: Callable[..., Sequence[Sequence[Any]]], body: Callable[..., Any], inputs: Sequence[Any], outputs: Any
) -> Any:
    """The general op. `maps(i, j, k)` gives each operand's indices, outputs last; loops that the outputs lack are
    reductions. `body(*elements)` gives the outputs' next elements, and may call `loop_index`."""
    results = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    loops = ops.projection(range(maps.__code__.co_argcount))
    operands = [as_term(operand) for operand in (*inputs, *results)]
    return _unpacked(checked(ops.structured(ops.maps_of(maps(*loops), len(results)), body, operands)))


def loop_index(loop: int) -> Term:
    """In a structured op's body: the position along one of its loops."""
    return position(loop)


def contract(maps: Callable[..., Sequence[Sequence[Any]]], a: Term, b: Term, accumulator: Term) -> Term:
    """`accumulator + a * b`, summed over the loops that the accumulator lacks; on vectors, `vector.contract`."""
    result: Term = structured(maps, multiply_add, [a, b], accumulator)
    return result
