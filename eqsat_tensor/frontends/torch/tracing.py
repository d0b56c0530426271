"""From Dynamo's graph to a functional one of ATen ops, by AOTAutograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._pytree import tree_leaves

from eqsat_tensor.frontends.torch.decompositions import decompositions, without_onednn


def example_tensors(node: Node) -> list[torch.Tensor]:
    return [each for each in tree_leaves(node.meta.get("example_value")) if torch.is_tensor(each)]


def device_of(module: GraphModule) -> torch.device:
    """The first that is not the CPU, if there is one."""
    devices = (each.device for node in module.graph.nodes for each in example_tensors(node))
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


def records_gradients(module: GraphModule) -> bool:
    nodes = (node for node in module.graph.nodes if node.op != "placeholder")
    return any(each.grad_fn is not None for node in nodes for each in example_tensors(node))


def weight_numbers(module: GraphModule, examples: Sequence[Any]) -> list[int]:
    """Which inputs are parameters, or buffers, of floats or quantized. Dynamo names an input for the way to it."""
    return [
        number
        for number, (node, example) in enumerate(zip(module.graph.find_nodes(op="placeholder"), examples))
        if (isinstance(example, torch.nn.Parameter) or "_buffers_" in node.name)
        and torch.is_tensor(example)
        and (example.is_floating_point() or example.dtype in (torch.int8, torch.uint8))
    ]


def symbolic_floats(module: GraphModule) -> list[Node]:
    """With `dynamic=True`, Dynamo passes each Python float as a tensor."""
    inputs = module.graph.find_nodes(op="placeholder")
    return [node for node in inputs if node.users and getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)]


def fix_float_attributes(module: GraphModule) -> None:
    """Guards on the floats that modules hold, such as an epsilon, and makes constants of them.

    AOTAutograd would come to the same for most, but only by having Dynamo trace everything again.
    """
    for node in symbolic_floats(module):
        value = getattr(node.meta["example_value"], "item_memo", None)
        is_attribute = node.name.startswith("l_self_") or "_modules_" in node.name
        if is_attribute and isinstance(value, torch.SymFloat) and all(user.target == "item" for user in node.users):
            TensorifyState.specialize(value.node._expr.name)
            for user in list(node.users):
                user.replace_all_uses_with(guard_scalar(value))
                module.graph.erase_node(user)
    module.recompile()


class AtenTrace(NamedTuple):
    """`wrap` turns a function that runs `module` into one that runs Dynamo's graph. It is None if they are the same.

    `has_same_inputs` is false if AOTAutograd has merged inputs that share memory, or has opened tensor subclasses.
    `aliases` are the numbers of the outputs that `wrap` replaces by views of inputs.
    """

    module: GraphModule
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]] | None
    has_same_inputs: bool
    aliases: list[int]


def _has_same_inputs(traced: GraphModule, examples: Sequence[Any], facts: Any) -> bool:
    are_plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in examples if torch.is_tensor(each))
    return are_plain and not facts.tokens and len(traced.graph.find_nodes(op="placeholder")) == len(examples)


def _has_same_outputs(traced: GraphModule, module: GraphModule, facts: Any) -> bool:
    has_side_effects = facts.grad_enabled_mutation is not None or facts.num_outputs_aliased
    counts = {len(each.graph.output_node().args[0]) for each in (traced, module)}
    return len(counts) == 1 and not has_side_effects and not torch._C._is_any_autocast_enabled()


def trace(module: GraphModule, examples: Sequence[Any]) -> AtenTrace | None:
    """None if AOTAutograd finds that gradients are needed."""
    found: list[tuple[GraphModule, Any]] = []
    implementation: list[Callable[..., Any]] = []

    def keep(traced: GraphModule, _: object) -> Any:
        found.append((traced, TracingContext.get().fw_metadata))
        return make_boxed_func(lambda *arguments: implementation[0](*arguments))

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        implementation.append(function)
        return wrapper

    with without_onednn():
        wrapper: Callable[..., Any] = aot_module_simplified(
            module,
            examples,
            fw_compiler=lambda traced, _: make_boxed_func(traced),
            inference_compiler=keep,
            decompositions=dict(decompositions()),
            keep_inference_input_mutations=True,
        )
    if not found:
        return None
    traced, facts = found.pop()
    has_same_inputs = _has_same_inputs(traced, examples, facts)
    is_same = has_same_inputs and _has_same_outputs(traced, module, facts)
    outputs = enumerate(facts.output_info, facts.num_mutated_inp_runtime_indices) if has_same_inputs else ()
    aliases = [number for number, each in outputs if each.output_type.name in ("alias_of_input", "is_input")]
    return AtenTrace(traced, None if is_same else wrap, has_same_inputs, aliases)
