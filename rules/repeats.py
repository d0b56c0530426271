"""An axis whose items are each repeated, as grouped keys are for the heads that share them."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.leaves import empty
from eqsat_tensor.ops.shapes import COLLAPSE, collapse
from eqsat_tensor.ops.slices import extract_slice
from eqsat_tensor.ops.structured import STRUCTURED, Maps, maps_of, projection, structured
from eqsat_tensor.programs.rule import Direction, Params, RuleContext, Statement, Suggestion, pattern, schema
from eqsat_tensor.programs.tiles import Span, part_of
from eqsat_tensor.rules.fusion import is_copy
from eqsat_tensor.rules.patterns import sizes, spelled, tensor


def _copy(maps: Maps, source: Term, target: Term) -> Term:
    return structured(maps, lambda item, _: item, [source, target])


def _repeating(maps: Maps, axis: int, times: int) -> Maps:
    """A broadcast's maps, once the axis that it adds after `axis` is merged into that one."""
    loops = [ix.dim(loop) // times if loop == axis else ix.dim(loop - (loop > axis)) for loop in range(maps.rank)]
    return maps_of([[ix.at_point(result, loops) for result in maps.maps[0]], projection(range(maps.rank - 1))])


def _broadcasts() -> list[Params]:
    return [(spelled("acd->abcd"), 0, 2), (spelled("abde->abcde"), 1, 4)]


@schema("merge-repeats", _broadcasts)
def merge_repeats(maps: Maps, axis: int, times: int) -> Statement:
    """A broadcast along a new axis, which is then merged into the one before it, is one copy that repeats items."""
    shape = tuple(times if loop == axis + 1 else size for loop, size in enumerate(sizes("n", maps.rank)))
    source = tensor("x", [ix.at_point(result, shape) for result in maps.maps[0]])
    groups = [[loop + (loop > axis), *[loop + 1] * (loop == axis)] for loop in range(maps.rank - 1)]
    merged = collapse(_copy(maps, source, tensor("target", shape)), groups)
    return Statement(merged, _copy(_repeating(maps, axis, times), source, empty(merged.type)))


def _repeated_items(term: Term, _: RuleContext) -> Iterator[Suggestion]:
    """Only for an axis of a batch, which the schedules take one item at a time."""
    copy, merged = term.args[0], [group for group in term.attrs.groups if len(group) > 1]
    maps = copy.attrs.maps
    if term.kind == "tensor" and is_copy(copy) and maps.projections and maps.dims[1] == maps.parallel:
        for axis, added in (group for group in merged if len(merged) == 1 and len(group) == 2):
            is_repeat = axis in maps.dims[0] and added not in maps.dims[0] and axis < term.ndim - 2
            if (
                is_repeat
                and isinstance(term.shape[axis], int)
                and isinstance(times := copy.shape[added], int)
                and times > 1
            ):
                yield Suggestion((maps, axis, times))


merge_repeats.step()
# Run before a search, since the repeats cost the same until a loop takes them one at a time.
repeat_items = Direction(merge_repeats, False, (pattern(COLLAPSE, {0: STRUCTURED}),), _repeated_items)


def repeated_axis(maps: Maps) -> tuple[int, int, int] | None:
    """For the maps of a copy that repeats: the loop, the source's axis along it, and how often each item is taken."""
    found = [
        (at, result.atom)
        for at, result in enumerate(maps.maps[0])
        if isinstance(result, ix.Index) and maps.dims[0][at] is None
    ]
    if len(maps.maps) != 2 or len(found) != 1 or found[0][1] is None or found[0][1].kind != "floordiv":
        return None
    loop, times = ix.dim_of(found[0][1].parts[0]), found[0][1].parts[1]
    return None if loop is None or loop in maps.dims[0] or maps.dims[1] != maps.parallel else (loop, found[0][0], times)


def one_item(maps: Maps) -> Maps:
    loop, at, _ = repeated_axis(maps) or (0, -1, 0)
    return maps_of([[ix.dim(loop) if axis == at else result for axis, result in enumerate(maps.maps[0])], maps.maps[1]])


@schema("slice-of-repeats", lambda: [(_repeating(*params),) for params in _broadcasts()])  # type: ignore[arg-type]
def slice_of_repeats(maps: Maps) -> Statement:
    """One item of a repeated axis is a copy of one item of the source."""
    loop, axis, times = repeated_axis(maps) or (0, 0, 1)
    shape, at = sizes("n", maps.rank), ix.symbol("at")
    source = tensor("x", [ix.symbol("items") if each is None else shape[each] for each in maps.dims[0]])
    whole = _copy(maps, source, tensor("target", shape))
    part = extract_slice(whole, part_of(whole, [loop], [Span(at, 1)]))
    item = extract_slice(source, part_of(source, [axis], [Span(at // times, 1)]))
    taken = _copy(one_item(maps), item, extract_slice(whole.args[1], part.attrs))
    return Statement(part, taken, shape[loop] <= source.shape[axis] * times)


push_slice = slice_of_repeats.step()

RULES = [merge_repeats, slice_of_repeats]
