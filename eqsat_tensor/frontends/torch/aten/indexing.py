"""Reading and writing at tensors of indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from eqsat_tensor.builders import gathering
from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.creation import full
from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.layers import scattering
from eqsat_tensor.frontends.layers.scattering import Combine
from eqsat_tensor.frontends.layers.shaping import agreed, along, as_tensor, narrow, reshape
from eqsat_tensor.frontends.torch.aten.pointwise import operand
from eqsat_tensor.frontends.torch.aten.reductions import with_an_axis
from eqsat_tensor.frontends.torch.aten.table import TensorOrNumber, TracedCall, lowers
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, limits

_MASKS = ("i1", "u8")
_COMBINERS: dict[str, Combine] = {
    **dict.fromkeys(("sum", "add", "mean"), pw.add),
    **dict.fromkeys(("prod", "multiply"), pw.multiply),
    "amax": pw.maximum,
    "amin": pw.minimum,
}


def _natural(indices: Term) -> Term:
    """For the ops in which a negative index is out of range, and does not count from the end."""
    return indices.astype("u64")


@lowers("embedding")
def _embedding(_: TracedCall, table: Term, indices: Term, *for_gradients: object) -> Term:
    return gathering.take(table, _natural(indices))


@lowers("index_select")
def _index_select(call: TracedCall, x: Term, axis: int, indices: Term) -> Term:
    return reshape(gathering.take(with_an_axis(x), _natural(indices), axis), call.shape)


@lowers("gather")
def _gather(call: TracedCall, x: Term, axis: int, indices: Term, sparse_grad: bool) -> Term:
    x, indices = with_an_axis(x), with_an_axis(indices)
    for other, size in enumerate(indices.shape):
        if other != as_axis(axis, x) and size != x.shape[other]:
            x = narrow(x, other, 0, size)
    return reshape(gathering.take_along_axis(x, _natural(indices), axis), call.shape)


def _by_axis(indices: Sequence[Term | None]) -> dict[int, Term]:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype in _MASKS for each in given.values()):
        raise UnsupportedError("a mask picks a number of elements that depends on data")
    return dict(zip(given, agreed(*given.values())))


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(_: TracedCall, x: Term, indices: Sequence[Term | None]) -> Term:
    given = _by_axis(indices)
    stand_together = max(given) - min(given) < len(given)
    return gathering.gather(x, given, min(given) if stand_together else 0)


@lowers("index_put _unsafe_index_put")
def _index_put(_: TracedCall, x: Term, indices: Sequence[Term | None], values: Term, accumulate: bool) -> Term:
    values = values.astype(x.dtype)
    (axis, first), *others = ((axis, each) for axis, each in enumerate(indices) if each is not None)
    if not others and first.dtype in _MASKS and set(values.shape) <= {1}:
        mask, x, value = agreed(along(first.astype("i1"), axis, x.ndim), x, reshape(values, []))
        return pw.where(mask, x + value if accumulate else value, x)
    given = _by_axis(indices)
    return scattering.index_put(x, list(map(given.get, range(len(indices)))), values, pw.add if accumulate else None)


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(
    call: TracedCall, x: Term, axis: int, indices: Term, values: TensorOrNumber, reduce: str | None = None
) -> Term:
    if 0 in indices.shape:
        return x
    updates, combine = as_tensor(operand(values, x.dtype)), None if reduce is None else _COMBINERS[reduce]
    return reshape(scattering.scatter(with_an_axis(x), axis, with_an_axis(indices), updates, combine), call.shape)


lowers("scatter_add")(functools.partial(_scatter, reduce="sum"))


@lowers("scatter_reduce.two")
def _scatter_reduce(
    call: TracedCall, x: Term, axis: int, indices: Term, values: Term, reduce: str, include_self: bool
) -> Term:
    if not include_self:
        least, greatest = limits(x.dtype)
        x = _scatter(call, x, axis, indices, {"prod": 1, "amax": least, "amin": greatest}.get(reduce, 0))
    totals = _scatter(call, x, axis, indices, values, reduce)
    if reduce != "mean":
        return totals
    counts = _scatter(call, full(x.shape, int(include_self), "i64"), axis, indices, 1, "sum")
    divide = pw.divide if x.dtype in FLOAT_BITS else pw.floor_divide
    return divide(totals, pw.maximum(counts, 1).astype(x.dtype))
