"""Whole launches: users' loops over tiles, tensor descriptors, weights, and agreement with Triton's own compiler."""

import os
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tools
import triton_worker

import eqsat_tensor as et
from eqsat_tensor.cli import main
from eqsat_tensor.codegen.triton import to_triton
from eqsat_tensor.codegen.triton.offline import compile_offline
from eqsat_tensor.codegen.triton.pricing import GpuModel
from eqsat_tensor.codegen.triton.tuning import Tuning, with_tuning
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.programs.rebuild import Replacer
from eqsat_tensor.search.gpu_veto import vetted

H100, T = et.target("h100"), et.tensor
RANDOM = np.random.default_rng(0)


def launches(program, target=H100):
    return GpuModel(target).launches(program.root)


def uniform(*shape, dtype="f4"):
    return RANDOM.uniform(-1, 1, shape).astype(dtype)


def retuned(program, **choices):
    launch = launches(program)[-1]
    tuning = Tuning(launch.kernel.warps, launch.kernel.stages)._replace(**choices)
    return program.with_root(Replacer({launch.term: with_tuning(launch.term, tuning)})(program.root))


def softmax_of(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def online_softmax(length, rows=16, keys=32, width=16):
    q, k, v = (T(name, (2, length, width)) for name in "qkv")

    def block(head, first, out):
        own = q[head, first : first + et.minimum(rows, length - first)]

        def step(at, top, total, mixed):
            stop = at + et.minimum(keys, length - at)
            scores = own @ k[head, at:stop].T
            higher = et.maximum(top, scores.max(1))
            powers, shrink = et.exp(scores - higher[:, None]), et.exp(top - higher)
            return higher, total * shrink + powers.sum(1), mixed * shrink[:, None] + powers @ v[head, at:stop]

        start = et.zeros(own.shape[:1]) - np.inf, et.zeros(own.shape[:1]), et.zeros(own.shape)
        _, total, mixed = et.for_(0, length, keys, start, step)
        return et.insert_slice((mixed / total[:, None])[None], out, [head, first, 0])

    return et.function([q, k, v], et.forall([2, (0, length, rows)], et.empty(q.shape), block))


@pytest.mark.parametrize(("length", "given"), [(64, 64), (45, 45), (et.size("n", min=1), 37)])
def test_a_users_forall_over_tiles_is_one_kernel(length, given, worker):
    with warnings.catch_warnings(action="error"):
        best = et.optimize(online_softmax(length), H100, round_limit=1).program
    [launch] = launches(best)
    assert launch.times == 1 and launch.kernel.chained
    q, k, v = (uniform(2, given, 16) for _ in range(3))
    np.testing.assert_allclose(worker(triton_worker.run, best, q, k, v), softmax_of(q @ k.mT) @ v, atol=1e-5)


def test_launches_from_a_long_loop_get_a_warning():
    with pytest.warns(RuntimeWarning, match=r"about [\d,]{6,} launches from a loop in Python"):
        to_triton(online_softmax(1024), H100)
    x = T("x", (4096, 4096))
    with pytest.warns(RuntimeWarning, match="launches from a loop in Python"):
        et.optimize(et.for_(0, 500, 1, x, lambda _, y: et.tanh(y.T)), H100)


@pytest.mark.parametrize("choices", [{"descriptors": 1}, {"descriptors": 2, "persistent": 3, "band": 2}])
def test_descriptors_and_persistent_blocks_compute_the_same(choices, worker):
    a, b = T("a", (2, "m", 88), "f16"), T("b", (2, 48, 88), "f16")
    term = (a[:, :, 8:] @ b[:, :40, 8:].transpose(0, 2, 1)) + 1.0
    program = retuned(et.optimize(term, H100, tile=(1, 16, 16, 32), edges="mask").program, **choices)
    assert to_triton(program, H100).count("= tiles") == 2
    assert "cp.async.bulk.tensor" in compile_offline(program, H100)[0].assembly
    for rows in (37, 0):
        x, y = uniform(2, rows, 88, dtype="f2"), uniform(2, 48, 88, dtype="f2")
        wanted = x[:, :, 8:].astype("f4") @ y[:, :40, 8:].mT + 1
        np.testing.assert_allclose(worker(triton_worker.run, program, x, y), wanted, atol=2e-2)


def test_rows_that_are_not_aligned_get_no_descriptor():
    program = et.optimize(T("a", (64, 70), "f16") @ T("b", (70, 64), "f16"), H100, tile=(32, 32, 32), edges="mask")
    assert to_triton(retuned(program.program, descriptors=2), H100).count("= tiles") == 1


def test_only_hopper_takes_descriptors():
    term = T("a", (2048, 2048), "f16") @ T("b", (2048, 2048), "f16")
    chosen = {name: launches(et.optimize(term, name).program, et.target(name))[0].kernel for name in ("a100", "h100")}
    assert chosen["h100"].descriptors and not chosen["a100"].descriptors and not chosen["a100"].persistent


def test_weights_are_saved_beside_the_file(worker, tmp_path):
    from safetensors.numpy import load_file

    weights, x = [uniform(32, 32) for _ in range(3)], uniform(5, 32)
    term, wanted = T("x", (5, 32)), x
    for each in weights:
        term, wanted = et.tanh(term @ et.constant(each)), np.tanh(wanted @ each)
    (tmp_path / "in.mlir").write_text(et.to_mlir(term))
    path = tmp_path / "lay'ers é.py"
    assert main(["optimize", str(tmp_path / "in.mlir"), "--target", "h100", "--emit", "triton", "-o", str(path)]) == 0
    stored = load_file(path.with_suffix(".safetensors")).values()
    assert sorted(each.tobytes() for each in stored) == sorted(each.tobytes() for each in weights)
    assert path.read_text().count("def contract") == 1 and "base64" not in path.read_text()
    np.testing.assert_allclose(worker(triton_worker.run_file, str(path), x), wanted, atol=1e-5)
    path.with_suffix(".safetensors").write_bytes(path.with_suffix(".safetensors").read_bytes()[:-100])
    with pytest.raises(ValueError, match="safetensors is damaged"):
        worker(triton_worker.run_file, str(path), x)


def test_functions_that_share_their_code_keep_their_own_weights(worker):
    programs = [as_program(T("x", (3,)) + et.constant(np.arange(3, dtype="f4") * scale)) for scale in (1, 2)]
    assert [each.tolist() for each in worker(triton_worker.run_all, programs, np.ones(3, "f4"))] == [
        [1, 2, 3],
        [1, 3, 5],
    ]


def test_a_cache_is_updated_without_a_copy(worker):
    cache, new = T("cache", (2, 50, 4)), T("new", (2, 1, 4))
    filled = et.insert_slice(new, cache, [0, 7, 0])
    old, row = uniform(2, 50, 4), uniform(2, 1, 4)
    wanted = np.concatenate([old[:, :7], row, old[:, 8:]], 1)
    program = et.function([cache, new], [filled.max(1), filled])
    (top, whole), after, source = worker(triton_worker.run_updating, program, {"cache": 1}, old, row)
    assert (top == wanted.max(1)).all() and (whole == wanted).all() and (after[0] == wanted).all()
    assert "torch.empty((2, 50, 4)" not in source


def test_updates_read_the_old_values(worker):
    a, b = T("a", (3, 5)), T("b", (3, 5))
    x, y = uniform(3, 5), uniform(3, 5)
    program = et.function([a, b], [et.insert_slice(b[:1], a, [1, 0]), a, a])
    results, after, _ = worker(triton_worker.run_updating, program, {"a": 0, "b": 1}, x, y)
    patched = np.stack([x[0], y[0], x[2]])
    assert np.array_equal(results, [patched, x, x]) and np.array_equal(after, [patched, x])


def test_floor_and_ceil_do_not_flush_subnormals(worker):
    x = T("x", (64,))
    [built] = compile_offline(et.optimize(et.floor(x) + et.ceil(x), H100, exact=True).program, H100)
    assert "cvt.rmi.f32" in built.assembly and ".ftz" not in built.assembly


def test_a_transpose_that_widens_fits(worker):
    gpu = et.target("mi300x")
    best = et.optimize(T("x", (8192, 8192), "i8").T.astype("f32"), gpu).program
    assert compile_offline(best, gpu)[0].shared_bytes <= launches(best, gpu)[0].price.shared_bytes <= 65536


def test_triton_vetoes_a_tuning_that_is_too_large(worker):
    small = replace(H100, shared_bytes_per_block=20_000)
    term = T("a", (256, 256), "f16") @ T("b", (256, 256), "f16")
    greedy = retuned(et.optimize(term, small, tile=(64, 64, 32)).program, stages=5)
    assert (
        compile_offline(greedy, small)[0].shared_bytes
        > 20_000
        >= compile_offline(vetted(greedy, small), small)[0].shared_bytes
    )
    assert vetted(greedy, replace(H100, shared_bytes_per_block=4000)) is None


_COMPILE = """
import pickle, sys, triton
import eqsat_tensor as et
from eqsat_tensor.codegen.triton.offline import compile_offline

print(triton.__version__, [len(compile_offline(each, et.target("h100"))) for each in pickle.load(sys.stdin.buffer)])
"""


@pytest.mark.parametrize("release", ["oldest", "installed"])
def test_the_oldest_and_the_installed_triton_compile_our_kernels(release, worker):

    folder = Path(sys.prefix, "oldest-triton")
    if release == "oldest" and not folder.is_dir():
        tools.missing(f"Triton 3.6 is not installed in {folder}, as .ci/run installs it")
    shallow = et.optimize(T("a", (32, 8)) @ T("b", (8, 32)), H100, tile=(32, 32, 8)).program
    boxed = et.optimize(
        T("a", ("m", 96), "bf16") @ T("b", (96, 64), "bf16"), H100, tile=(64, 64, 32), edges="mask"
    ).program
    programs = [
        shallow,
        retuned(boxed, descriptors=2, persistent=2),
        et.optimize(online_softmax(64), H100, round_limit=1).program,
    ]
    paths = os.pathsep.join([str(folder)] * (release == "oldest") + sys.path)
    said = subprocess.check_output(
        [sys.executable, "-c", _COMPILE], input=pickle.dumps(programs), env=os.environ | {"PYTHONPATH": paths}
    ).decode()
    assert said.endswith("[1, 1, 1]\n") and (release != "oldest" or said.startswith("3.6."))
