"""Patterns for a sweep, and for its parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.slices import extract_slice
from eqsat_tensor.ops.structured import Maps, maps_of
from eqsat_tensor.ops.sweeps import (
    Sum,
    Sweep,
    sweep,
)
from eqsat_tensor.programs.rule import REALS, Statement
from eqsat_tensor.programs.tiles import Span, part_of
from eqsat_tensor.rules.patterns import tensor


def any_sweep(attrs: Sweep, kind: str = "tensor", lengths: Mapping[int, Size] | None = None) -> Term:
    """A pattern for every sweep with these attributes. Its operand `n` is `xn_`, and axis `a` of `x` has size `da_`."""
    own = [(lengths or {}).get(axis, ix.symbol(f"d{axis}_")) for axis in range(attrs.rank)]

    def operand(number: int, at: int) -> tuple[list[Size], str]:
        each = attrs.sums[number]
        loops = zip(each.axes(at), each.maps.dims[at])
        return [ix.symbol(f"w{number}.{loop}_") if a is None else own[a] for a, loop in loops], each.body.dtypes[at]

    rows = [own[axis] for axis in attrs.rows]
    types = [(own, attrs.statistic.dtypes[0])]
    types += [operand(number, at) for number, each in enumerate(attrs.sums) for at in range(1, each.maps.inputs)]
    types += [(rows, dtype) for dtype in (attrs.statistic.dtypes[1], attrs.working)[: attrs.tallies]]
    types += [operand(number, -1) for number, each in enumerate(attrs.sums) for _ in range(each.totals)]
    return sweep(attrs, [tensor(f"x{number}_", *each, kind) for number, each in enumerate(types)])


def sliced(term: Term[Sweep], axis: int, span: Span) -> list[Term]:
    """A sweep's operands, cut along an axis of `x`."""
    return [
        extract_slice(operand, part_of(operand, [axes.index(axis)], [span])) if axis in axes else operand
        for operand, axes in zip(term.args, term.attrs.axes)
    ]


def continued(term: Term[Sweep], span: Span, state: Sequence[Term]) -> Term:
    """The sweep of a part of its axis, from another state."""
    return sweep(term.attrs, [*sliced(term, term.attrs.axis, span)[: term.attrs.inputs], *state])


def over_masks(term: Term[Sweep], lhs: Term, rhs: Term, when: ix.Cond = True) -> Statement:
    """Under a maximum, `x` and the maximum so far may be -inf."""
    attrs = term.attrs
    is_maskable = attrs.combiner == "maximumf" and all(each.exponential for each in attrs.sums)
    masked = (term.args[0], term.args[attrs.inputs]) * is_maskable
    return Statement(lhs, rhs, when, over=REALS, masked=masked)


def _last(results: Sequence[ix.Size], loop: int) -> list[ix.Size]:
    return sorted(results, key=lambda result: ix.dim_of(result) == loop)


def turned_maps(maps: Maps, loop: int, operands: Sequence[int]) -> tuple[Maps, list[int]]:
    """Maps in which a loop is the last axis of the result and of some inputs; and each loop's new number, which
    follows the result's axes."""
    results = [_last(each, loop) if n in operands or n >= maps.inputs else each for n, each in enumerate(maps.maps)]
    order = [*map(ix.dim_of, results[-1]), *maps.reductions]
    numbers = [order.index(each) for each in range(maps.rank)]
    return maps_of([[ix.at_point(each, map(ix.dim, numbers)) for each in own] for own in results]), numbers


def _turned_sum(own: Sum, axis: int) -> Sum:
    loop = own.maps.dims[0][axis]
    assert loop is not None
    return own._replace(maps=turned_maps(own.maps, loop, [0])[0])


def turned(attrs: Sweep) -> Sweep:
    """With the last axis of rows as the last axis of `x` and of the totals."""
    row = attrs.rows[-1]
    return attrs._replace(axis=attrs.axis - (attrs.axis > row), sums=tuple(_turned_sum(own, row) for own in attrs.sums))
