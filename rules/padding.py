"""Padding a structured op's operands, and slicing its result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.control import bundle, unbundle
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.leaves import empty
from eqsat_tensor.ir.rule import Statement, Use, schema
from eqsat_tensor.ir.slices import EXTRACT_SLICE, extract_slice, pad, window
from eqsat_tensor.ir.structured import Maps
from eqsat_tensor.ir.term import Term
from eqsat_tensor.rules import fillers
from eqsat_tensor.rules.patterns import NAMED, AnyOp, any_op, can_cut, loops_in, overwritten, scalar, sizes, tensor


def grown_shape(op: AnyOp, operand: int, grown: dict[int, Size]) -> tuple[Size, ...]:
    """An operand's shape once some loops are longer. A window keeps whatever it had beyond its reach."""
    growth = [grown.get(loop, extent) - extent for loop, extent in enumerate(op.extents)]
    return tuple(
        size + ix.at_point(result, growth) - ix.constant_of(result) if loops_in(result) & grown.keys() else size
        for result, size in zip(op.maps.maps[operand], op.operands[operand].shape)
    )


def corner(whole: Term, shape: tuple[Size, ...]) -> Term:
    return extract_slice(whole, window([0] * len(shape), shape))


def _padded_ops() -> Iterator[tuple[Any, ...]]:
    for maps in NAMED:
        outputs = tuple(range(maps.inputs, len(maps.maps)))
        choices = (
            [*((loop,) for loop in range(maps.rank)), tuple(range(maps.rank))] if maps.projections else [(2,), (3,)]
        )
        for loops in dict.fromkeys(choices):
            reuses = maps.reductions and not set(loops).isdisjoint(maps.parallel)
            yield maps, loops, outputs if reuses else (), () if maps.reductions else outputs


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
            larger = empty(operand.type._replace(shape=shape))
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


def pad_use(term: Term, grown: dict[int, Size], exact: bool) -> Use | None:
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
    return Use((maps, loops, tuple(reused), fresh), given | {f"padded{loop}": size for loop, size in grown.items()})


pad_operands = pad_op.step()


RULES = [pad_op]
