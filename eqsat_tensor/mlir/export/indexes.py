"""Index expressions as `affine` ops, and conditions as comparisons."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Cond, Size
from eqsat_tensor.mlir.codecs import INTEGER_PREDICATES
from eqsat_tensor.mlir.export.emitter import Emitter, shaped_type
from eqsat_tensor.mlir.tree import DYNAMIC, AffineExpr, AffineMap, Ints, Value

_DIVISIONS = ("floordiv", "mod")


def affine(size: Size, variable: Callable[[Atom], AffineExpr]) -> AffineExpr:
    """`variable` names each atom that is not a division by a positive constant."""
    parts: list[AffineExpr] = []
    for atom, factor in sorted(ix.parts_of(size), key=lambda item: item[1] < 0):
        by = atom.parts[1] if atom.kind in _DIVISIONS else None
        part = (atom.kind, affine(atom.parts[0], variable), by) if isinstance(by, int) and by > 0 else variable(atom)
        parts.append(part if factor == 1 else ("*", part, factor))
    if ix.constant_of(size) or not parts:
        parts.append(ix.constant_of(size))
    return reduce(lambda left, right: ("+", left, right), parts)


def indexing_map(rank: int, results: Sequence[Size]) -> AffineMap:
    def loop(atom: Atom) -> str:
        if atom.kind != "dim":
            raise UnsupportedError(f"MLIR has no indexing map for `{atom}`, which is not affine")
        return f"d{atom.parts[0]}"

    return AffineMap(rank, 0, tuple(affine(result, loop) for result in results))


def _apply(out: Emitter, name: str, sizes: Sequence[Size], eager: bool) -> Value:
    symbols: dict[Value, int] = {}

    def symbol(atom: Atom) -> str:
        return f"s{symbols.setdefault(size(out, ix.from_atom(atom), eager), len(symbols))}"

    results = tuple(affine(each, symbol) for each in sizes)
    return out.glue(name, "index", list(symbols), map=AffineMap(0, len(symbols), results))


def dimension(out: Emitter, source: Value, axis: int) -> Value:
    return out.beside(f"{shaped_type(source).kind}.dim", "index", source, size(out, axis))


def _atom(out: Emitter, atom: Atom, eager: bool) -> Value:
    kind, parts = atom.kind, atom.parts
    if kind == "iv":
        variable: Value = out.known[atom]
        return variable
    if kind == "symbol":
        if atom not in out.symbols:
            raise UnsupportedError(f"the size {atom} is used, but no input gives it")
        return out.symbols[atom]()
    if kind == "value":
        value = out.value(parts[0])
        return value if value.type == "index" else out.glue("arith.index_castui", "index", value)
    if kind == "extent":
        return dimension(out, out.raw(parts[0])[parts[1]], parts[2])
    if kind in ("min", "max"):
        return _apply(out, f"affine.{kind}", parts, eager)
    if kind == "select":
        arms = [size(out, arm, True) for arm in parts[1:]]
        return out.glue("arith.select", "index", condition(out, parts[0], eager), *arms)
    if kind == "mul":
        return out.glue("arith.muli", "index", *(size(out, part, eager) for part in parts))
    if isinstance(parts[1], int) and parts[1] > 0:
        return _apply(out, "affine.apply", [ix.from_atom(atom)], eager)
    operands = [size(out, parts[0], eager), size(out, ix.maximum(parts[1], 1) if eager else parts[1], eager)]
    return out.glue("affine.apply", "index", operands, map=AffineMap(0, 2, ((kind, "s0", "s1"),)))


def size(out: Emitter, value: Size, eager: bool = False) -> Value:
    """`eager` marks what is computed even when the term would skip it: there a divisor is kept positive."""
    if isinstance(value, int):
        number = out.constant((value + 2**63) % 2**64 - 2**63, "index")
        out.tag(value, number)
        return number
    found: Value | None = out.known.get((value, False)) or out.known.get((value, eager))
    if found is None:
        atom = value.atom
        found = _apply(out, "affine.apply", [value], eager) if atom is None else _atom(out, atom, eager)
        out.tag(value, out.remember((value, eager), found))
    return found


def sizes(out: Emitter, values: Iterable[Size]) -> list[Value]:
    return [size(out, value) for value in values]


def mixed(out: Emitter, values: Sequence[Size], least: int = 0, hidden: Iterable[int] = ()) -> tuple[list[Value], Ints]:
    """Operands and their `static_*` list. Constants below `least`, or at `hidden` places, become operands."""
    places = set(hidden)
    listed = [v if isinstance(v, int) and v >= least and n not in places else DYNAMIC for n, v in enumerate(values)]
    return sizes(out, (value for value, entry in zip(values, listed) if entry == DYNAMIC)), Ints(tuple(listed))


def _comparison(out: Emitter, kind: str, difference: Any, eager: bool) -> Value:
    atom = difference.atom
    if kind != "ge" and atom is not None and atom.kind == "value" and atom.parts[0].dtype == "i1":
        flag = out.value(atom.parts[0])
        return flag if kind == "ne" else out.glue("arith.xori", "i1", flag, out.constant(True, "i1"))
    left: Any = sum(ix.from_atom(part) * factor for part, factor in difference.terms if factor > 0)
    right, predicate = left - difference, "sge" if kind == "ge" else kind
    if isinstance(left, int):
        left, right, predicate = right + difference.constant, difference.constant, "sle"
    elif kind == "ge" and ix.constant_of(right) == 1:
        right, predicate = right - 1, "sgt"
    operands = size(out, left, eager), size(out, right, eager)
    return out.glue("arith.cmpi", "i1", *operands, predicate=INTEGER_PREDICATES.index(predicate))


def condition(out: Emitter, value: Cond, eager: bool = False) -> Value:
    if isinstance(value, bool):
        return out.constant(value, "i1")
    found: Value | None = out.known.get((value, eager))
    if found is None:
        if value.kind in ("and", "or"):
            parts = [condition(out, part, eager or number > 0) for number, part in enumerate(value.parts)]
            found = reduce(lambda left, right: out.glue(f"arith.{value.kind}i", "i1", left, right), parts)
        else:
            found = _comparison(out, value.kind, value.parts[0], eager)
        out.tag(value, out.remember((value, eager), found))
    return found
