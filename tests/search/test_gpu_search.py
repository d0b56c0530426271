"""What the GPU search chooses, by the model alone."""

from dataclasses import replace

import pytest

import eqsat_tensor as et
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.codegen.triton.tuning import Tuning
from eqsat_tensor.cost.gpu import price
from eqsat_tensor.cost.gpu_kernel import matmul_kernel


def matmul(m, n, k, dtype="f16"):
    return et.tensor("a", (m, k), dtype) @ et.tensor("b", (k, n), dtype)


def launches(term, target="h100", **options):
    return GpuModel(et.target(target)).launches(et.optimize(term, target, **options).program.root)


@pytest.mark.parametrize("shape", [(1000, 1023, 517), (8, 4096, 4096), (300, 1002, 72), (512, 512, 512)])
def test_optimize_prices_a_kernel_as_the_accuracy_study_does(shape):
    [launch] = launches(matmul(*shape), tile=(64, 128, 32), edges="mask")
    by_hand = matmul_kernel(shape, (64, 128, 32), "f16", launch.kernel.warps, launch.kernel.stages)
    by_hand = replace(by_hand, **{name: getattr(launch.kernel, name) for name in Tuning._fields})
    assert launch.seconds == pytest.approx(price(by_hand, et.target("h100")).seconds, rel=0.03)


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_small_problems_want_small_tiles_and_large_ones_large(target):
    def cheapest(shape):
        tiles = [(16, 32, 128), (64, 64, 64), (128, 128, 64)]
        return min(tiles, key=lambda tile: et.optimize(matmul(*shape), target, tile=tile, edges="mask").cost)

    assert [cheapest(shape) for shape in [(8, 1024, 4096), (640, 640, 2048), (4096,) * 3]] == [
        (16, 32, 128),
        (64, 64, 64),
        (128, 128, 64),
    ]


def test_odd_rows_are_padded_only_where_the_copy_pays():
    assert [launch.kind for launch in launches(matmul(4097, 4095, 4099))] == ["copy", "copy", "contract"]
    assert [launch.kind for launch in launches(matmul(127, 129, 131))] == ["contract"]


def test_a_long_reduction_is_split_unless_the_tile_is_pinned():
    assert [launch.kind for launch in launches(matmul(33, 256, 16384))] == ["contract", "reduce"]
    [pinned] = launches(matmul(33, 256, 16384), tile=(64, 64, 64))
    assert (pinned.kernel.blocks, pinned.kernel.steps) == (4, 256)
    assert "too few blocks" in et.optimize(matmul(33, 256, 16384), "h100", tile=(64, 64, 64)).explain()


@pytest.mark.parametrize(("tile", "resource"), [((128, 128), "shared memory"), ((512, 512, 16), "registers")])
def test_a_tile_that_does_not_fit_names_the_resource(tile, resource):
    with pytest.raises(et.TargetError, match=resource):
        et.optimize(matmul(4096, 4096, 4096), "h100", tile=tile)


def test_a_tile_may_exceed_its_loops():
    [launch] = launches(matmul(10, 10, 10), tile=(4096, 4096, 4096), edges="mask")
    assert launch.kernel.blocks == 1


@pytest.mark.parametrize("target", ["a100", "mi300x"])
def test_every_program_offered_fits(target):
    result, model = et.optimize(matmul(3000, 3001, 2000), target), GpuModel(et.target(target))
    programs = result.top(5) + result.sample(8, seed=1)
    assert all(not launch.price.misfit for program in programs for launch in model.launches(program.root))


@pytest.mark.parametrize("edges", ["mask", "pad", "peel"])
def test_a_short_symbolic_reduction_needs_no_loop(edges):
    assert launches(matmul(40, 40, et.size("k", max=20)), edges=edges, tile=(16, 16, 32))[-1].kind == "contract"


def test_an_empty_loop_under_a_pin_is_left_and_explained():
    assert "an empty one" in et.optimize(matmul(4, 4, 0) + 1.0, "h100", edges="mask").explain()


def test_tf32_is_opt_in():
    term = matmul(2048, 2048, 2048, "f32")
    assert launches(term)[0].price.instruction == "fma"
    assert et.optimize(term, et.target("h100", tf32=True)).cost < et.optimize(term, "h100").cost / 2
