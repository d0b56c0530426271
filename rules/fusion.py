"""Fusing a transpose, a fill or an elementwise op into its neighbour, and tidying the operands afterwards."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS
from eqsat_tensor.ops.body import ELEMENT, position, trace
from eqsat_tensor.ops.control import if_
from eqsat_tensor.ops.holes import call_body, hole
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, empty
from eqsat_tensor.ops.scalar_functions import weight
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import permute
from eqsat_tensor.ops.structured import STRUCTURED, Maps, maps_of, structured
from eqsat_tensor.programs.rule import (
    ANY_OPERAND,
    Direction,
    Lemma,
    Params,
    RuleContext,
    Statement,
    Suggestion,
    pattern,
    schema,
)
from eqsat_tensor.rules.patterns import (
    ANYTHING,
    CONTRACTIONS,
    NAMED,
    PARALLEL,
    RANKS,
    REDUCTIONS,
    WINDOWS,
    AnyOp,
    any_op,
    is_rising,
    overwritten,
    pointwise,
    sizes,
    spelled,
    tensor,
    windowed,
)
from eqsat_tensor.rules.windows import is_shared

_LONGEST_BODY = 40
_MOST_OPERANDS = 10
_CHEAP = 2  # additions, that a step of a body may cost


def _replaced(items: Any, at: int, new: Any) -> list[Any]:
    return [*items[:at], *new, *items[at + 1 :]]


def _with_operands(op: AnyOp, maps: list[Any], operands: list[Term], elements: Any) -> Term:
    """The op on other operands; `elements` makes the old body's arguments from the new one's."""
    body = trace([operand.dtype for operand in operands], lambda *items: op.body(elements(items)))
    return structured(maps_of(maps, op.maps.outputs), body, operands, op.origin)


def _neighbours() -> Iterator[Params]:
    for consumer in (*PARALLEL, *CONTRACTIONS[:5], *REDUCTIONS[:4]):
        for operand in range(consumer.inputs):
            rank = len(consumer.maps[operand])
            producers = [maps for maps in PARALLEL if maps.rank == rank and maps.inputs]
            if consumer.reductions or rank != 2:
                producers = [maps for maps in producers if maps.inputs == 1 and len(maps.maps[0]) == rank]
            yield from ((consumer, operand, producer, False) for producer in producers[:5])
    yield from ((pointwise(rank, 1), 0, pointwise(rank, 0), False) for rank in RANKS)  # a converted fill
    yield spelled("ba->ab"), 0, spelled("a->ab"), False, False, None, True
    yield spelled("ba->ab"), 0, pointwise(2, 0), False  # what `fuse-transposed-result` leaves
    yield from ((consumer, 0, spelled("a,.->ab"), False, True) for consumer in (pointwise(2, 2), REDUCTIONS[1]))


@schema("fuse-producer", _neighbours)
def fuse_producer(
    maps: Maps,
    operand: int,
    source: Maps,
    reads_output: bool,
    positions: bool = False,
    own: tuple[int, ...] | None = None,
    cannot_fault: bool = False,
) -> Statement:
    """An input that an op without reductions computes is computed in the consumer's body instead."""
    dtypes = [*(f"?p{number}" for number in range(source.inputs)), f"?T{operand}"]
    producer = any_op(source, "p", () if reads_output else (source.inputs,), dtypes, positions=positions)
    consumer = any_op(maps)
    point = [maps.maps[operand][source.dims[-1].index(loop)] for loop in range(source.rank)]
    loops = [loop for result in point if positions and (loop := ix.dim_of(result)) is not None]
    if positions:  # the consumer's positions stand for the producer's, so both ops must start at the same place
        producer = producer._replace(origin=tuple(consumer.origin[loop] for loop in loops))
    if own is not None:  # unless the consumer does not ask for them, but only for its `own`
        dtypes, asked = list(consumer.body.dtypes), list(map(position, own))
        consumer = consumer._replace(
            body=trace(dtypes, lambda *items: call_body("f", dtypes[maps.inputs :], items, asked))
        )
    count = source.inputs + reads_output
    composed = [[ix.at_point(result, point) for result in results] for results in source.maps[:count]]

    def elements(items: tuple[Term, ...]) -> list[Term]:
        own = items[operand : operand + count]
        return [*items[:operand], *producer.body(own, list(map(position, loops))), *items[operand + count :]]

    operands = _replaced(consumer.operands, operand, producer.operands[:count])
    fused = _with_operands(consumer, _replaced(maps.maps, operand, composed), operands, elements)
    # That a fill or a broadcast cannot fault spares the proof from finding the element that the consumer reads.
    lemmas = () if count and not cannot_fault else (Lemma(producer.body.results[0]),)
    return Statement(consumer.on(_replaced(consumer.operands, operand, [producer.term])), fused, lemmas=lemmas)


