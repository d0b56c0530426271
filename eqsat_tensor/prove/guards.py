"""Guards on values in a proof: as facts for the solver, and as a limit on the inputs that are tested."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from eqsat_tensor.ir.arith import Arith
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ir.types import numpy_dtype
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.logic import expr as ex
from eqsat_tensor.logic.region import Axiom, LogicRegion
from eqsat_tensor.logic.values import Tensor, tensors
from eqsat_tensor.ops.body import element
from eqsat_tensor.ops.leaves import CONSTANT, INPUT
from eqsat_tensor.ops.structured import STRUCTURED
from eqsat_tensor.programs.guards import Guard

_REDRAWS = 40
_PLAIN_VALUES = (0, 1, 2, 3, -1, -2, -3, 0.5, -0.5)


def pin(region: LogicRegion, guards: Sequence[Guard]) -> None:
    """A variable that a guard equates with a literal is that literal. Not so in IEEE arithmetic, where -0.0 == 0.0."""
    equalities = [Arith("cmpi", "eq"), *[Arith("cmpf", "oeq")] * region.world.reals]
    for test, reader in guards:
        step = test.attrs.body.results[0] if test.op is STRUCTURED and test.args[0].op is INPUT else None
        if reader is None and step is not None and step.attrs in equalities:
            variable, (read, literal) = test.args[0], step.args
            if read is element(0, variable.dtype) and literal.op is CONSTANT and variable in region.values:
                region.values[variable] = Tensor(region[variable].shape, next(tensors(region.run(literal))).element)


def assume(region: LogicRegion, guards: Sequence[Guard]) -> ex.Expr:
    """Tells the solver the guards. Gives their first elements, which can be true together unless a guard is
    impossible."""
    first = []
    for guard in guards:
        (test,) = tensors(region.run(guard.test))
        point = tuple(ex.fresh("i") for _ in test.shape)
        fact = ex.implies(region.condition(guard.applies) & ex.box(point, test.shape), test.at(point))
        reads = [part for part in ex.parts([fact]) if part.kind == "at" and part.free.issuperset(point)]
        region.world.solver.axioms += [Axiom(point, read, fact) for read in reads]
        first.append(test.at([ex.ZERO] * len(point)))
        region.world.facts.append(ex.substitute(fact, dict.fromkeys(point, ex.ZERO)))
    return ex.all_of(first)


def _candidates(guard: Guard, variable: Term) -> NDArray:
    """Small numbers, and those near the constants that the guard compares with."""
    terms = [
        step for term in walk([guard.test]) for step in (term.attrs.body.steps if term.op is STRUCTURED else [term])
    ]
    literals = [
        float(term.attrs.value.array) for term in terms if term.op is CONSTANT and not term.attrs.value.array.ndim
    ]
    near = [value for each in literals for value in (each, each - 1, each + 1, each / 2, each * 2)]
    return np.array([*_PLAIN_VALUES, *near]).astype(numpy_dtype(variable.dtype))


def satisfy(
    guards: Sequence[Guard], inputs: dict[Term, NDArray], run: Callable[[Term], NDArray], draw: np.random.Generator
) -> bool:
    """Draws the elements of `inputs` that fail a guard anew. Says whether all guards hold in the end."""
    for _ in range(_REDRAWS):
        failing = [(guard, wrong) for guard in guards if (wrong := ~run(guard.test)).any()]
        if not failing:
            return True
        for guard, wrong in failing:
            aligned = [variable for variable in guard.variables if inputs[variable].shape == wrong.shape]
            for variable in aligned or guard.variables:
                fresh = draw.choice(_candidates(guard, variable), inputs[variable].shape)
                inputs[variable] = np.where(wrong if aligned else True, fresh, inputs[variable])
    return False
