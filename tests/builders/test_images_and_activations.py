"""Convolutions in groups, pooling and activations, against PyTorch's."""

import importlib
import importlib.util

import numpy as np
import pytest
import scipy.special
import tools
from cpus import CPU, runnable

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import STRUCTURED

IMAGE = et.tensor("x", (1, 5, 5, 4))


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch") if importlib.util.find_spec("torch") else tools.missing("torch is absent")


@pytest.fixture
def in_torch(torch):
    """Calls one of `torch.nn.functional` on an NHWC image."""

    def call(name, image, *arguments):
        arguments = [torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in arguments]
        result = getattr(torch.nn.functional, name)(torch.from_numpy(image).permute(0, 3, 1, 2), *arguments)
        return result.permute(0, 2, 3, 1).numpy()

    return call


def whole_numbers(*shape):
    return np.random.default_rng(len(shape)).integers(-4, 5, shape).astype("f4")


@pytest.mark.parametrize(("groups", "channels", "filters"), [(6, 1, 6), (3, 1, 6), (3, 2, 3), (2, 3, 8)])
@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 0, 1), ((2, 1), (1, 2), (1, 2))])
def test_convolution_in_groups(in_torch, groups, channels, filters, stride, padding, dilation):
    image, kernel = whole_numbers(2, 6, 7, groups * channels), whole_numbers(3, 2, channels, filters)
    term = et.conv2d(et.tensor("x", ("n", "h", 7, groups * channels)), kernel, stride, padding, dilation, groups=groups)
    expected = in_torch("conv2d", image, kernel.transpose(3, 2, 0, 1), None, stride, padding, dilation, groups)
    np.testing.assert_array_equal(et.evaluate(term, image), expected, strict=True)


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize("arguments", [(2,), (3, 2, 1), ((3, 2), (1, 3), (0, 1)), ((7, 8),)])
@pytest.mark.parametrize("batch", [2, 0])
def test_pooling(in_torch, name, arguments, batch):
    image = whole_numbers(batch, 7, 8, 3) - 4
    image[:1, 3, 3, 0], image[:1, :2, :2, 1] = np.nan, -np.inf
    term = getattr(et, name)(et.tensor("x", ("n", "h", "w", 3)), *arguments)
    np.testing.assert_array_equal(et.evaluate(term, image), in_torch(name, image, *arguments), strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_the_padding_of_a_max_pool_of_integers_never_wins(in_torch, dtype):
    image = (whole_numbers(1, 5, 5, 2).astype("i4") * 30 - 5).astype(dtype)
    got = et.evaluate(et.max_pool2d(et.tensor("x", image.shape, image.dtype), 2, 1, 1), image)
    np.testing.assert_array_equal(got, in_torch("max_pool2d", image.astype("f4"), 2, 1, 1))


def test_an_average_of_16_bit_floats_does_not_overflow():
    image = np.full((1, 3, 3, 1), 60000, "f2")
    assert et.evaluate(et.avg_pool2d(et.tensor("x", image.shape, "f16"), 3), image).item() == 60000


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: et.conv2d(IMAGE, et.tensor("w", (3, 3, 4, 4)), groups=2), "2 times the kernel's channels"),
        (lambda: et.conv2d(IMAGE, et.tensor("w", (3, 3, 2, 5)), groups=2), "5 filters"),
        (lambda: et.conv2d(IMAGE, et.tensor("w", (3, 3, 4, 4)), groups=0), "positive number of groups"),
        (lambda: et.max_pool2d(IMAGE[0], 2), "NHWC"),
        (lambda: et.max_pool2d(IMAGE, 0), "positive window size"),
        (lambda: et.max_pool2d(IMAGE, 2, (1, 1, 1)), "positive stride"),
        (lambda: et.max_pool2d(IMAGE, 6), "is larger than"),
        (lambda: et.avg_pool2d(IMAGE, 3, padding=2), "at most half"),
        (lambda: et.avg_pool2d(IMAGE, 3, padding=-1), "cannot pad by -1"),
        (lambda: et.avg_pool2d(IMAGE.astype("u8"), 3), "not defined on u8"),
        (lambda: et.sigmoid(IMAGE.astype("i32")), "not defined on i32"),
        (lambda: et.gelu(IMAGE, approximate="fast"), "'none' or 'tanh'"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(et.ShapeError, match=message):
        build()


def scalar_loops(program):
    return [term for term in walk(program.roots) if term.op is STRUCTURED and term.args[-1].kind == "tensor"]


WINDOWS = {
    "max": (lambda x: et.max_pool2d(x, 3, 2, 1), "pooling_nhwc_max"),
    "average": (lambda x: et.avg_pool2d(x, 2, 1, 1), "pooling_nhwc_sum"),
    "depthwise": (
        lambda x: et.maximum(et.conv2d(x, whole_numbers(3, 3, 1, 12), 1, 1, groups=12), 0.0).max((1, 2)),
        "depthwise_conv_2d_nhwc_hwc",
    ),
    "groups": (lambda x: et.conv2d(x, whole_numbers(3, 3, 6, 16), 2, 1, groups=2), "generic"),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_over_an_image_of_any_size_are_vectorized_and_survive_mlir(name):
    build, spelling = WINDOWS[name]
    term = build(et.tensor("x", ("n", "h", "w", 12)))
    text, best = et.to_mlir(term), et.optimize(term, CPU).program
    assert f"linalg.{spelling} " in text and et.check(term, et.parse_mlir(text)["main"]).proved
    assert not scalar_loops(best)
    kernel = et.compile(best, runnable(CPU))
    for shape in [(2, 5, 19), (1, 1, 1), (0, 3, 3), (1, 0, 4), (1, 4, 0)]:
        image = whole_numbers(*shape, 12)
        image[:, :1, :1, 3] = np.nan
        np.testing.assert_array_equal(kernel(image), et.evaluate(term, image), strict=True)


ACTIVATIONS = {
    "sigmoid": (et.sigmoid, scipy.special.expit),
    "gelu": (et.gelu, lambda x: x * scipy.special.ndtr(x)),
    "tanh gelu": (
        lambda x: et.gelu(x, approximate="tanh"),
        lambda x: x * scipy.special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    ),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_activations_are_accurate(name, dtype):
    build, exact = ACTIVATIONS[name]
    x, eps = np.linspace(-40, 40, 4001).astype(dtype), np.finfo(dtype).eps
    got = et.evaluate(build(et.tensor("x", ("n",), x.dtype)), x)
    np.testing.assert_allclose(got, exact(x.astype("f8")), rtol=(0.51 if dtype == "f2" else 4) * eps, atol=4 * eps)


def test_activations_are_pytorchs(torch):
    x = np.array([*np.linspace(-6, 6, 96), np.nan, -np.inf, -1e30, 1e30], "f4").reshape(IMAGE.shape)
    functional, tensor = torch.nn.functional, torch.from_numpy(x)
    for term, expected in [
        (et.sigmoid(IMAGE), tensor.sigmoid()),
        (et.gelu(IMAGE), functional.gelu(tensor)),
        (et.gelu(IMAGE, "tanh"), functional.gelu(tensor, approximate="tanh")),
    ]:
        np.testing.assert_allclose(et.evaluate(term, x), expected.numpy(), rtol=1e-6, atol=2e-6)
