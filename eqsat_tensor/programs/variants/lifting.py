"""Any statement with the same ops, but at other element types, or with more axes in front."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.scope import Scope, inside
from eqsat_tensor.ir.term import Term, make, walk
from eqsat_tensor.ir.types import Scalar, Shaped, is_static
from eqsat_tensor.ops.body import ELEMENT, Body, body_of, element
from eqsat_tensor.ops.control import TUPLE
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT, constant
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import CAST, COLLAPSE, CONCAT, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE, INSERT_SLICE, PAD, Window
from eqsat_tensor.ops.structured import STRUCTURED, maps_of, structured
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Statement
from eqsat_tensor.programs.variants.retyping import (
    NoVariant,
    can_stand_for,
    family,
    retyped_constant,
    retyped_number,
    retyped_step,
)


class Lift(NamedTuple):
    """The element types that change, and how many axes are put in front of the variables in `batched`."""

    dtypes: tuple[tuple[str, str], ...]
    axes: int
    batched: frozenset[Term]


def operations(body: Body) -> list[Arith]:
    """What a body computes with, whatever its element types."""
    return sorted(family(step.attrs) for step in body.steps if step.op is ARITH)


def lift_to(pattern: Term, term: Term) -> Lift:
    """What would give the pattern the types of a term with the same ops."""
    dtypes, growth = dict[str, str](), dict[Term, int]()
    pairs = [(pattern, term)]
    for written, found in pairs:
        if written.kind != "tuple" and found.kind != "tuple":
            if dtypes.setdefault(written.dtype, found.dtype) != found.dtype:
                raise NoVariant
            growth[written] = found.ndim - written.ndim
        if written.op is not INPUT and written.op is found.op:
            if written.op is STRUCTURED and operations(written.attrs.body) != operations(found.attrs.body):
                raise NoVariant
            pairs += [pair for pair in zip(written.args, found.args) if pair not in pairs]
    axes = max(growth.values(), default=0)
    if not set(growth.values()) <= {0, axes} or not all(can_stand_for(*pair) for pair in dtypes.items()):
        raise NoVariant
    batched = frozenset(each for each, more in growth.items() if more and each.op is INPUT)
    return Lift(tuple(sorted(pair for pair in dtypes.items() if pair[0] != pair[1])), axes, batched)


def has_fixed_size(statement: Statement) -> bool:
    """Such a statement is about tensors of one shape, and keeps its rank."""
    variables = [term for term in walk([statement.lhs]) if term.op is INPUT and term.kind != "tuple"]
    return any(is_static((size,)) and size != 1 for term in variables for size in term.shape)


def retyped_body(body: Body, dtypes: Mapping[str, str]) -> Body:
    new = [dtypes.get(dtype, dtype) for dtype in body.dtypes]
    values: dict[Term, Term] = {}
    for step in body.steps:
        if step.op is ELEMENT:
            values[step] = element(step.attrs.operand, new[step.attrs.operand])
        elif step.op is CONSTANT:
            values[step] = retyped_constant(step, dtypes)
        else:
            values[step] = retyped_step(step, [values[arg] for arg in step.args], dtypes) if step.args else step
    return body_of(new, [values[result] for result in body.results], body.relaxed)


class _Retyper(Rebuilder):
    def __init__(self, dtypes: Mapping[str, str]) -> None:
        super().__init__()
        self.dtypes = dtypes

    def _typed(self, value: Any) -> Any:
        if isinstance(value, Scalar | Shaped):
            return value._replace(dtype=self.dtypes.get(value.dtype, value.dtype))
        if isinstance(value, Body):
            return retyped_body(value, self.dtypes)
        return tuple.__new__(type(value), map(self._typed, value)) if isinstance(value, tuple) else value

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        if old.op is CONSTANT and old.dtype in self.dtypes:
            if attrs.value.array.ndim:
                raise NoVariant
            number = retyped_number(attrs.value.array, old.dtype, self.dtypes[old.dtype])
            return constant(number.attrs.value.array, self._typed(attrs.type))
        with inside(scope):
            if old.op is ARITH:
                return retyped_step(old, args, self.dtypes)
            return make(old.op, args, self._typed(attrs), old.notes)


class _Batcher:
    """Does the same to each of a batch of values. Only ops without regions have a batched form."""

    def __init__(self, count: int, variables: frozenset[Term]) -> None:
        self.count, self.variables = count, variables
        self.sizes = tuple(ix.symbol(f"batch.{axis}") for axis in range(count))
        self.batched = functools.cache(self._batched)

    def varies(self, term: Term) -> bool:
        return not self.variables.isdisjoint(walk([term]))

    def __call__(self, term: Term) -> Term:
        return self.batched(term) if self.varies(term) else term

    def _batched(self, term: Term) -> Term:
        if term.op is STRUCTURED:
            return self._structured(term)
        args = tuple(self(arg) if arg.kind == "scalar" else self.batched(arg) for arg in term.args)
        return make(term.op, args, self._attributes(term))

    def _attributes(self, term: Term) -> Any:
        attrs, count, zeros = term.attrs, self.count, (0,) * self.count
        if (term.op is EMPTY or term in self.variables) and term.kind == "tensor":
            return attrs._replace(type=term.shaped._replace(shape=self.sizes + term.shape))
        if term.op in (EXTRACT_SLICE, INSERT_SLICE):
            dropped = tuple(axis + count for axis in attrs.dropped)
            return Window(zeros + attrs.offsets, self.sizes + attrs.sizes, (1,) * count + attrs.strides, dropped)
        if term.op is PAD:
            return attrs._replace(low=zeros + attrs.low, high=zeros + attrs.high)
        if term.op in (EXPAND, COLLAPSE):
            groups = (*((axis,) for axis in range(count)), *(tuple(a + count for a in each) for each in attrs.groups))
            return attrs._replace(groups=groups, shape=self.sizes + attrs.shape)
        if term.op is CAST:
            return attrs._replace(shape=self.sizes + attrs.shape)
        if term.op is CONCAT:
            return attrs._replace(axis=attrs.axis + count)
        if term.op is TUPLE:
            return attrs
        raise NoVariant

    def _structured(self, term: Term) -> Term:
        maps, body, _ = term.attrs
        if body.positions or body.lookups:
            raise NoVariant
        later = [ix.dim(loop + self.count) for loop in range(maps.rank)]
        operands = [*map(self, term.args[: maps.inputs]), *map(self.batched, term.args[maps.inputs :])]
        results = [
            [*map(ix.dim, range(new.ndim - old.ndim)), *(ix.at_point(result, later) for result in own)]
            for old, new, own in zip(term.args, operands, maps.maps)
        ]
        return structured(maps_of(results, maps.outputs), body, operands)


def _changed(statement: Statement, change: Callable[[Term], Term], root: Callable[[Term], Term]) -> Statement:
    guards = tuple(guard._replace(test=change(guard.test)) for guard in statement.guards)
    return replace(statement, lhs=root(statement.lhs), rhs=root(statement.rhs), guards=guards)


@functools.lru_cache(maxsize=1 << 10)
def lifted(statement: Statement, lift: Lift) -> Statement:
    if lift.axes:
        if has_fixed_size(statement):
            raise NoVariant
        batcher = _Batcher(lift.axes, lift.batched)
        statement = _changed(statement, batcher, batcher.batched)
    if lift.dtypes:
        retyper = _Retyper(dict(lift.dtypes))
        statement = replace(_changed(statement, retyper, retyper), when=retyper.change(statement.when))
    return statement
