"""Distributing a product over an addition, factoring it out again, and collecting constant shifts.

A difference of large, nearly equal values is exact, while a difference of their products is not. So nothing is
distributed over a subtraction or a broadcast addend, such as a mean, unless that is a small constant, or the other
addend is a product and so has such a rounding error already.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS
from eqsat_tensor.ops.control import CARRIED
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.rule import ANY_OPERAND, REALS, RuleContext, Statement, Suggestion
from eqsat_tensor.rules.algebra import forms
from eqsat_tensor.rules.algebra.examples import algebraic
from eqsat_tensor.rules.algebra.forms import ADDITION, PRODUCT, SCALING, OpForm, form_of, over
from eqsat_tensor.rules.algebra.nests import Indexed, LoopNest, Matched, at_most, require
from eqsat_tensor.rules.algebra.scales import LARGEST_SCALE, can_divide, split
from eqsat_tensor.rules.slices import is_fill

_LARGEST_SHIFT = 8.0  # a norm's bias, or the mean of a batch norm's input; costs at most 3 bits of a value near 1


def _ordered(side: int, this: Indexed, other: Indexed) -> tuple[Indexed, Indexed]:
    return (other, this) if side else (this, other)


@algebraic("distribute")
def distribute(outer: OpForm, operand: int, inner: OpForm, shift: int | None) -> Statement:
    """A product of a sum of two tensors is the sum of two products. One of them may be a small constant `shift`, such
    as a norm's bias, whose product with constant weights is then free."""
    nest = LoopNest()
    total = nest.match(outer)
    addition = nest.match(inner, total.inputs[operand])
    other, axes, name = total.inputs[1 - operand], total.start.axes, addition.step.attrs.name
    parts = []
    for side, addend in enumerate(addition.sides):
        whole = addend.loops == addition.start.loops
        require(addend.loops.issuperset(total.summed) if side == shift else whole, "an addend is broadcast")
        require(addend.term.dtype == inner.dtype, "an addend is converted")
        loops = [loop for loop in axes if loop in addend.loops | other.loops]
        parts.append(nest.sum(_ordered(operand, addend, other), loops, outer.dtype))
    require(shift is not None or name == "addf", "the difference may cancel")
    guards = (total.starts_at_zero, *(() if shift is None else at_most(addition.sides[shift], _LARGEST_SHIFT)))
    right = nest.binary(name, parts[0], parts[1], axes, outer.dtype)
    return Statement(total.on({operand: addition.on()}), right.term, over=REALS, guards=guards)


def is_running_sum(term: Term, context: RuleContext) -> bool:
    """the sum is computed anyway, to be added to, as between the layers of a residual network"""
    users = context.users(term)
    return len(users) > 1 and any(user.op is STRUCTURED and forms.is_addition(user.attrs) for user in users)


