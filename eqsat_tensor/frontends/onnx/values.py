"""What flows along a graph's edges, and how an operator reads the operands that must be known early."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from onnx import TensorProto

from eqsat_tensor.builders.pointwise import as_term
from eqsat_tensor.builders.sizes import as_axis, as_size
from eqsat_tensor.errors import ParseError, UnsupportedError
from eqsat_tensor.frontends.layers.shaping import agreed, reshape
from eqsat_tensor.frontends.onnx import folding
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Scalar
from eqsat_tensor.ops import leaves

DTYPES: dict[int, str] = {
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.FLOAT: "f32",
    TensorProto.DOUBLE: "f64",
    TensorProto.BOOL: "i1",
    **{TensorProto.DataType.Value(f"INT{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{TensorProto.DataType.Value(f"UINT{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
}
NARROW_INTEGERS = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}


class Narrow(NamedTuple):
    """A tensor of a quantized element type that we lack. `term` holds the same numbers in a wider one."""

    term: Term
    code: int


# A list is a sequence. None is an operand that is left out, or an empty optional.
Edge: TypeAlias = Term | Narrow | list[Term] | None
# What older opsets give as an attribute, and newer ones as an operand.
Integers: TypeAlias = Term | Sequence[int] | int


def type_name(code: int) -> str:
    if code not in TensorProto.DataType.values() or code == TensorProto.UNDEFINED:
        raise ParseError(f"there is no element type {code}")
    return str(TensorProto.DataType.Name(code)).lower()


def dtype_of(code: int) -> str:
    if code not in DTYPES:
        raise UnsupportedError(f"the element type {type_name(code)} is not supported here")
    return DTYPES[code]


def term_of(value: Term | Narrow) -> Term:
    return value.term if isinstance(value, Narrow) else value


def code_of(value: Term | Narrow) -> int:
    return value.code if isinstance(value, Narrow) else next(c for c, dtype in DTYPES.items() if dtype == value.dtype)


def known_numbers(operand: Term) -> list[float] | None:
    found = folding.entries(operand)
    return None if found is None or not all(map(folding.is_number, found)) else found


def numbers(operand: Term, what: str) -> list[float]:
    found = known_numbers(operand)
    if found is None:
        raise UnsupportedError(f"its {what} must be constant")
    return found


def integers(operand: Integers, what: str) -> list[int]:
    if isinstance(operand, Term):
        return [int(each) for each in numbers(operand, what)]
    return [operand] if isinstance(operand, int) else list(operand)


def axes_of(operand: Integers, x: Term) -> list[int]:
    axes = [as_axis(axis, x) for axis in integers(operand, "axes")]
    if len(set(axes)) < len(axes):
        raise ParseError(f"its axes {axes} name one twice")
    return axes


def sizes(operand: Integers) -> list[Size]:
    """The elements, as expressions of the program's sizes. Those that depend on data are read when it runs."""
    if not isinstance(operand, Term):
        return list(integers(operand, "sizes"))
    whole = operand.astype("i64")
    found = folding.entries(whole)
    if found is not None and all(isinstance(each, int | Index) for each in found):
        return found
    flat = reshape(whole, [-1])
    if not isinstance(flat.shape[0], int):
        raise UnsupportedError("the length of a list of sizes is known only at run time")
    return [as_size(flat[number]) for number in range(flat.shape[0])]


def scalar_of(x: Term) -> Term:
    """The one element of a tensor. A constant one then becomes part of the op that uses it."""
    if x.op is leaves.CONSTANT and not x.attrs.value.array.ndim:
        return leaves.constant(x.attrs.value.array, Scalar(x.dtype))
    known = folding.entries(x)
    if known is not None and isinstance(known[0], Index):
        return as_term(known[0], x.dtype)
    return reshape(x, [])[()]


def broadcastable(*operands: Term) -> list[Term]:
    """The operands of an elementwise op. Those with one element are scalars, unless they decide the rank."""
    is_single = [all(size == 1 for size in each.shape) for each in operands]
    rank = max((each.ndim for each, single in zip(operands, is_single) if not single), default=-1)
    return agreed(*(scalar_of(x) if single and x.ndim <= rank else x for x, single in zip(operands, is_single)))
