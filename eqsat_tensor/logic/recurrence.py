"""Loops and reductions as folds.

A cell is one value that iterations hand on: an accumulator, one element of a carried tensor, or a whole tensor. A set
of cells whose next values depend on no others is a fold. Where one iteration alone changes them, no fold is left.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import Binder, Expr


class CarriedCell(NamedTuple):
    variable: Expr
    init: Expr
    step: Expr


class Recurrence(NamedTuple):
    """A fold over `keys`. `counters` are the loop's own, each a key or the only value at which anything changes.

    `which` picks the wanted cell out of several. `now` names the iteration that `before` stops at.
    """

    now: tuple[Expr, ...]
    keys: tuple[Expr, ...]
    counters: tuple[Expr, ...]
    live: Expr
    cell: CarriedCell
    which: int | None
    unordered: bool

    def after(self, included: Expr) -> Expr:
        """The value once the iterations where `included`, a condition on `counters`, holds have run."""
        binder = Binder(self.keys, self.cell.variable, self.unordered)
        value = ex.fold(binder, self.cell.init, self.live & included, self.cell.step)
        return value if self.which is None else ex.item(value, self.which)

    @property
    def final(self) -> Expr:
        return self.after(ex.TRUE)

    @property
    def before(self) -> Expr:
        return self.after(ex.earlier(self.counters, self.now))

    def written_out(self, counts: Sequence[int]) -> Expr:
        """The final value without a fold, where every counter is below its count."""
        value = self.cell.init
        for point in itertools.product(*(range(n) for n, own in zip(counts, self.counters) if own in self.keys)):
            put = ex.substitution({self.cell.variable: value} | dict(zip(self.keys, map(ex.number, point))))
            value = ex.choose(put(self.live), put(self.cell.step), value)
        return value if self.which is None else ex.item(value, self.which)

    def settled(self, values: Mapping[Expr, Expr]) -> Recurrence:
        """Without the counters that are known to have one value wherever a step changes anything."""
        known = {counter: values[now] for now, counter in zip(self.now, self.counters) if now in values}
        put = ex.substitution(known)
        return self._replace(
            keys=tuple(key for key in self.keys if key not in known),
            counters=tuple(map(put, self.counters)),
            live=put(self.live),
            cell=self.cell._replace(step=put(self.cell.step)),
        )


def changes(step: Expr, old: Expr) -> Expr:
    """A condition, free of `old`'s variables, without which `step` is `old`."""
    if step is old:
        return ex.FALSE
    held = old.args[0] if old.kind in ("at", "item") else old
    if step.kind == "ite" and held not in step.args[0].free:
        return ex.choose(step.args[0], changes(step.args[1], old), changes(step.args[2], old))
    if step.kind == "group":
        return ex.any_of(changes(part, ex.item(old, n)) for n, part in enumerate(step.args))
    if step.kind == "fold":
        init, live, inner = step.args
        hidden = (*step.head.variables, held)
        needed = ex.conjuncts(live & changes(inner, step.head.accumulator))
        return changes(init, old) | ex.all_of(part for part in needed if part.free.isdisjoint(hidden))
    return ex.TRUE


def of_cells(
    now: tuple[Expr, ...], live: Expr, cells: Sequence[CarriedCell], wanted: int, unordered: bool = False
) -> Recurrence:
    """The fold of cell `wanted` and of those that it depends on. `live` and the steps are written over `now`."""
    needed = [cells[wanted]]
    for cell in needed:
        needed += [other for other in cells if other.variable in cell.step.free and other not in needed]
    needed = [cell for cell in cells if cell in needed]
    keys = tuple(ex.twin(variable) for variable in now)
    names = dict(zip(now, keys))
    if len(needed) == 1:
        variable, init, step = needed[0]
        which = None
    else:
        init, step = ex.group([cell.init for cell in needed]), ex.group([cell.step for cell in needed])
        variable, which = ex.twin(needed[0].variable, init.sort), needed.index(cells[wanted])
        names |= {cell.variable: ex.item(variable, n) for n, cell in enumerate(needed)}
    put = ex.substitution(names)
    return Recurrence(now, keys, keys, put(live), CarriedCell(variable, init, put(step)), which, unordered)
