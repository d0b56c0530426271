"""Fitting a target's constants to measured times."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eqsat_tensor.cost.gpu import price
from eqsat_tensor.cost.gpu_kernel import GpuKernel
from eqsat_tensor.targets import Calibration, GpuTarget

# What each constant can physically be.
BOUNDS = {
    "launch_us": (0.5, 50.0),
    "dispatch_us": (0.5, 100.0),
    "matrix_efficiency": (0.2, 1.0),
    "vector_efficiency": (0.2, 1.0),
    "dram_efficiency": (0.3, 1.0),
    "l2_bytes_per_cycle": (8.0, 128.0),
    "unit_bytes_per_cycle": (40.0, 80.0),
    "l2_kept": (0.1, 1.0),
    "latency_cycles": (450.0, 2000.0),
    "step_cycles": (10.0, 500.0),
    "block_cycles": (100.0, 5000.0),
    "overlap": (1.5, 16.0),
    "chain_exposed": (0.01, 2.0),
    "chain_cycles": (100.0, 20000.0),
}


@dataclass(frozen=True)
class Measurement:
    """The time of a sequence of launches. If it is not known what ran, the fastest of several is assumed."""

    candidates: tuple[tuple[GpuKernel, ...], ...]
    seconds: float

    def predict(self, target: GpuTarget) -> float:
        return min(_total(launches, target) for launches in self.candidates)


def _total(launches: Sequence[GpuKernel], target: GpuTarget) -> float:
    return sum(price(kernel, target).seconds for kernel in launches)


def mean_error(measurements: Sequence[Measurement], target: GpuTarget) -> float:
    return sum(abs(each.predict(target) / each.seconds - 1) for each in measurements) / len(measurements)


def fit(
    target: GpuTarget,
    measurements: Sequence[Measurement],
    names: Sequence[str] = tuple(BOUNDS),
    rounds: int = 8,
    caution: float = 0.3,
) -> GpuTarget:
    """The target with the named constants fitted, by damped Gauss-Newton steps on the logarithms.

    Errors are weighted so as to minimize their absolute values. `caution` ties each constant to its starting value,
    so that those which the measurements say nothing about stay where they were.
    """
    start = np.log([asdict(target.calibration)[name] for name in names])
    low, high = np.log([BOUNDS[name] for name in names]).T
    measurements = [each for each in measurements if math.isfinite(each.predict(target))]
    logs = np.log([each.seconds for each in measurements])

    def at(point: NDArray[np.float64]) -> GpuTarget:
        values = {name: float(f"{math.exp(value):.4g}") for name, value in zip(names, point)}
        return replace(target, calibration=Calibration(**asdict(target.calibration) | values))

    def errors(point: NDArray[np.float64], chosen: list[tuple[GpuKernel, ...]]) -> NDArray[np.float64]:
        trial = at(point)
        return np.asarray(np.log([_total(launches, trial) for launches in chosen]) - logs)

    def loss(point: NDArray[np.float64], error: NDArray[np.float64]) -> float:
        return float(np.abs(error).sum() + caution * np.square(point - start).sum())

    point = np.clip(start, low, high)
    for _ in range(rounds if measurements else 0):
        current = at(point)
        chosen = [min(each.candidates, key=lambda launches: _total(launches, current)) for each in measurements]
        error = errors(point, chosen)
        slopes = np.stack([(errors(point + 0.02 * axis, chosen) - error) / 0.02 for axis in np.eye(len(names))], 1)
        weighted = slopes.T / np.maximum(np.abs(error), 0.03)
        gradient = weighted @ error + 2 * caution * (point - start)
        free = ~(((point <= low) & (gradient > 0)) | ((point >= high) & (gradient < 0)))
        curvature = (weighted @ slopes + 2 * caution * np.eye(len(names)))[np.ix_(free, free)]
        move = np.zeros(len(names))
        move[free] = -np.linalg.solve(curvature, gradient[free])
        trials = [np.clip(point + length * np.clip(move, -1, 1), low, high) for length in (0, 0.25, 1, 2)]
        point = min(trials, key=lambda trial: loss(trial, errors(trial, chosen)))
    return at(point)
