"""Slices, padding and changes of shape, on tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from eqsat_tensor.ir.scope import Range, inside
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.mlir.export import indexes
from eqsat_tensor.mlir.export.emitter import Emitter, element, emits, shaped, shaped_type, spelled, static
from eqsat_tensor.mlir.export.scalars import scalar_body
from eqsat_tensor.mlir.tree import UNIT, Attribute, Ints, Operation, ShapedType, Value, make
from eqsat_tensor.ops.addressing import known_inside
from eqsat_tensor.ops.control import loop
from eqsat_tensor.ops.leaves import EMPTY, empty
from eqsat_tensor.ops.packing import PACK, UNPACK, decompose
from eqsat_tensor.ops.shapes import CAST, CONCAT, EXPAND, product
from eqsat_tensor.ops.slices import INSERT, PAD, Window, extract, insert
from eqsat_tensor.ops.structured import STRUCTURED


def empty_tensor(out: Emitter, term: Term) -> Value:
    return out.add("tensor.empty", shaped("tensor", term.shape, term.dtype), indexes.mixed(out, term.shape)[0])


@emits(EMPTY)
def _empty(out: Emitter, term: Term) -> Value:
    return empty_tensor(out, term) if term.kind == "tensor" else out.add("ub.poison", spelled(term.single))


@emits(CAST)
def _cast(out: Emitter, term: Term) -> Value:
    source: Value = out.raw(term.args[0])
    tagged = any(tags.cast is None for tags in out.provenance.tags(term))
    return out.add("tensor.cast", spelled(term.single), out.value(term.args[0])) if tagged else source


def _refused(where: Window, whole: Value) -> list[int]:
    """The axes on which MLIR's verifier finds the slice out of bounds, as it does an empty one at the very end."""
    axes = []
    for axis, (at, size, stride, length) in enumerate(zip(*where[:3], shaped_type(whole).shape)):
        last = at + (size - 1) * stride if isinstance(size, int) and isinstance(stride, int) else at
        if length is not None and isinstance(at, int) and isinstance(last, int) and max(at, last) >= length:
            axes.append(axis)
    return axes


def slice_operation(out: Emitter, name: str, where: Window, *operands: Value) -> Operation:
    """An op, not yet placed and without results, on a window of its last operand."""
    if where.dropped:  # MLIR's lowering confuses unit axes that differ in stride, though a stride means nothing there
        where = where._replace(strides=tuple(1 if n == 1 else step for n, step in zip(where.sizes, where.strides)))
    lists = {
        "static_offsets": indexes.mixed(out, where.offsets, hidden=_refused(where, operands[-1])),
        "static_sizes": indexes.mixed(out, where.sizes),
        "static_strides": indexes.mixed(out, where.strides, least=1),
    }
    if len(operands) == 2:
        whole = shaped_type(operands[1])
        operands = out.cast(operands[0], ShapedType("tensor", static(where.shape), whole.element)), operands[1]
    dynamic = [values for values, _ in lists.values()]
    return make(name, *operands, *dynamic, attributes={key: ints for key, (_, ints) in lists.items()})


def extract_slice(out: Emitter, where: Window, whole: Value) -> Value:
    op = slice_operation(out, "tensor.extract_slice", where, whole)
    result = ShapedType("tensor", static(where.shape), shaped_type(whole).element)
    return out.add(op.name, result, *op.groups(), **op.attributes)


def insert_slice(out: Emitter, where: Window, part: Value, whole: Value) -> Value:
    op = slice_operation(out, "tensor.insert_slice", where, part, whole)
    return out.add(op.name, whole.type, *op.groups(), **op.attributes)


