"""Slices that overlap read one copy of what they share, which no rule computes twice."""

from __future__ import annotations

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.leaves import scalar as number
from eqsat_tensor.ops.slices import Window, extract_slice, pad
from eqsat_tensor.programs.rule import Statement, Suggestion, schema
from eqsat_tensor.rules.patterns import RANKS, any_window, scalar, sizes, tensor


@schema("slice-of-copy", lambda: [(rank, ()) for rank in RANKS] + [(2, (0,)), (2, (1,))])
def slice_of_copy(rank: int, dropped: tuple[int, ...]) -> Statement:
    """A slice is taken from a real copy of a box around it. No slice moves through that copy into its producer."""
    x, part = tensor("x", sizes("n", rank)), any_window("part", rank, dropped)
    box = any_window("box", rank, strided=False)
    copy = pad(extract_slice(x, box), [0] * rank, [0] * rank, scalar("filler"), nofold=True)
    moved = part._replace(offsets=tuple(at - start for at, start in zip(part.offsets, box.offsets)))
    nested = (
        (start >= 0) & (start <= at) & (size >= 1) & (at + (size - 1) * stride < start + room) & (start + room <= whole)
        for at, size, stride, start, room, whole in zip(*part[:3], box.offsets, box.sizes, x.shape)
    )
    return Statement(extract_slice(x, part), extract_slice(copy, moved), ix.all_of(nested))


def copy_suggestion(term: Term[Window], box: Window) -> Suggestion:
    given = {f"box_at{axis}": at for axis, at in enumerate(box.offsets)}
    given |= {f"box_size{axis}": size for axis, size in enumerate(box.sizes)}
    return Suggestion((len(box.sizes), term.attrs.dropped), {**given, "filler": number(0, term.dtype)})


through_copy = slice_of_copy.step()


RULES = [slice_of_copy]
