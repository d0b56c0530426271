"""Moves the dequantizing of a weight into the product that reads it, by proved rules.

A weight's floats may be made by any cheap elementwise ops, transposes, broadcasts and reshapes. Each op is fused into
the product in turn. Where a reshape is in the way, as it is with a scale for each group, a loop is split to match.
"""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any

from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, remake, walk
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, INTEGER_BITS, is_static
from eqsat_tensor.ops.shapes import COLLAPSE, EXPAND
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.programs.analysis import definition_of
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Suggestion
from eqsat_tensor.rules import fusion, quantized, regrouping, reshapes
from eqsat_tensor.rules.patterns import is_contraction, windowed
from eqsat_tensor.search.deriving import Refused, along_lanes, derive, with_operand
from eqsat_tensor.search.regions import is_elementwise

_RESHAPES = (EXPAND, COLLAPSE)
_TIDYING = (reshapes.cancel_reshapes, reshapes.merge_reshapes)
_MOST_STEPS = 24


def _unreshaped(term: Term) -> Term:
    while term.op in _RESHAPES:
        term = term.args[0]
    return term


def made_from(term: Term) -> list[Term]:
    """The operands, without broadcasts, of a reshape or of cheap elementwise work."""
    if term.op in _RESHAPES:
        return [term.args[0]]
    if not is_elementwise(term) or not fusion.is_cheap(term) or not term.attrs.maps.projections:
        return []
    maps, sizes = term.attrs.maps, extents(term)
    long = {loop for loop in maps.parallel if sizes[loop] != 1}
    return [term.args[number] for number in range(maps.inputs) if long <= maps.loops_of(number)]


def _origins(term: Term) -> list[Term]:
    found = [term]
    for each in found:
        found += [arg for arg in made_from(each) if arg not in found and len(found) < _MOST_STEPS]
    return found


def is_dequantized(term: Term, most_bits: int = 8) -> bool:
    """Whether cheap ops make these floats of as many narrower elements."""
    if term.kind != "tensor" or term.dtype not in FLOAT_BITS:
        return False
    return any(8 <= BITS.get(each.dtype, 0) <= min(most_bits, BITS[term.dtype] - 1) for each in _origins(term))


def quantized_factors(op: Term, most_bits: int = 8) -> list[int]:
    if op.kind != "tensor" or not is_contraction(op) or op.attrs.body.positions:
        return []
    maps = op.attrs.maps
    return [n for n in roles.summed_operands(maps) if maps.is_projection(n) and is_dequantized(op.args[n], most_bits)]


