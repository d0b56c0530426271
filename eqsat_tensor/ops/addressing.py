"""How a lookup's indices move as its op's loops run. That tells a whole row from scattered elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Size
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.body import ELEMENT, POSITION
from eqsat_tensor.ops.leaves import CONSTANT, INPUT
from eqsat_tensor.ops.lookups import LENIENT, TABLE, WRAPPED
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured, extents, maps_of, projection, reach

_LINEAR = {"addi": operator.add, "subi": operator.sub}


def _pace(maps: Maps, index: Term, loop: int) -> int | None:
    paces: dict[Term, int | None] = {}
    for step in walk([index]):
        below = [paces[arg] for arg in step.args]
        if step.op is POSITION:
            paces[step] = int(step.attrs.loop == loop)
        elif step.op is ELEMENT:
            paces[step] = None if loop in maps.loops_of(step.attrs.operand) else 0
        elif step.op is ARITH and step.attrs.name in _LINEAR and None not in below:
            paces[step] = _LINEAR[step.attrs.name](*below)
        else:
            paces[step] = 0 if all(pace == 0 for pace in below) else None
    return paces[index]


def paces(maps: Maps, lookup: Term, loop: int | None) -> list[int | None]:
    """How much each index grows with one step of a loop; None where that depends on data."""
    found = [0 if loop is None else _pace(maps, index, loop) for index in lookup.args[1:]]
    return [None if pace and mode == WRAPPED else pace for pace, mode in zip(found, lookup.attrs.modes)]


def reads_row(moves: Sequence[int | None]) -> bool:
    """Whether these paces step along one axis of the table, element by element."""
    return [pace for pace in moves if pace != 0] == [1]


def row_loop(maps: Maps, lookup: Term) -> int | None:
    """The loop along which a lookup reads adjacent elements, if there is one."""
    moves = ((loop, paces(maps, lookup, loop)) for loop in range(maps.rank))
    return next((loop for loop, each in moves if reads_row(each) and each[-1] == 1), None)


def varying_loops(maps: Maps, lookup: Term) -> list[int]:
    return [loop for loop in range(maps.rank) if any(pace != 0 for pace in paces(maps, lookup, loop))]


def access_maps(op: Structured) -> Maps:
    """For choosing a schedule, the maps as if the rows that are looked up were an operand in their table's place.

    The indices of those rows are few beside them, and count as scalars.
    """
    maps, rows = op.maps, {}
    for lookup in op.body.lookups:
        if (row := row_loop(maps, lookup)) is not None:
            rows[lookup.args[0].attrs.operand] = [*(loop for loop in varying_loops(maps, lookup) if loop != row), row]
    if not rows:
        return maps
    listed = [projection(rows[number]) if number in rows else results for number, results in enumerate(maps.maps)]
    for number in op.body.indexing_operands - rows.keys():
        if number < maps.inputs and any(maps.loops_of(number) < set(loops) for loops in rows.values()):
            listed[number] = ()
    return maps_of(listed, maps.outputs)


def index_limits(roots: Iterable[Term], length: Callable[[Size], int]) -> dict[Term, int]:
    """For making up arguments: each input that indices are computed from, with the shortest axis that they index."""
    limits: dict[Term, int] = {}
    for op in (term for term in walk(roots) if term.op is STRUCTURED):
        for lookup in op.attrs.body.lookups:
            source = op.args[lookup.args[0].attrs.operand]
            shape = source.args[0].shape if source.op is TABLE else ()
            for index, mode, size in zip(lookup.args[1:], lookup.attrs.modes, shape):
                operands = [op.args[step.attrs.operand] for step in walk([index]) if step.op is ELEMENT]
                for term in walk(operands) if mode != LENIENT else ():
                    if term.op is INPUT:
                        limits[term] = min(length(size), limits.get(term, length(size)))
    return limits


def _linear_form(index: Term) -> Size | None:
    """An index as an expression over `ix.dim`, if it is a sum of positions and constants."""
    forms: dict[Term, Size] = {}
    for step in walk([index]):
        if step.op is POSITION:
            forms[step] = ix.dim(step.attrs.loop)
        elif step.op is CONSTANT and step.dtype == "index":
            forms[step] = int(step.attrs.value.array)
        elif step.op is ARITH and step.attrs.name in _LINEAR:
            forms[step] = _LINEAR[step.attrs.name](*(forms[arg] for arg in step.args))
        else:
            return None
    return forms[index]


def stays_inside(index: Term, size: Size, origin: Sequence[Size], lengths: Sequence[Size]) -> Cond:
    """A condition on sizes under which an index is in range at every point of the loops."""
    form = _linear_form(index)
    if form is None:
        return False
    shift = ix.at_point(form, origin) - ix.constant_of(form)
    low, high = reach(form, lengths)
    return (low + shift >= 0) & (high + shift < size)


def known_inside(op: Term, lookup: Term) -> list[bool]:
    """For each index of a lookup in a structured op, whether it is plainly in range wherever the op runs."""
    source = op.args[lookup.args[0].attrs.operand]
    if source.op is not TABLE:
        return [False] * len(lookup.attrs.modes)
    sizes, facts = source.args[0].shape, set(op.scope.facts)
    conditions = (
        stays_inside(index, size, op.attrs.origin, extents(op)) for index, size in zip(lookup.args[1:], sizes)
    )
    return [condition is not False and set(ix.conjuncts(condition)) <= facts for condition in conditions]
