"""Elementwise ops, with PyTorch's type promotion. Each becomes one op, which computes 16-bit floats in f32."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx.node import map_arg

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.activations import gelu, sigmoid
from eqsat_tensor.frontends.layers import activations, functions
from eqsat_tensor.frontends.layers.precision import working_dtype
from eqsat_tensor.frontends.layers.shaping import agreed, expand
from eqsat_tensor.frontends.torch.aten.table import TensorOrNumber, TracedCall, lowers, static
from eqsat_tensor.frontends.torch.tensors import dtype_of
from eqsat_tensor.ir.index import Index
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS
from eqsat_tensor.ops.scalars import arith


def operand(value: TensorOrNumber, dtype: str) -> Term:
    """A number becomes a scalar of this type, as C++ would convert it. A term stays as it is."""
    if isinstance(value, Term):
        return value
    if isinstance(value, Index):
        return pw.as_term(value, "i64").astype(dtype)
    number = static(value, "an operand")
    if dtype in FLOAT_BITS:
        return pw.constant(float(number), dtype)
    return pw.constant(bool(number) if dtype == "i1" else int(number) % 2 ** BITS[dtype], dtype)


def computed_in(dtype: str, function: Callable[..., Term], *operands: TensorOrNumber, result: str) -> Term:
    terms = agreed(*(operand(each, dtype) for each in operands))
    return pw.elementwise(lambda *items: function(*(item.astype(dtype) for item in items)).astype(result), *terms)


def promoted(function: Callable[..., Term], call: TracedCall, *operands: TensorOrNumber) -> Term:
    """A function of scalars, on operands that are converted to the result's type."""
    return computed_in(working_dtype(call.dtype), function, *operands, result=call.dtype)


