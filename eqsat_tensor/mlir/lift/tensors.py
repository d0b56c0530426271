"""The `tensor` dialect, packing, and the loads and stores of `memref`."""

from __future__ import annotations

import itertools
from typing import Any

from eqsat_tensor.builders import creation, reshaping
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term, make
from eqsat_tensor.mlir.lift.context import Context, is_defined, lifts, require, shape_of, term_type
from eqsat_tensor.mlir.lift.scalars import simplified
from eqsat_tensor.mlir.lift.structured import by_position, generate
from eqsat_tensor.mlir.tree import DYNAMIC, Operation, Value
from eqsat_tensor.mlir.verify import dropped_axes, static
from eqsat_tensor.ops import leaves, memory, shapes, slices
from eqsat_tensor.ops.packing import PACK, UNPACK, Packing
from eqsat_tensor.ops.slices import Window

_MOST_LISTED_ELEMENTS = 256


def _result_type(context: Context, op: Operation) -> Any:
    result = term_type(op.results[0].type, context.filled_shape(op.results[0], op.groups()[-1]))
    require(getattr(result, "kind", "") == "tensor")
    return result


@lifts("tensor.empty")
def _empty(context: Context, op: Operation) -> Term:
    return leaves.empty(_result_type(context, op))


@lifts("tensor.splat")
def _splat(context: Context, op: Operation) -> Term:
    return creation.fill(context.terms[op.operands[0]], leaves.empty(_result_type(context, op)))


@lifts("tensor.generate")
def _generate(context: Context, op: Operation) -> Term:
    result = _result_type(context, op)
    return generate(*by_position(context, op, result), result)


@lifts("tensor.from_elements", "vector.from_elements")
def _from_elements(context: Context, op: Operation) -> list[Term]:
    shape = shape_of(op.results[0])
    require(None not in shape and shapes.product(shape) == len(op.operands) <= _MOST_LISTED_ELEMENTS)
    whole = leaves.empty(term_type(op.results[0].type))
    for value, point in zip(context.operands(op), itertools.product(*map(range, shape)) if op.operands else ()):
        whole = slices.insert(value, whole, point)
    return [whole]


@lifts("tensor.dim", "memref.dim")
def _dim(context: Context, op: Operation) -> list[Term]:
    source, (axis,) = context.terms[op.operands[0]], context.sizes(op.operands[1:])
    require(isinstance(axis, int) and 0 <= axis < source.ndim)
    assert isinstance(axis, int)
    return [leaves.index_value(source.shape[axis])]


@lifts("tensor.rank", "memref.rank")
def _rank(context: Context, op: Operation) -> list[Term]:
    return [leaves.index_value(len(shape_of(op.operands[0])))]


@lifts("tensor.cast")
def _cast(context: Context, op: Operation) -> list[Term]:
    return context.operands(op)


def window_of(context: Context, op: Operation, part: Value) -> Window:
    keys = ("static_offsets", "static_sizes", "static_strides")
    offsets, sizes, strides = (context.mixed(op, key, values) for key, values in zip(keys, op.groups()[-3:]))
    require(all(ix.bounds(stride)[1] >= 1 for stride in strides))
    written = [None if size == DYNAMIC else size for size in static(op, "static_sizes")]
    return slices.window(offsets, sizes, strides, dropped_axes(written, shape_of(part)) or ())


@lifts("tensor.extract_slice")
def _extract_slice(context: Context, op: Operation) -> Term:
    return slices.extract_slice(context.terms[op.operands[0]], window_of(context, op, op.results[0]))


@lifts("tensor.insert_slice")
def _insert_slice(context: Context, op: Operation) -> Term:
    part, whole = op.operands[:2]
    return slices.insert_slice(context.terms[part], context.terms[whole], window_of(context, op, part))


@lifts("tensor.extract")
def _extract(context: Context, op: Operation) -> Term:
    return slices.extract(context.terms[op.operands[0]], context.sizes(op.operands[1:]))


