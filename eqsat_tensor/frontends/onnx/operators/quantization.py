"""Quantizing, dequantizing, and products of quantized operands."""

from __future__ import annotations

from typing import Unpack

from onnx import TensorProto

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.layers import functions
from eqsat_tensor.frontends.layers.activations import clamp
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.products import matmul
from eqsat_tensor.frontends.layers.shaping import along, fitted, narrow, repeat
from eqsat_tensor.frontends.onnx.operators.images import WindowAttributes, conv
from eqsat_tensor.frontends.onnx.registry import operator
from eqsat_tensor.frontends.onnx.values import (
    NARROW_INTEGERS,
    Narrow,
    code_of,
    dtype_of,
    scalar_of,
    term_of,
    type_name,
)
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, limits


def _spread(parameter: Term, x: Term, axis: int, block_size: int = 0) -> Term:
    """A scale or a zero point, to broadcast against `x`: one for all, one for each slice, or one for each block."""
    if all(size == 1 for size in parameter.shape):
        return scalar_of(parameter)
    axis = as_axis(axis, x)
    if block_size:
        parameter = narrow(repeat(parameter, block_size, axis), axis, 0, x.shape[axis])
    elif parameter.ndim == 1:
        parameter = along(parameter, axis, x.ndim)
    return fitted(parameter, x.shape)


def _rounded(scaled: Term, zero: Term | None, code: int) -> Term | Narrow:
    """To the nearest even number, moved by the zero point, and saturated. A NaN becomes the least value."""
    name = type_name(code)
    if name.startswith("float"):
        raise UnsupportedError(f"quantizing to {name} is not supported")
    dtype = ("u8" if name.startswith("u") else "i8") if name in NARROW_INTEGERS else dtype_of(code)
    low, high = NARROW_INTEGERS.get(name, limits(dtype))

    def saturated(item: Term, offset: Term) -> Term:
        moved = functions.round_even(widened(item)) + offset.astype(widened(item).dtype)
        return pw.where(moved > low, clamp(moved, None, high), low).astype(dtype)

    result = pw.elementwise(saturated, scaled, pw.constant(0) if zero is None else zero)
    return Narrow(result, code) if name in NARROW_INTEGERS else result


@operator("QuantizeLinear", any_values=True)
def quantize(
    x: Term,
    scale: Term | Narrow,
    zero: Term | Narrow | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Term | Narrow:
    """`saturate` is for 8-bit floats."""
    divisor = _spread(term_of(scale), x, axis, block_size)
    working = dtype_of(precision) if precision else divisor.dtype if divisor.dtype in FLOAT_BITS else "f64"
    offset = None if zero is None else _spread(term_of(zero), x, axis, block_size)
    code = (output_dtype or TensorProto.UINT8) if zero is None else code_of(zero)
    return _rounded(x.astype(working) / divisor.astype(working), offset, code)


@operator("DequantizeLinear", any_values=True)
def dequantize(
    x: Term | Narrow,
    scale: Term | Narrow,
    zero: Term | Narrow | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Term:
    numbers = term_of(x).astype("f32")
    if zero is not None:
        numbers = numbers - _spread(term_of(zero), numbers, axis, block_size).astype("f32")
    result = numbers * _spread(term_of(scale), numbers, axis, block_size).astype("f32")
    return result.astype(dtype_of(output_dtype) if output_dtype else term_of(scale).dtype)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Term) -> tuple[Term | Narrow, ...]:
    """The range always holds 0. If it holds nothing else, the scale is 1."""
    low, high = clamp(x.min(), None, 0.0), clamp(x.max(), 0.0, None)
    scale = pw.where(pw.equal(high, low), 1.0, (high - low) / 255.0)
    zero = term_of(_rounded(-low / scale, None, TensorProto.UINT8))
    return quantize(x, scale, zero), scale, zero


def _centred(x: Term, zero: Term | None, axis: int) -> Term:
    return x.astype("i32") if zero is None else x.astype("i32") - _spread(zero, x, axis).astype("i32")


@operator("MatMulInteger")
def matmul_integer(a: Term, b: Term, a_zero: Term | None = None, b_zero: Term | None = None) -> Term:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@operator("ConvInteger")
def conv_integer(
    x: Term,
    w: Term,
    x_zero: Term | None = None,
    w_zero: Term | None = None,
    *,
    group: int,
    **sliding: Unpack[WindowAttributes],
) -> Term:
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), group=group, **sliding)


def _requantized(sums: Term, first: Term, second: Term, scale: Term, zero: Term) -> Term | Narrow:
    factor = first.astype("f32") * second.astype("f32") / scale.astype("f32")
    return _rounded(sums.astype("f32") * factor, zero, code_of(zero))


@operator("QLinearMatMul")
def quantized_matmul(
    a: Term, a_scale: Term, a_zero: Term, b: Term, b_scale: Term, b_zero: Term, scale: Term, zero: Term
) -> Term | Narrow:
    sums = matmul_integer(a, b, a_zero, b_zero)
    scales = _spread(a_scale, sums, -2), _spread(b_scale, sums, -1), _spread(scale, sums, -2)
    return _requantized(sums, *scales, _spread(zero, sums, -2))


@operator("QLinearConv")
def quantized_conv(
    x: Term,
    x_scale: Term,
    x_zero: Term,
    w: Term,
    w_scale: Term,
    w_zero: Term,
    scale: Term,
    zero: Term,
    bias: Term | None = None,
    *,
    group: int,
    **sliding: Unpack[WindowAttributes],
) -> Term | Narrow:
    sums = conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), bias, group=group, **sliding)
    return _requantized(sums, scalar_of(x_scale), _spread(w_scale, sums, 1), scalar_of(scale), scalar_of(zero))
