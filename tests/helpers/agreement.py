"""Optimizes a random program, and holds all that comes out against the interpreter, native code and real MLIR."""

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


def _copies(arguments):
    return [np.array(each) if isinstance(each, np.ndarray) else each for each in arguments]


def _interpreted(program, arguments):
    return evaluate_arrays(program, arguments)


def _listed(results):
    return [] if results is None else list(results) if isinstance(results, tuple) else [results]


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
        candidates = [result._outcome.best, *(result._drawn[program] for program in drawn)]
        steps = (step for candidate in candidates for step in result._outcome.steps(candidate))
        self.rules = {step.rule.removesuffix(" (back)") for step in steps}

    @staticmethod
    def _observe(program, run, arguments):
        """The results, and then the arguments as the run left them."""
        arguments = _copies(arguments)
        return [*run(program, arguments), *arguments]

    def check(self, program, judge, run):
        """Where the input leaves an element undefined, any value will do."""
        for arguments, expected in zip(self.runs, self.expected):
            note = f"{self.label} under {judge}, with {self.options}\n{self.input}\nbecame\n{program}\non {arguments}"
            for got, want in zip(self._observe(program, run, arguments), expected, strict=True):
                wanted, defined = (want.data, ~want.undefined) if isinstance(want, Array) else (np.asarray(want), ...)
                if isinstance(got, Array):
                    assert not got.undefined[defined].any(), note
                    got = got.data
                assert np.shape(got) == wanted.shape, note
                np.testing.assert_array_equal(np.asarray(got)[defined], wanted[defined], note, strict=True)

    def interpret(self):
        for program in self.programs[1:]:
            self.check(program, "the interpreter", _interpreted)

    def run_natively(self):
        target = et.target(self.options["target"])
        for program in self.programs:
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
    named = {f"{trial.label}_{n}": (trial, each) for trial in trials for n, each in enumerate(trial.programs)}
    texts = {name: et.to_mlir(each).replace(f"@{each.name}(", f"@{name}(", 1) for name, (_, each) in named.items()}
    blocks = {name: texts.pop(name) for name in named if "xegpu." in texts[name]}
    if blocks:
        real_mlir.verify("".join(blocks.values()))
    module = real_mlir.Module("".join(texts.values())) if texts else None
    for name in texts:
        trial, program = named[name]
        trial.check(program, "MLIR", lambda _, arguments, name=name: _listed(module.run(name, *arguments)))
