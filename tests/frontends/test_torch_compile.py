"""`torch.compile(backend="eqsat")` gives what PyTorch gives. Most tests skip the search, which has its own."""

import copy
import gc
import importlib.metadata
import io
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import tools
from native import tiled_matmul

import eqsat_tensor as et
from eqsat_tensor.runtime.support import on_openmp_threads

try:
    import torch
    from torch import nn
    from torch.autograd import forward_ad
except ImportError:
    tools.missing("the extra `torch` is not installed", whole_module=True)

from eqsat_tensor.frontends.torch import running, settings, tracing, weights

pytestmark = pytest.mark.usefixtures("built")


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="eqsat", dynamic=dynamic, options={"fallback": False} | options)


def agrees(fast, function, *arguments):
    """In the results, their strides, and what becomes of the arguments."""
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    torch.testing.assert_close(fast(*ours), function(*theirs), check_stride=True)
    torch.testing.assert_close(ours, theirs)


def perceptron(width=8):
    return nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 3)).eval()


def test_torch_finds_the_back_end_and_we_do_not_import_torch():
    (entry,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="eqsat")
    assert callable(entry.load())
    script = "import sys, eqsat_tensor as et; et.from_torch; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_new_size_does_not_compile_again(built):
    def function(x, y):
        joined = torch.cat([x, y])[1:]
        return joined.reshape(-1, 2).softmax(0) / x.shape[0] ** 0.5, joined.shape[0] // 2

    fast = compiled(function, dynamic=True)
    for rows, more in ((5, 7), (2, 9), (30, 3)):
        agrees(fast, function, torch.randn(rows, 4), torch.randn(more, 4))
    assert len(built) == 1


def test_a_size_has_the_facts_of_its_guards(built):
    x = torch.randn(16, 3)
    torch._dynamo.mark_dynamic(x, 0, min=4, max=64)
    compiled(lambda x: x * 2)(x)
    size = built[0][0].results[0].shape[0]
    assert (size.low, size.high) == (4, 64)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_encoder_layer_is_compiled(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, norm_first=norm_first).eval()
    causal = torch.ones(3, 3, dtype=torch.bool).triu(1) if norm_first else None
    agrees(compiled(layer), layer, torch.randn(2, 3, 8), causal, torch.arange(3) > torch.tensor([[2], [1]]))


def test_a_float_attribute_is_guarded():
    norm = nn.LayerNorm(4)
    fast = compiled(norm, dynamic=True)
    for norm.eps in (1e-5, 3.0):
        agrees(fast, norm, torch.randn(3, 4))


def test_dense_tensors_cross_without_a_copy(monkeypatch):
    seen = []

    def build(program, target, **_):
        kernel = et.compile(program, target)
        return lambda x: seen.extend([x, kernel(x)]) or seen[-1]

    monkeypatch.setattr(running, "build", build)
    x = torch.randn(2, 3, 4, 5).bfloat16().contiguous(memory_format=torch.channels_last)
    y = compiled(lambda x: x + 1)(x)
    assert seen[0].flags.c_contiguous
    assert [each.ctypes.data for each in seen] == [x.data_ptr(), y.data_ptr()]
    torch.testing.assert_close(y, x + 1, check_stride=True)


def test_odd_tensors():
    def function(gaps, spread, number, flags, nothing):
        return gaps * spread + number, (gaps > 0) & flags, gaps.sum(), nothing + 1, None

    arguments = torch.randn(6, 9)[1::2, 2:6], torch.randn(4).expand(3, 4), torch.tensor(2.5, dtype=torch.float64)
    agrees(compiled(function), function, *arguments, torch.rand(4) > 0.5, torch.empty(0, 3))


def test_results_alias_as_they_do_in_pytorch():
    def function(x):
        y = x + 1
        return y, y.t(), x + 1, x[1], x.clone()

    x = torch.zeros(2, 3)
    y, turned, equal, row, cloned = compiled(function)(x)
    y += 1
    x += 5
    assert [each.unique().tolist() for each in (turned, equal, row, cloned)] == [[2], [1], [5], [0]]


