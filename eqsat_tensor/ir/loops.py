"""Builders for loops, branches, slices and vector ops, as users call them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import control, leaves, shapes, slices, transfers
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir import structured as ops
from eqsat_tensor.ir.arrays import as_size, as_sizes, checked, multiply_add, size
from eqsat_tensor.ir.body import position
from eqsat_tensor.ir.index import Condition, Index, Size
from eqsat_tensor.ir.pointwise import as_term
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term, expect
from eqsat_tensor.ir.types import Scalar, Shaped, dtype_name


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


def dim(x: Term, axis: int) -> Size:
    if not -x.ndim <= axis < x.ndim:
        raise ShapeError(f"{x.type} has no axis {axis}")
    return x.shape[axis]


def cast(x: Term, shape: Any) -> Term:
    """A promise that `x` has this shape."""
    return shapes.cast(x, as_sizes(shape))


def _window(offsets: Any, sizes: Any, strides: Any, drop: Sequence[int]) -> slices.Window:
    return slices.window(as_sizes(offsets), as_sizes(sizes), None if strides is None else as_sizes(strides), drop)


def extract_slice(x: Term, offsets: Any, sizes: Any, strides: Any = None, drop: Sequence[int] = ()) -> Term:
    """A window that must be in bounds. `drop` lists axes of size 1 to leave out."""
    return checked(slices.extract_slice(x, _window(offsets, sizes, strides, drop)))


def insert_slice(part: Term, whole: Term, offsets: Any, strides: Any = None, drop: Sequence[int] = ()) -> Term:
    """`whole` with `part` written at `offsets`. `drop` lists the axes of `whole` that `part` lacks."""
    if part.ndim + len(drop) != whole.ndim:
        raise ShapeError(f"{part.type} needs {whole.ndim - part.ndim} axes in `drop` to go into {whole.type}")
    own = iter(part.shape)
    sizes = [1 if axis in drop else next(own, 1) for axis in range(whole.ndim)]
    return checked(slices.insert_slice(part, whole, _window(offsets, sizes, strides, drop)))


def extract_element(x: Term, indices: Any) -> Term:
    return checked(slices.extract(x, as_sizes(indices)))


def insert_element(value: Any, x: Term, indices: Any) -> Term:
    return checked(slices.insert(as_term(value, x.dtype), x, as_sizes(indices)))


def expand_shape(x: Term, groups: Sequence[Sequence[int]], shape: Any) -> Term:
    return checked(shapes.expand(x, groups, as_sizes(shape)))


def collapse_shape(x: Term, groups: Sequence[Sequence[int]]) -> Term:
    return shapes.collapse(x, groups)


def pack(x: Term, axes: Sequence[int], tiles: Any, order: Any = None, value: Any = None) -> Term:
    """As `linalg.pack`. `value` fills partial tiles."""
    return checked(shapes.pack(x, axes, as_sizes(tiles), order, None if value is None else as_term(value, x.dtype)))


def unpack(x: Term, axes: Sequence[int], tiles: Any, shape: Any, order: Any = None) -> Term:
    return checked(shapes.unpack(x, axes, as_sizes(tiles), as_sizes(shape), order))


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


def _lanes(shape: Any) -> tuple[Size, ...]:
    sizes = as_sizes(shape)
    if not all(isinstance(each, int) and each > 0 for each in sizes):
        raise ShapeError(f"a vector's sizes must be positive constants, but got {list(sizes)}")
    return sizes


def vector(name: str, shape: Any, dtype: Any = "f32") -> Term:
    """An input vector; in a rule, a pattern variable."""
    return leaves.input_(name, Shaped("vector", _lanes(shape), dtype_name(dtype)))


def create_mask(limits: Any, shape: Any) -> Term:
    return transfers.create_mask(as_sizes(limits), _lanes(shape))


def transfer_read(
    x: Term,
    indices: Any,
    shape: Any,
    padding: Any = 0,
    mask: Term | None = None,
    axes: Any = None,
    in_bounds: Any = False,
) -> Term:
    """Vector axis `n` runs along axis `axes[n]` of `x` (by default the last ones), or is broadcast if that is None."""
    where = transfers.transfer(as_sizes(indices), _lanes(shape), axes, in_bounds)
    where = where._replace(in_bounds=tuple(flag or axis is None for flag, axis in zip(where.in_bounds, where.axes)))
    return checked(transfers.read(x, where, as_term(padding, x.dtype), mask))


def transfer_write(
    v: Term, x: Term, indices: Any, mask: Term | None = None, axes: Any = None, in_bounds: Any = False
) -> Term:
    where = transfers.transfer(as_sizes(indices), expect(v, "vector", "what is written").shape, axes, in_bounds)
    return checked(transfers.write(v, x, where, mask))


def index(name: str) -> Index:
    """An index argument, which unlike a size may be negative."""
    return size(name, min=None)


def ceildiv(a: Any, b: Any) -> Size:
    return ix.ceildiv(as_size(a), as_size(b))
