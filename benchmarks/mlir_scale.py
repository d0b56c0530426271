"""Time and memory of reading, writing and optimizing long chains of ops, and large embedded weights.

Usage: python benchmarks/mlir_scale.py. It rewrites its table in docs/reference/mlir.md.
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from mlir_corpus import rewrite_table

TYPE = "tensor<64x64xf32>"
STEPS = (
    "linalg.add ins({x}, %b : {t}, {t}) outs(%b : {t}) -> {t}",
    "linalg.transpose ins({x} : {t}) outs(%b : {t}) permutation = [1, 0]",
    "linalg.matmul ins({x}, %b : {t}, {t}) outs(%b : {t}) -> {t}",
    'linalg.generic {{indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}}'
    " ins({x} : {t}) outs(%b : {t}) {{\n  ^bb0(%in: f32, %out: f32):\n"
    "    %e = math.tanh %in : f32\n    linalg.yield %e : f32\n  }} -> {t}",
    "tensor.insert_slice %part into {x}[8, 8] [8, 8] [1, 1] : tensor<8x8xf32> into {t}",
)
CASES = {"500 ops": ("chain", 500), "5,000 ops": ("chain", 5000), "50,000 ops": ("chain", 50_000)}
CASES |= {"10 MB of weights": ("weights", 10), "100 MB of weights": ("weights", 100)}
CASES |= {"10 million listed floats": ("listed", 40)}


def chain(count):
    lines = [f"  %v{n + 1} = {STEPS[n % len(STEPS)].format(x=f'%v{n}', t=TYPE)}" for n in range(count)]
    head = f"func.func @main(%v0: {TYPE}, %b: {TYPE}, %part: tensor<8x8xf32>) -> {TYPE} {{"
    return "\n".join(["#same = affine_map<(i, j) -> (i, j)>", head, *lines, f"  return %v{count} : {TYPE}\n}}\n"])


def weights(megabytes, listed=False):
    count = megabytes * 250_000
    of = f"tensor<{count}xf32>"
    literal = f"[{'1.25e-01, ' * (count - 1)}2.0]" if listed else f'"0x{np.arange(count, dtype=np.float32).data.hex()}"'
    return (
        f"func.func @main(%x: {of}) -> {of} {{\n  %w = arith.constant dense<{literal}> : {of}\n"
        f"  %r = arith.addf %x, %w : {of}\n  return %r : {of}\n}}\n"
    )


def measure(path):
    from eqsat_tensor.mlir import parse_mlir

    start = time.process_time()
    file = parse_mlir(Path(path).read_bytes())
    read = time.process_time()
    file.pieces({"main": dataclasses.replace(file["main"], name="rewritten")})
    return f"{read - start:.2f} | {time.process_time() - read:.2f}"


def run(*arguments):
    """A child's output, CPU seconds and peak megabytes."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return printed.strip(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    rows = ["| Input | Text, MB | Read, s | Write, s | Peak, MB | `optimize`, s | Peak, MB |", "| --- " * 7 + "|"]
    with tempfile.TemporaryDirectory() as folder:
        path, output = Path(folder, "in.mlir"), Path(folder, "out.mlir")
        for name, (kind, size) in CASES.items():
            run(__file__, path, kind, size)  # in a child, since a child's peak starts at its parent's
            times, _, peak = run(__file__, path)
            whole = "not run | "
            if kind != "chain" or size <= 5000:
                options = ("--target", "generic", "--no-cache", "-o", output)
                whole = "{1:.1f} | {2:.0f}".format(*run("-m", "eqsat_tensor.cli", "optimize", path, *options))
            rows.append(f"| {name} | {path.stat().st_size / 1e6:.2f} | {times} | {peak:.0f} | {whole} |")
    rewrite_table("scale", rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [path]:
            print(measure(path))
        case [path, kind, size]:
            Path(path).write_text(chain(int(size)) if kind == "chain" else weights(int(size), kind == "listed"))
        case _:
            main()
