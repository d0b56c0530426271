"""Running an emitted file in this process."""

from __future__ import annotations

import hashlib
import importlib.util
import linecache
import os
import sys
from types import ModuleType
from typing import Any

import numpy as np

from eqsat_tensor.errors import ArgumentError, UnsupportedError
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir.program import Program, input_name
from eqsat_tensor.ir.types import numpy_dtype


def require_triton() -> None:
    missing = [name for name in ("triton", "torch") if importlib.util.find_spec(name) is None]
    if missing:
        raise UnsupportedError(
            f"running GPU kernels needs Triton and torch; not installed: {', '.join(missing)}",
            hint="pip install 'eqsat-tensor[gpu]'; `--emit triton` writes the kernels without it",
        )


def require_gpu() -> None:
    require_triton()
    import torch
    import triton

    if not triton.knobs.runtime.interpret and not torch.accelerator.is_available():
        raise UnsupportedError(
            "there is no GPU here that torch can use",
            hint="set TRITON_INTERPRET=1 to run the kernels slowly on the CPU, or take `--emit triton` to a GPU",
        )


def load_module(source: str) -> ModuleType:
    """Triton reads a kernel's text through `inspect`, which finds it in the line cache, so no file is needed."""
    name = f"eqsat_tensor_kernels_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    file = f"{name}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file
    exec(compile(source, file, "exec"), module.__dict__)
    return module


class GpuFunction:
    """Takes torch tensors and gives torch tensors. Given NumPy arrays, it copies them over and the results back."""

    def __init__(self, program: Program, source: str, function: str) -> None:
        require_gpu()
        self.source, self._program, self._module = source, program, load_module(source)
        self._launcher = getattr(self._module, function)

    def __call__(self, *arguments: Any) -> Any:
        import torch

        program = self._program
        if len(arguments) != len(program.inputs):
            names = ", ".join(map(input_name, program.inputs))
            raise ArgumentError(
                f"{program.name} takes {len(program.inputs)} arguments ({names}), but got {len(arguments)}"
            )
        in_numpy = not any(isinstance(argument, torch.Tensor) for argument in arguments)
        try:
            if in_numpy:
                from eqsat_tensor.ir.arguments import bind

                device = self._module.find_device()
                arguments = tuple(_to_torch(array).to(device) for array in bind(program, arguments)[0])
            results = self._launcher(*arguments)
        except (TypeError, ValueError) as error:
            raise error if isinstance(error, ArgumentError) else ArgumentError(f"{program.name}: {error}") from None
        if not in_numpy:
            return results
        return tuple(map(_to_numpy, results)) if isinstance(results, tuple) else _to_numpy(results)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the Python file, which needs only Triton and torch."""
        replace_file(path, self.source)


def _to_torch(array: Any) -> Any:
    import torch

    array = np.array(array, order="C")
    if array.dtype == numpy_dtype("bf16"):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _to_numpy(value: Any) -> Any:
    import torch

    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype == torch.bfloat16:
        return value.cpu().view(torch.int16).numpy().view(numpy_dtype("bf16"))
    return value.cpu().numpy()
