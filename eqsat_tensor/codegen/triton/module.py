"""A program as a Python file that needs only Triton and torch."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eqsat_tensor.codegen.triton import views
from eqsat_tensor.codegen.triton.host import HANDLERS, HostWriter
from eqsat_tensor.codegen.triton.host_loops import warn_of_host_loops
from eqsat_tensor.codegen.triton.prelude import helpers_for
from eqsat_tensor.codegen.triton.scalars import torch_type
from eqsat_tensor.codegen.triton.text import Names, indented, listed, wrapped
from eqsat_tensor.codegen.triton.views import TorchBuffer
from eqsat_tensor.codegen.triton.weights import Embedded
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.leaves import INDEX_VALUE
from eqsat_tensor.ops.memory import OPAQUE
from eqsat_tensor.ops.slices import INSERT, INSERT_SLICE
from eqsat_tensor.ops.weights import is_dense
from eqsat_tensor.programs.arguments import Updates
from eqsat_tensor.programs.lowering import lowered_to
from eqsat_tensor.programs.program import Program, input_name, size_bindings, symbol_of
from eqsat_tensor.targets import GpuTarget

_HEADER = '''"""Triton kernels for {target}, written by eqsat-tensor. Call {functions} with torch tensors on the GPU."""

import torch
import triton
import triton.language as tl'''


def write_module(
    programs: Sequence[Program], target: GpuTarget, storage: Embedded | None = None, updates: Updates = ()
) -> tuple[str, list[str]]:
    """The file, and the name in it of each program's launcher. `updates` pairs inputs with their new values."""
    shared = Names()
    functions = [shared.fresh(program.name) for program in programs]
    kernels: dict[str, str] = {}
    constants: dict[Term, int] = {}
    parts = []
    for program, function in zip((lowered_to(HANDLERS, program) for program in programs), functions):
        if unmodelled := [term for term in walk(program.roots) if term.op is OPAQUE]:
            raise unmodelled[0].attrs.payload.obstacle.error("compiled for a GPU")
        if program.state is not None or any(argument.kind == "memref" for argument in program.inputs):
            raise UnsupportedError(f"{program.name} has memrefs, which the Triton back end cannot run")
        warn_of_host_loops(program, target)
        known = set(kernels)
        host = HostWriter(program.root, Names(shared.taken), target)
        host.kernels, host.constants = kernels, constants
        launcher = _launcher(program, function, host, updates)
        parts += [f"@triton.jit\ndef {name}{text}" for text, name in kernels.items() if text not in known]
        parts.append(launcher)
        shared.taken.update(kernels.values())
    helpers, weights = helpers_for("\n".join(parts)), (storage or Embedded()).parts([*constants])
    header = _HEADER.format(target=Names().fresh(target.name), functions=" or ".join(functions) or "nothing")
    return "\n\n\n".join([header, *helpers, *weights, *parts]) + "\n", functions


def _launcher(program: Program, function: str, host: HostWriter, updates: Updates) -> str:
    parameters = [host.names.fresh(input_name(argument)) for argument in program.inputs]
    given = {place: host.names.fresh(f"given_{parameters[number]}") for number, place in updates}
    patched = {
        place: number for number, place in updates if _is_patched(program.results[place], program.inputs[number])
    }
    host.donated = {program.inputs[number] for number in patched.values()}
    for number, place in updates:
        host.emit(f"{given[place]} = {parameters[number]}")
    _check_arguments(program, parameters, host)
    for name in (parameters[number] for number, _ in updates):
        host.emit(f'check_apart("{name}", {name}, {listed(other for other in parameters if other != name)})')
    if any(map(is_dense, walk(program.roots))):
        host.emit("weights = WEIGHTS(device)")
    host.region(program.root)
    results = [_result(result, host, place in patched) for place, result in enumerate(program.results)]
    for place, name in given.items():
        results[place] = f"{name} if {name} is {results[place]} else {name}.copy_({results[place]})"
    lines = _freeing([*host.frames[0].lines, f"return {', '.join(results) or '()'}"], host.temporaries)
    return "\n".join([f"def {function}({', '.join(parameters)}):", *indented(lines)])


def _result(result: Term, host: HostWriter, stays: bool) -> str:
    """A number, or a tensor of the caller's own; unless it `stays` in the argument that it updates."""
    if result.dtype == "index" and result.kind == "scalar":
        text = host.text.size(result.attrs.value) if result.op is INDEX_VALUE else None
        return text or f"{host.contiguous(host.view(result))}.item()"
    return host.contiguous(host.view(result), stays or host.owned(result))


def _is_patched(result: Term, argument: Term) -> bool:
    """Whether a result is an argument with some parts overwritten, so that it can stay in its memory."""
    while result.op in (INSERT_SLICE, INSERT, LOOP):
        result = result.args[result.op is not LOOP]
    return result is argument


def _check_arguments(program: Program, parameters: list[str], host: HostWriter) -> None:
    frame = host.frames[0]
    host.emit(f"device = find_device({', '.join(parameters)})")
    for argument, name in zip(program.inputs, parameters):
        if symbol_of(argument) is not None:
            host.emit(f"{name} = {name}.__index__()")
            continue
        dtype = torch_type(argument.dtype)
        if argument.kind == "scalar":
            host.emit(f"{name} = as_scalar({name}, {dtype}, device)")
        host.emit(f'{name} = checked("{name}", {name}, {dtype}, {argument.ndim})')
        frame.values[argument] = views.whole(TorchBuffer(name, argument.dtype, argument.shape))
    for atom, (number, axis) in size_bindings(program.inputs).items():
        name = parameters[number]
        if axis is not None:
            written = program.inputs[number].shape[axis]
            factor = dict(ix.parts_of(written))[atom]
            rest, text = written - ix.from_atom(atom) * factor, f"{name}.shape[{axis}]"
            text = text if rest == 0 else f"{text} - {wrapped(host.text.size(rest))}"
            name = host.names.fresh(atom.key)
            host.emit(f"{name} = {text if factor == 1 else f'{wrapped(text)} // {factor}'}")
        frame.atoms[atom] = name
        _, low, high, multiple = atom.parts[0]
        plain = axis is not None and low == 0 and program.inputs[number].shape[axis] is ix.from_atom(atom)
        facts = [(f"{name} >= {low}", f"at least {low}")] * (low is not None and not plain)
        facts += [(f"{name} <= {high}", f"at most {high}")] * (high is not None)
        facts += [(f"{name} % {multiple} == 0", f"a multiple of {multiple}")] * (multiple > 1)
        for test, fact in facts:
            host.emit(f'require({test}, f"{name} is declared {fact}, but is {{{name}}}")')
    for argument, name in zip(program.inputs, parameters):
        if argument.ndim:
            host.emit(f'check_shape("{name}", {name}, {listed(map(host.text.size, argument.shape))})')


def _freeing(lines: list[str], temporaries: list[str]) -> list[str]:
    """Drops each intermediate tensor after its last use, so that a long program does not hold them all."""
    last = {}
    for number, line in enumerate(lines):
        last.update(dict.fromkeys(re.findall(r"\w+", line), number))
    dead: dict[int, list[str]] = {}
    for name in temporaries:
        following = last[name] + 1
        while following < len(lines) and lines[following].startswith((" ", "else:")):
            following += 1
        if following < len(lines) - 1:
            dead.setdefault(following, []).append(name)
    return [
        piece
        for number, line in enumerate(lines)
        for piece in [*(f"del {name}" for name in dead.get(number, ())), line]
    ]
