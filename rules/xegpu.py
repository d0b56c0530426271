"""Unrolling and gathering XeGPU's block ops, and the steps from vector ops to them."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import xegpu
from eqsat_tensor.ops.control import TUPLE
from eqsat_tensor.ops.scalars import multiply_add
from eqsat_tensor.ops.structured import STRUCTURED, Structured, structured
from eqsat_tensor.ops.transfers import CREATE_MASK, READ, WRITE, create_mask, mask_of, read, transfer, write
from eqsat_tensor.ops.xegpu import BLOCK, DPAS, JOIN_BLOCKS, LOAD_BLOCK, MATMUL, PREFETCH_BLOCK, STORE_BLOCK, Block
from eqsat_tensor.programs.rule import Direction, Params, RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules import native
from eqsat_tensor.rules.patterns import scalar, sizes, tensor
from eqsat_tensor.rules.unrolling import MEMORY, cut_load, loads_in_a_row, side_by_side
from eqsat_tensor.rules.vector_splits import (
    adjacent,
    as_joined,
    directed,
    half_windows,
    joined,
    split_operand,
    vector,
    whole_shape,
)
from eqsat_tensor.targets import GpuTarget

_AXES = [(1, 0), (2, 0), (2, 1)]
_DPAS_TYPES = [("f16", "f16", "f32"), ("bf16", "bf16", "f32"), ("i8", "i8", "i32"), ("f32",) * 3, ("f16",) * 3]


def _blocks(rank: int, axis: int) -> tuple[Term, list[Block]]:
    """A memref, and a block of it with its two halves."""
    at, lengths = sizes("at", rank, None), whole_shape(rank, axis)
    parts = [Block(half.offsets, half.sizes) for half in half_windows(at, lengths, axis)]
    return tensor("x", sizes("n", rank), kind="memref"), [Block(at, lengths), *parts]


def _cut_load(rank: int, axis: int, transposed: bool, gathered: bool) -> Statement:
    (memref, blocks), zero = _blocks(rank, axis), scalar("zero")

    def load(state: Term, number: int) -> Term:
        return xegpu.load_block(state, memref, blocks[number]._replace(transposed=transposed), zero)

    return cut_load(load, rank - 1 - axis if transposed else axis, gathered)


def _cut_store(rank: int, axis: int, gathered: bool) -> Statement:
    memref, blocks = _blocks(rank, axis)
    values = split_operand("v", blocks[0].shape, axis, gathered)
    parts = xegpu.store_block(
        xegpu.store_block(MEMORY, values.first, memref, blocks[1]), values.second, memref, blocks[2]
    )
    return directed(xegpu.store_block(MEMORY, values.whole, memref, blocks[0]), parts, gathered)


def _loads() -> list[tuple[int, int, bool]]:
    return [(*place, False) for place in _AXES] + [(2, 0, True), (2, 1, True)]


@schema("unroll-load-nd", _loads)
def unroll_load(rank: int, axis: int, transposed: bool) -> Statement:
    """A block load is the loads of its two halves."""
    return _cut_load(rank, axis, transposed, False)


@schema("gather-load-nd", _loads)
def gather_load(rank: int, axis: int, transposed: bool) -> Statement:
    """Two loads in a row of neighbouring blocks are one."""
    return _cut_load(rank, axis, transposed, True)


@schema("unroll-store-nd", lambda: _AXES)
def unroll_store(rank: int, axis: int) -> Statement:
    """A block store is the stores of its two halves."""
    return _cut_store(rank, axis, False)


@schema("gather-store-nd", lambda: _AXES)
def gather_store(rank: int, axis: int) -> Statement:
    """Two stores in a row to neighbouring blocks are one."""
    return _cut_store(rank, axis, True)


@schema("unroll-prefetch-nd", lambda: _AXES)
def unroll_prefetch(rank: int, axis: int) -> Statement:
    """A block prefetch is the prefetches of its two halves."""
    memref, (whole, first, second) = _blocks(rank, axis)
    parts = xegpu.prefetch_block(xegpu.prefetch_block(MEMORY, memref, first), memref, second)
    return Statement(xegpu.prefetch_block(MEMORY, memref, whole), parts)


@schema("unroll-descriptor", lambda: _AXES)
def unroll_descriptor(rank: int, axis: int) -> Statement:
    """A descriptor, moved by `update_nd_offset` or not, is the descriptors of its two halves."""
    (memref, blocks), shift = _blocks(rank, axis), sizes("shift", rank, None)
    whole, first, second = (xegpu.block(memref, xegpu.Described(each.offsets, each.shape, shift)) for each in blocks)
    return Statement(whole, xegpu.join_blocks(first, second, axis))


def _params(term: Term, axis: int) -> Params:
    return (len(term.attrs.shape), axis, *([term.attrs.transposed] if term.op is LOAD_BLOCK else []))


def _halve(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    if term.op is not BLOCK or xegpu.ANCHORED in dict(term.notes):  # without offsets, a descriptor names no place yet
        yield from (
            Suggestion(_params(term, axis), {"first": length}) for axis, length in native.cuts(term, context)[:1]
        )


halve_load = unroll_load.forward(LOAD_BLOCK, grows=True, sees=Sees.SIZES)(_halve)
halve_store = unroll_store.forward(STORE_BLOCK, grows=True, sees=Sees.SIZES)(_halve)
halve_prefetch = unroll_prefetch.forward(PREFETCH_BLOCK, grows=True, sees=Sees.SIZES)(_halve)
halve_descriptor = unroll_descriptor.forward(BLOCK, grows=True, sees=Sees.SIZES)(_halve)


def _may_gather(first: Term, second: Term, context: RuleContext) -> bool:
    """For a device, only ops that it will cut to size again may grow."""
    if first.op is not second.op or first.notes != second.notes or native.is_distributed(first):
        return False
    is_cut = getattr(context.target, "vendor", "") == "intel" and not native.is_for_lanes(first)
    return is_cut or context.target.kind == "generic"


def _next_block(first: Term, second: Term, context: RuleContext) -> Iterator[Suggestion]:
    if first.op in native.BLOCKS and _may_gather(first, second, context):
        axis = adjacent(first.attrs.offsets, first.attrs.shape, second.attrs.offsets)
        yield from [] if axis is None else [Suggestion(_params(first, axis), {"notes of": first})]


def _in_a_row(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    return _next_block(term.args[0], term, context)


def _loaded_in_a_row(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    if (loads := loads_in_a_row(term)) and loads[0].op is LOAD_BLOCK:
        yield from _next_block(loads[0], loads[1], context)


gather_load.step()
gather_loads = Direction(gather_load, False, (pattern(TUPLE),), _loaded_in_a_row, True)
gather_stores = gather_store.forward(pattern(STORE_BLOCK, {0: STORE_BLOCK}), grows=True, sees=Sees.SIZES)(_in_a_row)
gather_prefetches = unroll_prefetch.backward(pattern(PREFETCH_BLOCK, {0: PREFETCH_BLOCK}), grows=True, sees=Sees.SIZES)(
    _in_a_row
)


@unroll_descriptor.backward(pattern(JOIN_BLOCKS, {0: BLOCK, 1: BLOCK}), grows=True, sees=Sees.SIZES)
def gather_descriptors(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    return _next_block(term.args[0], term.args[1], context)


def _cut_dpas(dtypes: tuple[str, ...], loop: int, gathered: bool) -> Statement:
    lengths = whole_shape(3, loop)
    a, b, c = (
        split_operand(name, [lengths[d] for d in dims], dims.index(loop) if loop in dims else None, gathered, dtype)
        for name, dims, dtype in zip("abc", ((0, 2), (2, 1), (0, 1)), dtypes)
    )
    first = xegpu.dpas(a.first, b.first, c.first)
    second = xegpu.dpas(a.second, b.second, first if loop == 2 else c.second)
    return directed(
        xegpu.dpas(a.whole, b.whole, c.whole), second if loop == 2 else joined(first, second, loop), gathered
    )


def _dpas_cuts() -> list[Params]:
    return [(dtypes, loop) for dtypes in _DPAS_TYPES for loop in range(3)]


@schema("unroll-dpas", _dpas_cuts)
def unroll_dpas(dtypes: tuple[str, ...], loop: int) -> Statement:
    """A `dpas` is two: side by side along M or N, or along K with one accumulating into the other."""
    return _cut_dpas(dtypes, loop, False)


@schema("gather-dpas", _dpas_cuts)
def gather_dpas(dtypes: tuple[str, ...], loop: int) -> Statement:
    """Two `dpas`, side by side or one accumulating into the other, are one on joined operands."""
    return _cut_dpas(dtypes, loop, True)


def _dtypes(term: Term) -> tuple[str, ...]:
    return tuple(arg.dtype for arg in term.args)


@unroll_dpas.forward(DPAS, grows=True, sees=Sees.SIZES)
def halve_dpas(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    yield from (Suggestion((_dtypes(term), loop), {"first": length}) for loop, length in native.cuts(term, context)[:1])


@gather_dpas.forward(side_by_side(DPAS), pattern(DPAS, {2: DPAS}), grows=True, sees=Sees.SIZES)
def gather_products(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    found = (term.args[2], term, 2) if term.op is DPAS else as_joined(term)
    if found and _may_gather(found[0], found[1], context):
        yield Suggestion((_dtypes(found[0]), found[2]), {"notes of": found[0]})


@schema("contract-as-dpas", lambda: [(dtypes,) for dtypes in _DPAS_TYPES])
def contract_as_dpas(dtypes: tuple[str, ...]) -> Statement:
    """A matrix product of vectors is a `dpas`."""
    m, n, k = sizes("lanes", 3, 1)
    a, b, c = map(vector, "abc", ((m, k), (k, n), (m, n)), dtypes)
    return Statement(structured(MATMUL, multiply_add, [a, b, c]), xegpu.dpas(a, b, c))


def _as_dpas(term: Term[Structured], context: RuleContext) -> Iterator[Suggestion]:
    target, on_vectors = context.target, term.attrs.maps is MATMUL and term.kind == "vector"
    if on_vectors and isinstance(target, GpuTarget) and target.native_shape(term.args[0].dtype):
        yield Suggestion((_dtypes(term),))


contract_as_dpas.step()
use_dpas = Direction(contract_as_dpas, False, (pattern(STRUCTURED),), _as_dpas, True)


@schema("mask-as-edge", lambda: [(writes,) for writes in (False, True)])
def mask_as_edge(writes: bool) -> Statement:
    """A mask that turns off just the lanes past the tensor's end is not needed: a block op has the same edge."""
    whole, at, lanes = tensor("x", sizes("n", 2)), sizes("at", 2, None), sizes("lanes", 2, 1)
    limits = sizes("limit", 2, None)
    ends = [ix.minimum(size - start, count) for size, start, count in zip(whole.shape, at, lanes)]
    same = ix.all_of(ix.maximum(0, ix.minimum(a, n)) == ix.maximum(0, b) for a, b, n in zip(limits, ends, lanes))
    sides = (transfer(at, lanes), create_mask(limits, lanes)), (transfer(at, lanes, in_bounds=False), None)
    if writes:
        masked, plain = (write(vector("v", lanes), whole, *side) for side in sides)
    else:
        masked, plain = (read(whole, where, scalar("filler"), mask) for where, mask in sides)
    return Statement(masked, plain, same)


def _as_edge(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if (mask := mask_of(term)) is not None and mask.op is CREATE_MASK:
        yield Suggestion((term.op is WRITE,))


mask_as_edge.step()
use_edges = Direction(mask_as_edge, False, (pattern(READ), pattern(WRITE)), _as_edge, True)

RULES = [
    *(unroll_load, gather_load, unroll_store, gather_store, unroll_prefetch, unroll_descriptor),
    *(unroll_dpas, gather_dpas, contract_as_dpas, mask_as_edge),
]
