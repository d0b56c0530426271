"""Running a program in the interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat_tensor.errors import UndefinedBehaviorError
from eqsat_tensor.ir.interpreter import Interpreter
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import INDEX
from eqsat_tensor.ir.values import Array
from eqsat_tensor.ops.memory import INITIAL_STATE
from eqsat_tensor.programs.arguments import bind
from eqsat_tensor.programs.program import Program, as_program


def evaluate_arrays(program: Program, arguments: Sequence[object]) -> list[Any]:
    """The results, poison and all. Memref arguments change in place."""
    arrays, sizes = bind(program, arguments)
    values: dict[Term, Any] = {term: Array(array) for term, array in zip(program.inputs, arrays)}
    values[INITIAL_STATE] = None
    with np.errstate(all="ignore"):
        results = Interpreter(values, sizes).run(program.root)
    return list(results[program.state is not None :])


def evaluate(program: Program | Term, *arguments: object) -> Any:
    """Run a program or a term on NumPy arrays; index arguments are ints. Gives an array, or a tuple of them."""
    program = as_program(program)
    results: list[Any] = []
    for which, (term, value) in enumerate(zip(program.results, evaluate_arrays(program, arguments))):
        if not isinstance(value, Array):
            results.append(value)
        elif value.poison is not None:
            first = tuple(map(int, np.argwhere(value.poison)[0]))
            raise UndefinedBehaviorError(
                f"element {list(first)} of result {which} of {program.name} is undefined",
                hint="it comes from an empty tensor that was never written, or from an op whose result is poison",
            )
        else:
            results.append(int(value.data) if term.type == INDEX else np.array(value.data, order="C"))
    return results[0] if len(results) == 1 else tuple(results)
