"""A lookup as `tensor.extract`. There, an index out of range is undefined behaviour too, so none needs a check."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat_tensor.ir.term import Term
from eqsat_tensor.mlir.codecs import INTEGER_PREDICATES
from eqsat_tensor.mlir.export import indexes
from eqsat_tensor.mlir.export.emitter import Emitter, attributes_of, element, emits, shaped_type
from eqsat_tensor.mlir.provenance import ASSERTED
from eqsat_tensor.mlir.tree import Value
from eqsat_tensor.ops.leaves import scalar
from eqsat_tensor.ops.lookups import LENIENT, TABLE, WRAPPED, Lookup


@emits(TABLE)
def _table(out: Emitter, term: Term) -> Value:
    return out.value(term.args[0])


def _compare(out: Emitter, predicate: str, a: Value, b: Value) -> Value:
    return out.glue("arith.cmpi", "i1", a, b, predicate=INTEGER_PREDICATES.index(predicate))


def size_of(out: Emitter, table: Value, axis: int) -> Value:
    size = shaped_type(table).shape[axis]
    return indexes.dimension(out, table, axis) if size is None else indexes.size(out, size)


def read_element(
    out: Emitter, step: Term[Lookup], table: Value, indices: Sequence[Value], inside: Sequence[bool]
) -> Value:
    """`inside` says of each index whether it is known to be in range."""
    zero, point, conditions = indexes.size(out, 0), [], []
    for axis, (at, mode) in enumerate(zip(indices, step.attrs.modes)):
        size = size_of(out, table, axis)
        if mode == WRAPPED:
            negative, counted = _compare(out, "slt", at, zero), out.glue("arith.addi", "index", at, size)
            at = out.glue("arith.select", "index", negative, counted, at)
        if mode == LENIENT and not inside[axis]:
            conditions.append(_compare(out, "ult", at, size))
            at = out.glue("arith.select", "index", conditions[-1], at, zero)
        elif mode != LENIENT and ASSERTED in step.notes:
            out.operation("cf.assert", _compare(out, "ult", at, size), msg="an index is out of range")
        point.append(at)
    notes = attributes_of(tuple(note for note in step.notes if note != ASSERTED))
    value = out.glue("tensor.extract", element(step.dtype), table, point, **notes)
    for condition in conditions:
        nothing = scalar(0, step.dtype).attrs.value
        value = out.glue("arith.select", value.type, condition, value, out.constant(nothing.array, value.type, nothing))
    return value
