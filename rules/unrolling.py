"""Unrolling vector ops and transfers to the native shape, and gathering tiles into one op again.

Each rule cuts an op in two along one axis, at any place, so a shape that the native one does not divide needs nothing
more. An unrolling slices its operands; a gathering joins them, whatever they are, and the slices cancel later.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import STATE
from eqsat_tensor.ops.body import position, trace
from eqsat_tensor.ops.control import GET, TUPLE, bundle, tuple_, unbundle
from eqsat_tensor.ops.holes import call_body
from eqsat_tensor.ops.leaves import EMPTY, input_
from eqsat_tensor.ops.memory import MEMORY_READ, MEMORY_WRITE, memory_read, memory_write
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.slices import INSERT_SLICE, extract_slice
from eqsat_tensor.ops.structured import STRUCTURED, Maps, extents, structured
from eqsat_tensor.ops.transfers import READ, WRITE, Transfer, read, transfer, write
from eqsat_tensor.programs.rule import (
    ANY_OPERAND,
    BIT_EXACT,
    REORDERED,
    Direction,
    Params,
    Pattern,
    RuleContext,
    Sees,
    Statement,
    Suggestion,
    pattern,
    schema,
)
from eqsat_tensor.rules import native
from eqsat_tensor.rules.patterns import NAMED, scalar, sizes, tensor
from eqsat_tensor.rules.vector_splits import (
    FIRST,
    SECOND,
    SplitOperand,
    adjacent,
    as_joined,
    directed,
    each_axis,
    half_windows,
    joined,
    put,
    split_operand,
    whole_shape,
)

MEMORY = input_("memory", STATE)
# A reduction's combiner and element type, for a cut that changes its order; None for one that keeps it.
Reordering = tuple[str, str] | None


def _cut_op(
    maps: Maps, loop: int, vectors: tuple[int, ...], reordering: Reordering, counts: bool, gathered: bool
) -> Statement:
    """`vectors` are the inputs without axes that are vectors all the same. `counts`: the body may ask for `loop`."""
    lengths = whole_shape(maps.rank, loop)
    if loop in maps.reductions and reordering is None:
        lengths = tuple(1 if other in maps.reductions and other < loop else n for other, n in enumerate(lengths))
    dtypes = [f"?T{number}" for number in range(len(maps.maps))]
    asked = [position(other) for other in range(maps.rank) if counts or other != loop]
    body = trace(dtypes, lambda *elements: call_body("f", dtypes[maps.inputs :], elements, asked))
    if reordering is not None:
        combiner, dtypes[-1] = reordering
        body = trace(dtypes, lambda *e: arith(combiner, e[-1], *call_body("f", dtypes[-1:], e[:-1], [])))
    operands = []
    for number, (dims, dtype) in enumerate(zip(maps.dims, dtypes)):
        own, axis = [lengths[d or 0] for d in dims], dims.index(loop) if loop in dims else None
        is_scalar = not dims and number < maps.inputs and number not in vectors
        name = f"x{number}"
        operands.append(
            SplitOperand(*[scalar(name, dtype)] * 3) if is_scalar else split_operand(name, own, axis, gathered, dtype)
        )
    whole, first, second = map(list, zip(*operands))
    origin = sizes("origin", maps.rank, None)
    low, later = structured(maps, body, first, origin), put(list(origin), loop, origin[loop] + FIRST)
    if loop in maps.reductions:
        parts = structured(maps, body, second[: maps.inputs] + unbundle(low), later)
    else:
        results = zip(unbundle(low), unbundle(structured(maps, body, second, later)), maps.dims[maps.inputs :])
        parts = bundle([joined(a, b, dims.index(loop)) for a, b, dims in results])
    over = REORDERED if reordering is not None and reordering[0] in ("addf", "mulf") else BIT_EXACT
    return directed(structured(maps, body, whole, origin), parts, gathered, over=over)


def _op_cuts() -> list[tuple[Maps, int, tuple[int, ...], Reordering]]:
    return [(maps, loop, (), None) for maps in NAMED if maps.projections for loop in range(maps.rank)]


@schema("unroll-op", _op_cuts)
def unroll_op(maps: Maps, loop: int, vectors: tuple[int, ...], reordering: Reordering) -> Statement:
    """An op on vectors is the op on the two halves of one loop: side by side, or for a reduction one after another."""
    return _cut_op(maps, loop, vectors, reordering, True, False)


@schema("gather-op", lambda: [(*params, False) for params in _op_cuts() if params[0].outputs == 1])
def gather_op(maps: Maps, loop: int, vectors: tuple[int, ...], reordering: Reordering, counts: bool) -> Statement:
    """The same op twice, side by side or one accumulating into the other, is that op once on joined operands."""
    return _cut_op(maps, loop, vectors, reordering, counts, True)


def _op_params(term: Term, loop: int) -> Params | None:
    maps, body = term.attrs.maps, term.attrs.body
    if not maps.projections:
        return None
    vectors = tuple(n for n, arg in enumerate(term.args[: maps.inputs]) if arg.kind == "vector" and not arg.ndim)
    if loop not in maps.reductions or all(extents(term)[other] == 1 for other in maps.reductions if other < loop):
        return maps, loop, vectors, None
    can_reorder = maps.outputs == 1 and body.combiners and not body.positions
    return (maps, loop, vectors, (body.combiners[0][0], body.dtypes[-1])) if can_reorder else None


@unroll_op.forward(STRUCTURED, grows=True, sees=Sees.SIZES)
def halve_op(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    for loop, length in sorted(native.cuts(term, context), key=lambda cut: cut[0] in term.attrs.maps.reductions):
        if params := _op_params(term, loop):
            yield Suggestion(params, {"first": length})
            return


def _alike(first: Term, second: Term) -> bool:
    return first.op is second.op is STRUCTURED and first.attrs[:2] == second.attrs[:2] and first.notes == second.notes


def side_by_side(op: Op | Pattern) -> Pattern:
    return pattern(INSERT_SLICE, {0: op, 1: pattern(INSERT_SLICE, {0: op, 1: EMPTY})})


@gather_op.forward(
    side_by_side(STRUCTURED), pattern(STRUCTURED, {ANY_OPERAND: STRUCTURED}), grows=True, sees=Sees.SIZES
)
def gather_ops(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if (found := as_joined(term)) and _alike(*found[:2]):
        op, loops = found[0], [found[0].attrs.maps.dims[-1][found[2]]]
    elif term.kind == "vector" and term.op is STRUCTURED and _alike(term, term.args[-1]):
        op, loops = term, list(term.attrs.maps.reductions[::-1])
    else:
        return
    for loop in loops:
        if params := _op_params(op, loop):
            yield Suggestion((*params, loop in op.attrs.body.positions), {"notes of": op})


class _Cut:
    """A transfer and its two halves."""

    def __init__(
        self,
        rank: int,
        axes: tuple[int | None, ...],
        in_bounds: tuple[bool, ...],
        masked: bool,
        lane: int,
        gathered: bool,
    ) -> None:
        self.lane, self.lengths, axis = lane, whole_shape(len(axes), lane), axes[lane]
        self.whole_sizes, at = sizes("n", rank), list(sizes("at", rank, None))
        later = at if axis is None else put(at, axis, at[axis] + FIRST)
        spans = (at, FIRST + SECOND), (at, FIRST), (later, SECOND)
        self.places = [transfer(start, put(self.lengths, lane, size), axes, in_bounds) for start, size in spans]
        order = None if axis is None else self.places[0].spanned.index(lane)
        self.masks: Sequence[Term | None] = (
            split_operand("mask", self.places[0].mask_shape, order, gathered, "i1") if masked else [None] * 3
        )


def _cut_read(
    memory: bool,
    rank: int,
    axes: tuple[int | None, ...],
    in_bounds: tuple[bool, ...],
    masked: bool,
    lane: int,
    gathered: bool,
) -> Statement:
    cut, filler = _Cut(rank, axes, in_bounds, masked, lane, gathered), scalar("filler")
    source = tensor("x", cut.whole_sizes, kind="memref" if memory else "tensor")
    if not memory:
        whole, first, second = (read(source, place, filler, mask) for place, mask in zip(cut.places, cut.masks))
        return directed(whole, joined(first, second, lane), gathered)
    return cut_load(lambda state, n: memory_read(state, source, cut.places[n], filler, cut.masks[n]), lane, gathered)


def cut_load(load: Callable[[Term, int], Term], lane: int, gathered: bool) -> Statement:
    """`load(state, n)` loads the whole, the first half or the second. A gathering gives the state and both halves."""
    between, first = unbundle(load(MEMORY, 1))
    last, second = unbundle(load(between, 2))
    if not gathered:
        return Statement(load(MEMORY, 0), tuple_([last, joined(first, second, lane)]))
    state, whole = unbundle(load(MEMORY, 0))
    parts = [extract_slice(whole, where) for where in half_windows([0] * whole.ndim, whole.shape, lane)]
    return Statement(tuple_([last, first, second]), tuple_([state, *parts]))


def _cut_write(
    memory: bool,
    rank: int,
    axes: tuple[int | None, ...],
    in_bounds: tuple[bool, ...],
    masked: bool,
    lane: int,
    gathered: bool,
) -> Statement:
    cut = _Cut(rank, axes, in_bounds, masked, lane, gathered)
    target, values = (
        tensor("x", cut.whole_sizes, kind="memref" if memory else "tensor"),
        split_operand("v", cut.lengths, lane, gathered),
    )

    def store(before: Term, n: int) -> Term:
        if memory:
            return memory_write(before, values[n], target, cut.places[n], cut.masks[n])
        return write(values[n], before, cut.places[n], cut.masks[n])

    start = MEMORY if memory else target
    return directed(store(start, 0), store(store(start, 1), 2), gathered)


def _transfer_cuts() -> Iterator[Params]:
    for rank, lane in each_axis():
        for memory in (False, True):
            for inside, masked in ((True, False), (False, False), (True, True)):
                yield memory, rank, tuple(range(rank)), (inside,) * rank, masked, lane


@schema("unroll-read", _transfer_cuts)
def unroll_read(*params: Any) -> Statement:
    """A read of a tensor or a memref is the reads of its two halves."""
    return _cut_read(*params, gathered=False)  # type: ignore[misc]


@schema("gather-read", _transfer_cuts)
def gather_read(*params: Any) -> Statement:
    """Two reads of neighbouring places are one."""
    return _cut_read(*params, gathered=True)  # type: ignore[misc]


@schema("unroll-write", _transfer_cuts)
def unroll_write(*params: Any) -> Statement:
    """A write to a tensor or a memref is the writes of its two halves."""
    return _cut_write(*params, gathered=False)  # type: ignore[misc]


@schema("gather-write", _transfer_cuts)
def gather_write(*params: Any) -> Statement:
    """Two writes in a row to neighbouring places are one."""
    return _cut_write(*params, gathered=True)  # type: ignore[misc]


def _transfer_params(term: Term, lane: int) -> Params:
    where, memory = term.attrs, term.op in (MEMORY_READ, MEMORY_WRITE)
    return memory, len(where.indices), where.axes, where.in_bounds, len(term.args) == 3 + memory, lane


def _halve_transfer(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    for lane, length in native.cuts(term, context)[:1]:
        yield Suggestion(_transfer_params(term, lane), {"first": length})


halve_read = unroll_read.forward(READ, MEMORY_READ, grows=True, sees=Sees.SIZES)(_halve_transfer)
halve_write = unroll_write.forward(WRITE, MEMORY_WRITE, grows=True, sees=Sees.SIZES)(_halve_transfer)


def _next_lanes(first: Term, second: Term) -> Iterator[Suggestion]:
    if first.op is second.op and first.op in native.TRANSFERS and first.notes == second.notes:
        where: Transfer = first.attrs
        spans = dict(zip(where.axes, where.shape))
        axis = adjacent(where.indices, [spans.get(n, 0) for n in range(len(where.indices))], second.attrs.indices)
        lanes = [lane for lane, along in enumerate(where.axes) if along == axis]
        if axis is not None or where.indices == second.attrs.indices:
            yield from (Suggestion(_transfer_params(first, lane), {"notes of": first}) for lane in lanes)


@gather_read.forward(side_by_side(READ), grows=True, sees=Sees.SIZES)
def gather_reads(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if found := as_joined(term):
        yield from _next_lanes(*found[:2])


def loads_in_a_row(term: Term) -> tuple[Term, Term] | None:
    """The two loads of the tuple (state, first's value, second's value)."""
    if len(term.args) == 3 and all(item.op is GET for item in term.args):
        return term.args[1].args[0], term.args[2].args[0]
    return None


def _gather_memory_reads(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if loads := loads_in_a_row(term):
        yield from _next_lanes(*loads)


# Two loads have three results between them, so no one term stands for both: `search.unroll` makes the tuple.
gather_memory_reads = Direction(gather_read, False, (pattern(TUPLE),), _gather_memory_reads, True)


@gather_write.forward(pattern(WRITE, {1: WRITE}), pattern(MEMORY_WRITE, {0: MEMORY_WRITE}), grows=True, sees=Sees.SIZES)
def gather_writes(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield from _next_lanes(term.args[term.op is WRITE], term)


RULES = [unroll_op, gather_op, unroll_read, gather_read, unroll_write, gather_write]
