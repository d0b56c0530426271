"""Matmuls against cuBLAS and Inductor, attention against PyTorch's, and whole layers against Inductor.

python benchmarks/gpu_suite.py export FOLDER    needs no GPU
python FOLDER/run.py                            on the GPU, with only torch and Triton: checks values and times
python benchmarks/gpu_suite.py report FOLDER    keeps those timings, and rewrites docs/results/gpu-benchmarks.md
"""

import argparse
import json
import statistics
from pathlib import Path

import gpu_layers
from pages import rewrite_part

import eqsat_tensor as et
from eqsat_tensor.files import replace_file
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.search.gpu_export import Export, Peers, read_timings

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs/results/gpu-benchmarks.md"


def matmul(m, n, k, dtype, *batch):
    return et.tensor("a", (*batch, m, k), dtype) @ et.tensor("b", (*batch, k, n), dtype)


def attention(batch, heads, length, width, causal, dtype, groups=None):
    q, k, v = (
        et.tensor(name, (batch, heads if name == "q" else groups or heads, length, width), dtype) for name in "qkv"
    )
    return et.function([q, k, v], gpu_layers.attention(q, k, v, causal))


def ragged(dtype):
    return {
        "matmul 4097x4095x4099": matmul(4097, 4095, 4099, dtype),
        "matmul 8191x50257x768": matmul(8191, 50257, 768, dtype),
        "bias and GELU 197x3072x768": gpu_layers.gelu(
            matmul(197, 3072, 768, dtype) + et.tensor("bias", (3072,), dtype)
        ),
        "matmul 33x4096x11008": matmul(33, 4096, 11008, dtype),
        "12 heads of 197x197x64": matmul(197, 197, 64, dtype, 12),
        "transpose 4095x8193": et.tensor("x", (4095, 8193), dtype).T,
        "softmax 1023x50257": et.softmax(et.tensor("x", (1023, 50257), dtype)),
    }


def _peers(call, constants=()):
    return Peers(f"{(HERE / 'gpu_peers.py').read_text()}\n\ndef peers(device):\n    return {call}", constants)


def problems(dtype):
    """The group of each, its name, its program, the precision that it is optimized for, and any peers of its own."""
    yield from (("ragged", name, term, None, None) for name, term in ragged(dtype).items())
    for shape in [(4096, 4096, 4096), (8192, 8192, 8192), (16384, 3072, 768), (1024, 1024, 4096)]:
        yield "aligned", f"matmul {'x'.join(map(str, shape))}", matmul(*shape, dtype), None, None
    shapes = [(16, 12, 512, 64, False), (8, 16, 1024, 128, False), (1, 32, 4096, 128, False), (64, 12, 197, 64, False)]
    shapes += [(8, 16, 1024, 64, True), (4, 16, 2000, 128, True), (1, 32, 4096, 128, True), (1, 8, 8192, 128, True)]
    for *shape, causal in shapes:
        name = f"{'causal ' * causal}{'x'.join(map(str, shape))}"
        yield "attention", name, attention(*shape, causal, dtype), "reals", _peers(f"attention({causal})")
    for name, build, shape, peer in [
        ("BERT layer", gpu_layers.bert_layer, (8, 512), "Bert"),
        ("Llama block", gpu_layers.llama_block, (4, 1024), "Llama"),
    ]:
        program = build(weights := gpu_layers.Weights(dtype), *shape)
        peers = _peers(f"{peer}(WEIGHTS(device)).rivals()", weights.made)
        yield "layers", f"{name} {'x'.join(map(str, shape))}", program, "reals", peers


def export(words):
    folder = Export(words.target, words.folder)
    for group, name, subject, over, peers in problems(words.dtype):
        if not words.groups or group in words.groups:
            print(f"optimizing {name}", flush=True)
            best = et.optimize(subject, folder.gpu, over=over).top(1 if group == "layers" else words.top)
            folder.add(f"{group}: {name}", as_program(subject), best, peers=peers)
    folder.write()


def table(timings, versions):
    lines = ["| Problem | Ours, µs | Predicted | Fastest peer | Its µs | First choice over it | Best of our top |"]
    lines.append("| --- | ---: | ---: | --- | ---: | ---: | ---: |")
    groups = {}
    for problem in timings.problems:
        groups.setdefault(problem.name.partition(": ")[0], []).append(problem)
    for group, own in groups.items():
        ratios = []
        for problem in own:
            (peer, theirs), first = min(problem.peers.items(), key=lambda item: item[1]), problem.kernels[0]
            ratios.append((theirs / first.seconds, problem.speedup))
            times = f"{first.seconds * 1e6:.1f} | {first.predicted * 1e6:.1f} | {peer} | {theirs * 1e6:.1f}"
            lines.append(
                f"| {problem.name.partition(': ')[2]} | {times} | {ratios[-1][0]:.2f}× | {ratios[-1][1]:.2f}× |"
            )
        means = " | ".join(f"**{statistics.geometric_mean(each):.2f}×**" for each in zip(*ratios))
        lines.append(f"| **Geometric mean, {group}** | | | | | {means} |")
    return "\n".join([*lines, "", f"{timings.device}, torch {versions['torch']}, Triton {versions['triton']}."])


def report(words):
    timings, raw = read_timings(words.folder), (words.folder / "timings.json").read_text()
    print(text := table(timings, json.loads(raw)["versions"]))
    (HERE / "measured").mkdir(exist_ok=True)
    replace_file(HERE / "measured" / f"suite-{timings.target.name}.json", raw)
    rewrite_part(PAGE, "suite", text)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("export", "report"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="h100")
    parser.add_argument("--dtype", default="bf16", choices=("bf16", "f16"))
    parser.add_argument("--top", type=int, default=5, help="kernels for each problem but the layers")
    parser.add_argument("--groups", nargs="+", choices=("ragged", "aligned", "attention", "layers"))
    words = parser.parse_args()
    {"export": export, "report": report}[words.action](words)


if __name__ == "__main__":
    main()
