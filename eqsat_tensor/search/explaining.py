"""`explain()`: what was chosen, by which rules, under which proved conditions, at what cost."""

from __future__ import annotations

import difflib
import math
from collections import Counter
from collections.abc import Iterator

from eqsat_tensor.errors import ArgumentError
from eqsat_tensor.ir.term import walk
from eqsat_tensor.ops.structured import extents
from eqsat_tensor.programs.rule import REALS
from eqsat_tensor.rules import FAMILIES
from eqsat_tensor.search.outcome import Candidate, Outcome
from eqsat_tensor.search.regions import on_tensors
from eqsat_tensor.search.rivals import RaggedEdge, Rival, Rivals
from eqsat_tensor.search.schedule import NEVER, PLAIN, Entry, describe, label, plan_label, schedule
from eqsat_tensor.search.schedule_models import BoundScheduleModel

_SHOWN = 4
USUAL_RESULT = "the search with pruning found a cheaper program, so this is its result"


def amount(cost: float, unit: str) -> str:
    if cost == math.inf:
        return "does not fit"
    if unit != "s":
        return f"{cost:g} {unit}"
    scale, name = next(((s, n) for s, n in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if cost >= s), (1e-9, "ns"))
    return f"{cost / scale:.3g} {name}"


def entry_texts(candidate: Candidate, entry: Entry) -> tuple[str, str]:
    """What the entry computes, and how."""
    priced = candidate.priced
    assert priced is not None and priced.scheduling is not None
    terms = priced.scheduling.terms
    return describe(terms.plain(entry.eclass)), plan_label(terms, candidate.members, entry.member)


def why_it_lost(rivals: Rivals, eclass: int, own: float, rival: Rival) -> str:
    """Empty, unless the rival looks cheaper than what won. It can, since an e-node is priced apart from its program."""
    outcome, unit = rivals.outcome, rivals.outcome.model.unit
    if not _looks_cheaper(rival.cost, own, unit) or rivals.candidate is not outcome.best:
        return ""
    if not outcome.is_reranked:
        return "the extractor did not pick it"
    if (whole := rivals.whole_cost(eclass, rival.member)) is None:
        return "no cheaper whole program was found with it"
    if whole < outcome.best.estimate.cost and outcome.search.launches:
        return "that saves too little for a further launch"
    if amount(whole, unit) == amount(outcome.best.estimate.cost, unit):
        return "the whole program is then no faster"
    return f"the whole program then takes {amount(whole, unit)}"


def _looks_cheaper(cost: float, own: float, unit: str) -> bool:
    return cost < own and amount(cost, unit) != amount(own, unit)


def _alternatives(rivals: Rivals, entry: Entry) -> Iterator[str]:
    """Why an op was left as it is; and for a whole kernel, the best e-nodes that lost, and how else edges could go."""
    unit = rivals.outcome.model.unit
    if label(entry.member) == PLAIN:
        reason = rivals.pricer.reasons.get(entry.eclass, "no offered loop is proved legal and faster")
        yield (
            f"left as it is: {reason}"
            + ' (`rules` lacks some of "default")' * rivals.outcome.search.options.lacks_rules
        )
    if entry.depth == 0 and entry.scale:
        for rival in rivals.of_class(entry.eclass, entry.scale)[:_SHOWN]:
            why = why_it_lost(rivals, entry.eclass, entry.cost, rival)
            yield f"not: {rival.text}  [{amount(rival.cost, unit)}{f', but {why}' if why else ''}]"
        yield from (_edge_line(edge, unit) for edge in rivals.edges(entry))


def _edge_line(edge: RaggedEdge, unit: str) -> str:
    lost = [f"{how} [{edge_cost(edge, how, unit)}]" for how in edge.costs if how != edge.chosen]
    return f"edge of {edge.axis}: {edge.chosen}" + ", not " * bool(lost) + " or ".join(lost)


def edge_cost(edge: RaggedEdge, how: str, unit: str) -> str:
    cost, own = edge.costs[how], edge.costs[edge.chosen] or 0.0
    if cost is None:
        return "no price"
    return amount(cost, unit) + ", but it lost as a whole program" * _looks_cheaper(cost, own, unit)


def kernel_cost(entry: Entry, outcome: Outcome) -> str:
    if not entry.scale:
        return "no run-time cost"
    if entry.scale <= NEVER:
        return "not run at typical sizes"
    if entry.depth and isinstance(outcome.model, BoundScheduleModel):
        return "priced with its kernel"
    return f"{amount(entry.cost, outcome.model.unit)} {'on average' if entry.is_rare else 'a run'}"


