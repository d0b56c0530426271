"""The extractors against brute force, the checker, and the file format."""

import csv
import gzip
import itertools
import json
import math
import random
import subprocess
import sys

import pytest

from eqsat_tensor.errors import ArgumentError, ParseError
from eqsat_tensor.extract import (
    EGraph,
    Extraction,
    ExtractionError,
    Node,
    anytime,
    check,
    extract,
    from_json,
    read_egraph,
    sample,
    to_json,
    top_k,
)
from eqsat_tensor.extract.annealing import Annealer
from eqsat_tensor.extract.bottom_up import by_tree_cost
from eqsat_tensor.extract.landmarks import find_landmarks
from eqsat_tensor.extract.prover import Prover
from eqsat_tensor.extract.reduce import reduce

COSTS = {
    "whole": lambda r: r.choice([0, 0, 1, 1, 2, 3, 5, 9]),
    "tiny": lambda r: r.random() * 1e-10,
    "negative": lambda r: r.choice([-3, -1, 0, 0, 1, 2, 4.5]),
    "wide": lambda r: 10.0 ** r.randint(-6, 12),
}


def random_graph(seed, kind, classes=None, most_nodes=3):
    """Cycles, forbidden nodes and several roots; each class's first node keeps it finite."""
    r = random.Random(seed)
    count = classes or r.randint(2, 8)
    nodes = []
    for eclass in range(count):
        for position in range(r.randint(1, most_nodes)):
            pool = range(count if position and r.random() < 0.6 else eclass)
            children = tuple(r.choice(pool) for _ in range(r.choice([0, 1, 2, 2, 3]) if pool else 0))
            cost = math.inf if position and r.random() < 0.1 else COSTS[kind](r)
            nodes.append(Node("op", eclass, children, cost))
    r.shuffle(nodes)
    return EGraph(nodes, [count - 1, *r.sample(range(count), r.randint(0, 2))])


def every_term(graph):
    """Each term's nodes and cost, by trying all choices; shares no code with the product."""

    def walk(choice, eclass, above):
        if eclass in above:
            return {None}
        below = (walk(choice, child, above | {eclass}) for child in graph.nodes[choice[eclass]].children)
        return {choice[eclass]}.union(*below)

    terms = {frozenset().union(*(walk(c, r, set()) for r in graph.roots)) for c in itertools.product(*graph.members)}
    costs = {term: math.fsum(graph.nodes[i].cost for i in term) for term in terms if None not in term}
    return {term: cost for term, cost in costs.items() if cost < math.inf}


def close(cost):
    return pytest.approx(cost, rel=1e-9, abs=0)


@pytest.mark.parametrize("kind", COSTS)
def test_every_extractor_against_brute_force(kind):
    for seed in range(120):
        graph = random_graph(seed, kind)
        terms = every_term(graph)
        least = min(terms.values())
        tree, greedy, exact = (extract(graph, name) for name in ("tree", "greedy", "exact"))
        for found in (tree, greedy, exact):
            assert terms[frozenset(found.choices.values())] == found.cost
            assert found.lower_bound <= least or found.lower_bound == close(least)
        assert greedy.cost <= tree.cost or greedy.cost == close(tree.cost)
        assert exact.optimal and exact.cost == close(least), seed
        assert [term.cost for term in top_k(graph, 4)] == close(sorted(terms.values())[:4]), seed
        drawn = [frozenset(term.choices.values()) for term in sample(graph, 6, seed)]
        assert len(set(drawn)) == len(drawn) >= min(2, len(terms)) and set(drawn) <= set(terms)


