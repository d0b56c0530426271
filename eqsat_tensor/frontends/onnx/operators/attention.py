"""Attention, in the form that the optimizer fuses. Its rarer options are left to ONNX's own definition."""

from __future__ import annotations

import math
from typing import Any

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.frontends.layers import attention as layer
from eqsat_tensor.frontends.layers.shaping import agreed, concatenate, permute, reshape
from eqsat_tensor.frontends.onnx.registry import operator
from eqsat_tensor.ir.polynomials import product
from eqsat_tensor.ir.term import Term

_BY_HEAD = [0, 2, 1, 3]


def _heads(x: Term, count: int) -> Term:
    return x if x.ndim == 4 else permute(reshape(x, [*x.shape[:2], count, -1]), _BY_HEAD)


def _within(mask: Term | None, band: Term) -> Term:
    if mask is None:
        return band
    band, mask = agreed(band, mask)
    return band & mask if mask.dtype == "i1" else pw.where(band, mask, -math.inf)


@operator("Attention")
def attention(
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    lengths: Term | None = None,
    *,
    outputs: int,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Any:
    has_window = (left_window_size, right_window_size) != (-1, -1)
    if outputs > 3 or lengths is not None or softcap or softmax_precision or has_window:
        return NotImplemented
    queries, keys, values = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    if past_key is not None and past_value is not None:
        keys, values = concatenate([past_key, keys], 2), concatenate([past_value, values], 2)
    if mask is not None and (mask.shape[-1] == keys.shape[2]) is False:  # a short mask is padded
        return NotImplemented
    if is_causal and past_key is not None:
        mask = _within(mask, layer.causal_mask(queries.shape[2], keys.shape[2], past_key.shape[2]))
    result = layer.attention(queries, keys, values, mask, bool(is_causal) and past_key is None, scale)
    if query.ndim == 3:
        result = reshape(permute(result, _BY_HEAD), [*query.shape[:2], product([result.shape[1], result.shape[3]])])
    return result, keys, values
