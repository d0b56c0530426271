"""Scalar arithmetic: MLIR's `arith` and `math` ops under their own names. On vectors and tensors it is a body."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.arith import DIVISIONS, Arith
from eqsat_tensor.ir.term import Op, Term, expect, make
from eqsat_tensor.ir.types import BITS, FLOAT_BITS, INTEGER_BITS, UNSIGNED_BITS, Scalar, signless
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic import poison
from eqsat_tensor.logic.constants import REAL, ConstantBits, constant
from eqsat_tensor.logic.expr import BOOL, INT, Expr, Sort
from eqsat_tensor.logic.region import DATA_CHECK, LogicRegion
from eqsat_tensor.logic.values import Denotation, Tensor, scalar
from eqsat_tensor.ops.scalar_functions import FUNCTIONS, PREDICATES, compute, weight


def _in_domain(dtype: str, domain: str) -> bool:
    return domain == "any" or dtype in (FLOAT_BITS if domain == "float" else INTEGER_BITS)


def _infer(attrs: Arith, *args: Term) -> Scalar:
    function = FUNCTIONS.get(attrs.name)
    if function is None or len(args) != function.arity:
        raise ShapeError(f"there is no scalar op {attrs.name} with {len(args)} operands")
    dtypes = [expect(arg, "scalar", f"an operand of {attrs.name}").dtype for arg in args]
    if attrs.name == "select" and dtypes.pop(0) != "i1":
        raise ShapeError(f"select needs an i1 condition, but got {args[0].type}")
    if len(set(dtypes)) > 1 or not _in_domain(dtypes[0], function.domain):
        raise ShapeError(f"{attrs.name} needs {function.domain} operands of one type, but got {', '.join(dtypes)}")
    if function.result == "same":
        return Scalar(dtypes[0])
    if function.result == "bool":
        if attrs.option not in PREDICATES[attrs.name]:
            raise ShapeError(f"{attrs.name} has no predicate {attrs.option!r}")
        return Scalar("i1")
    growth = BITS.get(attrs.option, 0) - BITS.get(dtypes[0], 0)
    fits = {"ext": growth > 0, "tru": growth < 0, "bit": growth == 0}.get(attrs.name[:3], True)
    if not fits or not _in_domain(attrs.option, function.result):
        raise ShapeError(f"{attrs.name} cannot turn {dtypes[0]} into {attrs.option}")
    return Scalar(attrs.option)


def _on_indexes(attrs: Arith, a: Expr, b: Expr) -> Expr | None:
    """Index arithmetic is taken not to overflow."""
    exact = {"addi": Expr.__add__, "subi": Expr.__sub__, "muli": Expr.__mul__, "minsi": ex.minimum, "maxsi": ex.maximum}
    orders = {"slt": Expr.__lt__, "sle": Expr.__le__, "sgt": Expr.__gt__, "sge": Expr.__ge__, "eq": ex.same}
    if attrs.option == "ne":
        return ~ex.same(a, b)
    if attrs.name in DIVISIONS:
        down = ex.divide(a, b)
        towards_zero = ex.choose(a >= 0, down, -ex.divide(-a, b))
        result = {"flo": down, "cei": ex.divide(a + b - 1, b), "div": towards_zero, "rem": a - towards_zero * b}
        plain = (b > 0) & (a >= 0) if attrs.name.endswith("ui") else b > 0
        return ex.choose(plain, result[attrs.name[:3]], ex.apply(attrs, (a, b), INT))
    meaning: Any = orders.get(attrs.option) if attrs.name == "cmpi" else exact.get(attrs.name)
    return meaning(a, b) if meaning else None


def operation(attrs: Arith, args: Sequence[Expr], sort: Sort) -> Expr:
    attrs = attrs._replace(option=signless(attrs.option))
    if attrs.name == "select":
        return poison.guarded(ex.choose(*args), args[:1])
    if (sort == REAL and attrs.name in ("extf", "truncf")) or attrs == Arith("bitcast", args[0].sort):
        return args[0]
    if sort == REAL and attrs.name == "fma":
        return ex.apply(Arith("addf"), (args[2], ex.apply(Arith("mulf"), args[:2], sort)), sort)
    if len(args) == 2 and args[0].sort == INT and (exact := _on_indexes(attrs, *args)) is not None:
        return poison.guarded(exact, args)
    if sort == BOOL and attrs.name in ("andi", "ori", "xori"):
        a, b = args
        return poison.guarded({"andi": a & b, "ori": a | b, "xori": ~ex.same(a, b)}[attrs.name], args)
    if any(arg.head == ex.POISON for arg in args):
        return poison.undefined(sort)
    return poison.unless(poison.out_of_range(attrs, args), ex.apply(attrs, args, sort))


def defined(attrs: Arith, args: Sequence[Expr], dtype: str) -> Expr:
    if attrs.name not in DIVISIONS:
        return ex.TRUE
    a, b = args
    known = int(b.head.value) if isinstance(b.head, ConstantBits) else ex.constant_value(b)
    if known not in (None, 0, -1):
        return ex.TRUE
    safe = ~poison.is_poison(b) & ~ex.same(b, constant(0, dtype))
    if attrs.name.endswith("si") and attrs.name != "remsi":
        safe &= ~(ex.same(a, constant(-(2 ** (BITS[dtype] - 1)), dtype)) & ex.same(b, constant(-1, dtype)))
    return ex.apply(DATA_CHECK, (safe,), BOOL)


def _counter(value: Expr) -> Expr | None:
    """The index that an integer was cast from, or the number that it is."""
    if isinstance(value.head, ConstantBits):
        return ex.number(int(value.head.value))
    return value.args[0] if isinstance(value.head, Arith) and value.head.name == "index_cast" else None


def _on_counters(term: Term[Arith], args: Sequence[Expr]) -> Expr | None:
    """Over the reals nothing overflows. So sums, quotients and comparisons of positions are those of the indices."""
    integers = (arg for arg, operand in zip(args, term.args) if operand.dtype in ("i32", "i64"))
    name, counters = term.attrs.name, [found for arg in integers if (found := _counter(arg)) is not None]
    if len(counters) < len(args):
        return None
    exact = None
    if name in ("addi", "subi", "cmpi") or (name == "floordivsi" and (ex.constant_value(counters[1]) or 0) > 0):
        exact = _on_indexes(term.attrs, *counters)
    elif name == "absi":
        exact = ex.maximum(counters[0], -counters[0])
    elif name in ("extsi", "trunci") and term.dtype in ("i32", "i64"):
        exact = counters[0]
    if exact is None or exact.sort == BOOL:
        return exact
    return ex.apply(Arith("index_cast", term.dtype), (exact,), term.dtype)


def _encode(region: LogicRegion, term: Term, *operands: Tensor) -> Denotation:
    args = [operand.element for operand in operands]
    region.demand(f"{term.attrs.name} divides by zero or overflows", defined(term.attrs, args, term.dtype))
    if region.world.reals and (counted := _on_counters(term, args)) is not None:
        return scalar(counted)
    return scalar(operation(term.attrs, args, region.world.sort(term.dtype)))


ARITH: Op[Arith] = Op(
    "arith", infer=_infer, evaluate=compute, encode=_encode, operations=lambda term, _: weight(term.attrs.name)
)


def arith(name: str, *args: Term, option: str = "") -> Term:
    return make(ARITH, args, Arith(name, option))


def convert(value: Term, dtype: str, signed: bool = True) -> Term:
    """The casts that turn a scalar into `dtype`, as MLIR's named ops choose them. An unsigned type has no sign."""
    source = value.dtype
    if source == dtype:
        return value
    signed = signed and (dtype if source in FLOAT_BITS else source) not in UNSIGNED_BITS
    if signless(source) == signless(dtype):
        name = "bitcast"
    elif "index" in (source, dtype):
        if source in FLOAT_BITS or dtype in FLOAT_BITS:
            return convert(convert(value, "i64", signed), dtype, signed)
        name = "index_cast" if signed else "index_castui"
    elif source in FLOAT_BITS and dtype in FLOAT_BITS:
        if BITS[source] == BITS[dtype]:
            return convert(convert(value, "f32"), dtype)
        name = "extf" if BITS[source] < BITS[dtype] else "truncf"
    elif source in FLOAT_BITS:
        name = "fptosi" if signed else "fptoui"
    elif dtype in FLOAT_BITS:
        name = "sitofp" if signed else "uitofp"
    else:
        name = "trunci" if BITS.get(source, 0) > BITS.get(dtype, 0) else "extsi" if signed else "extui"
    return arith(name, value, option=dtype)


def multiply_add(a: Term, b: Term, total: Term) -> Term:
    """The body of a contraction: operands are converted to the accumulator's type first. On booleans, a sum is `or`."""
    dtype = total.dtype
    add, multiply = ("addf", "mulf") if dtype in FLOAT_BITS else ("ori" if dtype == "i1" else "addi", "muli")
    return arith(add, total, arith(multiply, convert(a, dtype), convert(b, dtype)))
