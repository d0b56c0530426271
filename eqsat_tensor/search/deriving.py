"""For forms that take several proved steps in a row, which Python applies."""

from __future__ import annotations

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir.term import Term, remake
from eqsat_tensor.programs.rule import Direction, Suggestion
from eqsat_tensor.rules.fusion import pack


class Refused(Exception):
    """A step did not apply, so the form cannot be derived."""


def derive(rewriter: Rewriter, direction: Direction, term: Term, use: Suggestion | None) -> Term:
    if use is None or (result := rewriter.apply(direction, term, use)) is None:
        raise Refused
    return result


def with_operand(op: Term, number: int, operand: Term) -> Term:
    return remake(op, [operand if at == number else arg for at, arg in enumerate(op.args)])


def along_lanes(rewriter: Rewriter, op: Term, number: int) -> Term:
    """A product that reads a copy of one input, with its summed axes in order and then the result's last."""
    maps = op.attrs.maps
    dims, ranks = maps.dims[number], [*maps.dims[-1][:-1], *maps.reductions, *maps.dims[-1][-1:]]
    order = sorted(range(len(dims)), key=lambda axis: ranks.index(dims[axis])) if maps.is_projection(number) else []
    return op if order == sorted(order) else derive(rewriter, pack, op, Suggestion((maps, number, tuple(order))))
