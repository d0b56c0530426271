"""The nodes of a functional ATen graph as terms."""

from __future__ import annotations

import contextlib
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from eqsat_tensor.builders.creation import full, scalar, tensor
from eqsat_tensor.builders.pointwise import constant
from eqsat_tensor.errors import Error, Location, UnsupportedError
from eqsat_tensor.frontends.layers.shaping import as_tensor, inverse, permute
from eqsat_tensor.frontends.torch.aten.table import LOWERINGS, PLACEMENT, TracedCall
from eqsat_tensor.frontends.torch.sizes import SizeReader
from eqsat_tensor.frontends.torch.tensors import AxisOrder, to_numpy
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ops import shapes

_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+)')


def traced_value(node: Node) -> Any:
    return node.meta.get("val")


def attribute_of(node: Node) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


def is_check(node: Node) -> bool:
    return str(node.target).startswith(("aten._assert", "aten.sym_constrain_range"))


def is_number(node: Node) -> bool:
    """Whether the node is Python's arithmetic on sizes, or asks a tensor for one."""
    is_scalar = isinstance(traced_value(node), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    return is_scalar and (not isinstance(node.target, OpOverload) or str(node.target).startswith("aten.sym_"))


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def op_name(node: Node) -> str:
    """For an op with effects, which tracing passes as an argument to a wrapper, the name of that op."""
    op = next((each for each in (node.target, *node.args) if isinstance(each, OpOverload)), None)
    return getattr(node.target, "__name__", str(node.target)) if op is None else str(op)


def _location(node: Node) -> Location | None:
    """The innermost line of the user's code, or failing that of PyTorch's."""
    frames = list(_FRAME.finditer(node.meta.get("stack_trace") or ""))
    own = [frame for frame in frames if not frame["file"].startswith(torch.__path__[0])] or frames
    return Location(own[-1]["file"], int(own[-1]["line"])) if own else None


def describe_refusals(refusals: Mapping[Node, str]) -> list[str]:
    """A line for each distinct op, with the first place where it is used and the reason."""
    lines: dict[str, str] = {}
    for node, reason in refusals.items():
        place = _location(node)
        lines.setdefault(op_name(node), op_name(node) + (f" at {place}" if place else "") + f": {reason}")
    return list(lines.values())


def bound_arguments(op: OpOverload, args: Iterable[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Every argument of the overload's schema but those of `PLACEMENT`, by position unless it is keyword-only."""
    given = dict(zip((each.name for each in op._schema.arguments), args)) | dict(kwargs)
    positional, named = [], {}
    for argument in (each for each in op._schema.arguments if each.name not in PLACEMENT):
        value = given.get(argument.name, argument.default_value)
        if argument.kwarg_only:
            named[argument.name] = value
        else:
            is_short_for_list = isinstance(value, int) and isinstance(argument.type, torch.ListType)
            positional.append([value] if is_short_for_list else value)
    return positional, named


class GraphLifter:
    """`values` has a term, or a list of terms, for each node that was given or lifted. Sizes need no entry."""

    def __init__(self, sizes: SizeReader) -> None:
        self.sizes = sizes
        self.values: dict[Node, Any] = {}

    def give(self, node: Node, name: str, order: AxisOrder = None) -> Term:
        """A new input that holds the node's value. A tensor's axes are in this order there."""
        traced = traced_value(node)
        if isinstance(traced, torch.SymFloat | torch.SymBool):
            given = scalar(name, "f64" if isinstance(traced, torch.SymFloat) else "i1")
        elif isinstance(traced, torch.Tensor):
            _, shape, dtype, _ = self.sizes.type(traced)
            given = tensor(name, shape if order is None else [shape[axis] for axis in order], dtype)
        else:
            raise UnsupportedError(f"{node.name} is neither a tensor nor a number")
        self.values[node] = given if order is None else permute(given, inverse(order))
        return given

    def lift(self, node: Node) -> None:
        """Its operands must have been given or lifted. Raises an `Error` if the node has no term."""
        if is_number(node):
            self.value(node)
        elif node.op == "get_attr":
            self.values[node] = self._attribute(node)
        elif is_item(node):
            self.values[node] = self.value(node.args[0])[node.args[1]]
        else:
            self.values[node] = self._call(node)

    def stand_in(self, node: Node) -> None:
        """For a node that has no term, so that its users can still be tried."""
        with contextlib.suppress(Error):
            self.give(node, node.name)

    def value(self, node: Node) -> Any:
        if node in self.values:
            return self.values[node]
        traced = traced_value(node)
        if isinstance(traced, torch.SymInt):
            return self.sizes.size(traced)
        if isinstance(traced, torch.SymFloat):
            return self.sizes.real(traced.node.expr, traced.node.shape_env)
        if isinstance(traced, int | float):
            return traced
        if isinstance(traced, torch.Tensor):
            self.sizes.type(traced)  # which says what is wrong with it
        raise UnsupportedError(f"{node.name} is not a tensor or a number that a kernel can read")

    def _attribute(self, node: Node) -> Term:
        value = attribute_of(node)
        if not isinstance(value, torch.Tensor):
            raise UnsupportedError("it is a graph of its own")
        self.sizes.type(value)
        with _disable_current_modes():
            return constant(to_numpy(value))

    def _call(self, node: Node) -> Term | list[Term | None]:
        lowering, traced = LOWERINGS.get(str(node.target)), traced_value(node)
        if lowering is None:
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            raise UnsupportedError("it draws random numbers" if is_random else "there is no lowering for it")
        call = TracedCall(node, self.sizes)
        args, kwargs = bound_arguments(node.target, map_arg(node.args, self.value), map_arg(node.kwargs, self.value))
        if isinstance(traced, torch.Tensor):
            made = full(call.shape, 0, call.dtype) if 0 in call.shape else lowering(call, *args, **kwargs)
            assert isinstance(made, Term)
            return self._as_traced(made, traced)
        several = lowering(call, *args, **kwargs)
        assert not isinstance(several, Term)
        results: list[Term | None] = [None] * len(traced)
        for number in (user.args[1] for user in node.users if is_item(user) and user.users):
            if number >= len(several) or (item := several[number]) is None:
                raise UnsupportedError(f"its result {number} is used")
            results[number] = self._as_traced(item, traced[number])
        return results

    def _as_traced(self, term: Term, traced: torch.Tensor) -> Term:
        type_ = self.sizes.type(traced)
        return shapes.cast(as_tensor(term).astype(type_.dtype), type_.shape)