def is_copy(term: Term) -> bool:
    """A transpose or a broadcast: an op that only moves its one input's elements."""
    maps, body = term.attrs.maps, term.attrs.body
    moves = body.results[0].op is ELEMENT and body.results[0].attrs.operand == 0
    return bool(len(maps.maps) == 2 and maps.inputs == 1 and not maps.reductions and moves)


def _asks_only_parallel_loops(producer: Term, consumer: Maps, operand: int) -> bool:
    """A reduction that asks for its position could no longer be split into partial sums."""
    loops = zip(producer.attrs.maps.dims[-1], consumer.dims[operand])
    return all(loop in consumer.parallel for own, loop in loops if own in producer.attrs.body.positions)


def _is_turned_broadcast(producer: Term, loops: tuple[int | None, ...]) -> bool:
    """Whether a broadcast is read by these loops with its axes in another order."""
    maps, known = producer.attrs.maps, [loop for loop in loops if loop is not None]
    spreads = any(len(maps.loops_of(number)) < maps.rank for number in range(maps.inputs))
    return spreads and not producer.attrs.body.can_fault and known != sorted(known)


def _can_fuse(producer: Term, term: Term) -> bool:
    source, body = producer.attrs.maps, producer.attrs.body
    small = len(body.operations) + len(term.attrs.body.operations) <= _LONGEST_BODY
    small &= len(term.args) + len(producer.args) <= _MOST_OPERANDS
    repeats = not all(map(is_rising, windowed(source, range(source.rank))))  # no cut would pass its consumer
    return small and not source.reductions and not producer.notes and not (repeats and is_copy(producer))


def _fusions(term: Term) -> Iterator[tuple[Term, bool, Suggestion]]:
    """Each producer that can be fused, and whether the consumer asks for each of its elements just once."""
    maps = term.attrs.maps
    for operand, producer in enumerate(term.args[: maps.inputs]):
        if producer.op is not STRUCTURED or producer.kind != "tensor" or producer.scope is not term.scope:
            continue
        source, body = producer.attrs.maps, producer.attrs.body
        if _can_fuse(producer, term):
            once = maps.is_projection(operand) and len(maps.dims[operand]) == maps.rank
            parameters = (maps, operand, source, not overwritten(producer))
            if not body.positions:
                is_turned = _is_turned_broadcast(producer, maps.dims[operand])
                yield producer, once, Suggestion((*parameters, False, None, True) if is_turned else parameters)
            elif maps.is_projection(operand) and _asks_only_parallel_loops(producer, maps, operand):
                yield producer, once, Suggestion((*parameters, True, tuple(sorted(term.attrs.body.positions))))


def _is_laid_out(term: Term, context: RuleContext) -> bool:
    """A contraction may be faster on an operand that is laid out for it."""
    return bool(term.attrs.maps.reductions and term.attrs.maps.inputs > 1 and context.target.kind != "generic")


def _only_moves(producer: Term) -> bool:
    return bool(not producer.attrs.body.operations and producer.attrs.maps.inputs <= 1)


def is_cheap(term: Term) -> bool:
    steps = (step for step in term.attrs.body.operations if not _divides_by_constant(step))
    return all(step.op is ARITH and weight(step.attrs.name) <= _CHEAP for step in steps)


def _divides_by_constant(step: Term) -> bool:
    """As a mask of blocks does. That is a multiplication and a shift."""
    return step.op is ARITH and step.attrs.name == "floordivsi" and step.args[1].op is CONSTANT


def _only_counts(producer: Term) -> bool:
    """An op such as a causal mask, which has no tensor to read and is cheaper to compute than to load."""
    maps = producer.attrs.maps
    is_list = producer.ndim == 1 and producer.dtype in FLOAT_BITS  # short, and slower to convert than to load
    return (
        bool(producer.attrs.body.positions) and not is_list and is_cheap(producer) and not any(maps.maps[: maps.inputs])
    )


def _spreads(producer: Term) -> bool:
    """A fill or a broadcast, which is better fused however many use it."""
    maps = producer.attrs.maps
    return _only_moves(producer) and (not maps.inputs or len(maps.maps[0]) < producer.ndim)


def is_waist(producer: Term, consumer: Term) -> bool:
    """A float that is narrower than what it is made from and than what is made of it: the best value to store."""
    if producer.dtype not in FLOAT_BITS or consumer.kind != "tensor":
        return False
    wider = [each.dtype for each in (consumer, *producer.args) if FLOAT_BITS.get(each.dtype, 0) > BITS[producer.dtype]]
    return consumer.dtype in wider and len(wider) > 1