@distribute.forward(over(PRODUCT, {ANY_OPERAND: ADDITION}))
def multiply_out(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    """Two products pay only where they are smaller than the sum, as for `(W + U @ V) @ x`."""
    for operand, addition in enumerate(term.args[:2]):
        if addition.op is STRUCTURED and forms.is_addition(addition.attrs):
            params = (form_of(term), operand, form_of(addition))
            is_smaller = forms.is_much_smaller(term, addition)
            yield Suggestion((*params, None), when=is_smaller, unless=((is_running_sum, addition),))
            for side, addend in forms.operands_by_side(addition).items():
                yield Suggestion((*params, side), constants=(addend, term.args[1 - operand]))


@algebraic("factor")
def factor(outer: OpForm, first: OpForm, at: int, second: OpForm, other_at: int) -> Statement:
    """A sum or a difference of two products that share an operand is one product: `A @ B + A @ C` is `A @ (B + C)`."""
    nest = LoopNest()
    addition = nest.match(outer)
    one = nest.match(first, addition.sides[0])
    shared, dims = one.inputs[at], second.maps.dims[other_at]
    require(len(dims) == len(shared.map) and second.body.dtypes[other_at] == shared.term.dtype, "no operand is shared")
    is_alike = first.maps is second.maps and at == other_at
    require(is_alike or (first.maps.projections and second.maps.projections), "the windows differ")
    summed = zip(second.maps.reductions, map(ix.dim, one.summed)) if is_alike else zip(dims, shared.map)
    two = nest.match(second, addition.sides[1], {loop: own for loop, own in summed if loop in second.maps.reductions})
    a, b = one.inputs[1 - at], two.inputs[1 - other_at]
    require(two.inputs[other_at].map == shared.map and a.loops == b.loops, "the products have other loops")
    require(a.term.dtype == b.term.dtype in FLOAT_BITS.keys() - {"f16"}, "the operands' type cannot hold their sum")
    require(one.start.loops == two.start.loops == addition.start.loops, "a product is broadcast")
    joined = nest.binary(addition.step.attrs.name, a, b, a.axes, a.term.dtype)
    right = nest.sum(_ordered(at, shared, joined), addition.start.axes, first.dtype)
    left = addition.on({addition.input_at(0): one.on(), addition.input_at(1): two.on({other_at: shared.term})})
    guards = (one.starts_at_zero, two.starts_at_zero)
    return Statement(left, nest.converted(right, outer.dtype).term, over=REALS, guards=guards)


@factor.forward(over(ADDITION, {0: PRODUCT, 1: PRODUCT}))
def factor_shared_operand(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    first, second = map(form_of, forms.operands_by_side(term).values())
    for at, other_at in itertools.product((0, 1), repeat=2):
        yield Suggestion((form_of(term), first, at, second, other_at))


@algebraic("start-from-zero")
def start_from_zero(form: OpForm) -> Statement:
    """A product that is added to its output, as `linalg.matmul` is, is a product and an addition."""
    nest = LoopNest()
    total = nest.match(form)
    plain = nest.sum(total.inputs, total.start.axes, form.dtype)
    return Statement(total.on(), nest.binary("addf", plain, total.start, plain.axes, form.dtype).term, over=REALS)


def holds_data(start: Term, _: RuleContext) -> bool:
    """the product starts from more than a fill"""
    while start.op is STRUCTURED and start.attrs.maps.inputs == 1 and not start.attrs.maps.reductions:
        start = start.args[0]
    is_splat = start.op is CONSTANT and not start.attrs.value.array.ndim
    return not (is_fill(start) or is_splat or start.op in (EMPTY, CARRIED, EXTRACT_SLICE))


@start_from_zero.forward(PRODUCT)
def add_start_last(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    """A total that a loop carries, or a tile of one, is left to the rules that undo tiling."""
    yield Suggestion((form_of(term),), provided=((holds_data, term.args[2]),))


def _shifted(nest: LoopNest, outer: OpForm, side: int, inner: OpForm, inner_side: int) -> tuple[Matched, Matched, Term]:
    """Two binary ops, one on a side of the other, and the left side that they make."""
    top = nest.match(outer)
    below = nest.match(inner, top.sides[side])
    value = below.sides[inner_side]
    require(value.loops == below.start.loops == top.start.loops, "what is shifted is broadcast")
    require("f16" not in (top.step.dtype, below.step.dtype), "f16 cannot hold a new value")
    return top, below, top.on({top.input_at(side): below.on()})


def _shifted_products(term: Term) -> Iterator[tuple[tuple[OpForm, int, OpForm, int], Term | None, Term | None]]:
    """Where a side of a binary op is a product plus or minus something: the parameters, and the two other operands,
    or None for literals."""
    above = forms.operands_by_side(term)
    for side, addition in above.items():
        is_addition = addition.op is STRUCTURED and forms.is_addition(addition.attrs)
        below = forms.operands_by_side(addition) if is_addition else {}
        for inner_side, total in below.items():
            if total.op is STRUCTURED and forms.is_product(total.attrs):
                yield (
                    (form_of(term), side, form_of(addition), inner_side),
                    above.get(1 - side),
                    below.get(1 - inner_side),
                )


def _with_constants(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    for params, *others in _shifted_products(term):
        yield Suggestion(params, constants=tuple(other for other in others if other is not None))


def _covering(a: Indexed, b: Indexed) -> list[int]:
    """The axes of an op on two constants, which is no larger than one of them."""
    larger = max(a, b, key=lambda read: len(read.loops))
    require(larger.loops == a.loops | b.loops, "the constants lie along different axes")
    return larger.axes


_SHIFTED_PRODUCT = over(ADDITION, {ANY_OPERAND: PRODUCT})


@algebraic("scale-shift")
def scale_shift(outer: OpForm, side: int, inner: OpForm, inner_side: int) -> Statement:
    """`(P + c) * s` is `P * s + c * s`. For a product and two constants, this brings the scale next to the product."""
    nest = LoopNest()
    scaling, addition, left = _shifted(nest, outer, side, inner, inner_side)
    (_, scale), value, shift = split(scaling, side), addition.sides[inner_side], addition.sides[1 - inner_side]
    name, dtype, axes = scaling.step.attrs.name, scaling.step.dtype, scaling.start.axes
    scaled = (
        nest.binary(name, value, scale, axes, dtype),
        nest.binary(name, shift, scale, _covering(shift, scale), dtype),
    )
    right = nest.binary(addition.step.attrs.name, *_ordered(inner_side, *scaled), axes, outer.dtype, dtype)
    return Statement(left, right.term, over=REALS, guards=(*can_divide(scaling, scale), *at_most(scale, LARGEST_SCALE)))


scale_each = scale_shift.forward(over(SCALING, {ANY_OPERAND: _SHIFTED_PRODUCT}))(_with_constants)


def _signs(addition: Matched, side: int) -> tuple[int, int]:
    """Of this side, and of the other."""
    second = -1 if addition.step.attrs.name == "subf" else 1
    return (second, 1) if side else (1, second)


def _signed_sum(
    nest: LoopNest, a: tuple[int, Indexed], b: tuple[int, Indexed], axes: list[int], dtype: str
) -> tuple[int, Indexed]:
    """Of two values with signs: a sign and a value again, made by one op."""
    (sign, first), (other, second) = sorted((a, b), key=lambda each: -each[0])
    return sign, nest.binary("addf" if sign == other else "subf", first, second, axes, dtype)


def _regrouped(outer: OpForm, side: int, inner: OpForm, inner_side: int, joins_shifts: bool) -> Statement:
    """Of three addends, the outer one is first added to one of the inner two."""
    nest = LoopNest()
    top, below, left = _shifted(nest, outer, side, inner, inner_side)
    (inside, outside), dtype, axes = _signs(top, side), top.step.dtype, top.start.axes
    value, shift = (
        (inside * sign, below.sides[at]) for sign, at in zip(_signs(below, inner_side), (inner_side, 1 - inner_side))
    )
    last = outside, top.sides[1 - side]
    if joins_shifts:
        pair = value, _signed_sum(nest, shift, last, _covering(shift[1], last[1]), dtype)
    else:
        require(shift[1].loops < last[1].loops == top.start.loops, "the shift is no smaller than the last addend")
        pair = _signed_sum(nest, value, last, axes, dtype), shift
    return Statement(left, nest.converted(_signed_sum(nest, *pair, axes, dtype)[1], outer.dtype).term, over=REALS)


@algebraic("merge-shifts")
def merge_shifts(outer: OpForm, side: int, inner: OpForm, inner_side: int) -> Statement:
    """Two constants that are added to a product, or subtracted from it, are one."""
    return _regrouped(outer, side, inner, inner_side, joins_shifts=True)


add_constants_first = merge_shifts.forward(over(ADDITION, {ANY_OPERAND: _SHIFTED_PRODUCT}))(_with_constants)


@algebraic("shift-last")
def shift_last(outer: OpForm, side: int, inner: OpForm, inner_side: int) -> Statement:
    """A bias is added last, so that two products come next to each other: `(P + c) + Q` is `(P + Q) + c`."""
    return _regrouped(outer, side, inner, inner_side, joins_shifts=False)


@shift_last.forward(
    *(over(ADDITION, {at: _SHIFTED_PRODUCT, 1 - at: PRODUCT}) for at in (0, 1)),
    over(ADDITION, {0: _SHIFTED_PRODUCT, 1: _SHIFTED_PRODUCT}),
)
def add_products_first(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    yield from (Suggestion(params) for params, *_ in _shifted_products(term))


RULES = [distribute, factor, start_from_zero, scale_shift, merge_shifts, shift_last]
