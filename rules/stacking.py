"""A loop that takes one row at a time, and drops that axis, becomes one more loop of the ops in its body."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import Shaped
from eqsat_tensor.ops.body import Body
from eqsat_tensor.ops.control import LOOP, Loop, carried_by, loop
from eqsat_tensor.ops.holes import any_body
from eqsat_tensor.ops.leaves import EMPTY, empty
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT_SLICE, Window, extract_slice, insert_slice
from eqsat_tensor.ops.structured import STRUCTURED, Maps, maps_of, projection, structured
from eqsat_tensor.programs.rule import Lemma, Params, RuleContext, Statement, Suggestion, pattern, schema
from eqsat_tensor.rules.patterns import any_window, scalar, sizes, spelled, tensor
from eqsat_tensor.rules.tiles import NotATile
from eqsat_tensor.rules.windows import defined, is_dense

_MOST_PARTS = 24


class StackedPart(NamedTuple):
    """`kind` is op, empty, whole, scalar or slice; or `target`, a slice of what is carried, or `carried`, all of it.

    A slice drops the axes `dropped`, of which `row` moves with the loop. `place` is where the stacked value has its
    new axis, or None if it gets none.
    """

    kind: str
    dtype: str
    rank: int
    place: int | None = None
    dropped: tuple[int, ...] = ()
    row: int | None = None
    operands: tuple[int, ...] = ()
    maps: Any = None


def _window(name: str, part: StackedPart, offset: Size, count: Size | None) -> Window:
    """One row or, given their `count`, all."""
    where = any_window(name, part.rank + len(part.dropped), part.dropped, strided=False)
    if part.row is None:
        return where
    offsets = tuple(at + offset * (axis == part.row) for axis, at in enumerate(where.offsets))
    if count is None:
        return where._replace(offsets=offsets)
    lengths = tuple(count if axis == part.row else size for axis, size in enumerate(where.sizes))
    return Window(offsets, lengths, where.strides, tuple(axis for axis in part.dropped if axis != part.row))


def _with_axis(items: Sequence[Any], place: int | None, new: Any) -> tuple[Any, ...]:
    return tuple(items) if place is None else (*items[:place], new, *items[place:])


def _stacked_maps(maps: Maps, places: Sequence[int | None]) -> Maps:
    first, *shifted = projection(range(maps.rank + 1))
    moved = ([ix.at_point(result, shifted) for result in results] for results in maps.maps)
    return maps_of([_with_axis(results, place, first) for results, place in zip(moved, places)])


def _body(number: int, parts: Sequence[StackedPart]) -> Body:
    return any_body(f"f{number}", [parts[n].dtype for n in parts[number].operands], 1, 0)


def _update(parts: Sequence[StackedPart], out: StackedPart, state: Term, offset: Size, count: Size | None) -> Term:
    terms: list[Term] = []
    for number, part in enumerate(parts):
        name, places = f"p{number}", [parts[n].place for n in part.operands]
        if part.kind == "op":
            stacks = count is not None and any(place is not None for place in places)
            maps = _stacked_maps(part.maps, places) if stacks else part.maps
            term = structured(maps, _body(number, parts), [terms[n] for n in part.operands])
        elif part.kind == "slice":
            source = tensor(name, sizes(f"{name}_n", part.rank + len(part.dropped)), part.dtype)
            term = extract_slice(source, _window(name, part, offset, count))
        elif part.kind == "empty":
            lengths = _with_axis(sizes(f"{name}_n", part.rank, None), None if count is None else part.place, count)
            term = empty(Shaped("tensor", lengths, part.dtype))
        elif part.kind in ("target", "carried"):
            term = state if part.kind == "carried" else extract_slice(state, _window("out", out, offset, count))
        elif part.kind == "scalar":
            term = scalar(name, part.dtype)
        else:
            term = tensor(name, sizes(f"{name}_n", part.rank), part.dtype)
        terms.append(term)
    return terms[-1] if out.kind == "carried" else insert_slice(terms[-1], state, _window("out", out, offset, count))


def _rows_times_a_matrix() -> list[Params]:
    row, out = (StackedPart(kind, "?T0", 1, 0, (0,), 0) for kind in ("slice", "target"))
    op = StackedPart("op", "?T0", 1, 0, operands=(0, 1, 2), maps=spelled("b,ba->a"))
    return [((row, StackedPart("whole", "?T0", 2), out, op), out, kind) for kind in ("for", "forall")]


@schema("stack-rows", _rows_times_a_matrix)
def stack_rows(parts: tuple[StackedPart, ...], out: StackedPart, kind: str) -> Statement:
    """A loop over rows is a new outermost loop of its ops: a reduction if the result stays put, and else parallel."""
    start, stop = ix.symbol("start", None), ix.symbol("stop", None)
    initial = tensor("initial", sizes("n", out.rank + len(out.dropped)), out.dtype)
    rows = loop([Range(start, stop)], initial, lambda at, state: _update(parts, out, state, at - start, None), kind)
    whole = _update(parts, out, initial, 0, stop - start)
    safe = tuple(Lemma(_body(number, parts).results[0]) for number, part in enumerate(parts) if part.kind == "op")
    return Statement(rows, whole, (start < stop) | defined(*walk([whole])), safe)


class _Reading:
    def __init__(self, term: Term[Loop]) -> None:
        self.scope, self.state, body = term.attrs.scope, carried_by(term), term.args[1]
        self.parts: list[StackedPart] = []
        self._numbers: dict[tuple[Term, int | None], int] = {}
        self._dtypes: dict[str, str] = {}
        self._visits = 0
        if body.op is INSERT_SLICE and body.args[1] is self.state:
            self.out, root = self._sliced("target", body), body.args[0]
        else:
            self.out, root = StackedPart("carried", self._dtype(body), body.ndim), body
        self._number(root, self.out.place)
        uses = [n for part in self.parts for n in part.operands if self.parts[n].kind == self.out.kind]
        accumulates = uses == list(self.parts[-1].operands[-1:])
        if self.parts[-1].place != self.out.place or (self.out.place is None and not accumulates):
            raise NotATile
        if all(part.row is None for part in self.parts):
            raise NotATile

    def _dtype(self, term: Term) -> str:
        return self._dtypes.setdefault(term.dtype, f"?T{len(self._dtypes)}")

    def _sliced(self, kind: str, term: Term) -> StackedPart:
        where, variable = term.attrs, self.scope.variables[0].atom
        rows = [axis for axis, at in enumerate(where.offsets) if variable in ix.leaves(at)]
        if len(rows) > 1 or not set(rows) <= set(where.dropped) or not is_dense(where):
            raise NotATile
        place = sum(axis < rows[0] for axis in where.kept) if rows else None
        return StackedPart(kind, self._dtype(term), len(where.kept), place, where.dropped, rows[0] if rows else None)

    def _number(self, term: Term, place: int | None) -> int:
        """`place` is where a value that is made anew, such as a fill, is to get its new axis."""
        self._visits += 1
        if self._visits > _MOST_PARTS:
            raise NotATile
        if (term, place) not in self._numbers:
            part = self._part(term, place)
            self._numbers[term, place] = len(self.parts)
            self.parts.append(part)
        return self._numbers[term, place]

    def _part(self, term: Term, place: int | None) -> StackedPart:
        dtype, fixed = self._dtype(term), not term.scope.within(self.scope)
        if term is self.state and self.out.kind == "carried":
            return self.out
        if term.op is EXTRACT_SLICE and term.args[0] is self.state and self.out.kind == "target":
            return self.out
        if term.op is EMPTY and term.kind == "tensor":
            return StackedPart("empty", dtype, term.ndim, place)
        if fixed:
            return StackedPart("scalar" if term.kind == "scalar" else "whole", dtype, term.ndim)
        if term.op is EXTRACT_SLICE and not term.args[0].scope.within(self.scope):
            return self._sliced("slice", term)
        if term.op is not STRUCTURED or term.attrs.body.positions or term.attrs.body.can_fault:
            raise NotATile
        inputs = [self._number(arg, 0) for arg in term.args[:-1]]
        output = self._number(term.args[-1], place)
        if place is not None and self.parts[output].place is None:
            raise NotATile
        operands = (*inputs, output)
        return StackedPart("op", dtype, term.ndim, self.parts[output].place, operands=operands, maps=term.attrs.maps)


@stack_rows.forward(pattern(LOOP, {1: STRUCTURED}), pattern(LOOP, {1: pattern(INSERT_SLICE, {0: STRUCTURED})}))
def stack_loop(term: Term[Loop], _: RuleContext) -> Iterator[Suggestion]:
    scope = term.attrs.scope
    if len(scope.ranges) == 1 and scope.ranges[0].step == 1 and term.kind == "tensor" and not term.notes:
        with contextlib.suppress(NotATile):
            reading = _Reading(term)
            yield Suggestion((tuple(reading.parts), reading.out, scope.kind))


RULES = [stack_rows]
