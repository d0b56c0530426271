"""What a model needs of its sizes, although it does not declare it.

A mask's length may have a name of its own, and yet have to be the sum of two others. A table of 512 positions, sliced
to the input's length, limits that length. As facts of the inputs, these are checked before the program runs, and each
size then has one spelling.
"""

from __future__ import annotations

from collections.abc import Iterator

from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Condition, Size
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import walk
from eqsat_tensor.programs.program import Program, function, size_bindings
from eqsat_tensor.programs.rebuild import Rebuilder


def _differences(program: Program) -> Iterator[Size]:
    """The expressions that are zero in every call that succeeds."""
    for term in walk(program.roots, lambda term: term.scope is ROOT):
        for promise, _ in term.promises:
            if isinstance(promise, Condition) and promise.kind == "eq":
                yield promise.parts[0]


def _equations(zero: Size, inputs: list[Atom]) -> Iterator[tuple[Atom, Size]]:
    """A size as a sum of others. The later inputs' sizes give way to the earlier ones'."""
    factors = dict(ix.parts_of(zero))
    if all(atom in inputs for atom in factors):
        for atom in sorted(factors, key=inputs.index, reverse=True):
            value = ix.from_atom(atom) - zero * factors[atom]
            if abs(factors[atom]) == 1 and all(factor > 0 for _, factor in ix.parts_of(value)):
                low, high = ix.bounds(value)
                if atom.low <= low and high <= atom.high:
                    yield atom, value


def _limits(zero: Size, inputs: list[Atom]) -> Iterator[tuple[Atom, Size]]:
    """`min(n, c) == n` bounds `n`."""
    for atom, factor in ix.parts_of(zero):
        if atom.kind == "min" and abs(factor) == 1:
            other = ix.from_atom(atom) - zero * factor
            limit = next((part for part in atom.parts if isinstance(part, int)), None)
            size = None if isinstance(other, int) else other.atom
            if size in inputs and size is not None and limit is not None and other in atom.parts:
                yield size, ix.symbol(*size.parts[0]._replace(max=limit))


def _with_one_fact(program: Program) -> Program | None:
    inputs = list(size_bindings(program.inputs))
    for zero in dict.fromkeys(_differences(program)):
        for atom, value in (*_equations(zero, inputs), *_limits(zero, inputs)):
            rebuild = Rebuilder(atoms={atom: value})
            try:
                return function([*map(rebuild, program.inputs)], [*map(rebuild, program.results)], program.name)
            except ShapeError:  # the sizes could no longer be read off the inputs
                continue
    return None


def with_needed_facts(program: Program) -> Program:
    while (stricter := _with_one_fact(program)) is not None:
        program = stricter
    return program
