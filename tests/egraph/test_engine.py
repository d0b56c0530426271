"""egglog does not fail on wide ops, hang in a forked child, or hide an error behind its own."""

import os
import subprocess
import sys

import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.egraph.saturation import Saturation

FORKING = """
import multiprocessing, os, signal, sys
import eqsat_tensor as et

def search(size):
    signal.alarm(100)  # ends a child that hangs
    return str(et.optimize(et.tensor("x", (size,))[2:10][1:5], "generic", cache=False).program)
"""


def run_forking(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", FORKING + script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_ops_of_every_width_in_one_program():
    x, data = et.tensor("x", (200,)), np.arange(200, dtype="f4")
    widths = [*range(2, 24), 50]
    joined = [et.concatenate([x[4 * at + 1 : 4 * at + 3] for at in range(width)]) for width in widths]
    results = et.evaluate(et.optimize(joined, "generic", cache=False).program, data)
    for width, got in zip(widths, results, strict=True):
        assert np.array_equal(got, data.reshape(50, 4)[:width, 1:3].ravel())


def test_a_forked_child_searches_and_exits_even_if_more_workers_are_asked_for():
    script = """
wanted = search(16)
if os.fork() == 0:
    sys.exit(search(16) != wanted or os.environ["RAYON_NUM_THREADS"] != "2")
assert os.wait()[1] == 0
"""
    run_forking(script, RAYON_NUM_THREADS="2")


@pytest.mark.parametrize("before", ["search(16)", "import egglog"])
def test_a_pool_searches_past_the_e_graphs_that_a_child_may_keep(before):
    script = f"""
def searches(sizes):
    from eqsat_tensor.egraph import engine
    engine._MOST_KEPT = 2
    return list(map(search, sizes)), engine.start.__self__._kept

{before}
signal.alarm(100)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(searches, [range(16, 21)]) == (list(map(search, range(16, 21))), 0)
"""
    run_forking(script)


def test_the_first_error_of_a_search_is_the_one_raised(monkeypatch):
    def fail(_):
        monkeypatch.setattr(Saturation, "snapshot", lambda _: 1 / 0)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        et.optimize(et.tensor("x", (16,))[2:10][1:5], "generic", cache=False, progress=fail)
