"""Tensors that are made from sizes and numbers."""

from __future__ import annotations

from eqsat_tensor.builders.creation import arange, full
from eqsat_tensor.frontends.torch.aten.pointwise import computed_in, operand
from eqsat_tensor.frontends.torch.aten.table import TensorOrNumber, TracedCall, lowers
from eqsat_tensor.ir.index import Index
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS


@lowers("scalar_tensor")
def filled(call: TracedCall, value: TensorOrNumber) -> Term:
    filler = operand(value, call.dtype).astype(call.dtype)
    return full(call.shape, filler if filler.kind == "scalar" else filler[()], call.dtype)


@lowers("full full_like new_full fill.Scalar fill.Tensor")
def _full(call: TracedCall, *arguments: TensorOrNumber) -> Term:
    return filled(call, arguments[-1])


@lowers("zeros zeros_like new_zeros zero")
@lowers("empty.memory_format empty_like empty_strided empty_permuted new_empty new_empty_strided")
def _zeros(call: TracedCall, *_: object) -> Term:
    return filled(call, 0)


@lowers("ones ones_like new_ones")
def _ones(call: TracedCall, *_: object) -> Term:
    return filled(call, 1)


@lowers("arange.start arange.start_step")
def _steps(call: TracedCall, start: TensorOrNumber, _: object, step: TensorOrNumber = 1) -> Term:
    (count,) = call.shape
    if isinstance(start, int | Index) and isinstance(step, int):
        return arange(start, start + count * step, step).astype(call.dtype)
    working = "f64" if call.dtype in FLOAT_BITS else "i64"
    return computed_in(working, lambda at, first, by: first + at * by, arange(count), start, step, result=call.dtype)


@lowers("arange")
def _count(call: TracedCall, stop: object) -> Term:
    return _steps(call, 0, stop)


@lowers("iota", "prims")
def _iota(call: TracedCall, length: object, start: TensorOrNumber, step: TensorOrNumber) -> Term:
    return _steps(call, start, length, step)
