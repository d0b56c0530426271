"""Normalizations, softmax and its logarithm. A result has the type of `x`, whatever the weights have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders import reductions
from eqsat_tensor.frontends.layers.functions import is_inf
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.shaping import agreed, along, reshape
from eqsat_tensor.ir.polynomials import quotient
from eqsat_tensor.ir.term import Term


class Normalized(NamedTuple):
    """The statistics keep their axes, with size 1. Those of 16-bit floats are f32."""

    result: Term
    mean: Term
    inverse_deviation: Term


def moments(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """The mean and the biased variance, with the axes kept."""
    wide = widened(x)
    mean = reductions.mean(wide, list(axes), keepdims=True)
    return mean, reductions.mean((wide - mean) ** 2, list(axes), keepdims=True)


def _affine(x: Term, weight: Term | None, bias: Term | None) -> Term:
    if weight is not None:
        x = pw.multiply(*agreed(x, weight.astype(x.dtype)))
    return x if bias is None else pw.add(*agreed(x, bias.astype(x.dtype)))


def _by_channel(values: Term | None, x: Term) -> Term | None:
    return None if values is None else along(values, 1, x.ndim)


def layer_norm(x: Term, axes: Sequence[int], weight: Term | None, bias: Term | None, epsilon: float) -> Normalized:
    mean, variance = moments(x, axes)
    inverse = pw.rsqrt(variance + epsilon)
    return Normalized(_affine((widened(x) - mean) * inverse, weight, bias).astype(x.dtype), mean, inverse)


def rms_norm(x: Term, axes: Sequence[int], weight: Term | None, epsilon: float) -> Term:
    wide = widened(x)
    inverse = pw.rsqrt(reductions.mean(wide**2, list(axes), keepdims=True) + epsilon)
    return _affine(wide * inverse, weight, None).astype(x.dtype)


def batch_norm(x: Term, mean: Term, variance: Term, weight: Term | None, bias: Term | None, epsilon: float) -> Term:
    """With given statistics, one for each channel of axis 1. They become one scale and one shift."""
    wide = widened(x)
    scale = _affine(pw.rsqrt(variance.astype(wide.dtype) + epsilon), weight, None)
    shift = _affine(-mean.astype(wide.dtype), scale, bias)
    return _affine(wide, _by_channel(scale, x), _by_channel(shift, x)).astype(x.dtype)


def group_norm(x: Term, groups: int, weight: Term | None, bias: Term | None, epsilon: float) -> Normalized:
    """The channels are axis 1, and each has its weight and bias. The statistics have the shape (batch, groups)."""
    grouped = reshape(widened(x), [x.shape[0], groups, quotient(x.shape[1], groups), *x.shape[2:]])
    plain, mean, inverse = layer_norm(grouped, range(2, grouped.ndim), None, None, epsilon)
    result = _affine(reshape(plain, x.shape), _by_channel(weight, x), _by_channel(bias, x))
    return Normalized(result.astype(x.dtype), reshape(mean, grouped.shape[:2]), reshape(inverse, grouped.shape[:2]))


def softmax(x: Term, axis: int) -> Term:
    return reductions.softmax(widened(x), axis).astype(x.dtype)


def log_softmax(x: Term, axis: int) -> Term:
    wide = widened(x)
    shifted = wide - reductions.max(wide, axis, keepdims=True)
    return (shifted - pw.log(reductions.sum(pw.exp(shifted), axis, keepdims=True))).astype(x.dtype)


def log_sum_exp(x: Term, axes: Sequence[int]) -> Term:
    """With the axes kept."""
    wide = widened(x)
    largest = reductions.max(wide, list(axes), keepdims=True)
    shift = pw.where(is_inf(largest), 0.0, largest)
    return (pw.log(reductions.sum(pw.exp(wide - shift), list(axes), keepdims=True)) + shift).astype(x.dtype)
