"""Makes the cost models that price a program op by op: a target's own, the roofline, and a user's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from eqsat_tensor.cost.additive import Additive, OpCount, WorkCount
from eqsat_tensor.cost.cpu import CpuModel
from eqsat_tensor.cost.frame import CostModel, Frame
from eqsat_tensor.cost.work import arithmetic, bytes_moved
from eqsat_tensor.errors import ArgumentError, ShapeError, name_of, require_parameters
from eqsat_tensor.ir.term import Term
from eqsat_tensor.programs.rule import REALS, REORDERED
from eqsat_tensor.targets import CpuTarget, GpuTarget, Target

USERS_UNIT = "units"  # of a function that prices one op


class Work(NamedTuple):
    """What a user's cost function is told about one run of one op. Run-time sizes are taken at typical values."""

    op: str
    kind: str  # of the result: tensor, vector, scalar, memref or tuple
    arithmetic: float  # in additions
    bytes: float
    term: Term


def work_of(term: Term, frame: Frame) -> Work:
    return Work(term.op.name, term.kind, arithmetic(term, frame), bytes_moved(term, frame), term)


def full_model(target: Target, over: str = REORDERED) -> CostModel:
    if isinstance(target, CpuTarget):
        return CpuModel(target)
    if isinstance(target, GpuTarget):
        from eqsat_tensor.codegen.triton.pricing import GpuModel

        return GpuModel(target)
    return WorkCount() if over == REALS else OpCount()


def roofline_model(target: Target) -> CostModel:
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


def per_op_model(function: Callable[[Work, Target], float], target: Target) -> CostModel:
    hint = "wrap a function of a whole schedule in et.ScheduleModel"
    require_parameters("a cost model", function, "work", "target", hint=hint)

    def each(term: Term, frame: Frame) -> float:
        work = work_of(term, frame)
        try:
            return function(work, target)
        except ShapeError as error:  # pricing would take it to mean that the e-node cannot be built, and go on
            raise ArgumentError(f"the cost model {name_of(function)} failed on {term.op}: {error.message}") from error

    return Additive(name_of(function), USERS_UNIT, each)
