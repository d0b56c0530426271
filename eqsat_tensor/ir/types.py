"""Types. An element type is its MLIR name; one that we cannot compute with can still be moved around.

The unsigned types `u8` to `u64` hold the same bits as `i8` to `i64`, and a scalar op such as `divui` says for itself
how it reads them. The type only tells a builder which op to choose, and which NumPy type the arrays have.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from eqsat_tensor.errors import ShapeError, UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size

FLOAT_BITS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}
HALF_FLOATS = ("f16", "bf16")
UNSIGNED_BITS = {"u8": 8, "u16": 16, "u32": 32, "u64": 64}
INTEGER_BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "index": 64} | UNSIGNED_BITS
BITS = FLOAT_BITS | INTEGER_BITS
_LARGEST_BF16 = (2 - 2**-7) * 2.0**127
_NUMPY: dict[str, np.dtype[Any]] = {
    "f16": np.dtype(np.float16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "i1": np.dtype(np.bool_),
    "i8": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "index": np.dtype(np.int64),
    **{name: np.dtype(f"uint{bits}") for name, bits in UNSIGNED_BITS.items()},
}


class Scalar(NamedTuple):
    """A number, the memory state, or a value of any MLIR type that we do not model (`dtype` is its text)."""

    dtype: str

    @property
    def kind(self) -> str:
        return "scalar"

    @property
    def shape(self) -> tuple[Size, ...]:
        return ()

    def __repr__(self) -> str:
        return self.dtype


class Shaped(NamedTuple):
    """`kind` is tensor, vector or memref; `layout` is a memref's layout and memory space as MLIR text.

    A vector's shape is symbolic only in patterns and in the e-graph, never in a result.
    """

    kind: str
    shape: tuple[Size, ...]
    dtype: str
    layout: str = ""

    def __repr__(self) -> str:
        sizes = "".join(f"{size}x" if isinstance(size, int) else f"[{size}]x" for size in self.shape)
        return f"{self.kind}<{sizes}{self.dtype}{', ' if self.layout else ''}{self.layout}>"


class Tuple(NamedTuple):
    """Several results, or several carried values. Tuples may nest."""

    items: tuple[Type, ...]

    @property
    def kind(self) -> str:
        return "tuple"

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self.items))})"


Type: TypeAlias = Scalar | Shaped | Tuple
STATE = Scalar("state")
INDEX = Scalar("index")
# Stands in a tuple's type for a size that only the running op knows; `get` turns it into an extent atom.
DYNAMIC = ix.symbol("?")


def is_variable(dtype: str) -> bool:
    """In a rule, `?name` stands for any element type; as a whole `Scalar`, for any type at all."""
    return dtype.startswith("?")


@functools.cache
def _bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # takes longer to load than all else that a small program needs

    found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return found


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """Tells without loading `ml_dtypes`."""
    return dtype.type.__name__ == "bfloat16"


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype == "bf16":
        return _bfloat16()
    if dtype not in _NUMPY:
        raise UnsupportedError(f"values of type {dtype} cannot be computed with")
    return _NUMPY[dtype]


def dtype_name(dtype: Any) -> str:
    """Our name for one of our names or for a NumPy dtype."""
    if isinstance(dtype, str) and (dtype in BITS or dtype == "bfloat16"):
        return dtype if dtype in BITS else "bf16"
    try:
        wanted = np.dtype(dtype)
        return "bf16" if is_bfloat16(wanted) else next(name for name, known in _NUMPY.items() if known == wanted)
    except (TypeError, StopIteration):
        raise ShapeError(f"unknown element type {dtype!r}", hint=f"use one of {', '.join(BITS)}") from None


def signless(dtype: str) -> str:
    """`i8` for `u8`, and so on. Any other type is its own."""
    return f"i{UNSIGNED_BITS[dtype]}" if dtype in UNSIGNED_BITS else dtype


def limits(dtype: str) -> tuple[float, float]:
    """The least and the greatest value of a type."""
    if dtype in FLOAT_BITS:
        return -math.inf, math.inf
    count = 2 ** BITS[dtype]
    return (0, count - 1) if dtype in UNSIGNED_BITS or dtype == "i1" else (-count // 2, count // 2 - 1)


def largest_finite(dtype: str) -> float:
    """Of a float type."""
    return _LARGEST_BF16 if dtype == "bf16" else float(np.finfo(_NUMPY[dtype]).max)


def element_bytes(dtype: str) -> int:
    return (BITS.get(dtype, 32) + 7) // 8


def is_static(shape: tuple[Size, ...]) -> bool:
    return all(isinstance(size, int) for size in shape)


def may_equal(a: tuple[Size, ...], b: tuple[Size, ...]) -> bool:
    """False only for shapes that can never agree. Agreement of the rest is the op's promise."""
    return len(a) == len(b) and all(x == y for x, y in zip(a, b) if isinstance(x, int) and isinstance(y, int))


def compatible(a: Type, b: Type) -> bool:
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        return len(a.items) == len(b.items) and all(map(compatible, a.items, b.items))
    if isinstance(a, Shaped) and isinstance(b, Shaped):
        return (a.kind, a.dtype, a.layout) == (b.kind, b.dtype, b.layout) and may_equal(a.shape, b.shape)
    return a == b


def flatten(type_: Type) -> list[Scalar | Shaped]:
    return [leaf for item in type_.items for leaf in flatten(item)] if isinstance(type_, Tuple) else [type_]


def all_sizes(type_: Type) -> tuple[Size, ...]:
    return tuple(size for leaf in flatten(type_) for size in leaf.shape)
