"""Products and quotients of symbolic sizes. An `Index` tells `(a * b) * c` from `a * (b * c)`; a polynomial cannot."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size

_Monomial: TypeAlias = tuple[Atom, ...]  # sorted by name
_Polynomial: TypeAlias = dict[_Monomial, int]


def factors(atom: Atom) -> list[Atom]:
    """The atoms whose product this one is."""
    if atom.kind != "mul" or any(part.atom is None for part in atom.parts):
        return [atom]
    return [each for part in atom.parts for each in factors(part.atom)]


def _sorted(atoms: Iterable[Atom]) -> _Monomial:
    return tuple(sorted(atoms, key=repr))


def _polynomial(size: Size) -> _Polynomial:
    found: Counter[_Monomial] = Counter({(): ix.constant_of(size)})
    for atom, coefficient in ix.parts_of(size):
        found[_sorted(factors(atom))] += coefficient
    return {monomial: coefficient for monomial, coefficient in found.items() if coefficient}


def _term(monomial: _Monomial, coefficient: int) -> Size:
    return math.prod(map(ix.from_atom, monomial)) * coefficient


def normal(size: Size) -> Size:
    """The one spelling of all the sizes that are equal as polynomials."""
    return sum(_term(*each) for each in _polynomial(size).items())


def product(sizes: Iterable[Size]) -> Size:
    return normal(math.prod(sizes))


def _leading(size: Size) -> tuple[_Monomial, int]:
    return max(_polynomial(size).items(), key=lambda each: (len(each[0]), list(map(repr, each[0]))))


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """By long division of polynomials. None if that leaves a remainder."""
    rest: Size = normal(dividend)
    result: Size = 0
    if normal(divisor) == 0:
        return None
    atoms, scale = _leading(divisor)
    while rest != 0:
        monomial, coefficient = _leading(rest)
        if coefficient % scale or Counter(atoms) - Counter(monomial):
            return None
        step = _term(_sorted((Counter(monomial) - Counter(atoms)).elements()), coefficient // scale)
        result, rest = result + step, normal(rest - step * divisor)
    return result


def quotient(dividend: Size, divisor: Size) -> Size:
    """`dividend // divisor`, with common factors cancelled."""
    exact = exact_quotient(dividend, divisor)
    return dividend // divisor if exact is None else exact
