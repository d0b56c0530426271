"""Triton kernels for h100, written by eqsat-tensor. Call main with torch tensors on the GPU."""

import torch
import triton
import triton.language as tl


INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))


@triton.jit
def patch(number, rows, columns):
    """Numbers the blocks in bands of 8 rows, so that those that run together share their operands in L2."""
    first = number // (8 * columns) * 8
    height = tl.minimum(rows - first, 8)
    within = number % (8 * columns)
    return first + within % height, within // height


def find_device(*arguments):
    devices = {argument.device for argument in arguments if isinstance(argument, torch.Tensor)}
    if len(devices) > 1:
        raise ValueError(f"the arguments must be on one device, but are on {sorted(map(str, devices))}")
    if INTERPRETED or torch.device("meta") in devices:
        return devices.pop() if devices else torch.device("cpu")
    gpu = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if gpu is None:
        raise RuntimeError("torch finds no GPU; set TRITON_INTERPRET=1 to run the kernels slowly on the CPU")
    device = devices.pop() if devices else gpu
    if device.type != gpu.type:
        raise ValueError(f"the arguments must be on the GPU, but are on {device}; move them with .to('{gpu.type}')")
    if device.index not in (None, torch.accelerator.current_device_index()):
        raise ValueError(f"the arguments are on {device}, which is not the current device")
    return device


def checked(name, tensor, dtype, rank):
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"argument {name!r} must be a torch tensor, but is {type(tensor).__name__}")
    if tensor.dtype != dtype or tensor.ndim != rank:
        found = f"{tensor.dtype} of shape {tuple(tensor.shape)}"
        raise TypeError(f"argument {name!r} must be {dtype} of rank {rank}, but is {found}")
    return tensor.contiguous()


def check_shape(name, tensor, shape):
    if tensor.shape != shape:
        raise ValueError(f"argument {name!r} must have the shape {shape}, but has {tuple(tensor.shape)}")


@triton.jit
def contract0(in0, in1, out0):
    block = tl.program_id(0)
    i0, i1 = patch(block, 16, 4)
    i0 = i0 * 16
    i1 = i1 * 64
    row16 = tl.arange(0, 16)[:, None]
    column64 = tl.arange(0, 64)[None, :]
    row64 = tl.arange(0, 64)[:, None]
    x0 = tl.load(in0 + (i0 * 64 + row16 * 64 + column64))
    x1 = tl.load(in1 + (row64 * 256 + i1 + column64))
    v0 = tl.dot(x0, x1, tl.zeros((16, 64), tl.float32))
    v1 = v0.to(tl.float16)
    tl.store(out0 + (i0 * 256 + row16 * 256 + i1 + column64), v1)


def main(a, b):
    device = find_device(a, b)
    a = checked("a", a, torch.float16, 2)
    b = checked("b", b, torch.float16, 2)
    check_shape("a", a, (256, 64))
    check_shape("b", b, (64, 256))
    t0 = torch.empty((256, 256), dtype=torch.float16, device=device)
    contract0[(64,)](a, b, t0, num_warps=4, num_stages=1)
    return t0
