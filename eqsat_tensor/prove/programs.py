"""Checking a transformation: wherever one program is defined, is the other defined and equal?"""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Size
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import compatible
from eqsat_tensor.ops.control import tuple_
from eqsat_tensor.ops.leaves import as_size
from eqsat_tensor.ops.memory import INITIAL_STATE
from eqsat_tensor.programs.program import Program, as_program, input_name, size_bindings, symbol_of
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.rule import Statement, precision_of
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


def _with_regions_aligned(statement: Statement, effort: float, precisions: list[str]) -> Statement:
    """Two ops that are not modelled count as one where their regions are proved equal. Each such proof's precision is
    added to `precisions`."""
    from eqsat_tensor.mlir.regions import align_regions
    from eqsat_tensor.prove.statements import decide

    def refines(first: Program, second: Program) -> bool:
        try:
            claimed = dataclasses.replace(claim(first, second), over=statement.over, fills=True)
        except ArgumentError:
            return False
        decision = decide(_with_regions_aligned(claimed, effort, precisions), effort)
        precisions.extend([] if decision.obstacle else [decision.over])
        return not decision.obstacle

    return dataclasses.replace(statement, rhs=align_regions(statement.lhs, statement.rhs, refines))


def check(
    program: Any,
    other: Any,
    *,
    exact: bool = False,
    over: str | None = None,
    effort: float = 1.0,
    smt2: str | os.PathLike[str] | None = None,
) -> Verdict:
    """Whether `other` is defined and gives the same results on all arguments for which `program` is defined.

    The verdict is that of `prove` for a rule at the precision `over`: "reordered" by default, and "bits" if `exact`.
    Its scope gives the precision of the proof.
    `effort` scales the solver's budget. `smt2` names a folder for the obligations, as SMT-LIB files.
    """
    from eqsat_tensor.prove.statements import decide

    first, second = as_program(program), as_program(other)
    if not isinstance(program, Program) and not isinstance(other, Program):
        first, second = _by_name(first, second)
    statement = dataclasses.replace(claim(first, second), over=precision_of(over, exact), fills=True)
    inner: list[str] = []
    if first.state is not None:
        statement = _with_regions_aligned(statement, checked_effort(effort), inner)
    scripts: list[dict[str, str]] = []
    keep = None if smt2 is None else scripts.append
    obstacle, counterexample, tested, over, vacuous = decide(statement, checked_effort(effort), keep)
    if smt2 is not None:
        write_scripts(smt2, first.name, "", scripts[-1])
    if counterexample is not None:
        return Verdict(first.name, REFUTED, counterexample=counterexample.with_zeros(first.inputs), sides=_SIDES)
    if vacuous:
        return Verdict(first.name, UNKNOWN, reason="the first program is undefined on every input")
    if obstacle:
        reason = obstacle.replace("the right side", _SIDES[1])
        return Verdict(first.name, UNKNOWN, reason=reason, tested=tested)
    bounded = scopes.is_bounded(statement)
    over = statement.over if statement.over in inner else over
    scope = f"for all inputs{' of the sizes given' * bounded}, {scopes.PRECISIONS[over]}"
    return Verdict(first.name, PROVED, bounded, scope)
