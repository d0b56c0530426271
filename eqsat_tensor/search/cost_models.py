"""Finds a cost model by its name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from eqsat_tensor.cost.additive import Additive, OpCount, WorkCount
from eqsat_tensor.cost.cpu import CpuModel
from eqsat_tensor.cost.frame import CostModel, Estimate, Frame
from eqsat_tensor.cost.work import arithmetic, bytes_moved
from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.programs.rule import REALS, REORDERED
from eqsat_tensor.targets import CpuTarget, GpuTarget, Target

NAMES = ("full", "roofline", "bytes", "arithmetic", "nodes")


class Work(NamedTuple):
    """What a user's cost function is told about one run of one op. Run-time sizes are taken at typical values."""

    op: str
    kind: str  # of the result: tensor, vector, scalar, memref or tuple
    arithmetic: float  # in additions
    bytes: float
    term: Term


def _full(target: Target, over: str) -> CostModel:
    if isinstance(target, CpuTarget):
        return CpuModel(target)
    if isinstance(target, GpuTarget):
        from eqsat_tensor.codegen.triton.pricing import GpuModel

        return GpuModel(target)
    return WorkCount() if over == REALS else OpCount()


def _roofline(target: Target) -> CostModel:
    if isinstance(target, CpuTarget):
        rate = target.clock_ghz * 1e9
        peak, bandwidth = (
            rate * target.threads * target.fma_units * target.vector_bytes / 2,
            rate * target.l3_bytes_per_cycle,
        )
    elif isinstance(target, GpuTarget):
        peak = max((unit.tflops for unit in target.matrix if unit.dtype == "f16"), default=10.0) * 1e12
        bandwidth = target.dram_gb_per_s * 1e9
    else:
        raise ArgumentError("the roofline model needs a device, but the target is generic")
    return Additive("roofline", "s", lambda *op: max(arithmetic(*op) / peak, bytes_moved(*op) / bandwidth))


def _users(function: Callable[[Work, Target], float], target: Target) -> CostModel:
    def each(term: Term, frame: Frame) -> float:
        return function(Work(term.op.name, term.kind, arithmetic(term, frame), bytes_moved(term, frame), term), target)

    return Additive(getattr(function, "__name__", type(function).__name__), "units", each)


def find_model(model: Any, target: Target, over: str = REORDERED) -> CostModel:
    """`model` is one of NAMES, None for "full", or a function `(work, target) -> cost` of one run of one op."""
    if hasattr(model, "estimate"):
        return model  # type: ignore[no-any-return]
    if callable(model):
        return _users(model, target)
    if model is None or model == "full":
        return _full(target, over)
    if model == "roofline":
        return _roofline(target)
    if model == "bytes":
        return Additive("bytes", "bytes", bytes_moved)
    if model == "arithmetic":
        return Additive("arithmetic", "operations", arithmetic)
    if model == "nodes":
        return Additive(
            "nodes", "nodes", lambda term, _: not term.op.floats and term.op.name != "within", per_run=False
        )
    hint = f"use one of {', '.join(NAMES)}, or a function (work, target) that returns one op's cost"
    raise ArgumentError(f"unknown cost model {model!r}", hint=hint)


def estimate(program: Any, model: CostModel) -> Estimate:
    root = as_program(program).root
    return model.estimate(root, Frame().enter(root))


def price(program: Any, target: Target, model: Any = None) -> float:
    """Any program's predicted cost, as it stands."""
    return estimate(program, find_model(model, target)).cost
