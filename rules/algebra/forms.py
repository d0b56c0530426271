"""The kinds of structured op that algebra works on, told by their maps and bodies: products, binary ops and casts.

Conversions between float types may stand anywhere in a body, since over the reals they change nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, FLOAT_BITS
from eqsat_tensor.ops.body import ELEMENT, Body, trace
from eqsat_tensor.ops.leaves import CONSTANT
from eqsat_tensor.ops.scalars import ARITH, multiply_add
from eqsat_tensor.ops.shapes import product
from eqsat_tensor.ops.structured import STRUCTURED, Maps, Structured
from eqsat_tensor.programs.rule import Pattern, is_known, pattern

_ROUNDING = ("extf", "truncf")
_CONVERTING = (*_ROUNDING, "sitofp", "uitofp")
_STEPS = (["addf"], ["subf"], ["mulf"], ["divf"])
_GAIN = 2  # moving work to another tensor pays if that is at least this much smaller


class OpForm(NamedTuple):
    """A structured op without its operands and sizes. `scalars` are the inputs that are scalars and not tensors."""

    maps: Maps
    body: Body
    scalars: tuple[int, ...] = ()

    @property
    def dtype(self) -> str:
        return self.body.dtypes[-1]


def form_of(term: Term[Structured]) -> OpForm:
    return OpForm(*term.attrs[:2], tuple(number for number, arg in enumerate(term.args) if arg.kind == "scalar"))


def _unconverted(step: Term, names: tuple[str, ...] = _CONVERTING) -> Term:
    while step.op is ARITH and step.attrs.name in names:
        step = step.args[0]
    return step


def _reads_each_input_once(op: OpForm | Structured, steps: list[Term]) -> bool:
    return sorted(step.attrs.operand for step in steps if step.op is ELEMENT) == list(range(op.maps.inputs))


def is_sum(op: OpForm | Structured) -> bool:
    """A sum of one input's elements, or of products of two inputs' elements. An accumulator of f16 does not count: a
    sum that is taken in another way could overflow it."""
    if op.maps.outputs > 1 or not op.maps.reductions or not op.body.combiners or op.body.dtypes[-1] == "f16":
        return False
    combiner, value = op.body.combiners[0]
    value = _unconverted(value, _ROUNDING)
    factors = list(map(_unconverted, value.args if value.op is ARITH and value.attrs.name == "mulf" else [value]))
    return combiner == "addf" and len(factors) == op.maps.inputs and _reads_each_input_once(op, factors)


def is_integer_product(op: OpForm | Structured) -> bool:
    """A matmul or a convolution of integers, as the builders and MLIR's named ops write it."""
    dtypes = op.body.dtypes
    is_integer = op.maps.inputs == 2 and op.maps.outputs == 1 and all(BITS.get(dtype, 0) > 1 for dtype in dtypes)
    is_integer = is_integer and FLOAT_BITS.keys().isdisjoint(dtypes)
    return bool(is_integer and op.maps.reductions) and op.body is trace(dtypes, multiply_add)


def is_product(op: OpForm | Structured) -> bool:
    """A matmul, a convolution, or any other sum of products."""
    return op.maps.inputs == 2 and is_sum(op)


def _is_elementwise(op: OpForm | Structured) -> bool:
    maps = op.maps
    return maps.outputs == 1 and not maps.reductions and maps.projections and op.body.dtypes[-1] in FLOAT_BITS


def binary_step(op: OpForm | Structured) -> Term | None:
    """The one step of an elementwise op on two inputs, or on an input and a literal."""
    step = _unconverted(op.body.results[0], _ROUNDING)
    if not _is_elementwise(op) or not op.maps.inputs or step.op is not ARITH or len(step.args) != 2:
        return None
    sides = list(map(_unconverted, step.args))
    return step if all(side.op in (ELEMENT, CONSTANT) for side in sides) and _reads_each_input_once(op, sides) else None


def sides(op: OpForm | Structured) -> list[Term]:
    """The two elements or literals of a binary op."""
    step = binary_step(op)
    return [] if step is None else list(map(_unconverted, step.args))


def is_scaling(op: OpForm | Structured) -> bool:
    return (step := binary_step(op)) is not None and step.attrs.name in ("mulf", "divf")


def is_addition(op: OpForm | Structured) -> bool:
    """Or a subtraction."""
    return (step := binary_step(op)) is not None and step.attrs.name in ("addf", "subf")


def is_conversion(op: OpForm | Structured) -> bool:
    """A cast to a float type, a transpose or a broadcast."""
    return (
        _is_elementwise(op) and op.maps.inputs == 1 and _reads_each_input_once(op, [_unconverted(op.body.results[0])])
    )


def has_fixed_axis(op: OpForm | Structured) -> bool:
    """One arithmetic step on operands of which some have an axis that no loop moves along."""
    others = [result for results in op.maps.maps for result in results if ix.dim_of(result) is None]
    is_step = not op.maps.reductions and [step.attrs.name for step in op.body.operations] in _STEPS
    return is_step and bool(others) and all(isinstance(result, int) for result in others)


def is_rounding(op: OpForm | Structured) -> bool:
    """A cast between float types that moves no element."""
    is_in_place = op.maps.maps[0] == op.maps.maps[-1]
    return is_conversion(op) and is_in_place and op.body.dtypes[0] in FLOAT_BITS and bool(op.body.operations)


def is_much_smaller(small: Term, large: Term) -> Cond:
    """Sizes that both have cancel. Where a run-time size is left, the costs must decide."""
    own, other = list(small.shape), list(large.shape)
    for size in [size for size in own if not is_known(size)]:
        if size in other:
            own.remove(size)
            other.remove(size)
    return product(other) >= _GAIN * product(own) if is_known(*own, *other) else is_known(*own)


def operands_by_side(term: Term[Structured]) -> dict[int, Term]:
    """Of a binary op. A literal is left out."""
    return {side: term.args[step.attrs.operand] for side, step in enumerate(sides(term.attrs)) if step.op is ELEMENT}


def over(kind: Pattern, operands: Mapping[int, Pattern]) -> Pattern:
    """An op of one kind on operands of others."""
    return pattern(STRUCTURED, operands, kind.accepts)


SUM, PRODUCT, SCALING, ADDITION, CONVERSION, ROUNDING = (
    pattern(STRUCTURED, accepts=test)
    for test in (is_sum, is_product, is_scaling, is_addition, is_conversion, is_rounding)
)
