"""A search's e-graph for other tools."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping

from eqsat_tensor.egraph.database import form, quoted
from eqsat_tensor.egraph.encoding import Encoding, ENode
from eqsat_tensor.egraph.schedules.members import LoopNode, Member, OpNode
from eqsat_tensor.extract import EGraph, to_json
from eqsat_tensor.ir.index import Size
from eqsat_tensor.search.built_in_models import USERS_UNIT
from eqsat_tensor.search.outcome import Outcome

_EGGLOG_FORMAT = 2
_MEDIAN_DIGITS = 4  # of the costs of a user's function, which may be in seconds too


def to_egraph_json(outcome: Outcome) -> str:
    """egraph-serialize JSON, with each node's additive cost.

    extraction-gym takes costs within 1e-5 of each other to be equal, which in seconds is most of ours. Whole numbers
    are clear of that and add up exactly. They are rounded up, so that only what was free is free.
    """
    priced, search, graph, unit = outcome.priced, outcome.search, outcome.priced.graph, outcome.model.unit
    types = {priced.class_of(term): str(term.type) for term in reversed(priced.terms)}
    positive = [cost for cost in graph.costs if 0 < cost < math.inf]
    if unit == "s":
        graph, unit = _in_whole_numbers(graph, 9), "ns"
    elif unit == USERS_UNIT and positive and (median := statistics.median(positive)) < 1:
        digits = _MEDIAN_DIGITS - math.ceil(math.log10(median))
        graph, unit = _in_whole_numbers(graph, digits), f"1e-{digits} {unit}"
    return to_json(graph, types, f"{search.program.name} on {search.options.target.name}; costs in {unit}")


def _in_whole_numbers(graph: EGraph, digits: int) -> EGraph:
    return graph.with_costs(cost if cost == math.inf else math.ceil(cost * 10.0**digits) for cost in graph.costs)


def _pattern(encoding: Encoding, member: Member) -> Iterator[str]:
    """Query atoms for an e-node in the class `e`, whose children are `c0_`, `c1_` and so on."""
    children, lengths = [f"c{number}_" for number in range(len(member.children))], dict[Size, str]()

    def size(value: Size) -> str:
        return encoding.size(value) if isinstance(value, int) else lengths.setdefault(value, f"n{len(lengths)}_")

    if type(member) is OpNode:
        yield form("= e", form(member.node.head, *encoding.cells(member.node, size), *children))
    elif type(member) is LoopNode:
        over = form("Over", quoted(member.order), member.axis, size(member.extent), size(member.step))
        bodies = (f"{size(length)} {body}" for (length, _), body in zip(member.bodies, children))
        yield form("= e", form(member.kind, over, *bodies, "binds"))
        for bind, operand in zip(member.binds, children[len(member.bodies) :]):
            yield f"(= bind-{operand} (Bind name-{operand} {operand} {bind.axis} {bind.pace} {bind.result}))"
            yield f"(set-contains binds bind-{operand})"
    else:
        yield "(= e (Param name z))"


def _schedules(encoding: Encoding, chosen: Mapping[int, Member]) -> Iterator[str]:
    """Rules that find the chosen e-nodes from the leaves up. They make no e-node and join no classes."""
    yield from ("; The chosen schedules.", "(relation chosen (i64 Term))", "(ruleset finding)")
    for eclass, member in chosen.items():
        below = (f"(chosen {child} c{number}_)" for number, child in enumerate(member.children))
        yield form("rule", form(*_pattern(encoding, member), *below), f"((chosen {eclass} e)) :ruleset finding")
    yield "(run-schedule (saturate finding))"


def to_egglog(outcome: Outcome) -> str:
    """Every command that egglog ran, then checks that the chosen program and schedules are in the input's classes."""
    saturation, priced = outcome.search.saturation, outcome.priced
    snapshot, encoding = saturation.snapshot(), saturation.encoding
    lines = [f"; eqsat-tensor egglog replay, version {_EGGLOG_FORMAT}", *saturation.database.script, "; The result."]
    names: dict[int, str] = {}

    def spell(node: ENode) -> str:
        operands = (names.get(operand) or spell(snapshot.simplest[operand]) for operand in node.operands)
        row = form(node.node.head, *encoding.cells(node.node), *operands)
        name = f"$chosen{len(lines)}_"
        lines.append(form("let", name, row))
        names[node.eclass] = name
        return name

    choices, scheduling = outcome.best.choices or outcome.extraction.choices, priced.scheduling
    for number in choices.values():
        if number < len(priced.enodes):
            spell(priced.enodes[number])
    if scheduling is not None and (chosen := priced.members_of(choices)):
        lines += _schedules(encoding, chosen)
        for eclass, number in zip(scheduling.terms.schedules.roots, scheduling.space.roots):
            lines += [f"(check (chosen {eclass} (closed {number})))"] * (eclass in chosen)
    for root in priced.roots:
        lines.append(form("check", form("=", saturation.loader.class_of(root), names[priced.class_of(root)])))
    return "\n".join(lines) + "\n"
