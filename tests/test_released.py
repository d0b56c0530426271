"""Programs written for release 0.1.0 keep working, and what it stored still opens. See released/README.md."""

import csv
import json
import pickle
import platform
import runpy
import shutil
import sys
import tomllib
from pathlib import Path

import interface
import numpy as np
import pytest

import eqsat_tensor as et
from eqsat_tensor.cli import main
from eqsat_tensor.extract import extract, read_egraph
from eqsat_tensor.search.gpu_export import read_timings
from eqsat_tensor.targets import to_toml

RELEASED = Path(__file__).parent / "released"
COMPARE = "compare inputs/window.mlir egraph.json --target generic --extractors tree,greedy -j 1"
PRINTED = {
    "prove.json": "prove inputs/rules.py --json",
    "check.json": "check inputs/before.mlir inputs/after.mlir --json",
    "extract.json": "extract egraph.json --extractor exact --json",
    "compare.json": f"{COMPARE} --json",
    "run.json": "run inputs/window.mlir --check --repeat 1 --json",
    "targets.json": "targets cpu.toml --json",
    "pick.json": "gpu pick gpu --json",
}


def stored(name):
    return json.loads((RELEASED / name).read_text())


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A copy of the released files, as the working folder."""
    shutil.copytree(RELEASED, tmp_path / "released")
    monkeypatch.chdir(tmp_path / "released")
    return tmp_path / "released"


def lost(released, today, place="$"):
    """The places of a released JSON value that today's lacks, or fills with another type."""
    if isinstance(released, dict) and isinstance(today, dict):
        missing = [f"{place}.{key}" for key in released if key not in today]
        return missing + [p for k in released if k in today for p in lost(released[k], today[k], f"{place}.{k}")]
    if isinstance(released, list) and isinstance(today, list):
        if released and not today:
            return [f"{place}[]"]
        return [p for n, pair in enumerate(zip(released, today)) for p in lost(*pair, f"{place}[{n}]")]
    alike = released is None or type(released) is type(today) or (type(released), type(today)) == (float, int)
    return [] if alike else [place]


def test_a_lost_key_or_a_changed_type_is_noticed():
    released = {"rows": [{"cost": 1.5, "name": "a", "notes": ["b"]}]}
    assert not lost(released, {"rows": [{"cost": 2.0, "name": "c", "notes": ["d"], "more": 1}]})
    assert lost(released, {"rows": [{"cost": "2", "notes": []}]}) == [
        "$.rows[0].name",
        "$.rows[0].cost",
        "$.rows[0].notes[]",
    ]


@pytest.mark.parametrize(
    ("today", "fits"),
    [
        (["x", "axis=None", "dtype=None", "*only", "keep=False"], True),
        (["x", "axis=None", "keep=False"], True),
        (["x", "dtype=None", "axis=None", "*only", "keep=False"], False),
        (["x", "axis=0", "*only", "keep=False"], False),
        (["x", "*only", "axis=None", "keep=False"], False),
        (["x", "axis=None"], False),
        (["x", "axis=None", "*only", "keep=False", "needed"], False),
    ],
)
def test_only_additions_to_a_signature_pass(today, fits):
    assert interface.accepts_calls_of(["x", "axis=None", "*only", "keep=False"], today) == fits


def test_every_released_name_takes_its_released_arguments():
    released, today = stored("interface.json")["names"], interface.names()
    assert not released.keys() - today.keys()
    assert not {name: today[name] for name, old in released.items() if not interface.accepts_calls_of(old, today[name])}


def test_prove_takes_its_released_options(tmp_path):
    x = et.tensor("x", (et.size("n", min=4),), "f32")
    assert et.prove(et.rule("window", x[1:4][1:3], x[2:4]), effort=2.0, smt2=tmp_path).proved


def test_every_released_flag_is_unchanged():
    released, today = stored("interface.json")["flags"], interface.flags()
    assert not released.keys() - today.keys()
    for flag, facts in released.items():
        assert today[flag] | {"choices": None} == facts | {"choices": None}, flag
        if today[flag]["choices"] is not None:
            assert facts["choices"] and set(facts["choices"]) <= set(today[flag]["choices"]), flag
    commands = {flag.rpartition(" ")[0] for flag in released}
    added = [flag for flag in today if flag not in released and flag.rpartition(" ")[0] in commands]
    assert not [flag for flag in added if today[flag]["required"]]


@pytest.mark.parametrize("name", PRINTED)
def test_printed_json_keeps_every_key(name, copy, capsys):
    main(PRINTED[name].split())
    today = json.loads(capsys.readouterr().out)
    assert today["version"] == stored(name)["version"]
    assert not lost(stored(name), today)


def test_the_report_keeps_every_key(copy):
    assert main(["optimize", "inputs/before.mlir", "--target", "generic", "--report", "today.json"]) == 0
    today = json.loads((copy / "today.json").read_text())
    assert today["version"] == stored("report.json")["version"]
    assert not lost(stored("report.json"), today)


