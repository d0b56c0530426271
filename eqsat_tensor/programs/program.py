"""A program: named inputs and results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from eqsat_tensor.digests import digest_of
from eqsat_tensor.errors import ArgumentError, ShapeError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Index
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.control import tuple_, unbundle
from eqsat_tensor.ops.leaves import INDEX_VALUE, INPUT, index_value
from eqsat_tensor.ops.memory import INITIAL_STATE
from eqsat_tensor.programs.text import format_function


@dataclass(frozen=True)
class Program:
    """An input is an `input` term or, for an index argument, the `index` term of one symbol.

    `state` is the final memory state of a program with effects. `signature` is the MLIR reader's record of how the
    function was declared (its op, written types, argument names and attributes), which the writer keeps.
    """

    name: str
    inputs: tuple[Term, ...]
    results: tuple[Term, ...]
    state: Term | None = None
    signature: Any = field(default=None, compare=False)

    @property
    def roots(self) -> tuple[Term, ...]:
        return self.results if self.state is None else (self.state, *self.results)

    @property
    def root(self) -> Term:
        return tuple_(self.roots)

    @property
    def digest(self) -> str:
        """The same in every process for equal programs."""
        return digest_of(self.name, self.inputs, self.results, self.state)

    def with_root(self, root: Term) -> Program:
        roots = unbundle(root)
        return replace(self, state=None if self.state is None else roots.pop(0), results=tuple(roots))

    def __repr__(self) -> str:
        return format_function(self.name, self.inputs, self.roots)


def symbol_of(argument: Term) -> Atom | None:
    """The symbol that an index argument binds."""
    atom: Atom | None = argument.attrs.value.atom if argument.op is INDEX_VALUE else None
    return atom if atom is not None and atom.kind == "symbol" else None


def input_name(argument: Term) -> str:
    atom = symbol_of(argument)
    return str(argument.attrs.name if atom is None else atom.parts[0].name)


def size_bindings(inputs: Sequence[Term]) -> dict[Atom, tuple[int, int | None]]:
    """Where each symbol's value comes from: (argument, axis), or (argument, None) for an index argument.

    An axis binds the one symbol in it that is still unknown, if it is linear in that. The order is one to solve in.
    """
    found: dict[Atom, tuple[int, int | None]] = {}
    for number, argument in enumerate(inputs):
        if (atom := symbol_of(argument)) is not None:
            found[atom] = (number, None)
    sizes = [(size, (n, axis)) for n, argument in enumerate(inputs) for axis, size in enumerate(argument.shape)]
    for size, place in sorted(sizes, key=lambda item: (len(ix.leaves(item[0])), getattr(item[0], "atom", 0) is None)):
        unknown = [atom for atom, _ in ix.parts_of(size) if not (atom.leaves or {atom}) <= found.keys()]
        if len(unknown) == 1 and unknown[0].kind == "symbol":
            found[unknown[0]] = place
    return found


def _free(roots: Sequence[Term]) -> tuple[list[Term], list[Atom]]:
    inputs: list[Term] = []
    symbols: set[Atom] = set()
    for term in walk(roots):
        if term.op is INPUT and term is not INITIAL_STATE:
            inputs.append(term)
        symbols.update(atom for value in term.symbolic for atom in value.leaves if atom.kind == "symbol")
    return inputs, sorted((atom for atom in symbols if atom.key != "?"), key=lambda atom: repr(atom.parts))


def function(inputs: Sequence[Term | Index], results: Sequence[Term | Index] | Term, name: str = "main") -> Program:
    """A program with an explicit signature. A size among the inputs is an index argument."""
    listed = unbundle(results) if isinstance(results, Term) else results
    with inside(ROOT):
        arguments = tuple(index_value(item) if isinstance(item, Index) else item for item in inputs)
        values = tuple(index_value(item) if isinstance(item, Index) else item for item in listed)
    for number, argument in enumerate(arguments):
        if not isinstance(argument, Term) or (argument.op is not INPUT and symbol_of(argument) is None):
            raise ShapeError(f"input {number} of {name} must come from et.tensor or et.size")
    for number, value in enumerate(values):
        if not isinstance(value, Term) or value.scope is not ROOT or value.kind == "tuple":
            raise ShapeError(f"result {number} of {name} must be one term that is defined outside every loop")
    used, symbols = _free(values + arguments)
    for names in ([input_name(argument) for argument in arguments], [atom.key for atom in symbols]):
        if twice := sorted({item for item in names if names.count(item) > 1}):
            raise ShapeError(f"{name} has two different inputs or sizes named {twice[0]!r}")
    bound = size_bindings(arguments)
    missing = [input_name(term) for term in used if term not in arguments] + [a.key for a in symbols if a not in bound]
    if missing:
        raise ShapeError(f"{name} uses {', '.join(map(repr, missing))}, which its inputs do not give")
    return Program(name, arguments, values)


def as_program(subject: object) -> Program:
    """A program as it is; a bare term, or a list of them, as `main` with its inputs sorted by name."""
    if isinstance(subject, Program):
        return subject
    results = unbundle(subject) if isinstance(subject, Term) else subject
    if not isinstance(results, list | tuple) or not all(isinstance(result, Term) for result in results):
        hint = "pass result.program" if hasattr(subject, "program") else "et.parse_mlir(text)[name] gives a program"
        raise ArgumentError(f"expected a term or a program, but got {type(subject).__name__}", hint=hint)
    inputs, symbols = _free(results)
    bound = size_bindings(inputs)
    with inside(ROOT):
        inputs += [index_value(ix.from_atom(atom)) for atom in symbols if atom not in bound]
    return function(sorted(inputs, key=input_name), results)
