"""Keeps the plan for a graph of Dynamo's on disk, so that a later process need not run AOTAutograd or lift again."""

from __future__ import annotations

import base64
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch._guards import TracingContext
from torch.fx import GraphModule

from eqsat_tensor import cache
from eqsat_tensor.frontends.torch.plans import GraphPlan, LiftedRegion
from eqsat_tensor.frontends.torch.tracing import symbolic_floats

_FIXED_MODULES = ("torch", "_operator", "operator", "builtins", "math")


def _is_fixed(function: object) -> bool:
    """Whether only a new release of PyTorch can change what this function does. A custom op is not so."""
    home = getattr(function, "__module__", None) or ""
    return home.partition(".")[0] in _FIXED_MODULES and (
        not home.startswith("torch._ops.") or home == "torch._ops.aten"
    )


def _description(value: Any) -> str:
    if not torch.is_tensor(value):
        return str(value)
    return str((value.dtype, value.device, value.layout, value.shape, value.stride(), value.storage_offset()))


def plan_entry(module: GraphModule, examples: Sequence[Any], weights: Sequence[int]) -> Path | None:
    """None if the graph's text does not say all that it does."""
    nodes, tensors = list(module.graph.nodes), [each for each in examples if torch.is_tensor(each)]
    is_closed = all(
        _is_fixed(n.target) if n.op == "call_function" else n.op not in ("get_attr", "call_module") for n in nodes
    )
    are_plain = all(
        type(each) in (torch.Tensor, torch.nn.Parameter) and each.layout == torch.strided for each in tensors
    )
    if not is_closed or not are_plain or symbolic_floats(module) or torch._C._is_any_autocast_enabled():
        return None
    inputs = [_description(node.meta["example_value"]) for node in nodes if node.op == "placeholder"]
    storages: dict[int, int] = {}
    aliases = [storages.setdefault(each.untyped_storage()._cdata, len(storages)) for each in tensors]
    flags = [(each.is_conj(), each.is_neg()) for each in tensors]
    modes = str(torch.get_default_dtype()), str(torch.get_default_device()), torch.is_grad_enabled()
    return cache.entry("graphs", str(torch.__version__), module.code, inputs, aliases, flags, modes, weights)


def _symbols(examples: Sequence[Any]) -> list[torch.SymInt]:
    return [each for each in examples if isinstance(each, torch.SymInt)]


def store_plan(path: Path, plan: GraphPlan, examples: Sequence[Any]) -> None:
    """With the guards on sizes under which it was traced."""
    if all(isinstance(each.target, LiftedRegion | str) or _is_fixed(each.target) for each in plan.instructions):
        env, symbols = TracingContext.get().fake_mode.shape_env, _symbols(examples)
        guards = env.produce_guards_expression(symbols, guards=env.get_pruned_guards(symbols)) if symbols else None
        cache.write(path, {"guards": guards, "plan": base64.b64encode(pickle.dumps(plan)).decode()})


def stored_plan(path: Path, examples: Sequence[Any]) -> GraphPlan | None:
    """If its guards hold now. Evaluating them on the symbols makes Dynamo check them at each call."""
    stored = cache.read(path)
    if stored is None:
        return None
    env, symbols = TracingContext.get().fake_mode.shape_env, _symbols(examples)
    for values in ([each.node.hint for each in symbols], symbols) if stored["guards"] else ():
        if None in values or not env.evaluate_guards_expression(stored["guards"], values):
            return None
    plan: GraphPlan = pickle.loads(base64.b64decode(stored["plan"]))
    return plan
