"""Calling a region's kernel on torch tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from eqsat_tensor import terminal
from eqsat_tensor.building import build
from eqsat_tensor.frontends.layers.shaping import inverse
from eqsat_tensor.frontends.torch.plans import LiftedRegion
from eqsat_tensor.frontends.torch.settings import BackendSettings
from eqsat_tensor.frontends.torch.tensors import AxisOrder, to_numpy, to_torch
from eqsat_tensor.frontends.torch.weights import WeightWatch
from eqsat_tensor.programs.program import Program, input_name
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.runtime.kernel import Kernel
from eqsat_tensor.runtime.support import on_openmp_threads


def _built(program: Program, region: LiftedRegion, settings: BackendSettings) -> Callable[..., tuple[Any, ...]]:
    """A kernel that gives a tuple, even of one result."""
    updates = {input_name(program.inputs[number]): result for number, result in region.updates.items()}
    with terminal.progress("eqsat: ") as progress:
        progress("optimizing")
        limits = {"over": settings.over, "time_limit": settings.time_limit}
        kernel = build(program, settings.target, progress=progress, updates=updates, **limits)  # type: ignore[arg-type]
    if isinstance(kernel, Kernel) and 1 < kernel.threads <= torch.get_num_threads():
        kernel = on_openmp_threads(kernel, torch._C.__file__)
    return kernel if len(program.results) > 1 else lambda *arguments: (kernel(*arguments),)


def _in_memory_order(value: Any, order: AxisOrder) -> Any:
    return value if order is None else value.permute(order)


def _in_logical_order(tensor: torch.Tensor, order: AxisOrder) -> torch.Tensor:
    return tensor if order is None else tensor.permute(inverse(order))


class GpuRunner:
    """Weights are arguments like any other, since nothing is packed."""

    __name__ = "gpu_region"

    def __init__(self, region: LiftedRegion, settings: BackendSettings, device: torch.device) -> None:
        self._region, self._device, self._kernel = region, device, _built(region.program, region, settings)

    def __call__(self, *operands: Any) -> list[torch.Tensor]:
        moved = (each.to(self._device) if torch.is_tensor(each) else each for each in operands)
        results = self._kernel(*map(_in_memory_order, moved, self._region.input_orders))
        updates = self._region.updates
        torch.autograd.graph.increment_version([operands[number] for number in updates])
        return list(map(_in_logical_order, results[: len(results) - len(updates)], self._region.result_orders))


@dataclass
class _Packing:
    """A kernel for one set of weights. It takes the `loose` ones as arguments, and watches the `packed` ones."""

    kernel: Callable[..., tuple[Any, ...]]
    watch: WeightWatch
    packed: list[int]
    loose: list[int]
    just_changed: set[int]


class CpuRunner:
    """Keeps a kernel for each instance of a module that runs this graph, for as long as its weights exist."""

    __name__ = "cpu_region"

    def __init__(self, region: LiftedRegion, settings: BackendSettings, weights: Sequence[torch.Tensor]) -> None:
        self._region, self._settings = region, settings
        self._arguments = len(region.program.inputs) - region.weights
        self._packings: dict[tuple[int, ...], _Packing] = {}
        self._packing(weights)

    def _packing(self, weights: Sequence[torch.Tensor]) -> _Packing:
        """A weight that has changed before two calls in a row is no longer packed."""
        key = tuple(map(id, weights))
        packing = self._packings.get(key)
        if packing is None:
            changed, loose = set[int](), set[int]()
            for each in weights:
                weakref.finalize(each, _forget, weakref.ref(self), key).atexit = False
        else:
            watched = [weights[number] for number in packing.packed] if packing.loose else weights
            changed = {packing.packed[number] for number in packing.watch.changed(watched)}
            loose = changed.intersection(packing.just_changed).union(packing.loose)
            packing.just_changed = changed
            if not changed:
                return packing
        packing = self._packings[key] = self._pack(weights, sorted(loose), changed)
        return packing

    def _pack(self, weights: Sequence[torch.Tensor], loose: list[int], changed: set[int]) -> _Packing:
        packed = [number for number in range(len(weights)) if number not in loose]
        program, watch = self._region.program, WeightWatch([weights[number] for number in packed])
        constants = dict(zip((program.inputs[self._arguments + number] for number in packed), watch.weights()))
        remaining = tuple(term for term in program.inputs if term not in constants)
        program = replace(program.with_root(Rebuilder(terms=constants)(program.root)), inputs=remaining)
        return _Packing(_built(program, self._region, self._settings), watch, packed, loose, changed)

    def __call__(self, *operands: Any) -> list[torch.Tensor]:
        region, weights = self._region, operands[self._arguments :]
        packing = self._packing(weights)
        given = [*map(_in_memory_order, operands[: self._arguments], region.input_orders)]
        given += map(weights.__getitem__, packing.loose)
        results = packing.kernel(*[to_numpy(each) if torch.is_tensor(each) else each for each in given])
        if region.updates:
            torch.autograd.graph.increment_version([operands[number] for number in region.updates])
        fresh = zip(results[: len(results) - len(region.updates)], region.result_orders)
        return [_in_logical_order(to_torch(np.asarray(each)), order) for each, order in fresh]


def _forget(runner: weakref.ref[CpuRunner], key: tuple[int, ...]) -> None:
    if (alive := runner()) is not None:
        alive._packings.pop(key, None)
