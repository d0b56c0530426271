"""The rules that find the axes along which a chain or a sweep is cut into blocks of rows. See chains.egg."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from eqsat_tensor.egraph.database import form, quoted
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.egraph.schedules.printing import SchedulePrinter, axis_of, ranges
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.structured import STRUCTURED, Structured


def row_roles(kind: str, batch: Sequence[int], rows: Sequence[int]) -> Iterator[tuple[str, int, list[str]]]:
    """Each role, with its loop and its conditions. The last of the `rows` that is longer than 1 is cut into blocks,
    once the `batch` and the other rows have been taken one at a time."""
    loops = [*batch, *rows]
    for at, loop in enumerate(loops):
        first = [f"(= m{each}_ 1)" for each in loops[:at]]
        if loop in batch:
            yield f"{kind}-batch", loop, first
        else:
            yield from ((f"{kind}-batch", loop, [*first, f"(> m{each}_ 1)"]) for each in loops[at + 1 :])
            yield f"{kind}-row", loop, [*first, *(f"(= m{each}_ 1)" for each in loops[at + 1 :])]


def shared_values(root: Term) -> list[Term]:
    """The results of elementwise ops that several ops read. In a chain's tile, they are in a cache for the next."""
    uses = Counter(arg for term in walk([root]) for arg in set(term.args))
    shared = (term for term, count in uses.items() if count > 1 and term.op is STRUCTURED)
    return [term for term in shared if roles.kind_of(term.attrs) == roles.ELEMENTWISE]


def chain(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """A contraction's rows are the loops that only the operand from another contraction has."""
    maps, summed = op.attrs.maps, roles.summed_operands(op.attrs.maps)
    for number in summed if len(maps.reductions) == 1 and maps.projections else ():
        loops = [loop for loop in roles.result_loops(maps) if loop in maps.loops_of(number)]
        batch = [loop for loop in loops if any(loop in maps.loops_of(other) for other in summed if other != number)]
        for role, loop, conditions in row_roles("chain", batch, [loop for loop in loops if loop not in batch]):
            fields = quoted(role), axis_of(op, loop), f"d{loop}_"
            depth = f"m{maps.reductions[0]}_"
            query = [f"(multiplied x{number}_)", *printer.found(op), *ranges(op), *conditions]
            actions = [form("row-axis e", *fields, depth), form("plays e", *fields, 1, 1, depth)]
            printer.declare("tile/chain", query, actions)


def recomputing_steps(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """A block cannot hold long rows. So each of its reductions along them makes their parts again, as it goes."""
    maps = op.attrs.maps
    for number in roles.summed_operands(maps) if len(maps.reductions) == 1 else ():
        loop, query = maps.reductions[0], [f"(multiplied x{number}_)", *printer.found(op), *ranges(op)]
        role = form('plays e "chain-step"', axis_of(op, loop), f"d{loop}_", 1, 1, f"m{loop}_")
        printer.declare("tile/chain-step", query, [role])


def inherit_rows(printer: SchedulePrinter, op: Term[Structured]) -> None:
    """An elementwise op can be cut along an axis that an input can."""
    maps = op.attrs.maps
    axes = [
        form("same-axis", f"x{number}_", axis, "e", axis_of(op, loop))
        for number, dims in enumerate(maps.dims[: maps.inputs])
        for axis, loop in enumerate(dims)
        if loop is not None
    ]
    if axes:
        printer.declare("tile/same-axes", printer.found(op), axes)
