"""Ways to run a program for a target on this machine. Each gives a function from a trial to the program's results."""

import os
from dataclasses import asdict

import numpy as np
from cpus import CPU, ISAS, runnable
from native import guarded

import eqsat_tensor as et
from fuzzing import emulation


def interpreted(case, program):
    return lambda trial: et.evaluate(program, *case.arguments(trial))


def native(case, program, target):
    """The inputs are read-only and touch a page that cannot be read, so a stray access ends the process."""
    kernel = et.compile(program, target)

    def run(trial):
        side = "start" if trial.style == "huge" else "end"
        return kernel(
            *(guarded(item, side) if isinstance(item, np.ndarray) else item for item in case.arguments(trial))
        )

    return run


def _with_registers_of(target):
    """This machine's instruction set, with another target's vector width and number of registers."""

    class StandIn(type(target)):
        vector_bytes, vector_registers = target.vector_bytes, target.vector_registers

    return StandIn(**asdict(runnable(target)))


def runner_for(case, program, target):
    """The name of the most faithful way to run the program here, and its function."""
    if target.kind == "generic":
        return "native", native(case, program, runnable(CPU))
    if target.kind == "gpu":
        # A program for Intel is made of block loads and dpas, and is not what Triton is given.
        if target.vendor == "intel" or "TRITON_INTERPRET" not in os.environ:
            return "interpreter", interpreted(case, program)
        function = et.compile(program, target)
        name = "triton" if os.environ["TRITON_INTERPRET"] == "1" else "gpu"
        return name, lambda trial: function(*case.arguments(trial))
    if target.isa in ISAS:
        return "native", native(case, program, target)
    if target.isa == "neon" and emulation.AVAILABLE:
        return "qemu", emulation.emulated(case, program, target)
    et.compile(program, target)
    return "stand-in", native(case, program, _with_registers_of(target))
