"""Decompositions of our own, for ops that PyTorch has none for. One that gives `NotImplemented` leaves its op whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._ops import OpOverload

_aten = torch.ops.aten
_MEAN, _MAX = 1, 2  # modes of an embedding bag
_PADDING_MASK = 1  # an encoder layer's mask of the shape (batch, keys)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if source.numel() == 0:
        return x.clone()
    taken = (mask.reshape(-1).cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.reshape(-1)[taken].view(x.shape), x).contiguous()


def _distances(a: Tensor, b: Tensor, p: float, _: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1).contiguous()


def _pair_distances(x: Tensor, p: float = 2.0) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


def _add_products(start: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(start, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


def _trilinear(*arguments: Tensor | Sequence[int]) -> Tensor:
    """Only as `bilinear` uses it."""
    left, weight, right, *axes = arguments
    if axes[:4] != [[1, 3], [0], [1, 2], [2, 3]]:
        return NotImplemented
    return torch.einsum("bi,oij,bj->bo", left, weight, right).contiguous()


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    length = torch.where(large == 0, large, large * (1 + (small / large) ** 2).sqrt())
    return length.masked_fill(a.isinf() | b.isinf(), math.inf)


def _owners(starts: Tensor, count: int) -> Tensor:
    """For each of `count` places, the number of the last run that starts there or before."""
    return starts.new_zeros(count + 1).index_add(0, starts, torch.ones_like(starts))[:count].cumsum(0) - 1


def _repeat_interleave(counts: Tensor, *, output_size: int | None = None) -> Tensor:
    if output_size is None:
        return NotImplemented
    return _owners(counts.cumsum(0) - counts, output_size).to(counts.dtype)


def _bags(
    table: Tensor, indices: Tensor, starts: Tensor, mode: int, weights: Tensor | None, bags: int, padding: int
) -> Tensor:
    """The indices that do not count go to one more bag, which is dropped."""
    owners = _owners(starts.long(), indices.shape[0]).masked_fill(indices == padding, bags)
    rows = table.index_select(0, indices) if weights is None else table.index_select(0, indices) * weights[:, None]
    totals = table.new_zeros(bags + 1, table.shape[1])
    if mode == _MAX:
        return totals.scatter_reduce(0, owners[:, None].expand_as(rows), rows, "amax", include_self=False)[:bags]
    totals = totals.index_add(0, owners, rows)[:bags]
    counts = owners.new_zeros(bags + 1).index_add(0, owners, torch.ones_like(owners))[:bags, None]
    return totals / counts.clamp(min=1) if mode == _MEAN else totals


def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    starts: Tensor,
    scale_gradient: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, ...]:
    """The other three results serve only gradients."""
    bags = _bags(table, indices, starts, mode, weights, starts.shape[0] - has_last_offset, padding)
    return bags, *(starts.new_empty(0) for _ in range(3))


def _fix_filter(_: Tensor, weight: Tensor, *others: object) -> Tensor:
    """Not a decomposition. It only makes PyTorch guard on the filter's sizes, which a convolution needs to know."""
    for size in weight.shape:
        int(size)
    return NotImplemented


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    is_gelu: bool,
    norm_first: bool,
    epsilon: float,
    *rest: Tensor,
) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls in inference. Its mask hides a key wherever it is not zero."""
    if x.is_nested:
        return NotImplemented
    first_norm, second_norm, up, down = (rest[start : start + 2] for start in range(0, 8, 2))
    mask, mask_kind = (*rest[8:], None, None)[:2]
    if mask is not None:
        mask = (mask[:, None, None] if mask_kind == _PADDING_MASK else mask) == 0

    def attend(h: Tensor) -> Tensor:
        query, key, value = F.linear(h, qkv_weight, qkv_bias).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, mask)
        return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)

    def feed_forward(h: Tensor) -> Tensor:
        return F.linear((F.gelu if is_gelu else F.relu)(F.linear(h, *up)), *down)

    for block, (gain, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], gain, shift, epsilon))
        else:
            x = F.layer_norm(x + block(x), [width], gain, shift, epsilon)
    return x.contiguous()


SPELLINGS: dict[OpOverload, Callable[..., object]] = {
    _aten.convolution.default: _fix_filter,
    _aten.masked_scatter.default: _masked_scatter,
    _aten._cdist_forward.default: _distances,
    _aten._pdist_forward.default: _pair_distances,
    _aten.addbmm.default: _add_products,
    _aten._trilinear.default: _trilinear,
    _aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    _aten.hypot.default: _hypot,
    _aten.repeat_interleave.Tensor: _repeat_interleave,
    _aten._embedding_bag.default: _embedding_bag,
    _aten._embedding_bag_forward_only.default: _embedding_bag,
}
