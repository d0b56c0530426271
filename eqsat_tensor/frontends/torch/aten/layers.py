"""Products, convolutions, pools, norms and attention."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.layers import convolution, norms, pooling, resizing
from eqsat_tensor.frontends.layers.attention import attention
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.products import matmul
from eqsat_tensor.frontends.layers.shaping import reshape
from eqsat_tensor.frontends.layers.windows import SlidingWindow
from eqsat_tensor.frontends.torch.aten.pointwise import promoted
from eqsat_tensor.frontends.torch.aten.table import TracedCall, lowers, static
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS


@lowers("mm bmm mv dot _int_mm")
def _product(call: TracedCall, a: Term, b: Term) -> Term:
    return matmul(a.astype(call.dtype), b.astype(call.dtype))


@lowers("_weight_int8pack_mm")
def _quantized_product(call: TracedCall, x: Term, weight: Term, scales: Term) -> Term:
    return matmul(x.astype("f32"), (weight.astype("f32") * scales.astype("f32")[:, None]).T).astype(call.dtype)


@lowers("addmm addmv baddbmm")
def _add_product(call: TracedCall, start: Term, a: Term, b: Term, beta: float, alpha: float) -> Term:
    """With a `beta` of 0, not even a NaN of `start` counts."""
    total = matmul(a, b)
    if alpha != 1:
        total = promoted(pw.multiply, call, total, alpha)
    if beta == 0:
        return total
    return promoted(pw.add, call, total, start if beta == 1 else promoted(pw.multiply, call, start, beta))


def _for_each_axis(values: Sequence[int], rank: int) -> list[int]:
    return list(values) * rank if len(values) == 1 else list(values)


@lowers("convolution")
def _convolution(
    _: TracedCall,
    x: Term,
    weight: Term,
    bias: Term | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    transposed: bool,
    extra: Sequence[int],
    groups: int,
) -> Term:
    strides, padding, dilations, extra = (_for_each_axis(v, x.ndim - 2) for v in (strides, padding, dilations, extra))
    widths = [(each, each - more * transposed) for each, more in zip(padding, extra)]
    convolve = convolution.transposed_convolution if transposed else convolution.convolution
    return convolve(x, weight, bias, strides, widths, dilations, int(static(groups, "the number of groups")))


def _window(
    rank: int, taps: Sequence[int], strides: Sequence[int], padding: Sequence[int], dilations: Sequence[int], ceil: bool
) -> SlidingWindow:
    taps, strides, padding, dilations = (_for_each_axis(v, rank) for v in (taps, strides or taps, padding, dilations))
    return SlidingWindow(taps, strides, [(each, each) for each in padding], dilations, ceil)


def _on_batch(call: TracedCall, x: Term, rank: int, layer: Callable[[Term], Term]) -> Term:
    """A pool also takes one image that has no batch axis."""
    if x.ndim == rank + 2:
        return layer(x)
    return reshape(layer(reshape(x, [1, *x.shape])), call.shape)


def _max_pool(rank: int, call: TracedCall, x: Term, *geometry: Sequence[int] | bool) -> list[Term]:
    window = _window(rank, *geometry)  # type: ignore[arg-type]
    pools = (pooling.max_pool, pooling.max_pool_places)
    return [_on_batch(call, x, rank, functools.partial(pool, window=window)) for pool in pools]


def _average_pool(
    rank: int,
    call: TracedCall,
    x: Term,
    taps: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    ceil: bool,
    count_padding: bool,
    divisor: int | None,
) -> Term:
    window = _window(rank, taps, strides, padding, [1], ceil)
    if divisor is None:
        return _on_batch(call, x, rank, lambda batch: pooling.average_pool(batch, window, count_padding))
    return _on_batch(call, x, rank, lambda batch: pooling.sum_pool(widened(batch), window) / divisor)


def _adaptive_pool(rank: int, call: TracedCall, x: Term, _: object, largest: bool = False) -> Term:
    return _on_batch(call, x, rank, lambda batch: pooling.adaptive_pool(batch, call.shape[-rank:], largest))


def _adaptive_max_pool(rank: int, call: TracedCall, x: Term, sizes: Sequence[Size]) -> list[Term]:
    return [_adaptive_pool(rank, call, x, sizes, largest=True)]


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    lowers(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    lowers(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_pool, _rank))
    lowers(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max_pool, _rank))


def _antialiased(
    cubic: float | None, call: TracedCall, x: Term, _: object, align_corners: bool, *scales: float | None
) -> Term:
    """The filter is as wide as the step between two results, and none of it falls outside the image."""
    for axis, scale in zip((-1, -2), reversed(scales)):
        length, size = (int(static(each.shape[axis], "a size")) for each in (x, call))
        if align_corners or x.dtype not in FLOAT_BITS:
            raise UnsupportedError("it aligns corners, or rounds to integers")
        if length != size:
            places = resizing.source_places(length, size, "half_pixel", scale)
            stretch = max(1.0, 1 / scale if scale else length / size)
            x = resizing.interpolate(x, axis + x.ndim, places, cubic, stretch, skip_outside=True)
    return x


lowers("_upsample_bilinear2d_aa")(functools.partial(_antialiased, None))
lowers("_upsample_bicubic2d_aa")(functools.partial(_antialiased, -0.5))


@lowers("native_layer_norm")
def _layer_norm(
    _: TracedCall, x: Term, shape: Sequence[Size], weight: Term | None, bias: Term | None, epsilon: float
) -> Sequence[Term]:
    return norms.layer_norm(x, range(x.ndim - len(shape), x.ndim), weight, bias, epsilon)


@lowers("native_group_norm")
def _group_norm(_: TracedCall, x: Term, weight: Term | None, bias: Term | None, *numbers: float) -> Sequence[Term]:
    *_sizes, groups, epsilon = numbers
    return norms.group_norm(x, int(static(groups, "the number of groups")), weight, bias, epsilon)


@lowers("_native_batch_norm_legit_no_training _batch_norm_no_update")
def _batch_norm(
    _: TracedCall, x: Term, weight: Term | None, bias: Term | None, mean: Term, variance: Term, __: float, eps: float
) -> list[Term]:
    return [norms.batch_norm(x, mean, variance, weight, bias, eps)]


@lowers("scaled_dot_product_attention")
def _attention(
    _: TracedCall,
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    enable_gqa: bool = True,
) -> Term:
    if dropout:
        raise UnsupportedError("dropout draws random numbers")
    return attention(query, key, value, mask, causal, None if scale is None else static(scale, "the scale"))


# What `scaled_dot_product_attention` has become by the time a back end sees it. The other results serve gradients.


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _flash_on_cpu(
    call: TracedCall, q: Term, k: Term, v: Term, dropout: float, causal: bool, attn_mask: Term | None, scale: float
) -> list[Term]:
    return [_attention(call, q, k, v, attn_mask, dropout, causal, scale)]


@lowers("_scaled_dot_product_flash_attention")
def _flash(
    call: TracedCall, q: Term, k: Term, v: Term, dropout: float, causal: bool, _: bool, scale: float | None
) -> list[Term]:
    if causal and q.shape[-2] != k.shape[-2]:
        raise UnsupportedError("its causal mask is aligned with the last key")
    return [_attention(call, q, k, v, None, dropout, causal, scale)]


@lowers("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _with_bias(
    call: TracedCall,
    q: Term,
    k: Term,
    v: Term,
    bias: Term | None,
    _: bool,
    dropout: float,
    causal: bool,
    *for_debugging: bool,
    scale: float | None,
) -> list[Term]:
    return [_attention(call, q, k, v, bias, dropout, causal, scale)]
