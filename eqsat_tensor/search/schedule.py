"""The chosen plans as a tree, each with its part of the program's predicted cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from eqsat_tensor.cost.cpu import CpuModel
from eqsat_tensor.cost.frame import Frame
from eqsat_tensor.ir.kernels import CALL, Kernel, Plan, callee
from eqsat_tensor.ir.term import Term
from eqsat_tensor.search.outcome import Candidate, Outcome


class Entry(NamedTuple):
    """`scale` turns the price of one of the kernel's plans, taken alone, into its cost in this program: that of one
    run, or the average over its caller's runs if it `is_rare`, as it is in a branch. It is 0 for work on constants."""

    plan: Plan
    depth: int
    cost: float
    scale: float
    is_rare: bool
    is_repeat: bool  # the kernel was listed before, with its callees


def schedule(outcome: Outcome, candidate: Candidate) -> Iterator[Entry]:
    """Callers first. A plan is priced alone and from cold caches, where a program finds much of its data cached. So
    kernels that would together take longer than their caller share its cost, in proportion to their prices."""
    chosen = {plan.kernel: plan for plan in outcome.plans(candidate)}
    prices, listed = outcome.priced.plans, set[Kernel]()
    folds_constants = isinstance(outcome.model, CpuModel)

    def entries(calls: Iterable[Term], frame: Frame, whole: float, most: float, depth: int) -> Iterator[Entry]:
        runs: dict[Kernel, float] = defaultdict(float)
        for call in calls:
            in_turn = (frame.trips(scope) for scope in call.scope.chain[1:] if scope.kind != "forall")
            runs[callee(call)] += 0.0 if folds_constants and frame.is_precomputed(call) else math.prod(in_turn)
        alone = {kernel: prices.plan(chosen[kernel]).cost for kernel in runs}
        total = sum(count * alone[kernel] for kernel, count in runs.items() if count)
        fitted = min(most, whole / total) if total else most
        for kernel, count in runs.items():
            plan, scale = chosen[kernel], fitted * min(1.0, count)
            cost = alone[kernel] * scale if scale else 0.0
            yield Entry(plan, depth, cost, scale, 0 < count < 1, kernel in listed)
            if kernel not in listed:
                listed.add(kernel)
                yield from entries(plan.calls, Frame(kernel).enter(plan.term), cost, scale, depth + 1)

    outermost = (term for term in outcome.chosen_terms(candidate) if term.op is CALL)
    return entries(outermost, Frame().enter(outcome.search.subject.root), candidate.estimate.cost, 1.0, 0)
