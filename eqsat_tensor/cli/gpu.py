"""`eqsat-tensor gpu export`, `pick` and `calibrate`."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from pathlib import Path

from eqsat_tensor import files, terminal
from eqsat_tensor.errors import Error, Location


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not value.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"expected a name and a number, such as m=197, but got {text!r}")
    return name, int(value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    export = actions.add_parser("export", help="write each function's top kernels, and a runner that times them")
    export.add_argument("inputs", nargs="+", metavar="IN", help="MLIR text or ONNX models")
    export.add_argument("--target", required=True, help="a GPU's name or a TOML file")
    export.add_argument("-o", "--output", required=True, metavar="FOLDER")
    export.add_argument("--top", type=int, default=5, metavar="K", help="kernels for each function (default 5)")
    export.add_argument("--size", type=_size, action="append", default=[], metavar="NAME=N", help="a size to time at")
    pick = actions.add_parser("pick", help="show the fastest kernel of each problem, as measured")
    pick.add_argument("-o", "--output", metavar="FOLDER", help="copy those kernels here, as Triton and as MLIR")
    pick.add_argument("--json", action="store_true")
    calibrate = actions.add_parser("calibrate", help="fit the target's constants to the timings, and write its file")
    calibrate.add_argument("-o", "--output", metavar="TARGET.toml", help="instead of standard output")
    for action in (pick, calibrate):
        action.add_argument("folder", metavar="FOLDER", help="an export")
        action.add_argument("--timings", metavar="FILE", help="what run.py wrote (default FOLDER/timings.json)")


def run(arguments: argparse.Namespace) -> int:
    return {"export": _export, "pick": _pick, "calibrate": _calibrate}[arguments.action](arguments)


def _export(arguments: argparse.Namespace) -> int:
    from eqsat_tensor.frontends.documents import read_document
    from eqsat_tensor.search.gpu_export import export_kernels

    problems = {}
    for path in arguments.inputs:
        for function in read_document(files.read_bytes(path), path).functions:
            name = function.key if len(arguments.inputs) == 1 else f"{Path(path).stem}.{function.key}"
            if name in problems:
                raise Error(f"two problems would be named {name}", function.at, "rename one of the files")
            if function.program is None:
                terminal.warn(f"{function.at}: @{function.name} is left out: {function.reason}")
            else:
                problems[name] = function.program
    with terminal.progress() as show:
        folder = export_kernels(problems, arguments.target, arguments.output, arguments.top, dict(arguments.size), show)
    print(f"Exported to {folder}. On a GPU, run: python {folder / 'run.py'}", file=sys.stderr)
    return 0


def _pick(arguments: argparse.Namespace) -> int:
    from eqsat_tensor.search.gpu_export import read_timings

    timings, rows = read_timings(arguments.folder, arguments.timings), []
    lines = [["problem", "best", "measured", "predicted", "first choice", "against the faster peer"]]
    for problem in timings.problems:
        best, first = problem.best, problem.kernels[0].seconds
        row = {"name": problem.name, "kernel": best and str(best.path), "seconds": best and best.seconds}
        rows.append(row | {"first_choice_seconds": first, "peers": problem.peers, "speedup": problem.speedup})
        times = [
            f"{each * 1e6:.1f} us" if each else "-" for each in (best and best.seconds, best and best.predicted, first)
        ]
        speedup = f"{problem.speedup:.2f}x" if problem.speedup else "-"
        lines.append([problem.name, best.path.name if best else "none was right", *times, speedup])
        if best and arguments.output:
            _copy(best.path, Path(arguments.output))
    speedups = [problem.speedup for problem in timings.problems if problem.speedup]
    mean = statistics.geometric_mean(speedups) if speedups else None
    if arguments.json:
        print(json.dumps({"version": 1, "device": timings.device, "problems": rows, "geometric_mean": mean}, indent=2))
    else:
        widths = [max(map(len, column)) for column in zip(*lines)]
        print("\n".join("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip() for line in lines))
        print(f"on {timings.device}" + (f", a geometric mean of {mean:.2f}x" if mean else ""))
    return 0 if all(problem.best for problem in timings.problems) else 1


def _copy(kernel: Path, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder: {error.strerror}", Location(str(folder))) from None
    for suffix in (".py", ".mlir"):
        files.replace_file(folder / f"{kernel.parent.name}{suffix}", files.read_bytes(kernel.with_suffix(suffix)))
    for weights in kernel.parent.glob("*.safetensors"):
        files.replace_file(folder / weights.name, files.read_bytes(weights))


def _calibrate(arguments: argparse.Namespace) -> int:
    from eqsat_tensor.search.gpu_export import read_timings
    from eqsat_tensor.targets import to_toml

    fitted, before, after = read_timings(arguments.folder, arguments.timings).calibrated()
    if arguments.output:
        files.replace_file(arguments.output, to_toml(fitted))
    else:
        print(to_toml(fitted), end="")
    print(f"mean error on these timings: {before:.1%} before, {after:.1%} after", file=sys.stderr)
    return 0
