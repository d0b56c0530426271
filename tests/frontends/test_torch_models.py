"""Whole models of Hugging Face's, and PyTorch's own samples of ops."""

import inspect
import operator

import pytest
import tools

try:
    import opinfo
    import torch
    import transformers
    from torch_models import error_of, prompt, small_model, text
except ImportError:
    tools.missing("torch, transformers or expecttest is not installed", whole_module=True)

from eqsat_tensor.frontends.torch.aten import LOWERINGS
from eqsat_tensor.frontends.torch.lifting import bound_arguments

STRICT = {"backend": "eqsat", "options": {"fallback": False}}


@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_small_models(name, built):
    model, draw = small_model(name)
    inputs = draw()
    assert error_of(torch.compile(model, **STRICT)(**inputs), model(**inputs)) < 1e-5
    assert built


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_greedy_generation_gives_the_same_tokens(cache, built):
    model, _ = small_model("llama")
    settings = prompt() | {"max_new_tokens": 6, "do_sample": False, "cache_implementation": cache, "pad_token_id": 0}
    wanted = model.generate(**settings)
    model.forward = torch.compile(model.forward, **STRICT)
    assert torch.equal(model.generate(**settings), wanted)
    assert 2 <= len(built) <= 3
    assert cache == "dynamic" or len(built[-1][1]) >= 2, "the keys and values are updated in place"


def test_a_real_model_with_the_search():
    try:
        model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    except OSError:
        tools.missing("all-MiniLM-L6-v2 cannot be loaded")
    inputs = text()
    with torch.no_grad():
        assert error_of(torch.compile(model, dynamic=False, **STRICT)(**inputs), model(**inputs)) < 1e-4


def test_each_lowering_takes_the_arguments_of_its_overload():
    for name, lowering in LOWERINGS.items():
        args, kwargs = bound_arguments(operator.attrgetter(name)(torch.ops), (), {})
        assert inspect.signature(lowering).bind(None, *args, **kwargs)


@pytest.mark.parametrize(
    "name",
    [
        "div.floor_rounding",
        "remainder",
        "var",
        "max.reduction_with_dim",
        "scatter_reduce.mean",
        "gather",
        "diagonal",
        "as_strided",
        "nn.functional.conv_transpose2d",
        "nn.functional.avg_pool2d",
        "nn.functional.embedding_bag",
    ],
)
def test_opinfo_samples(name):
    """benchmarks/torch_ops.py runs those of every op."""
    op = opinfo.OPS[name]
    drawn = [each for dtype in (torch.float32, torch.int64) for each in opinfo.samples(op, dtype, 2)]
    assert "right" in [opinfo.judge(op, sample) for sample in drawn]
