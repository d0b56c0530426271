"""Torch's element types, and its CPU tensors as NumPy arrays on the same memory."""

from __future__ import annotations

from typing import TypeAlias

import torch

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir.types import is_bfloat16, numpy_dtype
from eqsat_tensor.ir.values import NDArray

# The axes of a tensor from the slowest in memory to the fastest. None if they are in that order already.
AxisOrder: TypeAlias = tuple[int, ...] | None

_DTYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
}


def dtype_of(dtype: torch.dtype) -> str:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"there is no element type for {dtype}")
    return _DTYPES[dtype]


def to_numpy(tensor: torch.Tensor) -> NDArray:
    """Torch knows no bf16 in NumPy, so those bits cross as integers."""
    is_bf16 = tensor.dtype is torch.bfloat16
    array: NDArray = (tensor.detach().view(torch.int16) if is_bf16 else tensor).numpy(force=True)
    return array.view(numpy_dtype("bf16")) if is_bf16 else array


def to_torch(array: NDArray) -> torch.Tensor:
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view("i2")).view(torch.bfloat16)
    return torch.from_numpy(array)
