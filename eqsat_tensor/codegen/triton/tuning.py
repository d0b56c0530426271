"""How a launch is run, apart from what it computes. The search notes these choices on the launch's loop."""

from __future__ import annotations

import re
from typing import NamedTuple

from eqsat_tensor.ir.term import Term, make

_PREFIX = "eqsat."


class Tuning(NamedTuple):
    warps: int = 4
    stages: int = 1
    band: int = 8  # rows of a product's tiles that are numbered together
    descriptors: int = 0  # 1 to load a product's tiles through tensor descriptors where they can be, 2 to store too
    persistent: int = 0  # blocks that take the tiles in turn; 0 for a block to each tile


def with_tuning(loop: Term, tuning: Tuning) -> Term:
    """Warps and stages are always noted, and the others where they are not the default."""
    notes = {name: text for name, text in loop.notes if name.removeprefix(_PREFIX) not in Tuning._fields}
    for name, value in tuning._asdict().items():
        if name in ("warps", "stages") or value != Tuning._field_defaults[name]:
            notes[_PREFIX + name] = f"{value:d} : i64"
    return make(loop.op, loop.args, loop.attrs, tuple(sorted(notes.items())), loop.scope)


def tuning_of(loop: Term, default: Tuning) -> Tuning:
    """Notes may come from a user's file, so one that is not usable is passed over."""
    notes = dict(loop.notes)
    numbers = {name: re.match(r"[1-9]\d{0,3}\b", notes.get(_PREFIX + name, "")) for name in Tuning._fields}
    found = default._replace(**{name: int(number[0]) for name, number in numbers.items() if number})
    return found if found.warps.bit_count() == 1 else found._replace(warps=default.warps)


def is_tuned(loop: Term) -> bool:
    """Whether the loop is meant to be one kernel."""
    return f"{_PREFIX}warps" in dict(loop.notes)
