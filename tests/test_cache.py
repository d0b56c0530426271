"""The disk cache's size limit."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor import cache
from eqsat_tensor.eviction import BLOCK_BYTES

ROOM = 10  # blocks
TICKS = itertools.count(1)


@pytest.fixture(autouse=True)
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EQSAT_TENSOR_CACHE", str(tmp_path))
    monkeypatch.setenv("EQSAT_TENSOR_CACHE_SIZE", str(ROOM * BLOCK_BYTES))


def age(path):
    """Into the past, and in the order of the calls, which the file system's clock is too coarse to tell."""
    if path.exists():
        os.utime(path, (tick := next(TICKS), tick))


def store(key, value="value"):
    cache.write(cache.entry("results", key), value)
    age(cache.entry("results", key))


def kept(keys):
    return [key for key in keys if cache.entry("results", key).exists()]


def test_the_entries_used_longest_ago_go():
    for key in range(ROOM):
        store(key)
    assert kept(range(ROOM)) == list(range(ROOM))
    assert cache.read(cache.entry("results", 0)) == "value"
    store(ROOM)
    assert kept(range(ROOM + 1)) == [0, *range(4, ROOM + 1)]


def test_an_entry_too_large_to_stay_pushes_nothing_out():
    store("small")
    store("large", "x" * ROOM * BLOCK_BYTES)
    assert kept(["small", "large"]) == ["small"]


def test_kernels_and_proofs_count_and_other_files_are_left_alone(tmp_path):
    others = [tmp_path / "results" / "thesis.tex", tmp_path / "photos" / ("a" * 32), tmp_path / ("b" * 32)]
    proofs = [tmp_path / "proofs-1" / f"{number:020x}" for number in range(3 * ROOM)]  # from before there was a limit
    for path in others + proofs:
        path.parent.mkdir(exist_ok=True)
        path.touch()
        age(path)
    x = et.tensor("x", (4,))
    for factor in range(2, ROOM + 4):
        assert et.compile(x * float(factor))(np.ones(4, "f4")).tolist() == [factor] * 4
    assert 0 < len(list((tmp_path / "kernels").iterdir())) <= ROOM
    assert all(path.exists() for path in others) and not any(path.exists() for path in proofs)


def test_processes_that_share_a_full_cache_read_whole_entries_or_none(tmp_path):
    script = """
from eqsat_tensor import cache
for key in range(300):
    path = cache.entry("results", key % 40)
    assert cache.read(path) in (None, [key % 40] * 99)
    cache.write(path, [key % 40] * 99)
"""
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    for key in range(ROOM + 1):  # a race can leave the tally short, until the next listing
        store(("after", key))
    assert 0 < len(list((tmp_path / "results").iterdir())) <= ROOM


@pytest.mark.parametrize(
    ("text", "size"), [("", 1 << 30), ("1000", 1000), ("500MB", 500 << 20), (" 1.5 GiB", 3 << 29), ("64k", 1 << 16)]
)
def test_sizes_are_read_as_people_write_them(text, size, monkeypatch):
    monkeypatch.setenv("EQSAT_TENSOR_CACHE_SIZE", text)
    assert cache.size_limit() == size


def test_a_size_of_zero_turns_the_cache_off_and_a_bad_one_is_named(tmp_path, monkeypatch):
    window = et.tensor("x", (9,))[1:][1:]
    monkeypatch.setenv("EQSAT_TENSOR_CACHE_SIZE", "0")
    et.optimize(window, "generic")
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("EQSAT_TENSOR_CACHE_SIZE", "-1 lots")
    with pytest.raises(et.ArgumentError, match="EQSAT_TENSOR_CACHE_SIZE must be a size"):
        et.optimize(window, "generic")
