"""A program as a function."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.mlir import unsigned
from eqsat_tensor.mlir.export import facts, indexes
from eqsat_tensor.mlir.export.emitter import EMITTERS, Emitter, spelled
from eqsat_tensor.mlir.printer import print_operation
from eqsat_tensor.mlir.tree import Attribute, BasicBlock, FunctionType, Operation, Raw, Value, make
from eqsat_tensor.ops.memory import INITIAL_STATE
from eqsat_tensor.programs.lowering import lowered_to
from eqsat_tensor.programs.program import Program, as_program, input_name, size_bindings


def _solve(out: Emitter, atom: Atom, written: Any, argument: Value, axis: int | None) -> Value:
    """A symbol's value, from the argument that binds it."""
    if axis is None:
        return argument
    length = indexes.dimension(out, argument, axis)
    if written.atom is atom:
        return length
    measured = ix.symbol(f"?{atom}")
    out.symbols[measured.atom] = lambda: length
    factor = dict(written.terms)[atom]
    scaled = measured - (written - ix.from_atom(atom) * factor)
    return indexes.size(out, (scaled if factor > 0 else -scaled) // abs(factor))


def _keeps_packs(program: Program) -> bool:
    """No pass of `mlir-opt` lowers a pack or an unpack, so those that a schedule brings are spelled out."""
    if program.signature is None:
        return not any(term.kind == "vector" for term in walk(program.roots))
    return not program.signature.reading.op_names.isdisjoint(("linalg.pack", "linalg.unpack"))


def to_operation(program: Program, spellings: Mapping[Term, Attribute] | None = None) -> Operation:
    """A `func.func` of the program's signature. `spellings` gives constants the text that they were read from."""
    program = lowered_to(EMITTERS, program)
    if program.signature is None:
        signature = FunctionType(
            *(tuple(spelled(t.single) for t in terms) for terms in (program.inputs, program.results))
        )
    else:
        signature = program.signature.function_type
    out = Emitter(spellings or {}, program.signature and program.signature.reading, _keeps_packs(program))
    with out.region([Value(of, input_name(term)) for of, term in zip(signature.inputs, program.inputs)]) as body:
        out.remember(INITIAL_STATE, None)
        for term, value in zip(program.inputs, body.arguments):
            out.tag(term, out.remember(term, out.signless(value)))
        for atom, (number, axis) in size_bindings(program.inputs).items():
            written = None if axis is None else program.inputs[number].shape[axis]
            out.symbols[atom] = partial(_solve, out, atom, written, body.arguments[number], axis)
        out.run(program.roots, ROOT)
        out.operation(
            "func.return", [out.cast(out.raw(term), of) for term, of in zip(program.results, signature.results)]
        )
    out.finish(body)
    attributes: dict[str, Attribute] = {"sym_name": program.name, "function_type": signature}
    if program.signature is None:
        attributes |= facts.declare(program.inputs)
        unsigned.mark(attributes, "arg_attrs", program.inputs)
        unsigned.mark(attributes, "res_attrs", program.results)
    return make("func.func", attributes=attributes, regions=[body])


def _callees(function: Operation) -> list[Operation]:
    """Declarations of the functions that it calls, without which it would not verify alone."""
    found = {}
    for op in function.walk():
        if op.name == "func.call" and isinstance(callee := op.attributes.get("callee"), Raw):
            name = callee.text[1:].strip('"')
            signature = FunctionType(*(tuple(value.type for value in values) for values in (op.operands, op.results)))
            header: dict[str, Attribute] = {"sym_name": name, "sym_visibility": "private", "function_type": signature}
            found[name] = make("func.func", attributes=header, regions=[None])
    return [declaration for name, declaration in found.items() if name != function.attributes["sym_name"]]


def to_mlir(program: Any, generic: bool = False) -> str:
    """A program as text for MLIR 22. A bare term becomes `@main`, with its inputs sorted by name."""
    program = as_program(program)
    function = to_operation(program)
    if program.signature is not None:
        function = program.signature.restore(function)
    ops = [*_callees(function), function]
    if function.name == "gpu.func":
        module = Operation("gpu.module", attributes={"sym_name": "kernels"}, regions=[[BasicBlock([], ops)]])
        ops = [replace(module, properties=("sym_name",))]
    return "".join(print_operation(op, generic) + "\n" for op in ops)
