"""Time and memory of reading and rewriting long chains of ops, and large embedded weights.

Usage: python benchmarks/mlir_scale.py. It rewrites its table in docs/mlir.md.
"""

import dataclasses
import json
import resource
import subprocess
import sys
import time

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


def measure(kind, size):
    from eqsat_tensor.mlir import parse_mlir

    text = chain(size) if kind == "chain" else weights(size, kind == "listed")
    start = time.process_time()
    file = parse_mlir(text)
    read = time.process_time()
    file.pieces({"main": dataclasses.replace(file["main"], name="rewritten")})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return len(text) / 1e6, read - start, time.process_time() - read, peak


def main():
    rows = ["| Input | Text, MB | Read, s | Write, s | Peak memory, MB |", "| --- | --- | --- | --- | --- |"]
    for name, (kind, size) in CASES.items():
        done = subprocess.run([sys.executable, __file__, kind, str(size)], stdout=subprocess.PIPE, check=True)
        rows.append("| {} | {:.2f} | {:.2f} | {:.2f} | {:.0f} |".format(name, *json.loads(done.stdout)))
    rewrite_table("scale", rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2])))) if len(sys.argv) == 3 else main()
