"""The first phase of the study: searches, and compiles and checks every program that is to be timed.

Nothing here is timed, so the machine may be busy. Each subject gets a file, and one that has its file is skipped.
"""

import pickle
import random
import sys
from pathlib import Path

import numpy as np
import ordering
from programs import CASES, HELD_OUT

import eqsat_tensor as et
from eqsat_tensor.collecting import collecting_rarely
from eqsat_tensor.extract import extract
from eqsat_tensor.files import replace_file
from eqsat_tensor.lab.plugins import load
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.search.choosing import build_program
from eqsat_tensor.search.cost_models import NAMES, find_model, price
from eqsat_tensor.search.options import check_options, shipped_rules
from eqsat_tensor.search.outcome import Outcome
from eqsat_tensor.search.pipeline import Search

LEARNED = Path(__file__).resolve().parents[1] / "examples" / "learned_model.py"
EXTRACTORS = ("tree", "greedy", "top-k", "exact")
BACKWARD = list(dict.fromkeys(each.name for rule in shipped_rules() for each in rule.directions if each.backward))
BACKWARD += ["untile", "join-tiles", "join-guarded-tiles", "stack-rows"]  # rules that are stated as an undoing
NODE_LIMIT = 25_000
EXTRACTION_SECONDS = 20
RANDOM, PERTURBED = 10, 14  # samples of each e-graph
NOISE = 0.15  # of the best program's cost: the most that is added to each e-node's


def shared_product():
    a, b = et.tensor("a", (96, 96)), et.tensor("b", (96, 96))
    return [a @ (b @ et.tensor(f"x{number}", (96, 64))) for number in range(3)]


def attention():
    q, k, v = (et.tensor(name, (1024, 32)) for name in "qkv")
    return et.softmax(q @ k.T) @ v


def unrolled_by_hand():
    a, b, out = et.tensor("a", (16, 64)), et.tensor("b", (64, 96)), et.empty((16, 96))
    for row in range(0, 16, 2):
        out = et.insert_slice(a[row : row + 2] @ b, out, (row, 0))
    return out


def sum_tiled_by_hand():
    a, b = et.tensor("a", (100, 78)), et.tensor("b", (78, 120))

    def terms(k, total):
        return ordering.accumulate(et.extract_slice(a, (0, k), (100, 3)), et.extract_slice(b, (k, 0), (3, 120)), total)

    return et.for_(0, 78, 3, et.tensor("c", (100, 120)), terms)


def two_loops():
    x = et.tensor("x", (300, 200))

    def rows(at, out):
        return et.insert_slice(et.extract_slice(x, (at, 0), (2, 200)) * 2.0, out, (at, 0))

    return et.for_(100, 300, 2, et.for_(0, 100, 2, et.empty((300, 200)), rows), rows)


# Each with the precision that it is searched at. They are small enough that a pick with no tiling can be timed.
UNPRUNED = {
    **{name: (CASES[name].program, "reordered") for name in ("matmul 127x129x131", "matmul 197x768x768")},
    **{
        name: (HELD_OUT[name].program, "reordered")
        for name in ("conv 3x3 19x19x160", "transpose 900x613", "softmax 1130x113", "layer norm 333x896")
    },
    "three results of one product": (shared_product, "reals"),
}
_AS_WRITTEN = (
    *("matmul 127x129x131", "matmul and bias", "matmul of slices", "slice of a pad, negated", "row recurrence"),
    *(name for name in ordering.CASES if "already" in name),
)
ABLATED = {
    **{name: (ordering.CASES[name].build, "reordered") for name in _AS_WRITTEN},
    "matmul, already unrolled": (unrolled_by_hand, "reordered"),
    "matmul, sum already tiled": (sum_tiled_by_hand, "reordered"),
    "one op in two loops": (two_loops, "reordered"),
    "layer norm 333x896": UNPRUNED["layer norm 333x896"],
    "three results of one product": UNPRUNED["three results of one product"],
    "attention 1024x32": (attention, "reals"),
}


