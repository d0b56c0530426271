"""Whole layers on a GPU: how few launches they take, and that those compute the layer."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import triton_worker

import eqsat_tensor as et
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.weights import is_dense

H100 = et.target("h100")
LENGTH = 40


@pytest.fixture
def layers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("gpu_layers")


@pytest.mark.parametrize(
    ("name", "length", "options", "most"),
    [
        ("bert_layer", LENGTH, {}, 7),
        pytest.param("llama_block", et.size("n", min=1), {"groups": 1}, 9, marks=pytest.mark.slow),
    ],
)
def test_a_layer_takes_few_launches(name, length, options, most, layers, worker):
    program = getattr(layers, name)(layers.Weights("f16"), 2, length, width=64, head=32, hidden=96, **options)
    result = et.optimize(program, H100, over="reals")
    assert len(GpuModel(H100).launches(result.program.root)) <= most and result.stop_reason.value != "node_limit"
    shapes = [[size if isinstance(size, int) else LENGTH for size in each.shape] for each in program.inputs]
    arguments = [np.random.default_rng(n).uniform(-1, 1, shape).astype("f2") for n, shape in enumerate(shapes)]
    got = worker(triton_worker.run, result.program, *arguments)
    np.testing.assert_allclose(got, et.evaluate(program, *arguments), atol=0.04)


@pytest.mark.parametrize(("name", "peer"), [("bert_layer", "Bert"), ("llama_block", "Llama")])
def test_the_suites_peers_compute_the_same_layers(name, peer, layers):
    torch = pytest.importorskip("torch")
    weights, options = layers.Weights("f32"), {"groups": 1} if peer == "Llama" else {}
    program = getattr(layers, name)(weights, 1, 5, width=32, head=16, hidden=24, **options)
    arguments = [
        np.random.default_rng(n).uniform(-1, 1, each.shape).astype("f4") for n, each in enumerate(program.inputs)
    ]
    module = getattr(importlib.import_module("gpu_peers"), peer)(
        [torch.tensor(et.evaluate(w)) for w in weights.made], 16
    )
    with torch.no_grad():
        np.testing.assert_allclose(module(*map(torch.tensor, arguments)), et.evaluate(program, *arguments), atol=1e-4)


@pytest.mark.parametrize(("over", "group"), [("reordered", 128), ("reals", 128), ("reals", 64), ("reordered", 32)])
def test_quantized_weights_become_floats_only_inside_the_product(over, group, worker):
    random = np.random.default_rng(0)
    shape = (96, 128) if group == 128 else (96, 128 // group, group)
    weights, scales = random.integers(-127, 128, shape, "i1"), random.uniform(0, 0.01, (*shape[:-1], 1)).astype("f2")
    term = et.tensor("x", ("m", 128), "f16") @ (et.constant(weights).astype("f16") * scales).reshape(96, 128).T
    best = et.optimize(term, H100, over=over).program
    assert [launch.kind for launch in GpuModel(H100).launches(best.root)] == ["contract"]
    assert sum(each.attrs.value.array.nbytes for each in walk(best.roots) if is_dense(each)) < 1.1 * weights.nbytes
    x = random.uniform(-1, 1, (5, 128)).astype("f2")
    expected = x.astype("f4") @ (weights * scales).reshape(96, 128).T
    np.testing.assert_allclose(worker(triton_worker.run, best, x), expected, atol=0.03)
