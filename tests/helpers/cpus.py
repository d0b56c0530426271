"""Processors with every field spelled out, so that no search in the tests depends on the machine that runs it."""

from dataclasses import replace

import pytest

from eqsat_tensor.runtime import machine
from eqsat_tensor.targets import CpuTarget, to_toml
from eqsat_tensor.targets.host import host

KB, MB = 1 << 10, 1 << 20
CPU = CpuTarget(isa="avx2", threads=1, clock_ghz=3.0, l1_bytes=32 * KB, l2_bytes=512 * KB, l3_bytes=32 * MB)
CPUS = {
    "avx2": CPU,
    "avx512": replace(CPU, isa="avx512", l1_bytes=48 * KB, l2_bytes=MB, l2_bytes_per_cycle=48.0),
    "neon": replace(CPU, isa="neon", l1_bytes=64 * KB, l2_bytes=MB),
}
# Every instruction set that this machine can run, the widest first.
ISAS = [isa for isa in ("avx512", "avx2", "neon", "sse") if machine.obstacle(isa, machine.triple_for(isa)) is None]

on_each_cpu = pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)


def runnable(cpu):
    """What to compile for: `cpu`, with only the instructions that this machine can run."""
    extensions = tuple(name for name in cpu.extensions if name in host().extensions)
    return replace(cpu, isa=cpu.isa if cpu.isa in ISAS else ISAS[0], extensions=extensions)


def target_file(folder, cpu=CPU):
    """For the command's `--target`."""
    (folder / "cpu.toml").write_text(to_toml(cpu))
    return str(folder / "cpu.toml")
