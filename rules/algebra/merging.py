"""Merging products that share an operand, such as attention's Q, K and V: a rule with several results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.pointwise import equal
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import tuple_
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.shapes import concat
from eqsat_tensor.ops.slices import extract_slice, window
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.guards import Guard
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import REALS, RuleContext, Statement, Suggestion, alike
from eqsat_tensor.rules.algebra import forms
from eqsat_tensor.rules.algebra.examples import algebraic
from eqsat_tensor.rules.algebra.forms import ADDITION, PRODUCT, ROUNDING, OpForm, form_of, over
from eqsat_tensor.rules.algebra.nests import Indexed, LoopNest, Matched, require
from eqsat_tensor.rules.patterns import tensor

_MOST_SIBLINGS = 6  # every choice of four of them is merged


def _resized(read: Indexed, loop: int, size: Size) -> tuple[Size, ...]:
    return tuple(size if own == loop else length for own, length in zip(read.axes, read.term.shape))


def _layer(nest: LoopNest, layer: tuple[OpForm, ...]) -> tuple[list[Matched], Term]:
    """Ops that each take the next as their first input, and the term that they make."""
    ops = [nest.match(layer[0])]
    for form in layer[1:]:
        ops.append(nest.match(form, ops[-1].inputs[0]))
    term = ops[-1].on()
    for op in reversed(ops[:-1]):
        term = op.on({0: term})
    return ops, term


@algebraic("merge-products")
def merge_products(count: int, shared: int, layer: tuple[OpForm, ...]) -> Statement:
    """Products that share an operand are slices of one product, whose other operands are concatenated. So are their
    biases, if each adds one."""
    ops, template = _layer(LoopNest(), layer)
    *after, total = ops
    own = [loop for loop in total.inputs[1 - shared].axes if loop not in total.inputs[shared].loops | set(total.summed)]
    require(own, "the other operand has no axis of its own")
    loop, joined = (
        own[0] if shared else own[-1],
        [total.inputs[1 - shared], *(r for op in after for r in op.inputs[1:])],
    )
    require(all(loop in read.axes for read in (*joined, total.start)), "a bias lacks the axis")
    widths = [ix.symbol(f"width{number}") for number in range(count)]

    def part(read: Indexed, number: int) -> Term:
        return tensor(f"{read.term.attrs.name}.{number}", _resized(read, loop, widths[number]), read.term.dtype)

    reads = (*joined, *(op.start for op in ops))
    left = [Rebuilder(terms={read.term: part(read, n) for read in reads})(template) for n in range(count)]
    whole = {read.term: concat([part(read, n) for n in range(count)], read.axes.index(loop)) for read in joined}
    for op in ops:
        shape = _resized(op.start, loop, sum(widths))
        is_total = op is total
        whole[op.start.term] = (
            full(shape, 0, op.form.dtype) if is_total else empty(op.start.term.shaped._replace(shape=shape))
        )
    merged, axes = Rebuilder(terms=whole)(template), ops[0].start.axes
    right = [
        extract_slice(merged, window([sum(widths[:n]) * (each == loop) for each in axes], result.shape))
        for n, result in enumerate(left)
    ]
    guards = tuple(Guard(equal(part(total.start, n), 0)) for n in range(count))
    return Statement(tuple_(left), tuple_(right), over=REALS, guards=guards)


def _siblings(operand: Term, context: RuleContext) -> list[Term]:
    """The most products of one form that use an operand."""
    found: dict[OpForm, list[Term]] = defaultdict(list)
    for user in context.users(operand):
        if user.op is STRUCTURED and forms.is_product(user.attrs):
            found[form_of(user)].append(user)
    return max(found.values(), key=len, default=[])


def has_third_sibling(operand: Term, context: RuleContext) -> bool:
    """more products can be merged at once"""
    return len(_siblings(operand, context)) > 2


def has_fourth_sibling(operand: Term, context: RuleContext) -> bool:
    """more products can be merged at once"""
    return len(_siblings(operand, context)) > 3


def has_too_many_siblings(operand: Term, context: RuleContext) -> bool:
    """there are too many ways to group the products"""
    return len(_siblings(operand, context)) > _MOST_SIBLINGS


def has_biased_siblings(operand: Term, context: RuleContext) -> bool:
    """the products can be merged together with their biases"""

    def is_biased(total: Term) -> bool:
        user, *others = context.users(total) or [total]
        if others or user.op is not STRUCTURED or user.args[0] is not total:
            return False
        if forms.is_rounding(user.attrs):
            return is_biased(user)
        return forms.is_addition(user.attrs) and user.attrs.maps.dims[1:-1] == (user.attrs.maps.dims[-1][-1:],)

    return all(map(is_biased, _siblings(operand, context)))


_CROWDS = {2: has_third_sibling, 3: has_fourth_sibling, 4: has_too_many_siblings}
_TOTALS = (PRODUCT, over(ROUNDING, {0: PRODUCT}))


@merge_products.forward(
    *(alike(each, count) for total in _TOTALS for each in (total, over(ADDITION, {0: total})) for count in _CROWDS)
)
def merge_siblings(results: Term, _: RuleContext) -> Iterator[Suggestion]:
    count, layer = len(results.args), [results.args[0]]
    while not forms.is_product(layer[-1].attrs):
        layer.append(layer[-1].args[0])
    marks = [_CROWDS[count], *[has_biased_siblings] * (not forms.is_addition(layer[0].attrs))]
    for shared, operand in enumerate(layer[-1].args[:2]):
        yield Suggestion((count, shared, tuple(map(form_of, layer))), unless=tuple((mark, operand) for mark in marks))


RULES = [merge_products]
