"""The structured op on tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.mlir.export import indexes
from eqsat_tensor.mlir.export.emitter import Emitter, element, shaped_type
from eqsat_tensor.mlir.export.names import recognise
from eqsat_tensor.mlir.export.scalars import constant, relaxed, scalar_body
from eqsat_tensor.mlir.tree import Attribute, BasicBlock, Ints, ShapedType, Value, element_type
from eqsat_tensor.ops.addressing import known_inside
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.lookups import is_table
from eqsat_tensor.ops.structured import Maps, Structured, maps_of, projection


def traits(maps: Maps) -> dict[str, Any]:
    return {
        "indexing_maps": tuple(indexes.indexing_map(maps.rank, results) for results in maps.maps),
        "iterator_types": tuple("parallel" if loop in maps.parallel else "reduction" for loop in range(maps.rank)),
    }


def _shape(value: Value) -> tuple[int | None, ...]:
    return value.type.shape if isinstance(value.type, ShapedType) and value.type.kind == "tensor" else ()


def _verifiable(out: Emitter, maps: Maps, operands: Sequence[Value]) -> list[Value]:
    """Hides each static size that a map overruns at a corner of the loops, as it does when one of them is empty."""
    if maps.projections:
        return list(operands)
    last: list[Any] = [_shape(operands[users[0][0]])[users[0][1]] for users in maps.users]
    if None in last:
        return list(operands)
    corners = [0] * maps.rank, [size - 1 for size in last]
    checked = []
    for operand, results in zip(operands, maps.maps):
        refused = [
            axis
            for axis, (size, result) in enumerate(zip(_shape(operand), results))
            if size and not all(0 <= ix.at_point(result, corner) < size for corner in corners)
        ]
        checked.append(out.hide(operand, refused) if refused else operand)
    return checked


def _sizes_spelled_alike(maps: Maps, operands: Sequence[Value]) -> bool:
    return all(len({_shape(operands[operand])[axis] for operand, axis in users}) == 1 for users in maps.users)


def _filler(out: Emitter, attrs: Structured, operands: Sequence[Value]) -> Value | None:
    maps, result = attrs.maps, attrs.body.results[0]
    if maps.outputs > 1 or maps.maps[-1] != projection(range(maps.rank)):
        return None
    if maps.inputs == 0 and result.op is CONSTANT:
        return constant(out, result, result.dtype)
    copies = maps.inputs == 1 and result.op is ELEMENT and result.attrs.operand == 0
    return operands[0] if copies and not isinstance(operands[0].type, ShapedType) else None


def _is_plain_reduction(maps: Maps, operands: Sequence[Value]) -> bool:
    plain = (projection(range(maps.rank)),) * maps.outputs + (projection(maps.parallel),) * maps.outputs
    return bool(maps.reductions) and maps.maps == plain and _sizes_spelled_alike(maps, operands)


def _body(out: Emitter, term: Term[Structured], tables: Mapping[int, Value]) -> BasicBlock:
    attrs = term.attrs
    indexes.sizes(out, attrs.origin)
    names = ["in"] * attrs.maps.inputs + ["out"] * attrs.maps.outputs
    arguments = {n: Value(element(dtype), names[n]) for n, dtype in enumerate(attrs.body.dtypes) if n not in tables}
    with out.region(list(arguments.values())) as block:
        results = scalar_body(
            out,
            attrs,
            {**arguments, **tables}.__getitem__,
            lambda loop: out.glue("linalg.index", "index", dim=loop),
            partial(known_inside, term),
        )
        out.operation("linalg.yield", results)
    return block


def structured(out: Emitter, term: Term[Structured], operands: Sequence[Value]) -> list[Value]:
    """A table is no operand in MLIR: the body reads it from outside."""
    attrs, tables = term.attrs, {n: value for n, value in enumerate(operands) if is_table(term.args[n].dtype)}
    maps = maps_of([results for n, results in enumerate(attrs.maps.maps) if n not in tables], attrs.maps.outputs)
    operands = _verifiable(out, maps, [value for n, value in enumerate(operands) if n not in tables])
    inputs, outputs = operands[: maps.inputs], operands[maps.inputs :]
    guess = None if tables else recognise(maps, attrs.body)
    if guess and guess[0] not in ("transpose", "broadcast") and not maps.reductions:
        # Later releases, and so IREE, have dropped these names, so only a function that used one gets it back.
        # IREE stores an `i1` as a byte, and then fails on a `linalg.copy` that converts one.
        is_copy = guess[0] == "copy" and len({element_type(value.type) == "i1" for value in operands}) == 1
        known = is_copy or (guess[0] != "copy" and f"linalg.{guess[0]}" in out.provenance.reading.op_names)
        guess = guess if known and all(isinstance(value.type, ShapedType) for value in inputs) else None
    elif guess and not maps.reductions:
        guess = guess if isinstance(inputs[0].type, ShapedType) and _sizes_spelled_alike(maps, operands) else None
    attributes: dict[str, Attribute]
    regions = []
    if not tables and (filler := _filler(out, attrs, operands)) is not None:
        name, attributes, inputs = "fill", {}, [filler]
    elif guess is not None:
        name, attributes = guess
    elif not tables and _is_plain_reduction(maps, operands):
        name, attributes, regions = "reduce", {"dimensions": Ints(maps.reductions)}, [_body(out, term, tables)]
    else:
        name, attributes, regions = "generic", traits(maps), [_body(out, term, tables)]
    op = out.operation(f"linalg.{name}", inputs, outputs, results=list(map(shaped_type, outputs)), regions=regions)
    op.attributes = attributes | relaxed(attrs.body)
    return op.results