def _swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def _old_and_new(a, b):
    old, new = a.clone(), a * b
    a.copy_(new)
    return old, new


def _through_views(a, b):
    a[1].mul_(2)
    b.t()[0] += a[:, 1]
    return a[:2], b.sum()


def _around_a_fallback(a, b):
    old = a.clone()
    a.add_(1)
    return torch.lgamma(b.abs() + 1) + old


@pytest.mark.filterwarnings("ignore:eqsat falls")
@pytest.mark.parametrize("function", [_swap, _old_and_new, _through_views, _around_a_fallback])
def test_inputs_change_as_they_do_in_pytorch(function):
    agrees(compiled(function, fallback=True), function, torch.randn(3, 3), torch.randn(3, 3).t())


def test_a_new_value_that_is_returned_is_not_the_input():
    a = torch.ones(3)
    _, new = compiled(_old_and_new)(a, torch.ones(3))
    assert new.data_ptr() != a.data_ptr()


def test_changed_inputs_may_overlap():
    def function(a, b):
        a.add_(1)
        return b * 2

    ours, theirs = torch.arange(6.0), torch.arange(6.0)
    torch.testing.assert_close(
        (compiled(function)(ours[:4], ours[2:]), ours), (function(theirs[:4], theirs[2:]), theirs)
    )


def test_a_cache_is_updated_in_place(built):
    def step(cache, at, key):
        cache.index_copy_(1, at, key)
        return cache.sum(1), cache[:, 60]

    cache, key, fast = torch.zeros(2, 64, 4), torch.randn(2, 1, 4), compiled(step)
    version = cache._version
    for at in (3, 60):
        total, row = fast(cache, torch.tensor([at]), key)
    torch.testing.assert_close((total, row), (2 * key[:, 0], key[:, 0]))
    assert row.data_ptr() == cache[:, 60].data_ptr()
    assert [(len(program.results), len(updates)) for program, updates in built] == [(2, 1)]
    assert cache._version > version


def _load(model):
    model.load_state_dict(perceptron(256).state_dict())


def _swap_data(model):
    model[0].weight.data = torch.randn(256, 256)


def _replace(model):
    model[0].weight = nn.Parameter(torch.randn(256, 256))


CHANGES = [
    _load,
    _swap_data,
    _replace,
    lambda model: model[0].weight[7, 9].add_(50),
    lambda model: model[0].weight.data.mul_(2),
    lambda model: model[0].weight.data[3, 5].add_(50),
    lambda model: model[0].weight.detach().numpy()[4, 6:7].fill(50),
    lambda model: model[1].running_var.add_(1),
]


def test_weights_are_packed_once_and_never_stale(built):
    model, x = perceptron(256), torch.randn(4, 256)
    fast = compiled(model)
    for count, change in enumerate([lambda _: None, *CHANGES], 1):
        change(model)
        for _ in range(2):
            torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
        assert len(built) == count
    assert all(len(program.inputs) == 1 for program, _ in built)


def test_quantized_buffers_are_weights(built):
    model = nn.Module()
    model.register_buffer("numbers", torch.randint(-127, 128, (16, 32), dtype=torch.int8))
    model.register_buffer("scales", torch.rand(16) / 100)
    model.forward = lambda x: torch._weight_int8pack_mm(x, model.numbers, model.scales)
    agrees(compiled(model, fallback=False), model, torch.randn(2, 32))
    assert len(built[0][0].inputs) == 1


def _through_numpy(linear, _):
    return linear.weight.detach().numpy()


def _from_numpy(linear, _):
    array = linear.weight.detach().numpy().copy()
    linear.weight.data = torch.from_numpy(array)
    return array


