"""Splits a functional ATen graph between programs and PyTorch.

A node is *computed* by a program, or it is *foreign* and runs in PyTorch, or it is *free*: a view, or arithmetic on
sizes, which is done again by whichever side needs it. So PyTorch sees the strides and the aliases that it traced.
The two sides take turns, in *stages*. PyTorch has the even ones, and each node goes in the first that it can.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from eqsat_tensor.errors import Error, UnsupportedError
from eqsat_tensor.frontends.layers.shaping import permute
from eqsat_tensor.frontends.layers.tidying import tidied
from eqsat_tensor.frontends.torch.lifting import (
    GraphLifter,
    attribute_of,
    is_assumption,
    is_item,
    is_number,
    traced_value,
)
from eqsat_tensor.frontends.torch.plans import Earlier, GraphPlan, Instruction, LiftedRegion, instruction
from eqsat_tensor.frontends.torch.sizes import SizeReader, memory_order
from eqsat_tensor.frontends.torch.tensors import AxisOrder
from eqsat_tensor.ir import index as ix
from eqsat_tensor.ir.index import Atom, Index
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.programs.program import function

_aten = torch.ops.aten
_WRITE_BACK = _aten.copy_.default  # how a functional graph ends if it changes an input


def _is_view(node: Node) -> bool:
    if is_item(node):
        return _is_view(node.args[0])
    return node.target is _aten._unsafe_view.default or getattr(node.target, "is_view", False)


def _tensors(node: Node) -> list[torch.Tensor]:
    traced = traced_value(node)
    return [each for each in (traced if isinstance(traced, list | tuple) else [traced]) if torch.is_tensor(each)][:1]


def _order(node: Node) -> AxisOrder:
    return memory_order(traced) if torch.is_tensor(traced := traced_value(node)) else None


class Partition:
    """`weights` are the numbers of the inputs that seldom change. `refusals` has the reason for each foreign op."""

    def __init__(self, graph: Graph, device: torch.device, weights: Collection[int], updates_in_place: bool) -> None:
        self._graph, self._device, self._sizes = graph, device, SizeReader()
        self._inputs = graph.find_nodes(op="placeholder")
        self._write_backs = graph.find_nodes(op="call_function", target=_WRITE_BACK)
        self._weights = {self._inputs[number] for number in weights} - {each.args[0] for each in self._write_backs}
        self._stages: dict[Node, int] = {}
        self._free: set[Node] = set()
        self._foreign: list[Node] = []
        self._symbols: dict[Atom, tuple[Node, int | None]] = {}  # a number that holds each, or a tensor and its axis
        self.refusals: dict[Node, str] = {}
        self._classify()
        self._updates = {
            each.args[0]: each for each in self._write_backs if updates_in_place and self._can_update(each)
        }

    def _classify(self) -> None:
        trial, last_op = GraphLifter(self._sizes), 0
        for node in self._graph.nodes:
            if node.op == "output" or node.target in (_WRITE_BACK, _aten._assert_tensor_metadata.default):
                continue
            stage = max((self._stages[each] for each in node.all_input_nodes), default=0)
            if self._is_lifted(node, trial):
                is_free = is_number(node) or _is_view(node) or node.op == "get_attr"
                self._free.update([node] * is_free)
                self._stages[node] = stage if is_free else stage | 1
                continue
            stage += stage % 2
            if node in self.refusals:  # these keep their order, since they may have effects
                stage = last_op = max(stage, last_op)
            self._stages[node] = stage
            self._foreign += [node] * (node.op != "placeholder")
            self._note_symbols(node)
            trial.stand_in(node)

    def _is_lifted(self, node: Node, trial: GraphLifter) -> bool:
        """Notes a refusal, unless the node is one that is always PyTorch's."""
        is_check = is_assumption(node) or str(node.target).startswith("aten._assert")
        elsewhere = [each for each in _tensors(node) if each.device != self._device]
        if node.op == "placeholder" or is_check or (is_item(node) and node.args[0] in self.refusals):
            return False
        try:
            operands = (each for operand in node.all_input_nodes for each in _tensors(operand) if each.ndim)
            if others := elsewhere + [each for each in operands if each.device != self._device]:
                raise UnsupportedError(f"it uses a tensor on {others[0].device}")
            trial.lift(node)
        except Error as error:
            is_scalar = is_number(node) or (elsewhere and not elsewhere[0].ndim)
            if node.op == "call_function" and not is_scalar and not is_item(node):
                self.refusals[node] = error.message
            return False
        return True

    def _note_symbols(self, node: Node) -> None:
        traced = traced_value(node)
        sizes = enumerate(traced.shape) if torch.is_tensor(traced) else [(None, traced)]
        for axis, value in (pair for pair in sizes if isinstance(pair[1], torch.SymInt)):
            try:
                size = self._sizes.size(value)
            except UnsupportedError:
                size = self._sizes.name(value, f"n{len(self._symbols)}")
            if isinstance(size, Index) and size.atom is not None:
                self._symbols.setdefault(size.atom, (node, axis))

    def _reached(self, nodes: Iterable[Node], enters: Callable[[Node], bool]) -> set[Node]:
        """The nodes, and what they need through the nodes that `enters` allows."""
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += node.all_input_nodes if enters(node) else []
        return found

    def _is_computed(self, node: Node) -> bool:
        return node not in self._free and self._stages.get(node, 0) % 2 == 1

    def _can_update(self, write_back: Node) -> bool:
        """Whether the program that computes an input's new value may write it, since nothing later reads the old."""
        target, new = write_back.args[:2]
        old, traced = traced_value(target), traced_value(new)
        if (
            self._stages[new] % 2 == 0
            or old.device != self._device
            or self._sizes.type(old) != self._sizes.type(traced)
        ):
            return False
        pending = [user for user in target.users if user is not write_back]
        while pending:
            user = pending.pop()
            if user.op == "output" or user.target is _WRITE_BACK or self._stages.get(user, 0) > self._stages[new]:
                return False
            pending += user.users if user in self._free and not is_number(user) else []
        return True

    def plan(self) -> GraphPlan:
        self._instructions: list[Instruction] = []
        self._places = {node: Earlier(number) for number, node in enumerate(self._inputs)}
        output, copies = self._graph.output_node(), [n for n in self._write_backs if n.args[0] not in self._updates]
        operands = (each for node in (output, *copies, *self._foreign) for each in node.all_input_nodes)
        wanted = self._reached(operands, self._free.__contains__)
        members: dict[int, set[Node]] = defaultdict(set)
        last = max(self._stages.values(), default=0)
        for stage in reversed(range(1, last + 1, 2)):
            members[stage] = self._reached(self._roots(stage, wanted), functools.partial(self._is_inside, stage=stage))
            wanted |= {node for node in members[stage] if not self._is_inside(node, stage)}
        for stage in range(last + 1):
            if members[stage]:
                self._add_region(stage, members[stage], wanted)
            for node in (each for each in self._foreign if self._stages[each] == stage):
                self._in_torch(node)
        self._write_back(copies)
        outputs = map_arg(output.args[0], self._in_torch)
        return GraphPlan(len(self._inputs), self._instructions, tuple(outputs))

    def _write_back(self, copies: list[Node]) -> None:
        """A new value that is another input's old one, as after a swap, is set aside before any is written."""
        for node in copies:
            sources = self._reached([node.args[1]], self._free.__contains__)
            if any(each.args[0] in sources for each in copies):
                self._places[node.args[1]] = self._emit(_aten.clone.default, [self._in_torch(node.args[1])])
        for node in copies:
            self._in_torch(node)

    def _results(self, stage: int, wanted: set[Node]) -> list[Node]:
        return [node for node, at in self._stages.items() if at == stage and node in wanted and node not in self._free]

    def _updated(self, stage: int) -> dict[Node, Node]:
        return {old: node.args[1] for old, node in self._updates.items() if self._stages[node.args[1]] == stage}

    def _roots(self, stage: int, wanted: set[Node]) -> list[Node]:
        return [*self._results(stage, wanted), *(node for pair in self._updated(stage).items() for node in pair)]

    def _is_inside(self, node: Node, stage: int) -> bool:
        """Whether this stage's program lifts the node from its operands."""
        return not is_number(node) if node in self._free else self._stages[node] == stage

    def _emit(self, target: Any, args: Any, kwargs: Any = ()) -> Earlier:
        self._instructions.append(instruction(target, args, kwargs))
        return Earlier(len(self._inputs) + len(self._instructions) - 1)

    def _in_torch(self, node: Node) -> Earlier:
        if node not in self._places and node.op == "get_attr":
            value = attribute_of(node)
            self._places[node] = self._emit(lambda: value, [])
        elif node not in self._places:
            self._places[node] = self._emit(node.target, *map_arg((node.args, node.kwargs), self._in_torch))
        return self._places[node]

    def _size_in_torch(self, symbol: Atom) -> Earlier:
        if symbol not in self._symbols:
            raise UnsupportedError(f"no input of the graph gives the size {symbol}")
        node, axis = self._symbols[symbol]
        return self._in_torch(node) if axis is None else self._emit(_aten.sym_size.int, [self._in_torch(node), axis])

    def _add_region(self, stage: int, members: set[Node], wanted: set[Node]) -> None:
        lifter, updated, kept = GraphLifter(self._sizes), self._updated(stage), self._results(stage, wanted)
        nodes = [node for node in self._stages if node in members and not isinstance(traced_value(node), torch.SymInt)]
        given = [node for node in nodes if not self._is_inside(node, stage) and node not in self._free]
        arguments, weights = [n for n in given if n not in self._weights], [n for n in given if n in self._weights]
        orders = [*map(_order, arguments), *[None] * len(weights)]
        inputs = [lifter.give(node, f"x{n}", order) for n, (node, order) in enumerate(zip(arguments + weights, orders))]
        for node in (each for each in nodes if each not in lifter.values):
            lifter.lift(node)
        result_orders = tuple(map(_order, [*kept, *updated]))
        values = map(lifter.value, [*kept, *updated.values()])
        results = [each if order is None else permute(each, order) for each, order in zip(values, result_orders)]
        symbols = _symbols_of([*inputs, *results])
        program = function([*(ix.symbol(*each.parts[0]) for each in symbols), *inputs], results)
        region = LiftedRegion(
            tidied(program),
            (*[None] * len(symbols), *orders),
            result_orders,
            len(weights),
            {len(symbols) + arguments.index(old): len(kept) + number for number, old in enumerate(updated)},
        )
        call = self._emit(region, [*map(self._size_in_torch, symbols), *map(self._in_torch, arguments + weights)])
        self._places |= {node: self._emit(operator.getitem, [call, number]) for number, node in enumerate(kept)}
        self._places |= {self._updates[old]: self._places[old] for old in updated}


def _symbols_of(roots: list[Term]) -> list[Atom]:
    atoms = {atom for term in walk(roots) for value in term.symbolic for atom in value.leaves}
    return sorted((atom for atom in atoms if atom.kind == "symbol"), key=repr)
