"""Leaves, scalars, and the ops that only move elements."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from eqsat_tensor.codegen.llvm.arithmetic import element_of, literal
from eqsat_tensor.codegen.llvm.builder import Register, constant, constants, pointer
from eqsat_tensor.codegen.llvm.context import Lowered, Lowerer, Lowering
from eqsat_tensor.codegen.llvm.regions import inner_window, part_windows
from eqsat_tensor.codegen.llvm.transfers import as_view, load_vector, store_value
from eqsat_tensor.codegen.llvm.vectors import Gatherer, Piece, Vector, from_segments, uniform
from eqsat_tensor.codegen.llvm.views import Buffer, View, as_words, collapsed, dense, expanded
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INDEX_VALUE, TRUTH
from eqsat_tensor.ops.memory import LOAD, STORE
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, CONCAT, EXPAND
from eqsat_tensor.ops.slices import EXTRACT, EXTRACT_SLICE, INSERT, INSERT_SLICE, PAD, Padding, Window, window
from eqsat_tensor.ops.words import WORDS


def _settled(context: Lowerer, term: Term, view: View) -> Lowered:
    """A result that was made in memory, in the form that its type asks for."""
    return view if context.in_memory(term.type) else load_vector(context, view)


def _constant_data(context: Lowerer, term: Term) -> Register:
    b, array = context.builder, term.attrs.value.array
    if context.constants is None:
        return b.data(f'[{array.nbytes} x i8] c"\\{array.tobytes().hex(" ").upper().replace(" ", chr(92))}"')
    number = context.constants.setdefault(term, len(context.constants))
    return b.load("ptr", b.offset(pointer("%constants"), "ptr", number))


def _constant(context: Lowerer, term: Term) -> list[Lowered]:
    array, dtype = term.attrs.value.array, term.dtype
    if not array.size:
        return _empty(context, term)
    if context.in_memory(term.type):
        if array.ndim:
            return [dense(Buffer("constant"), _constant_data(context, term), dtype, term.shape)]
        value = constant("i8", array.item()) if dtype == "i1" else literal(array, dtype)
        return [View(Buffer("constant"), context.builder.data(str(value)), dtype, term.shape, (0,) * term.ndim)]
    if not array.ndim:
        return [literal(array, dtype) if term.kind == "scalar" else uniform(literal(array, dtype), dtype, term.shape)]
    rows = [(row, np.resize(array[row.where], row.width)) for row in context.rows(term.shaped)]
    parts = ((row, Piece(constants([literal(np.asarray(item), dtype) for item in items]))) for row, items in rows)
    return [from_segments(dtype, term.shape, parts)]


def _empty(context: Lowerer, term: Term) -> list[Lowered]:
    zero = constant(element_of(term.dtype), 0)
    if term.kind == "scalar":
        return [zero]
    return [
        context.blank(term.dtype, term.shape) if context.in_memory(term.type) else uniform(zero, term.dtype, term.shape)
    ]


def _static_slices(attrs: Window) -> tuple[Any, ...] | None:
    if not all(isinstance(item, int) for items in attrs[:3] for item in items):
        return None
    return (*(slice(at, at + size * step, step) if size else slice(0) for at, size, step in zip(*attrs[:3])), ...)


def _is_plain(term: Term) -> bool:
    """Whether an op on registers has constant indexes that are in bounds."""
    return not term.symbolic and not term.promises


def _extract_slice(context: Lowerer, term: Term) -> list[Lowered]:
    whole = context.value(term.args[0])
    if isinstance(whole, Vector) and _is_plain(term) and not context.in_memory(term.type):
        return [whole.moved(lambda elements: elements[_static_slices(term.attrs)].reshape(term.shape))]
    return [_settled(context, term, context.memory.sliced(as_view(context, term.args[0]), term.attrs))]


def _updated(context: Lowerer, term: Term, written: Window) -> View:
    """The memory in which an insert works."""
    if not context.in_memory(term.type):
        return as_view(context, term.args[1])
    whole = context.value(term.args[1])
    return context.region.destination(term, 0, whole, written.sizes != whole.shape, written)


def _insert_slice(context: Lowerer, term: Term) -> list[Lowered]:
    part, whole = map(context.value, term.args)
    if isinstance(whole, Vector) and isinstance(part, Vector) and _is_plain(term):
        return [whole.with_part(_static_slices(term.attrs), part)]
    if isinstance(part, View) and isinstance(whole, View) and (done := context.region.around(term, part)):
        return [done]
    target = _updated(context, term, term.attrs)
    inner = context.memory.sliced(target, term.attrs)
    if isinstance(part, View):
        context.region.deliver([(part, inner)])
    else:
        store_value(context, part, inner)
    return [_settled(context, term, target)]


def _extract(context: Lowerer, term: Term) -> list[Lowered]:
    whole = context.value(term.args[0])
    if isinstance(whole, Vector) and _is_plain(term):
        return [Gatherer(context.builder, whole)(whole.elements[(*term.attrs.indices, ...)], 1)]
    return [context.memory.load(as_view(context, term.args[0]), term.attrs.indices)]


def _insert(context: Lowerer, term: Term) -> list[Lowered]:
    (value, whole), indices = map(context.value, term.args), term.attrs.indices
    if isinstance(whole, Vector) and _is_plain(term):
        return [whole.with_part(indices, uniform(value, term.dtype, ()))]
    target = _updated(context, term, window(indices, [1] * len(indices)))
    context.memory.store(value, target, indices)
    return [_settled(context, term, target)]


def _reshape(context: Lowerer, term: Term) -> list[Lowered]:
    source = context.value(term.args[0])
    if isinstance(source, Vector) and not context.in_memory(term.type):
        return [source.moved(lambda elements: elements.reshape(term.shape))]
    source = as_view(context, term.args[0])
    if term.op is EXPAND:
        return [_settled(context, term, expanded(source, term.attrs.groups, term.shape))]
    view = collapsed(source, term.attrs.groups, term.shape)
    if view is None:
        view = context.region.allocate((term, 0), term.dtype, term.shape)
        context.memory.copy(source, expanded(view, term.attrs.groups, source.shape))
    return [_settled(context, term, view)]


def _words(context: Lowerer, term: Term) -> list[Lowered]:
    source = context.value(term.args[0])
    view = as_words(source, term.dtype) or as_words(context.region.copied(source), term.dtype)
    return [view]


def _concat(context: Lowerer, term: Term) -> list[Lowered]:
    result = context.region.early(term) or context.region.allocate((term, 0), term.dtype, term.shape)
    places = (context.memory.sliced(result, each) for each in part_windows(term))
    context.region.deliver(list(zip(map(context.value, term.args), places)))
    return [result]


def _pad(context: Lowerer, term: Term[Padding]) -> list[Lowered]:
    """Each element is written once: the borders slab by slab, then the inside."""
    memory, (source, filler), inner = context.memory, map(context.value, term.args), inner_window(term)
    result = context.region.around(term, source) or context.region.allocate((term, 0), term.dtype, term.shape)
    for axis, (low, high) in enumerate(zip(term.attrs.low, term.attrs.high)):
        for start, size in ((0, low), (low + inner.sizes[axis], high)):
            offsets = (*inner.offsets[:axis], start, *[0] * (term.ndim - axis - 1))
            slab = window(offsets, (*inner.sizes[:axis], size, *term.shape[axis + 1 :]))
            if size != 0 and isinstance(filler, View):
                memory.copy(memory.sliced(filler, slab), memory.sliced(result, slab))
            elif size != 0:
                memory.fill(filler, memory.sliced(result, slab))
    context.region.deliver([(source, memory.sliced(result, inner))])
    return [result]


def _store(context: Lowerer, term: Term) -> list[Lowered]:
    context.memory.store(context.value(term.args[1]), context.value(term.args[2]), term.attrs.indices)
    return [None]


HANDLERS: dict[Op, Lowering] = {
    CONSTANT: _constant,
    EMPTY: _empty,
    INDEX_VALUE: lambda context, term: [context.indexes.size(term.attrs.value)],
    TRUTH: lambda context, term: [context.indexes.condition(term.attrs.value)],
    ARITH: lambda context, term: [context.arithmetic.step(term, [context.value(arg) for arg in term.args])],
    EXTRACT_SLICE: _extract_slice,
    INSERT_SLICE: _insert_slice,
    EXTRACT: _extract,
    INSERT: _insert,
    CAST: lambda context, term: [replace(context.value(term.args[0]), shape=term.shape)],
    EXPAND: _reshape,
    COLLAPSE: _reshape,
    WORDS: _words,
    CONCAT: _concat,
    PAD: _pad,
    LOAD: lambda context, term: [None, context.memory.load(context.value(term.args[1]), term.attrs.indices)],
    STORE: _store,
}
