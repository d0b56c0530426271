"""Padding a structured op's operands, and slicing its result."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.control import bundle, unbundle
from eqsat_tensor.ops.leaves import CONSTANT, empty
from eqsat_tensor.ops.slices import EXTRACT_SLICE, PAD, extract_slice, pad, window
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, extents
from eqsat_tensor.programs.rule import ANY_OPERAND, Params, RuleContext, Sees, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules import fillers
from eqsat_tensor.rules.patterns import (
    CONTRACTIONS,
    NAMED,
    RANKS,
    AnyOp,
    any_op,
    can_cut,
    loops_in,
    overwritten,
    pointwise,
    scalar,
    sizes,
    spelled,
    tensor,
)
from eqsat_tensor.rules.slices import is_fill
from eqsat_tensor.rules.windows import is_shared

_LARGEST_BOUND = 1024
_ALIGNMENT = 16  # bytes


def grown_shape(op: AnyOp, operand: int, grown: dict[int, Size]) -> tuple[Size, ...]:
    """An operand's shape once some loops are longer. A window keeps whatever it had beyond its reach."""
    growth = [grown.get(loop, extent) - extent for loop, extent in enumerate(op.extents)]
    return tuple(
        size + ix.at_point(result, growth) - ix.constant_of(result) if loops_in(result) & grown.keys() else size
        for result, size in zip(op.maps.maps[operand], op.operands[operand].shape)
    )


def corner(whole: Term, shape: tuple[Size, ...]) -> Term:
    return extract_slice(whole, window([0] * len(shape), shape))


def _padded_ops() -> Iterator[Params]:
    for maps in NAMED:
        outputs = tuple(range(maps.inputs, len(maps.maps)))
        choices = (
            [*((loop,) for loop in range(maps.rank)), tuple(range(maps.rank))] if maps.projections else [(2,), (3,)]
        )
        for loops in dict.fromkeys(choices):
            reuses = maps.reductions and not set(loops).isdisjoint(maps.parallel)
            yield maps, loops, outputs if reuses else (), () if maps.reductions else outputs
    for maps in (*(pointwise(rank, 1) for rank in RANKS), spelled("ab,b->ab")):  # an epilogue, on a padded result
        for loops in dict.fromkeys([(maps.rank - 1,), (max(0, maps.rank - 2),), maps.parallel]):
            yield maps, loops, (0,), (maps.inputs,)
    yield from ((CONTRACTIONS[0], loops, (), ()) for loops in ((0,), (1,), (1, 2), (0, 1, 2)))
    yield from ((CONTRACTIONS[0], loops, (2,), ()) for loops in ((0, 1), (0, 2), (1, 2)))


@schema("pad-op", _padded_ops)
def pad_op(maps: Maps, loops: tuple[int, ...], reused: tuple[int, ...], fresh: tuple[int, ...]) -> Statement:
    """Some loops grow: operands are padded and the result is sliced. A `reused` operand is the corner of a value that
    is large enough already, and a `fresh` output is one that the body never reads."""
    op, bounds = any_op(maps, ignores=fresh), sizes("padded", maps.rank)
    grown: dict[int, Size] = {loop: bounds[loop] for loop in loops}
    before, after, values = [], [], {}
    for number, operand in enumerate(op.operands):
        shape, larger = grown_shape(op, number, grown), operand
        if shape != operand.shape and number in reused:
            larger = tensor(f"whole{number}", shape, operand.dtype)
            operand = corner(larger, operand.shape)
        elif shape != operand.shape and number in fresh:
            larger = empty(operand.shaped._replace(shape=shape))
        elif shape != operand.shape:
            values[number] = scalar(f"filler{number}", operand.dtype)
            high = [new - old for new, old in zip(shape, operand.shape)]
            larger = pad(operand, [0] * len(shape), high, values[number])
        before.append(operand)
        after.append(larger)
    results = [corner(result, output.shape) for result, output in zip(unbundle(op.on(after)), op.outputs)]
    guard = ix.all_of(size >= op.extents[loop] for loop, size in grown.items())
    guard &= maps.projections or ix.all_of(extent >= 1 for extent in op.extents)
    return Statement(op.on(before), bundle(results), guard, fillers.lemmas(maps, op.body, loops, values))


