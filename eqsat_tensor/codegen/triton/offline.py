"""Compiling an emitted file's kernels for a GPU that is not there, to see what they use."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from eqsat_tensor.codegen.triton.loading import load_module, require_triton
from eqsat_tensor.codegen.triton.module import write_module
from eqsat_tensor.codegen.triton.scalars import torch_type
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.programs.program import Program, size_bindings, symbol_of
from eqsat_tensor.targets import GpuTarget


class Compiled(NamedTuple):
    name: str
    shared_bytes: int
    registers: int
    spilled_bytes: int
    matrix_instructions: bool
    async_loads: bool


class _Recorder:
    def __init__(self, kernel: Any, calls: list[Any]) -> None:
        self.kernel, self.calls = kernel, calls

    def __getitem__(self, _: object) -> Any:
        return lambda *arguments, **options: self.calls.append((self.kernel, arguments, options))


def compile_offline(program: Program, target: GpuTarget, sizes: dict[str, int] | None = None) -> list[Compiled]:
    """One entry for each launch, in order. `sizes` gives the symbolic ones, by name."""
    require_triton()
    import torch
    import triton

    if target.vendor == "intel" or triton.knobs.runtime.interpret:
        raise UnsupportedError("Triton compiles for NVIDIA and AMD targets, and not while it is set to interpret")
    source, [function] = write_module([program], target)
    module, calls = load_module(source), list[Any]()
    for name in set(re.findall(r"(?m)^ +(\w+)\[\(.*,\)\]\(", source)):
        setattr(module, name, _Recorder(getattr(module, name), calls))
    known = {atom: (sizes or {})[atom.key] for atom in size_bindings(program.inputs)}
    arguments = [
        known[symbol_of(argument)]  # type: ignore[index]
        if symbol_of(argument) is not None
        else torch.empty(
            [number(size, known) for size in argument.shape],
            dtype=getattr(torch, torch_type(argument.dtype)[6:]),
            device="meta",
        )
        for argument in program.inputs
    ]
    getattr(module, function)(*arguments)
    return [_compile(kernel, given, options, target) for kernel, given, options in calls]


def _compile(kernel: Any, arguments: tuple[Any, ...], options: dict[str, Any], target: GpuTarget) -> Compiled:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import mangle_type

    constants = {name: options.pop(name) for name in kernel.arg_names if name in options}
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    hints = {}
    for place, (name, argument) in enumerate(zip(kernel.arg_names, arguments)):
        if isinstance(argument, int) and argument == 1:  # as Triton specializes a real launch
            constants[name] = 1
            continue
        signature[name] = mangle_type(argument)
        if not isinstance(argument, int) or argument % 16 == 0:
            hints[place,] = [["tt.divisibility", 16]]
    if target.vendor == "nvidia":
        device = GPUTarget("cuda", int(re.sub(r"\D", "", target.architecture)), target.warp_size)
    else:
        device = GPUTarget("hip", target.architecture, target.warp_size)
    compiled = triton.compile(ASTSource(kernel, signature, constants, hints), target=device, options=options)
    if target.vendor == "amd":
        code = compiled.asm["amdgcn"]
        usage = (
            re.findall(r"\.vgpr_count:\s*(\d+)", code)[0],
            re.findall(r"\.private_segment_fixed_size:\s*(\d+)", code)[0],
        )
    else:
        code = compiled.asm["ptx"]
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "kernel.cubin")).write_bytes(compiled.asm["cubin"])
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", str(path)]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        usage = re.findall(r"REG:(\d+) STACK:(\d+)", report)[0]
    matrix = re.search(r"\b(wgmma\.mma_async|mma\.sync|v_mfma)", code) is not None
    return Compiled(kernel.__name__, compiled.metadata.shared, int(usage[0]), int(usage[1]), matrix, "cp.async" in code)