def _compared(function: Callable[..., Term], call: TracedCall, *operands: TensorOrNumber) -> Term:
    traced = map_arg(call.node.args, lambda node: node.meta["val"])
    _, common = elementwise_dtypes(*traced, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
    return computed_in(dtype_of(common), function, *operands, result="i1")


def _sign(x: Term) -> Term:
    """Unlike NumPy's, it is 0 for a NaN."""
    return x if x.dtype == "i1" else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _sign_bit(x: Term) -> Term:
    negative: Term = (arith("copysign", pw.constant(1, x.dtype), x) if x.dtype in FLOAT_BITS else x) < 0
    return negative


def _floor_divide(a: Term, b: Term) -> Term:
    """Of floats as Python's, in which the remainder is taken off first so that the quotient is nearly whole."""
    if a.dtype not in FLOAT_BITS:
        return pw.floor_divide(a, b)
    rest = functions.fmod(a, b)
    whole = functions.round_even((a - rest) / b)
    return pw.where(pw.equal(b, 0), a / b, pw.where(pw.not_equal(rest, 0) & ((rest < 0) ^ (b < 0)), whole - 1, whole))


def _skipping_nan(name: str, of_integers: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    return lambda a, b: arith(name, a, b) if a.dtype in FLOAT_BITS else of_integers(a, b)


_PROMOTED: dict[str, Callable[..., Term]] = {
    "abs": pw.abs,
    "neg": pw.negative,
    "sign sgn": _sign,
    "ceil": functions.rounding(pw.ceil),
    "floor": functions.rounding(pw.floor),
    "trunc": functions.rounding(functions.trunc),
    "round": functions.rounding(functions.round_even),
    "reciprocal": lambda x: 1.0 / x,
    **{name: getattr(pw, name) for name in ("exp", "log", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf")},
    **{name: getattr(functions, name) for name in ("exp2", "expm1", "log2", "log10", "log1p", "tan", "atan2")},
    **{name: getattr(functions, name) for name in ("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")},
    "sigmoid": sigmoid,
    "relu": activations.relu,
    "silu": activations.silu,
    "mish": activations.mish,
    "hardsigmoid": activations.hard_sigmoid,
    "hardswish": activations.hard_swish,
    "leaky_relu": activations.leaky_relu,
    "hardtanh": activations.clamp,
    "mul.Tensor mul.Scalar": pw.multiply,
    "div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar": pw.divide,
    "floor_divide floor_divide.Scalar": _floor_divide,
    "fmod.Tensor fmod.Scalar": functions.fmod,
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": functions.remainder,
    "pow.Tensor_Tensor pow.Scalar": functions.power,
    "copysign.Tensor copysign.Scalar": functions.copysign,
    "maximum clamp_min clamp_min.Tensor": pw.maximum,
    "minimum clamp_max clamp_max.Tensor": pw.minimum,
    "fmax": _skipping_nan("maxnumf", pw.maximum),
    "fmin": _skipping_nan("minnumf", pw.minimum),
    "bitwise_not": pw.invert,
}
_ON_BITS: dict[str, Callable[..., Term]] = {
    "and": pw.bitwise_and,
    "or": pw.bitwise_or,
    "xor": pw.bitwise_xor,
    "left_shift": pw.left_shift,
    "right_shift": pw.right_shift,
}
_COMPARED: dict[str, Callable[..., Term]] = {
    "eq.Tensor eq.Scalar": pw.equal,
    "ne.Tensor ne.Scalar": pw.not_equal,
    **{f"{name}.Tensor {name}.Scalar": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "isnan": functions.is_nan,
    "isinf": functions.is_inf,
    "signbit": _sign_bit,
}
_LOGICAL = {"not": pw.invert, "and": pw.bitwise_and, "or": pw.bitwise_or, "xor": pw.bitwise_xor}

for _overloads, _function in _PROMOTED.items():
    lowers(_overloads)(functools.partial(promoted, _function))
for _name, _function in _ON_BITS.items():
    _forms = " ".join(f"bitwise_{_name}.{form}" for form in ("Tensor", "Scalar_Tensor"))
    _with_number = f"bitwise_{_name}.{'Tensor_Scalar' if 'shift' in _name else 'Scalar'}"
    lowers(f"{_forms} {_with_number}")(functools.partial(promoted, _function))
lowers("__lshift__.Tensor __lshift__.Scalar")(functools.partial(promoted, pw.left_shift))
lowers("__rshift__.Tensor __rshift__.Scalar")(functools.partial(promoted, pw.right_shift))
for _overloads, _function in _COMPARED.items():
    lowers(_overloads)(functools.partial(_compared, _function))


def _logical(function: Callable[..., Term], _: TracedCall, *operands: Term) -> Term:
    return computed_in("i1", function, *operands, result="i1")


for _name, _function in _LOGICAL.items():
    lowers(f"logical_{_name}")(functools.partial(_logical, _function))


def _scaled(
    combine: Callable[..., Term], call: TracedCall, a: TensorOrNumber, b: TensorOrNumber, alpha: TensorOrNumber
) -> Term:
    if isinstance(alpha, int | float) and alpha == 1:
        return promoted(combine, call, a, b)
    return promoted(lambda x, y, factor: combine(x, y * factor), call, a, b, alpha)


@lowers("add.Tensor add.Scalar")
def _add(call: TracedCall, a: TensorOrNumber, b: TensorOrNumber, alpha: TensorOrNumber) -> Term:
    return _scaled(pw.add, call, a, b, alpha)


@lowers("sub.Tensor sub.Scalar")
def _subtract(call: TracedCall, a: TensorOrNumber, b: TensorOrNumber, alpha: TensorOrNumber) -> Term:
    return _scaled(pw.subtract, call, a, b, alpha)


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(call: TracedCall, a: TensorOrNumber, b: TensorOrNumber, rounding_mode: str | None) -> Term:
    def toward_zero(x: Term, y: Term) -> Term:
        return functions.rounding(functions.trunc)(functions.divide(x, y))

    return promoted({None: pw.divide, "floor": _floor_divide, "trunc": toward_zero}[rounding_mode], call, a, b)


@lowers("pow.Tensor_Scalar")
def _power(call: TracedCall, base: Term, exponent: TensorOrNumber) -> Term:
    if isinstance(exponent, int | float):
        return promoted(lambda x: functions.power(x, exponent), call, base)
    return promoted(functions.power, call, base, exponent)


@lowers("round.decimals")
def _round_to(call: TracedCall, x: Term, decimals: int) -> Term:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return promoted(lambda item: functions.round_even(item / scale) * scale, call, x)
    return promoted(lambda item: functions.round_even(item * scale) / scale, call, x)


@lowers("clamp clamp.Tensor")
def _clamp(call: TracedCall, x: Term, low: TensorOrNumber | None, high: TensorOrNumber | None) -> Term:
    if low is not None and high is not None:
        return promoted(activations.clamp, call, x, low, high)
    if low is not None:
        return promoted(pw.maximum, call, x, low)
    return x if high is None else promoted(pw.minimum, call, x, high)


@lowers("gelu")
def _gelu(_: TracedCall, x: Term, approximate: str) -> Term:
    return gelu(x, approximate)


@lowers("elu")
def _elu(_: TracedCall, x: Term, *factors: TensorOrNumber) -> Term:
    return activations.elu(x, *(static(factor, "a factor") for factor in factors))


@lowers("where.self")
def _where(call: TracedCall, condition: Term, a: TensorOrNumber, b: TensorOrNumber) -> Term:
    def choose(test: Term, first: Term, second: Term) -> Term:
        return pw.where(test.astype("i1"), first.astype(call.dtype), second.astype(call.dtype))

    return pw.elementwise(choose, *agreed(condition, operand(a, call.dtype), operand(b, call.dtype)))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(call: TracedCall, x: Term, mask: Term, value: TensorOrNumber) -> Term:
    return _where(call, mask, value, x)


@lowers("clone _to_copy lift_fresh_copy")
@lowers("convert_element_type", "prims")
def _converted(call: TracedCall, x: Term, *_: object) -> Term:
    return x.astype(call.dtype)


@lowers("copy")
def _copy(call: TracedCall, _: Term, source: TensorOrNumber) -> Term:
    return expand(operand(source, call.dtype).astype(call.dtype), call.shape)
