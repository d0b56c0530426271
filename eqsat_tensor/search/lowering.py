"""Opens kernels: puts the plans that a target's recipes offer into each kernel's e-class.

A plan's callees are opened only while its lower bound is near the best plan so far, and a kernel that accounts for
little of the time gets its recipes' first choice alone. Either way the search then reports that it was pruned.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, Protocol

from eqsat_tensor.cost.frame import CostModel, Estimate, Frame
from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.ir.kernels import Kernel, Plan, callee
from eqsat_tensor.ir.term import Term
from eqsat_tensor.search.steps import Stuck

_MINOR_SHARE = 0.05
_SLACK = 1.02
UNCHANGED = "plain loops"


class Move(NamedTuple):
    """`build` gives a term equal to the kernel's body, with calls for the ops that it leaves on tensors."""

    label: str
    build: Callable[[], Term]
    edge: str | None = None


class Recipes(Protocol):
    def role(self, root: Term) -> Hashable:
        """The role of a kernel for an op of the user's program; None to leave the op as it is."""

    def moves(self, kernel: Kernel) -> Iterable[Move]:
        """The most promising first. May raise `TargetError` for a pin that the device cannot hold."""

    def is_pinned(self, kernel: Kernel) -> bool:
        """Whether leaving the kernel as it is would ignore a pin."""


class Lowering:
    def __init__(self, saturation: Saturation, recipes: Recipes, model: CostModel) -> None:
        self.saturation, self.recipes, self.model = saturation, recipes, model
        self.best: dict[Kernel, Estimate] = {}
        self.notes: dict[Kernel, list[str]] = {}
        self._thorough: set[Kernel] = set()
        self._built: dict[tuple[Kernel, str], Plan | None] = {}
        self._bounds: dict[Kernel, Estimate] = {}
        self._open: set[Kernel] = set()

    def bound(self, kernel: Kernel) -> Estimate:
        if kernel in self.best:
            return self.best[kernel]
        if kernel not in self._bounds:
            self._bounds[kernel] = self.model.bound(kernel.body, Frame(kernel))
        return self._bounds[kernel]

    def open(self, kernel: Kernel, share: float = 1.0) -> None:
        """`share` is about how much of the time of the op being lowered this kernel takes."""
        thorough = share >= _MINOR_SHARE
        if kernel in self._thorough or (kernel in self.best and not thorough):
            return
        if thorough:
            self._thorough.add(kernel)
        self._open.add(kernel)
        pinned, best = self.recipes.is_pinned(kernel), None
        for move in self.recipes.moves(kernel) if pinned or not self.saturation.exhausted() else ():
            if best is not None and (not thorough or self.saturation.exhausted()):
                self.saturation.prune("tile")
                break
            plan = self._plan(kernel, move)
            if plan is not None:
                found = self._price(plan, share, math.inf if best is None else best.cost)
                best = found if best is None or found.cost < best.cost else best
        self._open.discard(kernel)
        plain = None if best is not None and pinned else self.model.estimate(kernel.body, Frame(kernel))
        if plain is not None and (best is None or plain.cost < best.cost):
            self._leave(kernel)
            best = plain
        assert best is not None
        self.best[kernel] = best

    def _leave(self, kernel: Kernel) -> None:
        self._plan(kernel, Move(UNCHANGED, lambda: kernel.body))

    def _plan(self, kernel: Kernel, move: Move) -> Plan | None:
        if (kernel, move.label) not in self._built:
            plan = None
            with self.saturation.rewriter.recording() as steps:
                try:
                    plan = Plan(kernel, move.label, move.build(), tuple(steps), move.edge)
                except Stuck as why:
                    self.notes.setdefault(kernel, []).append(f"{move.label}: {why}")
            if plan is not None and not self._open.isdisjoint(plan.callees):
                plan = None
            if plan is not None:
                kernel.plans.append(plan)
                self.saturation.load(kernel.reference)
                self.saturation.equate(kernel.reference, plan.node, plan.steps)
            self._built[kernel, move.label] = plan
        return self._built[kernel, move.label]

    def _price(self, plan: Plan, share: float, to_beat: float) -> Estimate:
        frame = Frame(plan.kernel, self.bound).enter(plan.term)
        weights = dict.fromkeys(plan.callees, 0.0)
        for call in plan.calls:
            weights[callee(call)] += frame.runs(call.scope) * self.bound(callee(call)).cost
        total = sum(weights.values()) or 1.0
        weights |= {callee(call): total for call in plan.calls if call.scope.kind == "branch"}  # each version counts
        promising = to_beat == math.inf or self.model.estimate(plan.term, frame).cost <= to_beat * _SLACK
        for kernel, weight in weights.items():
            if promising or self.recipes.is_pinned(kernel):
                self.open(kernel, share * weight / total if promising and total < math.inf else 0.0)
            elif kernel not in self.best:
                self._leave(kernel)
                self.saturation.prune("tile")
        if not promising:
            return Estimate(math.inf)
        return self.model.estimate(plan.term, frame)
