"""Times programs on this CPU."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat_tensor.compiling import compile
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir.types import FLOAT_BITS, numpy_dtype
from eqsat_tensor.ops.addressing import index_limits
from eqsat_tensor.programs.program import Program, symbol_of
from eqsat_tensor.targets import Target

_TURNS = 5
_TURN_SECONDS = 0.004
_HOPELESS = 3.0


def example_arguments(program: Program) -> list[Any]:
    """Arguments at the sizes that the cost model prices. Integers are 1, which is safe as a divisor, or 0 as
    the indices of a single row.
    """
    frame, generator = Frame(), np.random.default_rng(0)
    limits = index_limits(program.roots, frame.typical)
    arguments: list[Any] = []
    for argument in program.inputs:
        shape = tuple(map(frame.typical, argument.shape))
        if symbol_of(argument) is not None:
            arguments.append(frame.typical(argument.attrs.value))
        else:
            integers = np.full(shape, limits.get(argument, 2) > 1)
            values = generator.random(shape, np.float32) - 0.5 if argument.dtype in FLOAT_BITS else integers
            arguments.append(np.asarray(values).astype(numpy_dtype(argument.dtype)))
    return arguments


def time_programs(programs: Sequence[Program], target: Target) -> list[float]:
    """Each program's best time in seconds. They take turns, so that a noisy machine slows them alike."""
    arguments = example_arguments(programs[0])
    kernels = [compile(program, target) for program in programs]
    best = [float("inf")] * len(kernels)
    for turn in range(_TURNS):
        for number, kernel in enumerate(kernels):
            if turn > 1 and best[number] > _HOPELESS * min(best):
                continue
            stop, calls = time.perf_counter() + _TURN_SECONDS, 0
            while (start := time.perf_counter()) < stop or (calls < 2 and best[number] < 0.05):
                kernel(*arguments)
                best[number], calls = min(best[number], time.perf_counter() - start), calls + 1
    return best
