"""Calling, saving and loading kernels, from several threads and after a fork; and `eqsat-tensor run`."""

import argparse
import gc
import hashlib
import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import CPU, assert_same, tiled_matmul

from eqsat_tensor.builders import creation, pointwise, reductions, sizes
from eqsat_tensor.cli import run as command
from eqsat_tensor.codegen.llvm import compile_program
from eqsat_tensor.errors import ArgumentError, Error, ParseError, TargetError, UnsupportedError
from eqsat_tensor.ir.scope import Range
from eqsat_tensor.mlir import parse_mlir, to_mlir
from eqsat_tensor.ops import control, leaves
from eqsat_tensor.programs.program import function
from eqsat_tensor.runtime import load
from eqsat_tensor.targets import CpuTarget, target

RANDOM = np.random.default_rng(1)
M = sizes.size("m", max=64, multiple_of=2)
X, Y = creation.tensor("x", (M, 3)), creation.tensor("y", (M + 1,))
WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3)


def numbers(*shape):
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


@pytest.fixture(scope="module")
def kernel():
    product = X @ pointwise.constant(WEIGHTS).T * creation.scalar("scale")
    return compile_program(function([X, Y, creation.scalar("scale")], [product, Y, M * 3], "f"), CPU)


@pytest.fixture(scope="module")
def threaded():
    return compile_program(tiled_matmul("m", 37, 50, (6, 16, 1), "peel") + 1, target(CPU, threads=3))


def check(kernel, x, y):
    got = kernel(x, y, 2)
    np.testing.assert_array_equal(got[0], x @ WEIGHTS.T * 2, strict=True)
    assert_same(got[1:], (np.array(y), len(x) * 3))
    assert not np.shares_memory(got[1], y)


