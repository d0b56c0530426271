"""The reference meaning of a program. It reports undefined behaviour instead of hiding it."""

from __future__ import annotations

from typing import Any

from eqsat_tensor.errors import UndefinedBehaviorError, UnsupportedError
from eqsat_tensor.ir.index import Atom
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term, map_attrs, region_terms
from eqsat_tensor.ir.types import DYNAMIC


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


class Interpreter:
    def __init__(self, values: dict[Term, Any], sizes: dict[Atom, int]) -> None:
        self.values = values
        self.sizes = _Sizes(sizes, values)
        self._schedules: dict[tuple[Term, Scope], list[Term]] = {}

    def run(self, root: Term, scope: Scope = ROOT, carried: Any = None) -> Any:
        if (root, scope) not in self._schedules:
            self._schedules[root, scope] = region_terms([root], scope)
        for term in self._schedules[root, scope]:
            if not term.op.given:
                self.values[term] = self._step(term)
            elif scope is not ROOT:
                self.values[term] = carried
        return self.values[root]

    def number(self, value: Any) -> Any:
        return value if value is DYNAMIC else number(value, self.sizes)

    def _step(self, term: Term) -> Any:
        for condition, broken in term.promises:
            if not number(condition, self.sizes):
                known = ", ".join(
                    f"{atom} = {self.sizes[atom]}" for atom in sorted(getattr(condition, "leaves", ()), key=repr)
                )
                raise UndefinedBehaviorError(f"{term.op} giving {term.type}: {broken}" + f" ({known})" * bool(known))
        if term.op.run is not None:
            return term.op.run(self, term)
        if term.op.evaluate is None and term.op.expansion is not None:
            meaning = term.op.expansion(term)
            for part in region_terms([meaning], term.scope, given=term.needs):
                self.values[part] = self._step(part)
            return self.values[meaning]
        if term.op.evaluate is None:
            raise UnsupportedError(term.op.refusal("the interpreter"))
        attrs = map_attrs(term.attrs, self.number) if term.symbolic else term.attrs
        return term.op.evaluate(attrs, *[self.values[arg] for arg in term.args])
