"""Checks the kernels of this folder against float64 and times them beside torch. Needs only Triton and torch.

    python run.py [NAME ...] [--no-peers] [--milliseconds 100] [-o timings.json]

Then, wherever eqsat-tensor is installed: `eqsat-tensor gpu pick FOLDER` or `eqsat-tensor gpu calibrate FOLDER`.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import hashlib
import importlib.util
import json
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

VERSION = 1
# The largest error allowed, as a share of the largest result, by the narrowest float that the problem uses.
TOLERANCES = {"bf16": 3e-2, "f16": 4e-3, "tf32": 4e-3, "f32": 1e-4, "f64": 1e-11}
ROUNDS = 3  # in which all rivals take turns, since a hot GPU slows down


def load(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def arguments_for(problem: dict[str, Any], device: Any) -> list[Any]:
    import torch

    generator, made = torch.Generator(device).manual_seed(0), []
    for each in problem["inputs"]:
        if "value" in each:
            made.append(each["value"])
            continue
        dtype = getattr(torch, each["dtype"])
        if dtype.is_floating_point:
            values = torch.rand(each["shape"], generator=generator, device=device) * 2 - 1
        else:
            high = max(1, min(2 if dtype == torch.bool else 8, each.get("below", 8)))  # indices fit their table
            values = torch.randint(int(high > 2), high, each["shape"], generator=generator, device=device)
        made.append(values.to(dtype))
    return made


def error_of(results: Any, expected: Any) -> float:
    import torch

    worst = 0.0
    for got, wanted in zip(*(each if isinstance(each, tuple) else (each,) for each in (results, expected))):
        got, wanted = got.double(), wanted.double()
        finite = wanted.isfinite()
        if got.shape != wanted.shape or not torch.equal(got.isfinite(), finite):
            return math.inf
        if finite.any():
            scale = torch.where(finite, wanted, 0).abs().max().clamp(min=1e-30)
            worst = max(worst, float(torch.where(finite, got - wanted, 0).abs().max() / scale))
    return worst


def captured(call: Callable[[], Any]) -> tuple[Callable[[], Any], Any]:
    """The call as a CUDA graph, which leaves Python out of its time, and what a replay of it gives."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()
    graph.replay()
    return graph.replay, results


def wall_seconds(call: Callable[[], Any], device: Any, count: int) -> float:
    import torch

    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start) / count


def kernel_of(folder: Path, problem: dict[str, Any], kernel: dict[str, Any]) -> Any:
    return getattr(load(folder / problem["folder"] / kernel["file"]), kernel["function"])


def peers_of(folder: Path, problem: dict[str, Any], device: Any) -> dict[str, Any]:
    """A problem's own peers, or else its plain torch form, as it is and compiled."""
    import torch

    torch.compiler.reset()
    if "peers" in problem:
        found: dict[str, Any] = load(folder / problem["folder"] / problem["peers"]).peers(device)
        return found
    plain = load(folder / problem["folder"] / "reference.py").make(device)

    def dense(*inputs: Any) -> Any:
        result = plain(*inputs)
        return tuple(each.contiguous() for each in result) if isinstance(result, tuple) else result.contiguous()

    if device.type == "cpu":
        return {"torch": dense}
    return {"torch": dense, "torch.compile": torch.compile(dense, mode="max-autotune-no-cudagraphs", dynamic=False)}


def precompile(folder: Path, problem: dict[str, Any], kernel: dict[str, Any]) -> None:
    """Fills Triton's cache, in a process beside others. A failure shows again when the kernel is measured."""
    import torch

    with contextlib.suppress(Exception):
        kernel_of(folder, problem, kernel)(*arguments_for(problem, torch.accelerator.current_accelerator()))


