"""ONNX files: external data, damage, and the commands that take them."""

import json
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import eqsat_tensor as et
from eqsat_tensor.cli import main
from eqsat_tensor.ir.term import walk

WEIGHT = np.arange(96, dtype="f4").reshape(8, 12) / 50 - 1
BIAS = np.arange(12, dtype="f4")
X = np.ones((3, 8), "f4")


def layer(total="Add(product, b)"):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        layer (float[n, 8] x) => (float[n, 12] y) {{ product = MatMul(x, w) y = {total} }}""")
    model.graph.initializer.extend([numpy_helper.from_array(WEIGHT, "w"), numpy_helper.from_array(BIAS, "b")])
    return model


def saved_apart(folder, location=None):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(layer(), path, save_as_external_data=True, size_threshold=0, location="weights.bin")
    if location is not None:
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
    return path


def test_importing_the_package_does_not_import_onnx():
    code = "import sys, eqsat_tensor as et; et.from_onnx; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_external_data_is_mapped(tmp_path):
    program = et.from_onnx(saved_apart(tmp_path))
    np.testing.assert_allclose(et.evaluate(program, X), X @ WEIGHT + BIAS, atol=1e-5)
    (array,) = (term.attrs.value.array for term in walk(program.roots) if term.shape == WEIGHT.shape)
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    assert isinstance(array, np.memmap)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, way):
    outside = saved_apart(tmp_path / "other").with_name("weights.bin")
    location = {"parent": "../other/weights.bin", "absolute": str(outside), "link": "link.bin"}[way]
    path = saved_apart(tmp_path / "model", location)
    path.with_name("link.bin").symlink_to(outside)
    with pytest.raises(et.ParseError, match=r"'w', initializer 'b': .* outside the model's folder"):
        et.from_onnx(path)


def test_a_folder_of_links_into_one_cache_is_read(tmp_path):
    blobs, snapshot = saved_apart(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(blob)
    assert et.from_onnx(snapshot / "model.onnx") == et.from_onnx(layer())


def test_missing_and_short_external_data_is_named(tmp_path):
    path = saved_apart(tmp_path)
    data = path.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(et.ParseError, match=r"initializer 'b': .* cut short"):
        et.from_onnx(path)
    data.unlink()
    with pytest.raises(et.ParseError, match=r"initializer 'w', initializer 'b': .*'weights.bin' is missing"):
        et.from_onnx(path)
    with pytest.raises(et.UnsupportedError, match="give the model's path"):
        et.from_onnx(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "no outputs"), (b"<html>Not found</html>", "not an ONNX model"), (b"version https://git-lfs", "Git LFS")],
)
def test_another_kind_of_file_is_refused(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(et.ParseError, match=rf"model\.onnx: .*{message}"):
        et.from_onnx(tmp_path / "model.onnx")


def test_a_damaged_file_gives_only_our_errors():
    model = layer("Softmax <axis = 1> (product)")
    del model.graph.initializer[1]
    whole, draw, refused = model.SerializeToString(), random.Random(0), 0
    for _ in range(600):
        data = bytearray(whole)
        data[draw.choice([draw.randrange(90), -draw.randrange(1, 60)])] = draw.choice([0, 1, 3, 7, 200, 255])
        try:
            et.from_onnx(bytes(data[: draw.choice([None, None, draw.randrange(len(data))])]))
        except (et.ParseError, et.UnsupportedError):
            refused += 1
    assert refused > 300


def test_the_commands_take_a_model(tmp_path, capsys):
    model, other = str(saved_apart(tmp_path)), str(tmp_path / "other.onnx")
    given, result, mlir = (str(tmp_path / name) for name in ("x.npy", "y.npy", "out.mlir"))
    np.save(given, X)
    assert main(["run", model, given, "-o", result, "--repeat", "1"]) == 0
    np.testing.assert_allclose(np.load(result), X @ WEIGHT + BIAS, atol=1e-5)
    assert main(["optimize", model, "--target", "generic", "-o", mlir]) == 0
    assert main(["check", model, mlir, "--strict"]) == 0
    for total, status in (("Add(b, product)", 0), ("Sub(product, b)", 1)):
        onnx.save(layer(total), other)
        assert main(["check", model, other, "--strict"]) == status
    capsys.readouterr()
    assert main(["compare", model, "--targets", "generic", "--extractors", "greedy", "--json"]) == 0
    assert [row["status"] for row in json.loads(capsys.readouterr().out)["rows"]] == ["ok"]


def test_optimize_does_not_write_mlir_over_a_model(tmp_path, capsys):
    path = saved_apart(tmp_path)
    before = path.read_bytes()
    assert main(["optimize", str(path), "-o", str(path)]) == 1
    assert "cannot be written as ONNX" in capsys.readouterr().err
    assert path.read_bytes() == before
