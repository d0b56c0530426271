"""The decompositions that run before a graph is lifted: ours, and PyTorch's for the ops that have no lowering."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from eqsat_tensor.frontends.torch.aten import LOWERINGS
from eqsat_tensor.frontends.torch.spellings import SPELLINGS

# These are in Core ATen, or have no place in its table, but PyTorch can spell them in ops that we take.
_BEYOND_CORE = """
    _addmm_activation _batch_norm_with_update_functional _native_batch_norm_legit _native_batch_norm_legit_functional
    native_batch_norm as_strided_copy bucketize dist grid_sampler_2d ldexp linalg_vector_norm narrow_copy permute_copy
    tril_indices triu_indices unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d view_copy
"""
# PyTorch runs these better whole than as the random numbers that they are made of.
_KEPT_WHOLE = ("aten.bernoulli", "aten.rrelu")


@functools.cache
def decompositions() -> Mapping[OpOverload, Callable[..., object]]:
    packets = {f"aten.{name}" for name in _BEYOND_CORE.split()}
    more = {op: rule for op, rule in decomposition_table.items() if str(getattr(op, "overloadpacket", "")) in packets}
    table = more | torch.export.default_decompositions().materialize()
    theirs = {
        op: rule for op, rule in table.items() if str(op) not in LOWERINGS and not str(op).startswith(_KEPT_WHOLE)
    }
    return theirs | SPELLINGS


@contextlib.contextmanager
def without_onednn() -> Iterator[None]:
    """While tracing. Or else a recurrent layer becomes one op of oneDNN."""
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before)
