"""The CPU back end: any term, op by op, through LLVM. It calls no BLAS and makes no tiling decisions."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from eqsat_tensor.codegen.llvm.context import Lowerer
from eqsat_tensor.codegen.llvm.entry import KERNEL, define_entry
from eqsat_tensor.codegen.llvm.expansion import expanded
from eqsat_tensor.codegen.llvm.folding import FoldedProgram, fold_constants
from eqsat_tensor.codegen.llvm.function import lower
from eqsat_tensor.errors import TargetError, UnsupportedError
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import BITS, INDEX
from eqsat_tensor.ops.leaves import constant
from eqsat_tensor.programs.arguments import Updates
from eqsat_tensor.programs.program import Program, as_program, size_bindings
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.weights import dense_constants
from eqsat_tensor.runtime import Kernel, machine
from eqsat_tensor.runtime.blueprint import Blueprint
from eqsat_tensor.runtime.image import Header, Image
from eqsat_tensor.runtime.packing import Derivation, derive
from eqsat_tensor.targets import CpuTarget, Target
from eqsat_tensor.targets.host import host

__all__ = ["compile_program", "emit_assembly", "emit_llvm"]


def _module(context: Lowerer) -> str:
    bits, cpu = 8 * context.target.vector_bytes, machine.INSTRUCTION_SETS[context.target.isa].cpu
    attributes = f'"target-cpu"="{cpu}" "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    if features := ",".join(f"+{name}" for name in sorted(context.builder.extensions)):
        attributes += f' "target-features"="{features}"'
    return context.builder.module(attributes)


class _Prepared(NamedTuple):
    """`given` are the dense constants that a blueprint's numbers start with, and `packers` the compiled ones."""

    folded: FoldedProgram
    target: CpuTarget
    given: list[Term]
    packers: tuple[Image, ...]


def _prepare(subject: Any, target: Target, first: Sequence[Term] = ()) -> _Prepared:
    if not isinstance(target, CpuTarget):
        raise TargetError(f"native code is made only for a CPU, but the target is {target.name}", hint='use "cpu"')
    program = expanded(as_program(subject))
    for term in (*program.inputs, *program.results):
        if term.dtype not in BITS:
            raise UnsupportedError(f"{program.name} takes or gives {term.type}, which cannot be compiled")
    # Constants get the bits that the kernel itself would compute, which depend on whether it has a fused multiply-add.
    folder = host() if machine.obstacle(target.isa, machine.triple_for(target.isa), target.extensions) else target

    @functools.cache
    def image_of(packer: Program) -> Image:
        return _compile(packer, folder, ((len(packer.inputs) - 1, 0),))[0]

    given = list(dict.fromkeys([*first, *dense_constants(program.roots)]))
    folded = fold_constants(program, given, lambda packer: derive([image_of(packer)], [Derivation(0, ())], [], [0])[0])
    return _Prepared(folded, target, given, tuple(map(image_of, folded.packers)))


def _compile(program: Program, target: CpuTarget, updates: Updates = ()) -> tuple[Image, list[Term]]:
    """The code, and the dense constants that it is to be given."""
    context = lower(program, target, "internal ", KERNEL, updates)
    slots = context.scratch.reach * target.threads
    define_entry(context.builder, program, updates, slots)
    header = Header(
        program.name,
        target.isa,
        machine.triple_for(target.isa),
        target.threads if context.uses_threads else 1,
        slots,
        tuple("int" if term.type == INDEX else term.dtype.replace("index", "i64") for term in program.results),
        tuple(context.builder.messages),
        updates,
        tuple(sorted(context.builder.extensions)),
    )
    code = machine.translate(_module(context), target.isa)
    return Image(header, program.inputs, code), list(context.constants or ())


def blueprint_of(
    program: Any, target: Target, updates: Updates = (), constants: Sequence[Term] = ()
) -> tuple[Blueprint, list[Term]]:
    """The program's code, and the dense constants to make a kernel of it with: `constants`, and then any others."""
    folded, cpu, given, packers = _prepare(program, target, constants)
    image, read = _compile(folded.program, cpu, updates)
    return Blueprint(image, tuple(folded.numbers[term] for term in read), packers, tuple(folded.derivations)), given


def compile_program(program: Any, target: Target) -> Kernel:
    """Native code for a program or a term. A kernel for another processor can be saved, but not called."""
    blueprint, given = blueprint_of(program, target)
    return blueprint.kernel([term.attrs.value for term in given])


def _with_values(prepared: _Prepared) -> Program:
    """The program with the results of its packers in it."""
    (program, numbers, _, derivations), given = prepared.folded, [term.attrs.value for term in prepared.given]
    parts = [term for term, number in numbers.items() if number >= len(given)]
    arrays = derive(prepared.packers, derivations, given, [numbers[term] for term in parts])
    values = {term: constant(array, term.single) for term, array in zip(parts, arrays)}
    return program.with_root(Rebuilder(terms=values)(program.root))


def emit_llvm(program: Any, target: Target) -> str:
    """The program as an LLVM module with its constants, before LLVM's own passes; see docs/guide/running.md."""
    parts = _prepare(program, target)
    prepared, cpu = _with_values(parts), parts.target
    name = "eqsat_kernel_" + re.sub(r"\W", "_", prepared.name, flags=re.ASCII)
    context = lower(prepared, cpu, "", f"@{name}", embed=True)
    notes = [
        f"scratch: {context.scratch.reach * cpu.threads} zeroed entries of {{ptr, i64}}",
        "status 1: out of memory",
    ]
    notes.insert(0, f"sizes: {[atom.key for atom in size_bindings(prepared.inputs)]!a}")
    notes += [f"status {status}: {message!a}" for message, status in context.builder.messages.items()]
    heading = "".join(f"; {note}\n" for note in notes)
    return f'{heading}target triple = "{machine.triple_for(cpu.isa)}"\n\n{_module(context)}'


def emit_assembly(program: Any, target: Target) -> str:
    """What LLVM makes of `emit_llvm`'s module."""
    text = emit_llvm(program, target)
    assert isinstance(target, CpuTarget)
    return machine.translate(text, target.isa, assembly=True).decode()
