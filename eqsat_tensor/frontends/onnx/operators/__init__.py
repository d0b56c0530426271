"""ONNX's operators, in a file for each family. Importing a family enters it in the registry."""

from eqsat_tensor.frontends.onnx.operators import (  # noqa: F401
    attention,
    control,
    creation,
    elementwise,
    images,
    indexing,
    norms,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
)
from eqsat_tensor.frontends.onnx.registry import find

__all__ = ["find"]
