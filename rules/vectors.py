"""Vectorizing and masking a structured op, and narrowing the reads that feed it.

An op is vectorized whole, however long its loops are, so that tiling a reduction afterwards carries the accumulator
as a vector. The slices that this tiling takes then fold into the reads.
"""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.control import bundle, unbundle
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.slices import EXTRACT_SLICE, extract_slice, window
from eqsat_tensor.ops.structured import Maps, Structured, maps_of, projection, structured
from eqsat_tensor.ops.transfers import CREATE_MASK, READ, WRITE, Transfer, create_mask, mask_of, read, transfer, write
from eqsat_tensor.programs.rule import Params, RuleContext, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules import fillers
from eqsat_tensor.rules.padding import grown_shape
from eqsat_tensor.rules.patterns import (
    CONTRACTIONS,
    NAMED,
    RANKS,
    SPLIT,
    any_op,
    any_window,
    can_cut,
    overwritten,
    scalar,
    sizes,
    tensor,
)
from eqsat_tensor.rules.windows import may_differ


def _vectorized(maps: Maps, masked: tuple[int, ...], fresh: tuple[int, ...], tensors: tuple[int, ...]) -> Statement:
    op, lanes = any_op(maps, ignores=fresh, tensors=tensors), sizes("lanes", maps.rank)
    grown: dict[int, Size] = {loop: lanes[loop] for loop in masked}
    vectors, places, values = [], [], {}
    for number, operand in enumerate(op.operands):
        size = grown_shape(op, number, grown)
        where, mask = (
            transfer([0] * len(size), size),
            None if size == operand.shape else create_mask(operand.shape, size),
        )
        places.append((where, mask))
        if number in fresh:
            vectors.append(empty(Shaped("vector", size, operand.dtype)))
        elif operand.kind == "tensor":
            values[number] = scalar(f"filler{number}", operand.dtype)
            vectors.append(read(operand, where, values[number], mask))
        else:
            vectors.append(operand)
    results = zip(unbundle(op.on(vectors)), op.outputs, places[maps.inputs :])
    written = bundle([write(result, output, *place) for result, output, place in results])
    guard = ix.all_of(size >= op.extents[loop] for loop, size in grown.items())
    guard &= maps.projections or not masked or ix.all_of(extent >= 1 for extent in op.extents)
    return Statement(op.term, written, guard, fillers.lemmas(maps, op.body, masked, values))


def _fresh(maps: Maps) -> tuple[int, ...]:
    return () if maps.reductions else tuple(range(maps.inputs, len(maps.maps)))


@schema("vectorize", lambda: [(maps, _fresh(maps), ()) for maps in (*NAMED, *SPLIT)])
def vectorize(maps: Maps, fresh: tuple[int, ...], tensors: tuple[int, ...]) -> Statement:
    """A structured op on tensors is reads, the same op on vectors, and writes."""
    return _vectorized(maps, (), fresh, tensors)


def _masked_ops() -> Iterator[Params]:
    for maps in NAMED:
        last = maps.parallel[-2:]
        choices = [*((loop,) for loop in last), last, *[tuple(range(maps.rank))] * maps.projections]
        yield from ((maps, loops, _fresh(maps), ()) for loops in dict.fromkeys(choices) if loops)
    for maps in CONTRACTIONS[:2]:  # on a GPU, a ragged reduction is masked too
        yield from ((maps, loops, (), ()) for loops in ((2,), (0, 2), (1, 2)))


@schema("mask", _masked_ops)
def mask(maps: Maps, masked: tuple[int, ...], fresh: tuple[int, ...], tensors: tuple[int, ...]) -> Statement:
    """As `vectorize`, with vectors that are longer than some loops: masks turn the extra lanes off."""
    return _vectorized(maps, masked, fresh, tensors)


def vectorize_suggestion(term: Term[Structured], lanes: dict[int, Size], exact: bool) -> Suggestion | None:
    """For `mask` with `lanes` along some loops, or for `vectorize` if there are none."""
    maps, masked, fresh = term.attrs.maps, tuple(sorted(lanes)), overwritten(term)
    tensors = tuple(n for n, arg in enumerate(term.args[: maps.inputs]) if arg.kind == "tensor" and not arg.ndim)
    given = fillers.suggest(term, masked, exact, fresh)
    if given is None or not can_cut(maps, masked):
        return None
    params = (maps, masked, fresh, tensors) if masked else (maps, fresh, tensors)
    return Suggestion(params, given | {f"lanes{loop}": size for loop, size in lanes.items()})


