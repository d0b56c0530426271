"""Sizes that a front end computes with as `i64`.

torch-mlir casts each dimension to `i64`, works out shapes there, and casts back. Reading that as index arithmetic
keeps the shapes of equal tensors equal. An `i64` may wrap where an index is assumed not to, so this is done only for
what is made of tensors' sizes and small numbers.
"""

from __future__ import annotations

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import INDEX, Scalar
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.scalars import ARITH, convert

I64 = Scalar("i64")
_LARGEST_FACTOR = 2**24


def is_shape_like(size: Size) -> bool:
    numbers = ix.constant_of(size), *(factor for _, factor in ix.parts_of(size))
    from_tensors = all(atom.kind in ("symbol", "extent") and atom.low >= 0 for atom in ix.leaves(size))
    return from_tensors and all(abs(number) <= _LARGEST_FACTOR for number in numbers)


def size_in(term: Term) -> Size | None:
    """The size that an `i64` holds, if it is one."""
    if term.type != I64:
        return None
    if term.op is leaves.CONSTANT:
        size: Size = int(term.attrs.value.array)
    elif term.op is ARITH and term.attrs.name.startswith("index_cast") and term.args[0].type == INDEX:
        size = leaves.as_size(term.args[0])
    else:
        return None
    return size if is_shape_like(size) else None


def as_i64(size: Size) -> Term:
    return leaves.scalar(size, "i64") if isinstance(size, int) else convert(leaves.index_value(size), "i64")
