"""Spelling out the ops that mean a few others: unpacks, selections, XeGPU's block ops, calls, and vector loads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eqsat_tensor.builders.pointwise import bitwise_and, with_unit_axes
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.scope import ROOT, Scope, inside
from eqsat_tensor.ir.term import Op, Term, walk
from eqsat_tensor.ir.types import Scalar, Shaped
from eqsat_tensor.ops import xegpu
from eqsat_tensor.ops.body import position, trace
from eqsat_tensor.ops.control import bundle, unbundle
from eqsat_tensor.ops.leaves import INPUT, as_size, empty
from eqsat_tensor.ops.memory import INITIAL_STATE, OPAQUE, memory_read, memory_write
from eqsat_tensor.ops.packing import UNPACK, decompose
from eqsat_tensor.ops.shapes import cast, collapse, expand, permute
from eqsat_tensor.ops.slices import extract_slice, window
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.ops.transfers import Transfer, transfer
from eqsat_tensor.programs.program import Program, size_bindings
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.selections import Selector, selects_among_lanes, vector_sizes


def _unpack(term: Term) -> Term:
    """Where the transpose would move only axes of size 1, as it does for one tile, the result is a view."""
    source, (order, groups) = term.args[0], term.attrs.interleaved()
    long = [axis for axis in order if source.shape[axis] != 1]
    if long != sorted(long):
        return decompose(term)
    units = sorted(set(order) - set(long))
    core = extract_slice(source, window([0] * source.ndim, source.shape, dropped=units))
    whole = collapse(with_unit_axes(core, [axis in long for axis in order]), groups)
    return extract_slice(whole, window([0] * term.ndim, term.shape))


def _block_transfer(block: xegpu.Block) -> tuple[Transfer, Term | None]:
    """A block may hang over the low edges too, where only a mask can cut it."""
    where = transfer(block.offsets, block.shape, in_bounds=False)
    if all(ix.bounds(at)[0] >= 0 for at in block.offsets):
        return where, None
    loops = range(len(block.shape))
    inside_edges = trace(["i1"], lambda _: functools.reduce(bitwise_and, (position(loop) >= 0 for loop in loops)))
    lanes = empty(Shaped("vector", block.shape, "i1"))
    return where, structured(maps_of([projection(loops)]), inside_edges, [lanes], block.offsets)


def _load_block(term: Term) -> Term:
    (where, mask), block = _block_transfer(term.attrs), term.attrs
    state, lanes = unbundle(memory_read(term.args[0], term.args[1], where, term.args[2], mask))
    if block.packing != 1:
        rows, columns, packing = block.loaded_shape
        lanes = permute(expand(lanes, [(0, 1), (2,)], (rows, packing, columns)), (0, 2, 1))
    return bundle([state, permute(lanes, range(lanes.ndim)[::-1]) if block.transposed else lanes])


MEANINGS: dict[Op, Callable[[Term], Term]] = {
    UNPACK: _unpack,
    xegpu.LOAD_BLOCK: _load_block,
    xegpu.STORE_BLOCK: lambda term: memory_write(
        term.args[0], term.args[1], term.args[2], *_block_transfer(term.attrs)
    ),
    xegpu.PREFETCH_BLOCK: lambda term: term.args[0],
}


def _is_wide_selection(term: Term) -> bool:
    sizes = vector_sizes(term)
    return sizes is not None and selects_among_lanes(term.attrs, sizes)


class _Expander(Rebuilder):
    """`callers` are the functions whose calls are being inlined."""

    callers: tuple[Program, ...] = ()

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if term.op in MEANINGS and term.op is old.op:
            with inside(scope):
                return MEANINGS[term.op](term)
        if _is_wide_selection(term):
            with inside(scope):
                return Selector(term).with_shortcuts()
        if old.op is not OPAQUE or getattr(attrs.payload, "evaluate", None) is None:
            return term
        with inside(scope):
            if attrs.payload.name == "vector.load":
                where = transfer([*map(as_size, args[2:])], attrs.results[0].shape)
                return memory_read(args[0], args[1], where, empty(Scalar(args[1].dtype)))
            if attrs.payload.name == "vector.store":
                return memory_write(args[0], args[1], args[2], transfer([*map(as_size, args[3:])], args[1].shape))
            return self._inline(term) if attrs.payload.name == "func.call" else term

    def _inline(self, call: Term) -> Term:
        callee, (state, *given) = call.attrs.payload.callee(), call.args
        if callee is None or any(callee is caller for caller in self.callers):
            message = "a call to a function that has no body, or that calls itself, cannot be compiled"
            raise UnsupportedError(message, call.attrs.payload.obstacle.locate())
        sizes: dict[Atom, Size] = {}

        def size_of(written: Size) -> Size:
            size: Size = ix.substitute(written, lambda atom: sizes.get(atom, 0))
            return size

        for atom, (which, axis) in size_bindings(callee.inputs).items():
            if axis is None:
                sizes[atom] = as_size(given[which])
            else:
                written = callee.inputs[which].shape[axis]
                factor = dict(ix.parts_of(written))[atom]
                sizes[atom] = (given[which].shape[axis] - size_of(written)) * (factor // abs(factor)) // abs(factor)
        terms = {
            own: cast(value, [*map(size_of, own.shape)]) if own.kind == "tensor" else value
            for own, value in zip(callee.inputs, given)
            if own.op is INPUT
        }
        inliner = _Expander(ROOT, call.scope, terms | {INITIAL_STATE: state}, sizes)
        inliner.callers = (*self.callers, callee)
        return bundle([state] * (callee.state is None) + unbundle(inliner(callee.root)))


def expanded(program: Program) -> Program:
    if not any(term.op is OPAQUE or term.op in MEANINGS or _is_wide_selection(term) for term in walk(program.roots)):
        return program
    return program.with_root(_Expander()(program.root))
