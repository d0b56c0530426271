"""Moving a factor or a divisor out of a sum of products, into one of its operands, or from one operand to the other.

No rule makes a new tensor of f16, whose range is too small for a value that the program did not ask for. The one
exception is guarded: a softmax's powers, which lie between 0 and 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from eqsat_tensor.builders import pointwise
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.structured import STRUCTURED, extents
from eqsat_tensor.programs.guards import Guard
from eqsat_tensor.programs.rule import ANY_OPERAND, REALS, RuleContext, Statement, Suggestion, is_known
from eqsat_tensor.rules.algebra import forms
from eqsat_tensor.rules.algebra.examples import algebraic
from eqsat_tensor.rules.algebra.forms import PRODUCT, SCALING, SUM, OpForm, form_of, over
from eqsat_tensor.rules.algebra.nests import Indexed, LoopNest, Matched, at_most, holding, not_above, require

# A constant factor beyond this is more likely a mask than a scale. In an operand it could overflow, and give NaN.
LARGEST_SCALE = 2.0**32


def split(scaling: Matched, side: int) -> tuple[Indexed, Indexed]:
    """The tensor that is scaled, which is on this side, and its factor or divisor."""
    scaled, scale = scaling.sides[side], scaling.sides[1 - side]
    require(scaled.term.kind == "tensor", "what is scaled must be a tensor")
    require(side == 0 or scaling.step.attrs.name == "mulf", "a divisor is not scaled")
    return scaled, scale


def can_divide(scaling: Matched, scale: Indexed, reader: Term | None = None) -> tuple[Guard, ...]:
    return holding(pointwise.not_equal(scale.term, 0), reader) if scaling.step.attrs.name == "divf" else ()


def _narrowed(nest: LoopNest, scaled: Indexed, dtype: str) -> Indexed:
    """Without its scale, an operand is no wider than with it, so that a product of 16-bit operands stays one."""
    return nest.converted(scaled, dtype) if BITS[scaled.term.dtype] > BITS[dtype] else scaled


def _stays_in_f16(scaling: Matched, scaled: Indexed, scale: Indexed, reader: Term) -> tuple[Guard, ...]:
    """Without its scale the tensor is at most 1, and no nearer to 0 than before."""
    if scaling.step.attrs.name == "mulf":
        return (*at_most(scaled, 1.0), *at_most(scale, 1.0, reader))
    return (*at_most(scaled, 1.0), *holding(not_above(1.0, scale.term, scale.term.dtype), reader))


@algebraic("factor-out-of-sum")
def factor_out_of_sum(outer: OpForm, operand: int, inner: OpForm, side: int, may_be_empty: bool) -> Statement:
    """A factor, or a divisor that is not zero, moves out of a sum or a product if it does not depend on the summed
    index. Where the sum may be empty, a total of zero is left as it is."""
    nest = LoopNest()
    total = nest.match(outer)
    scaling = nest.match(inner, total.inputs[operand])
    (scaled, scale), reader, dtype = split(scaling, side), scaling.on(), outer.dtype
    require(scale.loops.isdisjoint(total.summed), "the scale depends on the summed index")
    factors = [_narrowed(nest, scaled, inner.dtype) if n == operand else read for n, read in enumerate(total.inputs)]
    loops = set[int]().union(*(factor.loops for factor in factors))
    require(loops.issuperset(total.summed), "nothing is left to sum")
    unscaled = nest.sum(factors, [loop for loop in total.start.axes if loop in loops], dtype)

    def rescale(item: Term, by: Term) -> Term:
        result = arith(scaling.step.attrs.name, item, convert(by, dtype))
        return pointwise.where(pointwise.equal(item, 0.0), item, result) if may_be_empty else result

    require(BITS[scale.term.dtype] <= max(32, BITS[dtype]), "the scale may be too large for the accumulator")
    guards = (total.starts_at_zero, *can_divide(scaling, scale, reader))
    if inner.dtype == "f16" and factors[operand] is not scaled:
        guards += _stays_in_f16(scaling, scaled, scale, reader)
    has_terms = may_be_empty or ix.all_of(nest.extents[loop] >= 1 for loop in total.summed)
    right = nest.map(rescale, [unscaled, scale], total.start.axes, dtype)
    return Statement(total.on({operand: reader}), right.term, has_terms, over=REALS, guards=guards)


def _scaled_operands(term: Term) -> Iterator[tuple[int, Term, int]]:
    """Each input that a scaling computes, with each side of that."""
    for operand, producer in enumerate(term.args[:-1]):
        if producer.op is STRUCTURED and forms.is_scaling(producer.attrs):
            yield from ((operand, producer, side) for side in (0, 1))


@factor_out_of_sum.forward(over(SUM, {ANY_OPERAND: SCALING}))
def pull_scale_out(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    is_static = is_known(*(extents(term)[loop] for loop in term.attrs.maps.reductions))
    for operand, scaling, side in _scaled_operands(term):
        for may_be_empty in (False,) if is_static else (False, True):
            yield Suggestion((form_of(term), operand, form_of(scaling), side, may_be_empty))


def _with_scale(nest: LoopNest, target: Indexed, scaling: Matched, scale: Indexed) -> Term:
    dtype = target.term.dtype
    require(dtype in FLOAT_BITS and dtype != "f16", "the operand's type cannot take a scale")
    require(scale.loops <= set(target.axes), "the operand lacks an axis of the scale")
    within = max(dtype, scaling.step.dtype, key=BITS.__getitem__)
    return nest.binary(scaling.step.attrs.name, target, scale, target.axes, dtype, within).term


def _scale_operand(scaling: Term, side: int) -> list[Term]:
    """The operand opposite this side, unless that is a literal."""
    return [operand for own, operand in forms.operands_by_side(scaling).items() if own != side]


def _is_no_mask(scale: Indexed, is_constant: bool) -> tuple[Guard, ...]:
    if is_constant or scale.term.op is CONSTANT:
        return at_most(scale, LARGEST_SCALE)
    return holding(pointwise.not_equal(pointwise.abs(scale.term), math.inf))


@algebraic("scale-operand")
def scale_operand(outer: OpForm, side: int, inner: OpForm, operand: int, is_constant: bool) -> Statement:
    """A factor or a divisor of a product's result is applied to one operand instead. This folds a batch norm's scale
    into constant weights."""
    nest = LoopNest()
    scaling = nest.match(outer)
    scaled, scale = split(scaling, side)
    total = nest.match(inner, scaled)
    target = total.inputs[operand]
    require(scaled.loops == scaling.start.loops, "the product is broadcast")
    factors = list(total.inputs)
    factors[operand] = target._replace(term=_with_scale(nest, target, scaling, scale))
    right = nest.converted(nest.sum(factors, scaling.start.axes, inner.dtype), outer.dtype)
    guards = (total.starts_at_zero, *can_divide(scaling, scale), *_is_no_mask(scale, is_constant))
    return Statement(scaling.on({scaling.input_at(side): total.on()}), right.term, over=REALS, guards=guards)


@scale_operand.forward(over(SCALING, {ANY_OPERAND: PRODUCT}))
def push_scale_in(term: Term, context: RuleContext) -> Iterator[Suggestion]:
    """A GPU scales a result for nothing, but would need a launch to scale an operand."""
    for side, total in forms.operands_by_side(term).items():
        if total.op is STRUCTURED and forms.is_product(total.attrs):
            for operand, target in enumerate(total.args[:2]):
                params = (form_of(term), side, form_of(total), operand)
                yield Suggestion((*params, True), constants=(target, *_scale_operand(term, side)))
                if context.target.kind != "gpu":
                    yield Suggestion((*params, False), when=forms.is_much_smaller(target, total))


@algebraic("move-scale")
def move_scale(outer: OpForm, operand: int, inner: OpForm, side: int) -> Statement:
    """A factor or a divisor of one operand of a product is applied to the other instead. This folds a norm's gain into
    constant weights."""
    nest = LoopNest()
    total = nest.match(outer)
    scaling = nest.match(inner, total.inputs[operand])
    (scaled, scale), target = split(scaling, side), total.inputs[1 - operand]
    require(inner.dtype != "f16" and scaled.loops == scaling.start.loops, "the operand cannot do without its scale")
    factors = [_narrowed(nest, scaled, inner.dtype), target._replace(term=_with_scale(nest, target, scaling, scale))]
    right = nest.sum(factors[::-1] if operand else factors, total.start.axes, outer.dtype, total.start.term)
    return Statement(total.on({operand: scaling.on()}), right.term, over=REALS, guards=can_divide(scaling, scale))


@move_scale.forward(over(PRODUCT, {ANY_OPERAND: SCALING}))
def move_to_other_operand(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    for operand, scaling, side in _scaled_operands(term):
        params, target = (form_of(term), operand, form_of(scaling), side), term.args[1 - operand]
        yield Suggestion(params, constants=(target, *_scale_operand(scaling, side)))
        yield Suggestion(params, when=forms.is_much_smaller(target, scaling))


RULES = [factor_out_of_sum, scale_operand, move_scale]
