"""The helpers that an emitted file may need. Only those that it mentions are written into it."""

from __future__ import annotations

import re

HELPERS = {
    "INTERPRETED": """
INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))
""",
    "libdevice": '''
class NumpyLibdevice:
    """Triton's interpreter has no libdevice."""

    def __getattr__(self, name):
        import numpy

        function = getattr(numpy, {"atan": "arctan", "atan2": "arctan2", "pow": "power"}.get(name, name))

        def apply(*operands):
            operands = tl.broadcast(*operands) if len(operands) == 2 else operands
            result = operands[0] * 1.0
            data = function(*(operand.handle.data.astype("float64") for operand in operands))
            result.handle.data = data.astype(result.handle.data.dtype)
            return result

        return apply


if INTERPRETED:
    libdevice = NumpyLibdevice()
else:
    from triton.language.extra import libdevice
''',
    "NumpyLibdevice": "",
    "to_bf16": """
@triton.jit
def to_bf16(x):
    if INTERPRETED:  # Triton's interpreter would round toward zero
        bits = x.to(tl.uint32, bitcast=True)
        bits = tl.where(x != x, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
        return bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        return x.to(tl.bfloat16)
""",
    "from_bf16": """
@triton.jit
def from_bf16(x):
    if INTERPRETED:
        return (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    else:
        return x.to(tl.float32)
""",
    "dot_bf16": """
@triton.jit
def dot_bf16(a, b, total):
    if INTERPRETED:  # Triton's interpreter would multiply the bit patterns
        return tl.dot(from_bf16(a), from_bf16(b), total, input_precision="ieee")
    else:
        return tl.dot(a, b, total)
""",
    "spread": """
@triton.jit
def spread(x, shape: tl.constexpr):
    return tl.broadcast(x, tl.zeros(shape, tl.int32))[0]
""",
    "floor_modulo": """
@triton.jit
def floor_modulo(a, b):
    rest = a % b
    return tl.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
""",
    "floor_divide": """
@triton.jit
def floor_divide(a, b):
    return a // b - tl.where(floor_modulo(a, b) != a % b, 1, 0)
""",
    "maximum": """
@triton.jit
def maximum(a, b):
    larger = tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)
    if INTERPRETED:  # a GPU puts -0.0 below 0.0, and NumPy does not
        larger = tl.where((larger == 0) & (a == b), a + b, larger)
    return larger
""",
    "minimum": """
@triton.jit
def minimum(a, b):
    smaller = tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)
    if INTERPRETED:  # a GPU puts -0.0 below 0.0, and NumPy does not
        smaller = tl.where((smaller == 0) & (a == b), (a * -1.0 - b) * -1.0, smaller)
    return smaller
""",
    "maximum_along": """
@triton.jit
def maximum_along(x, axis: tl.constexpr):
    if INTERPRETED:  # the same, without a Python call for each element
        largest = tl.max(x, axis) + tl.sum(tl.where(x != x, x, 0.0), axis)
        is_plus_zero = x.to(tl.float64).to(tl.int64, bitcast=True) == 0
        return tl.where((largest == 0) & (tl.sum(is_plus_zero.to(tl.int32), axis) == 0), largest * -1.0, largest)
    else:
        return tl.reduce(x, axis, maximum)
""",
    "minimum_along": """
@triton.jit
def minimum_along(x, axis: tl.constexpr):
    return maximum_along(x * -1.0, axis) * -1.0
""",
    "patch": '''
@triton.jit
def patch(number, rows, columns, band: tl.constexpr):
    """Numbers the blocks in bands of rows, so that those that run together share their operands in L2."""
    first = number // (band * columns) * band
    height = tl.minimum(rows - first, band)
    within = number % (band * columns)
    return first + within % height, within // height
''',
    "find_device": """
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
""",
    "checked": """
def checked(name, tensor, dtype, rank):
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"argument {name!r} must be a torch tensor, but is {type(tensor).__name__}")
    if tensor.dtype != dtype or tensor.ndim != rank:
        found = f"{tensor.dtype} of shape {tuple(tensor.shape)}"
        raise TypeError(f"argument {name!r} must be {dtype} of rank {rank}, but is {found}")
    if tensor.requires_grad and torch.is_grad_enabled():
        advice = "call it under torch.no_grad(), or pass tensor.detach()"
        raise ValueError(f"argument {name!r} requires a gradient, but this function has no backward pass; {advice}")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(f"argument {name!r} has a tangent, but this function has no derivative; pass its primal")
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor  # wide loads and descriptors need this alignment
""",
    "check_shape": """
def check_shape(name, tensor, shape):
    if tensor.shape != shape:
        raise ValueError(f"argument {name!r} must have the shape {shape}, but has {tuple(tensor.shape)}")
""",
    "check_apart": """
def check_apart(name, tensor, others):
    for other in filter(torch.is_tensor, others):
        if max(tensor.data_ptr(), other.data_ptr()) < min(each.data_ptr() + each.nbytes for each in (tensor, other)):
            raise ValueError(f"argument {name!r} is updated, so it must share no memory with another argument")
""",
    "require": """
def require(condition, message):
    if not condition:
        raise ValueError(message)
""",
    "index_type": """
def index_type(*magnitudes):
    return tl.int32 if max(map(abs, magnitudes), default=0) < 2**30 else tl.int64
""",
    "describe": '''
def describe(tensor, offset, extents, strides, block):
    """A tensor descriptor. An axis without an extent reaches to the end of the tensor."""
    from triton.tools.tensor_descriptor import TensorDescriptor

    base = tensor.view(-1)[offset:]
    strides = [stride or 16 for stride in strides]
    most = [min(-(-len(base) // stride), 2**31 - 1) for stride in strides]
    extents = [whole if extent is None else extent for extent, whole in zip(extents, most)]
    if not len(base) or min(extents) < 1:  # a descriptor cannot be empty, but it can show nothing but zeros
        base, extents = tensor.new_zeros(16), [1] * len(extents)
    return TensorDescriptor(base, extents, strides, list(block))
''',
    "as_scalar": '''
def as_scalar(value, dtype, device):
    """A number is written by a launch, which a CUDA graph can hold, and not copied from the host."""
    if isinstance(value, (int, float)) and (dtype.is_floating_point or isinstance(value, int)):
        return torch.full((), torch.tensor(value, dtype=dtype).item(), dtype=dtype, device=device)
    return torch.as_tensor(value, dtype=dtype, device=device)
''',
    "embedded": """
def embedded(entries):
    import base64
    import functools

    @functools.cache
    def on(device):
        decoded = ((bytearray(base64.b64decode(text)), dtype, shape) for text, dtype, shape in entries)
        return [torch.frombuffer(data, dtype=dtype).reshape(shape).to(device) for data, dtype, shape in decoded]

    return on
""",
    "beside": '''
def beside(name, entries):
    """The tensors of a safetensors file in this one's folder. They go to a device at the first call there."""
    import functools
    import json
    import pathlib

    path = pathlib.Path(__file__).resolve().with_name(name)

    @functools.cache
    def on(device):
        data = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8)
        try:
            start = 8 + int(data[:8].view(torch.int64))
            header = json.loads(bytes(data[8:start].tolist()))
            spans = ((data[start:][slice(*header[key]["data_offsets"])], dtype, shape) for key, dtype, shape in entries)
            return [span.to(device, copy=True).view(dtype).reshape(shape) for span, dtype, shape in spans]
        except torch.OutOfMemoryError:
            raise
        except (KeyError, ValueError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or holds the weights of other kernels: {error!r}") from None

    return on
''',
}


def helpers_for(code: str) -> list[str]:
    wanted: set[str] = set()
    while found := set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", code)) & HELPERS.keys() - wanted:
        wanted |= found
        code = "".join(HELPERS[name] for name in found)
    return [text.strip() for name, text in HELPERS.items() if name in wanted and text]
