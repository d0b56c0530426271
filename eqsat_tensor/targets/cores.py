"""How many cores this process may keep busy: those that it may run on, within its control groups' quotas."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cores(root: Path = Path("/")) -> int:
    """`root` is where the file system starts."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder, names in _groups(root):
        with contextlib.suppress(OSError, ValueError):  # a group without a quota lacks the files, or says "max"
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            cores = min(cores, -(-quota // period)) if min(quota, period) > 0 else cores
    return cores


def _groups(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """The folder of each group that holds this process, as far up as can be seen, and the files of its quota."""
    try:
        memberships, mounts = (
            os.fsdecode((root / "proc/self" / name).read_bytes()) for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    rows = (line.split(":", 2) for line in memberships.splitlines())
    paths = {controller: path for _, controllers, path in rows for controller in controllers.split(",")}
    for line in mounts.splitlines():
        where, _, what = (part.split() for part in line.partition(" - "))
        controller = "" if what[0] == "cgroup2" else "cpu"
        if what[0] in _QUOTA_FILES and controller in paths and controller in ("", *what[-1].split(",")):
            own, top = PurePosixPath(paths[controller]), where[3]  # a container may see only its own part of the tree
            inner = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
            yield from ((root / where[4].lstrip("/") / each, _QUOTA_FILES[what[0]]) for each in (inner, *inner.parents))
