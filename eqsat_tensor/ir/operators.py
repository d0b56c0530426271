"""Python's operators and NumPy's methods on terms. They forward to the builder, which itself needs terms."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from eqsat_tensor.errors import ShapeError

if TYPE_CHECKING:
    from eqsat_tensor.ir.term import Term


def _forward(module: str, name: str, swap: bool = False) -> Callable[..., Term]:
    def method(*args: Any, **options: Any) -> Term:
        build = getattr(importlib.import_module(f"eqsat_tensor.ir.{module}"), name)
        result: Term = build(*(args[::-1] if swap else args), **options)
        return result

    return method


def _both(name: str, module: str = "pointwise") -> tuple[Callable[..., Term], Callable[..., Term]]:
    return _forward(module, name), _forward(module, name, swap=True)


class Operators:
    __slots__ = ()
    __array_ufunc__ = None
    __iter__ = None

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __pow__, __rpow__ = _both("power")
    __and__, __rand__ = _both("bitwise_and")
    __or__, __ror__ = _both("bitwise_or")
    __xor__, __rxor__ = _both("bitwise_xor")
    __lt__, __gt__ = _both("less")
    __le__, __ge__ = _both("less_equal")
    __matmul__, __rmatmul__ = _both("matmul", "arrays")
    __neg__ = _forward("pointwise", "negative")
    __abs__ = _forward("pointwise", "abs")
    __invert__ = _forward("pointwise", "invert")
    __getitem__ = _forward("arrays", "subscript")
    astype = _forward("pointwise", "astype")
    reshape = _forward("arrays", "reshape")
    transpose = _forward("arrays", "transpose")
    sum = _forward("arrays", "sum")
    mean = _forward("arrays", "mean")
    max = _forward("arrays", "max")
    min = _forward("arrays", "min")

    @property
    def T(self) -> Term:
        return self.transpose()

    def __bool__(self) -> bool:
        raise ShapeError("a term has no truth value until it runs", hint="use et.where or et.if_")
