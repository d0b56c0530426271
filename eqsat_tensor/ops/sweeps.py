"""The sweep: reductions along one axis that can be computed together, a block of the axis at a time.

The first reduction is a *statistic* of a tensor `x`: its maximum or its mean. The others add up a function of
`x - centre`, where the centre is that statistic. Ordinarily they must wait for it. A sweep instead keeps each total
around the statistic *so far*, and moves the total whenever that changes:

    sum(exp(x - new)) = sum(exp(x - old)) * exp(old - new)
    sum((x - new)**2) = sum((x - old)**2) + 2 * (old - new) * sum(x - old) + (old - new)**2 * sum(1)

So a sweep takes a state and gives the next one. It means the plain ops of `spelled_out`, and only a search holds it.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.scope import inside
from eqsat_tensor.ir.term import Op, Promise, Sizing, Term, make
from eqsat_tensor.ir.types import Shaped, Tuple, largest_finite
from eqsat_tensor.ops.body import Body, body_of, neutral, trace
from eqsat_tensor.ops.control import tuple_
from eqsat_tensor.ops.leaves import empty, scalar
from eqsat_tensor.ops.scalars import arith, convert
from eqsat_tensor.ops.structured import Maps, loop_extents, maps_of, projection, structured

# For each axis of an operand, the axis of `x` that it runs along; None for one that `x` lacks.
Axes: TypeAlias = tuple[int | None, ...]
Operand: TypeAlias = Term | tuple[Term, Sequence[int]]


class Sum(NamedTuple):
    """A structured op whose first operand holds the terms, one for each element of `x`. Its other inputs are *weights*.

    A term is the `exponential` of `x - centre` if there is one, and else that difference to the power `degree`. A sum
    of powers also keeps a total for each lower degree.
    """

    maps: Maps
    body: Body
    exponential: Body | None
    degree: int = 0

    @property
    def totals(self) -> int:
        return self.degree + 1

    def axes(self, operand: int) -> Axes:
        own = self.maps.dims[0]
        return tuple(own.index(loop) if loop in own else None for loop in self.maps.dims[operand])


class Sweep(NamedTuple):
    """The operands are `x`, each sum's weights, and then the state, which has the type of the results.

    The state is the statistic's accumulator; for a mean, the count; and each sum's totals, lowest degree first.
    Differences and centres have the element type `working`.
    """

    statistic: Body
    rank: int
    axis: int
    working: str
    sums: tuple[Sum, ...]

    @property
    def combiner(self) -> str:
        return str(self.statistic.results[0].attrs.name)

    @property
    def inputs(self) -> int:
        return 1 + sum(each.maps.inputs - 1 for each in self.sums)

    @property
    def tallies(self) -> int:
        """How many parts of the state the centre is made of."""
        return 1 + (self.combiner == "addf")

    @property
    def rows(self) -> tuple[int, ...]:
        """The axes of `x` that the statistic keeps."""
        return tuple(axis for axis in range(self.rank) if axis != self.axis)

    @property
    def axes(self) -> list[Axes]:
        """Of each operand."""
        weights = (each.axes(number) for each in self.sums for number in range(1, each.maps.inputs))
        totals = (each.axes(-1) for each in self.sums for _ in range(each.totals))
        return [tuple(range(self.rank)), *weights, *[self.rows] * self.tallies, *totals]

    @property
    def users(self) -> list[list[tuple[int, int]]]:
        """For each axis of `x`, the operands that have it, and where."""
        return [
            [(n, axes.index(axis)) for n, axes in enumerate(self.axes) if axis in axes] for axis in range(self.rank)
        ]

    @property
    def is_heavy(self) -> bool:
        """Whether one of its sums is a contraction, which uses its terms or its weights many times."""
        summed = ((each.maps, loops) for each in self.sums for loops in each.maps.dims[:-1])
        return any(maps.reductions[0] in loops and len(loops) < maps.rank for maps, loops in summed)

    @property
    def batch_and_rows(self) -> tuple[list[int], list[int]]:
        """The statistic's axes: those with a contraction's weights of their own, and those that share them."""
        weighted = {axis for axes in self.axes[1 : self.inputs] for axis in axes} if self.is_heavy else set()
        return [axis for axis in self.rows if axis in weighted], [axis for axis in self.rows if axis not in weighted]

    def weights(self, operands: Sequence[Term]) -> list[list[Term]]:
        """For each sum."""
        rest = iter(operands[1:])
        return [list(itertools.islice(rest, each.maps.inputs - 1)) for each in self.sums]

    def totals(self, state: Sequence[Term]) -> list[list[Term]]:
        """For each sum."""
        rest = iter(state[self.tallies :])
        return [list(itertools.islice(rest, each.totals)) for each in self.sums]


def mapped(function: Callable[..., Term], like: Shaped, *operands: Operand) -> Term:
    """An elementwise op with the shape of `like`. An operand that lacks some axes comes with those that it has."""
    everywhere = range(len(like.shape))
    pairs = [each if isinstance(each, tuple) else (each, everywhere) for each in operands]
    dtype = trace([value.dtype for value, _ in pairs], function).results[0].dtype
    maps = maps_of([*(projection(axes) for _, axes in pairs), projection(everywhere)])
    values = [*(value for value, _ in pairs), empty(like._replace(dtype=dtype))]
    return structured(maps, lambda *items: function(*items[:-1]), values)


def filled(like: Shaped, value: float) -> Term:
    return mapped(lambda: scalar(value, like.dtype), like)


def blank_state(attrs: Sweep, types: Sequence[Shaped]) -> list[Term]:
    """The state before any element."""
    first, *others = types
    return [mapped(lambda: neutral(attrs.combiner, first.dtype), first), *(filled(each, 0.0) for each in others)]


def centre(attrs: Sweep, total: Term, count: Term | None = None) -> Term:
    """The statistic so far, from elements of the state. It is finite before the first element, and after only -inf."""
    if count is not None:
        return convert(total, attrs.working) / arith("maximumf", count, scalar(1.0, attrs.working))
    lowest = -largest_finite(total.dtype)
    return arith("maximumf", convert(total, attrs.working), scalar(lowest, attrs.working))


def _power(base: Term, degree: int) -> Term:
    return functools.reduce(operator.mul, [base] * degree) if degree else scalar(1.0, base.dtype)


def correction(own: Sum, shift: Term) -> Term:
    """What `moved` needs to know of a centre that is lower by `shift`. One serves all the totals of a row."""
    return convert(shift if own.exponential is None else own.exponential([shift])[0], own.body.dtypes[-1])


def moved(own: Sum, by: Term, *totals: Term) -> Term:
    """The last of some totals, which start at degree 0, around the new centre. All are scalars."""
    if own.exponential is not None:
        return totals[0] * by
    total, degree = totals[-1], len(totals) - 1
    for lower in reversed(range(degree)):
        total = total + totals[lower] * (_power(by, degree - lower) * float(math.comb(degree, lower)))
    return total


def corrections(attrs: Sweep, own: Sum, old: Sequence[Term], new: Sequence[Operand]) -> Term:
    """For each row, the correction from the centre of one state to that of another."""
    count = attrs.tallies

    def corrected(*items: Term) -> Term:
        return correction(own, centre(attrs, *items[:count]) - centre(attrs, *items[count:]))

    return mapped(corrected, old[0].shaped, *old[:count], *new[:count])


def rows_in(attrs: Sweep, own: Sum) -> list[int]:
    """Where the statistic's axes lie among those of a sum's totals."""
    return [own.axes(-1).index(axis) for axis in attrs.rows]


def _terms(attrs: Sweep, own: Sum, degree: int, x: Term, centres: Term) -> Term:
    """A sum's first operand. The narrowing is an op of its own, so that sums of any type share one exponential."""
    growth, dtype = own.exponential, own.body.dtypes[0]
    if growth is None and not degree:
        return filled(x.shaped._replace(dtype=dtype), 1.0)

    def term(item: Term, by: Term) -> Term:
        difference = convert(item, attrs.working) - by
        return _power(difference, degree) if growth is None else growth([difference])[0]

    wide = mapped(term, x.shaped, x, (centres, attrs.rows))
    return wide if dtype == wide.dtype else mapped(lambda item: convert(item, dtype), wide.shaped, wide)


