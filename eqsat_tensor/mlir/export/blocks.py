"""XeGPU's block ops. A layout's `inst_data` is dropped once a block has been cut to it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.mlir import tree
from eqsat_tensor.mlir.export import indexes, vectors
from eqsat_tensor.mlir.export.emitter import Emitted, Emitter, element, emits, shaped_type, spelled, static
from eqsat_tensor.mlir.tree import DYNAMIC, UNIT, Attribute, Ints, Operation, Raw, ShapedType, Value
from eqsat_tensor.ops import xegpu
from eqsat_tensor.ops.shapes import Axis
from eqsat_tensor.ops.transfers import READ, WRITE
from eqsat_tensor.ops.xegpu import Described

_KIND, _CAST = "!xegpu.tensor_desc", "builtin.unrealized_conversion_cast"
_LAYOUT = re.compile(r"(,\s*)?#xegpu\.layout<([^<>]*)>")
_FIELD = re.compile(r"(\w+)\s*=\s*\[[^]]*\]")


def _fitted(text: str, shape: Sequence[Any]) -> str:
    """Attribute text for a block of this shape. A layout that only gave the instruction's shape goes altogether."""

    def fit(layout: re.Match[str]) -> str:
        unit = xegpu.instruction_shape(layout[2])
        if unit is None or "sg_layout" in layout[2] or len(unit) != len(shape):
            return layout[0]
        if tuple(shape) != unit and all(step and size % step == 0 for size, step in zip(shape, unit)):
            return layout[0]
        fields = [field[0] for field in _FIELD.finditer(layout[2]) if field[1] != "inst_data"]
        return f"{layout[1] or ''}#xegpu.layout<{', '.join(fields)}>" if "lane_layout" in layout[2] else ""

    return _LAYOUT.sub(fit, text)


def _descriptor_type(term: Term, shape: Sequence[Size], dtype: str) -> ShapedType:
    return ShapedType(
        _KIND, static(shape), element(dtype), _fitted(dict(term.notes).get(xegpu.ENCODING, "")[1:-1], shape)
    )


def _hints(term: Term, shape: Sequence[Size], shapes: dict[str, Sequence[Size]] | None = None) -> dict[str, Attribute]:
    own = [note for note in term.notes if note[0] not in (xegpu.ENCODING, xegpu.ANCHORED, xegpu.AS_BLOCK)]
    return {name: Raw(fitted) for name, text in own if (fitted := _fitted(text, (shapes or {}).get(name, shape)))}


def _with_offsets(
    out: Emitter, name: str, offsets: Sequence[Size], *operands: Value, results: Sequence[tree.MlirType] = ()
) -> Operation:
    dynamic, listed = indexes.mixed(out, offsets, least=DYNAMIC + 1)
    rest: list[Any] = [[], []] if name == "create_nd_tdesc" else []
    attributes = {"const_offsets": listed} if offsets else {}
    return out.append(tree.make(f"xegpu.{name}", *operands, dynamic, *rest, results=results, attributes=attributes))


def _access(out: Emitter, name: str, term: Term, where: xegpu.Block, memref: Value, *stored: Value) -> Operation:
    dtype = str(shaped_type(memref).element)
    of, offsets = _descriptor_type(term, where.shape, dtype), where.offsets
    if xegpu.ANCHORED in dict(term.notes):
        key = (memref, of, offsets)
        if key not in out.known:
            out.remember(key, _with_offsets(out, "create_nd_tdesc", offsets, memref, results=[of]).results[0])
        descriptor, offsets = out.known[key], ()
    else:
        descriptor = out.beside("xegpu.create_nd_tdesc", of, memref, (), (), ())
    results = [ShapedType("vector", static(where.loaded_shape), element(dtype))] * (name == "load_nd")
    op = _with_offsets(out, name, offsets, *stored, descriptor, results=results)
    op.attributes |= _hints(term, where.shape)
    op.attributes |= {"transpose": Ints((1, 0))} if where.transposed else {"packed": UNIT} if where.packing > 1 else {}
    return op


