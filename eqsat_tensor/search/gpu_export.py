"""A folder of candidate kernels to time on a GPU, and what can be learnt from the timings that come back."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from eqsat_tensor import files, targets
from eqsat_tensor.codegen.triton import runner
from eqsat_tensor.codegen.triton.module import write_module
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.codegen.triton.reference import write_reference
from eqsat_tensor.codegen.triton.scalars import torch_type
from eqsat_tensor.codegen.triton.text import Names
from eqsat_tensor.codegen.triton.weights import Beside
from eqsat_tensor.compiling import runnable
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.gpu_fit import Measurement, fit, mean_error
from eqsat_tensor.cost.gpu_kernel import ElementWork, GpuKernel, Product, TileAccess
from eqsat_tensor.errors import ArgumentError, Error, Location, ParseError, TargetError, UnsupportedError
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.mlir import to_mlir
from eqsat_tensor.ops.addressing import index_limits
from eqsat_tensor.programs.program import Program, size_bindings, symbol_of
from eqsat_tensor.targets import GpuTarget
from eqsat_tensor.targets.toml import parse_target

FilePath = str | os.PathLike[str]
_LEAST_MEASUREMENTS = 8


def export_kernels(
    problems: Mapping[str, Any],
    target: Any,
    folder: FilePath,
    top: int = 5,
    sizes: Mapping[str, int] | None = None,
    progress: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Path:
    """Writes each problem's `top` cheapest programs as Triton files, and `run.py`, which checks and times them.

    `sizes` gives the values at which to time symbolic sizes; `options` are those of `optimize`.
    """
    from eqsat_tensor.search.api import optimize

    export = Export(target, folder)
    if not problems or not isinstance(top, int) or top < 1:
        raise ArgumentError("there must be at least one problem, and `top` must be 1 or more")
    for name, subject in problems.items():
        progress(f"optimizing {name}")
        program = runnable(subject)
        found = (each.program for each in optimize(program, export.gpu, **options)._outcome.top(top))
        export.add(name, program, found, sizes)
    return export.write()


class Peers(NamedTuple):
    """A file whose `peers(device)` gives a problem's rivals by name. `WEIGHTS(device)` gives it these constants."""

    source: str
    constants: Sequence[Term] = ()


class Export:
    """A folder in the making. Nothing is written until all its problems are known to be fit for it."""

    def __init__(self, target: Any, folder: FilePath) -> None:
        gpu, root = targets.target(target), Path(folder)
        if not isinstance(gpu, GpuTarget):
            raise TargetError(f"kernels are exported for a GPU, but the target is {gpu.name}")
        if root.exists() and not (root / "manifest.json").is_file() and (not root.is_dir() or any(root.iterdir())):
            raise Error("this is neither an empty folder nor an earlier export", Location(str(root)))
        self.gpu, self.root, self._names = gpu, root, Names()
        self._texts: dict[str, str] = {}
        self._weights: list[Beside] = []
        self._entries: list[dict[str, Any]] = []

    def add(
        self,
        name: str,
        program: Program,
        candidates: Iterable[Program],
        sizes: Mapping[str, int] | None = None,
        peers: Peers | None = None,
    ) -> None:
        place = self._names.fresh(name.lower())
        self._weights.append(weights := Beside(self.root / place / place))
        try:
            frame = _frame(program, sizes or {})
            self._texts[f"{place}/reference.py"] = write_reference(program, dict(frame.sizes), weights)
        except (ArgumentError, UnsupportedError) as error:
            raise type(error)(f"in {name}: {error.message}", hint=error.hint) from None
        entry = {"name": name, "folder": place, "precision": _precision(program, self.gpu)}
        if peers is not None:
            entry["peers"] = "peers.py"
            self._texts[f"{place}/peers.py"] = "\n\n\n".join([peers.source, *weights.parts(peers.constants)]) + "\n"
        kernels = []
        for rank, candidate in enumerate(candidates, 1):
            self._texts[f"{place}/kernel{rank}.py"], [function] = write_module([candidate], self.gpu, weights)
            self._texts[f"{place}/kernel{rank}.mlir"] = to_mlir(candidate)
            launches = GpuModel(self.gpu).launches(candidate.root, frame.enter(candidate.root))
            kernels.append(
                {
                    "file": f"kernel{rank}.py",
                    "function": function,
                    "predicted": sum(launch.seconds for launch in launches),
                    "launches": [asdict(launch.kernel) | {"times": launch.times} for launch in launches],
                }
            )
        self._entries.append(entry | {"inputs": _inputs(program, frame), "kernels": kernels})

    def write(self) -> Path:
        gpu, root = self.gpu, self.root
        manifest = {
            "version": runner.VERSION,
            "target": targets.to_toml(gpu),
            "tf32": gpu.tf32,
            "problems": self._entries,
        }
        last = {"run.py": files.read_text(runner.__file__), "manifest.json": json.dumps(manifest, indent=1) + "\n"}
        for relative, text in (self._texts | last).items():
            try:
                (root / relative).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise Error(f"cannot make the folder: {error.strerror}", Location(str(root))) from None
            files.replace_file(root / relative, text)
        for weights in self._weights:
            weights.write()
        return root


def _frame(program: Program, sizes: Mapping[str, int]) -> Frame:
    frame = Frame()
    for atom in size_bindings(program.inputs):
        if atom.key not in sizes:
            raise ArgumentError(f"the size {atom} needs a value to be timed at", hint=f"give --size {atom}=N")
        value = frame.sizes[atom] = sizes[atom.key]
        if not atom.low <= value <= atom.high or value % atom.divisor:
            raise ArgumentError(f"{atom} = {value} breaks what is declared of {atom}")
    return frame


