"""Fixtures shared by all tests. With EQSAT_TENSOR_REQUIRE_TOOLS set, a missing tool fails instead of skipping."""

import gc
import importlib.util
import os
from pathlib import Path

import pytest
import tools
import triton_worker
from hypothesis import settings

gc.set_threshold(50_000)  # the default spends a fifteenth of the run in the collector
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["EQSAT_TENSOR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def worker():
    """Calls a function of `triton_worker` in a process where Triton interprets."""
    if not all(map(importlib.util.find_spec, ("triton", "torch"))):
        tools.missing("the extra `gpu` is not installed")
    with triton_worker.start() as call:
        yield call


@pytest.fixture(scope="session")
def shared():
    """The folder of other projects' files, which is not part of this repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the folder ../shared of other projects' files is absent")
    return folder
