"""Leaving out axes of size 1.

Frameworks keep them everywhere: a batch of one, a decoding step's one token, a mask's one head. Without them more ops
are alike, and have the low ranks whose proofs are shipped, so the search is shorter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from eqsat_tensor.builders.creation import empty
from eqsat_tensor.frontends.layers.shaping import reshape
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import shapes, slices
from eqsat_tensor.ops.leaves import EMPTY
from eqsat_tensor.ops.structured import STRUCTURED, extents, maps_of, structured
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder

_Item = TypeVar("_Item")


def _long_axes(x: Term) -> list[int]:
    return [axis for axis, size in enumerate(x.shape) if size != 1]


def _at(items: Sequence[_Item], axes: Sequence[int]) -> list[_Item]:
    return [items[axis] for axis in axes]


def _only(x: Term, axes: Sequence[int]) -> Term:
    if len(axes) == x.ndim:
        return x
    return empty(_at(x.shape, axes), x.dtype) if x.op is EMPTY else reshape(x, _at(x.shape, axes))


def _structured(term: Term) -> Term:
    maps, body, _ = term.attrs
    loops = [loop for loop, extent in enumerate(extents(term)) if extent != 1]
    point = [ix.dim(loops.index(loop)) if loop in loops else 0 for loop in range(maps.rank)]
    kept = [
        [axis for axis, size in enumerate(arg.shape) if size != 1 or ix.at_point(results[axis], point) != 0]
        for arg, results in zip(term.args, maps.maps)
    ]
    fewer = [[ix.at_point(result, point) for result in _at(results, axes)] for results, axes in zip(maps.maps, kept)]
    if body.positions or any(isinstance(result, int) for results in fewer for result in results):
        return term
    operands, lengths = list(map(_only, term.args, kept)), _at(extents(term), loops)
    for operand, results in zip(operands, fewer):
        # A window with one place would become a loop over the whole axis, which may be longer than the window.
        if any(
            loop is not None and size != lengths[loop] for size, loop in zip(operand.shape, map(ix.dim_of, results))
        ):
            return term
    return structured(maps_of(fewer), body, operands)


def _slice(term: Term) -> Term:
    offsets, sizes, strides, _ = term.attrs
    (source,) = term.args
    axes = [axis for axis, size in enumerate(source.shape) if (size, offsets[axis], sizes[axis]) != (1, 0, 1)]
    if _at(sizes, axes) == _at(source.shape, axes) and all(offsets[n] == 0 and strides[n] == 1 for n in axes):
        return source
    units = [number for number, axis in enumerate(axes) if sizes[axis] == 1]
    window = slices.window(_at(offsets, axes), _at(sizes, axes), _at(strides, axes), units)
    return slices.extract_slice(_only(source, axes), window)


def _squeezed(term: Term) -> Term:
    """The same elements, in any shape."""
    axes = _long_axes(term)
    if term.op is STRUCTURED:
        return _structured(term)
    if term.op is slices.EXTRACT_SLICE:
        return _slice(term)
    if term.op in (shapes.EXPAND, shapes.COLLAPSE):
        return term.args[0]
    if term.op is shapes.CAST and _long_axes(term.args[0]) == axes:
        return shapes.cast(_only(term.args[0], axes), _at(term.shape, axes))
    if term.op is shapes.CONCAT and term.attrs.axis in axes:
        return shapes.concat([_only(part, axes) for part in term.args], axes.index(term.attrs.axis))
    if term.op is slices.PAD and term.args[1].kind == "scalar" and set(_long_axes(term.args[0])) <= set(axes):
        return slices.pad(
            _only(term.args[0], axes), _at(term.attrs.low, axes), _at(term.attrs.high, axes), term.args[1]
        )
    return term


class _Squeezer(Rebuilder):
    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if scope is not ROOT or term.kind != "tensor" or 0 in term.shape:
            return term
        squeezed = _squeezed(term)
        return term if squeezed is term else reshape(squeezed, term.shape)


def drop_unit_axes(program: Program) -> Program:
    """A program with the same results, bit for bit."""
    return program.with_root(_Squeezer()(program.root))
