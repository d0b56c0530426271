"""Loading an emitted file into this process."""

from __future__ import annotations

import hashlib
import importlib.util
import linecache
import sys
import weakref
from types import FunctionType, ModuleType

from eqsat_tensor.errors import UnsupportedError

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
