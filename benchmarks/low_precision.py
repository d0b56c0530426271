"""Products of bf16 and int8, and decoding with quantized weights, against PyTorch and ONNX Runtime.

    python benchmarks/low_precision.py --threads 1    # and again with --threads 2
    python benchmarks/low_precision.py --only int4    # prints, and writes nothing

A whole run rewrites its part of docs/guide/low-precision.md. It needs the extra `bench`. Shapes are M x N x K.
Weights are constants, and we optimize over the reals, as `torch.compile` does.
"""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from cpu_suite import ROOT, confine, processor, race
from pages import rewrite_part

PAGE, OURS = ROOT / "docs/guide/low-precision.md", "eqsat-tensor"
PRODUCTS = [(1024, 1024, 1024), (197, 3072, 768), (8, 4096, 4096), (1, 4096, 4096)]
HELD_OUT_PRODUCTS = [(640, 1500, 896), (3, 2304, 5120)]
DECODING = [(1, 4096, 4096), (1, 11008, 4096), (4, 4096, 4096)]
HELD_OUT_DECODING = [(1, 2304, 9216), (2, 14336, 3584)]
GROUP = 128


class Contest(NamedTuple):
    """`peers` maps (peer, way) to a call."""

    term: object
    arguments: list
    expected: object
    tolerance: float  # of the largest value
    peers: dict


def onnx_runtime(op, arrays, constants, threads, **attributes):
    """A session for one operator, or nothing where this processor has no kernel for its types."""
    import onnxruntime
    from onnx import helper, numpy_helper
    from onnx_peer import session

    inputs = [
        helper.make_tensor_value_info(n, numpy_helper.from_array(a).data_type, a.shape) for n, a in arrays.items()
    ]
    given = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    node = helper.make_node(op, [*arrays, *constants], ["y"], **attributes)
    try:
        return session(
            helper.make_graph([node], op, inputs, [helper.make_empty_tensor_value_info("y")], given), arrays, threads
        )
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        return None


def bf16_product(m, n, k, draw, threads):
    import ml_dtypes
    import torch

    import eqsat_tensor as et

    a, w = (torch.from_numpy(draw.standard_normal(shape, "f4")).bfloat16() for shape in ((m, k), (n, k)))
    x, weight = (each.view(torch.int16).numpy().view(ml_dtypes.bfloat16) for each in (a, w))
    turned = w.T.contiguous()
    peers = {("PyTorch", "linear"): lambda: torch.nn.functional.linear(a, w), ("PyTorch", "mm"): lambda: a @ turned}
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        packed = torch.ops.mkldnn._reorder_linear_weight(w, m)
        peers["PyTorch", "packed"] = lambda: torch.ops.mkldnn._linear_pointwise(a, packed, None, "none", [], "")
    else:  # its own fallback is slower than converting
        wide = w.float()
        peers["PyTorch", "in f32"] = lambda: (a.float() @ wide.T).bfloat16()
    term = et.tensor("x", (m, k), "bf16") @ et.constant(weight).T
    return Contest(term, [x], x.astype("f8") @ weight.astype("f8").T, 5e-3, peers)


def int8_product(m, n, k, draw, threads):
    import torch

    import eqsat_tensor as et

    # With weights of eight bits, ONNX Runtime's quickest kernel for AVX2 would saturate, and so be out of the race.
    x, weight = draw.integers(-128, 128, (m, k), "i1"), draw.integers(-64, 64, (n, k), "i1")
    a, w, turned = torch.from_numpy(x), torch.from_numpy(weight), torch.from_numpy(weight.T.copy())
    shifted = {"a": (x.astype("i2") + 128).astype("u1")}  # its quickest kernels take unsigned activations
    peers = {
        ("PyTorch", "transposed"): lambda: torch._int_mm(a, w.T),
        ("PyTorch", "plain"): lambda: torch._int_mm(a, turned),
        ("ONNX Runtime", "i8"): onnx_runtime("MatMulInteger", {"a": x}, {"b": turned.numpy()}, threads),
        ("ONNX Runtime", "u8"): onnx_runtime(
            "MatMulInteger", shifted, {"b": turned.numpy(), "zero": shifted["a"].dtype.type(128)[...]}, threads
        ),
    }
    term = et.matmul(et.tensor("x", (m, k), "i8"), et.constant(weight).T, dtype="i32")
    return Contest(term, [x], x.astype("f8") @ weight.astype("f8").T, 0.0, peers)


def in_each_type(name, kernel, x, scales):
    import torch

    made = {
        dtype: (torch.from_numpy(x).to(dtype), torch.from_numpy(scales).to(dtype))
        for dtype in (torch.float32, torch.bfloat16, torch.float16)
    }
    return {("PyTorch", f"{name} {dtype}"): (lambda pair=pair: kernel(*pair)) for dtype, pair in made.items()}


def int8_weights(m, n, k, draw, threads):
    import torch

    import eqsat_tensor as et

    x, weight, scale = (
        draw.standard_normal((m, k), "f4"),
        draw.integers(-127, 128, (n, k), "i1"),
        draw.random(n, "f4") / 64,
    )
    w = torch.from_numpy(weight)
    peers = in_each_type("int8pack", lambda a, s: torch._weight_int8pack_mm(a, w, s), x, scale)
    term = et.tensor("x", (m, k)) @ (et.constant(weight).astype("f32") * et.constant(scale)[:, None]).T
    return Contest(term, [x], x.astype("f8") @ weight.T * scale, 2e-5, peers)


