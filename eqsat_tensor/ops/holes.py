"""Ops of rules alone. A hole is any computation from its operands and indices: a loop's body, a branch, a body."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Op, Term, make
from eqsat_tensor.ir.types import Scalar, Type
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor
from eqsat_tensor.ops.body import Body, position, trace
from eqsat_tensor.ops.leaves import Typed


class Hole(NamedTuple):
    """Holes of one `name` and `result` are one unknown function, which may have undefined behaviour of its own.

    In a scalar body the operands are the elements and then the positions, and `result` says which output it gives.
    """

    name: str
    type: Type
    indices: tuple[Size, ...] = ()
    result: int = 0


def _encode_hole(region: LogicRegion, term: Term, *operands: Denotation) -> Denotation:
    name, type_, indices, result = term.attrs
    return region.call((name, result), f"{name} is undefined", type_, region.sizes(indices), operands)


HOLE: Op[Hole] = Op("hole", infer=lambda attrs, *_: attrs.type, encode=_encode_hole, only_in="a rule")


def hole(name: str, type_: Type, *operands: Term, indices: Sequence[Size] = (), result: int = 0) -> Term:
    return make(HOLE, operands, Hole(name, type_, tuple(indices), result))


def call_body(name: str, outputs: Sequence[str], elements: Sequence[Term], positions: Sequence[Term]) -> list[Term]:
    """The results, of the dtypes `outputs`, of the unknown scalar body `name`."""
    return [hole(name, Scalar(dtype), *elements, *positions, result=number) for number, dtype in enumerate(outputs)]


def any_body(name: str, dtypes: Sequence[str], outputs: int, loops: int, ignores: Sequence[int] = ()) -> Body:
    """A pattern for every body that asks for positions only in the first `loops` loops and never reads `ignores`."""

    def build(*elements: Term) -> list[Term]:
        used = [item for number, item in enumerate(elements) if number not in ignores]
        return call_body(name, dtypes[len(dtypes) - outputs :], used, [position(loop) for loop in range(loops)])

    return trace(dtypes, build)


def _encode_splat(region: LogicRegion, term: Term, value: Tensor) -> Denotation:
    return Tensor(region.sizes(term.shape), value.element)


SPLAT: Op[Typed] = Op("splat", infer=lambda attrs, _: attrs.type, encode=_encode_splat, only_in="a rule")


def splat(value: Term, type_: Type) -> Term:
    """A pattern for a tensor or vector constant whose elements all equal the scalar `value`."""
    return make(SPLAT, (value,), Typed(type_))
