"""Normalizations and softmax."""

from __future__ import annotations

from collections.abc import Callable

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders import reductions, selections
from eqsat_tensor.builders.creation import arange
from eqsat_tensor.builders.sizes import as_axis
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.layers import functions, norms, pooling
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.shaping import agreed, along, repeat, reshape
from eqsat_tensor.frontends.layers.windows import SlidingWindow
from eqsat_tensor.frontends.onnx.registry import choice, operator
from eqsat_tensor.frontends.onnx.values import dtype_of
from eqsat_tensor.ir.polynomials import product, quotient
from eqsat_tensor.ir.term import Term


def _hardmax(x: Term, axis: int) -> Term:
    places = along(arange(x.shape[axis]), as_axis(axis, x), x.ndim)
    return pw.equal(places, selections.argmax(x, axis, keepdims=True)).astype(x.dtype)


def _log_softmax(x: Term, axis: int) -> Term:
    """ONNX asks for relative accuracy near 0 too. So the largest element's 1 is kept out of the sum."""
    wide = widened(x)
    shifted = wide - reductions.max(wide, axis, keepdims=True)
    is_largest = pw.equal(shifted, 0.0)
    rest = reductions.sum(pw.where(is_largest, 0.0, pw.exp(shifted)), axis, keepdims=True)
    ties = reductions.sum(is_largest, axis, keepdims=True, dtype=wide.dtype) - 1.0
    return (shifted - functions.log1p(rest + ties)).astype(x.dtype)


def _over_the_rest(function: Callable[[Term, int], Term]) -> Callable[..., Term]:
    """Before opset 13, all the axes from `axis` on count as one."""

    def convert(x: Term, *, axis: int) -> Term:
        first = as_axis(axis, x)
        return reshape(function(reshape(x, [*x.shape[:first], product(x.shape[first:])]), first), x.shape)

    return convert


for _name, _function in {"Softmax": norms.softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}.items():
    operator(_name)(_over_the_rest(_function))
    operator(_name, since=13)(_function)


def _stashed(x: Term, stash_type: int) -> Term:
    """Statistics are never taken in less than the operand's precision, nor in less than f32."""
    return x.astype("f64") if dtype_of(stash_type) == "f64" else x


@operator("LayerNormalization")
def layer_norm(
    x: Term, scale: Term, bias: Term | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Term, ...]:
    result, *statistics = norms.layer_norm(
        _stashed(x, stash_type), range(as_axis(axis, x), x.ndim), scale, bias, epsilon
    )
    return result.astype(x.dtype), *(each.astype(dtype_of(stash_type)) for each in statistics)


@operator("RMSNormalization")
def rms_norm(x: Term, scale: Term, *, axis: int, epsilon: float, stash_type: int) -> Term:
    return norms.rms_norm(_stashed(x, stash_type), range(as_axis(axis, x), x.ndim), scale, epsilon).astype(scale.dtype)


@operator("BatchNormalization")
def batch_norm(
    x: Term,
    scale: Term,
    bias: Term,
    mean: Term,
    variance: Term,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Term, ...]:
    if not spatial:
        raise UnsupportedError("it has statistics for each pixel")
    images = reshape(x, [*x.shape, 1]) if x.ndim == 1 else x
    if not training_mode:
        return (reshape(norms.batch_norm(images, mean, variance, scale, bias, epsilon), x.shape),)
    own = [reshape(each, [-1]) for each in norms.moments(images, [0, *range(2, x.ndim)])]
    pairs = (agreed(old, new.astype(old.dtype)) for old, new in zip((mean, variance), own))
    running = (old * momentum + new * (1 - momentum) for old, new in pairs)
    return reshape(norms.batch_norm(images, own[0], own[1], scale, bias, epsilon), x.shape), *running


@operator("InstanceNormalization")
def instance_norm(x: Term, scale: Term, bias: Term, *, epsilon: float) -> Term:
    return norms.layer_norm(x, range(2, x.ndim), along(scale, 1, x.ndim), along(bias, 1, x.ndim), epsilon).result


@operator("GroupNormalization", since=21)
def group_norm(x: Term, scale: Term, bias: Term, *, num_groups: int, epsilon: float, stash_type: int = 1) -> Term:
    return norms.group_norm(_stashed(x, stash_type), num_groups, scale, bias, epsilon).result.astype(x.dtype)


@operator("GroupNormalization")
def group_norm_18(x: Term, scale: Term, bias: Term, *, num_groups: int, epsilon: float) -> Term:
    """It has one scale and one bias for each group."""
    scale, bias = (repeat(each, quotient(x.shape[1], num_groups), 0) for each in (scale, bias))
    return group_norm(x, scale, bias, num_groups=num_groups, epsilon=epsilon)


@operator("LpNormalization")
def lp_norm(x: Term, *, axis: int, p: int) -> Term:
    wide = widened(x)
    total = reductions.sum(choice({1: abs(wide), 2: wide**2}, p, "p"), axis, keepdims=True)
    return pw.where(pw.equal(total, 0.0), 0.0, wide / (total if p == 1 else pw.sqrt(total))).astype(x.dtype)


@operator("LRN")
def local_response_norm(x: Term, *, alpha: float, beta: float, bias: float, size: int) -> Term:
    wide = widened(x)
    squares = reshape(wide**2, [x.shape[0], 1, x.shape[1], product(x.shape[2:])])
    sums = pooling.sum_pool(squares, SlidingWindow([size, 1], [1, 1], [((size - 1) // 2, size // 2), (0, 0)], [1, 1]))
    return (wide / functions.power(reshape(sums, x.shape) * (alpha / size) + bias, beta)).astype(x.dtype)
