"""Checking a transformation: wherever one program is defined, is the other defined and equal?"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.control import LOOP, tuple_
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.leaves import as_size, input_
from eqsat_tensor.ir.memory import INITIAL_STATE
from eqsat_tensor.ir.program import Program, as_program, input_name, size_bindings, symbol_of
from eqsat_tensor.ir.rebuild import Rebuilder
from eqsat_tensor.ir.rule import BITS, REALS, REORDERED, Statement
from eqsat_tensor.ir.scalars import ARITH
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.structured import STRUCTURED
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import FLOAT_BITS, compatible, is_static
from eqsat_tensor.prove import scopes
from eqsat_tensor.prove.rules import checked_effort, write_scripts
from eqsat_tensor.prove.verdict import PROVED, REFUTED, UNKNOWN, Verdict

_SIDES = ("the first program", "the second program")


def _by_name(first: Program, second: Program) -> tuple[Program, Program]:
    """Bare terms have no signature, so each takes every input of the two."""
    named = {input_name(argument): argument for program in (second, first) for argument in program.inputs}

    def widened(program: Program) -> Program:
        own = named | {input_name(argument): argument for argument in program.inputs}
        return dataclasses.replace(program, inputs=tuple(own[name] for name in sorted(own)))

    return widened(first), widened(second)


def _same_types(what: str, first: tuple[Term, ...], second: tuple[Term, ...]) -> None:
    if len(first) != len(second):
        raise ArgumentError(f"the first program has {len(first)} {what}s, but the second has {len(second)}")
    for number, (a, b) in enumerate(zip(first, second)):
        if not compatible(a.type, b.type):
            raise ArgumentError(f"{what} {number} is {a.type} in the first program, but {b.type} in the second")


def claim(first: Program, second: Program) -> Statement:
    """That `second`, given `first`'s arguments, refines it."""
    _same_types("argument", first.inputs, second.inputs)
    _same_types("result", first.results, second.results)
    sizes: dict[Atom, Size] = {}

    def known(size: Size, **zeroed: Atom) -> Any:
        return ix.substitute(size, lambda atom: 0 if atom in zeroed.values() else sizes.get(atom, ix.from_atom(atom)))

    for atom, (which, axis) in size_bindings(second.inputs).items():
        if axis is None:
            sizes[atom] = as_size(first.inputs[which])
        else:
            written = second.inputs[which].shape[axis]
            sizes[atom] = (first.inputs[which].shape[axis] - known(written, own=atom)) // dict(ix.parts_of(written))[
                atom
            ]
        _, least, most, multiple = atom.parts[0]
        value = sizes[atom]
        if (
            ix.all_of([least is None or value >= least, most is None or value <= most, value % multiple == 0])
            is not True
        ):
            raise ArgumentError(f"the second program declares facts about size {atom} that the first does not promise")
    for number, (a, b) in enumerate(zip(first.inputs, second.inputs)):
        if tuple(map(known, b.shape)) != a.shape:
            raise ArgumentError(f"argument {number} is {a.type} in the first program, but only {b.type} in the second")
    given = {b: a for a, b in zip(first.inputs, second.inputs) if symbol_of(b) is None}
    moved = Rebuilder(terms=given, atoms=sizes)
    states = (
        []
        if first.state is None and second.state is None
        else [INITIAL_STATE if p.state is None else p.state for p in (first, second)]
    )
    return Statement(tuple_([*states[:1], *first.results]), moved(tuple_([*states[1:], *second.results])))


def _without_common_parts(statement: Statement) -> Statement:
    """With each tensor that both programs compute in the same way made an input, which leaves only what changed."""
    common = set(walk([statement.lhs])).intersection(walk([statement.rhs]))
    inputs = {
        term: input_(f"common {term.digest}", term.type)
        for term in common
        if term.scope is ROOT and term.args and term.kind == "tensor" and is_static(term.shape)
    }
    cut = Rebuilder(terms=inputs)
    return Statement(cut(statement.lhs), cut(statement.rhs))


def _float_sums(terms: list[Term]) -> set[str]:
    """The types in which reductions and loops add or multiply."""
    steps = [s for t in terms if t.op is STRUCTURED and t.attrs.maps.reductions for s in t.attrs.body.operations]
    if any(term.op is LOOP for term in terms):
        steps += [term for term in terms if term.op is ARITH and term.scope.depth]
    return {step.dtype for step in steps if step.attrs.name in ("addf", "mulf", "fma")} & FLOAT_BITS.keys()


def _precisions(statement: Statement, exact: bool) -> Iterator[str]:
    yield BITS
    sums = _float_sums(list(walk([statement.lhs])))
    if sums and not exact:
        yield REORDERED
        if sums & {"f16", "bf16"}:
            yield REALS


def check(
    program: Any, other: Any, *, exact: bool = False, effort: float = 1.0, smt2: str | os.PathLike[str] | None = None
) -> Verdict:
    """Whether `other` is defined and gives the same results on all arguments for which `program` is defined.

    Unless `exact`, float reductions may be reordered and 16-bit ones widened; the verdict's scope then says so.
    `effort` scales the solver's budget. `smt2` names a folder for the obligations, as SMT-LIB files.
    """
    from eqsat_tensor.prove.refinement import Method
    from eqsat_tensor.prove.solver import Budget
    from eqsat_tensor.prove.statements import Examination, methods

    first, second = as_program(program), as_program(other)
    if not isinstance(program, Program) and not isinstance(other, Program):
        first, second = _by_name(first, second)
    statement = claim(first, second)
    claims = [dataclasses.replace(statement, over=over) for over in _precisions(statement, exact)]
    attempts = [(each, method) for each in claims for method in methods(each, Method())]
    attempts = [(each, method) for each, method in attempts if each.over != REALS or not method.thorough]
    scripts: list[dict[str, str]] = []
    examination = Examination(claims[-1], checked_effort(effort), True, None if smt2 is None else scripts.append)
    attempts.sort(key=lambda pair: (pair[1].unrolling, pair[1].thorough))
    over = BITS
    if not examination.proves(_without_common_parts(statement), Method(Budget().times(0.25))):
        over = next((each.over for each, method in attempts if examination.settles(each, method)), BITS)
    if smt2 is not None:
        write_scripts(smt2, first.name, "", scripts[-1])
    obstacle, counterexample, tested = examination.decision
    if counterexample is not None:
        return Verdict(first.name, REFUTED, counterexample=counterexample.with_zeros(first.inputs), sides=_SIDES)
    if examination.outcomes[-1].vacuous:
        return Verdict(first.name, UNKNOWN, reason="the first program is undefined on every input")
    if obstacle:
        reason = obstacle.replace("the right side", _SIDES[1])
        return Verdict(first.name, UNKNOWN, reason=reason, tested=tested)
    bounded = scopes.is_bounded(statement)
    scope = f"for all inputs{' of the sizes given' * bounded}, {scopes.PRECISIONS[over]}"
    return Verdict(first.name, PROVED, bounded, scope)
