"""A program's kernels as a function of this process."""

from __future__ import annotations

import functools
import os
import traceback
import weakref
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from eqsat_tensor.codegen.triton.loading import load_module, require_gpu
from eqsat_tensor.codegen.triton.module import write_module
from eqsat_tensor.codegen.triton.weights import Beside, Supplied
from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.files import replace_file
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import is_bfloat16, numpy_dtype
from eqsat_tensor.ops.leaves import Literal
from eqsat_tensor.programs.arguments import Updates, bind
from eqsat_tensor.programs.program import Program, input_name
from eqsat_tensor.targets import GpuTarget

_ON_DEVICES: weakref.WeakKeyDictionary[Literal, dict[Any, Any]] = weakref.WeakKeyDictionary()


class GpuFunction:
    """Takes torch tensors and gives torch tensors. Given NumPy arrays, it copies them over and the results back."""

    def __init__(self, program: Program, target: GpuTarget, updates: Updates = ()) -> None:
        require_gpu()
        self._program, self._updates, storage = program, updates, Supplied()
        self._write = functools.partial(write_module, [program], target, updates=updates)
        source, [name] = self._write(storage)
        self._module = load_module(source)
        # Programs that differ only in their weights share a module, and so their compiled kernels.
        weights = functools.cache(functools.partial(_on_device, storage.constants))
        self._launcher = FunctionType(getattr(self._module, name).__code__, vars(self._module) | {"WEIGHTS": weights})

    @property
    def source(self) -> str:
        """A Python file that stands alone, with the constants in its text."""
        return self._write()[0]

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
                device = self._module.find_device()
                tensors = tuple(_to_torch(array).to(device) for array in bind(program, arguments)[0])
            results = self._launcher(*(tensors if in_numpy else arguments))
        except ArgumentError:
            raise
        except (TypeError, ValueError) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            # The file's own checks say all there is to say. What Triton or torch raised keeps its traceback.
            cause = None if frame.f_globals is vars(self._module) else error
            raise ArgumentError(f"{program.name}: {error}") from cause
        if not in_numpy:
            return results
        arrays = list(map(_to_numpy, results if isinstance(results, tuple) else [results]))
        for number, result in self._updates:
            arguments[number][...], arrays[result] = arrays[result], arguments[number]
        return tuple(arrays) if isinstance(results, tuple) else arrays[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the Python file, which needs only Triton and torch, and its weights beside it as safetensors."""
        storage = Beside(path)
        source, _ = self._write(storage)
        storage.write()
        replace_file(path, source)


def _on_device(constants: Sequence[Term], device: Any) -> list[Any]:
    """All functions share one copy of a constant."""
    for term in constants:
        copies = _ON_DEVICES.setdefault(term.attrs.value, {})
        if device not in copies:
            copies[device] = _to_torch(term.attrs.value.array).to(device)
    return [_ON_DEVICES[term.attrs.value][device] for term in constants]


def _to_torch(array: Any) -> Any:
    import torch

    array = np.array(array, order="C")
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _to_numpy(value: Any) -> Any:
    import torch

    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype == torch.bfloat16:
        return value.cpu().view(torch.int16).numpy().view(numpy_dtype("bf16"))
    return value.cpu().numpy()
