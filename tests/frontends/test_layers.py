"""The shared layers against PyTorch, with a symbolic batch and symbolic lengths."""

import itertools

import numpy as np
import pytest
import tools

import eqsat_tensor as et
from eqsat_tensor.frontends.layers import (
    activations,
    attention,
    convolution,
    functions,
    layout,
    norms,
    padding,
    pooling,
    resizing,
    rows,
    scattering,
    shaping,
    tidying,
)
from eqsat_tensor.frontends.layers.windows import SlidingWindow
from eqsat_tensor.ir import polynomials
from eqsat_tensor.ir.term import walk

try:
    import torch
    import torch.nn.functional as F
except ImportError:
    tools.missing("the extra `torch` is not installed", whole_module=True)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("f4")


def agrees(ours, theirs, *arrays, fixed=(1,), compiled=False):
    """Every axis of the first operand that is not `fixed` is symbolic."""
    shapes = [[size if axis in fixed else f"n{axis}" for axis, size in enumerate(arrays[0].shape)]]
    shapes += [array.shape for array in arrays[1:]]
    inputs = [et.tensor(f"x{number}", shape, array.dtype) for number, (shape, array) in enumerate(zip(shapes, arrays))]
    program = et.function(inputs, [ours(*inputs)])
    expected = theirs(*map(torch.from_numpy, arrays)).numpy()
    got = et.compile(et.optimize(program).program)(*arrays) if compiled else et.evaluate(program, *arrays)
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-5)


def test_sizes_divide_as_polynomials():
    a, b, c = map(et.size, "abc")
    assert polynomials.product([a, b, c]) is polynomials.product([c, a, b])
    assert polynomials.quotient((a + 1) * b * 12 * c, c * (a + 1) * 4) is 3 * b
    assert polynomials.exact_quotient(a * b + 1, a) is None


