"""Declared sizes as attributes, so that their names, their facts and which are equal survive being written and read.

The function lists its sizes in `eqsat.sizes`. An argument's `eqsat.shape` has an entry for each axis, or one entry if
it is an index: a number, a size's name, or an affine map of the listed sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.mlir.export.indexes import affine
from eqsat_tensor.mlir.tree import AffineExpr, AffineMap, Attribute, FunctionType, MlirType, Operation, ShapedType
from eqsat_tensor.programs.program import size_bindings, symbol_of

SIZES, SHAPE = "eqsat.sizes", "eqsat.shape"


def _entry(size: Size, symbols: list[Atom]) -> Attribute:
    def symbol(atom: Atom) -> str:
        if atom not in symbols:
            raise UnsupportedError(f"`{atom}` is not affine")
        return f"s{symbols.index(atom)}"

    if isinstance(size, int):
        return size
    return size.atom.key if size.atom in symbols else AffineMap(0, len(symbols), (affine(size, symbol),))


def declare(inputs: Sequence[Term]) -> dict[str, Attribute]:
    """The attributes of a function with these inputs."""
    symbols = list(size_bindings(inputs))
    if not symbols:
        return {}
    arguments: list[Attribute] = []
    for argument in inputs:
        sizes = argument.shape if symbol_of(argument) is None else (argument.attrs.value,)
        try:
            entries = tuple(_entry(size, symbols) for size in sizes)
        except UnsupportedError:
            entries = ()
        arguments.append({} if all(isinstance(entry, int) for entry in entries) else {SHAPE: entries})
    facts = [(atom.parts[0]._asdict() | {"typical": atom.typical or None}).items() for atom in symbols]
    listed = tuple({k: v for k, v in items if v is not None and (k, v) != ("multiple_of", 1)} for items in facts)
    return {SIZES: listed, "arg_attrs": tuple(arguments)}


def _symbol(facts: Any) -> Size:
    name, low, high, step = facts["name"], facts.get("min"), facts.get("max"), facts.get("multiple_of", 1)
    if not isinstance(name, str) or name in ("", "?") or any(type(n) is not int for n in (low or 0, high or 0, step)):
        raise ValueError(facts)
    if step < 1 or (low is not None and high is not None and high - high % step < low):
        raise ValueError(facts)
    declared, typical = ix.Symbol(name, low, high, step), facts.get("typical", ())
    if not isinstance(typical, tuple) or not all(type(n) is int and ix.allows(declared, n) for n in typical):
        raise ValueError(facts)
    return ix.symbol(*declared, typical=typical)


def _expression(expression: AffineExpr, symbols: list[Size]) -> Size:
    if not isinstance(expression, tuple):
        return expression if isinstance(expression, int) else symbols[int(expression.removeprefix("s"))]
    left, right = (_expression(part, symbols) for part in expression[1:])
    return left + right if expression[0] == "+" else ix.OPERATIONS[expression[0].replace("*", "mul")](left, right)


def _sizes(entries: Any, of: MlirType, symbols: dict[str, Size]) -> tuple[Size, ...]:
    sizes = []
    written = of.shape if isinstance(of, ShapedType) else (None,) * (of == "index")
    for entry, fixed in zip(entries, written, strict=True):
        if isinstance(entry, AffineMap):
            size = _expression(entry.results[0], list(symbols.values()))
        else:
            size = entry if type(entry) is int else symbols[entry]
        if (size if isinstance(size, int) else None) != fixed:
            raise ValueError(entry)
        sizes.append(size)
    return tuple(sizes)


def declared_sizes(function: Operation) -> list[tuple[Size, ...] | None]:
    """Each argument's shape, or an index's one size. Attributes that no longer fit the signature declare nothing."""
    signature = function.attributes["function_type"]
    assert isinstance(signature, FunctionType)
    attributes: Any = function.attributes
    try:
        symbols = {facts["name"]: _symbol(facts) for facts in attributes[SIZES]}
        pairs = zip(attributes["arg_attrs"], signature.inputs, strict=True)
        found = [_sizes(own[SHAPE], of, symbols) if SHAPE in own else None for own, of in pairs]
    except (LookupError, TypeError, ValueError, AttributeError):
        return [None] * len(signature.inputs)
    alone = {size.terms[0][0] for sizes in found for size in sizes or () if len(ix.parts_of(size)) == 1}  # type: ignore[union-attr]
    return [sizes if all(ix.leaves(size) <= alone for size in sizes or ()) else None for sizes in found]
