"""ATen's ops as terms. Each module fills `table.LOWERINGS` for one family."""

from eqsat_tensor.frontends.torch.aten import creation, indexing, layers, pointwise, reductions, views
from eqsat_tensor.frontends.torch.aten.table import LOWERINGS

__all__ = ["LOWERINGS", "creation", "indexing", "layers", "pointwise", "reductions", "views"]
