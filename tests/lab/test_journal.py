"""A damaged row costs an experiment that row's cell and nothing more."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import eqsat_tensor as et
from eqsat_tensor.extract import EGraph, Node, to_json

EXTRACTORS = ["tree", "greedy", "top-k"]


def edited(change):
    return lambda line: json.dumps(change(json.loads(line))).encode() + b"\n"


DAMAGE = {
    "a missing field": edited(lambda row: {key: value for key, value in row.items() if key != "program"}),
    "a missing checksum": edited(lambda row: {key: value for key, value in row.items() if key != "checksum"}),
    "a field of another type": edited(lambda row: row | {"prices": None}),
    "a key that is a list": edited(lambda row: row | {"key": [row["key"]]}),
    "another price": edited(lambda row: row | {"prices": {"full": 1.0}}),
    "not a number": edited(lambda row: row | {"graph_cost": float("nan")}),
    "a list": edited(list),
    "cut short, with its line end": lambda line: line[: len(line) // 2],
    "not text": lambda line: line[:30] + bytes(range(256)),
    "deeply nested": lambda line: b'{"key":' * 100_000 + b"\n",
    "a huge number": lambda line: b"9" * 100_000 + b"\n",
}
RESAVED = {
    "without line ends": lambda data: data.replace(b"\n", b""),
    "by Notepad": lambda data: data.decode().replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": lambda data: data.decode().encode("utf-16"),
    "with zeros after a crash": lambda data: data + bytes(4096),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("eqsat_tensor.lab.comparison.Comparison.plots", lambda self: {})
    monkeypatch.setattr("gc.collect", lambda: 0)  # each job's collection is most of its time here
    (tmp_path / "graph.json").write_text(to_json(EGraph([Node("a", 0, (), 6), Node("b", 0, (), 5)], [0])))

    def run():
        warnings = []
        with ThreadPoolExecutor(1) as pool:
            options = {"extractors": EXTRACTORS, "output": tmp_path, "executor": pool, "warn": warnings.append}
            found = et.compare(tmp_path / "graph.json", **options)
        assert [(row["extractor"], row["prices"]) for row in found.rows] == [(e, {"full": 5}) for e in EXTRACTORS]
        return found.reused, warnings

    assert run() == (0, [])
    return run


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_only_the_damaged_row_runs_again(damage, run, tmp_path):
    first, second, third = (tmp_path / "rows.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "rows.jsonl").write_bytes(first + damage(second) + third)
    reused, (warning,) = run()
    assert reused == 2 and re.search(r"rows.jsonl:2: this row is damaged", warning)
    assert run() == (3, [])


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_whole_rows_are_found_in_a_file_saved_again(resave, run, tmp_path):
    (tmp_path / "rows.jsonl").write_bytes(resave((tmp_path / "rows.jsonl").read_bytes()))
    assert run() == (3, [])
