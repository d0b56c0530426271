"""The CPU back end: any term, op by op, through LLVM. It calls no BLAS and makes no tiling decisions."""

from __future__ import annotations

import re
from typing import Any

from eqsat_tensor.codegen.llvm.entry import KERNEL, define_entry
from eqsat_tensor.codegen.llvm.expansion import expanded
from eqsat_tensor.codegen.llvm.folding import fold_constants
from eqsat_tensor.codegen.llvm.function import HANDLERS, lower
from eqsat_tensor.errors import TargetError, UnsupportedError
from eqsat_tensor.ir.types import BITS, INDEX
from eqsat_tensor.programs.lowering import lowered_to
from eqsat_tensor.programs.program import Program, as_program, size_bindings
from eqsat_tensor.runtime import Kernel, machine
from eqsat_tensor.runtime.image import Header, Image
from eqsat_tensor.targets import CpuTarget, Target
from eqsat_tensor.targets.host import host

__all__ = ["compile_program", "emit_assembly", "emit_llvm"]


def _attributes(target: CpuTarget) -> str:
    bits = 8 * target.vector_bytes
    cpu = machine.INSTRUCTION_SETS[target.isa].cpu
    return f'"target-cpu"="{cpu}" "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'


def _prepare(subject: Any, target: Target) -> tuple[Program, CpuTarget]:
    if not isinstance(target, CpuTarget):
        raise TargetError(f"native code is made only for a CPU, but the target is {target.name}", hint='use "cpu"')
    program = lowered_to(HANDLERS, expanded(as_program(subject)))
    for term in (*program.inputs, *program.results):
        if term.dtype not in BITS:
            raise UnsupportedError(f"{program.name} takes or gives {term.type}, which cannot be compiled")
    # Constants get the bits that the kernel itself would compute, which depend on whether it has a fused multiply-add.
    folder = host() if machine.obstacle(target.isa, machine.triple_for(target.isa)) else target
    return fold_constants(program, lambda part: _compile(part, folder)()), target


def _compile(program: Program, target: CpuTarget) -> Kernel:
    context = lower(program, target, f"internal i32 {KERNEL}")
    slots = context.scratch.reach * target.threads
    define_entry(context.builder, program, slots)
    header = Header(
        program.name,
        target.isa,
        machine.triple_for(target.isa),
        target.threads if context.uses_threads else 1,
        slots,
        tuple("int" if term.type == INDEX else term.dtype.replace("index", "i64") for term in program.results),
        tuple(context.builder.messages),
    )
    code = machine.translate(context.builder.module(_attributes(target)), target.isa)
    return Kernel(Image(header, program.inputs, code, tuple(context.constants or ())))


def compile_program(program: Any, target: Target) -> Kernel:
    """Native code for a program or a term. A kernel for another processor can be saved, but not called."""
    return _compile(*_prepare(program, target))


def emit_llvm(program: Any, target: Target) -> str:
    """The program as an LLVM module with its constants, before LLVM's own passes. docs/running.md gives its ABI."""
    prepared, cpu = _prepare(program, target)
    name = "eqsat_kernel_" + re.sub(r"\W", "_", prepared.name, flags=re.ASCII)
    context = lower(prepared, cpu, f"i32 @{name}", embed=True)
    notes = [
        f"scratch: {context.scratch.reach * cpu.threads} zeroed entries of {{ptr, i64}}",
        "status 1: out of memory",
    ]
    notes.insert(0, f"sizes: {[atom.key for atom in size_bindings(prepared.inputs)]!a}")
    notes += [f"status {status}: {message!a}" for message, status in context.builder.messages.items()]
    heading = "".join(f"; {note}\n" for note in notes)
    return f'{heading}target triple = "{machine.triple_for(cpu.isa)}"\n\n{context.builder.module(_attributes(cpu))}'


def emit_assembly(program: Any, target: Target) -> str:
    """What LLVM makes of `emit_llvm`'s module."""
    text = emit_llvm(program, target)
    assert isinstance(target, CpuTarget)
    return machine.translate(text, target.isa, assembly=True).decode()
