"""Python's operators and NumPy's methods on terms, and how a term prints and pickles.

They are made of ops, which `ir` knows nothing of. So this module only declares them, and the package supplies the
functions, from `methods.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from eqsat_tensor.errors import ShapeError

if TYPE_CHECKING:
    from eqsat_tensor.ir.term import Term

_supplied: Callable[[], Mapping[str, Callable[..., Any]]] = dict


def supply(load: Callable[[], Mapping[str, Callable[..., object]]]) -> None:
    """Says where the functions come from. `load` runs when the first of them is needed."""
    global _supplied
    _supplied = functools.cache(load)


def _forward(name: str, swap: bool = False) -> Callable[..., Term]:
    def method(*args: object, **options: object) -> Term:
        result: Term = _supplied()[name](*(args[::-1] if swap else args), **options)
        return result

    return method


def _both(name: str) -> tuple[Callable[..., Term], Callable[..., Term]]:
    return _forward(name), _forward(name, swap=True)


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
    __matmul__, __rmatmul__ = _both("matmul")
    __neg__ = _forward("negative")
    __abs__ = _forward("abs")
    __invert__ = _forward("invert")
    __getitem__ = _forward("subscript")
    astype = _forward("astype")
    reshape = _forward("reshape")
    transpose = _forward("transpose")
    sum = _forward("sum")
    mean = _forward("mean")
    max = _forward("max")
    min = _forward("min")
    argmax = _forward("argmax")
    argmin = _forward("argmin")
    cumsum = _forward("cumsum")

    @property
    def T(self) -> Term:
        return self.transpose()

    def __ne__(self, other: object) -> Any:
        """With a number, elementwise, as in the guard `x != 0`. Terms themselves are compared by identity."""
        return _supplied()["not_equal"](self, other) if type(other) in (int, float) else self is not other

    def __bool__(self) -> bool:
        raise ShapeError("a term has no truth value until it runs", hint="use et.where or et.if_")

    def __repr__(self) -> str:
        return str(_supplied()["text"](self))

    def __reduce__(self) -> tuple[object, ...]:
        return tuple(_supplied()["pickled"](self))
