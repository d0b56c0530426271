"""Kernels: closed terms that are scheduled and priced once, however many loops and layers call them.

A call exists only while a search prices its choices. Every program that comes out has its calls inlined.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsat_tensor.digests import Structural
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ir.types import Type


class Layout(NamedTuple):
    """What a cost model knows of an argument. Its strides are in elements, at typical sizes."""

    strides: tuple[int, ...]
    constant: bool = False
    unaligned: bool = False  # it is in a caller's array, and NumPy does not start those at a cache line
    panel: int = 0  # for a constant that may be read only from panels, their width


@dataclass(frozen=True, eq=False)
class OutlinedKernel(Structural):
    """`layouts` has each of the body's inputs, in the order of a call's operands. The result is built in `home`."""

    body: Term
    layouts: Mapping[Term, Layout]
    home: Term | None = None
    name: str = "kernel"
    typical: Mapping[Atom, int] = field(default_factory=dict)  # values to price some of its symbols at

    @property
    def structure(self) -> tuple[object, ...]:
        return self.body, tuple(self.layouts.items())

    def __repr__(self) -> str:
        return self.name


class Call(NamedTuple):
    """`sizes` are the values of the kernel's symbols."""

    kernel: OutlinedKernel
    sizes: tuple[Size, ...]
    type: Type


CALL: Op[Call] = Op("call", infer=lambda attrs, *_: attrs.type, only_in="a search that is under way")
