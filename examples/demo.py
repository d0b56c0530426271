"""Optimizes a ragged matmul with bias and ReLU for this CPU and for an H100, and races the CPU result against NumPy."""

import os
import time

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # these hold OpenBLAS below its best
    os.environ.pop(name, None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402

import eqsat_tensor as et  # noqa: E402

M, N, K = 1000, 1023, 517

a, b, bias = et.tensor("a", (M, K), "f32"), et.tensor("b", (K, N), "f32"), et.tensor("bias", (N,), "f32")
layer = et.function([a, b, bias], [et.maximum(a @ b + bias, 0.0)], name="layer")
cpu = et.target("cpu", threads=1)

result = et.optimize(layer, target=cpu)
print(result.explain(), end="\n\n")
print(et.optimize(layer, target="h100").explain(), end="\n\n")

generator = np.random.default_rng(0)
x, w, c = (generator.standard_normal(shape, np.float32) for shape in ((M, K), (K, N), (N,)))
kernel = et.compile(result.program, cpu)
exact = np.maximum(x.astype(np.float64) @ w + c, 0)
print(f"largest error against float64: {np.abs(kernel(x, w, c) - exact).max() / exact.max():.1e} of the largest value")

contenders = {"eqsat-tensor": lambda: kernel(x, w, c), "NumPy": lambda: np.maximum(x @ w + c, 0)}
best = dict.fromkeys(contenders, float("inf"))
for _ in range(20):
    for name, call in contenders.items():
        start = time.perf_counter()
        call()
        best[name] = min(best[name], time.perf_counter() - start)
for name, seconds in best.items():
    print(f"{name:>12}: {seconds * 1e3:6.2f} ms, {2 * M * N * K / seconds / 1e9:5.1f} GFLOP/s on one thread")
print(f"{best['NumPy'] / best['eqsat-tensor']:.2f} times NumPy's speed")
