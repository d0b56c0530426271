"""`torch.compile(model, backend="eqsat")`. PyTorch finds `compile_graph` through an entry point."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule

from eqsat_tensor import terminal
from eqsat_tensor.collecting import collecting_rarely
from eqsat_tensor.errors import UnsupportedError
from eqsat_tensor.frontends.torch import remembering, tracing
from eqsat_tensor.frontends.torch.lifting import describe_refusals
from eqsat_tensor.frontends.torch.partitions import Partition
from eqsat_tensor.frontends.torch.planning import plan_of
from eqsat_tensor.frontends.torch.plans import GraphPlan, LiftedRegion, python_function
from eqsat_tensor.frontends.torch.running import CpuRunner, GpuRunner
from eqsat_tensor.frontends.torch.settings import BackendSettings, settings_of

_DEVICES = ("cpu", "cuda", "xpu")


def compile_graph(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """A function that runs one graph of Dynamo's. The modes are Inductor's, and make no difference here."""
    device = tracing.device_of(module)
    settings = settings_of(options, device)
    if device.type not in _DEVICES:
        _fall_back([f"the whole graph: its tensors are on {device}"], settings)
        return _in_pytorch(module)
    tracing.fix_float_attributes(module)
    compiled = None if tracing.records_gradients(module) else _for_inference(module, examples, settings, device)
    if compiled is None:
        warnings.warn("eqsat leaves calls that record gradients to PyTorch; use torch.no_grad()", stacklevel=1)
    return compiled or _in_pytorch(module)


def _in_pytorch(module: GraphModule) -> Callable[..., Any]:
    forward: Callable[..., Any] = module.forward
    return forward


def _fall_back(subjects: Sequence[str], settings: BackendSettings) -> None:
    if subjects and not settings.fallback:
        message = "\n  ".join(["fallback is off, and eqsat cannot compile", *subjects])
        raise UnsupportedError(message, hint='with options={"fallback": True}, PyTorch runs what is left')
    for subject in subjects:
        warnings.warn(f"eqsat falls back to PyTorch for {subject}", stacklevel=1)


def _planned(
    module: GraphModule, examples: Sequence[Any], settings: BackendSettings, device: torch.device
) -> tuple[GraphPlan, Callable[..., Any] | None] | None:
    """The plan, and what AOTAutograd must wrap around it, if anything. None if the graph records gradients."""
    weights = [] if settings.target.kind == "gpu" else tracing.weight_numbers(module, examples)
    path = remembering.plan_entry(module, examples, weights)
    if path is not None and (plan := remembering.stored_plan(path, examples)) is not None:
        return plan, None
    with terminal.progress("eqsat: ") as progress:
        progress("tracing")
        traced = tracing.trace(module, examples)
        if traced is None:
            return None
        partition = Partition(traced.module.graph, device)
    _fall_back(describe_refusals(partition.refusals), settings)
    plan = plan_of(partition, weights if traced.has_same_inputs else [], traced.aliases)
    if path is not None and traced.wrap is None and not partition.refusals:
        remembering.store_plan(path, plan, examples)
    return plan, traced.wrap


def _for_inference(
    module: GraphModule, examples: Sequence[Any], settings: BackendSettings, device: torch.device
) -> Callable[..., Any] | None:
    with collecting_rarely():
        planned = _planned(module, examples, settings, device)
    if planned is None:
        return None
    plan, wrap = planned
    try:
        function = runnable(plan, examples, settings, device)
    except UnsupportedError as error:
        _fall_back([f"the whole graph: {error.message}"], settings)
        return _in_pytorch(module)
    return _unless_dual(torch.no_grad()(function) if wrap is None else wrap(function), module)


def _unless_dual(function: Callable[..., Any], module: GraphModule) -> Callable[..., Any]:
    """Dynamo has no guard on forward-mode gradients, which a kernel would drop."""

    def call(*arguments: Any) -> Any:
        return (function if forward_ad._current_level < 0 else module.forward)(*arguments)

    return call


def runnable(
    plan: GraphPlan, examples: Sequence[Any], settings: BackendSettings, device: torch.device
) -> Callable[..., Any]:
    """Every kernel is made now, so that none fails halfway through a call."""

    def runner(region: LiftedRegion, operands: Sequence[Any]) -> Callable[..., Any]:
        if settings.target.kind == "gpu":
            return GpuRunner(region, settings, device)
        weights = operands[len(operands) - region.weights :]
        return CpuRunner(region, settings, [examples[each.number] for each in weights])

    return python_function(plan, runner)