class Dequantizer:
    """For one factor of one product. The operands that take the factor's place are the weight's own.

    With `stores`, constants are kept as a CPU reads them best: along the product's lanes, and as nibbles if they fit.
    """

    def __init__(self, rewriter: Rewriter, op: Term, factor: int, stores: bool) -> None:
        self.rewriter, self.op, self.stores, self.frame = rewriter, op, stores, Frame()
        self._apply, self._before, self._after = partial(derive, rewriter), factor, len(op.args) - factor - 1

    def in_product(self) -> Term:
        """The product with the factor's ops in its body, as far as the rules reach."""
        return self._fused(self.op)

    def _own(self, op: Term) -> range:
        return range(self._before, len(op.args) - self._after)

    def _fused(self, op: Term, steps: int = _MOST_STEPS) -> Term:
        if op.op is COLLAPSE:  # a parallel loop was split
            return remake(op, [self._fused(op.args[0], steps)])
        for number in (number for number in self._own(op) if steps and self._is_wasteful(op, number)):
            try:
                further = self._entered(op, number)
            except Refused:
                continue
            return self._fused(further, steps - 1)
        if self.stores and any(
            self._is_wasteful(op, number) and BITS[op.args[number].dtype] > 16 for number in self._own(op)
        ):
            raise Refused  # it would save no memory
        return self._stored(op)

    def _nibbles(self, term: Term) -> bool | None:
        """Whether a constant's elements are signed, if four bits hold each."""
        if (
            not self.stores
            or term.dtype not in INTEGER_BITS
            or BITS[term.dtype] < 8
            or not self.frame.is_constant(term)
        ):
            return None
        low, high, *_ = self.rewriter.analysis(definition_of, False)(term, term.dtype)
        limits = {signed: quantized.nibble_limits(signed) for signed in (False, True)}
        return next((signed for signed, (least, most) in limits.items() if least <= low and high <= most), None)

    def _is_wasteful(self, op: Term, number: int) -> bool:
        """Whether an operand is as large as the weight, and is wider than its source or repeats it."""
        maps, sizes, operand = op.attrs.maps, extents(op), op.args[number]
        spanned = {loop for other in self._own(op) for loop in maps.loops_of(other) if sizes[loop] != 1}
        if not spanned <= maps.loops_of(number) or self._nibbles(operand) is not None:
            return False
        return (
            BITS[operand.dtype] > 8
            or _repeats(operand)
            or any(self._nibbles(each) is not None for each in _origins(operand))
        )

    def _entered(self, op: Term, number: int) -> Term:
        """One step towards the source of an operand."""
        operand, source = op.args[number], _unreshaped(op.args[number])
        if source is operand:
            return self._apply(fusion.fuse, op, fusion.fusion_of(op, number))
        if is_elementwise(source) and is_static((*operand.shape, *source.shape)) and 0 not in operand.shape:
            if cut := _first_cut(operand.shape, source.shape):
                return self._tidied(self._split(op, op.attrs.maps.dims[number][cut[0]], cut[1]))
            if cut := _first_cut(source.shape, operand.shape):
                finer = self._split(source, source.attrs.maps.dims[-1][cut[0]], cut[1])
                return self._tidied(with_operand(op, number, Rebuilder(terms={source: finer})(operand)))
        raise Refused

    def _split(self, op: Term, loop: int, inner: int) -> Term:
        parts = {"outer": extents(op)[loop] // inner, "inner": inner}
        is_plain = not windowed(op.attrs.maps, [loop]) and not op.attrs.body.positions
        return self._apply(regrouping.split, op, Suggestion((op.attrs.maps, loop), parts) if is_plain else None)

    def _tidied(self, term: Term) -> Term:
        """With the reshapes of the op's operands merged or cancelled."""
        return remake(term, list(map(self._tidied if term.op is COLLAPSE else self._shortened, term.args)))

    def _shortened(self, term: Term) -> Term:
        if term.op not in _RESHAPES:
            return term
        term = remake(term, [self._shortened(term.args[0])])
        shorter = (found for direction in _TIDYING for found in self.rewriter.results(direction, term))
        return next(map(self._shortened, shorter), term)

    def _stored(self, op: Term) -> Term:
        own = self._own(op) if self.stores and not op.scope.depth else ()  # in a loop, it would be packed every time
        lane, last = op.attrs.maps.dims[-1][-1:], op.attrs.maps.reductions[-1]
        for number in own:
            op = along_lanes(self.rewriter, op, number) if self.frame.is_constant(op.args[number]) else op
        for number in (n for n in own if op.attrs.maps.dims[n][-2:] == (last, *lane)):
            if (signed := self._nibbles(op.args[number])) is not None:
                with contextlib.suppress(Refused):
                    return self._as_nibbles(self._split(op, last, quantized.NIBBLES_A_WORD), number, signed)
        return op

    def _as_nibbles(self, op: Term, number: int, signed: bool) -> Term:
        operand = op.args[number]
        unpacked = self._apply(quantized.into_nibbles, operand, Suggestion((operand.ndim, operand.dtype, signed)))
        params = (op.attrs.maps, number, unpacked.attrs.maps, False, True, ())
        return self._apply(fusion.fuse, with_operand(op, number, unpacked), Suggestion(params))


def _repeats(term: Term) -> bool:
    """Whether a tensor is made of broadcasts alone."""
    leaves = (each for each in _origins(term) if not made_from(each))
    return all(is_elementwise(each) and fusion.is_cheap(each) for each in leaves)


def _first_cut(coarse: tuple[Any, ...], fine: tuple[Any, ...]) -> tuple[int, int] | None:
    """Where two shapes of as many elements first differ: the axis to split so that one is more like the other, and the
    length of its inner part."""
    for axis, (whole, outer) in enumerate(zip(coarse, fine)):
        if whole != outer:
            return (axis, whole // outer) if whole % outer == 0 else None
    return (len(coarse) - 1, 1) if 0 < len(coarse) < len(fine) else None


class _EachProduct(Rebuilder):
    def __init__(self, rewriter: Rewriter) -> None:
        super().__init__()
        self.rewriter = rewriter

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        op = super().build(old, args, attrs, scope)
        factors = quantized_factors(op)
        if not factors or not op.attrs.maps.projections:
            return op
        return Dequantizer(self.rewriter, op, factors[-1], stores=False).in_product()


def dequantized_in_products(root: Term, rewriter: Rewriter) -> Term:
    """For a GPU. Weights are quantized to save memory, which storing their floats would take after all."""
    return _EachProduct(rewriter)(root) if any(map(quantized_factors, walk([root]))) else root
