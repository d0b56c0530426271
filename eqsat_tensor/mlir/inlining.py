"""Replacing calls by their callees, for back ends, which compile one function at a time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import bundle, unbundle
from eqsat_tensor.ops.leaves import as_size
from eqsat_tensor.ops.memory import INITIAL_STATE, OPAQUE
from eqsat_tensor.programs.program import Program, size_bindings
from eqsat_tensor.programs.rebuild import Rebuilder


def inline_calls(program: Program) -> Program:
    """The same function without its calls and its hints to bufferization. Recursive and external calls stay."""
    return program if program.state is None else _Inliner({}).program(program)


class _Inliner(Rebuilder):
    def __init__(self, callees: dict[int, Program | None]) -> None:
        super().__init__()
        self.callees = callees  # None while a function's own calls are being inlined

    def program(self, program: Program) -> Program:
        self.callees[id(program)] = None
        done = program.with_root(self(program.root))
        done = self.callees[id(program)] = replace(done, state=None) if done.state is INITIAL_STATE else done
        return done

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        if old.op is OPAQUE:
            if attrs.payload.name == "bufferization.materialize_in_destination" and attrs.results:
                return bundle(args[:2])
            written = getattr(attrs.payload, "callee", None) and attrs.payload.callee()
            if written and (callee := self._inlined(written)) and (result := _call(callee, args, scope)) is not None:
                return result
        return super().build(old, args, attrs, scope)

    def _inlined(self, callee: Program) -> Program | None:
        return self.callees[id(callee)] if id(callee) in self.callees else _Inliner(self.callees).program(callee)


def _call(callee: Program, args: tuple[Term, ...], scope: Scope) -> Term | None:
    state, *operands = args
    if [(x.kind, x.dtype, x.ndim) for x in callee.inputs] != [(x.kind, x.dtype, x.ndim) for x in operands]:
        return None
    sizes = {}
    for atom, (number, axis) in size_bindings(callee.inputs).items():
        if axis is not None and callee.inputs[number].shape[axis] != ix.from_atom(atom):
            return None
        sizes[atom] = as_size(operands[number]) if axis is None else operands[number].shape[axis]
    values = unbundle(
        Rebuilder(ROOT, scope, {INITIAL_STATE: state, **dict(zip(callee.inputs, operands))}, sizes)(callee.root)
    )
    return bundle(values if callee.state is not None else [state, *values])
