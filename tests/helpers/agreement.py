"""Optimizes a random program, and holds all that comes out against the interpreter, native code and real MLIR."""

import math

import numpy as np
import real_mlir
from cpus import CPU, runnable
from random_programs import Maker

import eqsat_tensor as et
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ir.values import Array
from eqsat_tensor.ops import xegpu
from eqsat_tensor.programs.evaluation import evaluate_arrays
from eqsat_tensor.programs.program import Program

RUNS = 3  # of each program, on other sizes and values
MOST_LANES = 8000  # in all vectors of a sample that is compiled; LLVM can take a minute over a GPU's largest blocks


def _copies(arguments):
    return [np.array(each) if isinstance(each, np.ndarray) else each for each in arguments]


def _interpreted(program, arguments):
    return evaluate_arrays(program, arguments)


def _listed(results):
    return [] if results is None else list(results) if isinstance(results, tuple) else [results]


def _lanes(program):
    return sum(math.prod(term.shape) for term in walk(program.roots) if term.kind == "vector")


def _assert_refines(got, want):
    """Where the input leaves an element undefined, any value will do."""
    wanted, defined = (want.data, ~want.undefined) if isinstance(want, Array) else (np.asarray(want), ...)
    if isinstance(got, Array):
        assert not got.undefined[defined].any()
        got = got.data
    assert np.shape(got) == wanted.shape
    np.testing.assert_array_equal(np.asarray(got)[defined], wanted[defined], strict=True)


class Trial:
    """One template with one seed: its input, its best program and its samples."""

    def __init__(self, template, seed, samples=3):
        self.label = f"{template.__name__}_{seed}"
        draw = Maker(self.label)
        made = template(draw)
        self.input = made if isinstance(made, Program) else et.function(draw.inputs, made)
        self.options = draw.options
        self.runs = [draw.arguments(self.input) for _ in range(RUNS if draw.symbols else 1)]
        self.expected = [self._observe(self.input, _interpreted, arguments) for arguments in self.runs]
        result = et.optimize(self.input, cache=False, **self.options)
        drawn = result.sample(samples, seed)
        self.programs = list(dict.fromkeys([self.input, result.program, *drawn]))
        # The interpreter judges them all. Compiling is costly, so native code and MLIR take turns after the input.
        found = [each for each in self.programs[1:] if each == result.program or _lanes(each) <= MOST_LANES]
        self.compiled = [[self.input, *found[turn::2]] for turn in draw.sample((0, 1), 2)]
        candidates = [result._outcome.best, *(result._drawn[program] for program in drawn)]
        steps = (step for candidate in candidates for step in result._outcome.steps(candidate))
        self.rules = {step.rule.removesuffix(" (back)") for step in steps}

    @staticmethod
    def _observe(program, run, arguments):
        """The results, and then the arguments as the run left them."""
        arguments = _copies(arguments)
        return [*run(program, arguments), *arguments]

    def check(self, program, judge, run):
        for arguments, expected in zip(self.runs, self.expected):
            try:
                for got, want in zip(self._observe(program, run, arguments), expected, strict=True):
                    _assert_refines(got, want)
            except AssertionError as error:
                error.add_note(f"{self.label} under {judge}, with {self.options}")
                error.add_note(f"{self.input}\nbecame\n{program}\non {arguments}")
                raise

    def interpret(self):
        for program in self.programs[1:]:
            self.check(program, "the interpreter", _interpreted)

    def run_natively(self):
        target = et.target(self.options["target"])
        for program in self.compiled[0]:
            if not _addresses_blocks(program):
                kernel = et.compile(program, runnable(target if target.kind == "cpu" else CPU))
                self.check(program, "native code", lambda _, arguments, kernel=kernel: _listed(kernel(*arguments)))


def _addresses_blocks(program):
    return any(
        term.op in (xegpu.LOAD_BLOCK, xegpu.STORE_BLOCK, xegpu.PREFETCH_BLOCK, xegpu.DESCRIPTOR)
        for term in walk(program.roots)
    )


def run_in_mlir(trials):
    """All in one module, since starting MLIR's tools is most of the cost. XeGPU has no CPU lowering: it is verified."""
    named = {f"{trial.label}_{n}": (trial, each) for trial in trials for n, each in enumerate(trial.compiled[1])}
    texts = {name: et.to_mlir(each).replace(f"@{each.name}(", f"@{name}(", 1) for name, (_, each) in named.items()}
    blocks = {name: texts.pop(name) for name in named if "xegpu." in texts[name]}
    if blocks:
        real_mlir.verify("".join(blocks.values()))
    module = real_mlir.Module("".join(texts.values())) if texts else None
    for name in texts:
        trial, program = named[name]
        trial.check(program, "MLIR", lambda _, arguments, name=name: _listed(module.run(name, *arguments)))
