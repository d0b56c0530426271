"""The order of a chain of products, and the casts and transposes that stand between its links."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS
from eqsat_tensor.ops.structured import STRUCTURED, Maps
from eqsat_tensor.programs.rule import ANY_OPERAND, BIT_EXACT, REALS, Lemma, RuleContext, Statement, Suggestion, pattern
from eqsat_tensor.rules import fusion, tiling
from eqsat_tensor.rules.algebra import forms
from eqsat_tensor.rules.algebra.examples import algebraic
from eqsat_tensor.rules.algebra.forms import (
    ADDITION,
    CONVERSION,
    PRODUCT,
    ROUNDING,
    SCALING,
    SUM,
    OpForm,
    form_of,
    over,
)
from eqsat_tensor.rules.algebra.nests import Indexed, LoopNest, require
from eqsat_tensor.rules.windows import is_shared


def _as_in_matmul(factors: list[Indexed], needed: set[int]) -> list[int]:
    """The axes of a product: those that all factors have, and then each factor's own."""
    listed = [loop for factor in factors for loop in factor.axes if loop in needed]
    return sorted(dict.fromkeys(listed), key=lambda loop: -listed.count(loop))


@algebraic("reassociate")
def reassociate(outer: OpForm, operand: int, rounding: OpForm | None, inner: OpForm, partner: int) -> Statement:
    """In a product of a product, the outer factor is first multiplied with one of the inner ones: `(A @ B) @ C` is
    `A @ (B @ C)`, and back. In a sum of a product, that factor is summed first. A result that was rounded to bf16 in
    between still is, and one that was rounded to f16 stays in f32."""
    nest = LoopNest()
    total = nest.match(outer)
    cast = None if rounding is None else nest.match(rounding, total.inputs[operand])
    first = nest.match(inner, (cast or total).inputs[0 if cast else operand])
    kept, others = first.inputs[1 - partner], [read for n, read in enumerate(total.inputs) if n != operand]
    moved = first.inputs[partner]
    pair = [*others, moved] if operand else [moved, *others]
    needed = kept.loops | total.start.loops
    require(moved.loops.intersection(total.summed) - needed, "these two factors share no summed index")
    second = nest.sum(pair, _as_in_matmul(pair, needed), max(outer.dtype, inner.dtype, key=BITS.__getitem__))
    if rounding is not None and rounding.dtype == "bf16" and others:
        second = nest.converted(second, "bf16")
    right = nest.sum([second, kept] if operand else [kept, second], total.start.axes, outer.dtype, total.start.term)
    left = total.on({operand: first.on() if cast is None else cast.on({0: first.on()})})
    # An op with an empty loop promises nothing about its windows, and the right side's ops have fewer loops.
    has_no_windows = outer.maps.projections and inner.maps.projections
    when = has_no_windows or ix.all_of(extent >= 1 for extent in nest.extents)
    return Statement(left, right.term, when, over=REALS, guards=(first.starts_at_zero,))


def _mixes_matrices(outer: Maps, operand: int, inner: Maps, kept: int) -> bool:
    """Whether the inner product mixes a few matrices into one for each item of a batch, by the weights that are `kept`,
    and the outer one multiplies rows with that. To mix the results instead would multiply the work."""
    if outer.inputs != 2 or outer.loops_of(operand).issuperset(outer.parallel):
        return False
    mixed = [loop for loop, own in zip(outer.dims[operand], inner.dims[-1]) if own in inner.loops_of(kept)]
    return bool(mixed) and outer.loops_of(1 - operand).intersection(outer.parallel).issuperset(mixed)


@reassociate.forward(over(SUM, {ANY_OPERAND: PRODUCT}), over(SUM, {ANY_OPERAND: over(ROUNDING, {0: PRODUCT})}))
def regroup_product(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    """The mean that a norm subtracts from a product must be of that very product, with its rounding errors."""
    for operand, producer in enumerate(term.args[:-1]):
        is_rounded = producer.op is STRUCTURED and forms.is_rounding(producer.attrs)
        first = producer.args[0] if is_rounded else producer
        if first.op is STRUCTURED and forms.is_product(first.attrs):
            unless = () if forms.is_product(term.attrs) else ((is_shared, producer),)
            for partner in (
                n for n in (0, 1) if not _mixes_matrices(term.attrs.maps, operand, first.attrs.maps, 1 - n)
            ):
                params = (form_of(term), operand, form_of(producer) if is_rounded else None, form_of(first), partner)
                yield Suggestion(params, unless=unless)


@algebraic("reassociate-integers", needs_reals=False)
def reassociate_integers(outer: OpForm, operand: int, inner: OpForm, partner: int) -> Statement:
    """`(A @ B) @ C` is `A @ (B @ C)`, and back, bit for bit if both products wrap around at the same width."""
    require(outer.dtype == inner.dtype, "the products differ in width")
    return replace(reassociate.build(outer, operand, None, inner, partner), over=BIT_EXACT)


_INTEGER_PRODUCT = pattern(STRUCTURED, accepts=forms.is_integer_product)


@reassociate_integers.forward(*(over(_INTEGER_PRODUCT, {operand: _INTEGER_PRODUCT}) for operand in (0, 1)))
def regroup_integers(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    for operand, first in enumerate(term.args[:2]):
        if first.op is STRUCTURED:
            yield from (Suggestion((form_of(term), operand, form_of(first), partner)) for partner in (0, 1))


@algebraic("absorb-conversion")
def absorb_conversion(consumer: OpForm, operand: int, producer: OpForm) -> Statement:
    """A cast, a transpose or a broadcast is fused with its neighbour, so that the other rules see through it. A product
    then reads quantized weights as they are stored."""
    statement = fusion.fuse_producer.build(consumer.maps, operand, producer.maps, False)
    # That a conversion cannot fault spares the proof from finding an element of a broadcast that the consumer reads.
    return replace(statement, lemmas=(Lemma(statement.lhs.args[operand].attrs.body.results[0]),))


def _hides_nothing(consumer: Term, producer: Term) -> bool:
    """A product keeps narrow operands. A binary op stays one if it takes a cast in, or is taken in by one."""
    if forms.is_sum(consumer.attrs):
        source, *_, result = producer.attrs.body.dtypes
        steps = producer.attrs.body.operations
        return forms.is_conversion(producer.attrs) and (not steps or (len(steps) == 1 and BITS[source] < BITS[result]))
    return forms.is_conversion(producer.attrs) or (
        forms.is_rounding(consumer.attrs) and forms.is_scaling(producer.attrs)
    )


@absorb_conversion.forward(
    *(over(kind, {ANY_OPERAND: CONVERSION}) for kind in (SUM, SCALING, ADDITION)), over(ROUNDING, {0: SCALING})
)
def absorb(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    for operand, producer in enumerate(term.args[:-1]):
        if producer.op is STRUCTURED and producer.scope is term.scope and _hides_nothing(term, producer):
            yield Suggestion((form_of(term), operand, form_of(producer)))


@algebraic("drop-fixed-axis")
def drop_fixed_axis(maps: Maps) -> Statement:
    """An elementwise op that reads an axis at a fixed place, as MLIR's broadcasts do, reads a slice without it."""
    return tiling.window_as_slice.build(maps, ())


@drop_fixed_axis.forward(pattern(STRUCTURED, accepts=forms.has_fixed_axis))
def read_slices(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield Suggestion((term.attrs.maps,))


RULES = [reassociate, absorb_conversion, drop_fixed_axis]