def test_reshapes_and_transposes_cancel():
    x = et.tensor("x", ("a", "b", "c", 6))
    a, b, c, _ = x.shape
    assert shaping.reshape(shaping.reshape(x, [-1, 6]), [a, b, -1, 6]) is x
    assert shaping.reshape(x, [c * b * a, 2, -1]).shape == (c * b * a, 2, 3)
    assert shaping.move_axis(shaping.move_axis(x, 1, -1), -1, 1) is x


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_with_symbolic_bounds_are_pythons(step):
    x, start, stop = et.tensor("x", ("n",)), et.index("start"), et.index("stop")
    program = et.function([x, start, stop], shaping.slice_axis(x, 0, start, stop, step))
    for length, first, last in itertools.product((0, 1, 5), (-7, -2, 0, 3, 6), (-7, -1, 0, 4, 9)):
        array = np.arange(length, dtype="f4")
        np.testing.assert_array_equal(et.evaluate(program, array, first, last), array[first:last:step])


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolutions(rank, groups):
    x, strides, dilations = normal(2, 4, *[7, 6, 5][:rank]), [2, 1, 3][:rank], [1, 2, 1][:rank]
    taps = [3, 2, 2][:rank]
    agrees(
        lambda *operands: convolution.convolution(*operands, strides, [(1, 1)] * rank, dilations, groups),
        lambda *operands: getattr(F, f"conv{rank}d")(*operands, strides, 1, dilations, groups),
        *(x, normal(4, 4 // groups, *taps), normal(4)),
    )
    extra = [1, 0, 2][:rank]
    cuts = [(1, 1 - more) for more in extra]
    agrees(
        lambda *operands: convolution.transposed_convolution(*operands, strides, cuts, dilations, groups),
        lambda *operands: getattr(F, f"conv_transpose{rank}d")(*operands, strides, 1, extra, groups, dilations),
        *(x, normal(4, 3, *taps), normal(3 * groups)),
    )


@pytest.mark.parametrize("ceil", [False, True])
def test_pooling(ceil):
    x, window = normal(2, 3, 8, 5), SlidingWindow([3, 2], [2, 2], [(1, 1)] * 2, [1, 1], ceil)
    options = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": ceil}
    agrees(lambda x: pooling.max_pool(x, window), lambda x: F.max_pool2d(x, **options), x)
    agrees(lambda x: pooling.max_pool_places(x, window), lambda x: F.max_pool2d_with_indices(x, **options)[1], x)
    agrees(lambda x: pooling.average_pool(x, window), lambda x: F.avg_pool2d(x, **options), x)
    agrees(
        lambda x: pooling.average_pool(x, window, False),
        lambda x: F.avg_pool2d(x, **options, count_include_pad=False),
        x,
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (4, 5), (9, 7)])
@pytest.mark.parametrize("fixed", [(1,), (1, 2, 3)])
def test_adaptive_pooling(shape, fixed):
    x = normal(2, 3, 8, 5)
    agrees(lambda x: pooling.adaptive_pool(x, shape), lambda x: F.adaptive_avg_pool2d(x, shape), x, fixed=fixed)
    agrees(lambda x: pooling.adaptive_pool(x, shape, True), lambda x: F.adaptive_max_pool2d(x, shape), x, fixed=fixed)


def test_norms():
    x, w, b = normal(3, 4, 4), normal(4), normal(5)[1:]
    agrees(lambda x, *p: norms.group_norm(x, 2, *p, 1e-5).result, lambda x, *p: F.group_norm(x, 2, *p), x, w, b)
    agrees(lambda x, *p: norms.layer_norm(x, [2], *p, 1e-5).result, lambda x, *p: F.layer_norm(x, [4], *p), x, w, b)
    agrees(lambda x, w: norms.rms_norm(x, [2], w, 0.1), lambda x, w: F.rms_norm(x, [4], w, 0.1), x, w)
    agrees(lambda *operands: norms.batch_norm(*operands, 1e-5), F.batch_norm, x, b, w * w, w, b)
    agrees(lambda x: norms.log_softmax(x, 1), lambda x: F.log_softmax(x, 1), x)


@pytest.mark.parametrize("additive", [False, True])
def test_attention_with_grouped_heads_and_a_row_that_sees_nothing(additive):
    mask = normal(2, 1, 5, 7) > 0
    mask[0, 0, 2] = False
    mask = np.where(mask, 0.5, -np.inf).astype("f4") if additive else mask
    operands = normal(2, 4, 5, 8), normal(2, 2, 7, 8), normal(2, 2, 7, 3)

    def theirs(*operands, **options):
        return F.scaled_dot_product_attention(*operands, **options, enable_gqa=True)

    agrees(attention.attention, theirs, *operands, mask, fixed=(0, 1, 3))
    agrees(lambda *qkv: attention.attention(*qkv, causal=True), lambda *qkv: theirs(*qkv, is_causal=True), *operands)


@pytest.mark.parametrize(("ours", "theirs"), [*zip(padding.MODES, ["constant", "replicate", "reflect", "circular"])])
def test_padding(ours, theirs):
    widths = [(0, 0), (0, 0), (2, 3), (1, 0 if ours == "wrap" else -1)]
    flat = [*widths[3], *widths[2]]
    agrees(lambda x: padding.pad(x, widths, ours), lambda x: F.pad(x, flat, theirs), normal(1, 2, 5, 4))


@pytest.mark.parametrize("shape", [(3, 4), (11, 13)])
@pytest.mark.parametrize(("mode", "cubic"), [("bilinear", None), ("bicubic", -0.75)])
def test_resizing(shape, mode, cubic):
    def ours(x):
        for axis, size in enumerate(shape, 2):
            x = resizing.interpolate(x, axis, resizing.source_places(x.shape[axis], size, "half_pixel"), cubic)
        return x

    agrees(ours, lambda x: F.interpolate(x, shape, mode=mode), normal(1, 2, 7, 6))


@pytest.mark.parametrize("compiled", [False, True])
def test_scattering(compiled):
    x, ids = normal(3, 6, 4), np.array([4, -1, 0])
    agrees(
        lambda x, ids, values: scattering.index_put(x, [None, ids], values),
        lambda x, ids, values: torch.ops.aten.index_put(x, [None, ids], values),
        *(x, ids, normal(3, 1)),
        compiled=compiled,
    )
    agrees(
        lambda x, ids, values: scattering.scatter(x, 1, ids, values, lambda a, b: a + b),
        lambda x, ids, values: x.scatter_add(1, ids, values),
        *(x, np.array([[[1, 2], [1, 5]]]), normal(2, 3, 2)),
        compiled=compiled,
    )


def test_scattering_out_of_range_raises():
    x, ids = et.tensor("x", (4,)), et.tensor("ids", (1,), "i64")
    kernel = et.compile(et.function([x, ids], scattering.index_put(x, [ids], et.constant(1.0))))
    with pytest.raises(et.Error, match="out of range"):
        kernel(normal(4), np.array([4]))


@pytest.mark.parametrize("name", ["asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh", "softplus", "mish", "elu"])
def test_functions_are_accurate_at_every_magnitude(name):
    magnitudes = np.array([0, 1e-30, 1e-5, 0.3, 0.9999, 1, 1.0001, 7, 30, 89, 1e10, 1e30], "f4")
    array, x = np.concatenate([magnitudes, -magnitudes]), et.tensor("x", ("n",))
    ours = getattr(functions, name, None) or getattr(activations, name)
    expected = (getattr(torch, name, None) or getattr(F, name))(torch.from_numpy(array).double()).float()
    np.testing.assert_allclose(et.evaluate(ours(x), array), expected.numpy(), rtol=5e-7, atol=1e-37)


def test_transposes_cancel_between_convolutions():
    def conv(x, filters):
        weight = et.constant(normal(filters, x.shape[1], 3, 3) / 4)
        return convolution.convolution(x, weight, None, [1, 1], [(1, 1)] * 2, [1, 1])

    x, statistics = et.tensor("x", ("n", 3, "h", 6)), [et.constant(normal(4) ** 2)] * 4
    first = activations.relu(norms.batch_norm(conv(x, 4), *statistics, 1e-5))
    second = norms.group_norm(conv(first, 4), 2, *statistics[:2], 1e-5).result + first
    joined = padding.pad(shaping.concatenate([second, first], 1), [(0, 0), (0, -2), (1, 0), (0, 2)])
    tokens = shaping.permute(shaping.reshape(conv(joined, 5), [x.shape[0], 5, -1]), [0, 2, 1])
    program = et.function([x], tokens)
    kept = layout.keep_channels_last(program)
    transposed = [
        term.args[0] for term in walk(kept.roots) if term.kind == "tensor" and shaping.unpermuted(term)[0] != term
    ]
    assert [source for source in transposed if source.op.name != "constant"] == [x]
    np.testing.assert_array_equal(et.evaluate(kept, normal(2, 3, 5, 6)), et.evaluate(program, normal(2, 3, 5, 6)))


def test_a_batch_and_a_length_become_rows_except_in_attention():
    x, weight = et.tensor("x", ("b", "s", 4)), et.constant(normal(4, 4))
    hidden = norms.layer_norm(x, [2], None, None, 1e-5).result @ weight
    mixed = attention.attention(hidden, hidden, hidden)
    program = et.function([x], et.gelu(mixed @ weight) + x)
    merged = rows.merge_rows(program)
    ranks = {
        step.attrs.name: term.ndim
        for term in walk(merged.roots)
        if term.op.name == "structured"
        for step in term.attrs.body.operations
    }
    assert (ranks["rsqrt"], ranks["erf"], ranks["exp"]) == (1, 2, 3)
    np.testing.assert_array_equal(et.evaluate(merged, normal(2, 3, 4)), et.evaluate(program, normal(2, 3, 4)))


@pytest.mark.parametrize("width", [3, 4])
def test_a_window_with_one_place_keeps_its_length_without_unit_axes(width):
    x, array = et.tensor("x", (1, 2, 4, width)), normal(1, 2, 4, width)
    program = et.function([x], pooling.max_pool(x, SlidingWindow([3, 3], [3, 3], [(0, 0)] * 2, [1, 1])))
    np.testing.assert_array_equal(et.evaluate(tidying.tidied(program), array), et.evaluate(program, array))
