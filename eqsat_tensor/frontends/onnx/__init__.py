"""Reading ONNX models. The package `onnx` is imported only when one is read."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING

from eqsat_tensor.errors import UnsupportedError

if TYPE_CHECKING:
    from onnx import ModelProto

    from eqsat_tensor.programs.program import Program

__all__ = ["from_onnx"]


def from_onnx(path_or_model: str | os.PathLike[str] | bytes | ModelProto) -> Program:
    """The graph's inputs and outputs in order, with initializers as constants and named dimensions as sizes."""
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("reading ONNX needs the package onnx", hint="pip install 'eqsat-tensor[onnx]'")
    from eqsat_tensor.frontends.onnx.model import read

    return read(path_or_model)
