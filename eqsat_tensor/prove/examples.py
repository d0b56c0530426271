"""A statement with its element types and holes filled in, so that the interpreter can run it."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir.scope import Scope, inside
from eqsat_tensor.ir.term import Term, make, walk
from eqsat_tensor.ir.types import BITS, Scalar, Shaped, Tuple, Type, is_variable
from eqsat_tensor.ops.body import Body, Element, body_of, position
from eqsat_tensor.ops.control import tuple_, unbundle
from eqsat_tensor.ops.holes import HOLE, SPLAT, Hole
from eqsat_tensor.ops.leaves import INPUT, empty, index_value, scalar
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.slices import extract
from eqsat_tensor.ops.structured import maps_of, projection, structured
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Lemma, Statement

_ANY_DTYPE = "i32"


def _number(value: int) -> Term:
    return scalar(value, _ANY_DTYPE)


def _mixed(values: Sequence[Term], draw: random.Random) -> Term:
    """A hash of integers, in which their order matters."""
    total = _number(draw.randrange(1, 9))
    for value in values:
        total = arith("addi", arith("muli", total, _number(draw.choice((3, 5, 7, 11)))), value)
    return total


def _spread(seed: Term, type_: Type, draw: random.Random | None) -> Term:
    """A value of this type that depends on the integer `seed`; without `draw`, that holds `seed` everywhere."""
    if isinstance(type_, Tuple):
        return tuple_([_spread(seed, item, draw) for item in type_.items])
    if type_.dtype not in BITS or type_.kind == "memref":
        raise UnsupportedError(f"a hole of type {type_} cannot be tested")
    if isinstance(type_, Scalar):
        small = arith("subi", arith("andi", seed, _number(7)), _number(2))
        return seed if draw is None or type_.dtype == _ANY_DTYPE else convert(small, type_.dtype)

    def body(item: Term, _: Term) -> Term:
        places = [convert(position(loop), _ANY_DTYPE) for loop in range(len(type_.shape))]
        return item if draw is None else _spread(_mixed([item, *places], draw), Scalar(type_.dtype), draw)

    return structured(maps_of([(), projection(range(len(type_.shape)))]), body, [seed, empty(type_)])


def _digest(value: Term, draw: random.Random) -> Term:
    """An integer that depends on all of a value."""
    if value.kind == "tuple":
        return _mixed([_digest(item, draw) for item in unbundle(value)], draw)
    if value.dtype not in BITS or value.kind == "memref":
        raise UnsupportedError(f"a hole that takes {value.type} cannot be tested")
    if value.kind == "scalar":
        return convert(value, _ANY_DTYPE)
    start = _spread(_number(1), Shaped(value.kind, (), _ANY_DTYPE), None)
    maps = maps_of([projection(range(value.ndim)), ()])
    total = structured(maps, lambda item, so_far: _mixed([so_far, convert(item, _ANY_DTYPE)], draw), [value, start])
    return extract(total, ())


class _Filler(Rebuilder):
    """Each hole becomes a hash. Where a lemma's filler is zero it is defined, and leaves its accumulator alone."""

    def __init__(self, statement: Statement, faulting: bool) -> None:
        super().__init__()
        self.faulting = faulting
        self.fillers: dict[Any, set[int]] = {}
        self.accumulators: dict[Any, int] = {}
        for lhs, rhs in statement.lemmas:
            if lhs.op is HOLE:
                key = (lhs.attrs.name, lhs.attrs.result)
                self.fillers.setdefault(key, set()).update(n for n, arg in enumerate(lhs.args) if arg.op is INPUT)
                if rhs in lhs.args:
                    self.accumulators[key] = lhs.args.index(rhs)
        holes = [term for term in walk([statement.lhs, statement.rhs]) if term.op is HOLE]
        self.commuting = {term.attrs.name for term in holes if term.scope.kind == "forall"}

    def _typed(self, value: Any) -> Any:
        if isinstance(value, Scalar | Shaped | Element):
            return value._replace(dtype=_ANY_DTYPE) if is_variable(value.dtype) else value
        if isinstance(value, Body):
            dtypes = [_ANY_DTYPE if is_variable(dtype) else dtype for dtype in value.dtypes]
            return body_of(dtypes, [self(result) for result in value.results], value.relaxed)
        return tuple.__new__(type(value), map(self._typed, value)) if isinstance(value, tuple) else value

    def build(self, old: Term, args: tuple[Term, ...], attrs: tuple[object, ...], scope: Scope) -> Term:
        attrs = self._typed(attrs)
        with inside(scope):
            if old.op is SPLAT:
                return _spread(args[0], attrs.type, None)
            return self._hole(attrs, args) if old.op is HOLE else make(old.op, args, attrs, old.notes, scope)

    def _hole(self, attrs: Hole, args: tuple[Term, ...]) -> Term:
        key = (attrs.name, attrs.result)
        draw = random.Random(repr(key))
        values = [_digest(arg, draw) for arg in (*args, *map(index_value, attrs.indices))]
        if attrs.name in self.commuting and args and args[-1].type == attrs.type == Scalar(_ANY_DTYPE):
            place = _mixed(values[: len(args) - 1] + values[len(args) :], draw)
            return arith("addi", args[-1], arith("muli", place, place))
        total, live = _mixed(values, draw), scalar(True, "i1")
        for number in sorted(self.fillers.get(key, ())):
            live = arith("andi", live, arith("cmpi", values[number], _number(0), option="ne"))
        if self.faulting:
            divisor = arith("select", live, arith("remui", total, _number(13)), _number(1))
            total = arith("addi", total, arith("divui", _number(1), divisor))
        result = _spread(total, attrs.type, draw)
        return arith("select", live, result, args[self.accumulators[key]]) if key in self.accumulators else result


def filled(statement: Statement, faulting: bool) -> Statement:
    """With `faulting`, the holes are undefined for some of their operands."""
    fill = _Filler(statement, faulting)
    lemmas = tuple(Lemma(fill(lhs), None if rhs is None else fill(rhs)) for lhs, rhs in statement.lemmas)
    lhs, rhs = fill(statement.lhs), fill(statement.rhs)
    masked = tuple(map(fill, statement.masked))
    return replace(statement, lhs=lhs, rhs=rhs, when=fill.change(statement.when), lemmas=lemmas, masked=masked)
