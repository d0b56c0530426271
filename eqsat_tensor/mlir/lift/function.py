"""A function as a program."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from eqsat_tensor.builders.pointwise import astype
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT, inside
from eqsat_tensor.ir.term import Term
from eqsat_tensor.mlir import unsigned
from eqsat_tensor.mlir.control_forms import FUNCTIONS
from eqsat_tensor.mlir.export.facts import declared_sizes
from eqsat_tensor.mlir.iree.abi import on_tensors
from eqsat_tensor.mlir.lift import control, expansions, generics, narrow, structured, tensors, vectors
from eqsat_tensor.mlir.lift.context import Context, term_type
from eqsat_tensor.mlir.lift.meanings import Callees
from eqsat_tensor.mlir.lift.ops import lift_block
from eqsat_tensor.mlir.lift.weights import Weights
from eqsat_tensor.mlir.outline import FunctionSpan
from eqsat_tensor.mlir.payload import Signature
from eqsat_tensor.mlir.provenance import Reading
from eqsat_tensor.mlir.scanner import Invalid, Source, Unreadable
from eqsat_tensor.mlir.tree import Attribute, BasicBlock, Operation, Value
from eqsat_tensor.ops import leaves, memory
from eqsat_tensor.programs.program import Program, size_bindings

HANDLER_MODULES = (control, expansions, generics, structured, tensors, vectors)


@dataclass(frozen=True)
class FunctionLifter:
    """Lifts code at one `span` of a file."""

    span: FunctionSpan
    source: Source
    weights: Weights
    spellings: dict[Term, Attribute]
    callees: Callees

    def function(self, deadline: float) -> Program:
        op = self.span.op
        assert op is not None
        if op.segments is None or op.name not in FUNCTIONS:
            raise Unreadable(op.start, f"this form of '{op.name}' is not known")
        if len(op.regions[0]) > 1 or op.body.operations[-1].name != FUNCTIONS[op.name]:
            last = op.body.operations[-1]
            raise Unreadable(
                last.start, f"'{last.name}' leaves the function's first block; only scf control flow is read"
            )
        return self._program(op, {}, deadline)

    def entry_point(self, program: Program) -> Program:
        """The function that was read as `program`, on tensors if it takes IREE's buffer views."""
        plain = self.span.op and on_tensors(self.span.op)
        return program if plain is None else self._program(plain, {})

    def _program(self, op: Operation, given: Mapping[Value, Term], deadline: float = math.inf) -> Program:
        callee = partial(self.callees.find, self.span)
        context = Context(self.source, self.weights, self._program, self.spellings, callee, deadline, dict(given))
        context.state = memory.INITIAL_STATE
        written: Any = op.attributes["function_type"]
        dtypes = [term_type(value.type).dtype for value in op.body.arguments]
        with inside(ROOT):
            inputs = _inputs(op)
            as_written = [astype(term, dtype) if term.dtype != dtype else term for term, dtype in zip(inputs, dtypes)]
            results = lift_block(context, narrow.widened(context, op).body, as_written)
            marks = unsigned.marked(op, "res_attrs", written.results)
            results = [astype(term, dtype) if dtype else term for term, dtype in zip(results, marks)]
        state = None if context.state is memory.INITIAL_STATE else context.state
        program = Program(str(op.attributes["sym_name"]), tuple(inputs), tuple(results), state)
        header = replace(op, regions=[[BasicBlock(op.body.arguments, [replace(op.body.operations[-1], operands=[])])]])
        reading = Reading(program.roots, context.tags, frozenset(inner.name for inner in op.walk()))
        return replace(program, signature=Signature(header, written, reading))


def _inputs(op: Operation) -> list[Term]:
    declared = declared_sizes(op)
    symbols = {atom.key for sizes in declared for size in sizes or () for atom in ix.leaves(size)}
    names: set[str] = set()

    def fresh(wish: str, taken: set[str]) -> str:
        while wish in taken:
            wish += "_"
        taken.add(wish)
        return wish

    inputs, marks = [], unsigned.marked(op, "arg_attrs", [value.type for value in op.body.arguments])
    for number, (value, sizes) in enumerate(zip(op.body.arguments, declared)):
        name = fresh(value.name or f"arg{number}", names)
        if value.type == "index":
            atom = getattr(sizes[0], "atom", None) if sizes else None
            is_symbol = sizes and atom is not None and atom.kind == "symbol"
            inputs.append(
                leaves.index_value(sizes[0] if sizes and is_symbol else ix.symbol(fresh(name, symbols), None))
            )
        else:
            written = enumerate(getattr(value.type, "shape", ()))
            shape = sizes or [ix.symbol(fresh(f"{name}_{axis}", symbols)) if n is None else n for axis, n in written]
            type_ = term_type(value.type, shape)
            inputs.append(leaves.input_(name, type_._replace(dtype=marks[number] or type_.dtype)))
    bound = size_bindings(inputs)
    if any(atom not in bound for term in inputs for size in term.shape for atom in ix.leaves(size)):
        raise Invalid(op.start, "the arguments do not give the value of every size in 'eqsat.sizes'")
    return inputs