def int4_weights(m, n, k, draw, threads):
    import numpy as np
    import torch

    import eqsat_tensor as et

    x, pairs, scale = (
        draw.standard_normal((m, k), "f4"),
        draw.integers(0, 256, (n, k // 2), "u1"),
        draw.random((n, k // GROUP), "f4") / 4,
    )
    numbers = np.stack([pairs & 15, pairs >> 4], -1).reshape(n, k)
    w = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.from_numpy(numbers.astype("i4")), 1)
    with_zeros = np.stack([scale.T, np.zeros_like(scale.T)], -1).copy()
    peers = in_each_type(
        "int4pack", lambda a, s: torch.ops.aten._weight_int4pack_mm_for_cpu(a, w, GROUP, s), x, with_zeros
    )
    packed = et.constant(pairs)
    nibbles = et.concatenate([(packed & 15)[..., None], (packed >> 4)[..., None]], -1).astype("i8") - 8
    weight = (nibbles.reshape(n, -1, GROUP).astype("f32") * et.constant(scale)[..., None]).reshape(n, k)
    expected = x.astype("f8") @ ((numbers.astype("f4") - 8) * scale.repeat(GROUP, 1)).T
    return Contest(et.tensor("x", (m, k)) @ weight.T, [x], expected, 2e-5, peers)


def error(result, expected):
    import numpy as np

    array = result.double().numpy() if hasattr(result, "double") else result.astype("f8")
    return float(np.abs(array - expected).max() / np.abs(expected).max())


def contest(name, make, shape, cpu, clock):
    """A row of the table, and the speed-up over the fastest peer."""
    import numpy as np

    import eqsat_tensor as et

    term, arguments, expected, tolerance, peers = make(*shape, np.random.default_rng(0), cpu.threads)
    kernel = et.compile(et.optimize(term, cpu, over="reals").program, cpu)
    if not (off := error(kernel(*arguments), expected)) <= tolerance:
        raise SystemExit(f"{name}: our result is off by {off:.2g} of the largest value")
    trials = {}
    for key, call in ((key, call) for key, call in peers.items() if call is not None):
        if not (off := error(call(), expected)) <= (2e-2 if tolerance else 0):
            raise SystemExit(f"{name}: {key[0]} ({key[1]}) is off by {off:.2g} of the largest value")
        start = clock()
        call()
        trials[key] = clock() - start
    calls = {key: peers[key] for key, seconds in trials.items() if seconds < 2 * min(trials.values()) + 1e-3}
    times = race({(OURS, ""): lambda: kernel(*arguments)} | calls, 5, clock)
    ours, rival = times[OURS, ""], min(calls, key=times.get)
    with tempfile.TemporaryDirectory() as folder:
        kernel.save(Path(folder) / "kernel")
        bits = 8 * (Path(folder) / "kernel").stat().st_size / (shape[1] * shape[2])
    cells = [
        name,
        f"{ours * 1e6:,.0f}",
        f"{times[rival] * 1e6:,.0f}",
        rival[0],
        f"{times[rival] / ours:.2f}×",
        f"{bits:.1f}",
    ]
    return f"| {' | '.join(cells)} |", times[rival] / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", metavar="PATTERN", help="the cases whose names match")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine; writes nothing")
    options = parser.parse_args()
    confine(options.threads)

    import torch

    import eqsat_tensor as et

    torch.set_num_threads(options.threads)
    cpu, clock = et.target("cpu", threads=options.threads), time.thread_time if options.cpu_time else time.perf_counter
    products, weights = (
        {"bf16": bf16_product, "int8": int8_product},
        {"int8 weights": int8_weights, "int4 weights": int4_weights},
    )
    groups = {
        "Products": (products, PRODUCTS),
        "Products, held out": (products, HELD_OUT_PRODUCTS),
        "Decoding": (weights, DECODING),
        "Decoding, held out": (weights, HELD_OUT_DECODING),
    }
    lines = [
        f"{processor()}, {' '.join([cpu.isa, *cpu.extensions])}. Times are in microseconds.\n",
        "| Case | Ours | Fastest peer | | Speed-up | Bits a weight |",
        "| --- | ---: | ---: | --- | ---: | ---: |",
    ]
    for title, (kinds, shapes) in groups.items():
        cases = {
            f"{kind} {'x'.join(map(str, shape))}": (make, shape) for kind, make in kinds.items() for shape in shapes
        }
        speedups = []
        for name in filter(lambda name: re.search(options.only or "", name), cases):
            row, speedup = contest(name, *cases[name], cpu, clock)
            print(row, flush=True)
            lines.append(row)
            speedups.append(speedup)
        if speedups:
            mean = statistics.geometric_mean(speedups)
            lines.append(f"| **{title}: mean, worst** | | | | **{mean:.2f}×, {min(speedups):.2f}×** | |")
            print(lines[-1])
    if not (options.only or options.cpu_time):
        rewrite_part(PAGE, f"threads {options.threads}", "\n".join(lines))


if __name__ == "__main__":
    main()
