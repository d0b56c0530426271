"""A selection on vectors, such as an argmax, spelled as plain reductions whose lanes can be combined in any order.

The results are those of running the body on one element after another. Both back ends lower a selection so.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import FLOAT_BITS, Shaped
from eqsat_tensor.ops.body import ELEMENT, POSITION, body_of, neutral, position, trace
from eqsat_tensor.ops.control import bundle, if_, unbundle
from eqsat_tensor.ops.leaves import as_condition, empty, index_value, scalar
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.selections import FIRST, LAST, Kept, SelectionBody, selection_of
from eqsat_tensor.ops.slices import extract
from eqsat_tensor.ops.structured import STRUCTURED, Map, Structured, extents, maps_of, projection, structured

_LANE = "i32"  # the type of a lane's number
_SHORTEST = 16  # elements; fewer are quicker one after another


def selected_loop(attrs: Structured, sizes: Sequence[int]) -> int | None:
    """The one long reduction of a selection whose loops have these sizes."""
    maps = attrs.maps
    long = [loop for loop in maps.reductions if sizes[loop] > 1]
    alike = maps.projections and len(set(maps.maps[maps.inputs :])) == 1
    return long[0] if len(long) == 1 and alike and selection_of(attrs.body) else None


def selects_among_lanes(attrs: Structured, sizes: Sequence[int]) -> bool:
    """Whether a CPU's lanes had better run along a selection's reduction than along its results."""
    maps, loop = attrs.maps, selected_loop(attrs, sizes)
    if loop is None or sizes[loop] < _SHORTEST * math.prod(sizes[each] for each in maps.parallel):
        return False
    return any(
        [each for each in dims if each is not None and sizes[each] > 1][-1:] == [loop]
        for dims in maps.dims[: maps.inputs]
    )


def vector_sizes(term: Term) -> list[int] | None:
    """The loops' sizes, if this is a reduction on vectors."""
    if term.op is not STRUCTURED or term.args[-1].kind != "vector" or not term.attrs.maps.reductions:
        return None
    return [size for size in extents(term) if isinstance(size, int)]


def _compare(selection: SelectionBody, order: str, a: Term, b: Term, or_nan: bool = False) -> Term:
    """`order` is `gt`, `ge` or `eq`, where the better key is the greater."""
    a, b = (a, b) if selection.extreme.startswith("max") else (b, a)
    if a.dtype in FLOAT_BITS:
        return arith("cmpf", a, b, option=("u" if or_nan else "o") + order)
    return arith("cmpi", a, b, option=order if order == "eq" else selection.extreme[-2] + order)


def _is_nan(value: Term) -> Term:
    return arith("cmpf", value, value, option="uno")


def _is_zero_or_nan(value: Term) -> Term:
    return arith("cmpf", value, scalar(0, value.dtype), option="ueq")


def _before(a: Term, b: Term) -> Term:
    return arith("cmpi", a, b, option="slt")


def _always(_: Term) -> Term:
    return scalar(True, "i1")


def _anywhere(
    maps: Sequence[Map], operands: Sequence[Term], test: Callable[..., Term], origin: Sequence[Size] | None = None
) -> Cond:
    """Whether a test of the operands' elements holds at any point of the loops."""
    nowhere = structured(maps_of([()]), lambda _: scalar(False, "i1"), [empty(Shaped("vector", (), "i1"))])
    found = structured(maps_of([*maps, ()]), lambda *items: items[-1] | test(*items[:-1]), [*operands, nowhere], origin)
    return as_condition(extract(found, ()))


