"""Experiments, the result page, and asking why not."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import Executor, Future
from html.parser import HTMLParser

import pytest
from cpus import CPU, runnable

import eqsat_tensor as et
from eqsat_tensor.cli import main
from eqsat_tensor.extract import EGraph, Node, extract, from_json, to_json
from eqsat_tensor.search import retrying
from eqsat_tensor.search.cost_models import price
from eqsat_tensor.search.page.report import render

NASTY = '=<script>document.title="run"</script>$\\x$'
x = et.tensor("x", (64,), "f32")
SLICES = x[2:40][1:20][3:9]
MATMUL = et.tensor("a", (45, 33), "f32") @ et.tensor("b", (33, 50), "f32")


class Here(Executor):
    """Runs each job at once, in this process."""

    jobs = 0

    def submit(self, fn, /, *args):
        self.jobs += 1
        future = Future()
        future.set_result(fn(*args))
        return future


@pytest.fixture
def graph_file(tmp_path):
    nodes = [Node("p", 0, (), 6), Node("l", 1, (), 5), Node("lp", 1, (0,)), Node("r", 2, (), 5), Node("rp", 2, (0,))]
    (tmp_path / "halves.json").write_text(to_json(EGraph(nodes, [1, 2])))
    return tmp_path / "halves.json"


@pytest.fixture(scope="module")
def on_h100():
    return et.optimize(et.maximum(MATMUL, 0.0), target="h100", cache=False)


@pytest.fixture(scope="module")
def on_cpu():
    return et.optimize(MATMUL, target=CPU, cache=False)


def broken(graph, time_limit):
    raise ZeroDivisionError("on purpose")


def crash(graph, time_limit):
    os._exit(3)


def test_one_search_serves_every_cell_and_every_model_prices_every_pick(monkeypatch):
    searches = []
    monkeypatch.setattr(retrying, "Search", lambda *a, real=retrying.Search, **k: searches.append(a) or real(*a, **k))
    models = {"full": "full", "nodes": "nodes", "ops": lambda work, target: work.arithmetic}
    cpu = runnable(CPU)
    found = et.compare(MATMUL, cpu, cost_models=models, extractors=["greedy", "exact"], measure=True, executor=Here())
    assert len(searches) == 1 and len(found.rows) == 6
    rows = {row["cost_model"]: row for row in found.rows if row["extractor"] == "greedy"}
    assert all(set(row["prices"]) == {*models, "measured"} and row["prices"]["measured"] > 0 for row in found.rows)
    assert rows["nodes"]["regrets"]["nodes"] == 0 < rows["nodes"]["regrets"]["full"]
    direct = et.optimize(MATMUL, target=cpu, cost_model="nodes", extractor="greedy", cache=False)
    assert rows["nodes"]["prices"]["full"] == price(direct.program, cpu)


def test_rule_sets_and_a_users_closures_reach_worker_processes():
    n, weight = et.size("n"), 2
    y = et.tensor("y", (n,), "f32")
    mine = et.rule("twice", y * 1.0 * 1.0, y * 1.0, when=n > 3, assumed=True)
    found = et.compare(
        {"slices": SLICES, "ones": x * 1.0 * 1.0},
        "generic",
        rule_sets={"none": [], "slices": "slices", "mine": [mine]},
        cost_models=lambda work, target: weight * (work.kind == "tensor" and work.op != "input"),
        executor=1,
    )
    costs = {(row["program"], row["rules"]): row["prices"]["<lambda>"] for row in found.rows}
    assert costs["slices", "slices"] == 2 < costs["slices", "none"] == costs["slices", "mine"] == 6
    assert costs["ones", "mine"] < costs["ones", "none"]


def test_a_failed_cell_or_a_dead_worker_loses_no_other(graph_file, tmp_path):
    (tmp_path / "bad.json").write_text("{")
    found = et.compare([graph_file, tmp_path / "bad.json"], extractors=[crash, broken, "exact"], executor=1)
    died, raised, good, *unread = found.rows
    assert "status 3" in died["error"] and "ZeroDivisionError: on purpose" in raised["error"]
    assert (good["prices"], good["optimal"]) == ({"full": 8}, True)
    assert all("bad.json:1:2: not JSON" in row["error"] for row in unread) and "failed" in str(found)
    found = et.compare(SLICES, "generic", extractors=[broken, "tree"], executor=Here())
    assert [row["status"] for row in found.rows] == ["failed", "ok"]


def test_an_interrupted_run_resumes(graph_file, tmp_path, monkeypatch):
    monkeypatch.setattr("eqsat_tensor.lab.comparison.Comparison.plots", lambda self: {})

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    def jobs_run(**options):
        here = Here()
        found = et.compare(graph_file, extractors=["tree", "greedy", "exact"], output=out, executor=here, **options)
        assert len(found.rows) == 3
        return here.jobs

    out = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        jobs_run(progress=interrupt)
    with open(out / "rows.jsonl", "a") as journal:
        journal.write('{"version": 1, "cut sh')
    with pytest.warns(UserWarning, match="rows.jsonl:3: this row is damaged"):
        assert [jobs_run(), jobs_run(), jobs_run(resume=False), jobs_run(seed=1)] == [1, 0, 3, 3]
        graph_file.write_text(graph_file.read_text().replace("6.0", "7.0"))
        assert jobs_run() == 3


def test_the_command_writes_every_form_and_notices_an_edited_plugin(graph_file, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    (tmp_path / "p.mlir").write_text(et.to_mlir(SLICES))
    plugin = tmp_path / "mine.py"
    source = "from eqsat_tensor.extract import extract\ndef pick(g, limit):\n    return extract(g, '{}').choices\n"
    words = ["compare", str(graph_file), str(tmp_path / "p.mlir"), "--targets", "generic", "-j", "1"]
    words += ["--extractors", f"greedy,{plugin}:pick", "-o", str(tmp_path / "out")]
    for inner, cost, reused in (("tree", 10, ""), ("exact", 8, "2 of 4 cells were done already\n")):
        plugin.write_text(source.format(inner))
        assert main(words) == 0
        printed = capsys.readouterr()
        assert re.search(rf"halves +pick +{cost} +0.0%", printed.out) and printed.err == reused
    report = json.loads((tmp_path / "out" / "results.json").read_text())
    assert (report["version"], report["seed"], report["limits"]["extraction_seconds"]) == (1, 0, 10)
    assert report["rows"][0]["regrets"] == {"full": 0.25} and "egglog" in report["versions"]
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == {"cost-time", "regret", "growth"}


def test_a_file_is_known_by_its_extension_in_any_case(tmp_path):
    (tmp_path / "MINE.PY").write_text("def flat(work, target):\n    return 1\n")
    (tmp_path / "NONE.EGG").write_text("; to be written")
    options = {"rule_sets": str(tmp_path / "NONE.EGG"), "executor": Here()}
    with pytest.warns(UserWarning, match="NONE.EGG holds no egglog command"):
        (row,) = et.compare(SLICES, "generic", cost_models=f"{tmp_path}/MINE.PY:flat", **options).rows
    assert (row["rules"], row["cost_model"], row["status"]) == ("NONE.EGG", "flat", "ok")
    with pytest.raises(et.ArgumentError, match=r"MINE.PY:NAME\nhint: it defines flat"):
        et.compare(SLICES, "generic", cost_models=f"{tmp_path}/MINE.PY")


class Fitted:
    """Like a network, it does not show its weights."""

    def __init__(self, weight):
        self.weight = weight

    def __call__(self, work, target):
        return self.weight * work.bytes

    def __repr__(self):
        return "Fitted()"


def test_a_model_that_was_fitted_again_is_not_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr("eqsat_tensor.lab.comparison.Comparison.save", lambda *_: None)
    runs = (et.compare(SLICES, "generic", cost_models=Fitted(w), output=tmp_path, executor=Here()) for w in (1, 1, 2))
    assert [comparison.reused for comparison in runs] == [0, 1, 0]


def test_a_results_egraph_and_an_unrolling_can_be_compared():
    graph = et.optimize(SLICES, "generic").egraph
    assert et.compare(graph, executor=Here()).rows[0]["graph_cost"] == pytest.approx(1, abs=1e-3)
    negated = -et.vector("v", (4, 8))
    sets = {"whole": "default", "halves": et.Unrolling((2, 8))}
    whole, halves = et.compare(negated, "generic", rule_sets=sets, executor=Here()).rows
    assert whole["pick"] != halves["pick"]


def test_a_dask_cluster_gives_the_same_rows(graph_file):
    distributed = pytest.importorskip("distributed")
    options = {"extractors": ["greedy", lambda graph, limit: extract(graph, "exact")]}
    local = et.compare([graph_file, SLICES], "generic", executor=Here(), **options)
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as c:
        remote = et.compare([graph_file, SLICES], "generic", executor=c.scheduler_address, **options)
    assert [row["prices"] for row in remote.rows] == [row["prices"] for row in local.rows] and not remote.failures


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extractors": "best"}, "unknown extractor"),
        ({"extractors": []}, "at least one extractor"),
        ({"cost_models": "speed"}, "unknown cost model"),
        ({"cost_models": {"full": "nodes"}}, "are taken"),
        ({"rule_sets": "nothing"}, "unknown rule"),
        ({"targets": "h100", "measure": True}, "no program has a CPU target"),
        ({"executor": 0}, "worker processes"),
    ],
)
def test_a_bad_design_is_refused_before_any_work(options, message):
    with pytest.raises(et.ArgumentError, match=message):
        et.compare(SLICES, **options)


def test_names_stay_text_in_tables_and_plots(tmp_path):
    pytest.importorskip("matplotlib")
    found = et.compare({NASTY: SLICES}, "generic", extractors={NASTY: "tree"}, executor=Here(), output=tmp_path)
    (line,) = csv.DictReader(io.StringIO(found.to_csv()))
    assert (line["program"], line["priced_by"], line["price"], line["version"]) == (f"'{NASTY}", "full", "1.0", "1")
    assert "script" not in Page(found._repr_html_()).tags


def test_the_extract_command(graph_file, capsys):
    assert main(["extract", str(graph_file), "--extractor", "exact", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["version"], report["cost"], report["lower_bound"], report["optimal"]) == (1, 8, 8, True)
    assert report["choices"] == {"c0": "n0", "c1": "n2", "c2": "n4"}
    assert main(["extract", f"{graph_file}.missing"]) == 1 and "cannot read" in capsys.readouterr().err


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href") and not value.startswith("#")]

    def handle_data(self, data):
        self.text += data


def nasty_page():
    named = et.tensor(NASTY, (8,), "f32")
    y = et.tensor("y", (et.size("n"),), "f32")
    rules = [et.rule(NASTY, y * 1.0, y, assumed=True)]
    return render([(NASTY, et.optimize(et.function([named], [named * 1.0], name=NASTY), "generic", rules=rules))])


def test_the_page_is_whole_and_the_notebook_shows_the_same(on_h100):
    page = Page(render([("main", on_h100)]))
    for part in ("Before", "After", "Conditions proved", "Why it lost", "Where the cost goes", "Matches", "blocks of"):
        assert part in page.text
    assert "svg" in page.tags and not page.links
    assert Page(on_h100._repr_html_()).text.partition("main on h100")[2] in page.text


def test_names_stay_text_in_the_page():
    page = Page(nasty_page())
    assert "script" not in page.tags and f"Assumed without proof: {NASTY}" in page.text


def test_a_browser_shows_the_page(tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    (tmp_path / "page.html").write_text(nasty_page())
    command = [browser, "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command += [f"--user-data-dir={tmp_path}", "--dump-dom", (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>=&lt;script&gt;" in shown and "<script" not in shown and 'class="chosen"' in shown


@pytest.mark.parametrize("extractor", ["tree", "greedy", "top-k", "exact"])
def test_each_extractor_works_in_optimize(extractor):
    assert et.optimize(SLICES, target="generic", extractor=extractor).cost == 1


@pytest.mark.parametrize("target", ["generic", "h100"])
def test_emitted_egraphs_replay_and_extract(target, tmp_path, capsys):
    from egglog import bindings

    (tmp_path / "p.mlir").write_text(et.to_mlir(SLICES if target == "generic" else MATMUL))
    words = ["optimize", str(tmp_path / "p.mlir"), "--target", target, "--report", str(tmp_path / "r.json"), "--emit"]
    assert main([*words, "egraph"]) == 0
    text = capsys.readouterr().out
    (row,) = json.loads((tmp_path / "r.json").read_text())["functions"]
    # A launch's node has the price of a sketch, and the report that of the finished program.
    assert extract(from_json(text), "exact").cost == pytest.approx(
        row["cost"] * (1 if target == "generic" else 1e9), rel=0.01 if target == "generic" else 0.1
    )
    assert all(set(node) == {"op", "children", "eclass", "cost"} for node in json.loads(text)["nodes"].values())
    assert main([*words, "egglog"]) == 0
    script, egraph = capsys.readouterr().out, bindings.EGraph()
    egraph.run_program(*egraph.parse_program(script))
    assert script.splitlines()[-1].startswith("(check (= (value ")
    with pytest.raises(bindings.EggSmolError):
        egraph.run_program(*egraph.parse_program("(check (= (value 0) (value 2)))"))


def test_contains_finds_a_users_own_spelling():
    result = et.optimize(SLICES, target="generic")
    assert result.contains(x[3:22][3:9]) == (True, 2) and result.contains(x[6:12]) == (True, 1)
    assert result.contains(x[7:13]) == (False, 1)


@pytest.mark.parametrize("which", ["on_cpu", "on_h100"])
def test_contains_finds_schedules_that_it_did_not_hand_out(which, request):
    result = request.getfixturevalue(which)
    for candidate in result._outcome.top(4)[1:]:
        assert result.contains(candidate.program) == (True, candidate.estimate.cost)
        assert result.contains(et.parse_mlir(et.to_mlir(candidate.program))["main"])
    other = et.optimize(
        result._outcome.search.program,
        result._outcome.search.options.target,
        tile=(7, 9, 5) if which == "on_cpu" else (256, 16, 64),
    )
    assert not result.contains(other.program)


def test_explain_names_a_rules_failed_guard():
    n = et.size("n")
    y = et.tensor("y", (n,), "f32")
    mine = et.rule("small-only", y * 1.0, y, when=n < 10, assumed=True)
    text = et.optimize(x * 1.0, target="generic", rules=[mine]).explain(rule="small-only")
    assert re.search(r"small-only: [1-9]\d* matches, 0 fired, 0 pruned", text) and "failed x" in text
