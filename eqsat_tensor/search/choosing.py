"""Prices the e-graph for an extractor, and turns an extractor's choices back into a program."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from eqsat_tensor.cost.frame import CostModel, DecidingFrame, Frame
from eqsat_tensor.egraph.encoding import WITHIN, ENode
from eqsat_tensor.egraph.saturation import Saturation
from eqsat_tensor.egraph.schedules.members import LoopNode, Member, OpNode
from eqsat_tensor.errors import ShapeError
from eqsat_tensor.extract import EGraph, Node
from eqsat_tensor.ir.scope import Scope
from eqsat_tensor.ir.term import Term
from eqsat_tensor.ir.types import is_static
from eqsat_tensor.ops.control import tuple_
from eqsat_tensor.ops.kernels import CALL
from eqsat_tensor.ops.memory import effects_in_order
from eqsat_tensor.ops.sweeps import SWEEP
from eqsat_tensor.programs.program import Program
from eqsat_tensor.programs.rebuild import Rebuilder
from eqsat_tensor.search.scheduling import Pricer, Scheduling

_PRECOMPUTED = 1e-6  # what counts of the cost of work on constants, so that its schedule is still chosen


@dataclass(frozen=True)
class Priced:
    """The first nodes of `graph` are `terms`, or as rows `enodes`, and its roots are `roots`. The other nodes are
    `members` of the schedules' classes, whose numbers in the graph start at `first_schedule`."""

    graph: EGraph
    terms: list[Term]
    class_of: Callable[[Term], int]
    roots: tuple[Term, ...]
    enodes: list[ENode]
    members: list[tuple[int, Member]] = field(default_factory=list)
    first_schedule: int = 0
    scheduling: Scheduling | None = None
    pricer: Pricer | None = None

    def terms_of(self, choices: Mapping[int, int]) -> list[Term]:
        return [self.terms[node] for node in choices.values() if node < len(self.terms)]

    def members_of(self, choices: Mapping[int, int]) -> dict[int, Member]:
        return dict(self.members[node - len(self.terms)] for node in choices.values() if node >= len(self.terms))


def label(term: Term) -> str:
    return str(term.attrs.name if term.op.name in ("arith", "input") else term.op.name)


def price_graph(
    saturation: Saturation,
    program: Program,
    model: CostModel,
    own: Callable[[Term, Frame], float | None],
    frame: Frame | None = None,
) -> Priced:
    """The program's own e-nodes. `own` may override a node's cost. A call is forbidden until it has schedules,
    and a sweep has them only in a kernel."""
    (members, classes), frame = saturation.snapshot().terms(), frame or Frame().enter(program.root)
    terms, class_of = list(members), classes.__getitem__

    def cost(term: Term) -> float:
        if term.op in (CALL, SWEEP) or (term.kind == "vector" and not is_static(term.shape)):
            return math.inf
        chosen = own(term, frame)
        return model.node(term, frame) if chosen is None else chosen

    nodes = [Node(label(term), class_of(term), tuple(map(class_of, term.needs)), cost(term)) for term in terms]
    graph = EGraph(nodes, [class_of(root) for root in program.roots])
    return Priced(graph, terms, class_of, program.roots, list(members.values()))


def _name(member: Member) -> str:
    if type(member) is LoopNode:
        return f"{member.kind} {member.order} {member.axis} by {member.step}"
    return str(member.op) if type(member) is OpNode else "parameter"


def with_schedules(priced: Priced, scheduling: Scheduling, pricer: Pricer, frame: Frame) -> Priced:
    """Extractors count a shared node once, but a kernel runs once for every call. So each call carries the cost of its
    kernel's best schedule, and each e-node of a schedule only its excess over the best of its class.

    A call in a branch for other sizes is free. At the typical ones its ops may have no work, and so seem to need no
    schedule."""
    first, nodes = 1 + max(node.eclass for node in priced.graph.nodes), list(priced.graph.nodes)
    calls = {number: term for number, term in enumerate(priced.terms) if term.op is CALL}
    roots = {number: scheduling.eclass(call.attrs.kernel) for number, call in calls.items()}
    costs = {eclass: pricer.call_cost(eclass) for eclass in dict.fromkeys(roots.values())}
    for number, call in calls.items():
        runs = frame.runs(call.scope) * (_PRECOMPUTED if frame.is_precomputed(call) else scheduling.share(call.attrs))
        runs *= not (isinstance(frame, DecidingFrame) and frame.is_untaken(call.scope))
        cost = costs[roots[number]]
        children = (first + roots[number], *nodes[number].children)
        nodes[number] = replace(nodes[number], children=children, cost=cost * runs if cost < math.inf else cost)
    excess = pricer.excess(list(costs))
    members = [(eclass, each) for eclass, held in scheduling.terms.schedules.members.items() for each in held]
    for eclass, member in members:
        children = tuple(first + child for child in member.children)
        nodes.append(Node(_name(member), first + eclass, children, excess.get((eclass, member), math.inf)))
    graph = EGraph(nodes, priced.graph.roots)
    return replace(priced, graph=graph, members=members, first_schedule=first, scheduling=scheduling, pricer=pricer)


class Unwrapper(Rebuilder):
    """Takes the e-graph's `within` off the terms that it holds."""

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        return args[0] if old.op is WITHIN else super().build(old, args, attrs, scope)


class _Chooser(Unwrapper):
    def __init__(self, priced: Priced, choices: Mapping[int, int], memo: dict[Any, Term]) -> None:
        super().__init__()
        self.priced, self.choices, self.memo = priced, choices, memo
        if priced.scheduling is not None:
            self.kernels = priced.scheduling.chosen(priced.members_of(choices).__getitem__, memo)

    def choose(self, term: Term) -> Term:
        node = self.choices.get(self.priced.class_of(term))
        return term if node is None else self.priced.terms[node]

    def build(self, old: Term, args: tuple[Term, ...], attrs: Any, scope: Scope) -> Term:
        scheduling = self.priced.scheduling
        if old.op is not CALL or scheduling is None:
            return super().build(old, args, attrs, scope)
        body = self.kernels(scheduling.eclass(attrs.kernel))
        if body not in self.memo:
            self.memo[body] = scheduling.finished(body)
        return scheduling.inline(attrs, self.memo[body], args, scope)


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