def pad_suggestion(term: Term, grown: dict[int, Size], exact: bool) -> Suggestion | None:
    """Pads some loops to the sizes given, reusing operands that are corners of values padded before."""
    maps, loops, fresh = term.attrs.maps, tuple(sorted(grown)), overwritten(term)
    reused = []
    for number, (operand, dims) in enumerate(zip(term.args, maps.dims)):
        padded = set(dims) & grown.keys()
        if operand.op is EXTRACT_SLICE and padded and padded <= set(maps.parallel) and number not in fresh:
            wanted = tuple(grown.get(loop, size) for loop, size in zip(dims, operand.shape))
            plain = operand.attrs == window([0] * len(dims), operand.shape) and maps.is_projection(number)
            if plain and operand.args[0].shape == wanted and not term.attrs.body.can_fault:
                reused.append(number)
    given = fillers.suggest(term, loops, exact, (*reused, *fresh))
    if given is None or not can_cut(maps, loops):
        return None
    return Suggestion(
        (maps, loops, tuple(reused), fresh), given | {f"padded{loop}": size for loop, size in grown.items()}
    )


pad_operands = pad_op.step()


def bound_of(size: Size, term: Term, context: RuleContext) -> int | None:
    """The least constant that z3 shows a size never exceeds where the term runs, if padding to it could pay."""
    bound = context.upper_bound(size, term.scope)
    return bound if bound is not None and bound <= _LARGEST_BOUND else None


def _may_pad(term: Term, context: RuleContext) -> bool:
    return context.edges in (None, "pad") and term.args[-1].kind == "tensor" and not is_fill(term)


@pad_op.forward(STRUCTURED, grows=True, sees=Sees.SIZES, shows=(EXTRACT_SLICE,))
def pad_to_bound(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    """Makes every loop of a tile static."""
    loose = {loop: size for loop, size in enumerate(extents(term)) if not isinstance(size, int)}
    if loose and _may_pad(term, context):
        bounds = {loop: bound_of(size, term, context) for loop, size in loose.items()}
        grown: dict[int, Size] = {loop: bound for loop, bound in bounds.items() if bound is not None}
        if grown and (suggestion := pad_suggestion(term, grown, context.exact)) is not None:
            yield suggestion


@pad_op.forward(STRUCTURED, grows=True, sees=Sees.SIZES, shows=(EXTRACT_SLICE,))
def pad_to_align(term: Term[Structured], context: RuleContext) -> Iterator[Suggestion]:
    """Makes each row of a contraction's operands a whole number of a GPU's widest loads."""
    maps, lengths = term.attrs.maps, extents(term)
    if context.target.kind == "gpu" and maps.reductions and maps.inputs > 1 and _may_pad(term, context):
        multiple = _ALIGNMENT // min(element_bytes(arg.dtype) for arg in term.args)
        rows = {dims[-1] for dims in maps.dims if len(dims) > 1 and dims[-1] is not None}
        ragged = [loop for loop in sorted(rows) if not context.holds(lengths[loop] % multiple == 0, term.scope)]
        grown = {loop: ix.round_up(lengths[loop], multiple) for loop in ragged}
        if grown and (suggestion := pad_suggestion(term, grown, context.exact)) is not None:
            yield suggestion


def _unpadding(op: Term, wanted: tuple[Size, ...]) -> Iterator[Suggestion]:
    maps = op.attrs.maps
    pads = {n: arg.attrs for n, arg in enumerate(op.args) if arg.op is PAD and not arg.args[1].ndim}
    pads = {n: attrs for n, attrs in pads.items() if not attrs.nofold and all(low == 0 for low in attrs.low)}
    loops = {loop for n in pads for loop, high in zip(maps.dims[n], pads[n].high) if loop is not None and high != 0}
    loops |= {loop for loop, size, whole in zip(maps.dims[-1], wanted, op.shape) if size != whole}
    cut = [n for n in range(len(op.args)) if not loops.isdisjoint(maps.loops_of(n))]
    reused = tuple(n for n in cut if n not in pads)
    if not pads.keys().isdisjoint(cut) and can_cut(maps, loops):
        yield Suggestion((maps, tuple(sorted(loops)), reused, ()))


@pad_op.backward(
    pattern(EXTRACT_SLICE, {0: pattern(STRUCTURED, {ANY_OPERAND: PAD})}), sees=Sees.SIZES, shows=(PAD, CONSTANT)
)
def unpad(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    op, where = term.args[0], term.attrs
    if where == window([0] * op.ndim, where.sizes):
        yield from (suggestion._replace(unless=((is_shared, op),)) for suggestion in _unpadding(op, where.sizes))


@pad_op.backward(pattern(STRUCTURED, {ANY_OPERAND: PAD}), sees=Sees.SIZES, shows=(PAD, CONSTANT))
def unpad_reduction(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    if term.kind == "tensor":
        found = _unpadding(term, term.shape)
        yield from (suggestion for suggestion in found if set(suggestion.params[1]) <= set(term.attrs.maps.reductions))  # type: ignore[call-overload]


RULES = [pad_op]
