"""Reading this machine's processor."""

from __future__ import annotations

import contextlib
import functools
import platform
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from eqsat_tensor.targets.cores import usable_cores
from eqsat_tensor.targets.dots import EXTENSIONS
from eqsat_tensor.targets.kinds import CpuTarget

_CORE = Path("/sys/devices/system/cpu/cpu0")


def host() -> CpuTarget:
    """This machine, with as many threads as this process may use now."""
    return replace(_processor(), threads=usable_cores())


@functools.cache
def _processor() -> CpuTarget:
    facts = _sysctl() if sys.platform == "darwin" else _cpuinfo()
    isa, usual = _isa(facts), CpuTarget()
    caches = _caches(facts)
    is_xeon = "Xeon" in facts.get("model name", "")  # whose L3 lies across a mesh
    return CpuTarget(
        isa=isa,
        clock_ghz=_clock_ghz(facts) or usual.clock_ghz,
        fma_units=4 if isa == "neon" and sys.platform == "darwin" else 1 if isa == "sse" else 2,
        l1_bytes=caches.get(1, usual.l1_bytes),
        l2_bytes=caches.get(2, usual.l2_bytes),
        l3_bytes=caches.get(3, caches.get(2, usual.l3_bytes)),
        l2_bytes_per_cycle=48.0 if isa == "avx512" else usual.l2_bytes_per_cycle,
        l3_bytes_per_cycle=8.0 if is_xeon else usual.l3_bytes_per_cycle,
        extensions=_extensions(facts),
        slow_masks=facts.get("cpu family") == "23" and "clwb" not in facts.get("flags", "").split(),  # Zen 1 and Zen+
    )


def _text(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(1 << 14).strip()
    except OSError:
        return ""


def _pairs(text: str) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}


def _cpuinfo() -> dict[str, str]:
    return _pairs(_text(Path("/proc/cpuinfo")).split("\n\n")[0])


def _sysctl() -> dict[str, str]:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return _pairs(subprocess.run(["/usr/sbin/sysctl", "hw"], capture_output=True, text=True, timeout=5).stdout)
    return {}


def _isa(facts: dict[str, str]) -> str:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "neon"
    flags = set(facts.get("flags", "").split())
    if not flags:
        from llvmlite import binding

        with contextlib.suppress(RuntimeError):
            flags = {name for name, present in binding.get_host_cpu_features().items() if present}
    if {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= flags:
        return "avx512"
    return "avx2" if {"avx2", "fma"} <= flags else "sse"


def _extensions(facts: dict[str, str]) -> tuple[str, ...]:
    listed = {*facts.get("flags", facts.get("Features", "")).split(), *(key for key in facts if facts[key] == "1")}
    return tuple(name for name, spellings in EXTENSIONS.items() if not listed.isdisjoint(spellings))


def _clock_ghz(facts: dict[str, str]) -> float | None:
    """A figure that stays the same from run to run, since costs and cache keys depend on it.

    "cpu MHz" follows the load, so it is not used; on x86 BogoMIPS is twice the base clock.
    """
    readings = [
        (_text(_CORE / "cpufreq/cpuinfo_max_freq"), 1e6),
        (facts.get("hw.cpufrequency_max", ""), 1e9),
        (facts.get("bogomips", ""), 2e3),
    ]
    for text, scale in readings:
        with contextlib.suppress(ValueError):
            if 0.5 < (ghz := round(float(text) / scale, 1)) < 10:
                return ghz
    return None


def _caches(facts: dict[str, str]) -> dict[int, int]:
    sizes = {}
    for level, name in enumerate(("l1dcachesize", "l2cachesize", "l3cachesize"), 1):
        text = facts.get(f"hw.perflevel0.{name}") or facts.get(f"hw.{name}", "")
        if text.isdigit() and int(text):
            sizes[level] = int(text)
    for cache in sorted(_CORE.glob("cache/index*")):
        size, depth = re.fullmatch(r"([1-9]\d*)([KM]?)", _text(cache / "size")), _text(cache / "level")
        if size and depth.isdigit() and _text(cache / "type") != "Instruction":
            sizes[int(depth)] = int(size[1]) << {"": 0, "K": 10, "M": 20}[size[2]]
    return sizes
