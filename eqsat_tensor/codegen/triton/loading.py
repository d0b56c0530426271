"""Running an emitted file in this process."""

from __future__ import annotations

import hashlib
import importlib.util
import linecache
import os
import sys
import traceback
import weakref
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from eqsat_tensor.errors import ArgumentError, UnsupportedError
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.programs.program import Program, input_name

_MODULES: weakref.WeakValueDictionary[str, ModuleType] = weakref.WeakValueDictionary()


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
    """Hold the module for as long as its functions are called: they are unloaded when it is collected.

    Triton reads a kernel's text through `inspect`, which finds it in the line cache, so no file is needed.
    """
    from triton.runtime import KernelInterface

    name = f"eqsat_tensor_kernels_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if (loaded := _MODULES.get(name)) is not None:
        return loaded
    module, file = ModuleType(name), f"{name}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    module.__file__ = file
    exec(compile(source, file, "exec"), module.__dict__)
    first = _MODULES.setdefault(name, module)
    if first is module:
        kernels = [each.fn for each in vars(module).values() if isinstance(each, KernelInterface)]
        weakref.finalize(module, _unload, file, kernels).atexit = False
    return first


def _unload(file: str, kernels: list[FunctionType]) -> None:
    """Triton's compiler and its interpreter each list every kernel for good, in tables that not all versions have."""
    linecache.cache.pop(file, None)
    compiled = getattr(sys.modules.get("triton.runtime.jit"), "_triton_jit_function_registry", {})
    interpreter = getattr(sys.modules.get("triton.runtime.interpreter"), "InterpretedFunction", None)
    for kernel in kernels:
        compiled.pop(f"{kernel.__module__}:{kernel.__qualname__}", None)
        getattr(interpreter, "rewritten_fn", {}).pop(kernel, None)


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
                from eqsat_tensor.programs.arguments import bind

                device = self._module.find_device()
                arguments = tuple(_to_torch(array).to(device) for array in bind(program, arguments)[0])
            results = self._launcher(*arguments)
        except ArgumentError:
            raise
        except (TypeError, ValueError) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            # The file's own checks say all there is to say. What Triton or torch raised keeps its traceback.
            cause = None if frame.f_globals is vars(self._module) else error
            raise ArgumentError(f"{program.name}: {error}") from cause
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
