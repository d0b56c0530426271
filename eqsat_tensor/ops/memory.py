"""Memory and unknown ops. Each takes the state as its first operand and hands on the next, which keeps them in order.

An op with results gives the tuple (state, results...); one without gives the state. Every state is used once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Op, Term, make, walk
from eqsat_tensor.ir.types import STATE, Scalar, Tuple, Type, flatten
from eqsat_tensor.ir.values import Array, moved
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import INT, Expr
from eqsat_tensor.logic.region import CELL, Axiom, LogicRegion
from eqsat_tensor.logic.values import Denotation, Ignorance, Tensor, scalar
from eqsat_tensor.ops import slices, transfers
from eqsat_tensor.ops.leaves import input_
from eqsat_tensor.ops.slices import Point
from eqsat_tensor.ops.transfers import Transfer

INITIAL_STATE = input_("", STATE)


def after(state: Term, *results: Type) -> Type:
    if state.type != STATE:
        raise ShapeError(f"expected the memory state, but got {state.type}")
    return Tuple((STATE, *results)) if results else STATE


def overwrite(memref: Array, contents: Array) -> None:
    """A memref's value is an array that changes in place; the state's value is None."""
    memref.data[...] = contents.data
    if memref.poison is not None:
        memref.poison[...] = contents.undefined


def _infer_store(attrs: Point, state: Term, value: Term, memref: Term) -> Type:
    slices.infer_insert(attrs, value, memref, "memref")
    return after(state)


def _infer_read(attrs: Transfer, state: Term, memref: Term, filler: Term, mask: Term | None = None) -> Type:
    return after(state, transfers.infer_read(attrs, memref, filler, mask, "memref"))


def _infer_write(attrs: Transfer, state: Term, vector: Term, memref: Term, mask: Term | None = None) -> Type:
    transfers.infer_write(attrs, vector, memref, mask, "memref")
    return after(state)


def mask_of(term: Term) -> Term | None:
    return term.args[3] if len(term.args) == 4 else None


def contents(region: LogicRegion, state: Tensor, memref: Tensor, dtype: str) -> Tensor:
    """What a memref holds. Different memrefs may overlap in any way."""
    sort = region.world.sort(dtype)

    def opened(cell: Expr) -> Expr:
        if cell.kind == "ite":
            return ex.choose(cell.args[0], opened(cell.args[1]), opened(cell.args[2]))
        return cell.args[0] if cell.head == "stored" and cell.args[0].sort == sort else ex.apply("loaded", [cell], sort)

    return Tensor(memref.shape, opened(state.at([memref.element])))


def stored(region: LogicRegion, state: Tensor, memref: Tensor, touched: Expr, element: Expr) -> Tensor:
    """The state once `element` is written where `touched` holds; both are over the memref's axes."""
    whole = memref.element.args[0] if memref.element.kind == "at" else memref.packed

    def place(address: Expr) -> list[Expr]:
        return [ex.apply(("place", axis), [whole, address], INT) for axis in range(len(memref.shape))]

    point, value = tuple(ex.fresh("i") for _ in memref.shape), ex.fresh("value", element.sort)
    solver, cell = region.world.solver, ex.apply("stored", [value], CELL)
    if not any(axiom.trigger.args[:1] == (whole,) for axiom in solver.axioms):
        distinct = ex.implies(ex.box(point, memref.shape), ex.all_same(place(memref.at(point)), point))
        solver.axioms.append(Axiom(point, memref.at(point), distinct))
        solver.axioms.append(Axiom((value,), cell, ex.same(ex.apply("loaded", [cell], value.sort), value)))
    (address,) = state.axes
    put = ex.substitution(dict(zip(memref.axes, place(address))))
    here = ex.same(put(memref.element), address) & put(ex.box(memref.axes, memref.shape) & touched)
    return Tensor(state.shape, ex.choose(here, ex.apply("stored", [put(element)], CELL), state.element))


def _encode_load(region: LogicRegion, term: Term, state: Tensor, memref: Tensor) -> Denotation:
    return [state, scalar(contents(region, state, memref, term.args[1].dtype).at(region.sizes(term.attrs.indices)))]


def _encode_store(region: LogicRegion, term: Term, state: Tensor, value: Tensor, memref: Tensor) -> Denotation:
    return stored(region, state, memref, ex.all_same(memref.axes, region.sizes(term.attrs.indices)), value.element)


def _encode_read(region: LogicRegion, term: Term, state: Tensor, memref: Tensor, *rest: Tensor) -> Denotation:
    return [state, transfers.encode_read(region, term, contents(region, state, memref, term.args[1].dtype), *rest)]


