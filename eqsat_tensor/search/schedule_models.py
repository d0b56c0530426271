"""Cost models that see a whole schedule at once, such as a learned model or a table of measurements."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from eqsat_tensor import targets
from eqsat_tensor.cost.frame import CostModel, Estimate, Frame
from eqsat_tensor.errors import ArgumentError, name_of, require_parameters
from eqsat_tensor.ir.term import Term, walk
from eqsat_tensor.ops.control import LOOP
from eqsat_tensor.ops.leaves import INPUT, input_
from eqsat_tensor.ops.weights import is_dense
from eqsat_tensor.programs.program import Program, as_program
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.programs.weights import digest_without
from eqsat_tensor.search.built_in_models import Work, full_model, work_of
from eqsat_tensor.search.options import whole_number


class LoopSummary(NamedTuple):
    """`trips` are its iterations each time that it starts, and `runs` those in one run of the whole program."""

    kind: str  # for or forall
    depth: int
    steps: tuple[int, ...]
    trips: float
    runs: float


class ScheduledProgram:
    """A scheduled kernel or a whole program, as a `ScheduleModel` sees it. Run-time sizes have typical values."""

    def __init__(self, program: Any, target: Any = "cpu") -> None:
        self.program, self.target = as_program(program), targets.target(target)

    @cached_property
    def key(self) -> str:
        """Equal, in any process, for programs that differ only in their names and in their constants' elements."""
        inputs = [term for term in walk(self.program.roots) if term.op is INPUT]
        numbered = {term: input_(f"input {number}", term.type) for number, term in enumerate(inputs)}
        return digest_without(Program("", (), (Rebuilder(terms=numbered)(self.program.root),)), is_dense)

    @cached_property
    def ops(self) -> list[tuple[Work, float]]:
        """The work of one run of each op, and how often it runs. Work on constants runs when compiling, so 0 times."""
        frame = Frame().enter(self.program.root)
        terms = walk(self.program.roots)
        return [(work_of(term, frame), frame.runs(term.scope) * (not frame.is_precomputed(term))) for term in terms]

    @cached_property
    def loops(self) -> list[LoopSummary]:
        frame, scopes = Frame(), (term.attrs.scope for term in walk(self.program.roots) if term.op is LOOP)
        return [
            LoopSummary(
                s.kind, s.depth - 1, tuple(frame.typical(r.step) for r in s.ranges), frame.trips(s), frame.runs(s)
            )
            for s in scopes
        ]

    @cached_property
    def _estimate(self) -> Estimate:
        return full_model(self.target).estimate(self.program.root, Frame().enter(self.program.root))

    @property
    def predicted(self) -> float:
        """The price under the target's own model."""
        return self._estimate.cost

    @property
    def parts(self) -> dict[str, float]:
        """Where that model sees the time go, such as "compute" and "L2 traffic"."""
        return dict(self._estimate.parts)

    def __repr__(self) -> str:
        return f"<ScheduledProgram {self.key[:12]} of {len(self.loops)} loops on {self.target.name}>"


@dataclass(frozen=True)
class ScheduleModel:
    """A cost model made of `function(schedule)`, which gives seconds, or None to accept the target's own prediction.

    It is asked about at most `candidates` schedules of each kernel, and then about a few whole programs.
    """

    function: Callable[[ScheduledProgram], float | None]
    candidates: int = 64

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ArgumentError(f"a ScheduleModel needs a function of a schedule, but got {self.function!r}")
        hint = "a function (work, target) prices one op, and needs no ScheduleModel"
        require_parameters("a ScheduleModel's function", self.function, "schedule", hint=hint)
        whole_number("candidates", self.candidates, least=1)

    @property
    def name(self) -> str:
        return name_of(self.function)

    def price(self, schedule: ScheduledProgram) -> float:
        """Infinite, without asking, for what the target cannot hold."""
        cost = None if schedule.predicted == math.inf else self.function(schedule)
        if cost is not None and not (isinstance(cost, numbers.Real) and float(cost) >= 0):
            raise ArgumentError(f"the cost model {self.name} gave {cost!r}", hint="return seconds, 0 or more, or None")
        return schedule.predicted if cost is None else float(cost)


class BoundScheduleModel:
    """A `ScheduleModel` as a `CostModel` for one target. The `guide` prices what stands between kernels."""

    def __init__(self, model: ScheduleModel, target: targets.Target, guide: CostModel) -> None:
        self.model, self.target, self.guide = model, target, guide
        self.name, self.unit, self.node, self.ideal_node = model.name, guide.unit, guide.node, guide.ideal_node
        self._prices: dict[str, float] = {}

    def price(self, program: Program) -> float:
        schedule = ScheduledProgram(program, self.target)
        if schedule.key not in self._prices:
            self._prices[schedule.key] = self.model.price(schedule)
        return self._prices[schedule.key]

    def estimate(self, root: Term, frame: Frame) -> Estimate:
        return Estimate(self.price(as_program(root)))
