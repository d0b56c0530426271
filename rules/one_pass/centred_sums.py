"""Reads a sum's body as a function of `x - centre`, times weights. Nothing here is trusted: z3 checks the reading."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from eqsat_tensor.ir.term import Term, make, walk
from eqsat_tensor.ir.types import FLOAT_BITS
from eqsat_tensor.ops.body import ELEMENT, Body, body_of, element, trace
from eqsat_tensor.ops.leaves import CONSTANT, scalar
from eqsat_tensor.ops.scalars import ARITH, arith
from eqsat_tensor.ops.structured import Maps, maps_of
from eqsat_tensor.ops.sweeps import Sum
from eqsat_tensor.programs.rebuild import Rebuilder

_CONVERSIONS = ("extf", "truncf")


class CentredOp(NamedTuple):
    """A sum as it was written. Its operands `of_x` are `x` itself, and its `centres` depend on the statistic. Those
    among the `scalars` are no tensors."""

    maps: Maps
    body: Body
    of_x: tuple[int, ...]
    centres: tuple[int, ...]
    scalars: tuple[int, ...] = ()


class SumReading(NamedTuple):
    """`weights` are the op's operands that the sum keeps. `difference` is the step of its body that is `x - centre`."""

    sum: Sum
    weights: tuple[int, ...]
    difference: Term


def operands_in(step: Term) -> list[int]:
    return sorted({each.attrs.operand for each in walk([step]) if each.op is ELEMENT})


def _name(step: Term) -> str:
    return str(step.attrs.name) if step.op is ARITH else ""


def unconverted(step: Term) -> Term:
    while _name(step) in _CONVERSIONS:
        step = step.args[0]
    return step


def _is_difference(step: Term, op: CentredOp) -> bool:
    """`x`, plus or minus values that are the same all along the summed axis."""
    step = unconverted(step)
    if step.op is ELEMENT:
        return step.attrs.operand in op.of_x
    rows = op.maps.loops_of(op.of_x[0]).difference(op.maps.reductions)
    orders = {"subf": [step.args], "addf": [step.args, step.args[::-1]]}.get(_name(step), [])
    return any(
        _is_difference(first, op) and all(op.maps.loops_of(number) <= rows for number in operands_in(second))
        for first, second in orders
    )


def _exponent(step: Term, working: str) -> tuple[Term, Body] | None:
    """The operand of an exponential, without a positive constant factor; and the exponential as a function of that."""
    if _name(step) not in ("exp", "exp2"):
        return None
    inner = unconverted(step.args[0])
    for operand, rate in {"mulf": [inner.args, inner.args[::-1]], "divf": [inner.args]}.get(_name(inner), []):
        if rate.op is CONSTANT and rate.attrs.value.array > 0:
            wide = scalar(float(rate.attrs.value.array), working)
            return operand, trace([working], lambda item, by=wide: arith(_name(step), arith(_name(inner), item, by)))
    return inner, trace([working], lambda item: arith(_name(step), item))


def _as_term(step: Term, op: CentredOp, working: str) -> tuple[Term, Body | None, int] | None:
    """If a step is a term of a sweep: its difference, and its exponential or its degree."""
    if (found := _exponent(step, working)) is not None:
        return (*found, 0) if _is_difference(found[0], op) else None
    if _name(step) == "mulf" and unconverted(step.args[0]) is unconverted(step.args[1]):
        return (step.args[0], None, 2) if _is_difference(step.args[0], op) else None
    return (step, None, 1) if _is_difference(step, op) else None


def _centred_factor(step: Term, centres: Collection[int]) -> Term | None:
    """The only operand of a product, a quotient's dividend or a conversion that depends on the statistic."""
    centred = [arg for arg in step.args if not set(centres).isdisjoint(operands_in(arg))]
    is_linear = _name(step) in ("mulf", "negf", *_CONVERSIONS) or (_name(step) == "divf" and centred == [step.args[0]])
    return centred[0] if is_linear and len(centred) == 1 else None


def read_sum(op: CentredOp, working: str) -> SumReading | None:
    """None unless the body adds an exponential or a power of `x - centre`, times factors free of the centre."""
    maps, body = op.maps, op.body
    if body.positions or body.lookups or not body.combiners or body.combiners[0][0] != "addf":
        return None
    step: Term | None = body.combiners[0][1]
    path = []
    while step is not None and (found := _as_term(step, op, working)) is None:
        path.append(step)
        step = _centred_factor(step, op.centres)
    if step is None or found is None or step.dtype not in FLOAT_BITS:
        return None
    while path and _name(path[-1]) == "truncf":  # a product's operand is to have the narrow type
        step = path.pop()
    linear = Rebuilder(terms={step: make(ELEMENT, (), element(-1, step.dtype).attrs)})(body.results[0])
    weights = tuple(number for number in operands_in(linear) if 0 <= number < maps.inputs)
    kept = (op.of_x[0], *weights, maps.inputs)
    if not set(weights).isdisjoint(op.scalars) or any(loop not in _loops(maps, kept) for loop in range(maps.rank)):
        return None
    dtypes = [step.dtype, *(body.dtypes[number] for number in kept[1:])]
    numbered = {
        element(old, dtype): element(new, dtype) for new, (old, dtype) in enumerate(zip((-1, *kept[1:]), dtypes))
    }
    own = body_of(dtypes, [Rebuilder(terms=numbered)(linear)])
    return SumReading(Sum(maps_of([maps.maps[number] for number in kept]), own, *found[1:]), weights, found[0])


def _loops(maps: Maps, operands: Collection[int]) -> set[int]:
    return set().union(*map(maps.loops_of, operands))