vectorize_op = vectorize.step()


mask_op = mask.step()


def _is_plain(term: Term[Transfer]) -> bool:
    attrs = term.attrs
    return bool(attrs.axes == tuple(range(len(attrs.indices))) and all(attrs.in_bounds))


@schema("slice-of-read", lambda: [(rank, m, s) for rank in RANKS for m in (False, True) for s in (False, True)])
def slice_of_read(rank: int, masked: bool, strided: bool) -> Statement:
    """A slice of a vector that was just read is a smaller read."""
    x, filler, part = tensor("x", sizes("n", rank)), scalar("filler"), any_window("part", rank, strided=strided)
    at, lanes, limits = sizes("at", rank, None), sizes("lanes", rank), sizes("limit", rank, None)
    taken = extract_slice(read(x, transfer(at, lanes), filler, create_mask(limits, lanes) if masked else None), part)
    starts = [a + b for a, b in zip(at, part.offsets)]
    left = [limit - offset for limit, offset in zip(limits, part.offsets)]
    if not strided:
        narrow = read(x, transfer(starts, part.sizes), filler, create_mask(left, part.sizes) if masked else None)
        return Statement(taken, narrow, bool(masked) or ix.all_of(size >= 1 for size in lanes))
    live = [ix.maximum(0, ix.minimum(n, ix.ceildiv(rest, s))) for rest, n, s in zip(left, part.sizes, part.strides)]
    source = extract_slice(x, window(starts, live if masked else part.sizes, part.strides))
    narrow = read(source, transfer([0] * rank, part.sizes), filler, create_mask(live, part.sizes) if masked else None)
    inside = ix.all_of((a >= 0) & (a + count <= n) for a, count, n in zip(at, limits if masked else lanes, x.shape))
    return Statement(taken, narrow, inside)


@slice_of_read.forward(pattern(EXTRACT_SLICE, {0: READ}))
def narrow_read(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    source, mask = term.args[0], mask_of(term.args[0])
    if _is_plain(source) and not term.attrs.dropped and (mask is None or mask.op is CREATE_MASK):
        yield Suggestion((source.ndim, mask is not None, False))
        yield Suggestion((source.ndim, mask is not None, True), when=may_differ(term.attrs.strides, [1] * source.ndim))


@schema("slice-of-mask", lambda: [(rank,) for rank in RANKS])
def slice_of_mask(rank: int) -> Statement:
    """A slice of a mask is a smaller mask."""
    limits, part = sizes("limit", rank, None), any_window("part", rank, strided=False)
    left = [limit - offset for limit, offset in zip(limits, part.offsets)]
    return Statement(extract_slice(create_mask(limits, sizes("lanes", rank)), part), create_mask(left, part.sizes))


narrow_mask = slice_of_mask.matching(pattern(EXTRACT_SLICE, {0: CREATE_MASK}), params=lambda term: (term.args[0].ndim,))


@schema("read-of-write", lambda: [(rank, masked) for rank in (*RANKS, 0) for masked in (False, True)[: 1 + bool(rank)]])
def read_of_write(rank: int, masked: bool) -> Statement:
    """Reading what was just written gives the vector, with the filler in the lanes that a mask turned off."""
    lanes, filler = sizes("lanes", rank), scalar("filler")
    vector, where = tensor("v", lanes, kind="vector"), transfer(sizes("at", rank, None), lanes)
    live = tensor("mask", lanes, "i1", "vector") if masked else None
    again = read(write(vector, tensor("x", sizes("n", rank)), where, live), where, filler, live)
    if live is None:
        return Statement(again, vector)
    same = projection(range(rank))
    operands = [live, vector, filler, empty(vector.type)]
    return Statement(again, structured(maps_of([same, same, (), same]), lambda *e: arith("select", *e[:3]), operands))


@read_of_write.forward(pattern(READ, {0: WRITE}))
def forward_write(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if _is_plain(term):
        yield Suggestion((term.ndim, mask_of(term) is not None))


RULES = [vectorize, mask, slice_of_read, slice_of_mask, read_of_write]
