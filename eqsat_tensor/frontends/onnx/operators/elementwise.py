"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from eqsat_tensor.builders import activations as builtin
from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.creation import full
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.layers import activations, functions
from eqsat_tensor.frontends.layers.precision import on_floats
from eqsat_tensor.frontends.onnx.registry import choice, operator
from eqsat_tensor.frontends.onnx.values import (
    Edge,
    Narrow,
    broadcastable,
    code_of,
    dtype_of,
    known_numbers,
    numbers,
    scalar_of,
    term_of,
)
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS
from eqsat_tensor.ops.scalars import arith


def _folded(function: Callable[[Term, Term], Term]) -> Callable[..., Term]:
    return lambda *operands: functools.reduce(function, operands)


_PLAIN: dict[str, Callable[..., Term]] = {
    "Abs": pw.abs,
    "Acos": functions.acos,
    "Acosh": functions.acosh,
    "Add": pw.add,
    "And": pw.bitwise_and,
    "Asin": functions.asin,
    "Asinh": functions.asinh,
    "Atan": functions.atan,
    "Atanh": functions.atanh,
    "BitwiseAnd": pw.bitwise_and,
    "BitwiseNot": pw.invert,
    "BitwiseOr": pw.bitwise_or,
    "BitwiseXor": pw.bitwise_xor,
    "Ceil": functions.rounding(pw.ceil),
    "Cos": pw.cos,
    "Cosh": functions.cosh,
    "Div": functions.divide,
    "Equal": pw.equal,
    "Erf": pw.erf,
    "Exp": pw.exp,
    "Expm1": functions.expm1,
    "Floor": functions.rounding(pw.floor),
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "HardSwish": activations.hard_swish,
    "IsNaN": functions.is_nan,
    "Less": pw.less,
    "LessOrEqual": pw.less_equal,
    "Log": pw.log,
    "Log1p": functions.log1p,
    "Max": _folded(pw.maximum),
    "Mean": lambda *operands: functools.reduce(pw.add, operands) / len(operands),
    "Min": _folded(pw.minimum),
    "Mish": activations.mish,
    "Mul": pw.multiply,
    "Neg": pw.negative,
    "Not": pw.invert,
    "Or": pw.bitwise_or,
    "PRelu": activations.leaky_relu,
    "Reciprocal": lambda x: 1.0 / x,
    "Relu": activations.relu,
    "Round": functions.rounding(functions.round_even),
    "Sigmoid": builtin.sigmoid,
    "Sign": functions.sign,
    "Sin": pw.sin,
    "Sinh": functions.sinh,
    "Softplus": activations.softplus,
    "Softsign": lambda x: on_floats(lambda item: item / (1.0 + abs(item)), x),
    "Sqrt": pw.sqrt,
    "Sub": pw.subtract,
    "Sum": _folded(pw.add),
    "Tan": functions.tan,
    "Tanh": pw.tanh,
    "Where": pw.where,
    "Xor": pw.bitwise_xor,
}


def _broadcasting(function: Callable[..., Term]) -> Callable[..., Term]:
    return lambda *operands: function(*broadcastable(*operands))


for _name, _function in _PLAIN.items():
    operator(_name)(_broadcasting(_function))

operator("Celu")(lambda x, alpha: activations.elu(x, alpha, input_scale=1 / alpha))
operator("Elu")(lambda x, alpha: activations.elu(x, alpha))
operator("Selu")(lambda x, alpha, gamma: activations.elu(x, alpha, gamma))
operator("Gelu")(builtin.gelu)
operator("HardSigmoid")(lambda x, alpha, beta: activations.hard_sigmoid(x, alpha, beta))
operator("LeakyRelu")(lambda x, alpha: activations.leaky_relu(x, alpha))
operator("Swish")(lambda x, alpha: activations.silu(x, alpha))
operator("ThresholdedRelu")(lambda x, alpha: pw.where(x > alpha, x, 0.0))


@operator("Identity", any_values=True)
def identity(x: Edge) -> Edge:
    return x


@operator("Pow")
def power(base: Term, exponent: Term) -> Term:
    base, exponent = broadcastable(base, exponent)
    if base.dtype not in FLOAT_BITS:
        if exponent.dtype in FLOAT_BITS:
            return functions.power(base.astype("f64"), exponent).astype(base.dtype)
        return functions.power(base, exponent.astype("i64"))
    known = known_numbers(exponent) if exponent.kind == "scalar" or not exponent.ndim else None
    return functions.power(base, exponent if known is None else known[0])


@operator("Mod")
def modulo(a: Term, b: Term, *, fmod: int) -> Term:
    return (functions.fmod if fmod else functions.remainder)(*broadcastable(a, b))


@operator("BitShift")
def shift(x: Term, count: Term, *, direction: str) -> Term:
    return choice({"LEFT": pw.left_shift, "RIGHT": pw.right_shift}, direction, "direction")(*broadcastable(x, count))


@operator("Clip")
def clip(x: Term, min: Term | float | None = None, max: Term | float | None = None) -> Term:
    low, high = (scalar_of(bound) if isinstance(bound, Term) else bound for bound in (min, max))
    return activations.clamp(x, low, high)


@operator("IsInf")
def is_inf(x: Term, *, detect_negative: int, detect_positive: int) -> Term:
    def test(item: Term) -> Term:
        above, below = pw.equal(item, math.inf), pw.equal(item, -math.inf)
        return (above & bool(detect_positive)) | (below & bool(detect_negative))

    return pw.elementwise(test, x)


@operator("Cast", any_values=True)
def cast(x: Term | Narrow, *, to: int, saturate: int = 1, round_mode: str = "up") -> Term:
    """The other attributes are for casts to 8-bit floats."""
    return term_of(x).astype(dtype_of(to))


@operator("CastLike", any_values=True)
def cast_like(x: Term | Narrow, like: Term | Narrow, *, saturate: int = 1, round_mode: str = "up") -> Term:
    return cast(x, to=code_of(like))


@operator("BitCast")
def bit_cast(x: Term, *, to: int) -> Term:
    dtype = dtype_of(to)
    if "i1" in (x.dtype, dtype):
        return x.astype(dtype)
    return pw.elementwise(lambda item: arith("bitcast", item, option=dtype), x)


@operator("Dropout")
def dropout(
    x: Term, ratio: Term | float | None = None, training: Term | None = None, *, seed: int = 0
) -> tuple[Term, Term]:
    is_idle = isinstance(ratio, Term) and known_numbers(ratio) == [0]
    if training is not None and not is_idle and any(numbers(training, "training mode")):
        raise UnsupportedError("in training mode it draws random numbers")
    return x, full(x.shape, True, "i1")
