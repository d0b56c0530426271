"""`et.from_torch`."""

import numpy as np
import pytest
import tools

import eqsat_tensor as et

try:
    import torch
    from torch import nn
    from torch.export import Dim
except ImportError:
    tools.missing("the extra `torch` is not installed", whole_module=True)


class Module(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.function(self, x)


def assert_agrees(program, module, *tensors):
    got = et.evaluate(program, *(each.numpy() for each in tensors))
    with torch.no_grad():
        wanted = torch.utils._pytree.tree_leaves(module(*tensors))
    for ours, theirs in zip(got if isinstance(got, tuple) else [got], wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_named_dimensions_become_sizes_with_their_facts():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    shapes = [{0: Dim("batch", max=16), 1: 2 * Dim("pairs", min=3, max=20)}]
    program = et.from_torch(layer, (torch.randn(2, 8, 8),), shapes)
    batch, pairs = et.size("batch", min=1, max=16), et.size("pairs", min=3, max=20)
    assert [each.shape for each in program.inputs] == [(batch, 2 * pairs, 8)]
    for shape in ((1, 6, 8), (3, 10, 8)):
        assert_agrees(program, layer, torch.randn(shape))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_exported_program_with_nested_results():
    recurrent, x = nn.LSTM(3, 4, bidirectional=True), torch.randn(3, 2, 3)
    assert_agrees(et.from_torch(torch.export.export(recurrent, (x,))), recurrent, x)


def test_a_buffer_that_changes_is_an_input_and_a_result():
    module = Module(lambda self, x: self.total.add_(x) * self.scale, total=torch.zeros(2), scale=torch.tensor([2, 3]))
    program = et.from_torch(module, (torch.ones(2),))
    result, total = et.evaluate(program, np.ones(2, "f4"), np.full(2, 4, "f4"))
    assert (result.tolist(), total.tolist()) == ([10, 15], [5, 5])


def test_one_error_names_every_missing_op():
    module = Module(lambda _, x: torch.lgamma(x).exp() + torch.rand_like(x))
    with pytest.raises(et.UnsupportedError, match=r"(?s)aten\.lgamma.*test_from_torch.*rand_like.*random numbers"):
        et.from_torch(module, (torch.ones(2),))


@pytest.mark.parametrize(("arguments", "message"), [((len, ()), "takes a torch.nn.Module"), ((nn.ReLU(),), "example")])
def test_bad_arguments(arguments, message):
    with pytest.raises(et.ArgumentError, match=message):
        et.from_torch(*arguments)
