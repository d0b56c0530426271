"""The Triton back end: run under Triton's interpreter, and compiled for GPUs that are absent."""

import functools
import importlib
import importlib.util
import json
from pathlib import Path

import every_op
import numpy as np
import pytest
import tools
import triton_worker

import eqsat_tensor as et
from eqsat_tensor.builders.pointwise import elementwise
from eqsat_tensor.cli import main
from eqsat_tensor.codegen.triton import to_triton
from eqsat_tensor.codegen.triton.offline import compile_offline
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.ops.scalar_functions import FUNCTIONS, PREDICATES
from eqsat_tensor.ops.scalars import arith
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.search.gpu_export import export_kernels, read_timings

H100 = et.target("h100")
SIZES = {"m": 21, "n": 37, "k": 19}
T = et.tensor


@pytest.fixture(scope="module", autouse=True)
def needs_triton():
    if not all(map(importlib.util.find_spec, ("triton", "torch"))):
        tools.missing("the extra `gpu` is not installed")


def matmul(m, n, k, dtype="f16"):
    return T("a", (m, k), dtype) @ T("b", (k, n), dtype)


def gelu(x):
    return x * 0.5 * (1 + et.erf(x * 0.5**0.5))


def chain(x, y):
    return et.where(x > y, et.tanh(x) * y, x / (y * y + 1))


# Each kind of kernel on ragged sizes, and on symbolic ones; and the kernel that it must lead to.
KINDS = {
    "matmul with an epilogue": (lambda m, n, k: gelu(matmul(m, n, k) + T("c", (n,), "f16")), "contract"),
    "bf16 matmul": (lambda m, n, k: et.maximum(matmul(m, n, k, "bf16"), 0.0), "contract"),
    "batched matmul": (lambda m, n, k: T("a", (2, m, k)) @ T("b", (2, n, k)).transpose(0, 2, 1), "contract"),
    "split reduction": (lambda m, n, k: et.sum(T("x", (2, k * 4104)), 1), "reduce"),
    "convolution": (
        lambda m, n, k: et.conv2d(T("x", (1, 5, m, 17), "f16"), T("w", (3, 2, 17, 19), "f16"), (2, 1), 1),
        "contract",
    ),
    "transpose": (lambda m, n, k: T("x", (m, n)).T, None),
    "elementwise chain": (lambda m, n, k: chain(T("x", (m, n)), T("y", (n,))), "elementwise"),
    "row reduction": (lambda m, n, k: et.max(T("x", (m, n), "f16"), 1), "reduce"),
    "softmax": (lambda m, n, k: et.softmax(T("x", (m, n))), "reduce"),
    "unpack": (
        lambda m, n, k: et.unpack(T("x", (et.ceildiv(m, 8), 3, 8, 16)), [0, 1], [8, 16], [m, 37]) + T("c", (m, 1)),
        "elementwise",
    ),
    "several kernels": (lambda m, n, k: et.softmax(matmul(m, n, k, "f32")) @ T("v", (n, 18)), "contract"),
}


def problem(kind, symbolic):
    sizes = [et.size(name, min=1) if symbolic else size for name, size in SIZES.items()]
    return as_program(KINDS[kind][0](*sizes))


@functools.cache
def optimized(kind, symbolic, edges):
    """Most tiles are pinned, so that there are whole ones and partial ones; a tiny device asks for a short split."""
    free = kind in ("split reduction", "convolution") or (kind == "softmax" and edges == "mask")
    tile = None if free else (1, 16, 16, 16) if kind == "batched matmul" else (16, 16, 16)
    device = et.target(H100, units=6, calibration={"launch_us": 0.01}) if kind == "split reduction" else H100
    return et.optimize(problem(kind, symbolic), device, edges=edges, tile=tile, cache=False).program


def arguments_for(program):
    generator = np.random.default_rng(0)
    shapes = [[eval(str(size), dict(SIZES)) for size in each.shape] for each in program.inputs]
    return [
        generator.uniform(-1, 1, shape).astype(numpy_dtype(each.dtype)) for each, shape in zip(program.inputs, shapes)
    ]


def launches(program, target=H100):
    return GpuModel(target).launches(program.root)


def assert_close(got, wanted, tolerance=0.0):
    for mine, theirs in zip(*(each if isinstance(each, tuple) else (each,) for each in (got, wanted)), strict=True):
        assert np.shape(mine) == np.shape(theirs) and np.asarray(mine).dtype == np.asarray(theirs).dtype
        mine, theirs = np.asarray(mine, np.float64), np.asarray(theirs, np.float64)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance * scale)