def _mapped(linear, folder):
    torch.save(linear.state_dict(), folder / "weights.pt")
    linear.load_state_dict(torch.load(folder / "weights.pt", mmap=True), assign=True)


@pytest.mark.parametrize(
    ("alias", "is_sealed"),
    [
        (lambda linear, _: linear.weight.data, True),
        (_mapped, True),
        (_through_numpy, False),
        (_from_numpy, False),
        (lambda linear, _: linear.share_memory().weight.data, False),
        (lambda linear, folder: _mapped(linear, folder) or _through_numpy(linear, folder), False),
    ],
)
def test_one_element_written_through_an_earlier_alias(alias, is_sealed, tmp_path, monkeypatch):
    linear, read = nn.Linear(200, 200, bias=False), []
    earlier = alias(linear, tmp_path)
    watches = [weights.WeightWatch([linear.weight]) for _ in range(2)]
    monkeypatch.setattr(weights, "_digest", lambda array, digest=weights._digest: read.append(array) or digest(array))
    assert [watch.changed([linear.weight]) for watch in watches] == [set(), set()]
    assert bool(read) is not is_sealed
    (linear.weight.data if earlier is None else earlier)[3, 5] = 7
    assert linear.weight[3, 5] == 7
    assert [watch.changed([linear.weight]) for watch in watches] == [{0}, {0}]


def test_a_view_that_is_made_between_calls_and_written_later():
    weight = torch.ones(200, 200)
    watch = weights.WeightWatch([weight])
    view = weight.numpy()
    assert not watch.changed([weight])
    view[3, 5] = 7
    assert watch.changed([weight])


def test_a_new_number_of_threads_compiles_again(built):
    threads, fast = torch.get_num_threads(), compiled(lambda x: x + 1)
    try:
        for count in (1, 2, 1):
            torch.set_num_threads(count)
            agrees(fast, lambda x: x + 1, torch.ones(3))
            assert settings.settings_of(None, torch.device("cpu")).target.threads <= count
    finally:
        torch.set_num_threads(threads)
    assert len(built) == 2


def test_threads_share_a_kernel_on_pytorchs_pool():
    plain = et.compile(tiled_matmul("m", 37, 50, (6, 16, 1), "peel"), et.target("cpu", threads=2))
    kernel = on_openmp_threads(plain, torch._C.__file__)
    assert kernel is not plain or sys.platform != "linux"
    with pytest.raises(et.Error, match="argument"):
        kernel()
    problems = [(torch.randn(rows, 50).numpy(), torch.randn(50, 37).numpy()) for rows in (1, 7, 100, 333)]
    with ThreadPoolExecutor(2) as pool:
        for problem, got in zip(problems, pool.map(lambda both: kernel(*both), problems)):
            assert (got == plain(*problem)).all()


def test_a_weight_that_keeps_changing_is_no_longer_packed(built):
    model, x = perceptron(), torch.randn(4, 8)
    fast = compiled(model)
    for _ in range(6):
        agrees(fast, model, x)
        model[0].weight.add_(0.5)
    assert [len(program.inputs) for program, _ in built] == [1, 1, 2]


def test_instances_share_a_graph_and_keep_their_own_weights(built):
    models, x = [perceptron(), perceptron()], torch.randn(4, 8)
    for _ in range(2):
        for model in models:
            agrees(compiled(model), model, x)
    assert len(built) == 2
    elements = weakref.ref(model[0].weight.untyped_storage())
    del model, models[1], built[:]
    gc.collect()
    assert elements() is None


def test_inference_mode():
    with torch.inference_mode():
        model, x = perceptron(), torch.randn(4, 8)
        fast = compiled(model)
        for _ in range(2):
            agrees(fast, model, x)
            model[0].weight.neg_()


def test_autocast():
    model = perceptron()
    with torch.autocast("cpu"):
        x = torch.randn(4, 8)
        torch.testing.assert_close(compiled(model)(x), model(x), rtol=0.05, atol=0.02)


