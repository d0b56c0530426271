"""Python's operators and NumPy's methods on terms, and how a term prints and pickles.

These are conveniences for users, made of ops. So that `ir` need not import ops, each names its function, and looks it
up when it is called.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from eqsat_tensor.errors import ShapeError

if TYPE_CHECKING:
    from eqsat_tensor.ir.term import Term


def _function(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"eqsat_tensor.{module}"), name)


def _forward(module: str, name: str, swap: bool = False) -> Callable[..., Term]:
    def method(*args: Any, **options: Any) -> Term:
        build = _function(f"builders.{module}", name)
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
    __lshift__, __rlshift__ = _both("left_shift")
    __rshift__, __rrshift__ = _both("right_shift")
    __lt__, __gt__ = _both("less")
    __le__, __ge__ = _both("less_equal")
    __matmul__, __rmatmul__ = _both("matmul", "contractions")
    __neg__ = _forward("pointwise", "negative")
    __abs__ = _forward("pointwise", "abs")
    __invert__ = _forward("pointwise", "invert")
    __getitem__ = _forward("indexing", "subscript")
    astype = _forward("pointwise", "astype")
    reshape = _forward("reshaping", "reshape")
    transpose = _forward("reshaping", "transpose")
    sum = _forward("reductions", "sum")
    mean = _forward("reductions", "mean")
    max = _forward("reductions", "max")
    min = _forward("reductions", "min")

    @property
    def T(self) -> Term:
        return self.transpose()

    def __bool__(self) -> bool:
        raise ShapeError("a term has no truth value until it runs", hint="use et.where or et.if_")

    def __repr__(self) -> str:
        return str(_function("programs.text", "format_terms")([self]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _function("programs.serial", "decode_one"), _function("programs.serial", "encode")([self])
