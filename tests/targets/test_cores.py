"""Quotas of control groups, read from a stand-in for the file system, and the threads of a loaded kernel."""

import os
import subprocess
import sys

import pytest

import eqsat_tensor as et
from eqsat_tensor.targets.cores import usable_cores

UNIFIED = "30 25 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw"
SPLIT = "35 30 0:31 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"
QUOTA, PERIOD = "cpu.cfs_quota_us", "cpu.cfs_period_us"
CASES = {
    "none": ("0::/", UNIFIED.format("/"), {"cpu.max": "max 100000"}, 16),
    "a container's": ("0::/", UNIFIED.format("/"), {"cpu.max": "250000 100000"}, 3),
    "a parent's": ("0::/a/b", UNIFIED.format("/"), {"a/cpu.max": "200000 100000", "a/b/cpu.max": "8000 1000"}, 2),
    "a sibling's": ("0::/a", UNIFIED.format("/"), {"b/cpu.max": "100000 100000"}, 16),
    "version 1": (
        "4:cpu,cpuacct:/a",
        SPLIT.format("/"),
        {f"cpu,cpuacct/a/{QUOTA}": "50", f"cpu,cpuacct/a/{PERIOD}": "100"},
        1,
    ),
    "version 1, unlimited": (
        "4:cpu:/",
        SPLIT.format("/"),
        {f"cpu,cpuacct/{QUOTA}": "-1", f"cpu,cpuacct/{PERIOD}": "9"},
        16,
    ),
    "version 1, in Docker": (
        "5:cpuset:/x\n4:cpu,cpuacct:/docker/x",
        SPLIT.format("/docker/x"),
        {f"cpu,cpuacct/{QUOTA}": "400", f"cpu,cpuacct/{PERIOD}": "100"},
        4,
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "quotas", "cores"), CASES.values(), ids=CASES)
def test_the_tightest_quota_counts(groups, mounts, quotas, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    texts = {"proc/self/cgroup": groups, "proc/self/mountinfo": f"22 1 8:1 / / rw - ext4 /dev/root rw\n{mounts}"}
    for name, text in (texts | {f"sys/fs/cgroup/{name}": text for name, text in quotas.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores


_ON_ONE_CORE = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import numpy as np
from eqsat_tensor.runtime import load

kernel, before = load(sys.argv[1]), len(os.listdir("/proc/self/task"))
print(kernel(np.ones((64, 4), "f4")).sum(), len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_loaded_kernel_starts_no_threads_that_its_process_has_no_cores_for(tmp_path):
    x = et.tensor("x", (64, 4))
    doubled = et.forall([64], et.empty(x.shape), lambda i, out: et.insert_slice(x[i : i + 1] * 2.0, out, [i, 0]))
    et.compile(doubled, et.target("cpu", threads=8)).save(tmp_path / "kernel")
    assert subprocess.check_output([sys.executable, "-c", _ON_ONE_CORE, tmp_path / "kernel"], text=True) == "512.0 0\n"
