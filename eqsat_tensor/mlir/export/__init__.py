"""Terms as MLIR. Each module registers how its ops are written with `emitter.emits`."""

from eqsat_tensor.mlir.export import blocks, control, effects, lanes, linalg, scalars, tensors, vectors  # noqa: F401
from eqsat_tensor.mlir.export.function import to_mlir, to_operation

__all__ = ["to_mlir", "to_operation"]
