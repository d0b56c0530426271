"""A model's parameters as terms, for the front ends."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from eqsat_tensor.builders.pointwise import constant
from eqsat_tensor.builders.reshaping import reshape, transpose
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped, dtype_name, numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.weights import borrowed


def weight(array: NDArray, version: Hashable = 0) -> Term:
    """A constant tensor that uses the array's own memory, if that is dense in some order of its axes.

    Searches and machine code are cached without its values. The same memory with the same `version` gives the same
    term, so kernels share what is packed from it. Once the array changes, its term and all kernels made from it are
    stale: build the program again, with another version.
    """
    if not array.size:
        return constant(array)
    if not array.ndim:
        return reshape(weight(array.reshape(1), version), ())
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    if not array.flags.c_contiguous and array.transpose(order).flags.c_contiguous:
        return transpose(weight(array.transpose(order), version), [order.index(axis) for axis in range(array.ndim)])
    dtype = dtype_name(array.dtype)
    dense = np.require(array, numpy_dtype(dtype), ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
    return borrowed(dense, Shaped("tensor", array.shape, dtype), version)
