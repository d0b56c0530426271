"""Shared kernels: closed terms that are searched once, however many loops and layers call them.

A kernel's e-class holds its plans, each of which computes the same value and may call smaller kernels. These ops exist
only in the e-graph: extraction inlines every call.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from eqsat_tensor.digests import Structural
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.term import Op, Term, make, walk
from eqsat_tensor.ir.types import Scalar, Type


class Layout(NamedTuple):
    """What a cost model knows of an argument: its strides, in elements at typical sizes, and if it is a constant."""

    strides: tuple[int, ...]
    constant: bool = False


class Signature(NamedTuple):
    """`typical` has a value for each symbol to price at. `role` is the recipes' own note of what is left to do."""

    body: Term
    parameters: tuple[Term, ...]
    layouts: tuple[Layout, ...]
    symbols: tuple[Atom, ...]
    typical: tuple[int, ...]
    role: Hashable


class Kernel(Structural):
    def __init__(self, signature: Signature, name: str) -> None:
        self.body, self.parameters, self.layouts, self.symbols, self.typical, self.role = signature
        self.name = name
        self.plans: list[Plan] = []
        self.reference = make(KERNEL, (), Named(self))

    @property
    def structure(self) -> tuple[Any, ...]:
        return self.name, self.body, self.parameters, self.symbols

    @property
    def threaded(self) -> bool:
        """Whether no loop is around its calls, so that its own loops can be spread over threads."""
        return bool(getattr(self.role, "threaded", False))

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Plan(Structural):
    """`steps` are the rewrites that made `term` of the kernel's body. `edge` is how it handles a partial tile."""

    kernel: Kernel
    label: str
    term: Term
    steps: tuple[Any, ...]
    edge: str | None = None

    @property
    def structure(self) -> tuple[Any, ...]:
        return self.kernel, self.label, self.term

    @cached_property
    def calls(self) -> list[Term]:
        return [term for term in walk([self.term]) if term.op is CALL]

    @cached_property
    def callees(self) -> list[Kernel]:
        return list(dict.fromkeys(map(callee, self.calls)))

    @cached_property
    def node(self) -> Term:
        return make(PLAN, tuple(kernel.reference for kernel in self.callees), Named(self))

    def __repr__(self) -> str:
        return f"{self.kernel}: {self.label}"


class Named(NamedTuple):
    value: Any


class Call(NamedTuple):
    """`sizes` are the values of the kernel's symbols. The operands are its reference and then its arguments."""

    sizes: tuple[Size, ...]
    type: Type


KERNEL = Op("kernel", lambda _: Scalar("kernel"), floats=True)
PLAN = Op("plan", lambda *_: Scalar("kernel"), floats=True)
CALL = Op("call", lambda attrs, *_: attrs.type)


def callee(call: Term) -> Kernel:
    kernel: Kernel = call.args[0].attrs.value
    return kernel