def forms(kind):
    """Sizes are ragged and symbolic in turn, so that each kind and each treatment of edges meets both."""
    number = list(KINDS).index(kind)
    return [(number % 2 == 0, "mask"), (number % 2 == 1, ("peel", "pad")[number // 2 % 2])]


@pytest.mark.parametrize(("kind", "symbolic", "edges"), [(kind, *form) for kind in KINDS for form in forms(kind)])
def test_each_kind_of_kernel_matches_the_interpreter(kind, symbolic, edges, worker):
    program = problem(kind, symbolic)
    best = optimized(kind, symbolic, edges)
    kinds = [launch.kind for launch in launches(best)]
    assert "plain" not in kinds and KINDS[kind][1] in [*kinds, None]
    assert kind != "split reduction" or kinds.count("reduce") > 1
    ops = {term.op.name for term in walk(best.roots)}
    is_even = kind == "split reduction" and not symbolic  # its partial sums leave no partial tile to pad
    is_padded = ("pad" in ops or is_even) and "create_mask" not in ops
    assert is_padded if edges == "pad" else "pad" not in ops or kind == "convolution"
    arguments = arguments_for(program)
    wanted = et.evaluate(program, *arguments) if kind != "split reduction" else arguments[0].sum(1)
    tolerance = {"f32": 1e-4, "f16": 1e-2, "bf16": 5e-2}[program.results[0].dtype]
    assert_close(worker(triton_worker.run, best, *arguments), wanted, tolerance)


@pytest.mark.parametrize("target", ["a100", "h100", "mi300x"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_kernel_compiles(kind, target):
    gpu = et.target(target)
    number = list(KINDS).index(kind) + ["a100", "h100", "mi300x"].index(target)
    best = optimized(kind, *forms(kind)[number % 3 == 2])
    compiled = compile_offline(best, gpu, SIZES)
    assert compiled and all(each.shared_bytes <= gpu.shared_bytes_per_block for each in compiled)


def test_lookups_are_fused_and_read_nothing_outside_the_table(worker):
    x, ids, places = T("x", (5, 64)), T("ids", ("m",), "i32"), T("places", ("m", 64))
    best = et.optimize(et.function([x, ids, places], x[ids] + places), H100, cache=False).program
    assert [launch.kind for launch in launches(best)] == ["elementwise"] and compile_offline(best, H100, {"m": 21})
    table, picks = np.arange(1, 321, dtype="f4").reshape(5, 64), np.array([4, -5, 0, 5, -6, 2**31 - 1, -1], "i4")
    wanted = np.where(((picks >= -5) & (picks < 5))[:, None], table[picks % 5], 0) + 1
    assert_close(worker(triton_worker.run, best, table, picks, np.ones((7, 64), "f4")), wanted)


def test_an_index_may_hold_a_number_beyond_32_bits(worker):
    x = et.tensor("x", ("n",))
    best = et.optimize(x[: et.minimum(x.shape[0], 2**32 - 2)] * 2.0, H100, cache=False).program
    assert worker(triton_worker.run, best, np.arange(3, dtype="f4")).tolist() == [0, 2, 4]


def test_the_launcher_refuses_a_wrong_cast(worker):
    program = et.cast(et.tensor("x", ("n",)), [4]) * 2.0
    with pytest.raises(ValueError, match="an axis of length 3 is cast to 4"):
        worker(triton_worker.run, program, np.ones(3, "f4"))


@pytest.mark.slow
def test_half_of_the_suite_on_sm_90(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    suite = importlib.import_module("gpu_suite")
    for name, term in list(suite.ragged("f16").items())[::2]:
        best = et.optimize(term, H100).program
        found = list(zip(launches(best), compile_offline(best, H100), strict=True))
        assert any(built.matrix_instructions for _, built in found) == (name.split()[0] not in ("transpose", "softmax"))
        for launch, built in found:
            assert not built.spilled_bytes, name
            assert launch.price.shared_bytes == pytest.approx(built.shared_bytes, rel=0.25), name


@pytest.mark.parametrize("family", every_op.FAMILIES)
def test_unlowered_ops_run_as_they_are(family, worker):
    for seed in range(4):
        program, arguments = every_op.case(family, seed)
        assert_close(worker(triton_worker.run, program, *arguments), et.evaluate(program, *arguments))


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f64", "i8", "i64", "u8", "i1"])
def test_scalar_arithmetic(dtype, worker):
    real = "f" in dtype
    values = [0.0, -0.0, 0.5, -2.5, 3.0, 7.25, np.inf, np.nan] if real else [1, 2, 3, 5, -7, -2, 100, 6]
    left, right = (each.ravel().astype(numpy_dtype(dtype)) for each in np.meshgrid(values, values))
    x, y, results = T("x", (64,), dtype), T("y", (64,), dtype), []
    for name, function in FUNCTIONS.items():
        undefined = name.startswith("sh") or (dtype == "i1" and ("div" in name or "rem" in name))
        if (
            function.domain == ("float" if real else "integer")
            and function.result in ("same", "bool")
            and not undefined
        ):
            for option in PREDICATES.get(name, [""]):
                operands = (x, y, x)[: function.arity]
                results.append(elementwise(lambda *e, n=name, o=option: arith(n, *e, option=o), *operands))
    results += [x.astype(other) for other in ("f16", "bf16", "f32", "f64", *(() if real else ("i16", "i64")))]
    program = et.function([x, y], results)
    got, wanted = worker(triton_worker.run, program, left, right), et.evaluate(program, left, right)
    assert_close(got, wanted, {"bf16": 1e-2, "f32": 1e-6, "f64": 1e-14}.get(dtype, 0))


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_extremes_keep_the_sign_of_zero(dtype, worker):
    x = T("x", (4, 2), dtype)
    pairs = [et.maximum(x[:, 0], x[:, 1]), et.minimum(x[:, 0], x[:, 1]), et.maximum(x, 0.0), et.minimum(0.0, x)]
    program = et.function([x], [*pairs, x.max(1), x.min(1)])
    zeros = np.array([[0.0, 0.0], [0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0]], numpy_dtype(dtype))
    got = worker(triton_worker.run, et.optimize(program, H100, exact=True).program, zeros)
    assert [each.tobytes() for each in got] == [each.tobytes() for each in et.evaluate(program, zeros)]


def test_pooling_and_reductions_of_unsigned_numbers(worker):
    x = T("x", (1, "h", 4, 9), "u8")
    rows = T("rows", (3, 37), "u16")
    program = et.function([x, rows], [et.max_pool2d(x, 2) >> 1, rows.min(1), (rows << 3).sum(1)])
    best, generator = et.optimize(program, H100, edges="mask").program, np.random.default_rng(0)
    for height in (5, 1):
        arguments = generator.integers(0, 256, (1, height, 4, 9), "u1"), generator.integers(0, 2**16, (3, 37), "u2")
        assert_close(worker(triton_worker.run, best, *arguments), et.evaluate(program, *arguments))


@pytest.mark.parametrize("tile", [None, (4, 3, 5)])
def test_exact_results_are_bit_identical(tile, worker):
    program = as_program(matmul(6, 5, 11) * 3.0 + 1.0)
    best, arguments = et.optimize(program, H100, exact=True, tile=tile).program, arguments_for(program)
    assert "enable_fp_fusion=False" in to_triton(best, H100)
    assert_close(worker(triton_worker.run, best, *arguments), et.evaluate(program, *arguments))


def test_a_split_product_and_a_row_longer_than_a_block(worker):
    for term, kinds in [
        (matmul(5, 9, 2048, "f32"), ["contract", "reduce"]),
        (et.softmax(T("x", (8, 40001))), ["reduce"]),
    ]:
        program = as_program(term)
        best, arguments = et.optimize(program, et.target(H100, units=8), edges="mask").program, arguments_for(program)
        assert [launch.kind for launch in launches(best)][-len(kinds) :] == kinds
        wanted = (
            arguments[0] @ arguments[1]
            if arguments[1:]
            else np.exp(arguments[0]) / np.exp(arguments[0]).sum(1)[:, None]
        )
        assert_close(worker(triton_worker.run, best, *arguments), wanted, 1e-4)


def test_torch_arguments_may_be_strided_and_are_left_alone(worker):
    x = T("x", (et.size("m", multiple_of=3), 7))
    program = as_program(et.insert_slice(x[0:2] * 2.0, x, [1, 0]))
    [given] = arguments_for(program)
    result, [after] = worker(triton_worker.run_on_torch, program, given)
    assert_close((result, after), (et.evaluate(program, given), given))
    for wrong, message in [(given[:20], "multiple of 3"), (given[:, :6], "shape"), (given.astype("f2"), "float32")]:
        with pytest.raises(et.ArgumentError, match=message):
            worker(triton_worker.run_on_torch, program, wrong)


def test_names_stay_names(worker):
    inputs = [T(name, (3,)) for name in ('x"); import os #', "torch", "lambda", "名", "t0", "device")]
    program = et.function(inputs, [sum(inputs[1:], inputs[0])], name='"""\nmaximum')
    arguments = arguments_for(program)
    assert "import os" not in to_triton(program, H100)
    assert_close(worker(triton_worker.run, program, *arguments), et.evaluate(program, *arguments))


def test_what_is_missing_is_named(monkeypatch):
    import torch

    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    with pytest.raises(et.UnsupportedError, match="no GPU"):
        et.compile(matmul(4, 4, 4), "h100")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(et.UnsupportedError, match=r"eqsat-tensor\[gpu\]"):
        et.compile(matmul(4, 4, 4), "h100")


@pytest.mark.slow
def test_export_run_pick_and_calibrate(worker, tmp_path, capsys):
    problems = {kind: problem(kind, False) for kind in ("convolution", "softmax", "unpack", "transpose")}
    problems["../any name"] = problem("bf16 matmul", True)
    problems["lookup"] = T("x", (2, 32))[T("ids", (9,), "i64")]
    with pytest.raises(et.ArgumentError, match="needs a value"):
        export_kernels({"sized": problems["../any name"]}, "h100", tmp_path, top=1)
    folder = export_kernels(problems, "h100", tmp_path / "out", top=2, sizes=SIZES, edges="mask")
    assert worker(triton_worker.run_script, str(folder / "run.py")) == 0
    with pytest.raises(et.Error, match="not of a GPU"):
        read_timings(folder)

    # Stand in for a GPU whose launches take 5 us longer than the target says, and on which second choices win.
    report, manifest = (json.loads((folder / name).read_text()) for name in ("timings.json", "manifest.json"))
    for row, entry in zip(report["problems"], manifest["problems"]):
        assert row["peers"]["torch"]["right"]
        for rank, (timed, kernel) in enumerate(zip(row["kernels"], entry["kernels"])):
            timed["seconds"] = (entry["kernels"][0]["predicted"] + 5e-6 * len(kernel["launches"])) * (1 - 0.01 * rank)
    report["problems"][1]["kernels"][1]["right"] = False
    (folder / "timings.json").write_text(json.dumps(report | {"interpreted": False}))
    assert main(["gpu", "pick", str(folder), "-o", str(tmp_path / "best")]) == 0
    assert (tmp_path / "best" / "softmax.py").read_text() == (folder / "softmax" / "kernel1.py").read_text()
    assert (tmp_path / "best" / "unpack.py").read_text() == (folder / "unpack" / "kernel2.py").read_text()
    assert main(["gpu", "calibrate", str(folder), "-o", str(tmp_path / "mine.toml")]) == 0
    assert et.target(tmp_path / "mine.toml").calibration.launch_us > H100.calibration.launch_us + 3
    (folder / "timings.json").write_text(json.dumps(report | {"manifest": "another"}))
    assert main(["gpu", "pick", str(folder)]) == 1 and "not of the kernels" in capsys.readouterr().err


def test_a_gradient_is_refused_and_never_dropped(worker, tmp_path):
    said = worker(triton_worker.refusals_of_gradients, str(tmp_path / "scale.py"))
    for kind, (tensor, scalar, dual, result) in zip(("ArgumentError", "ValueError"), (said[:4], said[4:])):
        assert tensor.startswith(kind) and "'w' requires a gradient" in tensor and "torch.no_grad()" in tensor
        assert "'scale' requires a gradient" in scalar and "'w' has a tangent" in dual
        assert result == [2] * 4


def test_a_cpu_kernel_refuses_a_torch_tensor():
    import torch

    with pytest.raises(et.ArgumentError, match="but got Tensor"):
        et.compile(T("w", (4,)) * 2.0)(torch.ones(4, requires_grad=True))


def test_a_dropped_file_is_unloaded_by_the_compiler_and_by_the_interpreter(worker):
    source = to_triton(as_program(et.maximum(T("x", (7,)), 1.25)), H100)
    assert triton_worker.left_after_dropping(source) == []
    assert worker(triton_worker.left_after_dropping, source, "main", np.ones(7, "f4")) == []


def test_torch_compile_with_a_gpu_target(worker):
    assert worker(triton_worker.error_of_compiled_layer) < 1e-5
