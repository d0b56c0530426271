"""Triton kernels for h100, written by eqsat-tensor. Call main with torch tensors on the GPU."""

import torch
import triton
import triton.language as tl


INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))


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
def reduce0(in0, out0):
    block = tl.program_id(0)
    i0 = block * 4
    row4 = tl.arange(0, 4)[:, None]
    column256 = tl.arange(0, 256)[None, :]
    lane4 = tl.arange(0, 4)
    x0 = tl.load(in0 + (i0 * 256 + row4 * 256 + column256))
    v0 = 0.0 + tl.sum(x0, 1)
    tl.store(out0 + (i0 + lane4), v0)


def main(r):
    device = find_device(r)
    r = checked("r", r, torch.float32, 2)
    check_shape("r", r, (512, 256))
    t0 = torch.empty((512,), dtype=torch.float32, device=device)
    reduce0[(128,)](r, t0, num_warps=2, num_stages=1)
    return t0
