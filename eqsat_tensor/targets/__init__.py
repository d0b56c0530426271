"""Targets: the devices that programs are optimized for, as data."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from eqsat_tensor.errors import ArgumentError, TargetError
from eqsat_tensor.files import read_text
from eqsat_tensor.targets.host import host
from eqsat_tensor.targets.kinds import Calibration, CpuTarget, GenericTarget, GpuTarget, MatrixUnit, Target
from eqsat_tensor.targets.toml import override, parse_target, to_toml

__all__ = [
    "NAMES",
    "Calibration",
    "CpuTarget",
    "GenericTarget",
    "GpuTarget",
    "MatrixUnit",
    "Target",
    "target",
    "to_toml",
]

NAMES = ("generic", "cpu", "a100", "h100", "h200", "mi300x", "pvc", "b580")


def target(spec: str | os.PathLike[str] | Target = "cpu", **overrides: object) -> Target:
    """The target with this name or in this TOML file, with some of its keys replaced.

    >>> target("cpu", threads=1).threads
    1
    >>> target("h100", tf32=True).native_shape("f32")
    (16, 8, 8)
    """
    found = _find(spec)
    return override(found, overrides) if overrides else found


def _find(spec: object) -> Target:
    if isinstance(spec, Target):
        return spec
    if not isinstance(spec, str | os.PathLike):
        raise ArgumentError(f"a target is a name, a path or et.target(...), but got {spec!r}")
    if isinstance(spec, str) and spec.lower() in NAMES:
        name = spec.lower()
        return GenericTarget() if name == "generic" else host() if name == "cpu" else _shipped(name)
    path = Path(spec)
    if isinstance(spec, str) and path.suffix.lower() != ".toml" and path.name == spec and not os.path.isfile(spec):
        raise TargetError(f"unknown target {spec!r}", hint=f"use one of {', '.join(NAMES)}, or the path of a TOML file")
    return parse_target(read_text(path), str(path), path.stem)


@functools.cache
def _shipped(name: str) -> Target:
    path = Path(__file__).with_name(f"{name}.toml")
    return parse_target(read_text(path), str(path), name)