def _schedule(outcome: Outcome, candidate: Candidate) -> Iterator[str]:
    rivals = None
    for entry in schedule(outcome, candidate):
        indent, rivals = "  " * (entry.depth + 1), rivals or Rivals(outcome, candidate)
        yield f"{indent}{': '.join(entry_texts(candidate, entry))}  [{kernel_cost(entry, outcome)}]"
        if not entry.is_repeat:
            yield from (f"{indent}  {line}" for line in _alternatives(rivals, entry))


def rules_used(outcome: Outcome, candidate: Candidate) -> dict[str, tuple[int, list[str]]]:
    """For each rule: how often it was used, and the conditions proved for it beyond those that normal forms settle."""
    steps = outcome.steps(candidate)
    counts = Counter(step.rule for step in steps)
    proved: dict[str, dict[str, None]] = {name: {} for name in counts}
    for step in steps:
        proved[step.rule].update(dict.fromkeys(map(str, step.conditions)))
    return {name: (count, list(proved[name])) for name, count in counts.items()}


def explain(outcome: Outcome, candidate: Candidate) -> str:
    search, unit, estimate = outcome.search, outcome.model.unit, candidate.estimate
    nodes, options = outcome.priced.graph.nodes, search.options
    classes = len({node.eclass for node in nodes})
    change = f"{amount(outcome.input.estimate.cost, unit)} -> {amount(estimate.cost, unit)}"
    lines = [
        f"{search.program.name} on {options.target.name}: {change}" + " (predicted)" * (unit == "s"),
        f"search: {search.saturation.stop_reason}; {len(nodes)} e-nodes in {classes} classes",
    ]
    if options.over == REALS:
        lines.append("precision: floats are taken as real numbers")
    if candidate.program == search.written:
        lines.append("the input is kept: nothing cheaper was found")
    origin, made = outcome.origin(candidate)
    if origin is not outcome:
        lines.append(USUAL_RESULT)
    if plans := list(_schedule(origin, made) if made.choices else ()):
        lines += ["schedule:", *plans]
    elif options.pinned:
        lines.append(
            "the pins bind no op: " + ("this target never tiles" if search.stages is None else "none can be tiled here")
        )
    idle = (op for op in walk(candidate.program.roots) if options.pinned and on_tensors(op) and 0 in extents(op))
    lines += [f"{describe(op)}: left as it is: among its loops is an empty one" for op in idle]
    if used := rules_used(outcome, candidate):
        lines.append("rules:")
        assumed = {*options.assumed, *(direction.name for direction in search.directions if direction.rule.assumed)}
        for name, (count, proved) in used.items():
            conditions = "; ".join(proved[:_SHOWN]) + "; ..." * (len(proved) > _SHOWN)
            lines.append(
                f"  {name} x{count}"
                + " (ASSUMED, not proved)" * (name in assumed)
                + f", proved: {conditions}" * bool(proved)
            )
    if options.assumed:
        lines.append(f"assumed without proof: {', '.join(options.assumed)}")
    if estimate.parts:
        lines.append(
            "cost: " + ", ".join(f"{name} {amount(part, unit)}" for name, part in estimate.parts.items() if part)
        )
    return "\n".join([*lines, *estimate.notes])


def explain_rule(outcome: Outcome, candidate: Candidate, name: str) -> str:
    search = outcome.search
    known = {rule.name: [rule] for family in FAMILIES.values() for rule in family} | FAMILIES
    known |= {rule.name: [rule] for rule in search.options.rules}
    lines, used = [], rules_used(outcome, candidate)
    if name in search.options.egglog_rules and search.custom is not None:
        fired, awaited = search.rewriter.tallies[name].fired, search.custom.awaited(name)
        text = f"{name}: written in egglog; {fired} unions, {used.get(name, (0,))[0]} in the result"
        return text + f"\n  it never ran: the e-graph has no constructor {', '.join(awaited)}" * bool(awaited)
    if name not in known:
        close = difflib.get_close_matches(str(name), [*known, *search.options.assumed])
        hint = f"did you mean {' or '.join(close)}? " * bool(close) + f"the families are {', '.join(FAMILIES)}"
        raise ArgumentError(f"there is no rule or family {name!r}", hint=hint)
    for rule in known[name]:
        if rule not in search.options.rules:
            lacks_reals = rule.needs_reals and search.options.over != REALS
            lines.append(
                f"{rule.name}: not among the rules of this search" + f"; it needs over={REALS!r}" * lacks_reals
            )
            continue
        for direction in dict.fromkeys(direction.name for direction in rule.directions):
            if direction in search.options.left_out:
                lines.append(f"{direction}: not among the rules of this search")
                continue
            tally = search.saturation.tally([each for each in rule.directions if each.name == direction])
            lines.append(
                f"{direction}: {tally.matches} matches, {tally.fired} fired, {tally.pruned} pruned,"
                f" {used.get(direction, (0,))[0]} in the result"
            )
            lines += [f"  failed x{count}: {why}" for why, count in tally.failures.most_common(2 * _SHOWN)]
    return "\n".join(lines)
