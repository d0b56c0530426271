"""Holds the model's count of shared memory against Triton's own, for seeded programs on three GPUs. It needs no GPU.

    python benchmarks/gpu_compiler.py [--programs 240]     rewrites its table in docs/results/gpu-model.md

The search runs without Triton's veto, so that the model is judged alone; the veto is then applied to its picks.
"""

import argparse
import random
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

from pages import rewrite_part

import eqsat_tensor as et
from eqsat_tensor.codegen.triton.offline import compile_offline
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.search import gpu_veto

PAGE = Path(__file__).resolve().parents[1] / "docs/results/gpu-model.md"
TARGETS = ["h100", "a100", "mi300x"]
FLOATS, SIZES = ["f16", "bf16", "f32", "f64"], [64, 197, 768, 1000, 4096, 8192]


def program(draw):
    m, n, k = (draw.choice(SIZES) for _ in range(3))
    narrow, real = draw.choice(["i8", "i16", "i32", *FLOATS]), draw.choice(FLOATS)
    x, y = et.tensor("x", (m, n), narrow), et.tensor("y", (n, m), real)
    w = et.tensor("w", (k, n), draw.choice(["i8", real]))
    kinds = {
        "converted transpose": lambda: x.T.astype(real),
        "sum with a transpose": lambda: x.T.astype(real) + y,
        "two transposes": lambda: (x.astype(real) * et.tensor("z", (m, n), real)).T - y,
        "permutation": lambda: et.tensor("t", (m, 12, 64), narrow).transpose(2, 1, 0).astype(real),
        "sum of an axis": lambda: x.astype("f32").sum(draw.randrange(2)),
        "softmax": lambda: et.softmax(y, draw.randrange(2)),
        "product": lambda: y.T @ w.astype(real).T,
        "transposed product": lambda: et.maximum(w.astype(real) @ y, 0.0).T.astype("f32"),
    }
    kind = draw.choice(list(kinds))
    return f"{kind} {m}x{n}x{k} {narrow} {real}", kinds[kind]()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=240)
    counts = defaultdict(Counter)
    for seed in range(parser.parse_args().programs):
        gpu, (name, term) = et.target(TARGETS[seed % len(TARGETS)]), program(random.Random(seed))
        with mock.patch.object(gpu_veto, "can_compile", return_value=False):
            best = et.optimize(term, gpu, cache=False).program
        own, room = counts[gpu.name], gpu.shared_bytes_per_block
        own["programs"] += 1
        for launch, built in zip(GpuModel(gpu).launches(best.root), compile_offline(best, gpu), strict=True):
            is_low = built.shared_bytes > 1.25 * launch.price.shared_bytes + 4096
            own.update(kernels=1, low=is_low, over=built.shared_bytes > room, spilling=built.spilled_bytes > 0)
            if is_low or built.shared_bytes > room:
                print(
                    f"{seed} {name} on {gpu.name}: {launch.price.shared_bytes} counted, {built.shared_bytes} used",
                    flush=True,
                )
        kept = gpu_veto.vetted(best, gpu)
        own["left"] += kept is not None and any(each.shared_bytes > room for each in compile_offline(kept, gpu))
    columns = {"programs": "Programs", "kernels": "Kernels", "low": "Count too low", "over": "Too large"}
    columns |= {"left": "Too large after the veto", "spilling": "Spill registers"}
    lines = [f"| Target | {' | '.join(columns.values())} |", f"| --- |{' ---: |' * len(columns)}"]
    lines += [f"| `{name}` | {' | '.join(str(own[key]) for key in columns)} |" for name, own in counts.items()]
    print(text := "\n".join(lines))
    rewrite_part(PAGE, "compiler", text)


if __name__ == "__main__":
    main()
