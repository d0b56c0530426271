"""Chooses how each launch is run: its warps, stages, order of blocks, descriptors and persistence, by their prices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from eqsat_tensor.codegen.triton.pricing import Recorder
from eqsat_tensor.codegen.triton.tuning import Tuning, with_tuning
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.cost.gpu import Price, price
from eqsat_tensor.cost.gpu_kernel import LOADS, LOADS_AND_STORES, GpuKernel
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.ir.scope import ROOT, Scope
from eqsat_tensor.ir.term import Term, with_notes
from eqsat_tensor.ir.types import element_bytes
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.targets import GpuTarget

_MOST_STAGES = 5
_QUICK_LANES = {True: (4, 128), False: (4, 32)}  # for each thread, with a product and without
_WARP_ROWS = 16  # Triton lays all warps along the rows of chained products, and more warps would repeat their work
_BANDS = (1, 4, 16)
_WORTHWHILE = 0.995  # of the time, that a further choice must bring it under
_MOST_MAPPED_AXES = 10  # MLIR has names for no more


def _warps(kernel: GpuKernel, target: GpuTarget, quick: bool) -> list[int]:
    product, most = kernel.product, target.threads_per_block // target.warp_size
    lanes = product.batch * product.m * product.n if product else max((a.elements for a in kernel.accesses), default=1)
    if product and kernel.chained and target.matrix_unit(product.dtype):
        most = min(most, max(4, product.m // _WARP_ROWS))
    options = [warps for warps in (4, 8, 2, 16, 32, 1) if warps <= max(1, min(most, lanes // target.warp_size))]
    if not product:  # with much more for each thread, too few warps would be left to hide latency
        options = [warps for warps in options if lanes <= 32 * warps * target.warp_size] or [max(options)]
    if not quick:
        return options
    low, high = _QUICK_LANES[product is not None]
    fitting = [warps for warps in options if low <= lanes / (warps * target.warp_size) <= high]
    return fitting[:2] or [max(options) if lanes > 1024 else min(options)]


def _stages(kernel: GpuKernel, target: GpuTarget, quick: bool) -> list[int]:
    if not (product := kernel.product) or kernel.steps <= 1:
        return [1]
    deepest = min(_MOST_STAGES if target.async_copies else 2, kernel.steps + 1)
    if not quick:
        return list(range(1, deepest + 1))
    if kernel.chained:
        return [2, 3][: deepest - 1]
    step_bytes = (product.m + product.n) * product.k * element_bytes(product.dtype)
    deep = max(1, min(deepest, target.shared_bytes_per_block // step_bytes))
    return sorted({min(3, deep), deep})


def tunings(kernel: GpuKernel, target: GpuTarget, quick: bool = False) -> Iterator[GpuKernel]:
    """The kernel under each tuning worth trying, the plainest first. A `quick` look takes the likeliest."""
    is_piped = kernel.product and kernel.steps > 1 and target.matrix_unit(kernel.product.dtype)
    boxed = {access.role for access in kernel.accesses if access.boxed and target.descriptors and is_piped}
    levels = [0, *[LOADS] * ("right" in boxed), *[LOADS_AND_STORES] * ({"right", "store"} <= boxed and not quick)]
    can_persist = kernel.blocks > target.units and kernel.restarts == 1 and not kernel.chained
    ways = [(level, 0) for level in levels[-1 if quick else 0 :]]
    ways += [(level, target.units) for level in levels[1:] if can_persist]
    for (descriptors, persistent), warps, stages in itertools.product(
        ways, _warps(kernel, target, quick), _stages(kernel, target, quick)
    ):
        yield replace(kernel, warps=warps, stages=stages, descriptors=descriptors, persistent=persistent)


def ranked(kernel: GpuKernel, target: GpuTarget, quick: bool = False) -> list[tuple[GpuKernel, Price]]:
    """The fastest tuning first. If none fits, the one that comes closest."""
    priced = [(each, price(each, target)) for each in tunings(kernel, target, quick)]
    return sorted(priced, key=lambda pair: (pair[1].seconds, pair[1].shared_bytes))


def _banded(kernel: GpuKernel, target: GpuTarget) -> GpuKernel:
    """The order of the blocks changes nothing within one, so it is chosen last."""
    if kernel.product is None:
        return kernel
    best = min((replace(kernel, band=band) for band in _BANDS), key=lambda each: price(each, target).seconds)
    return best if price(best, target).seconds < _WORTHWHILE * price(kernel, target).seconds else kernel


def recorded(loop: Term, frame: Frame, target: GpuTarget) -> Recorder:
    """What the back end makes of a loop. It is a `ShapeError` if that is not one kernel."""
    host = Recorder(loop, frame, target, alone=True)
    host.op(loop)
    if host.declined or host.passed:
        raise ShapeError(f"the tiles do not make one kernel: {next(iter(host.declined), 'a type is not supported')}")
    return host


def tuned_loops(loop: Term, frame: Frame, target: GpuTarget) -> Iterator[Term]:
    """A `forall` with each tuning that fits noted on it, the fastest first. It is a `ShapeError` if there is none."""
    found = ranked(recorded(with_tuning(loop, Tuning()), frame, target).priced()[-1].kernel, target)
    if found[0][1].misfit:
        raise ShapeError(f"the tile does not fit in {found[0][1].misfit}")
    for kernel in (_banded(each, target) for each, cost in found if cost.seconds < math.inf):
        yield with_tuning(loop, Tuning(kernel.warps, kernel.stages, kernel.band, kernel.descriptors, kernel.persistent))


class Tuner(Rebuilder):
    """Notes on each launch of a kernel its mapping to the device's grid, and its best tuning."""

    def __init__(self, frame: Frame, target: GpuTarget) -> None:
        super().__init__()
        self.frame, self.gpu = frame, target

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        term = super().build(old, args, attrs, scope)
        if term.op is not LOOP or scope is not ROOT or term.attrs.scope.kind != "forall":
            return term
        term, rank = next(tuned_loops(term, self.frame, self.gpu)), len(term.attrs.scope.ranges)
        axes = ["y", "x"][-rank:] if rank <= 2 else [f"linear_dim_{axis}" for axis in reversed(range(rank))]
        mapping = {"mapping": f"[{', '.join(f'#gpu.block<{axis}>' for axis in axes)}]"}
        return with_notes(term, mapping) if rank <= _MOST_MAPPED_AXES else term