def test_any_strides_are_accepted_and_inputs_stay(kernel):
    x, y = numbers(4, 3), numbers(5)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(4, 3)
    layouts = [x, np.asfortranarray(x), x[::-1, ::-1], numbers(8, 9)[::2, ::3], np.broadcast_to(x[0], (4, 3))]
    for given in [*layouts, unaligned, pickle.loads(pickle.dumps(x))]:
        before = given.copy()
        check(kernel, given, y[::-1])
        assert_same(np.array(given), before)
    check(kernel, numbers(0, 3), numbers(1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((numbers(4, 3),), "takes 3 arguments"),
        ((numbers(4, 3).astype("d"), numbers(5), 1), "'x' of f must be .* float64"),
        ((numbers(4, 3).astype(">f4"), numbers(5), 1), "'x' of f must be"),
        ((numbers(4, 2), numbers(5), 1), r"shape \(4, 3\), but got \(4, 2\)"),
        ((numbers(4, 3), numbers(4), 1), r"'y' of f .* shape \(5,\)"),
        ((numbers(12), numbers(5), 1), r"shape \(12,\)"),
        ((numbers(3, 3), numbers(4), 1), "a multiple of 2"),
        ((numbers(66, 3), numbers(67), 1), "at most 64"),
        (([[1.0] * 3] * 4, numbers(5), 1), "got list"),
        ((numbers(4, 3), numbers(5), None), "got NoneType"),
    ],
)
def test_wrong_arguments_are_named(kernel, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        kernel(*(np.array(1, np.float32) if type(item) is int else item for item in arguments))


def test_plain_arguments_never_reach_python(threaded, monkeypatch):
    monkeypatch.setattr("eqsat_tensor.runtime.kernel.bind", None)
    result = threaded(numbers(5, 50), numbers(50, 37))
    assert result.flags.c_contiguous and result.flags.writeable and result.ctypes.data % 64 == 0


def test_calls_leak_no_references(threaded):
    a, b = numbers(5, 50), numbers(50, 37)
    watched = [a, b, np.dtype(np.float32), np.dtype(np.uint8)]
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    for _ in range(100):
        threaded(a, b)
    assert list(map(sys.getrefcount, watched)) == before


def test_an_impossible_size_is_a_memory_error():
    n = sizes.size("n")
    ones = creation.full((n, n, n), 1.0)
    for result in (ones, reductions.sum(ones)):
        kernel = compile_program(function([n], [result]), CPU)
        with pytest.raises(MemoryError):
            kernel(2**40)
        assert kernel(3).sum() == 27


def test_strided_and_read_only_memrefs():
    text = """func.func @f(%a: memref<4xf32>, %b: memref<4xf32>) {
      %0 = arith.constant 0 : index
      %x = memref.load %a[%0] : memref<4xf32>
      memref.store %x, %b[%0] : memref<4xf32>
      return }"""
    kernel, fixed, data = compile_program(parse_mlir(text)["f"], CPU), np.broadcast_to(np.float32(7), 4), numbers(8)
    assert kernel(fixed, data[::-2]) == ()
    assert data[7] == 7
    with pytest.raises(ArgumentError, match="'b', which is read-only"):
        kernel(numbers(4), fixed)
    with pytest.raises(ArgumentError, match="overlap"):
        kernel(data[:4], data[::2])


def test_threads_share_a_kernel_and_the_pool(threaded):
    problems = [(numbers(m, 50), numbers(50, 37)) for m in RANDOM.integers(0, 200, 300)]
    with ThreadPoolExecutor(4) as pool:
        for (a, b), got in zip(problems, pool.map(lambda both: threaded(*both), problems)):
            np.testing.assert_array_equal(got, a @ b + 1)


def test_a_call_releases_the_gil():
    start, ran, go = creation.scalar("x"), [], threading.Event()
    kernel = compile_program(control.loop([Range(0, 5_000_000)], start, lambda _, x: pointwise.sqrt(x + 1)), CPU)
    other, interval = threading.Thread(target=lambda: ran.append(go.wait())), sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        other.start()
        argument = np.array(1, np.float32)
        go.set()
        assert any(kernel(argument) and ran for _ in range(100))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_saved_kernel_runs_without_the_optimizer_and_after_a_fork(threaded, tmp_path):
    threaded.save(tmp_path / "k")
    script = """
import os, sys
sys.modules.update(egglog=None, z3=None)
import numpy as np
from eqsat_tensor.runtime import load
kernel, a, b = load(sys.argv[1]), np.ones((99, 50), "f"), np.ones((50, 37), "f")
assert (kernel(a, b) == 51).all() and "eqsat_tensor.codegen" not in sys.modules
if os.fork() == 0:
    os._exit(int(not all((kernel(a, b) == 51).all() for _ in range(50))))
sys.exit(os.wait()[1])
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, tmp_path / "k"], check=True, timeout=120)


def test_a_loaded_kernel_keeps_its_constants_and_checks(kernel, tmp_path):
    kernel.save(tmp_path / "k")
    for copy in (load(tmp_path / "k"), pickle.loads(pickle.dumps(kernel))):
        check(copy, numbers(6, 3), numbers(7))
        with pytest.raises(ArgumentError, match="a multiple of 2"):
            copy(numbers(3, 3), numbers(4), 1)


def test_files_that_are_not_kernels_are_refused(kernel, tmp_path):
    path = tmp_path / "k"
    kernel.save(path)
    data = path.read_bytes()
    first, _, body = data.split(b"\n", 2)
    newer = body.replace(b'"version": 2', b'"version": 3')
    for contents, message in [
        (b"", "not a saved kernel"),
        (data[:-9], "damaged"),
        (data[:900] + bytes([data[900] ^ 1]) + data[901:], "damaged"),
        (b"\n".join([first, hashlib.sha256(newer).hexdigest().encode(), newer]), "format version 3"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ParseError, match=message):
            load(path)
    with pytest.raises(Error, match="cannot read"):
        load(tmp_path / "absent")


def test_a_kernel_for_another_processor_is_saved_but_not_run(tmp_path):
    foreign = compile_program(X + 1, CpuTarget(isa="avx2" if CPU.isa == "neon" else "neon"))
    foreign.save(tmp_path / "k")
    for attempt in (lambda: foreign(numbers(2, 3)), lambda: load(tmp_path / "k")):
        with pytest.raises(UnsupportedError, match="cannot run here"):
            attempt()
    with pytest.raises(TargetError, match="only for a CPU"):
        compile_program(X + 1, target("h100"))


@pytest.mark.skipif(CPU.isa not in ("avx2", "avx512"), reason="needs an instruction set with optional features")
def test_a_missing_feature_is_named(kernel, tmp_path, monkeypatch):
    kernel.save(tmp_path / "k")
    monkeypatch.setattr("eqsat_tensor.runtime.machine._host_features", lambda: {"avx2": True})
    with pytest.raises(UnsupportedError, match="lacks fma"):
        load(tmp_path / "k")


def cli(*words):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args([*map(str, words), "--repeat", "1"]))


def test_the_run_command(tmp_path, capsys):
    source, saved, given, out = (tmp_path / name for name in ("f.mlir", "f.kernel", "x.npy", "y.npy"))
    source.write_text(to_mlir(function([X], [pointwise.maximum(X, leaves.scalar(0, "f32"))], "relu")))
    assert cli(source, "--size", "m=6", "--check", "--json", "--save", saved) == 0
    (row,) = json.loads(capsys.readouterr().out)["outputs"]
    assert (row["shape"], row["error"], row["agrees"]) == ([6, 3], 0, True)
    np.save(given, x := numbers(4, 3))
    assert cli(saved, given, "-o", out) == 0
    assert_same(np.load(out), np.maximum(x, 0))
    for words, message in [
        ((source, "--function", "g"), "no function @g"),
        ((source, "--size", "k=1"), "no size named 'k'"),
        ((source, "--size", "m=7"), "a multiple of 2"),
        ((source, source), r"not a \.npy array"),
        ((source, given, given), "got 2 inputs"),
        ((source, "--target", "h100"), "needs a CPU"),
    ]:
        with pytest.raises(Error, match=message):
            cli(*words, "-o", out)
    assert_same(np.load(out), np.maximum(x, 0))
