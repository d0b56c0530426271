"""A program as one LLVM function:

    i32 kernel(ptr inputs, ptr sizes, ptr results, ptr constants, ptr scratch)

`inputs`, `results` and `constants` list pointers to contiguous data; `sizes` lists the symbols' values. A result whose
shape depends on data is left in scratch memory: its entry points to room for its address and then its shape. An input
that is updated has the same address as its result.
"""

from __future__ import annotations

from typing import Any

from eqsat_tensor.codegen.llvm import control, data, lookups, memrefs, nests, transfers
from eqsat_tensor.codegen.llvm.builder import Register, pointer
from eqsat_tensor.codegen.llvm.context import Lowered, Lowerer, Lowering
from eqsat_tensor.codegen.llvm.splitting import define_in_parts
from eqsat_tensor.codegen.llvm.views import Buffer, View, dense
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.term import Op, Term
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.ops.memory import INITIAL_STATE
from eqsat_tensor.programs.arguments import Updates
from eqsat_tensor.programs.lowering import lowered_to
from eqsat_tensor.programs.program import Program, size_bindings
from eqsat_tensor.targets.kinds import CpuTarget

PARAMETERS = "ptr %inputs, ptr %sizes, ptr %results, ptr %constants, ptr %scratch"
HANDLERS: dict[Op, Lowering] = {
    INPUT: lambda context, term: (),  # the function has defined it
    **data.HANDLERS,
    **transfers.HANDLERS,
    **lookups.HANDLERS,
    **nests.HANDLERS,
    **control.HANDLERS,
    **memrefs.HANDLERS,
}


def is_late(result: Term) -> bool:
    """Whether a result's shape is known only once the program has run."""
    return any(atom.kind != "symbol" for size in result.shape for atom in ix.leaves(size))


def _entry(context: Lowerer, table: str, number: int, element: str = "ptr") -> Register:
    context.builder.cut()
    return context.builder.load(element, context.builder.offset(pointer(table), element, number))


def _input(context: Lowerer, term: Term, number: int) -> Lowered:
    buffer = memrefs.MEMREFS if term.kind == "memref" else Buffer("input")
    view = dense(buffer, _entry(context, "%inputs", number), term.dtype, term.shape)
    if term.kind == "scalar":
        return context.memory.load(view, ())
    return view if term.kind == "memref" or context.in_memory(term.type) else transfers.load_vector(context, view)


def _leave(context: Lowerer, value: Any, term: Term, address: Register) -> None:
    b = context.builder
    view = value if isinstance(value, View) else transfers.as_view(context, term)
    may_change = any(view.buffer is target.buffer for target in context.region.targets.values())
    view = view if view.is_contiguous and not view.buffer.blank and not may_change else context.region.copied(view)
    for word, item in enumerate([view.pointer, *map(context.indexes.size, view.shape)]):
        b.store(item, b.offset(address, "i64", word))


def lower(
    program: Program, target: CpuTarget, linkage: str, name: str, updates: Updates = (), embed: bool = False
) -> Lowerer:
    """Defines the function under this name. With `embed`, constants go into the module instead of their table."""
    context, program = Lowerer(target, HANDLERS, embed), lowered_to(HANDLERS, program)
    for number, atom in enumerate(size_bindings(program.inputs)):
        context.indexes.bound[atom] = _entry(context, "%sizes", number, "i64")
    first = int(program.state is not None)
    with context.enter(program.root, ROOT) as region:
        region.define((INITIAL_STATE, 0), None)
        addresses = [_entry(context, "%results", number) for number in range(len(program.results))]
        for number, term in enumerate(program.results):
            if not is_late(term):
                buffer = Buffer(("result", number), region)
                region.targets[first + number] = dense(buffer, addresses[number], term.dtype, term.shape)
        updated = {number: region.targets[first + result] for number, result in updates}
        for number, term in enumerate(program.inputs):
            if term.op is INPUT:
                region.define((term, 0), updated.get(number) or _input(context, term, number))
        values, moves = context.run()[first:], []
        for number, (term, value) in enumerate(zip(program.results, values)):
            if is_late(term):
                _leave(context, value, term, addresses[number])
            elif isinstance(value, View):
                moves.append((value, region.targets[first + number]))
            else:
                transfers.store_value(context, value, region.targets[first + number])
        region.deliver(moves)
    define_in_parts(context.builder, linkage, name, PARAMETERS)
    return context
