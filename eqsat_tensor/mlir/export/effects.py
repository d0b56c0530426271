"""Ops on memory, and ops that we do not model. The state that they thread has already put them in order."""

from __future__ import annotations

from eqsat_tensor.ir.term import Term
from eqsat_tensor.mlir.export import indexes, vectors
from eqsat_tensor.mlir.export.emitter import Emitted, Emitter, element, emits, is_absent, nested
from eqsat_tensor.ops.memory import LOAD, MEMORY_READ, MEMORY_WRITE, OPAQUE, STORE, Opaque, mask_of


@emits(LOAD)
def _load(out: Emitter, term: Term) -> Emitted:
    source, at = term.args[1], indexes.sizes(out, term.attrs.indices)
    return None, out.add("memref.load", element(source.dtype), out.raw(source), at)


@emits(STORE)
def _store(out: Emitter, term: Term) -> None:
    out.operation(
        "memref.store", out.value(term.args[1]), out.raw(term.args[2]), indexes.sizes(out, term.attrs.indices)
    )


@emits(MEMORY_READ)
def _read(out: Emitter, term: Term) -> Emitted:
    if is_absent(term.item_types[1]):
        return None, None
    return None, vectors.read(out, term.attrs, out.raw(term.args[1]), out.value(term.args[2]), mask_of(term))


@emits(MEMORY_WRITE)
def _write(out: Emitter, term: Term) -> None:
    if not is_absent(term.args[1].type):
        vectors.write(out, term.attrs, out.value(term.args[1]), out.raw(term.args[2]), mask_of(term))


@emits(OPAQUE)
def _opaque(out: Emitter, term: Term[Opaque]) -> Emitted:
    payload = term.attrs.payload
    operands = [out.cast(out.raw(arg), of) for arg, of in zip(term.args[1:], payload.operand_types, strict=True)]
    op = out.effect(out.append(payload.instantiate(operands)))
    out.foreign.add(op)
    return nested(term.type, map(out.signless, op.results))