def _encode_write(
    region: LogicRegion, term: Term, state: Tensor, vector: Tensor, memref: Tensor, mask: Any = None
) -> Denotation:
    transfers.transfer_demands(region, term, memref, mask)
    region.demand("the vector has another shape", ex.all_same(vector.shape, region.sizes(term.attrs.shape)))
    touched, lanes = transfers.in_transfer(region, term.attrs, memref.axes, mask)
    return stored(region, state, memref, touched, vector.at(lanes))


LOAD: Op[Point] = Op(
    "load",
    infer=lambda attrs, state, memref: after(state, slices.element_type(attrs, memref, "memref")),
    promises=slices.point_promises,
    evaluate=lambda attrs, _, memref: (None, moved(np.array, slices.evaluate_extract(attrs, memref))),
    encode=_encode_load,
    bytes_moved=slices.one_element,
)
STORE: Op[Point] = Op(
    "store",
    infer=_infer_store,
    promises=slices.point_promises,
    evaluate=lambda attrs, _, value, memref: overwrite(memref, slices.evaluate_insert(attrs, value, memref)),
    encode=_encode_store,
    bytes_moved=slices.one_element,
)
MEMORY_READ: Op[Transfer] = Op(
    "memory_read",
    infer=_infer_read,
    promises=lambda term: transfers.transfer_promises(term.attrs, term.args[1], mask_of(term)),
    evaluate=lambda attrs, _, *operands: (None, moved(np.array, transfers.evaluate_read(attrs, *operands))),
    encode=_encode_read,
    bytes_moved=transfers.transferred_bytes,
)
MEMORY_WRITE: Op[Transfer] = Op(
    "memory_write",
    infer=_infer_write,
    promises=lambda term: transfers.transfer_promises(term.attrs, term.args[2], mask_of(term)),
    evaluate=lambda attrs, _, *operands: overwrite(operands[1], transfers.evaluate_write(attrs, *operands)),
    encode=_encode_write,
    bytes_moved=transfers.transferred_bytes,
)


def load(state: Term, memref: Term, indices: Sequence[Size]) -> Term:
    return make(LOAD, (state, memref), Point(tuple(indices)))


def store(state: Term, value: Term, memref: Term, indices: Sequence[Size]) -> Term:
    return make(STORE, (state, value, memref), Point(tuple(indices)))


def memory_read(state: Term, memref: Term, where: Transfer, filler: Term, mask: Term | None = None) -> Term:
    return make(MEMORY_READ, (state, memref, filler, *([] if mask is None else [mask])), where)


def memory_write(state: Term, vector: Term, memref: Term, where: Transfer, mask: Term | None = None) -> Term:
    return make(MEMORY_WRITE, (state, vector, memref, *([] if mask is None else [mask])), where)


class Opaque(NamedTuple):
    """An op that we do not model.

    `payload` is the reader's record of it: hashable, equal for equal ops, `Structural`, with a `name`, and with
    an `obstacle` that says where it stands and why it is not modelled.
    If it has `evaluate(result_types, *values) -> results`, the interpreter calls that.
    `results` may hold `types.DYNAMIC` sizes.
    """

    payload: Any
    results: tuple[Type, ...]


def _evaluate_opaque(attrs: Opaque, _: None, *operands: Any) -> Any:
    meaning = getattr(attrs.payload, "evaluate", None)
    if meaning is None:
        raise attrs.payload.obstacle.error("run")
    results = meaning(attrs.results, *operands)
    return (None, *results) if attrs.results else None


def _encode_opaque(region: LogicRegion, term: Term, *operands: Denotation) -> Denotation:
    payload = term.attrs.payload
    return region.call((payload.name, payload), Ignorance(payload.obstacle), term.type, (), operands)


OPAQUE: Op[Opaque] = Op(
    "opaque",
    infer=lambda attrs, state, *_: after(state, *attrs.results),
    evaluate=_evaluate_opaque,
    encode=_encode_opaque,
)


def opaque(state: Term, payload: Any, operands: Sequence[Term], results: Sequence[Type]) -> Term:
    return make(OPAQUE, (state, *operands), Opaque(payload, tuple(results)))


def is_state(type_: Any) -> bool:
    return isinstance(type_, Scalar) and type_ == STATE


def _carries_state(term: Term) -> bool:
    return any(map(is_state, flatten(term.type)))


def effects_in_order(root: Term) -> bool:
    """Whether every op with effects lies on the one chain of states that ends in `root`."""
    chain = set(walk([root], _carries_state))
    return all(term in chain or term.op.floats or not _carries_state(term) for term in walk([root]))
