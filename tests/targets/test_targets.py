import argparse
import json
import pickle

import pytest

from eqsat_tensor.cli import targets as command
from eqsat_tensor.errors import Error, TargetError
from eqsat_tensor.targets import NAMES, GpuTarget, target, to_toml


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_target_survives_a_file_and_a_pickle(name, tmp_path):
    shipped, path = target(name), tmp_path / "mine.toml"
    path.write_bytes(b"\xef\xbb\xbf" + ("# 目标\n" + to_toml(shipped)).replace("\n", "\r\n").rstrip().encode())
    assert target(path) == target(str(path)) == pickle.loads(pickle.dumps(shipped)) == shipped
    assert hash(target(path)) == hash(shipped)
    assert not isinstance(shipped, GpuTarget) or shipped.sources


def test_overrides():
    held = target("cpu", isa="avx2", threads=1)
    assert (held.vector_bytes, held.vector_registers, held.threads) == (32, 16, 1)
    assert target("h100").native_shape("f32") is None
    assert target("h100", tf32=True).native_shape("f32") == (16, 8, 8)
    slow = target("h100", calibration={"launch_us": 9})
    assert (slow.calibration.launch_us, slow.calibration.overlap) == (9, target("h100").calibration.overlap)
    with pytest.raises(TargetError, match="did you mean `threads`"):
        target("cpu", thread=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("units = 132", "units = -1", r"mine.toml:\d+:1: .*`units` must be a positive integer"),
        ("units = 132", "units = 1.5", "`units` must be a positive integer"),
        ("units = 132", "unit = 132", "`unit` is unknown"),
        ("units = 132", "", "`units` is missing"),
        ("clock_ghz = 1.98", "clock_ghz = nan", "`clock_ghz`"),
        ("clock_ghz = 1.98", "clock_ghz = inf", "`clock_ghz`"),
        ("version = 1", "version = 2", "`version` is 2"),
        ('kind = "gpu"', 'kind = ["gpu"]', "`kind`"),
        ("tflops = 989.0", 'tflops = "fast"', "`matrix.f16.tflops`"),
        ("[16, 8, 16], [16, 8, 8]", "[16, 8]", "`matrix.f16.shapes`"),
        ("warp_size = 32", "warp_size = 33", "power of two"),
        ("shared_bytes_per_unit = 233472", "shared_bytes_per_unit = 4", "`shared_bytes_per_block`"),
        ("units = 132", "units = = 132", r"mine.toml:\d+:9: this is not TOML"),
    ],
)
def test_a_bad_file_names_its_key(old, new, message, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(to_toml(target("h100")).replace(old, new, 1))
    with pytest.raises(TargetError, match=message):
        target(path)


def test_an_unknown_name_lists_the_known_and_a_missing_file_is_named():
    with pytest.raises(TargetError, match="a100, h100"):
        target("h1000")
    with pytest.raises(Error, match=r"absent\.toml: cannot read"):
        target("absent.toml")


def test_the_listing_says_which_were_measured(capsys):
    assert command.run(argparse.Namespace(target=None, json=True)) == 0
    measured = {row["name"]: bool(row["measured"]) for row in json.loads(capsys.readouterr().out)["targets"]}
    assert list(measured) == list(NAMES)
    assert measured["a100"] and measured["h100"] and not measured["mi300x"]
