"""Checks the kernels of this folder against float64 and times them beside torch. Needs only Triton and torch.

    python run.py [NAME ...] [--no-peers] [-o timings.json]

Then, wherever eqsat-tensor is installed: `eqsat-tensor gpu pick FOLDER` or `eqsat-tensor gpu calibrate FOLDER`.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

VERSION = 1
# The largest error allowed, as a share of the largest result, by the narrowest float that the problem uses.
TOLERANCES = {"bf16": 3e-2, "f16": 4e-3, "tf32": 4e-3, "f32": 1e-4, "f64": 1e-11}


def load(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def arguments_for(problem: dict[str, Any], device: Any) -> list[Any]:
    import torch

    generator, made = torch.Generator().manual_seed(0), []
    for each in problem["inputs"]:
        if "value" in each:
            made.append(each["value"])
            continue
        dtype = getattr(torch, each["dtype"])
        if dtype.is_floating_point:
            values = torch.rand(each["shape"], generator=generator) * 2 - 1
        else:
            high = max(1, min(2 if dtype == torch.bool else 8, each.get("below", 8)))  # indices fit their table
            values = torch.randint(int(high > 2), high, each["shape"], generator=generator)
        made.append(values.to(device, dtype))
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


def seconds_of(call: Callable[[], Any], interpreted: bool) -> float:
    """The median time on the device, with L2 flushed before each call."""
    if interpreted:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start
    from triton.testing import do_bench

    return float(do_bench(call, warmup=50, rep=200, return_mode="median")) / 1e3


def measure(folder: Path, problem: dict[str, Any], device: Any, interpreted: bool, peers: bool) -> dict[str, Any]:
    import torch

    make, given = load(folder / problem["folder"] / "reference.py").make, arguments_for(problem, device)
    expected = make(device, wide=True)(
        *(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in given)
    )

    def attempt(build: Callable[[], Any]) -> dict[str, Any]:
        try:
            function = build()
            error = error_of(function(*given), expected)
            row = {"error": error if math.isfinite(error) else None, "right": error <= TOLERANCES[problem["precision"]]}
            return row | {"seconds": seconds_of(lambda: function(*given), interpreted)}
        except Exception as failure:  # one kernel that the device refuses should not cost the others their timings
            return {"right": False, "failure": f"{type(failure).__name__}: {failure}"[:500]}

    def kernel(each: dict[str, Any]) -> dict[str, Any]:
        return attempt(lambda: getattr(load(folder / problem["folder"] / each["file"]), each["function"]))

    def dense(*inputs: Any) -> Any:
        result = plain(*inputs)
        return tuple(each.contiguous() for each in result) if isinstance(result, tuple) else result.contiguous()

    plain, others = make(device), {}
    if peers:
        others["torch"] = attempt(lambda: dense)
    if peers and not interpreted:
        torch.compiler.reset()
        others["torch.compile"] = attempt(
            lambda: torch.compile(dense, mode="max-autotune-no-cudagraphs", dynamic=False)
        )
    return {"name": problem["name"], "kernels": [kernel(each) for each in problem["kernels"]], "peers": others}


def fastest(rows: Any) -> float | None:
    return min((row["seconds"] for row in rows if row["right"]), default=None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    folder = Path(__file__).resolve().parent
    parser.add_argument("names", nargs="*", metavar="NAME", help="measure only these problems")
    parser.add_argument("-o", "--output", type=Path, default=folder / "timings.json")
    parser.add_argument("--no-peers", action="store_true", help="skip torch and torch.compile")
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
    for problem in problems:
        rows.append(row := measure(folder, problem, device, interpreted, not options.no_peers))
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
