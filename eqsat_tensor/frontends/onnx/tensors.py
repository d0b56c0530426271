"""A model's stored tensors as constants. External data is mapped, and only from the model's own folder."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path, PurePosixPath

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.onnx.values import DTYPES, NARROW_INTEGERS, Narrow, dtype_of, type_name
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped, dtype_name
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops import leaves


def _constant(array: NDArray) -> Term:
    return leaves.constant(array, Shaped("tensor", array.shape, dtype_name(array.dtype)))


def _value(array: NDArray, code: int) -> Term | Narrow:
    if code in DTYPES:
        return _constant(array)
    name = type_name(code)
    wider = np.float32 if name.startswith("float") else np.uint8 if name.startswith("u") else np.int8
    return Narrow(_constant(array.astype(wider)), code)


def _check_type(tensor: TensorProto) -> None:
    name = type_name(tensor.data_type)
    if name not in NARROW_INTEGERS and not name.startswith("float"):
        dtype_of(tensor.data_type)
    if any(size < 0 for size in tensor.dims):
        raise ParseError(f"its shape {list(tensor.dims)} has a negative size")


def _inline(tensor: TensorProto) -> NDArray:
    try:
        return numpy_helper.to_array(tensor)
    except ValueError:
        shape = list(tensor.dims)
        raise ParseError(f"its data does not fit {type_name(tensor.data_type)} of the shape {shape}") from None


class TensorReader:
    """`model` is the model's file, if it came from one."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._mapped: dict[Path, NDArray] = {}

    def read(self, tensor: TensorProto | SparseTensorProto) -> Term | Narrow:
        if isinstance(tensor, TensorProto):
            return _value(self._array(tensor), tensor.data_type)
        values, places = self._array(tensor.values), self._array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
        return _value(dense, tensor.values.data_type)

    def _array(self, tensor: TensorProto) -> NDArray:
        _check_type(tensor)
        if tensor.data_location != TensorProto.EXTERNAL:
            return _inline(tensor)
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, dtype = fields.get("location", ""), helper.tensor_dtype_to_np_dtype(tensor.data_type)
        whole, start = self._bytes(location), int(fields.get("offset") or 0)
        is_plain = tensor.data_type in DTYPES and sys.byteorder == "little"
        needed = math.prod(tensor.dims) * dtype.itemsize
        length = int(fields.get("length") or (needed if is_plain else len(whole) - start))
        if start < 0 or length < 0 or start + length > len(whole):
            raise ParseError(f"the external data in {location!r} is cut short, at {len(whole):,} bytes")
        data = whole[start : start + length]
        if is_plain and length == needed:
            return np.require(data.view(dtype).reshape(tuple(tensor.dims)), requirements="A")
        return _inline(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes()))

    def _path(self, location: str) -> Path:
        """A link may also lead to where the model's own link does, as in a download cache."""
        if self._model is None:
            raise UnsupportedError(f"its data is in {location!r}; give the model's path, so that its folder is known")
        relative = PurePosixPath(location.replace("\\", "/"))
        folders = (os.path.realpath(self._model.parent), os.path.dirname(os.path.realpath(self._model)))
        if "\0" not in location and not relative.is_absolute() and ".." not in relative.parts:
            path = Path(os.path.realpath(self._model.parent / relative))
            if any(path.is_relative_to(folder) for folder in folders):
                return path
        raise ParseError(f"the external data in {location!r} is outside the model's folder")

    def _bytes(self, location: str) -> NDArray:
        path = self._path(location)
        if path not in self._mapped:
            try:
                if not path.is_file():
                    raise ParseError(f"the external data in {location!r} is missing")
                mapped = np.memmap(path, np.uint8, "r") if path.stat().st_size else np.empty(0, np.uint8)
            except OSError as error:
                raise ParseError(f"the external data in {location!r} cannot be read: {error.strerror}") from None
            self._mapped[path] = np.asarray(mapped)
        return self._mapped[path]
