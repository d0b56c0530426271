"""Scaled dot-product attention, in the form that the one-pass rules fuse."""

from __future__ import annotations

import math

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.builders import reductions
from eqsat_tensor.builders.creation import arange
from eqsat_tensor.frontends.layers.precision import widened
from eqsat_tensor.frontends.layers.products import matmul
from eqsat_tensor.frontends.layers.shaping import agreed, move_axis, repeat
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.polynomials import quotient
from eqsat_tensor.ir.term import Term

_HEADS = -3


def causal_mask(queries: Size, keys: Size, offset: Size = 0) -> Term:
    """Query `i` sees the keys up to `i + offset`."""
    return arange(keys)[None, :] <= arange(offset, offset + queries)[:, None]


def _for_each_head(x: Term, query: Term) -> Term:
    """Keys or values that a group of heads shares, repeated for each of them."""
    if min(x.ndim, query.ndim) < -_HEADS or 1 in (x.shape[_HEADS], query.shape[_HEADS]):
        return x
    count = quotient(query.shape[_HEADS], x.shape[_HEADS])
    return x if count == 1 else repeat(x, count, x.ndim + _HEADS)


def _masked(scores: Term, mask: Term) -> Term:
    scores, mask = agreed(scores, mask)
    return pw.where(mask, scores, -math.inf) if mask.dtype == "i1" else scores + mask.astype(scores.dtype)


def _sees_a_key(mask: Term, band: Term | None) -> Term:
    """Worked out from the masks, which are smaller than the scores, and which exist outside the fused loop."""
    allowed = mask if mask.dtype == "i1" else pw.not_equal(mask, -math.inf)
    if band is not None:
        allowed = pw.bitwise_and(*agreed(allowed, band))
    return reductions.max(allowed, -1, keepdims=True) if allowed.ndim else allowed


def attention(
    query: Term, key: Term, value: Term, mask: Term | None = None, causal: bool = False, scale: float | None = None
) -> Term:
    """As PyTorch's `scaled_dot_product_attention`, on (..., heads, length, width). Keys may have fewer heads.

    A boolean mask is true where a key counts, and any other is added. A query that sees no key gives zeros.
    """
    scores = matmul(widened(query), move_axis(widened(_for_each_head(key, query)), -1, -2))
    width = query.shape[-1]
    if scale is None and isinstance(width, int):
        scale = 1 / math.sqrt(max(width, 1))
    if scale != 1:
        scores = scores * (pw.rsqrt(pw.as_term(width, scores.dtype)) if scale is None else scale)
    band = causal_mask(*scores.shape[-2:]) if causal else None
    for each in (mask, band):
        scores = scores if each is None else _masked(scores, each)
    result = matmul(reductions.softmax(scores), widened(_for_each_head(value, query)))
    if mask is not None:
        result, sees = agreed(result, _sees_a_key(mask, band))
        result = pw.where(sees, result, 0.0)
    return result.astype(query.dtype)
