"""Index expressions and conditions, as interned quasi-affine normal forms.

A `Size` is a plain `int` or an `Index`, which is never constant; a `Cond` is a plain `bool` or a `Condition`.
Python's operators work on both. `//` and `%` round down, as MLIR's `floordiv` and `mod` do, and need a positive
divisor. `==` gives a condition whose truth value is structural equality, so shapes compare as tuples do.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.interning import Interned, Table
from eqsat_tensor.ir.operators import Operators

Size: TypeAlias = "int | Index"
Cond: TypeAlias = "bool | Condition"
_INF = math.inf


class Symbol(NamedTuple):
    """A size or index that is known only at run time, with its declared facts."""

    name: str
    min: int | None = 0
    max: int | None = None
    multiple_of: int = 1


class Atom(Interned):
    """A part of an expression that is not a sum.

    `kind` and `parts`: symbol (Symbol, and any typical values), dim (loop of a structured op), iv (Scope, axis),
    value (scalar Term), extent (tuple Term, item, axis), floordiv, mod, mul, min, max (two sizes), select (condition,
    two sizes).
    """

    __slots__ = ("divisor", "high", "key", "kind", "leaves", "low", "parts")
    kind: str
    parts: tuple[Any, ...]
    key: str  # a printed name, not unique, which orders the atoms of a sum the same way in every run
    low: float
    high: float
    divisor: int
    leaves: frozenset[Atom]

    @property
    def structure(self) -> tuple[object, ...]:
        return self.kind, self.parts

    @property
    def typical(self) -> tuple[int, ...]:
        """The values that a symbol is tuned for, in rising order. Only prices depend on them."""
        return self.parts[1:] if self.kind == "symbol" else ()

    def __repr__(self) -> str:
        return self.key


class Index(Interned):
    """`constant + sum(coefficient * atom)`."""

    __slots__ = ("constant", "high", "leaves", "low", "terms")
    constant: int
    terms: tuple[tuple[Atom, int], ...]
    low: float
    high: float
    leaves: frozenset[Atom]
    __hash__ = object.__hash__
    __array_ufunc__ = None

    @property
    def structure(self) -> tuple[object, ...]:
        return self.constant, self.terms

    @property
    def atom(self) -> Atom | None:
        """The one atom, if the expression is nothing more."""
        return self.terms[0][0] if len(self.terms) == 1 and not self.constant and self.terms[0][1] == 1 else None

    def __add__(self, other: Size) -> Size:
        return _combine(self, other, 1) if isinstance(other, _SIZES) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Size) -> Size:
        return _combine(self, other, -1) if isinstance(other, _SIZES) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return _combine(other, self, -1)

    def __neg__(self) -> Size:
        return _combine(0, self, -1)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return _combine(0, self, other)
        if not isinstance(other, Index):
            return NotImplemented
        total = self * other.constant + _sum(dict(other.terms), 0) * self.constant
        for left, a in self.terms:
            for right, b in other.terms:
                total += _lift("mul", *(_sum({part: 1}, 0) for part in sorted((left, right), key=_key))) * (a * b)
        return total

    __rmul__ = __mul__

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return mod(self, other)

    def __rmod__(self, other: int) -> Size:
        return mod(other, self)

    def __eq__(self, other: object) -> Any:
        return other is self or (_compare("eq", self - other) if isinstance(other, _SIZES) else NotImplemented)

    def __ne__(self, other: object) -> Any:
        return other is not self and (_compare("ne", self - other) if isinstance(other, _SIZES) else NotImplemented)

    def __ge__(self, other: Size) -> Cond:
        return _compare("ge", self - other)

    def __le__(self, other: Size) -> Cond:
        return _compare("ge", other - self)

    def __gt__(self, other: Size) -> Cond:
        return _compare("ge", self - other - 1)

    def __lt__(self, other: Size) -> Cond:
        return _compare("ge", other - self - 1)

    def __repr__(self) -> str:
        text = ""
        for atom, factor in sorted(self.terms, key=lambda item: item[1] < 0):
            sign = (" - " if text else "-") if factor < 0 else (" + " if text else "")
            text += sign + (atom.key if abs(factor) == 1 else f"{abs(factor)} * {atom.key}")
        return text + (f" {'+' if self.constant > 0 else '-'} {abs(self.constant)}" if self.constant else "")


class Condition(Interned):
    """`kind` is ge, eq or ne, comparing `parts[0]` with zero; or and, or, over conditions."""

    __slots__ = ("kind", "leaves", "parts")
    kind: str
    parts: tuple[Any, ...]
    leaves: frozenset[Atom]

    @property
    def structure(self) -> tuple[object, ...]:
        return self.kind, self.parts

    def __and__(self, other: Cond) -> Cond:
        return all_of((self, other)) if not isinstance(other, Operators) else NotImplemented

    def __or__(self, other: Cond) -> Cond:
        return any_of((self, other)) if not isinstance(other, Operators) else NotImplemented

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Cond:
        return negate(self)

    def __bool__(self) -> bool:
        if self.kind in ("eq", "ne"):
            return self.kind == "ne"
        raise ShapeError(f"`{self}` is known only at run time", hint="join conditions with &, | and ~")

    def __repr__(self) -> str:
        if self.kind in ("and", "or"):
            return f" {self.kind} ".join(f"({p})" if p.kind in ("and", "or") else repr(p) for p in self.parts)
        left = _sum({atom: factor for atom, factor in self.parts[0].terms if factor > 0}, 0)
        right = left - self.parts[0]
        if isinstance(left, int) and self.kind == "ge":
            return f"{_sum(dict(parts_of(right)), 0)} <= {self.parts[0].constant}"
        return f"{left} {dict(ge='>=', eq='==', ne='!=')[self.kind]} {right}"


_SIZES = (int, Index)
_ATOMS: Table[Atom] = Table()
_SUMS: Table[Index] = Table()
_CONDITIONS: Table[Condition] = Table()
LEAF_KINDS = frozenset({"symbol", "dim", "iv", "value", "extent"})


def _key(atom: Atom) -> str:
    return atom.key


def parts_of(size: Size) -> tuple[tuple[Atom, int], ...]:
    return () if isinstance(size, int) else size.terms


def constant_of(size: Size) -> int:
    return size if isinstance(size, int) else size.constant


def leaves(value: Size | Cond) -> frozenset[Atom]:
    return frozenset() if isinstance(value, int) else value.leaves


def bounds(size: Size) -> tuple[float, float]:
    """Limits that follow from declared facts and loop ranges alone."""
    return (size, size) if isinstance(size, int) else (size.low, size.high)


def divisor(size: Size) -> int:
    """A number that always divides `size`."""
    return math.gcd(constant_of(size), *(factor * atom.divisor for atom, factor in parts_of(size)))


def _sum(factors: dict[Atom, int], constant: int) -> Size:
    items = [item for item in factors.items() if item[1]]
    if not items:
        return constant
    if len(items) > 1:
        items.sort(key=lambda item: item[0].key)
    key = (tuple(items), constant)
    found = _SUMS.get(key)
    if found is None:
        found = Index()
        found.terms, found.constant = key
        found.low = found.high = constant
        for atom, factor in items:
            found.low += factor * (atom.low if factor > 0 else atom.high)
            found.high += factor * (atom.high if factor > 0 else atom.low)
        found.leaves = frozenset().union(*[atom.leaves or (atom,) for atom, _ in items])
        found = _SUMS.add(key, found)
    return found


def _combine(left: Size, right: Size, scale: int) -> Size:
    if isinstance(right, int):
        return _sum(dict(parts_of(left)), constant_of(left) + right * scale) if right else left
    if scale == 1 and isinstance(left, int) and not left:
        return right
    factors = dict(parts_of(left))
    for atom, factor in right.terms:
        factors[atom] = factors.get(atom, 0) + factor * scale
    return _sum(factors, constant_of(left) + right.constant * scale)


def from_atom(atom: Atom) -> Size:
    return _sum({atom: 1}, 0)


def _lift(kind: str, *parts: Any) -> Size:
    key = (kind, parts)
    atom = _ATOMS.get(key)
    if atom is None:
        atom = Atom()
        atom.kind, atom.parts = key
        atom.leaves = frozenset() if kind in LEAF_KINDS else frozenset().union(*map(leaves, parts))
        atom.key, atom.low, atom.high, atom.divisor = _describe(kind, parts)
        atom = _ATOMS.add(key, atom)
    if atom.low == atom.high and kind not in LEAF_KINDS:
        return int(atom.low)
    return from_atom(atom)


def _describe(kind: str, parts: tuple[Any, ...]) -> tuple[str, float, float, int]:
    """An atom's name, its least and greatest value, and a divisor."""
    first = parts[0]
    if kind == "symbol":
        low, high = -_INF if first.min is None else first.min, _INF if first.max is None else first.max
        return first.name, low, high, first.multiple_of
    if kind == "dim":
        return f"d{first}", 0, _INF, 1
    if kind == "iv":
        start, stop, step = first.ranges[parts[1]]
        low, high, stride = bounds(start)[0], bounds(stop)[1] - 1, math.gcd(divisor(start), divisor(step)) or 1
        if high < _INF:
            high -= (high - start) % step if isinstance(start, int) and isinstance(step, int) and step > 0 else 0
            high -= high % stride
        return f"i{first.depth}" + (f"_{parts[1]}" if len(first.ranges) > 1 else ""), low, max(low, high), stride
    if kind == "value":
        low, high = (0, 1) if first.type.dtype == "i1" else (-_INF, _INF)
        return f"v{first.digest[:12]}", low, high, 1
    if kind == "extent":
        return f"n{first.digest[:12]}_{parts[1]}_{parts[2]}", 0, _INF, 1
    a, b = parts[-2:]
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    common = math.gcd(divisor(a), divisor(b)) or 1
    if kind == "select":
        return f"({a} if {first} else {b})", min(a_low, b_low), max(a_high, b_high), common
    if kind in ("min", "max"):
        pick = min if kind == "min" else max
        return f"{kind}({a}, {b})", pick(a_low, b_low), pick(a_high, b_high), common
    left, right = (str(p) if isinstance(p, int) or p.atom else f"({p})" for p in (a, b))
    if kind == "mul":
        corners = [x * y if x and y else 0 for x in (a_low, a_high) for y in (b_low, b_high)]
        return f"({left} * {right})", min(corners), max(corners), divisor(a) * divisor(b)
    if kind == "mod":
        if b_high < 1:
            return f"({left} % {right})", -_INF, _INF, 1
        return f"({left} % {right})", 0, min(b_high - common, a_high if a_low >= 0 else _INF), common
    if isinstance(b, int) and b > 0:
        return f"({left} // {b})", a_low if math.isinf(a_low) else a_low // b, _floor(a_high, b), 1
    return f"({left} // {right})", 0 if a_low >= 0 else -_INF, _INF, 1