def arguments_for(shapes):
    generator = np.random.default_rng(0)
    return [generator.random(shape, np.float32) - 0.5 for shape in shapes]


class Compiled:
    """A subject's distinct programs, by number. Each must compute what the program as written does."""

    def __init__(self, subject, target):
        self.target, self.numbers, self.kernels = target, {}, []
        self.shapes = [each.shape for each in subject.inputs]
        self._arguments = arguments_for(self.shapes)
        self._expected = et.compile(subject, target)(*self._arguments)

    def add(self, program):
        if program not in self.numbers:
            self.numbers[program] = len(self.kernels)
            self.kernels.append(et.compile(program, self.target))
            np.testing.assert_allclose(self.kernels[-1](*self._arguments), self._expected, rtol=1e-3, atol=1e-3)
        return self.numbers[program]


def perturbed(outcome, count):
    """Programs near the best. Random ones are mostly far from it, and so are easy to rank."""
    graph, draw, most = outcome.priced.graph, random.Random(0), NOISE * outcome.extraction.cost
    for _ in range(count):
        noisy = graph.with_costs(cost + draw.uniform(0, most) for cost in graph.costs)
        program = build_program(outcome.priced, extract(noisy, "tree").choices, outcome.search.program, {})
        yield from [program] * (program is not None)


def unpruned(subject, over, target):
    """Every model picks with `exact`, and every extractor under the full model."""
    options = check_options(target, over=over, node_limit=NODE_LIMIT, prune=False)
    search, compiled, picks = Search(subject, options, extractors=EXTRACTORS), Compiled(subject, target), {}
    found = {"pruned": compiled.add(et.optimize(subject, target, over=over, cache=False).program)}
    for name in NAMES:
        model = find_model(name, target, over)
        for extractor in EXTRACTORS if name == "full" else ["exact"]:
            outcome = Outcome(search, model, extractor, EXTRACTION_SECONDS)
            picks[name, extractor] = compiled.add(outcome.best.program)
        if name == "full":
            found |= {"nodes": sum(map(len, outcome.priced.graph.options)), "optimal": outcome.extraction.optimal}
            for program in (*perturbed(outcome, PERTURBED), *(each.program for each in outcome.sample(RANDOM, 0))):
                compiled.add(program)
    features = load(f"{LEARNED}:features")
    return found | {
        "stop": search.saturation.stop_reason.value,
        "picks": picks,
        "prices": {name: [price(program, target, name) for program in compiled.numbers] for name in NAMES},
        "features": [features(et.ScheduledProgram(program, target)) for program in compiled.numbers],
        "kernels": compiled.kernels,
        "shapes": compiled.shapes,
    }


def ablated(subject, over, target):
    """The default search without each family and backward direction. One that never fired needs no search."""
    result, compiled = et.optimize(subject, target, over=over, cache=False), Compiled(subject, target)
    fired = {name for name, tally in result._outcome.search.rewriter.tallies.items() if tally.fired}
    directions = {name: {each.name for rule in rules for each in rule.directions} for name, rules in FAMILIES.items()}
    found = {"default": compiled.add(result.program), "without": {}}
    for name, own in (directions | {name: {name} for name in BACKWARD}).items():
        if own & fired:
            lacking = et.optimize(subject, target, over=over, rules=["default", f"-{name}"], cache=False)
            found["without"][name] = compiled.add(lacking.program)
    return found | {"kernels": compiled.kernels, "shapes": compiled.shapes}


def path_of(folder, work, name):
    return Path(folder) / f"{work.__name__} {name}.pickle"


def search_all(folder):
    target = et.target("cpu", threads=1)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for work, subjects in ((unpruned, UNPRUNED), (ablated, ABLATED)):
        for name, (build, over) in subjects.items():
            if not (path := path_of(folder, work, name)).exists():
                print(path.stem, file=sys.stderr, flush=True)
                with collecting_rarely():
                    replace_file(path, pickle.dumps(work(as_program(build()), over, target)))
