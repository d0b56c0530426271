"""Terms without operands, and the bridges between scalar terms and index expressions."""

from __future__ import annotations

import hashlib
import statistics
from typing import Any, NamedTuple

import numpy as np

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Condition, Index, Size
from eqsat_tensor.ir.interning import Interned, Table
from eqsat_tensor.ir.term import Op, Term, make
from eqsat_tensor.ir.types import INDEX, INTEGER_BITS, Scalar, Shaped, Type, numpy_dtype
from eqsat_tensor.ir.values import Array, NDArray
from eqsat_tensor.logic import constants, poison
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.region import LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor, packed_sort, tensors, unpacked

_LARGEST_TABLE = 256


class Literal(Interned):
    """Constant data, interned by its bits so that 0.0 and -0.0 differ. A splat has no dimensions."""

    def __init__(self, array: NDArray, key: str) -> None:
        self.array, self.key = array, key

    @property
    def structure(self) -> tuple[object, ...]:
        return (self.key,)

    def __repr__(self) -> str:
        if self.array.ndim:
            return self.key
        number = f"{self.array}" if self.array == self.array else f"nan{self.array.view(f'u{self.array.itemsize}'):#x}"
        return f"{number}:{self.array.dtype}"

    def __reduce__(self) -> tuple[object, ...]:
        return literal, (self.array,)


_LITERALS: Table[Literal] = Table()


def literal(array: NDArray) -> Literal:
    """Takes the array over without copying it: the caller must not change it afterwards."""
    array = np.asarray(array, order="C")
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    if array.ndim and bits.size and bits[0] == bits[-1] and (bits == bits[0]).all():
        array, bits = array.reshape(-1)[:1].reshape(()).copy(), bits[:1]
    if array.ndim:
        key = f"dense:{array.dtype}{list(array.shape)}:{hashlib.sha256(bits.data).hexdigest()[:32]}"
    else:
        key = f"splat:{array.dtype}:{bits[0]:#x}"
    array = array.view()
    array.flags.writeable = False
    return _LITERALS.get(key) or _LITERALS.add(key, Literal(array, key))


class Input(NamedTuple):
    name: str
    type: Type


class Constant(NamedTuple):
    value: Literal
    type: Type


class Typed(NamedTuple):
    type: Type


class Expression(NamedTuple):
    value: Size | Cond


def _declared(attrs: Input | Constant | Typed) -> Type:
    if any(isinstance(size, int) and size < 0 for size in getattr(attrs.type, "shape", ())):
        raise ShapeError(f"a size cannot be negative, but got {attrs.type}")
    declared: Type = attrs.type
    return declared


def _poisoned(attrs: Any) -> Array:
    data = np.zeros(attrs.type.shape, numpy_dtype(attrs.type.dtype))
    return Array(data, np.ones(data.shape, bool) if data.size else None)


def _fold_index(attrs: Expression) -> Term | None:
    if isinstance(attrs.value, int):
        return scalar(attrs.value, "index")
    atom = attrs.value.atom if isinstance(attrs.value, Index) else None
    return atom.parts[0] if atom is not None and atom.kind == "value" and atom.parts[0].type == INDEX else None


def _fold_truth(attrs: Expression) -> Term | None:
    if not isinstance(attrs.value, Condition):
        return scalar(bool(attrs.value), "i1")
    atom = attrs.value.parts[0].atom if attrs.value.kind == "ne" else None
    return atom.parts[0] if atom is not None and atom.kind == "value" and atom.parts[0].dtype == "i1" else None


def _encode_input(region: LogicRegion, term: Term) -> Denotation:
    world = region.world
    if term not in world.inputs:
        name = ex.Given(term.attrs.name)
        value = world.inputs[term] = region.unknown(term.type, lambda _, sort: ex.fresh(name, sort))
        world.facts += [size >= 0 for tensor in tensors(value) for size in tensor.shape if size is not ex.ENDLESS]
    found: Denotation = world.inputs[term]
    return _masked(term, found) if world.reals and term in world.masked and isinstance(found, Tensor) else found


def _masked(term: Term, finite: Tensor) -> Tensor:
    """The input, but -inf in unknown places."""
    source = finite.element.args[0] if finite.shape else finite.element
    mask = unpacked(ex.apply("mask of", [source], packed_sort(ex.BOOL, term.ndim)), finite.shape)
    return finite._replace(element=ex.choose(mask.element, constants.constant(-np.inf, "f64", True), finite.element))


