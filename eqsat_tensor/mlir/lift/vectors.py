"""The `vector` dialect's transfers, masks and moves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat_tensor.builders import creation, reshaping
from eqsat_tensor.builders.pointwise import elementwise
from eqsat_tensor.ir.term import Notes, Term, with_notes
from eqsat_tensor.mlir.lift.accumulations import ACCUMULATIONS
from eqsat_tensor.mlir.lift.context import (
    Context,
    blaming,
    is_defined,
    is_plain,
    lifts,
    notes_of,
    require,
    shape_of,
    term_type,
)
from eqsat_tensor.mlir.lift.structured import generate
from eqsat_tensor.mlir.tree import Operation, element_type
from eqsat_tensor.mlir.verify import static
from eqsat_tensor.ops import leaves, memory, shapes, slices, transfers
from eqsat_tensor.ops.body import body_of, position
from eqsat_tensor.ops.scalars import arith


def _transfer(context: Context, op: Operation, mask: Term | None = None, notes: Notes = ()) -> Term | list[Term]:
    reads, groups = op.name == "vector.transfer_read", op.groups()
    vector, base = (op.results[0], op.operands[0]) if reads else op.operands[:2]
    require(element_type(vector.type) == element_type(base.type) and not (groups[3] and mask is not None))
    order: Any = op.attributes["permutation_map"]
    flags: Any = op.attributes["in_bounds"]
    require(all(result == 0 or str(result)[0] == "d" for result in order.results))
    require(all(isinstance(flag, bool) for flag in flags))
    axes = [None if result == 0 else int(result[1:]) for result in order.results]
    where = transfers.transfer(context.sizes(groups[1 if reads else 2]), shape_of(vector), axes, flags)
    mask, whole = context.terms[groups[3][0]] if groups[3] else mask, context.terms[base]
    if mask is not None and not where.spanned:  # MLIR's mask has one axis even where the transfer runs along none
        mask = reshaping.reshape(mask, ())
    other, noted = context.terms[groups[2][0] if reads else vector], dict(notes + notes_of(op))
    if whole.kind != "memref":
        term = transfers.read(whole, where, other, mask) if reads else transfers.write(other, whole, where, mask)
        return with_notes(term, noted)
    state = context.current_state()
    term = (
        memory.memory_read(state, whole, where, other, mask)
        if reads
        else memory.memory_write(state, other, whole, where, mask)
    )
    return context.effect(with_notes(term, noted))


lifts("vector.transfer_read", "vector.transfer_write")(_transfer)


def _masked_transfer(context: Context, op: Operation, inner: Operation) -> Term | list[Term]:
    mask, *other = context.operands(op)
    lifted = _transfer(context, inner, mask, () if other else notes_of(op))
    if not other:
        return lifted
    require(inner.name.endswith("read"))
    value = lifted if isinstance(lifted, Term) else lifted[0]
    order = [int(result[1:]) for result in getattr(inner.attributes["permutation_map"], "results", ()) if result != 0]
    require(is_defined(value) and order == sorted(order))
    return [_select(mask, value, other[0])]


def _select(mask: Term, value: Term, other: Term) -> Term:
    require(mask.shape == value.shape == other.shape)
    return elementwise(lambda *elements: arith("select", *elements), mask, value, other, shape=value.shape)


@lifts("vector.mask")
def _mask(context: Context, op: Operation) -> Term | list[Term]:
    (*masked, closing), (mask, *other) = op.body.operations, context.operands(op)
    if not masked:
        values = context.operands(closing)
        return [_select(mask, values[0], other[0])] if other else values
    require(len(masked) == 1 and masked[0].results == closing.operands)
    with blaming(inner := masked[0]):
        require(inner.segments is not None and all(is_plain(value.type) for value in inner.operands))
        if inner.name in ("vector.transfer_read", "vector.transfer_write"):
            return _masked_transfer(context, op, inner)
        require(inner.name in ACCUMULATIONS and not other)
        return ACCUMULATIONS[inner.name](context, inner, mask)


@lifts("vector.create_mask", "vector.constant_mask")
def _create_mask(context: Context, op: Operation) -> Term:
    limits = static(op, "mask_dim_sizes") if "constant" in op.name else context.sizes(op.operands)
    return transfers.create_mask(limits, shape_of(op.results[0]))


@lifts("vector.step")
def _step(context: Context, op: Operation) -> Term:
    require(len(shape_of(op.results[0])) == 1)
    return generate(body_of(["index"], [position(0)]), [], term_type(op.results[0].type))


@lifts("vector.broadcast")
def _broadcast(context: Context, op: Operation) -> Term:
    source, shape = context.terms[op.operands[0]], shape_of(op.results[0])
    require(source.kind in ("scalar", "vector") and op.results[0].type.kind == "vector")  # type: ignore[union-attr]
    if source.kind == "scalar":
        return creation.fill(source, leaves.empty(term_type(op.results[0].type)))
    return source if source.shape == shape else reshaping.broadcast_to(source, shape)


@lifts("vector.transpose")
def _transpose(context: Context, op: Operation) -> Term:
    return shapes.permute(context.terms[op.operands[0]], static(op, "permutation"))


def _row(indices: Sequence[Any], whole: Term) -> slices.Window:
    rest = whole.shape[len(indices) :]
    return slices.window([*indices, *[0] * len(rest)], [*[1] * len(indices), *rest], dropped=range(len(indices)))


@lifts("vector.extract")
def _extract(context: Context, op: Operation) -> Term:
    whole, indices = context.terms[op.operands[0]], context.mixed(op, "static_position", op.operands[1:])
    if isinstance(op.results[0].type, str):
        return slices.extract(whole, indices)
    return slices.extract_slice(whole, _row(indices, whole)) if indices else whole


@lifts("vector.insert")
def _insert(context: Context, op: Operation) -> Term:
    (part, whole), indices = context.operands(op)[:2], context.mixed(op, "static_position", op.operands[2:])
    if part.kind == "scalar":
        return slices.insert(part, whole, indices)
    return slices.insert_slice(part, whole, _row(indices, whole))


@lifts("vector.extract_strided_slice")
def _extract_strided(context: Context, op: Operation) -> Term:
    whole, offsets, sizes = context.terms[op.operands[0]], static(op, "offsets"), static(op, "sizes")
    require(set(static(op, "strides")) <= {1})
    where = slices.window([*offsets, *[0] * (whole.ndim - len(offsets))], [*sizes, *whole.shape[len(sizes) :]])
    return slices.extract_slice(whole, where)


@lifts("vector.insert_strided_slice")
def _insert_strided(context: Context, op: Operation) -> Term:
    part, whole = context.operands(op)
    require(set(static(op, "strides")) <= {1})
    leading = whole.ndim - part.ndim
    where = slices.window(static(op, "offsets"), [*[1] * leading, *part.shape], dropped=range(leading))
    return slices.insert_slice(part, whole, where)