def _floor(bound: float, by: int) -> float:
    return bound if math.isinf(bound) else bound // by


def _leaf(kind: str, *parts: Any) -> Index:
    found = _lift(kind, *parts)
    assert isinstance(found, Index)
    return found


def symbol(
    name: str, min: int | None = 0, max: int | None = None, multiple_of: int = 1, typical: Iterable[int] = ()
) -> Index:
    return _leaf("symbol", Symbol(name, min, max, multiple_of), *sorted(set(typical)))


def allows(facts: Symbol, value: int) -> bool:
    is_inside = (facts.min is None or facts.min <= value) and (facts.max is None or value <= facts.max)
    return is_inside and not value % facts.multiple_of


@functools.cache
def dim(position: int) -> Index:
    """Loop `position` of a structured op, for use in its indexing maps."""
    return _leaf("dim", position)


def induction(scope: Any, axis: int) -> Index:
    return _leaf("iv", scope, axis)


def value_atom(term: Any) -> Index:
    return _leaf("value", term)


def extent_atom(term: Any, item: int, axis: int) -> Index:
    return _leaf("extent", term, item, axis)


def floordiv(a: Size, b: Size) -> Size:
    if not isinstance(b, int) or b <= 0:
        return _lift("floordiv", a, b)
    if isinstance(a, int):
        return a // b
    if b == 1:
        return a
    whole = _sum({atom: f // b for atom, f in a.terms if f % b == 0}, a.constant // b)
    rest = a - whole * b
    return whole + (rest // b if isinstance(rest, int) else _lift("floordiv", rest, b))


def mod(a: Size, b: Size) -> Size:
    if not isinstance(b, int) or b <= 0:
        return _lift("mod", a, b)
    if isinstance(a, int):
        return a % b
    if a.low >= 0 and a.high < b:
        return a
    rest: Size = a.constant % b
    for atom, factor in a.terms:
        inner = atom.parts[0] if atom.kind == "mod" and atom.parts[1] == b else None
        if factor * atom.divisor % b:
            rest += (from_atom(atom) if inner is None else inner) * factor
    if isinstance(rest, int) or (rest.low >= 0 and rest.high < b):
        return rest % b if isinstance(rest, int) else rest
    return _lift("mod", rest, b) if rest is a else mod(rest, b)


def ceildiv(a: Size, b: Size) -> Size:
    return floordiv(a + (b - 1), b)


def round_up(a: Size, multiple: Size) -> Size:
    return ceildiv(a, multiple) * multiple


def _extreme(kind: str, a: Size, b: Size) -> Size:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    low, high = (-_INF, _INF) if isinstance(a, int) or isinstance(b, int) else bounds(a - b)  # parts may cancel
    if high <= 0 or a_high <= b_low:
        return a if kind == "min" else b
    if low >= 0 or b_high <= a_low:
        return b if kind == "min" else a
    return _lift(kind, *sorted((a, b), key=repr))


def minimum(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def select(condition: Cond, a: Size, b: Size) -> Size:
    if isinstance(condition, bool):
        return a if condition else b
    return a if a == b else _lift("select", condition, a, b)


def _condition(kind: str, parts: tuple[Any, ...]) -> Condition:
    found = _CONDITIONS.get((kind, parts))
    if found is None:
        found = Condition()
        found.kind, found.parts, found.leaves = kind, parts, frozenset().union(*(part.leaves for part in parts))
        found = _CONDITIONS.add((kind, parts), found)
    return found


def _compare(kind: str, size: Size) -> Cond:
    low, high = bounds(size)
    if kind == "ge":
        return low >= 0 if low >= 0 or high < 0 else _condition("ge", (size,))
    if isinstance(size, int) or low > 0 or high < 0:
        return (low == 0) == (kind == "eq")
    atom = size.atom
    if atom is not None and atom.kind == "select" and atom.parts[1:] == (1, 0):
        chosen: Cond = atom.parts[0]
        return chosen if kind == "ne" else negate(chosen)
    return _condition(kind, (size if size.terms[0][1] > 0 else -size,))


def _join(kind: str, conditions: Iterable[Cond]) -> Cond:
    neutral = kind == "and"
    found: dict[Condition, None] = {}
    for condition in conditions:
        if isinstance(condition, Condition):
            found.update(dict.fromkeys(condition.parts if condition.kind == kind else (condition,)))
        elif bool(condition) != neutral:
            return not neutral
    return _condition(kind, tuple(found)) if len(found) > 1 else next(iter(found), neutral)


def all_of(conditions: Iterable[Cond]) -> Cond:
    return _join("and", conditions)


def any_of(conditions: Iterable[Cond]) -> Cond:
    return _join("or", conditions)


def negate(condition: Cond) -> Cond:
    if isinstance(condition, bool):
        return not condition
    if condition.kind in ("and", "or"):
        return _join("or" if condition.kind == "and" else "and", map(negate, condition.parts))
    if condition.kind == "ge":
        return _compare("ge", -condition.parts[0] - 1)
    return _compare("ne" if condition.kind == "eq" else "eq", condition.parts[0])


def conjuncts(condition: Cond) -> Iterator[Cond]:
    if isinstance(condition, Condition) and condition.kind == "and":
        yield from condition.parts
    elif condition is not True:
        yield condition


OPERATIONS: dict[str, Callable[..., Size]] = {
    "floordiv": floordiv,
    "mod": mod,
    "mul": lambda a, b: a * b,
    "min": minimum,
    "max": maximum,
    "select": select,
}


def substitute(value: Any, leaf: Callable[[Atom], Size], memo: dict[Any, Any] | None = None) -> Any:
    """A size or condition with every leaf atom replaced, in normal form again."""
    if isinstance(value, int):
        return value
    memo = {} if memo is None else memo
    if value in memo:
        return memo[value]
    if isinstance(value, Condition):
        parts = [substitute(part, leaf, memo) for part in value.parts]
        result: Any = _join(value.kind, parts) if value.kind in ("and", "or") else _compare(value.kind, parts[0])
    else:
        result = value.constant
        for atom, factor in value.terms:
            if atom.kind in LEAF_KINDS:
                part = leaf(atom)
            else:
                part = OPERATIONS[atom.kind](*(substitute(inner, leaf, memo) for inner in atom.parts))
            result += part if factor == 1 else part * factor
    memo[value] = result
    return result


def at_point(value: Size, point: Iterable[Size]) -> Size:
    """One result of an indexing map, with the loops set to `point`."""
    values = tuple(point)
    result: Size = substitute(value, lambda atom: values[atom.parts[0]] if atom.kind == "dim" else from_atom(atom))
    return result


def dim_of(value: Size) -> int | None:
    """Which loop a map result is, if it is one loop and nothing more."""
    atom = None if isinstance(value, int) else value.atom
    return atom.parts[0] if atom is not None and atom.kind == "dim" else None
