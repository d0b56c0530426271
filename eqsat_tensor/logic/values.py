"""What a term denotes in a proof, and the conditions under which it is defined."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.expr import Expr, Sort


class Tensor(NamedTuple):
    """`element` is written over `ex.axes`, and means nothing outside the shape.

    A scalar has no axes. A memref is the tensor of its elements' addresses, and the memory state the endless tensor
    of what each address holds.
    """

    shape: tuple[Expr, ...]
    element: Expr

    @property
    def axes(self) -> tuple[Expr, ...]:
        return ex.axes(len(self.shape))

    def at(self, point: Sequence[Expr]) -> Expr:
        return ex.substitute(self.element, dict(zip(self.axes, point, strict=True)))

    @property
    def packed(self) -> Expr:
        return ex.pack(self.axes, self.element, self.shape) if self.shape else self.element


Denotation: TypeAlias = "Tensor | list[Denotation]"


def scalar(value: Expr) -> Tensor:
    return Tensor((), value)


def unpacked(whole: Expr, shape: Sequence[Expr]) -> Tensor:
    return Tensor(tuple(shape), ex.at(whole, ex.axes(len(shape))) if shape else whole)


def packed_sort(element: Sort, rank: int) -> Sort:
    return ("tensor", element, rank) if rank else element


def tensors(value: Denotation) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    else:
        for part in value:
            yield from tensors(part)


def each(change: Callable[..., Tensor], first: Denotation, *others: Any) -> Denotation:
    """`change` of each tensor, in values of one structure."""
    if isinstance(first, Tensor):
        return change(first, *others)
    return [each(change, *parts) for parts in zip(first, *others, strict=True)]


def rewritten(value: Denotation, put: Callable[[Expr], Expr]) -> Denotation:
    """`put` must neither replace `ex.axes` nor bring them in."""
    return each(lambda tensor: Tensor(tuple(map(put, tensor.shape)), put(tensor.element)), value)


class Ignorance(str):
    """The `what` of a demand that an op makes only because its meaning is not known."""


class Demand(NamedTuple):
    """For all `variables`, `condition` holds where `guard` does, or else the behaviour is undefined.

    `hints` say where in the iteration space this is, and `corners` give its ends; both only help guesses.
    """

    what: str
    condition: Expr
    guard: Expr = ex.TRUE
    variables: tuple[Expr, ...] = ()
    hints: tuple[Expr, ...] = ()
    corners: tuple[tuple[Expr, ...], ...] = ((), ())

    def rewritten(self, put: Callable[[Expr], Expr]) -> Demand:
        corners = tuple(tuple(map(put, corner)) for corner in self.corners)
        hints = tuple(map(put, self.hints))
        return Demand(self.what, put(self.condition), put(self.guard), self.variables, hints, corners)

    def over(self, keys: tuple[Expr, ...], live: Expr, last: Sequence[Expr], *hints: Expr) -> Demand:
        """The same in every iteration."""
        ends = [(ex.ZERO,) * len(keys), tuple(last)]
        corners = tuple(
            end + tuple(map(ex.substitution(dict(zip(keys, end))), own)) for end, own in zip(ends, self.corners)
        )
        return Demand(self.what, self.condition, live & self.guard, keys + self.variables, hints + self.hints, corners)

    def instance(self, values: Sequence[Expr]) -> tuple[Expr, Expr]:
        put = ex.substitution(dict(zip(self.variables, values, strict=True)))
        return put(self.guard), put(self.condition)


class NoMeaning(Exception):
    """A term has no meaning in proofs."""