def _encode_constant(region: LogicRegion, term: Term) -> Denotation:
    array, shape, reals = term.attrs.value.array, region.sizes(term.shape), region.world.reals
    if array.size > _LARGEST_TABLE or not array.size:
        sort = packed_sort(region.world.sort(term.dtype), term.ndim)
        table = constants.ConstantTable(term.attrs.value.key, reals and bool(np.isfinite(array).all()))
        return unpacked(ex.apply(table, (), sort), shape)
    values = {place: constants.constant(array[place], term.dtype, reals) for place in np.ndindex(array.shape)}
    element = commonest = statistics.mode(values.values())
    for place in (place for place, value in values.items() if value is not commonest):
        element = ex.choose(ex.all_same(ex.axes(term.ndim), list(map(ex.number, place))), values[place], element)
    return Tensor(shape, element)


def _encode_empty(region: LogicRegion, term: Term) -> Denotation:
    return Tensor(region.sizes(term.shape), poison.undefined(region.world.sort(term.dtype)))


def _encode_index(region: LogicRegion, term: Term) -> Denotation:
    return Tensor((), region.size(term.attrs.value))


def _encode_truth(region: LogicRegion, term: Term) -> Denotation:
    return Tensor((), region.condition(term.attrs.value))


INPUT: Op[Input] = Op("input", infer=_declared, encode=_encode_input, floats=True, given=True)
CONSTANT: Op[Constant] = Op(
    "constant",
    infer=_declared,
    evaluate=lambda attrs: Array(np.broadcast_to(attrs.value.array, attrs.type.shape)),
    encode=_encode_constant,
    floats=True,
)
EMPTY: Op[Typed] = Op(
    "empty",
    infer=_declared,
    promises=lambda term: ((size >= 0, "a size is negative") for size in term.shape),
    evaluate=_poisoned,
    encode=_encode_empty,
)
INDEX_VALUE: Op[Expression] = Op(
    "index",
    infer=lambda _: INDEX,
    evaluate=lambda attrs: Array(np.asarray(attrs.value, np.int64)),
    encode=_encode_index,
    fold=_fold_index,
)
TRUTH: Op[Expression] = Op(
    "truth",
    infer=lambda _: Scalar("i1"),
    evaluate=lambda attrs: Array(np.asarray(attrs.value)),
    encode=_encode_truth,
    fold=_fold_truth,
)


def input_(name: str, type_: Type) -> Term:
    return make(INPUT, (), Input(name, type_))


def empty(type_: Type) -> Term:
    """A scalar, tensor or vector of arbitrary values."""
    return make(EMPTY, (), Typed(type_))


def constant(array: NDArray, type_: Scalar | Shaped) -> Term:
    """`array` has the type's static shape, or no dimensions for a splat. It is not copied."""
    if array.dtype != numpy_dtype(type_.dtype) or (array.ndim and array.shape != type_.shape):
        raise ShapeError(f"a constant of type {type_} cannot hold {array.dtype} data of shape {array.shape}")
    return make(CONSTANT, (), Constant(literal(array), type_))


def scalar(value: float, dtype: str) -> Term:
    if dtype in INTEGER_BITS:
        bits = INTEGER_BITS[dtype]
        if not (np.isfinite(float(value)) and value == int(value) and -(2 ** (bits - 1)) <= value < 2**bits):
            raise ShapeError(f"{value!r} is not a value of type {dtype}")
        value = (int(value) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
    with np.errstate(over="ignore"):
        return constant(np.asarray(value).astype(numpy_dtype(dtype)), Scalar(dtype))


def index_value(size: Size) -> Term:
    """An index expression as a scalar term."""
    return make(INDEX_VALUE, (), Expression(size))


def truth(condition: Cond) -> Term:
    """A condition as an i1 term."""
    return make(TRUTH, (), Expression(condition))


def as_size(term: Term) -> Size:
    """A scalar index or i1 term as an index expression; true is 1."""
    if term.op is INDEX_VALUE:
        size: Size = term.attrs.value
        return size
    if term.op is TRUTH:
        return ix.select(term.attrs.value, 1, 0)
    if term.type not in (INDEX, Scalar("i1")):
        raise ShapeError(f"expected an index, but got {term.type}")
    return int(term.attrs.value.array) if term.op is CONSTANT else ix.value_atom(term)


def as_condition(term: Term) -> Cond:
    return as_size(term) != 0
