"""Pooling, grouped convolutions, activations, einsum and integer ops against PyTorch, side by side on one thread.

    python benchmarks/windows.py                # a Markdown table, as in docs/results/cpu-benchmarks.md
    python benchmarks/windows.py --only "max pool" --isa avx2

PyTorch runs each image in the faster of its two layouts, with no conversion in its time. Every result is checked
against PyTorch's. Our time includes allocation and the call from Python. It needs the extra `gpu`, for PyTorch.
"""

import argparse
import functools
import re
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from cpu_suite import processor, turn
from torch.nn import functional

import eqsat_tensor as et


class Case(NamedTuple):
    """A name in a shape is a size that we learn at run time, and `sizes` gives its value."""

    ours: Callable
    theirs: Callable
    shapes: list
    dtype: str = "f4"
    layouts: tuple = ()  # for each operand, the order of its axes in PyTorch; the result's is the first's
    sizes: tuple = (("n", 1), ("h", 112), ("w", 112))


IMAGE, FILTERS = (0, 3, 1, 2), (3, 2, 0, 1)


def pool(name, shape, *window):
    ours, theirs = getattr(et, name), getattr(functional, name)
    return Case(lambda x: ours(x, *window), lambda x: theirs(x, *window), [shape], layouts=(IMAGE,))


def convolution(shape, taps, filters, groups, stride=1):
    options = {"stride": stride, "padding": taps // 2, "groups": groups}
    ours, theirs = (functools.partial(module.conv2d, **options) for module in (et, functional))
    return Case(ours, theirs, [shape, (taps, taps, shape[3] // groups, filters)], layouts=(IMAGE, FILTERS))


def einsum(subscripts, *shapes):
    return Case(functools.partial(et.einsum, subscripts), functools.partial(torch.einsum, subscripts), shapes)


def both(function, shapes, dtype):
    return Case(function, function, shapes, dtype)


CASES = {
    "max pool 3x3/2 112x112x64": pool("max_pool2d", (1, 112, 112, 64), 3, 2, 1),
    "max pool 3x3/2 hxwx64": pool("max_pool2d", ("n", "h", "w", 64), 3, 2, 1),
    "max pool 2x2 8x56x56x128": pool("max_pool2d", (8, 56, 56, 128), 2),
    "max pool 3x3/2 55x55x97": pool("max_pool2d", (1, 55, 55, 97), 3, 2),
    "max pool 5x5/1 20x20x256": pool("max_pool2d", (1, 20, 20, 256), 5, 1, 2),
    "max pool 2x2 224x224x3": pool("max_pool2d", (1, 224, 224, 3), 2),
    "avg pool 3x3/1 35x35x192": pool("avg_pool2d", (1, 35, 35, 192), 3, 1, 1),
    "avg pool 7x7 7x7x2048": pool("avg_pool2d", (1, 7, 7, 2048), 7),
    "depthwise 3x3 56x56x144": convolution((1, 56, 56, 144), 3, 144, 144),
    "depthwise 3x3/2 hxwx96": convolution(("n", "h", "w", 96), 3, 96, 96, 2),
    "depthwise 7x7 14x14x384": convolution((1, 14, 14, 384), 7, 384, 384),
    "depthwise x2 3x3 28x28x64": convolution((1, 28, 28, 64), 3, 128, 64),
    "32 groups 3x3 56x56x128": convolution((1, 56, 56, 128), 3, 128, 32),
    "32 groups 3x3 14x14x512": convolution((1, 14, 14, 512), 3, 512, 32),
    "2 groups 5x5 27x27x96": convolution((1, 27, 27, 96), 5, 256, 2),
    "sigmoid 197x3072": Case(et.sigmoid, torch.sigmoid, [(197, 3072)]),
    "gelu 197x3072": Case(et.gelu, functional.gelu, [(197, 3072)]),
    "tanh gelu 197x3072": Case(
        *(functools.partial(module.gelu, approximate="tanh") for module in (et, functional)), [(197, 3072)]
    ),
    "einsum qhd,khd->hqk 197x12x64": einsum("qhd,khd->hqk", (197, 12, 64), (197, 12, 64)),
    "einsum hqk,khd->qhd 197x12x64": einsum("hqk,khd->qhd", (12, 197, 197), (197, 12, 64)),
    "einsum bi,oij,bj->bo 64x96x80": einsum("bi,oij,bj->bo", (64, 96), (80, 96, 96), (64, 96)),
    "shifts u8 1000x1023": both(lambda a, b: (a >> 4) | (b << 4), [(1000, 1023)] * 2, "u1"),
    "row sums u8 in i32 1000x1023": Case(
        lambda x: x.sum(1, dtype="i32"), lambda x: x.sum(1, dtype=torch.int32), [(1000, 1023)], "u1"
    ),
}


def torch_calls(case, arrays):
    """A call for each memory layout that PyTorch offers."""
    tensors = [torch.from_numpy(array) for array in arrays]
    if not case.layouts:
        return [functools.partial(case.theirs, *tensors)]
    tensors = [tensor.permute(order) for tensor, order in zip(tensors, case.layouts, strict=True)]
    return [
        functools.partial(case.theirs, *(tensor.contiguous(memory_format=layout) for tensor in tensors))
        for layout in (torch.channels_last, torch.contiguous_format)
    ]


def run_case(case, target, rounds):
    """The seconds of a cold search; the medians of our time and of PyTorch's; and the median of their ratio."""
    generator, sizes = np.random.default_rng(0), dict(case.sizes)
    shapes = [[sizes.get(size, size) for size in shape] for shape in case.shapes]
    draw = generator.standard_normal if case.dtype == "f4" else functools.partial(generator.integers, 0, 256)
    arrays = [draw(shape).astype(case.dtype) for shape in shapes]
    inputs = [et.tensor(f"x{number}", shape, np.dtype(case.dtype)) for number, shape in enumerate(case.shapes)]
    start = time.process_time()
    best = et.optimize(et.function(inputs, case.ours(*inputs)), target, cache=False).program
    search = time.process_time() - start
    ours, theirs = functools.partial(et.compile(best, target), *arrays), torch_calls(case, arrays)
    expected = theirs[0]().numpy()
    expected = expected.transpose(np.argsort(case.layouts[0])) if case.layouts else expected
    np.testing.assert_allclose(ours(), expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=True)
    rival = min(theirs, key=lambda call: turn(call, time.thread_time))
    pairs = [(turn(ours, time.thread_time), turn(rival, time.thread_time)) for _ in range(rounds)]
    return search, *map(statistics.median, zip(*pairs)), statistics.median(other / own for own, other in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", metavar="PATTERN", default="", help="the cases whose names match")
    parser.add_argument("--isa", help="ours; ATEN_CPU_CAPABILITY and ONEDNN_MAX_CPU_ISA limit PyTorch's")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.set_num_threads(1)
    target = et.target("cpu", threads=1, **({"isa": options.isa} if options.isa else {}))
    print(f"{processor()}, {target.isa}, torch {torch.__version__}\n")
    print("| Case | Search, s | Ours, µs | PyTorch, µs | Speed-up |\n| --- | ---: | ---: | ---: | ---: |")
    for name, case in CASES.items():
        if re.search(options.only, name):
            search, ours, theirs, ratio = run_case(case, target, options.rounds)
            print(f"| {name} | {search:.1f} | {ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | {ratio:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
