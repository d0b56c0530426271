"""The suite's cases on its peers. Each gives its ways to run a case; the suite keeps the fastest.

A way is a function without arguments that makes one call and waits for it. The peers get their inputs already in
their own array types, and static shapes even where we compile for a symbolic size.
"""

import functools
import hashlib
import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.special
from onnx_peer import onnx_runtime_ways


def _unpack(x, shape):
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0] * x.shape[2], -1)[: shape[0], : shape[1]]


def _conv2d(x, kernel, stride, padding):
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[:2], (1, 2))[:, ::stride, ::stride]
    columns = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, math.prod(kernel.shape[:3]))
    return (columns @ kernel.reshape(-1, kernel.shape[3])).reshape(*windows.shape[:3], -1)


def _softmax(x):
    result = x - x.max(-1, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(-1, keepdims=True)
    return result


NUMPY = SimpleNamespace(
    maximum=np.maximum,
    sqrt=np.sqrt,
    mean=np.mean,
    erf=scipy.special.erf,
    softmax=_softmax,
    conv2d=_conv2d,
    unpack=_unpack,
    transpose=lambda x: np.ascontiguousarray(x.T),
)


def _bias_relu(a, b, bias):
    result = a @ b
    result += bias
    return np.maximum(result, 0, out=result)


def _layer_norm(x, scale, shift):
    result = x - x.mean(-1, keepdims=True)
    result *= (1 / np.sqrt(np.vecdot(result, result) / x.shape[-1] + 1e-5))[:, None]
    result *= scale
    result += shift
    return result


def _mlp(x, up, up_bias, down, down_bias):
    hidden = x @ up
    hidden += up_bias
    hidden *= scipy.special.ndtr(hidden)
    result = hidden @ down
    result += down_bias
    return result


# What a NumPy user who cares for speed would write instead of the formula.
_BY_HAND = {
    "bias relu": _bias_relu,
    "layer norm": _layer_norm,
    "mlp gelu": _mlp,
    "matmul 7x50257x768 B^T": lambda a, b: np.ascontiguousarray((b @ a.T).T),
}


def reference(case, arguments):
    return case.formula(NUMPY, *(argument.astype(np.float64) for argument in arguments))


def numpy_ways(name, case, arguments, threads):
    ways = {"formula": functools.partial(case.formula, NUMPY, *arguments)}
    by_hand = next((function for key, function in _BY_HAND.items() if name.startswith(key)), None)
    return ways | ({"by hand": functools.partial(by_hand, *arguments)} if by_hand else {})


def _jitted(case):
    import jax
    import jax.numpy as jnp

    def conv2d(x, kernel, stride, padding):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=layout)

    same = {name: getattr(jnp, name) for name in ("maximum", "sqrt", "mean", "transpose")}
    namespace = SimpleNamespace(**same, erf=jax.lax.erf, softmax=jax.nn.softmax, conv2d=conv2d, unpack=_unpack)
    return jax.jit(functools.partial(case.formula, namespace))


def jax_ways(name, case, arguments, threads):
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    function, arrays = _jitted(case), [jax.device_put(argument) for argument in arguments]
    return {"jit": lambda: function(*arrays).block_until_ready()}


def _iree_binary(text):
    """Compiled modules are kept between runs, since IREE takes seconds for each. Empty if it refuses the text."""
    from importlib.metadata import version

    import iree.compiler

    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3", "--iree-opt-data-tiling"]
    key = hashlib.sha256(repr((text, flags, version("iree-base-compiler"))).encode()).hexdigest()
    path = Path(__file__).resolve().parents[1] / "build" / "iree" / f"{key}.vmfb"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            binary = iree.compiler.compile_str(text, target_backends=["llvm-cpu"], extra_args=flags)
        except iree.compiler.CompilerToolError:
            binary = b""
        path.write_bytes(binary)
    return path.read_bytes()


@functools.cache
def _iree_config(driver_name, threads):
    import iree.runtime

    iree.runtime.flags.parse_flags(f"--task_topology_group_count={threads}", "--task_worker_spin_us=200")
    driver = iree.runtime.get_driver(driver_name)
    return iree.runtime.Config(device=driver.create_default_device(allocators=["caching"]))


def iree_ways(name, case, arguments, threads):
    """From linalg and from StableHLO, with data tiling; on the calling thread, and on its task system."""
    import iree.runtime

    from eqsat_tensor.mlir import to_mlir

    static = replace(case, shapes=tuple(argument.shape for argument in arguments))
    sources = {"linalg": to_mlir(static.program()), "stablehlo": _jitted(case).lower(*arguments).as_text()}
    ways = {}
    for dialect, text in sources.items():
        for driver in ["local-sync", "local-task"][:threads] if (binary := _iree_binary(text)) else ():
            config = _iree_config(driver, threads)
            module = iree.runtime.load_vm_module(iree.runtime.VmModule.copy_buffer(config.vm_instance, binary), config)
            arrays = [iree.runtime.asdevicearray(config.device, argument) for argument in arguments]
            ways[f"{dialect}, {driver}"] = functools.partial(module["main"], *arrays)
    return ways


def as_numpy(result):
    return result.to_host() if hasattr(result, "to_host") else np.asarray(result)


PEERS = {"NumPy": numpy_ways, "JAX": jax_ways, "IREE": iree_ways, "ONNX Runtime": onnx_runtime_ways}
