"""Optimizes the program of a seed, runs it, and holds its results against NumPy's."""

import pickle
import random
import time
import traceback
import warnings
from dataclasses import dataclass, field

import numpy as np

import eqsat_tensor as et
from fuzzing.cases import generate
from fuzzing.drafts import STYLES, Trial
from fuzzing.reference import disagreement
from fuzzing.runners import interpreted, runner_for


@dataclass
class Verdict:
    """`kind` is "right", "declined" (a clear refusal), or a kind of failure. `judges` ran at least one program."""

    kind: str = "right"
    detail: str = ""
    judges: list[str] = field(default_factory=list)
    programs: int = 0
    seconds: float = 0.0  # of processor time

    @property
    def failed(self):
        return self.kind not in ("right", "declined")


def first_mistake(run, case, trials, exact):
    for trial in trials:
        results = run(trial)
        listed = results if isinstance(results, tuple) else [results]
        for number, (got, expected) in enumerate(zip(listed, case.expected(trial), strict=True)):
            if mistake := disagreement(got, expected, exact):
                return f"result {number} on {trial.style} inputs: {mistake}"
    return None


def candidates(case, seed, target, options, alternatives):
    """(name, program) for the best program, and then for some from `top` and `sample`."""
    result = et.optimize(case.program, target, cache=False, **options)
    found = {result.program: "best"}
    if alternatives:
        others = [*result.top(2), *result.sample(alternatives + 1, seed=seed)]
        others = [program for program in dict.fromkeys(others) if program not in found]
        found |= dict.fromkeys(random.Random(seed).sample(others, min(alternatives, len(others))), "other")
    return [(name, program) for program, name in found.items()]


def judge(seed, target, options=None, alternatives=0, without=(), show=None, stored=None):
    """The verdict on the best program and on up to `alternatives` others. `options` are keywords for `optimize`.

    Each program is tried on ordinary, special and huge inputs, with run-time sizes drawn anew each time. `show` is
    called with each program before it runs. `stored` is a file of pickled `candidates`, to judge in place of a search.
    """
    target, options, verdict, started = et.target(target), options or {}, Verdict(), time.process_time()
    case, exact = generate(seed, without), options.get("exact", False)
    legal = [Trial(seed, style, accurate=False) for style in STYLES]
    # Only a lowered program has had its sums made accurate, and samples include the input as it was written.
    best = legal if exact or target.kind == "generic" else [Trial(seed, style, accurate=True) for style in STYLES]
    stage = "optimize"
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning), np.errstate(all="ignore"):
            found = pickle.loads(stored.read_bytes()) if stored else None
            for name, program in found or candidates(case, seed, target, options, alternatives):
                if show:
                    show(program)
                stage = f"compile {name}"
                runner, run = runner_for(case, program, target)
                stage = f"run {name}"
                verdict.judges += [runner] * (runner not in verdict.judges)
                verdict.programs += 1
                trials = best if name == "best" else legal
                if mistake := first_mistake(run, case, trials, exact):
                    culprit = "search" if first_mistake(interpreted(case, program), case, trials, exact) else "back end"
                    verdict.kind, verdict.detail = f"wrong result of the {culprit}", f"{name}, {runner}: {mistake}"
                    break
    except Exception as error:
        refusal = isinstance(error, et.UnsupportedError) or (isinstance(error, et.TargetError) and "tile" in options)
        verdict.kind = "declined" if refusal else f"{type(error).__name__} in {stage.split()[0]}"
        verdict.detail = f"{stage}: {error}" if refusal else f"{stage}: {traceback.format_exc()}"
    verdict.seconds = round(time.process_time() - started, 2)
    return verdict
