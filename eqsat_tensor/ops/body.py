"""A structured op's scalar body: a closed function of one element of each operand, and of the loop position."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.arith import DIVISIONS
from eqsat_tensor.ir.interning import Interned, Table
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Op, Term, make, walk
from eqsat_tensor.ir.types import BITS, HALF_FLOATS, INDEX, Scalar
from eqsat_tensor.ops.leaves import CONSTANT, scalar
from eqsat_tensor.ops.lookups import LOOKUP, is_table
from eqsat_tensor.ops.scalar_functions import weight
from eqsat_tensor.ops.scalars import ARITH

# Ops that are associative and commutative over the reals or the integers.
COMBINERS = frozenset(
    {"addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf", "addi", "muli"}
    | {"andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui"}
)


def neutral(combiner: str, dtype: str) -> Term:
    """The value that a combiner leaves its other operand unchanged by."""
    limit = 2 ** (BITS[dtype] - 1)
    values = {"addf": -0.0, "mulf": 1.0, "maximumf": -math.inf, "minimumf": math.inf, "muli": 1, "andi": -1}
    values |= {"maxnumf": math.nan, "minnumf": math.nan, "maxsi": -limit, "minsi": limit - 1, "minui": -1}
    return scalar(values.get(combiner, 0), dtype)


class Element(NamedTuple):
    operand: int
    dtype: str


class Position(NamedTuple):
    loop: int


ELEMENT: Op[Element] = Op(
    "element", infer=lambda attrs: Scalar(attrs.dtype), floats=True, only_in="a structured op's body"
)
POSITION: Op[Position] = Op("position", infer=lambda _: INDEX, floats=True, only_in="a structured op's body")


def element(operand: int, dtype: str) -> Term:
    return make(ELEMENT, (), Element(operand, dtype))


def position(loop: int) -> Term:
    """`linalg.index`: where the op is in one of its loops, its origin included."""
    return make(POSITION, (), Position(loop))


class Body(Interned):
    """Interned. `results` are terms over `element`, `position`, `constant`, `arith`, `lookup` and a rule's `hole`.

    A `relaxed` body lets a back end reduce in any order, and leave its `summed_products` unrounded. Every other step
    matches the interpreter bit for bit, transcendentals aside. The interpreter ignores the flag.
    """

    def __init__(self, dtypes: tuple[str, ...], results: tuple[Term, ...], relaxed: bool) -> None:
        self.dtypes, self.results, self.relaxed = dtypes, results, relaxed
        self.steps = tuple(walk(results))
        self.used = frozenset(step.attrs.operand for step in self.steps if step.op is ELEMENT)
        self.positions = frozenset(step.attrs.loop for step in self.steps if step.op is POSITION)
        self.operations = tuple(step for step in self.steps if step.op in (ARITH, LOOKUP))
        self.lookups = tuple(step for step in self.operations if step.op is LOOKUP)
        for step in self.steps:
            if step.kind != "scalar" or (
                step.op not in (ELEMENT, POSITION, CONSTANT, ARITH, LOOKUP) and step.op.name != "hole"
            ):
                raise ShapeError(
                    f"a body may use only its elements, constants and scalar arithmetic, but uses {step.op}",
                    hint="pass a value from outside as a scalar operand",
                )

    @property
    def structure(self) -> tuple[Any, ...]:
        return self.dtypes, self.results, self.relaxed

    @property
    def can_fault(self) -> bool:
        divides = any(step.attrs.name in DIVISIONS for step in self.operations)
        return divides or any(step.attrs.can_fault for step in self.lookups)

    @property
    def is_numeric(self) -> bool:
        """Whether it takes only numbers and tables of them, and no value of a type that we do not model."""
        return all(dtype in BITS or is_table(dtype) for dtype in self.dtypes)

    @cached_property
    def data_steps(self) -> tuple[Term, ...]:
        """The steps that do more than work out where a lookup reads."""
        found = set(self.results)
        for step in reversed(self.steps):
            found.update(step.args if step in found and step.op is not LOOKUP else ())
        return tuple(step for step in self.steps if step in found)

    @cached_property
    def indexing_operands(self) -> frozenset[int]:
        """The tables, and the operands that only say where to read them."""
        return self.used - {step.attrs.operand for step in self.data_steps if step.op is ELEMENT}

    @cached_property
    def lane_dtypes(self) -> tuple[str, ...]:
        """The types that decide how many lanes fill a register. An index does not: often one serves a whole row."""
        operands = (dtype for number, dtype in enumerate(self.dtypes) if number not in self.indexing_operands)
        return (*operands, *(step.dtype for step in self.lookups if step in self.data_steps))

    @cached_property
    def combiners(self) -> tuple[tuple[str, Term], ...] | None:
        """For each result `combine(accumulator, value)`: the op's name and the value, which uses no accumulator."""
        first = len(self.dtypes) - len(self.results)
        accumulators = [element(number, self.dtypes[number]) for number in range(first, len(self.dtypes))]
        found = []
        for result, accumulator in zip(self.results, accumulators):
            if result.op is not ARITH or result.attrs.name not in COMBINERS or accumulator not in result.args:
                return None
            value = result.args[result.args[0] is accumulator]
            if any(step in accumulators for step in walk([value])):
                return None
            found.append((result.attrs.name, value))
        return tuple(found)

    @cached_property
    def summed_products(self) -> dict[Term, Term]:
        """Each result that adds a float product to its accumulator, with that product, if nothing else uses it."""
        uses = Counter(arg for step in self.steps for arg in step.args)
        return {
            result: value
            for result, (combiner, value) in zip(self.results, self.combiners or ())
            if combiner == "addf" and value.op is ARITH and value.attrs.name == "mulf" and uses[value] == 1
        }

    @cached_property
    def multiply_adds(self) -> dict[Term, Term]:
        """The sums, each with its product, that a back end may round once. No other value may depend on fusing."""
        sums = self.summed_products if self.relaxed else {}
        return {total: product for total, product in sums.items() if total.dtype not in HALF_FLOATS}

    def fma_operands(self, total: Term) -> tuple[Term, ...]:
        """The two factors and the accumulator of one of the `multiply_adds`."""
        product = self.multiply_adds[total]
        return (*product.args, total.args[total.args[0] is product])

    def __call__(self, elements: Sequence[Term], positions: Sequence[Term] | None = None) -> tuple[Term, ...]:
        """The results with other scalars put in, built in the current scope."""
        values: dict[Term, Term] = {}
        for step in self.steps:
            if step.op is ELEMENT:
                values[step] = elements[step.attrs.operand]
            elif step.op is POSITION:
                values[step] = step if positions is None else positions[step.attrs.loop]
            else:
                values[step] = make(step.op, tuple(values[arg] for arg in step.args), step.attrs, step.notes)
        return tuple(values[result] for result in self.results)

    def __repr__(self) -> str:
        return f"body{self.dtypes}{[result.digest for result in self.results]}{'~' * self.relaxed}"


_BODIES: Table[Body] = Table()


def body_of(dtypes: Sequence[str], results: Sequence[Term], relaxed: bool = False) -> Body:
    key = (tuple(dtypes), tuple(results), relaxed)
    return _BODIES.get(key) or _BODIES.add(key, Body(*key))


def trace(dtypes: Sequence[str], build: Callable[..., Any], relaxed: bool = False) -> Body:
    """The body that `build` computes from one element of each operand, outputs last."""
    with inside(ROOT):
        results = build(*(element(number, dtype) for number, dtype in enumerate(dtypes)))
    results = results if isinstance(results, tuple | list) else [results]
    if not all(isinstance(result, Term) for result in results):
        raise ShapeError("a body must return scalar terms", hint="write a number as et.constant(1.0, 'f32')")
    return body_of(dtypes, results, relaxed)


@lru_cache(maxsize=1 << 12)
def body_weight(body: Body, fused: bool) -> int:
    """With `fused`, a product that is only added to an accumulator counts together with that addition."""
    return sum(weight(step.attrs.name) for step in body.operations) - fused * len(body.summed_products)
