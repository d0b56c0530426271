"""Turns a partition into a plan: a program for each odd stage, and between them the ops that PyTorch runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.layers.shaping import permute
from eqsat_tensor.frontends.layers.tidying import tidied
from eqsat_tensor.frontends.torch.lifting import GraphLifter, attribute_of, is_number, traced_value
from eqsat_tensor.frontends.torch.partitions import Partition, is_view
from eqsat_tensor.frontends.torch.plans import Earlier, GraphPlan, Instruction, LiftedRegion, instruction
from eqsat_tensor.frontends.torch.sizes import memory_order
from eqsat_tensor.frontends.torch.tensors import AxisOrder
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.programs.program import function


def _reached(nodes: Iterable[Node], enters: Callable[[Node], bool]) -> set[Node]:
    """The nodes, and what they need through the nodes that `enters` allows."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes if enters(node) else []
    return found


def _order(node: Node) -> AxisOrder:
    return memory_order(traced) if torch.is_tensor(traced := traced_value(node)) else None


def _symbols_of(roots: list[Term]) -> list[Atom]:
    atoms = {atom for term in walk(roots) for value in term.symbolic for atom in value.leaves}
    return sorted((atom for atom in atoms if atom.kind == "symbol"), key=repr)


class _Planner:
    def __init__(self, partition: Partition, weights: Collection[int], aliases: Collection[int]) -> None:
        self.partition, self.inputs = partition, partition.graph.find_nodes(op="placeholder")
        self.outputs = partition.graph.output_node().args[0]
        self.weights = {self.inputs[number] for number in weights} - {each.args[0] for each in partition.write_backs}
        self.updates = [each for each in partition.write_backs if partition.can_update(each)]
        self.copies = [each for each in partition.write_backs if each not in self.updates]
        self.instructions: list[Instruction] = []
        self.places = {node: Earlier(number) for number, node in enumerate(self.inputs)}
        fresh = [each for number, each in enumerate(self.outputs) if isinstance(each, Node) and number not in aliases]
        self.returned = _reached(fresh, is_view)
        users = (partition.graph.output_node(), *self.copies, *partition.foreign)
        # What some stage needs from an earlier one.
        self.wanted = _reached((each for user in users for each in user.all_input_nodes), partition.free.__contains__)

    def plan(self) -> GraphPlan:
        stages, members = range(max(self.partition.stages.values(), default=0) + 1), {}
        for stage in reversed(stages[1::2]):
            is_inside = functools.partial(self.partition.is_inside, stage=stage)
            updated = self._updated(stage)
            members[stage] = _reached([*self._computed(stage), *updated, *updated.values()], is_inside)
            self.wanted |= {node for node in members[stage] if not is_inside(node)}
        for stage in stages:
            if members.get(stage):
                self._add_region(stage, members[stage])
            for node in (each for each in self.partition.foreign if self.partition.stages[each] == stage):
                self._in_torch(node)
        self._write_back()
        return GraphPlan(len(self.inputs), self.instructions, tuple(map_arg(self.outputs, self._in_torch)))

    def _computed(self, stage: int) -> list[Node]:
        """The stage's values that are wanted later."""
        nodes = (node for node, own in self.partition.stages.items() if own == stage)
        return [node for node in nodes if node in self.wanted and node not in self.partition.free]

    def _updated(self, stage: int) -> dict[Node, Node]:
        """The inputs that the stage writes to, with their new values."""
        return {each.args[0]: each.args[1] for each in self.updates if self.partition.stages[each.args[1]] == stage}

    def _is_held_by(self, new: Node, old: Node) -> bool:
        """Whether an input, once it is updated, can stand for its new value. That saves a copy of a whole cache."""
        strides = [list(map(str, traced_value(each).stride())) for each in (new, old)]
        return new not in self.returned and new not in self.partition.free and strides[0] == strides[1]

    def _write_back(self) -> None:
        """A new value that is another input's old one, as after a swap, is set aside before any is written."""
        targets = {each.args[0] for each in self.copies}
        for new in (each.args[1] for each in self.copies):
            if not targets.isdisjoint(_reached([new], is_view)):
                self.places[new] = self._emit(torch.ops.aten.clone.default, [self._in_torch(new)])
        for node in self.copies:
            self._in_torch(node)

    def _emit(self, target: Any, args: Any, kwargs: Any = ()) -> Earlier:
        self.instructions.append(instruction(target, args, kwargs))
        return Earlier(len(self.inputs) + len(self.instructions) - 1)

    def _in_torch(self, node: Node) -> Earlier:
        if node not in self.places and node.op == "get_attr":
            value = attribute_of(node)
            self.places[node] = self._emit(lambda: value, [])
        elif node not in self.places:
            self.places[node] = self._emit(node.target, *map_arg((node.args, node.kwargs), self._in_torch))
        return self.places[node]

    def _size_in_torch(self, symbol: Atom) -> Earlier:
        if symbol not in self.partition.symbols:
            raise UnsupportedError(f"no input of the graph gives the size {symbol}")
        node, axis = self.partition.symbols[symbol]
        place = self._in_torch(node)
        return place if axis is None else self._emit(torch.ops.aten.sym_size.int, [place, axis])

    def _operands(self, stage: int, nodes: list[Node]) -> list[Node]:
        """What the stage's program is given, with the weights last."""
        given = (node for node in nodes if node not in self.partition.free and self.partition.stages[node] != stage)
        return sorted(given, key=self.weights.__contains__)

    def _add_region(self, stage: int, members: set[Node]) -> None:
        lifter, updated = GraphLifter(self.partition.sizes), self._updated(stage)
        held = {new: old for old, new in updated.items() if self._is_held_by(new, old)}
        kept = [node for node in self._computed(stage) if node not in held]
        nodes = [n for n in self.partition.stages if n in members and not isinstance(traced_value(n), torch.SymInt)]
        operands = self._operands(stage, nodes)
        orders = [None if node in self.weights else _order(node) for node in operands]
        inputs = [lifter.give(node, f"x{number}", orders[number]) for number, node in enumerate(operands)]
        for node in (each for each in nodes if each not in lifter.values and not is_number(each)):
            lifter.lift(node)
        result_orders = tuple(map(_order, [*kept, *updated]))
        values = map(lifter.value, [*kept, *updated.values()])
        results = [each if order is None else permute(each, order) for each, order in zip(values, result_orders)]
        symbols = _symbols_of([*inputs, *results])
        region = LiftedRegion(
            tidied(function([*(ix.symbol(*each.parts[0]) for each in symbols), *inputs], results)),
            (*[None] * len(symbols), *orders),
            result_orders,
            len(self.weights.intersection(operands)),
            {len(symbols) + operands.index(old): len(kept) + number for number, old in enumerate(updated)},
        )
        call = self._emit(region, [*map(self._size_in_torch, symbols), *map(self._in_torch, operands)])
        self.places |= {node: self._emit(operator.getitem, [call, number]) for number, node in enumerate(kept)}
        self.places |= {new: self.places[old] for new, old in held.items()}
        self.places |= {each: self.places[each.args[0]] for each in self.updates if each.args[0] in updated}


def plan_of(partition: Partition, weights: Collection[int] = (), aliases: Collection[int] = ()) -> GraphPlan:
    """`weights` are the numbers of the inputs that seldom change, and `aliases` of the outputs that view an input."""
    return _Planner(partition, weights, aliases).plan()
