"""The reference meaning of a program. It reports undefined behaviour instead of hiding it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat_tensor.errors import UndefinedBehaviorError, UnsupportedError
from eqsat_tensor.ir.arguments import bind
from eqsat_tensor.ir.control import CARRIED, IF, LOOP
from eqsat_tensor.ir.index import Atom
from eqsat_tensor.ir.leaves import INPUT
from eqsat_tensor.ir.memory import INITIAL_STATE
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.program import Program, as_program
from eqsat_tensor.ir.rebuild import map_attrs
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.shapes import PACK, UNPACK, decompose
from eqsat_tensor.ir.term import Term, region_terms
from eqsat_tensor.ir.types import DYNAMIC, INDEX
from eqsat_tensor.ir.values import Array


class _Sizes(dict[Atom, int]):
    """Symbols and induction variables; an atom that names a term is looked up in that term's value."""

    def __init__(self, sizes: dict[Atom, int], values: dict[Term, Any]) -> None:
        super().__init__(sizes)
        self.terms = values

    def __missing__(self, atom: Atom) -> int:
        value = self.terms[atom.parts[0]]
        if atom.kind == "extent":
            return int(value[atom.parts[1]].data.shape[atom.parts[2]])
        if value.poison is not None:
            raise UndefinedBehaviorError("an index or a condition is an undefined value")
        return int(value.data)


def _shapes(value: Any) -> Any:
    if isinstance(value, Array):
        return value.data.shape
    return [_shapes(item) for item in value] if type(value) is tuple else None


class Interpreter:
    def __init__(self, values: dict[Term, Any], sizes: dict[Atom, int]) -> None:
        self.values = values
        self.sizes = _Sizes(sizes, values)
        self._schedules: dict[tuple[Term, Scope], list[Term]] = {}

    def run(self, root: Term, scope: Scope = ROOT, carried: Any = None) -> Any:
        if (root, scope) not in self._schedules:
            self._schedules[root, scope] = region_terms([root], scope)
        for term in self._schedules[root, scope]:
            if term.op is CARRIED:
                self.values[term] = carried
            elif term.op is not INPUT:
                self.values[term] = self._step(term)
        return self.values[root]

    def _number(self, value: Any) -> Any:
        return value if value is DYNAMIC else number(value, self.sizes)

    def _step(self, term: Term) -> Any:
        for condition, broken in term.promises:
            if not number(condition, self.sizes):
                known = ", ".join(
                    f"{atom} = {self.sizes[atom]}" for atom in sorted(getattr(condition, "leaves", ()), key=repr)
                )
                raise UndefinedBehaviorError(f"{term.op} giving {term.type}: {broken}" + f" ({known})" * bool(known))
        if term.op is LOOP:
            return self._loop(term)
        if term.op is IF:
            taken = 0 if number(term.attrs.then.condition, self.sizes) else 1
            return self.run(term.args[taken], term.regions[taken])
        if term.op in (PACK, UNPACK):
            meaning = decompose(term)
            for part in region_terms([meaning], term.scope, given=term.needs):
                self.values[part] = self._step(part)
            return self.values[meaning]
        if term.op.evaluate is None:
            raise UnsupportedError(f"{term.op} has no meaning outside a rule or a body")
        attrs = map_attrs(term.attrs, self._number) if term.symbolic else term.attrs
        return term.op.evaluate(attrs, *[self.values[arg] for arg in term.args])

    def _loop(self, term: Term) -> Any:
        scope, value = term.attrs.scope, self.values[term.args[0]]
        shapes = _shapes(value)
        atoms = [variable.atom for variable in scope.variables]
        ranges = [range(*map(self._number, bounds)) for bounds in scope.ranges]
        for point in zip(ranges[0]) if len(ranges) == 1 else itertools.product(*ranges):
            self.sizes.update(zip(atoms, point))
            value = self.run(term.args[1], scope, value)
            if _shapes(value) != shapes:
                raise UndefinedBehaviorError(f"a loop carries shapes {shapes}, but its body yields {_shapes(value)}")
        return value


def evaluate_arrays(program: Program, arguments: Sequence[Any]) -> list[Any]:
    """The results, poison and all. Memref arguments change in place."""
    arrays, sizes = bind(program, arguments)
    values: dict[Term, Any] = {term: Array(array) for term, array in zip(program.inputs, arrays)}
    values[INITIAL_STATE] = None
    with np.errstate(all="ignore"):
        results = Interpreter(values, sizes).run(program.root)
    return list(results[program.state is not None :])


def evaluate(program: Any, *arguments: Any) -> Any:
    """Run a program or a term on NumPy arrays; index arguments are ints. Gives an array, or a tuple of them."""
    program = as_program(program)
    results: list[Any] = []
    for which, (term, value) in enumerate(zip(program.results, evaluate_arrays(program, arguments))):
        if not isinstance(value, Array):
            results.append(value)
        elif value.poison is not None:
            first = tuple(map(int, np.argwhere(value.poison)[0]))
            raise UndefinedBehaviorError(
                f"element {list(first)} of result {which} of {program.name} is undefined",
                hint="it comes from an empty tensor that was never written, or from an op whose result is poison",
            )
        else:
            results.append(int(value.data) if term.type == INDEX else np.array(value.data, order="C"))
    return results[0] if len(results) == 1 else tuple(results)
