"""The table from ATen's overloads to the functions that build their terms.

Such a *lowering* takes the `TracedCall`, and then the overload's arguments with their defaults filled in. A tensor
arrives as a term and a symbolic integer as a size. It raises `UnsupportedError` for arguments that it does not handle.
Its result is afterwards converted to the element type that PyTorch traced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from torch.fx import Node

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.torch.sizes import SizeReader
from eqsat_tensor.ir.index import Index, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import Shaped

# Of several results, those at the end may be left out, and any may be None. That is an error only if one is used.
LoweredTerms: TypeAlias = Term | Sequence[Term | None]
TensorOrNumber: TypeAlias = Term | Index | float
_Lowering = TypeVar("_Lowering", bound=Callable[..., LoweredTerms])

LOWERINGS: dict[str, Callable[..., LoweredTerms]] = {}
# Keyword arguments that no lowering is given, since the traced result says all that matters of them.
PLACEMENT = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad"})


@dataclass(frozen=True)
class TracedCall:
    """`shape` and `dtype` are those of the first result."""

    node: Node
    sizes: SizeReader

    @property
    def types(self) -> list[Shaped]:
        traced = self.node.meta["val"]
        return list(map(self.sizes.type, traced if isinstance(traced, list | tuple) else [traced]))

    @property
    def first(self) -> Shaped:
        traced = self.node.meta["val"]
        return self.sizes.type(traced[0] if isinstance(traced, list | tuple) else traced)

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.first.shape

    @property
    def dtype(self) -> str:
        return self.first.dtype


def lowers(overloads: str, namespace: str = "aten") -> Callable[[_Lowering], _Lowering]:
    """Enters a function for overloads such as "add.Tensor add.Scalar". A bare name is the default overload."""

    def enter(function: _Lowering) -> _Lowering:
        for name in overloads.split():
            LOWERINGS[f"{namespace}.{name if '.' in name else name + '.default'}"] = function
        return function

    return enter


def static(value: object, what: str) -> float:
    if not isinstance(value, int | float):
        raise UnsupportedError(f"{what} is not a real number that is known when compiling")
    return value
