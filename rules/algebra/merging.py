"""Merging products that share an operand, such as attention's Q, K and V: a rule with several results."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.builders.creation import full
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import tuple_
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.shapes import concat
from eqsat_tensor.ops.slices import extract_slice, window
from eqsat_tensor.programs.guards import Guard
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import REALS, RuleContext, Statement, Suggestion, alike
from eqsat_tensor.rules.algebra import forms
from eqsat_tensor.rules.algebra.examples import algebraic
from eqsat_tensor.rules.algebra.forms import ADDITION, PRODUCT, ROUNDING, OpForm, form_of, over
from eqsat_tensor.rules.algebra.nests import Indexed, LoopNest, Matched, require
from eqsat_tensor.rules.patterns import tensor

_COUNTS = (2, 3, 4)
_MOST_USERS = 6  # of the shared operand: every choice of two to four of them is merged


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
    guards = tuple(
        Guard(Rebuilder(terms={total.start.term: part(total.start, n)})(total.starts_at_zero.test))
        for n in range(count)
    )
    return Statement(tuple_(left), tuple_(right), over=REALS, guards=guards)


def is_crowded(term: Term, context: RuleContext) -> bool:
    """too many ops use the shared operand"""
    return context.users(term) > _MOST_USERS


_LAYERS = (PRODUCT, over(ROUNDING, {0: PRODUCT}))


@merge_products.forward(
    *(alike(each, count) for first in _LAYERS for each in (first, over(ADDITION, {0: first})) for count in _COUNTS)
)
def merge_siblings(results: Term, _: RuleContext) -> Iterator[Suggestion]:
    layer = [results.args[0]]
    while not forms.is_product(layer[-1].attrs):
        layer.append(layer[-1].args[0])
    for shared, operand in enumerate(layer[-1].args[:2]):
        yield Suggestion((len(results.args), shared, tuple(map(form_of, layer))), unless=((is_crowded, operand),))


RULES = [merge_products]