def _inputs(program: Program, frame: Frame) -> list[dict[str, Any]]:
    limits = index_limits(program.roots, frame.typical)
    return [
        {"dtype": torch_type(each.dtype).removeprefix("torch."), "shape": list(map(frame.typical, each.shape))}
        | ({"below": limits[each]} if each in limits else {})
        if symbol_of(each) is None
        else {"value": frame.typical(each.attrs.value)}
        for each in program.inputs
    ]


def _precision(program: Program, gpu: GpuTarget) -> str:
    used = {term.dtype for term in walk(program.roots)}
    used |= {"tf32"} if gpu.tf32 and "f32" in used else set()
    return next((dtype for dtype in runner.TOLERANCES if dtype in used), "f64")


@dataclass(frozen=True)
class Timed:
    """One exported kernel. `seconds` is None if it failed or gave wrong results."""

    path: Path
    predicted: float
    seconds: float | None
    launches: tuple[GpuKernel, ...] | None


@dataclass(frozen=True)
class Problem:
    name: str
    kernels: tuple[Timed, ...]
    peers: dict[str, float]

    @property
    def best(self) -> Timed | None:
        """The fastest kernel that was right."""
        return min((each for each in self.kernels if each.seconds), key=lambda each: each.seconds or 0, default=None)

    @property
    def speedup(self) -> float | None:
        """Of the best kernel over the faster peer."""
        best = self.best
        return min(self.peers.values()) / best.seconds if best and best.seconds and self.peers else None


@dataclass(frozen=True)
class Timings:
    target: GpuTarget
    device: str
    problems: tuple[Problem, ...]

    def calibrated(self) -> tuple[GpuTarget, float, float]:
        """The target fitted to these timings, and the model's mean error on them before and after."""
        kernels = [each for problem in self.problems for each in problem.kernels]
        measurements = [
            Measurement((each.launches,), each.seconds) for each in kernels if each.seconds and each.launches
        ]
        if len(measurements) < _LEAST_MEASUREMENTS:
            hint = "export more problems, or more kernels of each"
            raise Error(
                f"calibrating needs {_LEAST_MEASUREMENTS} timed kernels, but there are {len(measurements)}", hint=hint
            )
        fitted = replace(
            fit(self.target, measurements), measured=f"{len(measurements)} of our kernels on {self.device}"
        )
        return fitted, mean_error(measurements, self.target), mean_error(measurements, fitted)


def read_timings(folder: FilePath, timings: FilePath | None = None) -> Timings:
    """What `run.py` wrote for an exported folder, by default to timings.json in it."""
    root = Path(folder)
    path, manifest = Path(timings or root / "timings.json"), _json(root / "manifest.json")
    if not path.exists():
        raise Error("there are no timings", Location(str(path)), f"run `python {root / 'run.py'}` on a GPU first")
    report = _json(path)
    if report.get("manifest") != hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest():
        raise ParseError(f"these timings are not of the kernels now in {root}", Location(str(path)), "run run.py again")
    if report.get("interpreted"):
        raise Error("these are the times of Triton's interpreter, not of a GPU", Location(str(path)))
    try:
        gpu, exported = parse_target(manifest["target"], str(root / "manifest.json"), ""), manifest["problems"]
        entries = {entry["name"]: entry for entry in exported}
        problems = tuple(_problem(root, entries[row["name"]], row) for row in report["problems"])
        assert isinstance(gpu, GpuTarget)
        return Timings(gpu, str(report["device"]), problems)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ParseError(f"the timings are malformed: {problem}", Location(str(path))) from None


def _json(path: Path) -> dict[str, Any]:
    text = files.read_text(path)
    try:
        found = json.loads(text)
    except json.JSONDecodeError as error:
        at = Location(str(path), error.lineno, error.colno, text.split("\n")[error.lineno - 1])
        raise ParseError(f"this is not JSON: {error.msg}", at) from None
    if not isinstance(found, dict) or found.get("version") != runner.VERSION:
        raise ParseError(f'expected an object with "version": {runner.VERSION}', Location(str(path)))
    return found


def _seconds(row: dict[str, Any]) -> float | None:
    if row["right"] and not 0 < row["seconds"] < math.inf:
        raise ValueError(f"a time must be positive, but is {row['seconds']}")
    return float(row["seconds"]) if row["right"] else None


def _problem(root: Path, entry: dict[str, Any], row: dict[str, Any]) -> Problem:
    kernels = []
    for exported, timed in zip(entry["kernels"], row["kernels"], strict=True):
        once = all(launch["times"] == 1 for launch in exported["launches"])
        launches = tuple(map(_kernel, exported["launches"])) if once else None
        path = root / Path(entry["folder"]).name / Path(exported["file"]).name
        kernels.append(Timed(path, exported["predicted"], _seconds(timed), launches))
    peers = {name: seconds for name, each in row["peers"].items() if (seconds := _seconds(each))}
    return Problem(entry["name"], tuple(kernels), peers)


def _kernel(fields: dict[str, Any]) -> GpuKernel:
    nested: dict[str, Any] = {
        "accesses": tuple(TileAccess(**each) for each in fields["accesses"]),
        **{name: Product(**fields[name]) if fields.get(name) else None for name in ("product", "chained")},
        "reduction": fields["reduction"] and tuple(fields["reduction"]),
        "step_work": ElementWork(**fields["step_work"]),
        "block_work": ElementWork(**fields["block_work"]),
    }
    return GpuKernel(**{name: value for name, value in fields.items() if name != "times"} | nested)