def measure(folder: Path, problem: dict[str, Any], device: Any, peers: bool, milliseconds: float) -> dict[str, Any]:
    """`seconds` is the median time on the device with L2 flushed, and `python_seconds` that of calls in a loop."""
    import torch
    from triton.testing import do_bench

    make, given = load(folder / problem["folder"] / "reference.py").make, arguments_for(problem, device)
    widened = (x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in given)
    expected, timed = make(device, wide=True)(*widened), list[tuple[dict[str, Any], Any, Any]]()

    def attempt(build: Callable[[], Any]) -> dict[str, Any]:
        try:
            call = functools.partial(build(), *given)
            error = error_of(call(), expected)
            row: dict[str, Any] = {"python_seconds": wall_seconds(call, device, 1 if device.type == "cpu" else 10)}
            replay, results = captured(call) if device.type == "cuda" else (call, expected)
            error = max(error, error_of(results, expected))
        except Exception as failure:  # one kernel that the device refuses should not cost the others their timings
            return {"right": False, "failure": f"{type(failure).__name__}: {failure}"[:500]}
        row |= {"error": error if math.isfinite(error) else None, "right": error <= TOLERANCES[problem["precision"]]}
        timed.append((row, replay, call))  # the call keeps alive the weights that the graph reads
        return row

    def seconds(row: dict[str, Any], replay: Callable[[], Any]) -> float:
        if device.type == "cpu":
            return float(row["python_seconds"])
        return float(do_bench(replay, warmup=milliseconds / 10, rep=milliseconds / ROUNDS, return_mode="median")) / 1e3

    kernels = [attempt(functools.partial(kernel_of, folder, problem, each)) for each in problem["kernels"]]
    rivals = peers_of(folder, problem, device) if peers else {}
    others = {name: attempt(functools.partial(rivals.get, name)) for name in rivals}
    rounds = [[seconds(row, replay) for row, replay, _ in timed] for _ in range(ROUNDS)]
    for (row, _, _), times in zip(timed, zip(*rounds)):
        row["seconds"] = statistics.median(times)
    return {"name": problem["name"], "kernels": kernels, "peers": others}


def fastest(rows: Any) -> float | None:
    return min((row["seconds"] for row in rows if row["right"]), default=None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    folder = Path(__file__).resolve().parent
    parser.add_argument("names", nargs="*", metavar="NAME", help="measure only these problems")
    parser.add_argument("-o", "--output", type=Path, default=folder / "timings.json")
    parser.add_argument("--no-peers", action="store_true", help="skip torch and torch.compile")
    parser.add_argument("--milliseconds", type=float, default=100, help="for timing each kernel (default 100)")
    options = parser.parse_args()
    manifest = json.loads((folder / "manifest.json").read_bytes())
    problems = [each for each in manifest["problems"] if not options.names or each["name"] in options.names]
    if unknown := set(options.names) - {each["name"] for each in problems}:
        parser.error(f"no problem is named {', '.join(sorted(unknown))}")
    try:
        import torch
        import triton
    except ImportError as error:
        sys.exit(f"error: {error.name} is not installed; pip install torch triton")
    interpreted = bool(triton.knobs.runtime.interpret)
    if not interpreted and not torch.accelerator.is_available():
        sys.exit("error: torch finds no GPU; TRITON_INTERPRET=1 checks small problems on the CPU, without real timings")
    device = torch.device("cpu") if interpreted else torch.accelerator.current_accelerator()
    torch.set_float32_matmul_precision("high" if manifest["tf32"] else "highest")
    report = {
        "version": VERSION,
        "manifest": hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest(),
        "device": "Triton's interpreter" if interpreted else torch.get_device_module(device).get_device_name(),
        "interpreted": interpreted,
        "versions": {"torch": str(torch.__version__), "triton": triton.__version__},
        "problems": (rows := list[dict[str, Any]]()),
    }
    if not interpreted:
        jobs = [(folder, problem, kernel) for problem in problems for kernel in problem["kernels"]]
        with ProcessPoolExecutor(min(len(jobs), os.cpu_count() or 1, 16), multiprocessing.get_context("spawn")) as pool:
            for job in jobs:
                pool.submit(precompile, *job)
    for problem in problems:
        with torch.no_grad():
            rows.append(row := measure(folder, problem, device, not options.no_peers, options.milliseconds))
        ours, theirs = fastest(row["kernels"]), fastest(row["peers"].values())
        right = f"{sum(each['right'] for each in row['kernels'])} of {len(row['kernels'])} right"
        times = [
            f"{name} {seconds * 1e6:.1f} us" for name, seconds in (("best", ours), ("faster peer", theirs)) if seconds
        ]
        print(f"{problem['name']}: {', '.join([right, *times])}", flush=True)
        draft = options.output.with_name(f".{options.output.name}.tmp")
        draft.write_text(json.dumps(report, indent=1) + "\n")
        draft.replace(options.output)
    return 0 if all(each["right"] for row in rows for each in row["kernels"]) else 1


if __name__ == "__main__":
    sys.exit(main())
