"""The opaque ops that the interpreter can run: allocating, copying and slicing memrefs, and a few others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat_tensor.codegen.llvm.context import Lowered, Lowerer, Lowering
from eqsat_tensor.codegen.llvm.vectors import Vector, joined
from eqsat_tensor.codegen.llvm.views import Buffer, View, dense
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import DYNAMIC
from eqsat_tensor.ops.leaves import as_size
from eqsat_tensor.ops.memory import OPAQUE
from eqsat_tensor.ops.slices import window

# Any two memrefs may alias, so all are views of one buffer.
MEMREFS = Buffer("memref")


def _refuse(term: Term, reason: str) -> UnsupportedError:
    payload = term.attrs.payload
    message = f"{payload.name} {reason}, so a program that holds it cannot be compiled"
    return UnsupportedError(message, payload.obstacle.locate())


def _attribute(term: Term, name: str) -> Any:
    return term.attrs.payload.operation.attributes[name]


def _new(context: Lowerer, term: Term, shape: tuple[Size, ...]) -> View:
    """A memref has one slot for good, so that each run of its op reuses the memory of the run before."""
    type_ = term.attrs.results[0]
    context.require(ix.all_of(size >= 0 for size in shape), "an allocation has a negative size", term.scope)
    if type_.kind == "tensor":
        return context.region.allocate((term, 1), type_.dtype, shape)
    if context.carries_memrefs:
        raise _refuse(term, "is in a loop that carries memrefs")
    return dense(MEMREFS, context.scratch.reserve(context.scratch.take(), type_.dtype, shape), type_.dtype, shape)


def _allocate(context: Lowerer, term: Term) -> list[Lowered]:
    if len(term.args) > 1 and term.args[1].kind == "tensor":
        return [context.value(term.args[1])]
    if any(size is DYNAMIC for size in term.attrs.results[0].shape):
        raise _refuse(term, "has a size that is not given")
    return [_new(context, term, term.attrs.results[0].shape)]


def _duplicate(context: Lowerer, term: Term) -> list[Lowered]:
    source = context.value(term.args[1])
    copy = _new(context, term, source.shape)
    context.memory.copy(source, copy)
    return [copy]


def _copy(context: Lowerer, term: Term) -> list[Lowered]:
    source, target = map(context.value, term.args[1:])
    context.require_shape(source.shape, target.shape, f"{term.attrs.payload.name} copies between unequal shapes")
    if term.attrs.results:
        return [source]
    context.region.deliver([(context.region.copied(source) if source.buffer is MEMREFS else source, target)])
    return []


def _cast(context: Lowerer, term: Term) -> list[Lowered]:
    source, shape = context.value(term.args[1]), term.attrs.results[0].shape
    shape = tuple(old if new is DYNAMIC else new for old, new in zip(source.shape, shape))
    context.require_shape(source.shape, shape, "the cast memref has another shape")
    return [replace(source, shape=shape)]


def _subview(context: Lowerer, term: Term) -> list[Lowered]:
    from eqsat_tensor.mlir import tree, verify

    source, given = context.value(term.args[1]), map(as_size, term.args[2:])
    listed = [_attribute(term, f"static_{key}").values for key in ("offsets", "sizes", "strides")]
    offsets, sizes, strides = ([next(given) if item == tree.DYNAMIC else item for item in items] for items in listed)
    written = tuple(None if size == tree.DYNAMIC else size for size in listed[1])
    dropped = verify.dropped_axes(written, term.attrs.payload.operation.results[0].type.shape)
    if dropped is None:
        raise _refuse(term, "has sizes that do not give its type")
    for axis, (at, size, step, whole) in enumerate(zip(offsets, sizes, strides, source.shape)):
        inside = (size >= 0) & (step >= 1) & ((size == 0) | ((at >= 0) & (at + (size - 1) * step < whole)))
        context.require(inside, f"memref.subview is out of bounds on axis {axis}", term.scope)
    return [context.memory.sliced(source, window(offsets, sizes, strides, dropped))]


def _shuffle(context: Lowerer, term: Term) -> list[Lowered]:
    both = [context.value(arg) for arg in term.args[1:]]
    if context.in_memory(term.attrs.results[0]) or not all(isinstance(vector, Vector) for vector in both):
        raise _refuse(term, "has vectors that are too large for registers")
    picks = np.maximum(0, _attribute(term, "mask").values)
    return [joined(both[0], both[1], lambda *parts: np.concatenate([np.atleast_1d(part) for part in parts])[picks])]


def _assert(context: Lowerer, term: Term) -> list[Lowered]:
    context.builder.require(context.value(term.args[1]), f"an assertion failed: {_attribute(term, 'msg')}")
    return []


# Each gives the op's results, without the state.
_OPS: dict[str, Callable[[Lowerer, Term], Sequence[Lowered]]] = {
    **dict.fromkeys(("memref.alloc", "memref.alloca", "bufferization.alloc_tensor"), _allocate),
    **dict.fromkeys(("memref.dealloc", "bufferization.dealloc_tensor", "gpu.barrier"), lambda *_: []),
    **dict.fromkeys(("memref.copy", "bufferization.materialize_in_destination"), _copy),
    **dict.fromkeys(("bufferization.to_tensor", "bufferization.to_buffer"), _duplicate),
    "memref.cast": _cast,
    "memref.subview": _subview,
    "vector.shuffle": _shuffle,
    "cf.assert": _assert,
}


def require_lowering(opaque: Term) -> None:
    payload = opaque.attrs.payload
    if payload.name not in _OPS or getattr(payload, "evaluate", None) is None:
        raise payload.obstacle.error("compiled")


def _opaque(context: Lowerer, term: Term) -> list[Lowered]:
    require_lowering(term)
    return [None, *_OPS[term.attrs.payload.name](context, term)]


HANDLERS: dict[Op, Lowering] = {OPAQUE: _opaque}
