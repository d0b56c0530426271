"""PyTorch's symbolic sizes, which are SymPy expressions, as index expressions. Reading one never adds a guard."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch

from eqsat_tensor.builders import pointwise as pw
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.torch.tensors import AxisOrder, dtype_of
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.polynomials import exact_quotient, product
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped

_NO_BOUND = 2**31 - 2  # a bound beyond this only says that the size fits in an integer
_UNKNOWN_STRIDE = 1 << 20  # stands for a size that depends on data, when strides are put in order


def _floor_divide(dividend: Size, divisor: Size) -> Size:
    """An index expression can be divided only by a positive one."""
    exact = exact_quotient(dividend, divisor)
    return ix.select(divisor < 0, -dividend, dividend) // ix.maximum(divisor, -divisor) if exact is None else exact


def _remainder(dividend: Size, divisor: Size) -> Size:
    return dividend % divisor if ix.bounds(divisor)[0] >= 0 else dividend - _floor_divide(dividend, divisor) * divisor


def _power(base: Size, exponent: Size) -> Size:
    if not isinstance(exponent, int) or exponent < 0:
        raise UnsupportedError(f"a size is raised to the power {exponent}")
    return product([base] * exponent)


_FUNCTIONS: dict[str, Callable[..., Size]] = {
    "Add": lambda *parts: sum(parts),
    "Identity": lambda *parts: parts[0],
    "Mul": lambda *parts: product(parts),
    "Max": lambda *parts: functools.reduce(ix.maximum, parts),
    "Min": lambda *parts: functools.reduce(ix.minimum, parts),
    "Abs": lambda *parts: ix.maximum(parts[0], -parts[0]),
    "Pow": _power,
    "PowByNatural": _power,
    "FloorDiv": _floor_divide,
    "CleanDiv": _floor_divide,
    "Mod": _remainder,
    "PythonMod": _remainder,
}
_ROUNDED_QUOTIENTS: dict[str, Callable[..., Size]] = {
    "FloorToInt": _floor_divide,
    "CeilToInt": lambda dividend, divisor: -_floor_divide(-dividend, divisor),
}
_REAL_FUNCTIONS: dict[str, Callable[..., Term]] = {
    "Add": lambda *parts: functools.reduce(pw.add, parts),
    "Mul": lambda *parts: functools.reduce(pw.multiply, parts),
    "ToFloat": lambda *parts: parts[0],
    "IntTrueDiv": pw.divide,
    "FloatTrueDiv": pw.divide,
    "FloatPow": pw.power,
    "OpaqueUnaryFn_sqrt": pw.sqrt,
    "OpaqueUnaryFn_log": pw.log,
}


def symbol_with_facts(name: str, low: float, high: float, multiple_of: int = 1) -> Index:
    least, greatest = (None if abs(bound) >= _NO_BOUND else int(bound) for bound in (low, high))
    return ix.symbol(name, least, greatest, multiple_of)


def _guarded(symbol: sympy.Symbol, shape_env: Any) -> Index:
    """With the facts that PyTorch checks before each call."""
    span = shape_env.var_to_range[symbol]
    remainders = (each.args for each in shape_env.divisible)
    divisors = [int(divisor) for dividend, divisor in remainders if dividend == symbol and divisor.is_Integer]
    return symbol_with_facts(symbol.name, float(span.lower), float(span.upper), math.lcm(*divisors))


class SizeReader:
    """Gives each symbol one set of facts: those that are `declared`, or else those of PyTorch's guards."""

    def __init__(self, declared: Mapping[sympy.Symbol, Index] | None = None) -> None:
        self.known: dict[sympy.Expr, Size] = dict(declared or {})

    def name(self, value: torch.SymInt, name: str) -> Size:
        """From now on an expression that cannot be read is a symbol of its own."""
        span = value.node.shape_env.bound_sympy(value.node.expr)
        self.known[value.node.expr] = symbol_with_facts(name, float(span.lower), float(span.upper))
        return self.known[value.node.expr]

    def size(self, value: int | torch.SymInt) -> Size:
        return value if isinstance(value, int) else self.expression(value.node.expr, value.node.shape_env)

    def expression(self, expression: sympy.Expr, shape_env: Any) -> Size:
        if expression not in self.known:
            self.known[expression] = self._read(expression, shape_env)
        return self.known[expression]

    def _read(self, expression: sympy.Expr, shape_env: Any) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression.is_Symbol and expression.is_integer:
            return _guarded(expression, shape_env)
        name, parts = type(expression).__name__, expression.args
        function = _FUNCTIONS.get(name)
        if name in _ROUNDED_QUOTIENTS and type(parts[0]).__name__ == "IntTrueDiv":
            function, parts = _ROUNDED_QUOTIENTS[name], parts[0].args
        if function is None:
            raise UnsupportedError(f"the size {expression} is not integer arithmetic")
        return function(*(self.expression(part, shape_env) for part in parts))

    def real(self, expression: sympy.Expr, shape_env: Any) -> Term:
        """A float that Python works out from sizes, as an f64 scalar."""
        if expression.is_Number:
            return pw.constant(float(expression), "f64")
        function = _REAL_FUNCTIONS.get(type(expression).__name__)
        if function is None or expression.is_integer:
            return pw.as_term(self.expression(expression, shape_env), "f64")
        return function(*(self.real(part, shape_env) for part in expression.args))

    def type(self, tensor: torch.Tensor) -> Shaped:
        if tensor.layout != torch.strided or tensor.is_nested:
            raise UnsupportedError("a tensor is sparse or nested")
        return Shaped("tensor", tuple(map(self.size, tensor.shape)), dtype_of(tensor.dtype))


def _example(value: int | torch.SymInt) -> int:
    hint = value if isinstance(value, int) else value.node.hint
    return _UNKNOWN_STRIDE if hint is None else int(hint)


def memory_order(tensor: torch.Tensor) -> AxisOrder:
    """As the tensor was traced. An axis that has one element, or that is broadcast, keeps its place."""
    strides = list(map(_example, tensor.stride()))
    real = [axis for axis, size in enumerate(tensor.shape) if _example(size) > 1 and strides[axis]]
    by_stride = sorted(real, key=lambda axis: -strides[axis])
    if by_stride == real:
        return None
    moved = dict(zip(real, by_stride))
    return tuple(moved.get(axis, axis) for axis in range(tensor.ndim))
