"""List the targets, or print one as a TOML file to start your own from."""

from __future__ import annotations

import argparse
import json

from eqsat_tensor.errors import TargetError
from eqsat_tensor.targets import NAMES, CpuTarget, GenericTarget, GpuTarget, Target, target, to_toml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", help="a name or a TOML file to check and print in full")
    parser.add_argument("--json", action="store_true", help="list as JSON")


def run(arguments: argparse.Namespace) -> int:
    chosen = [target(name) for name in (NAMES if arguments.target is None else [arguments.target])]
    rows = [_row(each) for each in chosen]
    if arguments.json:
        print(json.dumps({"version": 1, "targets": rows}, indent=2))
    elif arguments.target is None:
        lines = [("target", "device", "model held against measurements")]
        lines += [(row["name"], row["description"], row["measured"] or "no") for row in rows]
        first, second = (max(len(line[column]) for line in lines) for column in (0, 1))
        for name, description, measured in lines:
            print(f"{name:{first}}  {description:{second}}  {measured}")
    elif isinstance(chosen[0], GenericTarget):
        raise TargetError("`generic` describes no device, so it has no file", hint="try `cpu` or `h100`")
    else:
        print(to_toml(chosen[0]), end="")
    return 0


def _row(device: Target) -> dict[str, str]:
    description, measured = "none: only simplifies", ""
    if isinstance(device, GpuTarget):
        description, measured = device.description, device.measured and f"yes: {device.measured}"
    elif isinstance(device, CpuTarget):
        description = f"{device.isa}, {device.threads} threads at {device.clock_ghz} GHz"
        measured = "yes: our own kernels, on x86"
    return {"name": device.name, "kind": device.kind, "description": description, "measured": measured}
