"""The `options` of `torch.compile`, checked."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from eqsat_tensor import targets
from eqsat_tensor.errors import ArgumentError, TargetError
from eqsat_tensor.programs.rule import REALS, precision_of
from eqsat_tensor.targets import CpuTarget, GpuTarget, Target

_HOPPER = 9  # the first compute capability that is priced as an H100


@dataclass(frozen=True)
class BackendSettings:
    target: Target
    over: str = REALS
    fallback: bool = True
    time_limit: float | None = None


def _shipped_gpu(device: torch.device) -> str:
    """The target that the device is named after, or else the nearest one of its maker."""
    name = torch.get_device_module(device).get_device_name(device).lower()
    if named := [each for each in targets.NAMES if each in name and targets.target(each).kind == "gpu"]:
        return named[0]
    if device.type == "xpu":
        return "pvc" if "max" in name else "b580"
    if torch.version.hip:
        return "mi300x"
    return "h100" if torch.cuda.get_device_capability(device)[0] >= _HOPPER else "a100"


def _target(given: Any, device: torch.device) -> Target:
    is_on_gpu = device.type in ("cuda", "xpu")
    if given is None and is_on_gpu:
        return targets.target(_shipped_gpu(device))
    target = targets.target("cpu" if given is None else given)
    if isinstance(target, GpuTarget):
        from eqsat_tensor.codegen.triton.loading import require_gpu

        require_gpu()
    elif is_on_gpu:
        raise TargetError(f"the target is {target.name}, but the tensors are on {device}", hint="leave out `target`")
    if given in (None, "cpu") and isinstance(target, CpuTarget):
        return targets.target(target, threads=min(target.threads, torch.get_num_threads()))
    return target


def settings_of(options: Mapping[str, Any] | None, device: torch.device) -> BackendSettings:
    given, names = dict(options or {}), [field.name for field in dataclasses.fields(BackendSettings)]
    if unknown := [name for name in given if name not in names]:
        raise ArgumentError(f"the eqsat back end has no option {unknown[0]!r}", hint=f"it has {', '.join(names)}")
    settings = BackendSettings(_target(given.pop("target", None), device), **given)
    if not isinstance(settings.fallback, bool):
        raise ArgumentError(f"fallback must be True or False, but got {settings.fallback!r}")
    if settings.time_limit is not None and not (
        isinstance(settings.time_limit, int | float) and settings.time_limit >= 0
    ):
        raise ArgumentError(f"time_limit must be a number of seconds, 0 or more, but got {settings.time_limit!r}")
    return dataclasses.replace(settings, over=precision_of(settings.over or REALS))
