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


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_fuzzing.py", "test_random_programs.py"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would visit every object of every imported library


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for a whole run, so that parallel workers share their proofs, searches and kernels."""
    own = tmp_path_factory.getbasetemp()
    os.environ["EQSAT_TENSOR_CACHE"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")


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