@pytest.mark.parametrize("kind", COSTS)
def test_each_stage_of_exact_against_brute_force(kind):
    for seed in range(200, 280):
        graph = random_graph(seed, kind)
        terms = every_term(graph)
        least = min(terms.values())
        assert sum(min(every_term(part.graph).values()) for part in reduce(graph)[1]) == close(least), seed
        landmarks = find_landmarks(graph)
        assert landmarks.bound <= least or landmarks.bound == close(least)
        assert all(term.intersection(cut) for term in terms for cut in landmarks.cuts)
        reports = []
        prover = Prover(graph, check(graph, by_tree_cost(graph)), reports.append)
        prover.run(math.inf)
        assert prover.best.optimal and prover.best.cost == close(least), seed
        assert all(report.lower_bound <= least or report.lower_bound == close(least) for report in reports)
        annealer = Annealer(graph, by_tree_cost(graph), seed)
        list(itertools.islice(annealer.moves(), 4))
        assert frozenset(check(graph, annealer.best).choices.values()) in terms


def set_cover(seed, rows=40, sets=30):
    r = random.Random(seed)
    nodes = [Node("set", index, (), r.randint(2, 9)) for index in range(sets)]
    nodes += [Node("pick", sets + row, (index,), 0) for row in range(rows) for index in r.sample(range(sets), 3)]
    return EGraph(nodes, range(sets, sets + rows))


@pytest.mark.parametrize("time_limit", [None, math.inf])
def test_the_second_process_closes_the_gap(time_limit, monkeypatch):
    monkeypatch.setattr(anytime, "_QUICK_CUTS", 0)
    graph = set_cover(1, rows=20, sets=12)
    covers = (
        sum(graph.nodes[index].cost for index in range(12) if mask >> index & 1)
        for mask in range(1 << 12)
        if all(any(mask >> graph.nodes[i].children[0] & 1 for i in graph.members[row]) for row in graph.roots)
    )
    found = extract(graph, "exact", time_limit)
    assert (found.cost, found.optimal) == (min(covers), True)


def test_exact_out_of_time_is_greedy_with_a_true_bound():
    graph = set_cover(2)
    found = extract(graph, "exact", 0)
    assert found.cost == extract(graph, "greedy").cost and not found.optimal
    assert found.lower_bound < found.cost


def test_greedy_counts_a_shared_class_once():
    graph = EGraph([Node("heavy", 0, (), 6), Node("twice", 1, (0, 0), 1), Node("alone", 1, (), 10)], [1])
    assert (extract(graph, "tree").cost, extract(graph, "greedy").cost) == (10, 7)


@pytest.mark.parametrize("extractor", ["tree", "greedy", "exact"])
def test_ties_go_to_the_earliest_node(extractor):
    nodes = [Node("x", 0), Node("y", 1), Node("first", 2, (1,)), Node("second", 2, (0,))]
    assert extract(EGraph(nodes, [2]), extractor).choices[2] == 2


@pytest.mark.parametrize("extractor", ["tree", "greedy", "exact"])
def test_a_deep_ladder_needs_no_recursion_and_does_not_overflow(extractor):
    count = 4000
    nodes = [Node("x", 0), Node("y", 1)] + [Node("f", i, (i - 1, i - 2)) for i in range(2, count)]
    nodes += [Node("back", i, (i + 1,)) for i in range(count - 1)]
    assert extract(EGraph(nodes, [count - 1]), extractor).cost == count


def test_samples_reach_every_node_and_repeat_by_seed():
    graph = set_cover(3, rows=8, sets=6)
    drawn = list(sample(graph, 8, seed=1))
    assert {i for term in drawn for i in term.choices.values()} == {i for o in graph.options for i in o}
    assert drawn == list(sample(graph, 8, seed=1)) != list(sample(graph, 8, seed=2))


def test_top_k_goes_on_from_another_extractor():
    graph = set_cover(4)
    start = extract(graph, "tree")
    costs = [term.cost for term in top_k(graph, 10, start)]
    assert len(costs) == 10 and costs == sorted(costs) and costs[0] <= start.cost


def test_top_k_takes_a_way_that_the_cheapest_completion_would_close_into_a_cycle():
    nodes = [Node("a", 0), Node("to", 0, (1,)), Node("back", 1, (0,)), Node("b", 1, (), 50)]
    nodes += [Node("far", 0, (), 100 + index) for index in range(120)]
    assert [term.cost for term in top_k(EGraph(nodes, [0]), 3)] == [1, 51, 100]