def listed_elements(term: Term) -> list[Term] | None:
    """The elements, if the term inserts every one of them in order into an empty value."""
    if not is_static(term.shape) or not math.prod(
        shape := [int(size) for size in static(term.shape) if size is not None]
    ):
        return None
    found = []
    for linear in reversed(range(math.prod(shape))):
        point = tuple(linear // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
        if term.op is not INSERT or term.attrs.indices != point:
            return None
        found.append(term.args[0])
        term = term.args[1]
    return found[::-1] if term.op is EMPTY else None


def _filler_at(out: Emitter, filler: Term, point: Sequence[Value]) -> Value:
    if filler.kind == "scalar":
        return out.value(filler)
    if filler.op is STRUCTURED:
        maps, used = filler.attrs.maps, filler.attrs.body.used
        if not maps.reductions and all(filler.args[operand].kind == "scalar" for operand in used):
            attrs, counters = out.provenance.as_promised(filler).attrs, dict(zip(maps.dims[-1], point))
            return scalar_body(
                out, attrs, lambda n: out.value(filler.args[n]), counters.__getitem__, partial(known_inside, filler)
            )[0]
    return out.glue("tensor.extract", element(filler.dtype), out.raw(filler), point)


@emits(PAD)
def _pad(out: Emitter, term: Term) -> Value:
    source = out.value(term.args[0])
    # MLIR's lowering would insert an empty source as a slice that its verifier refuses.
    if 0 in term.args[0].shape or any(
        is_static(pair) and pair[0] == pair[1] for pair in zip(term.attrs.low, term.shape)
    ):
        filler = out.value(term.args[1])
        if isinstance(filler.type, ShapedType):
            return filler
        return out.add("linalg.fill", spelled(term.single), filler, empty_tensor(out, term))
    low, static_low = indexes.mixed(out, term.attrs.low)
    high, static_high = indexes.mixed(out, term.attrs.high)
    with out.region([Value("index", "i") for _ in term.shape]) as block:
        out.operation("tensor.yield", _filler_at(out, term.args[1], block.arguments))
    attributes: dict[str, Attribute] = {"static_low": static_low, "static_high": static_high}
    attributes |= {"nofold": UNIT} if term.attrs.nofold else {}
    return out.add("tensor.pad", spelled(term.single), source, low, high, regions=[block], **attributes)


def _expand_by_loops(out: Emitter, term: Term) -> Value:
    """MLIR's lowering of `expand_shape` crashes where one axis splits into several dynamic ones."""

    def copy(*arguments: Any) -> Term:
        *point, result = arguments
        merged = [
            sum(point[n] * product(term.shape[n + 1 : group[-1] + 1]) for n in group) for group in term.attrs.groups
        ]
        return insert(extract(term.args[0], merged), result, point)

    with inside(term.scope):
        loops = loop([Range(0, size) for size in term.shape], empty(term.type), copy, "forall")
    out.run([loops], term.scope)
    return out.value(loops)


def regroup(out: Emitter, term: Term) -> Value:
    """An expand or a collapse. MLIR wants a merged size static exactly when all its parts are."""
    if 0 in term.shape:  # MLIR's lowering would divide by that size
        return empty_tensor(out, term)
    groups, source, expands = term.attrs.groups, term.args[0], term.op is EXPAND
    sizes = term.shape if expands else source.shape
    high = static(sizes) if groups else (1,) * len(sizes)
    parts: list[list[Any]] = [[high[axis] for axis in group] for group in groups]
    low = tuple(None if None in part else math.prod(part) for part in parts)
    narrow, wide = (ShapedType("tensor", shape, element(term.dtype)) for shape in (low, high))
    if not expands:
        return out.add("tensor.collapse_shape", narrow, out.cast(out.raw(source), wide), reassociation=groups)
    if not out.from_mlir and any(part.count(None) > 1 for part in parts):
        return _expand_by_loops(out, term)
    dynamic, listed = indexes.mixed(out, sizes if groups else [1] * len(sizes))
    operand = out.cast(out.raw(source), narrow)
    return out.add("tensor.expand_shape", wide, operand, dynamic, reassociation=groups, static_output_shape=listed)


@emits(CONCAT)
def _concat(out: Emitter, term: Term) -> Value:
    axis = term.attrs.axis
    if 0 in term.shape:
        return empty_tensor(out, term)
    parts = [out.value(part) for part in term.args if part.shape[axis] != 0]
    columns = zip(*(shaped_type(part).shape for part in parts))
    if any(n != axis and len(set(column) - {None}) > 1 for n, column in enumerate(columns)):
        parts[1:] = [out.hide(part, set(range(term.ndim)) - {axis}) for part in parts[1:]]
    return out.add("tensor.concat", spelled(term.single), parts, dim=axis)


@emits(PACK, UNPACK)
def _pack(out: Emitter, term: Term) -> Value:
    if not out.keeps_packs:
        out.run([meaning := decompose(term)], term.scope)
        return out.value(meaning)
    attrs, source = term.attrs, out.value(term.args[0])
    if term.op is UNPACK:
        packed = (*shaped_type(source).shape[: len(attrs.order)], *static(attrs.tiles))
        source = out.cast(source, ShapedType("tensor", packed, element(term.dtype)))
    elif any(promise is False for promise, _ in term.promises):
        source = out.hide(source, attrs.axes)
    tiles, listed = indexes.mixed(out, attrs.tiles, least=1)
    attributes: dict[str, Attribute] = {"inner_dims_pos": Ints(attrs.axes), "static_inner_tiles": listed}
    if list(attrs.order) != sorted(attrs.order):
        attributes["outer_dims_perm"] = Ints(attrs.order)
    padding = [[out.value(filler) for filler in term.args[1:]]] if term.op is PACK else []
    target = empty_tensor(out, term)
    return out.add(f"linalg.{term.op}", target.type, source, target, *padding, tiles, **attributes)
