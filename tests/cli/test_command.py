"""`eqsat-tensor optimize`."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import real_mlir
from cpus import CPUS, target_file

import eqsat_tensor as et
from eqsat_tensor.cli import main

LAYER = Path(__file__).parents[2] / "examples" / "layer.mlir"
SLICES = """func.func @two(%x: tensor<16xf32>) -> tensor<4xf32> {
  %a = tensor.extract_slice %x[2] [8] [1] : tensor<16xf32> to tensor<8xf32>
  %b = tensor.extract_slice %a[1] [4] [1] : tensor<8xf32> to tensor<4xf32>
  return %b : tensor<4xf32>
}
func.func @same(%x: f32) -> f32 {
  return %x : f32
}
func.func @foreign(%x: f32) -> f32 {
  %y = nobody.knows this[%x] : f32
  return %y : f32
}
"""


def test_the_report_gives_each_functions_status(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SLICES.encode())))
    assert main(["optimize", "-", "--target", "generic", "--report", str(tmp_path / "r.json")]) == 0
    out, err = capsys.readouterr()
    report = json.loads((tmp_path / "r.json").read_text())
    rows = [(row["name"], row["status"], row["input_cost"], row["cost"]) for row in report["functions"]]
    assert report["version"] == 1
    assert rows == [("two", "optimized", 2, 1), ("same", "unchanged", 0, 0), ("foreign", "skipped", None, None)]
    assert "%x[3] [4] [1]" in out and "nobody.knows this[%x]" in out
    assert "<stdin>:10:" in err and "nobody.knows" in err


@pytest.mark.parametrize("target", ["avx512", "h100"])
def test_the_optimized_layer_is_valid_mlir_on_vectors(tmp_path, target):
    target = target_file(tmp_path, CPUS[target]) if target in CPUS else target
    assert main(["optimize", str(LAYER), "--target", target, "-o", str(tmp_path / "out.mlir")]) == 0
    text = (tmp_path / "out.mlir").read_text()
    real_mlir.verify(text)
    assert "vector.transfer_write" in text and "linalg.matmul" not in text


@pytest.mark.parametrize(
    ("old", "new", "options", "words"),
    [
        ("517x1023", "518x1023", [], ["in.mlir:", "517", "518", "^"]),
        ("ins(", "ins((", [], ["in.mlir:", "^"]),
        ("", "", ["--target", "h1000"], ["h1000", "h100"]),
        (None, None, [], ["in.mlir", "No such file"]),
    ],
    ids=["shape mismatch", "syntax error", "unknown target", "missing file"],
)
def test_bad_input_gives_one_message_and_keeps_the_output(tmp_path, capsys, old, new, options, words):
    source, output = tmp_path / "in.mlir", tmp_path / "out.mlir"
    output.write_text("precious")
    if old is not None:
        source.write_text(LAYER.read_text().replace(old, new))
    assert main(["optimize", str(source), "-o", str(output), *options]) == 1
    out, err = capsys.readouterr()
    assert not out and err.count("error:") == 1 and all(word in err for word in words)
    assert output.read_text() == "precious"


def test_bad_usage_exits_with_2():
    with pytest.raises(SystemExit) as stop:
        main(["optimize", str(LAYER), "--tile", "4,x"])
    assert stop.value.code == 2


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, eqsat_tensor; print({'numpy', 'egglog', 'z3', 'llvmlite'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_every_public_name_exists():
    assert all(callable(getattr(et, name)) for name in et.__all__)


def test_a_fault_in_one_search_copies_that_function(tmp_path, capsys):
    (tmp_path / "in.mlir").write_text(SLICES)
    (tmp_path / "model.py").write_text("def cost(work, target):\n    return 1 / (work.op != 'extract_slice')\n")
    assert main(["optimize", str(tmp_path / "in.mlir"), "--cost-model", f"{tmp_path}/model.py:cost"]) == 0
    out, err = capsys.readouterr()
    assert out == SLICES and "@two is copied unchanged" in err and "ZeroDivisionError" in err
