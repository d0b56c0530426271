"""Keeps overlapping slices of a float sum in agreement.

A slice may move into its producer, which then computes only that part. Two slices that overlap would compute what they
share twice, and two schedules of a sum round differently. So they are made slices of one copy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from eqsat_tensor.egraph.rewriter import Rewriter
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term, users_in, walk
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.ops.shapes import product
from eqsat_tensor.ops.slices import EXTRACT_SLICE, Window, window
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.rules import overlaps

Ranges: TypeAlias = tuple[range, ...]
# Slices that add up to this many times their source, as `y[1:]` and `y[:-1]` do, are too dear to compute apart.
_TOO_DEAR = 1.5


def share_overlaps(root: Term, rewriter: Rewriter) -> Term:
    """For each value that depends on a float sum, and is used only through slices at constant places."""
    users, boxes, summed = users_in(root), dict[Term, Window](), set[Term]()
    for term in walk([root]):
        if _is_float_sum(term) or not summed.isdisjoint(term.args):
            summed.add(term)
            slices = users[term]
            if term.kind == "tensor" and all(map(_is_static_slice, slices)) and not _too_dear(term, slices):
                boxes.update(_overlapping(slices))
    return _ThroughCopies(rewriter, boxes)(root) if boxes else root


class _ThroughCopies(Rebuilder):
    def __init__(self, rewriter: Rewriter, boxes: dict[Term, Window]) -> None:
        super().__init__()
        self.rewriter, self.boxes = rewriter, boxes

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if old not in self.boxes:
            return term
        copied = self.rewriter.apply(overlaps.through_copy, term, overlaps.copy_suggestion(term, self.boxes[old]))
        return term if copied is None else copied


def _is_float_sum(term: Term) -> bool:
    combiners = term.attrs.body.combiners if term.op is STRUCTURED and term.attrs.maps.reductions else None
    return any(name in ("addf", "mulf") for name, _ in combiners or ())


def _is_static_slice(term: Term) -> bool:
    return term.op is EXTRACT_SLICE and all(map(is_static, term.attrs[:3])) and 0 not in term.attrs.sizes


def _too_dear(source: Term, slices: list[Term]) -> bool:
    taken = sum(math.prod(each.attrs.sizes) for each in slices)
    return bool(taken >= _TOO_DEAR * ix.bounds(product(source.shape))[1])


def _overlapping(slices: list[Term]) -> Iterator[tuple[Term, Window]]:
    """Each slice that overlaps another, with the box around all that are so connected."""
    groups: dict[Ranges, list[Term]] = {}
    for term in slices:
        box, members = _box(term.attrs), [term]
        while (other := next((each for each in groups if _meet(box, each)), None)) is not None:
            box = tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(box, other))
            members += groups.pop(other)
        groups[box] = members
    for box, members in groups.items():
        if any(_share_elements(a.attrs, b.attrs) for a, b in itertools.combinations(members, 2)):
            yield from ((term, window([span.start for span in box], [len(span) for span in box])) for term in members)


def _box(where: Any) -> Ranges:
    return tuple(range(at, at + (size - 1) * stride + 1) for at, size, stride in zip(*where[:3]))


def _share_elements(a: Any, b: Any) -> bool:
    """Boxes may meet where their slices do not, as those of `y[::2]` and `y[1::2]` do."""
    spans = zip(_box(a), a.strides, _box(b), b.strides)
    return all(any(at in y[::t] for at in x[::s]) for x, s, y, t in spans)


def _meet(a: Ranges, b: Ranges) -> bool:
    return all(x.start < y.stop and y.start < x.stop for x, y in zip(a, b))
