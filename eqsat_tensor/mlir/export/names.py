"""Which named linalg op a structured op is. A guess counts only if that op's own maps and body are the same."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, signless
from eqsat_tensor.mlir import named, tree
from eqsat_tensor.mlir.export.indexes import indexing_map
from eqsat_tensor.mlir.tree import Attribute, Dense, Ints, ShapedType, Value
from eqsat_tensor.ops.body import ELEMENT, Body
from eqsat_tensor.ops.scalar_functions import FUNCTIONS
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.structured import Maps, projection

Guess = tuple[str, dict[str, Attribute]]
_LONGEST_BODY = 6
_UNARY = ("copy", "exp", "log", "abs", "ceil", "floor", "negf", "round", "sqrt", "rsqrt", "tanh", "erf", "square")
_POINTWISE = {1: _UNARY, 2: ("add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf"), 3: ("select",)}


def _formula(step: Term) -> Any:
    if step.op is ARITH and not step.notes:
        name = f"{FUNCTIONS[step.attrs.name].dialect}.{step.attrs.name}"
        return name, signless(step.dtype), *map(_formula, step.args)
    return step.attrs.operand if step.op is ELEMENT else None


def _named_formula(name: str, dtypes: tuple[str, ...]) -> Any:
    operands = [Value(dtype) for dtype in dtypes]
    try:
        block = named.body(tree.make(f"linalg.{name}", operands[:-1], operands[-1]))
    except (named.NoBody, named.Malformed):
        return ()
    formulas: dict[Value, Any] = {argument: number for number, argument in enumerate(block.arguments)}
    for op in block.operations[:-1]:
        formulas[op.results[0]] = (op.name, op.results[0].type, *(formulas[operand] for operand in op.operands))
    return formulas[block.operations[-1].operands[0]]


def _windows(maps: Maps, loops: str, letters: str) -> dict[str, Attribute] | None:
    """The strides and dilations with which the first operand has these subscripts."""
    factors: dict[str, list[int]] = {"strides": [], "dilations": []}
    for letter, result in zip(letters, maps.maps[0]):
        expected: ix.Size = ix.dim(loops.index(letter))
        if letter.upper() in loops:
            steps = [ix.dim(loops.index(each)) for each in (letter, letter.upper())]
            stride, dilation = (dict(ix.parts_of(result)).get(step.terms[0][0], 0) for step in steps)
            if stride < 1 or dilation < 1:
                return None
            factors["strides"].append(stride)
            factors["dilations"].append(dilation)
            expected = steps[0] * stride + steps[1] * dilation
        if result != expected:
            return None
    return {key: Dense(ShapedType("tensor", (len(f),), "i64"), str(f)) for key, f in factors.items() if set(f) - {1}}


def _by_subscripts(maps: Maps) -> Iterator[Guess]:
    for name, (loops, *operands) in named.SUBSCRIPTS.items():
        expected = tuple(tuple(map(loops.index, letters.strip("-"))) for letters in operands)
        if len(loops) != maps.rank or expected[1:] != maps.dims[1:] or len(expected[0]) != len(maps.dims[0]):
            continue
        attributes = _windows(maps, loops, operands[0])
        if attributes is not None and (not attributes or "strides" in named.inherent_attributes(name)):
            yield name, attributes
    for name, batch in (("matmul", ()), ("batch_matmul", (0,))):
        m, n, k = range(len(batch), len(batch) + 3)
        choices = [(m, k), (k, m)], [(k, n), (n, k)], [(m, n)]
        if len(maps.dims) == 3 and all(d in [batch + pair for pair in pairs] for d, pairs in zip(maps.dims, choices)):
            yield name, {"indexing_maps": tuple(indexing_map(maps.rank, results) for results in maps.maps)}


def _guesses(maps: Maps) -> Iterator[Guess]:
    identity = projection(range(maps.rank))
    if maps.reductions:
        yield from _by_subscripts(maps)
    elif all(results == identity for results in maps.maps):
        yield from ((name, {}) for name in _POINTWISE.get(maps.inputs, ()))
    elif maps.inputs == 1 and maps.projections and maps.maps[1] == identity:
        dims: list[Any] = list(maps.dims[0])
        if len(dims) == maps.rank:
            yield "transpose", {"permutation": Ints(tuple(map(dims.index, range(maps.rank))))}
        elif dims == sorted(dims):
            yield "broadcast", {"dimensions": Ints(tuple(loop for loop in range(maps.rank) if loop not in dims))}


@lru_cache(maxsize=1024)
def recognise(maps: Maps, body: Body) -> Guess | None:
    if maps.outputs > 1 or len(body.operations) > _LONGEST_BODY or not all(dtype in BITS for dtype in body.dtypes):
        return None
    formula, dtypes = _formula(body.results[0]), tuple(map(signless, body.dtypes))
    for name, attributes in _guesses(maps):
        moves = name in ("transpose", "broadcast")
        if formula == (0 if moves else _named_formula(name, dtypes)) and _types_fit(name, dtypes):
            return name, attributes
    return None


def _types_fit(name: str, dtypes: tuple[str, ...]) -> bool:
    if "index" in dtypes:
        return name in ("copy", "transpose", "broadcast") and len(set(dtypes)) == 1
    return name in named.SUBSCRIPTS or name == "copy" or len(set(dtypes[name == "select" :])) == 1
