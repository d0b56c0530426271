"""Reading and writing MLIR text."""

from eqsat_tensor.mlir.document import MlirFile, parse_mlir
from eqsat_tensor.mlir.export import to_mlir

__all__ = ["MlirFile", "parse_mlir", "to_mlir"]