def _wanted_fusions(term: Term, context: RuleContext) -> Iterator[tuple[Term, bool, Suggestion]]:
    """A GPU's launches may part at a waist. If they do not, its blocks fuse the two ops anyway."""
    return (each for each in _fusions(term) if context.target.kind != "gpu" or not is_waist(each[0], term))


@fuse_producer.forward(pattern(STRUCTURED, {ANY_OPERAND: STRUCTURED}), chains=True)
def fuse_sole_producer(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    for producer, once, suggestion in () if _is_laid_out(term, context) else _wanted_fusions(term, context):
        if once or _only_moves(producer):
            yield suggestion if _spreads(producer) else suggestion._replace(unless=((is_shared, producer),))


def is_normalised(term: Term, context: RuleContext) -> bool:
    """a reduction and another op both read the operand, and will find it in a cache"""
    users = context.users(term)
    is_reduced = any(
        user.op is STRUCTURED and user.attrs.maps.reductions and user.attrs.maps.inputs == 1 for user in users
    )
    return len(users) > 1 and is_reduced and term.op is STRUCTURED and not _only_moves(term)


@fuse_producer.forward(pattern(STRUCTURED, {ANY_OPERAND: STRUCTURED}), chains=True, grows=True)
def fuse_any_producer(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    """A GPU's block computes a shared value once for all its users. Copies of it would each be read from memory.
    Computing a single number twice saves nothing, and a web of them has exponentially many such forms."""
    for producer, once, suggestion in _wanted_fusions(term, context) if term.attrs.maps.rank else ():
        if (once or not producer.attrs.body.operations) and (_is_laid_out(term, context) or not _spreads(producer)):
            stays = is_shared if context.target.kind == "gpu" and not _only_moves(producer) else is_normalised
            yield suggestion._replace(unless=((stays, producer),))


def _counted_operands(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.kind == "tensor" and not term.attrs.maps.reductions and not term.attrs.body.lookups:
        yield from (suggestion for producer, _, suggestion in _fusions(term) if _only_counts(producer))


# Run before a search. Storing a mask can save a little time; but it takes memory, and hides what may be skipped.
fuse_positions = Direction(fuse_producer, False, (pattern(STRUCTURED, {ANY_OPERAND: STRUCTURED}),), _counted_operands)


def fusion_of(term: Term, operand: int, is_read_once: bool = False) -> Suggestion | None:
    """For `fuse`, if one input of an op is made by elementwise work, in its scope or further out. The work must be
    cheap, unless each element is read once."""
    producer = term.args[operand]
    if producer.op is not STRUCTURED or producer.kind != "tensor" or not _can_fuse(producer, term):
        return None
    params = (term.attrs.maps, operand, producer.attrs.maps, not overwritten(producer), False, None, True)
    return Suggestion(params) if (is_read_once or is_cheap(producer)) and not producer.attrs.body.positions else None


fuse = fuse_producer.step()


def _packings() -> Iterator[Params]:
    for maps in (*CONTRACTIONS[:5], *WINDOWS[:2]):
        for operand in (0, 1):
            if maps.is_projection(operand):
                same = tuple(range(len(maps.maps[operand])))
                yield from ((maps, operand, order) for order in (same, (*same[:-2], same[-1], same[-2])))


@schema("pack-operand", _packings)
def pack_operand(maps: Maps, operand: int, order: tuple[int, ...]) -> Statement:
    """An input is first copied, with its axes in a new order, so that the op reads it from adjacent addresses."""
    op = any_op(maps)
    reordered = maps_of(_replaced(maps.maps, operand, [[maps.maps[operand][axis] for axis in order]]), maps.outputs)
    operands = _replaced(op.operands, operand, [permute(op.operands[operand], order)])
    return Statement(op.term, structured(reordered, op.body, operands, op.origin))


pack = pack_operand.step()


def _transposed_results() -> list[tuple[Maps, tuple[int, ...]]]:
    return [(CONTRACTIONS[0], (1, 0)), (CONTRACTIONS[3], (0, 2, 1)), (WINDOWS[0], (0, 3, 1, 2))]


@schema("fuse-transposed-result", _transposed_results)
def fuse_transposed_result(maps: Maps, order: tuple[int, ...]) -> Statement:
    """An op whose result is transposed writes it transposed."""
    op = any_op(maps)
    reordered = maps_of([*maps.maps[:-1], [maps.maps[-1][axis] for axis in order]])
    fused = structured(reordered, op.body, [*op.inputs, permute(op.outputs[0], order)], op.origin)
    return Statement(permute(op.term, order), fused)


@fuse_transposed_result.forward(pattern(STRUCTURED, {0: STRUCTURED, 1: EMPTY}), grows=True)
def fuse_result_transpose(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    maps, producer = term.attrs.maps, term.args[0]
    if is_copy(term) and maps.projections and producer.ndim == term.ndim and producer.attrs.maps.reductions:
        yield Suggestion((producer.attrs.maps, tuple(maps.dims[0].index(loop) for loop in maps.dims[1])))


@schema("merge-operands", lambda: [(pointwise(rank, count), 0, count - 1) for rank in RANKS for count in (2, 3)])
def merge_operands(maps: Maps, first: int, second: int) -> Statement:
    """An input that is given twice with one map is given once."""
    op = any_op(maps, dtypes=[f"?T{first if number == second else number}" for number in range(len(maps.maps))])
    twice = op.on(_replaced(op.operands, second, [op.operands[first]]))
    fewer = (_replaced(items, second, []) for items in (maps.maps, op.operands))
    return Statement(twice, _with_operands(op, *fewer, lambda items: [*items[:second], items[first], *items[second:]]))  # type: ignore[call-arg]


@merge_operands.forward(STRUCTURED)
def merge_repeated(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    maps, seen = term.attrs.maps, {}  # type: ignore[var-annotated]
    for number, operand in enumerate(term.args[: maps.inputs]):
        first = seen.setdefault((operand, maps.maps[number]), number)
        if first != number and term.kind != "vector":
            yield Suggestion((maps, first, number))
            return


@schema("unused-input", lambda: [(pointwise(rank, 2), operand) for rank in RANKS for operand in (0, 1)])
def unused_input(maps: Maps, operand: int) -> Statement:
    """An input that the body never reads is dropped, unless a loop takes its size from it."""
    op = any_op(maps, ignores=(operand,))
    fewer = (_replaced(items, operand, []) for items in (maps.maps, op.operands))
    return Statement(op.term, _with_operands(op, *fewer, lambda items: [*items[:operand], None, *items[operand:]]))  # type: ignore[call-arg]


@unused_input.forward(STRUCTURED)
def drop_unused_input(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    maps = term.attrs.maps
    for operand in sorted(set(range(maps.inputs)) - term.attrs.body.used):
        try:
            if maps_of(_replaced(maps.maps, operand, []), maps.outputs).rank == maps.rank:
                yield Suggestion((maps, operand))
        except ShapeError:
            continue


@schema("unused-output", lambda: [(maps, maps.inputs) for maps in NAMED if not maps.reductions])
def unused_output(maps: Maps, operand: int) -> Statement:
    """What an op overwrites without reading need not be computed."""
    op = any_op(maps, ignores=(operand,))
    return Statement(op.term, op.on(_replaced(op.operands, operand, [empty(op.operands[operand].type)])))


@unused_output.forward(pattern(STRUCTURED, {ANY_OPERAND: STRUCTURED}))
def drop_overwritten(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield from (
        Suggestion((term.attrs.maps, operand)) for operand in overwritten(term) if term.args[operand].op is STRUCTURED
    )


@schema("plain-copy", lambda: [(pointwise(rank, 1),) for rank in RANKS] + [(spelled("ba->ba"),)], vectors=True)
def plain_copy(maps: Maps) -> Statement:
    """A copy that keeps every element in its place is its source."""
    x, target = (tensor(name, sizes("n", len(maps.maps[0]))) for name in ("x", "target"))
    return Statement(structured(maps, lambda item, _: item, [x, target]), x)


@plain_copy.forward(STRUCTURED)
def drop_copy(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    maps = term.attrs.maps
    if is_copy(term) and maps.maps[0] == maps.maps[1] and term.args[0].kind == term.kind and not term.notes:
        yield Suggestion((maps,))


@schema("copy-result", lambda: [(rank,) for rank in RANKS])
def copy_result(rank: int) -> Statement:
    """A value is a copy of itself: the way back from `plain-copy`."""
    x = tensor("x", sizes("n", rank))
    return Statement(x, permute(x, range(rank)))


add_copy = copy_result.step()


@schema("version")
def version() -> Statement:
    """A computation is done in both branches of an `if`, so that each can be scheduled for the sizes that take it."""
    work = partial(hole, "work", ANYTHING)
    return Statement(work(), if_(ix.symbol("chosen", None) != 0, work, work))


add_branch = version.step()


@schema("skip-empty", lambda: [(rank,) for rank in (*RANKS, 5)])
def skip_empty(rank: int) -> Statement:
    """A tensor need be computed only if it has elements."""
    x = tensor("x", sizes("n", rank))
    return Statement(x, if_(ix.all_of(size >= 1 for size in x.shape), lambda: x, lambda: empty(x.type)))


guard_against_empty = skip_empty.step()


RULES = [
    version,
    skip_empty,
    copy_result,
    merge_operands,
    unused_input,
    unused_output,
    plain_copy,
    fuse_producer,
    fuse_transposed_result,
    pack_operand,
]
