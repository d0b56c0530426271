"""Finds a cost model by its name."""

from __future__ import annotations

from typing import Any

from eqsat_tensor.cost.additive import Additive
from eqsat_tensor.cost.frame import CostModel, Estimate, Frame
from eqsat_tensor.cost.work import arithmetic, bytes_moved
from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.programs.program import as_program
from eqsat_tensor.programs.rule import REORDERED
from eqsat_tensor.search.built_in_models import full_model, per_op_model, roofline_model
from eqsat_tensor.search.schedule_models import BoundScheduleModel, ScheduleModel
from eqsat_tensor.targets import Target

NAMES = ("full", "roofline", "bytes", "arithmetic", "nodes")


def find_model(model: Any, target: Target, over: str = REORDERED) -> CostModel:
    """`model` is one of NAMES, None for "full", a `ScheduleModel`, or a function that prices one run of an op."""
    if hasattr(model, "estimate") and hasattr(model, "node"):  # it was found before
        return model  # type: ignore[no-any-return]
    if isinstance(model, ScheduleModel):
        return BoundScheduleModel(model, target, full_model(target, over))
    if callable(model):
        return per_op_model(model, target)
    if model is None or model == "full":
        return full_model(target, over)
    if model == "roofline":
        return roofline_model(target)
    if model == "bytes":
        return Additive("bytes", "bytes", bytes_moved)
    if model == "arithmetic":
        return Additive("arithmetic", "operations", arithmetic)
    if model == "nodes":
        return Additive(
            "nodes", "nodes", lambda term, _: not term.op.floats and term.op.name != "within", per_run=False
        )
    hint = (
        f"use one of {', '.join(NAMES)}, an et.ScheduleModel, or a function (work, target) that returns one op's cost"
    )
    raise ArgumentError(f"unknown cost model {model!r}", hint=hint)


def estimate(program: Any, model: CostModel) -> Estimate:
    root = as_program(program).root
    return model.estimate(root, Frame().enter(root))


def price(program: Any, target: Target, model: Any = None) -> float:
    """Any program's predicted cost, as it stands."""
    return estimate(program, find_model(model, target)).cost
