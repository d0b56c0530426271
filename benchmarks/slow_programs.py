"""Ten ordinary programs, each of a kind that is easy to compile badly, against NumPy or PyTorch.

    python benchmarks/slow_programs.py --threads 1      # and again with --threads 2
    python benchmarks/slow_programs.py --only keys      # prints, and writes nothing

A whole run rewrites its table in docs/results/cliffs.md. Each result is checked against the peer's.
It needs the extra `torch`.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cpu_suite import confine, processor, race
from pages import rewrite_part

PAGE = Path(__file__).resolve().parents[1] / "docs/results/cliffs.md"
ROUNDS = 9


class Case(NamedTuple):
    """The arrays are the term's inputs in the order of their names, and the arguments of the peer's `run`."""

    term: Any
    peer: str
    run: Callable
    arrays: list
    tolerance: float = 2e-5  # of the largest value


def cases():
    """Functions that make them, by name. The libraries load only now, when their number of threads is settled."""
    import numpy as np
    import torch

    import eqsat_tensor as et

    generator, tensor, lend = np.random.default_rng(0), et.tensor, torch.from_numpy

    def draw(*shape, dtype="f4"):
        return generator.standard_normal(shape).astype(dtype)

    def in_numpy(term, run, *arrays):
        return Case(term, "NumPy", run, list(arrays))

    def reversed_operands():
        def formula(a, b):
            return a[::-1] @ b[:, ::-1]

        term = formula(tensor("a", (301, 303)), tensor("b", (303, 307)))
        return in_numpy(term, formula, draw(301, 303), draw(303, 307))

    def channels_first():
        def maps(n, f, h, w, c, r, s):
            return [(n, c, 2 * h + r, 2 * w + s), (f, c, r, s), (n, f, h, w)]

        def run(x):
            return torch.nn.functional.conv2d(lend(x), lend(filters), padding=1, stride=2)

        filters, padded = draw(128, 128, 3, 3), et.pad(tensor("x", (1, 128, 56, 56)), [(0, 0), (0, 0), (1, 1), (1, 1)])
        term = et.structured(maps, lambda a, b, total: total + a * b, [padded, filters], et.zeros((1, 128, 28, 28)))
        return Case(term, "PyTorch", run, [draw(1, 128, 56, 56)])

    def interleaved_rotation():
        def run(x, *_):
            return torch.view_as_real(torch.view_as_complex(lend(x).view(32, 517, 64, 2)) * turn)

        x, cos, sin = tensor("a", (32, 517, 128)), tensor("b", (517, 64)), tensor("c", (517, 64))
        even, odd, angles = x[..., 0::2], x[..., 1::2], [draw(517, 64), draw(517, 64)]
        pairs = et.concatenate([(even * cos - odd * sin)[..., None], (even * sin + odd * cos)[..., None]], -1)
        turn = torch.complex(*map(lend, angles))
        return Case(pairs.reshape(32, 517, 128), "PyTorch", run, [draw(32, 517, 128), *angles])

    def repeated_keys():
        def repeated(name):
            return et.broadcast_to(tensor(name, (8, 4099, 128))[:, None], (8, 4, 4099, 128)).reshape(32, 4099, 128)

        def run(q, k, v):
            return torch.softmax(lend(q).view(8, 4, 128) @ lend(k).mT, -1) @ lend(v)

        term = et.softmax(tensor("a", (32, 1, 128)) @ repeated("b").transpose(0, 2, 1)) @ repeated("c")
        return Case(term, "PyTorch", run, [draw(32, 1, 128), draw(8, 4099, 128), draw(8, 4099, 128)], 2e-4)

    def dequantized_weights():
        def run(x, weights, scale):
            return torch._weight_int8pack_mm(lend(x).bfloat16(), lend(weights), lend(scale).bfloat16()).float()

        matrix = tensor("b", (4096, 4096), "i8").astype("f32") * tensor("c", (4096,))[:, None]
        arrays = [draw(1, 4096), generator.integers(-127, 128, (4096, 4096), "i1"), draw(4096)]
        return Case(tensor("a", (1, 4096)) @ matrix.T, "PyTorch, in bf16", run, arrays, 2e-2)

    x, rows = tensor("x", (1000, 1003)), [tensor(name, ("n", "k")) for name in "ab"]
    return {
        "sin": lambda: in_numpy(et.sin(x), np.sin, draw(1000, 1003)),
        "power": lambda: in_numpy(x**1.7, lambda x: x**1.7, abs(draw(1000, 1003))),
        "f64 tanh": lambda: in_numpy(et.tanh(tensor("x", x.shape, "f64")), np.tanh, draw(1000, 1003, dtype="f8")),
        "run-time rows of 3": lambda: in_numpy(rows[0] + rows[1], np.add, draw(300007, 3), draw(300007, 3)),
        "one run-time column": lambda: in_numpy(
            tensor("a", (1024, 1024)) @ tensor("b", (1024, "n")), np.matmul, draw(1024, 1024), draw(1024, 1)
        ),
        "reversed operands": reversed_operands,
        "channels-first convolution": channels_first,
        "interleaved rotation": interleaved_rotation,
        "repeated keys": repeated_keys,
        "dequantized weights": dequantized_weights,
    }


def measure(case, target):
    """Our seconds and the peer's. On one thread they are CPU time."""
    import numpy as np

    import eqsat_tensor as et

    kernel = et.compile(et.optimize(case.term, target).program, target)
    calls = {"ours": lambda: kernel(*case.arrays), "peer": lambda: case.run(*case.arrays)}
    got, wanted = (np.asarray(call()).ravel() for call in calls.values())
    np.testing.assert_allclose(got, wanted, rtol=0, atol=case.tolerance * abs(wanted).max())
    seconds = race(calls, ROUNDS, time.thread_time if target.threads == 1 else time.perf_counter)
    return seconds["ours"], seconds["peer"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, choices=(1, 2), default=1)
    parser.add_argument("--only", nargs="+", help="parts of the names of the programs to run")
    options = parser.parse_args()
    confine(options.threads)
    import torch

    import eqsat_tensor as et

    torch.set_num_threads(options.threads)
    target, speedups = et.target("cpu", threads=options.threads), []
    lines = ["| Program | Peer | Ours, µs | Peer's, µs | Speed-up |", "| --- | --- | ---: | ---: | ---: |"]
    for name, make in cases().items():
        if not options.only or any(part in name for part in options.only):
            ours, theirs = measure(case := make(), target)
            speedups.append(theirs / ours)
            lines.append(f"| {name} | {case.peer} | {ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | {theirs / ours:.2f}× |")
            print(lines[-1], flush=True)
    if not speedups:
        parser.error(f"no program's name holds {' or '.join(options.only)}")
    verdict = (
        f"The geometric mean is **{statistics.geometric_mean(speedups):.2f}×** and the worst {min(speedups):.2f}×."
    )
    print(verdict)
    if not options.only:
        text = "\n".join([f"{processor()}, {target.isa}. {verdict}\n", *lines])
        rewrite_part(PAGE, f"threads {options.threads}", text)


if __name__ == "__main__":
    main()
