"""Writing a statement in index notation: all its ops share one nest of loops, and each value is read at a map of those.

So `sum_k (sum_l A[i,l] * B[l,k]) * v[k]` is three reads in a nest of the loops i, k and l, whatever ranks and orders of
axes the matched ops have. The right side combines the same reads in another way.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from eqsat_tensor.builders import pointwise
from eqsat_tensor.builders.creation import full
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.interpreter import Interpreter
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import FLOAT_BITS, Shaped
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.leaves import CONSTANT, empty
from eqsat_tensor.ops.scalars import arith, convert, multiply_add
from eqsat_tensor.ops.structured import Map, maps_of, projection, structured
from eqsat_tensor.programs.guards import Guard
from eqsat_tensor.rules.algebra import forms
from eqsat_tensor.rules.algebra.forms import OpForm
from eqsat_tensor.rules.patterns import loops_in, scalar, tensor


def require(condition: object, why: str) -> None:
    """A rule has no statement for ops that fail this."""
    if not condition:
        raise ShapeError(why)


class Indexed(NamedTuple):
    """A tensor, a scalar or a literal, and where in it each point of the nest reads."""

    term: Term
    map: Map = ()

    @property
    def loops(self) -> set[int]:
        return {loop for result in self.map for loop in loops_in(result)}

    @property
    def axes(self) -> list[int]:
        """The loop of each axis."""
        found = [loop for loop in map(ix.dim_of, self.map) if loop is not None]
        require(len(set(found)) == len(self.map), "an operand is read through a window or along a diagonal")
        return found


class Matched(NamedTuple):
    """An op of the left side, on variables. `start` is its output operand, and `summed` its reduction loops."""

    form: OpForm
    inputs: tuple[Indexed, ...]
    start: Indexed
    summed: tuple[int, ...]

    def on(self, operands: Mapping[int, Term] = {}) -> Term:
        """The op, with other terms for some inputs."""
        inputs = [operands.get(number, read.term) for number, read in enumerate(self.inputs)]
        return structured(self.form.maps, self.form.body, [*inputs, self.start.term])

    @property
    def starts_at_zero(self) -> Guard:
        return Guard(pointwise.equal(self.start.term, 0))

    @property
    def step(self) -> Term:
        """Of a binary op."""
        step = forms.binary_step(self.form)
        assert step is not None
        return step

    @property
    def sides(self) -> list[Indexed]:
        """Of a binary op."""
        return [
            self.inputs[side.attrs.operand] if side.op is ELEMENT else Indexed(side) for side in forms.sides(self.form)
        ]

    def input_at(self, side: int) -> int:
        """Which input one side of a binary op is."""
        step = forms.sides(self.form)[side]
        require(step.op is ELEMENT, "a literal is no op")
        return int(step.attrs.operand)


class LoopNest:
    """`extents` has the size of each loop so far. It is a variable, unless the loop's number is in `fixed`."""

    def __init__(self, fixed: Mapping[int, int] = {}) -> None:
        self._fixed = fixed
        self.extents: list[Size] = []
        self._names = (f"x{number}" for number in itertools.count())

    def _new_loop(self) -> Size:
        number = len(self.extents)
        self.extents.append(self._fixed.get(number) or ix.symbol(f"n{number}"))
        return ix.dim(number)

    def match(self, form: OpForm, result: Indexed | None = None, loops: Mapping[int, Size] = {}) -> Matched:
        """An op whose result is read as `result` is. Its other loops are new, unless `loops` gives them."""
        maps, point, lengths = form.maps, dict(loops), dict[int, Size]()
        if result is not None:
            require(result.term.kind == "tensor", "a scalar is no op's result")
            point |= zip(maps.dims[-1], result.map)  # type: ignore[arg-type]
            lengths |= zip(maps.dims[-1], result.term.shape)  # type: ignore[arg-type]
        place = [point[loop] if loop in point else self._new_loop() for loop in range(maps.rank)]
        reads = []
        for number, (results, dims, dtype) in enumerate(zip(maps.maps, maps.dims, form.body.dtypes)):
            name = next(self._names)
            shape = [
                ix.symbol(f"{name}_{axis}") if loop is None else lengths.get(loop) or self._extent(place[loop])
                for axis, loop in enumerate(dims)
            ]
            variable = scalar(name, dtype) if number in form.scalars else tensor(name, shape, dtype)
            reads.append(Indexed(variable, tuple(ix.at_point(each, place) for each in results)))
        summed = tuple(loop for own in maps.reductions for loop in loops_in(place[own]))
        return Matched(form, tuple(reads[:-1]), reads[-1], summed)

    def _extent(self, loop: Size) -> Size:
        number = ix.dim_of(loop)
        assert number is not None  # the length of a window comes with the result that is read through it
        return self.extents[number]

    def sum(self, factors: Sequence[Indexed], axes: Sequence[int], dtype: str, start: Term | None = None) -> Indexed:
        """The product of one or two factors, summed along all their loops but `axes`."""
        summed = sorted({loop for factor in factors for loop in factor.loops}.difference(axes))
        require(summed, "nothing is summed")
        start = full([self.extents[loop] for loop in axes], 0, dtype) if start is None else start
        body = multiply_add if len(factors) == 2 else lambda item, total: total + convert(item, dtype)
        return self._op(body, factors, axes, summed, start)

    def map(
        self, function: Callable[..., Term], operands: Sequence[Indexed], axes: Sequence[int], dtype: str
    ) -> Indexed:
        """An elementwise op. Literals become part of its body."""
        inputs = [read for read in operands if read.term.op is not CONSTANT]
        require(any(read.term.kind == "tensor" for read in inputs), "no operand is a tensor")

        def body(*elements: Term) -> Term:
            items = iter(elements)
            return convert(function(*(r.term if r.term.op is CONSTANT else next(items) for r in operands)), dtype)

        output = empty(Shaped("tensor", tuple(self._length(loop, inputs) for loop in axes), dtype))
        return self._op(body, inputs, axes, (), output)

    def binary(
        self, name: str, a: Indexed, b: Indexed, axes: Sequence[int], dtype: str, within: str | None = None
    ) -> Indexed:
        """`within` is the type to compute in, if it is not the result's."""
        return self.map(lambda *items: arith(name, *(convert(x, within or dtype) for x in items)), [a, b], axes, dtype)

    def converted(self, read: Indexed, dtype: str) -> Indexed:
        return read if read.term.dtype == dtype else self.map(lambda item: item, [read], read.axes, dtype)

    def _length(self, loop: int, reads: Sequence[Indexed]) -> Size:
        given = (size for read in reads for size, at in zip(read.term.shape, read.map) if ix.dim_of(at) == loop)
        return next(given, self.extents[loop])

    def _op(
        self,
        body: Callable[..., Term],
        inputs: Sequence[Indexed],
        axes: Sequence[int],
        summed: Sequence[int],
        start: Term,
    ) -> Indexed:
        """The result's loops come first, as the builders number them, so that equal ops are one e-node."""
        order = [*axes, *summed]
        require(all(read.loops <= set(order) for read in inputs), "an operand has a loop that the result lacks")
        point = [ix.dim(order.index(loop)) if loop in order else 0 for loop in range(len(self.extents))]
        maps = [[ix.at_point(result, point) for result in read.map] for read in inputs]
        operands = [*(read.term for read in inputs), start]
        return Indexed(structured(maps_of([*maps, projection(range(len(axes)))]), body, operands), projection(axes))


def holding(test: Term, reader: Term | None = None) -> tuple[Guard, ...]:
    """A guard, unless its operand is a literal that meets it."""
    if Guard(test).variables:
        return (Guard(test, reader),)
    require(Interpreter({}, {}).run(test).data, "a literal is unfit")
    return ()


def not_above(a: Term | float, b: Term | float, dtype: str) -> Term:
    """True for NaN too, which stays NaN under every rule."""
    operands = [pointwise.as_term(each, dtype) for each in (a, b)]
    return pointwise.elementwise(lambda x, y: arith("cmpf", x, y, option="ule"), *operands)


def at_most(read: Indexed, limit: float, reader: Term | None = None) -> tuple[Guard, ...]:
    """In magnitude."""
    term, dtype = read.term, read.term.dtype
    require(dtype in FLOAT_BITS, "only a float is bounded")
    return (*holding(not_above(term, limit, dtype), reader), *holding(not_above(-limit, term, dtype), reader))
