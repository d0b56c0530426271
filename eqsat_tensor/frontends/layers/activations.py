"""Activation functions beyond the builders' `sigmoid` and `gelu`. Each is one elementwise op."""

from __future__ import annotations

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders.pointwise import TermLike, where
from eqsat_tensor.frontends.layers.functions import expm1, log1p
from eqsat_tensor.frontends.layers.precision import on_floats
from eqsat_tensor.ir.term import Term


def clamp(x: Term, low: TermLike | None, high: TermLike | None) -> Term:
    """A NaN stays. If the bounds cross, `high` wins."""
    raised: Term = x if low is None else pw.maximum(x, low)
    return raised if high is None else pw.minimum(raised, high)


def relu(x: Term) -> Term:
    return clamp(x, 0, None)


def leaky_relu(x: Term, slope: TermLike) -> Term:
    return pw.elementwise(lambda item, factor: where(item < 0, item * factor, item), *pw.as_terms(x, slope))


def elu(x: Term, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Term:
    """SELU has a `scale`, and CELU an `input_scale` of `1 / alpha`."""
    return on_floats(lambda item: where(item > 0.0, item * scale, expm1(item * input_scale) * (alpha * scale)), x)


def silu(x: Term, beta: float = 1.0) -> Term:
    return on_floats(lambda item: item / (1.0 + pw.exp(-item if beta == 1 else item * -beta)), x)


def softplus(x: Term) -> Term:
    return on_floats(lambda item: relu(item) + log1p(pw.exp(-abs(item))), x)


def mish(x: Term) -> Term:
    return on_floats(lambda item: item * pw.tanh(softplus(item)), x)


def hard_sigmoid(x: Term, slope: float = 1 / 6, offset: float = 0.5) -> Term:
    return on_floats(lambda item: clamp(item * slope + offset, 0.0, 1.0), x)


def hard_swish(x: Term) -> Term:
    return on_floats(lambda item: item * hard_sigmoid(item), x)
