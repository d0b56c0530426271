"""Folding slices into each other and into transfers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from eqsat_tensor.ir.rule import Statement, Use, schema, shape
from eqsat_tensor.ir.slices import EXTRACT_SLICE, Window, extract_slice, window
from eqsat_tensor.ir.term import Term
from eqsat_tensor.rules.patterns import RANKS, any_window, sizes, subsets, tensor


def compose(outer: Window, inner: Window) -> Window:
    """The window that `inner`, taken of the slice `outer`, is of the whole."""
    offsets, lengths, strides = list(outer.offsets), list(outer.sizes), list(outer.strides)
    for axis, at, size, stride in zip(outer.kept, *inner[:3]):
        offsets[axis], lengths[axis], strides[axis] = offsets[axis] + at * strides[axis], size, strides[axis] * stride
    return window(offsets, lengths, strides, [*outer.dropped, *(outer.kept[axis] for axis in inner.dropped)])


def _two_windows() -> Iterator[tuple[Any, ...]]:
    for rank in RANKS:
        for first in subsets(range(rank)):
            yield from ((rank, first, second) for second in subsets(range(rank - len(first))) if len(first) < rank)


@schema("slice-of-slice", _two_windows, vectors=True)
def slice_of_slice(rank: int, first: tuple[int, ...], second: tuple[int, ...]) -> Statement:
    """Two slices in a row are one."""
    x, outer, inner = (
        tensor("x", sizes("n", rank)),
        any_window("a", rank, first),
        any_window("b", rank - len(first), second),
    )
    return Statement(extract_slice(extract_slice(x, outer), inner), extract_slice(x, compose(outer, inner)))


@slice_of_slice.forward(shape(EXTRACT_SLICE, {0: EXTRACT_SLICE}))
def fold_slices(term: Term, _: Any) -> Iterator[Use]:
    first = term.args[0].attrs
    yield Use((len(first.sizes), first.dropped, term.attrs.dropped))


RULES = [slice_of_slice]
