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

_FIRST_TAG = b"\x08"  # a serialized model starts with its IR version, and no text starts so


def from_onnx(path_or_model: str | os.PathLike[str] | bytes | ModelProto) -> Program:
    """The graph's inputs and outputs in order, with initializers as constants and named dimensions as sizes."""
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("reading ONNX needs the package onnx", hint="pip install 'eqsat-tensor[onnx]'")
    from eqsat_tensor.frontends.onnx.model import read

    return read(path_or_model)


def onnx_program(name: str, data: bytes) -> Program | None:
    """The model in a file that has been read, or None if it is of another format. Standard input has no folder."""
    if not name.lower().endswith(".onnx") and not data.startswith(_FIRST_TAG):
        return None
    return from_onnx(name if os.path.isfile(name) else data)