LOOP = EGraph([Node("x", 0), Node("f", 1, (0,)), Node("g", 0, (1,)), Node("no", 1, (), math.inf)], [1])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({1: 1}, "'c0' is needed, but has no choice"),
        ({1: 1, 0: 2}, "cycle"),
        ({1: 0}, "not a node of class 'c1'"),
        ({1: "f"}, "not a node of class 'c1'"),
        ({1: 3}, "subsumed or costs infinity"),
        (None, "returned NoneType"),
        (Extraction({1: 1, 0: 0}, 2, lower_bound=3), "claims a lower bound"),
    ],
)
def test_the_checker_refuses(answer, message):
    with pytest.raises(ExtractionError, match=message):
        extract(LOOP, lambda graph, time_limit: answer)


def test_a_claimed_cost_is_recomputed():
    assert extract(LOOP, lambda graph, time_limit: Extraction({1: 1, 0: 0}, -5)).cost == 2


def test_bad_options():
    with pytest.raises(ArgumentError, match="unknown extractor 'best'"):
        extract(LOOP, "best")
    with pytest.raises(ArgumentError, match="time limit"):
        extract(LOOP, "exact", math.nan)


def document(roots=("B",), **changes):
    nodes = {
        "a": {"op": "x", "eclass": "A"},
        "b": {"op": "f", "eclass": "B", "children": ["a"], "cost": 2.5},
        "c": {"op": "g", "eclass": "B", "children": [], "cost": 0, "subsumed": True},
    }
    for key, change in changes.items():
        nodes[key].update(change)
    return json.dumps({"nodes": nodes, "root_eclasses": list(roots)}, indent=1)


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_files_read_alike(encode, tmp_path):
    (tmp_path / "graph").write_bytes(encode(document()))
    assert extract(read_egraph(tmp_path / "graph")).cost == 3.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (document(b={"children": ["z"]}), "node 'b' has a dangling child: there is no node 'z'"),
        (document(b={"children": ["A"]}), "node ids, not class ids"),
        (document(b={"children": "a"}), "must be a list"),
        (document(b={"cost": "2"}), "must be a finite number"),
        (document(b={"cost": math.nan}), "must be a finite number"),
        (document(b={"subsumed": "no"}), "true or false"),
        (document(b={"eclass": None}), "class id"),
        (document(roots=["Z"]), "root class 'Z' has no nodes"),
        (document(roots=[]), "at least one class"),
        (document().replace('"c":', '"b":'), "'b' appears twice"),
        ('{"nodes":\n {,}}', "<e-graph>:2:3: not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "expected an object"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_explained(text, message):
    with pytest.raises(ParseError, match=message):
        from_json(text)


def test_a_root_with_no_finite_term_is_named():
    with pytest.raises(ExtractionError, match="root class 'B' has no finite term"):
        extract(from_json(document(a={"children": ["b"]})))


def test_writing_keeps_every_term():
    for seed in range(30):
        graph = random_graph(seed, "negative")
        assert sorted(every_term(from_json(to_json(graph))).values()) == sorted(every_term(graph).values())


def test_best_known_costs_that_need_no_time_limit(shared):
    with open(shared / "egraphs" / "best_known.tsv") as table:
        best = {row["file"]: float(row["best_known"]) for row in csv.DictReader(table, delimiter="\t")}
    for name in ("tensat/resnet50", "tensat/vgg", "flexc/03d369d0-bb23-477a-8ea1-a452efc850fe"):
        found = extract(read_egraph(shared / "egraphs" / f"{name}.json.gz"), "exact")
        assert found.optimal and found.cost == pytest.approx(best[f"{name}.json.gz"], rel=1e-6)


def test_importing_loads_no_solver():
    script = "import sys, eqsat_tensor.extract; assert not {'highspy', 'egglog', 'z3'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
