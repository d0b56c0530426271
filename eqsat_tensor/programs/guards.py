"""Guards on values, such as `s > 0`, and how a user's `when=` is divided into those and a guard on sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat_tensor.errors import RuleError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Cond, Condition
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.body import ELEMENT
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INDEX_VALUE, INPUT, TRUTH
from eqsat_tensor.ops.scalars import ARITH
from eqsat_tensor.ops.shapes import EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.text import format_op


class Guard(NamedTuple):
    """Every element of `test`, an elementwise function of a statement's variables, is true.

    If a `reader` is given, which is an op of the left side, that is asked only where its result has elements. So the
    sum that a softmax divides by counts as not zero, although it is zero for an empty row.
    """

    test: Term
    reader: Term | None = None

    def __str__(self) -> str:
        return _formula(self.test) + f", if {self.applies}" * (self.applies is not True)

    @property
    def variables(self) -> list[Term]:
        return [term for term in walk([self.test]) if term.op is INPUT]

    @property
    def applies(self) -> Cond:
        return self.reader is None or has_elements(self.reader)

    @property
    def is_about_one_value(self) -> bool:
        """Then it holds or fails for an e-class, whatever else is matched."""
        return len(self.variables) == 1 and all(term.op not in (TRUTH, INDEX_VALUE) for term in walk([self.test]))


def _formula(term: Term, operands: Sequence[str] = ()) -> str:
    """An elementwise term as one line."""
    if term.op is ELEMENT:
        return str(operands[term.attrs.operand])
    if term.op is STRUCTURED:
        return _formula(term.attrs.body.results[0], [_formula(arg) for arg in term.args])
    if term.op in (EXPAND, EXTRACT_SLICE):
        return _formula(term.args[0])
    return term.attrs.name if term.op is INPUT else format_op(term, [_formula(arg, operands) for arg in term.args])


def has_elements(term: Term) -> Cond:
    return ix.all_of(size >= 1 for size in term.shape)


def _conjuncts(test: Term) -> Iterator[Term]:
    step = test.attrs.body.results[0] if test.op is STRUCTURED and not test.attrs.maps.reductions else test
    if step.op is ARITH and step.attrs.name == "andi" and (step is test or all(a.op is ELEMENT for a in step.args)):
        for arg in step.args:
            yield from _conjuncts(arg if step is test else test.args[arg.attrs.operand])
    elif test.op is EXPAND:
        yield from _conjuncts(test.args[0])
    else:
        yield test


def _is_elementwise(term: Term) -> bool:
    """Broadcasting adds and drops axes of size 1."""
    if term.op is STRUCTURED:
        maps, body = term.attrs.maps, term.attrs.body
        return bool(maps.projections and not maps.reductions and not body.can_fault and not body.positions)
    if term.op is EXTRACT_SLICE:
        return bool(term.attrs.sizes == term.args[0].shape and not any(at != 0 for at in term.attrs.offsets))
    return term.op in (INPUT, CONSTANT, EMPTY, ARITH, EXPAND, TRUTH, INDEX_VALUE)


def split_guard(name: str, when: object) -> tuple[Cond, tuple[Guard, ...]]:
    """The guard on sizes and the guards on values of the rule `name`."""
    if isinstance(when, bool | Condition):
        return when, ()
    if not isinstance(when, Term) or when.kind not in ("scalar", "tensor", "vector") or when.dtype != "i1":
        found = when.type if isinstance(when, Term) else type(when).__name__
        raise RuleError(f"the guard of rule {name!r} must compare sizes or values, but got {found}")
    for term in walk([when]):
        if not _is_elementwise(term):
            hint = "give that value a variable of its own"
            raise RuleError(f"the guard of rule {name!r} must be elementwise, but uses {term.op}", hint=hint)
    parts = list(_conjuncts(when))
    sizes = ix.all_of(part.attrs.value for part in parts if part.op is TRUTH)
    return sizes, tuple(Guard(part) for part in parts if part.op is not TRUTH)
