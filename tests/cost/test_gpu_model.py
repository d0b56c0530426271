import importlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from eqsat_tensor.cost.gpu import price
from eqsat_tensor.cost.gpu_fit import Measurement, fit, mean_error
from eqsat_tensor.cost.gpu_kernel import matmul_kernel
from eqsat_tensor.targets import target

A100, H100 = target("a100"), target("h100")


def priced(shape, tile=(128, 128, 64), gpu=H100, warps=8, stages=3, **options):
    return price(matmul_kernel(shape, tile, "f16", warps, stages, **options), gpu)


@pytest.fixture
def timings(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("gpu_timings")


@pytest.mark.parametrize(("dataset", "count"), [("bf16-shapes", 300), ("f32-shapes", 1500), ("bf16-attention", 500)])
@pytest.mark.slow
def test_error_on_shapes_not_used_to_fit(dataset, count, shared, timings):
    for study in timings.studies(shared / "gpu-timings", dataset):
        limit = 0.15 if dataset != "bf16-shapes" else 0.20 if study.card == "B60" else 0.12
        rows = [study.measurement(row) for row in study.part(fitting=False, count=count)]
        assert mean_error(rows, study.target) <= limit, study.card


@pytest.mark.slow
def test_ranking_of_the_tile_sweep(shared, timings):
    for study in timings.studies(shared / "gpu-timings", "f32-tile-sweep"):
        rows = [row for row in study.rows if not study.fits(row)]
        predicted = np.array([study.measurement(row).predict(study.target) for row in rows])
        measured = np.array([row["ms"] for row in rows])
        assert timings.spearman(predicted, measured) >= 0.8, study.card
        assert measured[np.argsort(predicted, kind="stable")[:10]].min() <= 1.2 * measured.min(), study.card


def test_one_block_past_a_wave_costs_a_wave():
    whole, past = (priced((128 * rows, 256, 8192), (128, 256, 64)).seconds for rows in (132, 133))
    assert past > 1.5 * whole


def test_odd_rows_are_not_pipelined():
    aligned, odd = priced((4096, 4096, 4096), gpu=A100), priced((4096, 4095, 4095), gpu=A100)
    assert odd.seconds > 2 * aligned.seconds
    assert odd.registers > aligned.registers and odd.shared_bytes < aligned.shared_bytes


def test_a_split_fills_the_device_and_stages_hide_latency():
    shape, tile = (64, 64, 65536), (64, 64, 64)
    assert "too few blocks" in priced(shape, tile).bottleneck
    assert priced(shape, tile, split=64).seconds < priced(shape, tile).seconds / 10
    assert priced(shape, tile, stages=4).seconds < 0.7 * priced(shape, tile, stages=1).seconds


def test_spills_and_misfits():
    spilling = priced((4096,) * 3, (128, 256, 64), warps=4)
    assert "spills" in spilling.explain() and spilling.seconds > 1.5 * priced((4096,) * 3, (128, 256, 64)).seconds
    for tile, warps, resource in [((256, 256, 256), 16, "shared memory"), ((512, 512, 16), 8, "registers")]:
        misfit = priced((4096,) * 3, tile, warps=warps)
        assert math.isinf(misfit.seconds) and misfit.misfit.startswith(resource)
    assert priced((4096,) * 3, warps=64).misfit.startswith("threads")


def test_fitting_recovers_a_constant():
    truth = replace(H100, calibration=replace(H100.calibration, dram_efficiency=0.5, launch_us=6.0))
    kernels = [matmul_kernel((16, n, k), (16, 64, 64), "f16", 4, 4) for n in (64, 4096, 32768) for k in (64, 8192)]
    measurements = [Measurement(((kernel,),), price(kernel, truth).seconds) for kernel in kernels]
    fitted = fit(H100, measurements, ["dram_efficiency", "launch_us"])
    assert fitted.calibration.dram_efficiency == pytest.approx(0.5, rel=0.05)
    assert mean_error(measurements, fitted) < 0.03 < mean_error(measurements, H100)
