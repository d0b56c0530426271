"""A graph as it will run: calls of programs, and of the ops that stay in PyTorch. It can be pickled."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.fx.node import map_aggregate

from eqsat_tensor.frontends.torch.tensors import AxisOrder
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops.control import unbundle
from eqsat_tensor.programs.program import Program


@dataclass(frozen=True)
class LiftedRegion:
    """A program, whose last inputs are the model's weights, and how PyTorch's values cross into it and out of it.

    `updates` maps the number of an input to that of the result that is written into it.
    """

    program: Program
    input_orders: tuple[AxisOrder, ...]
    result_orders: tuple[AxisOrder, ...]
    weights: int
    updates: Mapping[int, int]

    def __reduce__(self) -> tuple[object, ...]:
        """Each term is pickled with all that it needs, so the results go as one."""
        others = self.input_orders, self.result_orders, self.weights, self.updates
        return _region_of, (self.program.inputs, self.program.root, len(self.program.results), *others)


def _region_of(inputs: tuple[Term, ...], root: Term, count: int, *others: Any) -> LiftedRegion:
    return LiftedRegion(Program("main", inputs, tuple(unbundle(root))[:count]), *others)


@dataclass(frozen=True)
class Earlier:
    """The value of an input, or of an earlier instruction. Instructions are numbered after the inputs."""

    number: int


class Instruction(NamedTuple):
    """`target` is a region, the name of an overload, or a function."""

    target: LiftedRegion | str | Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class GraphPlan(NamedTuple):
    inputs: int
    instructions: list[Instruction]
    outputs: tuple[Any, ...]


def instruction(target: Any, args: Any, kwargs: Any = ()) -> Instruction:
    return Instruction(str(target) if isinstance(target, OpOverload) else target, tuple(args), dict(kwargs))


def python_function(
    plan: GraphPlan, runner: Callable[[LiftedRegion, tuple[Any, ...]], Callable[..., Any]]
) -> Callable[..., Any]:
    """FX writes the plan as straight-line Python, which drops each value after its last use."""
    graph = torch.fx.Graph()
    nodes = [graph.placeholder(f"input{number}") for number in range(plan.inputs)]
    resolve = functools.partial(
        map_aggregate, fn=lambda each: nodes[each.number] if isinstance(each, Earlier) else each
    )
    for target, args, kwargs in plan.instructions:
        if isinstance(target, LiftedRegion):
            target = runner(target, args)
        function = operator.attrgetter(target)(torch.ops) if isinstance(target, str) else target
        nodes.append(graph.call_function(function, resolve(args), resolve(kwargs)))
    graph.output(resolve(plan.outputs))
    forward: Callable[..., Any] = torch.fx.GraphModule(torch.nn.Module(), graph).forward
    return forward
