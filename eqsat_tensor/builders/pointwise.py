"""Elementwise functions, with broadcasting. They work on scalars, tensors and vectors alike."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Condition, Index, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, UNSIGNED_BITS, Scalar, Shaped, dtype_name, limits, numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.body import trace
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.shapes import EXPAND, expand
from eqsat_tensor.ops.slices import extract_slice, window
from eqsat_tensor.ops.structured import maps_of, projection, structured

# What users may write for an operand.
TermLike: TypeAlias = Term | Index | Condition | float | np.generic | NDArray


def constant(value: ArrayLike | numbers.Real, dtype: DTypeLike | None = None) -> Term:
    """A copy of an array as a tensor, or a number as a scalar. Python floats become f32 unless `dtype` is given."""
    if isinstance(value, numbers.Real) and not isinstance(value, np.generic):
        default = "i1" if isinstance(value, bool) else "i64" if isinstance(value, int) else "f32"
        name = dtype_name(dtype or default)
        if name in UNSIGNED_BITS and value < 0:
            raise ShapeError(f"{value!r} is not a value of type {name}")
        return leaves.scalar(value, name)  # type: ignore[arg-type]
    name = dtype_name(np.asarray(value).dtype if dtype is None else dtype)
    array = np.array(value, numpy_dtype(name))
    return leaves.constant(
        array, Scalar(name) if isinstance(value, np.generic) else Shaped("tensor", array.shape, name)
    )


def as_term(value: object, dtype: str | None = None) -> Term:
    """An operand. Numbers and sizes take the element type `dtype` of what they are combined with."""
    if isinstance(value, Term):
        return value
    if isinstance(value, Index):
        return convert(leaves.index_value(value), dtype or "index")
    if isinstance(value, Condition):
        return leaves.truth(value)
    if isinstance(value, numbers.Real | np.generic):
        return constant(value.item() if isinstance(value, np.generic) and dtype else value, dtype)
    if isinstance(value, np.ndarray):
        return constant(value)
    raise ShapeError(f"expected a term, an array or a number, but got {type(value).__name__}")


def as_terms(*values: object) -> list[Term]:
    lifted = [as_term(value) if isinstance(value, np.ndarray) else value for value in values]
    dtype = next((value.dtype for value in lifted if isinstance(value, Term)), None)
    return [as_term(value, dtype) for value in lifted]


def with_unit_axes(core: Term, present: Sequence[bool]) -> Term:
    """`core` with an axis of size 1 wherever `present` is false."""
    sizes = iter(core.shape)
    groups: list[list[int]] = [[] for _ in core.shape]
    for axis in range(len(present) if groups else 0):
        groups[max(0, sum(present[: axis + 1]) - 1)].append(axis)
    return expand(core, groups, [next(sizes) if kept else 1 for kept in present])


def without_unit_axes(operand: Term, shape: Sequence[Size]) -> tuple[Term, list[int]]:
    """The operand without the unit axes that broadcasting or `keepdims` gave it, and the result axes that it has."""
    first = len(shape) - operand.ndim
    if operand.op is EXPAND:
        groups = operand.attrs.groups
        real = [[axis for axis in group if operand.shape[axis] != 1] or [group[0]] for group in groups]
        axes = [first + group[0] for group in real]
        if all(len(group) == 1 for group in real) and operand.args[0].shape == tuple(shape[axis] for axis in axes):
            return operand.args[0], axes
    dropped = [axis for axis, size in enumerate(operand.shape) if size == 1 and shape[first + axis] != 1]
    axes = [first + axis for axis in range(operand.ndim) if axis not in dropped]
    if dropped:
        operand = extract_slice(operand, window([0] * operand.ndim, operand.shape, dropped=dropped))
    return operand, axes


def broadcast_shape(operands: Sequence[Term]) -> list[Size]:
    shape: list[Size] = [1] * max(operand.ndim for operand in operands)
    for operand in operands:
        for axis, size in enumerate(operand.shape, len(shape) - operand.ndim):
            if size != 1 and shape[axis] != 1 and size != shape[axis]:
                types = " and ".join(str(each.type) for each in operands if each.kind != "scalar")
                raise ShapeError(f"{types} do not broadcast: sizes {shape[axis]} and {size} differ")
            shape[axis] = shape[axis] if size == 1 else size
    return shape


def elementwise(function: Callable[..., Term], *operands: Term, shape: Sequence[Size] | None = None) -> Term:
    """`function` of scalars, applied to operands that broadcast as NumPy's do, to one another or to `shape`."""
    kind = next((operand.kind for operand in operands if operand.kind != "scalar"), "tensor")
    if shape is None and all(operand.kind == "scalar" for operand in operands):
        return function(*operands)
    full = broadcast_shape(operands) if shape is None else list(shape)
    inlined = [operand.op is leaves.CONSTANT and operand.kind == "scalar" for operand in operands]
    sources = list(dict.fromkeys(operand for operand, inline in zip(operands, inlined) if not inline))
    cores = [without_unit_axes(source, full) for source in sources]
    present = [shape is not None or any(axis in axes for _, axes in cores) for axis in range(len(full))]
    loops = [axis for axis, kept in enumerate(present) if kept]

    def apply(*elements: Term) -> Term:
        return function(*(x if inline else elements[sources.index(x)] for x, inline in zip(operands, inlined)))

    dtypes = [source.dtype for source in sources]
    dtype = trace(dtypes, apply).results[0].dtype
    maps = [projection([loops.index(axis) for axis in axes]) for axes in [*(axes for _, axes in cores), loops]]
    output = leaves.empty(Shaped(kind, tuple(full[axis] for axis in loops), dtype))
    return with_unit_axes(structured(maps_of(maps), apply, [*(core for core, _ in cores), output]), present)


