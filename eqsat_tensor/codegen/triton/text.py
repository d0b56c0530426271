"""Names and index expressions as Python text."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Callable, Iterable

from eqsat_tensor.codegen.triton.prelude import HELPERS
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import LEAF_KINDS, Atom, Cond, Condition, Index, Size

_OWN = ("torch", "triton", "tl", "device", "weights", "INDEX", "WEIGHTS")
_RESERVED = frozenset([*keyword.kwlist, *dir(builtins), *HELPERS, *_OWN])


class Names:
    """Hands out identifiers that are valid, distinct, and as close as may be to what was asked for."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {*_RESERVED, *taken}
        self._next: dict[str, int] = {}

    def fresh(self, wish: str, numbered: bool = False) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")[:60] or "v"
        stem = f"v{stem}" if stem[0].isdigit() else stem
        name = stem
        while numbered or name in self.taken:
            count = self._next.get(stem, 0)
            self._next[stem] = count + 1
            name, numbered = f"{stem}{'_' * stem[-1].isdigit()}{count}", False
        self.taken.add(name)
        return name


def is_simple(text: str) -> bool:
    """Can an operator or a method be applied to this text without brackets around it?"""
    depth = 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if not depth and letter in " -~":
            return False
    return True


def wrapped(text: str) -> str:
    return text if is_simple(text) else f"({text})"


def listed(items: Iterable[object]) -> str:
    parts = [str(item) for item in items]
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


class IndexText:
    """Writes sizes and conditions for the launcher or, with `device`, for a kernel, where `//` and `%` truncate."""

    def __init__(self, leaf: Callable[[Atom], str], device: bool) -> None:
        self.leaf, self.device = leaf, device

    def size(self, size: Size) -> str:
        if isinstance(size, int):
            return self._number(size)
        text = ""
        for atom, factor in sorted(size.terms, key=lambda item: (item[1] < 0, -abs(item[1]), is_lane(item[0]))):
            part = self._atom(atom)
            if factor != 1:
                part = wrapped(part) if factor == -1 else f"{wrapped(part)} * {self._number(abs(factor))}"
            text += ((" - " if text else "-") if factor < 0 else " + " if text else "") + part
        sign = "+" if size.constant > 0 else "-"
        return f"{text} {sign} {self._number(abs(size.constant))}" if size.constant else text

    def _number(self, number: int) -> str:
        """Triton gives a bare number its partner's type, and refuses one that does not fit it."""
        return f"tl.full((), {number}, tl.int64)" if self.device and abs(number) >= 2**31 else str(number)

    def _atom(self, atom: Atom) -> str:
        if atom.kind in LEAF_KINDS:
            return self.leaf(atom)
        a, b = (self.size(part) for part in atom.parts[-2:])
        if atom.kind == "select":
            condition = self.condition(atom.parts[0])
            return f"tl.where({condition}, {a}, {b})" if self.device else f"({a} if {condition} else {b})"
        if atom.kind in ("min", "max"):
            return f"tl.{atom.kind}imum({a}, {b})" if self.device else f"{atom.kind}({a}, {b})"
        if atom.kind != "mul" and self.device and ix.bounds(atom.parts[0])[0] < 0:
            return f"floor_{'divide' if atom.kind == 'floordiv' else 'modulo'}({a}, {b})"
        return f"{wrapped(a)} {dict(mul='*', floordiv='//', mod='%')[atom.kind]} {wrapped(b)}"

    def condition(self, condition: Cond) -> str:
        if isinstance(condition, bool):
            return str(condition)
        if condition.kind in ("and", "or"):
            joint = {"and": " & ", "or": " | "}[condition.kind] if self.device else f" {condition.kind} "
            return joint.join(f"({self.condition(part)})" for part in condition.parts)
        # Lanes and loop variables go on the left, as a person would write it and as Triton's analysis expects.
        size: Index = condition.parts[0]
        moving = [(atom, factor) for atom, factor in size.terms if _moves(atom)] or list(size.terms)
        sign = 1 if max(moving, key=lambda item: is_lane(item[0]))[1] > 0 else -1
        left: Size = sum(ix.from_atom(atom) * (factor * sign) for atom, factor in moving)
        right = left - size * sign
        if condition.kind != "ge":
            return f"{self.size(left)} {'==' if condition.kind == 'eq' else '!='} {self.size(right)}"
        if sign > 0:
            return f"{self.size(left)} >= {self.size(right)}"
        return f"{self.size(left)} < {self.size(right + 1)}"


def is_lane(atom: Atom) -> bool:
    """Symbols that the back end makes up start with a character that sorts them after a program's own."""
    return any(leaf.kind == "symbol" and leaf.key.startswith("\x7flane") for leaf in atom.leaves or (atom,))


def _moves(atom: Atom) -> bool:
    return any(leaf.kind == "iv" or leaf.key.startswith("\x7f") for leaf in atom.leaves or (atom,))


def split(condition: Cond) -> list[Condition] | None:
    """Plain conditions that all must hold, with `x < min(a, b)` taken apart; None if they never do."""
    found: dict[Condition, None] = {}
    pending = [condition]
    while pending:
        part = pending.pop()
        if part is False:
            return None
        if part is True:
            continue
        if part.kind == "and":
            pending += reversed(part.parts)
            continue
        terms = part.parts[0].terms if part.kind == "ge" else ()
        extremes = [(atom, factor) for atom, factor in terms if atom.kind == ("min" if factor > 0 else "max")]
        if not extremes:
            found[part] = None
            continue
        atom, factor = extremes[0]
        pending += [part.parts[0] + (side - ix.from_atom(atom)) * factor >= 0 for side in atom.parts]
    return list(found)
