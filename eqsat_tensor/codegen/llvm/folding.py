"""What depends on no input is computed once, at compile time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat_tensor.codegen.llvm.schedule import destinations, operand_refs
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.ops.control import TUPLE
from eqsat_tensor.ops.leaves import CONSTANT, EMPTY, INPUT, constant
from eqsat_tensor.ops.lookups import TABLE
from eqsat_tensor.ops.shapes import CAST, EXPAND
from eqsat_tensor.ops.slices import EXTRACT_SLICE
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder


def _is_free(term: Term) -> bool:
    """Whether a term is a view of a leaf, which takes no work."""
    while term.op in (EXTRACT_SLICE, EXPAND, CAST):
        term = term.args[0]
    return term.op in (CONSTANT, EMPTY)


def _is_start(term: Term, user: Term | None) -> bool:
    """Whether this is a fill or a broadcast that is only updated or returned. Copying it would take as long."""
    if term.op is not STRUCTURED or term.attrs.maps.reductions or not all(map(_is_free, term.args)):
        return False
    inputs = term.args[:-1]
    if any(arg.ndim >= term.ndim for arg in inputs):
        return False
    if user is None:
        return True
    if user.op in (EXTRACT_SLICE, TUPLE) or user.scope is not ROOT:  # its real use is not known here
        return not inputs
    return (term, 0) in [operand_refs(user)[operand] for operand in destinations(user)]


def constant_parts(program: Program) -> list[Term]:
    """The largest tensors that depend on no input and no symbol, and are worth computing ahead."""
    closed: set[Term] = set()
    uses: list[tuple[Term, Term | None]] = [(root, None) for root in program.roots]
    for term in walk(program.roots):
        symbolic = any(atom.kind == "symbol" for value in term.symbolic for atom in value.leaves)
        if term.op is not INPUT and not symbolic and all(need in closed for need in term.needs):
            closed.add(term)
        else:
            uses += [(need, term) for need in term.needs]
    parts: dict[Term, None] = {}
    seen: set[Term] = set()
    while uses:
        term, user = uses.pop()
        if term not in closed:
            continue
        if term.scope is not ROOT or term.op in (TUPLE, TABLE):
            uses += [(need, term) for need in term.needs if term not in seen]
            seen.add(term)
        elif term.kind == "tensor" and is_static(term.shape) and not _is_free(term) and not _is_start(term, user):
            parts[term] = None
    return list(parts)


def fold_constants(program: Program, run: Callable[[Program], Any]) -> Program:
    """`run` computes the results of a program without inputs."""
    parts = constant_parts(program)
    if not parts:
        return program
    results = run(Program(program.name, (), tuple(parts)))
    arrays = [results] if len(parts) == 1 else results
    folded = {part: constant(array, part.single) for part, array in zip(parts, arrays)}
    return program.with_root(Rebuilder(terms=folded)(program.root))