def common_dtype(name: str, operands: Sequence[Term]) -> str:
    if len({operand.dtype for operand in operands}) > 1:
        types = " and ".join(str(operand.type) for operand in operands)
        raise ShapeError(f"{name} needs one element type, but got {types}", hint="convert with .astype(dtype)")
    return operands[0].dtype


def not_defined(name: str, dtype: str) -> ShapeError:
    return ShapeError(f"{name} is not defined on {dtype}", hint="convert with .astype(dtype)")


# What takes the place of an op on signed integers. NumPy's booleans are unsigned too, and their sum is `or`.
_ON_UNSIGNED = {
    "floordivsi": "divui",
    "maxsi": "maxui",
    "minsi": "minui",
    "cmpi.slt": "cmpi.ult",
    "cmpi.sle": "cmpi.ule",
}
_ON_BOOLEANS = _ON_UNSIGNED | {"maxsi": "ori", "minsi": "andi", "addi": "ori"}


def _operation(name: str, on_floats: str | None, on_integers: str | None = None) -> Callable[..., Term]:
    def build(*values: TermLike) -> Term:
        operands = as_terms(*values)
        dtype = common_dtype(name, operands)
        chosen = on_floats if dtype in FLOAT_BITS else on_integers
        if chosen is None:
            raise not_defined(name, dtype)
        replaced = _ON_BOOLEANS if dtype == "i1" else _ON_UNSIGNED if dtype in UNSIGNED_BITS else {}
        op, _, option = replaced.get(chosen, chosen).partition(".")
        return elementwise(lambda *elements: arith(op, *elements, option=option), *operands)

    build.__name__, build.__doc__ = name, f"Elementwise, as NumPy's `{name}`, with broadcasting."
    return build


def _comparison(name: str, on_floats: str, on_integers: str) -> Callable[..., Term]:
    """As in NumPy, an unsigned value may be compared with a number that its type cannot hold."""
    compare = _operation(name, on_floats, on_integers)

    @functools.wraps(compare)
    def build(a: TermLike, b: TermLike) -> Term:
        term, number = (a, b) if isinstance(a, Term) else (b, a)
        if not isinstance(term, Term) or term.dtype not in UNSIGNED_BITS:
            return compare(a, b)
        if isinstance(number, int) and not 0 <= number <= limits(term.dtype)[1]:
            answer = bool(getattr(np, name)(*((0, number) if term is a else (number, 0))))
            return elementwise(lambda _: constant(answer), term)
        return compare(a, b)

    return build


