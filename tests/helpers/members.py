"""Interprets every term of a search's e-graph, in every run of its scope, and compares the members of each class."""

import itertools
from collections import defaultdict

import numpy as np

from eqsat_tensor.ir.interpreter import Interpreter
from eqsat_tensor.ir.numeric import number
from eqsat_tensor.ir.scope import ROOT
from eqsat_tensor.ir.values import Array
from eqsat_tensor.ops.control import CARRIED, IF, LOOP
from eqsat_tensor.ops.leaves import INPUT
from eqsat_tensor.programs.arguments import bind


def _agree(value, other, one_way):
    if not isinstance(value, Array):
        return all(_agree(*pair, one_way) for pair in zip(value, other, strict=True))
    defined = ~value.undefined
    compared = defined if one_way else ...
    return (
        value.data.shape == other.data.shape
        and np.array_equal(value.undefined[compared], other.undefined[compared])
        and np.array_equal(value.data[defined], other.data[defined], equal_nan=True)
    )


def assert_members_agree(result, *arguments):
    """For a program without effects, optimized for `generic`. The interpreter raises on a term that is not defined."""
    program, class_of = result.program, result._outcome.priced.class_of
    terms = defaultdict(list)
    for term in result._outcome.search.saturation.snapshot().terms()[1]:
        terms[term.scope].append(term)
    arrays, sizes = bind(program, arguments)
    machine = Interpreter({term: Array(array) for term, array in zip(program.inputs, arrays)}, sizes)
    values = machine.values

    def run(scope, carried=None):
        first = {}
        for term in terms[scope]:
            if term.op is not INPUT:
                values[term] = carried if term.op is CARRIED else machine._step(term)
            known, one_way = first.setdefault(class_of(term), term), term.op.name == "within" and bool(term.attrs)
            assert _agree(values[known], values[term], one_way), f"one class holds\n{known}\nand\n{term}"
        regions = {(term.regions, *map(class_of, term.args)): term for term in terms[scope] if term.regions}
        for term in regions.values():
            if term.op is IF:
                run(term.regions[not number(term.attrs.then.condition, machine.sizes)])
            elif term.op is LOOP:
                iterate(term)

    def iterate(loop):
        scope, carried = loop.attrs.scope, values[loop.args[0]]
        ranges = [range(*(number(bound, machine.sizes) for bound in bounds)) for bounds in scope.ranges]
        for point in itertools.product(*ranges):
            machine.sizes.update(zip((variable.atom for variable in scope.variables), point))
            run(scope, carried)
            carried = values[loop.args[1]]

    with np.errstate(all="ignore"):
        run(ROOT)
