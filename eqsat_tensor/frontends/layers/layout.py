"""Keeping images channels-last from one convolution to the next.

Each convolution and pool transposes its operand and its result. The ops between two of them are moved in front of the
first transpose, which then meets the second and cancels. Fusion alone would stop at a value with two users.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from eqsat_tensor.builders.creation import empty
from eqsat_tensor.frontends.layers.shaping import inverse, permute, unpermuted
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import shapes, slices
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.structured import STRUCTURED, maps_of, projection, structured
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder

_Item = TypeVar("_Item")


def _stored(items: Sequence[_Item], order: Sequence[int]) -> list[_Item]:
    """What is given for each axis of a transpose, for each axis of its source."""
    return [items[axis] for axis in inverse(order)]


def _is_channels_first(order: list[int]) -> bool:
    return len(order) > 2 and order == [0, len(order) - 1, *range(1, len(order) - 1)]


def _expanded(term: Term, source: Term, order: list[int]) -> Term:
    groups = _stored(term.attrs.groups, order)
    axes = [axis for group in groups for axis in group]
    places = [[axes.index(axis) for axis in group] for group in groups]
    return permute(shapes.expand(source, places, [term.shape[axis] for axis in axes]), inverse(axes))


def _collapsed(term: Term, source: Term, order: list[int]) -> Term:
    groups = [[order[axis] for axis in group] for group in term.attrs.groups]
    if [axis for group in sorted(groups) for axis in group] != list(range(source.ndim)):
        return term
    merged = permute(shapes.collapse(source, sorted(groups)), [sorted(groups).index(group) for group in groups])
    return shapes.cast(merged, term.shape)


def _moved(term: Term, source: Term, order: list[int]) -> Term:
    """An op that only moves elements, on the source of its transposed operand."""
    if term.op is shapes.EXPAND:
        return _expanded(term, source, order)
    if term.op is shapes.COLLAPSE:
        return _collapsed(term, source, order)
    if term.op is shapes.CAST:
        moved = shapes.cast(source, _stored(term.shape, order))
    elif term.op is shapes.CONCAT:
        moved = shapes.concat([permute(part, inverse(order)) for part in term.args], order[term.attrs.axis])
    elif term.op is slices.PAD and term.args[1].kind == "scalar":
        moved = slices.pad(source, _stored(term.attrs.low, order), _stored(term.attrs.high, order), term.args[1])
    elif term.op is slices.EXTRACT_SLICE and not term.attrs.dropped:
        moved = slices.extract_slice(source, slices.window(*(_stored(each, order) for each in term.attrs[:3])))
    else:
        return term
    return permute(moved, order)


class _Sinker(Rebuilder):
    def __init__(self) -> None:
        super().__init__()
        self.views: set[Term] = set()  # the transposes that are on their way down

    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if scope is not ROOT or term.kind != "tensor":
            return term
        source, order = unpermuted(term)
        view = next((arg for arg in term.args if arg in self.views), None)
        if source is not term:
            term = permute(source, order)
            is_view = _is_channels_first(unpermuted(term)[1])
        elif view is not None:
            term = self._computed(term) if term.op is STRUCTURED else _moved(term, *unpermuted(view))
            is_view = unpermuted(term)[0] is not term
        else:
            return term
        if is_view:
            self.views.add(term)
        return term

    def _computed(self, term: Term) -> Term:
        """An op with one input, or without a reduction, that reads the sources of its transposed inputs."""
        maps, body, _ = term.attrs
        if not maps.projections or body.positions or (maps.reductions and maps.inputs > 1):
            return term
        operands, reads = list(term.args), [list(dims) for dims in maps.dims]
        loops = list(range(maps.rank))
        for number in reversed(range(maps.inputs)):
            if operands[number] in self.views:
                operands[number], order = unpermuted(operands[number])
                reads[number] = _stored(reads[number], order)
                loops = reads[number] if len(order) == maps.rank and not maps.reductions else loops
        order = list(range(term.ndim))
        if operands[-1].op is EMPTY and not maps.reductions:
            order = [loops.index(loop) for loop in reads[-1]]
            operands[-1], reads[-1] = empty(_stored(term.shape, order), term.dtype), loops
        renumbered = maps_of([projection([loops.index(loop) for loop in dims]) for dims in reads])
        return permute(structured(renumbered, body, operands), order)


def keep_channels_last(program: Program) -> Program:
    """A program with the same results, bit for bit."""
    return program.with_root(_Sinker()(program.root))