@emits(xegpu.LOAD_BLOCK)
def _load(out: Emitter, term: Term) -> Emitted:
    assert xegpu.is_zero(term.args[2])
    return None, _access(out, "load_nd", term, term.attrs, out.raw(term.args[1])).results[0]


@emits(xegpu.STORE_BLOCK)
def _store(out: Emitter, term: Term) -> None:
    _access(out, "store_nd", term, term.attrs, out.raw(term.args[2]), out.value(term.args[1]))


@emits(xegpu.PREFETCH_BLOCK)
def _prefetch(out: Emitter, term: Term) -> None:
    _access(out, "prefetch_nd", term, term.attrs, out.raw(term.args[1]))


@emits(xegpu.DPAS)
def _dpas(out: Emitter, term: Term) -> Value:
    left, right, total = term.args
    attributes = _hints(term, term.shape, {"layout_a": left.shape, "layout_b": right.shape})
    operands = out.value(left), out.value(right), None if xegpu.is_zero(total) else out.value(total)
    return out.glue("xegpu.dpas", spelled(term.single), *operands, **attributes)


@emits(xegpu.BLOCK)
def _block(out: Emitter, term: Term[Described]) -> Emitted:
    """A block's value is its tiles, by their offsets in it."""
    where, of = term.attrs, _descriptor_type(term, term.shape, term.dtype)
    offsets = where.offsets if xegpu.ANCHORED in dict(term.notes) or any(at != 0 for at in where.offsets) else ()
    op = _with_offsets(out, "create_nd_tdesc", offsets, out.raw(term.args[0]), results=[of])
    if any(by != 0 for by in where.shift):
        op = _with_offsets(out, "update_nd_offset", where.shift, op.results[0], results=[of])
    return {(0,) * term.ndim: op.results[0]}


@emits(xegpu.JOIN_BLOCKS)
def _join(out: Emitter, term: Term[Axis]) -> Emitted:
    (first, second), axis = term.args, term.attrs.axis
    later = {(*at[:axis], at[axis] + first.shape[axis], *at[axis + 1 :]): tile for at, tile in out.raw(second).items()}
    return out.raw(first) | later


@emits(xegpu.DESCRIPTOR)
def _descriptor(out: Emitter, term: Term) -> Value:
    """MLIR has no op that joins descriptors; its own unrolling leaves this cast, with these attributes."""
    tiles: list[Value] = [tile for _, tile in sorted(out.raw(term.args[0]).items(), key=lambda item: item[0])]
    of = element(term.dtype)
    if len(tiles) == 1:
        producer = out.producers[tiles[0]]
        for value in (tiles[0], *producer.operands[: producer.name.endswith("offset")]):
            value.type = of
        return tiles[0]
    shape: Any = shaped_type(tiles[0]).shape
    marks: dict[str, Attribute] = {"__xegpu_blocking_tile_shape__": Ints(shape), "__xegpu_blocking_unpack__": UNIT}
    return out.glue(_CAST, of, tiles, **marks)


@emits(READ, WRITE)
def _transfer(out: Emitter, term: Term) -> Emitted:
    """Block ops work on buffers, so one on a tensor is wrapped in the ops that bufferization removes."""
    if xegpu.AS_BLOCK not in dict(term.notes) or not xegpu.is_block_transfer(term):
        return vectors.transfer_read(out, term) if term.op is READ else vectors.transfer_write(out, term)
    tensor, where = out.raw(term.args[term.op is WRITE]), xegpu.Block(term.attrs.indices, term.attrs.shape)
    of = replace(shaped_type(tensor), kind="memref", extra="strided<[?, 1], offset: ?>")
    if term.op is READ:
        buffer = out.beside("bufferization.to_buffer", of, tensor)
        out.producers[buffer].attributes["read_only"] = UNIT
        return _access(out, "load_nd", term, where, buffer).results[0]
    buffer = out.glue("bufferization.to_buffer", of, tensor)
    _access(out, "store_nd", term, where, buffer, out.value(term.args[0]))
    return out.glue("bufferization.to_tensor", tensor.type, buffer, restrict=UNIT, writable=UNIT)
