"""Constants, arithmetic and affine maps. Arithmetic on indices becomes index expressions, which z3 can reason about."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.polynomials import exact_quotient
from eqsat_tensor.ir.term import Notes, Term, make
from eqsat_tensor.ir.types import BITS, INDEX
from eqsat_tensor.mlir import literals, unsigned
from eqsat_tensor.mlir.codecs import FLOAT_PREDICATES, INTEGER_PREDICATES
from eqsat_tensor.mlir.lift import sizes
from eqsat_tensor.mlir.lift.context import Context, is_positive, lifts, notes_of, require, term_type
from eqsat_tensor.mlir.provenance import PROMISES
from eqsat_tensor.mlir.tree import AffineExpr, AffineMap, Operation, Resource, ShapedType, element_type
from eqsat_tensor.ops import leaves
from eqsat_tensor.ops.leaves import CONSTANT, TRUTH, as_condition, as_size, index_value, truth
from eqsat_tensor.ops.scalar_functions import FUNCTIONS
from eqsat_tensor.ops.scalars import ARITH, arith

_INDEX_DIALECT = {
    **dict(add="addi", sub="subi", mul="muli", shl="shli", casts="index_cast", castu="index_castui"),
    **{name: f"{name}i" for name in ("divs", "divu", "ceildivs", "ceildivu", "floordivs", "rems", "remu")},
    **{name: f"{name}i" for name in ("maxs", "maxu", "mins", "minu", "shrs", "shru", "and", "or", "xor")},
}
ARITHMETIC = {
    **{f"{function.dialect}.{name}": name for name, function in FUNCTIONS.items()},
    **{f"index.{name}": ours for name, ours in _INDEX_DIALECT.items()},
    "vector.fma": "fma",
    "tensor.bitcast": "bitcast",
    unsigned.CAST: "bitcast",
}
FLAGS = ("fastmath", *PROMISES)
_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ALWAYS: dict[str, Callable[[Size, Size], Size]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "minsi": ix.minimum,
    "maxsi": ix.maximum,
}
_BY_POSITIVE = {"floordivsi": ix.floordiv, "ceildivsi": ix.ceildiv}
_NATURAL_BY_POSITIVE = {
    "divsi": ix.floordiv,
    "divui": ix.floordiv,
    "ceildivui": ix.ceildiv,
    "remsi": ix.mod,
    "remui": ix.mod,
}
_ON_NATURALS = {"minui": ix.minimum, "maxui": ix.maximum}
_AFFINE: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "*": operator.mul,
    "floordiv": ix.floordiv,
    "ceildiv": ix.ceildiv,
    "mod": ix.mod,
}
_LONGEST_EXPRESSION = 600  # characters; a chain of products or minima would otherwise grow exponentially
_LARGEST = 2**62


def _is_small(size: Size) -> bool:
    parts = ix.parts_of(size)
    fits = abs(ix.constant_of(size)) < _LARGEST and all(abs(factor) < _LARGEST for _, factor in parts)
    return fits and sum(len(atom.key) + 8 for atom, _ in parts) <= _LONGEST_EXPRESSION


def _fold(expression: AffineExpr, variable: Callable[[int | str], Any], combine: Callable[[str, Any, Any], Any]) -> Any:
    if not isinstance(expression, tuple):
        return variable(expression)
    return combine(expression[0], _fold(expression[1], variable, combine), _fold(expression[2], variable, combine))


def _evaluate_map(affine_map: AffineMap, operands: Sequence[Any], constant: Any, combine: Any) -> list[Any]:
    def variable(leaf: int | str) -> Any:
        if isinstance(leaf, int):
            return constant(leaf)
        return operands[int(leaf[1:]) + (affine_map.dims if leaf[0] == "s" else 0)]

    return [_fold(result, variable, combine) for result in affine_map.results]


def _combine_terms(name: str, left: Term, right: Term) -> Term:
    if name == "mod":
        return arith("subi", left, arith("muli", arith("floordivsi", left, right), right))
    return arith({"+": "addi", "*": "muli"}.get(name, f"{name}si"), left, right)


def _combine_sizes(name: str, left: Size, right: Size) -> Size:
    require(name in "+*" or ix.bounds(right)[1] >= 1)
    size = _AFFINE[name](left, right)
    return size if _is_small(size) else as_size(_combine_terms(name, index_value(left), index_value(right)))


def affine_sizes(affine_map: AffineMap, operands: Sequence[Size]) -> list[Size]:
    return _evaluate_map(affine_map, operands, int, _combine_sizes)


def _extreme(op: Operation) -> str:
    return "minsi" if op.name == "affine.min" else "maxsi"


def affine_term(op: Operation, operands: Sequence[Term]) -> Term:
    """An affine op as plain arithmetic, for use in a body."""
    affine_map: Any = op.attributes["map"]
    results = _evaluate_map(affine_map, operands, lambda number: leaves.scalar(number, "index"), _combine_terms)
    return reduce(lambda left, right: arith(_extreme(op), left, right), results)  # type: ignore[no-any-return]


@lifts("affine.apply", "affine.min", "affine.max")
def _affine(context: Context, op: Operation) -> list[Term]:
    affine_map: Any = op.attributes["map"]
    results = map(index_value, affine_sizes(affine_map, context.sizes(op.operands)))
    return [reduce(lambda left, right: simplified(Arith(_extreme(op)), [left, right]), results)]


@lifts("affine.delinearize_index")
def _delinearize(context: Context, op: Operation) -> list[Term]:
    (linear,), basis = context.sizes(op.operands[:1]), context.mixed(op, "static_basis", op.operands[1:])
    require(0 <= len(op.results) - len(basis) <= 1 and op.results)
    digits = []
    for radix in reversed(basis[len(basis) - len(op.results) + 1 :]):
        digits.append(_combine_sizes("mod", linear, radix))
        linear = _combine_sizes("floordiv", linear, radix)
    return [index_value(digit) for digit in (linear, *reversed(digits))]


@lifts("affine.linearize_index")
def _linearize(context: Context, op: Operation) -> list[Term]:
    digits, basis = context.sizes(op.groups()[0]), context.mixed(op, "static_basis", op.groups()[1])
    require(0 <= len(digits) - len(basis) <= 1 and digits)
    linear = digits[0]
    for digit, radix in zip(digits[1:], basis[len(basis) - len(digits) + 1 :]):
        linear = _combine_sizes("+", _combine_sizes("*", linear, radix), digit)
    return [index_value(linear)]


def constant(context: Context, op: Operation) -> list[Term]:
    value, of = op.attributes["value"], op.results[0].type
    array = context.weights.read(value, op.start) if isinstance(value, Resource) else literals.value_of(value, op.start)
    require(element_type(of) in BITS, f"it has elements of type {element_type(of)}")
    require(array is not None and getattr(of, "kind", "") != "memref")
    assert array is not None
    term = leaves.constant(array, term_type(of))
    if isinstance(of, ShapedType) and (array.ndim or isinstance(value, Resource)):
        context.spellings.setdefault(term, value)
    context.tag(term, notes_of(op))
    return [term]


lifts("arith.constant", "index.constant")(constant)


@lifts("ub.poison")
def _poison(context: Context, op: Operation) -> list[Term]:
    of = op.results[0].type
    require(element_type(of) in BITS and getattr(of, "kind", "vector") == "vector")
    return [leaves.empty(term_type(of))]


def arithmetic_of(op: Operation) -> Arith:
    name = ARITHMETIC[op.name]
    if op.name == unsigned.CAST:  # it has a meaning only as a change of sign
        types = [value.type for value in (*op.operands, *op.results)]
        require(len(op.operands) == len(op.results) == 1 and types[0] != types[1])
        require(unsigned.signless_type(types[0]) == unsigned.signless_type(types[1]))
    require("roundingmode" not in op.attributes, "it has a rounding mode")
    for value in () if name == "select" else (*op.operands, *op.results):
        require(unsigned.dtype_of(value.type) in BITS, f"it computes with {element_type(value.type)}")
    predicate: Any = op.attributes.get("predicate")
    if name in ("cmpi", "cmpf"):
        return Arith(name, (INTEGER_PREDICATES if name == "cmpi" else FLOAT_PREDICATES)[predicate])
    return Arith(name, "" if FUNCTIONS[name].result == "same" else unsigned.dtype_of(op.results[0].type))


def _as_expression(attrs: Arith, operands: Sequence[Term]) -> Term | None:
    name = attrs.name
    if name == "select" and operands[1].type == INDEX:
        size = ix.select(as_condition(operands[0]), as_size(operands[1]), as_size(operands[2]))
        return index_value(size) if _is_small(size) else None
    if name.startswith("index_cast") and attrs.option == "index" and operands[0].op is CONSTANT:
        assert ARITH.evaluate is not None and CONSTANT.evaluate is not None
        return index_value(int(np.asarray(ARITH.evaluate(attrs, CONSTANT.evaluate(operands[0].attrs)).data)))
    if name in ("andi", "ori", "xori") and any(operand.op is TRUTH for operand in operands):
        a, b = map(as_condition, operands)
        if name == "xori":
            return truth(ix.negate(a)) if b is True else None
        joined = ix.all_of([a, b]) if name == "andi" else ix.any_of([a, b])
        return truth(joined) if len(repr(joined)) <= _LONGEST_EXPRESSION else None
    if len(operands) != 2 or operands[0].type != INDEX or operands[1].type != INDEX:
        return None
    left, right = map(as_size, operands)
    natural = ix.bounds(left)[0] >= 0 and ix.bounds(right)[0] >= 0
    if name == "cmpi":
        return truth(_ORDERS[attrs.option[-2:]](left, right)) if natural or attrs.option[0] != "u" else None
    known = _ALWAYS | _ON_NATURALS if natural else dict(_ALWAYS)
    if name in ("divsi", "floordivsi") and (quotient := exact_quotient(left, right)) is not None:
        return index_value(quotient)
    if is_positive(right):
        known |= _BY_POSITIVE | _NATURAL_BY_POSITIVE if natural else _BY_POSITIVE
    return index_value(size) if name in known and _is_small(size := known[name](left, right)) else None


def _on_sizes(attrs: Arith, operands: Sequence[Term]) -> Term | None:
    """Arithmetic on sizes that are held as `i64`, done on the sizes themselves."""
    if attrs == Arith("extui", "i64") and operands[0].dtype == "i1" and operands[0].op in (TRUTH, CONSTANT):
        found: Term | None = index_value(as_size(operands[0]))
    else:
        conditions = list(operands[: attrs.name == "select"])
        held = [size for size in map(sizes.size_in, operands[len(conditions) :]) if size is not None]
        if len(conditions) + len(held) < len(operands):
            return None
        if attrs.name.startswith("index_cast"):
            return index_value(held[0]) if attrs.option == "index" else None
        found = _as_expression(attrs, [*conditions, *map(index_value, held)])
    if found is None or found.type != INDEX:
        return found
    return sizes.as_i64(as_size(found)) if sizes.is_shape_like(as_size(found)) else None


def simplified(attrs: Arith, operands: Sequence[Term], notes: Notes = ()) -> Term:
    found = _as_expression(attrs, operands)
    found = _on_sizes(attrs, operands) if found is None else found
    return make(ARITH, tuple(operands), attrs, notes) if found is None else found


def scalar_op(context: Context, op: Operation) -> Term:
    return simplified(arithmetic_of(op), context.operands(op), notes_of(op, FLAGS) if op.attributes else ())
