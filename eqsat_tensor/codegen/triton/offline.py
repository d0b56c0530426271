"""Compiling kernels for a GPU that need not be there, to see what they use. It takes Triton, and not torch."""

from __future__ import annotations

import importlib.util
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from eqsat_tensor.codegen.triton.definition import define
from eqsat_tensor.codegen.triton.host import HANDLERS, launch_options
from eqsat_tensor.codegen.triton.kernel import KernelWriter
from eqsat_tensor.codegen.triton.loading import load_module
from eqsat_tensor.codegen.triton.prelude import helpers_for
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.codegen.triton.scalars import triton_type
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.programs.lowering import lowered_to
from eqsat_tensor.programs.program import Program
from eqsat_tensor.targets import GpuTarget

_ALIGNED = 16  # Triton compiles another kernel for pointers and numbers that are multiples of this


class Compiled(NamedTuple):
    name: str
    shared_bytes: int
    registers: int
    spilled_bytes: int
    matrix_instructions: bool
    async_loads: bool
    assembly: str


def can_compile(target: GpuTarget) -> bool:
    if target.vendor == "intel" or importlib.util.find_spec("triton") is None:
        return False
    import triton

    return not triton.knobs.runtime.interpret


def compile_offline(program: Program, target: GpuTarget, sizes: Mapping[str, int] | None = None) -> list[Compiled]:
    """One entry for each launch, in order. `sizes` gives the symbolic ones, by name."""
    if not can_compile(target):
        raise UnsupportedError("this needs Triton, not set to interpret, and an NVIDIA or AMD target")
    root = lowered_to(HANDLERS, program).root
    launches = GpuModel(target).record(root, Frame().enter(root)).launches
    return [compile_kernel(launch.kernel, target, sizes) for launch in launches if launch.kernel.blocks != 0]


def compile_kernel(kernel: KernelWriter, target: GpuTarget, sizes: Mapping[str, int] | None = None) -> Compiled:
    """A size that is not given is taken to be aligned, which makes Triton use the most shared memory."""
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    def type_of(dtype: str) -> str:
        return (
            "u1"
            if dtype == "i1"
            else re.sub(r"^(u?)int", lambda sign: sign[1] or "i", str(getattr(tl, triton_type(dtype)[3:])))
        )

    text, is_wide, descriptors, _ = define(kernel)
    parts = ["import triton\nimport triton.language as tl", *helpers_for(text), f"@triton.jit\ndef {kernel.kind}{text}"]
    module = load_module("\n\n\n".join(parts))
    function = getattr(module, kernel.kind)
    numbers = {name: (sizes or {}).get(atom.key, _ALIGNED) for atom, name in kernel.sizes.items()}
    constants = {name: 1 for name, number in numbers.items() if number == 1} | ({"INDEX": tl.int32} if is_wide else {})
    pointers = {name: f"*{type_of(buffer.dtype)}" for buffer, name in kernel.buffers.items()}
    types = pointers | dict.fromkeys(numbers, "i32") | dict.fromkeys(constants, "constexpr")
    types |= {name: f"tensordesc<{type_of(each.buffer.dtype)}{list(each.block)}>" for each, name in descriptors.items()}
    aligned = [*pointers, *(name for name, number in numbers.items() if number % _ALIGNED == 0)]
    hints = {(function.arg_names.index(name),): [["tt.divisibility", _ALIGNED]] for name in aligned}
    source = triton.compiler.ASTSource(function, {name: types[name] for name in function.arg_names}, constants, hints)
    if target.vendor == "nvidia":
        device = GPUTarget("cuda", int(re.sub(r"\D", "", target.architecture)), target.warp_size)
    else:
        device = GPUTarget("hip", target.architecture, target.warp_size)
    compiled = triton.compile(source, target=device, options=launch_options(kernel, text, target))
    code = compiled.asm["ptx" if target.vendor == "nvidia" else "amdgcn"]
    matrix = re.search(r"\b(wgmma\.mma_async|mma\.sync|v_mfma)", code) is not None
    return Compiled(kernel.kind, compiled.metadata.shared, *_registers(compiled), matrix, "cp.async" in code, code)


def _registers(compiled: Any) -> tuple[int, int]:
    """Those of a thread, and the bytes that it spills."""
    import triton

    if "amdgcn" in compiled.asm:
        fields = ("vgpr_count", "private_segment_fixed_size")
        held, spilled = (re.findall(rf"\.{field}:\s*(\d+)", compiled.asm["amdgcn"])[0] for field in fields)
        return int(held), int(spilled)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", str(path)]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    held, spilled = re.findall(r"REG:(\d+) STACK:(\d+)", report)[0]
    return int(held), int(spilled)