class Selector:
    """Spells out one op, which must have a `selected_loop`, in the current scope."""

    def __init__(self, term: Term) -> None:
        self.maps, self.body, self.origin = term.attrs
        sizes, selection = vector_sizes(term) or [], selection_of(self.body)
        loop = selected_loop(term.attrs, sizes)
        assert selection is not None and loop is not None
        self.selection, self.loop, self.length = selection, loop, sizes[loop]
        self.inputs, self.starts = term.args[: self.maps.inputs], term.args[self.maps.inputs :]
        self.shape = self.starts[0].shape

    def results(self) -> Term:
        selection = self.selection
        if selection.key.dtype not in FLOAT_BITS:
            return self._among(_always, self._best(_always))
        if not selection.results[selection.leader].takes_nan:
            return self._among(self._is_number, self._best(self._is_number))
        nan_at = self._first(lambda _: _is_nan(selection.key))  # nothing after it counts
        found = unbundle(self._among(_before, self._best(_before, nan_at), nan_at))
        cases = zip(selection.results, found)
        return bundle([self._after_nan(kept, result, nan_at) if kept.takes_nan else result for kept, result in cases])

    def with_shortcuts(self) -> Term:
        """`results`, behind two quick tests. Most parts of a row hold no better element. Few bests are NaN or zero."""
        selection = self.selection
        order = "gt" if all(kept.ties == FIRST for kept in selection.results) else "ge"

        def search() -> Term:
            best = self._best(_always)
            if best.dtype not in FLOAT_BITS:
                return self._among(_always, best)
            is_odd = _anywhere([projection(range(best.ndim))], [best], _is_zero_or_nan)
            return if_(is_odd, self.results, lambda: self._among(_always, best, has_zeros=False))

        def may_win(*items: Term) -> Term:
            return _compare(selection, order, selection.key, items[-1], or_nan=True)

        maps = [*self.maps.maps[: self.maps.inputs], self.maps.maps[-1]]
        may_change = _anywhere(maps, [*self.inputs, self.starts[selection.leader]], may_win, self.origin)
        return if_(may_change, search, lambda: bundle(self.starts))

    def _is_number(self, _: Term) -> Term:
        return ~_is_nan(self.selection.key)

    def _best(self, counts: Callable[..., Term], *given: Term) -> Term:
        return self._reduced(self.selection.extreme, self.selection.key, counts, *given)

    def _among(self, counts: Callable[..., Term], best: Term, *given: Term, has_zeros: bool = True) -> Term:
        """The results over the lanes where `counts(lane, *given)` holds. None is NaN, and `best` is their best key.

        Equal keys have the same bits, unless they are float zeros.
        """
        selection = self.selection

        def is_tied(lane: Term, top: Term, *others: Term) -> Term:
            return counts(lane, *others) & _compare(selection, "eq", selection.key, top)

        has_zeros, results = has_zeros and best.dtype in FLOAT_BITS, []
        for kept, start in zip(selection.results, self.starts):
            if kept.value is selection.key and (kept.ties == selection.extreme or not has_zeros):
                lane, found = None, best
            elif kept.ties in (FIRST, LAST):
                lane = (self._first if kept.ties == FIRST else self._last)(is_tied, best, *given)
                found = self._at(kept.value, lane)
            else:
                lane, found = None, self._reduced(kept.ties, kept.value, is_tied, best, *given)
            results.append(self._merged(kept, start, found, best, lane if kept.ties == LAST else None))
        return bundle(results)

    def _merged(self, kept: Kept, start: Term, found: Term, best: Term, last: Term | None) -> Term:
        """What was found among the lanes, where it beats or equals what the op starts from."""

        def merge(old: Term, new: Term, key: Term, old_key: Term, *lane: Term) -> Term:
            is_tie, tied = _compare(self.selection, "eq", key, old_key), old
            if lane:
                tied = arith("select", arith("andi", is_tie, _before(scalar(-1, _LANE), lane[0])), new, old)
            elif kept.ties not in (FIRST, LAST):
                tied = arith("select", is_tie, arith(kept.ties, old, new), old)
            return arith("select", _compare(self.selection, "gt", key, old_key), new, tied)

        lanes = [] if last is None else [last]
        return self._each(merge, start, found, best, self.starts[self.selection.leader], *lanes)

    def _after_nan(self, kept: Kept, result: Term, nan_at: Term) -> Term:
        def choose(old: Term, new: Term, lane: Term, old_key: Term) -> Term:
            taken = arith("select", _before(lane, scalar(self.length, _LANE)), new, old)
            return arith("select", _is_nan(old_key), old, taken)

        is_key = kept.value is self.selection.key
        found = self._full(scalar(math.nan, result.dtype)) if is_key else self._at(kept.value, nan_at)
        return self._each(choose, result, found, nan_at, self.starts[self.selection.leader])

    def _first(self, test: Callable[..., Term], *given: Term) -> Term:
        """The first lane that passes a test, or else the number of lanes."""
        return self._reduced("minsi", None, test, *given, otherwise=self.length)

    def _last(self, test: Callable[..., Term], *given: Term) -> Term:
        return self._reduced("maxsi", None, test, *given, otherwise=-1)

    def _at(self, value: Term, lane: Term) -> Term:
        """One of the body's values at one lane for each result."""
        leaves = [step for step in walk([value]) if step.op in (ELEMENT, POSITION)]
        if leaves == [position(self.loop)]:
            formula = body_of(self.body.dtypes, [value])

            def direct(at: Term, origin: Term) -> Term:
                return formula([], [arith("addi", origin, convert(at, "index"))] * self.maps.rank)[0]

            return self._each(direct, lane, index_value(self.origin[self.loop]))
        dtype = value.dtype
        with inside(ROOT):
            bits = arith("bitcast", value, option=f"i{FLOAT_BITS[dtype]}") if dtype in FLOAT_BITS else value
        found = self._reduced("addi", bits, lambda own, wanted: arith("cmpi", own, wanted, option="eq"), lane)
        return found if bits is value else self._each(lambda item: arith("bitcast", item, option=dtype), found)

    def _reduced(
        self, combiner: str, value: Term | None, test: Callable[..., Term], *given: Term, otherwise: int | None = None
    ) -> Term:
        """Combines a value of the body, or else the lane's number, over the lanes where `test(lane, *given)` holds."""
        dtype, count = _LANE if value is None else value.dtype, self.maps.inputs
        filler = neutral(combiner, dtype) if otherwise is None else scalar(otherwise, dtype)
        numbers = empty(Shaped("vector", (self.length,), _LANE))
        lanes = structured(maps_of([projection([0])]), lambda _: convert(position(0), _LANE), [numbers])

        def step(*items: Term) -> Term:
            lane, *others, total = items[count:]
            return arith(
                combiner, total, arith("select", test(lane, *others), lane if value is None else value, filler)
            )

        maps = [*self.maps.maps[:count], projection([self.loop]), *[self.maps.maps[-1]] * (len(given) + 1)]
        return structured(maps_of(maps), step, [*self.inputs, lanes, *given, self._full(filler)], self.origin)

    def _each(self, function: Callable[..., Term], *operands: Term) -> Term:
        """Elementwise, on scalars and on vectors of the results' shape."""
        same = projection(range(len(self.shape)))
        dtype = trace([operand.dtype for operand in operands], function).results[0].dtype
        maps = maps_of([*(() if operand.kind == "scalar" else same for operand in operands), same])
        room = empty(Shaped("vector", self.shape, dtype))
        return structured(maps, lambda *items: function(*items[:-1]), [*operands, room])

    def _full(self, constant: Term) -> Term:
        return self._each(lambda: constant)