add = _operation("add", "addf", "addi")
subtract = _operation("subtract", "subf", "subi")
multiply = _operation("multiply", "mulf", "muli")
divide = _operation("divide", "divf")
floor_divide = _operation("floor_divide", None, "floordivsi")
_maximum = _operation("maximum", "maximumf", "maxsi")
_minimum = _operation("minimum", "minimumf", "minsi")
less = _comparison("less", "cmpf.olt", "cmpi.slt")
less_equal = _comparison("less_equal", "cmpf.ole", "cmpi.sle")
equal = _comparison("equal", "cmpf.oeq", "cmpi.eq")
not_equal = _comparison("not_equal", "cmpf.une", "cmpi.ne")
bitwise_and = _operation("bitwise_and", None, "andi")
bitwise_or = _operation("bitwise_or", None, "ori")
bitwise_xor = _operation("bitwise_xor", None, "xori")
_abs = _operation("abs", "absf", "absi")
exp, log, sqrt, rsqrt, tanh, erf, sin, cos, floor, ceil, fma = (
    _operation(name, name)
    for name in ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "floor", "ceil", "fma")
)
_negate, _power = _operation("negative", "negf"), _operation("power", "powf")


def maximum(a: TermLike, b: TermLike) -> Any:
    """Elementwise, as NumPy's: a NaN wins. Of two sizes, a size."""
    return ix.maximum(a, b) if isinstance(a, int | Index) and isinstance(b, int | Index) else _maximum(a, b)


def minimum(a: TermLike, b: TermLike) -> Any:
    """Elementwise, as NumPy's: a NaN wins. Of two sizes, a size."""
    return ix.minimum(a, b) if isinstance(a, int | Index) and isinstance(b, int | Index) else _minimum(a, b)


def abs(x: TermLike) -> Term:
    """Elementwise, as NumPy's `abs`."""
    term = as_term(x)
    return term if term.dtype in UNSIGNED_BITS else _abs(term)


def negative(x: Term) -> Term:
    return _negate(x) if x.dtype in FLOAT_BITS else subtract(0, x)


def invert(x: Term) -> Term:
    return bitwise_xor(x, limits(x.dtype)[1] if x.dtype in UNSIGNED_BITS else -1)


def _shift(name: str, value: TermLike, count: TermLike) -> Term:
    """MLIR leaves a count outside the width undefined. NumPy then shifts every bit out, also for a negative count."""
    operands = as_terms(value, count)
    dtype = common_dtype(name, operands)
    if dtype in FLOAT_BITS or dtype == "i1":
        raise not_defined(name, dtype)
    op = "shli" if name == "left_shift" else "shrui" if dtype in UNSIGNED_BITS else "shrsi"
    last = constant(BITS[dtype] - 1, dtype)

    def shifted(x: Term, by: Term) -> Term:
        if by.op is leaves.CONSTANT and 0 <= by.attrs.value.array < BITS[dtype]:
            return arith(op, x, by)
        moved = arith(op, x, arith("minui", by, last))
        if op == "shrsi":  # only copies of the sign are left
            return moved
        return arith("select", arith("cmpi", by, last, option="ule"), moved, constant(0, dtype))

    return elementwise(shifted, *operands)


left_shift = functools.partial(_shift, "left_shift")
right_shift = functools.partial(_shift, "right_shift")


def remainder(a: TermLike, b: TermLike) -> Term:
    return elementwise(lambda x, y: x - x // y * y, *as_terms(a, b))


def power(base: TermLike, exponent: TermLike) -> Term:
    if isinstance(base, Term) and isinstance(exponent, int | float) and exponent in (2, 3):
        return elementwise(lambda x: x * x if exponent == 2 else x * x * x, base)
    return _power(base, exponent)


def where(condition: TermLike, a: TermLike, b: TermLike) -> Term:
    """Elementwise choice, as NumPy's `where`."""
    return elementwise(lambda *elements: arith("select", *elements), as_term(condition), *as_terms(a, b))


def astype(x: Term, dtype: DTypeLike) -> Term:
    name = dtype_name(dtype)
    if name == x.dtype:
        return x
    return not_equal(x, 0) if name == "i1" else elementwise(lambda item: convert(item, name, x.dtype != "i1"), x)
