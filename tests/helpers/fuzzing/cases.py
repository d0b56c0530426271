"""The program of a seed, and the target and options that a campaign gives it."""

import random
from dataclasses import dataclass, replace

from cpus import CPU, KB

import eqsat_tensor as et
from fuzzing.drafts import Draft, Value
from fuzzing.layers import LAYERS
from fuzzing.loops import LOOPS
from fuzzing.reference import Reference
from fuzzing.scans import SCANS

PIECES = LAYERS | LOOPS | SCANS
PIECE_COUNTS = {1: 42, 2: 44, 3: 11, 4: 2, 6: 1}  # how often each is drawn; the search's time grows fast with it

CPUS = [f"{isa}:{threads}" for isa in ("avx2", "avx512", "neon", "sse") for threads in (1, 2)]
GPUS = ["h100", "a100", "mi300x", "pvc"]

# With tiny caches and slow memory, small programs are blocked, packed and shared among threads as large ones are.
CRAMPED = replace(CPU, l1_bytes=KB, l2_bytes=4 * KB, l3_bytes=16 * KB)
CRAMPED = replace(CRAMPED, l2_bytes_per_cycle=0.2, l3_bytes_per_cycle=0.1, dram_bytes_per_cycle=0.05)


@dataclass(frozen=True)
class Case:
    """`pieces` names the steps that were kept, by their numbers. `symbols` are the sizes and index arguments."""

    program: et.Program
    inputs: list[Value]
    results: list[Value]
    symbols: dict[str, Value]
    pieces: dict[int, str]

    def arguments(self, trial):
        return [value.written if isinstance(value, Reference) else value for value in map(trial.value, self.inputs)]

    def expected(self, trial):
        return [trial.value(result) for result in self.results]


def pieces_of(seed):
    draw = random.Random(f"{seed} pieces")
    (count,) = draw.choices(list(PIECE_COUNTS), list(PIECE_COUNTS.values()))
    return draw.choices(list(PIECES), list(PIECES.values()), k=count)


def generate(seed, without=()):
    """Each step adds a piece on top of earlier ones. The steps in `without` are left out, to shrink a failure."""
    draft, made, pieces = Draft(seed), [], {}
    for step, piece in enumerate(pieces_of(seed)):
        if step not in without:
            draft.random = random.Random(f"{seed} {step}")
            values = piece(draft)
            made += values if isinstance(values, list) else [values]
            draft.values += [value for value in made if value not in draft.values]
            pieces[step] = piece.__name__
    results = [value for value in made if value is made[-1] or value not in draft.used or draft.chance(0.15)]
    # A symbol that is no input's size is an index argument.
    given = [size for value in draft.inputs for size in getattr(value.term, "shape", ())]
    inputs = draft.inputs + [symbol for symbol in draft.symbols.values() if not any(symbol.term is n for n in given)]
    program = et.function([value.term for value in inputs], [value.term for value in results])
    return Case(program, inputs, results, draft.symbols, pieces)


def target_named(name, seed):
    """A shipped target, or an instruction set and its threads, such as `avx2:2`."""
    isa, colon, threads = name.partition(":")
    if not colon:
        return et.target(name)
    draw = random.Random(f"{seed} machine")
    return replace(draw.choice([CPU, CRAMPED]), isa=isa, threads=int(threads), slow_masks=draw.random() < 0.5)


def options_for(seed, target):
    """Keywords for `optimize`."""
    draw, options = random.Random(f"{seed} options"), {}
    if draw.random() < 0.25:
        options["exact"] = True
    if target.kind != "generic" and draw.random() < 0.25:
        sizes = (16, 32) if target.kind == "gpu" else (0, 2, 3, 4, 8, 16)
        options["tile"] = tuple(draw.choice(sizes) for _ in range(draw.randint(1, 3)))
    if target.kind != "generic" and draw.random() < 0.25:
        options["edges"] = draw.choice(["pad", "peel", "mask"])
    return options


def alternatives_for(seed, count=1):
    """How many programs to judge beside the best. Each costs a compilation, so only every third seed has any."""
    return 0 if seed % 3 else count