def _relaxed(body: Body) -> Body:
    return body_of(body.dtypes, body.results, relaxed=True)


def spelled_out(term: Term[Sweep]) -> Term:
    """Each sum starts from zero and is then added to its total, so that a long sweep is a sum of short sums."""
    attrs, x, state = term.attrs, term.args[0], term.args[term.attrs.inputs :]
    maps = maps_of([projection(range(attrs.rank)), projection(attrs.rows)])
    with inside(term.scope):
        results = [structured(maps, _relaxed(attrs.statistic), [x, state[0]])]
        for count in state[1 : attrs.tallies]:
            ones = filled(x.shaped._replace(dtype=count.dtype), 1.0)
            more = structured(
                maps, trace([count.dtype] * 2, lambda one, total: total + one, True), [ones, filled(count.shaped, 0.0)]
            )
            results.append(mapped(operator.add, count.shaped, count, more))
        centres = mapped(functools.partial(centre, attrs), state[0].shaped, *results)
        for own, weights, totals in zip(attrs.sums, attrs.weights(term.args), attrs.totals(state)):
            by, like = (corrections(attrs, own, state, results), rows_in(attrs, own)), totals[0].shaped
            for degree in range(own.totals):
                operands = [_terms(attrs, own, degree, x, centres), *weights, filled(like, 0.0)]
                more = structured(own.maps, _relaxed(own.body), operands)
                added = functools.partial(lambda own, item, *rest: moved(own, *rest) + item, own)
                results.append(mapped(added, like, more, by, *totals[: degree + 1]))
    return tuple_(results)


def _promises(term: Term[Sweep]) -> Iterator[Promise]:
    for operand, axes in zip(term.args, term.attrs.axes):
        for size, axis in zip(operand.shape, axes):
            yield axis is None or size == term.args[0].shape[axis], "a sweep's operands disagree on a size"


def _operations(term: Term[Sweep], sizing: Sizing) -> int:
    attrs, x = term.attrs, term.args[0]
    parts = zip(attrs.sums, attrs.weights(term.args), attrs.totals(term.args[attrs.inputs :]))
    loops = (loop_extents(own.maps, [x, *weights, total]) for own, weights, totals in parts for total in totals)
    return sum(2 * math.prod(map(sizing.count, sizes)) for sizes in (x.shape, *loops))


SWEEP: Op[Sweep] = Op(
    "sweep",
    infer=lambda attrs, *operands: Tuple(tuple(each.type for each in operands[attrs.inputs :])),
    promises=_promises,
    expansion=spelled_out,
    operations=_operations,
    bytes_moved=lambda term, sizing: sum(map(sizing.bytes, term.args)),
    only_in="a search that is under way",
)


def sweep(attrs: Sweep, operands: Sequence[Term]) -> Term:
    return make(SWEEP, tuple(operands), attrs)


def swept_length(term: Term[Sweep]) -> Size:
    return term.args[0].shape[term.attrs.axis]
