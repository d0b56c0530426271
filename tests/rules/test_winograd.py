"""Convolutions with fewer products: where they are taken, their accuracy, and that the proof reads the tables."""

import math

import numpy as np
import pytest
from cpus import CPUS, runnable
from rewriting import ops

import eqsat_tensor as et
from eqsat_tensor.builders.weights import weight
from eqsat_tensor.building import build
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.prove.statements import decide
from eqsat_tensor.rules.algebra import winograd
from eqsat_tensor.search import api
from eqsat_tensor.search.forms import Forms
from eqsat_tensor.search.options import check_options
from eqsat_tensor.search.pipeline import Search

CPU, DRAW = CPUS["avx2"], np.random.default_rng(0)


def test_odd_images_are_as_accurate_as_under_the_plain_sum_and_new_weights_need_no_search(monkeypatch):
    x = DRAW.normal(3, 1, (2, 13, 15, 128)).astype("f4")
    windows, found = np.lib.stride_tricks.sliding_window_view(x.astype("f8"), (3, 3), (1, 2)), []
    monkeypatch.setattr(api, "optimize", lambda *a, real=api.optimize, **k: found.append(real(*a, **k)) or found[-1])
    for taps in DRAW.normal(size=(2, 3, 3, 128, 80)).astype("f4"):
        kernel = build(et.conv2d(et.tensor("x", x.shape), weight(taps)), runnable(CPU), over="reals")
        wanted = np.tensordot(windows, taps.transpose(2, 0, 1, 3), 3)
        assert np.abs(kernel(x) - wanted).max() < 1e-6 * np.abs(wanted).max()
    (result,) = found
    assert [each.args[0].shape for each in ops(result.program, "pack")] == [(16, 128, 80)]


@pytest.mark.parametrize(
    ("taps", "channels", "stride", "target", "share"),
    [
        ((3, 3), 256, 1, CPU, 16 / 36),
        ((1, 3), 256, 1, CPU, 4 / 6),
        ((3, 3), 256, 2, CPU, 1),
        ((5, 5), 256, 1, CPU, 1),
        ((3, 3), 8, 1, CPU, 1),
        ((3, 3), 256, 1, "h100", 1),
    ],
)
def test_which_convolutions_take_fewer_products(taps, channels, stride, target, share, monkeypatch):
    monkeypatch.setattr(Search, "_schedule", lambda *_: None)
    kernel = et.constant(DRAW.normal(size=(*taps, channels, 256)), "f32")
    written = et.conv2d(et.tensor("x", (1, 16, 16, channels)), kernel, stride)
    form = next(Forms(Search(as_program(written), check_options(target, over="reals")), ()).best(1))
    assert max(math.prod(extents(op)) for op in ops(form, "structured")) == round(math.prod(extents(written)) * share)


@pytest.mark.parametrize("table", ["_OF_PIXELS", "_OF_TAPS", "_OF_RESULTS"])
def test_a_wrong_sign_in_a_table_is_not_proved(table, monkeypatch):
    *rows, (*row, last) = getattr(winograd, table)
    monkeypatch.setattr(winograd, table, (*rows, (*row, -last)))
    statement = winograd.winograd.build(*next(iter(winograd.winograd.instances())))
    assert decide(statement, 0.1).obstacle
