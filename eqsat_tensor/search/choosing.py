"""Prices the e-graph for an extractor, and turns an extractor's choices back into a program."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from eqsat_tensor.cost.frame import CostModel, Estimate, Frame
from eqsat_tensor.egraph.encoding import WITHIN, ENode
from eqsat_tensor.egraph.instantiation import Simplifier
from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.extract import EGraph, Node
from eqsat_tensor.ir.control import tuple_
from eqsat_tensor.ir.kernels import CALL, KERNEL, PLAN, Kernel, Plan, callee
from eqsat_tensor.ir.memory import effects_in_order
from eqsat_tensor.ir.program import Program
from eqsat_tensor.ir.rebuild import Rebuilder
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import is_static


class PlanPrices:
    """Every plan's cost, given the cheapest plan of each kernel that it calls."""

    def __init__(self, model: CostModel) -> None:
        self.model = model
        self._plans: dict[Plan, Estimate] = {}
        self._cheapest: dict[Kernel, Estimate] = {}

    def plan(self, plan: Plan) -> Estimate:
        if plan not in self._plans:
            self._plans[plan] = Estimate(math.inf)  # for a plan that leads back to itself
            if all(self.kernel(kernel).cost < math.inf for kernel in plan.callees):
                self._plans[plan] = self.model.estimate(plan.term, Frame(plan.kernel, self.kernel).enter(plan.term))
        return self._plans[plan]

    def kernel(self, kernel: Kernel) -> Estimate:
        if kernel not in self._cheapest:
            found = min(map(self.plan, kernel.plans), key=lambda each: each.rank, default=Estimate(math.inf))
            self._cheapest[kernel] = found
        return self._cheapest[kernel]


class Priced(NamedTuple):
    """`terms[n]` and `enodes[n]` are node `n` of `graph` as a term and as a row, and `roots[n]` is its root `n`."""

    graph: EGraph
    terms: list[Term]
    class_of: Callable[[Term], int]
    plans: PlanPrices
    roots: tuple[Term, ...]
    enodes: list[ENode]


def label(term: Term) -> str:
    if term.op is PLAN:
        return str(term.attrs.value.label)
    return str(term.attrs.name if term.op.name in ("arith", "input") else term.op.name)


def price_graph(
    saturation: Saturation, program: Program, model: CostModel, own: Callable[[Term, Frame], float | None]
) -> Priced:
    """A call costs its kernel's cheapest plan; a plan, what it takes beyond that over all its runs.

    The sum is then exact for the cheapest plans even where kernels are shared. `own` may override a node's cost.
    """
    (members, classes), prices = saturation.snapshot().terms(), PlanPrices(model)
    terms, class_of = list(members), classes.__getitem__
    frame = Frame(None, prices.kernel).enter(program.root)
    runs = _kernel_runs(terms, frame)

    def cost(term: Term) -> float:
        if term.op is KERNEL or (term.kind == "vector" and not is_static(term.shape)):
            return math.inf
        if term.op is PLAN:
            plan = term.attrs.value
            mine = prices.plan(plan).rank
            return mine if mine == math.inf else runs.get(plan.kernel, 1.0) * (mine - prices.kernel(plan.kernel).rank)
        if term.op is CALL and prices.kernel(callee(term)).cost == math.inf:
            return math.inf
        chosen = own(term, frame)
        return model.node(term, frame) if chosen is None else chosen

    nodes = [Node(label(term), class_of(term), tuple(map(class_of, term.needs)), cost(term)) for term in terms]
    graph = EGraph(nodes, [class_of(root) for root in program.roots])
    return Priced(graph, terms, class_of, prices, program.roots, list(members.values()))


def _kernel_runs(terms: list[Term], frame: Frame) -> dict[Kernel, float]:
    runs: dict[Kernel, float] = {}
    pending = [(callee(term), frame.runs(term.scope), 0) for term in terms if term.op is CALL]
    while pending:
        kernel, count, depth = pending.pop()
        if count > runs.get(kernel, -1.0) and depth < 32:
            runs[kernel] = count
            inner = Frame(kernel)
            calls = (call for plan in kernel.plans for call in plan.calls)
            pending += [(callee(call), count * inner.runs(call.scope), depth + 1) for call in calls]
    return runs


def inline(call: Term, body: Term, args: tuple[Term, ...], sizes: tuple[Any, ...], scope: Scope) -> Term:
    kernel = callee(call)
    return Simplifier(target=scope, terms=dict(zip(kernel.parameters, args)), atoms=dict(zip(kernel.symbols, sizes)))(
        body
    )


class Inliner(Rebuilder):
    """Replaces each call by the closed term that `bodies` has for its kernel."""

    def __init__(self, bodies: Mapping[Kernel, Term]) -> None:
        super().__init__()
        self.bodies = bodies

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        if old.op is CALL:
            return inline(old, self.bodies[callee(old)], args[1:], attrs.sizes, scope)
        return args[0] if old.op is WITHIN else super().build(old, args, attrs, scope)


class _Chooser(Inliner):
    def __init__(self, priced: Priced, choices: Mapping[int, int], memo: dict[Any, Term]) -> None:
        self.closed: dict[Kernel, Term] = {}
        super().__init__(self.closed)
        self.priced, self.choices, self.memo = priced, choices, memo

    def choose(self, term: Term) -> Term:
        node = self.choices.get(self.priced.class_of(term))
        return term if node is None else self.priced.terms[node]

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        if old.op is PLAN:
            plan = attrs.value
            key = (plan, *(self.closed[kernel] for kernel in plan.callees))
            if key not in self.memo:
                self.memo[key] = Inliner(self.closed)(plan.term)
            self.closed[plan.kernel] = self.memo[key]
            return old
        return super().build(old, args, attrs, scope)


def build_program(
    priced: Priced, choices: Mapping[int, int], program: Program, memo: dict[Any, Term], owners: bool = False
) -> Program | None:
    """None for choices that would run an effect twice, or are ill-typed in code that never runs.

    Loops keep their `owners` only in a program that is to go back into the e-graph.
    """
    try:
        chooser = _Chooser(priced, choices, memo)
        chooser.keeps_owners = owners
        root = tuple_([chooser(root) for root in priced.roots])
    except ShapeError:
        return None
    return program.with_root(root) if program.state is None or effects_in_order(root) else None
