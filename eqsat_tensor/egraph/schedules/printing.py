"""Prints generic ops as the patterns and rules of the schedules.

In these rules `e` is the op's class, `x0_` its first operand and `d0_` the extent of its first loop. Unlike those of
`egraph.rewrites`, they compute with run-time sizes by the constructors of loops.egg, and so need no answers from z3.
"""

from __future__ import annotations

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from eqsat_tensor.egraph.database import form
from eqsat_tensor.egraph.encoding import Spelled
from eqsat_tensor.egraph.provenance import Provenance, Step
from eqsat_tensor.egraph.rewriter import Rewriter, Tally
from eqsat_tensor.egraph.schedules import roles
from eqsat_tensor.egraph.schedules.offers import UNBOUNDED, Stages
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Size
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.leaves import INPUT, input_
from eqsat_tensor.ops.structured import Structured, structured
from eqsat_tensor.programs.rule import BIT_EXACT, Direction, Rule, Suggestion
from eqsat_tensor.prove.rules import is_proved
from eqsat_tensor.rules import tiling

REDUCED = 100  # as an axis, a reduction is this much more than its loop's number


def variable(name: str, least: int = 0) -> Size:
    return ix.symbol(f"{name}_", least)


def generic(op: Term[Structured], lengths: Mapping[int, Size] | None = None, least: int = 0) -> Term:
    """The same structured op on any operands. Its loops have any extents, apart from the `lengths` given."""
    maps = op.attrs.maps
    sizes = {loop: variable(f"d{loop}", least) for loop in range(maps.rank)} | dict(lengths or {})
    operands = []
    for number, (operand, dims) in enumerate(zip(op.args, maps.dims)):
        shape = tuple(variable(f"w{number}.{at}") if loop is None else sizes[loop] for at, loop in enumerate(dims))
        operands.append(input_(f"x{number}_", operand.shaped._replace(shape=shape) if shape else operand.type))
    origin = [ix.symbol(f"o{loop}_", None) for loop in range(maps.rank)]
    return structured(maps, op.attrs.body, operands, origin, op.notes)


def capped_product(factors: Iterable[str]) -> str:
    return functools.reduce(lambda a, b: f"(min {UNBOUNDED**2} (* {a} {b}))", factors, "1")


def ranges(op: Term[Structured]) -> list[str]:
    return [f"(range d{loop}_ l{loop}_ m{loop}_ k{loop}_)" for loop in range(op.attrs.maps.rank)]


def axis_of(op: Term[Structured], loop: int) -> int:
    loops = roles.result_loops(op.attrs.maps)
    return loops.index(loop) if loop in loops else REDUCED + loop


class SchedulePrinter:
    def __init__(
        self, provenance: Provenance, rewriter: Rewriter, stages: Stages, made: Callable[[Term], None]
    ) -> None:
        """`made` is told each right side, whose ops need rules in turn."""
        self.provenance, self.encoding, self.stages, self.made = provenance, provenance.encoding, stages, made
        self.rewriter = copy.copy(rewriter)  # a statement applied to a generic op is not yet a firing
        self.rewriter.tallies = defaultdict(Tally)
        self.steps: list[Step] = []
        self._numbers = itertools.count(1)

    def declare(self, name: str, query: Iterable[str], actions: Iterable[str], *record: str) -> None:
        self.encoding.database.rule(name, "analysis", query, actions, record)

    def relation(self, stem: str, sorts: Sequence[str]) -> str:
        """Declares a relation for one rule's own use, and gives its name."""
        name = f"{stem}<{next(self._numbers)}>"
        self.encoding.database.run(form("relation", name, form(*sorts)))
        return name

    def size(self, size: Size, given: Mapping[Size, str] | None = None) -> str:
        if given and size in given:
            return given[size]
        if isinstance(size, int) or size.atom is not None:
            return f"(Num {size})" if isinstance(size, int) else str(size)
        parts = ((factor, self.size(ix.from_atom(atom), given)) for atom, factor in size.terms)
        return functools.reduce(lambda a, b: f"(Resized {a} {b[0]} (Num 0) {b[1]})", parts, f"(Num {size.constant})")

    def spelled(self, term: Term, given: Mapping[Size, str] | None = None, operands: Sequence[str] = ()) -> Spelled:
        """The root of a generic term as a pattern."""
        node = self.encoding.node(term)
        cells = self.encoding.cells(node, lambda size: self.size(size, given))
        return Spelled(node.head, (*cells, *(operands or (self.text(arg, given) for arg in term.args))))

    def text(self, term: Term, given: Mapping[Size, str] | None = None) -> str:
        return str(term.attrs.name if term.op is INPUT else self.spelled(term, given))

    def proved(self, rule: Rule, *params: Any) -> bool:
        statement = rule.statement(params)
        if rule not in (tiling.tile, tiling.slice_of_op) and not self.rewriter.allowed(rule.directions[0]):
            return False
        return (statement.over == BIT_EXACT or not self.rewriter.exact) and is_proved(statement)

    def found(self, op: Term, given: Mapping[Size, str] | None = None) -> list[str]:
        return [f"(= e {self.text(op, given)})", "(= i (stage e))"]

    def rewrite(
        self,
        name: str,
        op: Term,
        result: Term | None,
        query: Sequence[str],
        given: Mapping[Size, str] | None = None,
        actions: Sequence[str] = (),
        ruleset: str = "loops",
    ) -> None:
        """`result` is what proved statements made of the generic `op`, or None if they do not apply."""
        steps, self.steps = [Step(step.rule) for step in self.steps], []
        if result is not None:
            old = [term for term in walk([op]) if term.op is not INPUT][::-1]
            new = [term for term in walk([result]) if term.op is not INPUT and term not in old]
            root, *matched = (self.spelled(term, given) for term in old)
            made = [self.spelled(term, given) for term in new]
            record = self.provenance.action(steps, [root._replace(variable="e"), *matched], made)
            actions = [f"(union e {self.text(result, given)})", *actions]
            self.encoding.database.rule(name, ruleset, [*query, f"(= e {root})"], actions, [record])
            self.made(result)

    def apply(self, direction: Direction, term: Term, use: Suggestion | None) -> Term | None:
        """The steps are kept for the rule that is written next."""
        with self.rewriter.recording() as steps:
            result = None if use is None else self.rewriter.apply(direction, term, use)
        self.steps += steps
        return result
