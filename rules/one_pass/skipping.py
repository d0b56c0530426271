"""Skipping the elements of a sweep that a mask of positions rules out."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.body import Body, position, trace
from eqsat_tensor.ops.leaves import empty, scalar
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.ops.structured import structured
from eqsat_tensor.ops.sweeps import Sweep, sweep, swept_length
from eqsat_tensor.programs.rule import Params, Statement, schema
from eqsat_tensor.programs.tiles import clamped
from eqsat_tensor.rules.one_pass.examples import common_sweeps, example_sweeps
from eqsat_tensor.rules.one_pass.patterns import any_sweep, over_masks, sliced
from eqsat_tensor.rules.patterns import pointwise, sizes


class Band(NamedTuple):
    """The elements whose position along `axis` is from `first` to `last`. Each bound is linear in the positions along
    the other axes, as `ix.dim`s, or is None."""

    axis: int
    first: Size | None
    last: Size | None

    def body(self, dtype: str) -> Body:
        """Keeps an element within the band, and gives -inf outside it."""

        def kept(item: Term, _: Term) -> Term:
            bounds = zip((self.first, self.last), ("sge", "sle"))
            tests = [
                arith("cmpi", position(self.axis), _scalar(at), option=way) for at, way in bounds if at is not None
            ]
            return arith(
                "select", functools.reduce(lambda a, b: arith("andi", a, b), tests), item, scalar(-math.inf, dtype)
            )

        return trace([dtype, dtype], kept)

    def reach(self, origin: Sequence[Size], shape: Sequence[Size]) -> tuple[Size, Size]:
        """Where along the axis the band starts and stops, in a tensor. Either place may lie outside the tensor."""

        def extreme(bound: Size, sign: int) -> Size:
            rising = {atom.parts[0] for atom, factor in ix.parts_of(bound) if factor * sign > 0}
            corner = (at + (size - 1) * (axis in rising) for axis, (at, size) in enumerate(zip(origin, shape)))
            return ix.at_point(bound, corner) - origin[self.axis]

        start = 0 if self.first is None else extreme(self.first, -1)
        return start, shape[self.axis] if self.last is None else extreme(self.last, 1) + 1


def _scalar(bound: Size) -> Term:
    parts = [
        position(atom.parts[0]) if factor == 1 else position(atom.parts[0]) * factor
        for atom, factor in ix.parts_of(bound)
    ]
    constant = [scalar(ix.constant_of(bound), "index")] * bool(ix.constant_of(bound) or not parts)
    return functools.reduce(operator.add, [*parts, *constant])


def banded(x: Term, band: Band, origin: Sequence[Size]) -> Term:
    return structured(pointwise(x.ndim, 1), band.body(x.dtype), [x, empty(x.type)], origin)


def _bands() -> Iterator[Params]:
    for attrs in example_sweeps()[:1]:
        row = ix.dim(0)
        yield from ((attrs, Band(1, *bounds)) for bounds in ((None, row), (row - 127, row), (None, -1)))
    for attrs in common_sweeps():
        yield attrs, Band(attrs.axis, None, ix.dim(attrs.rows[-1]))


@schema("skip-masked", _bands, vectors=True, needs_reals=True)
def skip_masked(attrs: Sweep, band: Band) -> Statement:
    """Where a band of positions masks `x` with -inf, a sweep of exponentials need not go beyond the band. A weight
    that is not finite would have made a NaN there, and now does not."""
    term, origin = any_sweep(attrs), sizes("o", attrs.rank, None)
    span = clamped(*band.reach(origin, term.args[0].shape), swept_length(term))
    x, *others = sliced(term, attrs.axis, span)
    shifted = [at + span.start * (axis == attrs.axis) for axis, at in enumerate(origin)]
    whole = sweep(attrs, [banded(term.args[0], band, origin), *term.args[1:]])
    return over_masks(term, whole, sweep(attrs, [banded(x, band, shifted), *others]))


skip = skip_masked.step()

RULES = [skip_masked]
