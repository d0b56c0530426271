"""An error never hides behind one that follows it."""

import errno
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.cli import main, targets
from eqsat_tensor.files import replace_file
from eqsat_tensor.lab import plugins

WINDOW = et.tensor("x", (64,))[2:40][1:20]


def fails_twice(*_):
    try:
        raise ZeroDivisionError("the first")
    finally:
        raise et.Error("the second")


def compare(**options):
    with ThreadPoolExecutor(1) as pool:
        return et.compare(WINDOW, "generic", executor=pool, **options).rows


def test_the_command_and_an_experiment_report_both_errors(monkeypatch, capsys):
    monkeypatch.setattr(targets, "run", fails_twice)
    assert main(["targets"]) == 1
    (row,) = compare(extractors=fails_twice)
    for text in (capsys.readouterr().err, row["error"]):
        assert text.index("ZeroDivisionError: the first") < text.index("the second")


def test_a_price_is_never_missing_without_a_reason(monkeypatch):
    from eqsat_tensor.search import cost_models as models

    with monkeypatch.context() as patch:
        compare()  # so that only the last pricing, which looks `estimate` up when it runs, is broken
        patch.setattr(models, "estimate", fails_twice)
        (row,) = compare()
    assert row["prices"] == {} and "not priced by full: ZeroDivisionError" in row["error"]


def test_a_failed_write_is_not_blamed_on_its_clean_up(tmp_path, monkeypatch):
    def refuse(number, text):
        def call(*_, **__):
            raise OSError(number, text)

        return call

    monkeypatch.setattr(Path, "open", refuse(errno.ENOSPC, "the disk is full"))
    monkeypatch.setattr(Path, "unlink", refuse(errno.EROFS, "the disk is read-only"))
    with pytest.raises(et.Error, match="the disk is full"):
        replace_file(tmp_path / "out", "text")


def test_an_interrupted_plugin_is_not_taken_for_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text("raise KeyboardInterrupt\nRULES = []\n")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            plugins.load(f"{tmp_path}/mine.py:RULES")


def test_a_fault_is_reported_before_a_write_to_a_read_only_memref():
    text = """func.func @f(%m: memref<4xf32>, %i: index) -> f32 {
      %zero = arith.constant 0 : index
      %one = arith.constant 1.0 : f32
      memref.store %one, %m[%zero] : memref<4xf32>
      %r = memref.load %m[%i] : memref<4xf32>
      return %r : f32
    }"""
    kernel, fixed = et.compile(et.parse_mlir(text)["f"]), np.broadcast_to(np.float32(7), 4)
    with pytest.raises(et.UndefinedBehaviorError):
        kernel(fixed, 9)
    with pytest.raises(et.ArgumentError, match="read-only"):
        kernel(fixed, 1)