@pytest.mark.parametrize("name", ["cpu.toml", "gpu.toml"])
def test_a_target_file_opens_whole(name):
    released, today = tomllib.loads((RELEASED / name).read_text()), tomllib.loads(to_toml(et.target(RELEASED / name)))
    for key, value in released.items():
        assert value.items() <= today[key].items() if isinstance(value, dict) else value == today[key], key


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_a_saved_kernel_runs_where_its_code_can(machine, tmp_path):
    path = RELEASED / f"{machine}.kernel"
    if (sys.platform, platform.machine()) != ("linux", machine):
        # `load` reads and checks the whole file before it looks at the processor.
        with pytest.raises(et.UnsupportedError, match=f"cannot run here: it was compiled for {machine}"):
            et.load(path)
        return
    et.load(path).save(tmp_path / "again.kernel")
    for kernel in (et.load(path), et.load(tmp_path / "again.kernel")):
        for rows in (1, 5000):
            x = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)
            np.testing.assert_array_equal(kernel(x), x * np.float32([1, 2, 3, 4]))
        with pytest.raises(et.ArgumentError, match="x"):
            kernel(np.zeros((3, 5), np.float32))


def test_an_experiment_folder_resumes_and_loses_nothing(copy, capsys):
    folder, released = copy / "experiment", RELEASED / "experiment"
    assert main([*COMPARE.split(), "-o", "experiment"]) == 0
    assert "rows.jsonl" not in capsys.readouterr().err
    assert (folder / "rows.jsonl").read_text().startswith((released / "rows.jsonl").read_text())
    assert not lost(stored("experiment/results.json"), json.loads((folder / "results.json").read_text()))
    old, new = (next(csv.reader((each / "results.csv").read_text().splitlines())) for each in (released, folder))
    assert set(old) <= set(new)


def test_a_gpu_export_opens_whole_with_its_timings(copy):
    timings, report, manifest = read_timings("gpu"), stored("gpu/timings.json"), stored("gpu/manifest.json")
    assert timings.device == report["device"] and timings.target == et.target("gpu.toml")
    for problem, row, entry in zip(timings.problems, report["problems"], manifest["problems"], strict=True):
        assert problem.peers == {name: peer["seconds"] for name, peer in row["peers"].items()}
        assert [each.seconds for each in problem.kernels] == [each.get("seconds") for each in row["kernels"]]
        assert [each.predicted for each in problem.kernels] == [each["predicted"] for each in entry["kernels"]]
    assert main(["gpu", "pick", "gpu", "-o", "best"]) == 0
    for row in stored("pick.json")["problems"]:
        assert (copy / "best" / f"{row['name']}.py").read_text() == (copy / row["kernel"]).read_text()
    assert main(["gpu", "calibrate", "gpu", "-o", "fitted.toml"]) == 0
    assert et.target("fitted.toml").calibration.launch_us > timings.target.calibration.launch_us


def test_an_egraph_opens_whole_and_todays_has_its_fields(copy, capsys):
    released, graph = stored("egraph.json"), read_egraph("egraph.json")
    assert {graph.node_name(n): node.cost for n, node in enumerate(graph.nodes)} == {
        name: node["cost"] for name, node in released["nodes"].items()
    }
    assert extract(graph, "exact").cost == stored("extract.json")["cost"]
    assert main(["optimize", "inputs/window.mlir", "--target", "generic", "--emit", "egraph"]) == 0
    today = json.loads(capsys.readouterr().out)
    assert today["version"] == released["version"] and released.keys() <= today.keys()
    for table in ("nodes", "class_data"):
        assert all(next(iter(released[table].values())).keys() <= each.keys() for each in today[table].values())


def test_an_egglog_replay_still_runs():
    from egglog import bindings

    script, egraph = (RELEASED / "replay.egg").read_text(), bindings.EGraph()
    assert script.startswith("; eqsat-tensor egglog replay, version 1\n") and "(check " in script
    egraph.run_program(*egraph.parse_program(script))


def test_a_pickled_program_opens_as_the_same_terms():
    built = runpy.run_path(RELEASED / "inputs" / "program.py")["program"]
    assert pickle.loads((RELEASED / "program.pickle").read_bytes()) == built


def test_a_moved_module_is_found_at_its_old_path():
    from eqsat_tensor.cost.models import price
    from eqsat_tensor.ir import arrays, shapes
    from eqsat_tensor.ir.structured import STRUCTURED

    x = arrays.tensor("x", (2, 4))
    assert (x + x).op is STRUCTURED and shapes.pack(x, [1], [2]) is et.pack(x, [1], [2])
    assert price(x + x, et.target("generic")) > 0


def test_a_renamed_class_is_found_by_its_old_name():
    from eqsat_tensor.cost.gpu_kernel import GpuKernel
    from eqsat_tensor.mlir import tree

    assert GpuKernel is GpuKernel
    assert pickle.loads(b"ceqsat_tensor.mlir.tree\nShaped\n.") is tree.ShapedType
    assert pickle.loads(b"ceqsat_tensor.mlir.tree\nBlock\n.") is tree.BasicBlock
