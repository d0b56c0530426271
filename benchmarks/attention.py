"""Attention, written from plain ops, against PyTorch's fused kernel and ONNX Runtime's, side by side.

    python benchmarks/attention.py --threads 1      # and again with --threads 2
    python benchmarks/attention.py --only 4099      # prints, and writes nothing

A whole run rewrites its table in docs/guide/attention.md.
It needs torch, onnx and onnxruntime, and Linux to count memory.
Each peer gets its operands in the layout that it wants, and the best of ONNX Runtime's three ops counts.
"""

import argparse
import ctypes
import math
import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from cpu_suite import confine, processor, turn
from pages import rewrite_part

PAGE = Path(__file__).resolve().parents[1] / "docs/guide/attention.md"
ROUNDS = 5
SPIN_SECONDS = 0.2  # ONNX Runtime's idle workers spin, and would slow whoever comes next


class Case(NamedTuple):
    heads: int
    length: int
    width: int
    causal: bool

    @property
    def name(self):
        return f"{self.heads}×{self.length}×{self.width}{', causal' * self.causal}"


SHAPES = [(12, 50, 64), (12, 128, 64), (12, 197, 64), (16, 384, 80), (12, 512, 64), (8, 1000, 128), (8, 2048, 64)]
SHAPES += [(8, 4099, 64), (4, 8000, 64)]
CASES = [Case(*shape, causal) for causal in (True, False) for shape in SHAPES]


def written(shape, causal, dtype="f32"):
    import eqsat_tensor as et

    q, k, v = (et.tensor(name, shape, dtype) for name in "qkv")
    scores = q @ k.transpose((*range(k.ndim - 2), k.ndim - 1, k.ndim - 2)) / math.sqrt(shape[-1])
    if causal:
        at = et.arange(shape[-2])
        scores = et.where(at[None, :] <= at[:, None], scores, -math.inf)
    return et.function([q, k, v], et.softmax(scores) @ v)


def onnx_calls(case, arrays, threads):
    import numpy as np
    import onnxruntime
    from onnx import TensorProto, helper

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    apart = dict(zip("qkv", (each[None] for each in arrays)))
    joined = {
        name: np.ascontiguousarray(x.transpose(0, 2, 1, 3)).reshape(1, case.length, -1) for name, x in apart.items()
    }
    lengths = {"last": np.array([case.length - 1], np.int32), "total": np.array(case.length, np.int32)}
    own = {"domain": "com.microsoft", "num_heads": case.heads}
    ways = [
        (helper.make_node("Attention", [*"qkv"], ["o"], is_causal=case.causal), apart),
        (helper.make_node("MultiHeadAttention", [*"qkv"], ["o"], unidirectional=case.causal, **own), joined),
    ]
    if case.causal:
        inputs, outputs = [*"qkv", "", "", *lengths], ["o", "keys", "values"]
        grouped = helper.make_node("GroupQueryAttention", inputs, outputs, kv_num_heads=case.heads, **own)
        ways.append((grouped, joined | lengths))
    for node, given in ways:
        inputs = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in given.items()
        ]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in node.output]
        sets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(
            helper.make_graph([node], "attention", inputs, outputs), opset_imports=sets, ir_version=11
        )
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        yield lambda session=session, given=given: session.run(["o"], given)[0]


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def first_call(call):
    """Its result, and the most memory that it took beyond that."""
    ctypes.CDLL(None).malloc_trim(0)  # freed pages that are still resident would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    result = call()
    return result, max(0, resident("VmHWM") - before - result.nbytes)


def compared(case, threads, over):
    import numpy as np
    import torch

    import eqsat_tensor as et

    torch.set_num_threads(threads)
    cpu, start = et.target("cpu", threads=threads), time.perf_counter()
    best = et.optimize(written(case[:3], case.causal), cpu, over=over, cache=False).program
    search, kernel = time.perf_counter() - start, et.compile(best, cpu)
    arrays = list(np.random.default_rng(0).standard_normal((3, *case[:3]), np.float32))
    tensors = [torch.from_numpy(each)[None] for each in arrays]

    def fused(tensors=tensors):
        return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=case.causal)[0].numpy()

    (result, memory), exact = first_call(lambda: kernel(*arrays)), fused([each.double() for each in tensors])
    errors = [np.sqrt(np.mean((each - exact) ** 2)) for each in (result, fused())]
    sessions = list(onnx_calls(case, arrays, threads))
    for call in sessions:
        got = call()[0]
        got = got if got.ndim == 3 else got.reshape(case.length, case.heads, -1).transpose(1, 0, 2)
        np.testing.assert_allclose(got, exact, atol=1e-4)
    onnx = min(sessions, key=lambda call: turn(call, time.perf_counter))
    turns = []
    for _ in range(ROUNDS):
        time.sleep(SPIN_SECONDS * (threads > 1))
        turns.append([turn(call, time.perf_counter) for call in (lambda: kernel(*arrays), fused, onnx)])
    ours, *peers = map(min, zip(*turns))
    return {
        "ms": ours * 1e3,
        "ratios": [peer / ours for peer in peers],
        "memory": memory / 1e6,
        "error": errors[0] / errors[1],
        "worst": np.abs(result - exact).max() / np.abs(fused() - exact).max(),
        "search": search,
    }


def table(cases, threads, over):
    yield "| Heads × length × width | ms | Over PyTorch | Over ONNX Runtime | MB | Error: RMS, largest | Search, s |"
    yield "| --- |" + " ---: |" * 6
    gains = {True: [], False: []}
    for case in cases:
        row = compared(case, threads, over)
        gains[case.causal].append(min(row["ratios"]))
        cells = [f"{row['ms']:.3g}", *(f"{ratio:.2f}×" for ratio in row["ratios"]), f"{row['memory']:.1f}"]
        yield f"| {case.name} | {' | '.join(cells)} | {row['error']:.2f}×, {row['worst']:.2f}× | {row['search']:.1f} |"
    means = (
        f"**{statistics.geometric_mean(each):.2f}×** {'causal' if causal else 'unmasked'} (worst {min(each):.2f}×)"
        for causal, each in gains.items()
        if each
    )
    yield f"\nOver the faster peer: {', '.join(means)}. {processor()}."


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--over", default="reals")
    parser.add_argument("--only", nargs="*", help="the cases whose names hold one of these words")
    options = parser.parse_args()
    confine(options.threads)
    cases, lines = [case for case in CASES if any(word in case.name for word in options.only or [""])], []
    for line in table(cases, options.threads, options.over):
        print(line, flush=True)
        lines.append(line)
    if not options.only and options.over == "reals":
        rewrite_part(PAGE, f"{options.threads} threads", "\n".join(lines))


if __name__ == "__main__":
    main()
