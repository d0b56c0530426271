"""Memory and unknown ops. Each takes the state as its first operand and hands on the next, which keeps them in order.

An op with results gives the tuple (state, results...); one without gives the state. Every state is used once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.errors import ShapeError, UnsupportedError
from eqsat_tensor.ir import slices, transfers
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.leaves import input_
from eqsat_tensor.ir.slices import Point
from eqsat_tensor.ir.term import Op, Term, make, walk
from eqsat_tensor.ir.transfers import Transfer
from eqsat_tensor.ir.types import STATE, Scalar, Tuple, Type, flatten
from eqsat_tensor.ir.values import Array, moved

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


def _infer_write(attrs: Transfer, state: Term, vector: Term, memref: Term, mask: Term | None = None) -> Type:
    transfers.infer_write(attrs, vector, memref, mask, "memref")
    return after(state)


def mask_of(term: Term) -> Term | None:
    return term.args[3] if len(term.args) == 4 else None


LOAD = Op(
    "load",
    lambda attrs, state, memref: after(state, slices.element_type(attrs, memref, "memref")),
    lambda attrs, _, memref: (None, moved(np.array, slices.evaluate_extract(attrs, memref))),
    slices.point_promises,
)
STORE = Op(
    "store",
    _infer_store,
    lambda attrs, _, value, memref: overwrite(memref, slices.evaluate_insert(attrs, value, memref)),
    slices.point_promises,
)
MEMORY_READ = Op(
    "memory_read",
    lambda attrs, state, *operands: after(state, transfers.infer_read(attrs, *operands, kind="memref")),  # type: ignore[misc]
    lambda attrs, _, *operands: (None, moved(np.array, transfers.evaluate_read(attrs, *operands))),
    lambda term: transfers.transfer_promises(term.attrs, term.args[1], mask_of(term)),
)
MEMORY_WRITE = Op(
    "memory_write",
    _infer_write,
    lambda attrs, _, *operands: overwrite(operands[1], transfers.evaluate_write(attrs, *operands)),
    lambda term: transfers.transfer_promises(term.attrs, term.args[2], mask_of(term)),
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

    `payload` is the reader's record of it: hashable, equal for equal ops, `Structural`, and with a `name`.
    If it has `evaluate(result_types, *values) -> results`, the interpreter calls that.
    `results` may hold `types.DYNAMIC` sizes.
    """

    payload: Any
    results: tuple[Type, ...]


def _evaluate_opaque(attrs: Opaque, _: None, *operands: Any) -> Any:
    meaning = getattr(attrs.payload, "evaluate", None)
    if meaning is None:
        raise UnsupportedError(f"{attrs.payload.name} is not modelled, so a program that holds it cannot be run")
    results = meaning(attrs.results, *operands)
    return (None, *results) if attrs.results else None


OPAQUE = Op("opaque", lambda attrs, state, *_: after(state, *attrs.results), _evaluate_opaque)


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
