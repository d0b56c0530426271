"""Programs on which a tempting rewrite is wrong: every program that the search offers must keep their outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
import real_mlir
from cpus import CPU

import eqsat_tensor as et
from eqsat_tensor.ir.types import numpy_dtype

FOLDER = Path(__file__).parent / "traps"
TRAPS = sorted(path.stem for path in FOLDER.glob("*.json"))
SAMPLES = 20
JUDGED_BY_MLIR = 2  # of each search's programs: the best and one sample


def _values(entries):
    return [
        entry["value"]
        if "value" in entry
        else np.array(entry["data"], numpy_dtype(entry["dtype"])).reshape(entry["shape"])
        for entry in entries
    ]


def _load(trap):
    data = json.loads((FOLDER / f"{trap}.json").read_text())
    (output,) = _values(data["outputs"])
    return et.parse_mlir((FOLDER / f"{trap}.mlir").read_text())["main"], _values(data["inputs"]), output


def _searches(trap):
    """One for each kind of target, and one for each treatment of edges, on a CPU and on a GPU in turn."""
    yield from ({"target": name} for name in ("generic", CPU, "h100"))
    for turn, edges in enumerate(("pad", "peel", "mask"), TRAPS.index(trap)):
        yield {"target": (CPU, "h100")[turn % 2], "tile": (4, 2, 4), "edges": edges}


@pytest.fixture(scope="module", params=TRAPS)
def trap(request):
    """The trap's inputs and output, and for each search its best program and some samples."""
    program, inputs, output = _load(request.param)
    results = [et.optimize(program, cache=False, **options) for options in _searches(request.param)]
    return inputs, output, [[result.program, *result.sample(SAMPLES, seed=1)] for result in results]


def test_the_interpreter_agrees(trap):
    inputs, output, searches = trap
    for program in dict.fromkeys(program for found in searches for program in found):
        np.testing.assert_array_equal(et.evaluate(program, *inputs), output, str(program), strict=True)


def test_real_mlir_agrees(trap):
    inputs, output, searches = trap
    chosen = dict.fromkeys(program for found in searches for program in found[:JUDGED_BY_MLIR])
    texts = [et.to_mlir(program).replace("@main", f"@form{number}") for number, program in enumerate(chosen)]
    module = real_mlir.Module("\n".join(texts))
    for number, text in enumerate(texts):
        np.testing.assert_array_equal(module.run(f"form{number}", *inputs), output, text, strict=True)