@lifts("tensor.insert")
def _insert(context: Context, op: Operation) -> Term:
    value, whole = context.operands(op)[:2]
    return slices.insert(value, whole, context.sizes(op.operands[2:]))


@lifts("memref.load")
def _load(context: Context, op: Operation) -> list[Term]:
    require(not op.attributes)
    base = context.terms[op.operands[0]]
    return context.effect(memory.load(context.current_state(), base, context.sizes(op.operands[1:])))


@lifts("memref.store")
def _store(context: Context, op: Operation) -> list[Term]:
    require(not op.attributes)
    value, base = context.operands(op)[:2]
    return context.effect(memory.store(context.current_state(), value, base, context.sizes(op.operands[2:])))


@lifts("tensor.pad")
def _pad(context: Context, op: Operation) -> Term:
    source, (_, low_values, high_values) = context.terms[op.operands[0]], op.groups()
    require(source.kind == "tensor")
    low, high = context.mixed(op, "static_low", low_values), context.mixed(op, "static_high", high_values)
    padded = source.type._replace(shape=tuple(a + size + b for a, size, b in zip(low, source.shape, high)))
    body, inputs = by_position(context, op, padded)
    require(not body.can_fault)  # the filler is computed everywhere, and the region only outside the source
    filler = generate(body, inputs, padded) if body.positions or body.lookups else body(inputs)[0]
    return slices.pad(source, low, high, filler, "nofold" in op.attributes)


@lifts("tensor.expand_shape")
def _expand(context: Context, op: Operation) -> Term:
    groups: Any = op.attributes["reassociation"]
    shape = context.mixed(op, "static_output_shape", op.operands[1:])
    return shapes.expand(context.terms[op.operands[0]], groups, shape)


@lifts("tensor.collapse_shape")
def _collapse(context: Context, op: Operation) -> Term:
    groups: Any = op.attributes["reassociation"]
    return shapes.collapse(context.terms[op.operands[0]], groups)


def _listed_size(listed: Term, axis: int) -> Size:
    """One entry of a shape tensor, which is most often made on the spot from the sizes."""
    rest = listed
    while rest.op is slices.INSERT and isinstance(rest.attrs.indices[0], int) and rest.attrs.indices != (axis,):
        rest = rest.args[1]
    if rest.op is leaves.CONSTANT:
        array = rest.attrs.value.array
        return int(array[axis] if array.ndim else array)
    entry = (
        rest.args[0] if rest.op is slices.INSERT and rest.attrs.indices == (axis,) else slices.extract(listed, [axis])
    )
    return leaves.as_size(entry if entry.dtype == "index" else simplified(Arith("index_cast", "index"), [entry]))


@lifts("tensor.reshape", "vector.shape_cast")
def _reshape(context: Context, op: Operation) -> list[Term]:
    source, *listed = context.operands(op)
    shape = [_listed_size(listed[0], axis) if n is None else n for axis, n in enumerate(shape_of(op.results[0]))]
    require(source.kind in ("tensor", "vector") and -1 not in shape)
    return [source if source.shape == tuple(shape) else reshaping.reshape(source, shape)]


@lifts("tensor.concat")
def _concat(context: Context, op: Operation) -> Term:
    axis: Any = op.attributes["dim"]
    return shapes.concat(context.operands(op), axis)


@lifts("linalg.pack", "linalg.unpack")
def _packing(context: Context, op: Operation) -> Term:
    source, dest = context.operands(op)[:2]
    packs, groups = op.name == "linalg.pack", op.groups()
    order = static(op, "outer_dims_perm") or tuple(range((source if packs else dest).ndim))
    tiles = context.mixed(op, "static_inner_tiles", groups[-1])
    require(all(ix.bounds(tile)[1] >= 1 for tile in tiles))
    attrs = Packing(static(op, "inner_dims_pos"), tuple(tiles), order, dest.shape)
    fillers = [context.terms[value] for value in groups[2]] if packs else []
    term = make(PACK if packs else UNPACK, (source, *fillers), attrs)
    require(is_defined(term))
    return term
