"""Decides which nodes of a functional ATen graph go into programs, and which stay in PyTorch.

A node is *computed* by a program, or it is *foreign* and runs in PyTorch, or it is *free*: a view, or arithmetic on
sizes, which is done again by whichever side needs it. So PyTorch sees the strides and the aliases that it traced.
The two sides take turns, in *stages*. PyTorch has the even ones, and each node goes in the first that it can.
"""

from __future__ import annotations

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from eqsat_tensor.errors import Error, UnsupportedError
from eqsat_tensor.frontends.torch.lifting import GraphLifter, is_check, is_item, is_number, traced_value
from eqsat_tensor.frontends.torch.sizes import SizeReader
from eqsat_tensor.ir.index import Atom, Index

_aten = torch.ops.aten


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    return node.target is _aten._unsafe_view.default or getattr(node.target, "is_view", False)


def _first_tensor(node: Node) -> torch.Tensor | None:
    traced = traced_value(node)
    return next(filter(torch.is_tensor, traced if isinstance(traced, list | tuple) else [traced]), None)


class Partition:
    """`refusals` has the reason for each foreign op that a user should hear of.

    `write_backs` are the copies with which the graph ends, one for each input that it changes.
    `symbols` has for each symbol a foreign node that gives it: a number, or a tensor with an axis.
    """

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device, self.sizes = graph, device, SizeReader()
        self.write_backs: list[Node] = graph.find_nodes(op="call_function", target=_aten.copy_.default)
        self.stages: dict[Node, int] = {}
        self.free: set[Node] = set()
        self.foreign: list[Node] = []
        self.refusals: dict[Node, str] = {}
        self.symbols: dict[Atom, tuple[Node, int | None]] = {}
        self._trial, self._last_refused = GraphLifter(self.sizes), 0
        for node in graph.nodes:
            if node.op != "output" and node.target not in (_aten.copy_.default, _aten._assert_tensor_metadata.default):
                self._place(node)

    def _place(self, node: Node) -> None:
        stage = max((self.stages[each] for each in node.all_input_nodes), default=0)
        if not self._is_lifted(node):
            self._place_in_torch(node, stage)
        elif is_number(node) or is_view(node) or node.op == "get_attr":
            self.free.add(node)
            self.stages[node] = stage
        else:
            self.stages[node] = stage | 1

    def _place_in_torch(self, node: Node, stage: int) -> None:
        """Refused ops keep their order, since they may have effects. One that writes waits for all before it."""
        if isinstance(node.target, OpOverload) and node.target._schema.is_mutable:
            stage = max(self.stages.values())
        stage += stage % 2
        if node in self.refusals:
            stage = self._last_refused = max(stage, self._last_refused)
        self.stages[node] = stage
        if node.op != "placeholder":
            self.foreign.append(node)
        self._note_symbols(node)
        self._trial.stand_in(node)

    def _is_lifted(self, node: Node) -> bool:
        """Notes a refusal, unless the node is always PyTorch's, as a GPU's scalars that live on the CPU are."""
        if node.op == "placeholder" or is_check(node) or (is_item(node) and node.args[0] in self.refusals):
            return False
        if (result := _first_tensor(node)) is not None and result.device != self.device and not result.ndim:
            return False
        try:
            for tensor in map(_first_tensor, (node, *node.all_input_nodes)):
                if tensor is not None and tensor.device != self.device and tensor.ndim:
                    raise UnsupportedError(f"it uses a tensor on {tensor.device}")
            self._trial.lift(node)
        except Error as error:
            if node.op == "call_function" and not is_number(node) and not is_item(node):
                self.refusals[node] = error.message
            return False
        return True

    def _note_symbols(self, node: Node) -> None:
        traced = traced_value(node)
        sizes = enumerate(traced.shape) if torch.is_tensor(traced) else [(None, traced)]
        for axis, value in (pair for pair in sizes if isinstance(pair[1], torch.SymInt)):
            try:
                size = self.sizes.size(value)
            except UnsupportedError:
                size = self.sizes.name(value, f"n{len(self.symbols)}")
            if isinstance(size, Index) and size.atom is not None:
                self.symbols.setdefault(size.atom, (node, axis))

    def is_inside(self, node: Node, stage: int) -> bool:
        """Whether this stage's program lifts the node from its operands."""
        return not is_number(node) if node in self.free else self.stages[node] == stage

    def can_update(self, write_back: Node) -> bool:
        """Whether the program that computes an input's new value may write it, since nothing later reads the old."""
        old, new = write_back.args[:2]
        before, after, stage = traced_value(old), traced_value(new), self.stages[new]
        if stage % 2 == 0 or before.device != self.device or before.dtype != after.dtype:
            return False
        pending = [user for user in old.users if user is not write_back]
        while pending:
            user = pending.pop()
            if user.op == "output" or user in self.write_backs or self.stages.get(user, 0) > stage:
                return False
            pending += user.users if is_view(user) else []
        return self.sizes.type(before) == self.sizes.type(after)