@torch.library.custom_op("eqsat_tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


def _with_missing_ops(x):
    y = torch.lgamma(x.exp().t() + 1) * x
    double_(y)
    return torch.lgamma(y.abs() + 1).as_strided((2,), (4,)) + torch.fft.rfft(x).abs().sum()


def test_each_missing_op_runs_in_pytorch_with_one_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fast = compiled(_with_missing_ops, fallback=True)
        for _ in range(2):
            agrees(fast, _with_missing_ops, torch.randn(3, 3))
    for op in ("aten.lgamma", "eqsat_tests.double_", "aten._fft_r2c"):
        (message,) = [str(each.message) for each in caught if op in str(each.message)]
        assert __file__ in message


def test_without_fallback_one_error_names_every_missing_op():
    with pytest.raises(Exception, match=r"(?s)aten\.lgamma.*eqsat_tests\.double_"):
        compiled(_with_missing_ops)(torch.randn(3, 3))


@pytest.mark.filterwarnings("ignore:eqsat falls")
def test_random_numbers_and_sizes_that_depend_on_data():
    def function(x):
        kept = (x + torch.rand_like(x))[x > 0]
        return kept * 2 + torch.randn(1), torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]) + 1

    fast = torch.compile(function, backend="eqsat", fullgraph=True)
    for x in (torch.randn(9), torch.randn(9).abs()):
        results = []
        for each in (fast, function):
            torch.manual_seed(1)
            results.append(each(x))
        torch.testing.assert_close(*results)


def test_gradients_are_pytorchs():
    model, x = perceptron(), torch.randn(4, 8)
    fast = compiled(model)
    agrees(fast, model, x)
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="gradients"):
            ours = torch.autograd.grad(fast(x).square().sum(), list(model.parameters()))
        torch.testing.assert_close(ours, torch.autograd.grad(model(x).square().sum(), list(model.parameters())))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_gradients_are_kept():
    fast, x = compiled(lambda x: x * x), torch.arange(3.0)
    fast(x)
    with forward_ad.dual_level():
        result = fast(forward_ad.make_dual(x, torch.ones(3)))
        torch.testing.assert_close(forward_ad.unpack_dual(result).tangent, 2 * x)


def test_an_index_out_of_range_raises():
    fast = compiled(nn.Embedding(5, 2))
    for index in (5, -1):
        with pytest.raises(et.UndefinedBehaviorError, match="out of range"):
            fast(torch.tensor([0, index]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speed": 3}, "no option 'speed'"),
        ({"over": "floats"}, "over"),
        ({"target": "tpu"}, "unknown target"),
        ({"fallback": "no"}, "True or False"),
        ({"time_limit": -1}, "seconds"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(et.Error, match=message):
        settings.settings_of(options, torch.device("cpu"))


def test_a_later_process_skips_tracing_but_not_the_guards(monkeypatch):
    def function(x):
        return x[:4].exp() + 0.125

    agrees(compiled(function, dynamic=True), function, torch.randn(9))
    torch.compiler.reset()
    with monkeypatch.context() as patch:
        patch.setattr(tracing, "trace", None)
        fast = compiled(function, dynamic=True)
        agrees(fast, function, torch.randn(7))
    agrees(fast, function, torch.randn(3))


class _Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_shows_progress(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", _Terminal())
    compiled(lambda x: x * 3)(torch.ones(2))
    assert "eqsat: optimizing" in sys.stderr.getvalue()


@pytest.mark.parametrize(
    ("name", "capability", "target"),
    [
        ("NVIDIA H200", 9, "h200"),
        ("NVIDIA A100-SXM4", 8, "a100"),
        ("NVIDIA B200", 10, "h100"),
        ("NVIDIA L4", 8, "a100"),
    ],
)
def test_the_target_follows_the_device(monkeypatch, name, capability, target):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (capability, 0))
    assert settings.settings_of(None, torch.device("cuda")).target.name == target
